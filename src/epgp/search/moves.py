"""What the terms of a model propose to the search."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from epgp.model.model import Model
from epgp.settings import SOME_STEPS, SearchBudget
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned

# Passes over the design cost as much as this many more rows or features would.
_PER_ENTRY = 250
# Beside a drift, finer features gain so many times what the leverages promise.
_UNDER_DRIFT = 6.0
# A move that is repeated is expected to gain this share of what it did last time.
_REPEATED_SHARE = 0.25
# The operations for reading a row of a stream again.
_READING_FLOPS = 2e4
# Below this relative noise a solve needs QR, which costs so many times as much.
_QR_NOISE, _QR_COST = 1e-5, 3


@dataclass(frozen=True, eq=False)
class Move:
    """A model to try, which `propose` builds only if the move is taken.

    It is expected to lower the loss by `gain` for `cost` operations. Its hyperparameters are
    learned in up to `steps` steps; first on that many `rows`, if given. It is kept unless its loss
    is above that of its family's best by more than `slack`.
    """

    name: str
    propose: Callable[[], Model | None]
    gain: float = np.inf
    cost: float = 0.0
    steps: int = SOME_STEPS
    rows: int | None = None
    slack: float = 0.0


@dataclass(frozen=True, eq=False)
class Stage:
    """A fit that the search has reached, the last `gains` of the moves tried in its family, and
    the `leader` on the same rows."""

    fit: Conditioned
    data: Data
    budget: SearchBudget
    rng: np.random.Generator
    gains: Mapping[str, float] = field(default_factory=dict)
    leader: Conditioned | None = None

    @property
    def awaits_rows(self) -> bool:
        return self.fit.rows < self.data.size

    @property
    def hidden_detail(self) -> float:
        """A factor on the expected gain of finer features. A drift absorbs fine detail, so the
        leverages then understate that gain."""
        return _UNDER_DRIFT if self.fit.model.noise.error("drift") else 1.0

    def expected(self, move: str, at_first: float) -> float:
        """The expected gain of a move: `at_first`, or a share of what it gained last time."""
        return min(at_first, _REPEATED_SHARE * self.gains.get(move, np.inf))

    def cost(self, features: float, steps: int = 3) -> float:
        """The operations for some Newton `steps` on a model of so many `features`."""
        fit = self.fit
        reading = 0 if fit.design.data else _READING_FLOPS * fit.rows
        return steps * step_cost(fit.model, min(fit.rows, 3 * features), features) + reading


Proposer = Callable[[Stage], Iterable[Move]]


def step_cost(model: Model, rows: float, features: float) -> float:
    """Operations for one factorisation and its leverages. Precise readings need the slower QR."""
    small, large = sorted((rows, features))
    factor = _QR_COST if model.noise.factors.min() < _QR_NOISE else 1
    return 2 * (small + _PER_ENTRY) * small * large * factor
