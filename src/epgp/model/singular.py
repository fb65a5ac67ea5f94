"""Solutions with branch cuts as a term of the prior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.basis.blocks import basis_size
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.solutions.singular.cuts import Cut, series_of
from epgp.solutions.space import Space

# The variances start to fall by this many nats with each power.
_DECAY = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class SingularTerm(Grouped):
    """Each series has a variance. All fall at one rate with their powers, and poles vary as one
    power of their depth."""

    cuts: tuple[Cut, ...]

    def on(self, space: Space) -> Term:
        others = singular_term(space, self.cuts, 1.0)
        is_alike = others and others[0].size == self.size
        return replace(self, basis=others[0].basis) if is_alike else self.weighted(1e-60)


def singular_term(space: Space, cuts: Sequence[Cut], variance: float) -> list[SingularTerm]:
    parts = [(space.parts[cut.part], cut) for cut in cuts]
    found = [(part, own) for part, cut in parts for own in series_of(space, part, cut)]
    if not basis_size(basis := tuple(space.placed(part, own.block) for part, own in found)):
        return []
    rows = (
        np.repeat(np.broadcast_arrays(n, s.ranks, s.depths, range(s.block.nodes)), s.block.width, 1)
        for n, (_, s) in enumerate(found)
    )
    numbers, ranks, depths, _ = np.hstack(list(rows))
    theta = np.append(np.full(len(found), np.log(variance)), [_DECAY, 0.0])
    prior = Hyperprior.joined([Hyperprior.around(theta[:-2]), Hyperprior.around(theta[-2:], 1.5)])
    prior.lower[-2:], prior.upper[-2:] = -1.0, 8.0
    return [
        SingularTerm(
            kind="singular",
            basis=basis,
            theta=theta,
            hyperprior=prior,
            is_approximate=False,
            membership=np.column_stack(
                [np.eye(len(found))[numbers.astype(int)], -ranks, np.log(depths)]
            ),
            cuts=tuple(cuts),
        )
    ]
