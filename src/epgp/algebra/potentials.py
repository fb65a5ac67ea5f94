"""Potentials: writing the solutions of a controllable system as B(∂) g, with g unconstrained."""

from functools import lru_cache

import sympy

from epgp.algebra.modules import remainders, syzygies
from epgp.algebra.symbols import Symbols


@lru_cache(maxsize=128)
def find_parametrization(matrix: sympy.ImmutableMatrix, symbols: Symbols) -> sympy.ImmutableMatrix:
    """A matrix B whose columns generate all polynomial vectors b with `matrix` b = 0.

    No column follows from the others with polynomial coefficients. There may be more columns
    than the rank: curl has three, and any two of them would single out a direction.
    """
    ring = symbols.ring()
    columns = syzygies(ring, symbols.module(matrix.T))
    for column in columns[::-1]:
        others = [other for other in columns if other is not column]
        if not remainders(ring, [column], others):
            columns = others
    return symbols.matrix(columns).T
