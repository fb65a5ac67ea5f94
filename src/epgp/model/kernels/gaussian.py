"""Gaussian integrals: varieties on which one frequency is quadratic in the others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.model.kernels.symbols import scalar_polynomial
from epgp.precision import NEGLIGIBLE
from epgp.region.lattice import lattice

# Diffusion begins this long before the box does. Covariances with points of the box then exist
# twice as far back, a quarter of its width. Doubling it costs three digits on a heat pulse.
HEAD_START = 0.25
# Dense data leave only the spectrum's tail uncertain, so nodes are drawn wider than the measure.
_WIDENING = 1.8
# The waves in a sample, for each variable. Changing it would change the samples of saved models.
_NODES = 512


@dataclass(frozen=True, eq=False)
class GaussianMeasure:
    """Free frequencies s = iω with Gaussian ω; time has the frequency rate + drift·s + sᵀQs.

    Q is the `diffusion`. With D = diag(lengths²) + 2Q·(t + t' + 2 + 2·HEAD_START) and
    r = x − x' + drift·(t − t'), the kernel is exp(rate·(t + t') − rᵀD⁻¹r/2)/√det D, scaled to
    at most 1 on the box. Without a `time` axis every frequency is free.
    """

    lengths: Array
    time: int | None
    rate: float
    drift: Array
    diffusion: Array

    def with_lengths(self, lengths: Array) -> GaussianMeasure:
        return replace(self, lengths=lengths)

    @cached_property
    def _free(self) -> list[int]:
        size = len(self.lengths) + (self.time is not None)
        return [axis for axis in range(size) if axis != self.time]

    @cached_property
    def _principal(self) -> tuple[Array, Array]:
        """q and W such that WᵀQW = diag(q), and WᵀDW = I at the start of the box."""
        start = np.diag(self.lengths**2) + 4 * HEAD_START * self.diffusion
        root = np.linalg.inv(np.linalg.cholesky(start)).T
        rates, turn = np.linalg.eigh(root.T @ self.diffusion @ root)
        return np.maximum(rates, 0), root @ turn

    @cached_property
    def frequencies(self) -> list[PolynomialMatrix]:
        """Each frequency as a polynomial in the principal ones, in which the integral factors."""
        rates, axes = self._principal
        images = [scalar_polynomial(0.0, row, 0 * row) for row in axes]
        if self.time is not None:
            images.insert(self.time, scalar_polynomial(self.rate, self.drift @ axes, rates))
        return images

    def length_factors(self) -> list[PolynomialMatrix]:
        """The polynomials in z by which a derivative in each log length multiplies the measure."""
        axes = self._principal[1]
        steps = np.eye(len(self.frequencies))[self._free]
        return [
            scalar_polynomial(square * float(row @ row), 0 * step, square * step)
            for square, row, step in zip(self.lengths**2, axes, steps, strict=True)
        ]

    def _comoving(self, points: Array) -> Array:
        places = points[..., self._free]
        if self.time is not None:
            places = places + points[..., self.time, None] * self.drift
        return np.asarray(places @ self._principal[1])

    def moments(self, first: Array, second: Array, exponents: Array) -> list[Array]:
        """The integral with each monomial of the principal frequencies; the points broadcast."""
        here, there = self._comoving(first), self._comoving(second)
        elapsed = 0.0 if self.time is None else first[..., self.time] + second[..., self.time] + 2
        exponent = self.rate * (elapsed - 2) - 2 * abs(self.rate) if self.rate else 0.0
        volume: Array | float = 1.0
        hermite = []
        for axis, rate in enumerate(self._principal[0]):
            precision = 1 / (1 + 2 * rate * elapsed) if rate else 1.0
            back = there[..., axis] - here[..., axis]
            slope = back * precision
            exponent, volume = exponent - 0.5 * back * slope, volume * precision
            table = [1.0, slope]
            for order in range(1, exponents[:, axis].max()):
                table.append(slope * table[-1] - order * precision * table[-2])
            hermite.append(table)
        # Products of smaller numbers would be subnormal, which BLAS handles very slowly.
        base = np.exp(np.maximum(exponent, -150.0)) * np.sqrt(volume)
        moments = []
        for powers in exponents:
            moment = base
            for axis in np.flatnonzero(powers).tolist():
                moment = moment * hermite[axis][powers[axis]]
            moments.append(moment)
        return moments

    def nodes(self) -> tuple[Array, Array]:
        """Frequencies, and the deviations of their `Exponentials`, that sum to about the kernel."""
        size = len(self.lengths)
        cube = lattice(_NODES * size, size).clip(NEGLIGIBLE, 1 - NEGLIGIBLE)
        # Opposite frequencies give the same real features.
        cube[:, 0] = 0.5 + 0.5 * cube[:, 0]
        normal = ndtri(cube)
        weights = np.exp(-0.5 * (_WIDENING**2 - 1) * (normal**2).sum(axis=1))
        z = np.hstack([image(1j * _WIDENING * normal)[:, 0] for image in self.frequencies])
        real = z.real.sum(axis=1)
        shift = np.abs(real) - abs(self.rate) + real - self.rate
        return z, np.sqrt(weights / weights.sum()) * np.exp(shift)

    def diverging(self, points: Array) -> Array:
        """Which points are so early that their own variance is infinite, or about to be."""
        if self.time is None:
            return np.zeros(len(points), dtype=bool)
        return np.asarray(1 + 4 * self._principal[0].max() * (points[:, self.time] + 1) < 0.4)

    def growth(self, points: Array) -> float:
        """The largest exponent at these points; infinite where covariances with the box diverge."""
        if self.time is None or not len(points):
            return 0.0
        times = points[:, self.time]
        if 1 + 2 * self._principal[0].max() * (times.min() + 1) <= 0:
            return np.inf
        return max(float((self.rate * times).max()) - abs(self.rate), 0.0)
