"""The global search for a system with infinitely many solutions: many coarse dense fits."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.coefficients.descent import Optimum, Trial, descend
from epgp.inference.coefficients.minima import RIVAL_NATS, LocalMinimum, distinct
from epgp.inference.coefficients.places import place_starts
from epgp.inference.coefficients.seeds import Seeder
from epgp.inference.coefficients.sensor_places import sensor_starts
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges, sign_price
from epgp.problem.readings import Readings, count_readings
from epgp.progress import tick
from epgp.search.error_moves import with_errors
from epgp.search.search import glance
from epgp.search.spectrum_moves import dense_model
from epgp.settings import FIRST_ROWS
from epgp.solvers.data import Data
from epgp.solvers.optimiser import maximise
from epgp.solvers.ridge import RidgeFit

SCAN_READINGS = 260
_SCAN_FEATURES = 360
_MINIMA, _PER_DECADE, _STRIDE = 4, 10, 3
# A minimum whose floor lies this many nats above the best one's is not followed further.
_HOPELESS = 30.0
_FIRST_STEP = 0.05


def small_fit(problem: Problem, values: Array, steps: int, seed: int) -> Trial:
    """A coarse dense fit. One seed gives the same nodes, so that values compete fairly."""
    data = Data.at(problem, values)
    size = min(_SCAN_FEATURES, 60 + 2 * data.size)
    model = dense_model(data, np.random.default_rng(seed), features=size)
    if problem.errors.shared and data.held.has_series:
        # Some coefficients could otherwise win by explaining the sensors' own errors.
        model = with_errors(model, data, problem.errors.shared)
    return Trial(data, maximise(model, data.design(model, data.size), steps))


def _minima(steps: Array, losses: Array, neighbours: int) -> tuple[Array, Array]:
    """The best candidates that beat their nearest neighbours, and the distances to those."""
    distances = np.linalg.norm(steps[:, None] - steps, axis=-1)
    nearest = np.argsort(distances, axis=1)[:, 1 : neighbours + 1]
    lowest = np.flatnonzero((losses[:, None] <= losses[nearest]).all(axis=1))
    best = lowest[np.argsort(losses[lowest])[:_MINIMA]]
    return best, np.take_along_axis(distances, nearest, axis=1)[best].max(axis=1, initial=0)


@dataclass(frozen=True, eq=False)
class _Scorer:
    """Coarse fits at any values. The `solved` coefficients only scale a source."""

    problem: Problem
    ranges: Ranges
    solved: Array
    seed: int
    _known: dict[tuple[bytes, int], tuple[float, Array]] = field(default_factory=dict, init=False)

    def is_refuted(self, loss: Array | float, best: float) -> Array:
        """Whether a loss lies half a nat for each reading above the best, as if the errors were
        1.6 times as large. Where coarse fits cannot hold the field, all losses are much alike."""
        return np.asarray(loss > best + _HOPELESS + 0.5 * count_readings(self.problem.measured))

    def _with_amplitudes(self, values: Array) -> Array:
        """The values with the `solved` coefficients from generalised least squares, since the
        readings are linear in those."""
        problem, steps = self.problem, np.diag(self.ranges.largest)[self.solved]
        trial = small_fit(problem, values, 0, self.seed)
        space, data, model = trial.data.space, trial.data.held, trial.fit.model
        others = [
            problem.observations(problem.changed(space, values + s), data.groups) for s in steps
        ]
        columns = np.column_stack([*(data.values - other.values for other in others), data.values])
        ridge = RidgeFit(model, trial.data.design(model, data.size)).ridge
        white = ridge.whiten(data.errors(model.noise).whiten(columns))
        return self.ranges.clipped(values + np.linalg.lstsq(white[:, :-1], white[:, -1])[0] @ steps)

    def __call__(self, values: Array, steps: int = 2) -> tuple[float, Array]:
        """The loss, and the values with their amplitudes solved for."""
        if (key := (self.ranges.to_steps(values).round(4).tobytes(), steps)) not in self._known:
            self._known[key] = self._scored(values, steps)
        return self._known[key]

    def _scored(self, values: Array, steps: int) -> tuple[float, Array]:
        tick("Searching for the coefficients")
        try:
            with np.errstate(all="ignore"):
                values = self._with_amplitudes(values) if self.solved.any() else values
                loss = small_fit(self.problem, values, steps, self.seed).loss + sign_price(values)
        except (np.linalg.LinAlgError, EPGPError):
            # Far from the truth, the equations can be too stiff to evaluate.
            return np.inf, values
        return float(loss) if np.isfinite(loss) else np.inf, values


def _minimum_floors(score: _Scorer, varied: Array) -> list[Array]:
    """The best local minima of a lattice scan, each refined by a short pattern search."""
    ranges, size = score.ranges, int(varied.sum())
    if not size:
        return [ranges.candidates(1, varied)[0]]
    if (walls := varied & ranges.is_wall).any() and (inner := varied & ~walls).any():
        # The equations' coefficients have narrow minima, which a joint scan would step over.
        floors = _minimum_floors(score, inner)
        held = replace(ranges, guess=np.where(inner, floors[0], ranges.guess))
        return floors + _minimum_floors(replace(score, ranges=held), walls)
    wanted = np.prod(ranges.decades[varied] * (_PER_DECADE if size == 1 else 3))
    count = int(np.clip(wanted, 24, 10 * _PER_DECADE if size == 1 else 50 * size - 36))
    candidates = ranges.candidates(count, varied)
    # One coefficient's lattice is dense, and is filled in only beside its better values.
    places, losses = np.arange(len(candidates)), np.full(len(candidates), np.inf)
    coarse = places[1::_STRIDE] if size == 1 else places
    for place in coarse:
        losses[place], candidates[place] = score(candidates[place])
    better = coarse[np.argsort(losses[coarse])[: len(coarse) // 4 + 1]]
    better = better[~score.is_refuted(losses[better], losses.min()), None]
    for place in np.setdiff1d(places[np.abs(places - better).min(axis=0) < _STRIDE], coarse):
        losses[place], candidates[place] = score(candidates[place])
    candidates, losses = candidates[np.isfinite(losses)], losses[np.isfinite(losses)]
    if not len(losses):
        return [ranges.clipped(ranges.typical)]
    moves, floors = np.vstack([sign * np.eye(len(varied))[varied] for sign in (1, -1)]), []
    minima = _minima(ranges.to_steps(candidates)[:, varied], losses, 2 * size)
    for start, spacing in zip(*minima, strict=True):
        if score.is_refuted(losses[start], losses.min()):
            continue
        best = losses[start], candidates[start]
        for length in spacing / size * np.array([0.4, 0.15] if size == 1 else [0.4]):
            nearby = ranges.clipped(ranges.to_values(ranges.to_steps(best[1]) + length * moves))
            best = min(best, *map(score, nearby), key=itemgetter(0))
        floors.append(best[1])
    return floors


def _loosened(block: Readings) -> Readings:
    """The readings with a noise that suits a scan. A small known noise would make every minimum too
    narrow to find, so it is learned. Conditions get an error of 0.1%."""
    deviation = (
        np.nan if block.is_measured else 1e-3 * np.abs(block.values - block.values[0, 0]).max()
    )
    return replace(block, deviations=np.full((1, 1), deviation))


def _coarse_optima(score: _Scorer, varied: Array, seeds: Sequence[Array]) -> list[Optimum[Trial]]:
    """The floors of the two best minima, of the scan's or the `seeds`', the better first."""
    ranges = score.ranges
    known, scanned = score.problem.with_known_places(), varied & ~score.solved & ~ranges.is_place
    if ranges.is_sensor.any() and known.is_measured:
        starts = [*_minimum_floors(replace(score, problem=known), scanned), *seeds]
    else:
        starts = [*_minimum_floors(score, scanned | (varied & ranges.is_sensor)), *seeds]
    if ranges.is_sensor.any():
        # The other sensors alone may not tell the coefficients.
        for values in [*starts[:2], *seeds[:2], *ranges.balanced(8 * bool(scanned.any()), scanned)]:
            with suppress(np.linalg.LinAlgError, EPGPError):
                trial = small_fit(known, values, 4, score.seed)
                starts += sensor_starts(score.problem, trial, ranges)[:1]
    if (ranges.is_place & ~ranges.is_sensor).any():
        # Other coefficients that were scanned with the sources astray may be astray too.
        others = varied & ~score.solved & ~ranges.is_place
        bases = [*starts[:2], *ranges.balanced(6 * bool(others.any()), others)]
        with suppress(np.linalg.LinAlgError, EPGPError):
            for trial in (small_fit(score.problem, values, 0, score.seed) for values in bases):
                starts += place_starts(trial, ranges)
    scored = sorted((score(values, 8) for values in starts), key=itemgetter(0))
    close = [values for loss, values in scored[:2] if loss <= scored[0][0] + _HOPELESS]
    trials = [small_fit(score.problem, v, 10, score.seed) for v in close]
    axes = _FIRST_STEP * np.eye(len(varied))[:, varied]
    found = (descend(trial, ranges, axes, 12 if ranges.is_place.any() else 5) for trial in trials)
    return sorted(found, key=lambda optimum: optimum.minimum.depth)


def scan_dense(seeder: Seeder, rng: np.random.Generator) -> list[LocalMinimum]:
    """The minima that deserve a full fit: the guess's, the data's own, and the scan's.

    A coarse fit cannot hold a long record or a short wave, so the first two need not win the scan.
    """
    ranges, varied = seeder.ranges, seeder.varied
    problem = replace(seeder.problem, readings=tuple(map(_loosened, seeder.problem.readings)))
    few, seed = problem.sample(SCAN_READINGS), int(rng.integers(2**31))
    score = _Scorer(few, ranges, varied & ranges.is_amplitude, seed)
    # The lines of the data know nothing of the walls.
    matches = seeder.matching() if seeder.is_usable and (varied & ~ranges.is_wall).any() else []
    matches = [np.where(ranges.is_wall, ranges.clipped(ranges.typical), rows) for rows in matches]
    first, *others = _coarse_optima(score, varied, [rows[0] for rows in matches if len(rows)])
    more = problem.sample(FIRST_ROWS)
    data = Data.at(more, first.minimum.values)
    fit = glance(data, rng)
    scanned = [descend(Trial(data, fit), ranges, first.axes, 6).minimum]
    scanned += [o.minimum for o in others if o.minimum.depth < first.minimum.depth + RIVAL_NATS]
    starts = ranges.guessed(scanned[0].values).tolist()
    noise = fit.model.noise.factors[~data.condition_groups].max()
    if matches and seeder.free.squares / len(seeder.free.values) < noise**2:
        scored = (score(values, 8) for values in matches[-1][:1])
        starts += [own for loss, own in scored if not score.is_refuted(loss, first.trial.loss)]
    axes = _FIRST_STEP * np.eye(len(varied))[:, varied]
    own = [LocalMinimum(np.array(values), axes, 0.0) for values in starts]
    own += seeder.delays()[:2] if seeder.is_usable else []
    # Only a guess says anything about a sensor's place, or a coefficient of a wall.
    is_open = (ranges.is_sensor | ranges.is_wall) & np.isnan(ranges.guess)
    own = [replace(o, values=np.where(is_open, scanned[0].values, o.values)) for o in own]
    # Where a start lies in the scan's minimum, the scan has come closer to the floor.
    apart = [start for start in own if not scanned[0].holds(start.values, ranges)]
    return apart + distinct(scanned, ranges)
