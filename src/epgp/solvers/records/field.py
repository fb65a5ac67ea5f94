"""The posterior of a record."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block, split_weights
from epgp.compute.features import Probe, superpose, tiles, total
from epgp.precision import SOLVED
from epgp.settings import BLOCK_ENTRIES, DRAWS, MOST_STEPS
from epgp.solvers.records.border import Border
from epgp.solvers.records.gaps import bridged
from epgp.solvers.records.series import RecordSeries
from epgp.solvers.records.stationary import Stationary

# The tolerance of the iteration for a draw of what is missing.
_DRAW_TOLERANCE = 5.0
# The frequencies of a record that a joint covariance is summed over.
_COVARIANCE_BINS = 150
# The error of variances that are interpolated between places, as a share of the largest.
_ACCURACY = SOLVED


@dataclass(frozen=True, eq=False)
class RecordField:
    """A stationary prior, conditioned on the rows of a `border` and the series of a record.

    The series are moved to the times of their cells, and their gaps are `filled` with the
    conditional mean.
    """

    border: Border
    filled: Array

    @property
    def prior(self) -> Stationary:
        return self.border.prior

    @property
    def series(self) -> RecordSeries:
        return RecordSeries(self, self.border, self.filled, self.stationary)

    @cached_property
    def weights(self) -> tuple[Array, Array]:
        """The means: (bins, waves, 1) for the waves, and (size, 1) for the transients."""
        waves, transients = self.border.corrections(self.border.scores(self.filled)[:, None])
        return self.prior.explain(self.prior.spectra(self.filled[..., None])) + waves, transients

    @cached_property
    def stationary(self) -> Array:
        """The series without the transients."""
        if not self.border.transients:
            return self.filled
        return np.asarray(self.filled - self.border.series @ self.weights[1][:, 0])

    def _superposed(self, weights: tuple[Array, Array], probe: Probe) -> Array:
        transient = superpose(self.border.transients, weights[1], probe)
        return np.asarray(self.prior.superposed(weights[0], probe) + transient)

    def mean(self, probe: Probe) -> Array:
        return np.asarray(
            self._superposed(self.weights, probe)[:, 0] + total(self.prior.known, probe)
        )

    @cached_property
    def _gaps(self) -> tuple[Array, Array]:
        """Draws of the error of filling in, by Matheron's rule: their spectra and their scores."""
        border, rng, missing = self.border, np.random.default_rng(0), self.prior.record.missing
        root, parts = self.prior.covariance.root, []
        for _ in range(DRAWS):
            draw, values = border.drawn(
                (root @ rng.standard_normal((*missing.shape, 1)))[..., 0], rng
            )
            guess = bridged(draw, missing)
            parts.append(((draw - guess)[missing], border.gradient(guess, values)[missing]))
        (errors, gradients), gaps = (
            map(np.column_stack, zip(*parts, strict=True)),
            border.gaps(missing),
        )
        errors -= gaps.corrections(gradients, _DRAW_TOLERANCE, MOST_STEPS)
        errors /= np.sqrt(DRAWS)
        series, found = np.zeros((*missing.shape, 1)), []
        for error in errors.T:
            series[missing, 0] = error
            found.append(self.prior.spectra(series))
        return np.concatenate(found, axis=2), gaps.loadings.T @ errors

    def variance(self, probe: Probe) -> Array:
        prior, (spectra, scores) = self.prior, self._gaps
        shape = probe.readings, len(probe.points)
        if len(parts := tiles(shape[1], shape[0] * (DRAWS + len(scores)), BLOCK_ENTRIES)) > 1:
            each = (self.variance(probe.take(own)).reshape(shape[0], -1) for own in parts)
            return np.hstack(list(each)).ravel()
        steady, shifts, columns = (np.zeros((*shape, own)) for own in (1, DRAWS, len(scores)))
        for own, shares, waves in prior.lines(probe, _ACCURACY, products=True):
            gains, root = prior.errors(waves)
            squares = np.einsum("kqw,kqw->qk", root.view(float), root.view(float))
            shares, times = shares[:, None], probe.points[own, prior.record.axis]
            steady[:, own] += shares * (squares @ prior.factors)[:, None, None]
            shifts[:, own] += shares * prior.summed(gains @ spectra, times)
            if len(scores):
                columns[:, own] += shares * self.border.columns(waves, probe.take(own))
        steady = np.abs(steady[..., 0]) / np.sqrt(len(self.filled))
        # The difference is known only to the rounding of its terms.
        steady = np.maximum(steady - columns**2 @ self.border.signs, 1e-10 * steady)
        return np.ravel(steady + ((shifts + columns @ scores) ** 2).sum(axis=2))

    def covariance(self, first: Probe, second: Probe) -> Array:
        """An approximate covariance, from an even sample of the bins. Unlike `variance`, it ignores
        the gaps and the border."""
        prior, count = self.prior, min(_COVARIANCE_BINS, len(self.prior.bins))
        bins = np.linspace(0, len(prior.bins) - 1, count).astype(int)
        one, other = (
            prior.errors(prior.waves.take(bins).amplitudes([probe]), bins)[1].view(float)
            for probe in (first, second)
        )
        scale = 2 * len(prior.bins) / (count * len(self.filled))
        return np.asarray(scale * np.tensordot(one, other, ((0, 2), (0, 2))))

    def _draws(self, numbers: range, seed: int) -> tuple[Array, Array]:
        """Posterior draws of the weights less their means, by Matheron's rule. Each of the
        `numbers` seeds a generator of its own."""
        prior, border, (spectra, scores) = self.prior, self.border, self._gaps
        deviations = np.sqrt(np.hstack([prior.variances, prior.covariance.within]))
        size, width = deviations.size, prior.variances.shape[1]
        rngs = (np.random.default_rng([seed, number]) for number in numbers)
        normal = np.array([rng.standard_normal(2 * size + DRAWS + len(scores)) for rng in rngs])
        real, imaginary, gaps, rest = np.split(normal.T, np.cumsum([size, size, DRAWS]))
        draws = (real + 1j * imaginary).reshape(*deviations.shape, -1)
        draws *= deviations[..., None] / np.where(prior.bins > 0, np.sqrt(2), 1)[:, None, None]
        weights = draws[:, :width] - prior.explain(
            prior.matrix @ draws[:, :width] + draws[:, width:]
        )
        waves, transients = border.corrections(border.scattered(weights, rest) + scores @ gaps)
        return weights + waves + prior.explain(spectra @ gaps), transients

    def scatter(self, probe: Probe, count: int, seed: int) -> Array:
        parts = tiles(count, self.prior.variances.size, BLOCK_ENTRIES)
        draws = (self._draws(range(count)[part], seed) for part in parts)
        return np.hstack([self._superposed(weights, probe) for weights in draws])

    @property
    def width(self) -> int:
        return len(self.prior.record.keys)

    def growth(self, points: Array) -> float:
        """The largest exponent at these points, which includes that of transients before the start.
        It is infinite far outside the domain's times, where the period would repeat the record."""
        axis, beyond = (
            self.prior.record.axis,
            np.maximum(np.abs(points).max(axis=0, initial=0) - 1, 0),
        )
        rates = [np.abs(block.frequencies.real) @ beyond for block in self.prior.waves.blocks]
        early = points[:, axis].min(initial=-1) + 1
        rates += [block.frequencies.real[..., axis] * early for block in self.border.transients]
        return np.inf if beyond[axis] > 0.5 else max(float(own.max()) for own in rates)

    def terms(self) -> list[tuple[str, Block]]:
        prior, transients = self.prior, self.border.transients
        weights = prior.waves.projected(self.weights[0])[..., 0] * prior.factors[:, None]
        ends = np.cumsum([block.size // (2 * len(prior.bins)) for block in prior.waves.blocks])
        parts = [own.conj().ravel().view(float)[:, None] for own in np.split(weights, ends[:-1], 1)]
        parts += split_weights(transients, self.weights[1])
        pairs = zip((*prior.waves.blocks, *transients), parts, strict=True)
        blocks = [("spectrum", block.combined(part)) for block, part in pairs]
        return [*(("trends", block) for block in prior.known), *blocks]
