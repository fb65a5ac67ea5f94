"""Singular solutions B(∂)G, where G is the radial solution of a power of a quadric."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy

from epgp.algebra.components import Component, find_components
from epgp.algebra.modules import Module, remainders, scaled, syzygies
from epgp.algebra.symbols import Symbols

ROOT = sympy.Symbol("root of F")


@dataclass(frozen=True)
class RadialColumns:
    """A·columns = quadric^power·sources. So the columns give solutions away from the pole.

    With the coefficients of a `polynomial`, highest first, that holds where `ROOT` is any root.
    """

    quadric: sympy.Expr
    power: int
    columns: sympy.ImmutableMatrix  # (unknowns, r)
    sources: sympy.ImmutableMatrix  # (equations, r)
    polynomial: tuple[sympy.Expr, ...] = ()


def _quadric(component: Component, radial: list[sympy.Symbol]) -> tuple[sympy.Expr, int] | None:
    """The component's quadric, with its highest power. In one variable, a simple root is paired
    with its mirror image."""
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


def _split(
    matrix: sympy.ImmutableMatrix,
    symbols: Symbols,
    component: Component,
    radial: list[sympy.Symbol],
) -> list[RadialColumns]:
    """A variety F(q) = 0, such as Δ² = λ, is the quadrics q = ROOT, which are no exact factors."""
    if len(component.ideal) != 1 or component.order or len(radial) < 2:
        return []
    left = whole = sympy.Poly(component.ideal[0], *symbols.frequencies).to_field()
    top = {powers: own for powers, own in whole.terms() if sum(powers) == whole.total_degree()}
    quadric, coefficients = sympy.Poly(top, *whole.gens).sqf_part(), list[sympy.Expr]()
    if quadric.total_degree() != 2 or quadric.as_expr().has(*set(whole.gens) - set(radial)):
        return []
    while not left.is_zero:
        left, remainder = left.div(quadric)
        if remainder.total_degree():
            return []
        coefficients.insert(0, remainder.as_expr())
    # Horner's rule gives F(q)/(q − ROOT).
    leads = [
        sympy.Poly(coefficients[: k + 1], ROOT).as_expr() for k in range(len(coefficients) - 1)
    ]
    cofactor = sum(own * quadric.as_expr() ** k for k, own in enumerate(leads[::-1]))
    return [
        RadialColumns(
            quadric.as_expr() - ROOT, 1, own.columns, own.sources * cofactor, (*coefficients,)
        )
        for own in _levels(matrix, symbols, component.ideal[0], 1)
    ]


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
        if quadric := _quadric(component, radial):
            found += _levels(matrix, symbols, *quadric)
        elif split := _split(matrix, symbols, component, radial):
            found += split
        else:
            others.append(component)

    def settled(own: RadialColumns) -> RadialColumns:
        parts = (own.quadric, own.columns, own.sources)
        quadric, columns, sources = (part.subs(unit, sympy.I).expand() for part in parts)
        polynomial = tuple(part.subs(unit, sympy.I) for part in own.polynomial)
        return RadialColumns(quadric, own.power, columns, sources, polynomial)

    return tuple(map(settled, found)), tuple(others)
