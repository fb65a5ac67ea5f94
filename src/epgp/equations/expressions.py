"""Known functions as small trees in floating point: their values and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from importlib import import_module
from typing import Any

import numpy as np
from flint import fmpq_mpoly

from epgp.arrays import Array
from epgp.equations import limits
from epgp.equations.inputs import Input
from epgp.equations.shapes import Shape


def _special(name: str) -> Callable[[Any], Any]:
    """SciPy is loaded only if the function is used."""
    return lambda value: getattr(import_module("scipy.special"), name)(value)


FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "exp": np.exp,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "step": lambda value: np.heaviside(value, 1.0),
    "sqrt": np.sqrt,
    "log": np.log,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
}
# These jump or have a kink, and take real arguments only.
ROUGH = ("abs", "sign", "step", "min", "max", "atan2")
DELTA, INPUT, SHAPE = "delta", "input", "shape"
_OPERATIONS: dict[str, Any] = {**FUNCTIONS, "+": np.add, "*": np.multiply, "^": np.power}
_OPERATIONS |= {"real": np.real, "imag": np.imag}


@dataclass(frozen=True)
class Expression:
    """A "number", a "symbol", or one of `+`, `*`, `^` and the functions with its arguments.

    A "delta" has no value, and an "input" is the curve of its `source` at its argument. The `index`
    of either is how often it was differentiated. A "shape" is the signed distance from its `shape`
    or, with the index 1 or 2, the slope of that in one argument.
    """

    kind: str
    arguments: tuple[Expression, ...] = ()
    number: complex = 0.0
    index: int = -1
    source: Input | None = None
    shape: Shape | None = None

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

    @cached_property
    def is_complex(self) -> bool:
        has_complex = any(argument.is_complex for argument in self.arguments)
        return bool(self.number.imag) or (has_complex and self.kind not in ("real", "imag"))

    @property
    def has_delta(self) -> bool:
        return any(part.kind == DELTA for part in self.walk())

    @cached_property
    def inputs(self) -> frozenset[Input]:
        own = [self.source] if self.source else []
        return frozenset(own).union(*(argument.inputs for argument in self.arguments))

    @property
    def knots(self) -> Array:
        """The sorted times of the samples of its inputs. It may jump or have a kink at each."""
        return np.unique(np.concatenate([np.zeros(0), *(own.times for own in self.inputs)]))

    @property
    def creases(self) -> list[Expression]:
        """Expressions whose zeros are the only places, beside the `knots`, where this one may jump
        or have a kink."""
        return [
            total(part.arguments[0], negative(part.arguments[1]))
            if part.kind in ("min", "max")
            else part.arguments[0]
            for part in self.walk()
            if part.kind in (*ROUGH, "sqrt")
        ]

    def jumps_along(self, index: int) -> bool:
        """Whether it may jump as a symbol changes. It does not if a factor vanishes with the
        argument of each step, as in x·sign(x)."""
        steps = (own for own in self.walk() if own.kind in ("step", "sign"))
        return any(
            self._replaced({own: ONE, own.arguments[0]: ZERO})
            != self._replaced({own: ZERO, own.arguments[0]: ZERO})
            for own in steps
            if index in own.symbols
        )

    def _replaced(self, parts: Mapping[Expression, Expression]) -> Expression:
        if self in parts or not self.arguments:
            return parts.get(self, self)
        return self._of([argument._replaced(parts) for argument in self.arguments])

    def walk(self) -> Iterator[Expression]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    def evaluate(self, symbols: Sequence[Any]) -> Any:
        """The value, given a number or an array for each symbol."""
        if not self.arguments:
            return symbols[self.index] if self.kind == "symbol" else self.number
        values = (argument.evaluate(symbols) for argument in self.arguments)
        if self.source:
            return self.source(next(values), self.index)[()]
        if self.shape:
            return self.shape.level(next(values), next(values), self.index)[()]
        operation = _OPERATIONS[self.kind]
        return operation(*values) if len(self.arguments) == 1 else reduce(operation, values)

    def substituted(self, replacements: Mapping[int, Expression]) -> Expression:
        if self.symbols.isdisjoint(replacements):
            return self
        if self.kind == "symbol":
            return replacements[self.index]
        return self._of([argument.substituted(replacements) for argument in self.arguments])

    def rewritten(self, rule: Callable[[Expression], Expression]) -> Expression:
        """The expression with the rule applied to each operation, the innermost first."""
        if not self.arguments:
            return self
        return rule(self._of([argument.rewritten(rule) for argument in self.arguments]))

    def with_inputs(self, inputs: Mapping[str, Input]) -> Expression:
        """The expression with these in place of the inputs of the same names."""
        if not self.inputs:
            return self
        arguments = tuple(argument.with_inputs(inputs) for argument in self.arguments)
        source = self.source and inputs.get(self.source.name, self.source)
        return replace(self, arguments=arguments, source=source)

    def _of(self, arguments: Sequence[Expression]) -> Expression:
        if self.kind in (DELTA, INPUT, SHAPE):
            found = replace(self, arguments=tuple(arguments))
            return found if found.symbols or self.kind == DELTA else number(found.evaluate(()))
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
        if self.kind in ("real", "imag"):
            return apply(self.kind, *changes)
        if self.kind == "abs" and arguments[0].is_complex:
            parts = (product(apply(p, *arguments), apply(p, *changes)) for p in ("real", "imag"))
            return product(total(*parts), reciprocal(self))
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
            case "asin" | "acos":
                root = power(total(ONE, negative(product(inner, inner))), number(-0.5))
                return root if self.kind == "asin" else negative(root)
            case "atan":
                return reciprocal(total(ONE, product(inner, inner)))
            case "atan2":
                square = total(product(inner, inner), product(*others, *others))
                return product(number(1 - 2 * place), others[0], reciprocal(square))
            case "erf" | "erfc":
                peak = (2 if self.kind == "erf" else -2) / math.sqrt(math.pi)
                return product(number(peak), apply("exp", negative(product(inner, inner))))
            case "delta" | "input":
                return replace(self, index=self.index + 1)
            case "shape" if not self.index:
                return replace(self, index=place + 1)
        return ZERO


def number(value: complex) -> Expression:
    return Expression("number", number=complex(value) if value.imag else float(value.real))


def symbol(index: int) -> Expression:
    return Expression("symbol", index=index)


def logged(source: Input, axis: int) -> Expression:
    return Expression(INPUT, (symbol(axis),), index=0, source=source)


def distance_from(shape: Shape, axes: Sequence[int]) -> Expression:
    return Expression(SHAPE, tuple(map(symbol, axes)), index=0, shape=shape)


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
    """The polynomial, with symbol k for its generator k. The last one is the imaginary unit."""
    terms = []
    for exponents, coefficient in polynomial.terms():
        try:
            scale = int(coefficient.p) / int(coefficient.q)
        except OverflowError:
            scale = math.inf if coefficient > 0 else -math.inf
        powers = (power(symbol(k), number(int(e))) for k, e in enumerate(exponents[:-1]) if e)
        turn = (1, 1j, -1, -1j)[exponents[-1] % 4]
        terms.append(product(number(scale * turn), *powers))
    return total(*terms)


def _flattened(kind: str, items: Sequence[Expression]) -> tuple[list[complex], list[Expression]]:
    flat = [part for item in items for part in (item.arguments if item.kind == kind else [item])]
    return [p.number for p in flat if p.kind == "number"], [p for p in flat if p.kind != "number"]


def _joined(
    kind: str, constant: Expression, others: list[Expression], neutral: Expression
) -> Expression:
    parts = others if others and constant == neutral else [constant, *others]
    return parts[0] if len(parts) == 1 else Expression(kind, tuple(parts))
