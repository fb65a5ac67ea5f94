"""The one optimiser: Newton's method on a model's hyperparameters, with its terms fixed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from epgp.compute.bounded import bounded_step
from epgp.model.kernels.term import KernelTerm
from epgp.model.model import Model
from epgp.model.noise import LOG_FLOOR, NOISE_FLOOR
from epgp.precision import CANCELLED
from epgp.progress import tick
from epgp.settings import MANY_STEPS, TIED_NATS, USUAL_NATS
from epgp.solvers.evidence import Conditioned, Design
from epgp.solvers.kernel import KernelFit
from epgp.solvers.ridge import RidgeFit

# The gain that is expected of a change of terms, after which a fit will be learned again.
Pending = Callable[[Conditioned], float]
# A step that gains less than this share of the pending gain is not worth taking.
_SHARE_OF_PENDING = 0.2
# The weight of the separate Hessian, and the shares of a step that are tried in turn.
_FIRST_SLACK, _LEAST_SLACK, _LENGTHS = 0.3, 0.02, (1.0, 0.5, 0.15)
# The factors on that weight after a failed step and after a good one, which gains this share of
# what the gradient promises.
_SLACK_RISE, _SLACK_FALL, _GOOD_GAIN = 5.0, 3.0, 0.3
# The stages in which the tolerance on given rows falls, while its logarithm falls by this much.
_STAGES, _CLEAR_FALL = 3, 4.0


def condition(model: Model, design: Design) -> Conditioned:
    return (KernelFit if model.terms_of(KernelTerm) else RidgeFit)(model, design)


def promised_gain(fit: Conditioned) -> float:
    """By how much a Newton step in the hyperparameters would lower the loss."""
    local, prior, theta = fit.curvature(), fit.model.hyperprior, fit.model.theta
    gradient = local.gradient + prior.gradient(theta)
    hessian = (1 - _LEAST_SLACK) * local.joint + _LEAST_SLACK * local.separate + prior.precision
    step = bounded_step(hessian, gradient, prior.lower - theta, prior.upper - theta)
    return float(-(gradient + 0.5 * hessian @ step) @ step)


def ascend(
    fit: Conditioned, tolerance: float, steps: int, pending: Pending = lambda fit: 0.0
) -> Conditioned:
    """Newton's method on the hyperparameters, until a step promises or gains less than `tolerance`
    nats, or than a fifth of the `pending` gain.

    The Hessian is (1 − slack)·joint + slack·separate, from the `Curvature`. A failed step raises
    the slack, as it would the damping in Levenberg–Marquardt.
    """
    slack = _FIRST_SLACK
    for _ in range(steps):
        tick()
        enough = max(tolerance, _SHARE_OF_PENDING * pending(fit))
        local, prior, theta = fit.curvature(), fit.model.hyperprior, fit.model.theta
        gradient = local.gradient + prior.gradient(theta)
        lower, upper = np.clip(
            [prior.lower - theta, prior.upper - theta], -local.reach, local.reach
        )
        for length in _LENGTHS:
            hessian = (1 - slack) * local.joint + slack * local.separate + prior.precision
            step = length * bounded_step(hessian, gradient, lower, upper)
            if -0.5 * gradient @ step < enough:
                return fit
            trial = fit.under(fit.moved(step))
            if trial.loss < fit.loss:
                break
            slack = min(1.0, _SLACK_RISE * slack)
        else:
            return fit
        gain, fit = fit.loss - trial.loss, trial
        if gain < enough and length == 1:
            break
        is_good = gain > -_GOOD_GAIN * gradient @ step
        slack = max(slack / _SLACK_FALL, _LEAST_SLACK) if is_good else min(1, 2 * slack)
    return fit


def _can_interpolate(model: Model, design: Design) -> bool:
    """Whether some weights meet all the exact readings at once."""
    rows = np.array([group.stated == "exact" for group in model.noise.groups])[design.group]
    matrix, values = design.matrix[rows], design.values[rows]
    misses = values - matrix @ np.linalg.lstsq(matrix, values, rcond=CANCELLED)[0]
    return bool(np.abs(misses).max(initial=0) < 100 * NOISE_FLOOR)


def maximise(
    model: Model,
    design: Design,
    steps: int = MANY_STEPS,
    nats: float = USUAL_NATS,
    pending: Pending = lambda fit: 0.0,
) -> Conditioned:
    """The model at the hyperparameters of least loss, to within some `nats` for each reading."""
    tolerance = 2 * TIED_NATS + nats * len(design.values)
    is_approximate = bool(model.family)
    if model.noise.shared:
        design = design.whole or design
    elif design.counts.max() > 3 * len(model.scales) and not model.terms_of(KernelTerm):
        design = design.compressed() if design.data and not design.whole else design
    if not is_approximate and _can_interpolate(model, design):
        # From a larger error, the evidence can settle on leaving exact readings unexplained.
        model = replace(model, noise=model.noise.with_kind_at("exact", LOG_FLOOR))
    # The tolerance on given rows follows the other errors down, a stage at a time.
    for _ in range(_STAGES):
        held = replace(model, noise=model.noise.with_tolerance(is_approximate))
        fit = ascend(condition(held, design), tolerance, steps, pending)
        model, steps = fit.model, steps // 2
        fall = model.noise.theta - model.noise.with_tolerance(is_approximate).theta
        if steps < 2 or fall.max() < _CLEAR_FALL:
            break
    return fit
