"""CSV and its relatives, as spreadsheets and loggers write them."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from epgp.errors import DataError
from epgp.tables.cells import tidy
from epgp.tables.headers import candidate_names

_BLANKS = r"\s+"
_DELIMITERS = ("\t", ";", ",", "|", _BLANKS)
LINES_SEARCHED_FOR_HEADER = 200
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# A spreadsheet's `#N/A` or `#DIV/0!` in the first cell starts a row, not a comment.
_COMMENT = re.compile(r"^[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|%|//|```).*", re.MULTILINE)
_WORD_WITH_UNIT = re.compile(r'"[^"]*"|\S+(?:\s+(?:\([^()]*\)|\[[^\[\]]*\]))?')


def read_delimited(path: Path, names: Collection[str]) -> pd.DataFrame:
    """Read a text table, finding its header line and delimiter by the `names` expected in it."""
    text = _read_text(path)
    try:
        header_line, delimiter, headers = _find_header(text, names)
        # Blank lines stand in for the others, so that the parser's line numbers are the file's.
        rest = "".join(text.split("\n", header_line + 1)[header_line + 1 :])
        rest = _COMMENT.sub("", rest) if any(mark in rest for mark in "#%/`") else rest
        first_row = next(filter(str.strip, io.StringIO(rest)), "")
        frame = pd.read_csv(
            io.StringIO("\n" * (header_line + 1) + rest),
            sep=delimiter,
            header=None,
            skipinitialspace=True,
            low_memory=False,
            names=range(max(len(headers), len(_split(first_row, delimiter)))),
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
    frame = frame.iloc[:, : len(headers)].dropna(how="all")
    if delimiter == _BLANKS:
        _refuse_short_rows(path, rest, len(headers), frame)
    return tidy(frame, headers, names, semicolons=delimiter == ";")


def _read_text(path: Path) -> str:
    decoded = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1.0).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise DataError(f"{path} is not a text file. Save the table as CSV, in UTF-8.")
    if not text.strip():
        raise DataError(f"{path} is empty. It needs a header line and a row per measurement.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _refuse_short_rows(path: Path, rows: str, width: int, frame: pd.DataFrame) -> None:
    """Between blanks, an empty cell would move the later ones into the wrong columns."""
    if frame.iloc[:, -1].isna().any():
        for line in filter(str.strip, io.StringIO(rows)):
            if len(line.split()) < width:
                raise DataError(
                    f"{path} has {width} columns, but the row {line.strip()!r:.60} has fewer. "
                    "Write nan where nothing was measured."
                )


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == _BLANKS:
        return [word.strip('"') for word in _WORD_WITH_UNIT.findall(line)]
    cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_row(line: str) -> bool:
    return bool(line.strip()) and not _COMMENT.match(line)


def _find_header(text: str, names: Collection[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the headers."""
    lines = list(islice(io.StringIO(text), LINES_SEARCHED_FOR_HEADER))

    def plausibility(choice: tuple[int, str, list[str]]) -> tuple[bool, int, bool, bool]:
        number, delimiter, headers = choice
        matches = sum(bool(candidate_names(header, names)) for header in headers)
        first_row = next(filter(_is_row, lines[number + 1 :]), "")
        # A title can hold the names too, but it does not line up with the row below it.
        lines_up = len(headers) == len(_split(first_row, delimiter))
        return lines_up and matches > 0, matches, lines_up and len(headers) > 1, bool(headers)

    choices = (
        (number, delimiter, _split(line.lstrip("#%/ "), delimiter))
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
    )
    return max(choices, key=plausibility)
