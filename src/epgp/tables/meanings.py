"""What each column of a table stands for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from epgp.equations.combinations import Combination
from epgp.errors import DataError, EPGPError
from epgp.labels import Labels
from epgp.pde import PDE
from epgp.tables.headers import candidate_names, find_header, match_headers, split_place, split_unit
from epgp.tables.wanted import column_number

_ASSIGNMENT = re.compile(r"(\w+)\s*=\s*(.*?)(?=[,;\s]*(?:\band\s+)?[^\W\d]\w*\s*=|$)")
_WITH_UNIT = re.compile(r"(.*[\w)])\s+([^\W\d]\S*)")
_VALUE = re.compile(
    r"([-+]?(?:\d+\.?\d*|\.\d+|0,\d+|\d+,\d\d?)(?:[eE][-+]?\d+)?)\s*([^\d\s,.:-].*)?"
)


@dataclass(frozen=True)
class Meaning:
    """A column's `name` in the model, and its `unit`.

    A column of one sensor has that sensor's `place`: a (variable, value, unit) for some variables,
    where a value that is text is a formula of learned coefficients. `combination` is what the
    column measures, if its factors change from row to row.
    """

    name: str
    unit: str = ""
    place: tuple[tuple[str, float | str, str], ...] = ()
    combination: Combination | None = None

    def is_measured(self, pde: PDE) -> bool:
        return self.combination is not None or is_observed(pde, self.name)


def is_observed(pde: PDE, name: str) -> bool:
    try:
        pde.operator(name)
    except EPGPError:
        return False
    return True


def _combination(pde: PDE, text: str) -> Combination | None:
    try:
        return None if is_observed(pde, text) else pde.combination(text)
    except EPGPError:
        return None


def _coordinate(pde: PDE, text: str) -> tuple[float | str, str] | None:
    """A number or a formula of the coefficients, and its unit."""
    found = _VALUE.fullmatch(text)
    if found and not (
        found[2]
        and (found[2][0] in "+*/^" or text == found[1] + found[2] and found[2] in pde.learned)
    ):
        return float(found[1].replace(",", ".")), found[2] or ""
    text, unit = parts.groups() if (parts := _WITH_UNIT.fullmatch(text)) else (text, "")
    try:
        formula = pde.formula(text)
    except EPGPError:
        return None
    size, symbols = len(pde.variables), formula.expression.symbols
    if formula.expression.is_complex or not symbols <= set(range(size, size + len(pde.learned))):
        return None
    return text if symbols else formula.expression.number.real, unit


def _place(
    pde: PDE, names: Sequence[str], text: str, header: str
) -> tuple[tuple[str, float | str, str], ...]:
    place = []
    for name, value in _ASSIGNMENT.findall(text):
        options = candidate_names(name, names)
        found = _coordinate(pde, value.replace("−", "-"))
        if (
            len(options) != 1
            or not found
            or (isinstance(found[0], str) and options[0] not in pde.variables)
        ):
            raise DataError(
                f"Cannot read `{name}={value}` in {header!r}. Give a number, or a formula of the "
                "`parameters`, to one of "
                f"{', '.join(names)}, as in 'u at {names[-1]}=10 cm'.",
                "columns",
            )
        place.append((options[0], *found))
    return tuple(place)


def _read(pde: PDE, text: str, names: Sequence[str]) -> Meaning | None:
    """The meaning of a text such as `T`, `T_x (K/m)` or `T at z=0.1`, if it has any."""
    named, place = split_place(text)
    is_whole = is_observed(pde, named) or _combination(pde, named)
    bare, unit = (named, "") if is_whole else split_unit(named)
    if bare not in names and (own := _combination(pde, bare)):
        return Meaning(bare, unit, _place(pde, (*pde.variables, *own.columns), place, text), own)
    if bare not in names and not is_observed(pde, bare):
        if len(options := candidate_names(bare, pde.unknowns) if place else []) != 1:
            return None
        (bare,) = options
    return (
        Meaning(bare, unit, _place(pde, pde.variables, place, text))
        if is_observed(pde, bare)
        else Meaning(bare, unit)
    )


def _combined(pde: PDE, columns: Mapping[str, str]) -> dict[str, Meaning]:
    """The columns that measure combinations. Each goes by its header, unless that is a number, one
    sensor's, or a name of the model; it then goes by its expression."""
    meanings = {}
    for header, text in columns.items():
        if (own := _read(pde, text, ())) and own.combination:
            name = split_unit(header)[0]
            is_taken = name in (*pde.variables, *pde.parameters, *own.combination.columns)
            is_taken |= is_observed(pde, name) or name.isdecimal() or bool(column_number(name))
            meanings[header] = (
                own if is_taken or own.place or header == text else replace(own, name=name)
            )
    return meanings


def combinations(pde: PDE, labels: Labels) -> dict[str, Combination]:
    """By name, the columns of a fit whose factors change from row to row."""
    meanings = _combined(pde, dict(labels.columns)).values()
    return {own.name: own.combination for own in meanings if own.combination}


def factor_columns(pde: PDE, columns: Mapping[str, str]) -> list[str]:
    """The columns that the factors of combinations use."""
    found = (own.combination for own in _combined(pde, columns).values())
    return list(dict.fromkeys(name for own in found if own for name in own.columns))


def self_described(pde: PDE, headers: Sequence[str]) -> dict[str, str]:
    """The headers such as `x*u_x` that are combinations, with all their columns at hand."""
    present = {split_unit(header)[0] for header in headers}
    return {
        header: header
        for header, own in _combined(pde, {h: h for h in headers if "*" in h or "dot" in h}).items()
        if own.combination and set(own.combination.columns) <= present | {p[0] for p in own.place}
    }


def mapped_meanings(
    pde: PDE, columns: Mapping[str, str], names: Sequence[str]
) -> dict[str, Meaning]:
    meanings, combined = {}, _combined(pde, columns)
    for header, text in columns.items():
        if (meaning := combined.get(header) or _read(pde, text, names)) is None:
            if "*" in text:
                pde.combination(split_place(text)[0])  # Its refusal says what is wrong.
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
    """A meaning for each header. One that means nothing keeps its own text for a name."""
    given = {i: own for h, own in mapped.items() if (i := find_header(h, headers)) is not None}
    written = {i: _read(pde, h, names) for i, h in enumerate(headers) if split_place(h)[1]}
    written = {i: own for i, own in written.items() if own and not own.combination}
    placed = {i: own for i, own in (written | given).items() if own and own.place}
    placed |= {i: own for i, own in given.items() if own.combination}
    plain = [header for i, header in enumerate(headers) if i not in placed]
    renamed = {headers[i]: own.name for i, own in given.items() if i not in placed}
    matched, meanings = iter(match_headers(plain, names, renamed)), []
    for i, header in enumerate(headers):
        bare, unit = split_unit(split_place(header)[0])
        meaning = placed.get(i) or Meaning(next(matched))
        if meaning.combination:
            own = "" if header.startswith(meaning.combination.root.span.source) else unit
            meanings.append(replace(meaning, unit=meaning.unit or own))
            continue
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
