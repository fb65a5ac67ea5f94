"""An ODE as rows: each pass is linear in the changes of the solution that fits best."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from epgp.diagnostics.residual_tests import has_pattern, tested_groups
from epgp.inference.gauss_newton.starts import has_several_sensors
from epgp.inference.ode import fields
from epgp.inference.ode.boundary_values import solution
from epgp.inference.ode.continuation import Continued
from epgp.inference.ode.dynamics import Dynamics, Unsolved
from epgp.inference.ode.estimation import FINEST, Estimate, minima
from epgp.inference.ode.marching import Ensemble
from epgp.inference.ode.misfit import Forced
from epgp.inference.ode.path import Path
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.spread import Spread
from epgp.inference.ode.tangent import resolved
from epgp.inference.passes import History, Pass
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.problem.problem import Problem
from epgp.problem.readings import noise_groups, observe, scaled_system
from epgp.problem.request import Request
from epgp.progress import tick
from epgp.search.error_moves import with_errors
from epgp.search.fit import Fit
from epgp.settings import ERROR_PRICE

# A column that varies by less than this share of its size has its noise measured against that.
_LEVELLED = 0.01
# The path that shows the numerical error has so many times the tolerance, and starts off by this.
_ROUGHER, _NUDGE = 10.0, 1e-14


def _observations(problem: Problem) -> Observations:
    """Of the measurements alone."""
    blocks = [block.settled(problem.typical) for block in problem.measured]
    system = scaled_system(problem.pde, problem.typical, problem.box, blocks, problem.copies)
    groups = tuple(
        replace(own, scale=own.scale * own.variation / _LEVELLED, variation=_LEVELLED)
        if 1e-13 < own.variation < _LEVELLED
        else own
        for own in noise_groups(system, blocks)
    )
    return observe(system, blocks, groups)


def _with_sensor_errors(estimate: Estimate) -> tuple[Estimate, list[tuple[Path, float]]]:
    """With the offsets, gains and drift that were stated, or else that the evidence asks for.

    Where each column has one sensor, only the law shows its offset, which then costs as much
    as a drift. One that falls short of that is returned as a rival, with its log odds.
    """
    errors, noise = estimate.problem.problem.errors, replace(estimate.noise, shared=())
    if not errors.shared or not estimate.seen.has_series:
        return estimate, []
    plain, data = estimate.learned(noise), fields.near_readings(estimate).data
    problem = replace(data.problem, readings=data.problem.measured)
    data, (first, *rest) = replace(data, problem=problem, groups=noise.groups), errors.shared
    # A sensor with a drift or a gain has an offset too.
    choices = [(first, *own) for n in range(len(rest) + 1) for own in combinations(rest, n)]
    fits = [] if errors.stated else [plain]
    for kinds in choices[-1:] if errors.stated else choices:
        start = min(fits, key=lambda fit: fit.loss, default=plain).model
        start = start if {own.kind for own in start.noise.shared} <= set(kinds) else plain.model
        fits.append(estimate.learned(with_errors(start, data, kinds).noise))
    if (best := min(fits, key=lambda fit: fit.loss)) is plain:
        return estimate, []
    found = replace(estimate, noise=best.model.noise).settled()
    if errors.stated or len(found.noise.shared) > 1 or has_several_sensors(data):
        return found, []
    dearer = tuple(replace(own, price=ERROR_PRICE) for own in found.noise.shared)
    found = replace(found, noise=replace(found.noise, shared=dearer))
    odds = plain.loss - found.learned(found.noise).loss
    return (found, []) if odds > 0 else (estimate, [(found.path, odds)])


def _is_doubted(estimate: Estimate) -> bool:
    """Whether the residuals give a reason to try a random source."""
    seen, misses, noise = estimate.seen, estimate.residuals, estimate.noise
    if not (groups := [rows for _, rows in tested_groups(seen, misses)]):
        return False
    is_large = np.mean((misses**2 / seen.errors(noise).diagonal)[np.concatenate(groups)]) > 2
    return bool(is_large or noise.error("drift") or has_pattern(seen, misses, noise))


class Paths:
    """The rows of an ODE and of its conditions. `Unsolved` is raised if no path is found."""

    def __init__(self, problem: Problem, request: Request, rng: np.random.Generator) -> None:
        pde, region, (low, high) = problem.pde, problem.enclosure.region, problem.box[:, 0]
        if len(pde.variables) > 1 or pde.layering or not high > low:
            raise Unsolved
        self._dynamics, self._wanted, self._rng = (
            Dynamics.of(pde, problem.copies),
            request.tolerance,
            rng,
        )
        with np.errstate(all="ignore"):
            is_determined = self._dynamics.is_determined(low, high)
        if not (is_determined and region.contains(np.linspace(low, high, 200)[1:-1, None]).all()):
            raise Unsolved
        if self._dynamics.has_moving_jump and problem.is_measured:
            raise Unsolved
        self._minima: list[Estimate] = []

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
        tolerance = min((self._wanted or 10 * FINEST) / 10, 1e-5)
        coarse = solution(problem, tolerance)
        fine = resolved(problem, coarse.split(2), np.asarray, tolerance, 10)
        continued = Continued.of(problem, Ensemble.of(fine), tolerance)
        continued.refuse_blow_up()
        nudges = 1 + _NUDGE * np.random.default_rng(0).standard_normal(coarse.numbers.shape)
        start = Ensemble.of(replace(coarse, numbers=coarse.numbers * nudges))
        return fields.unmeasured_fit(
            continued, Continued.of(problem, start, _ROUGHER * tolerance).path
        )

    def _measured(self, problem: PathProblem) -> Fit:
        """After other outliers or gains, the minima descend from where they were."""
        seen, found = _observations(problem.problem), []
        for old in self._minima[:1]:
            if np.array_equal(problem.hull, old.problem.hull) and len(old.seen.groups) == len(
                seen.groups
            ):
                try:
                    noise = Noise(seen.groups, old.noise.theta)
                    found = [
                        Estimate(problem, seen, own.path, noise, self._wanted).settled()
                        for own in self._minima[:3]
                    ]
                except Unsolved:
                    found = []
        self._minima = sorted(found, key=lambda own: round(own.loss, 1)) or minima(
            problem, seen, self._wanted, self._rng
        )
        self._best, self._rivals = _with_sensor_errors(self._minima[0])
        return fields.near_readings(self._best)

    def _spread(self, estimate: Estimate, is_far: bool) -> Spread:
        """The rivals are compared under the noise's model of the best."""
        others = self._minima[1:]
        if estimate.noise.shared:
            others = [replace(own, noise=own.learned(estimate.noise).model.noise) for own in others]
        rivals = [(own.path, estimate.loss - own.loss) for own in others]
        return Spread(estimate, rivals + self._rivals, is_far)

    def _with_misfit(self, estimate: Estimate, fit: Fit) -> Fit | None:
        """The fit with a `relaxed` one, if a random source beats the best errors of the sensors.
        With one sensor for each column, a drift and a misfit are the same thing."""
        tick("Testing the law")
        noise, rival = estimate.noise, estimate.learned(estimate.noise).loss
        if not fit.problem.errors.stated and (drift := noise.error("drift")):
            noise = (
                noise.without(drift) if has_several_sensors(fit.data) else replace(noise, shared=())
            )
            estimate = replace(estimate, noise=estimate.learned(noise).model.noise).settled()
            rival = (
                rival if has_several_sensors(fit.data) else estimate.learned(estimate.noise).loss
            )
        spread = self._spread(estimate, is_far=False)
        if (
            spread.continued.losses
            or (forced := Forced(estimate, spread.continued.path)).fit.loss >= rival
        ):
            return None
        strict = fields.measured_fit(spread)
        return replace(strict, relaxed=fields.forced_fit(forced, strict))

    def finished(self, fit: Fit) -> Fit:
        if not fit.problem.is_measured:
            return fit
        with np.errstate(all="ignore"):
            try:
                loose = _is_doubted(self._best) and self._with_misfit(self._best, fit)
            except Unsolved:
                loose = None
            return loose or fields.measured_fit(self._spread(self._best, is_far=True))
