"""A sum of damped sinusoids, fitted without the equations, for the data's rates and frequencies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import exponentials
from epgp.diagnostics.periodogram import Series
from epgp.precision import NUMERICAL_ZERO
from epgp.search.least_squares import GaussNewton, Iterate, levenberg_marquardt
from epgp.search.pursuit import Pursuit
from epgp.settings import TIED_NATS, USUAL_STEPS

# Decays, in e-folds over half the box, under which a series is searched for transients.
_TRANSIENTS = (0.0, 4.0, 20.0)
# The peaks among which an alias of a tone is looked for.
_ALIASES = 9


@dataclass(frozen=True, eq=False)
class Sinusoids(Iterate):
    """Each channel as a constant plus Re Σ a·exp(z·x), with its own amplitudes a."""

    series: Series
    values: Array
    z: Array  # (lines, axes), in the order in which they were found

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        """The residuals, and Kaufman's Jacobian of the fit in the real and imaginary parts of z."""
        along = self.series.along
        waves = exponentials(along, self.z)
        residuals, jacobian = np.empty(len(along)), np.empty((len(along), 2 * self.z.size))
        for own in self.series.members:
            design = np.column_stack([waves[own].view(float), np.ones(len(own))])
            inverse = np.linalg.pinv(design, rcond=NUMERICAL_ZERO)
            weights = inverse @ self.values[own]
            residuals[own] = self.values[own] - design @ weights
            terms = waves[own] * weights[:-1].view(complex).conj()
            slopes = (terms[:, :, None] * along[own, None]).conj().reshape(len(own), -1).view(float)
            jacobian[own] = slopes - design @ (inverse @ slopes)
        return residuals, jacobian

    @property
    def squares(self) -> float:
        return float(self._projection[0] @ self._projection[0]) + 1e-24 * len(self.values)

    @property
    def objective(self) -> float:
        return float(0.5 * len(self.values) * np.log(self.squares))

    def linearised(self) -> GaussNewton[Sinusoids]:
        """The Gauss–Newton model in the frequencies, by variable projection."""

        def moved(step: Array) -> Sinusoids:
            step = step.view(complex).reshape(self.z.shape)
            excess = np.maximum(np.abs(step) / (2 + np.abs(self.z.real)), 1)
            return replace(self, z=self.z + step / excess)

        residuals, jacobian = self._projection
        normal = jacobian.T @ jacobian + NUMERICAL_ZERO * self.squares * np.eye(2 * self.z.size)
        variance = self.squares / len(residuals)
        return GaussNewton(normal, residuals @ jacobian, normal.diagonal(), variance, moved)

    def _with_line(self, z: Array) -> Sinusoids:
        return levenberg_marquardt(replace(self, z=np.vstack([self.z, z])), USUAL_STEPS, TIED_NATS)

    def extended(self) -> Sinusoids:
        """The fit with one more line, at the highest peak of the residuals' periodogram."""
        series, options = self.series, []
        for decay in _TRANSIENTS if len(series.axes) == 1 else (0.0,):
            window = np.exp(-decay * (series.along[:, 0] - series.along[:, 0].min()))
            (frequency,), (height,) = series.peaks(self._projection[0], 1, window)
            # At zero, the sine would vanish and leave the frequency without a slope.
            options.append((height, 1j * np.where(frequency, frequency, 0.1) - decay))
        return self._with_line(max(options, key=lambda option: option[0])[1])

    def aliases(self) -> Iterator[Sinusoids]:
        """Fits with one line moved to another peak of the periodogram that is nearly as high. Gaps
        in a record cause such aliases."""
        for line, own in enumerate(self.z):
            others = Sinusoids(self.series, self.values, np.delete(self.z, line, axis=0))
            frequencies, heights = self.series.peaks(others._projection[0], _ALIASES)
            high = frequencies[heights > 0.8 * heights[0]]
            for frequency in high if len(high) > 1 else ():
                yield others._with_line(own.real + 1j * frequency)


def fit_sinusoids(series: Series, values: Array, most: int) -> Sinusoids:
    """A fit of up to `most` lines, added while each lowers Schwarz's criterion."""
    start = Sinusoids(series, values, np.zeros((0, len(series.axes)), dtype=complex))
    numbers = 2 * (len(series.axes) + len(series.members))
    price = 0.5 * numbers * np.log(len(values)) + np.log(series.bins[1]).sum()
    pursuit = Pursuit(start, Sinusoids.extended, lambda fit: fit.objective, price)
    return pursuit.run(min(most, len(values) // numbers - 1))
