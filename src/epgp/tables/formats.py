"""Table files by their extension: text, Excel, Parquet, NetCDF and MATLAB."""

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epgp.errors import DataError, EPGPError
from epgp.extras import require
from epgp.tables.cells import tidy
from epgp.tables.delimited import LINES_SEARCHED_FOR_HEADER, prefers, read_delimited
from epgp.tables.files import replacing
from epgp.tables.headers import is_expected
from epgp.tables.words import is_words, refuse_other_tables, with_units

_BINARY = {
    **dict.fromkeys((".xlsx", ".xlsm"), "Excel"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), "NetCDF"),
}
_LIBRARIES = {"Excel": "openpyxl", "Parquet": "pyarrow", "NetCDF": "netCDF4"}
_SEPARATORS = {"": ",", ".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t", ".dat": "\t"}
_UNREAD = {".h5", ".hdf5", ".npy", ".npz", ".ods", ".xls", ".zarr", ".json", ".epgp"}
_CHOICES = "Use .csv, .tsv, .txt, .dat, .xlsx, .parquet or .nc."
_EXCEL_ROWS = 1_048_575


def _binary_kind(path: Path) -> str | None:
    if kind := _BINARY.get(path.suffix.lower()):
        require(_LIBRARIES[kind], "files", f"A file in the {kind} format")
    return kind


def read_file(path: Path, names: Collection[str], header: Sequence[str] = ()) -> Any:
    """A DataFrame, a Dataset or a dict of arrays. `header` is for a table that has none."""
    if path.suffix.lower() in _UNREAD:
        raise DataError(f"{path}: tables are not read from {path.suffix} files. {_CHOICES}")
    kind = "MATLAB" if path.suffix.lower() == ".mat" else _binary_kind(path) or "text"
    try:
        if kind == "text":
            return read_delimited(path, names, header)
        path.stat()
        if kind == "Excel":
            return _read_workbook(path, names, header)
        if kind == "Parquet":
            return pd.read_parquet(path.resolve())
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
    """Times are decoded later, where an epoch that is no date can be left alone."""
    import xarray

    dataset = xarray.load_dataset(path.resolve(), engine="netcdf4", decode_cf=False)
    # Valid ranges are in packed numbers, and xarray does not apply them.
    valid = {}
    for name, item in dataset.data_vars.items():
        ends = item.attrs.get("valid_min", -np.inf), item.attrs.get("valid_max", np.inf)
        low, high = item.attrs.get("valid_range", ends)
        if item.dtype.kind in "iuf" and (is_invalid := (item < low) | (item > high)).any():
            valid[name] = ~is_invalid.to_numpy()
    dataset = xarray.decode_cf(dataset, decode_times=False, decode_timedelta=False)
    return dataset.assign({name: dataset[name].where(own) for name, own in valid.items()})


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


def _read_workbook(path: Path, names: Collection[str], header: Sequence[str]) -> pd.DataFrame:
    """The sheet whose header row holds most of the names."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, never about cells
        sheets = pd.read_excel(path, sheet_name=None, header=None, engine="openpyxl", dtype=object)
    found = {}
    for title, sheet in sheets.items():
        sheet = sheet.dropna(how="all").dropna(how="all", axis="columns")
        rows = [
            [str(cell).strip() for cell in row] for row in sheet.where(sheet.notna(), "").to_numpy()
        ]
        if counts := [
            sum(is_expected(c, names) for c in row) for row in rows[:LINES_SEARCHED_FOR_HEADER]
        ]:
            found[title] = (max(counts), int(np.argmax(counts)), rows, sheet)
    if not found:
        raise DataError(f"{path} is empty. It needs a header row and a row per measurement.")
    most = max(count for count, *_ in found.values())
    best = [title for title in found if found[title][0] == most]
    if most and best[1:]:
        raise DataError(
            f"The sheets {', '.join(map(repr, best))} of {path} could each be the table. "
            "Save each as its own file, and pass those that you want."
        )
    _, top, rows, sheet = found[best[0]]
    headers = rows[top]
    if prefers(header, headers, names, path):
        top, headers = -1, checked_header(header, len(headers))
    below = [(n, row) for n, row in enumerate(rows) if n > top]
    words = {
        n: row for n, row in below if row == headers or is_words(list(filter(None, row)), len(row))
    }
    data = [number for number, _ in below if number not in words]
    leading = rows[top + 1 : data[0] if data else None]
    later = [(int(sheet.index[n]), row) for n, row in words.items() if data and n > data[0]]
    refuse_other_tables([headers, *leading], later, names)
    return tidy(sheet.iloc[data], with_units(headers, leading, names), names)


def checked_header(header: Sequence[str], width: int) -> list[str]:
    if len(header) != width:
        raise DataError(
            f"The table has {width} columns with no names, and `header` names {len(header)}.",
            "header",
        )
    return list(header)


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
            as_text(frame).to_csv(draft, index=False, sep=_SEPARATORS[Path(path).suffix.lower()])
        elif kind == "Parquet":
            _real(frame).to_parquet(draft, index=False)
        elif kind == "Excel":
            _write_workbook(_without_zones(_real(frame)), draft)
        else:
            _write_netcdf(_without_zones(_real(frame)), draft, units or {})


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Brackets keep a spreadsheet from running a header or a label such as `-u_x` as a formula."""

    def inert(cell: Any) -> Any:
        return f"({cell})" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell

    texts = {name: cells.map(inert) for name, cells in frame.items() if cells.dtype.kind in "OT"}
    return frame.assign(**{str(name): cells for name, cells in texts.items()}).rename(columns=inert)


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


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) > _EXCEL_ROWS:
        raise DataError(f"Excel holds at most {_EXCEL_ROWS} rows. Write .csv or .parquet.")
    with path.open("wb") as stream, pd.ExcelWriter(stream, engine="openpyxl") as writer:
        frame.to_excel(writer, index=False, sheet_name="epgp")
        for row in writer.sheets["epgp"].iter_rows():
            for cell in row:
                if cell.data_type == "f":  # Text that starts with = would become a formula.
                    cell.data_type = "s"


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
