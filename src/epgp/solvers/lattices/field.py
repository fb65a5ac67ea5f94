"""The posterior of a large field: its mean, and some draws of the mean's error."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.exponentials import Exponentials
from epgp.compute.features import Probe, superpose
from epgp.errors import EPGPError
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO, SLIGHT
from epgp.solutions.lattice import Lattice
from epgp.solvers.lattices.design import lattice_values

# The relative accuracy of the transforms for a mean or a sample.
ACCURACY = NUMERICAL_ZERO
# The cap on a reading's leverage, which is estimated from a few draws and may exceed 1.
_MOST_LEVERAGE = 0.9
# In radians: how far waves are followed beyond the box, along the axes that have no lattice.
_FARTHEST_PHASE = 1000.0


@dataclass(frozen=True, eq=False)
class LatticeField:
    """The mean has the `weights` on the `lattice`, and the `trend_weights`. The covariance is that
    of the sum of the `draws`, each times a standard normal number.

    The prior's `variances` are those of each part of a weight. Waves `travel` so far along the
    lattice's axes while they cross the box along the others.
    """

    lattice: Lattice
    weights: Array  # (functions, sites)
    draws: Array  # (draws, functions, sites)
    trend: Exponentials
    trend_weights: Array  # (1 + draws, features): the mean's, and then those of the draws
    variances: Array
    travel: Array
    accuracy: float  # of the transforms that give a variance
    noise: Noise
    channels: Array  # the rising keys of those that have offsets
    offsets: Array  # (2, channels): their offsets, and the deviations of those

    @property
    def series(self) -> LatticeRows:
        return LatticeRows(self)

    @property
    def width(self) -> int:
        return len(self.draws)

    def mean(self, probe: Probe) -> Array:
        waves = lattice_values(self.lattice, self.weights[None], ACCURACY, probe)[0]
        return np.asarray(waves + superpose([self.trend], self.trend_weights[:1].T, probe)[:, 0])

    def _roots(self, probe: Probe, accuracy: float = ACCURACY) -> Array:
        """(readings, draws)"""
        waves = lattice_values(self.lattice, self.draws, accuracy, probe)
        return np.asarray(waves.T + superpose([self.trend], self.trend_weights[1:].T, probe))

    def _wrapped(self, probe: Probe) -> Array:
        """The variance that is added for the periodicity of the prior. From the middle of the
        period's margin on, the mean repeats the other side of the box, and its error has twice the
        prior's variance."""
        lattice, points = self.lattice, probe.points
        others = np.abs(points[:, lattice.other_axes]).max(axis=1, initial=1, keepdims=True)
        beyond = np.abs(points[:, lattice.axes]) - 1 + self.travel / 2 * (others - 1)
        margins = np.pi / lattice.steps - 1 - self.travel / 2
        shares = (beyond / np.maximum(margins, NEGLIGIBLE)).max(axis=1).clip(0, 1) ** 4
        found = np.zeros((probe.operator.rows, len(points)))
        if len(far := points[shares > NUMERICAL_ZERO]):
            levels = lattice.levels(np.array([far.min(axis=0), far.max(axis=0)]), SLIGHT, True)
            squares = np.abs(lattice.profiles(probe.operator, levels)) ** 2
            prior = np.einsum("prjn,pn->rj", squares, self.variances) @ levels.weights(far)
            found[:, shares > NUMERICAL_ZERO] = prior.clip(0)
        found *= 2 * shares
        return found.ravel() if probe.mixing is None else (found * probe.mixing.T**2).sum(axis=0)

    def variance(self, probe: Probe) -> Array:
        return np.asarray(
            np.square(self._roots(probe, self.accuracy)).sum(axis=1) + self._wrapped(probe)
        )

    def covariance(self, first: Probe, second: Probe) -> Array:
        return np.asarray(self._roots(first) @ self._roots(second).T)

    def scatter(self, probe: Probe, count: int, seed: int) -> Array:
        normal = np.random.default_rng(seed).standard_normal((count, len(self.draws)))
        return np.asarray(self._roots(probe) @ normal.T)

    def growth(self, points: Array) -> float:
        axes = list(self.lattice.other_axes)
        beyond = np.maximum(np.abs(points).max(axis=0, initial=0) - 1, 0)[axes]
        z = self.lattice.frequencies[:, axes]
        is_far = (np.abs(z.imag) @ beyond).max() > _FARTHEST_PHASE
        return np.inf if is_far else float((np.abs(z.real) @ beyond).max())

    def terms(self) -> list[tuple[str, Block]]:
        waves = (("spectrum", block) for block in self.lattice.weighted(self.weights))
        return [("trends", self.trend.combined(self.trend_weights[:1].T)), *waves]


@dataclass(frozen=True, eq=False)
class LatticeRows:
    """The `HeldSeries` of a lattice. It stores no rows, and works from the mean and the draws."""

    field: LatticeField
    is_record, size = False, 1

    @property
    def description(self) -> str:
        lattice = self.field.lattice
        cycles = np.abs(lattice.sites).max(axis=0) * lattice.steps / np.pi
        return (
            f"EPGP on a lattice with {lattice.size:,} weights, of up to "
            f"{' by '.join(f'{own:.0f}' for own in cycles)} waves across the domain"
        )

    def _offsets(self, keys: Array) -> Array:
        """(2, keys): the offset of each key and its deviation, or zeros."""
        field = self.field
        places = np.searchsorted(field.channels, keys)
        is_known = np.append(field.channels, 0)[places] == keys
        return np.asarray(np.pad(field.offsets, ((0, 0), (0, 1)))[:, places] * is_known)

    def _residuals(self, data: Observations) -> Array:
        misses = data.values - np.concatenate([*map(self.field.mean, data.probes)])
        return np.asarray(misses - (self._offsets(data.channels.key)[0] if data.channels else 0))

    def held_out(self, data: Observations, absent: Array) -> tuple[Array, Array]:
        """Leave-one-out residuals r/(1 − h), where the leverage h is the posterior variance over
        that of the noise."""
        noise = data.deviations(self.field.noise) ** 2
        leverages = np.concatenate([*map(self.field.variance, data.probes)]) / noise
        factors = 1 / (1 - np.minimum(leverages, _MOST_LEVERAGE))
        variances = noise * np.where(absent, 1 + leverages, factors)
        return self._residuals(data) * np.where(absent, 1, factors), np.sqrt(variances)

    def groups_held_out(self, data: Observations, labels: Array) -> tuple[Array, Array]:
        raise EPGPError(
            "A fit on a lattice keeps too little of its rows to hold out groups of them. Fit again "
            "without some sensors, and compare its predictions with their readings."
        )

    def shared_errors(self, data: Observations) -> tuple[Array, Array, Array]:
        """Each channel's offset and its deviation, and no drift. A channel that has no offset in
        the model gets the weighted mean of its residuals."""
        assert data.channels is not None
        chain, labels = data.channels.chain, data.channels.labels
        offsets, deviations = self._offsets(np.unique(data.channels.key[chain]))
        precisions = data.deviations(self.field.noise)[chain] ** -2
        totals = np.bincount(labels, precisions)
        means = np.bincount(labels, precisions * self._residuals(data)[chain]) / totals
        own = deviations > 0
        return np.where(own, offsets, means), np.where(own, deviations, totals**-0.5), 0 * means
