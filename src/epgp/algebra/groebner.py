"""Gröbner bases of modules, by Buchberger's algorithm without fractions.

A Gröbner basis is a set of generators for which division decides membership: an element lies
in the module exactly when its remainder is zero.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from operator import add, sub

from epgp.algebra.ring import (
    Budget,
    Element,
    Polynomial,
    Term,
    degree,
    divides,
    least_common_multiple,
    position,
)


def _size(element: Element) -> int:
    """Roughly the number of machine words in the coefficients."""
    words = 1 + next(iter(element.values())).leading_coefficient().bit_length() // 256
    return words * sum(map(len, element.values()))


def primitive(element: Element, budget: Budget) -> Element:
    """The canonical multiple of `element`: no common scalar factor, and a positive lead."""
    if not element:
        return element
    lead = element[max(element)]
    content = lead.context().constant(0)
    for scalar in sorted(element.values(), key=len):
        budget.spend(1 + 2 * len(scalar))
        content = content.gcd(scalar)
        if content.is_one():
            break
    if lead.leading_coefficient() < 0:
        content = -content
    if content.is_one():
        return element
    budget.spend(_size(element))
    return {term: scalar / content for term, scalar in element.items()}


def cancel(element: Element, term: Term, divisor: Element, lead: Term, budget: Budget) -> Element:
    """Remove `term` from a multiple of `element` with a multiple of `divisor`, led by `lead`."""
    common = element[term].gcd(divisor[lead])
    scale, factor = divisor[lead] / common, element[term] / common
    budget.spend(10 + len(element) + 2 * len(divisor) + len(factor) * _size(divisor) // 16)
    if scale.is_one():
        result = dict(element)
    else:
        budget.spend(len(scale) * _size(element) // 16)
        result = {key: scalar * scale for key, scalar in element.items()}
    shift = tuple(map(sub, term, lead))
    for key, scalar in divisor.items():
        key = tuple(map(add, key, shift))
        difference: Polynomial = (
            result[key] - factor * scalar if key in result else -factor * scalar
        )
        if difference.is_zero():
            del result[key]
        else:
            result[key] = difference
    # Without fractions, coefficients grow exponentially unless common factors are removed.
    return result if scale.is_one() else primitive(result, budget)


class Divisors:
    """Elements to divide by, filed under their position and their leading term."""

    def __init__(self, budget: Budget, elements: Iterable[Element] = ()) -> None:
        self._budget = budget
        self._by_position: dict[int, dict[Term, Element]] = {}
        for element in elements:
            self.add(element)

    def __iter__(self) -> Iterator[Element]:
        """The elements, from the smallest leading term to the largest."""
        elements = (element for group in self._by_position.values() for element in group.values())
        return iter(sorted(elements, key=max))

    def add(self, element: Element) -> None:
        """Add `element`, and drop the divisors that it makes unnecessary."""
        lead = max(element)
        group = self._by_position.get(position(lead), {})
        kept = {other: divisor for other, divisor in group.items() if not divides(lead, other)}
        self._by_position[position(lead)] = kept | {lead: element}

    def remainder(self, element: Element, below: Term | None = None) -> Element:
        """A multiple of what is left after division. Terms from `below` up are not divided."""
        while pending := sorted(term for term in element if below is None or term < below):
            for term in reversed(pending):
                group = self._by_position.get(position(term), {})
                self._budget.spend(1 + len(group) // 2)
                lead = next((lead for lead in group if divides(lead, term)), None)
                if lead is not None:
                    element = cancel(element, term, group[lead], lead, self._budget)
                    below = term
                    break
            else:
                break
        return primitive(element, self._budget)


def groebner_basis(generators: Iterable[Element], budget: Budget) -> list[Element]:
    """The reduced Gröbner basis, in increasing order. Equal modules give equal lists."""
    queue = _Queue(generators, budget)
    divisors = Divisors(budget)
    for sugar, candidate in queue:
        if remainder := divisors.remainder(candidate):
            queue.pair_up(remainder, sugar)
            divisors.add(remainder)
    return [divisors.remainder(element, below=max(element)) for element in divisors]


class _Queue:
    """The candidates for a basis: the generators, and the S-vector of each pair found so far.

    The S-vector of two elements is their combination in which the leading terms cancel.
    Candidates come in order of *sugar*, the degree they would have if the input were homogeneous.
    """

    def __init__(self, generators: Iterable[Element], budget: Budget) -> None:
        self._budget = budget
        self._ticket = itertools.count()
        self._heap: list[tuple[int, Term, int, Element | tuple[Term, Term]]] = []
        self._found: dict[int, dict[Term, tuple[Element, int]]] = {}
        self._waiting: set[frozenset[Term]] = set()
        for generator in filter(None, generators):
            self._push(max(map(degree, generator)), max(generator), generator)

    def __iter__(self) -> Iterator[tuple[int, Element]]:
        while self._heap:
            sugar, lead, _, candidate = heapq.heappop(self._heap)
            if isinstance(candidate, dict):
                yield sugar, candidate
                continue
            self._waiting.remove(frozenset(candidate))
            if not self._follows_from_other_pairs(*candidate, lead):
                yield sugar, self._s_vector(*candidate, lead)

    def pair_up(self, element: Element, sugar: int) -> None:
        lead = max(element)
        excess = max(sugar - degree(lead), 0)
        found = self._found.setdefault(position(lead), {})
        self._budget.spend(4 * len(found))
        for other, (_, other_excess) in found.items():
            multiple = least_common_multiple(lead, other)
            self._waiting.add(frozenset((lead, other)))
            self._push(degree(multiple) + max(excess, other_excess), multiple, (lead, other))
        found[lead] = (element, excess)

    def _push(self, sugar: int, lead: Term, candidate: Element | tuple[Term, Term]) -> None:
        heapq.heappush(self._heap, (sugar, lead, next(self._ticket), candidate))

    def _follows_from_other_pairs(self, first: Term, second: Term, multiple: Term) -> bool:
        """Buchberger's chain criterion."""
        found = self._found[position(multiple)]
        self._budget.spend(len(found) // 2)
        return any(
            divides(third, multiple)
            and third not in (first, second)
            and frozenset((first, third)) not in self._waiting
            and frozenset((second, third)) not in self._waiting
            for third in found
        )

    def _s_vector(self, first: Term, second: Term, multiple: Term) -> Element:
        found = self._found[position(multiple)]
        shift = tuple(map(sub, multiple, first))
        shifted = {tuple(map(add, term, shift)): scalar for term, scalar in found[first][0].items()}
        return cancel(shifted, multiple, found[second][0], second, self._budget)
