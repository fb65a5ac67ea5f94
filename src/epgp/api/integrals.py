"""Integrals of a linear quantity over the region, or over a wall."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from epgp.api.functionals import WeightedSums
from epgp.api.process import Process
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.equations.integrands import Integrand
from epgp.equations.statements import Condition
from epgp.errors import DataError, EquationError
from epgp.inference.fitted import Fitted
from epgp.precision import HALF_DIGITS, NUMERICAL_ZERO, ROUNDOFF, SOLVED, TINY
from epgp.region import Region
from epgp.region.cubature import Cubature, Rule
from epgp.region.outline import Piece
from epgp.region.skin import inner_sides
from epgp.region.surfaces import Surface
from epgp.solutions.poles.point_sources import place_of
from epgp.solvers.fields import FeatureField
from epgp.tables.readings import numbers

# The rule is refined until it changes by this share of the sum of its terms' sizes, or has so many
# points times features.
_TOLERANCE, _MOST_LEVELS, _MOST_ENTRIES = SOLVED, 9, 4e7
# From this level on, a rule resolves the cut-offs.
_SINGULAR_LEVEL = 4
# A field that has no features gives the covariance of a rule with at most so many points.
_COVARIANCE_POINTS = 4000
# As shares of the box: two bands beside the ends of the intervals, whose sums estimate the tail,
# and the cut-offs from which a singular integral is extrapolated.
_BANDS, _CUT_OFFS = (1e-9, 1e-6), 10.0 ** -np.arange(4.5, 8)


@dataclass(frozen=True)
class Integral:
    """The `mean` and the deviation `std`: numbers, or arrays with an entry for each time."""

    mean: Any
    std: Any

    def __repr__(self) -> str:
        if np.ndim(self.mean):
            return f"Integral with .mean and .std; the mean is\n{self.mean!r}"
        return f"{self.mean:.10g} ± {self.std:.2g}"


def _wall(fitted: Fitted, over: str) -> Piece:
    pde = fitted.settled
    statements = (
        pde.read_conditions([f"{pde.unknowns[0]} = 0 on {over}"]) if isinstance(over, str) else []
    )
    if not (statements and isinstance(found := statements[0], Condition)):
        raise EquationError(
            f'`over` is {over!r:.40}. Name a wall as conditions do, such as "x = 0".'
        )
    wall = Piece(Surface(found.level), tuple(map(Surface, found.where)))
    if any(own.involves_time for own in (wall.surface, *wall.where)) and pde.space:
        raise EquationError(f"`{over}` must be a wall in space. Give times with `at`.", "at")
    return wall


def _normals(region: Region, wall: Piece | None, positions: Array) -> Array:
    """The wall's unit normals, out of the region. Where the region lies on both sides, they point
    as `two_sided_normals` do."""
    if wall is None:
        return 0 * positions
    surface = wall.surface
    gradients = surface.level.unchecked_gradient(positions)
    forward = np.sign(surface.plane[0][surface.axes[-1]]) if surface.plane else 1
    sides = inner_sides(region, surface, positions)
    # Rounding hides the side close to a corner.
    if (sides != 0).any() and np.mean(sides == 0) < 0.5:
        from scipy.spatial import KDTree

        sides = sides[sides != 0][KDTree(positions[sides != 0]).query(positions)[1]]
    lengths = np.linalg.norm(gradients, axis=1) * np.where(sides == 0, forward, sides)
    return np.asarray(gradients / lengths[:, None])


def _summed(terms: Array, gaps: Array) -> tuple[Array, Array]:
    """Each integral, and the error from the tail that is too near an end for the rule to sample.

    The tail is estimated as a geometric series, from the terms in two bands. Alternatively,
    integrals with smooth cut-offs are extrapolated by Aitken's Δ² method. The way with the smaller
    error is used.
    """
    near, far = (np.abs(terms[:, gaps < own]).sum(axis=1) for own in _BANDS)
    ratios = np.minimum(near / (far - near + TINY), 0.97)
    tails = 3 * near * ratios / (1 - ratios)
    sums = terms @ ndtr(np.log(gaps[:, None] / _CUT_OFFS))
    steps = np.diff(sums)
    limits = sums[:, 2:] - steps[:, 1:] ** 2 / (np.diff(steps) + TINY)
    limit_errors = 3 * np.abs(np.diff(limits)[:, 0]) + NUMERICAL_ZERO * np.abs(terms).sum(axis=1)
    is_better = (limit_errors < tails) & (np.abs(steps[:, 2]) < np.abs(steps[:, 1]))
    return np.where(is_better, limits[:, 1], terms.sum(axis=1)), np.where(
        is_better, limit_errors, tails
    )


@dataclass(frozen=True, eq=False)
class _Integration:
    fitted: Fitted
    integrand: Integrand
    cubature: Cubature
    times: Array | None

    def sums(self, rule: Rule) -> WeightedSums:
        region, count = self.cubature.region, 1 if self.times is None else len(self.times)
        normals = _normals(region, self.cubature.wall, rule.positions)
        positions, weights, normals = (
            np.repeat(own[None], count, axis=0) for own in (rule.positions, rule.weights, normals)
        )
        if self.times is not None:
            positions[..., self.fitted.system.pde.time] = self.times[:, None]
        return WeightedSums(self.integrand, positions, weights, normals, region.face_gap)

    def result(self) -> tuple[Array, Array]:
        """The means and the deviations, from rules that are refined until they agree. The
        deviations include the error of the quadrature."""
        rules, values = list[WeightedSums](), list[Array]()
        for level in range(_MOST_LEVELS):
            rules.append(self.sums(rule := self.cubature.rule(level)))
            if not len(rule.weights):
                raise DataError(
                    "The wall or the slice has no point in the region. Check its place."
                )
            value, tail = _summed(terms := rules[-1].terms(self.fitted), rule.gaps)
            values.append(value)
            changes = np.abs(values[-1] - values[-2:][0])
            floor = np.abs(terms).sum(axis=1) * _TOLERANCE + tail
            is_costly = terms.size * self.fitted.field.width > _MOST_ENTRIES
            is_extrapolated = (tail > HALF_DIGITS * np.abs(value)).any() and level < _SINGULAR_LEVEL
            if level and (is_costly or ((changes <= floor).all() and not is_extrapolated)):
                break
        # The variance needs fewer digits than the mean, so a coarser rule will do.
        chosen = rules[-2]
        if not isinstance(self.fitted.fullest.spread, FeatureField):
            chosen = [rules[0], *(o for o in rules if o.weights.shape[1] <= _COVARIANCE_POINTS)][-1]
        errors = changes + tail + ROUNDOFF * np.abs(terms).sum(axis=1)
        return values[-1], np.hypot(chosen.deviations(self.fitted), errors)


def integral(
    fitted: Fitted, quantity: str, over: str | None, at: Mapping[str, Any] | None
) -> Integral:
    pde, frame, process = fitted.system.pde, fitted.system.frame, Process.of(fitted)
    integrand, wall = pde.integrand(quantity), None if over is None else _wall(fitted, over)
    if wall is None and (integrand.needs_normal or integrand.has_jump):
        raise EquationError(f"`{quantity}` needs a wall. Name one with `over`.", "over")
    if at is not None and (not isinstance(at, Mapping) or set(at) - set(pde.variables)):
        raise DataError(f"`at` must give values for some of {', '.join(pde.variables)}.", "at")
    given = {name: numbers(process.table({name: own}), name) for name, own in (at or {}).items()}
    time = pde.variables[pde.time] if pde.time is not None and pde.space else None
    if time and time not in given:
        raise DataError(
            f'An integral is taken in space. Give its times, as at={{"{time}": 0}}.', "at"
        )
    if any(
        not np.isfinite(own).all() or not len(own) or own[1:].size * (name != time)
        for name, own in given.items()
    ):
        raise DataError("`at` takes one finite number for a variable, or several for time.", "at")
    axes = tuple(axis for axis, name in enumerate(pde.variables) if name not in given)
    if not axes:
        raise DataError("`at` leaves no variable to integrate over. Use `predict`.", "at")
    position = np.array(
        [given.get(n, [c])[0] for n, c in zip(pde.variables, frame.centre, strict=True)]
    )
    ends = [
        np.where(np.array(pde.variables) == time, own, position)
        for own in given.get(time or "", ())
    ]
    process.check_reach(frame.normalised(np.array([position, *ends])))
    if time:  # The region in space is the same at all times.
        position[pde.time] = frame.centre[pde.time]
    spots = np.tile(frame.box[0], (len(pde.point_sources), 1))
    for spot, source in zip(spots, pde.point_sources, strict=True):
        spot[list(source.axes)] = place_of(source, fitted.system.values)
    cubature = Cubature(fitted.region, wall, axes, position, spots)
    with one_thread_pool():
        mean, std = _Integration(fitted, integrand, cubature, given.get(time or "")).result()
    is_single = not time or not np.ndim((at or {})[time])
    return Integral(mean.item(), std.item()) if is_single else Integral(mean, std)
