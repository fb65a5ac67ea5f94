"""A covariance that is stationary on a period."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft

from epgp.arrays import Array
from epgp.basis.charts import adjoint
from epgp.compute.blas import spare_threads
from epgp.compute.features import tiles
from epgp.precision import CANCELLED
from epgp.settings import TILE_ENTRIES


def transform(series: Array) -> Array:
    """The unitary Fourier transform along the first axis."""
    return np.asarray(fft.rfft(series, axis=0, norm="ortho", workers=max(spare_threads(), 1)))


def series_of(spectra: Array) -> Array:
    return np.asarray(fft.irfft(spectra, axis=0, norm="ortho", workers=max(spare_threads(), 1)))


@dataclass(frozen=True, eq=False)
class Frames:
    """At each of some frequencies, orthonormal `vectors` (bins, channels, size) that span the
    waves' values at the channels. Each vector lies within one noise group, and `owners` has a
    channel of that group.

    Without vectors, the frame is the identity.
    """

    owners: Array
    vectors: Array | None = None

    def reduce(self, spectra: Array) -> Array:
        return spectra if self.vectors is None else adjoint(adjoint(spectra) @ self.vectors)

    def expand(self, reduced: Array) -> Array:
        return reduced if self.vectors is None else np.asarray(self.vectors @ reduced)

    def take(self, bins: Array) -> Frames:
        return self if self.vectors is None else Frames(self.owners, self.vectors[bins])


@dataclass(frozen=True, eq=False)
class Circulant:
    """A block-circulant matrix, stored as one matrix (channels, channels) for each frequency:
    `blocks` within the `frames` at the `bins`, and elsewhere the `diagonal` (frequencies,
    channels).

    Series have the shape (steps, channels, columns).
    """

    diagonal: Array
    bins: Array
    blocks: Array
    frames: Frames

    @cached_property
    def inverse(self) -> Circulant:
        return replace(self, diagonal=1 / self.diagonal, blocks=np.linalg.inv(self.blocks))

    @property
    def root(self) -> Circulant:
        """L, with L·Lᴴ the matrix."""
        blocks = np.linalg.cholesky(self.blocks)
        return replace(self, diagonal=np.sqrt(self.diagonal), blocks=blocks)

    @cached_property
    def within(self) -> Array:
        """The `diagonal` within the frames: (bins, size)."""
        return np.asarray(self.diagonal[self.bins][:, self.frames.owners])

    @cached_property
    def _excess(self) -> Array:
        """What the blocks add to the diagonal."""
        return np.asarray(self.blocks - self.within[..., None] * np.eye(self.blocks.shape[1]))

    def __matmul__(self, series: Array) -> Array:
        spectra = transform(series)
        own = spectra[self.bins]
        spectra *= self.diagonal[..., None]
        if self.frames.vectors is None:
            spectra[self.bins] = self.blocks @ own
        else:
            spectra[self.bins] += self.frames.expand(self._excess @ self.frames.reduce(own))
        return series_of(spectra)

    def part(self, channels: Array, count: int | None = None) -> Circulant:
        """The matrix among some channels, with blocks at the first `count` bins or at all."""
        bins, diagonal = self.bins[:count], self.diagonal[:, channels]
        if self.frames.vectors is None:
            blocks = self.blocks[:count, channels][..., channels]
        else:
            vectors = self.frames.vectors[:count, channels]
            blocks = vectors @ self._excess[:count] @ adjoint(vectors)
            blocks += diagonal[bins, None] * np.eye(len(channels))
        return Circulant(diagonal, bins, blocks, Frames(np.arange(len(channels))))

    @cached_property
    def condensed(self) -> tuple[Array, Circulant] | None:
        """Real orthonormal columns U that span the frames of all frequencies, and Uᵀ·matrix·U.

        None unless they are far fewer than the channels. Each lies among channels of one noise.
        """
        if (vectors := self.frames.vectors) is None:
            return None
        flat = (
            np.ascontiguousarray(vectors.swapaxes(0, 1)).reshape(vectors.shape[1], -1).view(float)
        )
        noises, parts = self.diagonal.sum(axis=0), []
        for own in (np.flatnonzero(noises == noise) for noise in np.unique(noises)):
            sizes, turn = np.linalg.eigh(flat[own] @ flat[own].T)
            parts.append(np.eye(len(noises))[:, own] @ turn[:, sizes > CANCELLED * sizes[-1]])
        if 3 * (columns := np.hstack(parts)).shape[1] > len(noises):
            return None
        diagonal, turns = self.diagonal[:, np.abs(columns).argmax(axis=0)], columns.T @ vectors
        own = np.arange(columns.shape[1])
        blocks = turns @ self._excess @ adjoint(turns)
        blocks[:, own, own] += diagonal[self.bins]
        return columns, Circulant(diagonal, self.bins, blocks, Frames(own))

    def _total(self, values: Array) -> Array:
        """The sum over all frequencies, of which the negative ones mirror these."""
        return np.asarray(2 * values.sum(axis=0) - values[0] - values[-1])

    @cached_property
    def _diagonal(self) -> Array:
        diagonal = self.diagonal.copy()
        if (vectors := self.frames.vectors) is None:
            diagonal[self.bins] = np.einsum("kcc->kc", self.blocks).real
        else:
            pair = (vectors @ self._excess).view(float), vectors.view(float)
            diagonal[self.bins] += np.einsum("kcr,kcr->kc", *pair)
        return diagonal

    @property
    def variances(self) -> Array:
        """Each channel's entry on the diagonal, in time."""
        return np.asarray(self._total(self._diagonal) / (2 * len(self.diagonal) - 2))

    @property
    def log_determinant(self) -> float:
        logs = np.log(self.diagonal).sum(axis=1)
        logs[self.bins] += np.linalg.slogdet(self.blocks)[1] - np.log(self.within).sum(axis=1)
        return float(self._total(logs))

    def among(self, chosen: Array, columns: Array) -> Array:
        """The product of `columns` with the submatrix of some `chosen` (steps, channels)
        readings."""
        result, places = np.empty_like(columns), np.flatnonzero(chosen)
        for tile in tiles(columns.shape[1], chosen.size, TILE_ENTRIES):
            series = np.zeros((chosen.size, tile.stop - tile.start))
            series[places] = columns[:, tile]
            whole = self @ series.reshape(*chosen.shape, -1)
            result[:, tile] = whole.reshape(series.shape)[places]
        return result

    def averaged(self, width: int, is_diagonal: bool) -> Circulant:
        """The matrix averaged over runs of that many frequencies, each within the frame of its
        middle."""
        count, channels = self.diagonal.shape
        run, starts = np.arange(count) // width, np.arange(0, count, width)
        sizes, vectors = np.bincount(run)[:, None], self.frames.vectors
        is_whole = is_diagonal or vectors is None
        diagonal = np.add.reduceat(self._diagonal if is_whole else self.diagonal, starts) / sizes
        if is_diagonal:
            nothing = np.zeros((0, channels, channels))
            return Circulant(diagonal[run], self.bins[:0], nothing, Frames(np.arange(channels)))
        runs, first, counts = np.unique(run[self.bins], return_index=True, return_counts=True)
        middles, own = first + counts // 2, np.arange(len(self.frames.owners))
        if vectors is None:
            blocks = self.blocks * (own[:, None] != own)
        else:
            turns = self.frames.take(np.repeat(middles, counts)).reduce(vectors)
            blocks = turns @ self._excess @ adjoint(turns)
        blocks = np.add.reduceat(blocks, first) / sizes[runs, None]
        blocks[:, own, own] += diagonal[runs][:, self.frames.owners]
        bins = np.flatnonzero(np.isin(run, runs))
        places = np.searchsorted(runs, run[bins])
        return Circulant(diagonal[run], bins, blocks[places], self.frames.take(middles[places]))
