"""Dates and clock times in a column of positions."""

import re
from collections.abc import Collection
from datetime import date, time, timedelta
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError, Option
from epgp.labels import Labels
from epgp.precision import NUMERICAL_ZERO
from epgp.tables.layouts import spelled_out, stated_layout, stated_zone, zone_of

# A column's dates are all in one of these, once their separators have become blanks.
_ORDERS: tuple[str, ...] = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%Y%m%d")
_ORDERS += ("%d %m %y", "%m %d %y", "%y %m %d")
_ORDERS += ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_YEARS = pd.Timestamp.min.year + 1, pd.Timestamp.max.year - 1
_SERIAL_DAYS = 29_221, 58_440  # 1980 to 2060
_COMPACT = {8: "YYYYMMDD", 10: "YYYYMMDDHH", 12: "YYYYMMDDHHMM", 14: "YYYYMMDDHHMMSS"}
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_TIMED = re.compile(
    rf"(?i)\d{{1,4}}[-/.]\d\d?[-/.]\d\d?|\d{{8}}[T ]\d|\d+:\d\d|(?=.*\d.*\d).*\b(?:{_MONTH})"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
_ISO_ZONE = r"[T ][\d:.,]+\s*(?:Z|[+-][\d:]+)$"
_PARTS = (
    r"^(?P<day>.*?)[\sT,_]*(?:(?<![\d:])(?P<first>\d+):(?P<second>[0-5]\d(?:[.,]\d+)?)"
    r"(?::(?P<third>[0-6]\d(?:[.,]\d+)?))?\s*(?:(?P<half>[AaPp])\.?[Mm]\.?(?!\w))?"
    r"\s*(?P<zone>.*?)\s*(?P<year>(?<![-+−\d])\d{4})?)?$"
)
_WEEKDAY = r"(?i)\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b"

# The forms that all the cells of a column can have.
Forms = frozenset[str]


def as_dates(seconds: Array) -> pd.DatetimeIndex:
    """Seconds since 1970 as dates in UTC."""
    microseconds = np.round(np.asarray(seconds, dtype=float) * 1e6).astype(np.int64)
    return pd.DatetimeIndex(microseconds.astype("datetime64[us]"))


def describe_position(labels: Labels, name: str, value: float, digits: int = 6) -> str:
    if labels.is_dated(name):
        return str(as_dates(np.array([value]))[0].round("s"))
    return f"{value:.{digits}g}"


def is_timed(text: str) -> bool:
    return bool(_TIMED.match(text))


def looks_timed(cells: pd.Series) -> bool:
    """Whether the first cell is a date or a clock time, in a spelling that needs no layout."""
    filled = cells.dropna() if cells.dtype.kind in "OMm" else cells[:0]
    if not len(filled) or isinstance(filled.iloc[0], date | time | timedelta):
        return bool(len(filled))
    return is_timed(str(filled.iloc[0]).strip())


def _refuse(texts: pd.Series, faulty: pd.Series, complaint: str, *options: Option) -> NoReturn:
    row = int(faulty.index[int(faulty.to_numpy().argmax())])
    raise DataError(
        f"Row {row + 1}, column {texts.name!r} holds {texts[row]!r:.40}, {complaint}", *options
    )


def _texts(cells: pd.Series, layout: list[str]) -> pd.Series:
    """The filled cells as text, indexed by their rows."""

    def spelled(cell: Any) -> str:
        text = cell.isoformat() if isinstance(cell, date | time) else " ".join(str(cell).split())
        digits = text.removesuffix(".0")
        return spelled_out(digits, layout) if layout and digits.isdecimal() else text

    return cells.reset_index(drop=True).dropna().map(spelled).astype(object)


def _days(parts: pd.DataFrame) -> pd.Series:
    codes, days = pd.factorize(parts["day"] + " " + parts["year"].fillna(""))
    plain = pd.Series(days, dtype=object).str.replace(_WEEKDAY, "", regex=True)
    plain = plain.str.replace(rf"(?i)({_MONTH})[a-z]*", r" \1 ", regex=True)
    plain = plain.str.replace(r"[-/.,\s]+", " ", regex=True).str.strip()
    return pd.Series(plain.to_numpy()[codes], parts.index)


def _parsed(days: pd.Series, order: str) -> pd.Series:
    """The days read in one format, with NaT for failures and for years out of range: loggers write
    the years 1 and 9999 for "no date"."""
    # pandas reads `today` and `now` under any format.
    dates = pd.to_datetime(days.mask(days.str.isalpha()), format=order, errors="coerce")
    return dates.where(dates.dt.year.between(*_YEARS))


def _compact_layout(cells: pd.Series) -> str:
    """The layout, such as YYYYMMDD, in which whole numbers are dates; empty if there is none."""
    numbers = cells.dropna().to_numpy(dtype=float)
    size = len(str(int(np.nan_to_num(numbers[0], posinf=0))))
    if size not in _COMPACT or (numbers % 1).any() or (size < 12 and len(numbers) < 3):
        return ""
    days, clock = np.divmod(numbers * 10.0 ** (14 - size), 1e6)
    is_date = (days > 19e6) & (days < 22e6) & (clock <= 24e4) & (clock % 1e4 < 6e3)
    is_date &= _parsed(pd.Series(days).map("{:.0f}".format), "%Y%m%d").notna().to_numpy()
    # A few faulty stamps must be named, and not turn the whole column into plain numbers.
    return _COMPACT[size] if is_date.mean() > (0.5 if size > 10 else 1 - NUMERICAL_ZERO) else ""


def refuse_serial_dates(cells: pd.Series, header: str, name: str) -> None:
    """Numbers without a unit, under a header that promises dates, may be a spreadsheet's days."""
    is_promised = re.search(r"(?i)date|stamp", header) and cells.dtype.kind in "iuf"
    if is_promised and cells.notna().any() and cells.dropna().between(*_SERIAL_DAYS).all():
        raise DataError(
            f"The column {header!r} holds numbers such as {cells.dropna().iloc[0]:.10g}, which may "
            f"be a spreadsheet's dates. If so, map it to '{name} (days since 1899-12-30)'; if not, "
            f"give its unit, as in '{name} (s)'.",
            "columns",
        )


def forms_of(cells: pd.Series, unit: str = "") -> Forms | None:
    """The date formats that fit every cell, or None where the cells say nothing. Those of a table's
    partitions are intersected."""
    if cells.isna().all() or cells.dtype.kind in "Mm":
        return None
    if not (layout := stated_layout(unit)) and cells.dtype.kind in "iuf":
        return frozenset([_compact_layout(cells)])
    if not layout and not looks_timed(cells):
        return None
    days = _days(_texts(cells, layout).str.extract(_PARTS)).drop_duplicates()
    return frozenset(order for order in _ORDERS if _parsed(days, order).notna().all())


def _dates(
    texts: pd.Series, parts: pd.DataFrame, layout: list[str], orders: Collection[str]
) -> pd.Series:
    """The dates, read in the one order that fits every cell. A header's layout, or else dots,
    settle a tie."""
    days, stated = _days(parts), "".join(run[0] for run in layout if run != "DDD")[:3].lower()
    if "y" in stated:
        orders = [o for o in orders if re.sub("[% ]", "", o.lower()).replace("b", "m") == stated]
    elif re.match(r"\d\d?\.\d\d?\.", texts.iloc[0]) and any(o.startswith("%d") for o in orders):
        orders = [order for order in orders if order.startswith("%d")]
    readings = [_parsed(days, order) for order in _ORDERS if order in orders]
    if not (whole := [dates for dates in readings if dates.notna().all()]):
        best = max(readings, key=lambda dates: dates.isna().argmax(), default=days.where(days == 0))
        _refuse(texts, best.isna(), "which is not a date like the others. Correct it.")
    for other in (dates for dates in whole if (dates != whole[0]).any()):
        is_short = not re.search(r"\d{4}", parts["day"].iloc[0])
        year, doubt = ("YY", "its year has two digits") if is_short else ("YYYY", "")
        _refuse(
            texts,
            other != whole[0],
            f"which is ambiguous: {doubt or 'the day or the month could come first'}. Head or "
            f"map the column as '{texts.name} (DD/MM/{year})' or '{texts.name} (MM/DD/{year})'.",
            "columns",
        )
    return whole[0]


def _clock(texts: pd.Series, parts: pd.DataFrame, layout: list[str]) -> pd.Series:
    """The time since midnight; NaT where there is none."""
    first, second, third = (
        parts[name].astype(object).str.replace(",", ".").astype(float)
        for name in ("first", "second", "third")
    )
    half, is_short = parts["half"].astype(object).str.lower(), third.isna() & first.notna()
    if (faulty := half.notna() & ~first.between(1, 12)).any():
        _refuse(texts, faulty, "which is no time on a twelve-hour clock. Correct it.")
    first = first.where(half.isna(), first % 12 + 12 * (half == "p"))
    has_fractions = (second[is_short] % 1 > 0).any()
    if [run[0] for run in layout] == ["M", "S"] or (not layout and has_fractions):
        if layout and not is_short.all():
            _refuse(texts, ~is_short, "but its header says minutes and seconds. Correct one.")
        second, third = second.mask(is_short, first), third.fillna(second)
        first = first.mask(is_short, 0)
    return pd.to_timedelta(((3600 * first + 60 * second + third.fillna(0)) * 1e6).round(), "us")


def _same_zoning(texts: pd.Series, is_zoned: pd.Series) -> bool:
    if is_zoned.any() and not is_zoned.all():
        faulty = is_zoned != is_zoned.iloc[0]
        _refuse(texts, faulty, "but only some of the times have a zone. Give all or none a zone.")
    return bool(is_zoned.all())


def _stamps(texts: pd.Series, layout: list[str], forms: Forms | None) -> pd.Series:
    """Dates, in UTC where the cells have a zone, or else durations."""
    if not layout and _ISO.match(texts.iloc[0]):
        stamps = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        if stamps.dt.year.between(*_YEARS).all() and texts.str.match(_ISO).all():
            is_zoned = _same_zoning(texts, texts.str.contains(_ISO_ZONE))
            return stamps if is_zoned else stamps.dt.tz_localize(None)
    parts = texts.str.extract(_PARTS)
    clock, zones = _clock(texts, parts, layout), parts["zone"].fillna("")
    if not parts["day"].iloc[0]:
        if (faulty := clock.isna() | (parts["day"] != "") | (zones != "")).any():
            _refuse(texts, faulty, "which is not a clock time like the others. Correct it.")
        return clock
    if (faulty := clock > pd.Timedelta(days=1)).any():
        _refuse(texts, faulty, "which is past the end of its day. Correct it.")
    stamps = _dates(texts, parts, layout, _ORDERS if forms is None else forms)
    stamps = stamps + clock.fillna(pd.Timedelta(0))
    if not _same_zoning(texts, zones != ""):
        return stamps
    known = {text: zone.utcoffset(None) for text in zones.unique() if (zone := zone_of(text))}
    if (offsets := pd.to_timedelta(zones.map(known))).isna().any():
        _refuse(texts, offsets.isna(), "whose zone is not known. Write it as an offset: +02:00.")
    return (stamps - offsets).dt.tz_localize("UTC")


def read_times(
    cells: pd.Series, unit: str = "", forms: Forms | None = None, is_time: bool = False
) -> pd.Series:
    """Dates or durations where the cells spell them; otherwise the cells as they are.

    Any zone in the `unit` is not yet applied. `forms` are those of the whole column, if this is a
    part. Only a column that `is_time` can be dates whose digits run together with no layout in
    its header.
    """
    layout = stated_layout(unit)
    if cells.dtype.kind in "Mm" or cells.isna().all():
        return cells
    if not layout and cells.dtype.kind in "iuf":
        if is_time and (not unit or stated_zone(unit)):
            layout = stated_layout(_compact_layout(cells) if forms is None else "".join(forms))
        forms = None
    if not layout and not looks_timed(cells):
        return cells
    if isinstance(cells.dropna().iloc[0], timedelta):
        cells = cells.map(lambda cell: _as_clock(cell) if isinstance(cell, timedelta) else cell)
    stamps = _stamps(_texts(cells, layout), layout, forms)
    times = pd.Series(stamps, name=cells.name)
    return times.reindex(range(len(cells))).set_axis(cells.index)


def _as_clock(duration: timedelta) -> str:
    minutes, seconds = divmod(duration.total_seconds(), 60)
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
