"""Table files by their extension: text, Excel, Parquet, NetCDF, MATLAB and WAV."""

import csv
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epgp.errors import DataError, EPGPError
from epgp.extras import require
from epgp.printable import printable
from epgp.tables.delimited import read_delimited
from epgp.tables.files import replacing
from epgp.tables.wanted import Wanted
from epgp.tables.workbooks import read_workbook, write_workbook

# Among a DataFrame's `attrs`: the samples per second of a recording.
OWN_RATE = "epgp.rate"
_BINARY = {
    **dict.fromkeys((".xlsx", ".xlsm"), "Excel"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), "NetCDF"),
}
_LIBRARIES = {"Excel": "openpyxl", "Parquet": "pyarrow", "NetCDF": "netCDF4"}
_SEPARATORS = {"": ",", ".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t", ".dat": "\t"}
_UNREAD = {".h5", ".hdf5", ".npy", ".npz", ".ods", ".xls", ".zarr", ".json", ".epgp"}
_CHOICES = "Use .csv, .tsv, .txt, .dat, .xlsx, .parquet or .nc."
_READ_ONLY = {".mat": "MATLAB", ".wav": "WAV"}
# A spreadsheet may start a new cell at a semicolon, a tab or a line break, whatever the quotes say.
_FORMULA = re.compile(r'(^|[;\t\n])([ "]*[-=+@][^;\t\n]*)')


def _binary_kind(path: Path) -> str | None:
    if kind := _BINARY.get(path.suffix.lower()):
        require(_LIBRARIES[kind], "files", f"A file in the {kind} format")
    return kind


def read_file(path: Path, wanted: Wanted) -> Any:
    """A DataFrame, a Dataset or a dict of arrays."""
    if path.suffix.lower() in _UNREAD:
        raise DataError(f"{path}: tables are not read from {path.suffix} files. {_CHOICES}")
    kind = _READ_ONLY.get(path.suffix.lower()) or _binary_kind(path) or "text"
    try:
        if kind == "text":
            return read_delimited(path, wanted)
        path.stat()
        if kind == "Excel":
            return read_workbook(path, wanted)
        if kind == "Parquet":
            return pd.read_parquet(path.resolve())
        if kind == "WAV":
            return _read_sound(path, wanted)
        return _read_netcdf(path) if kind == "NetCDF" else _read_matlab(path)
    except (EPGPError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # The readers share no narrower type for a damaged file.
        raise DataError(
            f"{path} cannot be read as {kind} ({error!s:.100}). Save it again, or give it the "
            "extension of its format."
        ) from error


def _read_netcdf(path: Path) -> Any:
    """netCDF4 unpacks and masks. Times are decoded later, where their calendar is known."""
    import netCDF4
    import xarray

    variables = {}
    with netCDF4.Dataset(path.resolve()) as file:
        file.set_auto_chartostring(False)
        for name, item in file.variables.items():
            values = np.ma.asarray(item[...])
            if np.ma.is_masked(values) and values.dtype.kind in "iuf":
                values = np.ma.asarray(np.where(values.mask, np.nan, values.data))
            variables[name] = (item.dimensions, values.data, item.__dict__)
    return xarray.decode_cf(
        xarray.Dataset(variables), mask_and_scale=False, decode_times=False, decode_timedelta=False
    )


def _read_sound(path: Path, wanted: Wanted) -> pd.DataFrame:
    """A column for each channel, in parts of the full scale."""
    from scipy.io import wavfile

    rate, samples = wavfile.read(path)
    values = np.column_stack([samples]).astype(float)
    if samples.dtype.kind in "iu":
        # Samples of one byte are unsigned, with silence in the middle.
        values = values / 2.0 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    names = [f"channel {place + 1}" for place in range(values.shape[1])]
    frame = pd.DataFrame(
        values, columns=wanted.header_of_width(len(names)) if wanted.header else names
    )
    frame.attrs[OWN_RATE] = rate
    return frame


def _read_matlab(path: Path) -> Any:
    """Where the axes of its arrays have different lengths, those tell which vector is which."""
    import xarray
    from scipy.io import loadmat

    found = {k: v for k, v in loadmat(path, simplify_cells=True).items() if not k.startswith("__")}
    if len(found) == 1 and isinstance(only := next(iter(found.values())), dict):
        found = only
    arrays = {
        k: a
        for k, v in found.items()
        if (a := np.asarray(v, object if isinstance(v, list) else None)).dtype.kind in "iufc"
    }
    if len(arrays) == 1 and (only := next(iter(arrays.values()))).ndim == 2:
        return only
    if any(len(set(array.shape)) < array.ndim for array in arrays.values()):
        return arrays
    return xarray.Dataset({k: ([f"{n} values" for n in a.shape], a) for k, a in arrays.items()})


def check_table_format(path: str | os.PathLike[str]) -> None:
    """Refuse a file name whose format cannot be written."""
    suffix = Path(path).suffix.lower()
    if suffix == ".xlsm" or not (_binary_kind(Path(path)) or suffix in _SEPARATORS):
        raise DataError(f"{path}: tables are not written as {suffix} files. {_CHOICES}")


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str], units: Mapping[str, str] | None = None
) -> None:
    """Write in the format of the extension, all or nothing. NetCDF records the `units` too.

    Complex cells read `(1+2j)` in text; elsewhere they take the columns `u_real` and `u_imag`.
    """
    check_table_format(path)
    kind = _binary_kind(Path(path))
    with replacing(path) as draft:
        if kind is None:
            write_text(frame, draft, sep=_SEPARATORS[Path(path).suffix.lower()])
        elif kind == "Parquet":
            _real(frame).to_parquet(draft, index=False)
        elif kind == "Excel":
            write_workbook(_with_texts(_without_zones(_real(frame)), printable), draft)
        else:
            _write_netcdf(_with_texts(_without_zones(_real(frame)), printable), draft, units or {})


def write_text(frame: pd.DataFrame, target: Any, **options: Any) -> None:
    """Brackets keep a spreadsheet from running a header or a label such as `-u_x` as a formula."""
    texts = set()

    def inert(text: str) -> str:
        texts.add(text)
        return _FORMULA.sub(r"\1(\2)", printable(text))

    shown = _with_texts(frame, inert)
    # Quotes around a semicolon keep it from being taken for the delimiter.
    quoting: Any = csv.QUOTE_NONNUMERIC if ";" in "".join(texts) else csv.QUOTE_MINIMAL
    shown.to_csv(target, index=False, quoting=quoting, **options)


def _with_texts(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """The table with a change to each header, and to each cell of text."""

    def changed(cell: Any) -> Any:
        return change(cell) if isinstance(cell, str) else cell

    texts = {str(n): cells.map(changed) for n, cells in frame.items() if cells.dtype.kind in "OT"}
    return frame.assign(**texts).rename(columns=changed)


def _real(frame: pd.DataFrame) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name, cells in frame.items():
        if cells.dtype.kind == "c":
            values = cells.to_numpy()
            columns |= {f"{name}_real": values.real, f"{name}_imag": values.imag}
        else:
            columns[str(name)] = cells
    return pd.DataFrame(columns, frame.index)


def _without_zones(frame: pd.DataFrame) -> pd.DataFrame:
    zoned = frame.select_dtypes("datetimetz")
    return frame.assign(**{name: zoned[name].dt.tz_convert(None) for name in zoned.columns})


def _write_netcdf(frame: pd.DataFrame, path: Path, units: Mapping[str, str]) -> None:
    import xarray

    dataset = xarray.Dataset()
    for name in frame.columns:
        attributes = {"long_name": name}
        if units.get(name) and frame[name].dtype.kind != "M":
            attributes["units"] = units[name]
        # NetCDF's names hold no slash, and start with a letter, a digit or an underscore.
        safe = name.replace("/", " over ").strip()
        safe = safe if safe[:1].isalnum() else f"_{safe}"
        dataset[safe] = ("point", frame[name].to_numpy(), attributes)
    dataset.to_netcdf(path, engine="netcdf4")
