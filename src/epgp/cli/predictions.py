"""The table that `epgp fit` writes: where it predicts, and in which columns."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from epgp.errors import DataError
from epgp.io.files import check_destination
from epgp.io.tables import check_table_format


def check_output(output: Path, inputs: Sequence[Path]) -> None:
    check_destination(output)
    check_table_format(output)
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise DataError(f"{output} is also an input, and would be lost. Choose another output.")


def positions(
    paths: Sequence[Path], tables: Sequence[pd.DataFrame], variables: Sequence[str]
) -> pd.DataFrame:
    """The variables' columns of all the tables, one below the other."""
    for path, table in zip(paths, tables, strict=True):
        if missing := [name for name in variables if name not in table.columns]:
            raise DataError(
                f"{path} has no column {', '.join(missing)}; its columns are "
                f"{', '.join(table.columns)}. Name one column after each variable."
            )
    return pd.concat([table[list(variables)] for table in tables], ignore_index=True)


def reach_beyond(measured: pd.DataFrame, wanted: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """The range round both tables, for each variable in which `wanted` leaves the data's range."""
    box = {}
    for name in measured.columns:
        have, want = _finite_values(measured[name]), _finite_values(wanted[name])
        if have.size and want.size and (want.min() < have.min() or want.max() > have.max()):
            both = np.concatenate([have, want])
            box[name] = (float(both.min()), float(both.max()))
    return box


def tabulate(points: pd.DataFrame, mean: pd.DataFrame, std: pd.DataFrame) -> pd.DataFrame:
    columns = {name: points[name].to_numpy() for name in points.columns}
    for quantity in mean.columns:
        columns[quantity] = mean[quantity].to_numpy()
        columns[f"{quantity}_std"] = std[quantity].to_numpy()
    return pd.DataFrame(columns)


def _finite_values(column: pd.Series) -> np.ndarray:
    # Faulty cells are passed over here: `fit` and `predict` name their rows.
    values = np.real(pd.to_numeric(column, errors="coerce").to_numpy()).astype(float)
    return np.asarray(values[np.isfinite(values)])
