"""Finding the corners of a region in the plane."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from epgp.arrays import Array
from epgp.region.boundaries import Boundary
from epgp.region.grading import Corner
from epgp.region.outline import Piece
from epgp.region.region import Region
from epgp.region.skin import Skin, is_within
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
_NEAR, _SAME, _PROBE, _LARGEST = 0.02, 1e-9, 5e-4, 0.3
# Newton's method finds the place where two surfaces touch only this well.
_BLURRED = 1e-5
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


def _meetings(region: Region, skin: Skin) -> Array:
    box, widths, every = region.box, usable_widths(region.box), [skin.points[:0]]
    spatial = [boundary for boundary in region.boundaries if not boundary.shape.involves_time]
    for boundary in spatial:
        on_it = np.abs(boundary.shape.distance(skin.points, grain(box))) < NUDGE
        points = skin.points[on_it & within(boundary.piece.where, skin.points, box)]
        reach = _NEAR * region.details.scales(points)
        others = [other.piece for other in spatial if other.surface != boundary.surface]
        others += [Piece(own) for own in _creases(boundary) if not own.involves_time]
        for other in others:
            is_near = np.abs(other.surface.distance(points, widths)) < reach
            if len(near := points[is_near & inside_all(other.where, points, widths, reach)]):
                starts = near[:: 1 + len(near) // 24]
                met = found(project([boundary.shape, other.surface], starts, widths))
                met = met[inside_all([*boundary.piece.where, *other.where], met, grain(box), NUDGE)]
                # A limit that runs along the surface meets it everywhere, and so nowhere.
                spots = _distinct(region, met, _BLURRED)
                every += [met] if len(spots) < max(len(starts) / 2, 2) else []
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
    values: dict[object, list[Array]] = {}
    for boundary, direction in edges:
        for own in (c for c in boundary.constraints if not c.value.uses_learned):
            near = own.value.unchecked(position + np.outer([1e-10, size / 3], direction))
            values.setdefault(own.operator, []).append(np.nan_to_num(near))
    return any(
        np.ptp(np.abs(np.array(own)[:, 0] - own[0][0])) > 1e-4 * np.abs(own).max()
        for own in values.values()
    )


def _corner(
    region: Region, position: Array, metric: Array, skin: KDTree, gap: float
) -> Corner | None:
    """The corner that a small circle round the position shows. None for the tip of a slit, which
    has no outside.

    `gap` is the distance to the next corner.
    """
    widths, inverse = usable_widths(region.box), np.linalg.pinv(metric)
    step, rounding = 2 * np.pi / _DIRECTIONS, np.abs(metric @ grain(region.box)).max()
    scale = region.details.scales(position[None])[0]
    probe = min(max(_PROBE * scale, 300 * rounding), 0.1 * gap)

    def towards(angles: Array) -> Array:
        return np.asarray(np.stack([np.cos(angles), np.sin(angles)], axis=-1) @ inverse.T)

    angles = step * (np.arange(_DIRECTIONS) + 0.37)
    outside = ~is_within(region, position + probe * towards(angles))
    changes = angles[outside != np.roll(outside, 1)] - step / 2
    if len(changes) != 2:
        return None
    outer, bisector = step * outside.sum(), towards(np.angle(np.exp(1j * angles[outside]).sum()))
    edges = [
        (boundary, direction)
        for direction in towards(changes)
        for boundary in region.boundaries
        if not boundary.shape.involves_time
        and abs(boundary.shape.distance(ahead := position + probe * direction[None], widths)[0])
        < 0.02 * probe
        and inside_all(boundary.piece.where, ahead, widths, 0.02 * probe)[0]
    ]
    distances = np.geomspace(2 * probe, 1, round(-5.8 * np.log(2 * probe)))
    ray = position + np.outer(distances, bisector)
    clearance = 0.7 * distances * np.sin(min(outer, np.pi) / 2)
    is_clear = ~is_within(region, ray) & (skin.query(ray @ metric.T)[0] > clearance)
    reach = distances[max(int(np.append(is_clear, False).argmin()) - 1, 0)]
    # The first singular exponent is about π over the inner angle, and half that where the kind of
    # condition changes.
    kinds = [
        {c.operator for b, own in edges if (own == d).all() for c in b.constraints}
        for d in towards(changes)
    ]
    power = min(1.0, 0.8 * np.pi / (2 * np.pi - outer) / (1 + (kinds[0] != kinds[1])))
    size = min(_LARGEST, reach, gap)
    jumps = _jumps(position, edges, size)
    finest = 1e-12 * max(1.0, float(np.abs(region.box @ metric.T).max()))
    return Corner(
        position,
        tuple(edges),
        bisector,
        outer,
        float(reach),
        power,
        jumps,
        finest,
        size,
        probe,
        metric,
    )


def find_corners(region: Region, skin: Skin, metric: Array) -> tuple[Corner, ...]:
    """`metric` (2, d) takes positions to isotropic coordinates, in which the region has size 1."""
    tree = KDTree(skin.points @ metric.T)
    positions = _meetings(region, skin)
    gaps = np.asarray(KDTree(feet := positions @ metric.T).query(feet, 2)[0])[:, 1]
    corners = (
        _corner(region, at, metric, tree, gap) for at, gap in zip(positions, gaps, strict=True)
    )
    return tuple(corner for corner in corners if corner is not None)
