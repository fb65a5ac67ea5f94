"""The fit with its inputs' styles and errors settled, and the doubt that remains about them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from scipy.special import expit

from epgp import settings
from epgp.arrays import Array
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.diagnostics.residual_tests import has_pattern
from epgp.equations.inputs import Input
from epgp.inference.inputs import styles
from epgp.inference.inputs.cells import Cells, roughness
from epgp.inference.inputs.correcting import Correction
from epgp.inference.inputs.linearised import Linearised
from epgp.inference.misfit import averaged
from epgp.inference.ode.fields import SolvedFit
from epgp.problem.estimates import Coefficients
from epgp.problem.planning import with_inputs
from epgp.problem.problem import Problem
from epgp.problem.request import Request
from epgp.search.fit import Fit
from epgp.solutions.responses.drives import InputErrors, drives
from epgp.solvers.ridge import RidgeFit

# It takes a problem, and a fit to start from.
Solve = Callable[[Problem, Fit | None], Fit]

# The draws of the errors, and the most numbers in them all.
_DRAWS, _FEWEST_DRAWS, _DRAWN_NUMBERS = 32, 10, 6e6
# The nats that each kind of error must gain to count as learned.
_PRICE = 3.0
# A chance that is neglected, and a squared norm of the whitened readings that is.
_UNLIKELY, _SLIGHT = 0.01, 0.1


@dataclass(eq=False)
class SettledInputs:
    """The best `fit` to a `problem` so far. It has a `relaxed` one if a random source is needed."""

    problem: Problem
    fit: Fit
    request: Request
    solve: Solve
    rng: np.random.Generator
    relaxed: Fit | None = None
    _rival_styles: list[InputErrors] = field(default_factory=list)
    _rival_fits: list[tuple[Fit, float]] = field(default_factory=list)
    _draws: tuple[Cells, Array] | None = None
    _problems: list[Problem] = field(default_factory=list)
    _remarks: Sequence[str] = ()

    def settle(self) -> Fit:
        carried = self._carried()
        for name in self.problem.pde.inputs:
            if name in carried:
                self.fit, changes = styles.by_regression(self.fit, name, self._refitted)
                self._rival_styles += changes
            else:
                self.fit, rivals = styles.by_fits(self.fit, name, self._refitted)
                self._rival_fits += rivals
        self.problem = self._restated(self.fit.problem.pde.inputs)
        logs = [log for log in self.problem.pde.inputs.values() if log.name in carried]
        if logs := [log for log in logs if len(log.times) > 1]:
            self._correct(logs)
        return self.fit

    def _carried(self) -> set[str]:
        """The inputs whose errors have a known response, in a fit that is a regression."""
        space = self.fit.data.space
        found = drives(space.particular, space.system.frame)
        return {own.name for own in found if isinstance(self.fit.fits[0], RidgeFit)}

    def _restated(self, inputs: dict[str, Input]) -> Problem:
        if inputs == self.problem.pde.inputs:
            return self.problem
        if inputs not in (own.pde.inputs for own in self._problems):
            self._problems.append(with_inputs(self.problem, inputs, self.request))
        return next(own for own in self._problems if own.pde.inputs == inputs)

    def _refitted(self, log: Input, start: Fit) -> Fit:
        return self.solve(self._restated(start.problem.pde.inputs | {log.name: log}), start)

    def _correct(self, logs: Sequence[Input]) -> None:
        """Errors that are sure, or that the residuals show, are estimated. Switches between the
        samples that the readings do not refute are drawn from their prior."""
        fit, frame, axis = self.fit, self.fit.data.space.system.frame, self.problem.pde.input_axis
        linear, is_measured = self._on_every_reading(), self.problem.is_measured
        cells = Cells.of(logs, frame.centre[axis], frame.scale[axis], linear.data.points[:, axis])
        start, none = Correction.none(cells, linear), np.zeros((2, len(logs)), dtype=bool)
        is_sure = cells.shocks(start.sizes).any()
        is_suspect = is_measured and (
            fit.noise.error("drift") or has_pattern(fit.data.held, fit.residuals, fit.noise)
        )
        found = self._learned(start) if is_suspect and start.chain else None
        if found is None and is_sure and is_measured and start.chain:
            found = start.settled(none), none
        count = int(np.clip(_DRAWN_NUMBERS / cells.count / len(logs), _FEWEST_DRAWS, _DRAWS))
        best, is_learned = found or (start, none)
        chances = self._chances(best, linear) * ~is_learned[0]
        open_ones = cells.parts[0] * chances + cells.shocks(start.sizes) * (found is None)
        if found or open_ones.any():
            errors = cells.draws(open_ones, count, self.rng)
            errors += best.smoother.draws(count, self.rng) if found else 0
            self._draws = cells, errors / np.sqrt(count)
        if found:
            self._refit(best, is_learned)

    def _on_every_reading(self) -> Linearised:
        return Linearised.of(self.fit)

    def _learned(self, start: Correction) -> tuple[Correction, Array] | None:
        """With switches and white noise, less the kinds that do not pay their price, if that beats
        the fit's own errors."""
        cells, linear = start.cells, start.slopes
        white = [max(roughness(log), 1e-4 * np.var(log.values)) for log in cells.logs]
        is_learned = np.array(
            [cells.parts[0].any(axis=0), (start.sizes[1] == 0) & np.greater(white, 0)]
        )
        first = np.where(is_learned, np.vstack([np.ones(len(white)), white]), start.sizes)
        best = start.with_sizes(first).settled(is_learned)
        for place in sorted(zip(*np.nonzero(is_learned), strict=True), reverse=True):
            sizes = best.sizes.copy()
            sizes[place] = 0
            if (other := best.with_sizes(sizes)).loss < best.loss + _PRICE:
                best, is_learned[place] = other, False
        drift = self.fit.noise.error("drift")
        rival = linear.loss(linear.data.values) + (drift.price if drift else 0)
        is_better = best.loss + _PRICE * is_learned.sum() < rival + settings.MISFIT_PRICE * bool(
            drift
        )
        return (
            (best, is_learned)
            if is_better and (is_learned.any() or cells.shocks(best.sizes).any())
            else None
        )

    def _chances(self, best: Correction, linear: Linearised) -> Array:
        """For each log, that of switches at unknown times between its samples."""
        cells, found = best.cells, np.zeros(len(best.cells.logs))
        for place in np.flatnonzero(cells.parts[0].any(axis=0) & (best.sizes[0] == 0)):
            sizes = best.sizes.copy()
            sizes[0, place] = 1
            if self.problem.is_measured and best.chain:
                found[place] = expit(best.loss - best.with_sizes(sizes).loss - _PRICE)
            else:
                found[place] = 0.5
        return np.where(found > _UNLIKELY, found, 0)

    def _refit(self, best: Correction, is_learned: Array) -> None:
        """The ordinary fit, with the inputs corrected. A random source is no part of an input, so
        only the relaxed fit has it."""
        cells, start = best.cells, replace(self.fit, data=best.trial.data, fits=[best.trial.fit])

        def solved(errors: Array) -> Fit:
            return self.solve(replace(self.problem, corrections=cells.signals(errors)), start)

        whole, self._remarks = solved(best.errors), best.notes(is_learned)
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
            kept = best.errors * (cells.in_gaps | best.is_noise)
            self.fit, self.relaxed = solved(kept) if kept.any() else self.fit, whole

    def _unknown_effects(self, fit: Fit) -> Shortfall | None:
        """Where the response to an input is not known, a gap or its noise is taken to change the
        field from then on, by as large a share as it changes the input."""
        mean, axis, misses = fit.check.mean, fit.problem.pde.input_axis, []
        times, carried = mean.system.frame.positions(mean.sample)[:, axis], self._carried()
        for log in (own for own in fit.problem.pde.inputs.values() if own.name not in carried):
            first = log.times[log.gaps].min(initial=np.inf)
            shares = (times >= first) + log.noise / (np.std(log.values) + log.noise + 1e-300)
            if shares.any() and not (isinstance(fit, SolvedFit) and fit.has_input_errors):
                misses.append(Miss(mean.sample, shares * mean.amplitude, 0 * mean.frequencies))
        return Shortfall(tuple(misses), mean.frequencies, ()) if misses else None

    def widened(self, fit: Fit) -> Fit:
        """A later fit to the same inputs, with their doubt."""
        if not fit.problem.pde.inputs:
            return fit
        shortfall, values = self._unknown_effects(fit), fit.data.space.system.values
        for rival, chance in self._rival_fits:
            shortfall = averaged(fit, rival, chance) + shortfall

        @cache
        def coefficients() -> Coefficients | None:
            linear, draws = Linearised.of(fit), list(self._rival_styles)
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
