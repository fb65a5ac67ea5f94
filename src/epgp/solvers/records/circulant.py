"""A covariance that is stationary on a period."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from epgp.arrays import Array
from epgp.compute.blas import spare_threads
from epgp.compute.features import tiles

_ENTRIES = 1 << 21


def transform(series: Array) -> Array:
    """The unitary Fourier transform along the first axis."""
    return np.asarray(fft.rfft(series, axis=0, norm="ortho", workers=max(spare_threads(), 1)))


def series_of(spectra: Array) -> Array:
    return np.asarray(fft.irfft(spectra, axis=0, norm="ortho", workers=max(spare_threads(), 1)))


@dataclass(frozen=True, eq=False)
class Circulant:
    """A matrix (channels, channels) for each frequency: `blocks` at the `bins`, and elsewhere the
    `diagonal` (frequencies, channels). Series have the shape (steps, channels, columns)."""

    diagonal: Array
    bins: Array
    blocks: Array

    @cached_property
    def inverse(self) -> Circulant:
        return Circulant(1 / self.diagonal, self.bins, np.linalg.inv(self.blocks))

    @property
    def root(self) -> Circulant:
        """L, with L·Lᴴ the matrix."""
        return Circulant(np.sqrt(self.diagonal), self.bins, np.linalg.cholesky(self.blocks))

    def __matmul__(self, series: Array) -> Array:
        spectra = transform(series)
        own = self.blocks @ spectra[self.bins]
        spectra *= self.diagonal[..., None]
        spectra[self.bins] = own
        return series_of(spectra)

    def _total(self, values: Array) -> Array:
        """The sum over all frequencies, of which the negative ones mirror these."""
        return np.asarray(2 * values.sum(axis=0) - values[0] - values[-1])

    @cached_property
    def _diagonal(self) -> Array:
        diagonal = self.diagonal.copy()
        diagonal[self.bins] = np.einsum("kcc->kc", self.blocks).real
        return diagonal

    @property
    def variances(self) -> Array:
        """Each channel's entry on the diagonal, in time."""
        return np.asarray(self._total(self._diagonal) / (2 * len(self.diagonal) - 2))

    @property
    def log_determinant(self) -> float:
        logs = np.log(self.diagonal).sum(axis=1)
        logs[self.bins] = np.linalg.slogdet(self.blocks)[1]
        return float(self._total(logs))

    def among(self, chosen: Array, columns: Array) -> Array:
        """The product with the block of some `chosen` (steps, channels) readings."""
        result, places = np.empty_like(columns), np.flatnonzero(chosen)
        for tile in tiles(columns.shape[1], chosen.size, _ENTRIES):
            series = np.zeros((chosen.size, tile.stop - tile.start))
            series[places] = columns[:, tile]
            whole = self @ series.reshape(*chosen.shape, -1)
            result[:, tile] = whole.reshape(series.shape)[places]
        return result

    def averaged(self, width: int, is_diagonal: bool) -> Circulant:
        """Over runs of that many frequencies."""
        count, channels = self.diagonal.shape
        run, starts = np.arange(count) // width, np.arange(0, count, width)
        sizes = np.bincount(run)[:, None]
        diagonal = (np.add.reduceat(self._diagonal, starts) / sizes)[run]
        if is_diagonal:
            return Circulant(diagonal, self.bins[:0], self.blocks[:0])
        runs, first = np.unique(run[self.bins], return_index=True)
        bins = np.flatnonzero(np.isin(run, runs))
        blocks = np.add.reduceat(self.blocks, first) / sizes[runs, None]
        blocks = blocks[np.searchsorted(runs, run[bins])]
        blocks[:, range(channels), range(channels)] = diagonal[bins]
        return Circulant(diagonal, bins, blocks)
