"""Point sources: the terms of a source that have a `delta`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from epgp.equations import expressions, limits
from epgp.equations.expressions import DELTA, ZERO, Expression
from epgp.equations.formulas import Formula
from epgp.errors import EquationError


@dataclass(frozen=True)
class PointSource:
    """strength·∂^orders δ(x − place) in one `row` of the equations, for the variables `axes`.

    The strength may depend on the other variables. It is scaled as the row is, and so is `unit`
    times what the user wrote.
    """

    row: int
    axes: tuple[int, ...]
    place: tuple[Formula, ...]
    orders: tuple[int, ...]
    strength: Formula
    unit: Formula


def _products(node: Expression, text: str) -> list[list[Expression]]:
    """The factors of each term, multiplied out as far as there are deltas."""
    if node.kind == DELTA or not node.has_delta:
        return [[node]]
    if node.kind not in ("+", "*"):
        raise EquationError(f"In `{text}`, `delta` may only be a factor of a term.")
    parts = [_products(argument, text) for argument in node.arguments]
    if node.kind == "+":
        return [term for part in parts for term in part]
    limits.TERMS.check(math.prod(map(len, parts)))
    terms: list[list[Expression]] = [[]]
    for part in parts:
        terms = [left + right for left in terms for right in part]
    return terms


def _point_source(
    row: int, source: Formula, unit: Expression, factors: list[Expression]
) -> PointSource:
    found, others = {}, [factor for factor in factors if factor.kind != DELTA]
    deltas = [factor for factor in factors if factor.kind == DELTA]
    for delta in deltas:
        (argument,) = delta.arguments
        slope = argument.derivative(axis := min(argument.symbols)).number
        at_zero = argument.substituted({axis: ZERO})
        place = expressions.product(expressions.number(-1 / slope), at_zero)
        found[axis] = replace(source, expression=place), delta.index
        others.append(expressions.number(slope**-delta.index / abs(slope)))
    strength = replace(source, expression=expressions.product(*others))
    if len(found) < len(deltas) or set(strength.axes) & set(found):
        raise EquationError(
            f"In `{source.text}`, a `delta` is multiplied by a function of its own variable. "
            "Write that factor's value at the source instead."
        )
    if len(source.variables) > 1 and source.time in found:
        raise EquationError(
            f"In `{source.text}`, `delta` takes variables of space only. State what happens at "
            "one instant as an initial condition."
        )
    places, orders = zip(*(found[axis] for axis in sorted(found)), strict=True)
    return PointSource(
        row, tuple(sorted(found)), places, orders, strength, replace(source, expression=unit)
    )


def point_sources(row: int, source: Formula, unit: Expression) -> Iterator[PointSource]:
    for factors in _products(source.expression, source.text):
        if any(factor.kind == DELTA for factor in factors):
            yield _point_source(row, source, unit, factors)


def spread_part(source: Formula) -> Formula:
    """The source without its point sources."""
    terms = _products(source.expression, source.text)
    kept = (expressions.product(*own) for own in terms if all(f.kind != DELTA for f in own))
    return (
        replace(source, expression=expressions.total(*kept))
        if source.expression.has_delta
        else source
    )
