"""The SymPy symbols of a system, and the passage between SymPy and the ring."""

from dataclasses import dataclass

import sympy
from flint import fmpz_mpoly_ctx

from epgp.algebra.modules import Module
from epgp.algebra.ring import Budget, Polynomial, Ring
from epgp.equations.polynomials import to_sympy, unused_symbol
from epgp.equations.variables import time_axis


@dataclass(frozen=True)
class Symbols:
    """The variables, the frequency of each, and the symbolic parameters."""

    variables: tuple[sympy.Symbol, ...]
    frequencies: tuple[sympy.Symbol, ...]
    parameters: tuple[sympy.Symbol, ...]

    @property
    def root(self) -> sympy.Symbol:
        """The variable of minimal polynomials."""
        return unused_symbol("T", [symbol.name for symbol in self.variables + self.parameters])

    @property
    def generators(self) -> tuple[sympy.Symbol, ...]:
        return (*self.frequencies, *self.parameters, self.root)

    @property
    def preference(self) -> list[int]:
        """The indices of the variables with time first: a law of motion is solved for time."""
        time = time_axis([symbol.name for symbol in self.variables])
        return sorted(range(len(self.variables)), key=lambda axis: axis != time)

    def ring(self) -> Ring:
        """The polynomials in all frequencies, with a fresh budget."""
        return Ring(self._context, tuple(self.preference), Budget())

    def polynomial(self, expression: sympy.Expr) -> Polynomial:
        """A SymPy polynomial with integer coefficients, as a member of the ring."""
        if expression == 0:
            return self._context.constant(0)
        terms = sympy.Poly(expression, *self.generators, domain=sympy.ZZ).as_dict(native=True)
        return self._context.from_dict({powers: int(c) for powers, c in terms.items()})

    def module(self, matrix: sympy.ImmutableMatrix) -> Module:
        return [[self.polynomial(entry) for entry in row] for row in matrix.tolist()]

    def expression(self, polynomial: Polynomial) -> sympy.Expr:
        return to_sympy(polynomial, self.generators)

    def matrix(self, rows: Module) -> sympy.ImmutableMatrix:
        return sympy.ImmutableMatrix([[self.expression(entry) for entry in row] for row in rows])

    @property
    def _context(self) -> fmpz_mpoly_ctx:
        size = len(self.frequencies) + len(self.parameters) + 1
        return fmpz_mpoly_ctx.get(("g", size), "degrevlex")
