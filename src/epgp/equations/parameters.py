"""The values of named coefficients, as users give them."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import sympy

from epgp.equations.from_sympy import checked_name
from epgp.equations.inputs import STYLES, Input, Style
from epgp.equations.layers import split_name
from epgp.equations.numbers import exact_value
from epgp.errors import EquationError


@dataclass(frozen=True)
class Unknown:
    """A coefficient to learn from the data.

    `guess` is where the search starts, and `bounds` is the range `(low, high)` that it stays in.
    Both are optional, and a bound may be infinite.
    """

    guess: float | None = None
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.guess is not None:
            object.__setattr__(self, "guess", _checked_guess(self.guess))
        if self.bounds is not None:
            object.__setattr__(self, "bounds", _checked_bounds(self.bounds))
            low, high = self.bounds
            if self.guess is not None and not low <= self.guess <= high:
                raise EquationError(
                    f"The guess {self.guess} is outside the bounds {self.bounds}. "
                    "Move it inside, or widen them."
                )


Coefficient = complex | Fraction | str | Unknown
Coefficients = Mapping[str, Coefficient | Mapping[str, Coefficient]]
Inputs = str | Iterable[object] | Mapping[str, Style | Input | None]


def read_inputs(given: Inputs | None, parameters: Collection[str]) -> dict[str, Input]:
    """The inputs, from names, or from a dict that fixes the style of some."""
    if isinstance(given, str):
        given = given.replace(",", " ").split()
    if not isinstance(given, Mapping):
        names = given if isinstance(given, Iterable) else [given] * (given is not None)
        given = dict.fromkeys(map(checked_name, names))
    found = {}
    for key, style in given.items():
        if (name := checked_name(key)) in (split_name(own)[0] for own in parameters):
            raise EquationError(f"`{name}` is both a parameter and an input. Choose one.")
        if not isinstance(style, Input | None) and not (isinstance(style, str) and style in STYLES):
            raise EquationError(
                f"The input `{name}` has the style {style!r:.40}. Use one of {', '.join(STYLES)}, "
                "or None to let the data choose. Its samples are a column of the data."
            )
        found[name] = style if isinstance(style, Input) else Input(name, style)
    return found


def read_parameters(values: Coefficients) -> dict[str, sympy.Expr | Unknown]:
    """The exact or unknown values, with a name such as `k[x < 0.4]` for the value in each layer."""
    if not isinstance(values, Mapping):
        raise EquationError('Parameters must be a dict from name to value, such as {"c": 340}.')
    named: dict[str, Any] = {}
    for key, value in values.items():
        stem, place = split_name(key) if isinstance(key, str) else (key, "")
        if not isinstance(value, Mapping):
            named[checked_name(stem) + f"[{place}]" * bool(place)] = value
        elif len(value) > 1 and all(isinstance(own, str) and own.strip() for own in value):
            named |= {f"{checked_name(key)}[{text}]": own for text, own in value.items()}
        else:
            raise EquationError(
                f"The layers of `{key}` must be two or more inequalities, each with a value, as in "
                '{"x < 0.4": 1, "x > 0.4": 5}.'
            )
    return {n: v if isinstance(v, Unknown) else exact_value(n, v) for n, v in named.items()}


def _as_float(value: Any) -> float:
    """`value` as a float, or NaN if it is not a real number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _checked_guess(guess: object) -> float:
    if not math.isfinite(value := _as_float(guess)):
        raise EquationError(f"The guess {guess!r:.60} is not usable. Give a finite real number.")
    return value


def _checked_bounds(bounds: object) -> tuple[float, float]:
    ends = []
    if isinstance(bounds, Iterable) and not isinstance(bounds, str):
        ends = [_as_float(end) for end in bounds]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise EquationError(
            f"The bounds {bounds!r:.60} are not usable. Give (low, high) with low < high; "
            "either may be infinite."
        )
    return ends[0], ends[1]
