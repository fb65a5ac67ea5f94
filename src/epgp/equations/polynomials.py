"""Passing polynomials from FLINT, which computes with them, to SymPy, which users read."""

from collections.abc import Collection, Sequence

import sympy
from flint import fmpq_mpoly, fmpz_mpoly


def to_sympy(polynomial: fmpq_mpoly | fmpz_mpoly, symbols: Sequence[sympy.Symbol]) -> sympy.Expr:
    """The polynomial with `symbols` in place of its generators."""
    terms = (
        sympy.Mul(
            sympy.Rational(int(coefficient.numerator), int(coefficient.denominator)),
            *(symbol ** int(e) for symbol, e in zip(symbols, exponents, strict=True) if e),
        )
        for exponents, coefficient in polynomial.terms()
    )
    return sympy.Add(*terms)


def unused_symbol(name: str, taken: Collection[str]) -> sympy.Symbol:
    """The symbol `name`, with underscores added until it is not one of `taken`."""
    while name in taken:
        name += "_"
    return sympy.Symbol(name)
