"""Dense poles as a term of the prior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.basis.blocks import basis_size
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.solutions.poles.dense import Courses, dense_poles
from epgp.solutions.poles.layout import Spots
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False, kw_only=True)
class PoleTerm(Grouped):
    """Poles at fixed spots. Each site has a variance, and all vary as one power of the depth."""

    spots: tuple[Spots, ...]
    courses: Courses

    def on(self, space: Space) -> Term:
        basis = tuple(b for own in self.spots for b in dense_poles(space, own, self.courses))
        return replace(self, basis=basis) if basis_size(basis) == self.size else self.weighted(1e-60)


def pole_term(
    space: Space, spots: Sequence[Spots], courses: Courses, variance: float, kind: str = "poles"
) -> list[PoleTerm]:
    """None where there are no spots, or no singular solutions."""
    blocks = [(own, block) for own in spots for block in dense_poles(space, own, courses)]
    if not basis_size(basis := tuple(block for _, block in blocks)):
        return []
    sites, depths = np.hstack(
        [np.repeat([own.site, own.depths], block.size // len(own.site), axis=1) for own, block in blocks]
    )
    _, labels, counts = np.unique(sites, return_inverse=True, return_counts=True)
    deepest = np.zeros(len(counts))
    np.maximum.at(deepest, labels, depths)
    mean = np.append(np.full(len(counts), np.log(variance)), 0.0)
    prior = Hyperprior.around(mean, 4.0)
    prior.precision[-1, -1], prior.lower[-1], prior.upper[-1] = 1.0, -1.0, 8.0
    return [
        PoleTerm(
            kind=kind,
            basis=basis,
            theta=mean,
            hyperprior=prior,
            membership=np.column_stack([np.eye(len(counts))[labels], np.log(depths / deepest[labels])]),
            shifts=-0.5 * np.log(counts[labels]),
            spots=tuple(spots),
            courses=courses,
        )
    ]
