"""The terms that need no quadrature: isolated modes, offsets and trends."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.basis.blocks import Block, basis_size
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import null_space
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.precision import NEGLIGIBLE, ROUNDING
from epgp.solutions.determined import DeterminedSpace
from epgp.solutions.space import Space

# The prior's mean and deviation for the power by which the variances of a start's modes fall. That
# power is 2 for a start that does not suit the walls.
_POWER, _POWER_DEVIATION = 3.0, 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Modes(Grouped):
    """The solutions at isolated frequencies, made orthonormal over the box.

    The prior then depends on their span alone, which stays smooth where roots collide.
    """

    def on(self, space: Space) -> Term:
        return replace((*modes(space), self)[0], hyperprior=self.hyperprior, theta=self.theta)


@dataclass(frozen=True, eq=False, kw_only=True)
class Trends(Grouped):
    """The polynomial solutions of low degree, with a variance for each degree."""

    def on(self, space: Space) -> Term:
        fresh = (*trends(space, 1.0, len(self.theta) - 1), self)[0]
        return replace(self, basis=fresh.basis, membership=fresh.membership)


def mode_blocks(space: Space) -> list[tuple[Block, bool]]:
    """For each layer: its orthonormal modes, and whether they are contour integrals."""
    if isinstance(space, DeterminedSpace) and space.modes:
        return [(space.modes, False)]
    found = ((part, *part.mode_basis()) for part in space.parts if part.isolated_solutions())
    return [(space.placed(part, block), by_contours) for part, block, by_contours in found]


def modes(space: Space) -> list[Modes]:
    if not (found := mode_blocks(space)):
        return []
    basis, by_contours = zip(*found, strict=True)
    theta, membership = -np.log([basis_size(basis) / len(basis)]), np.ones((basis_size(basis), 1))
    hyperprior = Hyperprior.around(theta)
    if isinstance(space, DeterminedSpace):
        # The modes of a start fall as a power of their number. The first may hold a large level.
        numbers, theta = np.arange(1.0, len(membership) + 1), np.array([0.0, 0.0, -_POWER])
        membership = np.column_stack([numbers == 1, numbers > 1, np.log(numbers)])
        hyperprior = Hyperprior.joined(
            [Hyperprior.around(theta[:2]), Hyperprior.around(theta[2:], _POWER_DEVIATION)]
        )
    return [
        Modes(
            kind="clusters" if any(by_contours) else "modes",
            basis=basis,
            theta=theta,
            is_approximate=False,
            hyperprior=hyperprior,
            membership=membership,
        )
    ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Packets(Grouped):
    """Solutions near a curved wall, whose variances fall as a power of their width."""

    def on(self, space: Space) -> Term:
        return replace(self, basis=tuple(space.packets))


def packets(space: Space, variance: float) -> list[Packets]:
    """The term of packets, if the space has any. Few readings lie near a wall, so a firm hyperprior
    keeps the variances of the narrow ones from falling to zero."""
    if not (basis := tuple(space.packets)):
        return []
    halvings = np.repeat(np.arange(len(basis)), [block.size for block in basis])
    theta = np.array([np.log(0.1 * variance), -1.0])
    parts = Hyperprior.around(theta[:1], 3.0), Hyperprior.around(theta[1:], 0.5)
    return [
        Packets(
            kind="packets",
            basis=basis,
            theta=theta,
            is_approximate=False,
            hyperprior=Hyperprior.joined(parts),
            membership=np.column_stack([np.ones(len(halvings)), halvings]),
        )
    ]


def nothing(space: Space) -> Term:
    """A feature that is zero, for a field that its sources determine."""
    system = space.system
    origin, zero = np.zeros((1, 1, system.dimension)), np.zeros((1, 1, 1, system.unknowns, 1))
    block = Exponentials(origin + 0j, zero + 0j, origin[0].astype(int), paired=False)
    none = np.zeros(0)
    return Modes(
        kind="modes",
        basis=(space.placed(space.parts[0], block),),
        theta=none,
        is_approximate=False,
        hyperprior=Hyperprior.around(none),
        membership=none[None],
    )


def _by_degree(every: Exponentials, degree: int) -> tuple[Exponentials, list[int]]:
    """A basis of the same polynomials that is graded by degree, and the degree of each."""
    shape = every.coefficients.shape
    flat = every.coefficients.real.reshape(-1, shape[-1])
    degrees = np.repeat(every.exponents.sum(axis=1), shape[-2])
    columns, groups = np.zeros((shape[-1], 0)), list[int]()
    for order in range(degree + 1):
        higher = np.where(np.abs(flat) > ROUNDING, flat, 0)[degrees > order]
        new = null_space(np.vstack([higher, columns.T, np.zeros(shape[-1])]), NEGLIGIBLE)
        columns = np.hstack([columns, new])
        groups += [order] * new.shape[1]
    return replace(every, coefficients=every.coefficients @ columns), groups


def trends(space: Space, variance: float, degree: int = 2) -> list[Trends]:
    """The polynomial solutions up to a `degree`. The constant starts with the variance 1, which is
    the data's size, and each higher degree with a tenth of the `variance`."""
    basis, groups = list[Block](), list[int]()
    for part in (part for part in space.parts if part.charts):
        if (every := part.polynomial_solutions(degree)).size:
            block, degrees = _by_degree(every, degree)
            basis, groups = [*basis, space.placed(part, block)], groups + degrees
    if not basis:
        return []
    theta = np.log([1.0] + [0.1 * variance] * degree)
    return [
        Trends(
            kind="trends",
            basis=tuple(basis),
            theta=theta,
            is_approximate=False,
            hyperprior=Hyperprior.around(theta),
            membership=np.eye(degree + 1)[groups],
        )
    ]
