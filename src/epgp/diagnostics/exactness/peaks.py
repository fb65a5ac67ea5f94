"""Narrow peaks and pulses in conditions and equations, which evenly spread points overlook.

The residual is read on a quadrature that follows the formulas. Its height H bounds the error near a
peak, and its integral M the error afar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epgp.arrays import Array, at_most
from epgp.basis.blocks import Basis, basis_size
from epgp.basis.exponentials import exponential_blocks
from epgp.basis.system import System
from epgp.compute.evaluation import evaluate
from epgp.compute.features import Probe
from epgp.diagnostics.exactness.instability import growth, linearised
from epgp.diagnostics.exactness.measuring import MeanField
from epgp.diagnostics.exactness.shortfall import Miss
from epgp.equations.inexact import InexactEquation
from epgp.problem.enclosure import readings_at
from epgp.problem.readings import probe_of
from epgp.region import Boundary, Region
from epgp.region.grading import Singularities
from epgp.region.quadrature import Quadrature
from epgp.settings import FEW_POINTS
from epgp.solutions.poles.families import families, obstacle

# A peak counts as resolved if the residual holds less than this share of its mass.
_RESOLVED = 1e-3
# Multiples of the residual in the broad cells: above the first a residual may belong to a peak, and
# above the second it is no mere kink.
_RAISED, _DISTINCT = 3.0, 1e3
# The places on a wall at which values that vary only in time are read.
_PLACES = FEW_POINTS


@dataclass(frozen=True, eq=False)
class Peak:
    """The error from the narrow features of one condition or equation, whose `text` is given, and
    the `place` where its residual is largest.

    `relative` is the error there over the field's size, or zero if the feature may be a mere kink.
    """

    text: str
    place: str
    relative: float
    miss: Miss

    @property
    def complaint(self) -> str:
        return (
            f"`{self.text}` has a pulse or a narrow peak at {self.place}, which the fit does not "
            "resolve. Narrow the domain round it."
        )


@dataclass(frozen=True, eq=False)
class _Missed:
    """The `sizes` of those residuals on a quadrature that belong to peaks, and zero for others.

    `shifts` are the jumps of the scaled unknowns that a pulse should cause. They may carry a field
    past a threshold.
    """

    rule: Quadrature
    sizes: Array
    is_distinct: bool
    shifts: Array | None = None

    @staticmethod
    def of(read: Callable[[Array], Array], rule: Quadrature, residuals: Array) -> _Missed | None:
        """The residuals that belong to peaks of the formula that `read` evaluates, if any.

        A peak lies outside the range of its surroundings, which a jump does not. A weak peak on a
        slope is found by its large residual. A peak is resolved if under a thousandth of its
        integral is missed.
        """
        around, (excess, spread) = rule.surroundings(), np.zeros((2, len(residuals)))
        own, others = read(rule.positions), read(around.reshape(-1, around.shape[2]))
        others = others.reshape(len(around), -1)
        with np.errstate(invalid="ignore"):
            for part in (np.real, np.imag):
                low, high = np.fmin.reduce(part(others)), np.fmax.reduce(part(others))
                excess += np.nan_to_num(np.abs(part(own) - np.clip(part(own), low, high)), posinf=0)
                spread += high - low
        residuals, is_tall = np.nan_to_num(np.abs(residuals), posinf=0), excess > 2 * spread
        usual = residuals[rule.is_broad].max()
        sizes = np.minimum(excess, residuals) * (is_tall | (residuals > _RAISED * usual))
        is_distinct = is_tall[sizes.argmax()] or sizes.max() > _DISTINCT * usual
        is_distinct &= sizes @ rule.shares > _RESOLVED * (excess * (sizes > 0)) @ rule.shares
        return _Missed(rule, sizes, bool(is_distinct)) if sizes.any() else None

    def peak(
        self, mean: MeanField, region: Region, text: str, near: float, far: float, power: int
    ) -> Peak:
        """The error from a missed peak, which is `near` beside it. Waves carry that anywhere;
        elliptic equations and diffusion let it fall like 1/distance^power to `far`."""
        system, axes, positions = mean.system, self.rule.axes, self.rule.positions
        points = system.frame.normalised(positions[self.sizes > 0])
        if self.is_distinct:
            starts = positions[self.sizes > 0]
            gain = max(growth(mean, region, starts, own) for own in (None, self.shifts))
            near, far = max(near, gain * min(near, far)), gain * far
        lasting, spots = np.zeros(system.dimension), None
        if near > far and _spreads_out(system):
            centres = Miss.of(points, self.sizes[self.sizes > 0], lasting).points
            powers = np.full(len(centres), float(power))
            # A peak extends along the variables that its formula lacks.
            scales = np.where(axes | (np.ptp(self.rule.box, axis=0) == 0), 0.5, 0.0)
            floors = (far / near) ** (1 / powers)
            spots = Singularities(centres, np.tile(scales, (len(centres), 1)), powers, floors)
        miss = Miss(points[:1], np.array([near if spots is None else far]), lasting, spots)
        place = self.rule.describe(system.pde.variables, positions[self.sizes.argmax()])
        # A mean of zero has an amplitude of 1 by convention, and misses all there is.
        size = mean.amplitude if mean.jets(mean.sample).any() else near
        return Peak(text, place, self.is_distinct * near / size, miss)

    def driven(
        self, mean: MeanField, region: Region, text: str, terms: Array, orders: Array
    ) -> Peak:
        """The error from a missed peak in the source of an equation, whose `terms` have these sizes
        in a scaled field of size 1.

        The error is at most H over all the terms. Afar it is M over the weakest of the highest
        derivatives, whose `orders` are (terms, d). Near the peak it is the integral along a line.
        """
        height, mass = self.sizes.max(), self.sizes @ self.rule.shares
        count, most = int(self.rule.axes.sum()), height / terms.sum()
        orders = orders * (terms > 0)[:, None]
        leading = [terms[own == own.max()].max() for own in orders.T if own.any()]
        far = max((min(most, 4 * mass / own) for own in leading), default=most)
        near = min(most, far * (height / mass) ** (1 - 1 / count))
        return self.peak(mean, region, text, near, far, count - 1)


def _spreads_out(system: System) -> bool:
    if system.pde.inexact or system.pde.layering or obstacle(system):
        return False
    return all(family.time is None or family.diffuses for family in families(system))


def _imbalance(system: System) -> float:
    """The largest ratio of two terms of an equation. It bounds how much slow diffusion keeps a peak
    narrow, and how much fast diffusion amplifies a flux."""
    terms = np.abs(system.equations.coefficients).sum(axis=2)
    return float(
        np.max(terms.max(axis=0) / np.where(terms > 0, terms, np.inf).min(axis=0), initial=1)
    )


def _varies_only_in_time(boundary: Boundary) -> bool:
    is_still = not any(own.involves_time for own in (boundary.shape, *boundary.where))
    return is_still and all(set(c.value.axes) <= {c.value.time} for c in boundary.constraints)


def condition_peaks(mean: MeanField, region: Region, boundary: Boundary) -> Iterator[Peak]:
    system, values = mean.system, mean.system.values
    for rule in region.sharp_points(boundary, values):
        if _varies_only_in_time(boundary):
            # A response costs much at each place, and little at each time.
            few = at_most(rule.positions, _PLACES)
            places = np.where(region.is_space, np.resize(few, rule.positions.shape), rule.positions)
            rule = replace(rule, positions=places)
        blocks = readings_at(boundary, rule.positions, values, mean.read)
        for constraint, block in zip(boundary.constraints, blocks, strict=True):
            (found,) = mean.residuals([block])
            terms = probe_of(system, block).term_sizes(mean.frequencies)
            terms, formula = terms[: len(rule.shares)], constraint.value
            if missed := _Missed.of(
                partial(formula.unchecked, values=values), rule, found.errors * terms
            ):
                errors = missed.sizes / terms
                far = float(4 * _imbalance(system) * errors @ rule.shares)
                count = max(int(rule.axes.sum()) - (boundary.shape.crossing is None), 1)
                yield missed.peak(mean, region, boundary.text, errors.max(), far, count)


def source_peaks(
    mean: MeanField, system: System, particular: Basis, region: Region
) -> Iterator[Peak]:
    """The peaks in the sources of the exact equations that the `particular` solution misses."""
    equations, spread = system.equations, exponential_blocks(particular)
    for row, source in enumerate(system.sources):
        for rule in region.sharp_points_inside(source.expression, system.values):
            own = equations.with_coefficients(equations.coefficients[:, [row]])
            probe = Probe(system.frame.normalised(rule.positions), own)
            read = partial(source.unchecked, values=system.values)
            residuals = evaluate(spread, np.ones(basis_size(spread)), probe) - read(rule.positions)
            if missed := _Missed.of(read, rule, residuals):
                terms = np.abs(own.coefficients).sum(axis=(1, 2))
                yield missed.driven(mean, region, source.text, terms, own.exponents)


def equation_peaks(mean: MeanField, region: Region, equation: InexactEquation) -> Iterator[Peak]:
    """The peaks in an inexact equation's residual, with the field held fixed."""
    values, orders = mean.system.values, np.array([own for _, own in equation.jets])
    for rule in region.sharp_points_inside(equation.residual, values):
        jets, slopes = linearised(mean, equation, rule.positions)

        def read(positions: Array, jets: Array = jets) -> Array:
            return equation(positions, values, np.tile(jets, len(positions) // jets.shape[1]))

        terms = np.median(np.abs(slopes[:, rule.is_broad]), axis=1)
        if terms.any() and (missed := _Missed.of(read, rule, residuals := read(rule.positions))):
            # Integrating across a pulse leaves the jump of the term with the highest derivative.
            lead = int(np.argmax((terms > 0) * orders[:, rule.axes].sum(axis=1)))
            slope = np.median(slopes[lead, rule.is_broad].real) or np.inf
            jump = -2 * (residuals.real * (missed.sizes > 0)) @ rule.shares / slope
            shifts = (
                np.nan_to_num(jump) * np.eye(len(mean.system.pde.unknowns))[equation.jets[lead][0]]
            )
            missed = replace(missed, shifts=shifts)
            yield missed.driven(mean, region, equation.text, terms, orders)
