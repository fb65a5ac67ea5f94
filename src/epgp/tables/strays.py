"""A few stamps that lie absurdly far from all the others, as an unset clock writes them."""

from collections.abc import Sequence

import numpy as np

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.labels import Labels
from epgp.pde import PDE
from epgp.problem.readings import Readings
from epgp.tables.dates import describe_position

# More distinct stamps than these are a campaign of their own.
_FEW, _SHARE = 4, 1e-3
# A gap of this many times the length of the record would leave the record a speck in its domain.
_FAR = 20.0
YEAR = 365 * 86400.0
# Plain numbers count as stamps from here on: days of a spreadsheet, and seconds since 1970.
_DAY_NUMBERS, _UNIX_SECONDS = 1e4, 10 * YEAR


def _record(stamps: Array, is_dated: bool) -> tuple[float, float]:
    """The first and the last of the sorted, distinct stamps that belong to the record."""
    middle = stamps[len(stamps) // 2]
    later = stamps[np.abs(stamps) > YEAR]
    # A clock that was never set starts in 1970, and may run for any number of rows.
    if middle > _UNIX_SECONDS and later[0] > max(_UNIX_SECONDS, 0.5 * np.ptp(later)):
        stamps = later
    low = min(max(_FEW, int(_SHARE * len(stamps))), len(stamps) // 5)
    high = len(stamps) - 1 - low
    if not is_dated and middle < max(_DAY_NUMBERS, _FAR * (stamps[high] - stamps[low])):
        return stamps[0], stamps[-1]
    while True:
        reach = _FAR * (stamps[high] - stamps[low])
        if low > 0 and stamps[low] - stamps[low - 1] <= reach:
            low -= 1
        elif high < len(stamps) - 1 and stamps[high + 1] - stamps[high] <= reach:
            high += 1
        else:
            return stamps[low], stamps[high]


def refuse_stray_times(pde: PDE, readings: Sequence[Readings], labels: Labels, box: Array) -> None:
    """Refuse times that lie far from the rest of their table or log. A reading inside the stated
    `box`, which is NaN where it is open, is accepted."""
    dated = [axis for axis, name in enumerate(pde.variables) if labels.is_dated(name)]
    if (axis := dated[0] if dated else pde.time) is None:
        return
    for label, log in pde.inputs.items():
        first, last = _record(log.times, bool(dated))
        # A schedule may well hold its last value for long.
        for time in log.times[(log.times < first) | (log.times > last)][: not log.records_changes]:
            stray, start, end = (
                describe_position(labels, pde.variables[axis], own, 12)
                for own in (time, first, last)
            )
            raise DataError(
                f"The input {label!r} has a row at {stray}, far from the rest of its log, which "
                f"runs from {start} to {end}. Correct or delete such rows."
            )
    name, tables = pde.variables[axis], dict.fromkeys(block.table or 0 for block in readings)
    for table in tables:
        own = [(b.positions[:, axis], b.rows) for b in readings if b.table == table]
        if not (own := [pair for pair in own if not np.isnan(pair[0]).any()]):
            continue
        times, rows = map(np.concatenate, zip(*own, strict=True))
        first, last = _record(np.unique(times), bool(dated))
        is_stated = (times >= box[0, axis]) & (times <= box[1, axis])
        if (is_stray := ((times < first) | (times > last)) & ~is_stated).any():
            rows, place = rows[is_stray] // labels.width(table), rows[is_stray].argmin()
            stray, start, end = (
                describe_position(labels, name, time, 12)
                for time in (times[is_stray][place], first, last)
            )
            others = len(set(rows)) - 1
            raise DataError(
                f"Row {rows[place] + 1}{f' of table {table + 1}' * (len(tables) > 1)} has "
                f"{name} = {stray}, far from the rest of its table, which runs from {start} to "
                f"{end}.{f' So do {others} more.' * (others > 0)} Correct or delete such rows. If "
                "they are right, state a `domain` that holds them.",
                "domain",
            )
