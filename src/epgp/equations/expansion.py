"""Writing an expression as a sum of polynomials times exponentials, where it is one."""

import cmath
from collections.abc import Sequence
from operator import add

import numpy as np

from epgp.arrays import Array
from epgp.equations.expressions import Expression

Frequency = tuple[complex, ...]
Exponents = tuple[int, ...]
ExponentialTerms = dict[Frequency, dict[Exponents, complex]]
_Terms = dict[tuple[Frequency, Exponents], complex]

# Past these limits a formula is approximated, and not expanded into exponential polynomials.
_MAX_PRODUCTS = 50_000
_MAX_POWER = 64
_MAX_FREQUENCIES = 16
# Each function of a as a sum of weight·exp(rate·a).
_EXPONENTIALS: dict[str, list[tuple[complex, complex]]] = {
    "exp": [(1, 1)],
    "cos": [(0.5, 1j), (0.5, -1j)],
    "sin": [(-0.5j, 1j), (0.5j, -1j)],
    "cosh": [(0.5, 1), (0.5, -1)],
    "sinh": [(0.5, 1), (-0.5, -1)],
}


class _NoExpansion(Exception):
    """The expression is of another kind, or its expansion is too long."""


def expand(
    expression: Expression, centre: Array, scale: Array, values: Sequence[float]
) -> ExponentialTerms | None:
    """The terms in the coordinates (x − centre)/scale. Later symbols take the `values`."""
    try:
        with np.errstate(all="ignore"):
            terms = _Expander(centre, scale, values).terms(expression)
    except (_NoExpansion, OverflowError, ValueError, ZeroDivisionError):
        return None
    grouped: ExponentialTerms = {}
    for (frequency, exponents), coefficient in terms.items():
        if not all(map(cmath.isfinite, (coefficient, *frequency))):
            return None
        if coefficient:
            grouped.setdefault(frequency, {})[exponents] = coefficient
    return grouped


class _Expander:
    def __init__(self, centre: Array, scale: Array, values: Sequence[float]) -> None:
        self.symbols = [float(value) for value in (*centre, *values)]
        self.scale = scale
        self.axes = range(len(centre))
        self.constant = ((0j,) * len(centre), (0,) * len(centre))
        self.products = 0

    def terms(self, node: Expression) -> _Terms:
        if node.symbols.isdisjoint(self.axes):
            return {self.constant: complex(node.evaluate(self.symbols))}
        if node.kind == "symbol":
            linear = (self.constant[0], tuple(int(axis == node.index) for axis in self.axes))
            centre, scale = self.symbols[node.index], self.scale[node.index]
            return {self.constant: complex(centre), linear: complex(scale)}
        if node.kind == "+":
            return _sum([self.terms(argument) for argument in node.arguments])
        if node.kind == "*":
            return self.product([self.terms(argument) for argument in node.arguments])
        if node.kind == "^":
            return self.power(*node.arguments)
        if node.kind in ("real", "imag"):
            half = 0.5 if node.kind == "real" else -0.5j
            own = {key: half * value for key, value in self.terms(node.arguments[0]).items()}
            mirrored = {(tuple(np.conj(z).tolist()), p): v.conjugate() for (z, p), v in own.items()}
            return _sum([own, mirrored])
        if node.kind not in _EXPONENTIALS:
            raise _NoExpansion
        inner = self.terms(node.arguments[0])
        return _sum([self.exponential(inner, *pair) for pair in _EXPONENTIALS[node.kind]])

    def product(self, factors: Sequence[_Terms]) -> _Terms:
        result: _Terms = {self.constant: 1 + 0j}
        for factor in factors:
            self.products += len(result) * len(factor)
            if self.products > _MAX_PRODUCTS:
                raise _NoExpansion
            result = _sum(
                [
                    {(tuple(map(add, z, w)), tuple(map(add, p, q))): a * b}
                    for (z, p), a in result.items()
                    for (w, q), b in factor.items()
                ]
            )
        return result

    def power(self, base: Expression, exponent: Expression) -> _Terms:
        if base.symbols.isdisjoint(self.axes):
            rate = np.log(base.evaluate(self.symbols))
            return self.exponential(self.terms(exponent), 1, complex(rate))
        if not exponent.symbols.isdisjoint(self.axes):
            raise _NoExpansion
        if exponent.is_complex:
            raise _NoExpansion
        count, terms = float(exponent.evaluate(self.symbols)), self.terms(base)
        if count.is_integer() and 0 <= count <= _MAX_POWER:
            return self.product([terms] * int(count))
        if len(terms) == 1:
            [((frequency, exponents), coefficient)] = terms.items()
            if not any(exponents) and (count.is_integer() or coefficient.real > 0):
                return {(tuple(count * z for z in frequency), exponents): coefficient**count}
        raise _NoExpansion

    def exponential(self, argument: _Terms, weight: complex, rate: complex) -> _Terms:
        """weight·exp(rate·argument), for an argument of degree one."""
        frequency = list(self.constant[0])
        for (inner, exponents), coefficient in argument.items():
            if any(inner) or sum(exponents) > 1:
                raise _NoExpansion
            if any(exponents):
                frequency[exponents.index(1)] += rate * coefficient
        size = weight * cmath.exp(rate * argument.get(self.constant, 0))
        return {(tuple(frequency), self.constant[1]): size}


def _sum(parts: Sequence[_Terms]) -> _Terms:
    result: _Terms = {}
    for part in parts:
        for key, coefficient in part.items():
            result[key] = result.get(key, 0) + coefficient
    return {key: coefficient for key, coefficient in result.items() if coefficient}


def frequencies(node: Expression, dimension: int, values: Array) -> Array:
    """The frequencies (batch, count, d) of an expression's terms, for rows of later symbols'
    `values`. A factor that is no exponential counts as a constant."""
    constant = np.zeros((len(values), 1, dimension), dtype=complex)
    if min(node.symbols, default=dimension) >= dimension or node.kind == "symbol":
        return constant
    if node.kind in _EXPONENTIALS:
        slopes = [node.arguments[0].derivative(axis) for axis in range(dimension)]
        if any(min(slope.symbols, default=dimension) < dimension for slope in slopes):
            return constant
        symbols = [*[0.0] * dimension, *values.T]
        for axis, slope in enumerate(slopes):
            constant[:, 0, axis] = slope.evaluate(symbols)
        return np.concatenate([rate * constant for _, rate in _EXPONENTIALS[node.kind]], axis=1)
    parts = [frequencies(argument, dimension, values) for argument in node.arguments]
    if node.kind == "+":
        return np.concatenate(parts, axis=1)[:, :_MAX_FREQUENCIES]
    if node.kind == "^" and node.arguments[1].number in (2, 3, 4):
        parts = parts[:1] * int(node.arguments[1].number.real)
    elif node.kind != "*":
        return constant
    for part in parts:
        sums = constant[:, :, None] + part[:, None]
        constant = sums.reshape(len(values), -1, dimension)[:, :_MAX_FREQUENCIES]
    return constant
