"""Polynomial rings over a field of rational functions, and the terms of vectors over them.

All polynomials have integer coefficients and share one list of generators. A `Ring` picks some
generators as its *main* variables and treats polynomials in the others as scalars. Nothing is
ever divided: a vector stands for all its multiples by scalars.
"""

from dataclasses import dataclass, field, replace
from operator import ge

from flint import fmpq_mpoly_ctx, fmpz, fmpz_mpoly, fmpz_mpoly_ctx

from epgp.errors import LimitError

Polynomial = fmpz_mpoly
Vector = list[Polynomial]
Exponents = tuple[int, ...]

Term = tuple[int, ...]
"""A monomial at one position of a vector: (priority, degree, -exponents reversed, -position).

In this layout Python's order on tuples is the term order (by priority, then graded reverse
lexicographic), and multiplying by a monomial is an entrywise sum. Both are in the inner loop.
"""

Element = dict[Term, Polynomial]
"""A vector as a map from its terms to their non-zero scalar coefficients."""

# Units of work, of roughly a microsecond each, after which a computation is refused as too large.
WORK_LIMIT = 20_000_000


def factorised(polynomial: Polynomial) -> list[tuple[Polynomial, int]]:
    """The irreducible factors that are not constant, with their exponents."""
    # Over the integers, python-flint 0.9 overflows when it sorts factors with long coefficients.
    integers = polynomial.context()
    rationals = fmpq_mpoly_ctx.get(integers.names(), integers.ordering())
    return [
        (integers.from_dict({powers: value.numer() for powers, value in factor.terms()}), exponent)
        for factor, exponent in rationals.from_dict(polynomial.to_dict()).factor()[1]
    ]


@dataclass
class Budget:
    """A bound on work, since Gröbner bases can take astronomically long.

    It counts operations, not seconds, so a system is solved or refused alike on every machine.
    """

    limit: int = field(default_factory=lambda: WORK_LIMIT)
    spent: int = 0

    def spend(self, units: int) -> None:
        self.spent += units
        if self.spent > self.limit:
            raise LimitError(
                f"The exact algebra of this system is past the work limit of {self.limit:,} "
                "units. Give numbers for Unknown parameters, use coefficients with fewer digits, "
                "or split the system into independent parts."
            )


@dataclass(frozen=True)
class Ring:
    """The polynomials in the generators `main`, over the rational functions in the others.

    `priorities` ranks the first positions of a vector; the rest have priority 0. Every term at
    a position of higher priority is larger, so a Gröbner basis eliminates those positions first.
    """

    context: fmpz_mpoly_ctx
    main: tuple[int, ...]
    budget: Budget
    priorities: tuple[int, ...] = ()

    @property
    def zero(self) -> Polynomial:
        return self.context.constant(0)

    @property
    def one(self) -> Polynomial:
        return self.context.constant(1)

    def localised(self, main: tuple[int, ...]) -> "Ring":
        """The ring in which only `main` are variables."""
        return replace(self, main=main)

    def eliminating(self, count: int) -> "Ring":
        """The same ring, with the first `count` positions eliminated together."""
        return replace(self, priorities=(1,) * count)

    def by_position(self, width: int) -> "Ring":
        """The same ring, with positions eliminated one by one, as in Gaussian elimination."""
        return replace(self, priorities=tuple(range(width, 0, -1)))

    def identity(self, size: int) -> list[Vector]:
        zero, one = self.zero, self.one
        self.budget.spend(size * size // 8)
        return [[one if i == j else zero for j in range(size)] for i in range(size)]

    def element(self, vector: Vector, offset: int = 0) -> Element:
        """Collect a vector, moved right by `offset` positions, by its terms."""
        groups: dict[Term, dict[Exponents, fmpz]] = {}
        for index, polynomial in enumerate(vector, offset):
            if polynomial.is_zero():
                continue
            self.budget.spend(6 * len(polynomial))
            priority = self.priorities[index] if index < len(self.priorities) else 0
            for monomial, coefficient in polynomial.terms():
                powers = [int(power) for power in monomial]
                term = make_term(priority, tuple(powers[j] for j in self.main), index)
                for j in self.main:
                    powers[j] = 0
                groups.setdefault(term, {})[tuple(powers)] = coefficient
        return {term: self.context.from_dict(scalar) for term, scalar in groups.items()}

    def vector(self, element: Element, width: int) -> Vector:
        """The inverse of `element`."""
        self.budget.spend(6 * len(element))
        vector = [self.zero] * width
        for term, scalar in element.items():
            for generator, power in zip(self.main, exponents(term), strict=True):
                if power:
                    scalar = scalar * self.context.gen(generator) ** power
            vector[position(term)] = vector[position(term)] + scalar
        return vector


def make_term(priority: int, powers: Exponents, index: int) -> Term:
    return (priority, sum(powers), *(-power for power in reversed(powers)), -index)


def position(term: Term) -> int:
    return -term[-1]


def degree(term: Term) -> int:
    return term[1]


def exponents(term: Term) -> Exponents:
    return tuple(-entry for entry in term[-2:1:-1])


def divides(divisor: Term, term: Term) -> bool:
    return divisor[-1] == term[-1] and all(map(ge, divisor[2:-1], term[2:-1]))


def least_common_multiple(first: Term, second: Term) -> Term:
    """The least common multiple of two terms at the same position."""
    negated = tuple(map(min, first[2:-1], second[2:-1]))
    return (first[0], -sum(negated), *negated, first[-1])
