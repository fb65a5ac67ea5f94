"""The fit with its inputs' styles and errors settled, and the doubt that remains about them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain

import numpy as np

from epgp.arrays import Array
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.diagnostics.residual_tests import has_pattern
from epgp.equations.inputs import Input
from epgp.inference.coefficients.descent import Trial
from epgp.inference.inputs.cells import ErrorCells
from epgp.inference.inputs.correcting import Correction
from epgp.inference.inputs.linearised import LinearisedFit
from epgp.inference.inputs.styles import RivalStyle, by_fits, by_regression
from epgp.inference.misfit import averaged
from epgp.inference.ode.fields import SolvedFit
from epgp.precision import TINY
from epgp.problem.estimates import Coefficients
from epgp.problem.planning import with_inputs
from epgp.problem.problem import Problem
from epgp.problem.request import Request
from epgp.search.fit import Fit
from epgp.settings import CLEAR_NATS, FEW_STEPS, UNLIKELY
from epgp.solutions.responses.drives import drives
from epgp.solvers.ridge import RidgeFit

# Fits a problem, from an earlier fit if one is given.
Solve = Callable[[Problem, Fit | None], Fit]

# The draws of the errors, and the most numbers in them all.
_DRAWS, _FEWEST_DRAWS, _DRAWN_NUMBERS = 32, 10, 6e6
# The chance from which on a rival takes over.
_LIKELY = 0.5
# The nats by which errors of the inputs may trail a drift of the sensors.
_BESIDE_DRIFT = CLEAR_NATS


@dataclass(eq=False)
class SettledInputs:
    """The best `fit` to a `problem` so far. It has a `relaxed` one if a random source is needed."""

    problem: Problem
    fit: Fit
    request: Request
    solve: Solve
    rng: np.random.Generator
    relaxed: Fit | None = None
    _rival_styles: list[RivalStyle] = field(default_factory=list)
    _rival_fits: list[tuple[Fit, float]] = field(default_factory=list)
    _draws: tuple[ErrorCells, Array] | None = None
    _problems: list[Problem] = field(default_factory=list)
    _remarks: Sequence[str] = ()

    def settle(self) -> Fit:
        carried = self._carried()
        for name in (name for name in self.problem.pde.inputs if name not in carried):
            self.fit, rivals = by_fits(self.fit, name, self._refitted)
            self._rival_fits += rivals
        if not carried:
            return self.fit
        first = self.fit
        for rounds_left in reversed(range(2 * len(carried) + 1)):
            start, found = self._examined(carried)
            likeliest = max(self._rival_styles, key=lambda own: own.chance, default=None)
            if not (likeliest and likeliest.chance > _LIKELY and rounds_left):
                break
            self.fit = self._restyled(likeliest.log, self._as_start(found))
        self._draw(found or start, bool(found))
        if found:
            self._refit(found)
        elif self.fit is not first:
            self.fit = self.solve(self._restated(self.fit.problem.pde.inputs), self.fit)
        return self.fit

    def _carried(self) -> set[str]:
        """The inputs whose errors have a known response, in a fit that is a regression."""
        space = self.fit.data.space
        found = drives(space.particular, space.system.frame)
        logs = self.problem.pde.inputs if isinstance(self.fit.fits[0], RidgeFit) else {}
        return {own.name for own in found if own.name in logs and len(logs[own.name].times) > 1}

    def _restated(self, inputs: dict[str, Input]) -> Problem:
        if inputs == self.problem.pde.inputs:
            return self.problem
        if inputs not in (own.pde.inputs for own in self._problems):
            self._problems.append(with_inputs(self.problem, inputs, self.request))
        return next(own for own in self._problems if own.pde.inputs == inputs)

    def _refitted(self, log: Input, start: Fit) -> Fit:
        return self.solve(self._restated(start.problem.pde.inputs | {log.name: log}), start)

    def _restyled(self, log: Input, start: Fit) -> Fit:
        """The `start` with one input in another style, on the readings in memory. It keeps its
        terms and its coefficients."""
        problem = self._restated(start.problem.pde.inputs | {log.name: log})
        problem = replace(problem, readings=start.problem.readings, stream=None)
        if problem.conditions:
            problem = problem.with_conditions(start.problem.condition_rows, problem.typical)
        old = start.data.space
        space = problem.changed(
            replace(old, system=replace(old.system, pde=problem.pde)), old.system.values
        )
        data = replace(start.data.on(space), problem=problem, stream=None)
        return replace(
            start, data=data, fits=[Trial.of(start.model.on(space), data).relearned(FEW_STEPS).fit]
        )

    def _as_start(self, found: Correction | None) -> Fit:
        return (
            replace(self.fit, data=found.trial.data, fits=[found.trial.fit]) if found else self.fit
        )

    def _examined(self, names: set[str]) -> tuple[Correction, Correction | None]:
        """The empty correction; and a fitted one if stated noise, gaps or the residuals call for
        it.

        It also compares the rival styles, under the fitted correction if there is one. The
        residuals do not call for one if a first change of style plainly explains them.
        """
        fit, frame, axis = self.fit, self.fit.data.space.system.frame, self.problem.pde.input_axis
        logs, linear = (
            [log for n, log in fit.problem.pde.inputs.items() if n in names],
            LinearisedFit.of(fit),
        )
        cells = ErrorCells.of(
            logs, frame.centre[axis], frame.scale[axis], linear.data.points[:, axis]
        )
        start, found = Correction.none(cells, linear), None
        is_sure = cells.shocks(start.sizes).any()

        def compare(loss: Callable[[Array], float], targets: Array, own: Correction) -> None:
            noises = zip(logs, np.sqrt(own.sizes[1]) * own.is_noise, strict=True)
            each = (by_regression(log, linear, loss, targets, size) for log, size in noises)
            self._rival_styles = list(chain(*each))

        compare(linear.loss, linear.data.values, start)
        is_other = any(own.chance > _LIKELY for own in self._rival_styles)
        if not fit.problem.is_measured or (is_other and not is_sure and not self._problems):
            return start, None
        drift = fit.noise.error("drift")
        if (drift or has_pattern(fit.data.held, fit.residuals, fit.noise)) and start.chain:
            # With one sensor, a drift and a random source are the same thing.
            rival = linear.loss(linear.data.values) + (drift.price + _BESIDE_DRIFT if drift else 0)
            found = start.explored()
            found = (
                found
                if found.priced_loss < rival and found.cells.shocks(found.sizes).any()
                else None
            )
        if found is None and is_sure and start.chain:
            found = start.settled()
        if found:
            linear = replace(linear, trial=found.trial)
            compare(found.smoother.loss, found.targets, found)
        return start, found

    def _draw(self, best: Correction, is_conditioned: bool) -> None:
        """Draw the inputs' errors, from their posterior if it `is_conditioned` and else from their
        prior. Switches that the readings neither show nor refute are added, with their variance
        times their chance."""
        cells, chances = best.cells, np.zeros(len(best.cells.logs))
        if len(logs := np.flatnonzero(cells.parts[0].any(axis=0) & (best.sizes[0] == 0))):
            is_tested = self.problem.is_measured and best.chain
            chances[logs] = best.chances_of_switches(logs) if is_tested else 0.5
        shocks = cells.parts[0] * chances * (chances > UNLIKELY)
        shocks += cells.shocks(best.sizes) * (not is_conditioned)
        if is_conditioned or shocks.any():
            count = int(np.clip(_DRAWN_NUMBERS / shocks.size, _FEWEST_DRAWS, _DRAWS))
            errors = cells.draws(shocks, count, self.rng)
            errors += best.smoother.draws(count, self.rng) if is_conditioned else 0
            self._draws = cells, errors / np.sqrt(count)

    def _refit(self, best: Correction) -> None:
        """The ordinary fit, with the inputs corrected. A random source is no part of an input, so
        only the relaxed fit has it."""
        problem, start = self._restated(self.fit.problem.pde.inputs), self._as_start(best)

        def solved(errors: Array) -> Fit:
            return self.solve(replace(problem, corrections=best.cells.signals(errors)), start)

        whole, self._remarks = solved(best.errors), list(best.notes())
        if whole.data.space.is_finite:  # The errors have taken up a part of the noise.
            sizes = {
                g.name: g.scale * f for g, f in zip(start.noise.groups, best.factors, strict=True)
            }
            own = np.array([sizes.get(g.name, 0) / g.scale for g in whole.noise.groups])
            own = np.maximum(own * whole.noise.of_kind("learned"), whole.noise.factors)
            whole = whole.annotated(
                wide=replace(whole.model, noise=replace(whole.noise, theta=2 * np.log(own)))
            )
        if best.is_noise.all():
            self.fit = whole
        else:
            kept = best.own_errors
            self.fit, self.relaxed = solved(kept) if kept.any() else self.fit, whole

    def _unknown_effects(self, fit: Fit) -> Shortfall | None:
        """The error from inputs whose response is not known. A gap is taken to change the field by
        its whole amplitude from then on, and a noise by as large a share as it changes the
        input."""
        mean, axis, misses = fit.check.mean, fit.problem.pde.input_axis, []
        times, carried = mean.system.frame.positions(mean.sample)[:, axis], self._carried()
        for log in (own for own in fit.problem.pde.inputs.values() if own.name not in carried):
            first = log.times[log.gaps].min(initial=np.inf)
            shares = (times >= first) + log.noise / (np.std(log.values) + log.noise + TINY)
            if shares.any() and not (isinstance(fit, SolvedFit) and fit.has_input_errors):
                misses.append(Miss(mean.sample, shares * mean.amplitude, 0 * mean.frequencies))
        return Shortfall(tuple(misses), mean.frequencies, ()) if misses else None

    def widened(self, fit: Fit) -> Fit:
        """A later fit to the same inputs, with the uncertainty from their styles and errors
        added."""
        if not fit.problem.pde.inputs:
            return fit
        shortfall, values = self._unknown_effects(fit), fit.data.space.system.values
        for rival, chance in self._rival_fits:
            shortfall = averaged(fit, rival, chance) + shortfall

        @cache
        def coefficients() -> Coefficients | None:
            linear, draws = LinearisedFit.of(fit), [own.doubt for own in self._rival_styles]
            moves = [
                (own.data.space.system.values - values) * p**0.5 for own, p in self._rival_fits
            ]
            shifts = linear.shifts(draws) if draws else []
            shifts += linear.drawn(*self._draws) if self._draws else []
            if not (moves := moves + [own.values for own in shifts]):
                return fit.coefficients()
            own = fit.coefficients() or Coefficients(np.zeros((0, 0)), (), ())
            return replace(
                own,
                covariance=own.covariance + np.transpose(moves) @ moves,
                alternatives=(*own.alternatives, *(shift.means for shift in shifts)),
            )

        return fit.annotated(
            coefficients=coefficients,
            shortfall=fit.shortfall + shortfall if fit.shortfall else shortfall,
            relaxed=fit.relaxed and self.widened(fit.relaxed),
            remarks=(*fit.remarks, *self._remarks),
        )
