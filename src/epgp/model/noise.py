"""The errors of readings: independent and Gaussian, with one variance factor for each group."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from epgp.arrays import Array
from epgp.model.terms import Hyperprior

# Relative to a column's size. Doubles cannot hold a fit to less.
NOISE_FLOOR = 1e-11
LOG_FLOOR = 2 * np.log(NOISE_FLOOR)
# Exact data get a small learned error too, for what the features cannot represent. The
# evidence pays this many nats for each unit of its log-variance, so it is used only at need.
_EXACT_PRICE = 3.0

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


def of_kind(groups: tuple[NoiseGroup, ...], *kinds: NoiseKind) -> Array:
    return np.array([group.kind in kinds for group in groups], dtype=bool)


@dataclass(frozen=True, eq=False)
class Noise:
    """`theta` is the log of each group's factor. A `pinned` noise is not learned further."""

    groups: tuple[NoiseGroup, ...]
    theta: Array
    pinned: bool = False

    @staticmethod
    def start(groups: tuple[NoiseGroup, ...], share: float = 1.0) -> Noise:
        """A twentieth of each column's variation, or of that `share` of its variance."""
        variation = np.array([max(group.variation, 1e-3) for group in groups])
        theta = np.log(np.maximum(share * (0.05 * variation) ** 2, NOISE_FLOOR**2))
        return Noise(groups, np.where(of_kind(groups, "known"), 0.0, theta))

    def of_kind(self, *kinds: NoiseKind) -> Array:
        return of_kind(self.groups, *kinds)

    def with_kind_at(self, kind: NoiseKind, theta: Array | float) -> Noise:
        return replace(self, theta=np.where(self.of_kind(kind), theta, self.theta))

    @property
    def factors(self) -> Array:
        """On each group's standard deviation."""
        return np.asarray(np.exp(0.5 * self.theta))

    def whiten(self, group: Array, columns: Array) -> Array:
        """Overwrites the columns (n, k), which are already divided by their readings' spreads."""
        columns /= self.factors[group, None]
        return columns

    def log_determinant(self, counts: Array) -> float:
        """Of 2π times the covariance of so many readings of each group, over their spreads."""
        return float((counts * ~self.of_kind("zero")) @ (self.theta + np.log(2 * np.pi)))

    @cached_property
    def hyperprior(self) -> Hyperprior:
        """Columns are expected to have similar relative noise, of almost any size."""
        free = self.of_kind("learned", "exact")
        precision = np.diag(free / (10.0**2 * len(self.groups)))
        for members in (self.of_kind("learned") + 0.0, self.of_kind("exact") + 0.0):
            precision += (np.diag(members) - np.outer(members, members) / max(members.sum(), 1)) / 4
        lower, upper = (
            np.where(free & ~np.bool(self.pinned), b, self.theta) for b in (LOG_FLOOR, 3)
        )
        return Hyperprior(Noise.start(self.groups).theta, precision, lower, upper)

    @property
    def prices(self) -> Array:
        """For each unit of `theta`, in nats."""
        return np.asarray(_EXACT_PRICE * self.of_kind("exact"))

    def with_zeros_held(self, is_approximate: bool) -> Noise:
        """With zeros held well below the error of the best other readings, or else to rounding."""
        others = self.factors[~self.of_kind("zero")]
        tolerance = np.clip(0.02 * others.min() if len(others) else 1e-7, 1e-9, 1e-4)
        return self.with_kind_at("zero", 2 * np.log(tolerance) if is_approximate else LOG_FLOOR)
