"""The fields about which nonlinear conditions are linearised: a first guess, and then each mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.polynomials import from_sympy
from epgp.equations.residuals import Tangent, is_affine
from epgp.pde import PDE
from epgp.precision import SLIGHT, TINY
from epgp.problem.enclosure import FieldReader
from epgp.problem.readings import Readings
from epgp.region import Region
from epgp.region.surfaces import usable_widths

# The levels that are tried for the first linearisation, since the user's units may be any.
_LEVELS = np.logspace(-12, 12, 97)
_POINTS = 5


@dataclass(frozen=True, eq=False)
class NewtonStep:
    """A damped Newton step on the nonlinear conditions. It moves the field about which they are
    linearised by the share `length` of the way to the last fit's `mean`. For `is_wary`, see
    `Tangent.towards`."""

    mean: FieldReader
    is_wary: bool = True
    length: float = 1.0

    def stepped(self, block: Readings, values: Array) -> Readings:
        if (tangent := block.tangent) is None or is_affine(tangent.residual):
            return block
        jets = self.mean(block.operator, block.positions)
        jets = jets + (1 - self.length) * (tangent.jets - jets)
        return block.linearised(
            tangent.towards(jets, block.positions, values, self.is_wary), values
        )


@dataclass(frozen=True, eq=False)
class EvenField:
    """A nearly uniform field: each unknown has a level, and varies by a share of it over the
    box."""

    pde: PDE
    values: Array
    levels: Array
    rates: Array

    def symbol(self, operator: sympy.ImmutableMatrix, share: float) -> Array:
        """The operator's symbol (rows, unknowns) at `share` times the rates, averaged over
        layers."""
        names = self.pde.frequencies, self.pde.parameter_symbols
        layers = (from_sympy(own, *names, self.values) for own in self.pde.in_layers(operator))
        return np.asarray(np.mean([own(share * self.rates) for own in layers], axis=0))

    def __call__(self, operator: sympy.ImmutableMatrix, positions: Array) -> Array:
        return np.tile(self.symbol(operator, 0.1) @ self.levels, (len(positions), 1))


def _known_levels(unit: EvenField, region: Region, measured: Sequence[Readings]) -> Array:
    """The mean value that measurements and linear conditions give each unknown; NaN if none do."""
    given = [
        (block.operator[row, :], values)
        for block in measured
        for row, values in enumerate(block.values if block.mixing is None else ())
    ]
    for boundary in (own for own in region.boundaries if own not in region.interfaces):
        points = region.sample(boundary, _POINTS, 0)
        linear = (own for own in boundary.constraints if own.residual is None)
        given += [(own.operator, own.value(points, unit.values)) for own in linear]
    found: list[list[complex]] = [[] for _ in unit.levels]
    for operator, values in given:
        if np.count_nonzero(factors := unit.symbol(operator, 0).sum(axis=0)) == 1:
            found[np.abs(factors).argmax()].append(values.mean() / factors.sum())
    return np.array([np.mean(own) if own else np.nan for own in found])


def first_guess(
    pde: PDE, region: Region, measured: Sequence[Readings], values: Array, copies: int
) -> EvenField:
    """The field about which conditions are first linearised: uniform, at the levels that the
    measurements and the linear conditions give.

    If a level is unknown, or a condition has no slope there, it is the level at which the
    conditions' terms balance. For radiation that is a Biot number of 1.
    """
    kind = complex if copies == 2 else float
    unit = EvenField(pde, values, np.ones(len(pde.unknowns), kind), 1 / usable_widths(region.box))
    known = _known_levels(unit, region, measured)
    known = known.astype(kind) if copies == 2 else known.real
    trials, imbalance = np.outer(_LEVELS, unit.levels), SLIGHT * np.abs(np.log(_LEVELS))
    is_usable = np.isfinite(known).all()
    for boundary in region.boundaries:
        for own in boundary.constraints:
            if own.residual is None:
                continue
            jets = np.vstack([np.nan_to_num(known), trials]) @ unit.symbol(own.operator, 1).T
            where = np.tile(region.sample(boundary, _POINTS, 0)[-1], (len(jets), 1))
            residuals, slopes = Tangent("", own.residual, jets).at(where, values)
            is_usable &= np.isfinite(residuals[0]) and slopes[0].any()
            terms = np.abs(slopes[1:, : jets.shape[1]] * jets[1:])
            spread = np.ptp(np.log(terms[:, terms.any(axis=0)] + TINY), 1) if terms.any() else 0
            imbalance += np.where(np.isfinite(residuals[1:]), spread, np.inf)
    return EvenField(pde, values, known if is_usable else trials[imbalance.argmin()], unit.rates)
