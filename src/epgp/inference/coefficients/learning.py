"""Learning coefficients: search globally on a little data, then refine with the chosen prior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.inference.all_rows import AllRows
from epgp.inference.choice import Choice, described
from epgp.inference.coefficients.descent import Optimum, Trial, descend
from epgp.inference.coefficients.doubt import Rival, coefficient_doubt
from epgp.inference.coefficients.estimates import Coefficients
from epgp.inference.coefficients.finite_scan import scan_finite
from epgp.inference.coefficients.identifiability import determined_powers, pivots
from epgp.inference.coefficients.ranges import Ranges, search_ranges
from epgp.inference.coefficients.scan import SCAN_READINGS, scan_dense
from epgp.inference.coefficients.seeds import Seeder
from epgp.inference.coefficients.valleys import RIVAL_NATS, Valley
from epgp.inference.sparse import Solution, resettled
from epgp.inference.task import Task
from epgp.priors.space import Space
from epgp.progress import tick


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A valley, with the prior that was chosen in it."""

    choice: Choice
    optimum: Optimum

    @property
    def solution(self) -> Solution:
        assert isinstance(self.choice.result, Solution)
        return replace(self.choice.result, state=self.optimum.trial.state)

    @property
    def depth(self) -> float:
        return self.optimum.valley.depth + self.solution.price


@dataclass(frozen=True, eq=False)
class _Refiner:
    task: Task
    ranges: Ranges
    choose: Callable[[Space], Choice]

    def entered(self, valley: Valley, rounds: int = 12) -> _Candidate:
        space = self.task.space(valley.values)
        choice = self.choose(space)
        assert isinstance(choice.result, Solution)
        trial = Trial(self.task, space, choice.result.state)
        return _Candidate(choice, descend(trial, self.ranges, valley.axes, rounds))

    def settled(self, candidate: _Candidate) -> _Candidate:
        """Lines that were chosen for wrong coefficients are partly there to make up for them."""
        for _ in range(2):
            if candidate.optimum.travelled < 5 or not len(candidate.solution.lines):
                break
            candidate = self.entered(candidate.optimum.valley)
        return candidate

    def contest(self, valleys: list[Valley]) -> tuple[_Candidate, list[Rival]]:
        """The best of some valleys by the full evidence, and those that come near it."""
        found = [self.entered(valley, 12 if len(valleys) == 1 else 4) for valley in valleys]
        best = min(found, key=lambda candidate: candidate.depth)
        # An earlier valley is preferred to one that is no better: that is often its alias.
        best = next(c for c in found if c.depth < best.depth + 1)
        others = [
            c for c in found if not best.optimum.valley.holds(c.optimum.valley.values, self.ranges)
        ]
        rivals = [
            Rival(other.optimum.trial, min(np.exp(best.depth - other.depth), 1))
            for other in others
            if other.depth < best.depth + RIVAL_NATS
        ]
        if len(valleys) > 1:
            more = descend(best.optimum.trial, self.ranges, best.optimum.axes)
            best = replace(
                best, optimum=replace(more, travelled=more.travelled + best.optimum.travelled)
            )
        return self.settled(best), rivals


def _searched(
    refiner: _Refiner, typical: Array, varied: Array, rng: np.random.Generator
) -> tuple[_Candidate, list[Rival]]:
    tick("Searching for the coefficients")
    task, space = refiner.task, refiner.task.space(typical)
    seeder = Seeder(task, space.system, refiner.ranges, varied)
    if space.charts:
        return refiner.contest(scan_dense(seeder, rng))
    # Least squares is the evidence of a finite system, but for a factor that hardly changes.
    first, *others = scan_finite(seeder, space)
    best = refiner.entered(first)
    odds = (min(np.exp(first.depth - other.depth), 1) for other in others)
    trials = (best.optimum.trial.at(other.values).relearned(5) for other in others)
    return best, list(map(Rival, trials, odds))


def learn_coefficients(
    task: Task,
    choose: Callable[[Space], Choice],
    rng: np.random.Generator,
    rows: AllRows | None = None,
) -> tuple[Space, Choice, Coefficients]:
    """The space at the best coefficients, the prior that `choose` fits on it, and the doubt."""
    ranges = search_ranges(task)
    typical = np.sqrt(ranges.smallest * ranges.largest) * rng.uniform(0.8, 1.25, len(ranges.guess))
    varied = pivots(determined_powers(task.thinned(SCAN_READINGS), typical))
    refiner, rivals = _Refiner(task, ranges, choose), list[Rival]()
    if varied.any():
        best, rivals = _searched(refiner, typical, varied, rng)
    else:
        anywhere = Valley(ranges.candidates(1, varied)[0], np.zeros((len(varied), 0)), 0.0)
        best = refiner.entered(anywhere, 0)
    optimum, space = best.optimum, best.optimum.trial.space
    data = task.observations(space, best.solution.state.design.groups)
    solution = resettled(best.solution, space, data)
    if rows:
        solution = rows.refit(space, solution, rng)
        trial = Trial(task, space, solution.state, rows)
        optimum = descend(
            trial, ranges, optimum.axes / np.sqrt(rows.growth), 5 * bool(varied.any())
        )
        space = optimum.trial.space
        solution = rows.with_lines_settled(space, replace(solution, state=optimum.trial.state))
    optimum = replace(optimum, trial=Trial(task, space, solution.state, rows))
    powers = np.eye(len(varied))[varied]
    if varied.any() and not varied.all():
        powers = determined_powers(task.thinned(SCAN_READINGS), space.system.values)
    # Each coefficient pays for the range that it was sought in, like any other unknown.
    decades = ranges.decades[varied].sum() / max(varied.sum(), 1)
    price = float(np.log(np.maximum(decades / np.linalg.norm(optimum.axes, axis=0), 1)).sum())
    solution = replace(solution, price=solution.price + price)
    choice = replace(described(solution), notes=best.choice.notes)
    return space, choice, coefficient_doubt(optimum, rivals, ranges, powers)
