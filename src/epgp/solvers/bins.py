"""Bins along channels, whose means and slopes carry the offsets and drift of a stream of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from epgp.arrays import Array
from epgp.basis.blocks import Basis, basis_size
from epgp.compute.features import features, tiles
from epgp.model.channels import Channels
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.precision import NEGLIGIBLE
from epgp.progress import tick
from epgp.settings import BLOCK_ENTRIES
from epgp.solvers.fields import MOST_BINS

# The bins of one sensor's series, within which a drift is taken to be linear.
_MOST_PER_CHANNEL = 250


@dataclass(frozen=True, eq=False)
class Census:
    """Each channel of some readings: its key, its noise group, its first time, and its number of
    readings. Censuses of different readings add."""

    key: Array
    group: Array
    start: Array
    count: Array

    @staticmethod
    def of(data: Observations) -> Census:
        channels = data.channels or Channels.none(data.size)
        chain = channels.chain
        first = chain[np.isinf(channels.steps)]
        counts = np.bincount(channels.labels)
        return Census(channels.key[first], data.group[first], channels.order[first], counts)

    def __add__(self, other: Census) -> Census:
        key, group, start, count = map(np.append, vars(self).values(), vars(other).values())
        order = np.lexsort((start, key))
        keys, first = np.unique(key[order], return_index=True)
        counts = np.add.reduceat(count[order], first)
        return Census(keys, group[order][first], start[order][first], counts)


@dataclass(frozen=True, eq=False)
class Bins:
    """Stretches of channels. Each has a `key` and a noise `group`, and holds the readings from
    `start` on.

    A bin's mean has the channel's offset and drift, and its slope has some drift. What the readings
    have beyond these is taken to be independent. Sums over any parts of a table add.
    """

    key: Array
    group: Array
    start: Array

    @staticmethod
    def of(sample: Observations, census: Census | None = None) -> Bins | None:
        """Bins for the series of a sample, with about the same share of its readings in each. Every
        other channel of the `census` that reads more than once gets one bin."""
        channels, parts = sample.channels, []
        if channels is not None and channels.are_series:
            series = channels.chain[channels.lengths > 1]
            own = channels.take(series)
            count = int(np.clip(MOST_BINS // (2 * own.labels[-1] + 2), 1, _MOST_PER_CHANNEL))
            first = own.chain[np.unique(own.stretches(count), return_index=True)[1]]
            parts.append((own.key[first], sample.group[series][first], own.order[first]))
        if census is not None:
            new = (census.count > 1) & ~np.isin(census.key, parts[0][0] if parts else [])
            parts += [(census.key[new], census.group[new], census.start[new])] * bool(new.any())
        if not parts:
            return None
        key, group, start = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((start, key))
        return Bins(key[order], group[order], start[order])

    def with_lone_errors(self, data: Observations, noise: Noise) -> Observations:
        """The data with the offset and drift of each reading that has no bin added to its
        independent noise, since it shares them with no other."""
        if data.channels is None or not noise.shared:
            return data
        errors, is_lone = data.errors(noise), ~np.isin(data.channels.key, self.key)
        factors = np.where(is_lone, np.sqrt(errors.diagonal / errors.variances), 1)
        return replace(data, spread=data.spread * factors)

    def _find(self, channels: Channels) -> tuple[Array, Array]:
        """The readings that have a bin, and their bins."""
        keys, first, counts = np.unique(self.key, return_index=True, return_counts=True)
        label = np.minimum(np.searchsorted(keys, channels.key), len(keys) - 1)
        rows = np.flatnonzero(keys[label] == channels.key)
        # Complex numbers sort by their real part first.
        starts = np.repeat(np.arange(len(keys)), counts) + 1j * self.start
        bins = np.searchsorted(starts, label[rows] + 1j * channels.order[rows], "right") - 1
        return rows, np.maximum(bins, first[label[rows]])

    def sums(self, basis: Basis, data: Observations) -> Array:
        """(2, bins, ·): Σ l·[features, value, l, l·t] over the spreads, and the same times t.

        l is a reading's loading, and t its time since the start of its bin.
        """
        (probe,), count = data.probes, len(self.key)
        total = np.zeros((2 * count, basis_size(basis) + 3))
        rows, bins = self._find(channels := data.channels or Channels.none(data.size))
        loading, times = channels.loading, np.zeros(data.size)
        times[rows] = channels.order[rows] - self.start[bins]
        entries = np.append(loading[rows], (loading * times)[rows])
        places = np.append(bins, bins + count), np.tile(rows, 2)
        members = sparse.csc_array((entries, places), shape=(2 * count, data.size))
        total[:, -3:] = members @ np.c_[data.values / data.spread, loading, loading * times]
        every = np.arange(data.size).reshape(probe.readings, -1)
        width = probe.readings * len(total.T)
        for tile in tiles(len(probe.points) * bool(len(rows)), width, BLOCK_ENTRIES):
            tick()
            own = every[:, tile].ravel()
            total[:, :-3] += (members[:, own] / data.spread[own]) @ features(
                basis, [probe.take(tile)]
            )
        return total.reshape(2, count, -1)

    def summary(self, sums: Array, noise: Noise) -> BinRows:
        """The rows of each bin's mean and slope, from the `sums` over all readings."""
        filled = sums[0, :, -2] > 0
        plain, timed = sums[:, filled]
        group, weight, centre = self.group[filled], plain[:, -2], plain[:, -1] / plain[:, -2]
        spread = timed[:, -1] - weight * centre**2
        sloped = spread > NEGLIGIBLE * timed[:, -1]
        slopes = (timed - centre[:, None] * plain)[sloped, :-2] / np.sqrt(spread[sloped, None])
        # An Ornstein-Uhlenbeck slope over x correlation times has about x/(5 + x²/2) of the bin's
        # variance. It counts twice, since the means have told much the same.
        drift = noise.error("drift")
        x = np.sqrt(12 * spread[sloped] / weight[sloped]) / np.exp(drift.theta[-1] if drift else 0)
        ratios = (noise.sizes("drift") / noise.factors)[group[sloped]]
        excess = 2 * ratios**2 * weight[sloped] * x / (5 + x**2 / 2)
        means = Channels(self.key[filled], self.start[filled] + centre, weight**0.5, 0 * weight)
        return BinRows(
            np.vstack([slopes, plain[:, :-2] / np.sqrt(weight)[:, None]]),
            np.append(group[sloped], group),
            Channels.none(len(slopes)) + means,
            np.append(np.sqrt(1 + excess), np.ones(len(group))),
        )


@dataclass(frozen=True, eq=False)
class BinRows:
    """The bins' slopes and means, as orthonormal combinations of the readings' rows. Their
    independent errors are `spread` times those of the readings."""

    rows: Array
    group: Array
    channels: Channels
    spread: Array
