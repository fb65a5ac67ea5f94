"""Observations in scaled coordinates, with what is known about their noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import Probe
from epgp.priors.parts import Belief

# Relative to a column's size. Doubles cannot hold a fit to less.
NOISE_FLOOR = 1e-11
# Exact data get a small learned error too, for what the features cannot represent. The
# evidence pays this many nats for each unit of its log-variance, so it is used only at need.
EXACT_PRICE = 3.0

# "zero" is a quantity that vanishes wherever it is read, such as a wall's condition. A prior
# could gain endless evidence there by shrinking, so the evidence is taken given these readings.
NoiseKind = Literal["learned", "known", "exact", "zero"]


@dataclass(frozen=True)
class NoiseGroup:
    """Readings whose noise variances share one factor."""

    name: str
    kind: NoiseKind
    stated: NoiseKind  # what the user said of the noise
    scale: float  # the standard deviation, in the user's units, when that factor is 1
    variation: float  # the readings' spread about their mean, over `scale`


@dataclass(frozen=True, eq=False)
class Observations:
    """Readings of probes. Reading i has the noise variance spread[i]²·exp(noise[group[i]])."""

    probes: tuple[Probe, ...]
    values: Array
    spread: Array
    group: Array
    groups: tuple[NoiseGroup, ...]

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def scales(self) -> Array:
        """The scale of each reading's noise group."""
        return np.asarray(np.array([group.scale for group in self.groups])[self.group])

    @property
    def has_surfaces(self) -> bool:
        """Whether surfaces were sampled densely, for a fit by least squares on them."""
        return sum(probe.size for probe in self.probes if probe.mixing is not None) > 2500

    @cached_property
    def nyquist(self) -> Array:
        """The frequency past which a wave is an alias of another, on each finely sampled axis."""
        points = np.concatenate([probe.points for probe in self.probes])
        steps = [np.diff(np.unique(np.round(column, 9))) for column in points.T]
        most = max(*map(len, steps), 6)
        return np.array([np.pi / s.min() if 2 * len(s) >= most else np.inf for s in steps])

    def thinned(self, size: int) -> Observations:
        """About `size` readings from random points. Smaller subsets lie within larger ones."""
        if size >= self.size:
            return self
        probes, kept, start = [], [], 0
        for probe in self.probes:
            count = len(probe.points)
            wanted = max(round(count * size / self.size), min(count, 12))
            chosen = np.sort(np.random.default_rng(0).permutation(count)[:wanted])
            probes.append(probe.take(chosen))
            kept.append((start + count * np.arange(probe.readings)[:, None] + chosen).ravel())
            start += probe.size
        rows = np.concatenate(kept)
        return replace(
            self,
            probes=tuple(probes),
            values=self.values[rows],
            spread=self.spread[rows],
            group=self.group[rows],
        )


def of_kind(groups: tuple[NoiseGroup, ...], kind: NoiseKind) -> Array:
    return np.array([group.kind == kind for group in groups], dtype=bool)


def initial_noise(groups: tuple[NoiseGroup, ...], share: float = 1.0) -> Array:
    variation = np.array([max(group.variation, 1e-3) for group in groups])
    return np.where(
        of_kind(groups, "known"),
        0.0,
        np.log(np.maximum(share * (0.05 * variation) ** 2, NOISE_FLOOR**2)),
    )


def with_tolerances(groups: tuple[NoiseGroup, ...], noise: Array, finite: bool) -> Array:
    """The noise, with zeros held well below the error of the best other readings.

    A `finite` basis is complete, and needs no slack.
    """
    zero = of_kind(groups, "zero")
    others = np.where(of_kind(groups, "known"), 0.0, noise)[~zero]
    tolerance = 0.02 * np.exp(0.5 * others.min()) if len(others) else 1e-7
    tolerance = NOISE_FLOOR if finite else np.clip(tolerance, 1e-9, 1e-4)
    return np.where(zero, 2 * np.log(tolerance), noise)


def noise_belief(groups: tuple[NoiseGroup, ...]) -> Belief:
    """Columns are expected to have similar relative noise, of almost any size."""
    known = of_kind(groups, "known")
    precision = np.diag((~known & ~of_kind(groups, "zero")) / (10.0**2 * len(groups)))
    for kind in ("learned", "exact"):
        members = of_kind(groups, kind).astype(float)
        precision += (np.diag(members) - np.outer(members, members) / max(members.sum(), 1)) / 4
    lower, upper = np.where(known, 0.0, 2 * np.log(NOISE_FLOOR)), np.where(known, 0.0, 3.0)
    return Belief(initial_noise(groups), precision, lower, upper)
