"""Solving to a tolerance. With conditions alone there is little for the evidence to learn, so the
model starts small, and grows until the residual at fresh points meets the tolerance."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from epgp import settings
from epgp.diagnostics.closing.check import CONVERGED, PRECISE, ROUNDING, ClosingCheck
from epgp.search.fit import Fit
from epgp.model.finite import trends
from epgp.model.model import Model
from epgp.model.noise import LOG_FLOOR, NOISE_FLOOR, Noise
from epgp.problem.problem import Problem
from epgp.problem.surroundings import Around, surroundings, with_poles
from epgp.progress import tick
from epgp.region.grading import Corner
from epgp.search.moves import Stage
from epgp.search.spectrum_moves import dense_model, dense_poles_of, has_narrow_band, redrawn
from epgp.solutions.poles.families import families, obstacle
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.optimiser import maximise
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.conditions.errors import is_determined
from epgp.uncertainty.prior.widening import widened

log = logging.getLogger(__name__)

_NO_VALUES = np.zeros(0)
_FIRST_FEATURES, _MOST_REFINEMENTS = 50, 14
# A corner gets more poles while it has this share of the largest residual.
_CULPRIT = 0.03
# Features that cost little, and a residual over the tolerance that takes more than one refinement.
_CHEAP, _FAR = 500, 1e4
_LOOSE, _NOISE_OVER_RESIDUAL = 1e-2, 100.0


def _refined_corners(
    outcome: Fit, around: Around, corners: tuple[Corner, ...], steps: int
) -> tuple[Corner, ...]:
    found = outcome.check.conditions.values()
    if not corners or not found:
        return corners
    positions = outcome.data.space.system.frame.positions(np.vstack([own.points for own in found]))
    errors = np.abs(np.concatenate([own.errors for own in found]))
    apart = np.array([positions - corner.position for corner in corners])
    # Layers that share a corner each measure it in their own coordinates.
    gaps = np.linalg.norm(apart @ around.metric.T, axis=2).T
    distances = np.linalg.norm(apart @ np.array([c.metric.T for c in corners]), axis=2).T
    is_near = (gaps <= 1.001 * gaps.min(axis=1, keepdims=True)) & (
        distances < [0.3 * c.reach for c in corners]
    )
    worst = (errors[:, None] * is_near).max(axis=0)
    return tuple(
        c.finer(steps) if own > _CULPRIT * errors.max() else c
        for c, own in zip(corners, worst, strict=True)
    )


def by_poles(problem: Problem, around: Around, tolerance: float) -> Iterator[Fit]:
    """Poles all round the region, with fixed variances: one solve for each refinement."""
    space = problem.space(_NO_VALUES)
    is_steady = families(space.system)[0].time is None
    # With one course in time, conditions that leave the rest open would seem to fix the field.
    corners, refinement = around.corners, 0 if is_steady else 1
    region = problem.enclosure.region
    is_offset = region.start is not None and not region.starts_at_rest
    smooth = trends(space, 1.0, 2 * is_steady) if is_steady or is_offset else []
    while refinement < _MOST_REFINEMENTS:
        graded = with_poles(problem, around, refinement, corners, everywhere=True)
        poles = dense_poles_of(Data(graded, space), 1.0)
        if not poles or (size := poles[0].size) > settings.GROWTH_FEATURES:
            return
        graded = graded.with_conditions(0, _NO_VALUES, int(settings.OVERSAMPLING * size))
        data = Data(graded, space)
        noise = Noise(data.held.groups, np.full(len(data.held.groups), LOG_FLOOR - 4))
        model = Model((*smooth, *poles), noise)
        outcome = Fit(data=data, fits=[RidgeFit(model, data.design(model, data.size))])
        yield outcome
        # While solves are cheap, their fixed cost counts most.
        is_far = is_steady and outcome.check.worst > _FAR * tolerance and size < _CHEAP
        corners, refinement = (
            _refined_corners(outcome, around, corners, 1 + is_far),
            refinement + 1 + is_far,
        )


def _by_spectrum(problem: Problem, rng: np.random.Generator) -> Iterator[Fit]:
    """More nodes each time, drawn where the last ones were needed. Only the small fits learn."""
    stage, size = None, _FIRST_FEATURES * problem.copies * len(problem.pde.unknowns)
    space, residuals = problem.space(_NO_VALUES), list[float]()
    size *= len(space.parts)
    while size <= settings.GROWTH_FEATURES:
        data = Data(
            problem.with_conditions(0, _NO_VALUES, int(settings.OVERSAMPLING * size)), space
        )
        if stage is None:
            model = dense_model(data, rng, features=size)
        else:
            stage = replace(stage, data=data)
            model = redrawn(stage, size, 3.0 if has_narrow_band(stage) else 1.5)
            # The error is expected to fall as fast as it last did.
            fall = 2 * np.log(min(residuals[-1] / residuals[-2:][0], 0.5)) * (size > _CHEAP)
            theta = np.maximum(model.noise.theta + 2 * fall, LOG_FLOOR)
            model = replace(model, noise=Noise(data.held.groups, theta))
        steps = 8 if stage is None else 3 * (size <= _CHEAP)
        fit = maximise(model, data.design(model, data.size), steps)
        yield (outcome := Fit(data=data, fits=[fit]))
        residuals.append(outcome.check.worst + 1e-300)
        stage = Stage(fit, data, settings.FULL, rng)
        size = int(size * (2 if size < _CHEAP else 1.5))


def _best(outcomes: Iterator[Fit], tolerance: float | None) -> Fit | None:
    """It stops at the tolerance or where that is out of reach, and without one, where further
    digits cost much more than these did."""
    best, history, sizes = None, [np.inf] * 4, [1, 1]
    coarser: tuple[ClosingCheck, ...] = ()
    for outcome in outcomes:
        tick("Refining the solution")
        history.append(worst := outcome.check.worst)
        sizes.append(size := len(outcome.fits[0].model.scales))
        log.debug("%d features, %d rows: %.1e", size, outcome.data.size, worst)
        best = outcome.with_doubt(coarser=coarser) if worst <= min(history) else best
        coarser = (*coarser[-1:], outcome.check)
        goal = settings.TOLERANCE_OF_CONDITIONS if size > _CHEAP / 2 else ROUNDING
        if worst < (tolerance or goal):
            break
        gain, is_costly = min(history[:-2]) / min(history[-2:]), size > _CHEAP
        if is_costly and gain < 1.5:
            break
        is_slow = is_costly and gain < 10 and worst < CONVERGED
        is_flat = history[-2] < (10 if is_costly else 2) * worst
        if tolerance:
            # Slow gains follow a power of the size.
            rounds = np.log(settings.GROWTH_FEATURES / size) / np.log(max(size / sizes[-3], 1.01))
            if is_slow and np.log(worst / tolerance) > rounds * np.log(gain):
                break
        elif is_slow or (worst < PRECISE / 10 and (is_flat or size > 2 * _CHEAP)):
            break
    return best


def _is_determined(outcome: Fit) -> bool:
    (fit,) = outcome.fits
    assert isinstance(fit, RidgeFit)
    return is_determined(fit, outcome.check)


def _as_checked(outcome: Fit, rng: np.random.Generator) -> Fit:
    """With a covariance that knows what the check has shown: that the conditions hold between the
    few rows of a small fit too, and often far better than its learned noise says."""
    data, rows = outcome.data, settings.CONDITION_ROWS[0]
    if data.size < rows:
        problem = data.problem.with_conditions(0, _NO_VALUES, rows)
        data = Data(problem, data.space, groups=data.held.groups)
    wide = widened(outcome.fits, data, rng)
    most = 2 * np.log(max(_NOISE_OVER_RESIDUAL * outcome.check.residual, NOISE_FLOOR))
    noise = replace(wide.noise, theta=np.minimum(wide.noise.theta, most))
    return outcome.with_doubt(data=data, wide=replace(wide, noise=noise))


def _pole_roles(problem: Problem, space: Space) -> tuple[bool, bool, bool]:
    """Whether poles are steady, whether only they can meet the conditions, and whether they can
    follow the initial values."""
    enclosure, region, found = problem.enclosure, problem.enclosure.region, families(space.system)
    is_steady = bool(found) and not obstacle(space.system) and found[0].time is None
    # Poles cannot take on initial values, but a trend takes a constant.
    is_even = region.starts_at_rest if region.infinities else region.starts_evenly
    is_quiet = region.start is None or (is_even and all(own.diffuses for own in found))
    is_singular = enclosure.hollow or region.infinities or problem.pde.point_sources
    # No wall is built into layers, so only poles can follow a sudden start.
    is_sudden = problem.pde.layering and region.start is not None and is_quiet
    return is_steady, bool(found and (is_singular or is_sudden)), is_quiet


def _with_poles_alone(
    problem: Problem, space: Space, tolerance: float | None
) -> tuple[Fit, bool] | None:
    """The best solution by poles, and whether the conditions fix it."""
    if space.images is None:
        problem = replace(problem, enclosure=replace(problem.enclosure, exact=(), slabs=()))
    if not (around := surroundings(problem, _NO_VALUES)):
        return None
    outcomes = by_poles(problem, around, tolerance or settings.TOLERANCE_OF_CONDITIONS)
    if not (best := _best(outcomes, tolerance)):
        return None
    model, is_fixed = best.fits[0].model, around.is_enclosed and _is_determined(best)
    if not is_fixed:
        # So few poles cannot cancel to rounding, and would all seem to be pinned down.
        theta = np.full(len(model.noise.theta), 2 * np.log(_LOOSE))
        model = replace(model, noise=replace(model.noise, theta=theta))
    return best.with_doubt(wide=model), is_fixed


def grown(
    problem: Problem, tolerance: float | None, rng: np.random.Generator
) -> tuple[Fit | None, bool]:
    """Without measurements or unknowns: the best solution that these recipes give, and
    whether a search for the prior could add nothing."""
    space, best = problem.space(_NO_VALUES), None
    is_steady, needs_poles, is_quiet = _pole_roles(problem, space)
    if space.charts and (problem.enclosure.exact or not (is_steady or needs_poles)):
        best = _best(_by_spectrum(problem, rng), tolerance)
    residual = best.check.worst if best else np.inf
    has_poles = is_steady or (needs_poles and is_quiet)
    if has_poles and residual >= (tolerance or PRECISE / 10):
        other, is_fixed = _with_poles_alone(problem, space, tolerance) or (None, False)
        if other and other.check.worst <= residual:
            return other, is_fixed or (needs_poles and other.check.worst < CONVERGED)
    if best and residual < max(tolerance or 0, CONVERGED) and _is_determined(best):
        return _as_checked(best, rng), True
    return best, False
