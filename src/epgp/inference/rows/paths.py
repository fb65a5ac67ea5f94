"""An ODE as rows: each pass is linear in the changes of the solution that fits best."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from epgp.inference.gauss_newton.starts import has_several_sensors
from epgp.inference.ode import fields
from epgp.inference.ode.boundary_values import solution
from epgp.inference.ode.continuation import Continued
from epgp.inference.ode.disturbances import disturbed, input_errors, is_disturbable
from epgp.inference.ode.disturbed import Disturbed
from epgp.inference.ode.disturbed_search import plainly_inexact, with_input_errors, without_misfit
from epgp.inference.ode.dynamics import Dynamics, Unsolved
from epgp.inference.ode.estimation import FINEST, PathEstimate
from epgp.inference.ode.marching import Ensemble
from epgp.inference.ode.minima import PathSearch, minima
from epgp.inference.ode.misfit import Forced
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.sensors import GROSS, with_sensor_errors
from epgp.inference.ode.spread import Spread
from epgp.inference.ode.tangent import resolved
from epgp.inference.passes import History, Pass
from epgp.precision import CANCELLED, NEGLIGIBLE
from epgp.problem.problem import Problem
from epgp.problem.request import Request
from epgp.progress import tick
from epgp.search.fit import Fit
from epgp.settings import STARTS, USUAL_POINTS, USUAL_STEPS

# The path that shows the numerical error has so many times the tolerance, and starts off by this.
_ROUGHER, _NUDGE = 10.0, CANCELLED
# How many minima are followed to other readings; and the width of a jump that a solution slides
# along, as a share of its trigger's range.
_CARRIED, _SLIDING = STARTS, NEGLIGIBLE
# A gross offset of so many times the drift is the sensor's own, even if the drift is a misfit.
_BESIDE_DRIFT = 5.0


def _disturbed_fit(found: Disturbed) -> Fit:
    """The fit of a disturbed path. With a random source it is the `relaxed` fit."""
    fit = fields.disturbed_fit(found, found.path)
    if not found.sources:
        return fit
    strict = fields.disturbed_fit(without_misfit(found), found.path)
    assert isinstance(strict, fields.SolvedFit)
    return replace(strict, relaxed=fit, disturbed=found)


def _may_hide_a_source(best: PathEstimate) -> bool:
    """Whether a driven fit leaves much unexplained. At sparse readings, that looks like noise."""
    return (
        bool(best.problem.dynamics.inputs) and best.misfit > GROSS and is_disturbable(best.problem)
    )


class Paths:
    """The rows of an ODE and of its conditions. `Unsolved` is raised if no path is found."""

    def __init__(
        self, problem: Problem, request: Request, rng: np.random.Generator, start: Fit | None
    ) -> None:
        pde, region, (low, high) = problem.pde, problem.enclosure.region, problem.box[:, 0]
        if len(pde.variables) > 1 or pde.layering or not high > low:
            raise Unsolved
        self._dynamics = Dynamics.of(pde, problem.copies)
        self._wanted, self._rng = request.tolerance, rng
        with np.errstate(all="ignore"):
            is_determined = self._dynamics.is_determined(low, high)
        if not (
            is_determined
            and region.contains(np.linspace(low, high, USUAL_POINTS)[1:-1, None]).all()
        ):
            raise Unsolved
        self._minima = start.minima if isinstance(start, fields.SolvedFit) else []
        self._disturbed = start.disturbed if isinstance(start, fields.SolvedFit) else None

    def refined(self, history: History) -> Pass | None:
        return None if history.count else self.restarted(history.problem, history)

    def restarted(self, problem: Problem, history: History) -> Pass:
        """The pass for these measurements."""
        with np.errstate(all="ignore"):
            own = PathProblem(problem, self._dynamics)
            fit = self._measured(own) if problem.is_measured else self._unmeasured(own)
        return Pass(fit.problem, fit=fit)

    def _unmeasured(self, problem: PathProblem) -> Fit:
        if not len(problem.anchors):
            raise Unsolved
        errors = input_errors(problem)
        problem = replace(problem, dynamics=disturbed(problem.dynamics, errors))
        tolerance = min((self._wanted or 10 * FINEST) / 10, 1e-5)
        coarse = solution(problem, tolerance)
        fine = resolved(problem, coarse.split(2), np.asarray, tolerance, USUAL_STEPS)
        continued = Continued.of(problem, Ensemble.of(fine), tolerance)
        continued.refuse_blow_up()
        nudges = 1 + _NUDGE * np.random.default_rng(0).standard_normal(coarse.numbers.shape)
        rough = problem, replace(coarse, numbers=coarse.numbers * nudges)
        if continued.losses and problem.dynamics.triggers:  # It may slide along a jump.
            smooth, fine = problem.smoothed(fine, _SLIDING, continued.inner)
            rough = problem.smoothed(rough[1], _ROUGHER * _SLIDING, continued.inner)
            continued = Continued.of(smooth, Ensemble.of(fine), tolerance)
        rougher = Continued.of(rough[0], Ensemble.of(rough[1]), _ROUGHER * tolerance)
        return fields.unmeasured_fit(continued, rougher.path, errors)

    def _measured(self, problem: PathProblem) -> Fit:
        search, start = PathSearch(problem, self._wanted), self._disturbed
        if errors := input_errors(problem):
            self._disturbed = with_input_errors(search, errors, start, self._rng)
        elif start or not self._minima:
            self._disturbed = plainly_inexact(search, start)
        if self._disturbed:
            return fields.disturbed_near_readings(self._disturbed)
        earlier = [own.path for own in self._minima[:_CARRIED]]
        self._minima = minima(search, self._rng, earlier)
        self._best, self._rivals = with_sensor_errors(self._minima[0])
        return fields.near_readings(self._best)

    def _spread(self, estimate: PathEstimate, is_far: bool) -> Spread:
        """The uncertainty of an estimate, with the other minima as rivals under its model of the
        noise."""
        others = self._minima[1:]
        if estimate.noise.shared:
            others = [replace(own, noise=own.learned(estimate.noise).model.noise) for own in others]
        rivals = [(own.path, estimate.loss - own.loss) for own in others]
        return Spread(estimate, rivals + self._rivals, is_far)

    def _with_misfit(self, estimate: PathEstimate, fit: Fit) -> Fit | None:
        """The fit with a `relaxed` one, if a random source beats the best errors of the sensors.
        With one sensor for each column, a drift and a misfit are the same thing."""
        tick("Testing the law")
        noise, rival = estimate.noise, -estimate.evidence
        if not fit.problem.errors.stated and (drift := noise.error("drift")):
            has_several = has_several_sensors(fit.data)
            is_large = (noise.sizes("offset") > _BESIDE_DRIFT * noise.sizes("drift")).any()
            is_kept = has_several or (is_large and self._minima[0].misfit > GROSS)
            noise = noise.without(drift) if is_kept else replace(noise, shared=())
            estimate = replace(estimate, noise=estimate.learned(noise).model.noise).settled()
            rival = rival if has_several else -estimate.evidence
        spread = self._spread(estimate, is_far=False)
        if spread.continued.losses:
            return None
        forced = Forced(estimate, spread.continued.path)
        if is_disturbable(estimate.problem) and not estimate.noise.error("drift"):
            with suppress(Unsolved):
                rough = Disturbed(estimate.problem, estimate.seen, estimate.path, estimate.noise)
                if (rough := rough.with_sources().settled()).loss < min(forced.fit.loss, rival):
                    if self._dynamics.inputs:
                        return _disturbed_fit(rough)
                    loose = fields.disturbed_fit(rough, estimate.path)
                    return replace(fields.measured_fit(spread), relaxed=loose)
        if forced.fit.loss >= rival:
            return None
        strict = fields.measured_fit(spread)
        return replace(strict, relaxed=fields.forced_fit(forced, strict))

    def finished(self, fit: Fit) -> Fit:
        if not fit.problem.is_measured:
            return fit
        loose = None
        with np.errstate(all="ignore"):
            if self._disturbed:
                return _disturbed_fit(self._disturbed)
            with suppress(Unsolved):
                if self._best.has_pattern or _may_hide_a_source(self._best):
                    loose = self._with_misfit(self._best, fit)
            fit = loose or fields.measured_fit(self._spread(self._best, is_far=True))
        assert isinstance(fit, fields.SolvedFit)
        return replace(fit, minima=self._minima)
