"""The table of predictions: where it is made, in which columns, and where it goes."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from epgp.api.posterior import Posterior
from epgp.errors import DataError
from epgp.labels import Labels
from epgp.pde import PDE
from epgp.tables.conventions import TableReader, read_points
from epgp.tables.formats import as_text, write_table
from epgp.tables.readings import positions

_GRID_POINTS = {1: 101, 2: 41, 3: 15}


def points_in(path: Path, pde: PDE, labels: Labels) -> pd.DataFrame:
    """The positions in a file, in the model's units, with every cell checked."""
    table = read_points(path, pde, labels)
    with _naming(path):
        positions(table, pde.variables)
    return table[list(pde.variables)]


def conformed(reader: TableReader, path: Path, source: object, pde: PDE) -> pd.DataFrame:
    """The complete positions in a table of data."""
    with _naming(path):
        table = reader.read(source)
        if missing := [name for name in pde.variables if name not in table.columns]:
            raise DataError(
                f"There is no column {', '.join(missing)} among {', '.join(table.columns)}. "
                f'Name one after each variable, or map it: --column "HEADER={missing[0]}". '
                "A table with a column per sensor must be reshaped to a row per reading."
            )
        positions(table, pde.variables, needed=False)
    return table[list(pde.variables)].dropna()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}", *error.options) from None


def stacked(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    if any(not part.dtypes.equals(parts[0].dtypes) for part in parts):
        parts = [part.apply(_in_utc) for part in parts]
    return pd.concat(parts, ignore_index=True)


def _in_utc(column: pd.Series) -> pd.Series:
    zoned = isinstance(column.dtype, pd.DatetimeTZDtype)
    return column.dt.tz_convert(None) if zoned else column


def grid_points(domain: Mapping[str, tuple[float, float]]) -> pd.DataFrame:
    axes = [np.linspace(*ends, _GRID_POINTS.get(len(domain), 7)) for ends in domain.values()]
    return pd.MultiIndex.from_product(axes, names=list(domain)).to_frame(index=False)


def reach_beyond(measured: pd.DataFrame, wanted: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """The range round both tables, for each variable in which `wanted` leaves the data's range."""
    names, box = list(wanted.columns), {}
    have, want = positions(measured, names, needed=False), positions(wanted, names)
    for name, old, new in zip(names, have.T, want.T, strict=True):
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
        as_text(table).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    units = {
        n: posterior.unit(n.removesuffix("_std").removesuffix("_reading")) for n in table.columns
    }
    write_table(table, output, units)
    typer.echo(f"Wrote {len(table)} rows to {output}", err=True)
