"""Starts for the search between walls, at which the lowest modes have the data's frequencies."""

from __future__ import annotations

from itertools import combinations, permutations

import numpy as np

from epgp.arrays import Array
from epgp.inference.coefficients.starts import DataStarts
from epgp.precision import DIFFERENCE_STEP, NEGLIGIBLE
from epgp.settings import MANY_STEPS

# The lowest modes, to which a line may be assigned.
_MODES = 8
# The most lines that are assigned to modes, and about the most ways in which each choice is.
_MOST_ASSIGNED, _ASSIGNMENTS = 3, 64
# A line this near to a forced frequency is no mode.
_FORCED = 1e-2


def _modes(hints: DataStarts) -> Array:
    """The frequencies (n, d) of the lowest modes, where walls fix all but the series' axis.
    That one is left at zero."""
    space, axes, found = hints.space, hints.series.axes, [np.zeros((0, hints.system.dimension))]
    for chart in hints.discrete if len(axes) == 1 else ():
        if axes[0] not in chart.free:
            reach = np.full((2 * _MODES * chart.dimension, chart.dimension), 3.0 * _MODES)
            found.append(space.nodes(chart, reach, reach[:, 0]).z)
    z = np.vstack(found) * ~np.isin(range(hints.system.dimension), axes)
    return np.asarray(z[np.sort(np.unique(z.round(6), axis=0, return_index=True)[1])])


@np.errstate(all="ignore")
def assigned(hints: DataStarts) -> Array:
    """Starts between walls: for each assignment of the strongest lines to the lowest modes, the
    coefficients at which those modes have the lines' frequencies.

    The Gauss–Newton steps are in the values and not their logarithms, so one step is enough where
    the equations are linear in them.
    """
    ranges, varied = hints.ranges, hints.varied & ~hints.ranges.is_wall & ~hints.ranges.is_place
    if not (hints.is_usable and varied.any() and len(modes := _modes(hints))):
        return np.zeros((0, len(varied)))
    start, free = ranges.anchor, hints.free
    # A line that is too weak to be sure of may still make a good start.
    while 0 < len(free.z) <= min(varied.sum(), _MOST_ASSIGNED):
        free = free.extended()
    lines = free.z[np.abs(hints.off_forcing(free.z, start[None])[0]) > _FORCED]
    if not (count := min(len(lines), len(modes), int(varied.sum()), _MOST_ASSIGNED)):
        return np.zeros((0, len(varied)))
    modes = modes[: int(_ASSIGNMENTS ** (1 / count)) + 1]
    # The strongest lines may say little about a coefficient, so the next ones are tried too.
    chosen = np.array([*combinations(lines[: count + 2, 0], count)])
    z = np.tile([*permutations(modes, count)], (len(chosen), 1, 1))
    z[..., hints.series.axes[0]] = np.repeat(chosen, len(z) // len(chosen), axis=0)
    values = np.tile(start, (len(z), 1))
    for _ in range(MANY_STEPS):
        sizes = np.hypot(values, ranges.smallest)
        moves = DIFFERENCE_STEP * sizes * np.eye(len(varied))[varied][:, None]
        here, *beside = (hints.off_varieties(z, own, sizes) for own in (values, *(values + moves)))
        slopes = (np.array(beside) - here).view(float).transpose(1, 2, 0) / DIFFERENCE_STEP
        step = (
            np.linalg.pinv(np.nan_to_num(slopes, posinf=0, neginf=0), NEGLIGIBLE)
            @ here.view(float)[..., None]
        )[..., 0]
        values[:, varied] -= step * sizes[:, varied]
        if not (np.abs(step) > 1e-5).any():
            break
    return hints.distinct_rows(ranges.clipped(values), 2)
