"""The last stage of a large fit: a prior that was chosen on a sample meets every row."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.inference.dense import FULL_EFFORT, features_needed, learn, redrawn, without_idle_charts
from epgp.inference.evidence import Design, Evidence, Model, maximise
from epgp.inference.observations import NoiseGroup, Observations
from epgp.inference.sparse import Solution
from epgp.inference.streaming import Stream
from epgp.inference.task import Task
from epgp.priors.finite import trends
from epgp.priors.lines import Lines, line_parts
from epgp.priors.space import Space
from epgp.priors.spectrum import Quadrature
from epgp.progress import tick

_FEWEST_FEATURES, _USUAL_FEATURES, _MOST_FEATURES = 512, 2048, 4096
# More rows reveal higher frequencies, but slowly: most spectra fall fast. The band widens as if
# for this many times the readings, and again if its edge turns out to be in use.
_GROWTH = 3.0
_PASSES = 4
_TREND_PRICE = 3.0


@dataclass(frozen=True, eq=False)
class AllRows:
    """A task that holds a sample and the conditions, and the stream that it was drawn from."""

    task: Task
    stream: Stream

    @property
    def growth(self) -> float:
        return max(self.stream.count * self.task.copies / self.task.size, 1.0)

    def design(self, space: Space, model: Model, groups: tuple[NoiseGroup, ...]) -> Design:
        stream = self.stream.including([b for b in self.task.readings if b.table < 0])
        sample = self.task.observations(space, groups)
        return stream.design(space.system, space.offset, model.basis, sample, model.noise)

    def learn(self, space: Space, model: Model, before: Evidence) -> Evidence:
        tick(f"Reading all {self.stream.count} readings")
        design = self.design(space, model, before.design.groups)
        rows, size = design.matrix.shape
        steps = FULL_EFFORT.steps(rows, size, before.ridge.by_reflections)
        return maximise(model, design, 1.0, max(steps, 4))

    def with_lines_settled(self, space: Space, solution: Solution) -> Solution:
        """Gauss-Newton steps on the lines' frequencies, whose Jacobian is the part "slopes"."""
        for turn in range(_PASSES if len(solution.lines) else 0):
            # The first step also renews slopes that were made for other coefficients.
            if turn and not _lines_are_off(solution.state):
                break
            model, lines = _stepped(space, solution)
            state = self.learn(space, model, solution.state)
            if turn and state.loss > solution.state.loss:
                break
            solution = replace(solution, state=state, lines=lines)
        return solution

    def refit(self, space: Space, solution: Solution, rng: np.random.Generator) -> Solution:
        """The solution on every row, with as many features as the rows can use."""
        state, model = solution.state, solution.state.model
        if _dense_size(state):
            sample = self.task.observations(space, state.design.groups)
            state = without_idle_charts(space, state, sample, 2)
            state = _without_idle_trends(space, state, sample)
            most = max(_USUAL_FEATURES, _dense_size(state) * state.ridge.by_reflections)
            # Behind lines there may be only noise, so a background has to earn more features.
            wanted = features_needed(state) * (1 if len(solution.lines) else self.growth**0.4)
            size = np.clip(wanted, _FEWEST_FEATURES, most)
            model = redrawn(space, state, int(size), min(self.growth, _GROWTH), rng)
        state = self.learn(space, model, state)
        solution = self.with_lines_settled(space, replace(solution, state=state))
        for _ in range(_PASSES - 1):
            state, present = solution.state, _dense_size(solution.state)
            crowded = features_needed(state) > 2.5 * present and present < 0.75 * _MOST_FEATURES
            narrow = _band_is_narrow(state)
            if not crowded and not narrow:
                break
            size = max(present, min(2 * present * crowded, _MOST_FEATURES))
            trial = self.learn(space, redrawn(space, state, size, _GROWTH**narrow, rng), state)
            if trial.loss < state.loss:
                solution = replace(solution, state=trial)
            if state.loss - trial.loss < 0.1 * present:
                break
        return solution


def _dense_size(state: Evidence) -> int:
    return sum(part.size for part in state.model.parts if isinstance(part.law, Quadrature))


def _without_idle_trends(space: Space, state: Evidence, sample: Observations) -> Evidence:
    """Keep only the constant, unless the rest gain clearly: each monomial costs a transform."""
    parts = state.model.parts
    trend = next((part for part in parts if part.kind == "trends"), None)
    if trend is None or len(trend.theta) == 1:
        return state
    constants = (replace(part, theta=trend.theta[:1]) for part in trends(space, 1.0, degree=0))
    rest = (part for part in parts if part is not trend)
    trial = learn(Model((*constants, *rest), state.model.noise), sample, 1)
    return trial if trial.loss < state.loss + _TREND_PRICE else state


def _band_is_narrow(state: Evidence) -> bool:
    """Whether the data fix the weights of the highest frequencies that there are."""
    model = state.model
    for part, leverages in zip(model.parts, model.per_part(state.ridge.leverages), strict=True):
        if isinstance(part.law, Quadrature):
            sizes = np.linalg.norm(part.law.free / part.law.band.stretch, axis=1)
            outer = np.repeat(sizes >= np.quantile(sizes, 0.97), part.law.width)
            if leverages[outer].mean() > 0.5:
                return True
    return False


def _lines_are_off(state: Evidence) -> bool:
    """Whether the lines' step is more than about half of its own deviation."""
    kinds = np.concatenate([np.full(part.size, part.kind) for part in state.model.parts])
    steps, fixed = (a[kinds == "slopes"] for a in (state.weights, state.ridge.leverages))
    return bool(np.sum(steps**2 / np.maximum(1 - fixed, 1e-16)) > 0.25 * len(steps))


def _stepped(space: Space, solution: Solution) -> tuple[Model, Lines]:
    model = solution.state.model
    weights = model.per_part(solution.state.weights)
    found = {part.kind: (part, own) for part, own in zip(model.parts, weights, strict=True)}
    (part, amplitudes), (slopes, step) = found["lines"], found["slopes"]
    z = np.concatenate([block.frequencies[:, 0] for block in part.basis])
    lines = replace(solution.lines, z=z, variance=np.exp(part.theta))
    lines = lines.moved(space, list(slopes.basis), np.clip(step, -1, 1))
    rest = [other for other in model.parts if other is not part and other is not slopes]
    moved = line_parts(space, lines, lines.basis(space), amplitudes)
    return Model((*rest, *moved), model.noise), lines
