"""The solutions near a path, and Newton's method for one of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.ode.banded import LeastChange
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.path import Path
from epgp.inference.ode.pieces import NODES, jet_ranges
from epgp.inference.ode.rows import PathProblem
from epgp.precision import CANCELLED, TINY
from epgp.progress import tick
from epgp.settings import MOST_STEPS

# Changes of a path's numbers (pieces, numbers, ...) and of its values (coefficients, ...).
Change = tuple[Array, Array]
# From residuals of the measurements to independent ones of variance 1.
Whitener = Callable[[Array], Array]

# The weight of the norm beside the constraints, which keeps the augmented system well conditioned.
_NORM_WEIGHT = 1e-2
# Scaled conditions with a smaller singular value repeat each other.
_DEPENDENT = 1e-10
# The change, in ranges and units, that a correction may make to stay near the readings.
_CORRECTION_REACH = 0.1
# Below this size, a correction that stops shrinking is rounding.
_ROUNDING, _SHORTEST = 1e-8, 1e-4
# The entries of the banded matrix, which bound the memory.
_MOST_ENTRIES = 4e7
# A mesh may grow by this factor, by so many pieces more, and by so many for each stop.
FINER, SPARE_PIECES, _PER_STOP = 10, 500, 3


class PathTangent:
    """The equations, linearised about a path. `basis` spans the changes that keep them: one for
    each state, and one for a `unit` of each coefficient."""

    def __init__(self, problem: PathProblem, path: Path) -> None:
        self.problem, self.path, self.units = problem, path, problem.units(path)
        pieces, scheme = path.pieces, path.scheme
        self.scales = pieces.scales(path.ranges)[:, scheme.jet_of]
        jacobian, identity = pieces.jacobian * self.scales[:, None], np.eye(len(scheme.jet_of))
        self._norms = np.linalg.norm(jacobian, axis=2, keepdims=True) + TINY
        self._solve = LeastChange(
            path, self.scales, _NORM_WEIGHT * identity, jacobian / self._norms
        )
        states = sum(scheme.dynamics.orders)
        random = np.random.default_rng(0).standard_normal((*self.scales.shape, states + 2))
        free = self._solve(random, np.zeros((*jacobian.shape[:2], states + 2)), 0.0)
        if not np.isfinite(free).all():
            raise Unsolved
        free = np.linalg.svd(free.reshape(-1, states + 2), full_matrices=False)[0][:, :states]
        numbers = [free.reshape(*self.scales.shape, -1) * self.scales[..., None]]
        numbers += [self.response(pieces.value_slopes * self.units)] if len(self.units) else []
        count = len(self.units)
        self.basis = np.dstack(numbers), self.units[:, None] * np.eye(count, states + count, states)

    def response(self, residuals: Array, gaps: Array | float = 0.0) -> Array:
        """The least change of the numbers that cancels residuals (pieces, rows, r) and gaps."""
        found = self._solve(0.0, -residuals / self._norms, -gaps)
        return np.asarray(found * self.scales[..., None])

    def size(self, change: Change) -> Array:
        """The largest entry, in ranges of the path and units of the coefficients."""
        numbers = np.abs(change[0].T / self.path.sizes[:, self.path.scheme.jet_of].T)
        values = np.abs(change[1].T / self.units)
        return np.asarray(np.maximum(numbers.max(axis=(-2, -1)), values.max(axis=-1, initial=0)))

    def metric(self, change: Change) -> Array:
        """Columns whose norms are the root mean square of each change, in sizes of the state and
        units of the coefficients."""
        path, scheme = self.path, self.path.scheme
        highest = np.abs(path.pieces.at_nodes).max(axis=(1, 2))
        sizes = np.maximum(
            path.ranges, jet_ranges(scheme.dynamics, 0 * highest, highest, path.span)
        )
        states = change[0][:, scheme.is_state] / sizes[scheme.dynamics.is_state, None]
        flat = states.reshape(len(states) * states.shape[1], -1) / np.sqrt(len(states))
        return np.vstack([flat, change[1] / self.units[:, None]])


def combined(changes: Change, weights: Array) -> Change:
    return changes[0] @ weights, changes[1] @ weights


@dataclass(frozen=True, eq=False)
class Freedom:
    """The changes of a `tangent` that keep the conditions too, and leave the `held` coefficients as
    they are. The measurements choose among them."""

    tangent: PathTangent
    whiten: Whitener
    held: Array

    @staticmethod
    def at(problem: PathProblem, path: Path, whiten: Whitener) -> Freedom:
        """The freedom of a path, with the coefficients held that lie on a bound."""
        return Freedom(
            PathTangent(problem, path), whiten, (path.values == problem.bounds).any(axis=0)
        )

    @cached_property
    def _conditions(self) -> tuple[Array, Array]:
        """In the tangent's basis: the change that cancels each condition's residual, and the null
        space of the conditions."""
        tangent = self.tangent
        problem, path, (numbers, values) = tangent.problem, tangent.path, tangent.basis
        rows, slopes = problem.conditions.on(path), problem.conditions.value_slopes(path)
        sizes = np.abs(rows.matrix * tangent.scales[rows.pieces]).sum(axis=1)
        sizes = problem.merged(sizes + np.abs(slopes) @ tangent.units) + TINY
        matrix = problem.merged(rows @ numbers + slopes @ values) / sizes[:, None]
        held = (values / tangent.units[:, None])[self.held]
        kept = np.eye(values.shape[1])[:, ~held.any(axis=0)]
        if not np.isfinite(matrix).all():
            raise Unsolved
        left, singular, right = np.linalg.svd(matrix @ kept)
        rank = np.count_nonzero(singular > _DEPENDENT)
        inverse = kept @ (right[:rank].T / singular[:rank]) @ left[:, :rank].T / sizes
        return -inverse, kept @ right[rank:].T

    @cached_property
    def _readings(self) -> Array:
        """The measurements' change along the tangent's basis."""
        rows, path = self.tangent.problem.measurements, self.tangent.path
        numbers, values = self.tangent.basis
        return np.asarray(rows.on(path) @ numbers + rows.value_slopes(path) @ values)

    @cached_property
    def axes(self) -> tuple[Array, Array, Array]:
        """The singular value decomposition of the whitened measurements' Jacobian, in changes of
        size 1: the left vectors, the values, and the right vectors in the tangent's basis."""
        tangent, free = self.tangent, self._conditions[1]
        count, rows = free.shape[1], len(self._readings)
        if not count:
            return np.zeros((rows, 0)), np.zeros(0), free
        if not np.isfinite(metric := tangent.metric(combined(tangent.basis, free))).all():
            raise Unsolved
        norms = np.linalg.norm(metric, axis=0) + TINY
        _, sizes, turn = np.linalg.svd(
            np.vstack([metric / norms, CANCELLED * np.eye(count)]), False
        )
        free = free / norms @ turn.T / sizes
        jacobian = np.vstack([self.whiten(self._readings @ free), np.zeros((count, count))])
        if not np.isfinite(jacobian).all():
            raise Unsolved
        left, singular, right = np.linalg.svd(jacobian, full_matrices=False)
        return left[:rows], singular, free @ right.T

    def jacobian(self, weights: Array) -> Array:
        """The Jacobian of the measurements, along some weights of the tangent's basis."""
        return np.asarray(self._readings @ weights)

    def restoring(self, numbers: Array, missed: Array | float) -> Change:
        """Changes (…, r) of the numbers, completed so that they cancel what the conditions have
        `missed`, and move the measured quantities least."""
        tangent, (left, singular, free) = self.tangent, self.axes
        problem, path = tangent.problem, tangent.path
        weights = self._conditions[0] @ problem.merged(
            missed + problem.conditions.on(path) @ numbers
        )
        if len(singular):
            moved = self.whiten(problem.measurements.on(path) @ numbers + self._readings @ weights)
            gains = singular / (singular**2 + _CORRECTION_REACH**-2)
            weights -= free @ (gains[:, None] * (left.T @ moved))
        change = combined(tangent.basis, weights)
        return numbers + change[0], change[1]

    def correction(self, path: Path) -> Change:
        """Newton's step from a path on the same mesh towards a solution."""
        numbers = self.tangent.response(path.pieces.residuals[..., None], path.gaps[..., None])
        missed = self.tangent.problem.conditions.residuals(path)
        found = self.restoring(numbers, missed[:, None])
        return found[0][..., 0], found[1][..., 0]


def projected(freedom: Freedom, path: Path, tolerance: float, steps: int) -> Path:
    """A solution near the path, by Newton's method with Deuflhard's natural monotonicity test.

    A linearisation is kept while its corrections shrink fast. Up to so many `steps` make new ones.
    """
    problem, length = freedom.tangent.problem, 1.0
    step = freedom.correction(path)
    while np.isfinite(size := freedom.tangent.size(step)) and length > _SHORTEST and steps >= 0:
        trial = problem.clipped(path, step, length)
        if size < tolerance:
            return trial
        ratio = freedom.tangent.size(following := freedom.correction(trial)) / size
        if not ratio < 0.5 and size < _ROUNDING:
            return path
        is_clipped = (trial.values == problem.bounds).any(axis=0) & ~freedom.held
        if ratio < 0.2 and length == 1:
            path, step = trial, following
            continue
        if ratio < 1 - length / 4 or (np.isfinite(ratio) and is_clipped.any()):
            path, length = trial, min(3 * length, 1)
        elif freedom.tangent.path is path:
            length /= 3
            continue
        freedom, steps = Freedom.at(problem, path, freedom.whiten), steps - 1
        step = freedom.correction(path)
    raise Unsolved


def resolved(
    problem: PathProblem, path: Path, whiten: Whitener, tolerance: float, steps: int
) -> Path:
    """A solution near the path, on a mesh that is refined until it meets the tolerance. A path
    through measurements that needs a far finer mesh than its start is chasing a blow-up."""
    most = _MOST_ENTRIES / (12 * NODES * len(path.scheme.dynamics.orders) * path.numbers.shape[1])
    most += _PER_STOP * len(problem.stops)
    if problem.problem.is_measured:
        most = min(most, FINER * len(path.numbers) + SPARE_PIECES)
    for _ in range(MOST_STEPS):
        tick()
        if len(path.numbers) > most:
            break
        path = projected(Freedom.at(problem, path, whiten), path, tolerance, steps)
        if (finer := path.refined(tolerance)) is path:
            return path
        path = finer
    raise Unsolved
