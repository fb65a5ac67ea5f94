"""The multipliers of one prime: the polynomials B for which B(x) exp(z.x) is a solution.

Write B as a sum of c[a] x^a / a! over exponents a of the dependent variables. An operator p
sends x^a / a! exp(z.x) to the sum over b of p_(a-b)(z) x^b / b! exp(z.x), where p_g is the
Taylor coefficient of p at z. So the equations are linear in c. Their matrix is the *Macaulay
matrix*, and its kernel is taken with z a generic point of the variety: modulo the prime.
"""

import itertools
from dataclasses import dataclass
from operator import sub

from epgp.algebra.groebner import Divisors
from epgp.algebra.modules import Module, scaled
from epgp.algebra.primes import Prime, inverse
from epgp.algebra.ring import Element, Exponents, Polynomial, Ring, Vector, degree, position

Multiplier = dict[Exponents, Vector]
"""The vector c[a] for each exponent a."""


@dataclass(frozen=True)
class LocalSolutions:
    """The solutions at one prime up to degree `order` in x."""

    order: int
    dimension: int
    multipliers: list[Multiplier]
    """A basis of those solutions, modulo the ones that larger components explain."""


def find_multipliers(
    ring: Ring, equations: Module, unexplained: Module, prime: Prime, count: int
) -> LocalSolutions:
    """Raise the degree until `count` multipliers are found.

    The count is the only way to stop: the kernel at an embedded prime never stops growing.
    """
    kernels = (_kernel(ring, equations, unexplained, prime, order) for order in itertools.count())
    return next(kernel for kernel in kernels if len(kernel.multipliers) == count)


def _kernel(
    ring: Ring, equations: Module, unexplained: Module, prime: Prime, order: int
) -> LocalSolutions:
    """Row-reduce [image under the equations | image under `unexplained` | identity].

    There is a row for each coefficient of B. A reduced row whose first block is zero is a
    solution, which the last block spells out. It is new if its second block is not zero.
    """
    width = len(unexplained[0])
    monomials = _monomials(len(ring.main), order)
    blocks = [
        _macaulay_matrix(ring, operators, monomials, width)
        for operators in (equations, unexplained)
    ]
    tags = ring.identity(len(monomials) * width)
    rows = [first + second + tag for first, second, tag in zip(*blocks, tags, strict=True)]
    solved = len(equations) * len(monomials)
    explained = solved + len(unexplained) * len(monomials)

    # Low degrees go first, so that the simplest solutions become the pivots.
    solutions = _echelon_form(ring, prime, rows[::-1], solved)
    multipliers = []
    for pivot, row in solutions.items():
        if pivot < explained:
            entries = _simplest_multiple(ring, prime, row[explained:])
            multipliers.append(
                {a: entries[i * width : (i + 1) * width] for i, a in enumerate(monomials)}
            )
    return LocalSolutions(order, len(solutions), multipliers)


def _simplest_multiple(ring: Ring, prime: Prime, vector: Vector) -> Vector:
    """The multiple of `vector` by a power of the separating form that has the fewest terms.

    Elimination makes one entry free of the dependent variables, which hides the natural form:
    it turns the gradient (a, b, c) on the cone a^2 + b^2 + c^2 = 0 into (-b^2 - c^2, ab, ac).
    """
    divisors = _prime_in_every_column(ring, prime, len(vector))
    candidates = [vector]
    for _ in range(1, prime.branches):
        multiple = ring.element(scaled(prime.separating_form, candidates[-1]))
        candidates.append(ring.vector(divisors.remainder(multiple), len(vector)))
    return min(candidates, key=lambda candidate: sum(map(len, candidate)))


def _prime_in_every_column(ring: Ring, prime: Prime, width: int) -> Divisors:
    """Division by these reduces each entry of a vector modulo `prime`."""
    elements = (ring.element(generator, j) for j in range(width) for generator in prime.groebner)
    return Divisors(ring.budget, elements)


def _monomials(n_variables: int, order: int) -> list[Exponents]:
    """All exponents up to degree `order`, highest degree first."""
    return [
        tuple(choice.count(j) for j in range(n_variables))
        for total in range(order, -1, -1)
        for choice in itertools.combinations_with_replacement(range(n_variables), total)
    ]


def _macaulay_matrix(
    ring: Ring, operators: Module, monomials: list[Exponents], width: int
) -> Module:
    """Rows are indexed by (a, unknown), and columns by (b, operator)."""
    ring.budget.spend(len(monomials) ** 2 * len(operators) * width)
    taylor = {
        g: [[_taylor_coefficient(ring, row[j], g) for row in operators] for j in range(width)]
        for g in monomials
    }
    zeros = [[ring.zero] * len(operators)] * width
    return [
        [entry for b in monomials for entry in taylor.get(tuple(map(sub, a, b)), zeros)[j]]
        for a in monomials
        for j in range(width)
    ]


def _taylor_coefficient(ring: Ring, polynomial: Polynomial, powers: Exponents) -> Polynomial:
    for generator, power in zip(ring.main, powers, strict=True):
        for step in range(1, power + 1):
            polynomial = polynomial.derivative(generator) / step
    return polynomial


def _echelon_form(ring: Ring, prime: Prime, rows: Module, start: int) -> dict[int, Vector]:
    """Gauss–Jordan elimination modulo `prime`: the rows with a pivot from column `start` on."""
    width = len(rows[0])
    ordered = ring.by_position(width)
    divisors = _prime_in_every_column(ordered, prime, width)
    pivots: dict[int, Element] = {}
    for row in rows:
        element = divisors.remainder(ordered.element(row))
        column = position(max(element))
        if degree(max(element)):
            # Only a scalar pivot divides every entry of its column.
            reduced = ordered.vector(element, width)
            unit = scaled(inverse(ring, prime, reduced[column]), reduced)
            element = divisors.remainder(ordered.element(unit))
        divisors.add(element)
        pivots[column] = element
    return {
        column: ordered.vector(divisors.remainder(element, below=max(element)), width)
        for column, element in sorted(pivots.items(), reverse=True)
        if column >= start
    }
