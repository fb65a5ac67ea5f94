"""The table of predictions: where it is made, in which columns, and where it goes."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from epgp.api.posterior import Posterior
from epgp.errors import DataError
from epgp.labels import Labels
from epgp.pde import PDE
from epgp.precision import NEGLIGIBLE
from epgp.tables.conventions import read_points
from epgp.tables.dates import as_dates
from epgp.tables.formats import write_table, write_text
from epgp.tables.headers import split_unit
from epgp.tables.intake import Tables, naming
from epgp.tables.meanings import combinations
from epgp.tables.readings import PLACE, numbers, positions

_GRID_POINTS = {1: 101, 2: 41, 3: 15}
# More places than these are no fixed sensors.
_MOST_PLACES = 50


def needed_columns(pde: PDE, labels: Labels, quantities: Sequence[str]) -> list[str]:
    """The column of any runs, and those that the quantities take from the points."""
    each = (pde.quantity(text, combinations(pde, labels)).columns for text in quantities)
    names = [name for own in each for name in own]
    return list(dict.fromkeys([*filter(None, [labels.run_column]), *names]))


def asked_for(
    path: Path | None,
    values: Mapping[str, Sequence[float | str]],
    pde: PDE,
    labels: Labels,
    needed: Sequence[str],
) -> pd.DataFrame | None:
    """Every combination of the positions in a file and of the `values`, in the model's terms."""
    if strangers := [
        name for name in values if split_unit(name)[0] not in (*pde.variables, *needed)
    ]:
        raise DataError(
            f"--at names {strangers[0]}, but the variables are {', '.join(pde.variables)}."
        )
    parts = [read_points({name: list(own)}, pde, labels) for name, own in values.items()]
    given = {name for part in parts for name in part.columns}
    if path is not None:
        with naming(path):
            table = read_points(path, pde, labels)
            positions(table, others := [name for name in pde.variables if name not in given])
        parts.insert(0, table[others + [n for n in needed if n in table and n not in given]])
    return reduce(partial(pd.merge, how="cross"), parts) if parts else None


def measured_at(tables: Tables, needed: Sequence[str], posterior: Posterior) -> pd.DataFrame | None:
    """The complete positions in the tables, if those are all in memory. With inputs they are in the
    order of time and within the domain, and each sensor's place is taken at every time."""
    frames = [part for part in tables.parts if isinstance(part, pd.DataFrame)]
    if not frames or len(frames) < len(tables.parts) or any(PLACE in frame for frame in frames):
        return None
    parts = [
        frame.reindex(columns=[*tables.pde.variables, *needed]).dropna()
        for frame in frames
        if len(frame)
    ]
    if any(not part.dtypes.equals(parts[0].dtypes) for part in parts):
        parts = [part.apply(_in_utc) for part in parts]
    table = pd.concat(parts, ignore_index=True)
    if not tables.pde.inputs or tables.labels.run_column:
        return table
    name = tables.pde.variables[tables.pde.input_axis]
    logged = (frame[[name]].dropna().apply(_in_utc) for frame in frames if name in frame)
    times = pd.concat(logged).drop_duplicates().sort_values(name)
    (low, high), stamps = posterior.domain[name], numbers(times, name)
    slack = NEGLIGIBLE * (high - low)
    times = times[(stamps >= low - slack) & (stamps <= high + slack)]
    places = table.drop(columns=name).drop_duplicates()
    if not len(places.columns):
        return times.reset_index(drop=True)
    if len(places) > _MOST_PLACES:
        return table
    if not len(places) and (blocks := posterior._fitted.measured) and not needed:
        where = pd.DataFrame(np.vstack([b.positions for b in blocks]), columns=list(table.columns))
        places = where.drop(columns=name).drop_duplicates().head(_MOST_PLACES)
    return times.merge(places, "cross")[table.columns] if len(places) else None


def _shown(table: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    return table.assign(
        **{n: as_dates(table[n].to_numpy()) for n in table.columns if labels.is_dated(n)}
    )


def completed(
    asked: pd.DataFrame | None, measured: pd.DataFrame | None, posterior: Posterior
) -> pd.DataFrame:
    """The points to predict at. Variables that were not asked for take the data's values, or else
    those of a grid. Points that name no run are taken in each."""
    if (column := posterior._fitted.labels.run_column) is None:
        return _with_variables(asked, measured, posterior)
    if asked is not None and measured is not None:
        measured = measured.drop(columns=column)
    table = _with_variables(asked, measured, posterior)
    if column not in table.columns:
        table = posterior.runs()[[column]].merge(table.drop_duplicates(), "cross")
    return table[[column, *table.columns.drop(column)]]


def _with_variables(
    asked: pd.DataFrame | None, measured: pd.DataFrame | None, posterior: Posterior
) -> pd.DataFrame:
    fitted = posterior._fitted
    variables = list(posterior.pde.variables)
    given = [name for table in (asked, measured) if table is not None for name in table.columns]
    wanted = list(dict.fromkeys([*variables, *given]))
    if not (others := [name for name in variables if asked is None or name not in asked.columns]):
        assert asked is not None
        return asked[[name for name in wanted if name in asked.columns]]
    is_kept = fitted.count and fitted.keeps_every_reading and not fitted.labels.run_column
    if measured is None and is_kept:
        where = np.vstack([block.positions for block in fitted.measured])
        measured = _shown(
            pd.DataFrame(where, columns=variables).sort_values(variables), fitted.labels
        )
    if measured is None:
        axes = [
            np.linspace(*posterior.domain[name], _GRID_POINTS.get(len(others), 7))
            for name in others
        ]
        measured = _shown(
            pd.MultiIndex.from_product(axes, names=others).to_frame(index=False), fitted.labels
        )
    if asked is None:
        return measured
    others = [name for name in wanted if name not in asked.columns]
    return asked.merge(measured[others].drop_duplicates(), "cross")[wanted]


def _in_utc(column: pd.Series) -> pd.Series:
    zoned = isinstance(column.dtype, pd.DatetimeTZDtype)
    return column.dt.tz_convert(None) if zoned else column


def reach_beyond(tables: Tables, wanted: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """For each variable in which the `wanted` points lie outside the data's range, the range that
    holds both."""
    box, names = {}, [name for name in wanted.columns if name in tables.pde.variables]
    for name, new in zip(names, positions(wanted, names).T, strict=True):
        axis = tables.pde.variables.index(name)
        old = np.concatenate(
            [new[:0], *(block.positions[:, axis] for block in tables.intake.readings)]
        )
        old = old[np.isfinite(old)]
        if new.size and (not old.size or new.min() < old.min() or new.max() > old.max()):
            both = np.concatenate([old, new])
            box[name] = (float(both.min()), float(both.max()))
    return box


def tabulate(
    posterior: Posterior, points: pd.DataFrame, quantities: list[str], for_readings: bool
) -> pd.DataFrame:
    field = posterior.predict(points, quantities=quantities or None)
    table = points.reset_index(drop=True)
    for quantity in field.mean.columns:
        table[quantity] = field.mean[quantity].to_numpy()
        table[f"{quantity}_std"] = field.std[quantity].to_numpy()
        if for_readings:
            table[f"{quantity}_reading_std"] = field.reading_std[quantity].to_numpy()
    return table


def deliver(posterior: Posterior, table: pd.DataFrame, output: Path | None) -> None:
    if output is None:
        write_text(table, sys.stdout, lineterminator="\n")
        return
    units = {
        n: posterior.unit(n.removesuffix("_std").removesuffix("_reading")) for n in table.columns
    }
    write_table(table, output, units)
    typer.echo(f"Wrote {len(table)} rows to {output}", err=True)
