"""A Newton step inside a box."""

from __future__ import annotations

import numpy as np
import scipy
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO


def bounded_step(hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """The minimum of gradient·s + ½·sᵀ·hessian·s on lower ≤ s ≤ upper.

    Entries that the gradient presses against a bound stay there. There is no step where the
    Hessian has overflowed.
    """
    step = np.zeros(len(gradient))
    free = ~(((lower >= 0) & (gradient >= 0)) | ((upper <= 0) & (gradient <= 0))) & (lower < upper)
    if free.any() and np.isfinite(hessian[free][:, free]).all():
        hessian, lower, upper = hessian[free][:, free], lower[free], upper[free]
        hessian.flat[:: len(hessian) + 1] += NEGLIGIBLE * hessian.diagonal() + 1e-22
        root = _inverse_root(hessian)
        found = -root @ (gradient[free] @ root)
        if ((found < lower) | (found > upper)).any():
            found += root @ _least_distance(
                np.vstack([root, -root]), np.append(lower - found, found - upper)
            )
        step[free] = found.clip(lower, upper)
    return step


def _inverse_root(hessian: Array) -> Array:
    """W with W·Wᵀ = hessian⁻¹. Where Cholesky fails, eigenvalues count by their size, so that the
    step still descends."""
    factor, failed = lapack.dpotrf(hessian)
    if not failed:
        return np.asarray(lapack.dtrtri(factor)[0])
    scales = np.sqrt(np.abs(hessian.diagonal())) + NUMERICAL_ZERO
    values, vectors = np.linalg.eigh(hessian / np.outer(scales, scales))
    return np.asarray(vectors / np.sqrt(np.abs(values) + NEGLIGIBLE) / scales[:, None])


def _least_distance(rows: Array, least: Array) -> Array:
    """The shortest x with rows·x ≥ least, from its dual (Lawson and Hanson, chapter 23)."""
    finite = np.isfinite(least)
    lengths = np.linalg.norm(rows[finite], axis=1)
    dual = np.vstack([rows[finite].T, least[finite]]) / lengths
    dual[-1] /= (unit := dual[-1].max())
    target = np.eye(len(dual))[-1]
    residual = dual @ scipy.optimize.nnls(dual, target)[0] - target
    return np.asarray(-unit * residual[:-1] / residual[-1])
