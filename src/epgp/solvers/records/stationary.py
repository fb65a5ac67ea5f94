"""A prior that is stationary in time, and its posterior when no reading of a record is missing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.charts import adjoint
from epgp.basis.exponentials import are_exponentials
from epgp.compute.features import Probe, exponentials, tiles, total
from epgp.compute.levels import AxisLines
from epgp.compute.nufft import harmonic_sums
from epgp.precision import CANCELLED, ROUNDING
from epgp.settings import BLOCK_ENTRIES
from epgp.solutions.waves import WaveBasis
from epgp.solvers.records.circulant import Circulant, Frames, series_of, transform
from epgp.solvers.records.power import BandPower
from epgp.solvers.records.record import NearestSteps, Record

# Past so many times and frequencies, a transform is quicker than the sum.
_DIRECT_ENTRIES = 3e5
# The relative size of the last term of a Taylor series in the lags.
_LAST_TERM = 1e-4
# On the diagonal, so that rounding leaves the covariance positive beside a tiny stated noise.
_JITTER = CANCELLED


@dataclass(frozen=True, eq=False)
class Stationary:
    """The field `known` + Re Σ w·wave over the occupied bins of a `power`, with independent w.

    Series (steps, channels, columns) are in the units of the record, less what is known.
    """

    record: Record
    power: BandPower
    waves: WaveBasis
    known: tuple[Block, ...]
    # As for `Record.responses`. It is false in model files before version 4, whose results must
    # stay the same.
    is_reduced: bool = True

    @cached_property
    def bins(self) -> Array:
        return self.power.occupied

    @cached_property
    def variances(self) -> Array:
        return np.asarray(self.power.waves[self.power.bands[self.bins]])

    @cached_property
    def factors(self) -> Array:
        """The factors on each bin's waves, from the transform and its negative frequencies."""
        return np.asarray(np.where(self.bins > 0, 2, 1) / np.sqrt(len(self.record.values)))

    @cached_property
    def _responses(self) -> tuple[Frames, Array]:
        return self.record.responses(self.waves, self.is_reduced)

    @property
    def matrix(self) -> Array:
        """(bins, size of the frames, waves)."""
        return self._responses[1]

    @cached_property
    def covariance(self) -> Circulant:
        """The covariance of the channels."""
        # The last frequency is real, and has no waves.
        noise = self.power.white + np.pad(self.power.errors[self.power.bands], ((0, 1), (0, 0)))
        frames, matrix = self._responses
        blocks = (matrix * self.variances[:, None]) @ adjoint(matrix)
        blocks[0] = blocks[0].real
        blocks += noise[self.bins][:, None, frames.owners] * np.eye(len(frames.owners))
        blocks *= 1 + _JITTER * self.is_reduced * np.eye(len(frames.owners))
        return Circulant(noise, self.bins, blocks, frames)

    @cached_property
    def _root(self) -> Circulant:
        return self.covariance.root

    @cached_property
    def precision(self) -> Circulant:
        """The inverse covariance. It is formed from the Cholesky factor so that it stays symmetric,
        since the border's correction cancels most of it."""
        if not self.is_reduced:
            return self.covariance.inverse
        root = self._root.inverse
        return replace(root, diagonal=root.diagonal**2, blocks=adjoint(root.blocks) @ root.blocks)

    @property
    def determined(self) -> float:
        """How many real weights the readings determine."""
        left = self.covariance.within * np.einsum("kcc->kc", self.precision.blocks).real
        return 2 * self.record.share * float(np.sum(1 - left))

    @property
    def log_determinant(self) -> float:
        """The log-determinant of the covariance of what was read, by the strong Szegő theorem: its
        share of the whole, plus Σ k·cₖ² for the two ends, with c the cepstra of the channels'
        innovations.

        The steady bin counts in full, and a lone missing reading by its own precision.
        """
        covariance, missing, share = self.covariance, self.record.missing, self.record.share
        steps, unread, whole = len(missing), missing.all(axis=1).sum(), covariance.log_determinant
        pivots = np.einsum("kcc->kc", self._root.blocks).real ** 2
        logs = np.zeros((len(covariance.diagonal), pivots.shape[1]))
        logs[self.bins] = np.log(pivots / covariance.within)
        steady, logs[0] = (1 - share) * np.sum(logs[0] - logs[1]), logs[1]
        lags = np.minimum(np.arange(steps // 2), min(unread, steps - unread))
        ends = lags @ np.sum(series_of(logs)[: steps // 2] ** 2, axis=1) / steps
        lone = np.sum(missing & ~(np.roll(missing, 1, 0) & np.roll(missing, -1, 0)), axis=0) - 2
        gaps = lone @ (np.log(self.precision.variances) + whole / missing.size)
        return float(share * whole + steady + min(ends, 2 * (1 - share) * logs.sum()) + gaps)

    def levels(self, probes: tuple[Probe, ...]) -> Array:
        """The known part, at some readings."""
        return np.concatenate([np.zeros(0), *(total(self.known, probe) for probe in probes)])

    def spectra(self, series: Array) -> Array:
        """The transform at the bins, within the frames."""
        return self.covariance.frames.reduce(transform(series)[self.bins])

    def series(self, spectra: Array) -> Array:
        """The inverse of `spectra`."""
        whole = np.zeros((*self.covariance.diagonal.shape, spectra.shape[2]), dtype=complex)
        whole[self.bins] = self.covariance.frames.expand(spectra)
        return series_of(whole)

    def explain(self, spectra: Array) -> Array:
        """The mean of the weights (bins, waves, columns), given the channels' `spectra`."""
        duals = self.precision.blocks @ spectra
        return np.asarray(self.variances[..., None] * adjoint(adjoint(duals) @ self.matrix))

    def errors(self, waves: Array, bins: Array | slice = slice(None)) -> tuple[Array, Array]:
        """For waves (bins, readings, waves): the Wiener gains on the channels' spectra, and in each
        bin a vector whose squared length is the posterior variance."""
        variances, matrix = self.variances[bins, None], self.matrix[bins]
        gains = adjoint(matrix @ adjoint(waves * variances)) @ self.precision.blocks[bins]
        missed = (waves - gains @ matrix) * np.sqrt(variances)
        noise = gains * np.sqrt(self.covariance.within[bins, None])
        return gains, np.concatenate([missed, noise], axis=2)

    def regression(self, waves: Array) -> tuple[Array, Array]:
        """The gains of `errors`, and the residual waves − gains·matrix. The border divides that by
        the noise, so iterative refinement must restore the digits that the precision lacks."""
        noise, variances = self.covariance.within[:, None], self.variances[:, None]
        gains, missed = np.zeros((*waves.shape[:2], noise.shape[2]), complex), waves
        for _ in range(3):
            defect = (missed * variances) @ adjoint(self.matrix) - gains * noise
            defect[0] = defect[0].real
            gains = gains + defect @ self.precision.blocks
            missed = waves - gains @ self.matrix
        return gains, missed

    def shifts(self, series: Array, cells: NearestSteps) -> Array:
        """How much the mean that one series gives changes from each cell to its reading's stamp,
        by Taylor's series."""
        spectra = self.spectra(series[..., None])
        spectra -= self.covariance.within[..., None] * (self.precision.blocks @ spectra)
        rates = self.record.frequencies(self.bins) * self.record.step
        shifts, powers, size, order = 0 * cells.lags, 1 + 0 * cells.lags, 1.0, 0
        while size > _LAST_TERM:
            order += 1
            spectra *= 1j * rates[:, None, None] / order
            powers *= cells.lags
            shifts += powers * self.series(spectra)[..., 0][cells.index]
            size *= rates[-1] * np.abs(cells.lags).max(initial=0) / (order + 1)
        return shifts

    def lines(
        self, probe: Probe, accuracy: float, products: bool = False
    ) -> Iterator[tuple[Array, Array, Array]]:
        """For each line along time: its points, its shares in them, and its waves (bins, readings,
        waves) at time 0. Many places are interpolated from a few, to this accuracy."""
        axis, blocks = self.record.axis, self.waves.blocks
        if probe.mixing is None and are_exponentials(blocks):
            z = np.vstack([own.frequencies.reshape(-1, probe.points.shape[1]) for own in blocks])
            degree = max(int(own.exponents.max()) for own in blocks)
            found = AxisLines.fewest(probe.points, axis, z, degree, accuracy, products)
        else:
            found = AxisLines.through(probe.points, axis, probe.mixing)
        places = replace(
            probe.take(np.array([own[0] for own in found.members], int)), points=found.places
        )
        for tile in tiles(
            len(found.places), probe.operator.rows * self.variances.size, BLOCK_ENTRIES
        ):
            waves = self.waves.amplitudes([places.take(tile)])
            waves = np.moveaxis(waves.reshape(len(waves), probe.readings, -1, waves.shape[2]), 2, 0)
            yield from zip(found.members[tile], found.shares[tile], waves, strict=True)

    def summed(self, spectra: Array, times: Array) -> Array:
        """Σ over the bins of spectra (bins, readings, columns), as (readings, times, columns)."""
        flat = spectra.reshape(len(self.bins), -1) * self.factors[:, None]
        frequencies = self.record.frequencies(self.bins)[:, None]
        if len(times) * len(self.bins) > _DIRECT_ENTRIES:
            values = harmonic_sums(self.bins, flat, times * self.record.frequencies(np.ones(1))).T
        else:
            values = (exponentials(times[:, None], 1j * frequencies) @ flat).real
        return np.asarray(values.reshape(len(times), *spectra.shape[1:]).swapaxes(0, 1))

    def superposed(self, weights: Array, probe: Probe) -> Array:
        """The fields (readings, columns) of weights (bins, waves, columns)."""
        values = np.zeros((probe.readings, len(probe.points), weights.shape[2]))
        for own, shares, waves in self.lines(probe, ROUNDING):
            times = probe.points[own, self.record.axis]
            values[:, own] += shares[:, None] * self.summed(waves @ weights, times)
        return values.reshape(probe.size, weights.shape[2])
