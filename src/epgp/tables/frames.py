"""Every kind of table that users hand over, as a DataFrame."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from epgp.errors import DataError
from epgp.tables.epochs import since_an_epoch
from epgp.tables.formats import read_file
from epgp.tables.headers import candidate_names
from epgp.tables.wanted import Wanted

# A dataset's variable is a measurement, something that goes with those, or nothing to the fit.
Role = Literal["measured", "shared"] | None


def as_frame(
    source: object,
    wanted: Wanted,
    role: Callable[[str], Role] = lambda _: "shared",
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table under its own headers, and the units that it keeps apart from them.

    An index that bears a wanted name becomes a column. `source` is never changed.
    """
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source), wanted)
    if isinstance(source, np.ndarray) and source.ndim == 2:
        source = pd.DataFrame(source, columns=wanted.header_of_width(source.shape[1]))
    if isinstance(source, pd.DataFrame):
        levels = [
            level
            for level in source.index.names
            if isinstance(level, str)
            and level not in source
            and candidate_names(level, wanted.names)
        ]
        return source.reset_index(level=levels) if levels else source, {}
    # Whoever holds a Dataset has imported xarray; everyone else is spared the wait.
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(source, Mapping) and not isinstance(source, xarray.Dataset):
        axes = {item.dims for item in source.values() if isinstance(item, xarray.DataArray)}
        are_named = all(isinstance(v, xarray.DataArray) or np.isscalar(v) for v in source.values())
        if are_named and max(map(len, axes), default=0) > 1:
            source = xarray.Dataset({k: getattr(v, "variable", v) for k, v in source.items()})
    if xarray and isinstance(source, xarray.Dataset):
        return _from_dataset(source, role)
    if isinstance(source, Mapping):
        return _from_columns(source), {str(name): _unit(item) for name, item in source.items()}
    raise DataError(
        f"Cannot read a table from a {type(source).__name__}. Pass a DataFrame, a dict from "
        "column name to array, an xarray Dataset or the path of a file."
    )


def _unit(item: Any) -> str:
    """The unit of a Pint quantity, or in the attributes of an array."""
    held = item.data if hasattr(item, "dims") else item
    if hasattr(held, "magnitude"):
        return f"{held.units:~C}"
    return str(getattr(item, "attrs", {}).get("units", ""))


def _from_dataset(dataset: Any, role: Callable[[str], Role]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Flattened over the dimensions of the variables that have a role, and no others."""
    items = {str(name): item for name, item in dataset.variables.items()}
    roles = {name: role(name) for name in items}
    used = [item for name, item in items.items() if roles[name] == "measured"]
    used += [item for name, item in items.items() if roles[name] == "shared"]
    sizes = {axis: size for item in used for axis, size in item.sizes.items()}
    placed = {axis for name, item in items.items() if roles[name] == "shared" for axis in item.dims}
    columns, units = {}, {name: _unit(item) for name, item in items.items()}
    for name, item in items.items():
        if roles[name] is None:
            columns[name] = pd.Series(np.nan, range(int(np.prod(list(sizes.values())))))
            continue
        values = _as_array(name, item.set_dims(sizes).data)
        # Along a dimension that is no position, a measurement that lacks it counts once.
        for place, axis in enumerate(sizes):
            if roles[name] == "measured" and axis not in (*item.dims, *placed):
                is_first: np.ndarray = np.indices(values.shape, sparse=True)[place] == 0
                values = np.where(is_first, values, np.nan)
        calendar = str(item.attrs.get("calendar", ""))
        columns[name], units[name] = since_an_epoch(
            pd.Series(values.ravel()), units[name], calendar
        )
    return pd.DataFrame(columns), units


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
    values = values.data if hasattr(values, "dims") else values
    values = getattr(values, "magnitude", values)
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"The column {name!r} is ragged. Give it one value per row.") from error
    # NumPy turns the numbers beside a string into strings, which would hide the faulty row.
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array
