"""From users' tables to readings and positions, with every cell checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import sympy

from epgp.arrays import Array
from epgp.compute.hashing import row_keys
from epgp.equations.combinations import Combination
from epgp.equations.variables import time_name
from epgp.errors import DataError, EPGPError, Option
from epgp.pde import PDE
from epgp.precision import NEGLIGIBLE
from epgp.problem.readings import Readings

StatedNoise = float | Mapping[str, float | str] | None
# The column that holds the keys of sensors' labels. No header is read as this.
SENSOR = " sensor "
# Likewise for the labels of runs.
RUN = " run "
# The column that holds the learned coordinates of each row's sensor, as in "x=a;y=b + 1".
PLACE = " place "
# In the header of a column that measures a combination: between its name and its expression.
DEFINED_AS = " := "


@dataclass(frozen=True)
class Intake:
    """What was read from the tables, and the columns that were not."""

    readings: tuple[Readings, ...]
    ignored: tuple[str, ...]


def _name(header: str) -> str:
    return header.partition(DEFINED_AS)[0]


def _place(frame: pd.DataFrame, row: int, column: str) -> str:
    return f"Row {row + 1} (index {frame.index[row]}), column {_name(column)!r}"


def listing(frame: pd.DataFrame) -> str:
    return (
        shortened([_name(str(h)) for h in frame.columns if h not in (SENSOR, PLACE, RUN)], 40)
        or "none"
    )


def shortened(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def seconds(dates: Any) -> Array:
    """Dates as seconds since 1970 in UTC; those without a time zone are taken as they stand."""
    stamps = pd.to_datetime(dates, utc=True)
    return np.asarray((stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), dtype=float)


def _as_complex(cell: Any) -> complex:
    # Python would read `(5)` as 5, where a spreadsheet means −5.
    if isinstance(cell, str) and "(" in cell and "j" not in cell:
        raise ValueError(cell)
    return complex(cell)


def numbers(frame: pd.DataFrame, column: str) -> Array:
    """A column as floats or complex numbers, with NaN for its empty cells."""
    cells = frame[column]
    if isinstance(cells, pd.DataFrame):
        raise DataError(f"There are two columns named {column!r}. Rename or drop one.")
    if cells.dtype.kind == "M":
        return seconds(cells)
    if cells.dtype.kind == "m":
        return np.asarray(cells.dt.total_seconds(), dtype=float)
    if cells.dtype.kind == "c":
        return cells.to_numpy(dtype=complex)
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(dtype=float, na_value=np.nan)
    values = np.full(len(cells), np.nan, dtype=complex)
    for row, cell in enumerate(cells):
        try:
            if not (pd.isna(cell) is True or (isinstance(cell, str) and not cell.strip())):
                values[row] = _as_complex(cell)
        except (TypeError, ValueError):
            raise DataError(
                f"{_place(frame, row, column)} holds {cell!r:.40}, which is not a number. "
                "Correct it; leave a cell empty where nothing was measured."
            ) from None
    return values if values.imag.any() else values.real


def _refuse(frame: pd.DataFrame, column: str, faulty: Array, complaint: str) -> None:
    if faulty.any():
        raise DataError(f"{_place(frame, int(faulty.argmax()), column)} {complaint}")


def positions(frame: pd.DataFrame, variables: Sequence[str], needed: Array | bool = True) -> Array:
    """The variables' columns, as (rows, variables). The `needed` rows must be complete."""
    if missing := [name for name in variables if name not in frame.columns]:
        lacks_time, options = time_name(variables) in missing, list[Option](("columns", "rate"))
        raise DataError(
            f"There is no column {', '.join(missing)} among {listing(frame)}. Name one after each "
            "variable, or map it. Map the column of a sensor to its place: 'u at x=0.1'."
            + " For samples at even times, `fit` takes their `rate`." * lacks_time
            + ' Primes are derivatives in another variable if that is listed: variables="x".'
            * (lacks_time and len(variables) == 1),
            *options[: 1 + lacks_time],
        )
    result = np.empty((len(frame), len(variables)))
    for axis, name in enumerate(variables):
        values = numbers(frame, name)
        faulty = needed & (~np.isfinite(values) | (values.imag != 0))
        _refuse(frame, name, faulty, "is missing or infinite. A position must be a real number.")
        result[:, axis] = values.real
    return result


def factor_values(
    frame: pd.DataFrame, names: Sequence[str], user: str, needed: Array | bool = True
) -> dict[str, Array]:
    """The columns that the factors of a combination use. The `needed` rows must be complete."""
    if missing := [name for name in names if name not in frame.columns]:
        raise DataError(
            f"{user!r} needs {', '.join(missing)}, which is no variable or coefficient, and no "
            f"column among {listing(frame)}. Add such a column, or map one to it.",
            "columns",
        )
    found = {name: numbers(frame, name) for name in names}
    for name, values in found.items():
        _refuse(frame, name, needed & ~np.isfinite(values), f"is missing, and {user!r} needs it.")
    return found


def checked_deviation(value: object) -> float:
    if isinstance(value, Real) and 0 <= float(value) < np.inf:
        return float(value)
    raise DataError(
        f"The noise {value!r:.40} is not usable. Give a standard deviation of at least 0, or a "
        "dict from column to such a number or to the name of a column of them."
    )


def _deviations(frame: pd.DataFrame, column: str, noise: StatedNoise, read: Array) -> Array:
    column = _name(column)
    setting = noise.get(column) if isinstance(noise, Mapping) else noise
    if setting is None:
        return np.full(1, np.nan)
    if not (isinstance(setting, str) and isinstance(noise, Mapping)):
        return np.full(1, checked_deviation(setting))
    if setting not in frame.columns:
        raise DataError(f"The noise of {column!r} is to be in {setting!r}, which is no column.")
    values = numbers(frame, setting)
    faulty = read & ~(np.isfinite(values) & (values.real >= 0) & (values.imag == 0))
    _refuse(frame, setting, faulty, "must hold a standard deviation: a number of at least 0.")
    return np.asarray(values.real[read])


def observed_columns(
    pde: PDE, columns: Sequence[str], noise: StatedNoise
) -> dict[str, sympy.Matrix | Combination]:
    """The columns that are named after a linear expression in the unknowns, with its meaning."""
    reserved = {
        SENSOR,
        PLACE,
        RUN,
        *pde.variables,
        *(noise.values() if isinstance(noise, Mapping) else ()),
    }
    operators: dict[str, sympy.Matrix | Combination] = {}
    for column in columns:
        try:
            if DEFINED_AS in column:
                operators[column] = pde.combination(column.partition(DEFINED_AS)[2])
            elif column not in reserved:
                operators[column] = pde.operator(column)
        except EPGPError:
            continue
    return operators


def measurements(frame: pd.DataFrame, column: str) -> Array:
    """NaN where nothing was measured."""
    cells = numbers(frame, column)
    _refuse(frame, column, np.isinf(cells), "is infinite. Correct it or leave it empty.")
    return cells


def _mixed(pde: PDE, frame: pd.DataFrame, own: Combination, block: Readings) -> Readings:
    """The readings of a combination, with each row's factors."""
    name, is_read = block.names[0], np.isin(np.arange(len(frame)), block.rows, kind="table")
    columns = {
        c: v[block.rows] for c, v in factor_values(frame, own.columns, name, is_read).items()
    }
    known = dict(zip(pde.variables, block.positions.T, strict=True)) | columns
    mixing = np.stack([np.broadcast_to(f, block.rows.shape) for f in own.factors_at(known)], axis=1)
    is_read[block.rows] = ~np.isfinite(mixing).all(axis=1)
    _refuse(frame, name, is_read, f"has no finite factor in `{own.root.span.text}`.")
    if np.iscomplexobj(mixing):
        mixing, block = np.hstack([mixing, 1j * mixing]), replace(block, values=block.values + 0j)
    if block.sensors is None and columns and (axis := pde.time) is not None:
        # Sensors at one place that look in different directions have errors of their own.
        marks = np.column_stack([np.delete(block.positions, axis, axis=1), *columns.values()])
        block = replace(block, sensors=row_keys(marks.real).view(np.int64))
    return replace(block, mixing=mixing.astype(np.result_type(mixing, float)))


def table_readings(
    pde: PDE, frame: pd.DataFrame, noise: StatedNoise, table: int = 0
) -> list[Readings]:
    """A block of readings for each set of columns that are filled in the same rows, and for each
    sensor whose place is learned."""
    if PLACE not in frame.columns:
        return _blocks(pde, frame, noise, table)
    blocks = []
    for text, rows in frame.groupby(PLACE, observed=True).indices.items():
        learned = dict(own.split("=") for own in str(text).split(";") if own)
        place = tuple((pde.variables.index(v), pde.formula(own)) for v, own in learned.items())
        for block in _blocks(
            pde, frame.iloc[rows].assign(**dict.fromkeys(learned, 0.0)), noise, table
        ):
            where = np.where(np.isin(pde.variables, list(learned)), np.nan, block.positions)
            blocks.append(
                replace(block, positions=where, rows=np.take(rows, block.rows), place=place)
            )
    return blocks


def _blocks(pde: PDE, frame: pd.DataFrame, noise: StatedNoise, table: int) -> list[Readings]:
    operators = observed_columns(pde, list(frame.columns), noise)
    if not operators and any(name in frame.columns for name in pde.inputs):
        return []
    if not operators:
        raise DataError(
            f"No column matches an unknown. The unknowns are {', '.join(pde.unknowns)}, and the "
            f"columns are {listing(frame)}. Rename or map the measured column, or give each "
            "sensor's column its place, as in 'u at x=0.1'.",
            "columns",
        )
    values = {column: measurements(frame, column) for column in operators}
    together: dict[bytes | str, list[str]] = {}
    used = np.zeros(len(frame), dtype=bool)
    for column, cells in values.items():
        if (read := ~np.isnan(cells)).any():
            key = column if DEFINED_AS in column else np.packbits(read).tobytes()
            together.setdefault(key, []).append(column)
            used |= read
    where = positions(frame, pde.variables, used)
    blocks = []
    for columns in together.values():
        read = ~np.isnan(values[columns[0]])
        rows = slice(None) if read.all() else read
        deviations = [_deviations(frame, column, noise, read) for column in columns]
        meanings = [operators[column] for column in columns]
        own = meanings[0] if isinstance(meanings[0], Combination) else None
        block = Readings(
            tuple(map(_name, columns)),
            own.operator if own else sympy.ImmutableMatrix.vstack(*meanings),
            where[rows],
            np.stack([values[column][rows] for column in columns]),
            np.stack(np.broadcast_arrays(*deviations)),
            np.flatnonzero(read),
            table,
            sensors=frame[SENSOR].to_numpy()[rows] if SENSOR in frame.columns else None,
            runs=frame[RUN].to_numpy()[rows] if RUN in frame.columns else None,
        )
        blocks.append(_mixed(pde, frame, own, block) if own else block)
    return blocks


def take_in(pde: PDE, frames: Sequence[pd.DataFrame], noise: StatedNoise) -> Intake:
    """The readings of all tables."""
    readings, ignored = list[Readings](), dict[str, None]()
    used = {SENSOR, PLACE, RUN, *pde.variables}
    used |= set(map(str, noise.values() if isinstance(noise, Mapping) else ()))
    observed = set(pde.inputs)
    for table, frame in enumerate(frames):
        try:
            readings += table_readings(pde, frame, noise, table) if len(frame) else []
        except DataError as error:
            raise DataError(
                f"Table {table + 1}: {error}" if frames[1:] else str(error), *error.options
            ) from None
        meanings = observed_columns(pde, list(frame.columns), noise)
        observed |= set(map(_name, meanings))
        used |= {
            c for own in meanings.values() if isinstance(own, Combination) for c in own.columns
        }
        known = {*used, *meanings, *pde.inputs}
        ignored |= dict.fromkeys(name for name in frame.columns if name not in known)
    if frames and not readings and not pde.inputs:
        raise DataError("The data have no rows with a measured value. Give at least one.")
    if isinstance(noise, Mapping) and (strays := [name for name in noise if name not in observed]):
        raise DataError(
            f"Noise is given for {strays[0]!r}, which is not an observed column. "
            f"Those are {', '.join(sorted(observed)) or 'none'}."
        )
    refuse_conflicts(readings)
    return Intake(tuple(readings), tuple(ignored))


def refuse_conflicts(readings: Sequence[Readings]) -> None:
    """Exact readings of one quantity at one position must agree."""
    exact: dict[str, list[tuple[Array, Array, Array, Array]]] = {}
    for block in readings:
        deviations = np.broadcast_to(block.deviations, block.values.shape)
        for name, values, zero in zip(block.names, block.values, deviations == 0, strict=True):
            rows, where = block.rows[zero], block.positions[zero]
            if block.mixing is not None:
                where = np.column_stack([where, row_keys(block.mixing[zero].real) >> 12])
            if block.runs is not None:
                where = np.column_stack([where, block.runs[zero] >> 12])
            found = (where, values[zero], rows, np.full(len(rows), block.table))
            exact.setdefault(name, []).append(found)
    for name, pieces in exact.items():
        where, values, rows, tables = map(np.concatenate, zip(*pieces, strict=True))
        order = np.lexsort(where.T)
        same = (np.diff(where[order], axis=0) == 0).all(axis=1)
        clash = same & (np.abs(np.diff(values[order])) > NEGLIGIBLE * np.abs(values).max(initial=0))
        if clash.any():
            first, second = (
                f"{values[i]:.10g} in row {rows[i] + 1}"
                + (f" of table {tables[i] + 1}" if tables.any() else "")
                for i in order[clash.argmax() :][:2]
            )
            raise DataError(
                f"The exact data conflict: at one position, {name!r} is {first} and {second}. "
                "Correct one, or leave out `noise=0` so that the noise is learned.",
                "noise",
            )
