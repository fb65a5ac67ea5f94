"""The whole edge of a region in space, as points with normals; and whether the region is convex."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array, at_most
from epgp.region.lattice import box_lattice
from epgp.region.outline import Piece
from epgp.region.region import Region
from epgp.region.surfaces import Surface, beside, box_faces, inside_all, usable_widths, within
from epgp.settings import MOST_POINTS, SOME_POINTS

# As a share of the box: a curved wall that comes this near a point touches it.
_TOUCHING = 2e-5


def _closed_faces(region: Region) -> list[Surface]:
    ends = np.where(region.is_space, region.box, np.nan)
    for axis, sign in region.open_ends:
        ends[int(sign > 0), axis] = np.nan
    return box_faces(region.variables, ends)


def is_within(region: Region, positions: Array) -> Array:
    """Whether positions lie in the region, and within the faces of its box other than the open
    ones."""
    in_box = within(_closed_faces(region), positions, region.box)
    return np.asarray(in_box & region.contains(positions))


def inner_sides(region: Region, surface: Surface, points: Array) -> Array:
    """At points of a surface: 1 where the region lies only on its inside, −1 where only on its
    outside, and 0 where on both or on neither."""
    inner, outer = (is_within(region, own) for own in beside(surface, points, region.box))
    return np.asarray(inner * 1 - outer)


def _is_cut_off(face: Surface, fences: list[Surface], box: Array) -> bool:
    """Whether curved fences leave nothing of a face of the box but where they touch it."""
    assert face.crossing is not None
    points = box_lattice(MOST_POINTS, box)
    points[:, face.crossing[0]] = face.crossing[1]
    curved = (fence for fence in fences if fence.plane is None)
    return not inside_all(curved, points, usable_widths(box), -_TOUCHING).any()


@dataclass(frozen=True, eq=False)
class Skin:
    """Points on the `faces`, at one instant, with the outward gradient of each one's level.

    The first `walls` faces are the region's own, and the others are those of its box. The first
    `stated` have conditions. Each edge of a shape is a face, and `face` has each point's index.
    """

    faces: tuple[Piece, ...]
    walls: int
    points: Array
    gradients: Array
    face: Array
    stated: int

    @property
    def is_enclosed(self) -> bool:
        """Whether every face has a condition."""
        return bool((self.face < self.stated).all())

    @staticmethod
    def of(region: Region, count: int) -> Skin:
        """The region's surface, with about `count` points on each face, and none where the box is
        open."""
        box, widths = region.extent.copy(), usable_widths(region.box)
        is_time = ~region.is_space
        box[:, is_time] = box[:, is_time].mean(axis=0)
        spatial = (b for b in region.boundaries if not b.shape.involves_time)
        faces = list(
            {(b.surface, *(w.level for w in b.piece.where)): b.piece for b in spatial}.values()
        )
        faces += map(Piece, region.free_faces)
        walls = len(faces)
        faces += map(Piece, _closed_faces(region))
        fences, parts = [fence for fence in region.fences if not fence.involves_time], []
        for number, face in enumerate(faces):
            # A face of the box counts only where it lies on no wall.
            if number >= walls and _is_cut_off(face.surface, fences, box):
                continue
            sampler = region.sampler(face.surface, (*fences, *face.where), box)
            points = sampler(int(count * sampler.complexity) if number < walls else count // 2, 0)
            for wall in faces[:walls] if number >= walls else ():
                on_it = np.abs(wall.surface.distance(points, widths)) < 1e-3
                points = points[~(on_it & inside_all(wall.where, points, widths))]
            if number < walls:
                far = region.far_points(face, points, np.random.default_rng(0))
                near = region.crowded(face, count, 0)
                points = np.vstack([points, far, np.where(is_time, box[0], near)])
            sides = inner_sides(region, face.surface, points)
            gradients = face.surface.level.unchecked_gradient(points) * sides[:, None]
            points, gradients = points[sides != 0], gradients[sides != 0]
            edges = face.edges_at(points)
            for edge in np.unique(edges).tolist():
                own = replace(face, edge=edge) if face.surface.shape else face
                parts.append((own, number, points[edges == edge], gradients[edges == edge]))
        pieces, numbers, places, slopes = zip(*parts, strict=True) if parts else ((),) * 4
        return Skin(
            pieces,
            sum(own < walls for own in numbers),
            np.vstack([box[:0], *places]),
            np.vstack([box[:0], *slopes]),
            np.repeat(np.arange(len(parts)), list(map(len, places))),
            sum(own < walls - len(region.free_faces) for own in numbers),
        )


@dataclass(frozen=True, eq=False)
class Hollow:
    """A place between the walls that is not in the region, which is therefore not convex."""

    position: Array
    is_hole: bool


def find_hollow(region: Region) -> Hollow | None:
    """A place that shows the region not to be convex, or None. It is sought at the midpoints of
    random pairs of points on the region's edge."""
    if region.outline is None and all(
        f.plane is not None or f.involves_time for f in region.fences
    ):
        return None
    skin, rng = Skin.of(region, SOME_POINTS), np.random.default_rng(0)
    groups = [
        *(skin.points[skin.face == face] for face in np.unique(skin.face)),
        *[skin.points] * 4,
    ]
    between = np.concatenate([(own + rng.permutation(own)) / 2 for own in groups])
    outside = between[~region.contains(between)][:: 1 + len(between) // MOST_POINTS]
    if len(outside) < 3:
        return None
    is_enclosed = np.ones(len(outside := at_most(outside, SOME_POINTS)), dtype=bool)
    widths = usable_widths(region.box)
    for axis in np.flatnonzero(region.is_space):
        for sign in (-1, 1):
            ray = sign * np.outer(
                np.geomspace(1e-3, 1, SOME_POINTS), widths * np.eye(len(widths))[axis]
            )
            on_ray = (outside[:, None] + ray).reshape(-1, len(widths))
            is_enclosed &= region.contains(on_ray).reshape(len(outside), -1).any(axis=1)
    return Hollow(outside[is_enclosed.argmax()], bool(is_enclosed.any()))
