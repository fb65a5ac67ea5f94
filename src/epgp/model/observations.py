"""Observations in scaled coordinates, with what is known about their noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import Probe
from epgp.compute.hashing import row_keys
from epgp.model.channels import Channels
from epgp.model.covariance import ErrorCovariance
from epgp.model.noise import Noise, NoiseGroup
from epgp.precision import SLIGHT, TINY


def nested_sample(count: int, share: float) -> Array:
    """About that share of range(count), at random. Smaller samples lie within larger ones."""
    wanted = max(round(count * share), min(count, 12))
    return np.sort(np.random.default_rng(0).permutation(count)[:wanted])


@dataclass(frozen=True, eq=False)
class Observations:
    """Readings of probes. Reading i has an independent error of spread[i]·factors[group[i]]."""

    probes: tuple[Probe, ...]
    values: Array
    spread: Array
    group: Array
    groups: tuple[NoiseGroup, ...]
    channels: Channels | None = None

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def scales(self) -> Array:
        """The scale of each reading's noise group."""
        return np.asarray(np.array([group.scale for group in self.groups])[self.group])

    def deviations(self, noise: Noise) -> Array:
        return np.asarray(self.spread * noise.factors[self.group])

    def group_means(self, values: Array) -> Array:
        """The mean of some `values` in each noise group; 0 in one that is empty."""
        sums, counts = (np.bincount(self.group, own, len(self.groups)) for own in (values, None))
        return np.asarray(sums / np.maximum(counts, 1))

    def errors(self, noise: Noise) -> ErrorCovariance:
        return noise.covariance(self.group, self.channels).scaled(self.spread)

    @cached_property
    def points(self) -> Array:
        """The scaled point of each reading."""
        return np.concatenate([np.tile(probe.points, (probe.readings, 1)) for probe in self.probes])

    def single(self, row: int) -> Probe:
        """The probe of one reading."""
        ends = np.cumsum([probe.size for probe in self.probes])
        probe = self.probes[place := int(np.searchsorted(ends, row, "right"))]
        return probe.single(row - ends[place] + probe.size)

    @cached_property
    def directions(self) -> Array:
        """For each reading, a hash of its `mixing` of the operator's rows; 0 without one."""
        keys = (
            np.zeros(p.size, np.uint64) if p.mixing is None else row_keys(p.mixing)
            for p in self.probes
        )
        return np.concatenate(list(keys))

    @property
    def has_series(self) -> bool:
        return self.channels is not None and self.channels.are_series

    @property
    def has_repeats(self) -> bool:
        """Whether any sensor reads at two times."""
        return self.channels is not None and bool((self.channels.lengths > 1).any())

    @cached_property
    def fluctuation(self) -> float:
        """The largest ratio of a group's variance to its mean square."""
        columns = (self.values[self.group == index] for index in range(len(self.groups)))
        # The square of a pulse's far tail would underflow.
        units = (own / np.abs(own).max() for own in columns if len(own) > 2 and own.any())
        variances = [np.var(own) / np.mean(own**2) for own in units]
        return float(max(*variances, SLIGHT)) if variances else 1.0

    @cached_property
    def nyquist(self) -> Array:
        """The frequency past which a wave is an alias of another, on each finely sampled axis."""
        points = np.concatenate([probe.points for probe in self.probes])
        steps = [np.diff(np.unique(np.round(column, 9))) for column in points.T]
        most = max(*map(len, steps), 6)
        return np.array([np.pi / s.min() if 2 * len(s) >= most else np.inf for s in steps])

    def gains(self, z: Array) -> Array:
        """(probes, n): about the factor by which each probe multiplies a wave of frequency z,
        relative to a wave of frequency 1."""
        sizes = np.vstack([np.maximum(np.abs(z), 1), np.ones(z.shape[1])])
        gains = np.array([probe.operator.row_sizes(sizes).max(axis=1) for probe in self.probes])
        return np.asarray(gains[:, :-1] / (gains[:, -1:] + TINY))

    def of_groups(self, chosen: Array) -> Observations:
        """The readings of some groups, which share no probe with any other."""
        rows, ends = chosen[self.group], np.cumsum([probe.size for probe in self.probes])
        probes = tuple(probe for probe, end in zip(self.probes, ends, strict=True) if rows[end - 1])
        return Observations(
            probes, self.values[rows], self.spread[rows], self.group[rows], self.groups
        )

    def _sampled_points(self, size: int) -> list[Array]:
        share = min(size / self.size, 1)
        return [nested_sample(len(probe.points), share) for probe in self.probes]

    def sampled_rows(self, size: int) -> Array:
        """The rows that `sample` takes."""
        starts = np.cumsum([0, *(probe.size for probe in self.probes)])
        return np.concatenate(
            [
                (start + len(probe.points) * np.arange(probe.readings)[:, None] + own).ravel()
                for probe, start, own in zip(
                    self.probes, starts, self._sampled_points(size), strict=False
                )
            ]
        )

    def sample(self, size: int) -> Observations:
        """About `size` of the readings."""
        if size >= self.size:
            return self
        probes = map(Probe.take, self.probes, self._sampled_points(size))
        rows = self.sampled_rows(size)
        return replace(
            self,
            probes=tuple(probes),
            values=self.values[rows],
            spread=self.spread[rows],
            group=self.group[rows],
            channels=self.channels and self.channels.take(rows),
        )
