"""Matching a table's headers to the names in the equations."""

import re
from collections.abc import Collection, Sequence

from epgp.errors import DataError

_UNIT = re.compile(r"(\([^()]*\)|\[[^\[\]]*\])$")


def _without_unit(header: str) -> str:
    return _UNIT.sub("", header.strip()).strip()


def candidate_names(header: str, names: Collection[str]) -> list[str]:
    """The names that a header may stand for, apart from its unit and letter case."""
    bare = _without_unit(header)
    unknown, _, subscript = bare.partition("_")
    is_derivative = unknown in names and all(letter in names for letter in subscript)
    if bare in names or is_derivative:
        return [bare]
    return [name for name in names if name.casefold() == bare.casefold()]


def match_headers(headers: Sequence[str], names: Collection[str]) -> list[str]:
    """Rename headers such as `X (m)` to the name they stand for; leave the others as they are.

    A header in the right letter case has the first claim to a name.
    """
    claimed = {_without_unit(header) for header in headers}
    origins: dict[str, str] = {}
    matched = []
    for header in headers:
        bare = _without_unit(header)
        options = [n for n in candidate_names(header, names) if n == bare or n not in claimed]
        if not options:
            matched.append(header)
            continue
        name = options[0]
        if len(options) > 1:
            raise DataError(
                f"The column {header!r} could be {' or '.join(options)}. Give it the exact name."
            )
        if name in origins:
            raise DataError(
                f"The columns {origins[name]!r} and {header!r} both stand for {name}. "
                "Rename or remove one."
            )
        origins[name] = header
        matched.append(name)
    return matched
