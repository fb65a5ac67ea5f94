"""Rows and features that are not stationary, as a low-rank correction of a record's posterior.

Given complete series y of precision Q, the other rows x have the mean H·y and the covariance S.
Transients add B·a to the series and Φ·a to those rows, with standard normal weights a. The Schur
complement of Q is then the saddle matrix Z = [[S, G], [Gᵀ, −I − BᵀQB]], with G = Φ − H·B. For the
statistic s = [x − H·y, −BᵀQy], the energy is yᵀQy + sᵀZ⁻¹s, and Z⁻¹s weighs the corrections of the
mean. Z⁻¹ = T·diag(signs)·Tᵀ is kept as its factor T.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block, basis_size
from epgp.basis.charts import adjoint
from epgp.compute.features import Probe, features
from epgp.model.covariance import ErrorCovariance
from epgp.precision import CANCELLED
from epgp.solvers.fields import NOTHING, Seen
from epgp.solvers.records.gaps import Gaps, bridged
from epgp.solvers.records.record import probes_at
from epgp.solvers.records.stationary import Stationary

# The most steps before a record's first at which a transient is followed.
_EARLY = 5


def _inverse_root(excess: Array) -> tuple[Array, float]:
    """T with T·Tᵀ = (I + excess)⁻¹, and the log-determinant of that sum."""
    values, turn = np.linalg.eigh(excess)
    values = 1 + np.maximum(values, 0)
    return turn / np.sqrt(values), float(np.log(values).sum())


@dataclass(frozen=True, eq=False)
class Border:
    """What was `seen` off the lattice, and the `transients`. There may be none of either."""

    prior: Stationary
    seen: Seen = NOTHING
    transients: tuple[Block, ...] = ()

    @property
    def count(self) -> int:
        """The number of rows."""
        return len(self.seen.values)

    @cached_property
    def signs(self) -> Array:
        return np.repeat([1.0, -1.0], [self.count, basis_size(self.transients)])

    @cached_property
    def waves(self) -> Array:
        """(bins, rows, waves)."""
        if not self.count:
            return self.prior.matrix[:, :0]
        return self.prior.waves.amplitudes(self.seen.probes)

    @cached_property
    def values(self) -> Array:
        """The statistic s for y = 0."""
        values = self.seen.values - self.prior.levels(self.seen.probes)
        return np.pad(values, (0, basis_size(self.transients)))

    @cached_property
    def series(self) -> Array:
        """B: (steps, channels, transients). It is bridged from the last reading to the start."""
        record, size = self.prior.record, basis_size(self.transients)
        series, steps = np.zeros((*record.missing.shape, size)), len(record.missing)
        last = np.flatnonzero(~record.missing.all(axis=1))[-1]
        for channel, start in enumerate(record.starts if size else ()):
            # A few steps before the first reading, whose values may be doubted outliers.
            cells = np.arange(np.clip(round((-1 - start) / record.step), -_EARLY, 0), last + 1)
            places = cells + (0 if record.lags is None else record.lags[cells, channel])
            (probe,) = probes_at(record.probes, np.full(len(cells), channel))
            # Nothing is read before the start, where a transient is huge.
            probe.points[:, record.axis] = np.maximum(start + record.step * places, -1)
            series[cells, channel] = features(self.transients, [probe]) / record.spread[channel]
            outside = ~np.isin(np.arange(steps), cells % steps)
            series[:, channel] = bridged(series[:, channel], np.tile(outside[:, None], size))
        return series

    def _gram(self, roots: Array) -> Array:
        """The covariance of some rows, from its roots (bins, rows, ·) in each bin."""
        shares = np.sqrt(self.prior.factors / np.sqrt(len(self.series)))
        flat = np.ascontiguousarray((roots * shares[:, None, None]).swapaxes(0, 1)).view(float)
        return np.asarray(np.tensordot(flat, flat, ((1, 2), (1, 2))))

    @cached_property
    def _parts(self) -> tuple[Array, Array, Array]:
        """What does not depend on the rows' errors: the derivative (cells, size) of the statistic
        in the series, the weights (bins, waves, size) of the corrections, and Z without errors."""
        prior, series, size = self.prior, self.series, len(self.signs)
        if not size:
            return np.zeros((prior.record.missing.size, 0)), adjoint(self.waves), np.eye(0)
        noise = prior.covariance.within[:, None]
        gains, missed = prior.regression(self.waves)
        roots = np.dstack([missed * prior.variances[:, None] ** 0.5, gains * noise**0.5])
        root, cells = np.sqrt(len(series)), prior.record.missing.size
        slopes = -np.concatenate([prior.series(adjoint(gains) / root), prior.precision @ series], 2)
        missed = adjoint(missed) * prior.variances[..., None]
        weights = np.concatenate([missed / root, -prior.explain(prior.spectra(series))], axis=2)
        saddle, rows = np.zeros((size, size)), self.count
        saddle[:, rows:] = slopes.reshape(cells, -1).T @ series.reshape(cells, -1)
        saddle[:rows] += np.hstack([self._gram(roots), features(self.transients, self.seen.probes)])
        return slopes.reshape(cells, -1), weights, saddle

    def with_errors(self, errors: ErrorCovariance) -> Border:
        other = replace(self, seen=replace(self.seen, errors=errors))
        vars(other).update(waves=self.waves, series=self.series, _parts=self._parts)
        return other

    @cached_property
    def _whitener(self) -> Array:
        return self.seen.errors.whiten(np.eye(self.count))

    @cached_property
    def _factor(self) -> tuple[Array, float]:
        """T, by block elimination, and log |det Z|."""
        saddle, rows, white, errors = self._parts[2], self.count, self._whitener, self.seen.errors
        first, volume = _inverse_root(white @ saddle[:rows, :rows] @ white.T)
        first = white.T @ first
        coupling = first.T @ saddle[:rows, rows:]
        second, more = _inverse_root(coupling.T @ coupling - saddle[rows:, rows:])
        factor = np.block([[first, first @ coupling @ second], [0 * coupling.T, -second]])
        return factor, volume + more + errors.excess + float(np.log(errors.variances).sum())

    @property
    def factor(self) -> Array:
        return self._factor[0]

    @property
    def log_determinant(self) -> float:
        return self._factor[1]

    @cached_property
    def loadings(self) -> Array:
        """(cells, size): the derivative of the scores in the series."""
        return np.asarray(self._parts[0] @ self.factor)

    def scores(self, series: Array, values: Array | None = None) -> Array:
        """Tᵀs for one series y. Any `values` take the place of the border's own."""
        values = self.values if values is None else values
        return np.asarray((values + series.ravel() @ self._parts[0]) @ self.factor)

    def gradient(self, series: Array, values: Array | None = None) -> Array:
        """The gradient of half the energy, in one series."""
        own = self.loadings @ (self.signs * self.scores(series, values))
        return np.asarray(
            (self.prior.precision @ series[..., None])[..., 0] + own.reshape(series.shape)
        )

    def gaps(self, missing: Array) -> Gaps:
        return Gaps(self.prior.precision, missing, self.loadings[missing.ravel()], self.signs)

    def filled(self, series: Array, missing: Array, tolerance: float, steps: int) -> Array:
        """One series with the conditional mean where it is `missing`, from what it holds there."""
        gradients, series = self.gradient(series)[missing, None], series.copy()
        series[missing] += self.gaps(missing).corrections(gradients, tolerance, steps)[:, 0]
        return series

    def corrections(self, scores: Array) -> tuple[Array, Array]:
        """For scores (size, columns), the weights of the waves and of the transients."""
        duals = self.factor @ (self.signs[:, None] * scores)
        return self._parts[1] @ duals, duals[self.count :]

    def columns(self, waves: Array, probe: Probe) -> Array:
        """(readings, points, size): at one place with these waves, the field for each score."""
        times = probe.points[:, self.prior.record.axis]
        found = self.prior.summed(waves @ self._parts[1], times)
        found[..., self.count :] += features(self.transients, [probe]).reshape(*found.shape[:2], -1)
        return np.asarray(found @ self.factor * self.signs)

    def held_out(self, series: Array) -> tuple[Array, Array]:
        """Each row's error when the series and the other rows predict it, and its deviation."""
        factor = self.factor[: self.count]
        precisions = np.maximum(factor**2 @ self.signs, CANCELLED * np.sum(factor**2, axis=1))
        return factor @ (self.signs * self.scores(series)) / precisions, precisions**-0.5

    def drawn(self, series: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A prior draw of the whole series and the `values`, given a stationary `series`."""
        normal, rows = rng.standard_normal(len(self.signs)), self.count
        series = series + self.series @ normal[rows:]
        values = np.linalg.solve(self.factor[:rows, :rows].T, normal[:rows])
        values += self._parts[2][:rows, rows:] @ normal[rows:]
        values -= series.ravel() @ self._parts[0][:, :rows]
        return series, np.pad(values, (0, len(normal) - rows))

    def scattered(self, weights: Array, normal: Array) -> Array:
        """The scores that turn draws of the weights, given the series alone, into draws given the
        rows too (Matheron's rule). `normal` (size, draws) is standard normal."""
        rows = self.count
        seen = np.tensordot(self.prior.factors, self.waves @ weights, 1).real
        seen += np.linalg.solve(self._whitener, normal[:rows])
        return np.vstack([-self.factor[:rows, :rows].T @ seen, normal[rows:]])

    def prior_deviance(self, rows: Array) -> float:
        """xᵀK⁻¹x + log det K for rows x of independent errors and the prior covariance K."""
        own, deviations = (
            features(self.transients, self.seen.probes)[rows],
            self.seen.variances**0.5,
        )
        waves = self._gram(self.waves[:, rows] * np.sqrt(self.prior.variances[:, None]))
        root, volume = _inverse_root((waves + own @ own.T) / np.outer(*2 * [deviations[rows]]))
        scores = (self.values[: self.count] / deviations)[rows] @ root
        return float(scores @ scores + volume + 2 * np.log(deviations[rows]).sum())
