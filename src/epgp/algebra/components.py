"""The components of a system, as SymPy objects."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce

import sympy

from epgp.algebra.charts import ExactChart, find_charts
from epgp.algebra.decomposition import decompose, is_embedded
from epgp.algebra.multipliers import Multiplier
from epgp.algebra.symbols import Symbols


@dataclass(frozen=True)
class Component:
    """One characteristic variety V, with its multipliers B(x, z).

    B(x, z) exp(z.x) solves the system for every z in V. On a convex set, such terms from all
    components approximate every smooth solution. V is irreducible over the rationals only:
    s_x^2 + s_y^2 = 0 is one component, made of two complex lines.
    """

    ideal: tuple[sympy.Expr, ...]
    """Polynomials in the frequencies that define V. There are none if V is the whole space."""
    dimension: int
    multipliers: tuple[sympy.ImmutableMatrix, ...]
    """A minimal list of columns, with one entry per unknown. They may degenerate at special z."""
    embedded: bool
    """Whether V lies inside the variety of another component."""
    order: int = field(repr=False)
    """The degree in x at which all multipliers are reached."""
    kernel_dimension: int = field(repr=False)
    """The dimension, at a generic z, of all solutions B(x) exp(z.x) in which B has at most that
    degree and depends on the `dependent` variables only. If V is embedded, this counts solutions
    that belong to larger components too."""
    unexplained: sympy.ImmutableMatrix = field(repr=False)
    """Operators that vanish on the solutions of the components before this one, and keep this
    one's multipliers independent. Components found in the same step share them."""
    dependent: tuple[int, ...] = field(repr=False)
    """The indices of the variables that the multipliers may depend on."""
    symbols: Symbols = field(repr=False)

    @cached_property
    def charts(self) -> tuple[ExactChart, ...]:
        """One chart for each set of variables that can be free. The first has `dependent`."""
        return find_charts(self.ideal, self.dependent, self.symbols)


@lru_cache(maxsize=128)
def find_components(matrix: sympy.ImmutableMatrix, symbols: Symbols) -> tuple[Component, ...]:
    """The components of a matrix of integer polynomials, largest first, for generic parameters."""
    ring = symbols.ring()
    varieties = decompose(ring, symbols.module(matrix), symbols.preference)
    return tuple(
        Component(
            ideal=tuple(symbols.expression(generator) for (generator,) in variety.ideal),
            dimension=len(symbols.variables) - len(variety.dependent),
            multipliers=tuple(
                _column(multiplier, variety.dependent, symbols)
                for multiplier in variety.kernel.multipliers
            ),
            embedded=is_embedded(ring, variety, varieties),
            order=variety.kernel.order,
            kernel_dimension=variety.kernel.dimension,
            unexplained=symbols.matrix(variety.unexplained),
            dependent=tuple(sorted(variety.dependent)),
            symbols=symbols,
        )
        for variety in varieties
    )


def _column(
    multiplier: Multiplier, dependent: tuple[int, ...], symbols: Symbols
) -> sympy.ImmutableMatrix:
    """The sum of c[a] x^a / a!, scaled to have no denominator and no common factor."""
    factorials = {powers: math.prod(map(math.factorial, powers)) for powers in multiplier}
    scale = math.lcm(*factorials.values())
    vectors = {a: [c * (scale // factorials[a]) for c in v] for a, v in multiplier.items()}
    entries = [entry for vector in vectors.values() for entry in vector if not entry.is_zero()]
    content = reduce(lambda left, right: left.gcd(right), entries, entries[0] * 0)
    if entries[0].leading_coefficient() < 0:
        content = -content
    terms = []
    for powers, vector in vectors.items():
        factors = (symbols.variables[j] ** n for j, n in zip(dependent, powers, strict=True))
        monomial = sympy.Mul(*factors)
        terms.append([symbols.expression(entry / content) * monomial for entry in vector])
    return sympy.ImmutableMatrix([sympy.Add(*row) for row in zip(*terms, strict=True)])
