"""Rules for integrals over a region or over a wall, by nested integrals along the axes.

The innermost lines are cut exactly by the region's surfaces. Along each other axis the integrand is
smooth between the places where the pattern of those cuts changes, and bisection finds those.

On a wall, ds = Σ nₐ²·ds = Σ |nₐ|·dx′ over the axes a, where x′ are the other variables. So lines
along each axis in turn give its integral, with a weight that vanishes where they graze it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import expit, roots_legendre

from epgp.arrays import Array
from epgp.precision import NEGLIGIBLE, ROUNDING, ROUNDOFF
from epgp.region.lines import edges_of, intervals
from epgp.region.locating import crossings
from epgp.region.outline import Piece, extremes
from epgp.region.region import Region
from epgp.region.skin import is_within
from epgp.region.surfaces import Surface, box_faces, inside_all, usable_widths, within

# The pattern is read at so many places between two landmarks, and at so many more over the box.
# The outermost places lie this share of the way inside the landmarks.
_PROBES, _EVEN_PROBES, _INSET = 4, 24, 1e-7
# The parts into which each round cuts a change of pattern, and the most changes that are followed.
_SECTIONS, _MOST_CHANGES = 16, 20_000
# How closely a change is found, as a share of the box, in the plane and in space.
_FINEST = ROUNDING, 1e-8
# A narrower interval is rounding.
_LEAST_GAP = 2e-14
# The nodes of the coarsest rule, and the share by which lines reach past the box to cut its faces.
_FIRST_NODES, _OVERSHOOT = 12, 0.01


@dataclass(frozen=True, eq=False)
class Rule:
    """A quadrature rule. Its `gaps` are the nodes' distances from the ends of their intervals, as
    shares of the box."""

    positions: Array
    weights: Array
    gaps: Array

    def take(self, kept: Array) -> Rule:
        return Rule(self.positions[kept], self.weights[kept], self.gaps[kept])


@cache
def _nodes(count: int, is_singular: bool) -> tuple[Array, Array]:
    """Nodes and weights on [0, 1]. Gauss's rule after a sine substitution integrates square roots
    at the ends, and the tanh-sinh rule, for `is_singular`, any power there."""
    if is_singular:
        t, step = np.linspace(-3.1, 3.1, 2 * count + 1, retstep=True)
        nodes = expit(np.pi * np.sinh(t))
        return nodes, step * np.pi * np.cosh(t) * nodes * nodes[::-1]
    t, weights = roots_legendre(count)
    return (1 + np.sin(np.pi / 2 * t)) / 2, np.pi / 4 * np.cos(np.pi / 2 * t) * weights


def _hashed(numbers: Array) -> Array:
    return np.asarray(np.sin(numbers * 12.9898) * 1e12).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Cubature:
    """Rules of integration over the `axes` of the region, or of a `wall` in it, through a
    `position` that gives the other variables. The integrand may be singular at some `spots` (n,
    d)."""

    region: Region
    wall: Piece | None
    axes: tuple[int, ...]
    position: Array
    spots: Array
    _outermost: dict[tuple[int, ...], tuple[Array, Array, Array]] = field(default_factory=dict)
    _rules: dict[int, Rule] = field(default_factory=dict)

    @staticmethod
    def of_region(region: Region) -> Cubature:
        return Cubature(
            region, None, tuple(range(len(region.variables))), region.box[0], region.box[:0]
        )

    @cached_property
    def _more(self) -> tuple[Surface, ...]:
        return self.wall.where if self.wall else ()

    @cached_property
    def _landmarks(self) -> list[Array]:
        """For each variable, the places at which the pattern is known to change."""
        region, box = self.region, self.region.box
        points = [box, self.spots, region.details.centres]
        faces = box_faces(region.variables, box)
        for own in edges_of(region, (*self._more, *([self.wall.surface] if self.wall else ()))):
            if own.shape:
                points.append(own.from_plane(own.shape.landmarks, box[0]))
            elif own.crossing:
                points.append(
                    np.where(np.arange(box.shape[1]) == own.crossing[0], own.crossing[1], box)
                )
            elif own.plane is None:
                ends = extremes(Piece(own), faces, box)
                # In space, a slice near an extreme meets the surface only round that point.
                if len(ends) and len(self.axes) < 3:
                    ends = np.array([ends.min(axis=0), ends.max(axis=0)])
                points.append(np.where(np.isin(range(len(box.T)), own.axes), ends, box[0]))
        every = np.sort(np.clip(np.nan_to_num(np.vstack(points), nan=-np.inf), *box), axis=0).T
        gaps = _FINEST[0] * usable_widths(box)
        return [
            own[np.diff(own, prepend=-np.inf) > gap] for own, gap in zip(every, gaps, strict=True)
        ]

    def _lines(self, points: Array, axis: int) -> tuple[Array, Array]:
        """The starts of lines through some points across the box, and their step."""
        unit, (low, high) = np.eye(points.shape[1])[axis], self.region.box[:, axis]
        margin = _OVERSHOOT * (high - low)
        return np.where(unit, low - margin, points), unit * (high - low + 2 * margin)

    def _holds(self, points: Array) -> Array:
        is_cut = np.isin(range(points.shape[1]), self.axes)
        faces = box_faces(self.region.variables, np.where(is_cut, self.region.box, np.nan))
        return np.asarray(is_within(self.region, points) & within(faces, points, self.region.box))

    def _on_wall(self, points: Array, axis: int) -> tuple[Array, Array]:
        assert self.wall is not None
        starts, step = self._lines(points, axis)
        line, cuts = crossings(self.wall.surface, starts, starts + step)
        if crossing := self.wall.surface.crossing:
            cuts[:, crossing[0]] = crossing[1]
        kept = self._holds(cuts) & inside_all(
            self.wall.where, cuts, usable_widths(self.region.box), ROUNDOFF
        )
        return line[kept], cuts[kept]

    def _inside(self, points: Array, axis: int) -> tuple[Array, Array, Array, Array]:
        """The intervals of the innermost lines: which line, their ends and their labels."""
        starts, step = self._lines(points, axis)
        across = [Surface.face(self.region.variables, axis, own) for own in self.spots[:, axis]]
        across += box_faces(self.region.variables, self.region.box)
        found = intervals(self.region, across, starts, step, self._holds)
        first, last = (
            starts[found.line, axis] + own * step[axis] for own in (found.first, found.last)
        )
        return found.line, first, last, found.labels

    def _probes(self, axis: int) -> Array:
        """The places (intervals, probes) at which the pattern is read between the landmarks."""
        marks = self._landmarks[axis]
        count = _PROBES + _EVEN_PROBES // max(len(marks) - 1, 1)
        shares = np.linspace(0, 1, count).clip(_INSET, 1 - _INSET)
        return np.asarray(shares * np.diff(marks)[:, None] + marks[:-1, None])

    def _patterns(self, points: Array, axes: Sequence[int]) -> Array:
        """For each point, a hash of the surfaces that are met through it along the inner `axes`; 0
        if the region or the wall is not met."""
        keys = np.zeros(len(points), dtype=np.int64)
        if len(axes) > 1:
            places = self._probes(axes[0]).ravel()
            inner = np.sort(self._along(points, axes, np.tile(places, (len(points), 1))), axis=1)
            return np.asarray((inner * (np.diff(inner, prepend=0) != 0)).sum(axis=1))
        if self.wall:
            line, cuts = self._on_wall(points, axes[0])
            own = (own for own in self.region.boundaries if own.where)
            widths = usable_widths(self.region.box)
            # Where another wall or an interface ends on this one, its integrand has a kink.
            sides = [
                b.shape.distance(cuts, widths) > NEGLIGIBLE
                for b in own
                if b.shape.plane or not b.is_fence
            ]
            labels = 1 + np.sqrt(np.arange(2, len(sides) + 2)) @ np.reshape(
                sides, (len(sides), len(cuts))
            )
        else:
            line, *_, labels = self._inside(points, axes[0])
        np.add.at(keys, line, _hashed(labels))
        return keys

    def _along(self, points: Array, axes: Sequence[int], places: Array) -> Array:
        """The patterns at some places (points, k) along the first axis."""
        moved = np.repeat(points, places.shape[1], axis=0)
        moved[:, axes[0]] = places.ravel()
        return np.asarray(self._patterns(moved, axes[1:]).reshape(places.shape))

    def _split(
        self, points: Array, axis: int, line: Array, first: Array, last: Array
    ) -> tuple[Array, Array, Array]:
        """The innermost intervals, split where they pass the nearest joint of a shape on either
        side, since the integrand may be singular there."""
        for own in (own for own in edges_of(self.region) if own.shape and len(self.axes) == 2):
            assert own.shape is not None
            joints, other = own.from_plane(own.shape.joints, self.position), sum(self.axes) - axis
            gaps = (points[:, other, None] - joints[:, other]) / np.ptp(self.region.box[:, other])
            sides = (np.where(sign * gaps > 0, sign * gaps, np.inf) for sign in (1, -1))
            is_next = np.any(
                [d < d.min(1, keepdims=True, initial=2) + NEGLIGIBLE for d in sides], axis=0
            )
            for height, is_near in zip(joints[:, axis], is_next.T, strict=True):
                cut = is_near[line] & (
                    (height - first) * (last - height) > NEGLIGIBLE * (last - first) ** 2
                )
                line, heights = np.append(line, line[cut]), np.full(cut.sum(), height)
                first, last = (
                    np.append(first, heights),
                    np.append(np.where(cut, height, last), last[cut]),
                )
        return line, first, last

    def _intervals(self, points: Array, axes: Sequence[int]) -> tuple[Array, Array, Array]:
        """The intervals along the first axis in which the pattern is constant: the index of the
        point that each passes through, and its two ends."""
        if len(axes) == 1:
            return self._split(points, axes[0], *self._inside(points, axes[0])[:3])
        marks, probes = self._landmarks[axes[0]], self._probes(axes[0])
        line = np.repeat(np.arange(len(points)), len(probes))
        places, finest = (
            np.tile(probes, (len(points), 1)),
            _FINEST[len(self.axes) > 2] * np.ptp(marks),
        )
        found = [(np.repeat(np.arange(len(points)), len(marks)), np.tile(marks, len(points)))]
        while 0 < len(line) <= _MOST_CHANGES + len(points) * len(probes):
            row, column = np.nonzero(np.diff(self._along(points[line], axes, places)))
            line, low, high = line[row], places[row, column], places[row, column + 1]
            is_done = high - low <= finest + 4 * np.spacing(np.abs(marks).max())
            found.append((line[is_done], (low + high)[is_done] / 2))
            line, places = line[~is_done], np.linspace(low, high, _SECTIONS + 1).T[~is_done]
        line, ends = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((ends, line))
        own = order[:-1][is_whole := (np.diff(line[order]) == 0) & (np.diff(ends[order]) > 0)]
        line, first, last = line[own], ends[own], ends[order[1:]][is_whole]
        is_met = self._along(points[line], axes, (first + last)[:, None] / 2)[:, 0] != 0
        return line[is_met], first[is_met], last[is_met]

    def _nested(self, rule: Rule, axes: tuple[int, ...], level: int) -> Rule:
        box, axis = self.region.box, axes[0]
        if self.wall and len(axes) == 1:
            line, cuts = self._on_wall(rule.positions, axis)
            slopes = self.wall.surface.level.unchecked_gradient(cuts)[:, list(self.axes)]
            shares = np.abs(slopes[:, self.axes.index(axis)]) / np.linalg.norm(slopes, axis=1)
            return Rule(cuts, rule.weights[line] * np.nan_to_num(shares), rule.gaps[line])
        if len(axes) < len(self.axes) or axes not in self._outermost:
            self._outermost[axes] = self._intervals(rule.positions, axes)
        line, first, last = self._outermost[axes]
        width, is_curve = np.ptp(box[:, axis]), len(self.axes) - bool(self.wall) == 1
        # A short interval needs fewer nodes.
        counts = (
            _FIRST_NODES
            * 2 ** (level / (2 - is_curve))
            * np.clip((last - first) / width, 0.1, 1) ** 0.5
        )
        parts = [rule.take(line[:0])]
        for count in np.unique(counts := np.ceil(counts * (1 + is_curve)).astype(int)).tolist():
            (nodes, weights), own = _nodes(count, is_curve), np.flatnonzero(counts == count)
            part, lengths = rule.take(np.repeat(line[own], len(nodes))), (last - first)[own, None]
            gaps = lengths * np.minimum(nodes, nodes[::-1])
            part.positions[:, axis] = np.where(
                nodes < 0.5, first[own, None] + gaps, last[own, None] - gaps
            ).ravel()
            gaps = gaps.ravel() / max(width, np.abs(box[:, axis]).max())
            part = replace(
                part,
                weights=part.weights * (lengths * weights).ravel(),
                gaps=gaps if is_curve else part.gaps,
            )
            parts.append(part.take(gaps > _LEAST_GAP))
        return self._nested(_joined(parts), axes[1:], level) if axes[1:] else _joined(parts)

    def rule(self, level: int) -> Rule:
        """The rule of one level. Each level has about twice the points of the last. In space it
        also nests the axes in another order, so that a part which one order overlooks shows as a
        change."""
        if level not in self._rules:
            self._rules[level] = self._rule(level)
        return self._rules[level]

    def _rule(self, level: int) -> Rule:
        start = Rule(self.position[None], np.ones(1), np.ones(1))
        axes = self.axes[::-1] if level % 2 and len(self.axes) > 2 else self.axes
        inner = [own for own in axes if own in self.wall.surface.axes] if self.wall else axes[-1:]
        orders = ((*(own for own in axes if own != axis), axis) for axis in inner)
        parts = (self._nested(start, own, level) for own in orders)
        return _joined([start.take(np.zeros(0, int)), *parts])


def _joined(parts: Sequence[Rule]) -> Rule:
    return Rule(*map(np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)))
