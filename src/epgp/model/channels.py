"""Channels: the series of readings that one sensor takes of one quantity."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from epgp.arrays import Array
from epgp.precision import TINY

# A sensor with fewer readings shows no offset or drift of its own.
SHORTEST_SERIES = 5


def surprise(labels: Array, pattern: Array, residuals: Array) -> float:
    """The negative log p-value of a χ² test that whitened residuals have no component along the
    `pattern` within each label."""
    squares = np.bincount(labels, pattern * residuals) ** 2
    chance = chdtrc(len(squares), np.sum(squares / (np.bincount(labels, pattern**2) + TINY)))
    return float(-np.log(chance)) if chance else 1e6


@dataclass(frozen=True, eq=False)
class Channels:
    """For each reading: its channel's `key` (0 for none), and its time or place in the `order`.

    `loading` is the scale of the reading's noise group over the reading's spread, and so the factor
    on an offset or a drift. `levels` are the factors on a gain: the readings as a fit predicts
    them, over their spreads, or else 0.
    """

    key: Array
    order: Array
    loading: Array
    levels: Array

    @staticmethod
    def none(count: int) -> Channels:
        return Channels(np.zeros(count, dtype=np.int64), *np.zeros((3, count)))

    def take(self, rows: Array) -> Channels:
        return Channels(self.key[rows], self.order[rows], self.loading[rows], self.levels[rows])

    def __add__(self, later: Channels) -> Channels:
        rest = np.hstack([(own.order, own.loading, own.levels) for own in (self, later)])
        return Channels(np.append(self.key, later.key), *rest)

    @cached_property
    def chain(self) -> Array:
        """The readings that have a channel: one channel after the other, each in its order."""
        rows = np.flatnonzero(self.key)
        return np.asarray(rows[np.lexsort((self.order[rows], self.key[rows]))])

    @cached_property
    def steps(self) -> Array:
        """Along the chain, how far each reading follows the one before; infinite for a first."""
        key, order = self.key[self.chain], self.order[self.chain]
        return np.where(np.diff(key, prepend=0) == 0, np.diff(order, prepend=0), np.inf)

    @cached_property
    def labels(self) -> Array:
        """Along the chain, the channels counted from 0."""
        return np.asarray(np.cumsum(np.isinf(self.steps)) - 1)

    @cached_property
    def lengths(self) -> Array:
        """Along the chain, the number of distinct times in each reading's channel."""
        return np.asarray(np.bincount(self.labels, self.steps > 0)[self.labels])

    @property
    def are_series(self) -> bool:
        """Whether a third of the readings, or more, come from sensors that read again and again."""
        return bool(3 * np.count_nonzero(self.lengths >= SHORTEST_SERIES) > len(self.chain))

    @property
    def usual_step(self) -> float:
        return float(np.median(self.steps[np.isfinite(self.steps) & (self.steps > 0)]))

    def stretches(self, count: int) -> Array:
        """Along the chain, labels from 0 that cut each channel into up to that many equal parts."""
        first = np.flatnonzero(np.isinf(self.steps))[self.labels]
        part = (np.arange(len(first)) - first) * count // np.bincount(self.labels)[self.labels]
        return np.unique(count * self.labels + part, return_inverse=True)[1]
