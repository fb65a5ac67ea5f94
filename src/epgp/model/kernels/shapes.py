"""Recognising the varieties over which the kernel's integral is known."""

from __future__ import annotations

import numpy as np
import sympy

from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System, numeric
from epgp.model.kernels.bessel import EllipsoidMeasure
from epgp.model.kernels.gaussian import GaussianMeasure
from epgp.model.kernels.kernel import Kernel
from epgp.model.kernels.symbols import collected
from epgp.precision import CANCELLED


def find_kernel(system: System) -> Kernel | None:
    """The closed-form kernel of the system, with unit lengths, if its variety has one."""
    pde, size = system.pde, system.dimension
    if pde.is_complex:
        return None
    if pde.is_controllable:
        free = GaussianMeasure(np.ones(size), None, 0.0, np.zeros(size), np.zeros((size, size)))
        return Kernel(free, _multipliers(system, pde.parametrization()))
    if size < 2 or len(pde.components) != 1:
        return None
    (component,) = pde.components
    if component.order or len(component.ideal) != 1:
        return None
    measure = _quadric_measure(system.charts[0].variety.generators)
    if measure is None:
        return None
    return Kernel(measure, _multipliers(system, sympy.Matrix.hstack(*component.multipliers)))


def _multipliers(system: System, columns: sympy.Matrix) -> PolynomialMatrix:
    """The columns in the system's frame, each of size 1, and once for each copy."""
    frame = system.frame
    matrix = numeric(system.pde, columns, system.values).stretched(1 / frame.scale)
    terms = matrix.coefficients / frame.balance[:, None]
    sizes = np.abs(terms).max(axis=(0, 1))
    terms = terms / np.where(sizes > 0, sizes, 1)
    return collected(matrix.exponents, np.kron(np.eye(system.copies), terms))


def _quadric_measure(generator: PolynomialMatrix) -> GaussianMeasure | EllipsoidMeasure | None:
    """A measure on constant + linear·z + zᵀ·quadratic·z = 0, if the generator has that form."""
    size = generator.exponents.shape[1]
    constant, linear, quadratic = 0.0, np.zeros(size), np.zeros((size, size))
    for powers, value in zip(generator.exponents, generator.coefficients[:, 0, 0], strict=True):
        axes = np.repeat(np.arange(size), powers)
        if len(axes) == 0:
            constant += value
        elif len(axes) == 1:
            linear[axes[0]] += value
        elif len(axes) == 2:
            np.add.at(quadratic, (axes, axes[::-1]), value / 2)
        elif value:
            return None
    for time in np.flatnonzero((linear != 0) & ~quadratic.any(axis=1)):
        free, factor = np.arange(size) != time, -1 / linear[time]
        diffusion = factor * quadratic[np.ix_(free, free)]
        if np.linalg.eigvalsh(diffusion)[0] >= -CANCELLED * np.abs(diffusion).max():
            rate, drift = float(factor * constant), factor * linear[free]
            return GaussianMeasure(np.ones(size - 1), int(time), rate, drift, diffusion)
    if constant and not linear.any():
        squares, directions = np.linalg.eigh(quadratic / constant)
        if squares[0] > CANCELLED * abs(squares[-1]):
            return EllipsoidMeasure(directions / np.sqrt(squares))
    return None
