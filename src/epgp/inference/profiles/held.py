"""Fits in which one coefficient is held at a value, and everything else is learned again."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.coefficients.descent import AnyTrial, Trial, descend
from epgp.inference.coefficients.identifiability import determined_powers, unseen_moves
from epgp.inference.coefficients.minima import RIVAL_NATS, LocalMinimum, first_axes
from epgp.inference.fitted import Fitted
from epgp.inference.inferring import best_fit
from epgp.inference.loop import solve
from epgp.inference.ode.fields import SolvedFit
from epgp.inference.restating import restated, with_values
from epgp.pde import Coefficient, Unknown
from epgp.problem.estimates import Basin
from epgp.problem.placing import place_ranges
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges
from epgp.problem.request import Request
from epgp.problem.stream import LocalRows, Stream
from epgp.search.fit import Fit
from epgp.settings import FEW_STEPS, FIRST_ROWS, SOME_STEPS, SURE_DEVIATIONS, USUAL_STEPS
from epgp.solvers.optimiser import condition
from epgp.solvers.records.fit import RecordFit

FAILURES = np.linalg.LinAlgError, EPGPError
# The relative residual up to which an inexact equation counts as met.
_MET = 0.02
# The factor, to either side of its value, over which a coefficient with no searched range is tried.
_REACH = 30.0
# The values over which a prior is carried before a new one is searched for.
_OLDEST = 3


@dataclass(frozen=True, eq=False)
class Point:
    """The negative log evidence at some values of the coefficients."""

    values: Array
    loss: float
    trial: AnyTrial | None = None
    axes: Array | None = None  # of the posterior of those that were not held
    age: int = _OLDEST  # over how many values its prior has been carried
    fit: Fit | None = None  # if it was fitted as a whole


@dataclass(frozen=True)
class Pace:
    """The `first` step, in deviations. Steps `grow` by a factor, up to a `share` of the range."""

    first: float
    grow: float
    share: float


def _unknowns(fitted: Fitted) -> list[Unknown]:
    return [own for own in fitted.system.pde.parameters.values() if isinstance(own, Unknown)]


def _problem(fitted: Fitted, values: Array, held: int | None = None) -> Problem:
    """The fit's problem, with these `values` for guesses, but for one that is `held`."""
    old, changes = fitted.system.pde, dict[str, Coefficient]()
    for place, (name, unknown) in enumerate(zip(old.learned, _unknowns(fitted), strict=True)):
        value = float(np.clip(values[place], *unknown.bounds or (-np.inf, np.inf)))
        changes[name] = value if place == held else replace(unknown, guess=value)
    pde, readings = with_values(old, (*fitted.measured, *fitted.wild), changes, values)
    stream = Stream((LocalRows(readings),))
    return restated(fitted, pde, fitted.system.frame.box, readings, stream, readings)


def _solved(fitted: Fitted, problem: Problem, start: Fit | None = None) -> Fit:
    request = fitted.request or Request()
    problem = replace(problem, stream=None) if problem.is_collocated else problem
    rng = np.random.default_rng(request.seed)
    return solve(problem, request, rng, start) if start else best_fit(problem, request, rng)


@dataclass(frozen=True, eq=False)
class Carried:
    """Fits with a coefficient held, for exact equations, whose model can be carried from one value
    to the next."""

    fit: Fit
    basin: Basin
    pace = Pace(0.5, 1.35, 1 / 30)

    @property
    def ranges(self) -> Ranges:
        return self.basin.ranges

    @cached_property
    def covariance(self) -> Array:
        """The covariance in `Ranges.to_steps`, of the best minimum alone."""
        variances = np.diag(np.where(np.any([~self.basin.varied, *self.unseen], 0), np.inf, 0))
        return np.asarray(self.basin.axes @ self.basin.axes.T + variances)

    @cached_property
    def unseen(self) -> list[Array]:
        """The changes, in the logarithm, that no reading can show."""
        if self.basin.varied.all():
            return []
        problem, values = self.fit.problem.sample(FIRST_ROWS), self.fit.data.space.system.values
        return list(unseen_moves(determined_powers(problem, values)))

    def _settled(self, trial: AnyTrial) -> Point:
        trial, axes = trial.relearned(SOME_STEPS), self.basin.axes
        trial = descend(trial, self.ranges, axes, USUAL_STEPS * bool(axes.size)).trial
        return Point(trial.values, trial.loss, trial)

    @cached_property
    def _best(self) -> Point:
        best = self.fit.fits[0]
        if isinstance(best, RecordFit):
            return self._settled(best.trial)
        model = replace(best.model, noise=replace(best.model.noise, pinned=False))
        return self._settled(Trial(self.fit.data, condition(model, best.design)))

    def best(self, place: int) -> Point:
        return self._best

    @cached_property
    def rivals(self) -> list[Point]:
        assert (best := self._best.trial) is not None
        found = [self._best]
        for rival in self.basin.rivals:
            with suppress(*FAILURES):
                start = self._renewed(best.at(rival.mean.system.values).relearned(SOME_STEPS))
                found += filter(None, [self.floor(Point(start.values, start.loss, start), found)])
        return found[1:]

    def floor(self, dip: Point, known: Sequence[Point]) -> Point | None:
        """The local minimum that a descent from a `dip` reaches, or None if it is a `known` one."""
        assert dip.trial is not None
        floor = self._settled(dip.trial)
        basin = LocalMinimum(floor.values, self.basin.axes, floor.loss)
        return None if any(basin.holds(own.values, self.ranges) for own in known) else floor

    def _renewed(self, trial: AnyTrial) -> AnyTrial:
        """The better of a trial and one with a new prior. A prior that was carried far may be a
        poor one, or have taken the field for noise."""
        assert (best := self._best.trial) is not None
        fresh = trial.afresh() or best.at(trial.values).relearned(SOME_STEPS)
        return fresh if fresh.loss < trial.loss else trial

    def _other_axes(self, place: int) -> Array:
        """The axes of the optimum, with one coefficient held."""
        axes, is_other = self.basin.axes, np.arange(len(self.basin.varied)) != place
        if not self.basin.varied.all():
            return first_axes(is_other)
        return np.asarray(axes @ np.linalg.svd(axes[[place]])[2][1:].T * is_other[:, None])

    def held(self, place: int, starts: Sequence[Array], last: Point) -> Point:
        """The best fit near some `starts`, which share their value at this `place`."""
        assert last.trial is not None
        trials = []
        for values in starts:
            with suppress(*FAILURES):
                trials.append(last.trial.at(values))
        if not (trials := [own for own in trials if np.isfinite(own.loss)]):
            return Point(starts[0], np.inf)
        trial, age = min(trials, key=lambda own: own.loss).relearned(SOME_STEPS), last.age + 1
        is_far = trial.loss > self._best.loss + RIVAL_NATS
        if is_far and (age > _OLDEST or self.fit.data.space.is_finite):
            trial, age = self._renewed(trial), 1
        axes = self._other_axes(place) if last.axes is None else last.axes
        if axes.size:
            optimum = descend(trial, self.ranges, axes, 2 if is_far else FEW_STEPS)
            trial, axes = optimum.trial, optimum.axes
        return Point(trial.values, trial.loss, trial, axes, age)


@dataclass(frozen=True, eq=False)
class Refitted:
    """Fits with a coefficient held, for inexact equations, whose linearisation holds at one value
    alone. Each takes a whole fit, so the steps are fewer."""

    fitted: Fitted
    pace = Pace(1.0, 1.6, 1 / 6)
    unseen = rivals = ()

    @cached_property
    def ranges(self) -> Ranges:
        """The ranges of the profiles: a factor of `_REACH` round each value, and through zero where
        that is within four deviations."""
        system, variances = self.fitted.system, np.diagonal(self.fitted.covariance)
        values, deviations = system.values, np.sqrt(np.nan_to_num(variances, posinf=0))
        lower, upper = np.transpose([u.bounds or (-np.inf, np.inf) for u in _unknowns(self.fitted)])
        sizes = np.where(values == 0, 1, np.maximum(np.abs(values), deviations))
        is_sure = np.abs(values) > SURE_DEVIATIONS * deviations
        lower = np.where(is_sure & (values > 0), np.maximum(lower, sizes / _REACH), lower)
        upper = np.where(is_sure & (values < 0), np.minimum(upper, -sizes / _REACH), upper)
        smallest, largest, origin = sizes / _REACH, sizes * _REACH, np.zeros(len(values))
        never, is_place = np.zeros((2, len(values)), dtype=bool)
        for place, ends in place_ranges(system.pde, system.frame.box, self.fitted.readings).items():
            (lower[place], upper[place]), origin[place], is_place[place] = ends, np.mean(ends), True
            smallest[place] = largest[place] = np.ptp(ends)
        kinds = never, is_place, origin, is_place, never
        return Ranges(smallest, largest, lower, upper, ~never, values, *kinds)

    @property
    def covariance(self) -> Array:
        widths = np.hypot(self.fitted.system.values - self.ranges.origin, self.ranges.smallest)
        return np.asarray(self.fitted.covariance / np.outer(widths, widths))

    def best(self, place: int) -> Point:
        start = Point(self.fitted.system.values, np.inf)
        return self.held(place, [start.values], start)

    def floor(self, dip: Point, known: Sequence[Point]) -> Point | None:
        """The dip itself, or None if it lies within four deviations of a `known` minimum, and so is
        only the scatter of the fits."""
        reach = SURE_DEVIATIONS * np.sqrt(np.diagonal(self.fitted.covariance))
        return (
            dip if all((np.abs(own.values - dip.values) > reach).any() for own in known) else None
        )

    def held(self, place: int, starts: Sequence[Array], last: Point) -> Point:
        fit = _solved(self.fitted, _problem(self.fitted, starts[0], place), last.fit)
        values = np.insert(fit.data.space.system.values, place, starts[0][place])
        # The evidence of a field that misses its equations says nothing about them.
        is_met = all(residual < _MET for _, residual in fit.law_residuals)
        return Point(
            values,
            -fit.log_evidence if is_met else np.inf,
            fit=fit if isinstance(fit, SolvedFit) else None,
        )


def held_fits(fitted: Fitted) -> Carried | Refitted:
    if fitted.system.pde.inexact:
        return Refitted(fitted)
    fit = _solved(fitted, _problem(fitted, fitted.system.values))
    fit = fit.relaxed or fit
    assert fit.basin is not None
    return Carried(fit, fit.basin)
