"""CSV and its relatives, as spreadsheets and loggers write them."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from charset_normalizer import from_bytes

from epgp.errors import DataError, LimitError
from epgp.tables.cells import tidy
from epgp.tables.headers import is_expected
from epgp.tables.words import EMPTY, is_value, is_words, refuse_other_tables, with_units

_BLANKS = r"\s+"
_DELIMITERS = ("\t", ";", ",", "|", _BLANKS)
LINES_SEARCHED_FOR_HEADER = 200
MOST_BYTES = 1 << 30
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# A spreadsheet's `#N/A` or `#DIV/0!` in the first cell starts a row, not a comment.
_COMMENT = re.compile(r"[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|%|/|```)")
_STARTS_WITH_NUMBER = re.compile(r"""[\s"',;|]*[-+]?\.?\d""")
_WORD_WITH_UNIT = re.compile(r'"[^"]*"|\S+(?:\s+(?:\([^()]*\)|\[[^\[\]]*\]))?')


def _only_member(path: Path) -> Any:
    archive = zipfile.ZipFile(path)
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
    if len(names) != 1:
        raise DataError(f"{path} holds {len(names)} files. Unpack it, and pass the tables.")
    return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def _read_lines(path: Path) -> list[str]:
    opener = OPENERS.get(path.suffix.lower())
    with opener(path) if opener else path.open("rb") as stream:
        content = stream.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise LimitError(f"{path} has more than {MOST_BYTES >> 20} MB of text. Save it as Parquet.")
    decoded = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise DataError(f"{path} is not a text file. Save the table as CSV, in UTF-8.")
    if not text.strip():
        raise DataError(f"{path} is empty. It needs a header line and a row per measurement.")
    return re.split(r"\r\n|[\r\n]", text.lstrip("\ufeff").rstrip("\x1a"))


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == _BLANKS:
        return [word.strip('"') for word in _WORD_WITH_UNIT.findall(line)]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def split_header(text: str) -> list[str]:
    """Names as the user types them: between commas or semicolons, or else between blanks."""
    return _split(text, next((mark for mark in ";," if mark in text), _BLANKS))


def is_data(cells: Sequence[str]) -> bool:
    """Whether a row is mostly values, as no header is."""
    filled = [cell for cell in cells if cell.casefold() not in EMPTY]
    return 2 * sum(map(is_value, filled)) > len(filled)


def _find_header(lines: Sequence[str], names: Collection[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the headers."""
    choices = []
    for delimiter in _DELIMITERS:
        rows, below = [_split(line.lstrip("#%/ "), delimiter) for line in lines], [-1] * 2
        for number in reversed(range(len(lines))):
            cells, matches = rows[number], sum(is_expected(cell, names) for cell in rows[number])
            # A title can hold the names too, but it does not line up with the rows below it.
            lines_up = len(cells) in below
            merits = lines_up and matches > 0, matches, lines_up and len(cells) > 1, bool(cells)
            choices.append((merits, -number, -_DELIMITERS.index(delimiter), delimiter, cells))
            if lines[number].strip() and not _COMMENT.match(lines[number]):
                below = [len(cells), below[1] if is_words(cells, below[1]) else len(cells)]
    _, number, _, delimiter, headers = max(choices)
    return -number, delimiter, headers


def _below_nothing(
    path: Path, lines: Sequence[str], header: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Likewise for the user's `header`, which goes above the first row of as many values."""
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = _split(line.rstrip(",;"), delimiter)
            if len(cells) == len(header) and is_data(cells) and not _COMMENT.match(line):
                return number - 1, delimiter, list(header)
    raise DataError(
        f"`header` has {len(header)} names, but no row of {path} has as many cells.", "header"
    )


def prefers(header: Sequence[str], own: Sequence[str], names: Collection[str], path: Path) -> bool:
    """Whether the user's `header` takes the place of a file's `own`, which may be a row of data."""
    given, found = (sum(is_expected(cell, names) for cell in row) for row in (header, own))
    if not header and not found and is_data(own):
        raise DataError(
            f"{path} has no header: it starts with {' '.join(own):.50}. Name its columns in "
            f'`header`, as in header="{" ".join(list(dict.fromkeys(names))[: len(own)])}".',
            "header",
        )
    return bool(header) and (not found or (given > found and len(header) == len(own)))


def _without_words(
    lines: list[str], start: int, delimiter: str, headers: list[str], names: Collection[str]
) -> list[str]:
    """Blanks all that is no row of data, so that the parser's line numbers stay the file's.

    It returns the headers with any row of units.
    """
    top, later, has_data = [headers], [], False
    lines[:start] = [""] * start
    for number in range(start, len(lines)):
        if not (line := lines[number]).strip() or (has_data and _STARTS_WITH_NUMBER.match(line)):
            continue
        cells = _split(line, delimiter)
        if _COMMENT.match(line) and (has_data or not line.lstrip().startswith("%" + delimiter)):
            lines[number] = ""
        elif cells == headers or is_words(cells, len(headers)):
            lines[number] = ""
            if has_data:
                later.append((number, cells))
            else:
                top.append(cells)
        else:
            has_data |= any(cells)
    refuse_other_tables(top, later, names)
    return with_units(headers, top[1:], names)


def read_delimited(path: Path, names: Collection[str], header: Sequence[str] = ()) -> pd.DataFrame:
    """Read a text table, finding its header line and delimiter by the `names` expected in it."""
    lines = _read_lines(path)
    try:
        number, delimiter, headers = _find_header(first := lines[:LINES_SEARCHED_FOR_HEADER], names)
        if prefers(header, headers, names, path):
            number, delimiter, headers = _below_nothing(path, first, header)
        headers = _without_words(lines, number + 1, delimiter, headers, names)
        width = max(len(headers), len(_split(next(filter(str.strip, lines), ""), delimiter)))
        frame = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=delimiter,
            header=None,
            skipinitialspace=True,
            low_memory=False,
            names=range(width),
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
    # Between blanks, an empty cell would move the later ones into the wrong columns.
    if delimiter == _BLANKS and frame.iloc[:, -1].isna().any():
        for line in (line for line in lines if 0 < len(line.split()) < len(headers)):
            raise DataError(
                f"{path} has {len(headers)} columns, but the row {line.strip()!r:.60} has fewer. "
                "Write nan where nothing was measured."
            )
    return tidy(frame, headers, names, semicolons=delimiter == ";")
