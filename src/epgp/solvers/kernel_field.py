"""A closed-form kernel and some features, conditioned on readings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.compute.blas import cholesky, product, solve_triangle
from epgp.compute.features import Probe, features, superpose, tiles
from epgp.errors import EPGPError
from epgp.model.covariance import ErrorCovariance
from epgp.model.kernels import Kernel
from epgp.settings import TILE_ENTRIES
from epgp.solvers.fields import FeatureField, Precision, Seen

# Times √n, the rounding error of each reading's prior variance, as a share of it.
_ROUNDING = 4e-16


def factorise(covariance: Array, variances: Array) -> tuple[Array, float]:
    """R with RᵀR = covariance + diag(variances + share·diagonal), and that share.

    The share stands for rounding. It acts as noise on the readings, never on the field, so the
    mean and the samples still solve the equations.
    """
    share = _ROUNDING * np.sqrt(len(variances))
    while share < 1e-3:
        total = covariance.copy()
        np.fill_diagonal(total, np.diagonal(covariance) * (1 + share) + variances)
        if (factor := cholesky(total.T)) is not None:
            return factor, float(share)
        share *= 8
    raise EPGPError("The readings' covariance overflows. Check the data and the coefficients.")


def solve(factor: Array, targets: Array) -> Array:
    """(RᵀR)⁻¹·targets."""
    return solve_triangle(factor, solve_triangle(factor, targets, transposed=True))


@dataclass(frozen=True, eq=False)
class KernelField:
    """The process given what it has `seen`, with independent errors.

    The `trend` is any features beside the kernel.
    """

    kernel: Kernel
    trend: tuple[Block, ...]
    trend_scales: Array  # the prior deviations of its weights
    seen: Seen
    series = None

    def given(self, seen: Seen) -> KernelField:
        if any(self.kernel.diverging(probe.points).any() for probe in seen.probes):
            raise EPGPError(
                "These readings lie too long before the domain's start. "
                "Fit again with a `domain` that holds them.",
                "domain",
            )
        return replace(self, seen=self.seen + seen)

    def as_features(self) -> FeatureField:
        """About the same field, on the features that its samples are made of."""
        (basis, scales), errors = self._sampler, ErrorCovariance.independent(self._factored[1])
        prior = FeatureField.of(basis, ("spectrum",) * len(basis), scales)
        return prior.given(replace(self.seen, errors=errors))

    @property
    def width(self) -> int:
        return len(self.seen.values) + len(self._sampler[1])

    @property
    def fit(self) -> tuple[float, float]:
        volume = np.log(np.diagonal(self._factored[0]) ** 2 / self.seen.variances).sum()
        return float(self.seen.values @ self._weights), float(volume)

    def _trend(self, probes: tuple[Probe, ...]) -> Array:
        return np.asarray(features(self.trend, probes) * self.trend_scales)

    def _prior(self, first: tuple[Probe, ...], second: tuple[Probe, ...]) -> Array:
        covariance = self.kernel.covariance(first, second)
        if self.trend:
            covariance += product(self._trend(first), self._trend(second).T)
        return covariance

    @cached_property
    def _factored(self) -> tuple[Array, Array]:
        """The factor of the readings' covariance, and the noise variances that it includes."""
        covariance = self._prior(self.seen.probes, self.seen.probes)
        factor, share = factorise(covariance, self.seen.variances)
        return factor, self.seen.variances + share * np.diagonal(covariance)

    @cached_property
    def _weights(self) -> Array:
        return solve(self._factored[0], self.seen.values)

    def _tiles(self, probe: Probe) -> list[slice]:
        return tiles(len(probe.points), probe.readings * len(self.seen.values), TILE_ENTRIES)

    def _combined(self, probe: Probe, weights: Array) -> Array:
        """The prior covariance with the data, times `weights` (data, s)."""
        count = weights.shape[1]
        total = np.empty((probe.readings, len(probe.points), count))
        for tile in self._tiles(probe):
            sums = product(self.kernel.covariance((probe.take(tile),), self.seen.probes), weights)
            total[:, tile] = sums.reshape(probe.readings, tile.stop - tile.start, count)
        trend = self.trend_scales[:, None] * (self._trend(self.seen.probes).T @ weights)
        return np.asarray(total.reshape(probe.size, count) + superpose(self.trend, trend, probe))

    def mean(self, probe: Probe) -> Array:
        return self._combined(probe, self._weights[:, None])[:, 0]

    def _explained(self, probe: Probe) -> Array:
        """R⁻ᵀ·K(data, probe), whose Gram matrix is the covariance that the data remove."""
        cross = self._prior((probe,), self.seen.probes)
        return solve_triangle(self._factored[0], cross.T, transposed=True)

    @cached_property
    def _sampler(self) -> tuple[tuple[Block, ...], Array]:
        """The features of prior samples, and their weights' deviations."""
        waves = self.kernel.features()
        return (waves, *self.trend), np.append(np.ones(waves.size), self.trend_scales)

    def _sample_root(self, probe: Probe) -> Array:
        """A matrix whose Gram matrix is the covariance of the posterior samples.

        Their frequencies are bounded, so it stays finite where the kernel's variance diverges.
        """
        (basis, scales), (factor, variances) = self._sampler, self._factored
        gains = solve_triangle(factor, self._explained(probe))
        misfit = features(basis, [probe]).T - product(features(basis, self.seen.probes).T, gains)
        return np.vstack([scales[:, None] * misfit, np.sqrt(variances)[:, None] * gains])

    def _exact_variance(self, probe: Probe) -> Array:
        prior = self.kernel.diagonal(probe) + (self._trend((probe,)) ** 2).sum(axis=1)
        root = self._explained(probe)
        # The difference cannot be known more closely than its terms.
        floor = _ROUNDING * np.abs(prior)
        return np.asarray(np.maximum(prior - np.einsum("fn,fn->n", root, root), floor))

    def variance(self, probe: Probe) -> Array:
        variance = np.empty((probe.readings, len(probe.points)))
        early = self.kernel.diverging(probe.points)
        usual, others = np.flatnonzero(~early), np.flatnonzero(early)
        for tile in self._tiles(probe.take(usual)):
            values = self._exact_variance(probe.take(usual[tile]))
            variance[:, usual[tile]] = values.reshape(probe.readings, -1)
        width = len(self.seen.values) + (len(self._sampler[1]) if len(others) else 0)
        for tile in tiles(len(others), probe.readings * width, TILE_ENTRIES):
            values = (self._sample_root(probe.take(others[tile])) ** 2).sum(axis=0)
            variance[:, others[tile]] = values.reshape(probe.readings, -1)
        return variance.ravel()

    def covariance(self, first: Probe, second: Probe) -> Array:
        if any(self.kernel.diverging(probe.points).any() for probe in (first, second)):
            return product(self._sample_root(first).T, self._sample_root(second))
        explained = product(self._explained(first).T, self._explained(second))
        return np.asarray(self._prior((first,), (second,)) - explained)

    def scatter(self, probe: Probe, count: int, seed: int) -> Array:
        """Prior samples, each corrected by the kernel's fit to its misfit (Matheron's rule)."""
        (basis, scales), (factor, variances) = self._sampler, self._factored
        normal = np.random.default_rng(seed).standard_normal((count, len(scales) + len(variances)))
        weights = scales[:, None] * normal.T[: len(scales)]
        errors = np.sqrt(variances)[:, None] * normal.T[len(scales) :]
        seen = np.concatenate([superpose(basis, weights, read) for read in self.seen.probes])
        correction = solve(factor, -seen - errors)
        return np.asarray(superpose(basis, weights, probe) + self._combined(probe, correction))

    def growth(self, points: Array) -> float:
        return self.kernel.growth(points)

    def terms(self) -> list[tuple[str, Block]]:
        """The frequencies that prior samples are made of, with their prior deviations."""
        waves = self.kernel.features()
        return [("spectrum", waves.combined(np.ones((waves.size, 1))))]

    def precision(self, seen: Seen) -> Precision:
        factor, _ = factorise(self._prior(seen.probes, seen.probes), seen.variances)
        return np.diagonal(lapack.dpotri(factor)[0]).copy(), lambda values: solve(factor, values)
