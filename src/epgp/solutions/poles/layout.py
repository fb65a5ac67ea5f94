"""Where dense poles lie: in a layer behind the walls, amid holes, and crowded at corners."""

from __future__ import annotations

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from epgp.arrays import Array, at_most
from epgp.pde import PDE
from epgp.precision import CANCELLED, HALF_DIGITS, NEGLIGIBLE, NUMERICAL_ZERO, TINY
from epgp.region import Region
from epgp.region.corners import find_corners
from epgp.region.grading import Corner, Grading, Singularities
from epgp.region.region import EARLIEST
from epgp.region.skin import Skin, is_within
from epgp.region.surfaces import usable_widths
from epgp.settings import MANY_POINTS, MOST_POINTS
from epgp.solutions.poles.thinning import thinned
from epgp.solutions.singular.cuts import Cut
from epgp.solutions.singular.placing import cuts_round

# A layer's error falls like exp(−2π·depth/spacing), so this ratio reaches rounding.
_DEPTH_OVER_SPACING = 7.0
# As shares of the largest ball that fits behind a wall, and of a corner's reach.
DEEPEST, LEFT_TO_CORNER = 0.6, 0.2
# Less room than this behind a wall marks a hole or a bay.
_HOLLOW = 1.5
# The onset of a wall is weighted like a corner in time, with this size and power. No point beside a
# corner has less than the last weight.
_CORNER_SIZE, _ONSET_POWER, _LEAST_WEIGHT = 0.3, 0.75, 3e-3
# Each refinement divides the poles' spacing by this ratio, in the plane and in space.
_PLANE_RATIO, _SPACE_RATIO = 1.45, 1.25
# In the plane: the points on each face of a coarse, a medium and a fine rim, and the numbers of
# needed points from which the medium and the fine one are used.
_RIM_POINTS, _RIM_NEEDS = (240, 800, 2400), (300, 1000)
# In space, the points of a rim in all.
_SURFACE_POINTS = 6000
# A layer's depth over its spacing: at first, and its rise with each refinement.
_FIRST_DEPTH, _DEPTH_RISE = 0.8, 0.7
# In spacings, the least depth of a pole in the plane and in space.
_LEAST_IN_PLANE, _LEAST_IN_SPACE = 0.005, 0.15


@dataclass(frozen=True, eq=False)
class Spots:
    """Positions (n, d) of poles, each with its isotropic distance from the region.

    Each also has its derivatives in the direction `across` (k,), if given, and all up to `order`.
    Those of one `site` share a variance. They belong to one `part` of a space.
    """

    positions: Array
    depths: Array
    site: Array
    across: Array | None = None
    order: int = 0
    part: int = 0
    radiation: int = 1  # −1 reverses the direction of steady waves


@dataclass(frozen=True, eq=False)
class Layout:
    """The poles at one `refinement`, and the points that each face needs for them."""

    spots: tuple[Spots, ...]
    refinement: int
    points: dict[object, int]
    pde: PDE | None = None  # whose poles they are, if not the problem's own equations
    cuts: tuple[Cut, ...] = ()


@dataclass(frozen=True, eq=False)
class Rim:
    """A skin in isotropic coordinates, with the radius of the largest ball behind each point."""

    skin: Skin
    feet: Array
    normals: Array
    room: Array

    @cached_property
    def nearest_hollows(self) -> Array:
        """For each point, the limit on a pole's depth that the hollows behind other faces set. A
        wall mirrors the singularities in those hollows, and its poles must lie nearer than the
        images."""
        distances = np.full(len(self.feet), np.inf)
        for face in np.unique(self.skin.face[self.room < _HOLLOW]):
            is_own = self.skin.face == face
            hollow = is_own & (self.room < _HOLLOW)
            gaps, nearest = KDTree(self.feet[hollow]).query(self.feet[~is_own])
            reach = DEEPEST * (gaps + self.room[hollow][nearest])
            distances[~is_own] = np.minimum(distances[~is_own], reach)
        return distances

    @staticmethod
    def of(skin: Skin, metric: Array) -> Rim:
        feet, normals = skin.points @ metric.T, skin.gradients @ np.linalg.pinv(metric)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        # Offsets from the middle keep the digits of a region that lies far from the origin.
        near = feet - feet.mean(axis=0) if len(feet) else feet
        others = at_most(near, MOST_POINTS)
        heights = normals @ others.T - (normals * near).sum(axis=1, keepdims=True)
        squares = cdist(near, others, "sqeuclidean")
        radii = squares / (2 * np.maximum(heights, TINY))
        rounding = NUMERICAL_ZERO + CANCELLED * np.abs(feet).max(initial=0)
        is_behind = heights > HALF_DIGITS * np.sqrt(squares) + rounding
        return Rim(
            skin, feet, normals, np.where(is_behind, radii, np.inf).min(axis=1, initial=np.inf)
        )


@dataclass(frozen=True, eq=False)
class Surroundings:
    """The geometry in which a region's dense poles are placed. `metric` (k, d) takes positions to
    isotropic coordinates, in which the box has the half-width 1, and `wavenumber` is |κ| in
    them."""

    region: Region
    metric: Array
    wavenumber: float
    onset: tuple[int, float] | None
    images: Callable[[Array], Iterable[Array]]  # of some positions, in the walls that are built in
    known_corners: tuple[Corner, ...] | None = None  # with their exponents
    _rims: dict[int, Rim] = field(default_factory=dict)

    def _rim(self, count: int) -> Rim:
        if count not in self._rims:
            self._rims[count] = Rim.of(Skin.of(self.region, count), self.metric)
        return self._rims[count]

    def _spacing(self, refinement: int) -> float:
        ratio = _PLANE_RATIO if len(self.metric) < 3 else _SPACE_RATIO
        return float(
            min(1.0, 3.0 * ratio ** (refinement / 2) / (self.wavenumber + NEGLIGIBLE))
            / ratio**refinement
        )

    @property
    def _coarse(self) -> Rim:
        is_plane = len(self.metric) < 3
        in_space = max(_SURFACE_POINTS // (len(self.region.boundaries) + 1), MANY_POINTS)
        return self._rim(_RIM_POINTS[0] if is_plane else in_space)

    @property
    def is_enclosed(self) -> bool:
        return self._coarse.skin.is_enclosed

    def _rim_for(self, layer: Spots, spacings: Array) -> Rim:
        """A rim whose points, in the plane, lie closer than the poles of the coarse rim's layer."""
        rim = self._coarse
        if len(self.metric) != 2:
            return rim
        faces, places = np.unique(layer.site, return_inverse=True)
        lengths = [np.ptp(rim.feet[rim.skin.face == face], axis=0).sum() for face in faces]
        needed = 2 * np.max(np.minimum(lengths, 20)[places] / spacings, initial=0)
        return self._rim(_RIM_POINTS[bisect(_RIM_NEEDS, needed)])

    @cached_property
    def corners(self) -> tuple[Corner, ...]:
        if self.known_corners is not None or len(self.metric) != 2:
            return self.known_corners or ()
        return find_corners(self.region, self._coarse.skin, self.metric)

    def graded(self, corners: tuple[Corner, ...]) -> Region:
        size = self.metric.shape[1]
        points = [corner.position for corner in corners]
        scales = [np.linalg.norm(self.metric, axis=0) / c.size for c in corners]
        powers = [corner.power for corner in corners]
        # Where the field is continuous, it must stay accurate up to the corner itself.
        floors = [
            max(
                c.nearest / c.size,
                _LEAST_WEIGHT ** (1 / c.power) * (not c.jumps),
            )
            for c in corners
        ]
        if self.onset is not None:
            axis, start = self.onset
            points.append(np.full(size, start))
            scales.append(np.eye(size)[axis] / _CORNER_SIZE / np.ptp(self.region.box[:, axis]))
            powers.append(_ONSET_POWER)
            floors.append(EARLIEST)
        found = Singularities(
            np.reshape(points, (-1, size)),
            np.reshape(scales, (-1, size)),
            np.array(powers),
            np.array(floors),
        )
        return replace(self.region, grading=Grading(corners, found, self.onset))

    def positions(self, starts: Array, steps: Array) -> Array:
        return np.asarray(starts + steps @ np.linalg.pinv(self.metric).T)

    def is_outside(self, positions: Array) -> Array:
        """Whether places lie outside the region, with all their images."""
        every = (positions, *self.images(positions))
        return np.asarray(~np.any([is_within(self.region, own) for own in every], axis=0))

    def rays(self, rim: Rim) -> tuple[Array, Array, Array]:
        """The rays along which poles may lie: the rim's normals, and fans of further directions
        round convex edges. Returns each ray's point on the rim, its direction, and the room behind
        it."""
        rng, size = np.random.default_rng(0), len(self.metric)
        middle, radius = rim.feet.mean(axis=0), np.ptp(rim.feet, axis=0).max()
        far = rng.standard_normal((150 * size**2, size))
        far = middle + 3 * radius * far / np.linalg.norm(far, axis=1, keepdims=True)
        gaps, nearest = KDTree(rim.feet).query(far)
        fans = (far - rim.feet[nearest]) / (np.reshape(gaps, (-1, 1)) + TINY)
        is_new = ((fans * rim.normals[nearest]).sum(axis=1) < 0.99) & np.isinf(rim.room[nearest])
        # Where a wall runs on to infinity, its last point is no edge.
        margin, ends = 0.5 * usable_widths(self.region.box), rim.skin.points[nearest]
        is_new &= (np.abs(ends - np.clip(ends, *self.region.box)) < margin).all(axis=1)
        index = np.append(np.arange(len(rim.feet)), np.asarray(nearest)[is_new])
        return index, np.vstack([rim.normals, fans[is_new]]), rim.room[index]

    def _layer(self, rim: Rim, refinement: int, only_hollows: bool) -> tuple[Spots, Array]:
        """The layer of poles behind a rim, and the spacing of each."""
        (index, normals, room), spacing = self.rays(rim), self._spacing(refinement)
        feet, is_kept = rim.feet[index], np.isfinite(room) | (not only_hollows)
        for corner in (corner for corner in self.corners if corner.outer < 0.9 * np.pi):
            edges = corner.faces
            is_edge = np.array([(f.surface.level, f.edge or 0) in edges for f in rim.skin.faces])
            is_near = is_edge[rim.skin.face[index]]
            is_near &= np.linalg.norm(feet - self.metric @ corner.position, axis=1) < corner.reach
            is_kept &= ~(is_near & (room < LEFT_TO_CORNER * corner.reach))
        # Along a wall that runs off to infinity, everything grows with the distance.
        middle = self.metric @ self.region.box.mean(axis=0)
        scales = np.maximum(np.linalg.norm(feet - middle, axis=1) - 0.8, 1)
        depths = np.minimum(DEEPEST * room, scales * min(1.0, _DEPTH_OVER_SPACING * spacing))
        depths = np.minimum(depths, rim.nearest_hollows[index])
        for tip in (own.position for own in self.corners if own.outer == 2 * np.pi):
            depths = np.minimum(depths, DEEPEST * np.linalg.norm(feet - self.metric @ tip, axis=1))
        # Beside an edge in space the room shrinks without end.
        scale = self.region.details.scales(rim.skin.points[index])
        least = _LEAST_IN_SPACE if len(self.metric) > 2 else _LEAST_IN_PLANE
        is_kept &= depths > least * spacing * scale
        steps = depths[:, None] * normals
        positions = self.positions(rim.skin.points[index], steps)
        is_kept &= self.is_outside(positions) & (
            KDTree(rim.feet).query(feet + steps)[0] > 0.9 * depths
        )
        spacings = np.minimum(
            scales * spacing,
            depths / min(_FIRST_DEPTH + _DEPTH_RISE * refinement, _DEPTH_OVER_SPACING),
        )
        both = np.hstack([feet, feet + steps * (not self.wavenumber * spacing > 0.2)]) / np.sqrt(2)
        kept = np.flatnonzero(is_kept)[thinned(both[is_kept], spacings[is_kept])]
        spots = Spots(positions[kept], depths[kept], rim.skin.face[index][kept])
        return spots, (spacings / scales)[kept]

    def _centres(self, rim: Rim, refinement: int) -> Spots:
        """The centre of the largest ball behind each face that has a hollow."""
        positions, depths, faces = list[Array](), [], []
        for face in np.unique(rim.skin.face[rim.room < _HOLLOW]):
            own = np.flatnonzero(rim.skin.face == face)
            best = own[np.where(rim.room[own] < _HOLLOW, rim.room[own], 0).argmax()]
            step = rim.room[best] * rim.normals[best]
            gaps = np.linalg.norm(rim.feet - rim.feet[best] - step, axis=1)
            position = self.positions(rim.skin.points[best], step)
            apart = (np.linalg.norm(self.metric @ (position - other)) for other in positions)
            if min(apart, default=np.inf) > 0.5 * gaps.min() and self.is_outside(position[None])[0]:
                # Only a round face is known to keep clear of the ball between its points.
                depths.append(gaps.min() - min(0.03 * gaps.min(), np.ptp(gaps[own])))
                positions.append(position)
                faces.append(face)
        size = self.metric.shape[1]
        return Spots(
            np.reshape(positions, (-1, size)),
            np.array(depths),
            np.array(faces),
            order=min(1 + refinement, 3),
        )

    def _clustered(self, corner: Corner, site: int) -> Spots:
        distances = corner.distances(np.arange(1, corner.count + 1), corner.count)
        if not self.is_outside(corner.position + 2 * corner.probe * corner.bisector[None])[0]:
            distances = distances[:0]
        x, y = self.metric @ corner.bisector
        return Spots(
            corner.position + np.outer(distances, corner.bisector),
            0.97 * distances * np.sin(min(corner.outer, np.pi) / 2),
            np.full(len(distances), site),
            np.array([-y, x]),
        )

    def clusters(self, corners: tuple[Corner, ...]) -> tuple[Spots, ...]:
        return tuple(self._clustered(own, -1 - place) for place, own in enumerate(corners))

    def layout(self, refinement: int, corners: tuple[Corner, ...], only_hollows: bool) -> Layout:
        if not len(self._coarse.feet):
            return self._with_cuts(Layout((), refinement, {}), corners)
        layer, spacings = self._layer(self._coarse, refinement, only_hollows)
        if (rim := self._rim_for(layer, spacings)) is not self._coarse:
            layer, spacings = self._layer(rim, refinement, only_hollows)
        spots = (layer, self._centres(rim, refinement), *self.clusters(corners))
        points = Counter[object]()
        for face, piece in enumerate(rim.skin.faces[: rim.skin.stated]):
            own = spacings[layer.site == face]
            uneven = np.mean((own / own.min()) ** (len(self.metric) - 1)) if len(own) else 0
            points[piece.key] += int(len(own) * min(uneven, 3))
        found = Layout(tuple(own for own in spots if len(own.depths)), refinement, points)
        return self._with_cuts(found, corners)

    def _with_cuts(self, layout: Layout, corners: tuple[Corner, ...]) -> Layout:
        """The layout with the branch cuts of corners and slits in the plane. There are none if
        walls are built in, since cuts have no mirror images."""
        if len(self.metric) != 2 or list(self.images(self.region.box)):
            return layout
        spots = np.vstack([self.region.box[:0], *(own.positions for own in layout.spots)])
        depths = np.concatenate([np.zeros(0), *(own.depths for own in layout.spots)])
        cuts = [*cuts_round(self.region, self.metric, corners, layout.refinement, spots, depths)]
        faces = {b.piece.key for b in self.region.boundaries if b.is_face}
        more = dict.fromkeys(faces, max((own.count for own in cuts if not own.vertex), default=0))
        return replace(layout, cuts=tuple(cuts), points=more | layout.points)


def joined_grading(gradings: Sequence[Grading]) -> Grading:
    """The grading of several layers."""
    found = (vars(own.singularities).values() for own in gradings)
    joined = Singularities(*map(np.concatenate, zip(*found, strict=True)))
    return Grading(sum((own.corners for own in gradings), ()), joined, gradings[0].onset)
