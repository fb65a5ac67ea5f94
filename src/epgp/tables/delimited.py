"""CSV and its relatives, as spreadsheets and loggers write them."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from epgp.errors import DataError
from epgp.tables import tops
from epgp.tables.cells import tidy
from epgp.tables.text import (
    BLANKS,
    COMMENT,
    DELIMITERS,
    STARTS_WITH_NUMBER,
    as_records,
    read_lines,
    split,
)
from epgp.tables.wanted import Wanted
from epgp.tables.words import is_words, refuse_other_tables, with_units

_ELEMENT = re.compile(r"\s*\d+(?:[\s,]+\d+){2,}\s*|\s*")
# Before version 3.1, pandas reads only 17 digits by default, and counts leading zeros among them.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EVERY_DIGIT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


@dataclass(frozen=True)
class _Top:
    """The layout of a file's top. Rows of units may stand from the line `first` on, and data from
    `start` on."""

    delimiter: str
    headers: list[str]
    first: int
    start: int = 0


def _cells(records: Sequence[str], delimiter: str) -> list[list[str]]:
    """The cells of candidates for the header. A comment mark in front is dropped, and so is a
    closing `|` that the last row lacks."""
    rows = [split(record.lstrip("#%/ "), delimiter) for record in records]
    is_ruled = next((cells for cells in reversed(rows) if cells), [])[-1:] == ["|"]
    return [cells[:-1] if cells[-1:] == ["|"] and not is_ruled else cells for cells in rows]


def _uncommented(records: Sequence[str], delimiter: str) -> list[list[str]]:
    return [[] if COMMENT.match(record) else split(record, delimiter) for record in records]


def _by_names(records: dict[str, list[str]], wanted: Wanted) -> _Top:
    """The header is the row that has most of the names, with the delimiter that makes it so."""
    choices = []
    for rank, (delimiter, lines) in enumerate(records.items()):
        rows, below = _cells(lines, delimiter), [-1] * 2
        for number in reversed(range(len(lines))):
            cells, matches = rows[number], wanted.matches(rows[number])
            # A title can hold the names too, but it does not line up with the rows below it.
            lines_up = len(cells) in below
            merits = lines_up and matches > 0, matches, lines_up and len(cells) > 1, bool(cells)
            choices.append((merits, -number, -rank, delimiter, cells))
            if lines[number].strip() and not COMMENT.match(lines[number]):
                below = [len(cells), below[1] if is_words(cells, below[1]) else len(cells)]
    _, number, _, delimiter, headers = max(choices)
    return _Top(delimiter, headers, 1 - number)


def _by_values(records: dict[str, list[str]], wanted: Wanted) -> _Top | None:
    """The rows of values are found first, and then any header that lines up with them."""
    found = {}
    for delimiter, lines in records.items():
        rows = _uncommented(lines, delimiter)
        data = tops.rows_of_data(rows, wanted)
        found[delimiter] = {n: rows[n] for n in data if rows[n][1:] or delimiter == BLANKS}
    if not (most := max(map(len, found.values()))):
        return None
    delimiter = next(mark for mark, own in found.items() if 2 * len(own) > most)
    start, body = min(found[delimiter]), list(found[delimiter].values())
    above = _cells(records[delimiter], delimiter)[:start]
    if (number := tops.header_above(above, body, wanted, delimiter != BLANKS)) is None:
        return _Top(delimiter, [""] * min(map(len, body)), start)
    return _Top(delimiter, above[number], number + 1, start)


def _by_given_header(records: dict[str, list[str]], header: Sequence[str], path: Path) -> _Top:
    """The user's header goes above the first row of as many values."""
    for number, versions in enumerate(zip(*records.values(), strict=True)):
        for delimiter, record in zip(records, versions, strict=True):
            cells = split(record.rstrip(",;"), delimiter)
            if len(cells) == len(header) and tops.is_data(cells) and not COMMENT.match(record):
                return _Top(delimiter, list(header), number)
    raise DataError(
        f"`header` has {len(header)} names, but no row of {path} has as many cells.", "header"
    )


def _top(lines: Sequence[str], wanted: Wanted, path: Path) -> _Top:
    records = {mark: as_records(lines[: tops.ROWS_SEARCHED], mark) for mark in DELIMITERS}
    top = _by_names(records, wanted)
    rows = _uncommented(records[top.delimiter], top.delimiter)
    above, below = rows[: top.first - 1], rows[top.first :]
    by_numbers = tops.goes_by_numbers(above, top.headers, below, wanted)
    if by_numbers and (own := _by_values(records, wanted)):
        return own
    if not (wanted.header or wanted.matches(top.headers)) and (own := _by_values(records, wanted)):
        # The refusal that follows should list the file's true headers.
        top = own if any(own.headers) else top
    if tops.takes_given_header(top.headers, below, wanted, path):
        return _by_given_header(records, wanted.header, path)
    return top


def _refuse_mesh(lines: Sequence[str], path: Path) -> None:
    """Refuse a file that ends in a mesh's elements: rows of whole numbers that index all the rows
    before them."""
    elements = list(takewhile(_ELEMENT.fullmatch, reversed(lines)))
    if not any(map(str.strip, elements)):
        return
    start = len(lines) - len(elements)
    points = sum(bool(STARTS_WITH_NUMBER.match(line)) for line in lines[:start])
    named = set(re.findall(r"\d+", " ".join(elements))) if points > 3 else set()
    if named and any(named == set(map(str, range(first, first + points))) for first in (0, 1)):
        raise DataError(
            f"{path} lists the elements of a mesh after its {points} points, from line {start + 1} "
            "on. Delete those lines, or export the points alone."
        )


def _starts_with_label(cells: Sequence[str], width: int) -> bool:
    """Whether a full row of data starts with a label such as `#1`."""
    is_full = len(cells) == width and tops.is_data(cells[1:])
    return is_full and bool(re.fullmatch(r"# ?\d+", cells[0]))


def _without_words(lines: list[str], top: _Top, wanted: Wanted) -> list[str]:
    """Blank every line that is no row of data, in place, and return the headers with any units.

    Lines are blanked and not removed, so that the parser's line numbers stay the file's.
    """
    headers, delimiter = top.headers, top.delimiter
    above, later, has_data = [headers], [], False
    lines[: top.first] = [""] * top.first
    # Beyond the columns of the data, a row of units may hold settings.
    sample = _uncommented(lines[top.first + 1 : top.first + tops.ROWS_SEARCHED], delimiter)
    ends = (p + 1 for row in sample if tops.is_data(row) for p, cell in enumerate(row) if cell)
    width = max(ends, default=None)
    # Among rows that start with numbers, `#1` is one of them that was commented out.
    has_labels = not any(map(STARTS_WITH_NUMBER.match, lines))
    for number in range(top.first, len(lines)):
        if not (line := lines[number]).strip() or (has_data and STARTS_WITH_NUMBER.match(line)):
            continue
        cells = split(line, delimiter)
        if not has_data and cells[:width] and is_words(cells[:width], 0):
            cells = cells if is_words(cells, 0) else [*cells[:width], *[""] * len(cells[width:])]
        is_remark = COMMENT.match(line) and (
            has_data or not line.lstrip().startswith("%" + delimiter)
        )
        if has_labels and _starts_with_label(cells, len(headers)):
            is_remark = False
        # Dashes below the header are a rule, or units that are none.
        if is_remark or (not has_data and set("".join(cells)) == {"-"}):
            lines[number] = ""
        elif cells == headers or is_words(cells, len(headers)):
            if not has_data:
                above.append(cells)
            elif wanted.counts_rows and cells not in above:
                continue
            else:
                later.append((number, cells))
            lines[number] = ""
        elif number < top.start and not (len(cells) == len(headers) and tops.is_data(cells)):
            lines[number] = ""
        else:
            has_data |= any(cells)
    refuse_other_tables(above, later, wanted.names)
    return with_units(headers, above[1:], wanted.places(headers))


def _refuse_gaps(records: Sequence[str], data: Sequence[str], path: Path) -> None:
    """In a single column, an empty line could be a missing sample or nothing at all."""
    filled = [number for number, line in enumerate(data) if line.strip()] or [0]
    for number in (n for n in range(filled[0], filled[-1]) if not records[n].strip()):
        raise DataError(
            f"Line {number + 1} of {path} is empty, and the rows are counted to tell the time. "
            "Write nan if a sample is missing there, or else delete the line."
        )


def _parsed(lines: Sequence[str], delimiter: str, headers: list[str], wanted: Wanted) -> Any:
    frame = pd.read_csv(
        io.StringIO("\n".join(lines)),
        sep=delimiter,
        header=None,
        skipinitialspace=True,
        low_memory=False,
        names=range(max(len(headers), len(split(next(filter(str.strip, lines), ""), delimiter)))),
        # A blank before a label keeps pandas from taking `NA` for no label.
        converters={i: " {}".format for i, own in enumerate(headers) if wanted.is_label(own)},
        **_EVERY_DIGIT,
    )
    if len(frame) < sum(map(bool, map(str.strip, lines))):
        raise csv.Error("a quote opens a cell and does not close it")
    return frame


def read_delimited(path: Path, wanted: Wanted) -> pd.DataFrame:
    """Read a text table, finding its header line and delimiter by what is wanted of it."""
    _refuse_mesh(lines := read_lines(path), path)
    try:
        top = _top(lines, wanted, path)
        records, delimiter = as_records(lines, top.delimiter), top.delimiter
        lines = list(records)
        headers = _without_words(lines, top, wanted)
        frame = _parsed(lines, delimiter, headers, wanted)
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
    frame = frame.iloc[:, : len(headers)]
    if wanted.counts_rows and len(headers) == 1:
        _refuse_gaps(records, lines, path)
    # Between blanks, an empty cell would move the later ones into the wrong columns.
    if delimiter == BLANKS and (frame.iloc[:, -1].isna() | frame.iloc[:, -1].eq(" ")).any():
        for line in (line for line in lines if 0 < len(line.split()) < len(headers)):
            raise DataError(
                f"{path} has {len(headers)} columns, but the row {line.strip()!r:.60} has fewer. "
                "Write nan where nothing was measured."
            )
    return tidy(frame, headers, wanted, semicolons=delimiter == ";")
