"""Excel workbooks."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from epgp.errors import DataError
from epgp.tables import tops
from epgp.tables.cells import tidy
from epgp.tables.wanted import Wanted
from epgp.tables.words import is_words, refuse_other_tables, with_units

# What a sheet holds below its header.
_MOST_ROWS = 1_048_575


def _best_sheet(path: Path, wanted: Wanted) -> tuple[int, list[list[str]], pd.DataFrame]:
    """The sheet whose header holds most of the names: that row's place, the text and the cells."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, never about cells
        sheets = pd.read_excel(
            path,
            sheet_name=None,
            header=None,
            engine="openpyxl",
            dtype=object,
            keep_default_na=False,
            na_values=[""],
        )
    found = {}
    for title, sheet in sheets.items():
        if not len(filled := sheet.dropna(how="all")):
            continue
        sheet = sheet.loc[filled.index[0] :] if wanted.counts_rows else filled
        sheet = sheet if wanted.numbers else sheet.dropna(how="all", axis="columns")
        rows = [
            [str(cell).strip() for cell in row] for row in sheet.where(sheet.notna(), "").to_numpy()
        ]
        counts = [wanted.matches(row) for row in rows[: tops.ROWS_SEARCHED]]
        found[title] = (max(counts), int(np.argmax(counts)), rows, sheet)
    if not found:
        raise DataError(f"{path} is empty. It needs a header row and a row per measurement.")
    most = max(count for count, *_ in found.values())
    best = [title for title in found if found[title][0] == most]
    if (most or wanted.numbers) and best[1:]:
        raise DataError(
            f"The sheets {', '.join(map(repr, best))} of {path} could each be the table. "
            "Save each as its own file, and pass those that you want."
        )
    return found[best[0]][1:]


def read_workbook(path: Path, wanted: Wanted) -> pd.DataFrame:
    top, rows, sheet = _best_sheet(path, wanted)
    first, headers, start = rows[: tops.ROWS_SEARCHED], rows[top], 0
    if tops.goes_by_numbers(first[:top], headers, first[top + 1 :], wanted) and (
        body := tops.rows_of_data(first, wanted)
    ):
        start = body[0]
        own = tops.header_above(rows[:start], [rows[n] for n in body], wanted, may_be_wider=False)
        top, headers = (start - 1, [""] * len(headers)) if own is None else (own, rows[own])
    elif tops.takes_given_header(headers, first[top + 1 :], wanted, path):
        top, headers = -1, wanted.header_of_width(len(headers))
    below = [(n, row) for n, row in enumerate(rows) if n > top]
    words = {
        n: row for n, row in below if row == headers or is_words(list(filter(None, row)), len(row))
    }
    data = [
        number
        for number, row in below
        if number not in words and (number >= start or tops.is_data(row))
    ]
    leading = [row for n, row in words.items() if not data or n < data[0]]
    later = [(int(sheet.index[n]), row) for n, row in words.items() if data and n > data[0]]
    refuse_other_tables([headers, *leading], later, wanted.names)
    if wanted.counts_rows and data:
        data = [n for n in range(data[0], len(rows)) if rows[n] not in (headers, *leading)]
    return tidy(sheet.iloc[data], with_units(headers, leading, wanted.places(headers)), wanted)


def write_workbook(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) > _MOST_ROWS:
        raise DataError(f"Excel holds at most {_MOST_ROWS} rows. Write .csv or .parquet.")
    with path.open("wb") as stream, pd.ExcelWriter(stream, engine="openpyxl") as writer:
        frame.to_excel(writer, index=False, sheet_name="epgp")
        for row in writer.sheets["epgp"].iter_rows():
            for cell in row:
                if cell.data_type == "f":  # Text that starts with = would become a formula.
                    cell.data_type = "s"
