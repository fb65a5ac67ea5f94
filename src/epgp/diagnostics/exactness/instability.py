"""How much an error may grow in time, from the equations linearised about the mean."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import eigvals

from epgp.arrays import Array, from_parts
from epgp.compute.features import Probe
from epgp.diagnostics.exactness.measuring import MeanField
from epgp.equations.expressions import symbol
from epgp.equations.inexact import InexactEquation
from epgp.region import Region
from epgp.region.quadrature import adaptive_quadrature, sharp_parts

# The growth of an error is capped here, which leaves no digit anyway.
_MOST_FOLDS = 50.0


def linearised(
    mean: MeanField, equation: InexactEquation, positions: Array, shifts: Array | None = None
) -> tuple[Array, Array]:
    """The mean's jets (J, n), and the residual's slopes (J, n) in the jets of the scaled field.

    Any `shifts` are added to the scaled unknowns first.
    """
    system, pde = mean.system, mean.system.pde
    operator = system.scaled(equation.operator(pde.frequencies, len(pde.unknowns)))
    parts = mean.at(Probe(system.frame.normalised(positions), operator))
    jets = from_parts(parts.reshape(system.copies, len(equation.jets), -1))
    units = np.abs(operator.coefficients).sum(axis=(0, 2))[: len(jets), None]
    if shifts is not None:
        jets = jets + units * [[shifts[u] * (not any(orders))] for u, orders in equation.jets]
    formulas = (replace(equation, residual=own) for own in equation.slopes)
    slopes = [own(positions, system.values, jets) for own in formulas]
    return jets, np.nan_to_num(units * slopes, posinf=0, neginf=0)


def _rates(matrices: Array) -> Array:
    """The largest real part of a root s of det Σ matrices[n, k]·sᵏ, by the companion pencil."""
    count, orders, size, _ = matrices.shape
    left = np.tile(np.eye((orders - 1) * size, k=size) + 0j, (count, 1, 1))
    right = np.tile(np.eye((orders - 1) * size) + 0j, (count, 1, 1))
    left[:, -size:] = -np.concatenate(list(matrices.swapaxes(0, 1)[:-1]), axis=2)
    right[:, -size:, -size:] = matrices[:, -1]
    roots = np.array([eigvals(*pair) for pair in zip(left, right, strict=True)])
    return np.asarray(np.where(np.isfinite(roots), roots.real, 0).max(axis=1, initial=0))


def growth(mean: MeanField, region: Region, starts: Array, shifts: Array | None) -> float:
    """The factor exp ∫ λ dt by which an error grows from the first of some positions on, in the
    mean plus any `shifts`.

    λ is the fastest rate at which a change that is even in space grows, with the coefficients
    frozen at each point. In an ODE, time runs away from the one place that has conditions.
    """
    system, pde = mean.system, mean.system.pde
    places = {own.shape.crossing[1] for own in region.boundaries if own.shape.crossing}
    if system.dimension == 1 and len(places) < 2:
        axis, sign = 0, -1 if starts.max() < max(places, default=-np.inf) else 1
    elif system.dimension > 1 and pde.time is not None:
        axis, sign = pde.time, 1
    else:
        return 1.0
    if pde.layering or len(equations := pde.in_jets()) != len(pde.unknowns):
        return 1.0
    slopes = [slope for own in equations for slope in own.slopes]
    parts = sharp_parts(slopes, system.dimension, system.values)
    rule = adaptive_quadrature([*parts, symbol(axis)], region.box, region.fences)
    rule = rule.take(sign * rule.positions[:, axis] >= np.min(sign * starts[:, axis]))
    order = max(orders[axis] for own in equations for _, orders in own.jets)
    if not order or not len(rule.shares):
        return 1.0
    matrices = np.zeros((len(rule.shares), order + 1, len(equations), len(equations)), complex)
    for row, equation in enumerate(equations):
        _, found = linearised(mean, equation, rule.positions, shifts)
        for (unknown, orders), slope in zip(equation.jets, found, strict=True):
            if sum(orders) == orders[axis]:
                matrices[:, orders[axis], row, unknown] = slope * sign ** orders[axis]
    return float(np.exp(min(2 * _rates(matrices) @ rule.shares, _MOST_FOLDS)))
