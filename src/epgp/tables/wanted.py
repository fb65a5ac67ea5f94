"""What the readers of files are told about the table that a fit wants."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from epgp.errors import DataError
from epgp.tables.headers import is_expected


def column_name(number: int) -> str:
    """The name of a column that has no header, or that is asked for by its number, from 1."""
    return f"column {number}"


def column_number(name: str) -> int | None:
    """The number of `column 4`."""
    return int(found[1]) if (found := re.fullmatch(r"column ([1-9]\d{0,5})", name)) else None


@dataclass(frozen=True)
class Wanted:
    names: Collection[str]  # the headers to look for
    header: Sequence[str] = ()  # for a table that has none
    numbers: Collection[int] = ()  # of the columns that are asked for by number, from 1
    is_label: Callable[[str], bool] = lambda _: False  # whether a header's cells stay text
    counts_rows: bool = False  # a row's number tells its time, so none may be dropped

    def places(self, headers: Sequence[str]) -> list[int]:
        """The places of the headers that are wanted, from 0."""
        return [
            place
            for place, header in enumerate(headers)
            if place + 1 in self.numbers or is_expected(header, self.names)
        ]

    def header_of_width(self, width: int) -> list[str]:
        """The header for a table with no names of its own."""
        if self.numbers and not self.header:
            return [column_name(place + 1) for place in range(width)]
        if len(self.header) != width:
            raise DataError(
                f"The table has {width} columns with no names, and `header` names "
                f"{len(self.header)}.",
                "header",
            )
        return list(self.header)

    def matches(self, cells: Sequence[str]) -> int:
        """How many of the cells are among the names."""
        return sum(is_expected(cell, self.names) for cell in cells)
