"""The top of a file's table: which row is its header, and where its data start."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from epgp.errors import DataError
from epgp.tables.dates import is_timed
from epgp.tables.units import is_unit
from epgp.tables.wanted import Wanted
from epgp.tables.words import EMPTY, is_value

Rows = Sequence[Sequence[str]]

# A header is looked for in so many lines.
ROWS_SEARCHED = 200
# A blank that separates no thousands.
_BETWEEN_NUMBERS = re.compile(r"\s(?!\d{3}(?!\d))")


def is_data(cells: Sequence[str]) -> bool:
    """Whether a row is mostly values, as few headers are."""
    filled = [cell for cell in cells if cell.casefold() not in EMPTY]
    return 2 * sum(map(is_value, filled)) > len(filled)


def _is_one_value(cell: str) -> bool:
    return is_timed(cell) or (is_value(cell) and not _BETWEEN_NUMBERS.search(cell))


def _columns_of_values(rows: Rows) -> list[int]:
    """The columns that hold a value in most of the rows."""
    counts = Counter(place for row in rows for place, cell in enumerate(row) if is_value(cell))
    return [place for place, count in counts.items() if 2 * count > sum(map(any, rows))]


def is_like_data(cells: Sequence[str], below: Rows, wanted: Wanted) -> bool:
    """Whether a row has a value wherever the rows below have, whatever words stand beside them.

    A value that is asked for as a header is none, unless it may be a column's number.
    """
    numbers = [str(number) for number in wanted.numbers if number <= len(cells)]
    own = [cells[place] if place < len(cells) else "" for place in _columns_of_values(below)]
    return bool(own) and all(
        is_value(cell) and (cell in numbers or cell not in wanted.names) for cell in own
    )


def takes_given_header(own: Sequence[str], below: Rows, wanted: Wanted, path: Path) -> bool:
    """Whether the user's header takes the place of a file's `own`, which may be a row of data."""
    header, is_values = wanted.header, is_like_data(own, below, wanted)
    given, found = wanted.matches(header), 0 if is_values else wanted.matches(own)
    if not header and not found and (is_values or is_data(own)):
        names = list(dict.fromkeys(wanted.names))[: len(own)]
        remedy = (
            f"No row has values in the columns {sorted(wanted.numbers)}, counted from 1."
            if wanted.numbers
            else f'Name all its columns in `header`, as in header="{" ".join(names)}", or map '
            f"them by their numbers, as in columns={dict(enumerate(names, 1))}."
        )
        row = " ".join(" ".join(own).split())
        raise DataError(
            f"{path} has no header: `{row:.60}` is a row of data. {remedy}", "header", "columns"
        )
    return bool(header) and (not found or (given > found and len(header) == len(own)))


def goes_by_numbers(above: Rows, own: Sequence[str], below: Rows, wanted: Wanted) -> bool:
    """Whether the wanted numbers count columns, and are not the file's `own` headers."""
    lines_up = any(len(cells) == len(own) or cells[len(own) :] == [""] for cells in below)
    are_headers = lines_up and any(str(number) in own for number in wanted.numbers)
    # No header stands below rows of its own data.
    alike = (cells for cells in (*above, own) if len(cells) == len(own))
    return bool(wanted.numbers and not wanted.header) and (
        not are_headers or any(is_like_data(cells, below, wanted) for cells in alike)
    )


def rows_of_data(rows: Rows, wanted: Wanted) -> list[int]:
    """The rows with values in the columns that are asked for by number, or else mostly values."""

    def has_values(cells: Sequence[str], places: Sequence[int]) -> bool:
        if len(cells) <= max(places, default=0):
            return False
        filled = [cells[place] for place in places if cells[place].casefold() not in EMPTY]
        return bool(filled) and all(map(_is_one_value, filled))

    asked = [number - 1 for number in wanted.numbers]
    found = [
        number
        for number, cells in enumerate(rows)
        if (has_values(cells, asked) if asked else is_data(cells))
    ]
    # A line of settings may have a value in one of those columns, but it lacks the others.
    others = _columns_of_values([rows[number] for number in found])
    return [number for number in found if has_values(rows[number], others)]


def header_above(above: Rows, data: Rows, wanted: Wanted, may_be_wider: bool) -> int | None:
    """Of the rows `above` the data, the one that names their columns, if any lines up with them."""
    width = Counter(map(len, data)).most_common(1)[0][0]
    least = max([*wanted.numbers, *(place + 1 for place in _columns_of_values(data))], default=1)
    fitting = [
        number
        for number, cells in enumerate(above)
        if (len(cells) == width or (may_be_wider and len(cells) >= least))
        and not is_like_data(cells, data, wanted)
    ]

    def merits(number: int) -> tuple[int, ...]:
        cells = above[number]
        asked = [cells[own - 1].strip("()[]") for own in wanted.numbers]
        are_names = all(asked) and not any(map(is_unit, asked))
        fits = wanted.matches(cells), not any(map(is_value, cells)), len(cells) == width
        # Of rows of names the last counts, and of others the first, since units follow names.
        return *fits, are_names, number if are_names else -number

    return max(fitting, key=merits) if fitting[1:] else next(iter(fitting), None)
