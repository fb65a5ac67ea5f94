"""Adaptive refinement for conditions alone.

There is little for the evidence to learn, so the model starts small, and grows until the residual
at fresh points meets the tolerance.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from epgp.diagnostics.exactness.check import CONVERGED, PRECISE, ExactnessCheck
from epgp.inference.passes import History, Pass
from epgp.model.finite import trends
from epgp.model.model import Model
from epgp.model.noise import LOG_FLOOR, NOISE_FLOOR, Noise
from epgp.model.terms import Term
from epgp.precision import ROUNDING, TINY
from epgp.problem.problem import Problem
from epgp.problem.request import Request
from epgp.problem.surroundings import Around, surroundings, with_poles
from epgp.progress import tick
from epgp.region.grading import Corner
from epgp.search.fit import Fit
from epgp.search.moves import Stage
from epgp.search.spectrum_moves import dense_model, dense_poles_of, has_narrow_band, redrawn
from epgp.settings import (
    CONDITION_ROWS,
    FEW_STEPS,
    FULL,
    GROWTH,
    GROWTH_FEATURES,
    OVERSAMPLING,
    SOME_STEPS,
    TOLERANCE_OF_CONDITIONS,
    WIDENING,
)
from epgp.solutions.poles.families import families, obstacle
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.conditions.errors import is_determined
from epgp.uncertainty.prior.widening import widened

log = logging.getLogger(__name__)

_NO_VALUES = np.zeros(0)
# The features for each unknown in the first pass, and the finest level of poles.
_FIRST_FEATURES, _MOST_REFINEMENTS = 50, 14
# A corner gets more poles while it has this share of the largest residual.
_CULPRIT = 0.03
# A tip, or a corner whose exponent is below the first number, gets more poles only for the second
# share of the largest residual, within the third share of its size.
_STRONG, _SOLE_CULPRIT, _CLOSE = 0.45, 0.5, 0.03
# Features that cost little, and a residual over the tolerance that takes more than one refinement.
_CHEAP, _FAR = 500, 1e4
# The relative error of conditions that leave the field open; and the most that the learned error of
# others counts for, over their measured residual.
_LOOSE, _NOISE_OVER_RESIDUAL = 1e-2, 100.0
# Two passes must lower the residual by the first factor to be any progress, and by the second to be
# a quick one.
_SOME_GAIN, _QUICK_GAIN = 1.5, 10.0
# The share of a corner's reach within which a residual may be its own.
_NEAR = 0.3


def _refined_corners(
    fit: Fit, around: Around, corners: tuple[Corner, ...], steps: int
) -> tuple[Corner, ...]:
    """The corners, with more poles at those near which much of the largest residual lies."""
    found = fit.check.conditions.values()
    if not corners or not found:
        return corners
    positions = fit.data.space.system.frame.positions(np.vstack([own.points for own in found]))
    errors = np.abs(np.concatenate([own.errors for own in found]))
    apart = np.array([positions - corner.position for corner in corners])
    # Layers that share a corner each measure it in their own coordinates.
    gaps = np.linalg.norm(apart @ around.metric.T, axis=2).T
    distances = np.linalg.norm(apart @ np.array([c.metric.T for c in corners]), axis=2).T
    is_near = (gaps <= 1.001 * gaps.min(axis=1, keepdims=True)) & (
        distances < [_NEAR * c.reach for c in corners]
    )
    # Where the exponents are known, poles could only mimic solutions of infinite energy, unless the
    # residual shows that something else is singular there.
    is_known = np.array([c.is_tip or min(c.rises, default=1) < _STRONG for c in corners])
    is_near &= distances < np.where(is_known, [_CLOSE * c.size for c in corners], np.inf)
    worst = (errors[:, None] * is_near).max(axis=0)
    is_due = worst > np.where(is_known, _SOLE_CULPRIT, _CULPRIT) * errors.max()
    return tuple(c.finer(steps) if own else c for c, own in zip(corners, is_due, strict=True))


def exact_model(terms: Sequence[Term], data: Data) -> Model:
    """A model with no noise but rounding."""
    groups = data.held.groups
    return Model(tuple(terms), Noise(groups, np.full(len(groups), LOG_FLOOR - 4)))


def _is_steady(space: Space) -> bool:
    return families(space.system)[0].time is None


def pole_pass(
    problem: Problem, space: Space, around: Around, refinement: int, corners: tuple[Corner, ...]
) -> Pass | None:
    """A pass with poles of fixed variances, which is one solve. None if there are no poles, or too
    many."""
    graded = with_poles(problem, around, refinement, corners, everywhere=True)
    poles = dense_poles_of(Data(graded, space), 1.0)
    if not poles or (size := sum(own.size for own in poles)) > GROWTH_FEATURES:
        return None
    region, is_steady = problem.enclosure.region, _is_steady(space)
    is_offset = region.start is not None and not region.starts_at_rest
    smooth = trends(space, 1.0, 2 * is_steady) if is_steady or is_offset else []
    graded = graded.with_conditions(0, space.system.values, int(OVERSAMPLING * size))
    return Pass(graded, data := Data(graded, space), exact_model((*smooth, *poles), data))


def by_poles(
    problem: Problem, around: Around, tolerance: float, history: History
) -> Iterator[Pass]:
    """Passes with ever more poles round the region, from any that the problem has."""
    is_steady = _is_steady(space := Data.at(problem, problem.typical).space)
    # With one course in time, conditions that leave the rest open would seem to fix the field.
    corners, refinement = around.corners, 0 if is_steady else 1
    if problem.layout and (grading := problem.enclosure.region.grading):
        corners, refinement = grading.corners, problem.layout.refinement
    while refinement < _MOST_REFINEMENTS:
        if (step := pole_pass(problem, space, around, refinement, corners)) is None:
            return
        yield step
        size = len(history.last.model.scales)
        problem, space = replace(problem, about=history.problem.about), history.last.data.space
        # While solves are cheap, their fixed cost counts most.
        is_far = is_steady and history.last.check.worst > _FAR * tolerance and size < _CHEAP
        corners = _refined_corners(history.last, around, corners, 1 + is_far)
        refinement += 1 + is_far


def by_spectrum(
    problem: Problem, space: Space, rng: np.random.Generator, history: History
) -> Iterator[Pass]:
    """Passes with ever more nodes, drawn where the last had leverage. Only small fits learn."""
    size = _FIRST_FEATURES * problem.copies * len(problem.pde.unknowns) * len(space.parts)
    residuals = list[float]()
    while size <= GROWTH_FEATURES:
        rows = int(OVERSAMPLING * size)
        data = Data(problem.with_conditions(0, space.system.values, rows), space)
        if not residuals:
            model, steps = dense_model(data, rng, features=size), SOME_STEPS
        else:
            stage = Stage(history.last.fits[0], data, FULL, rng)
            model = redrawn(stage, size, WIDENING if has_narrow_band(stage) else GROWTH)
            # The error is expected to fall as fast as it last did.
            fall = 2 * np.log(min(residuals[-1] / residuals[-2:][0], 0.5)) * (size > _CHEAP)
            theta = np.maximum(model.noise.theta + 2 * fall, LOG_FLOOR)
            model, steps = (
                replace(model, noise=Noise(data.held.groups, theta)),
                FEW_STEPS * (size <= _CHEAP),
            )
        yield Pass(data.problem, data, model, steps)
        problem, space = replace(problem, about=history.problem.about), history.last.data.space
        residuals.append(history.last.check.worst + TINY)
        size = int(size * (2 if size < _CHEAP else GROWTH))


def _has_converged(residuals: list[float], sizes: list[int], tolerance: float | None) -> bool:
    """Whether to stop refining: the `tolerance` is met or out of reach or, with none given, further
    digits cost much more than the last did."""
    worst, size = residuals[-1], sizes[-1]
    if worst < (tolerance or (TOLERANCE_OF_CONDITIONS if size > _CHEAP / 2 else ROUNDING)):
        return True
    gain, is_costly = min(residuals[:-2]) / min(residuals[-2:]), size > _CHEAP
    if is_costly and gain < _SOME_GAIN:
        return True
    is_slow = is_costly and gain < _QUICK_GAIN and worst < CONVERGED
    if tolerance:
        # Slow gains follow a power of the size.
        rounds = np.log(GROWTH_FEATURES / size) / np.log(max(size / sizes[-3], 1.01))
        return bool(is_slow and np.log(worst / tolerance) > rounds * np.log(gain))
    is_flat = residuals[-2] < (_QUICK_GAIN if is_costly else 2) * worst
    return is_slow or (worst < PRECISE / 10 and (is_flat or size > 2 * _CHEAP))


def until_converged(
    passes: Iterator[Pass], tolerance: float | None, history: History
) -> Iterator[Pass]:
    residuals, sizes = [np.inf] * 4, [1, 1]
    coarser: tuple[ExactnessCheck, ...] = ()
    for step in passes:
        tick("Refining the solution")
        yield replace(step, is_finer=True, coarser=coarser)
        residuals.append(history.last.check.worst)
        sizes.append(len(history.last.model.scales))
        log.debug("%d features, %d rows: %.1e", sizes[-1], history.last.data.size, residuals[-1])
        coarser = (*coarser[-1:], history.last.check)
        if _has_converged(residuals, sizes, tolerance):
            return


def _is_determined(fit: Fit) -> bool:
    assert isinstance(fit.fits[0], RidgeFit)
    return is_determined(fit.fits[0], fit.check)


def _as_checked(fit: Fit, rng: np.random.Generator) -> Fit:
    """The fit with a covariance that agrees with its check at fresh points. That check has shown
    the conditions to hold between the rows too, and often far better than the learned noise
    says."""
    data, rows = fit.data, CONDITION_ROWS[0]
    if data.size < rows:
        problem = data.problem.with_conditions(0, _NO_VALUES, rows)
        data = Data(problem, data.space, groups=data.held.groups)
    wide = widened(fit.fits, data, rng)
    most = 2 * np.log(max(_NOISE_OVER_RESIDUAL * fit.check.residual, NOISE_FLOOR))
    noise = replace(wide.noise, theta=np.minimum(wide.noise.theta, most))
    return fit.annotated(data=data, wide=replace(wide, noise=noise))


def _pole_roles(problem: Problem, space: Space) -> tuple[bool, bool, bool]:
    """Whether poles are steady, whether only they can meet the conditions, and whether they can
    follow the initial values."""
    enclosure, region, found = problem.enclosure, problem.enclosure.region, families(space.system)
    is_steady = bool(found) and not obstacle(space.system) and found[0].time is None
    # Poles cannot take on initial values, but a trend takes a constant.
    is_even = region.starts_at_rest if region.infinities else region.starts_evenly
    is_quiet = region.start is None or (is_even and all(own.diffuses for own in found))
    is_singular = enclosure.is_singular or region.infinities or problem.pde.point_sources
    # Where walls cannot be built in, only poles can follow a sudden start.
    is_general = not all(boundary.has_constant_coefficients for boundary in region.boundaries)
    is_sudden = (problem.pde.layering or is_general) and region.start is not None and is_quiet
    return is_steady, bool(found and (is_singular or is_sudden)), is_quiet


class Refinement:
    """The passes for a problem without measurements: a spectrum, and then poles, as they apply.

    It `is_final` once a search for the prior could add nothing.
    """

    def __init__(self, problem: Problem, request: Request, rng: np.random.Generator) -> None:
        self._problem, self._request, self._rng = problem, request, rng
        self._passes: Iterator[Pass] | None = None
        # The best fit, if it is one of poles alone; and whether the conditions fix it.
        self._of_poles: Fit | None = None
        self._is_fixed = self.is_final = False

    def next_pass(self, history: History) -> Pass | None:
        problem, is_free = self._problem, self._request.method == "auto"
        if problem.readings or problem.pde.learned or not (is_free and problem.enclosure.soft):
            return None
        self._passes = self._passes or self._planned(history)
        return next(self._passes, None)

    def _planned(self, history: History) -> Iterator[Pass]:
        problem, tolerance = self._problem.with_conditions(0, _NO_VALUES), self._request.tolerance
        if (space := Data.at(problem, _NO_VALUES).space).is_finite:
            return
        is_steady, needs_poles, is_quiet = _pole_roles(problem, space)
        if space.charts and (problem.enclosure.exact or not (is_steady or needs_poles)):
            passes = by_spectrum(problem, space, self._rng, history)
            yield from until_converged(passes, tolerance, history)
        smooth = history.best if history.count else None
        residual = smooth.check.worst if smooth else np.inf
        if (is_steady or (needs_poles and is_quiet)) and residual >= (tolerance or PRECISE / 10):
            problem = replace(problem, about=history.problem.about).with_conditions(0, _NO_VALUES)
            if space.images is None:
                enclosure = replace(problem.enclosure, exact=(), slabs=())
                problem = replace(problem, enclosure=enclosure)
            if around := surroundings(problem, _NO_VALUES):
                goal = tolerance or TOLERANCE_OF_CONDITIONS
                passes = by_poles(problem, around, goal, history)
                yield from until_converged(passes, tolerance, history)
            if around and history.count and (best := history.best) is not smooth:
                self._of_poles, self._is_fixed = best, around.is_enclosed and _is_determined(best)
                self.is_final = self._is_fixed or (needs_poles and best.check.worst < CONVERGED)
                return
        if smooth and residual < max(tolerance or 0, CONVERGED):
            self.is_final = _is_determined(smooth)

    def finished(self, fit: Fit) -> Fit:
        if fit is not self._of_poles:
            return _as_checked(fit, self._rng) if self.is_final else fit
        if self._is_fixed:
            return fit.annotated(wide=fit.model)
        # So few poles cannot cancel to rounding, and would all seem to be pinned down.
        noise = replace(fit.noise, theta=np.full(len(fit.noise.theta), 2 * np.log(_LOOSE)))
        return fit.annotated(wide=replace(fit.model, noise=noise))
