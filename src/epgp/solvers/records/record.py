"""The readings of fixed sensors, laid out on even steps of time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.ndimage import median_filter

from epgp.arrays import Array
from epgp.compute.features import Probe
from epgp.model.observations import Observations
from epgp.solvers.records.gaps import bridged

MOST_CHANNELS, MOST_CELLS = 128, 1.5e7
# The period over the domain's length. Points that are a little outside must not wrap round.
_PERIOD = 1.4
# In steps, how far a time may be off; and the least share of the period that must have been read.
_JITTER, _LEAST_FILLED = 0.3, 0.15


def are_fixed(data: Observations, axis: int) -> bool:
    """Whether every reading belongs to one of a few channels that stand still."""
    if (channels := data.channels) is None or not channels.key.all() or not channels.are_series:
        return False
    places = np.delete(data.points[channels.chain], axis, axis=1)
    turns = np.diff(data.directions[channels.chain])[:, None] != 0
    moves = np.maximum(np.abs(np.diff(places, axis=0)), turns)[np.isfinite(channels.steps[1:])]
    return bool(channels.labels[-1] < MOST_CHANNELS and moves.max(initial=0) < 1e-8)


@dataclass(frozen=True, eq=False)
class Record:
    """`values` (steps, channels) are in units of each channel's `spread`, and NaN where missing.

    Each channel has a probe of one reading, at the time of its first step.
    """

    axis: int
    step: float
    keys: Array  # in rising order
    probes: tuple[Probe, ...]
    group: Array
    spread: Array
    values: Array

    @staticmethod
    def of(data: Observations, axis: int) -> Record | None:
        if (channels := data.channels) is None or not are_fixed(data, axis):
            return None
        chain, labels, steps = channels.chain, channels.labels, channels.steps
        times, first = channels.order[chain], np.flatnonzero(np.isinf(steps))
        # Rounded stamps make single steps inexact, but not their mean.
        shortest = np.quantile(steps[(steps > 0) & np.isfinite(steps)], 0.2)
        step = steps[(steps > 0.5 * shortest) & (steps < 1.6 * shortest)].mean()
        counts = np.rint((times - times[first][labels]) / step)
        counts += np.rint((times[first] - times.min()) / step)[labels]
        sizes = np.bincount(labels)
        apart = counts - (np.bincount(labels, counts) / sizes)[labels]
        step = float(apart @ times / (apart @ apart))
        starts = np.bincount(labels, times - step * counts) / sizes
        length = _PERIOD * (max(times.max(), 1) - min(times.min(), -1)) / step
        is_even = np.abs(times - starts[labels] - step * counts).max() < _JITTER * step
        if not is_even or length * len(first) > min(MOST_CELLS, data.size / _LEAST_FILLED):
            return None
        probes = [data.single(row) for row in chain[first]]
        for probe, start in zip(probes, starts, strict=True):
            probe.points[:, axis] = start
        spread = np.sqrt(np.bincount(labels, data.spread[chain] ** 2) / sizes)
        values = np.full((2 * fft.next_fast_len(int(length / 2) + 1, True), len(first)), np.nan)
        values[counts.astype(int), labels] = data.values[chain] / spread[labels]
        keys, group = channels.key[chain[first]], data.group[chain[first]]
        return Record(axis, step, keys, tuple(probes), group, spread, values)

    @cached_property
    def missing(self) -> Array:
        return np.isnan(self.values)

    @property
    def share(self) -> float:
        """Of the period that was read."""
        return float(1 - self.missing.mean())

    def frequencies(self, bins: Array) -> Array:
        return np.asarray(2 * np.pi * bins / (len(self.values) * self.step))

    def cells(self, data: Observations) -> tuple[Array, Array]:
        """The step and the channel of each of some of its readings."""
        assert data.channels is not None
        channel = np.minimum(np.searchsorted(self.keys, data.channels.key), len(self.keys) - 1)
        starts = np.array([probe.points[0, self.axis] for probe in self.probes])
        steps = np.rint((data.channels.order - starts[channel]) / self.step).astype(int)
        return steps % len(self.values), channel

    def less(self, constants: Array) -> Record:
        return replace(self, values=self.values - constants)

    @property
    def interpolated(self) -> Array:
        return bridged(self.values, self.missing)

    @cached_property
    def occupied(self) -> Array:
        """The frequencies, one for each that the record resolves, that stand out of its floor."""
        read = np.flatnonzero(~self.missing.all(axis=1))
        values = self.interpolated[read[0] : read[-1] + 1]
        values = (values - values.mean(axis=0)) * np.kaiser(len(values), 10)[:, None]
        power = np.abs(fft.rfft(values, axis=0)) ** 2
        floor = median_filter(power.mean(axis=1), min(len(power) // 8, 100) + 1).min()
        bins = np.flatnonzero(power.mean(axis=1) > 20 * floor)
        return self.frequencies(bins * len(self.values) / len(values))
