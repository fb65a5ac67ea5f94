"""Inexact equations as rows: each pass is a Gauss–Newton step, and the tolerance falls tenfold
whenever the residual at fresh points meets it. Where it does not, the features grow."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from epgp.diagnostics.exactness.check import CONVERGED
from epgp.inference.gauss_newton import hyperparameters, uncertainty
from epgp.inference.gauss_newton.collocation import State, collocations, singular_corners
from epgp.inference.gauss_newton.poles import DensePoles
from epgp.inference.gauss_newton.residuals import StepCheck
from epgp.inference.gauss_newton.starts import first_iterate, has_several_sensors
from epgp.inference.gauss_newton.step import GaussNewtonStep, Linearisation
from epgp.inference.passes import History, Pass
from epgp.model.model import Model
from epgp.model.noise import Noise, NoiseGroup
from epgp.model.poles import PoleTerm
from epgp.model.spectrum import SpectrumTerm
from epgp.problem.linearising import NewtonStep
from epgp.problem.problem import Problem
from epgp.problem.request import Request
from epgp.progress import tick
from epgp.search.error_moves import with_errors
from epgp.search.fit import Fit
from epgp.search.moves import Stage
from epgp.search.spectrum_moves import (
    dense_model,
    dense_poles_of,
    features_needed,
    has_narrow_band,
    redrawn,
)
from epgp.settings import (
    COLLOCATION_FLOPS,
    COLLOCATION_GOALS,
    FULL,
    GROWTH,
    GROWTH_FEATURES,
    SOME_STEPS,
    WIDENING,
)
from epgp.solutions.space import Space
from epgp.solvers.data import Data

log = logging.getLogger(__name__)

# Beside poles the field is not analytic, and what the waves lack would hide between fewer points.
_POINTS_PER_FEATURE, _POINTS_BESIDE_POLES = 0.75, 1.5
# What a linearisation leaves out is smooth, and so weighs more than an independent error.
# Beyond the second number a linearisation is not valid, and its weight falls fast.
_SMOOTHNESS, _VALID = 2.0, 0.01
# The tolerance falls no further while the equations still spread through the region.
_MARCHING_TOLERANCE = 2e-3
# The operations that a step takes whatever its size.
_OVERHEAD = 2e9
# So many first steps linearise the conditions warily, since they start far from the solution.
_WARY_STEPS = 3
# The equations' relative error in the first step, which lets the readings lead.
_FIRST_TOLERANCE = 0.1
# Poles are refined once the conditions are missed by this share of the tolerance.
_LAGGING = 0.3
# A noise that rises by this factor in a step has not settled.
_RISE = 1.2


def _cost(features: float, rows: float) -> float:
    small, large = sorted((features, rows))
    return _OVERHEAD + 3 * small**2 * (large + small)


def _point_counts(model: Model, space: Space) -> list[int]:
    """Collocation points in each layer: a share of its waves for each free function."""
    waves = dict.fromkeys(space.charts, 0)
    share = _POINTS_BESIDE_POLES if model.terms_of(PoleTerm) else _POINTS_PER_FEATURE
    for term in model.terms_of(SpectrumTerm):
        waves[space.charts[term.spectrum.chart]] += term.size
    return [
        int(share * sum(waves[chart] for chart in part.charts) / functions) + 5
        for part in space.parts
        for functions in [max(chart.variety.count for chart in part.charts)]
    ]


def _goal(check: StepCheck) -> float:
    """The residual at which to stop. The equations need not hold far better than the data are
    known, though an error in them adds up over the radians of the field."""
    sizes, goals = np.transpose(COLLOCATION_GOALS)
    least = float(np.exp(np.interp(check.size, sizes, np.log(goals))))
    if check.fit.problem.layout:
        # Beside poles the error falls only as a power of the size, so fewer digits must do.
        share = 1 / 3 if singular_corners(check.fit.problem.enclosure.region) else 1 / 2
        least = min(least**share, CONVERGED / 3)
    if not len(noise := check.fit.relative_noise()):
        return least
    share = (0.003 if check.size < sizes[0] else 0.1) / (1 + check.variation.frequencies.max())
    return float(np.clip(share * np.median(noise), least, CONVERGED / 3))


class Laws:
    """The rows of the inexact equations, and of the conditions, which are sampled to match."""

    def __init__(self, problem: Problem, request: Request, rng: np.random.Generator) -> None:
        region = replace(problem.enclosure.region, grading=None)
        self._enclosure = replace(problem.enclosure, region=region)
        self._wanted, self._rng = request.tolerance, rng
        self._passes: Iterator[Pass] | None = None
        self._checks: list[StepCheck] = []
        self._looser: StepCheck | None = None
        self._poles: DensePoles | None = None
        self._spent = 0.0

    def refined(self, history: History) -> Pass | None:
        self._passes = self._passes or self._planned(history)
        return next(self._passes, None)

    def restarted(self, problem: Problem, history: History) -> Pass:
        """The first pass for other measurements."""
        history.problem, self._checks, self._spent = problem, [], 0.0
        self._passes = self._planned(history)
        return next(self._passes)

    def _planned(self, history: History) -> Iterator[Pass]:
        problem = replace(history.problem, enclosure=self._enclosure, layout=None)
        self._poles = DensePoles.of(problem)
        yield from self._steps(history, problem, *self._start(self._graded(problem)))
        last, self._looser = self._checks[-1], uncertainty.looser_step(self._checks)
        data, errors = last.fit.data, problem.errors
        # With one sensor for each column, its drift and the law's misfit are the same thing.
        is_explained = self._looser and not has_several_sensors(data) and not errors.stated
        if is_explained or not errors.shared or not data.held.has_series:
            return
        noise = hyperparameters.sensor_errors(last.step, self._rng)
        kinds, before = ({error.kind for error in own.shared} for own in (noise, last.fit.noise))
        if kinds != before:
            model = replace(hyperparameters.learned(last.step), noise=noise)
            yield from self._steps(history, problem, last.step.end, model, last.tolerance)
            # A drift may as well be the law's misfit, but offsets are the sensors' own.
            if kinds == {"offset"}:
                self._looser = None

    def _graded(self, problem: Problem) -> Problem:
        return self._poles.graded(problem) if self._poles else problem

    def _start(self, problem: Problem) -> tuple[State, Model, float]:
        problem = problem.with_conditions(100 * len(problem.pde.variables), problem.typical)
        (iterate, fit), tolerance = first_iterate(problem, self._rng), _FIRST_TOLERANCE
        data, system = Data(problem, iterate.space), iterate.space.system
        stage, groups = Stage(fit, data, FULL, self._rng), data.held.groups
        least = 40 * system.dimension**2 * system.unknowns * len(iterate.space.parts)
        size = int(np.clip(1.2 * features_needed(stage), min(least, 900), 1500))
        model = hyperparameters.with_spectra(fit.model, hyperparameters.analytic)
        if data.held.values.any():
            model = redrawn(stage, size, WIDENING, learned=model)
        else:  # Zeros say nothing about the spectrum.
            model = dense_model(data, self._rng, features=min(least, 900))
            model = hyperparameters.with_spectra(model, hyperparameters.analytic)
        noise = Noise(groups, model.noise.theta)
        if shared := model.noise.shared:
            # At their prices, so that the evidence may drop them in the end.
            priced = with_errors(replace(model, noise=noise), data, [own.kind for own in shared])
            noise = priced.noise.with_parameters(model.noise.parameters)
        texts = dict.fromkeys(equation.text for equation in problem.pde.inexact)
        noise = noise.including([NoiseGroup(text, "exact", "known", 1.0, 1.0) for text in texts])
        if self._poles and not problem.is_measured:
            # Conditions alone leave the inside so open that no linearisation would count. In a
            # steady problem there is nowhere to march from, so the first step is a plain one.
            iterate, tolerance = replace(iterate, draws=iterate.draws[:, :0]), tolerance / 10
        return iterate, replace(model, noise=noise), tolerance

    def _pass(self, problem: Problem, iterate: State, model: Model, tolerance: float) -> Pass:
        """The next Gauss–Newton step, by statistical linearisation.

        The laws' errors include what linearising leaves out of draws from the last posterior. So
        the laws take hold near the readings first, and march outwards.
        """
        system, counts = iterate.space.system, _point_counts(model, iterate.space)
        constraints = sum(len(boundary.constraints) for boundary in problem.enclosure.soft)
        on_faces = 2 * max(counts) ** (1 - 1 / system.dimension) * constraints
        if self._checks:  # Nonlinear conditions take their Newton steps alongside.
            about = NewtonStep(self._checks[-1].mean.read, len(self._checks) < _WARY_STEPS)
            problem = replace(problem, about=about)
        problem = problem.with_conditions(int(on_faces), iterate.values)
        laws = iterate.linearised(collocations(problem.enclosure, system, counts, 0.5))
        left_out = (
            _SMOOTHNESS * law.curvature * (1 + (law.curvature / _VALID) ** 2) for law in laws
        )
        deviations = [np.hypot(tolerance, own) for own in left_out]
        linear = Linearisation(problem, iterate, laws, deviations, tolerance, model)
        self._spent += _cost(len(model.scales), linear.data.held.size)
        step = partial(GaussNewtonStep, linear)
        return Pass(linear.data.problem, linear.data, linear.model(model.noise), conditioned=step)

    def _resized(self, check: StepCheck, model: Model) -> Model:
        """The model on fresh nodes, as many as the determined weights ask for and the budget
        allows."""
        size = check.size - (poles := sum(term.size for term in model.terms_of(PoleTerm)))
        stage = Stage(check.step, check.fit.data, FULL, self._rng)
        wanted = max(1.2 * features_needed(stage), 0 if check.is_resolved else 1.4 * size)
        wanted = min(wanted, (GROWTH if poles else 2) * size, GROWTH_FEATURES)
        is_narrow = has_narrow_band(stage)
        rows, left = check.fit.data.held.size / check.size, COLLOCATION_FLOPS - self._spent
        while wanted > size and 4 * _cost(wanted + poles, rows * (wanted + poles)) > left:
            wanted /= 1.1
        if wanted < 1.15 * size and not is_narrow:
            return model
        reach = WIDENING if is_narrow or poles else GROWTH
        model = redrawn(stage, int(max(wanted, size)), reach, learned=model)
        space = check.step.end.space
        if check.residual > CONVERGED or not space.is_unbounded or poles:
            return model
        lean = hyperparameters.lean(check.variation)
        return hyperparameters.with_spectra(model, lambda term: term.leaning(space, lean))

    def _steps(
        self, history: History, plain: Problem, iterate: State, model: Model, tolerance: float
    ) -> Iterator[Pass]:
        problem = self._graded(plain)
        repeats, last, tightest = 0, None, np.inf
        while True:
            tick("Solving the equations")
            yield self._pass(problem, iterate, model, tolerance)
            self._checks.append(check := StepCheck(history.last))
            log.debug("%d features, tolerance %.0e: %.1e", check.size, tolerance, check.residual)
            if self._spent > COLLOCATION_FLOPS:
                return
            step, goal = check.step, self._wanted or _goal(check)
            # The goal moves a little with each step, which is no reason for another.
            goal = tolerance if not self._wanted and goal < tolerance < 2 * goal else goal
            iterate, model = step.end, hyperparameters.learned(step)
            # The equations march while they take hold in more of the region with each step.
            is_marching = last is not None and check.looseness < tightest - 0.03
            tightest = min(check.looseness, tightest) if last else check.looseness
            is_stuck = check.is_stuck_after(last)
            repeats, last = 0 if is_marching else repeats + 1, check
            if not step.has_converged and repeats < (SOME_STEPS if check.is_resolved else 2):
                continue
            is_rising = np.any(model.noise.factors > _RISE * step.model.noise.factors)
            is_still = repeats > (check.looseness > 0.1) and not is_rising
            if check.is_resolved and is_still and (check.residual < goal or tolerance <= goal):
                return
            may_march = is_marching or (check.looseness > 1 and repeats < 2)
            may_fall = tolerance > max(goal, _MARCHING_TOLERANCE * may_march)
            is_ahead = check.residual < tolerance / 10 and check.fit.problem.is_measured
            resized = model if (is_stuck or is_ahead) and may_fall else self._resized(check, model)
            if (check.is_resolved or is_stuck) and may_fall:
                tolerance, repeats, last = max(tolerance / 10, goal), 0, None
            elif resized is model and repeats > (2 if step.has_converged else SOME_STEPS):
                return
            if self._poles and problem.layout and check.of_conditions > _LAGGING * tolerance:
                self._poles = self._poles.finer()
                poles = dense_poles_of(Data(problem := self._graded(plain), iterate.space), 1.0)
                resized = resized.without(*resized.terms_of(PoleTerm)).plus(*poles)
            model = resized

    def finished(self, fit: Fit) -> Fit:
        check, wanted = self._checks[-1], self._wanted
        fit = uncertainty.with_covariance(check)
        failure = uncertainty.failure(self._checks, wanted)
        more = uncertainty.amplification(self._checks, fit, wanted)
        relaxed = self._looser and uncertainty.with_covariance(self._looser, is_relaxed=True)
        return fit.annotated(shortfall=failure + more if failure else more, relaxed=relaxed)
