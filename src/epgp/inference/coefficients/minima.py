"""The minima of a sum of squares in the coefficients, found from many starts at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.inference.coefficients.ranges import Ranges, sign_price

# No deviation is taken to be wider than this, in the logarithm.
WIDEST = 3.0
# A minimum with less than a hundredth of the best one's mass is no rival.
RIVAL_NATS = 4.6
_NUDGE = 1e-7

# Residuals (batch, n) for rows of coefficients (batch, coefficients).
ResidualFunction = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class LocalMinimum:
    """`axes` has a column for each direction: one standard deviation, in `Ranges.to_steps`."""

    values: Array
    axes: Array
    loss: float  # at the floor

    @property
    def depth(self) -> float:
        """The negative log of its posterior mass, by Laplace's approximation."""
        volume = np.log(np.linalg.svd(self.axes, compute_uv=False)).sum()
        return float(self.loss + sign_price(self.values) - volume)

    def holds(self, values: Array, ranges: Ranges, deviations: float = 4.0) -> bool:
        move = ranges.to_steps(values) - ranges.to_steps(self.values)
        return bool(np.linalg.norm(np.linalg.lstsq(self.axes, move)[0]) < deviations)


def distinct(minima: Sequence[LocalMinimum], ranges: Ranges) -> list[LocalMinimum]:
    """Those whose floor lies in no earlier one."""
    kept: list[LocalMinimum] = []
    for minimum in minima:
        if not any(earlier.holds(minimum.values, ranges) for earlier in kept):
            kept.append(minimum)
    return kept


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """A problem whose noise is unknown, so that its loss is ½·freedom·log Σ residual².

    Only the `varied` coefficients move. Sums of squares below `floor` are all alike.
    """

    residuals: ResidualFunction
    freedom: float
    floor: float
    ranges: Ranges
    varied: Array

    def _losses(self, residuals: Array) -> Array:
        squares = np.nan_to_num((residuals**2).sum(axis=-1), nan=np.inf, posinf=np.inf)
        return np.asarray(0.5 * self.freedom * np.log(squares + self.floor))

    def best(self, values: Array, count: int) -> Array:
        """The most promising of these rows of coefficients."""
        if len(values) <= count:
            return values
        losses = self._losses(self.residuals(values)) + sign_price(values)
        return np.asarray(values[np.argsort(losses)[:count]])

    def minima(self, starts: Array, turns: int = 40) -> list[LocalMinimum]:
        """Levenberg-Marquardt from each start; those that stay infinite are left out."""
        ranges, directions = self.ranges, np.eye(len(self.varied))[self.varied]
        count, size = len(starts), len(directions)
        steps, trial = ranges.to_steps(starts), ranges.to_steps(starts)
        best, damping, moving = np.full(count, np.inf), np.full(count, 1e-3), np.arange(count)
        normal, gradient = np.zeros((count, size, size)), np.zeros((count, size, 1))
        for turn in range(turns):
            tried = ranges.to_values(trial[moving, None] + np.insert(_NUDGE * directions, 0, 0, 0))
            residuals = self.residuals(tried.reshape(-1, len(self.varied)))
            residuals = residuals.reshape(len(moving), size + 1, -1)
            losses = np.where(
                np.isfinite(residuals).all(axis=(1, 2)), self._losses(residuals[:, 0]), np.inf
            )
            better = losses < best[moving]
            gains, moved = best[moving[better]] - losses[better], moving[better]
            jacobian = (residuals[better, 1:] - residuals[better, :1]) / _NUDGE
            normal[moved] = jacobian @ jacobian.transpose(0, 2, 1)
            gradient[moved] = jacobian @ residuals[better, 0, :, None]
            steps[moved], best[moved] = trial[moved], losses[better]
            damping[moving] *= np.where(better, 0.1, 10)
            # A start that could not catch up at its present pace is not waited for.
            behind = (best[moved] - 30 * gains > best.min() + RIVAL_NATS) & (turn > 4)
            settled = (gains < 0.003) & (damping[moved] < 1e-3)
            moving = np.setdiff1d(moving, moved[settled | behind])
            moving = moving[(damping[moving] < 1e4) & np.isfinite(best[moving])]
            if not len(moving):
                break
            scales = np.trace(normal, axis1=1, axis2=2)[:, None, None]
            stiff = (damping[:, None, None] * normal + 1e-15 * scales + 1e-300) * np.eye(size)
            change = np.linalg.solve(normal + stiff, gradient)[..., 0]
            change /= np.maximum(np.abs(change).max(axis=1, keepdims=True), 1)
            trial = ranges.to_steps(ranges.clipped(ranges.to_values(steps - change @ directions)))
        found = []
        for place in np.flatnonzero(np.isfinite(best)):
            variance = np.exp(2 * best[place] / self.freedom) / self.freedom
            curvatures, turned = np.linalg.eigh(normal[place] / variance)
            axes = directions.T @ turned / np.sqrt(np.maximum(curvatures, WIDEST**-2))
            found.append(LocalMinimum(ranges.to_values(steps[place]), axes, float(best[place])))
        return found
