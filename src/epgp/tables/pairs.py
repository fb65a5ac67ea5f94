"""Two columns that hold one quantity: a date and a clock time, or a real and an imaginary part."""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.tables.dates import looks_timed
from epgp.tables.headers import split_unit

_TIME_OF_DAY = re.compile(r"(?i)(time|clock|uhrzeit|zeit|heure|hora|ora|tijd|tid)\b")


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


def with_whole_times(
    frame: pd.DataFrame, name: str, taken: Collection[str], read: Callable[[str], pd.Series]
) -> pd.DataFrame:
    """The column `name`, if it holds only days or only clock times, joined with its other half.

    `read` gives the times in a column.
    """
    if frame.columns.has_duplicates or not looks_timed(frame[name]):
        return frame
    own = read(name)
    is_clock = own.dtype.kind == "m"
    if not is_clock and not _is_day(own):
        return frame
    spare = [c for c in map(str, frame.columns) if c not in taken and looks_timed(frame[c])]
    # Clock times may be durations or the like, unless their header says otherwise.
    spare = [column for column in spare if is_clock or _TIME_OF_DAY.match(column)]
    others = {column: read(column) for column in spare}
    halves = [c for c, t in others.items() if (_is_day(t) if is_clock else t.dtype.kind == "m")]
    if len(halves) > 1:
        raise DataError(
            f"The column {name!r} could go with {' or '.join(map(repr, halves))}. "
            "Join the date and the clock time in one column."
        )
    if halves:
        return frame.drop(columns=halves).assign(**{name: own + others[halves[0]]})
    if is_clock:
        _refuse_midnight(own.dt.total_seconds().to_numpy(), name)
    return frame


def _refuse_midnight(seconds: Array, name: str) -> None:
    drops = np.flatnonzero(np.diff(seconds) < 0)
    if len(drops) == 1 and seconds[-1] < seconds[0] and np.diff(seconds).min() < -43200:
        raise DataError(
            f"The clock times in {name!r} pass midnight at row {drops[0] + 2}. "
            "Add a column with the date."
        )
