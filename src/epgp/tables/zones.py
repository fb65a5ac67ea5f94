"""Local times as UTC, across the changes of clocks."""

from datetime import tzinfo

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.tables.layouts import is_understood, stated_zone


def _second_pass_start(seconds: Array, shift: float, rows_before: int) -> int | None:
    """Where the second pass starts, in a run of rows whose stamps lie in the repeated hour."""
    steps = np.diff(seconds)
    back = np.flatnonzero(steps < 0)
    # Sensors that report in turn may each be a little out of order.
    back = back[steps[back] <= -shift / 2] if len(back) > 1 else back
    if len(back) == 1:
        return int(back[0]) + 1
    # Read once an hour, the clock stands still for twice the usual number of rows.
    return rows_before if not steps.any() and len(seconds) == 2 * rows_before else None


def _is_second_pass(local: pd.Series, shifts: Array, zone: tzinfo) -> Array:
    """Which local times belong to the second pass through a repeated hour, as the order of the rows
    tells. `shifts` are the seconds by which each is ambiguous."""
    seconds = (local - local.iloc[0]).dt.total_seconds().to_numpy()
    order = np.arange(len(local))[:: -1 if np.sign(np.diff(seconds)).sum() < 0 else 1]
    seconds, shifts, is_second = seconds[order], shifts[order], np.zeros(len(local), dtype=bool)
    rows = np.flatnonzero(shifts)
    are_apart = (np.diff(rows) > 1) | (np.abs(np.diff(seconds[rows])) >= shifts[rows[1:]])
    for run in np.split(rows, np.flatnonzero(are_apart) + 1) if len(rows) else ():
        earlier = seconds[: run[0]][::-1]
        rows_before = int(np.cumprod(earlier == earlier[0]).sum()) if len(earlier) else 1
        if (turn := _second_pass_start(seconds[run], shifts[run[0]], rows_before)) is None:
            place = order[run[0]]
            raise DataError(
                f"Row {local.index[place] + 1}, column {local.name!r} holds {local.iloc[place]}, "
                f"which the clocks of {zone} show twice, and the order of the rows does not tell "
                "which is meant. Write each time with its offset, as in 02:30+02:00."
            )
        is_second[order[run[turn:]]] = True
    return is_second


def in_utc(times: pd.Series, unit: str) -> pd.Series:
    """Dates without a zone, moved from the one that their column's `unit` states."""
    if times.dtype.kind != "M" or times.dt.tz is not None:
        return times
    if (zone := stated_zone(unit)) is None:
        if is_understood(unit):
            return times
        raise DataError(
            f"The column {times.name!r} holds dates, and {unit!r:.40} is no time zone or layout "
            f"that is known. Map it to its zone, as in '{times.name} (Europe/Berlin)', "
            f"'{times.name} (UTC-05:00)' or '{times.name} (UTC)'.",
            "columns",
        )
    if (local := times.reset_index(drop=True).dropna()).empty:
        return times
    one, other = (
        local.dt.tz_localize(zone, np.full(len(local), is_summer), "NaT").dt.tz_convert("UTC")
        for is_summer in (True, False)
    )
    if (is_skipped := one.isna()).any():
        row = int(is_skipped.idxmax())
        raise DataError(
            f"Row {row + 1}, column {times.name!r} holds {local[row]}, which the clocks of {zone} "
            f"skip. If the clock was never changed, state its offset, as in '{times.name} "
            "(UTC+01:00)' for one that is an hour ahead of UTC.",
            "columns",
        )
    first, second = one.where(one < other, other), one.where(one > other, other)
    is_second = _is_second_pass(local, (second - first).dt.total_seconds().to_numpy(), zone)
    moved = pd.Series(first.mask(is_second, second))
    return moved.reindex(range(len(times))).set_axis(times.index)
