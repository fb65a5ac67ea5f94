"""Nonlinear conditions as rows: Newton's method, with one pass of the same model for each step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.diagnostics.exactness.check import PRECISE
from epgp.diagnostics.exactness.measuring import root_mean_square
from epgp.inference.passes import History, Pass
from epgp.precision import ROUNDING, SLIGHT
from epgp.problem.linearising import NewtonStep
from epgp.problem.problem import Problem
from epgp.progress import tick
from epgp.search.fit import Fit
from epgp.settings import FEW_STEPS, GROWTH, STALLED, STARTS
from epgp.solvers.data import Data

# The steps that may follow each other pass, and how many more a whole fit has to spare.
_OWN_STEPS, _SPARE_STEPS = FEW_STEPS, 40
# Relative errors of a linearisation: one that still shapes the fit, and one at which the
# coefficients are searched for again.
_ROUGH, _ASTRAY = 1e-2, 0.1


def _errors(fit: Fit) -> tuple[float, Array]:
    """Relative to the field: the residual of the linearised conditions, and each row's
    linearisation error, scaled so that its norm is a root mean square."""
    mean, missed, errors = fit.check.mean, [0.0], []
    for block in fit.problem.conditions:
        both = [block.settled(mean.system.values)] * 2
        if block.tangent is not None:
            tangent = replace(block.tangent, jets=mean.read(block.operator, block.positions))
            both[1] = block.linearised(tangent, mean.system.values)
        weights = 1.0 if block.weights is None else block.weights / block.weights.max()
        linear, true = (own.errors for own in mean.residuals(both, weights))
        missed.append(root_mean_square(linear))
        errors.append((true - linear) / np.sqrt(len(true)))
    return max(missed) / mean.amplitude, np.concatenate(errors) / mean.amplitude


class Tangents:
    """Damped Newton steps on the conditions, after any other pass, until the linearisation error is
    below the residual. A step that gains nothing is halved if the errors change sign."""

    def __init__(self) -> None:
        self._origin: Pass | None = None  # the last pass that was no Newton step
        self._step: Pass | None = None
        self._errors: list[Array] = []  # of the linearisations since the origin
        self._is_wary, self._length, self._spare = True, 1.0, _SPARE_STEPS
        self._searches = STARTS  # global ones, for learned coefficients

    def _stepped(self, fit: Fit) -> Problem:
        step = NewtonStep(fit.check.mean.read, self._is_wary, self._length)
        rows = (step.stepped(own, fit.data.space.system.values) for own in fit.problem.readings)
        return replace(fit.problem, readings=tuple(rows), about=replace(step, length=1.0))

    def refined(self, history: History) -> Pass | None:
        if not history.count or not history.problem.enclosure.region.is_nonlinear:
            return None
        tick("Linearising the conditions")
        if history.step is not self._step or self._origin is None:
            self._origin, self._errors, self._length = history.step, [], 1.0
        fit, origin = history.last, self._origin
        missed, errors = _errors(fit)
        self._errors.append(errors)
        sizes = [np.inf, *(float(np.linalg.norm(own)) for own in self._errors)]
        before, error = sizes[-2:]
        goal = max(ROUNDING, SLIGHT * min(fit.relative_noise(), default=0.0))
        # A mean that misses its rows by much is no guide to a better linearisation.
        floor = missed * (10 if missed > _ROUGH else 0.3)
        if error < max(goal, floor, 0.1 * fit.check.worst) or before / 2 < error < PRECISE:
            # A search among measurements and wrong conditions has chosen the wrong model.
            was_wrong = origin.problem.about is None and sizes[1] > max(_ROUGH, 10 * error)
            if was_wrong and fit.problem.is_measured:
                return replace(origin, problem=self._stepped(fit), is_finer=False)
            return None
        if fit.basin and self._step is None and self._searches and error > _ASTRAY:
            # Coefficients that made up for a poor linearisation may lie in another basin.
            fresh, self._searches = replace(fit, basin=None), self._searches - 1
            return replace(origin, problem=self._stepped(fit), start=fresh, is_finer=False)
        self._spare -= len(self._errors) > _OWN_STEPS
        if len(self._errors) > _OWN_STEPS and self._spare < 0:
            return None
        if error < STALLED * before:
            self._length = min(GROWTH * self._length, 1.0)
        elif np.vdot(*self._errors[-2:]).real < 0:
            self._length /= 2
        elif len(self._errors) > 2:
            self._is_wary = False
        data = Data.at(problem := self._stepped(fit), fit.data.space.system.values, fit.data.stream)
        self._step = replace(
            origin,
            problem=problem,
            data=data,
            model=replace(
                fit.model.on(data.space), noise=replace(fit.noise, groups=data.held.groups)
            ),
            steps=origin.steps if origin.model else FEW_STEPS,
            start=fit,
            # Near the solution, a step must replace the fit that it corrects.
            is_finer=history.best is not fit or error > _ASTRAY,
        )
        return self._step

    def finished(self, fit: Fit) -> Fit:
        return fit
