"""Where poles lie, and where walls are read, for solutions that decay like exp(−κr).

Each face and each corner of a region is a *site*, which has a level of refinement. A flat or a
round face begins with the solutions that meet an even value on it at any κ: a plane exponential, or
multipoles at its centre. A layer of poles behind it follows only if those leave a residual.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from epgp.arrays import Array, at_most
from epgp.precision import CANCELLED, NEGLIGIBLE, TINY
from epgp.region import Boundary
from epgp.region.grading import Corner, Grading
from epgp.region.skin import Skin, inner_sides, is_within
from epgp.region.surfaces import NUDGE, found, grain, inside_all, project, usable_widths, within
from epgp.settings import USUAL_POINTS
from epgp.solutions.poles.layout import DEEPEST, LEFT_TO_CORNER, Rim, Surroundings
from epgp.solutions.poles.thinning import thinned

# The candidate points: in all, the fewest on a wall, and the most on one in the plane and in space.
_POINTS, _FEWEST_POINTS, _MOST_POINTS = 12000, 500, (2400, 6000)
# Towards a corner, each candidate point is nearer by this ratio: at first, and from a distance on.
_FINE, _COARSE, _FINE_DOWN_TO = 1.025, 1.2, 1e-5
# In the plane and in space: the rows along a pole's spacing, and the fewest on a face.
_ROWS_PER_POLE, _LEAST_ROWS = (2.2, 1.8), (24, 60)
# Beyond these orders, derivatives of a radial function cancel too much: at the centre of a hole in
# the plane and in space, and at that of an outer wall.
_HOLE_ORDERS, _OUTER_ORDER = (14, 8), 4
# The points at which a solution's size is read, and their scaled distance from the corners.
_SAMPLES, _CLEAR = 8, 0.2
# The share of its reach within which a face touches a corner, and the least weight of a row there.
_ON_EDGE, SMALLEST_WEIGHT = 1e-3, 1e-2
# For a corner: the taper of its poles; their reach, in lengths over which the corner's effect
# decays to the wanted error; and the share of its reach within which residuals are blamed on it.
_TAPER, _REACH, _ZONE = 3.0, 1.5, 0.08


@dataclass(frozen=True, eq=False)
class Group:
    """Poles of one `kind` at some positions (n, d), with their isotropic distances from the region.

    Each has its derivatives up to an `order`, or else that in its own direction `across` (n, k).
    For a plane exponential that is the plane's normal.
    """

    kind: str  # "singular", "regular" or "plane"
    positions: Array
    depths: Array
    spacings: Array
    order: int = 0
    across: Array | None = None

    def functions(self, dimension: int) -> int:
        """The number of its functions, for each column of a family."""
        each = 2 * self.order + 1 if dimension == 2 else (self.order + 1) ** 2
        return len(self.depths) * (each + (self.across is not None and self.kind != "plane"))


@dataclass(frozen=True, eq=False)
class _Shape:
    """The exact solutions for a face, which serve alone for the first `levels`."""

    group: Group | None = None
    levels: int = 0


def _nats(level: Array | int) -> Array:
    """The accuracy that a level aims at, as −log of the error."""
    return np.asarray(np.minimum(4.0 + 3.0 * level, 40.0))


def beam_spacing(depths: Array, rate: complex, nats: Array) -> Array:
    """The spacing a at which a row of poles leaves a ripple of exp(−nats) at their depth d.

    The ripple has the wavenumber k = 2π/a, and decays like exp(−d·(√(k² + κ²) − κ)). For a large κ
    each pole lights a patch of width √(d/κ), so their number grows only like √κ.
    """
    steady = nats / depths
    beam = np.sqrt(steady**2 + 2 * steady * abs(rate) ** 2 / max(rate.real, TINY))
    return np.asarray(2 * np.pi / np.minimum(beam, steady + abs(rate)))


def _corner_points(
    around: Surroundings, skin: Skin, corner: Corner
) -> Iterator[tuple[Array, Array, Array]]:
    """Points that crowd towards a corner on each of its edges, with their gradients and faces."""
    region, widths = around.region, usable_widths(around.region.box)
    ranges = (
        (corner.finest, _FINE_DOWN_TO * corner.size, _COARSE),
        (_FINE_DOWN_TO * corner.size, corner.size, _FINE),
    )
    distances = np.exp(np.concatenate([np.arange(*np.log(own)) for own in ranges]))
    for boundary, direction in {tuple(d): (b, d) for b, d in corner.edges}.values():
        points = found(
            project([boundary.shape], corner.position + np.outer(distances, direction), widths)
        )
        points = points[
            inside_all(boundary.piece.where, points, widths, CANCELLED) & is_within(region, points)
        ]
        if len(points):
            # Rounding hides the side close to the corner.
            side = np.sign(inner_sides(region, boundary.shape, points).sum())
            is_own = [face.surface.level == boundary.shape.level for face in skin.faces]
            own = np.flatnonzero(np.array(is_own)[skin.face])
            nearest = own[
                cdist(points[-1:] @ around.metric.T, skin.points[own] @ around.metric.T).argmin()
            ]
            gradients = side * boundary.shape.level.unchecked_gradient(points)
            yield points, gradients, np.full(len(points), skin.face[nearest])


@dataclass(frozen=True, eq=False)
class Sites:
    """The sites of a region: its faces, and then its corners. No pole lies deeper than the nearest
    of the point `sources` (n, d), whose mirror image is a singularity."""

    around: Surroundings
    sources: Array | None = None
    _shared: dict[object, Any] = field(default_factory=dict)

    def beside(self, sources: Array) -> Sites:
        """The same sites, for point sources at these positions."""
        return replace(self, sources=sources) if len(sources) else self

    @property
    def _in_space(self) -> int:
        """0 in the plane and 1 in space."""
        return int(len(self.around.metric) > 2)

    @property
    def rim(self) -> Rim:
        """The candidates for rows, and for the feet of poles."""
        if (found := self._shared.get(None)) is None:
            found = self._shared[None] = self._candidates()
        return found

    def on(self, wall: Boundary) -> Array:
        """Whether each candidate lies on a wall."""
        if wall not in self._shared:
            points, box = self.rim.skin.points, self.around.region.box
            is_near = np.abs(wall.shape.distance(points, grain(box))) < NUDGE * self._scales
            self._shared[wall] = is_near & within(wall.piece.where, points, box)
        return np.asarray(self._shared[wall])

    def _candidates(self) -> Rim:
        around = self.around
        each = max(_POINTS // max(len(around.region.boundaries), 1), _FEWEST_POINTS)
        skin = Skin.of(around.region, min(each, _MOST_POINTS[self._in_space]))
        apart = (
            cdist(skin.points @ around.metric.T, self._corner_feet).min(axis=1, initial=1)
            > NEGLIGIBLE
        )
        parts = [(skin.points[apart], skin.gradients[apart], skin.face[apart])]
        parts += [own for c in around.corners for own in _corner_points(around, skin, c)]
        points, gradients, face = map(np.concatenate, zip(*parts, strict=True))
        return Rim.of(replace(skin, points=points, gradients=gradients, face=face), around.metric)

    @property
    def faces(self) -> int:
        return len(self.rim.skin.faces)

    @property
    def count(self) -> int:
        return self.faces + len(self.around.corners)

    @cached_property
    def _corner_feet(self) -> Array:
        metric = self.around.metric
        return np.reshape([metric @ c.position for c in self.around.corners], (-1, len(metric)))

    @cached_property
    def _to_corners(self) -> Array:
        return np.asarray(cdist(self.rim.feet, self._corner_feet))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.rim.feet)

    @cached_property
    def gaps(self) -> Array:
        """The spacing of the candidates."""
        distances = np.ravel(self._tree.query(self.rim.feet, [5])[0])
        return np.asarray(distances / (2, 1.3)[self._in_space])

    @cached_property
    def _scales(self) -> Array:
        """The local scale at each point. Along a wall that runs off to infinity, everything grows
        with the distance."""
        middle = self.around.metric @ self.around.region.box.mean(axis=0)
        return np.asarray(np.maximum(np.linalg.norm(self.rim.feet - middle, axis=1) - 0.8, 1))

    @cached_property
    def _to_sources(self) -> Array:
        if self.sources is None:
            return np.full(len(self.rim.feet), np.inf)
        return np.asarray(cdist(self.rim.feet, self.sources @ self.around.metric.T).min(axis=1))

    @cached_property
    def _deepest(self) -> Array:
        """The largest depth that a pole may have behind each candidate."""
        rim = self.rim
        limits = DEEPEST * rim.room, rim.nearest_hollows, DEEPEST * self._to_sources, self._scales
        return np.asarray(np.min(limits, axis=0))

    def _shape(self, face: int) -> _Shape:
        rim, around, one = self.rim, self.around, np.ones(1)
        own = np.flatnonzero(rim.skin.face == face)
        if len(own) < 2:
            return _Shape(None, 1)
        feet, normals, start = rim.feet[own], rim.normals[own], rim.skin.points[own[:1]]
        if rim.skin.faces[face].surface.plane is not None:
            if ((rim.feet - feet[0]) @ normals[0] > NEGLIGIBLE * self._scales).any():
                return _Shape()
            position = around.positions(start, 1e-3 * normals[:1])
            return _Shape(Group("plane", position, 1e-3 * one, one, 0, normals[:1]), 1)
        # On a sphere, foot + radius·normal is one point.
        turns, offsets = normals - normals.mean(axis=0), feet - feet.mean(axis=0)
        radius = -(turns * offsets).sum() / (turns**2).sum()
        centre = (feet + radius * normals).mean(axis=0)
        distances = np.linalg.norm(rim.feet - centre, axis=1) / abs(radius) - 1
        slack = NEGLIGIBLE + CANCELLED * np.abs(feet).max() / abs(radius)
        position = around.positions(start, (centre - feet[0])[None])
        if np.abs(distances[own]).max() > slack or (distances * np.sign(radius) < -slack).any():
            return _Shape()
        if radius < 0:
            group = Group("regular", position, -radius * one, one, _OUTER_ORDER)
        else:
            group = Group("singular", position, radius * one, one, _HOLE_ORDERS[self._in_space])
        is_usable = radius < 0 or around.is_outside(position)[0]
        return _Shape(group, group.order // 2 + 1) if is_usable else _Shape()

    @cached_property
    def _shapes(self) -> list[_Shape]:
        return [self._shape(face) for face in range(self.faces)]

    @cached_property
    def _rays(self) -> tuple[Array, Array, Array]:
        return self.around.rays(self.rim)

    def _reaches(self, levels: Array, rate: complex) -> Array:
        """How far each corner's poles extend: no farther than exp(−κr) matters at its level."""
        felt = _REACH * _nats(levels[self.faces :]) / max(rate.real, TINY)
        return np.asarray(np.minimum([corner.reach for corner in self.around.corners], felt))

    def _layer(self, levels: Array, slow: complex, fast: complex) -> Group:
        rim, around, (index, normals, room) = self.rim, self.around, self._rays
        steps = (levels - self.first_levels)[rim.skin.face[index]]
        # Far along an endless wall, nothing arrives from the box.
        is_kept = (steps >= 0) & ((self._scales[index] - 1) * slow.real < _nats(steps) + 3)
        for distances, reach in zip(self._to_corners.T, self._reaches(levels, fast), strict=True):
            is_edge = np.isin(rim.skin.face[index], rim.skin.face[distances < _ON_EDGE * reach])
            is_kept &= ~is_edge | (distances[index] > reach) | (room > LEFT_TO_CORNER * reach)
        index, normals, steps = index[is_kept], normals[is_kept], steps[is_kept]
        # Values that are not analytic far behind the wall need poles ever nearer to it.
        depths = np.minimum(
            self._deepest[index], self._scales[index] * 1.4 ** np.minimum(5.0 - steps, 0)
        )
        # A layer takes over at about the accuracy that multipoles have reached.
        nats = (
            _nats(steps + self.first_levels[rim.skin.face[index]] // 2) / (1, 1.6)[self._in_space]
        )
        least = _ROWS_PER_POLE[self._in_space] * self.gaps[index]
        spacings = np.maximum(beam_spacing(depths, fast, nats), least)
        feet, tips = rim.feet[index], rim.feet[index] + depths[:, None] * normals
        own = np.flatnonzero(depths > least / 2)
        own = own[thinned(np.hstack([feet, tips])[own] / np.sqrt(2), spacings[own])]
        positions = around.positions(rim.skin.points[index[own]], (tips - feet)[own])
        nearest = np.asarray(self._tree.query(tips[own])[0])
        is_clear = around.is_outside(positions) & (nearest > 0.8 * depths[own])
        return Group("singular", positions[is_clear], nearest[is_clear], spacings[own][is_clear])

    def _clusters(self, levels: Array, slow: complex, fast: complex) -> Iterator[Group]:
        """Gopal and Trefethen's tapered clustering, but nowhere wider apart than a layer."""
        own_levels = levels[self.faces :]
        for corner, level, reach in zip(
            self.around.corners, own_levels, self._reaches(levels, slow), strict=True
        ):
            if (
                not level
                or not self.around.is_outside(
                    corner.position + 2 * corner.probe * corner.bisector[None]
                )[0]
            ):
                continue
            taper, sine = (
                min(_TAPER, 2.5 * np.sqrt(corner.outer)),
                np.sin(min(corner.outer, np.pi) / 2),
            )
            # On a lattice of √j, the density of poles is the larger of the two.
            roots = np.linspace(0.7, level + 1, USUAL_POINTS)
            distances = reach * np.exp(taper * (roots - roots[-1]))
            widths = beam_spacing(distances, fast, _nats(level))
            counts = np.cumsum(np.maximum(2 * roots, taper * distances / widths)) * (
                roots[1] - roots[0]
            )
            chosen = np.exp(np.interp(np.arange(counts[-1], 0, -1), counts, np.log(distances)))
            if len(chosen := chosen[chosen > 10 * corner.finest]) > 1:
                x, y = self.around.metric @ corner.bisector
                positions = corner.position + np.outer(chosen, corner.bisector)
                spacings = np.minimum(-np.gradient(chosen), chosen * sine) / 1.3
                yield Group(
                    "singular",
                    positions,
                    chosen * sine,
                    spacings,
                    0,
                    np.tile([-y, x], (len(chosen), 1)),
                )

    def groups(self, levels: Array, rates: Array) -> list[Group]:
        """The poles at these levels for some values of κ. Those that one block can hold are
        joined."""
        slow, fast = rates[np.argsort(np.abs(rates))[[0, -1]]]
        every = (
            []
            if self.is_exact(levels)
            else [self._layer(levels, slow, fast), *self._clusters(levels, slow, fast)]
        )
        for shape, level in zip(self._shapes, levels, strict=False):
            if group := shape.group:
                order = min(group.order, 2 * level)
                spacings = np.pi * group.depths / (order + 1)
                every.append(replace(group, order=order, spacings=spacings))
        alike: dict[object, list[Group]] = {}
        for group in (own for own in every if len(own.depths)):
            key = (
                group if group.kind == "plane" else (group.kind, group.order, group.across is None)
            )
            alike.setdefault(key, []).append(group)
        return list(map(_joined, alike.values()))

    @cached_property
    def _widest(self) -> Array:
        """The widest spacing of rows at each candidate that still resolves the face's own values,
        and the fields of nearby hollows and sources."""
        rim, size = self.rim, len(self.around.metric) - 1
        totals = np.bincount(rim.skin.face, (self.gaps / self._scales) ** size)[rim.skin.face]
        even = self._scales * (totals / _LEAST_ROWS[self._in_space]) ** (1 / size)
        return np.asarray(np.min([even, rim.nearest_hollows / 2, self._to_sources / 4], axis=0))

    def rows(self, groups: list[Group], rate: complex) -> Array:
        """The candidates at which to read the walls: twice as many as the poles have functions, if
        there are so many."""
        feet, spacings = self.rim.feet, self._widest
        to_corner = self._to_corners.min(axis=1, initial=np.inf)
        spacings = np.minimum(spacings, np.maximum(to_corner, 0.05 / (1 + abs(rate))) / 2)
        for group in (own for own in groups if own.kind != "plane"):
            tips, count = group.positions @ self.around.metric.T, min(len(group.depths), 3)
            distances, nearest = KDTree(tips).query(feet, [*range(1, count + 1)])
            own = group.spacings[nearest] * np.maximum(distances / group.depths[nearest], 1)
            if group.across is not None:
                order = np.argsort(group.depths)
                within = np.interp(
                    to_corner,
                    group.depths[order],
                    np.maximum.accumulate(group.spacings[order]),
                    right=np.inf,
                )
                own = np.minimum(own, within[:, None])
            spacings = np.minimum(spacings, own.min(axis=1) / _ROWS_PER_POLE[self._in_space])
        size = len(self.around.metric) - 1
        wanted = 2 * sum(own.functions(size + 1) for own in groups)
        if len(found := thinned(feet, spacings)) < wanted:
            return thinned(feet, spacings * (0.9 * len(found) / wanted) ** (1 / size))
        return found

    def is_bare(self, levels: Array) -> Array:
        """For each site, whether its next level would add a layer to its exact solutions."""
        return np.asarray(levels + 1 == self.first_levels)

    def is_exact(self, levels: Array) -> bool:
        """Whether there is no layer and no cluster, and so nothing that depends on κ."""
        return bool((levels < self.first_levels + (np.arange(self.count) >= self.faces)).all())

    @cached_property
    def first_levels(self) -> Array:
        """For each face, the level at which its layer begins."""
        return np.array([own.levels for own in self._shapes] + [0] * len(self.around.corners))

    @property
    def is_layered(self) -> Array:
        """For each site, whether it is a face without exact solutions, and so has a layer of poles
        from level 0 on."""
        return np.asarray((self.first_levels == 0) & (np.arange(self.count) < self.faces))

    @property
    def samples(self) -> Array:
        """A few candidate points that lie away from the corners."""
        distances = self._to_corners.min(axis=1, initial=np.inf)
        own = self.rim.skin.points[distances >= min(_CLEAR, distances.max() / 2)]
        return np.asarray(at_most(own, _SAMPLES))

    def curvatures(self, rows: Array) -> Array:
        """The inverse of the distance over which a steady field may vary, at some candidates."""
        to_corner = self._to_corners[rows].min(axis=1, initial=1)
        return np.asarray(1 / np.minimum(to_corner, self.rim.room[rows]))

    def weights(self, rows: Array, rates: Array) -> Array:
        """(rows, rates): how much an error matters to the rest of the region."""
        weights = np.ones((len(rows), len(rates)))
        for corner, distances in zip(self.around.corners, self._to_corners[rows].T, strict=True):
            own = np.outer(distances, np.maximum(1 / corner.size, np.abs(rates))) ** corner.power
            weights = np.minimum(weights, np.maximum(own, SMALLEST_WEIGHT * (not corner.jumps)))
        return weights

    def grading(self, levels: Array) -> Grading:
        pairs = zip(self.around.corners, levels[self.faces :], strict=True)
        found = self.around.graded(
            tuple(replace(c, count=int(n + 1) ** 2) for c, n in pairs)
        ).grading
        assert found is not None
        return found

    def owners(self, rows: Array, levels: Array, rate: complex) -> Array:
        """The site whose refinement would best lower the residual at some candidates."""
        faces = self.rim.skin.face[rows]
        if not self.around.corners:
            return np.asarray(faces)
        zones = np.minimum(
            self._reaches(levels + 2, rate), [_ZONE * c.reach for c in self.around.corners]
        )
        shares = self._to_corners[rows] / zones
        return np.where(shares.min(axis=1) < 1, self.faces + shares.argmin(axis=1), faces)


def _joined(groups: list[Group]) -> Group:
    names = ("positions", "depths", "spacings", "across")[: 3 + (groups[0].across is not None)]
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(g, name) for g in groups]) for name in names
    }
    return replace(groups[0], **joined)
