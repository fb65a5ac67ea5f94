"""The errors of readings: independent ones for each group, and those shared within a channel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit

from epgp.arrays import Array
from epgp.model.channels import Channels
from epgp.model.covariance import ErrorCovariance
from epgp.model.terms import Hyperprior
from epgp.precision import NEGLIGIBLE
from epgp.settings import LEAST_SHARE

# Relative to a column's size. Doubles cannot hold a fit to less.
NOISE_FLOOR = 1e-11
LOG_FLOOR = 2 * np.log(NOISE_FLOOR)
# A fit is clean if each learned noise is below this share of its column's variation.
_CLEAN = 0.1
# Exact data get a small learned error too, for what the features cannot represent. The loss rises
# by this many nats for each unit of its log-variance, which keeps it as small as possible.
_EXACT_PRICE = 3.0
# A given condition that is missed by more than this share of its size counts as so many readings,
# however densely it was sampled.
_MISSED, _MISSED_READINGS = 1e-3, 300.0
# The relative error that is allowed to exact readings which join a finished fit.
_EXACT_ERROR = 1e-8
# The share of a column's variation at which errors start.
_FIRST_NOISE = 0.05
# The deviation of sensors' gains at the start, and at most: they are taken to first order.
_FIRST_GAIN, _MOST_GAIN = 0.03, 0.3

# "zero" is a quantity that vanishes wherever it is read, such as a wall's condition.
NoiseKind = Literal["learned", "known", "exact", "zero"]
SharedKind = Literal["offset", "gain", "drift"]
SHARED_KINDS: tuple[SharedKind, ...] = ("offset", "gain", "drift")


@dataclass(frozen=True)
class NoiseGroup:
    """Readings whose noise variances share one factor.

    The evidence is taken *given* the zeros, and the conditions beside enough measurements. A prior
    could otherwise gain without end by shrinking onto them, as they can be read at any density.
    """

    name: str
    kind: NoiseKind
    stated: NoiseKind  # what the user said of the noise
    scale: float  # the standard deviation, in the user's units, when that factor is 1
    variation: float  # the readings' spread about their mean, over `scale`
    is_given: bool = False


def of_kind(groups: tuple[NoiseGroup, ...], *kinds: NoiseKind) -> Array:
    return np.array([group.kind in kinds for group in groups], dtype=bool)


def given(groups: tuple[NoiseGroup, ...]) -> Array:
    return np.array([group.is_given or group.kind == "zero" for group in groups], dtype=bool)


def variations(groups: tuple[NoiseGroup, ...]) -> Array:
    """Each group's deviation about its mean, over its scale, and at least LEAST_SHARE."""
    return np.array([max(group.variation, LEAST_SHARE) for group in groups])


def _pooling(members: Array) -> Array:
    """The precision that keeps the log-variances of some groups near each other."""
    members = members + 0.0
    return np.asarray(np.diag(members) - np.outer(members, members) / max(members.sum(), 1)) / 4


@dataclass(frozen=True, eq=False)
class SharedError:
    """An error that the readings of a channel share.

    `theta` is the log of its variance in each group, over the square of the group's scale unless
    it is a gain. For a drift, the log of its correlation time follows.
    One without a `price` is never dropped.
    """

    kind: SharedKind
    theta: Array
    hyperprior: Hyperprior
    price: float = 0.0

    @staticmethod
    def fixed(kind: SharedKind, theta: Array) -> SharedError:
        return SharedError(kind, theta, Hyperprior(theta, np.eye(len(theta)), theta, theta))

    @staticmethod
    def start(
        kind: SharedKind, groups: tuple[NoiseGroup, ...], channels: Channels, price: float
    ) -> SharedError:
        """The first guess and its hyperprior: an error as large as the starting noise and, for a
        drift, a correlation time between the usual step and a channel's length."""
        noisy = of_kind(groups, "learned", "known")
        mean, most = 2 * np.log(_FIRST_NOISE * variations(groups)), 3.0
        if kind == "gain":
            mean, most = np.full(len(groups), 2 * np.log(_FIRST_GAIN)), 2 * np.log(_MOST_GAIN)
        precision = np.eye(len(groups)) / (10.0**2 * len(groups)) + _pooling(noisy)
        prior = Hyperprior(mean, precision, *(np.where(noisy, b, mean) for b in (LOG_FLOOR, most)))
        if kind == "drift":
            step, length = np.log([[channels.usual_step], [np.median(channels.lengths)]])
            time = Hyperprior(step + 0.6 * length, np.eye(1) / 9, step, step + length + 3)
            prior = Hyperprior.joined([prior, time])
        return SharedError(kind, prior.mean, prior, price)


@dataclass(frozen=True, eq=False)
class Noise:
    """`theta` is the log of each group's factor on the variance of its independent errors.

    It is fixed in a `pinned` noise. For given rows, it is bounded below by the `tolerance`.
    """

    groups: tuple[NoiseGroup, ...]
    theta: Array
    pinned: bool = False
    shared: tuple[SharedError, ...] = ()
    tolerance: float = LOG_FLOOR

    @staticmethod
    def start(groups: tuple[NoiseGroup, ...], share: float = 1.0) -> Noise:
        """The starting noise: a twentieth of each column's variation, or of a `share` of its
        variance."""
        theta = np.log(np.maximum(share * (_FIRST_NOISE * variations(groups)) ** 2, NOISE_FLOOR**2))
        return Noise(groups, np.where(of_kind(groups, "known"), 0.0, theta))

    @property
    def is_clean(self) -> bool:
        """Whether each noise that is learned is small beside its column's variation."""
        return bool(
            ((self.factors / variations(self.groups))[self.of_kind("learned")] <= _CLEAN).all()
        )

    def of_kind(self, *kinds: NoiseKind) -> Array:
        return of_kind(self.groups, *kinds)

    def with_kind_at(self, kind: NoiseKind, theta: Array | float) -> Noise:
        return replace(self, theta=np.where(self.of_kind(kind), theta, self.theta))

    @property
    def factors(self) -> Array:
        """The factor on each group's standard deviation."""
        return np.asarray(np.exp(0.5 * self.theta))

    def error(self, kind: SharedKind) -> SharedError | None:
        return next((error for error in self.shared if error.kind == kind), None)

    def sizes(self, kind: SharedKind) -> Array:
        """The deviation of a shared error in each group: over its scale, or of the factor."""
        theta = error.theta[: len(self.groups)] if (error := self.error(kind)) else -np.inf
        return np.asarray(self.of_kind("learned", "known") * np.exp(0.5 * theta))

    def including(self, groups: Sequence[NoiseGroup]) -> Noise:
        """The noise, extended by those `groups` that it lacks. They get no shared errors."""
        present = {(group.name, group.stated) for group in self.groups}
        new = tuple(group for group in groups if (group.name, group.stated) not in present)
        places, none = [len(self.groups)] * len(new), np.full(len(new), LOG_FLOOR)

        def longer(error: SharedError) -> SharedError:
            prior = error.hyperprior
            precision = np.insert(np.insert(prior.precision, places, 0, 0), places, 0, 1)
            theta, mean, lower, upper = (
                np.insert(own, places, none)
                for own in (error.theta, prior.mean, prior.lower, prior.upper)
            )
            return replace(error, theta=theta, hyperprior=Hyperprior(mean, precision, lower, upper))

        theta = np.append(self.theta, np.where(of_kind(new, "known"), 0, 2 * np.log(_EXACT_ERROR)))
        shared = tuple(map(longer, self.shared))
        return replace(self, groups=self.groups + new, theta=theta, shared=shared)

    def without(self, dropped: SharedError) -> Noise:
        return replace(self, shared=tuple(error for error in self.shared if error is not dropped))

    def times(self, factor: float) -> Noise:
        """The noise with every variance multiplied."""
        change = np.arange(len(self.groups) + 1) < len(self.groups)
        shared = (
            replace(error, theta=error.theta + np.log(factor) * change[: len(error.theta)])
            for error in self.shared
        )
        return replace(self, theta=self.theta + np.log(factor), shared=tuple(shared))

    def covariance(self, group: Array, channels: Channels | None) -> ErrorCovariance:
        """The errors' covariance, for readings that are divided by their spreads."""
        variances = np.exp(self.theta)[group]
        if channels is None or not self.shared:
            return ErrorCovariance.independent(variances)
        offsets, gains, drifts = (self.sizes(kind)[group] for kind in SHARED_KINDS)
        sizes = offsets * channels.loading, gains * channels.levels, drifts * channels.loading
        time = np.exp(drift.theta[-1]) if (drift := self.error("drift")) else 1.0
        return ErrorCovariance(variances, channels, *sizes, np.full(len(group), time))

    @property
    def parameters(self) -> Array:
        """`theta`, and then that of each shared error."""
        return np.concatenate([self.theta, *(error.theta for error in self.shared)])

    def with_parameters(self, parameters: Array) -> Noise:
        ends = np.cumsum([len(self.theta), *(len(error.theta) for error in self.shared)])
        theta, *pieces = np.split(parameters, ends[:-1])
        shared = (replace(e, theta=piece) for e, piece in zip(self.shared, pieces, strict=True))
        return replace(self, theta=theta, shared=tuple(shared))

    def log_determinant(self, counts: Array) -> float:
        """log det(2π·V) of the independent errors, for so many readings over their spreads."""
        return float((counts * ~given(self.groups)) @ (self.theta + np.log(2 * np.pi)))

    @cached_property
    def hyperprior(self) -> Hyperprior:
        """A broad prior, under which columns have a similar relative noise."""
        free = self.of_kind("learned", "exact")
        precision = np.diag(free / (10.0**2 * len(self.groups)))
        precision += _pooling(self.of_kind("learned")) + _pooling(self.of_kind("exact"))
        lower, upper = (
            np.where(free & ~np.bool(self.pinned), b, self.theta) for b in (self._floors, 3)
        )
        own = Hyperprior(Noise.start(self.groups).theta, precision, lower, upper)
        return (
            Hyperprior.joined([own, *(e.hyperprior for e in self.shared)]) if self.shared else own
        )

    @property
    def _floors(self) -> Array:
        return np.where(given(self.groups), self.tolerance, LOG_FLOOR)

    @property
    def _misses(self) -> Array:
        """For each exact given group, log(variance/_MISSED²); −∞ for the others."""
        is_given = given(self.groups) & self.of_kind("exact")
        return np.where(is_given, self.theta - 2 * np.log(_MISSED), -np.inf)

    @property
    def prices(self) -> Array:
        """The slopes of `exact_penalty` in `theta`."""
        missed = 0.5 * _MISSED_READINGS * expit(self._misses)
        return np.asarray(_EXACT_PRICE * self.of_kind("exact") + missed)

    @property
    def exact_penalty(self) -> float:
        """The penalty, in nats, for the errors that are allowed to exact rows."""
        above = self.theta - self.tolerance * given(self.groups)
        missed = 0.5 * _MISSED_READINGS * np.logaddexp(0, self._misses).sum()
        return float(_EXACT_PRICE * self.of_kind("exact") @ above + missed)

    @property
    def penalty(self) -> float:
        """The negative log prior of the hyperparameters, and of the shared errors' presence."""
        prices = self.exact_penalty + sum(error.price for error in self.shared)
        return self.hyperprior.penalty(self.parameters) + prices

    def with_tolerance(self, is_approximate: bool) -> Noise:
        """The noise with a new floor on the error of given rows, at which the zeros and the
        conditions that are met are held.

        For a prior that `is_approximate`, the floor is a fiftieth of the least noise of the other
        groups, within limits. Otherwise it is NOISE_FLOOR.
        """
        others = self.factors[~given(self.groups)]
        share = np.clip(0.02 * others.min() if len(others) else 1e-7, NEGLIGIBLE, 1e-4)
        tolerance = float(2 * np.log(share)) if is_approximate else LOG_FLOOR
        is_met = given(self.groups) & (self.theta <= max(self.tolerance, tolerance))
        is_held = self.of_kind("zero") | (is_met & self.of_kind("exact"))
        return replace(self, theta=np.where(is_held, tolerance, self.theta), tolerance=tolerance)
