"""Joining strokes into closed loops, and refusing those that are open or cross."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.extras import require
from epgp.precision import NUMERICAL_ZERO, SLIGHT
from epgp.tables.shapes.sources import Stroke

# As a share of the drawing's size: ends this close are one point.
SAME = SLIGHT


def place(z: complex) -> str:
    return f"({z.real:.7g}, {z.imag:.7g})"


def _without_repeats(stroke: Stroke, least: float) -> Stroke:
    is_step = np.abs(np.diff(stroke.points)) > least
    return Stroke(stroke.points[np.append(True, is_step)], stroke.sweeps[is_step])


def closed_loops(strokes: Sequence[Stroke]) -> list[Stroke]:
    """The strokes joined end to end into loops. A stroke that is drawn twice counts once."""
    every = np.concatenate([np.zeros(0), *(own.points for own in strokes)])
    if not np.isfinite(every).all():
        raise DataError("a vertex is not a finite number.")
    size = max(np.ptp(every.real), np.ptp(every.imag)) if len(every) else 0.0
    strokes = [
        own for s in strokes if len((own := _without_repeats(s, NUMERICAL_ZERO * size)).sweeps)
    ]
    if not strokes:
        raise DataError("it has no outline.")
    ends = np.array([own.points[[0, -1]] for own in strokes]).reshape(-1, 1)
    pairs = KDTree(ends.view(float)).query_pairs(SAME * size, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(ends),) * 2)
    nodes = connected_components(graph, directed=False)[1].reshape(-1, 2)
    distinct, at_node = set[object](), dict[int, list[int]]()
    for number, (own, (first, last)) in enumerate(zip(strokes, nodes.tolist(), strict=True)):
        middle = np.round((own.points[1:] + own.points[:-1]).mean() / (10 * SAME * size))
        key = min(first, last), max(first, last), middle, round(np.abs(own.sweeps).sum(), 5)
        is_dot = first == last and np.abs(own.points - own.points[0]).max() <= SAME * size
        if key not in distinct and not is_dot:
            distinct.add(key)
            at_node.setdefault(first, []).append(2 * number)
            at_node.setdefault(last, []).append(2 * number + 1)
    for tips in at_node.values():
        if len(tips) == 1:
            raise DataError(f"the outline is open at {place(ends[tips[0], 0])}. Close it there.")
        if len(tips) > 2:
            raise DataError(f"{len(tips)} lines meet at {place(ends[tips[0], 0])}. Keep two.")
    partner = {a: b for tips in at_node.values() for a, b in (tips, tips[::-1])}
    loops = []
    for tip in sorted(partner):
        chain = []
        while tip in partner:
            chain.append(strokes[tip // 2].backwards() if tip % 2 else strokes[tip // 2])
            del partner[tip]
            tip = partner.pop(tip ^ 1)
        if chain:
            points = np.concatenate([*(own.points[:-1] for own in chain), chain[0].points[:1]])
            loops.append(Stroke(points, np.concatenate([own.sweeps for own in chain])))
    return loops


def are_reversed(outlines: Sequence[Array]) -> list[bool]:
    """For some loops of complex points, whether the inside is on their right. By the even-odd rule,
    a loop within one other is a hole."""
    shapely = require("shapely", "shapes", "A shape")
    for own in (own for own in outlines if len(own) < 3):
        raise DataError(f"the outline at {place(own[0])} encloses nothing.")
    rings = [shapely.LinearRing(np.column_stack([own.real, own.imag])) for own in outlines]
    areas = shapely.polygons(rings)
    for reason in shapely.is_valid_reason(areas):
        if found := re.search(r"\[(\S+) (\S+)\]", reason):
            where = place(complex(float(found[1]), float(found[2])))
            raise DataError(f"the outline crosses or touches itself at {where}.")
    for one, other in shapely.STRtree(rings).query(rings, "intersects").T:
        if one != other:
            x, y = shapely.get_coordinates(rings[one].intersection(rings[other]))[0]
            raise DataError(f"two outlines cross or touch at {place(complex(x, y))}.")
    inner = shapely.STRtree(areas).query(shapely.get_point(rings, 0), "within")[0]
    depths = np.bincount(inner, minlength=len(rings))
    return [bool(ring.is_ccw == depth % 2) for ring, depth in zip(rings, depths, strict=True)]
