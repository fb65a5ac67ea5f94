"""Every kind of table that users hand over, as a DataFrame."""

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epgp.errors import DataError
from epgp.io.delimited import read_delimited
from epgp.io.files import replacing
from epgp.io.headers import match_headers

_NOT_CSV = {".h5", ".hdf5", ".mat", ".nc", ".npy", ".npz", ".parquet", ".xls", ".xlsx", ".zarr"}


def read_table(source: object, names: Iterable[str] = ()) -> pd.DataFrame:
    """Turn a DataFrame, a dict of arrays, an xarray Dataset or a CSV file into a DataFrame.

    `names` are the variables and unknowns. A header that differs from one only by letter case or
    by a unit in brackets is renamed to it, and an index that bears one becomes a column. Cells are
    not validated, and `source` is never changed.

    >>> read_table({"X (m)": [0.0, 0.5], "t": 2.0}, ["t", "x", "u"])
         x    t
    0  0.0  2.0
    1  0.5  2.0
    """
    known = list(names)
    frame = _as_frame(source, known)
    headers = match_headers([str(column).strip() for column in frame.columns], known)
    return frame.set_axis(headers, axis="columns")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV at full precision, all or nothing. Complex cells read `(1+2j)`."""
    check_table_format(path)
    with replacing(path) as draft:
        frame.to_csv(draft, index=False, sep="\t" if draft.suffix.lower() == ".tsv" else ",")


def check_table_format(path: str | os.PathLike[str]) -> None:
    """Refuse a file name that promises a format other than CSV."""
    if (suffix := Path(path).suffix.lower()) in _NOT_CSV:
        raise DataError(f"{path}: {suffix} files are not supported. Use a .csv file.")


def _as_frame(source: object, names: Collection[str]) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        levels = [n for n in source.index.names if n in names and n not in source.columns]
        return source.reset_index(level=levels) if levels else source
    if isinstance(source, str | os.PathLike):
        check_table_format(source)
        return read_delimited(Path(source), names)
    # Whoever holds a Dataset has imported xarray; everyone else is spared the wait.
    xarray = sys.modules.get("xarray")
    if xarray is not None and isinstance(source, xarray.Dataset):
        return _from_dataset(source)
    if isinstance(source, Mapping):
        return _from_columns(source)
    raise DataError(
        f"Cannot read a table from a {type(source).__name__}. Pass a DataFrame, a dict from "
        "column name to array, an xarray Dataset or the path of a CSV file."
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
