"""Integrals of a linear quantity over the region, or over a wall."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from epgp.api.functionals import Sums
from epgp.api.process import Process
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.equations.conditions import Condition
from epgp.equations.integrands import Integrand
from epgp.errors import DataError, EquationError
from epgp.inference.fitted import Fitted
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
_TOLERANCE, _MOST_LEVELS, _MOST_ENTRIES = 1e-11, 9, 4e7
# A field that has no features gives the covariance of a rule with at most so many points.
_COVARIANCE_POINTS = 4000
# As shares of the box: the bands beside the ends of intervals from which the rest is extrapolated.
_BANDS, _SLOWEST = (1e-11, 1e-8), 0.97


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
    pde = fitted.system.pde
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
    """Out of the region. Where that is on both sides, they point as those of a jump do."""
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


def _tail(terms: Array, gaps: Array) -> Array:
    """What a singular integrand has nearer to the ends than rounding lets a rule go, by Aitken's
    extrapolation."""
    near, far = (np.abs(terms[:, own]).sum(axis=1) for own in (gaps < _BANDS[0], gaps < _BANDS[1]))
    ratios = np.minimum(near / (far - near + 1e-300), _SLOWEST)
    return np.asarray(3 * near * ratios / (1 - ratios))


@dataclass(frozen=True, eq=False)
class _Integration:
    fitted: Fitted
    integrand: Integrand
    cubature: Cubature
    times: Array | None

    def sums(self, rule: Rule) -> Sums:
        region, count = self.cubature.region, 1 if self.times is None else len(self.times)
        normals = _normals(region, self.cubature.wall, rule.positions)
        positions, weights, normals = (
            np.repeat(own[None], count, axis=0) for own in (rule.positions, rule.weights, normals)
        )
        if self.times is not None:
            positions[..., self.fitted.system.pde.time] = self.times[:, None]
        return Sums(self.integrand, positions, weights, normals, region.face_gap)

    def result(self) -> tuple[Array, Array]:
        rules, values = list[Sums](), list[Array]()
        for level in range(_MOST_LEVELS):
            rules.append(self.sums(rule := self.cubature.rule(level)))
            if not len(rule.weights):
                raise DataError(
                    "The wall or the slice has no point in the region. Check its place."
                )
            values.append((terms := rules[-1].terms(self.fitted)).sum(axis=1))
            changes = np.abs(values[-1] - values[-2:][0])
            floor = np.abs(terms).sum(axis=1) * _TOLERANCE + (tail := _tail(terms, rule.gaps))
            is_costly = terms.size * self.fitted.field.width > _MOST_ENTRIES
            if level and (is_costly or (changes <= floor).all()):
                break
        # The doubt needs fewer digits than the mean.
        chosen = rules[-2]
        if not isinstance(self.fitted.fullest.spread, FeatureField):
            chosen = [rules[0], *(o for o in rules if o.weights.shape[1] <= _COVARIANCE_POINTS)][-1]
        errors = changes + tail + 1e-15 * np.abs(terms).sum(axis=1)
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
