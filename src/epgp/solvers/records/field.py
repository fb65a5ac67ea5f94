"""The posterior of a record."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.charts import adjoint
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, exponentials, tiles, total
from epgp.compute.hashing import row_keys
from epgp.compute.nufft import wave_field
from epgp.errors import DataError
from epgp.model.observations import Observations
from epgp.solutions.waves import amplitudes
from epgp.solvers.records.circulant import Circulant, transform
from epgp.solvers.records.gaps import Gaps, bridged
from epgp.solvers.records.power import BandPower
from epgp.solvers.records.record import Record

# Draws of what is missing, which give the doubt near gaps to about a seventh.
_DRAWS, _DRAW_STEPS, _DRAW_TOLERANCE = 24, 60, 5.0
_ENTRIES, _DIRECT_ENTRIES, _COVARIANCE_BINS = 1 << 21, 2e6, 150


@dataclass(frozen=True, eq=False)
class RecordField:
    """The `constant` plus Σ w·wave over the occupied bins of a `power`, given a `record`.

    Each block of the `basis` has the same nodes in every such bin. The record's values are less the
    constant, and are `filled` in with their conditional mean.
    """

    record: Record
    power: BandPower
    basis: tuple[Block, ...]
    constant: tuple[Block, ...]
    filled: Array

    @cached_property
    def bins(self) -> Array:
        return self.power.occupied

    @cached_property
    def _variances(self) -> Array:
        return np.asarray(self.power.waves[self.power.bands[self.bins]])

    @cached_property
    def _matrix(self) -> Array:
        """(bins, channels, waves)."""
        found = amplitudes(self.basis, len(self.bins), self.record.probes)
        return np.ascontiguousarray(found.swapaxes(0, 1) / self.record.spread[:, None])

    @cached_property
    def circulant(self) -> Circulant:
        """The covariance of the channels."""
        # The last frequency is real, and has no waves.
        noise = self.power.white + np.pad(self.power.errors[self.power.bands], ((0, 1), (0, 0)))
        blocks = (self._matrix * self._variances[:, None]) @ adjoint(self._matrix)
        blocks[0] = blocks[0].real
        blocks += noise[self.bins, None] * np.eye(noise.shape[1])
        return Circulant(noise, self.bins, blocks)

    def refilled(self, tolerance: float, steps: int) -> RecordField:
        filled = Gaps(self.circulant.inverse, self.record.missing).filled(
            self.filled, tolerance, steps
        )
        other = replace(self, filled=filled)
        vars(other).update(_matrix=self._matrix, circulant=self.circulant)
        return other

    def _explain(self, spectra: Array) -> Array:
        """The mean of the weights (bins, waves, columns), given the channels' transforms."""
        duals = self.circulant.inverse.blocks @ spectra
        return np.asarray(self._variances[..., None] * adjoint(adjoint(duals) @ self._matrix))

    @cached_property
    def _factors(self) -> Array:
        """On each bin's waves, from the transform and its negative frequencies."""
        return np.asarray(np.where(self.bins > 0, 2, 1) / np.sqrt(len(self.filled)))

    @cached_property
    def weights(self) -> Array:
        return self._explain(transform(self.filled)[self.bins, :, None])

    @property
    def determined(self) -> float:
        """How many real weights the readings determine."""
        noise, inverse = self.circulant.diagonal[self.bins], self.circulant.inverse.blocks
        return 2 * self.record.share * float(np.sum(1 - noise * np.einsum("kcc->kc", inverse).real))

    @cached_property
    def _gaps(self) -> Array:
        """(bins, channels, draws): transforms of the errors of filling in, by Matheron's rule."""
        rng, missing, circulant = np.random.default_rng(0), self.record.missing, self.circulant
        root, parts = circulant.root, []
        for _ in range(_DRAWS):
            draw = root @ rng.standard_normal((*missing.shape, 1))
            guess = bridged(draw[..., 0], missing)[..., None]
            parts.append(((draw - guess)[missing], (circulant.inverse @ guess)[missing]))
        errors, duals = map(np.hstack, zip(*parts, strict=True))
        errors -= Gaps(circulant.inverse, missing).corrections(duals, _DRAW_TOLERANCE, _DRAW_STEPS)
        series, found = np.zeros(missing.shape), []
        for error in errors.T:
            series[missing] = error / np.sqrt(_DRAWS)
            found.append(transform(series)[self.bins])
        return np.stack(found, axis=2)

    def held_out(self, data: Observations, absent: Array) -> tuple[Array, Array]:
        """Each reading's error when all that are not `absent` predict it, and its deviation."""
        record, precision = self.record, self.circulant.inverse
        cells, series, missing = record.cells(data), self.filled.copy(), record.missing.copy()
        spread = record.spread[cells[1]]
        constants = np.concatenate([total(self.constant, probe) for probe in record.probes])
        values = (data.values - constants[cells[1]]) / spread
        series[cells], missing[cells] = np.where(absent, series[cells], values), absent
        if (missing != record.missing).any():
            series = Gaps(precision, missing).filled(series, 1.0, _DRAW_STEPS)
        duals = (precision @ series[..., None])[cells][:, 0]
        diagonal = precision.variances[cells[1]]
        residuals = np.where(absent, values - series[cells], duals / diagonal)
        return residuals * spread, spread / np.sqrt(diagonal)

    def channels_held_out(self, data: Observations, labels: Array) -> tuple[Array, Array]:
        """Likewise when the channels of each label are predicted from all the others."""
        (steps, channel), precision = self.record.cells(data), self.circulant.inverse
        owners = np.zeros(len(self.record.keys), dtype=int)
        owners[channel] = labels
        if (owners[channel] != labels).any():
            raise DataError("A long record is cross-validated by rows, or by whole sensors.")
        blocks = np.linalg.inv(precision.blocks * (owners[:, None] == owners))
        left = replace(self.circulant, blocks=blocks)
        errors = (left @ (precision @ self.filled[..., None]))[steps, channel, 0]
        spread = self.record.spread
        return errors * spread[channel], (np.sqrt(left.variances) * spread)[channel]

    def shared_errors(self) -> tuple[Array, Array, Array]:
        """Each channel's offset, the deviation of that, and the size of its drift."""
        power, steps, spread = self.power, len(self.filled), self.record.spread
        prior = np.where(power.errors[0], power.errors[0], steps * power.white)
        spectra = transform(self.filled)
        inverse = np.linalg.inv(self.circulant.blocks[0].real + np.diag(prior - power.errors[0]))
        offsets, left = prior * (inverse @ spectra[0].real), prior - prior**2 * np.diagonal(inverse)
        duals = transform(self.circulant.inverse @ self.filled[..., None])[1:-1, :, 0]
        drifts = 2 * np.sum(np.abs(power.errors[power.bands[1:]] * duals) ** 2, axis=0)
        units = spread / np.sqrt(steps)
        return (
            offsets * units,
            np.sqrt(np.abs(left)) * units,
            np.sqrt(drifts / self.record.share) * units,
        )

    def _places(self, probe: Probe) -> Iterator[tuple[Array, Array]]:
        """For each place in space, its points and its waves (readings, bins, waves) at time 0."""
        still = probe.points * (np.arange(probe.points.shape[1]) != self.record.axis)
        keys = row_keys(still)
        order = np.argsort(keys, kind="stable")
        first = np.unique(keys[order], return_index=True)[1]
        places, members = still[order[first]], np.split(order, first[1:])
        basis = [block.apply(probe.operator) for block in self.basis]
        rows, size = probe.operator.rows, still.shape[1]
        identity = PolynomialMatrix.constant(np.eye(rows), size)
        for tile in tiles(len(places), rows * self._variances.size, 4 * _ENTRIES):
            waves = amplitudes(basis, len(self.bins), [Probe(places[tile], identity)])
            waves = waves.reshape(rows, -1, *waves.shape[1:]).swapaxes(0, 1)
            yield from zip(members[tile], waves, strict=True)

    def _summed(self, spectra: Array, times: Array) -> Array:
        """Σ over the bins of spectra (readings, bins, columns), as (readings, times, columns)."""
        flat = spectra.swapaxes(0, 1).reshape(len(self.bins), -1) * self._factors[:, None]
        frequencies = self.record.frequencies(self.bins)[:, None]
        if len(times) * len(self.bins) > _DIRECT_ENTRIES:
            values = wave_field(frequencies, flat, times[:, None], 1e-13).T
        else:
            values = (exponentials(times[:, None], 1j * frequencies) @ flat).real
        return np.asarray(values.reshape(len(times), len(spectra), -1).swapaxes(0, 1))

    def _superposed(self, weights: Array, probe: Probe) -> Array:
        values = np.empty((probe.operator.rows, len(probe.points), weights.shape[2]))
        for own, waves in self._places(probe):
            spectra = (waves[:, :, None] @ weights)[:, :, 0]
            values[:, own] = self._summed(spectra, probe.points[own, self.record.axis])
        if probe.mixing is not None:
            return np.asarray(np.einsum("qns,nq->ns", values, probe.mixing))
        return values.reshape(probe.size, -1)

    def mean(self, probe: Probe) -> Array:
        return np.asarray(self._superposed(self.weights, probe)[:, 0] + total(self.constant, probe))

    def _errors(self, waves: Array, bins: Array | slice = slice(None)) -> tuple[Array, Array]:
        """For waves (readings, bins, waves): the gains on the channels, and in each bin a vector
        whose square is the variance that is left when nothing is missing."""
        variances, matrix = self._variances[bins], self._matrix[bins]
        shared = (matrix @ (waves.conj() * variances).transpose(1, 2, 0)).conj().swapaxes(1, 2)
        gains = shared @ self.circulant.inverse.blocks[bins]
        missed = (waves.swapaxes(0, 1) - gains @ matrix) * np.sqrt(variances)[:, None]
        noise = gains * np.sqrt(self.circulant.diagonal[self.bins[bins], None])
        return gains, np.concatenate([missed, noise], axis=2)

    def variance(self, probe: Probe) -> Array:
        variance = np.empty((probe.readings, len(probe.points)))
        for own, waves in self._places(probe):
            gains, root = self._errors(waves)
            squares = np.einsum("kqw,kqw->qk", root.view(float), root.view(float))
            shifts = (gains @ self._gaps).swapaxes(0, 1)
            shifts = self._summed(shifts, probe.points[own, self.record.axis])
            steady = squares @ self._factors / np.sqrt(len(self.filled))
            variance[:, own] = steady[:, None] + (shifts**2).sum(axis=2)
        return variance.ravel()

    def covariance(self, first: Probe, second: Probe) -> Array:
        """From an even sample of the bins, and as if nothing were missing."""
        count = min(_COVARIANCE_BINS, len(self.bins))
        bins = np.linspace(0, len(self.bins) - 1, count).astype(int)
        basis = [
            block.take(np.arange(block.nodes).reshape(len(self.bins), -1)[bins].ravel())
            for block in self.basis
        ]
        one, other = (
            self._errors(amplitudes(basis, count, [probe]), bins)[1].view(float).swapaxes(0, 1)
            for probe in (first, second)
        )
        scale = 2 * len(self.bins) / (count * len(self.filled))
        return np.asarray(scale * one.reshape(first.size, -1) @ other.reshape(second.size, -1).T)

    def _draws(self, numbers: range, seed: int) -> Array:
        """Weights (bins, waves, draws) less their mean. Each number has a generator of its own."""
        deviations = np.sqrt(np.hstack([self._variances, self.circulant.diagonal[self.bins]]))
        size, waves = deviations.size, self._variances.shape[1]
        rngs = (np.random.default_rng([seed, number]) for number in numbers)
        normal = np.array([rng.standard_normal(2 * size + _DRAWS) for rng in rngs])
        prior = (normal[:, :size] + 1j * normal[:, size : 2 * size]).T.reshape(
            *deviations.shape, -1
        )
        prior *= deviations[..., None] / np.where(self.bins > 0, np.sqrt(2), 1)[:, None, None]
        seen = self._matrix @ prior[:, :waves] + prior[:, waves:]
        return np.asarray(
            prior[:, :waves] - self._explain(seen - self._gaps @ normal[:, -_DRAWS:].T)
        )

    def scatter(self, probe: Probe, count: int, seed: int) -> Array:
        parts = tiles(count, self._variances.size, 2 * _ENTRIES)
        draws = (self._draws(range(count)[part], seed) for part in parts)
        return np.hstack([self._superposed(weights, probe) for weights in draws])

    @property
    def width(self) -> int:
        return len(self.record.probes)

    def growth(self, points: Array) -> float:
        """Far from the domain the period would repeat the record."""
        beyond = np.maximum(np.abs(points).max(axis=0, initial=0) - 1, 0)
        rates = (np.abs(block.frequencies.real) @ beyond for block in self.basis)
        return np.inf if beyond[self.record.axis] > 0.5 else max(float(own.max()) for own in rates)

    def terms(self) -> list[tuple[str, Block]]:
        weights = self.weights[..., 0] * self._factors[:, None]
        ends = np.cumsum([block.size // (2 * len(self.bins)) for block in self.basis])
        parts = (
            part.conj().ravel().view(float)[:, None] for part in np.split(weights, ends[:-1], 1)
        )
        blocks = [block.combined(part) for block, part in zip(self.basis, parts, strict=True)]
        return [*(("trends", b) for b in self.constant), *(("spectrum", b) for b in blocks)]
