"""Learning coefficients: search globally on a little data, then refine with the chosen prior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import basis_size
from epgp.inference.all_rows import AllRows
from epgp.inference.choice import Choice, described
from epgp.inference.coefficients.descent import WIDEST, Optimum, Trial, descend
from epgp.inference.coefficients.estimates import Alternative, Coefficients, Estimate
from epgp.inference.coefficients.identifiability import combination, determined_powers, pivots
from epgp.inference.coefficients.ranges import Ranges, search_ranges, sign_price
from epgp.inference.coefficients.scan import SCAN_READINGS, scan, small_fit
from epgp.inference.dense import FIRST_READINGS, Effort, fit_dense
from epgp.inference.readings import Readings
from epgp.inference.sparse import Solution, resettled
from epgp.inference.task import Task
from epgp.priors.space import Space

_QUICK = Effort(features=1500, rounds=1)


def _loosened(block: Readings) -> Readings:
    """Readings for the search. A small known noise would make the evidence a needle, so it is
    learned; the last digits of a condition would drown out the data, so they are blurred."""
    deviation = np.nan if block.table >= 0 else 1e-3 * np.abs(block.values).max()
    return replace(block, deviations=np.full((1, 1), deviation))


def _located(task: Task, ranges: Ranges, varied: Array, rng: np.random.Generator) -> Optimum:
    """The best coefficients for a coarse model of part of the data."""
    if any(component.dimension for component in task.pde.components):
        task = replace(task, readings=tuple(map(_loosened, task.readings)))
    few, seed = task.thinned(SCAN_READINGS), int(rng.integers(2**31))
    starts = scan(few, ranges, varied, seed)
    smooth = bool(few.space(starts[0]).charts)
    axes = (0.05 if smooth else 1e-3) * np.eye(len(varied))[:, varied]
    trials = [Trial(few, *small_fit(few, values, 10, seed)) for values in starts]
    if not smooth and few.size == task.size:
        return Optimum(trials[0], axes, 0.0)
    optimum = min(
        (descend(trial, ranges, axes, 5) for trial in trials),
        key=lambda found: found.trial.state.loss + sign_price(found.trial.space.system.values),
    )
    if not smooth:
        return optimum
    more = task.thinned(FIRST_READINGS)
    space = more.space(optimum.trial.space.system.values)
    state = fit_dense(space, more.observations(space), rng, effort=_QUICK)
    return descend(Trial(more, space, state), ranges, optimum.axes, 6)


def _alternative(trial: Trial, values: Array) -> Alternative:
    other = trial.at(values)
    offset, state = other.space.offset, other.state
    weights = np.append(state.weights, np.ones(basis_size(offset)))
    return Alternative(other.space.system, (*state.model.basis, *offset), weights)


def _doubt(optimum: Optimum, ranges: Ranges, powers: Array) -> Coefficients:
    trial = optimum.trial
    values = trial.space.system.values
    # Learned noise is itself uncertain: this widens a normal interval to Student's.
    freedom = max(trial.state.freedom.sum() - len(powers), 1.0)
    learned = any(group.kind == "learned" for group in trial.state.design.groups)
    axes = optimum.axes * (
        np.sqrt(1 + len(powers) / freedom) * (1 + 1.5 / freedom) if learned else 1
    )
    root = np.hypot(values, ranges.smallest)[:, None] * axes
    covariance = root @ root.T
    alone = powers[np.count_nonzero(powers, axis=1) == 1].any(axis=0)
    combinations = []
    for row in powers[np.count_nonzero(powers, axis=1) > 1]:
        text, value, slope = combination(trial.task.pde.learned, row, values)
        combinations.append((text, Estimate(value, float(np.linalg.norm(slope @ root)))))
    alone &= np.linalg.norm(axes, axis=1) < 0.9 * WIDEST
    covariance[~np.outer(alone, alone)] = np.nan
    covariance[~alone, ~alone] = np.inf
    centre = ranges.to_steps(values)
    # Coefficients that the observed quantities cannot show may still move the others.
    unseen = np.eye(len(values))[~pivots(powers)] * 0.0
    for row, column in enumerate(np.flatnonzero(~pivots(powers))):
        unseen[row, column], unseen[row, pivots(powers)] = 1.0, -powers[:, column]
    alternatives = tuple(
        (
            _alternative(trial, ranges.to_values(centre + move)),
            _alternative(trial, ranges.to_values(centre - move)),
        )
        for move in axes.T / np.maximum(np.linalg.norm(axes, axis=0), 1)[:, None]
    ) + tuple(
        (_alternative(trial, values * np.exp(move)), _alternative(trial, values * np.exp(-move)))
        for move in unseen
    )
    return Coefficients(covariance, tuple(combinations), alternatives)


def learn_coefficients(
    task: Task,
    choose: Callable[[Space], Choice],
    rng: np.random.Generator,
    rows: AllRows | None = None,
) -> tuple[Space, Choice, Coefficients]:
    """The space at the best coefficients, the prior that `choose` fits on it, and the doubt."""
    ranges = search_ranges(task)
    generic = np.sqrt(ranges.smallest * ranges.largest) * rng.uniform(0.8, 1.25, len(ranges.guess))
    varied = pivots(determined_powers(task.thinned(SCAN_READINGS), generic))
    if not varied.any():
        space = task.space(ranges.candidates(1, varied)[0])
        choice = choose(space)
        assert isinstance(choice.result, Solution)
        found = rows.refit(space, choice.result, rng) if rows else choice.result
        choice = replace(described(found), notes=choice.notes)
        optimum = Optimum(Trial(task, space, found.state, rows), np.zeros((len(varied), 0)), 0.0)
        return space, choice, _doubt(optimum, ranges, np.zeros((0, len(varied))))
    optimum = _located(task, ranges, varied, rng)
    for _ in range(3):
        space = task.space(optimum.trial.space.system.values)
        choice = choose(space)
        assert isinstance(choice.result, Solution)
        solution = choice.result
        optimum = descend(Trial(task, space, solution.state), ranges, optimum.axes)
        # Lines that were chosen for wrong coefficients are partly there to make up for them.
        if optimum.travelled < 5 or not len(solution.lines):
            break
    space = optimum.trial.space
    data = task.observations(space, solution.state.design.groups)
    solution = resettled(replace(solution, state=optimum.trial.state), space, data)
    if rows:
        solution = rows.refit(space, solution, rng)
        trial = Trial(task, space, solution.state, rows)
        optimum = descend(trial, ranges, optimum.axes / np.sqrt(rows.growth), 5)
        space = optimum.trial.space
        solution = rows.with_lines_settled(space, replace(solution, state=optimum.trial.state))
    optimum = replace(optimum, trial=Trial(task, space, solution.state, rows))
    powers = np.eye(len(varied))
    if not varied.all():
        powers = determined_powers(task.thinned(SCAN_READINGS), space.system.values)
    # Each coefficient pays for the range that it was sought in, like any other unknown.
    price = float(
        np.log(
            np.maximum(ranges.decades[varied].mean() / np.linalg.norm(optimum.axes, axis=0), 1)
        ).sum()
    )
    choice = replace(described(replace(solution, price=solution.price + price)), notes=choice.notes)
    return space, choice, _doubt(optimum, ranges, powers)
