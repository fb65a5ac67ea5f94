"""Table files by their extension: text, Excel, Parquet and NetCDF."""

import os
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epgp.errors import DataError, EPGPError
from epgp.extras import require
from epgp.tables.cells import tidy
from epgp.tables.delimited import LINES_SEARCHED_FOR_HEADER, read_delimited
from epgp.tables.files import replacing
from epgp.tables.headers import candidate_names

_BINARY = {
    **dict.fromkeys((".xlsx", ".xlsm"), "Excel"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), "NetCDF"),
}
_LIBRARIES = {"Excel": "openpyxl", "Parquet": "pyarrow", "NetCDF": "netCDF4"}
_SEPARATORS = {"": ",", ".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t", ".dat": "\t"}
_UNREAD = {".h5", ".hdf5", ".mat", ".npy", ".npz", ".ods", ".xls", ".zarr", ".json", ".epgp"}
_CHOICES = "Use .csv, .tsv, .txt, .dat, .xlsx, .parquet or .nc."
_EXCEL_ROWS = 1_048_575


def _binary_kind(path: Path) -> str | None:
    if kind := _BINARY.get(path.suffix.lower()):
        require(_LIBRARIES[kind], "files", f"A file in the {kind} format")
    return kind


def read_file(path: Path, names: Collection[str]) -> Any:
    """A DataFrame or, from NetCDF, a Dataset."""
    if path.suffix.lower() in _UNREAD:
        raise DataError(f"{path}: tables are not read from {path.suffix} files. {_CHOICES}")
    kind = _binary_kind(path)
    try:
        if kind is None:
            return read_delimited(path, names)
        path.stat()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        if kind == "Excel":
            return _read_workbook(path, names)
        if kind == "Parquet":
            return pd.read_parquet(path.resolve())
        import xarray

        return xarray.load_dataset(path.resolve(), engine="netcdf4", decode_timedelta=False)
    except (EPGPError, MemoryError):
        raise
    except Exception as error:  # The readers share no narrower type for a damaged file.
        raise DataError(
            f"{path} cannot be read as {kind} ({error!s:.100}). Save it again, or give it the "
            "extension of its format."
        ) from error


def _read_workbook(path: Path, names: Collection[str]) -> pd.DataFrame:
    """The sheet whose header row holds most of the names."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, never about cells
        sheets = pd.read_excel(path, sheet_name=None, header=None, engine="openpyxl", dtype=object)
    found = {}
    for title, sheet in sheets.items():
        sheet = sheet.dropna(how="all")
        top = sheet.head(LINES_SEARCHED_FOR_HEADER).fillna("").astype(str).to_numpy().tolist()
        if counts := [sum(bool(candidate_names(cell, names)) for cell in row) for row in top]:
            row = int(np.argmax(counts))
            found[title] = (counts[row], [cell.strip() for cell in top[row]], sheet.iloc[row + 1 :])
    if not found:
        raise DataError(f"{path} is empty. It needs a header row and a row per measurement.")
    most = max(count for count, _, _ in found.values())
    best = [title for title in found if found[title][0] == most]
    if most and best[1:]:
        raise DataError(
            f"The sheets {', '.join(map(repr, best))} of {path} could each be the table. "
            "Save each as its own file, and pass those that you want."
        )
    _, headers, body = found[best[0]]
    return tidy(body, headers, names)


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
