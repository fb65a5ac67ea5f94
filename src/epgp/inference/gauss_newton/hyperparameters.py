"""Learning the prior and the noise from a Gauss–Newton step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.bounded import bounded_step
from epgp.compute.features import Probe
from epgp.diagnostics.exactness.check import CONVERGED
from epgp.diagnostics.exactness.measuring import MeanField, root_mean_square
from epgp.inference.gauss_newton.step import GaussNewtonStep
from epgp.model.model import Model
from epgp.model.noise import LOG_FLOOR, Noise
from epgp.model.spectrum import SpectrumTerm
from epgp.model.terms import Term
from epgp.precision import NEGLIGIBLE, TINY
from epgp.search.error_moves import error_moves, with_errors
from epgp.search.moves import Move
from epgp.search.search import Search
from epgp.settings import FEW_READINGS, FULL, MANY_POINTS, SOME_STEPS
from epgp.solvers.ridge import mackay_step

# The equations determine at most so many weights for each one that the readings do.
_MOST_WEIGHTS_PER_READING = 30.0
# The share of its former value below which a noise has clearly fallen.
_CLEARLY_LESS = 0.8
# The derivative whose size shows on which side the field is rougher, and the most that waves lean.
_HIGH_ORDER, _MOST_LEAN = 6, 0.3


def with_spectra(model: Model, change: Callable[[SpectrumTerm], Term]) -> Model:
    terms = (change(term) if isinstance(term, SpectrumTerm) else term for term in model.terms)
    return replace(model, terms=tuple(terms))


def analytic(term: SpectrumTerm) -> SpectrumTerm:
    """The spectrum of an analytic field, with the same variance and about the same width."""
    variances, dimension = np.exp(term.log_variances[:: term.width]), len(term.band.stretch)
    prior = term.spectrum.analytic(max(np.average(term.radii, weights=variances), 2.0) / dimension)
    theta = np.append(prior.mean[:-dimension], term.theta[-dimension:])
    variance = np.clip(term.width * variances.sum(), 0.1, 10)
    return replace(term, hyperprior=prior, theta=theta).with_variance(variance)


def lean(mean: MeanField) -> Array:
    """The vector ℓ for which the distance to the field's nearest singularity is about ∝ 1 − ℓ·x.

    Derivatives of order k go as the power −k of that distance, so each half of the box gives it.
    """
    dimension, unknowns, points = (
        mean.system.dimension,
        mean.system.unknowns,
        mean.inside[:MANY_POINTS],
    )
    rows = np.eye(dimension * unknowns).reshape(-1, dimension, unknowns).swapaxes(0, 1)
    operator = PolynomialMatrix(_HIGH_ORDER * np.eye(dimension, dtype=int), rows)
    squares = (mean.at(Probe(points, operator)).reshape(dimension, unknowns, -1) ** 2).sum(1).T
    ahead, behind = (
        (squares * side).sum(axis=0) / (side.sum(axis=0) + 1) + TINY
        for side in (points > 0, points < 0)
    )
    found = np.tanh(np.log(ahead / behind) / (4 * _HIGH_ORDER))
    return np.asarray(found / max(np.abs(found).sum() / _MOST_LEAN, 1))


def left_out(step: GaussNewtonStep, groups: Array) -> tuple[Array, Array]:
    """The leave-one-out errors of the readings of some groups, and their predicted deviations, both
    over the readings' spreads."""
    rows, precisions = groups[step.design.group], step.ridge.precisions
    deviations = step.model.noise.factors[step.design.group] / np.sqrt(precisions)
    return (deviations * step.ridge.solution[1] / np.sqrt(precisions))[rows], deviations[rows]


def _noise_free(step: GaussNewtonStep) -> Array:
    """Which groups of precise readings to take as exact: those whose leave-one-out errors then fall
    clearly, while the equations still hold. The evidence would count the detail that the prior
    lacks as noise."""
    noise, is_law = step.model.noise, step.linear.is_law
    groups = noise.of_kind("learned") & (noise.factors < CONVERGED)
    model = step.linear.model(replace(noise, theta=np.where(groups, LOG_FLOOR, noise.theta)))
    is_few = step.design.counts[groups].sum() < FEW_READINGS
    if is_few or np.allclose(model.noise.theta, noise.theta):
        return np.zeros_like(groups)
    both = step, GaussNewtonStep(step.linear, model, step.design)
    before, after = (np.median(np.abs(left_out(own, groups)[0])) for own in both)
    usual, strain = (root_mean_square(own.ridge.solution[1][is_law]) for own in both)
    return np.asarray(groups & (after < _CLEARLY_LESS * before) & (strain < max(1, usual)))


def _learned_noise(step: GaussNewtonStep) -> Noise:
    """The noise, by MacKay's update: each variance is the squared residuals over their degrees of
    freedom."""
    noise = step.model.noise
    if noise.shared:
        local, prior, now = step.curvature(), noise.hyperprior, noise.parameters
        own = slice(-len(now), None)
        reach = np.broadcast_to(local.reach, local.gradient.shape)[own]
        bounds = np.clip([prior.lower - now, prior.upper - now], -reach, reach)
        hessian = local.separate[own, own] + prior.precision
        moved = noise.with_parameters(
            now + bounded_step(hessian, local.gradient[own] + prior.gradient(now), *bounds)
        )
        theta, noise = moved.theta, replace(moved, theta=noise.theta)
    else:
        squares = np.bincount(step.design.group, step.ridge.solution[1] ** 2, len(noise.groups))
        theta = noise.theta + np.log((squares + 0.5) / (np.maximum(step.freedom, 0.5) + 0.5))
        theta[_noise_free(step)] = LOG_FLOOR
    # A field that is still on its way would blame the readings.
    theta = theta if step.has_converged else np.minimum(theta, noise.theta)
    return noise.with_kind_at("learned", theta)


def learned(step: GaussNewtonStep) -> Model:
    """The prior and the noise after MacKay's update.

    The equations determine most weights without being data, so the plain update would shrink the
    field. The weights' squares are therefore scaled up by the ratio of all determined weights to
    those that the other rows determine.
    """
    model, leverages, design = step.model, step.leverages, step.design
    by_readings = (design.counts - step.freedom)[np.unique(design.group[~step.linear.is_law])].sum()
    ratio = np.clip(leverages.sum() / max(by_readings, NEGLIGIBLE), 1, _MOST_WEIGHTS_PER_READING)
    counts, squares = map(model.per_term, (leverages, ratio * step.ridge.solution[0] ** 2))
    steps = [mackay_step(counts[t], squares[t], t.jacobian, t.hyperprior, t.theta) for t in counts]
    moved = step.moved(np.concatenate([*steps, 0 * model.noise.parameters]))
    return replace(moved, noise=_learned_noise(step))


def sensor_errors(step: GaussNewtonStep, rng: np.random.Generator) -> Noise:
    """The noise with those of offsets and drift that the evidence asks for in this step."""
    data, noise = step.linear.data, step.model.noise
    # The errors of the conditions and the laws are set by the tolerance, and are not learned.
    pairs = zip(noise.groups, data.condition_groups, strict=True)
    groups = tuple(replace(g, kind="known", is_given=True) if own else g for g, own in pairs)
    model = Model(tuple(t.weighted(1.0) for t in step.model.terms), replace(noise, groups=groups))
    if data.problem.errors.stated:
        model = with_errors(model, data, data.problem.errors.shared)
    start = Move(
        "sensors' errors", partial(replace, model), steps=SOME_STEPS * bool(model.noise.shared)
    )
    fit = Search(data, rng, FULL, [error_moves]).run([start], data.size)[0]
    return replace(fit.model.noise, groups=noise.groups)
