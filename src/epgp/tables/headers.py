"""Matching a table's headers to the names in the equations."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from epgp.errors import DataError

_UNIT = re.compile(r"(?:\(((?:[^()]|\([^()]*\))*)\)|\[([^\[\]]*)\])$")


def split_unit(header: str) -> tuple[str, str]:
    """`x (m)` as `x` and `m`."""
    header = header.strip()
    found = _UNIT.search(header)
    if not found:
        return header, ""
    return header[: found.start()].strip(), (found[1] or found[2] or "").strip()


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def candidate_names(header: str, names: Collection[str]) -> list[str]:
    """The names that a header may stand for, apart from its unit and letter case."""
    bare = split_unit(header)[0]
    if bare in names:
        return [bare]
    if alike := [name for name in names if _folded(name) == _folded(bare)]:
        return alike
    unknown, _, subscript = bare.partition("_")
    if not subscript:
        return []
    parts = [candidate_names(part, names) for part in (unknown, *subscript)]
    if not all(len(options) == 1 for options in parts):
        return []
    return [f"{parts[0][0]}_{''.join(options[0] for options in parts[1:])}"]


def find_header(wanted: str, headers: Sequence[str]) -> int | None:
    """The place of a header that the user named, with or without its unit."""
    for spellings, target in (
        (list(headers), wanted),
        ([split_unit(header)[0] for header in headers], wanted),
        ([_folded(header) for header in headers], _folded(wanted)),
        ([_folded(split_unit(header)[0]) for header in headers], _folded(wanted)),
    ):
        places = [place for place, spelling in enumerate(spellings) if spelling == target]
        if places[1:]:
            listing = " or ".join(repr(headers[place]) for place in places)
            raise DataError(f"The column {wanted!r} could be {listing}. Give its whole header.")
        if places:
            return places[0]
    return None


def match_headers(
    headers: Sequence[str], names: Collection[str], columns: Mapping[str, str] | None = None
) -> list[str]:
    """Rename headers such as `X (m)` to the name they stand for; leave the others as they are.

    The first claim to a name is that of `columns`, then that of a header in the right case.
    """
    places = ((find_header(header, headers), name) for header, name in (columns or {}).items())
    mapped = {place: name for place, name in places if place is not None}
    claimed = {split_unit(h)[0] for place, h in enumerate(headers) if place not in mapped}
    origins: dict[str, str] = {}
    matched = []
    for place, header in enumerate(headers):
        bare = split_unit(header)[0]
        options = [n for n in candidate_names(header, names) if n == bare or n not in claimed]
        options = [mapped[place]] if place in mapped else _free(options, mapped.values())
        if not options:
            matched.append(f"{header}, replaced" if bare in mapped.values() else header)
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


def _free(names: Sequence[str], taken: Collection[str]) -> list[str]:
    return [name for name in names if name not in taken]
