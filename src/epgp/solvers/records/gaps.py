"""The readings that are missing from a period, and their conditional mean."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.precision import ROUNDING, TINY
from epgp.progress import tick
from epgp.solvers.records.circulant import Circulant

# Gaps whose lengths are within this factor share a preconditioner.
_ALIKE = 12
# The share of a record that is tapered at each end.
_TAPERED = 0.15


def bridged(series: Array, missing: Array) -> Array:
    """The series with straight lines across what is missing from its period."""
    result, size = series.T.copy(), len(series)
    for own, absent in zip(result, missing.T.copy(), strict=True):
        read = np.flatnonzero(~absent)
        read = np.concatenate([read[-1:] - size, read, read[:1] + size])
        own[absent] = np.interp(np.flatnonzero(absent), read, own[read % size])
    return np.ascontiguousarray(result.T)


def faded(series: Array, missing: Array) -> Array:
    """The bridged series, tapered to each channel's mean towards the longest gap that all channels
    share. Unlike a straight line across that gap, this adds no power at low frequencies."""
    lengths = _run_lengths(unread := np.asarray(missing.all(axis=1, keepdims=True))) * unread
    is_read, means = lengths[:, 0] < lengths.max(), np.nanmean(series, axis=0)
    distances = scipy.ndimage.distance_transform_cdt(np.tile(is_read, 3))[
        len(series) : 2 * len(series)
    ]
    taper = np.sin(np.pi / 2 * np.minimum(distances / (_TAPERED * is_read.sum()), 1)) ** 2
    return np.asarray(means + taper[:, None] * (bridged(series, missing) - means))


def _run_lengths(missing: Array) -> Array:
    """For each reading, the length of the gap in its channel that it lies in."""
    runs = np.cumsum(np.diff(missing.T, prepend=~missing.T[:, :1])).reshape(missing.T.shape).T
    return np.asarray(np.bincount(runs.ravel())[runs])


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where series (steps, channels) are `missing`.

    Their precision there is that of a circulant, plus U·diag(`signs`)·Uᵀ for the `loadings` U.
    """

    precision: Circulant
    missing: Array
    loadings: Array  # (missing, rank)
    signs: Array

    @cached_property
    def _kinds(self) -> list[tuple[Array, Circulant]]:
        """The blocks of the preconditioner. Gaps are classed by their length, and by whether most
        channels share them. Each class gets the inverse of the precision, averaged over the
        frequencies that such a gap cannot resolve."""
        missing, kinds = self.missing, []
        scales = (np.log(lengths := _run_lengths(missing)) // np.log(_ALIKE)).astype(int)
        is_shared = np.mean(missing, axis=1, keepdims=True) > 0.5
        labels = np.where(missing, 2 * scales + is_shared, -1)
        for label in np.unique(labels[missing]):
            width = max(int(2 * len(missing) / lengths[labels == label].mean()), 1)
            kinds.append((labels == label, self.precision.averaged(width, label % 2 == 0).inverse))
        return kinds

    def _preconditioned(self, columns: Array) -> Array:
        result = np.empty_like(columns)
        for chosen, inverse in self._kinds:
            own = chosen[self.missing]
            result[own] = inverse.among(chosen, columns[own])
        return result

    def _product(self, columns: Array) -> Array:
        border = self.loadings @ (self.signs[:, None] * (self.loadings.T @ columns))
        return np.asarray(self.precision.among(self.missing, columns) + border)

    def _coarse(self, gradients: Array, tolerance: float, steps: int) -> Array | None:
        """With many channels, the Galerkin solution in the few that their waves span, at the steps
        that none has read. That leaves the iterations on all channels little to do."""
        unread, channels = np.asarray(self.missing.all(axis=1)), self.missing.shape[1]
        if not unread.any() or (condensed := self.precision.condensed) is None:
            return None
        (turn, precision), count = condensed, unread.sum() * condensed[0].shape[1]
        chosen = np.repeat(unread, self.missing.sum(axis=1))

        def turned(columns: Array) -> Array:
            own = turn.T @ columns[chosen].reshape(unread.sum(), channels, columns.shape[1])
            return np.asarray(own.reshape(count, columns.shape[1]))

        missing = np.tile(unread[:, None], turn.shape[1])
        gaps = Gaps(precision, missing, turned(self.loadings), self.signs)
        own = gaps.corrections(turned(gradients), tolerance, steps)
        found, own = np.zeros_like(gradients), own.reshape(unread.sum(), turn.shape[1], -1)
        found[chosen] = (turn @ own).reshape(chosen.sum(), -1)
        return found

    def corrections(self, gradients: Array, tolerance: float, steps: int) -> Array:
        """What to add to the missing readings of some series y to minimise yᵀQy, where Qy has the
        `gradients` (missing, columns) there. That gives them their conditional mean.

        Block conjugate gradients run until the last steps gain less than the `tolerance`. The slow
        directions lie at the edges of the gaps, so all columns share them.
        """
        found, descent, gains = np.zeros_like(gradients), -gradients, []
        if (coarse := self._coarse(gradients, tolerance, steps)) is not None:
            found, descent = coarse, descent - self._product(coarse)
        direction, patience = self._preconditioned(descent), max(10 // gradients.shape[1], 2)
        for _ in range(steps):
            tick()
            direction /= np.linalg.norm(direction, axis=0) + TINY
            change = self._product(direction)
            inverse = np.linalg.pinv(direction.T @ change, ROUNDING, hermitian=True)
            lengths = inverse @ (slopes := direction.T @ descent)
            found += direction @ lengths
            descent -= change @ lengths
            gains.append(np.vdot(lengths, slopes) / len(lengths))
            if len(gains) >= patience and sum(gains[-patience:]) < tolerance:
                break
            guess = self._preconditioned(descent)
            direction = guess - direction @ (inverse @ (change.T @ guess))
        return found
