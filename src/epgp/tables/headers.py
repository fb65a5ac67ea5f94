"""Matching a table's headers to the names in the equations."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from epgp.equations.expressions import FUNCTIONS
from epgp.errors import DataError

_UNIT = re.compile(r"(?:\(((?:[^()]|\([^()]*\))*)\)|\[([^\[\]]*)\])$")
_BRACKETS = str.maketrans("（）［］", "()[]")
_AFTER_COMMA = re.compile(r"([^,=(\[]+),\s*([^\s,=]+(?: [CF])?)")
_PLACED = re.compile(r"(.+?)(?:\s+at\s+|\s*@\s*)(\w+\s*=.*)", re.IGNORECASE)
# Brackets after these are a part of a formula, and hold no unit.
_BEFORE_A_FORMULA = re.compile(rf"([-+*/^=]\s*|\b({'|'.join(FUNCTIONS)}))$")


def split_unit(header: str) -> tuple[str, str]:
    """`x (m)` or `x, m` as `x` and `m`. After the second form, brackets hold a remark."""
    header = header.strip().translate(_BRACKETS)
    found = _UNIT.search(header)
    bare = header[: found.start()].strip() if found else header
    if after_comma := _AFTER_COMMA.fullmatch(bare):
        return after_comma[1].strip(), after_comma[2]
    return bare, (found[1] or found[2] or "").strip() if found else ""


def split_place(header: str) -> tuple[str, str]:
    """`T at z=0.1 (K)` as `T (K)` and `z=0.1`."""
    if not (found := _PLACED.fullmatch(header.strip())):
        return header, ""
    unit = _UNIT.search(place := found[2])
    if not unit or _BEFORE_A_FORMULA.search(place[: unit.start()]):
        return found[1], place
    return f"{found[1]} {unit[0]}", place[: unit.start()].strip()


def is_expected(header: str, names: Collection[str]) -> bool:
    """Whether a cell of a file looks like one of the headers that are wanted."""
    return header in names or bool(candidate_names(split_place(header)[0], names))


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
                "Rename or remove one or, if they are sensors, map each to its place: "
                f"'{name} at x=0.1'."
            )
        origins[name] = header
        matched.append(name)
    return matched


def _free(names: Sequence[str], taken: Collection[str]) -> list[str]:
    return [name for name in names if name not in taken]
