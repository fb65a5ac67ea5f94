"""Which side of a surface is the inside. A sign of 1 keeps it, −1 flips it, and 0 is undecided."""

from collections.abc import Sequence

import numpy as np

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.precision import NUMERICAL_ZERO
from epgp.region.outline import Piece, extremes, involved_axes, scattered_on, vertices
from epgp.region.surfaces import TOLERANCE, Surface, inside_all, usable_widths, within
from epgp.settings import MOST_POINTS, SOME_POINTS

DataPlaces = Sequence[tuple[int, Array, Array]]
"""For each block of data: the number of its table, its rows from zero, and its positions."""

_ROWS_SHOWN = 5
# In widths of the box: points so far away show whether a side is bounded.
_FAR = 1e6


def side_of_data(piece: Piece, data: DataPlaces, widths: Array, strict: bool) -> int:
    """The side with most of the data beside the piece. If `strict`, it must have them all."""
    inner, outer = [], []
    for _, _, positions in data:
        distances = piece.surface.distance(positions, widths)
        beside = inside_all(piece.where, positions, widths, -TOLERANCE)
        inner.append(beside & (distances < -TOLERANCE))
        outer.append(beside & (distances > TOLERANCE))
    inside, outside = (sum(map(np.count_nonzero, masks)) for masks in (inner, outer))
    if strict and inside and outside:
        rows = _rows(data, outer if inside >= outside else inner)
        raise DataError(
            f"There are data on both sides of `{piece.surface.text}`, with the fewer in {rows}. "
            "Remove those rows, or correct the condition."
        )
    return 0 if not inside + outside else 1 if inside >= outside else -1


def check_data_inside(fence: Surface, data: DataPlaces, widths: Array) -> None:
    outside = [~inside_all([fence], positions, widths) for _, _, positions in data]
    if any(mask.any() for mask in outside):
        raise DataError(
            f"There are data outside `{fence.text}`, in {_rows(data, outside)}. "
            "Remove those rows, or correct the condition."
        )


def side_of_point(surface: Surface, point: Array, widths: Array) -> int:
    """The side of a point, which may have NaN for the variables that it leaves open."""
    if np.isnan(point[list(surface.axes)]).any():
        return 0
    distance = surface.distance(np.nan_to_num(point)[None], widths)[0]
    return int(distance < -TOLERANCE) - int(distance > TOLERANCE)


def sides_of_cell(
    walls: Sequence[Surface],
    known: Sequence[int],
    fences: Sequence[Surface],
    box: Array,
    is_open: bool,
    has_domain: bool,
) -> list[int]:
    """The `known` signs of the walls, completed where some wall is curved.

    In open space the region is the outside of each closed wall. Otherwise it is the one cell that
    touches every wall, such as the ring between two circles. If several do and no domain is stated,
    a bounded one is preferred.
    """
    signs, widths = list(known), usable_widths(box)
    if all(signs) or all(wall.plane is not None for wall in walls):
        return signs
    if is_open:
        far = np.nan_to_num(box.mean(axis=0)) + _FAR * widths * np.random.default_rng(0).normal(
            size=(SOME_POINTS, len(widths))
        )
        outer = (-np.sign(wall.level.unchecked(far)) for wall in walls)
        signs = [
            sign or int(own[0]) * int(np.ptp(own) == 0)
            for sign, own in zip(signs, map(np.nan_to_num, outer), strict=True)
        ]
    if all(signs) or len(walls) < 2:
        return signs
    centre, touching = np.nan_to_num(box.mean(axis=0)), []
    unbounded = set[tuple[int, ...]]()
    for place, points in enumerate(scattered_on(walls, box)):
        points = points[within(fences, points, box)]
        sides = np.where([other.level.unchecked(points) < 0 for other in walls], 1, -1).T
        both = np.vstack([sides, sides * np.where(np.arange(len(walls)) == place, -1, 1)])
        is_far = np.tile((np.abs(points - centre) > 100 * _FAR * widths).any(axis=1), 2)
        touching.append(set(map(tuple, both.tolist())))
        unbounded |= set(map(tuple, both[is_far].tolist()))
    cells = {cell for cell in set.intersection(*touching) if min(np.multiply(cell, signs)) >= 0}
    if len(cells) > 1 and not is_open and not has_domain:
        cells -= unbounded
    return list(cells.pop()) if len(cells) == 1 else signs


def enclosed_point(
    pieces: Sequence[Piece], fences: Sequence[Surface], box: Array
) -> tuple[Array, Array]:
    """The centroid of the vertices, with NaN where there is none, and the widths around it."""
    axes, corners = involved_axes(pieces), vertices(pieces, fences, box)
    centre, widths = np.full(box.shape[1], np.nan), usable_widths(box)
    if len(corners) > 1 and all(piece.surface.plane is not None for piece in pieces):
        corners = _polytope([piece.surface for piece in pieces], corners, len(axes))
    groups = [(axes, corners)]
    if not len(corners):
        groups = [
            (list(piece.surface.axes), extremes(piece, fences, box))
            if piece.surface.plane is None
            else (list(piece.surface.axes), vertices(_parallel(piece, pieces), fences, box))
            for piece in pieces
        ]
    for own_axes, points in groups:
        if len(points):
            centre[own_axes] = points.mean(axis=0)[own_axes]
            spans = np.ptp(points, axis=0)[own_axes]
            widths[own_axes] = np.where(
                spans > NUMERICAL_ZERO * widths[own_axes], spans, widths[own_axes]
            )
    return centre, widths


def _parallel(piece: Piece, pieces: Sequence[Piece]) -> list[Piece]:
    return [other for other in pieces if other.surface.axes == piece.surface.axes]


def _polytope(planes: Sequence[Surface], corners: Array, dimension: int) -> Array:
    """The corners of the one cell that has a face on every plane; all corners if there is none.

    Sides that are nearly parallel meet far away, which would drag the centroid out of a polygon.
    """
    widths = usable_widths(np.array([corners.min(axis=0), corners.max(axis=0)]))
    distances = np.stack([plane.distance(corners, widths) for plane in planes], axis=1)
    picks = np.random.default_rng(0).integers(len(corners), size=(MOST_POINTS, dimension + 1))
    cells = []
    for signs in np.unique(distances[picks].mean(axis=1) > 0, axis=0):
        members = (np.where(signs, -distances, distances) < 1e-10).all(axis=1)
        touching = np.count_nonzero(np.abs(distances[members]) < 1e-10, axis=0)
        if (touching >= dimension).all() and (touching < members.sum()).all():
            cells.append(corners[members])
    return cells[0] if len(cells) == 1 else corners


def _rows(data: DataPlaces, masks: Sequence[Array]) -> str:
    tables: dict[int, list[Array]] = {}
    for (table, rows, _), mask in zip(data, masks, strict=True):
        if mask.any():
            tables.setdefault(table, []).append(np.asarray(rows)[mask])
    several = len({table for table, _, _ in data}) > 1
    parts = []
    for table, blocks in tables.items():
        rows = np.unique(np.concatenate(blocks)) + 1
        text = ("rows " if len(rows) > 1 else "row ") + ", ".join(map(str, rows[:_ROWS_SHOWN]))
        if len(rows) > _ROWS_SHOWN:
            text += f" and {len(rows) - _ROWS_SHOWN} more"
        parts.append(f"{text} of table {table}" if several else text)
    return "; ".join(parts)
