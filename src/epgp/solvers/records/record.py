"""The readings of fixed sensors, laid out on a lattice of even steps in time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from scipy import fft

from epgp.arrays import Array, at_most
from epgp.compute.features import Probe, tiles
from epgp.model.channels import Channels
from epgp.model.observations import Observations
from epgp.precision import CANCELLED, SLIGHT, TINY
from epgp.settings import FEW_STEPS, TILE_ENTRIES
from epgp.solutions.waves import WaveBasis
from epgp.solvers.records.circulant import Frames
from epgp.solvers.records.gaps import bridged

# Steps times series, which bound the memory.
MOST_CELLS = 1.5e7
# The period over the domain's length. Points that are a little outside must not wrap round.
_PERIOD, _LONGEST_PERIOD = 1.4, 5.0
# The least share of the period that must have been read, and a lag, in steps, that is rounding.
_LEAST_FILLED, _NO_LAG = 0.15, SLIGHT
# The offsets within a step that are tried for the lattice of times.
_PHASES = 16


def probes_at(probes: Sequence[Probe], rows: Array) -> tuple[Probe, ...]:
    """The probes that take some of the readings of the `probes`, in that order."""
    sizes = np.array([probe.size for probe in probes])
    places = np.searchsorted(np.cumsum(sizes), rows, "right")
    lengths = np.array([len(probe.points) for probe in probes])[places]
    readings, points = np.divmod(rows - (np.cumsum(sizes) - sizes)[places], lengths)
    changes = np.flatnonzero(np.diff(places) | np.diff(readings)) + 1
    found = []
    for run in np.split(np.arange(len(rows)), changes) if len(rows) else ():
        probe = probes[places[run[0]]].take(points[run])
        if probe.mixing is None:
            own = probe.operator.coefficients[:, readings[run[:1]]]
            probe = replace(probe, operator=probe.operator.with_coefficients(own))
        found.append(probe)
    return tuple(found)


def _at_times(probes: Sequence[Probe], axis: int, times: Array) -> tuple[Probe, ...]:
    parts = np.split(times, np.cumsum([probe.size for probe in probes])[:-1])
    is_time = np.arange(probes[0].points.shape[1]) == axis
    pairs = zip(probes, parts, strict=True)
    return tuple(replace(p, points=np.where(is_time, own[:, None], p.points)) for p, own in pairs)


def _step(channels: Channels) -> float:
    """The usual time between readings, whatever the gaps, the jitter and the restarts."""
    steps = channels.steps[(channels.steps > 0) & np.isfinite(channels.steps)]
    step = np.quantile(steps, 0.2, method="lower")
    for _ in range(FEW_STEPS):
        step = steps[np.abs(steps - step) < step / 2].mean()
    # Over ever longer lags, the mean phase of the differences tells what the step is off by.
    times, labels, lag = channels.order[channels.chain], channels.labels, 1
    while 4 * lag < np.bincount(labels).max():
        apart = (times[lag:] - times[:-lag])[labels[lag:] == labels[:-lag]] / step
        turn = np.mean(np.exp(2j * np.pi * at_most(apart, 20_000)))
        if abs(turn) < 0.1:
            return float(np.median(steps) if lag == 1 else step)
        step, lag = step * (1 + np.angle(turn) / (2 * np.pi * np.median(apart))), 4 * lag
    return float(step)


def _lattice(channels: Channels) -> tuple[float, Array]:
    """The step, and each channel's time at step 0, that lie nearest the stamps in least squares."""
    times, labels, step = channels.order[channels.chain], channels.labels, _step(channels)
    sizes, phases = np.bincount(labels), np.arange(_PHASES) / _PHASES
    cells = np.rint((times - times.min()) / step * _PHASES).astype(int) % _PHASES
    shares = np.bincount(_PHASES * labels + cells, minlength=_PHASES * len(sizes))
    costs = shares.reshape(-1, _PHASES) @ ((phases[:, None] - phases + 0.5) % 1 - 0.5) ** 2
    starts = times.min() + step * (phases[costs.argmin(axis=1)] - 1)
    counts = np.rint((times - starts[labels]) / step)
    counts -= counts.min()
    apart = counts - (np.bincount(labels, counts) / sizes)[labels]
    step = float(apart @ times / (apart @ apart))
    return step, np.bincount(labels, times - step * counts) / sizes


def _despiked(series: Array) -> Array:
    """The series without the outliers that would raise the floor of a periodogram. They are found
    by their leave-one-out errors, which are the series filtered by the inverse of its smoothed
    spectrum."""
    for _ in range(3):
        spectra = fft.dct(series - series.mean(axis=0), axis=0)
        power = scipy.ndimage.uniform_filter1d(spectra**2, len(series) // 20 + 1, axis=0)
        precision = 1 / (np.abs(power) + CANCELLED * power.max() + TINY)
        errors = fft.idct(spectra * (precision / precision.mean(axis=0)), axis=0)
        limits = np.maximum(8 * np.median(sizes := np.abs(errors), axis=0), SLIGHT * series.std())
        if not (
            is_spike := sizes >= np.maximum(limits, scipy.ndimage.maximum_filter1d(sizes, 5, 0))
        )[2:-2].any():
            break
        series = series - errors * is_spike
    return series


def _peaks(series: Array) -> Array:
    """The bins of a windowed periodogram that stand out of its floor."""
    tapered = (series - series.mean(axis=0)) * np.kaiser(len(series), 10)[:, None]
    power = np.mean(np.abs(fft.rfft(tapered, axis=0)) ** 2, axis=1)
    return np.flatnonzero(
        power > 20 * scipy.ndimage.median_filter(power, min(len(power) // 8, 100) + 1).min()
    )


@dataclass(frozen=True, eq=False)
class NearestSteps:
    """For some `rows` of a table: the nearest step of their channel, and their lag behind it."""

    rows: Array
    steps: Array
    channels: Array
    lags: Array

    @property
    def index(self) -> tuple[Array, Array]:
        return self.steps, self.channels

    def take(self, kept: Array) -> NearestSteps:
        return NearestSteps(self.rows[kept], self.steps[kept], self.channels[kept], self.lags[kept])

    def others(self, size: int) -> Array:
        """The rows that have no cell, in a table of that size."""
        return np.delete(np.arange(size), self.rows)

    def means(self, values: Array, shape: tuple[int, ...]) -> Array:
        """Of a number for each row, the mean in each cell (steps, channels); NaN if it is empty."""
        flat, size = self.steps * shape[1] + self.channels, shape[0] * shape[1]
        with np.errstate(invalid="ignore"):
            means = np.bincount(flat, values, size) / np.bincount(flat, None, size)
        return np.asarray(means.reshape(shape))


@dataclass(frozen=True, eq=False)
class Record:
    """`values` (steps, channels) are in units of each channel's `spread`, and NaN where missing.

    The `probes` have a reading for each channel, at the time of its step 0. `lags` are how many
    steps each value was read after the time of its cell, unless the times are even.
    """

    axis: int
    step: float
    keys: Array
    probes: tuple[Probe, ...]
    group: Array
    spread: Array
    values: Array
    lags: Array | None = None

    @staticmethod
    def of(data: Observations, axis: int, rows: Array, crossing: float = 0) -> Record | None:
        """The record of the `rows` of fixed sensors, unless its lattice would be too large or too
        empty.

        Waves take the share `crossing` of the domain's duration to cross it. The period is
        lengthened so that they do not wrap round.
        """
        assert data.channels is not None
        channels = data.channels.take(rows)
        (step, starts), chain = _lattice(channels), rows[channels.chain]
        first, times = chain[np.isinf(channels.steps)], data.points[:, axis]
        period = np.clip(1 + 2 * crossing, _PERIOD, _LONGEST_PERIOD)
        length = period * (max(times.max(), 1) - min(times.min(), -1)) / step
        if length * len(first) > min(MOST_CELLS, len(rows) / _LEAST_FILLED):
            return None
        probes = _at_times(probes_at(data.probes, first), axis, starts)
        squares = np.bincount(channels.labels, data.spread[chain] ** 2)
        own = data.group[first], np.sqrt(squares / np.bincount(channels.labels))
        empty = np.empty((2 * fft.next_fast_len(int(length / 2) + 1, True), len(first)))
        record = Record(axis, step, data.channels.key[first], probes, *own, empty)
        cells = record.cells(data)
        values = cells.means(data.values[cells.rows] / record.spread[cells.channels], empty.shape)
        is_even = np.abs(cells.lags).max() < _NO_LAG
        lags = None if is_even else np.nan_to_num(cells.means(cells.lags, empty.shape))
        return replace(record, values=values, lags=lags)

    def reading(self, probes: Sequence[Probe]) -> Record:
        """The record with the operators of these probes, which have a reading for each channel."""
        return replace(self, probes=_at_times(probes, self.axis, self.starts))

    @cached_property
    def missing(self) -> Array:
        return np.isnan(self.values)

    @cached_property
    def share(self) -> float:
        """The share of the period that was read."""
        return float(1 - self.missing.mean())

    @property
    def starts(self) -> Array:
        return np.concatenate([probe.points[:, self.axis] for probe in self.probes])

    def frequencies(self, bins: Array) -> Array:
        return np.asarray(2 * np.pi * bins / (len(self.values) * self.step))

    def nearest(self, keys: Array) -> Array:
        """The channels that have these keys, or any channel for a key that none has."""
        order = np.argsort(self.keys)
        return np.asarray(order[np.searchsorted(self.keys[order], keys) % len(order)])

    def cells(self, data: Observations) -> NearestSteps:
        """The nearest steps of those readings that belong to the record's channels."""
        assert data.channels is not None
        channels = self.nearest(data.channels.key)
        rows = np.flatnonzero(self.keys[channels] == data.channels.key)
        places = (data.channels.order[rows] - self.starts[channels[rows]]) / self.step
        steps = np.rint(places).astype(int)
        return NearestSteps(rows, steps % len(self.values), channels[rows], places - steps)

    def responses(self, waves: WaveBasis, is_reduced: bool) -> tuple[Frames, Array]:
        """Some frames, and within them the waves' values at the channels: (bins, size, waves).

        With `is_reduced`, a QR factorisation leaves each noise group no more rows than waves.
        """
        width = sum(block.size for block in waves.blocks) // (2 * waves.bins)
        members = [np.flatnonzero(self.group == index) for index in np.unique(self.group)]
        owners = np.concatenate([own[:width] for own in members])
        if not is_reduced or 2 * len(owners) > len(self.keys):
            matrix = waves.amplitudes(self.probes) / self.spread[:, None]
            return Frames(np.arange(len(self.keys))), np.ascontiguousarray(matrix)
        vectors = np.zeros((waves.bins, len(self.keys), len(owners)), dtype=complex)
        matrix = np.empty((waves.bins, len(owners), width), dtype=complex)
        for tile in tiles(waves.bins, len(self.keys) * width, TILE_ENTRIES):
            whole = waves.take(tile).amplitudes(self.probes) / self.spread[:, None]
            for own in members:
                columns = np.flatnonzero(np.isin(owners, own))
                frame, matrix[tile, columns] = np.linalg.qr(whole[:, own])
                if not tile.start:
                    # The first frequency is 0, where the transform is real.
                    turn = np.linalg.svd(whole[0, own].copy().view(float), full_matrices=False)[0]
                    frame[0] = turn[:, : len(columns)]
                    matrix[0, columns] = frame[0].T @ whole[0, own]
                vectors[tile, own[:, None], columns] = frame
        return Frames(owners, vectors), matrix

    @property
    def _interpolated(self) -> Array:
        """The bridged series, from the first reading to the last."""
        read = np.flatnonzero(~self.missing.all(axis=1))
        return _despiked(bridged(self.values, self.missing)[read[0] : read[-1] + 1])

    @cached_property
    def occupied(self) -> Array:
        """The frequencies, at the record's resolution, where its periodogram exceeds the floor."""
        values = self._interpolated
        return self.frequencies(_peaks(values) * len(self.values) / len(values))

    @property
    def is_broadband(self) -> bool:
        """Whether each half of the record has about half as many `occupied` bins as the whole. A
        tone has as many in each half, and a pulse has none in the half that lacks it."""
        counts = (len(_peaks(half)) for half in np.array_split(self._interpolated, 2))
        return all(abs(count / max(len(self.occupied), 1) - 0.5) < 0.2 for count in counts)
