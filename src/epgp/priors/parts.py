"""A prior is a sum of parts: exact solutions with independent Gaussian weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials, basis_size


@dataclass(frozen=True, eq=False)
class Belief:
    """A Gaussian prior on hyperparameters, cut to a box. It matters only when data are few."""

    mean: Array
    precision: Array
    lower: Array
    upper: Array

    @staticmethod
    def around(mean: Array, deviation: float) -> Belief:
        size = len(mean)
        return Belief(mean, np.eye(size) / deviation**2, np.full(size, -200.0), np.full(size, 60.0))

    def penalty(self, theta: Array) -> float:
        return 0.5 * float((theta - self.mean) @ self.precision @ (theta - self.mean))

    def gradient(self, theta: Array) -> Array:
        return np.asarray(self.precision @ (theta - self.mean))


class VarianceLaw(Protocol):
    """The log-variance of each feature as a function of hyperparameters."""

    def log_variances(self, theta: Array) -> Array: ...

    def jacobian(self, theta: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Grouped:
    """One variance for each group of features."""

    groups: Array
    offsets: Array | float = 0.0

    def log_variances(self, theta: Array) -> Array:
        return np.asarray(theta[self.groups] + self.offsets)

    def jacobian(self, theta: Array) -> Array:
        return np.asarray(np.eye(len(theta))[self.groups])


@dataclass(frozen=True, eq=False)
class Part:
    """Features, and how their variances follow from the hyperparameters `theta`."""

    kind: str
    basis: tuple[Exponentials, ...]
    law: VarianceLaw
    belief: Belief
    theta: Array
    charts: tuple[int, ...] = ()  # for lines, the chart of each block

    @property
    def size(self) -> int:
        return basis_size(self.basis)

    @property
    def log_variances(self) -> Array:
        return self.law.log_variances(self.theta)


def grouped_part(kind: str, basis: list[Exponentials], groups: Array, variances: Array) -> Part:
    theta = np.log(variances)
    return Part(kind, tuple(basis), Grouped(groups), Belief.around(theta, 6.0), theta)


def fixed_part(kind: str, basis: tuple[Exponentials, ...], log_variances: Array) -> Part:
    """A part with nothing to learn."""
    zero, law = np.zeros(1), Grouped(np.zeros(len(log_variances), dtype=int), log_variances)
    return Part(kind, basis, law, Belief(zero, np.eye(1), zero, zero), zero)
