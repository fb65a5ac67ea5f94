"""Greedy pursuit: one loop that adds lines, sinusoids or poles for as long as they pay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

Fit = TypeVar("Fit")


class Pursuit(Generic[Fit]):
    """`extended` adds the best candidates to a fit and refines it; it gives None if it cannot.

    The pursuit is `finished` once `patience` rounds in a row have failed to lower the `loss` by
    `margin` nats. `kept` is the last fit that did lower it. A caller may pause between rounds.
    """

    def __init__(
        self,
        start: Fit,
        extended: Callable[[Fit], Fit | None],
        loss: Callable[[Fit], float],
        margin: float = 0.0,
        patience: int = 1,
    ) -> None:
        self.latest, self.kept, self.finished = start, start, False
        self._extended, self._loss, self._margin, self._patience = extended, loss, margin, patience
        self._lowest, self._stalls = loss(start), 0

    def advance(self) -> bool:
        """One round; false if there was none left."""
        if self.finished or (fit := self._extended(self.latest)) is None:
            self.finished = True
            return False
        self.latest, loss, self._stalls = fit, self._loss(fit), self._stalls + 1
        if loss <= self._lowest - self._margin:
            self.kept, self._stalls = fit, 0
        self._lowest, self.finished = min(loss, self._lowest), self._stalls >= self._patience
        return True

    def run(self, rounds: int) -> Fit:
        for _ in range(rounds):
            self.advance()
        return self.kept
