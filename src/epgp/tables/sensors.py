"""Which sensor or track each row of a table belongs to."""

from __future__ import annotations

from hashlib import blake2b
from numbers import Real

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.compute.grids import find_grid
from epgp.compute.statistics import robust_deviation
from epgp.pde import PDE
from epgp.tables.readings import SENSOR, positions

# Along a track, the usual step is at most this share of the box.
_LONGEST_STEP, _SHORTEST_TRACK = 0.05, 10
# A new track starts at a jump of between these many usual steps: more than one lost row leaves, and
# more than any track's steps vary.
_LEAST_JUMP, _SURE_JUMP = 2.5, 6.0
# The usual step is the median of so many.
_SAMPLED_STEPS = 1 << 16


def key_of(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), "big", signed=True)


def label_name(label: object) -> str:
    """A label as text, with 1.0 as `1`: a column of whole numbers turns into floats where it has an
    empty cell."""
    is_whole = isinstance(label, Real) and float(label).is_integer()
    return str(int(label) if is_whole else label).strip()  # type: ignore[call-overload]


def _tracks(pde: PDE, frame: pd.DataFrame) -> Array | None:
    """Numbers from 1 for the runs of rows that move in small steps, if all rows do."""
    names, axis = pde.variables, pde.time
    if not set(names) <= set(frame.columns) or len(names) < 2 or len(frame) < 3 * _SHORTEST_TRACK:
        return None
    where = positions(frame, names, needed=False)
    space = [column for own, column in enumerate(where.T) if own != axis]
    if not np.isfinite(where).all():
        return None

    def steps(stride: int) -> Array:
        return np.asarray(np.sqrt(sum((own[1::stride] - own[:-1:stride]) ** 2 for own in space)))

    usual = np.median(sampled := steps(1 + len(frame) // _SAMPLED_STEPS))
    if not 0 < usual < _LONGEST_STEP * max(map(np.ptp, space)):
        return None
    lengths = steps(1)
    if axis is not None:
        lengths[np.diff(where[:, axis]) <= 0] = np.inf
    # The more even the steps, the smaller the jump that stands out of them.
    unusual = 1 + _SURE_JUMP * robust_deviation(sampled - usual) / usual
    for jump in (np.clip(unusual, _LEAST_JUMP, _SURE_JUMP), _SURE_JUMP):
        breaks = lengths > jump * usual
        if _SHORTEST_TRACK * (breaks.sum() + 1) <= len(frame):
            return None if find_grid(where) else np.cumsum(np.append(1, breaks))
    return None


def _keyed(frame: pd.DataFrame, labels: object) -> tuple[pd.DataFrame, list[str]]:
    """The table with a key for each row's label, and the labels' names."""
    codes, distinct = pd.factorize(pd.Series(labels))
    names = [label_name(label) for label in distinct]
    keys = np.array([*map(key_of, names), 0], dtype=np.int64)
    return frame.assign(**{SENSOR: keys[codes]}), names


def labelled(
    pde: PDE, column: str | None, table: int | None, frame: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """The table with a key for each row's sensor, and the sensors' names. They come from the
    `column` or else, if this is a whole `table` with its number, from any tracks."""
    if column is not None and column in frame.columns:
        return _keyed(frame, frame[column])
    if table is None or SENSOR in frame.columns or (tracks := _tracks(pde, frame)) is None:
        return frame, []
    where = f" of table {table + 1}" * bool(table)
    names = [f"track {number + 1}{where}" for number in range(tracks[-1])]
    return _keyed(frame, pd.Categorical.from_codes(tracks - 1, pd.Index(names)))
