"""Converting between the units in headers. Pint is loaded only where two of them differ."""

import re
import unicodedata
from functools import cache
from typing import Any

import numpy as np
import sympy

from epgp.equations.combinations import Combination
from epgp.equations.layers import split_name
from epgp.errors import EPGPError
from epgp.labels import DATES, Labels
from epgp.pde import PDE
from epgp.precision import NEGLIGIBLE

_POWER_TOWER = re.compile(r"(\^|\*\*)[^A-Za-z]*(\^|\*\*)|\d{3}")
_BARE_POWER = re.compile(r"(?<=[A-Za-z])(-?\d)(?![\dA-Za-z])")
_TEMPERATURE = re.compile(
    r"(?i)(?:deg(?:rees?)?[ _.]?|°\s?)(c|f)(?:elsius|ahrenheit)?\b|(c)elsius|(f)ahrenheit"
)
_SPELLED_OUT = re.compile(r"\b[A-Z][a-z]{3,}\b")
# Pint takes these for the lengths of typesetting, and an image's pixel has no fixed size.
_NO_UNITS = re.compile(r"(?i)\b(?:px|pix|pixels?|dots?|pts?|points?|mils?)\b")


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry()
    # Pint's own gauss belongs to another system, in which it cannot be converted to tesla.
    registry.define("si_gauss = 1e-4 * tesla")
    return registry


@cache
def _parsed(text: str) -> Any:
    """The unit, or None for text that names none."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    text = _TEMPERATURE.sub(lambda found: f"deg{(found[1] or found[2] or found[3]).upper()}", text)
    text = _SPELLED_OUT.sub(lambda found: found[0].lower(), text)
    text = re.sub(r"\b([kmµμu]?)(?:Gs?|gauss)\b", r"\1si_gauss", text)
    if len(text) > 60 or _POWER_TOWER.search(text) or _NO_UNITS.search(text):
        return None
    try:
        return _registry().parse_units(_BARE_POWER.sub(r"**\1", text))
    except Exception:  # Pint's parser raises a dozen unrelated types.
        return None


def is_unit(text: str) -> bool:
    return bool(text) and _parsed(text) is not None


def conversion(source: str, target: str) -> tuple[float, float] | None:
    """The factor and the offset that take numbers from one unit to the other, or None.

    It is None for logarithmic units such as dBm too, and between angles and plain numbers, as from
    Hz to rad/s: Pint would drop the 2π.
    """
    if source.replace(" ", "") == target.replace(" ", ""):
        return 1.0, 0.0
    old, new = _parsed(source), _parsed(target)
    if old is None or new is None or old.dimensionality != new.dimensionality:
        return None
    try:
        with np.errstate(all="ignore"):
            zero, one, two = _registry().Quantity(np.arange(3.0), old).to(new).magnitude
        is_alike = _registry().get_root_units(old)[1] == _registry().get_root_units(new)[1]
    except (TypeError, ValueError):  # a temperature and a difference of temperatures
        return None
    if not is_alike or not np.isclose(two - one, one - zero, NEGLIGIBLE, 0):
        return None
    return (float(f"{one - zero:.12g}"), float(zero)) if zero else (float(one), 0.0)


def quantity_unit(pde: PDE, labels: Labels, quantity: str) -> str:
    """The unit in which the model gives a quantity, or nothing if the headers do not tell."""
    if quantity in pde.variables or quantity in pde.unknowns:
        return labels.unit(quantity)
    if found := re.fullmatch(r"\s*(abs|norm|real|imag|conj|angle|atan2)\(([^()]*)\)\s*", quantity):
        # A vector has the unit of its components.
        names = (found[2].split(",")[0].strip() + axis for axis in ("", *pde.variables))
        own = next(filter(None, (quantity_unit(pde, labels, name) for name in names)), "")
        return "rad" if found[1] in ("angle", "atan2") else own
    return dict(labels.units).get(quantity) or derived_unit(pde, dict(labels.units), quantity)


def derived_unit(pde: PDE, units: dict[str, str], quantity: str) -> str:
    """The unit of an expression such as `v_x - u_y`, from those of its names."""
    # A named coefficient has a unit of its own, which nobody has stated.
    if set(re.findall(r"[^\W\d]\w*", quantity)) & {split_name(n)[0] for n in pde.parameters}:
        return ""
    try:
        return _unit_of_rows(pde, units, pde.operator(quantity))
    except EPGPError:
        return ""


def combination_unit(pde: PDE, units: dict[str, str], combination: Combination) -> str:
    """The unit of a combination's terms, if no name in its factors has a unit other than an
    angle's."""
    names = (*combination.variables, *combination.columns)
    stated = {units.get(names[place], "") for own in combination.factors for place in own.symbols}
    words = set(re.findall(r"[^\W\d]\w*", combination.root.span.source))
    if words & {split_name(name)[0] for name in pde.parameters} or any(
        unit not in ("", "1") and not conversion(unit, "rad") for unit in stated
    ):
        return ""
    return _unit_of_rows(pde, units, combination.operator)


def _unit_of_rows(pde: PDE, units: dict[str, str], rows: sympy.ImmutableMatrix) -> str:
    found = set()
    for unknown, entry in zip(pde.unknowns * rows.rows, rows, strict=True):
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
