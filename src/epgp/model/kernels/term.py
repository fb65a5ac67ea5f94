"""A closed-form kernel as a term of a model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.model.kernels.kernel import Kernel
from epgp.model.noise import variations
from epgp.model.observations import Observations
from epgp.model.terms import Hyperprior, Term, fixed_term
from epgp.precision import VANISHING

# In half-widths of the box.
_USUAL_LENGTH, _SHORTEST, _LONGEST = 0.6, 3e-3, 50.0


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelTerm(Term):
    """A closed-form kernel, with no features. `theta` holds the logarithms of its lengths and its
    variance."""

    shape: Kernel

    @property
    def kernel(self) -> Kernel:
        return self.shape.with_lengths(np.exp(self.theta[:-1])).scaled(np.exp(0.5 * self.theta[-1]))

    @property
    def log_variances(self) -> Array:
        return np.zeros(0)

    @property
    def jacobian(self) -> Array:
        return np.zeros((0, 0))

    def weighted(self, share: float) -> Term:
        return replace(self, theta=np.append(self.theta[:-1], self.theta[-1] + np.log(share)))

    def as_features(self) -> Term:
        """About the same covariance, from the features that its samples are made of."""
        return fixed_term("spectrum", [self.kernel.features()], 0.0)


def kernel_term(shape: Kernel, data: Observations, length: float) -> KernelTerm:
    """The kernel with this length, and with the variance of the data."""
    sizes = variations(data.groups) * [group.scale for group in data.groups]

    def theta(length: float) -> Array:
        lengths = np.full(len(shape.lengths), length)
        prior = np.concatenate([shape.with_lengths(lengths).diagonal(p) for p in data.probes])
        ratio = float(np.mean(prior / sizes[data.group] ** 2))
        return np.append(np.log(lengths), -np.log(ratio) if ratio > VANISHING else 0.0)

    mean = theta(_USUAL_LENGTH)
    is_length = np.arange(len(mean)) < len(shape.lengths)
    hyperprior = Hyperprior(
        mean,
        np.diag(np.where(is_length, 1.5, 6.0) ** -2),
        np.where(is_length, np.log(_SHORTEST), mean - 60),
        np.where(is_length, np.log(_LONGEST), mean + 40),
    )
    start = np.clip(theta(length), hyperprior.lower, hyperprior.upper)
    return KernelTerm(kind="kernel", basis=(), theta=start, hyperprior=hyperprior, shape=shape)
