"""Periodograms of readings, evenly spaced or not, by the non-uniform FFT."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.compute.nufft import fourier_coefficients
from epgp.model.observations import Observations
from epgp.precision import TINY

# These bound the cost of a periodogram: its bins in several variables, and its series.
_MOST_BINS_IN_SPACE, _MOST_CHANNELS = 1 << 18, 64
# Uneven points reveal frequencies past the Nyquist limit of their mean spacing: this many times it.
_BEYOND_NYQUIST = 8
# The readings that a series needs, and the most cells into which scattered ones are grouped.
_SHORTEST_SERIES, _CELLS = 16, 8


@dataclass(frozen=True, eq=False)
class Series:
    """Readings in channels, each a function of the same few `axes`.

    Where sensors stand still, each quantity at each sensor is a channel and time is the one axis.
    """

    axes: tuple[int, ...]
    points: Array  # (n, d), scaled, with every axis
    channel: Array  # (n,)
    nyquist: Array  # (d,)
    most_bins: int = 1 << 20

    @staticmethod
    def of(data: Observations) -> Series:
        points = data.points
        lengths = [len(p.points) for p in data.probes for _ in range(p.readings)]
        quantity = np.repeat(np.arange(len(lengths)), lengths)
        distinct = [len(np.unique(column)) for column in points.T]
        time = int(np.argmax(distinct))
        places = np.column_stack([np.delete(points, time, axis=1), quantity])
        sensor = np.unique(places, axis=0, return_inverse=True)[1].ravel()
        if sensor.max() < min(_MOST_CHANNELS, len(points) / _SHORTEST_SERIES):
            return Series((time,), points, sensor, data.nyquist)
        axes = tuple(axis for axis, count in enumerate(distinct) if count > 1)
        return Series(axes, points, quantity, data.nyquist, _MOST_BINS_IN_SPACE)

    def binned(self, axis: int) -> Series:
        """The series along one `axis`, with the readings in each of a few cells of the others as a
        channel."""
        others = self.points[:, [own for own in self.axes if own != axis]]
        count = int(np.ceil(min(_CELLS, len(others) / _SHORTEST_SERIES) ** (1 / len(others.T))))
        cells = np.minimum(count * (others - others.min(0)) // np.ptp(others, axis=0), count - 1)
        channel = np.unique(np.column_stack([cells, self.channel]), axis=0, return_inverse=True)[1]
        return Series((axis,), self.points, channel.ravel(), self.nyquist)

    @cached_property
    def members(self) -> list[Array]:
        return [np.flatnonzero(self.channel == label) for label in range(self.channel.max() + 1)]

    @cached_property
    def along(self) -> Array:
        return np.asarray(self.points[:, list(self.axes)])

    @cached_property
    def bins(self) -> tuple[Array, Array]:
        """The step between frequencies on each axis, and how many lie on either side of zero."""
        dimension, spans = len(self.axes), np.ptp(self.along, axis=0)
        resolution = 2 * np.pi / np.where(spans > 0, spans, 1)
        steps = resolution / (4 if dimension == 1 else 2)
        usual = _BEYOND_NYQUIST * resolution * max(map(len, self.members)) ** (1 / dimension) / 2
        counts = np.minimum(usual, self.nyquist[list(self.axes)]) / steps
        return steps, np.minimum(counts, self.most_bins ** (1 / dimension) / 2).astype(int) + 1

    def peaks(self, values: Array, count: int, window: Array | float = 1.0) -> tuple[Array, Array]:
        """The frequencies (count, axes) of the periodogram's highest peaks, and the sum of squares
        that a wave under the `window` would explain at each."""
        (steps, counts), window = self.bins, np.broadcast_to(window, len(values))
        power = np.zeros(2 * counts + 1)
        for own in self.members:
            sums = fourier_coefficients(self.along[own] * steps, (values * window)[own], counts)
            power += 2 * np.abs(sums) ** 2 / (window[own] @ window[own] + TINY)
        # Real readings have the same power at opposite frequencies.
        places = np.argwhere(power == scipy.ndimage.maximum_filter(power, 3))
        places = places[places[:, 0] >= counts[0]]
        heights = power[tuple(places.T)]
        best = np.argsort(-heights)[:count]
        return (places[best] - counts) * steps, heights[best]
