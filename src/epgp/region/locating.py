"""Locating a surface from its formula, however small it is in the box.

Interval bounds discard the cells that cannot hold it, and the rest are subdivided. Unlike values at
even steps, bounds cannot step over it.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.equations.intervals import bounds, slope_bounds
from epgp.precision import EPSILON, NEGLIGIBLE
from epgp.region.surfaces import Surface, grain
from epgp.settings import MOST_STEPS

# The cells of a window, in all and along an axis; and the most windows, past which they merge.
_CELLS, _CELLS_PER_AXIS, _MOST_WINDOWS = 4096, 32, 64
# In grains: the width below which a window is not refined.
_NARROWEST = 1e3
# Each round cuts a segment into so many parts, down to rounding; and the most that it may have.
_PARTS, _DEPTH, _MOST_PARTS = 4, 22, 256


def may_hold(surface: Surface | None, fences: Sequence[Surface], low: Array, high: Array) -> Array:
    """Whether each cell may have a point that is inside the fences, and on the surface if any."""
    kept = np.arange(len(low))
    if surface is not None:
        least, most = bounds(surface.level.expression, low, high)
        kept = kept[(least <= 0) & (most >= 0)]
    for fence in fences:
        kept = kept[bounds(fence.level.expression, low[kept], high[kept])[0] <= 0]
    return np.isin(np.arange(len(low)), kept)


def windows(surface: Surface, fences: Sequence[Surface], box: Array) -> list[Array]:
    """Boxes (2, d) that cover the surface inside the fences, each close round a connected part.

    A window is cut into cells. Each cluster of the cells that may hold the surface becomes a new
    window, until the clusters fill theirs.
    """
    axes = sorted({axis for own in (surface, *fences) if not own.crossing for axis in own.axes})
    shape, margin = np.ones(box.shape[1], dtype=int), grain(box)
    shape[axes] = min(int(_CELLS ** (1 / max(len(axes), 1)) + NEGLIGIBLE), _CELLS_PER_AXIS)
    if surface.crossing:
        axis, position = surface.crossing
        box, shape[axis] = box.copy(), 1
        box[:, axis] = np.clip(position, *box[:, axis])
    found, waiting = list[Array](), deque([box])
    while waiting:
        window = waiting.popleft()
        counts = np.where(window[1] - window[0] > _NARROWEST * margin, shape, 1)
        steps = (window[1] - window[0]) / counts
        low = window[0] + np.indices(tuple(counts)).reshape(len(counts), -1).T * steps
        is_kept = may_hold(surface, fences, low - margin, low + steps + margin)
        cells = is_kept.reshape(counts).squeeze() if counts.max() > 1 else is_kept
        clusters = scipy.ndimage.label(cells, np.ones((3,) * cells.ndim))[0].reshape(counts)
        parts = scipy.ndimage.find_objects(clusters)
        if len(found) + len(waiting) + len(parts) > _MOST_WINDOWS:
            parts = scipy.ndimage.find_objects(np.sign(clusters))
        for part in parts:
            ends = np.array([[own.start, own.stop] for own in part]).T
            inner = np.where(ends == counts, window[1], window[0] + ends * steps)
            (waiting if (2 * (ends[1] - ends[0]) <= counts).any() else found).append(inner)
    return found


def _monotone_parts(surface: Surface, starts: Array, spans: Array) -> tuple[Array, Array, Array]:
    """Root isolation by interval bounds: parts of the segments that cover all roots of the level,
    with at most one in each. Returns each part's segment and its two ends."""
    level = surface.level.expression
    segment, first, length = np.arange(len(starts)), np.zeros(len(starts)), 1.0
    found = []
    for depth in range(_DEPTH):
        length /= _PARTS
        segment = np.repeat(segment, _PARTS)
        first = (first[:, None] + length * np.arange(_PARTS)).ravel()
        ends = [starts[segment] + (first + own)[:, None] * spans[segment] for own in (0, length)]
        low, high = np.minimum(*ends), np.maximum(*ends)
        least, most = bounds(level, low, high)
        is_open = (least <= 0) & (most >= 0) & (least < most)
        segment, first = segment[is_open], first[is_open]
        least, most = slope_bounds(level, low[is_open], high[is_open], spans[segment])
        # A segment that runs within the surface would be divided without end.
        is_done = (least >= 0) | (most <= 0) | (np.bincount(segment)[segment] > _MOST_PARTS)
        is_done |= depth == _DEPTH - 1
        found.append((segment[is_done], first[is_done], first[is_done] + length))
        segment, first = segment[~is_done], first[~is_done]
        if not len(segment):
            break
    segment, first, last = map(np.concatenate, zip(*found, strict=True))
    return segment, first, last


def crossings(surface: Surface, starts: Array, ends: Array) -> tuple[Array, Array]:
    """All sign changes of the level along some segments: the segment and the position of each."""
    spans = ends - starts
    if surface.shape:
        first, last = surface.in_plane(starts), surface.in_plane(ends)
        segment, z = surface.shape.crossings(first, last)
        shares = ((z - first[segment]) / (last - first)[segment]).real
        return segment, starts[segment] + shares[:, None] * spans[segment]

    def level(shares: Array) -> Array:
        return surface.level.unchecked(starts[segment] + shares[:, None] * spans[segment])

    segment, first, last = np.arange(len(starts)), np.zeros(len(starts)), np.ones(len(starts))
    if surface.plane is None:
        segment, first, last = _monotone_parts(surface, starts, spans)
    before, after = level(first), level(last)
    is_cut = (before > 0) != (after > 0)
    segment = segment[is_cut]
    old, new = (first[is_cut], before[is_cut]), (last[is_cut], after[is_cut])
    # The Illinois method. SciPy's `find_root` spends ten times as long on its bookkeeping.
    with np.errstate(all="ignore"):
        for _ in range(MOST_STEPS):
            change = np.where(new[1] == 0, 0, new[1] * (old[0] - new[0]) / (new[1] - old[1]))
            if not (np.abs(change) > EPSILON).any():
                break
            value = level(along := new[0] + change)
            is_across = (value > 0) != (new[1] > 0)
            old = np.where(is_across, new[0], old[0]), np.where(is_across, new[1], old[1] / 2)
            new = along, value
    is_found = np.isfinite(new[0])
    segment = segment[is_found]
    return segment, starts[segment] + new[0][is_found, None] * spans[segment]
