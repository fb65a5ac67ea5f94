"""Linear equations with their variable coefficients frozen at one place. The balance of their terms
then tells the sizes of the learned coefficients, as it does for any exact equation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.equations.expressions import Expression, number, power, product, symbol, total
from epgp.equations.formulas import Formula
from epgp.pde import PDE

# The share of the box at which they are frozen. At its middle, a coefficient is more often zero.
_PLACE = 0.618


def _rational(node: Expression, symbols: Mapping[int, sympy.Symbol]) -> sympy.Expr:
    """A formula in the coefficients as a rational function. Any other function is replaced by its
    linearisation at 0 or, where that is not finite, at 1."""
    if not node.arguments:
        return symbols[node.index] if node.symbols else sympy.Rational(f"{node.number.real:.6g}")
    if node.kind in ("+", "*"):
        parts = (_rational(own, symbols) for own in node.arguments)
        return (sympy.Add if node.kind == "+" else sympy.Mul)(*parts)
    if (
        node.kind == "^"
        and not node.arguments[1].symbols
        and node.arguments[1].number.real % 1 == 0
    ):
        return _rational(node.arguments[0], symbols) ** int(node.arguments[1].number.real)
    for origin in (0, 1):
        fixed = dict.fromkeys(symbols, number(origin))
        jets = [own.substituted(fixed) for own in (node, *map(node.derivative, symbols))]
        if np.isfinite([own.number for own in jets]).all():
            value, *slopes = (_rational(own, symbols) for own in jets)
            return value + sum(
                k * (s - origin) for k, s in zip(slopes, symbols.values(), strict=True)
            )
    return sympy.Integer(1)


def _formula(polynomial: sympy.Expr, symbols: Mapping[int, sympy.Symbol]) -> Expression:
    if not symbols:
        return number(float(polynomial))
    terms = sympy.Poly(polynomial, *symbols.values()).terms()
    return total(
        *(
            product(number(float(size)), *map(power, map(symbol, symbols), map(number, powers)))
            for powers, size in terms
        )
    )


def _rows(pde: PDE, place: Array) -> tuple[sympy.ImmutableMatrix, tuple[Formula, ...]]:
    """The rows of the inexact equations, with their denominators cleared, and their sources."""
    symbols = dict(enumerate(pde.parameter_symbols, len(place)))
    fixed, rows, sources = dict(enumerate(map(number, place))), [], []
    for equation, source in zip(pde.inexact, pde.inexact_sources, strict=True):
        slopes = [sympy.together(_rational(s.substituted(fixed), symbols)) for s in equation.slopes]
        common = sympy.lcm_list([sympy.denom(own) for own in slopes])
        factors = sympy.Matrix([[sympy.cancel(own * common) for own in slopes]])
        rows.append(factors * equation.operator(pde.frequencies, len(pde.unknowns)))
        scaled = product(_formula(common, symbols), source.expression)
        sources.append(replace(source, expression=scaled))
    return sympy.ImmutableMatrix(sympy.Matrix.vstack(*rows)), tuple(sources)


def frozen(pde: PDE, box: Array) -> PDE:
    """The system with constant coefficients in place of those of its inexact equations, which are
    linear."""
    place = box[0] + _PLACE * np.ptp(box, axis=0)
    rows, sources = zip(*(_rows(own, place) for own in pde.layers.values() or [pde]), strict=True)
    return pde.with_exact_rows(rows, sources)
