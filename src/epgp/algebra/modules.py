"""Operations on modules. A module is given by a list of vectors that generate it."""

from collections.abc import Sequence
from operator import ge

from epgp.algebra.groebner import Divisors, cancel, groebner_basis, primitive
from epgp.algebra.ring import (
    Element,
    Polynomial,
    Ring,
    Term,
    Vector,
    exponents,
    factorised,
    position,
)

Module = list[Vector]


def basis(ring: Ring, module: Module) -> Module:
    """The reduced Gröbner basis."""
    elements = groebner_basis(map(ring.element, module), ring.budget)
    return [ring.vector(element, len(module[0])) for element in elements]


def remainders(ring: Ring, vectors: Module, module: Module) -> Module:
    """The non-zero remainders of `vectors`; none exactly when they all lie in `module`."""
    divisors = Divisors(ring.budget, groebner_basis(map(ring.element, module), ring.budget))
    left = ((divisors.remainder(ring.element(vector)), len(vector)) for vector in vectors)
    return [ring.vector(element, width) for element, width in left if element]


def syzygies(ring: Ring, vectors: Module, modulo: Sequence[Vector] = ()) -> Module:
    """All c for which the sum of c[i] * vectors[i] is zero, or lies in `modulo`.

    Each vector is tagged with a unit vector, and the original positions are eliminated.
    """
    width, count = len(vectors[0]), len(vectors)
    tagged = [vector + tag for vector, tag in zip(vectors, ring.identity(count), strict=True)]
    ring = ring.eliminating(width)
    elements = groebner_basis(map(ring.element, [*tagged, *modulo]), ring.budget)
    return [ring.vector(e, width + count)[width:] for e in elements if position(max(e)) >= width]


def scaled(factor: Polynomial, vector: Vector) -> Vector:
    return [factor * entry for entry in vector]


def matrix_product(ring: Ring, left: Module, right: Module) -> Module:
    columns = list(zip(*right, strict=True))
    return [
        [sum((a * b for a, b in zip(row, column, strict=True)), ring.zero) for column in columns]
        for row in left
    ]


def quotient_dimension(ring: Ring, groebner: Module, width: int) -> int:
    """The dimension over the scalars of all vectors modulo a Gröbner basis. It must be finite.

    It is the number of terms that no leading term divides.
    """
    leads = [max(ring.element(vector)) for vector in groebner]
    dimension = 0
    for index in range(width):
        corners = [exponents(lead) for lead in leads if position(lead) == index]
        layer = {(0,) * len(ring.main)}
        while layer := {m for m in layer if not any(all(map(ge, m, c)) for c in corners)}:
            ring.budget.spend(len(layer) * (len(corners) + len(ring.main)))
            dimension += len(layer)
            layer = {(*m[:j], m[j] + 1, *m[j + 1 :]) for m in layer for j in range(len(m))}
    return dimension


def contraction(ring: Ring, local: Ring, groebner: Module) -> Module:
    """The vectors over `ring` in the module that a Gröbner basis spans over `local`.

    Division in `local` inverts only leading coefficients, so it is enough to saturate by their
    factors: to add each vector of which such a multiple lies in the module.
    """
    module = basis(ring, groebner)
    factors: list[Polynomial] = []
    for element in map(local.element, groebner):
        for factor, _ in factorised(element[max(element)]):
            if factor not in factors and any(factor.degrees()[j] for j in ring.main):
                factors.append(factor)
    for factor in factors:
        multiples = [scaled(factor, unit) for unit in ring.identity(len(module[0]))]
        while (larger := syzygies(ring, multiples, module)) != module:
            module = larger
    return module


class ScalarSpan:
    """The span over the scalars of vectors modulo a Gröbner basis, grown one vector at a time.

    Each vector comes with a polynomial as its label, and linear relations are written in labels:
    if 2 v = 3 w, for v labelled T and w labelled 1, the relation is 2 T - 3, up to sign.
    """

    def __init__(self, ring: Ring, groebner: Module, width: int) -> None:
        self._ring = ring.eliminating(width)
        self._width = width
        self._divisors = Divisors(ring.budget, map(self._ring.element, groebner))
        self._pivots: dict[Term, Element] = {}
        self._labels: list[Polynomial] = []

    def relation(self, vector: Vector, label: Polynomial, extend: bool) -> Polynomial | None:
        """The relation that puts `vector` in the span. If there is none, `extend` adds it."""
        ring = self._ring
        tag = ring.element([ring.one], offset=self._width + len(self._labels))
        self._labels.append(label)
        element = self._divisors.remainder(ring.element(vector) | tag)
        while (lead := max(element)) in self._pivots:
            element = cancel(element, lead, self._pivots[lead], lead, ring.budget)
        element = primitive(element, ring.budget)
        if position(lead) >= self._width:
            terms = (c * self._labels[position(t) - self._width] for t, c in element.items())
            return sum(terms, ring.zero)
        if extend:
            self._pivots[lead] = element
        return None
