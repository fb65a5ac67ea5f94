"""The minima of a sum of squares in the coefficients, found from many starts at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from epgp.arrays import Array
from epgp.precision import HALF_DIGITS, ROUNDOFF, TINY
from epgp.problem.ranges import Ranges, sign_price
from epgp.search.least_squares import GaussNewton, Iterate, levenberg_marquardt
from epgp.settings import SURE_DEVIATIONS

# No deviation is taken to be wider than this, in the logarithm.
WIDEST = 3.0
# A minimum with less than a hundredth of the best one's mass is no rival.
RIVAL_NATS = 4.6
# A start that lies this many nats above a minimum that explains the data is not worth a descent.
FAR_BEHIND = 30.0

# Residuals (batch, n) for rows of coefficients (batch, coefficients).
ResidualFunction = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class LocalMinimum:
    """A minimum of the loss. Each column of `axes` is one standard deviation along a principal
    axis, in `Ranges.to_steps`."""

    values: Array
    axes: Array
    loss: float  # at the floor

    @property
    def depth(self) -> float:
        """The negative log of its posterior mass, by Laplace's approximation."""
        volume = np.log(np.linalg.svd(self.axes, compute_uv=False)).sum()
        return float(self.loss + sign_price(self.values) - volume)

    def distance(self, values: Array, ranges: Ranges) -> float:
        """The distance of some values from this minimum, in standard deviations."""
        move = ranges.to_steps(values) - ranges.to_steps(self.values)
        return float(np.linalg.norm(np.linalg.lstsq(self.axes, move)[0]))

    def holds(self, values: Array, ranges: Ranges, deviations: float = SURE_DEVIATIONS) -> bool:
        """Whether some values lie within so many standard `deviations` of this minimum."""
        return self.distance(values, ranges) < deviations


def first_axes(varied: Array) -> Array:
    """The axes of a start whose deviations are not known yet: 5% in each `varied` coefficient."""
    return np.asarray(0.05 * np.eye(len(varied))[:, varied])


def distinct(minima: Sequence[LocalMinimum], ranges: Ranges) -> list[LocalMinimum]:
    """The minima that lie within four deviations of no earlier one."""
    kept: list[LocalMinimum] = []
    for minimum in minima:
        if not any(earlier.holds(minimum.values, ranges) for earlier in kept):
            kept.append(minimum)
    return kept


def lowest(ranges: Ranges, candidates: Array, losses: Array, count: int) -> Array:
    """The indices of the `count` best candidates, of those that beat their two nearest
    neighbours."""
    steps = ranges.to_steps(candidates)
    nearest = np.argsort(np.linalg.norm(steps[:, None] - steps, axis=-1), axis=1)[:, 1:3]
    found = np.flatnonzero((losses[:, None] <= losses[nearest]).all(axis=1) & np.isfinite(losses))
    return np.asarray(found[np.argsort(losses[found])[:count]])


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
    nudge: float = HALF_DIGITS  # the step of the finite differences

    def losses(self, residuals: Array) -> Array:
        squares = np.nan_to_num((residuals**2).sum(axis=-1), nan=np.inf, posinf=np.inf)
        return np.asarray(0.5 * self.freedom * np.log(squares + self.floor))

    def best(self, values: Array, count: int) -> Array:
        """The most promising of these rows of coefficients."""
        if len(values) <= min(count, 1):
            return values
        losses = self.losses(self.residuals(values)) + sign_price(values)
        return np.asarray(values[np.argsort(losses)[:count]])

    @property
    def directions(self) -> Array:
        return np.asarray(np.eye(len(self.varied))[self.varied])

    def stencil(self, places: Array, residuals: Array) -> Array:
        """(batch, 1 + varied, n): the `residuals` at some `places` in `Ranges.to_steps`, and those
        after a forward step in each varied coefficient."""
        tried = self.ranges.to_values(places[:, None] + self.nudge * self.directions)
        beside = self.residuals(np.concatenate(tried)) if tried.size else np.zeros(0)
        shape = (*tried.shape[:2], residuals.shape[1])
        return np.concatenate([residuals[:, None], beside.reshape(shape)], axis=1)

    def minima(
        self, starts: Array, steps: int = 40, tolerance: float = 0.003
    ) -> list[LocalMinimum]:
        """Levenberg–Marquardt from each start; those with an infinite loss are left out."""
        if not len(starts):
            return []
        stencil = self.stencil(places := self.ranges.to_steps(starts), self.residuals(starts))
        kept = np.isfinite(self.losses(stencil).sum(axis=1))
        batch = levenberg_marquardt(_Batch(self, places[kept], stencil[kept]), steps, tolerance)
        batch = _Batch(self, batch.places[~batch.is_joined], batch.stencil[~batch.is_joined])
        model = batch.linearised()
        curvatures, turned = np.linalg.eigh((model.hessian.T / model.variance).T)
        axes = self.directions.T @ turned / np.sqrt(np.maximum(curvatures, WIDEST**-2))[:, None]
        return list(map(LocalMinimum, self.ranges.to_values(batch.places), axes, batch.objective))


@dataclass(frozen=True, eq=False)
class _Batch(Iterate):
    """The iterates from all starts of a problem, after so many `turns` of Levenberg–Marquardt."""

    problem: LeastSquares
    places: Array
    stencil: Array
    turns: int = 0

    @cached_property
    def objective(self) -> Array:
        return self.problem.losses(self.stencil[:, 0])

    def linearised(self) -> GaussNewton[_Batch]:
        residuals, freedom = self.stencil[:, :1], self.problem.freedom
        jacobian = (residuals - self.stencil[:, 1:]) / self.problem.nudge
        normal = jacobian @ jacobian.swapaxes(1, 2)
        diagonal = np.einsum("bii->bi", normal)  # a view, through which a slight ridge is added
        diagonal += ROUNDOFF * diagonal.sum(axis=1, keepdims=True) + TINY
        descent = (jacobian @ residuals.swapaxes(1, 2))[..., 0]
        variance = np.exp(2 * self.objective / freedom) / freedom
        return GaussNewton(normal, descent, diagonal, variance, self._moved)

    def _moved(self, step: Array) -> _Batch:
        """The batch after a step, which is cut to 1 in each coefficient and clipped to the ranges.
        A start whose loss would not fall stays where it is."""
        problem, ranges, moving = (
            self.problem,
            self.problem.ranges,
            np.flatnonzero(step.any(axis=1)),
        )
        step = step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
        values = ranges.to_values((self.places + step @ problem.directions)[moving])
        tried = ranges.to_steps(ranges.clipped(values))
        residuals = problem.residuals(ranges.to_values(tried))
        better = np.flatnonzero(problem.losses(residuals) < self.objective[moving])
        found = problem.stencil(tried[better], residuals[better])
        kept = np.isfinite(problem.losses(found).sum(axis=1))
        places, stencil, moved = self.places.copy(), self.stencil.copy(), moving[better[kept]]
        places[moved], stencil[moved] = tried[better[kept]], found[kept]
        return _Batch(problem, places, stencil, self.turns + 1)

    def is_settled(self, gain: Array, tolerance: float, damping: Array) -> Array:
        """Whether each start is done: it has converged, has joined a better one, or could not catch
        up with the best in 30 more steps of its present gain."""
        is_behind = self.objective - 30 * gain > self.objective.min() + RIVAL_NATS
        is_done = (is_behind & (self.turns > 4)) | ((gain < tolerance) & (damping < 1e-3))
        return np.asarray(is_done | self.is_joined)

    @cached_property
    def is_joined(self) -> Array:
        """Whether each start lies in the basin of a better one nearby, whose quadratic model
        predicts its sum of squares."""
        model, half = self.linearised(), self.problem.freedom / 2
        places, lag = self.places[:, self.problem.varied], self.objective[:, None] - self.objective
        own, better = np.nonzero((lag > 0) & (cdist(places, places, "chebyshev") < 0.3))
        move = places[own] - places[better]
        lag = half * np.expm1(np.minimum(lag[own, better] / half, 200))
        curvatures = (model.hessian.T / model.variance).T[better]
        rises = 0.5 * np.abs(np.einsum("ai,aij,aj->a", move, curvatures, move))
        is_foretold = np.abs(np.log((rises + 1) / (lag + 1))) < 0.7
        return np.isin(np.arange(len(self.places)), own[is_foretold])
