"""The global search: many values of the coefficients, each scored cheaply."""

from __future__ import annotations

from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.coefficients.finite_scan import scan_finite, sources_agree
from epgp.inference.coefficients.ranges import Ranges, sign_price
from epgp.inference.dense import initial_model, learn
from epgp.inference.evidence import Design, Evidence
from epgp.inference.task import Task
from epgp.priors.space import Space
from epgp.progress import tick

SCAN_READINGS = 260
_SCAN_FEATURES = 360
_VALLEYS = 4
# A valley whose floor lies this many nats above the best one's is not followed further.
_HOPELESS = 30.0


def small_fit(task: Task, values: Array, steps: int, seed: int) -> tuple[Space, Evidence]:
    """A coarse dense fit. One seed gives the same nodes, so that values compete fairly."""
    space = task.space(values)
    data = task.observations(space)
    size = min(_SCAN_FEATURES, 60 + 2 * data.size)
    model = initial_model(space, data, np.random.default_rng(seed), features=size)
    return space, learn(model, data, steps)


def _valleys(steps: Array, losses: Array, neighbours: int) -> tuple[Array, Array]:
    """The best candidates that beat their nearest neighbours, and the distances to those."""
    distances = np.linalg.norm(steps[:, None] - steps, axis=-1)
    nearest = np.argsort(distances, axis=1)[:, 1 : neighbours + 1]
    lowest = np.flatnonzero((losses[:, None] <= losses[nearest]).all(axis=1))
    best = lowest[np.argsort(losses[lowest])[:_VALLEYS]]
    return best, np.take_along_axis(distances, nearest, axis=1)[best].max(axis=1, initial=0)


@dataclass(frozen=True, eq=False)
class _Scorer:
    """Coarse fits at any values. The `solved` coefficients only scale a source."""

    task: Task
    ranges: Ranges
    solved: Array
    seed: int

    def _with_amplitudes(self, values: Array) -> Array:
        """The readings are linear in these, so least squares finds them in one step."""
        task, steps = self.task, np.diag(self.ranges.largest)[self.solved]
        space, state = small_fit(task, values, 0, self.seed)
        data = task.observations(space)
        others = [task.observations(task.changed(space, values + s), data.groups) for s in steps]
        columns = np.column_stack([*(data.values - other.values for other in others), data.values])
        scales = np.exp(-0.5 * state.model.noise)[data.group] / data.spread
        prior = Evidence(state.model, Design.of(state.model.basis, data))
        white = prior.ridge.whiten(columns * scales[:, None])
        return self.ranges.clipped(values + np.linalg.lstsq(white[:, :-1], white[:, -1])[0] @ steps)

    def __call__(self, values: Array, steps: int = 2) -> tuple[float, Array]:
        """The loss, and the values with their amplitudes solved for."""
        tick("Searching for the coefficients")
        try:
            with np.errstate(all="ignore"):
                values = self._with_amplitudes(values) if self.solved.any() else values
                loss = small_fit(self.task, values, steps, self.seed)[1].loss + sign_price(values)
        except (np.linalg.LinAlgError, EPGPError):
            # Far from the truth, the equations can be too stiff to evaluate.
            return np.inf, values
        return float(loss) if np.isfinite(loss) else np.inf, values


def _valley_floors(score: _Scorer, varied: Array, per_decade: int) -> list[Array]:
    """A coarse scan, then a closer look into each valley: the deepest is often the narrowest."""
    ranges, size = score.ranges, int(varied.sum())
    if not size:
        return [ranges.candidates(1, varied)[0]]
    wanted = np.prod(ranges.decades[varied] * (per_decade if size == 1 else 3))
    count = int(np.clip(wanted, 24, 10 * per_decade if size == 1 else 50 * size - 36))
    losses, candidates = map(
        np.array, zip(*map(score, ranges.candidates(count, varied)), strict=True)
    )
    moves, floors = np.vstack([sign * np.eye(len(varied))[varied] for sign in (1, -1)]), []
    valleys = _valleys(ranges.to_steps(candidates)[:, varied], losses, 2 * size)
    for start, spacing in zip(*valleys, strict=True):
        best = losses[start], candidates[start]
        for length in spacing / size * np.array([0.4, 0.15] if size == 1 else [0.4]):
            nearby = ranges.clipped(ranges.to_values(ranges.to_steps(best[1]) + length * moves))
            best = min(best, *map(score, nearby), key=itemgetter(0))
        floors.append(best[1])
    return floors


def scan(task: Task, ranges: Ranges, varied: Array, seed: int) -> Array:
    """A few promising rows of values, the best first."""
    pde, solved = task.pde, varied & ranges.is_amplitude
    finite = all(component.dimension == 0 for component in pde.components)
    plain = not any(block.operator.has(*pde.parameter_symbols) for block in task.readings)
    if finite and plain and task.is_free:
        return scan_finite(task, ranges, varied)
    score, searched = _Scorer(task, ranges, solved, seed), varied & ~solved
    in_matrix = searched & [pde.matrix.has(symbol) for symbol in pde.parameter_symbols]
    starts = []
    if finite and plain and in_matrix.any() and (in_matrix == searched).all():
        loss, values = score(scan_finite(task, ranges, searched)[0], 0)
        if np.isfinite(loss) and sources_agree(task, values):
            return values[None]
        starts.append(values)
    starts += _valley_floors(score, searched, 30 if finite else 10)
    scored = sorted((score(values, 8) for values in starts), key=itemgetter(0))
    close = [values for loss, values in scored if loss <= scored[0][0] + _HOPELESS]
    return np.array(close[:2])
