"""Stretches of channels, whose means carry what a stream of rows says about offsets and drift."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from epgp.arrays import Array
from epgp.basis.exponentials import Basis, basis_size
from epgp.compute.features import features, tiles
from epgp.inference.fields import BLOCK_ENTRIES, MOST_BINS
from epgp.model.channels import Channels
from epgp.model.observations import Observations
from epgp.progress import tick

_MOST_PER_CHANNEL = 250


@dataclass(frozen=True, eq=False)
class Bins:
    """Each has a channel's `key` and noise `group`, and holds its readings from `start` on.

    The drift is taken to be constant in a bin. What the readings have beyond their bin's mean then
    has independent errors, and sums over any parts of a table add.
    """

    key: Array
    group: Array
    start: Array

    @staticmethod
    def of(sample: Observations) -> Bins | None:
        """For the channels of a sample, with about the same share of its readings in each."""
        if (channels := sample.channels) is None or not channels.are_series:
            return None
        series = channels.chain[channels.lengths > 1]
        channels = channels.take(series)
        count = int(np.clip(MOST_BINS // (2 * channels.labels[-1] + 2), 1, _MOST_PER_CHANNEL))
        first = channels.chain[np.unique(channels.stretches(count), return_index=True)[1]]
        return Bins(channels.key[first], sample.group[series][first], channels.order[first])

    def _members(self, channels: Channels) -> sparse.csc_array:
        """(bins, readings): the readings' loadings."""
        keys, first, counts = np.unique(self.key, return_index=True, return_counts=True)
        label = np.minimum(np.searchsorted(keys, channels.key), len(keys) - 1)
        rows = np.flatnonzero(keys[label] == channels.key)
        # Complex numbers sort by their real part first.
        starts = np.repeat(np.arange(len(keys)), counts) + 1j * self.start
        bins = np.searchsorted(starts, label[rows] + 1j * channels.order[rows], "right") - 1
        entries = (channels.loading[rows], (np.maximum(bins, first[label[rows]]), rows))
        return sparse.csc_array(entries, shape=(len(self.key), len(channels.key)))

    def sums(self, basis: Basis, data: Observations) -> Array:
        """For each bin, Σ loading·[features, value, loading, loading·order] over the spreads."""
        (probe,), total = data.probes, np.zeros((len(self.key), basis_size(basis) + 3))
        if (channels := data.channels) is None or not (members := self._members(channels)).nnz:
            return total
        loading = channels.loading
        total[:, -3:] = (
            members @ np.c_[data.values / data.spread, loading, loading * channels.order]
        )
        rows = np.arange(data.size).reshape(probe.readings, -1)
        for tile in tiles(len(probe.points), probe.readings * len(total.T), BLOCK_ENTRIES):
            tick()
            own = rows[:, tile].ravel()
            weights = members[:, own] / data.spread[own]
            total[:, :-3] += weights @ features(basis, [probe.take(tile)])
        return total

    def means(self, sums: Array) -> tuple[Array, Array, Channels]:
        """Rows of unit noise for the bins that hold anything, with their groups and channels."""
        filled = sums[:, -2] > 0
        sums, loading = sums[filled], np.sqrt(sums[filled, -2])
        channels = Channels(self.key[filled], sums[:, -1] / sums[:, -2], loading)
        return sums[:, :-2] / loading[:, None], self.group[filled], channels
