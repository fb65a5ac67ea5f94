"""The terms of a prior: exact solutions with independent Gaussian weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, basis_size
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """A Gaussian prior on hyperparameters, cut to a box. It matters only when data are few."""

    mean: Array
    precision: Array
    lower: Array
    upper: Array

    @staticmethod
    def around(mean: Array, deviation: float = 6.0) -> Hyperprior:
        size = len(mean)
        lower, upper = np.full(size, -200.0), np.full(size, 60.0)
        return Hyperprior(mean, np.eye(size) / deviation**2, lower, upper)

    @staticmethod
    def joined(parts: Sequence[Hyperprior]) -> Hyperprior:
        mean, lower, upper = np.hstack([(part.mean, part.lower, part.upper) for part in parts])
        return Hyperprior(mean, block_diag(*(part.precision for part in parts)), lower, upper)

    def penalty(self, theta: Array) -> float:
        return 0.5 * float((theta - self.mean) @ self.gradient(theta))

    def gradient(self, theta: Array) -> Array:
        return np.asarray(self.precision @ (theta - self.mean))


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(ABC):
    """Features, and how their variances follow from the hyperparameters `theta`.

    `price` is the negative log of the prior odds of the term's structure, in nats.
    """

    kind: str
    basis: tuple[Block, ...]
    theta: Array
    hyperprior: Hyperprior
    price: float = 0.0
    # Whether it only approximates a continuum of solutions.
    is_approximate: bool = True

    @property
    def size(self) -> int:
        return basis_size(self.basis)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kind of each block of the basis."""
        return (self.kind,) * len(self.basis)

    @property
    @abstractmethod
    def log_variances(self) -> Array:
        """The log-variance of each feature's weight."""

    @property
    @abstractmethod
    def jacobian(self) -> Array:
        """The derivative of `log_variances` in `theta`."""

    def on(self, space: Space) -> Term:
        """The same term in a space whose equations have other coefficients."""
        raise NotImplementedError(f"A term of the kind {self.kind} has fixed coefficients.")

    def weighted(self, share: float) -> Term:
        """The term with a share of its variance, and nothing left to learn."""
        fixed = fixed_term(self.kind, self.basis, self.log_variances + np.log(share))
        return replace(fixed, labels=self.kinds, is_approximate=self.is_approximate)


@dataclass(frozen=True, eq=False, kw_only=True)
class Grouped(Term):
    """Feature i has the log-variance membership[i]·theta + shifts[i]."""

    membership: Array
    shifts: Array | float = 0.0
    labels: tuple[str, ...] = ()  # the blocks' kinds, where they differ

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.labels or super().kinds

    @property
    def log_variances(self) -> Array:
        return np.asarray(self.membership @ self.theta + self.shifts)

    @property
    def jacobian(self) -> Array:
        return self.membership


def fixed_term(kind: str, basis: Basis, log_variances: Array | float) -> Grouped:
    return Grouped(
        kind=kind,
        basis=tuple(basis),
        theta=np.zeros(0),
        hyperprior=Hyperprior.around(np.zeros(0)),
        membership=np.zeros((basis_size(basis), 0)),
        shifts=log_variances,
    )
