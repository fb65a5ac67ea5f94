"""Meshes on a line: one that resolves the formulas, and for each rate a finer one that also
resolves its boundary layers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from numpy.polynomial import chebyshev, legendre

from epgp.arrays import Array
from epgp.equations.expressions import Expression, number, symbol
from epgp.precision import DECAYED, EPSILON, ROUNDING, ROUNDOFF, SLIGHT, TINY
from epgp.region.stops import flanks, switches
from epgp.settings import LEAST_SHARE
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.varying import Varying

# In radians of a steady wave from a wall: the edges between which 20 terms hold it to 1e-11.
_GRADING = np.array([7.0, 19.0, 38.0, 70.0])
# An edge is left out unless it is this many times as far from its wall as the one before.
_APART = 1.5
# The narrowest pieces for formulas and for boundary layers. In narrower ones, rounding would spoil
# the flux.
_FINEST, _THINNEST = SLIGHT, ROUNDING
# A formula that needs more pieces is not resolved.
_MOST_PIECES = 150
# Past an open end: the e-folds by which every steady wave must fall, the ratio of successive
# pieces, the most edges, and the pieces after which waves that a drift carries inwards are ignored.
_FADED, _WIDENING, _MOST_OUTER, _UPSTREAM = DECAYED, 3.0, 30, 8


@dataclass(frozen=True, eq=False)
class Mesh:
    """A mesh for each node, which is a rate. The pieces are sorted by their `nodes`, and then by
    their `ends` (pieces, 2)."""

    nodes: Array
    ends: Array

    @staticmethod
    def of(edges: Array) -> Mesh:
        """The mesh from edges (nodes, any) in any order, with NaN for none."""
        edges = np.sort(edges, axis=1)
        nodes, places = np.nonzero(np.diff(edges, axis=1) > 0)
        return Mesh(nodes, np.column_stack([edges[nodes, places], edges[nodes, places + 1]]))

    @property
    def widths(self) -> Array:
        return np.asarray(self.ends[:, 1] - self.ends[:, 0])

    def places(self, shares: Array) -> Array:
        """The places (pieces, shares) at these shares of each piece's width."""
        return np.asarray(self.ends[:, :1] + self.widths[:, None] * shares)

    def take(self, pieces: Array) -> Mesh:
        return Mesh(self.nodes[pieces], self.ends[pieces])

    def halved(self, is_split: Array) -> tuple[Mesh, Array]:
        """The mesh with some pieces cut in two, and for each new piece the old one."""
        parents = np.repeat(np.arange(len(self.nodes)), 1 + is_split)
        ends, second = self.ends[parents], np.flatnonzero(np.diff(parents) == 0) + 1
        ends[second, 0] = ends[second - 1, 1] = ends[second].mean(axis=1)
        return Mesh(self.nodes[parents], ends), parents

    @property
    def can_halve(self) -> Array:
        return np.asarray(self.widths > _THINNEST)


@cache
def _interpolation(size: int) -> tuple[Array, Array]:
    """Shares of a piece, its ends included, and the map from values there to Legendre's series."""
    points = chebyshev.chebpts2(size)
    return (points + 1) / 2, np.linalg.inv(legendre.legvander(points, size - 1))


def _functions(formula: Expression) -> Iterator[Expression]:
    """The outermost parts of a formula that are not sums, products or powers of the variable."""
    is_power = formula.kind == "^" and formula.arguments[0].kind == "symbol"
    if formula.kind in ("+", "*"):
        yield from (own for argument in formula.arguments for own in _functions(argument))
    elif formula.arguments and not is_power:
        yield formula


@lru_cache(maxsize=256)
def _features(function: Expression, low: float, high: float) -> tuple[Array, Array]:
    """Where it jumps or has a kink, and a few places on any narrow peak."""
    peak = flanks([function], low, high)
    return switches([function], low, high), np.quantile(peak, [0, 0.5, 1]) if len(peak) else peak


@dataclass(frozen=True, eq=False)
class FormulaMesh:
    """The pieces of a layer on which series of that `size` hold its coefficients, its `start` and
    the shapes of its `sources` to the `tolerance`. Past an open end they widen until the waves of
    all `rates` have faded."""

    medium: Varying
    start: Sequence[Expression]  # of each unknown, scaled
    sources: Sequence[Expression]
    rates: Array
    size: int
    tolerance: float

    def _outer(self, sign: int) -> Array:
        """The edges past an open end, from the box outwards until the steady waves have faded."""
        edges = sign * (2 * _WIDENING ** np.arange(_MOST_OUTER) - 1)
        slow = self.rates[np.argsort(np.abs(self.rates))[:24:3]]
        roots = self.medium.roots(slow, (edges[1:] + edges[:-1]) / 2).real
        decays, sides = -roots * self.medium.sides, self.medium.sides
        outward, inward = (
            (np.cumsum(own.min(axis=2) * np.abs(np.diff(edges)), axis=1) > _FADED).all(axis=0)
            for own in (decays[..., sides == sign], decays[..., sides != sign])
        )
        # A drift may carry in what starts far away.
        inward = inward | (np.arange(_MOST_OUTER - 1) >= _UPSTREAM)
        if not (has_faded := outward & inward).any():
            raise NoResponse("The steady waves do not fade towards infinity.")
        return np.asarray(edges[: has_faded.argmax() + 2])

    @cached_property
    def _breakpoints(self) -> tuple[Array, Array]:
        """The edges that every mesh must have, and those of them where a formula is not smooth."""
        segment, axis = self.medium.segment, self.medium.segment.axis
        frame, values = segment.system.frame, segment.system.values
        ends = np.where(np.isinf(segment.ends), np.sign(segment.ends), segment.ends)
        edges = np.unique(np.hstack([ends, *map(self._outer, segment.infinite_sides)]))
        known = {axis: symbol(0)} | {2 + place: number(own) for place, own in enumerate(values)}
        formulas = (*self.medium.factors, *self.start, *self.sources)
        functions = {f for own in formulas for f in _functions(own.substituted(known))}
        positions = (frame.centre[axis] + frame.scale[axis] * edges).tolist()
        found = [
            _features(f, *own)
            for f in functions
            for own in zip(positions, positions[1:], strict=False)
        ]
        creases, peaks = (
            (np.hstack([[], *(own[kind] for own in found)]) - frame.centre[axis])
            / frame.scale[axis]
            for kind in (0, 1)
        )
        if any(0 < np.ptp(own) < 10 * _FINEST * frame.scale[axis] for _, own in found if len(own)):
            raise NoResponse("A peak is too narrow.")
        kept, rough = edges.tolist(), []
        for place in (*creases, *peaks):
            gaps = np.abs(np.array(kept) - place)
            if gaps.min() > (_THINNEST if place in creases else _FINEST):
                kept.append(place)
            rough += [kept[int(np.abs(np.array(kept) - place).argmin())]] * (place in creases)
        return np.sort(kept), np.unique(rough)

    def inside(self, places: Array, ends: Array) -> Array:
        """Places (pieces, any), kept clear of their pieces' `ends`, where a formula may jump."""
        frame, axis = self.medium.segment.system.frame, self.medium.segment.axis
        blur = 8 * np.spacing(abs(frame.centre[axis] / frame.scale[axis]) + np.abs(ends))
        return np.asarray(np.clip(places, ends[:, :1] + blur[:, :1], ends[:, 1:] - blur[:, 1:]))

    def _series(self, formulas: Sequence[Expression], mesh: Mesh) -> Array:
        """The Legendre coefficients (pieces, size, formulas) of some formulas on a mesh."""
        shares, to_series = _interpolation(self.size)
        places = self.inside(mesh.places(shares), mesh.ends)
        values = [self.medium.evaluated(own, places) for own in formulas]
        return np.asarray(to_series @ np.stack([0 * places, *values], axis=-1)[..., 1:])

    def _is_coarse(self, mesh: Mesh) -> Array:
        shapes = np.abs(self._series([*self.start, *self.sources], mesh))
        if not np.isfinite(shapes).all():
            raise NoResponse("A formula is not finite.")
        is_coarse = (shapes[:, -2:] > self.tolerance * shapes.max(axis=(0, 1))).any(axis=(1, 2))
        # What counts of the coefficients is their ratio to the leading one, without its poles.
        shares, medium = (chebyshev.chebpts1(self.size) + 1) / 2, self.medium
        terms = medium.at(places := mesh.places(shares))
        terms = terms / medium.leading(terms)[..., None]
        for end, rows in zip(np.clip(medium.segment.ends, -1, 1), medium.singular, strict=True):
            terms[..., rows, :] *= (places - end)[..., None, None] ** 2
        to_series = np.linalg.inv(chebyshev.chebvander(2 * shares - 1, self.size - 1))
        series = np.abs(to_series @ np.moveaxis(terms, (0, 1), (-2, -1)).reshape(*places.shape, -1))
        allowed = (
            1e3
            * self.tolerance
            * (series.max(axis=1, keepdims=True) + LEAST_SHARE * series.max(axis=(0, 1)))
        )
        return np.asarray(is_coarse | (series[:, -2:] > allowed).any(axis=(1, 2)))

    @cached_property
    def mesh(self) -> Mesh:
        mesh = Mesh.of(self._breakpoints[0][None])
        while (is_split := self._is_coarse(mesh) & (mesh.widths > _FINEST)).any():
            if len((mesh := mesh.halved(is_split)[0]).nodes) > _MOST_PIECES:
                raise NoResponse("A formula has too much detail.")
        return mesh

    @cached_property
    def start_series(self) -> Array:
        """(pieces, size, unknowns), without the terms that are rounding."""
        series = self._series(self.start, self.mesh)
        return np.asarray(series * (np.abs(series) > ROUNDOFF * np.abs(series).max(axis=(0, 1))))

    @property
    def error(self) -> float:
        """Relative to the integral of the start or a source: the flux that is lost to rounding in
        narrow pieces, and what the series leave out."""
        series, widths = (
            np.abs(self._series([*self.start, *self.sources], self.mesh)),
            self.mesh.widths,
        )
        lost = EPSILON * series[:, 0].max(axis=0) / widths.min() + widths @ series[:, -1]
        return float((lost / (widths @ series[:, :2].sum(axis=1) + TINY)).max())

    def graded(self) -> Mesh:
        """A mesh for each rate, graded into the boundary layers at the walls and at the jumps and
        kinks of the formulas."""
        medium, (edges, creases) = self.medium, (np.unique(self.mesh.ends), self._breakpoints[1])
        ends = zip(medium.segment.ends, medium.singular, strict=True)
        anchors = np.union1d(
            creases, [end for end, rows in ends if np.isfinite(end) and not len(rows)]
        )
        found = [np.tile(edges, (len(self.rates), 1))]
        for anchor, sign in ((own, sign) for own in anchors for sign in (1, -1)):
            if not len(ahead := (gaps := (edges - anchor) * sign)[gaps > 0]):
                continue
            others = (anchors - anchor) * sign
            room = min(others[others > 0].min(initial=np.inf) / 2, ahead.max())
            roots = medium.roots(self.rates, np.array([anchor + sign * 1e-3 * ahead.min()]))[:, 0]
            depths = (
                _GRADING[:, None, None] * self.size / 20 / np.abs(roots[:, medium.sides == sign])
            )
            depths = np.sort(np.concatenate(depths, axis=1), axis=1)
            last = np.full(len(depths), _THINNEST)
            for own in depths.T:
                is_clear = np.abs(np.log(own[:, None] / ahead)).min(axis=1) > np.log(_APART) / 2
                is_kept = (own > _APART * last) & (own < 0.9 * room) & is_clear
                last = np.where(is_kept, own, last)
                found.append(np.where(is_kept, anchor + sign * own, np.nan)[:, None])
        return Mesh.of(np.hstack(found))
