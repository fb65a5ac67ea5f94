"""Every kind of table that users hand over, as a DataFrame."""

import os
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epgp.errors import DataError
from epgp.tables.formats import read_file
from epgp.tables.headers import candidate_names


def as_frame(source: object, names: Collection[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table under its own headers, and the units that it keeps apart from them.

    An index that bears one of the `names` becomes a column. `source` is never changed.
    """
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source), names)
    if isinstance(source, pd.DataFrame):
        levels = [
            level
            for level in source.index.names
            if isinstance(level, str) and level not in source and candidate_names(level, names)
        ]
        return source.reset_index(level=levels) if levels else source, {}
    # Whoever holds a Dataset has imported xarray; everyone else is spared the wait.
    xarray = sys.modules.get("xarray")
    if xarray is not None and isinstance(source, xarray.Dataset):
        items = source.variables.items()
        units = {str(name): str(item.attrs.get("units", "")) for name, item in items}
        return _from_dataset(source), units
    if isinstance(source, Mapping):
        return _from_columns(source), {}
    raise DataError(
        f"Cannot read a table from a {type(source).__name__}. Pass a DataFrame, a dict from "
        "column name to array, an xarray Dataset or the path of a file."
    )


def _from_dataset(dataset: Any) -> pd.DataFrame:
    if not dataset.sizes:
        return _from_columns({name: item.values for name, item in dataset.variables.items()})
    frame: pd.DataFrame = dataset.to_dataframe()
    # A dimension without coordinates only counts rows; its numbers are not positions.
    levels = [n for n in frame.index.names if n in dataset.coords and n not in frame.columns]
    return (frame.reset_index(level=levels) if levels else frame).reset_index(drop=True)


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """Arrays of one shape are flattened together, as from `meshgrid`; single values repeat."""
    arrays = {name: _as_array(name, values) for name, values in columns.items()}
    shapes = {name: array.squeeze().shape for name, array in arrays.items() if array.size != 1}
    if len(set(shapes.values())) > 1:
        listing = ", ".join(f"{name} has shape {arrays[name].shape}" for name in shapes)
        raise DataError(
            f"The columns differ in length: {listing}. Give each one value per row, or one number."
        )
    rows = max((arrays[name].size for name in shapes), default=1)
    return pd.DataFrame({name: np.broadcast_to(a.ravel(), rows) for name, a in arrays.items()})


def _as_array(name: object, values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"The column {name!r} is ragged. Give it one value per row.") from error
    # NumPy turns the numbers beside a string into strings, which would hide the faulty row.
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array
