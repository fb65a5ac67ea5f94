"""Times that count from an epoch, such as `hours since 2020-01-01`, by the CF conventions.

A unit carries any other calendar than ours with it: `days since 2000-01-01, noleap calendar`.
"""

import re

import pandas as pd

from epgp.errors import DataError
from epgp.extras import require

_OUR_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_EPOCH = re.compile(r"(.*?)(?:, (\w+) calendar)?", re.DOTALL)


def _with_calendar(epoch: str) -> tuple[str, str]:
    found = _EPOCH.fullmatch(epoch)
    assert found is not None
    return found[1], found[2] or "standard"


def since_an_epoch(cells: pd.Series, unit: str, calendar: str = "") -> tuple[pd.Series, str]:
    """Numbers in such a unit as dates, with no unit, if the epoch is a date of our calendar.

    Otherwise they stay numbers, and dates of other calendars become seconds.
    """
    first = cells.iloc[0] if len(cells) and cells.dtype.kind == "O" else None
    if (own := getattr(first, "calendar", "standard")) not in _OUR_CALENDARS:
        unit, calendar = "seconds since 1970-01-01", own
        seconds = require("cftime", "files", "Another calendar").date2num(
            cells.to_numpy(), unit, own
        )
        cells = pd.Series(seconds, cells.index, name=cells.name)
    if " since " not in unit or cells.dtype.kind not in "iuf":
        return cells, unit
    if (calendar := calendar.lower() or _with_calendar(unit)[1]) not in _OUR_CALENDARS:
        return cells, f"{_with_calendar(unit)[0]}, {calendar} calendar"
    import xarray

    encoded = xarray.Dataset(
        {"stamps": ("n", cells.to_numpy(), {"units": unit, "calendar": calendar})}
    )
    try:
        dates = xarray.decode_cf(encoded)["stamps"].to_numpy()
    except (ValueError, OverflowError):
        return cells, unit
    if dates.dtype.kind == "M":
        return pd.Series(dates, cells.index, name=cells.name), ""
    return cells, unit + f", {calendar} calendar" * (calendar == "proleptic_gregorian")


def epoch_shift(name: str, epoch: str, first: str, step: str) -> float:
    """How many of the unit `step` an epoch lies after the model's `first`."""
    if epoch == first:
        return 0.0
    cftime = require("cftime", "files", "Joining tables with different epochs")
    (own, calendar), (origin, model_calendar) = _with_calendar(epoch), _with_calendar(first)
    try:
        start = cftime.num2date(0, f"days since {own}", calendar)
        if start.calendar == cftime.num2date(0, f"days since {origin}", model_calendar).calendar:
            return float(cftime.date2num(start, f"{step} since {origin}", calendar))
    except (ValueError, TypeError, OverflowError):
        pass
    raise DataError(
        f"The column {name!r} counts from {epoch!r} here, but from {first!r} in the first data. "
        "Give all tables one epoch and one calendar."
    )
