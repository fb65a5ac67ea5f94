"""The primes of a module whose quotient has finite dimension over the scalars.

Over the rational functions in the free variables, a variety is a finite set of conjugate points.
One linear form T in the dependent variables tells them apart. It is a root of an irreducible
polynomial, and each dependent variable is a polynomial in it: the *shape* of the prime.
T is always the last generator.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from epgp.algebra.modules import Module, ScalarSpan, basis, quotient_dimension, scaled, syzygies
from epgp.algebra.ring import Polynomial, Ring, Vector, factorised


@dataclass(frozen=True)
class Prime:
    """A maximal ideal of a localised ring, with its shape."""

    groebner: Module
    """The reduced Gröbner basis, as vectors of length one."""
    separating_form: Polynomial
    minimal_polynomial: Polynomial
    coordinates: tuple[tuple[Polynomial, Polynomial], ...]
    """The numerator and the denominator of each main variable."""

    @property
    def branches(self) -> int:
        return int(self.minimal_polynomial.degrees()[-1])


def associated_primes(ring: Ring, module: Module, width: int) -> list[Prime]:
    """The primes at which the quotient by `module` is not zero."""
    units = ring.identity(width)
    primes: list[Prime] = []
    for index, unit in enumerate(units):
        for prime in _primes_of_vector(ring, module + units[:index], unit):
            if all(prime.groebner != known.groebner for known in primes):
                primes.append(prime)
    return primes


def multiplicity(ring: Ring, module: Module, width: int, prime: Prime) -> int:
    """The number of multipliers of `prime`.

    Dividing the quotient by ever higher powers of the prime leaves just the part at that prime.
    """
    power, dimension = ring.identity(width), -1
    while True:
        multiples = [scaled(generator, v) for (generator,) in prime.groebner for v in power]
        power = basis(ring, module + multiples)
        previous, dimension = dimension, quotient_dimension(ring, power, width)
        if dimension == previous:
            return dimension // prime.branches


def inverse(ring: Ring, prime: Prime, polynomial: Polynomial) -> Polynomial:
    """A polynomial whose product with `polynomial` is a non-zero scalar modulo `prime`."""
    span = ScalarSpan(ring, prime.groebner, 1)
    for exponent in range(prime.branches):
        power = prime.separating_form**exponent
        span.relation([polynomial * power], power, extend=True)
    relation = span.relation([ring.one], ring.zero, extend=False)
    assert relation is not None, "the quotient by a maximal ideal is a field"
    return relation


def _primes_of_vector(ring: Ring, module: Module, vector: Vector) -> list[Prime]:
    """The primes that contain every polynomial that sends `vector` into `module`."""
    *others, root = ring.context.gens()
    module = basis(ring, module)
    forms = _linear_forms(ring)
    while True:
        form = next(forms)
        span = ScalarSpan(ring, module, len(vector))
        minimal = _minimal_polynomial(span, vector, form, root)
        factors = factorised(minimal)
        if [exponent for _, exponent in factors] != [1]:
            return [
                prime
                for factor, _ in factors
                for prime in _primes_of_vector(
                    ring, [*module, scaled(factor.compose(*others, form), vector)], vector
                )
            ]
        if (coordinates := _coordinates(ring, span, vector)) is not None:
            return [Prime(syzygies(ring, [vector], module), form, minimal, coordinates)]


def _linear_forms(ring: Ring) -> Iterator[Polynomial]:
    """Ever more forms, simplest first. All but finitely many separate a given set of points."""
    variables = [ring.context.gen(j) for j in ring.main]
    yield from variables
    for base in itertools.count(1):
        yield sum((base**i * variable for i, variable in enumerate(variables)), ring.zero)


def _minimal_polynomial(
    span: ScalarSpan, vector: Vector, form: Polynomial, root: Polynomial
) -> Polynomial:
    """The first relation among vector, form * vector, form^2 * vector, ..., written in `root`."""
    label = root**0
    while (relation := span.relation(vector, label, extend=True)) is None:
        vector, label = scaled(form, vector), label * root
    return relation


def _coordinates(
    ring: Ring, powers: ScalarSpan, vector: Vector
) -> tuple[tuple[Polynomial, Polynomial], ...] | None:
    """Each main variable in terms of the form whose `powers` are given, if it separates."""
    coordinates = []
    for index in ring.main:
        variable = ring.context.gen(index)
        relation = powers.relation(scaled(variable, vector), variable, extend=False)
        if relation is None:
            return None
        denominator = relation.derivative(index)
        coordinates.append((denominator * variable - relation, denominator))
    return tuple(coordinates)
