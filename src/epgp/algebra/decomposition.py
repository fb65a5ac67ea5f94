"""The Ehrenpreis–Palamodov decomposition, from the largest varieties to the smallest.

The solutions of A f = 0 correspond to the module M of all operator rows modulo the rows of A.
Pick *dependent* variables and treat the other, *free*, ones as scalars. That keeps exactly the
varieties on which the free variables are independent. If all larger varieties are gone, those
are finite sets of points, found by linear algebra and factoring. What the step loses is the
*torsion*, the part of M that a polynomial in the free variables sends to zero, and the search
goes on with that. When no torsion is left, nothing can be missing.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from epgp.algebra import modules
from epgp.algebra.modules import Module
from epgp.algebra.multipliers import LocalSolutions, find_multipliers
from epgp.algebra.primes import associated_primes, multiplicity
from epgp.algebra.ring import Ring


@dataclass(frozen=True)
class AssociatedPrime:
    """An associated prime, as the search found it."""

    ideal: Module
    dependent: tuple[int, ...]
    unexplained: Module
    kernel: LocalSolutions


def decompose(ring: Ring, equations: Module, preference: Sequence[int]) -> list[AssociatedPrime]:
    """All associated primes. Variables early in `preference` are dependent where possible."""
    # `unexplained` generates the part of M that is left, and `relations` holds the syzygies of
    # those generators in M.
    unexplained, relations = ring.identity(len(equations[0])), equations
    varieties: list[AssociatedPrime] = []
    for dependent in _dependent_sets(preference):
        local, width = ring.localised(dependent), len(unexplained)
        groebner = modules.basis(local, relations)
        dimension = modules.quotient_dimension(local, groebner, width)
        if dimension == 0:
            continue
        for prime in associated_primes(local, groebner, width):
            count = multiplicity(local, groebner, width, prime)
            kernel = find_multipliers(local, equations, unexplained, prime, count)
            ideal = modules.contraction(ring, local, prime.groebner)
            varieties.append(AssociatedPrime(ideal, dependent, unexplained, kernel))
            dimension -= count * prime.branches
        assert dimension == 0, "the primes account for the whole quotient"

        torsion = modules.remainders(ring, modules.contraction(ring, local, groebner), relations)
        if not torsion:
            break
        relations = modules.syzygies(ring, torsion, relations)
        unexplained = modules.matrix_product(ring, torsion, unexplained)
    return varieties


def is_embedded(ring: Ring, variety: AssociatedPrime, varieties: Sequence[AssociatedPrime]) -> bool:
    """Whether `variety` lies inside a larger one of `varieties`."""
    return any(
        len(other.dependent) < len(variety.dependent)
        and not modules.remainders(ring, other.ideal, variety.ideal)
        for other in varieties
    )


def _dependent_sets(preference: Sequence[int]) -> Iterator[tuple[int, ...]]:
    for size in range(len(preference) + 1):
        yield from itertools.combinations(preference, size)
