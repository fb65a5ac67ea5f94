"""Tables with a row for each sensor: its position, and the `quantity` that it reads."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from epgp.errors import DataError
from epgp.labels import Labels
from epgp.pde import PDE
from epgp.tables.conventions import read_points
from epgp.tables.readings import observed_columns, positions
from epgp.tables.wide import QUANTITY


def listed_sensors(source: object, pde: PDE, labels: Labels) -> pd.DataFrame:
    table = read_points(source, pde, labels).reset_index(drop=True)
    if not len(positions(table, pde.variables)):
        raise DataError("There are no sensors. Give a row for each.")
    return table


def as_readings(table: pd.DataFrame, pde: PDE, measured: Sequence[str]) -> pd.DataFrame:
    """A table in which each sensor reads zero. Without a `quantity`, that is the only unknown, or
    else the only column that was `measured`."""
    only = pde.unknowns if len(pde.unknowns) == 1 else measured
    if QUANTITY not in table.columns and len(only) != 1:
        raise DataError(
            f"The sensors need a column {QUANTITY!r}, which says what each reads: one of "
            f"{', '.join(pde.unknowns)}, or a linear expression in them."
        )
    names = table[QUANTITY].astype(str).str.strip() if QUANTITY in table else only[0]
    names = pd.Series(names, table.index)
    unused = [*observed_columns(pde, list(table.columns), None), *measured, *pde.inputs, QUANTITY]
    columns = {name: np.where(names == name, 0.0, np.nan) for name in names.unique()}
    return table.drop(columns=unused, errors="ignore").assign(**columns)
