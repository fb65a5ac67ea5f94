"""The cuts that a region's corners and slits get at one refinement."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.precision import NEGLIGIBLE
from epgp.region import Region
from epgp.region.grading import Corner
from epgp.region.lines import intervals
from epgp.region.skin import is_within
from epgp.region.slits import slits_of
from epgp.region.surfaces import usable_widths
from epgp.solutions.singular.cuts import Cut

# How far above the bound for finite energy a corner's exponents reach: at first, the rise with each
# refinement, and at most if its cut has an end.
_FIRST, _RISE, _BENT = 2.5, 1.5, 3.0
# The terms of a slit's series at first, with each refinement, and at most if it has one end.
_SERIES_FIRST, _SERIES_RISE, _MOST_POWERS = 6, 3, 14
# The most depth over spacing of the poles behind a slit, which reaches rounding.
_DENSEST = 6.0


def _clearance(region: Region, position: Array, way: Array) -> float:
    """The multiple of a step outwards after which the region is met again; infinite if never."""
    step = way * 2 / np.abs(way / usable_widths(region.extent)).max()
    found = intervals(region, (), position[None], step, partial(is_within, region))
    first = found.first[found.last > NEGLIGIBLE].min(initial=np.inf)
    return float(first * np.linalg.norm(step) / np.linalg.norm(way))


def is_endless(region: Region, corner: Corner) -> bool:
    return not region.open_ends and _clearance(region, corner.position, corner.bisector) == np.inf


def cuts_round(
    region: Region,
    metric: Array,
    corners: Sequence[Corner],
    refinement: int,
    spots: Array,
    depths: Array,
) -> Iterator[Cut]:
    """The cuts of a region's corners and slits. `spots` are the positions of the ordinary poles, at
    these isotropic `depths`."""
    gap = region.face_gap / 3
    for own in corners:
        highest = min(_FIRST + _RISE * refinement, np.inf if own.is_endless else _BENT)
        # Where slits meet, there is no room for another cut.
        if own.outer < 2 * np.pi and (count := sum(rise < highest for rise in own.rises)):
            step = own.reach * own.bisector
            yield Cut(own.position, step, own.is_endless, count, gap, vertex=own.vertex)
    for slit in slits_of(region):
        step, count = slit.step, _SERIES_FIRST + _SERIES_RISE * refinement
        # The cut goes on from a mouth, so that its own end leaves the field there alone.
        room = 0.0 if slit.is_tip[1] else _clearance(region, slit.ends[1], step)
        length = 1 + min(room / 2, 1.0) * np.isfinite(room)
        size = float(np.linalg.norm(metric @ step)) * length
        ends = (end for end, is_tip in zip(slit.ends, slit.is_tip, strict=True) if is_tip)
        tips = [min(corners, key=lambda c: np.abs(c.position - end).sum()) for end in ends]
        yield Cut(
            slit.ends[0],
            step * length,
            bool(np.isinf(room)),
            min(count, _MOST_POWERS) if np.isinf(room) else count,
            gap,
            share=1 / length,
            spots=spots,
            depths=depths / size,
            density=min(1.2 + 0.7 * refinement, _DENSEST),
            tips=tuple(c.distances(np.arange(1, c.count + 1), c.count) / size for c in tips),
            joints=tuple(own.jumps or not own.is_tip for own in tips),
        )
