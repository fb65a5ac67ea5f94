"""A sum of damped waves that knows no equation: the rates and frequencies that the data show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import exponentials
from epgp.diagnostics.periodogram import Series

# Decays, in e-folds over half the box, under which a series is searched for transients.
_TRANSIENTS = (0.0, 4.0, 20.0)
_STEPS, _ALIASES = 12, 9


@dataclass(frozen=True, eq=False)
class Sinusoids:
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
            inverse = np.linalg.pinv(design, rcond=1e-12)
            weights = inverse @ self.values[own]
            residuals[own] = self.values[own] - design @ weights
            terms = waves[own] * weights[:-1].view(complex).conj()
            slopes = (terms[:, :, None] * along[own, None]).conj().reshape(len(own), -1).view(float)
            jacobian[own] = slopes - design @ (inverse @ slopes)
        return residuals, jacobian

    @property
    def squares(self) -> float:
        return float(self._projection[0] @ self._projection[0]) + 1e-24 * len(self.values)

    def polished(self) -> Sinusoids:
        """By Levenberg-Marquardt, with the amplitudes eliminated (variable projection)."""
        fit, damping = self, 1e-3
        for _ in range(_STEPS):
            residuals, jacobian = fit._projection
            normal = jacobian.T @ jacobian
            stiff = normal + np.diag(damping * normal.diagonal() + 1e-12 * fit.squares)
            step = np.linalg.solve(stiff, residuals @ jacobian).view(complex).reshape(fit.z.shape)
            step /= np.maximum(np.abs(step) / (2 + np.abs(fit.z.real)), 1)
            trial = Sinusoids(self.series, self.values, fit.z + step)
            gain = 0.5 * len(self.values) * np.log(fit.squares / trial.squares)
            fit, damping = (trial, damping / 5) if gain > 0 else (fit, damping * 10)
            if abs(gain) < 0.1:
                break
        return fit

    def extended(self) -> Sinusoids:
        """With one more line, at the highest peak of the residuals' periodogram."""
        series, options = self.series, []
        for decay in _TRANSIENTS if len(series.axes) == 1 else (0.0,):
            window = np.exp(-decay * (series.along[:, 0] - series.along[:, 0].min()))
            (frequency,), (height,) = series.peaks(self._projection[0], 1, window)
            # At zero, the sine would vanish and leave the frequency without a slope.
            options.append((height, 1j * np.where(frequency, frequency, 0.1) - decay))
        z = np.vstack([self.z, max(options, key=lambda option: option[0])[1]])
        return Sinusoids(series, self.values, z).polished()

    def aliases(self) -> Iterator[Sinusoids]:
        """With one line moved to a peak that is nearly as high, as gaps in a record make them."""
        for line, own in enumerate(self.z):
            others = Sinusoids(self.series, self.values, np.delete(self.z, line, axis=0))
            frequencies, heights = self.series.peaks(others._projection[0], _ALIASES)
            high = frequencies[heights > 0.8 * heights[0]]
            for frequency in high if len(high) > 1 else ():
                yield replace(others, z=np.vstack([others.z, own.real + 1j * frequency])).polished()


def fit_sinusoids(series: Series, values: Array, most: int) -> Sinusoids:
    """Up to `most` lines, while each gains more than its numbers cost by Schwarz's rule."""
    fit = Sinusoids(series, values, np.zeros((0, len(series.axes)), dtype=complex))
    numbers = 2 * (len(series.axes) + len(series.members))
    price = 0.5 * numbers * np.log(len(values)) + np.log(series.bins[1]).sum()
    while len(fit.z) < min(most, len(values) // numbers - 1):
        trial = fit.extended()
        if 0.5 * len(values) * np.log(fit.squares / trial.squares) < price:
            break
        fit = trial
    return fit
