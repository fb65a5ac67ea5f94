"""A Newton step inside a box."""

from __future__ import annotations

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear

from epgp.arrays import Array


def bounded_step(hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """The minimum of gradient·s + ½·sᵀ·hessian·s on lower ≤ s ≤ upper, by bounded least squares.

    Entries that the gradient presses against a bound stay there.
    """
    step = np.zeros(len(gradient))
    free = ~(((lower >= 0) & (gradient >= 0)) | ((upper <= 0) & (gradient <= 0))) & (lower < upper)
    if free.any():
        sizes = np.sqrt(hessian.diagonal()[free] + 1e-12)
        unit = hessian[free][:, free] / np.outer(sizes, sizes) + 1e-10 * np.eye(len(sizes))
        descent, bounds = -gradient[free] / sizes, (lower[free] * sizes, upper[free] * sizes)
        found = np.linalg.solve(unit, descent)
        if (found != np.clip(found, *bounds)).any():
            root = cholesky(unit)
            found = lsq_linear(root, solve_triangular(root, descent, "T"), bounds, "bvls").x
        step[free] = found / sizes
    return step
