"""A plain Gaussian process that knows no equation, for a fit to be compared with."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to
from epgp.compute.features import Probe
from epgp.diagnostics.held_out import leave_one_out
from epgp.model.kernels import Kernel
from epgp.model.kernels.gaussian import GaussianMeasure
from epgp.model.noise import NoiseGroup
from epgp.model.observations import Observations
from epgp.model.terms import fixed_term
from epgp.precision import TINY
from epgp.search.kernel_moves import kernel_model
from epgp.settings import FEW_STEPS
from epgp.solvers.evidence import Design
from epgp.solvers.optimiser import maximise


def baseline_residuals(points: Array, values: Array) -> Array:
    """Leave-one-out residuals under a Gaussian kernel with a quadratic trend."""
    spread, (count, size) = float(np.std(values)), points.shape
    # The readings may fill only a corner of the box.
    points = 2 * (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), TINY) - 1
    probe = Probe(points, PolynomialMatrix.constant(np.eye(1), size))
    groups = (NoiseGroup("value", "learned", "learned", 1.0, 1.0),)
    scaled = (values - values.mean()) / spread
    data = Observations((probe,), scaled, np.ones(count), np.zeros(count, dtype=int), groups)
    free = GaussianMeasure(np.ones(size), None, 0.0, np.zeros(size), np.zeros((size, size)))
    powers = exponents_up_to(2, range(size), size)
    monomials = np.eye(len(powers), dtype=complex)[None, None, :, None]
    trend = Exponentials(np.zeros((1, 1, size), dtype=complex), monomials, powers, paired=False)
    model = kernel_model(Kernel(free, probe.operator), [fixed_term("trends", [trend], -2.0)], data)
    fit = maximise(model, Design.of(model.basis, data), FEW_STEPS)
    return spread * leave_one_out(fit.field, data, fit.model.noise, np.zeros(count, bool)).residual
