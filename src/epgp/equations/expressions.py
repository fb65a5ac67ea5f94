"""Known functions as small trees in floating point: their values and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from flint import fmpq_mpoly

from epgp.equations import limits

FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "exp": np.exp,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "log": np.log,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATIONS: dict[str, Any] = {**FUNCTIONS, "+": np.add, "*": np.multiply, "^": np.power}


@dataclass(frozen=True)
class Expression:
    """A "number", a "symbol", or one of `+`, `*`, `^` and the functions with its arguments."""

    kind: str
    arguments: tuple[Expression, ...] = ()
    number: float = 0.0
    index: int = -1

    def __post_init__(self) -> None:
        limits.FORMULA.check(self.size)

    @cached_property
    def size(self) -> int:
        return 1 + sum(argument.size for argument in self.arguments)

    @cached_property
    def symbols(self) -> frozenset[int]:
        if self.kind == "symbol":
            return frozenset([self.index])
        return frozenset().union(*(argument.symbols for argument in self.arguments))

    @property
    def is_smooth(self) -> bool:
        """Whether it is free of the functions that jump or have kinks."""
        rough = self.kind in ("abs", "sign", "min", "max", "sqrt")
        return not rough and all(argument.is_smooth for argument in self.arguments)

    def evaluate(self, symbols: Sequence[Any]) -> Any:
        """The value, given a number or an array for each symbol."""
        if not self.arguments:
            return symbols[self.index] if self.kind == "symbol" else self.number
        values = (argument.evaluate(symbols) for argument in self.arguments)
        operation = _OPERATIONS[self.kind]
        return operation(*values) if len(self.arguments) == 1 else reduce(operation, values)

    def substituted(self, replacements: Mapping[int, Expression]) -> Expression:
        if self.symbols.isdisjoint(replacements):
            return self
        if self.kind == "symbol":
            return replacements[self.index]
        arguments = [argument.substituted(replacements) for argument in self.arguments]
        if self.kind in ("+", "*"):
            return total(*arguments) if self.kind == "+" else product(*arguments)
        return apply(self.kind, *arguments)

    def derivative(self, index: int) -> Expression:
        if index not in self.symbols:
            return ZERO
        if self.kind == "symbol":
            return ONE
        arguments = self.arguments
        changes = [argument.derivative(index) for argument in arguments]
        if self.kind == "+":
            return total(*changes)
        terms = (product(self._slope(i), c) for i, c in enumerate(changes) if c != ZERO)
        return total(*terms)

    def _slope(self, place: int) -> Expression:
        """The derivative with respect to one argument."""
        inner = self.arguments[place]
        others = self.arguments[:place] + self.arguments[place + 1 :]
        match self.kind:
            case "*":
                return product(*others)
            case "^" if place == 0:
                return product(others[0], power(inner, total(others[0], number(-1))))
            case "^":
                return product(self, apply("log", others[0]))
            case "min" | "max":
                lead = apply("sign", total(inner, negative(others[0])))
                return total(
                    number(0.5), product(number(0.5 if self.kind == "max" else -0.5), lead)
                )
            case "exp":
                return self
            case "sin" | "sinh" | "cosh" | "abs":
                slopes = {"sin": "cos", "sinh": "cosh", "cosh": "sinh", "abs": "sign"}
                return apply(slopes[self.kind], inner)
            case "cos":
                return negative(apply("sin", inner))
            case "tan" | "tanh":
                return total(ONE, product(number(1 if self.kind == "tan" else -1), self, self))
            case "sqrt":
                return product(number(0.5), reciprocal(self))
            case "log":
                return reciprocal(inner)
        return ZERO


def number(value: float) -> Expression:
    return Expression("number", number=float(value))


def symbol(index: int) -> Expression:
    return Expression("symbol", index=index)


ZERO, ONE = number(0), number(1)


def apply(kind: str, *arguments: Expression) -> Expression:
    """An operation on its arguments, carried out at once if they are all numbers."""
    result = Expression(kind, arguments)
    if result.symbols:
        return result
    with np.errstate(all="ignore"):
        return number(result.evaluate(()))


def total(*terms: Expression) -> Expression:
    numbers, others = _flattened("+", terms)
    return _joined("+", number(sum(numbers)), others, ZERO)


def product(*factors: Expression) -> Expression:
    numbers, others = _flattened("*", factors)
    scale = math.prod(numbers)
    return _joined("*", number(scale), others, ONE) if scale else ZERO


def power(base: Expression, exponent: Expression) -> Expression:
    return ONE if exponent == ZERO else base if exponent == ONE else apply("^", base, exponent)


def negative(expression: Expression) -> Expression:
    return product(number(-1), expression)


def reciprocal(expression: Expression) -> Expression:
    return power(expression, number(-1))


def from_polynomial(polynomial: fmpq_mpoly) -> Expression:
    """The polynomial, with symbol i for its generator i."""
    terms = []
    for exponents, coefficient in polynomial.terms():
        try:
            scale = int(coefficient.p) / int(coefficient.q)
        except OverflowError:
            scale = math.inf if coefficient > 0 else -math.inf
        powers = (power(symbol(i), number(int(e))) for i, e in enumerate(exponents) if e)
        terms.append(product(number(scale), *powers))
    return total(*terms)


def _flattened(kind: str, items: Sequence[Expression]) -> tuple[list[float], list[Expression]]:
    flat = [part for item in items for part in (item.arguments if item.kind == kind else [item])]
    return [p.number for p in flat if p.kind == "number"], [p for p in flat if p.kind != "number"]


def _joined(
    kind: str, constant: Expression, others: list[Expression], neutral: Expression
) -> Expression:
    parts = others if others and constant == neutral else [constant, *others]
    return parts[0] if len(parts) == 1 else Expression(kind, tuple(parts))
