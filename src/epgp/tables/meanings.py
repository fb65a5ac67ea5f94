"""What each column of a table stands for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from epgp.errors import DataError, EPGPError
from epgp.pde import PDE
from epgp.tables.headers import candidate_names, find_header, match_headers, split_place, split_unit

_ASSIGNMENT = re.compile(r"(\w+)\s*=\s*(.*?)(?=[,;\s]*(?:\band\s+)?[^\W\d]\w*\s*=|$)")
_VALUE = re.compile(
    r"([-+]?(?:\d+\.?\d*|\.\d+|0,\d+|\d+,\d\d?)(?:[eE][-+]?\d+)?)\s*([^\d\s,.:-].*)?"
)


@dataclass(frozen=True)
class Meaning:
    """A column's `name` in the model, its unit, and the `place` of a sensor that has it to itself:
    some variables, each with a value and its unit."""

    name: str
    unit: str = ""
    place: tuple[tuple[str, float, str], ...] = ()


def is_observed(pde: PDE, name: str) -> bool:
    try:
        pde.operator(name)
    except EPGPError:
        return False
    return True


def _place(pde: PDE, text: str, header: str) -> tuple[tuple[str, float, str], ...]:
    place = []
    for name, value in _ASSIGNMENT.findall(text):
        options = candidate_names(name, pde.variables)
        found = _VALUE.fullmatch(value.replace("−", "-"))
        if len(options) != 1 or not found:
            raise DataError(
                f"Cannot read `{name}={value}` in {header!r}. Give a number to one of "
                f"{', '.join(pde.variables)}, as in 'u at {pde.variables[-1]}=10 cm'.",
                "columns",
            )
        place.append((options[0], float(found[1].replace(",", ".")), found[2] or ""))
    return tuple(place)


def _read(pde: PDE, text: str, names: Sequence[str]) -> Meaning | None:
    """Of a text such as `T`, `T_x (K/m)` or `T at z=0.1`, if it has any."""
    named, place = split_place(text)
    bare, unit = (named, "") if is_observed(pde, named) else split_unit(named)
    if bare not in names and not is_observed(pde, bare):
        if len(options := candidate_names(bare, pde.unknowns) if place else []) != 1:
            return None
        (bare,) = options
    return (
        Meaning(bare, unit, _place(pde, place, text))
        if is_observed(pde, bare)
        else Meaning(bare, unit)
    )


def mapped_meanings(
    pde: PDE, columns: Mapping[str, str], names: Sequence[str]
) -> dict[str, Meaning]:
    meanings = {}
    for header, text in columns.items():
        if (meaning := _read(pde, text, names)) is None:
            raise DataError(
                f"The column {header!r} is mapped to {text!r}, which is no variable, unknown or "
                "expression in them. Put the header first, and then one of "
                f"{', '.join((*pde.variables, *pde.unknowns))}."
            )
        meanings[header] = meaning
    return meanings


def meanings_of(
    pde: PDE, headers: Sequence[str], names: Sequence[str], mapped: Mapping[str, Meaning]
) -> list[Meaning]:
    """For each header. One that means nothing keeps its own text for a name."""
    given = {i: own for h, own in mapped.items() if (i := find_header(h, headers)) is not None}
    written = {i: _read(pde, h, names) for i, h in enumerate(headers) if split_place(h)[1]}
    placed = {i: own for i, own in (written | given).items() if own and own.place}
    plain = [header for i, header in enumerate(headers) if i not in placed]
    renamed = {headers[i]: own.name for i, own in given.items() if not own.place}
    matched, meanings = iter(match_headers(plain, names, renamed)), []
    for i, header in enumerate(headers):
        bare, unit = split_unit(split_place(header)[0])
        meaning = placed.get(i) or Meaning(next(matched))
        if meaning.name == header and unit and is_observed(pde, bare):
            meaning = Meaning(bare)
        # `u(t, x)` lists a function's arguments, not its unit.
        arguments = {part.strip() for part in unit.split(",")} <= set(pde.variables)
        is_call = arguments and header.startswith(f"{bare}(")
        if is_call or meaning.name in (header, split_place(header)[0]):
            unit = ""
        unit = given.get(i, meaning).unit or unit
        meanings.append(replace(meaning, unit="1" if unit == "-" else unit))
    return meanings
