"""Dense poles as a term of the prior."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from epgp.basis.blocks import Block, basis_size
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.solutions.poles.dense import Courses, dense_poles
from epgp.solutions.poles.layout import Spots
from epgp.solutions.space import Space

# The hyperprior's deviations of the log-variances: between sets of spots, and within one set.
_SHARED_SPREAD, _OWN_SPREAD = 4.0, 1.5


@dataclass(frozen=True, eq=False, kw_only=True)
class PoleTerm(Grouped):
    """Poles at fixed spots. Each site has a variance, and all vary as one power of the depth."""

    spots: tuple[Spots, ...]
    courses: Courses

    def on(self, space: Space) -> Term:
        basis = tuple(block for *_, block in _blocks(space, self.spots, self.courses))
        return (
            replace(self, basis=basis) if basis_size(basis) == self.size else self.weighted(1e-60)
        )


def _blocks(
    space: Space, spots: Sequence[Spots], courses: Courses
) -> Iterator[tuple[int, Spots, Block]]:
    for number, own in enumerate(spots):
        part = space.parts[own.part]
        anchor = next(other for other in spots if other.part == own.part).positions[0]
        for block in dense_poles(part, own, courses, anchor):
            yield number, own, space.placed(part, block)


def pole_term(
    space: Space, spots: Sequence[Spots], courses: Courses, variance: float, kind: str = "poles"
) -> list[PoleTerm]:
    """A term of poles at some `spots`; none if the system has no singular solutions."""
    blocks = list(_blocks(space, spots, courses))
    if not basis_size(basis := tuple(block for *_, block in blocks)):
        return []
    *sites, depths = np.hstack(
        [
            np.repeat([0 * own.site + n, own.site, own.depths], b.size // len(own.site), axis=1)
            for n, own, b in blocks
        ]
    )
    (groups, _), labels, counts = np.unique(sites, axis=1, return_inverse=True, return_counts=True)
    labels, deepest = labels.ravel(), np.zeros(len(counts))
    np.maximum.at(deepest, labels, depths)
    alike = groups[:, None] == groups
    covariance = block_diag(
        _SHARED_SPREAD**2 * alike + _OWN_SPREAD**2 * np.eye(len(counts)), np.eye(1)
    )
    mean = np.append(np.full(len(counts), np.log(variance)), 0.0)
    prior = replace(Hyperprior.around(mean), precision=np.linalg.inv(covariance))
    prior.lower[-1], prior.upper[-1] = -1.0, 8.0
    return [
        PoleTerm(
            kind=kind,
            basis=basis,
            theta=mean,
            hyperprior=prior,
            membership=np.column_stack(
                [np.eye(len(counts))[labels], np.log(depths / deepest[labels])]
            ),
            shifts=-0.5 * np.log((alike @ counts)[labels]),
            spots=tuple(spots),
            courses=courses,
        )
    ]
