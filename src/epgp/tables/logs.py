"""The logs of the inputs, from the columns of any tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.equations.inputs import Input, likely_style
from epgp.equations.variables import input_axis
from epgp.errors import DataError
from epgp.labels import Labels
from epgp.pde import PDE
from epgp.precision import SLIGHT
from epgp.tables.dates import describe_position
from epgp.tables.readings import RUN, StatedNoise, checked_deviation, measurements, positions

_SWITCHES = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}
# As a share of an input's range: values that differ by less are the same.
_SAME = SLIGHT


def as_levels(cells: pd.Series) -> pd.Series:
    """The column with 1 for the words "on" and "true", and 0 for their opposites."""
    if cells.dtype.kind in "biufcmM":
        return cells
    return cells.astype(object).map(lambda cell: _SWITCHES.get(str(cell).strip().lower(), cell))


def input_rows(pde: PDE, runs: str | None, frame: pd.DataFrame) -> pd.DataFrame:
    """A table's samples of the inputs and, if `runs` names a column, the labels of its runs."""
    return log_rows(pde, frame) if runs is None else _run_rows(pde, runs, frame)


def log_rows(pde: PDE, frame: pd.DataFrame) -> pd.DataFrame:
    """The times and the inputs of a table's rows that have any, without immediate repeats."""
    names, variable = [n for n in pde.inputs if n in frame.columns], pde.variables[pde.input_axis]
    if not names:
        return pd.DataFrame()
    columns = {name: measurements(frame, name) for name in names}
    for name in (name for name, values in columns.items() if np.iscomplexobj(values)):
        raise DataError(f"The input {name!r} is complex. Make an input of each of its two parts.")
    is_read = np.asarray(~np.isnan(list(columns.values())).all(axis=0))
    times = positions(frame, [variable], is_read)[:, 0]
    rows = np.column_stack([times, *columns.values()])[is_read]
    is_same = (rows[1:] == rows[:-1]) | np.isnan(rows[1:])
    return pd.DataFrame(
        np.vstack([rows[:1], rows[1:][~is_same.all(axis=1)]]), None, [variable, *names]
    )


def _run_rows(pde: PDE, column: str, frame: pd.DataFrame) -> pd.DataFrame:
    """The distinct runs of a table: their keys and labels, with any inputs and their times."""
    if RUN not in frame.columns:
        return log_rows(pde, frame).assign(**{RUN: 0})
    names = [name for name in pde.inputs if name in frame.columns]
    if names and input_axis(pde.variables) is not None:
        names += {pde.variables[pde.input_axis]} & set(frame.columns)
    distinct = frame.drop_duplicates([RUN, *names])
    return distinct[list(dict.fromkeys([RUN, column, *names]))]


def _distinct(times: Array, values: Array) -> tuple[Array, Array]:
    """The samples in the order of time, and then of the rows, without repeats."""
    order = np.argsort(times, kind="stable")
    times, values = times[order], values[order]
    is_new = np.diff(times, prepend=-np.inf) > 4 * np.spacing(np.abs(times))
    times = times[is_new][np.cumsum(is_new) - 1]
    is_new[1:] |= np.abs(np.diff(values)) > _SAME * np.ptp(values if len(values) else 0)
    return times[is_new], values[is_new]


def _switched(own: Input, times: Array, values: Array) -> Input:
    """The input with one table's samples.

    A logger may mark a switch by two rows at one time, of which the later counts. If the value
    changes nowhere else, the input is taken to be held.
    """
    times, values = _distinct(times, values)
    is_twice = np.diff(times) == 0
    if is_twice.any() and not (is_twice[1:] & is_twice[:-1]).any():
        is_staircase = not np.diff(values)[~is_twice].any()
        # Two values at most times are those of two instruments.
        is_seldom = own.stated == "held" and is_twice.mean() < 1 / 3
        if is_seldom or (is_staircase and own.stated in (None, "held")):
            kept = np.append(~is_twice, True)
            return replace(own, stated="held", times=times[kept], values=values[kept])
    return replace(own, times=times, values=values)


def read_logs(
    pde: PDE,
    frames: Sequence[pd.DataFrame],
    noise: StatedNoise,
    labels: Labels,
    headers: Sequence[str],
    kept_until: float | None = None,
) -> dict[str, Input]:
    """The inputs, with the samples in the `log_rows` of some tables, which have these `headers`.

    New samples replace an input's log. With `kept_until` they extend it, and replace only those
    old samples after that time which they overlap, as a new plan replaces an old one.
    """
    found, variable = {}, pde.variables[pde.input_axis]
    for name in pde.inputs if input_axis(pde.variables) is None else ():
        raise DataError(
            f"The input {name!r} is a function of time, which is not among the variables "
            f"({', '.join(pde.variables)}). Name one of them `t`; or, if it is constant within "
            "each run, name the column of the runs.",
            "runs",
        )
    for name, own in pde.inputs.items():
        columns = (frame[[variable, name]].dropna() for frame in frames if name in frame.columns)
        parts = [_switched(own, *rows.to_numpy().T) for rows in columns if len(rows)]
        if not parts and not len(own.times):
            raise DataError(
                f"The input {name!r} has no column with a value. The columns are "
                f"{', '.join(headers) or 'none'}. Name one after it, or map one to it.",
                "columns",
            )
        if parts and kept_until is not None:
            first, last = min(p.times[0] for p in parts), max(p.times[-1] for p in parts)
            kept = (own.times <= kept_until) | (own.times < first) | (own.times > last)
            parts.append(replace(own, times=own.times[kept], values=own.values[kept]))
        parts = parts or [own]
        times, values = _distinct(*np.hstack([(part.times, part.values) for part in parts]))
        for place in np.flatnonzero(np.diff(times) == 0)[:1]:
            raise DataError(
                f"The input {name!r} is both {values[place]:.10g} and {values[place + 1]:.10g} at "
                f"{variable} = {describe_position(labels, variable, times[place], 12)}. Correct or "
                "delete one. If the two rows mark a switch in one table, state that it is held."
            )
        stated = next(filter(None, (part.stated for part in parts)), None)
        deviation = noise.get(name, own.noise) if isinstance(noise, Mapping) else own.noise
        is_new = kept_until is None and parts[0] is not own
        style = likely_style(values) if is_new else own.style
        found[name] = Input(name, stated, style, times, values, checked_deviation(deviation))
    return found


def refuse_other_values(pde: PDE, labels: Labels, points: pd.DataFrame) -> None:
    """Refuse points whose inputs contradict the logs: they ask for another experiment than the
    fitted one."""
    variable, rows = pde.variables[pde.input_axis], log_rows(pde, points)
    for name, own in pde.inputs.items():
        if name not in rows.columns:
            continue
        times, values = (
            rows[[variable, name]].dropna().drop_duplicates(variable, keep="last").T.values
        )
        is_other = np.abs(own(times) - values) > 1e-3 * np.ptp(np.append(own.values, values))
        for place in np.flatnonzero(is_other & np.isin(times, own.times))[:1]:
            raise DataError(
                f"The points have {name} = {values[place]:.6g} at {variable} = "
                f"{describe_position(labels, variable, times[place], 12)}, but the fitted log has "
                f"{own(times[place]):.6g}. Pass new inputs to `update`, or leave out the column."
            )
