"""Tests of the independence of residuals: for smoothness, a tone and a biased sensor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaincc, log_ndtr

from epgp.arrays import Array
from epgp.diagnostics.held_out import neighbours
from epgp.diagnostics.periodogram import Series
from epgp.model.noise import Noise, of_kind
from epgp.model.observations import Observations
from epgp.precision import ROUNDING, TINY
from epgp.settings import FEW_READINGS

# Residuals below this share of a column's variation are what the prior's features leave.
APPROXIMATION = 1e-3
# No pattern matters in residuals this far below the noise that the user stated.
_HARMLESS = 0.3
# The test runs in every search, so its periodogram is a coarse one.
_BINS_IN_SPACE = 1 << 13
# A pattern with a p-value below e⁻⁴, about 2%, is worth a trial.
_SUSPICIOUS_NATS = 4.0


@dataclass(frozen=True)
class Pattern:
    """A pattern in a group's residuals: how unlikely it is by chance in `nats`, and its root mean
    square in deviations. `value` is a wave's scaled frequency, or the row of a sensor's reading."""

    kind: str
    group: int
    nats: float
    size: float
    value: float = 0.0


def _smooth(data: Observations, white: Array, rows: Array, group: int) -> Pattern:
    """Moran's test: the correlation of each residual with the mean of its neighbours'."""
    around = white[neighbours(data, rows)].mean(axis=1)
    score = white[rows] @ around / np.sqrt(2 * around @ around + TINY)
    size = np.sqrt(max(np.mean(white[rows] * around), 0))
    return Pattern("smooth", group, -float(log_ndtr(-score)), float(size))


def _tone(series: Series, white: Array, rows: Array, group: int) -> Pattern:
    """Fisher's test: the highest peak of the periodogram."""
    own = np.zeros(len(white))
    own[rows] = white[rows]
    (frequency,), (height,) = series.peaks(own, 1)
    channels = len(np.unique(series.channel[rows]))
    nats = -np.log(gammaincc(channels, min(height / 2, 600.0))) - np.log(2 * series.bins[1]).sum()
    size = np.sqrt(max(height - 2 * channels, 0) / len(rows))
    return Pattern("tone", group, float(nats), float(size), float(np.linalg.norm(frequency)))


def _biased(data: Observations, white: Array, rows: Array, group: int) -> Pattern:
    """A z-test on the largest mean of a channel."""
    assert data.channels is not None
    _, first, labels = np.unique(data.channels.key[rows], return_index=True, return_inverse=True)
    sums, counts = np.abs(np.bincount(labels, white[rows])), np.bincount(labels)
    worst = int(np.argmax(sums / np.sqrt(counts)))
    nats = -log_ndtr(-sums[worst] / np.sqrt(counts[worst])) - np.log(2 * len(counts))
    return Pattern("biased", group, float(nats), sums[worst] / counts[worst], rows[first[worst]])


def tested_groups(data: Observations, residuals: Array) -> Iterator[tuple[int, Array]]:
    """The noise groups that have enough readings and residuals worth testing, with their rows."""
    for index in np.flatnonzero(of_kind(data.groups, "learned", "known")):
        group, rows = data.groups[index], np.flatnonzero(data.group == index)
        floor = max(APPROXIMATION * group.variation, ROUNDING) * group.scale
        if len(rows) >= FEW_READINGS and np.sqrt(np.mean(residuals[rows] ** 2)) > floor:
            yield int(index), rows


def patterns(data: Observations, residuals: Array, noise: Noise) -> Iterator[Pattern]:
    """The results of tests on the whitened residuals: for smoothness, a tone and a biased
    sensor."""
    white, series = data.errors(noise).whiten(residuals.copy()), Series.of(data)
    series = series if len(series.axes) == 1 else replace(series, most_bins=_BINS_IN_SPACE)
    for group, rows in tested_groups(data, residuals):
        size = np.sqrt(np.mean(white[rows] ** 2))
        if data.groups[group].kind == "known" and size < _HARMLESS:
            continue
        white[rows] /= size
        yield _smooth(data, white, rows, group)
        if 0 < len(series.axes) <= 3 and np.ptp(series.along, axis=0).all():
            yield _tone(series, white, rows, group)
        if data.has_series:
            yield _biased(data, white, rows, group)


def has_pattern(data: Observations, residuals: Array, noise: Noise) -> bool:
    """Whether any test gives a reason to look for more than the noise."""
    return any(found.nats > _SUSPICIOUS_NATS for found in patterns(data, residuals, noise))
