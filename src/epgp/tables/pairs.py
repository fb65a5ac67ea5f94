"""Columns that hold one quantity: the parts of a time, or of a complex number."""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.tables.dates import looks_timed
from epgp.tables.headers import split_unit
from epgp.tables.wanted import column_name
from epgp.tables.zones import in_utc

_TIME_OF_DAY = re.compile(r"(?i)(time|clock|uhrzeit|zeit|heure|hora|ora|tijd|tid)\b")
_PARTS_OF_A_SECOND = {
    re.compile(r"(?i)ms|msecs?|millis(?:ec(?:ond)?s?)?"): 10**3,
    re.compile(r"(?i)[uµμ]s|[uµμ]secs?|micros(?:ec(?:ond)?s?)?"): 10**6,
    re.compile(r"(?i)ns|nsecs?|nanos(?:ec(?:ond)?s?)?"): 10**9,
}


def with_complex_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """`u_real` and `u_imag` as one column `u`."""
    if frame.columns.has_duplicates:
        return frame
    for header in map(str, frame.columns):
        bare = split_unit(header)[0]
        if not bare.endswith("_real"):
            continue
        stem, unit = bare.removesuffix("_real"), header[header.index(bare) + len(bare) :]
        other, name = f"{stem}_imag{unit}", stem + unit
        parts = frame.filter([header, other]).select_dtypes("number")
        if parts.shape[1] == 2 and name not in frame:
            values = parts[header].astype(float) + 1j * parts[other].astype(float)
            frame = frame.drop(columns=[header, other]).assign(**{name: values})
    return frame


def _is_day(times: pd.Series) -> bool:
    return times.dtype.kind == "M" and bool((times.dt.normalize() == times)[times.notna()].all())


def _other_half(
    frame: pd.DataFrame, own: pd.Series, spare: list[str], read: Callable[[str], pd.Series]
) -> str | None:
    """The column of days beside clock times, or that of clock times beside days."""
    is_clock = own.dtype.kind == "m"
    if not is_clock and not _is_day(own):
        return None
    # Clock times may be durations or the like, unless their header or their place says otherwise.
    unnamed_next = column_name(list(frame.columns).index(str(own.name)) + 2)
    likely = (c for c in spare if is_clock or _TIME_OF_DAY.match(c) or c == unnamed_next)
    others = {column: read(column) for column in likely if looks_timed(frame[column])}
    halves = [c for c, t in others.items() if (_is_day(t) if is_clock else t.dtype.kind == "m")]
    if len(halves) > 1:
        raise DataError(
            f"The column {own.name!r} could go with {' or '.join(map(repr, halves))}. "
            "Join the date and the clock time in one column."
        )
    if is_clock and not halves:
        _refuse_midnight(own.dt.total_seconds().to_numpy(), str(own.name))
    return next(iter(halves), None)


def _fraction(cells: pd.Series, times: pd.Series) -> pd.Series | None:
    """The parts of a second in a column such as `ms`, beside times in whole seconds."""
    bare, unit = split_unit(str(cells.name))
    word = unit if _TIME_OF_DAY.match(bare) else bare
    parts = next((n for form, n in _PARTS_OF_A_SECOND.items() if form.fullmatch(word)), 0)
    if not parts or cells.dtype.kind not in "iuf" or not cells.dropna().between(0, parts - 1).all():
        return None
    is_whole = (times.dt.floor("s") == times)[times.notna()].all()
    return pd.to_timedelta(cells * (10**9 // parts), "ns") if is_whole else None


def with_whole_times(
    frame: pd.DataFrame,
    name: str,
    unit: str,
    taken: Collection[str],
    read: Callable[[str], pd.Series],
) -> pd.DataFrame:
    """The column `name` as times, if it spells any, joined with those that hold their other parts.

    `read` gives the local times in a column, and the zone is in the unit of either half.
    """
    times, headers = read(name).rename(name), list(map(str, frame.columns))
    spare, parts = (
        [] if frame.columns.has_duplicates else [c for c in headers if c not in taken],
        [],
    )
    if times.dtype.kind not in "Mm" or times.isna().all():
        return frame
    if half := _other_half(frame, times, spare, read):
        times, unit, parts = times + read(half), f"{unit} {split_unit(half)[1]}".strip(), [half]
    after = max(map(headers.index, [name, *parts])) + 1
    for column in (column for column in headers[after : after + 1] if column in spare):
        if (fraction := _fraction(frame[column], times)) is not None:
            times, parts = times + fraction, [*parts, column]
    return frame.drop(columns=parts).assign(**{name: in_utc(times.rename(name), unit)})


def _refuse_midnight(seconds: Array, name: str) -> None:
    drops = np.flatnonzero(np.diff(seconds) < 0)
    if len(drops) == 1 and seconds[-1] < seconds[0] and np.diff(seconds).min() < -43200:
        raise DataError(
            f"The clock times in {name!r} pass midnight at row {drops[0] + 2}. "
            "Add a column with the date."
        )
