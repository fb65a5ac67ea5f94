"""Converting between the units in headers. Pint is loaded only where two of them differ."""

import re
from functools import cache
from typing import Any

import sympy

from epgp.errors import EPGPError
from epgp.labels import DATES, Labels
from epgp.pde import PDE

_POWER_TOWER = re.compile(r"(\^|\*\*)[^A-Za-z]*(\^|\*\*)|\d{3}")
_BARE_POWER = re.compile(r"(?<=[A-Za-z])(-?\d)(?![\dA-Za-z])")
_SPELLINGS = {"deg C": "degC", "° C": "degC", "deg F": "degF", "° F": "degF", "Gs": "gauss"}
# Pint's gauss belongs to another system, in which it cannot be converted to tesla.
_GAUSS = {"G": "1e-4 tesla", "gauss": "1e-4 tesla", "kG": "0.1 tesla", "mG": "1e-7 tesla"}


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


@cache
def _parsed(text: str) -> tuple[float, Any] | None:
    """A factor and a unit, or None for text that names none."""
    text = _SPELLINGS.get(text, text)
    if text in _GAUSS:
        factor, unit = _GAUSS[text].split()
        return float(factor), _registry().parse_units(unit)
    if len(text) > 60 or _POWER_TOWER.search(text):
        return None
    try:
        return 1.0, _registry().parse_units(_BARE_POWER.sub(r"**\1", text))
    except Exception:  # Pint's parser raises a dozen unrelated types.
        return None


def conversion(source: str, target: str) -> tuple[float, float] | None:
    """The factor and the offset that take numbers from one unit to the other, if any do."""
    if source.replace(" ", "") == target.replace(" ", ""):
        return 1.0, 0.0
    old, new = _parsed(source), _parsed(target)
    if old is None or new is None or old[1].dimensionality != new[1].dimensionality:
        return None
    zero, one = (_registry().Quantity(value * old[0], old[1]) for value in (0.0, 1.0))
    try:
        offset, end = (float(point.to(new[1]).magnitude) / new[0] for point in (zero, one))
    except TypeError:  # a temperature and a difference of temperatures
        return None
    return (float(f"{end - offset:.12g}"), offset) if offset else (end, 0.0)


def quantity_unit(pde: PDE, labels: Labels, quantity: str) -> str:
    """The unit in which the model gives a quantity, or nothing if the headers do not tell."""
    if quantity in pde.variables or quantity in pde.unknowns:
        return labels.unit(quantity)
    return dict(labels.units).get(quantity) or derived_unit(pde, dict(labels.units), quantity)


def derived_unit(pde: PDE, units: dict[str, str], quantity: str) -> str:
    """The unit of an expression such as `v_x - u_y`, from those of its names."""
    # A named coefficient has a unit of its own, which nobody has stated.
    if set(re.findall(r"[^\W\d]\w*", quantity)) & set(pde.parameters):
        return ""
    try:
        row = pde.operator(quantity)
    except EPGPError:
        return ""
    found = set()
    for unknown, entry in zip(pde.unknowns, row, strict=True):
        for powers in sympy.Poly(entry, *pde.frequencies).monoms() if entry != 0 else ():
            below: dict[str, int] = {}
            for variable, power in zip(pde.variables, powers, strict=True):
                unit = "s" if units.get(variable) == DATES else units.get(variable, "")
                below[unit] = below.get(unit, 0) + power
            if not units.get(unknown) or below.get(""):
                return ""
            divisors = (_divisor(unit, power) for unit, power in sorted(below.items()) if power)
            found.add(units[unknown] + "".join(divisors))
    return found.pop() if len(found) == 1 else ""


def _divisor(unit: str, power: int) -> str:
    return "/" + (unit if unit.isalpha() else f"({unit})") + f"^{power}" * (power > 1)
