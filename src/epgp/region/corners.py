"""Finding the corners of a region in the plane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from epgp.arrays import Array
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO, TINY
from epgp.region.boundaries import Boundary
from epgp.region.grading import Corner
from epgp.region.outline import Piece
from epgp.region.region import Region
from epgp.region.skin import Skin, is_within
from epgp.region.slits import Slit, slits_of
from epgp.region.surfaces import (
    NUDGE,
    Surface,
    found,
    grain,
    inside_all,
    project,
    usable_widths,
    within,
)

# As shares of the local scale of the region.
_NEAR, _SAME, _PROBE, _LARGEST = 0.02, NEGLIGIBLE, 5e-4, 0.3
# Newton's method finds the place where two surfaces touch only this well.
_BLURRED = 1e-5
# The directions round a corner in which the region is probed.
_DIRECTIONS = 720


def _creases(boundary: Boundary) -> Iterator[Surface]:
    """The surfaces across which its shape, its limits or its values change abruptly."""
    level = boundary.shape.level
    for formula in (level, *(constraint.value for constraint in boundary.constraints)):
        for crease in formula.expression.creases:
            if (
                crease.symbols
                and max(crease.symbols) < len(level.variables)
                and not crease.is_complex
            ):
                yield Surface(replace(level, expression=crease))
    yield from boundary.where


def _are_crossing(first: Surface, second: Surface, points: Array, widths: Array) -> Array:
    slopes = np.stack([own.level.unchecked_gradient(points) * widths for own in (first, second)], 1)
    slopes /= np.linalg.norm(slopes, axis=2, keepdims=True) + TINY
    return np.asarray(np.abs((slopes[:, 0] * slopes[:, 1]).sum(axis=1)) < 1 - _BLURRED)


def _meetings(region: Region, skin: Skin) -> Array:
    """The points where a boundary meets another or one of its creases, and the joints of shapes."""
    box, widths, every = region.box, usable_widths(region.box), [skin.points[:0]]
    spatial = [boundary for boundary in region.boundaries if not boundary.shape.involves_time]
    for boundary in spatial:
        on_it = np.abs(boundary.shape.distance(skin.points, grain(box))) < NUDGE
        points = skin.points[on_it & within(boundary.piece.where, skin.points, box)]
        reach = _NEAR * region.details.scales(points)
        if (shape := boundary.shape.shape) and len(points):
            # The points of a long outline lie far apart.
            gaps = np.asarray(
                KDTree(points / widths).query(points / widths, [min(3, len(points))])[0]
            )
            reach = np.maximum(reach, 2 * gaps[:, 0])
            joints = boundary.shape.from_plane(shape.joints, points[0])
            every.append(joints[inside_all(boundary.piece.where, joints, grain(box), NUDGE)])
        others = [other.piece for other in spatial if other.surface != boundary.surface]
        others += [Piece(own) for own in _creases(boundary) if not own.involves_time]
        for other in others:
            is_near = np.abs(other.surface.distance(points, widths)) < reach
            if len(near := points[is_near & inside_all(other.where, points, widths, reach)]):
                starts = near[:: 1 + len(near) // (24 * (1 + 20 * bool(shape)))]
                met = found(project([boundary.shape, other.surface], starts, widths))
                met = met[inside_all([*boundary.piece.where, *other.where], met, grain(box), NUDGE)]
                # A limit that runs along the surface meets it everywhere, and so nowhere.
                spots = _distinct(region, met, _BLURRED)
                is_few = len(spots) < max(len(starts) / 2, 2)
                every.append(
                    met
                    if is_few
                    else met[_are_crossing(boundary.shape, other.surface, met, widths)]
                )
    points = np.concatenate(every)
    return _distinct(region, points[is_within(region, points)], _SAME)


def _distinct(region: Region, points: Array, share: float) -> Array:
    """The positions without those that lie within this share of the local scale of an earlier
    one."""
    units = points / usable_widths(region.box)
    rounding = NUDGE * (grain(region.box) / usable_widths(region.box)).max()
    twins = cdist(units, units) < share * region.details.scales(points) + rounding
    return np.asarray(points[~np.tril(twins, -1).any(axis=1)])


def _jumps(position: Array, edges: list[tuple[Boundary, Array]], size: float) -> bool:
    """Whether the edges at a corner give one quantity different values there."""
    values: dict[object, list[Array]] = {}
    for boundary, direction in edges:
        for own in (c for c in boundary.constraints if not c.value.uses_learned):
            near = own.value.unchecked(position + np.outer([1e-10, size / 3], direction))
            values.setdefault(own.operator, []).append(np.nan_to_num(near))
    return any(
        np.ptp(np.abs(np.array(own)[:, 0] - own[0][0])) > 1e-4 * np.abs(own).max()
        for own in values.values()
    )


def _edges(
    region: Region, position: Array, directions: Array, probe: float
) -> list[tuple[Boundary, Array]]:
    widths = usable_widths(region.box)
    return [
        (boundary, direction)
        for direction in directions
        for boundary in region.boundaries
        if not boundary.shape.involves_time
        and abs(boundary.shape.distance(ahead := position + probe * direction[None], widths)[0])
        < 0.02 * probe
        and inside_all(boundary.piece.where, ahead, widths, 0.02 * probe)[0]
    ]


def _faces(slits: Sequence[Slit], position: Array, metric: Array) -> list[tuple[Boundary, Array]]:
    """The faces of the slits that end at a position or pass through it."""
    found = []
    for slit in slits:
        length = np.linalg.norm(step := metric @ slit.step)
        share = complex(*(metric @ (position - slit.ends[0]))) / complex(*step)
        if abs(share.imag) < _SAME and -_SAME < share.real < 1 + _SAME:
            signs = [1] * (share.real < 1 - _SAME) + [-1] * (share.real > _SAME)
            found += [(own, sign * slit.step / length) for own in slit.faces for sign in signs]
    return found


def _corners(
    region: Region, position: Array, metric: Array, skin: KDTree, gap: float, slits: Sequence[Slit]
) -> Iterator[Corner]:
    """A corner for each arc of a small circle round the position that lies outside the region, or
    one for the tip of a slit. `gap` is the distance to the next corner."""
    inverse = np.linalg.pinv(metric)
    step, rounding = 2 * np.pi / _DIRECTIONS, np.abs(metric @ grain(region.box)).max()
    scale = region.details.scales(position[None])[0]
    probe = min(max(_PROBE * scale, 300 * rounding), 0.1 * gap)
    finest = NUMERICAL_ZERO * max(1.0, float(np.abs(region.box @ metric.T).max()))

    def towards(angles: Array) -> Array:
        return np.asarray(np.stack([np.cos(angles), np.sin(angles)], axis=-1) @ inverse.T)

    angles = step * (np.arange(_DIRECTIONS) + 0.37)
    outside = ~is_within(region, position + probe * towards(angles))
    faces = _faces(slits, position, metric)
    if faces and not outside.any():
        size, finest = (
            min(_LARGEST, gap),
            max(100 * finest, 1e3 * region.face_gap * np.abs(metric).max()),
        )
        # Only a jump of the field itself is singular enough to matter there.
        held = [
            own for own in faces if not any(c.operator.free_symbols for c in own[0].constraints)
        ]
        jumps = _jumps(position, held, size)
        given = position, tuple(faces), faces[0][1], 2 * np.pi, size, 0.4, jumps
        yield Corner(*given, finest, size, probe, metric)
    firsts = np.flatnonzero(outside & ~np.roll(outside, 1))
    for first in firsts:
        outer = step * np.roll(outside, -first).argmin()
        changes = angles[first] - step / 2 + np.array([0, outer])
        bisector, edges = towards(changes.mean()), _edges(region, position, towards(changes), probe)
        distances = np.geomspace(2 * probe, 1, round(-5.8 * np.log(2 * probe)))
        ray = position + np.outer(distances, bisector)
        clearance = 0.7 * distances * np.sin(min(outer, np.pi) / 2)
        is_clear = ~is_within(region, ray) & (skin.query(ray @ metric.T)[0] > clearance)
        reach = distances[max(int(np.append(is_clear, False).argmin()) - 1, 0)]
        # The first singular exponent is about π over the inner angle, and half that where the kind
        # of condition changes.
        kinds = [
            {c.operator for b, own in edges if (own == d).all() for c in b.constraints}
            for d in towards(changes)
        ]
        power = min(1.0, 0.8 * np.pi / (2 * np.pi - outer) / (1 + (kinds[0] != kinds[1])))
        size, edges = min(_LARGEST, reach, gap), edges + faces
        wedge = position, tuple(edges), bisector, outer, float(reach), power
        yield Corner(*wedge, _jumps(position, edges, size), finest, size, probe, metric)


def find_corners(region: Region, skin: Skin, metric: Array) -> tuple[Corner, ...]:
    """`metric` (2, d) takes positions to isotropic coordinates, in which the region has size 1."""
    tree, slits = KDTree(skin.points @ metric.T), slits_of(region)
    positions = np.vstack([*(own.ends for own in slits), _meetings(region, skin)])
    positions = _distinct(region, positions, _SAME)
    gaps = np.asarray(KDTree(feet := positions @ metric.T).query(feet, 2)[0])[:, 1]
    each = zip(positions, gaps, strict=True)
    return tuple(own for at, gap in each for own in _corners(region, at, metric, tree, gap, slits))
