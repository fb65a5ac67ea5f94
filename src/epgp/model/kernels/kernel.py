"""The covariance between any two probes, from the moments of a measure on the variety."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, tiles
from epgp.model.kernels.bessel import EllipsoidMeasure
from epgp.model.kernels.gaussian import GaussianMeasure
from epgp.model.kernels.symbols import formal_adjoint, multiplied, substituted, times


@dataclass(frozen=True, eq=False)
class Kernel:
    """k(x, x') = ∫ B(z)·B(z)ᴴ·exp(z·x + z̄·x') over the `measure`; B holds the `multipliers`."""

    measure: GaussianMeasure | EllipsoidMeasure
    multipliers: PolynomialMatrix

    @property
    def description(self) -> str:
        shape = "Gaussian" if isinstance(self.measure, GaussianMeasure) else "Bessel"
        return f"closed-form {shape} kernel"

    @property
    def lengths(self) -> Array:
        return self.measure.lengths

    def with_lengths(self, lengths: Array) -> Kernel:
        return replace(self, measure=self.measure.with_lengths(lengths))

    def scaled(self, deviation: float) -> Kernel:
        coefficients = deviation * self.multipliers.coefficients
        return replace(self, multipliers=self.multipliers.with_coefficients(coefficients))

    def _symbol(self, operator: PolynomialMatrix) -> PolynomialMatrix:
        return substituted(multiplied(operator, self.multipliers), self.measure.frequencies)

    def _values(self, symbol: PolynomialMatrix, first: Array, second: Array) -> Array:
        moments = self.measure.moments(first, second, symbol.exponents)
        if len(moments) == 1:
            return np.asarray(np.multiply.outer(symbol.coefficients[0], moments[0]))
        return np.tensordot(symbol.coefficients, np.array(moments), (0, 0))

    def _fill(self, out: Array, symbol: PolynomialMatrix, first: Probe, second: Probe) -> None:
        """Write into `out`, of shape (readings, points, readings, points)."""
        for tile in tiles(len(first.points), len(second.points)):
            values = self._values(symbol, first.points[tile, None], second.points[None])
            if first.mixing is not None:
                values = np.einsum("ijnm,ni->jnm", values, first.mixing[tile])[None]
            if second.mixing is not None:
                values = np.einsum("ijnm,mj->inm", values, second.mixing)[:, None]
            out[:, tile] = values.swapaxes(1, 2)

    def covariance(self, first: Sequence[Probe], second: Sequence[Probe]) -> Array:
        """A row for each reading of the `first` probes, a column for each of the `second`."""
        return self._matrix([self._symbol(probe.operator) for probe in first], first, second)

    def length_derivatives(self, probes: Sequence[Probe]) -> list[Array]:
        """The derivative of the probes' covariance in the logarithm of each length."""
        return [
            self._matrix([self._symbol(times(p.operator, factor)) for p in probes], probes, probes)
            for factor in self.measure.length_factors()
        ]

    def _matrix(
        self, symbols: list[PolynomialMatrix], first: Sequence[Probe], second: Sequence[Probe]
    ) -> Array:
        tops, lefts = (np.cumsum([0, *(probe.size for probe in side)]) for side in (first, second))
        matrix = np.empty((tops[-1], lefts[-1]))
        for j, other in enumerate(second):
            adjoint = formal_adjoint(self._symbol(other.operator))
            for i, probe in enumerate(first):
                block = matrix[tops[i] : tops[i + 1], lefts[j] : lefts[j + 1]]
                if first is second and i < j:
                    block[:] = matrix[lefts[j] : lefts[j + 1], tops[i] : tops[i + 1]].T
                elif block.size:
                    # Splitting axes never copies, so this writes through to the matrix.
                    out = block.reshape(probe.readings, len(probe.points), other.readings, -1)
                    self._fill(out, multiplied(symbols[i], adjoint), probe, other)
        return matrix

    def diagonal(self, probe: Probe) -> Array:
        """The variance of each reading."""
        symbol = self._symbol(probe.operator)
        values = self._values(multiplied(symbol, formal_adjoint(symbol)), *[probe.points] * 2)
        if probe.mixing is None:
            return np.asarray(np.einsum("iin->in", values).ravel())
        return np.asarray(np.einsum("ijn,ni,nj->n", values, probe.mixing, probe.mixing))

    def features(self) -> Exponentials:
        """Exact solutions which, with standard normal weights, have about this covariance."""
        z, deviations = self.measure.nodes()
        coefficients = self.multipliers(z) * deviations[:, None, None]
        constant = np.zeros((1, z.shape[1]), dtype=int)
        return Exponentials(z[:, None], coefficients[:, None, None], constant)

    def diverging(self, points: Array) -> Array:
        """Which points have a covariance with the box, but no usable variance of their own."""
        return self.measure.diverging(points)

    def growth(self, points: Array) -> float:
        """The largest exponent at these points; infinite where the kernel does not exist."""
        return self.measure.growth(points)
