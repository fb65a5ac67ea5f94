"""CSV and its relatives, as spreadsheets and loggers write them."""

import codecs
import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from epgp.errors import DataError
from epgp.io.headers import candidate_names

_BLANKS = r"\s+"
_DELIMITERS = ("\t", ";", ",", _BLANKS)
_LINES_SEARCHED_FOR_HEADER = 100
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_COMPLEX = re.compile(r"\(?[-+.\deE]*\dj\)?")


def read_delimited(path: Path, names: Collection[str]) -> pd.DataFrame:
    """Read a text table, finding its header line and delimiter by the `names` expected in it."""
    text = _read_text(path)
    try:
        header_line, delimiter, headers = _find_header(text, names)
        frame = pd.read_csv(
            io.StringIO(text),
            sep=delimiter,
            skiprows=header_line + 1,
            header=None,
            comment="#" if "\n#" in text else None,
            skipinitialspace=True,
            low_memory=False,
            names=range(max(len(headers), _first_row_width(text, header_line, delimiter))),
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise DataError(
            f"{path} is not a regular table ({str(error).strip()}). "
            "Give every row one cell per column."
        ) from error
    if frame.iloc[:, len(headers) :].notna().to_numpy().any():
        raise DataError(
            f"{path} has rows with more cells than its {len(headers)} headers. Name every column, "
            "and separate the cells by semicolons if the numbers have decimal commas."
        )
    frame = frame.iloc[:, : len(headers)].dropna(how="all").reset_index(drop=True)
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        cells = [_read_cell(cell, delimiter != ",") for cell in frame[column]]
        frame[column] = pd.Series(cells, dtype=object).infer_objects()
        if all(isinstance(cell, float | complex) for cell in cells):
            frame[column] = pd.to_numeric(frame[column])
    return frame.set_axis(headers, axis="columns")


def _read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    if "\0" in text:
        raise DataError(f"{path} is not a text file. Save the table as CSV.")
    if not text.strip():
        raise DataError(f"{path} is empty. It needs a header line and a row per measurement.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == _BLANKS:
        return line.split()
    cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_row(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("#")


def _first_row_width(text: str, header_line: int, delimiter: str) -> int:
    rows = filter(_is_row, islice(io.StringIO(text), header_line + 1, None))
    return len(_split(next(rows, ""), delimiter))


def _find_header(text: str, names: Collection[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the headers."""
    lines = list(islice(io.StringIO(text), _LINES_SEARCHED_FOR_HEADER))

    def plausibility(choice: tuple[int, str, list[str]]) -> tuple[bool, int, bool, bool]:
        number, delimiter, headers = choice
        matches = sum(bool(candidate_names(header, names)) for header in headers)
        first_row = next(filter(_is_row, lines[number + 1 :]), "")
        # A title can hold the names too, but it does not line up with the row below it.
        lines_up = len(headers) == len(_split(first_row, delimiter))
        return lines_up and matches > 0, matches, lines_up and len(headers) > 1, bool(headers)

    choices = (
        (number, delimiter, _split(line.lstrip("# "), delimiter))
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
    )
    return max(choices, key=plausibility)


def _read_cell(cell: Any, decimal_comma: bool) -> Any:
    """A number where the text is one; anything else is left for the caller to judge."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if decimal_comma and _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    try:
        return complex(text) if _COMPLEX.fullmatch(text) else float(text or "nan")
    except ValueError:
        return cell
