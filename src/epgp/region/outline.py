"""The points that mark how far a region reaches: its vertices and the extremes of its curves."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.equations.limits import Limit
from epgp.precision import NUMERICAL_ZERO, ROUNDING, SOLVED
from epgp.region.surfaces import Surface, found, inside_all, project, usable_widths
from epgp.settings import FEW_POINTS, SOME_POINTS, USUAL_POINTS

_MEETINGS = Limit("number of ways in which the walls can meet", 50_000)
# A surface with points this many widths away is taken to be unbounded.
_FAR = 1e8
# Each round of the search for an extreme looks in this share of the last radius. An extreme's error
# is the square of that radius, so these rounds reach rounding.
_NARROWER, _ROUNDS = 0.4, 16


@dataclass(frozen=True, eq=False)
class Piece:
    """The part of a surface that is inside all of `where`."""

    surface: Surface
    where: tuple[Surface, ...] = ()
    edge: int | None = None  # if it is only that edge of a shape

    @property
    def key(self) -> tuple[object, ...]:
        """A key that all conditions on this piece share."""
        return self.surface.level, *(own.level for own in self.where)

    def edges_at(self, positions: Array) -> Array:
        """The index of its shape's nearest edge to each position; all 0 if it has no shape."""
        if (shape := self.surface.shape) is None:
            return np.zeros(len(positions), dtype=int)
        return np.asarray(shape.edges[shape.nearest(self.surface.in_plane(positions))[0]])


def involved_axes(pieces: Sequence[Piece]) -> list[int]:
    return sorted({axis for piece in pieces for axis in piece.surface.axes})


def vertices(pieces: Sequence[Piece], fences: Sequence[Surface], box: Array) -> Array:
    """The points inside the fences where as many pieces meet as they have variables.

    The other variables are at the centre of the box, and fences in them are not heeded.
    """
    axes, widths = involved_axes(pieces), usable_widths(box)
    centre = np.nan_to_num(box.mean(axis=0))
    _MEETINGS.check(math.comb(len(pieces), len(axes)))
    points = [np.zeros((0, len(widths)))]
    for meeting in itertools.combinations(pieces, len(axes)):
        if involved_axes(meeting) != axes:
            continue
        surfaces = [piece.surface for piece in meeting]
        if any(a.shape and a.shape is b.shape for a, b in itertools.combinations(surfaces, 2)):
            continue
        planes = [surface.plane for surface in surfaces if surface.plane is not None]
        normals = np.array([normal[axes] for normal, _ in planes]).reshape(-1, len(axes))
        if planes and np.linalg.matrix_rank(normals, tol=NUMERICAL_ZERO) < len(planes):
            continue
        if len(planes) == len(axes):
            here = centre[None].copy()
            here[0, axes] = np.linalg.solve(normals, [offset for _, offset in planes])
        else:
            here = found(project(surfaces, _starts(box, axes, SOME_POINTS, 3), widths))
        limits = [*fences, *(fence for piece in meeting for fence in piece.where)]
        points.append(_admitted(here, limits, axes, widths))
    every = np.concatenate(points)
    return np.asarray(every[np.unique(np.round(every / widths, 9), return_index=True, axis=0)[1]])


def extremes(piece: Piece, fences: Sequence[Surface], box: Array) -> Array:
    """The points of a curved piece that reach furthest along its axes; none if it is unbounded."""
    axes, widths = list(piece.surface.axes), usable_widths(box)
    rng = np.random.default_rng(0)

    def reached(starts: Array) -> Array:
        points = found(project([piece.surface], starts, widths))
        return _admitted(points, [*fences, *piece.where], axes, widths)

    if shape := piece.surface.shape:
        z = np.append(shape.landmarks, shape.ends[0])
        points = reached(piece.surface.from_plane(z, np.nan_to_num(box.mean(axis=0))))
        ends = (
            [*points[:, axes].argmin(axis=0), *points[:, axes].argmax(axis=0)]
            if len(points)
            else []
        )
        return np.asarray(points[ends])
    points = reached(_starts(box, axes, USUAL_POINTS, 9))
    if not len(points) or (np.abs(points - points[0]) > _FAR * widths).any():
        return points[:0]
    radius = np.zeros(len(widths))
    radius[axes] = np.ptp(points, axis=0)[axes]
    for _ in range(_ROUNDS):
        best = points[[*points[:, axes].argmin(axis=0), *points[:, axes].argmax(axis=0)]]
        trials = best + radius * rng.uniform(-1, 1, (FEW_POINTS, *best.shape))
        points = np.concatenate([best, reached(np.concatenate(trials))])
        radius *= _NARROWER
    return np.asarray(points[[*points[:, axes].argmin(axis=0), *points[:, axes].argmax(axis=0)]])


def scattered_on(surfaces: Sequence[Surface], box: Array) -> list[Array]:
    """Points of each surface: at all distances, and between the places where the others cut it."""
    widths, rng = usable_widths(box), np.random.default_rng(0)
    starts = _starts(box, involved_axes(list(map(Piece, surfaces))), USUAL_POINTS, 9)
    points = [found(project([own], starts, widths)) for own in surfaces]
    meetings: list[list[Array]] = [[] for _ in surfaces]
    for one, other in itertools.permutations(range(len(surfaces)), 2):
        if (
            0
            < np.count_nonzero(surfaces[other].level.unchecked(points[one]) < 0)
            < len(points[one])
        ):
            met = found(project([surfaces[one], surfaces[other]], points[one][::8], widths))
            meetings[one].append(met)
            meetings[other].append(met)
    for place, surface in enumerate(surfaces):
        if len(ends := np.vstack([starts[:0], *meetings[place]])):
            first, second = rng.choice(ends, (2, USUAL_POINTS))
            between = first + rng.uniform(-1, 1, (USUAL_POINTS, 1)) * (second - first)
            # At a meeting itself, rounding decides the side.
            between = between[
                (np.abs(second - first) > SOLVED * (np.abs(first) + widths)).any(axis=1)
            ]
            points[place] = np.vstack([points[place], found(project([surface], between, widths))])
    return points


def _starts(box: Array, axes: Sequence[int], count: int, decades: int) -> Array:
    """Points at many distances from the box, since the size of a surface is not known."""
    widths = usable_widths(box)
    offsets = np.zeros((count, len(widths)))
    offsets[:, axes] = np.random.default_rng(0).normal(size=(count, len(axes)))
    distances = np.logspace(-3, decades, count)[:, None]
    return np.asarray(np.nan_to_num(box.mean(axis=0)) + offsets * distances * widths)


def _admitted(
    points: Array, fences: Sequence[Surface], axes: Sequence[int], widths: Array
) -> Array:
    heeded = [fence for fence in fences if set(fence.axes) <= set(axes)]
    rounding = NUMERICAL_ZERO + ROUNDING * np.abs(points / widths).max(axis=1)
    return np.asarray(points[inside_all(heeded, points, widths, rounding)])
