"""From a rough path towards a solution, under a penalty on the equations that grows in stages.

This is the generalised profiling of Ramsay, Hooker, Campbell and Cao. While the penalty is light
the path follows the readings, so local minima are few, and no wrong coefficient makes it explode.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.ode.banded import LeastChange
from epgp.inference.ode.path import Path
from epgp.inference.ode.pieces import NODES
from epgp.inference.ode.rows import PathProblem, PathRows
from epgp.precision import TINY
from epgp.progress import tick
from epgp.search.least_squares import GaussNewton, Iterate, levenberg_marquardt
from epgp.settings import MANY_STEPS

# The equations' error on a piece starts at this multiple of the readings', and falls in stages.
_FIRST_SLACK, _TIGHTENING = 3.0, 5.0
# The gain at which a stage ends. Its path is only a start.
_NATS = 0.5
# As a share of the path's range: the least error that the readings are taken to have.
_PRECISE = 3e-3


@dataclass(frozen=True, eq=False)
class _BandedModel(GaussNewton["_Relaxed"]):
    solve: Callable[[float], Array]

    def step(self, damping: Array) -> Array:
        return self.solve(float(damping))


@dataclass(frozen=True, eq=False)
class _Relaxed(Iterate):
    """An iterate of the penalised least squares. The `weights` are those of the measurements, the
    conditions and the equations. Coefficients move in `units`, and not at all where those are
    zero."""

    problem: PathProblem
    path: Path
    weights: tuple[Array, Array, Array]
    units: Array

    @cached_property
    def residuals(self) -> list[Array]:
        problem, path = self.problem, self.path
        each = problem.measurements.residuals(path), problem.walls.residuals(path)
        return list(map(np.multiply, (*each, path.pieces.residuals), self.weights))

    @cached_property
    def objective(self) -> float:
        return float(np.nan_to_num(sum(np.sum(own**2) for own in self.residuals) / 2, nan=np.inf))

    def _gram(self, scales: Array) -> Array:
        """For each piece, the Gram matrix of the residual and of the Jacobian in its numbers and
        the values."""
        problem, path, pieces = self.problem, self.path, self.path.pieces
        slopes = np.dstack([pieces.jacobian * scales[:, None], pieces.value_slopes * self.units])
        rows = np.dstack([slopes * self.weights[2][..., None], self.residuals[2]])
        gram = rows.swapaxes(1, 2) @ rows
        kinds = zip(
            (problem.measurements, problem.walls), self.weights, self.residuals, strict=False
        )
        for kind, weights, residuals in kinds:
            own = kind.on(path)
            slopes = np.hstack(
                [own.matrix * scales[own.pieces], kind.value_slopes(path) * self.units]
            )
            rows = np.column_stack([slopes * weights[:, None], residuals])[np.argsort(own.pieces)]
            present, counts = np.unique(own.pieces, return_counts=True)
            for piece, part in zip(present, np.split(rows, counts.cumsum()), strict=False):
                gram[piece] += part.T @ part
        return np.asarray(gram)

    def linearised(self) -> GaussNewton[_Relaxed]:
        path, (low, high) = self.path, self.problem.bounds
        scales = path.sizes[:, path.scheme.jet_of]
        (count, size), gram = scales.shape, self._gram(scales)
        local, border = gram[:, :size, :size], gram[:, :size, size:]
        corner = gram[:, size:-1, size:].sum(axis=0)
        # A coefficient stays on a bound that its gradient presses it against.
        is_free = ~np.where(corner[:, -1] > 0, path.values <= low, path.values >= high)
        border, corner = border * np.append(is_free, 1), corner * np.append(is_free, 1)
        corner *= is_free[:, None]
        # The damping is a prior on the step, under which changes of size 1 cost so many nats.
        price = max(self.objective, 1.0)

        def solve(damping: float) -> Array:
            hessians = local + damping * price / count * np.eye(size)
            none = np.zeros((count, 0, border.shape[2]))
            moves = LeastChange(path, scales, hessians / price, local[:, :0])(
                border / price, none, 0.0
            )
            schur = corner - np.einsum("kci,kcj->ij", border[..., :-1], moves)
            schur[:, :-1] += damping * price * np.eye(len(schur))
            values = -np.linalg.lstsq(schur[:, :-1], np.nan_to_num(schur[:, -1]))[0]
            return np.append(-moves @ np.append(values, 1), values)

        def moved(step: Array) -> _Relaxed:
            numbers, values = np.split(step, [scales.size])
            change = numbers.reshape(scales.shape) * scales, values * self.units
            return replace(self, path=self.problem.clipped(path, change))

        descent = -np.append(border[..., -1], corner[:, -1])
        return _BandedModel(local, descent, descent, 1.0, moved, solve)


def relaxed(problem: PathProblem, path: Path, deviations: Array, is_settled: bool = True) -> Path:
    """A path that nearly solves the equations, from a continuous one. `deviations` are those of the
    measurements. Unless the path `is_settled`, it first adapts to the coefficients as they are."""

    def row_sizes(rows: PathRows) -> Array:
        own = rows.on(path)
        sizes = path.sizes[own.pieces][:, path.scheme.jet_of]
        return np.asarray(np.abs(own.matrix * sizes).max(axis=1, initial=0) + TINY)

    sizes = row_sizes(problem.measurements)
    deviations = np.maximum(deviations, _PRECISE * sizes)
    noise = float(np.median(deviations / sizes)) if len(sizes) else _PRECISE
    count = len(path.numbers)
    slack, least = _FIRST_SLACK, 1 / np.sqrt(count * max(len(sizes), 1))
    while slack > least:
        tick()
        terms = np.abs(path.pieces.jet_slopes) @ path.sizes[:, None, :, None]
        terms = np.maximum(terms, terms.mean(axis=1, keepdims=True)).reshape(count, -1) + TINY
        walls = 1 / (noise * min(slack, 0.3) * row_sizes(problem.walls))
        weights = 1 / deviations, walls, 1 / (terms * noise * slack * np.sqrt(NODES))
        point = _Relaxed(problem, path, weights, problem.units(path) * is_settled)
        if not np.isfinite(point.objective):
            break
        path = levenberg_marquardt(point, MANY_STEPS, _NATS).path
        slack, is_settled = slack / _TIGHTENING**is_settled, True
    return path
