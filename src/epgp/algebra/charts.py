"""Charts: the ways to describe a variety by solving for some frequencies given the others."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import sympy

from epgp.algebra.modules import Module
from epgp.algebra.primes import Prime, associated_primes
from epgp.algebra.ring import Ring
from epgp.algebra.symbols import Symbols


@dataclass(frozen=True)
class ExactChart:
    """A variety as a many-valued function of its free frequencies.

    To get points, choose the frequencies `free` at will and take each of the `branches` roots
    of `minimal_polynomial` in `root`. The frequency `dependent[i]` is then the ratio of the two
    polynomials `coordinates[i]`. This holds for generic choices: at special ones, roots collide
    or a denominator vanishes.
    """

    free: tuple[int, ...]
    dependent: tuple[int, ...]
    branches: int
    root: sympy.Symbol
    minimal_polynomial: sympy.Expr
    coordinates: tuple[tuple[sympy.Expr, sympy.Expr], ...]


def find_charts(
    ideal: Sequence[sympy.Expr], first: tuple[int, ...], symbols: Symbols
) -> tuple[ExactChart, ...]:
    """Every chart of a prime ideal, starting with the one whose dependent variables are `first`."""
    ring = symbols.ring()
    generators = [[symbols.polynomial(generator)] for generator in ideal]
    indices = range(len(symbols.variables))
    charts = []
    for dependent in dict.fromkeys([first, *itertools.combinations(indices, len(first))]):
        if prime := _shape(ring.localised(dependent), generators):
            charts.append(
                ExactChart(
                    free=tuple(j for j in indices if j not in dependent),
                    dependent=dependent,
                    branches=prime.branches,
                    root=symbols.root,
                    minimal_polynomial=symbols.expression(prime.minimal_polynomial),
                    coordinates=tuple(
                        (symbols.expression(numerator), symbols.expression(denominator))
                        for numerator, denominator in prime.coordinates
                    ),
                )
            )
    return tuple(charts)


def _shape(local: Ring, ideal: Module) -> Prime | None:
    """The prime over the free variables, or None if it ties them to each other."""
    if len(local.main) != 1:
        return next(iter(associated_primes(local, ideal, 1)), None)
    # A hypersurface has one irreducible equation, which is its own minimal polynomial.
    ((equation,),), (index,) = ideal, local.main
    if equation.degrees()[index] == 0:
        return None
    images = list(local.context.gens())
    variable, root = images[index], images[-1]
    images[index] = root
    return Prime(ideal, variable, equation.compose(*images), ((root, local.one),))
