"""Rows of words among the numbers of a file: units, remarks, headings of blocks."""

import re
from collections.abc import Collection, Sequence

from epgp.errors import DataError
from epgp.tables.dates import is_timed
from epgp.tables.headers import is_expected, split_unit
from epgp.tables.units import is_unit

EMPTY = {"", "-", "--", "---", "–", "—", "*", "n/a", "na", "n.a.", "nan", "null", "none", "#n/a"}
_NUMBER = re.compile(
    r"(?i)[(]?[-+−＋－]?(?:[\d.,'’\s]*\d[.,]?(?:[ed][-+]?\d+)?(?:[-+].*[ij])?[ij]?|inf)[)]?"
)
_UNIT_CELL = re.compile(r"[(\[]?(?:1 ?/ ?)?(?:[^\W\d]|[°%℃℉+-]).{0,40}")


def is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or is_timed(cell)


def is_words(cells: Sequence[str], width: int) -> bool:
    """Whether a row has no value, or is a short heading such as `Line 10`."""
    filled = [cell for cell in cells if cell.casefold() not in EMPTY]
    is_heading = 0 < len(filled) <= len(cells) < min(width, 3) and not is_value(filled[0])
    return is_heading or (bool(filled) and not any(map(is_value, filled)))


def with_units(
    headers: Sequence[str], rows: Sequence[Sequence[str]], known: Sequence[int]
) -> list[str]:
    """The headers joined with the row of units among the rows of words below them.

    `known` are the places of the headers that matter.
    """
    rows = [
        [*row, *[""] * len(headers)][: len(headers)] for row in rows if len(row) > len(headers) / 2
    ]
    rows = [row for row in rows if all(_UNIT_CELL.fullmatch(cell) for cell in row if cell)]
    rows = [row for row in rows if any(row[place] for place in known) and row != list(headers)]
    if not rows:
        return list(headers)
    if rows[1:]:
        rows.sort(key=lambda row: -sum(is_unit(row[place].strip("()[]")) for place in known))
    return [
        f"{header} [{unit.strip('()[]')}]"
        if header and unit and not split_unit(header)[1]
        else header
        for header, unit in zip(headers, rows[0], strict=True)
    ]


def refuse_other_tables(
    top: Sequence[Sequence[str]], later: Sequence[tuple[int, Sequence[str]]], names: Collection[str]
) -> None:
    """Refuse `later` rows of words that start a table with other columns. They may repeat those at
    the `top`."""
    top, previous = [[cell for cell in row if cell] for row in top], -2
    for number, cells in later:
        row = [cell.lstrip("# ") for cell in cells if cell]
        is_header = sum(is_expected(cell, names) for cell in row) > 1
        if row not in top and (is_header or (number == previous + 1 and len(row) > 1 and top[1:])):
            raise DataError(
                f"Line {number + 1} ({', '.join(row):.60}) starts a table with other columns or "
                "units. Save each table as a file of its own."
            )
        previous = number if row == top[0] else previous
