"""Singular solutions B(∂)G, where G is the radial solution of a power of a quadric."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy

from epgp.algebra.components import Component, find_components
from epgp.algebra.modules import Module, remainders, scaled, syzygies
from epgp.algebra.symbols import Symbols


@dataclass(frozen=True)
class RadialColumns:
    """A·columns = quadric^power·sources. So the columns give solutions away from the pole."""

    quadric: sympy.Expr
    power: int
    columns: sympy.ImmutableMatrix  # (unknowns, r)
    sources: sympy.ImmutableMatrix  # (equations, r)


def _quadric(component: Component, radial: list[sympy.Symbol]) -> tuple[sympy.Expr, int] | None:
    """With its highest power. In one variable, a simple root is paired with its mirror image."""
    if len(component.ideal) != 1:
        return None
    (generator,) = component.ideal
    degree = sympy.Poly(generator, *radial).total_degree()
    if degree == 1 == len(radial):
        mirrored = generator.subs(radial[0], -radial[0])
        is_own = sympy.expand(mirrored + generator) == 0
        return sympy.expand(generator * mirrored), component.order // (1 + is_own) + 1
    return (generator, component.order + 1) if degree == 2 else None


def _levels(
    matrix: sympy.ImmutableMatrix, symbols: Symbols, quadric: sympy.Expr, most: int
) -> Iterator[RadialColumns]:
    """For each power, the generators that follow neither from each other nor from lower powers."""
    ring, factor = symbols.ring(), symbols.polynomial(quadric)
    lower: Module = ring.identity(matrix.cols)
    for power in range(1, most + 1):
        multiples = [scaled(factor**power, unit) for unit in ring.identity(matrix.rows)]
        found = syzygies(ring, symbols.module(matrix.T), multiples)
        found.sort(key=lambda column: max(entry.total_degree() for entry in column))
        lower, kept = [scaled(factor, column) for column in lower], found
        for column in found[::-1]:
            others = [other for other in kept if other is not column]
            kept = kept if remainders(ring, [column], others + lower) else others
        lower += kept
        if kept:
            columns = symbols.matrix(kept).T
            sources = (matrix * columns).applyfunc(lambda e, m=power: sympy.cancel(e / quadric**m))
            yield RadialColumns(quadric, power, columns, sources)


@lru_cache(maxsize=128)
def find_radial_columns(
    matrix: sympy.ImmutableMatrix, symbols: Symbols, axes: tuple[int, ...]
) -> tuple[tuple[RadialColumns, ...], tuple[Component, ...]]:
    """The radial columns of the varieties that are quadrics in the frequencies `axes`, and the
    other varieties.

    The imaginary unit is carried as a generic parameter, so that a complex quadric stays one.
    """
    unit = sympy.Symbol("√-1")
    if matrix.has(sympy.I):
        symbols = replace(symbols, parameters=(*symbols.parameters, unit))
        matrix = matrix.subs(sympy.I, unit)
    radial = [symbols.frequencies[axis] for axis in axes]
    found, others = list[RadialColumns](), list[Component]()
    for component in find_components(matrix, symbols):
        if (quadric := _quadric(component, radial)) is None:
            others.append(component)
        else:
            found += _levels(matrix, symbols, *quadric)

    def settled(own: RadialColumns) -> RadialColumns:
        parts = (own.quadric, own.columns, own.sources)
        quadric, columns, sources = (part.subs(unit, sympy.I).expand() for part in parts)
        return RadialColumns(quadric, own.power, columns, sources)

    return tuple(map(settled, found)), tuple(others)
