"""The covariance of readings' errors: an independent part, and each channel's shared ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky_banded, lapack

from epgp.arrays import Array
from epgp.model.channels import Channels
from epgp.precision import TINY


def _solve_bidiagonal(below: Array, columns: Array, transposed: bool = False) -> Array:
    """The solution for a lower bidiagonal matrix with ones on its diagonal, whose row i also has
    below[i]."""
    band = np.stack([np.ones(len(below)), np.roll(below, -1)])
    return np.asarray(lapack.dtbtrs(band, columns, "L", "T" if transposed else "N", "U")[0])


@dataclass(frozen=True, eq=False)
class ErrorCovariance:
    """N = V + a·aᵀ + g·gᵀ + K within each channel, and V elsewhere, for the `variances` V.

    a and g are what one deviation of the `offsets` and of the `gains` adds to each reading.
    The drift is an Ornstein-Uhlenbeck process, with
    Kᵢⱼ = bᵢ·bⱼ·exp(−|tᵢ − tⱼ|/τ) for its deviations b, the `drifts`, and its `times` τ. A
    bidiagonal B turns it into independent shocks, so B·(V + K)·Bᵀ is tridiagonal, and all the work
    is linear in the readings.
    """

    variances: Array
    channels: Channels
    offsets: Array
    gains: Array
    drifts: Array
    times: Array

    @staticmethod
    def independent(variances: Array) -> ErrorCovariance:
        zeros = np.zeros(len(variances))
        return ErrorCovariance(variances, Channels.none(len(zeros)), zeros, zeros, zeros, zeros + 1)

    @property
    def is_independent(self) -> bool:
        return not len(self.channels.chain)

    @property
    def diagonal(self) -> Array:
        return np.asarray(self.variances + self.offsets**2 + self.gains**2 + self.drifts**2)

    def scaled(self, factors: Array | float) -> ErrorCovariance:
        sizes = self.offsets * factors, self.gains * factors, self.drifts * factors
        return ErrorCovariance(self.variances * factors**2, self.channels, *sizes, self.times)

    def take(self, rows: Array) -> ErrorCovariance:
        shared = (self.offsets[rows], self.gains[rows], self.drifts[rows], self.times[rows])
        return ErrorCovariance(self.variances[rows], self.channels.take(rows), *shared)

    def __add__(self, later: ErrorCovariance) -> ErrorCovariance:
        """The covariance of these readings and then the later ones, which may continue their
        channels."""
        both = [(e.variances, e.offsets, e.gains, e.drifts, e.times) for e in (self, later)]
        variances, *shared = np.hstack(both)
        return ErrorCovariance(variances, self.channels + later.channels, *shared)

    @cached_property
    def _recurrence(self) -> tuple[Array, Array]:
        """Along the chain: the share of the drift that is carried on, and each shock's variance."""
        chain = self.channels.chain
        drifts, decay = self.drifts[chain], self.channels.steps / self.times[chain]
        before = np.roll(drifts, 1)
        carried = np.exp(-decay) * drifts / np.where(before > 0, before, np.inf)
        return carried, -np.expm1(-2 * decay) * drifts**2

    @property
    def drift_ratios(self) -> Array:
        """For each reading, the variance of the drift since the one before, over its noise's."""
        shocks, channels = np.zeros(len(self.variances)), self.channels
        shocks[channels.chain] = self._recurrence[1] * np.isfinite(channels.steps)
        return shocks / self.variances

    @cached_property
    def _factor(self) -> tuple[Array, Array]:
        """B·(V + K)·Bᵀ = L·D²·Lᵀ with ones on the diagonal of L: what is below it, and D."""
        (carried, shocks), own = self._recurrence, self.variances[self.channels.chain]
        before = carried * np.roll(own, 1)
        band = np.stack([own + carried * before + shocks, -np.roll(before, -1)])
        diagonal, below = cholesky_banded(band, lower=True)
        return np.roll(below / diagonal, 1), diagonal

    def _innovations(self, chained: Array) -> Array:
        """D⁻¹·L⁻¹·B, which whitens V + K, times columns along the chain. They are overwritten."""
        carried, (below, diagonal) = self._recurrence[0], self._factor
        if carried.any():
            chained[1:] -= carried[1:, None] * chained[:-1]
            chained = _solve_bidiagonal(below, chained)
        chained /= diagonal[:, None]
        return chained

    def _innovations_transposed(self, chained: Array) -> Array:
        carried, (below, diagonal) = self._recurrence[0], self._factor
        chained = _solve_bidiagonal(below, chained / diagonal[:, None], transposed=True)
        chained[:-1] -= carried[1:, None] * chained[1:]
        return chained

    def _by_channel(self, chained: Array) -> sparse.csr_array:
        """A row for each channel, with its own entries of a vector along the chain."""
        return sparse.csr_array((chained, (self.channels.labels, np.arange(len(chained)))))

    @cached_property
    def _patterns(self) -> list[tuple[Array, Array]]:
        """The rank-one terms of the offsets and then of the gains: each vector u, whitened for V +
        K and the terms before it, and each channel's uᵀu."""
        found: list[tuple[Array, Array]] = []
        for sizes in (own for own in (self.offsets, self.gains) if own.any()):
            white = self._without(found, self._innovations(sizes[self.channels.chain, None]))[:, 0]
            found.append((white, np.bincount(self.channels.labels, white**2)))
        return found

    def _without(self, patterns: list[tuple[Array, Array]], chained: Array) -> Array:
        """The columns times (I + u·uᵀ)^−½ in each channel, for each pattern u in turn."""
        for white, squares in patterns:
            rows, root = self._by_channel(white), np.sqrt(1 + squares)
            chained -= rows.T @ ((rows @ chained) / (root * (1 + root))[:, None])
        return chained

    def whiten(self, columns: Array, transposed: bool = False) -> Array:
        """W·columns or Wᵀ·columns, with WᵀW = N⁻¹. The columns (n, k) or (n,) are overwritten."""
        table, chain = columns if columns.ndim == 2 else columns[:, None], self.channels.chain
        if not table.size:
            return columns
        chained = table[chain]
        if len(chain) < len(table):
            table /= np.sqrt(self.variances)[:, None]
        if len(chain) and transposed:
            table[chain] = self._innovations_transposed(
                self._without(self._patterns[::-1], chained)
            )
        elif len(chain):
            chained = np.ascontiguousarray(self._innovations(chained))
            table[chain] = self._without(self._patterns, chained)
        return columns

    @property
    def excess(self) -> float:
        """log det N − log det V."""
        if self.is_independent:
            return 0.0
        ratios = self._factor[1] ** 2 / self.variances[self.channels.chain]
        return float(np.log(ratios).sum() + sum(np.log1p(own).sum() for _, own in self._patterns))

    @property
    def precisions(self) -> Array:
        """The diagonal of N⁻¹, by Takahashi's recurrence and the Sherman-Morrison formula."""
        result = 1 / self.variances
        if not self.is_independent:
            below, diagonal = self._factor
            own = _solve_bidiagonal(-(below**2), diagonal[:, None] ** -2, transposed=True)[:, 0]
            carried = self._recurrence[0]
            own += np.roll(own * carried * (carried + 2 * below), -1)
            for rank, (white, squares) in enumerate(self._patterns):
                duals = self._without(self._patterns[:rank], white[:, None].copy())
                duals = self._innovations_transposed(duals)[:, 0]
                own -= duals**2 / (1 + squares[self.channels.labels])
            result[self.channels.chain] = own
        return np.asarray(result)

    def product(self, kind: str, columns: Array) -> Array:
        """The covariance of the offsets, the gains or the drift, times some columns."""
        chain, result = self.channels.chain, np.zeros_like(columns)
        if kind != "drift":
            rows = self._by_channel((self.gains if kind == "gain" else self.offsets)[chain])
            result[chain] = rows.T @ (rows @ columns[chain])
            return result
        carried, shocks = self._recurrence
        duals = _solve_bidiagonal(-carried, columns[chain], transposed=True)
        result[chain] = _solve_bidiagonal(-carried, shocks[:, None] * duals)
        return result

    def coarsened(self, rows: Array) -> tuple[Array, ErrorCovariance]:
        """The rows and their covariance after a Givens rotation of each pair of neighbours in a
        channel into a weighted mean and a difference. The difference has no offset, and is taken to
        have no drift."""
        channels, deviations = self.channels, np.sqrt(self.variances)
        place = np.arange(len(channels.chain))
        rank = place - np.flatnonzero(np.isinf(channels.steps))[channels.labels]
        second, first = (channels.chain[place[rank % 2 == 1] - back] for back in (0, 1))
        white, rows = self.scaled(1 / deviations), rows / deviations[:, None]
        loading = np.hypot(white.offsets, white.drifts) + TINY
        cos, sin = loading[[first, second], None] / np.hypot(*loading[[first, second], None])
        rows[first], rows[second] = (
            cos * rows[first] + sin * rows[second],
            cos * rows[second] - sin * rows[first],
        )
        key, order = channels.key.copy(), channels.order.copy()
        key[second], order[first] = 0, (order[first] + order[second]) / 2
        for shared in (white.offsets, white.drifts):
            shared[first], shared[second] = np.hypot(shared[first], shared[second]), 0
        return rows, replace(white, channels=replace(channels, key=key, order=order))
