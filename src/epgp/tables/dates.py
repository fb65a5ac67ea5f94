"""Dates and clock times in a column of positions."""

import re
import warnings
from datetime import date, time, timedelta
from typing import Any

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.labels import Labels

_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{8}T\d"
_YEAR_LAST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d{2})(?!\d),?(.*)"
_MONTH_NAME = r"(?i)(?=.*\d{4})(?=.*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))"
_CLOCK = r"\d+:\d\d(?::\d\d(?:\.\d+)?)?"
_ZONE = r"\d:\d\d(?:\.\d+)?\s*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"


def is_time_layout(unit: str) -> bool:
    """Whether a header's brackets spell out the cells, as in `t (DD/MM/YYYY)`."""
    return bool(re.search("YY|HH:?MM", unit.upper()))


def as_dates(seconds: Array) -> pd.DatetimeIndex:
    """Seconds since 1970 as dates in UTC."""
    microseconds = np.round(np.asarray(seconds, dtype=float) * 1e6).astype(np.int64)
    return pd.DatetimeIndex(microseconds.astype("datetime64[us]"))


def describe_position(labels: Labels, name: str, value: float, digits: int = 6) -> str:
    if labels.is_dated(name):
        return str(as_dates(np.array([value]))[0].round("s"))
    return f"{value:.{digits}g}"


def looks_timed(cells: pd.Series) -> bool:
    """Whether the first cell is a date or a clock time, in a spelling that needs no layout."""
    filled = cells.dropna() if cells.dtype.kind in "OMm" else cells[:0]
    if not len(filled) or isinstance(filled.iloc[0], date | time | timedelta):
        return bool(len(filled))
    return bool(re.match(rf"{_YEAR_FIRST}|{_CLOCK}$|{_YEAR_LAST}", str(filled.iloc[0]).strip()))


def read_times(cells: pd.Series, layout: str = "") -> pd.Series:
    """Dates or durations where the cells spell them; otherwise the cells as they are."""
    layout = layout.upper() if is_time_layout(layout) else ""
    if cells.dtype.kind in "Mm" or (cells.dtype.kind != "O" and not layout) or cells.isna().all():
        return cells
    filled = cells.notna().to_numpy()
    given = cells[filled].reset_index(drop=True).set_axis(np.flatnonzero(filled))
    if isinstance(given.iloc[0], timedelta):
        return _placed(pd.to_timedelta(given, errors="coerce"), given, cells)
    texts = given.map(lambda cell: _spelled(cell, layout)).astype(str)
    if re.fullmatch(_CLOCK, texts.iloc[0]):
        whole = texts.where(texts.str.count(":") != 1, texts + ":00")
        durations = pd.to_timedelta(whole.where(texts.str.fullmatch(_CLOCK)), errors="coerce")
        return _placed(durations, given, cells)
    if re.match(_YEAR_LAST, texts.iloc[0]):
        return _placed(_year_last(texts, layout), given, cells)
    if re.match(_YEAR_FIRST, texts.iloc[0]) or re.match(_MONTH_NAME, texts.iloc[0]):
        usable = texts.str.match(_YEAR_FIRST) | texts.str.match(_MONTH_NAME)
        return _placed(_stamps(texts.where(usable)), given, cells)
    return cells


def _spelled(cell: Any, layout: str) -> str:
    """The cell as text; digits that run together are split as the layout says."""
    if isinstance(cell, date | time):
        return cell.isoformat()
    text = str(cell).strip()
    if not (layout and re.fullmatch(r"\d+(\.0)?", text)):
        return text
    digits = text.removesuffix(".0")
    if "YY" not in layout:
        return ":".join(re.findall("..", digits.zfill(6 if "SS" in layout else 4)))
    if layout.startswith("YY"):
        return f"{digits[:4]}-{digits[4:6]}-{digits[6:8]} {digits[8:]}".strip()
    digits = digits.zfill(8 if "YYY" in layout else 6)
    return f"{digits[:2]}/{digits[2:4]}/{digits[4:]}"


def _stamps(texts: pd.Series) -> pd.Series:
    zoned = texts.dropna().str.contains(_ZONE)
    if zoned.any() and not zoned.all():
        raise DataError(
            f"The column {texts.name!r} has times with a zone, as in row {_first(zoned) + 1}, "
            f"and without, as in row {_first(~zoned) + 1}. Give all or none a zone."
        )
    stamps = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if stamps.isna().any():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            stamps = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce")
    return stamps if zoned.any() else stamps.dt.tz_localize(None)


def _year_last(texts: pd.Series, layout: str) -> pd.Series:
    parts = texts.str.extract(_YEAR_LAST)
    first, mark, second, year, clock = (parts[i] for i in range(5))
    if (year.str.len() == 2).any() and not layout.startswith(("D", "M")):
        raise DataError(
            f"The column {texts.name!r} holds {texts.iloc[0]!r}, whose year has two digits and "
            f"could stand first or last. Write YYYY-MM-DD, or head it '{texts.name} (DD/MM/YY)'."
        )
    year = year.where(year.str.len() != 2, year.str[:1].map(_century, na_action="ignore") + year)
    one, two = pd.to_numeric(first), pd.to_numeric(second)
    if layout.startswith(("D", "M")):
        day_first = layout.startswith("D")
    elif (one > 12).any() or (two > 12).any():
        day_first = bool((one > 12).any())
    elif mark.iloc[0] == "." or (one == two).all():
        day_first = True
    else:
        row = _first(one != two)
        raise DataError(
            f"Row {row + 1}, column {texts.name!r} holds {texts[row]!r}, which is ambiguous: the "
            f"day or the month could come first. Write dates as YYYY-MM-DD, or head the column "
            f"'{texts.name} (DD/MM/YYYY)' or '{texts.name} (MM/DD/YYYY)'."
        )
    day, month = (first, second) if day_first else (second, first)
    iso = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + clock
    return _stamps(iso.where(pd.to_numeric(month) <= 12).rename(str(texts.name)))


def _first(marked: pd.Series) -> int:
    return int(marked.index[int(marked.to_numpy().argmax())])


def _century(decade: str) -> str:
    return "19" if decade >= "7" else "20"


def _placed(times: pd.Series, given: pd.Series, cells: pd.Series) -> pd.Series:
    """The times in the rows that they came from."""
    if times.dtype.kind == "M":
        # Loggers write the years 1 and 9999 for "no date".
        times = times.where(times.dt.year.between(pd.Timestamp.min.year + 1, 2261))
    if times.isna().any():
        row = _first(times.isna())
        raise DataError(
            f"Row {row + 1}, column {cells.name!r} holds {given[row]!r:.40}, which is not a time "
            "like the others. Correct it; dates are safest as YYYY-MM-DD HH:MM:SS."
        )
    return times.reindex(range(len(cells))).set_axis(cells.index)
