"""What a Gauss–Newton step says about the prior and the noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from epgp import settings
from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe
from epgp.diagnostics.closing.check import CONVERGED
from epgp.diagnostics.closing.measuring import MeanField, root_mean_square
from epgp.inference.collocation.newton import Step
from epgp.model.model import Model
from epgp.model.noise import LOG_FLOOR, Noise
from epgp.model.spectrum import SpectrumTerm
from epgp.model.terms import Term
from epgp.search.error_moves import error_moves, with_errors
from epgp.search.moves import Move
from epgp.search.search import Search
from epgp.solvers.ridge import mackay_step

_MOST_WEIGHTS_PER_READING = 30.0
_ENOUGH_FOR_A_MEDIAN, _CLEARLY_LESS = 20, 0.8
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
    """Towards the side on which the field is rougher. Its derivatives of order k go as the power −k
    of the distance to its nearest singularity, which is taken as ∝ 1 − lean·x."""
    dimension, unknowns, points = mean.system.dimension, mean.system.unknowns, mean.inside[:500]
    rows = np.eye(dimension * unknowns).reshape(-1, dimension, unknowns).swapaxes(0, 1)
    operator = PolynomialMatrix(_HIGH_ORDER * np.eye(dimension, dtype=int), rows)
    squares = (mean.at(Probe(points, operator)).reshape(dimension, unknowns, -1) ** 2).sum(1).T
    ahead, behind = (
        (squares * side).sum(axis=0) / (side.sum(axis=0) + 1) + 1e-300
        for side in (points > 0, points < 0)
    )
    found = np.tanh(np.log(ahead / behind) / (4 * _HIGH_ORDER))
    return np.asarray(found / max(np.abs(found).sum() / _MOST_LEAN, 1))


def left_out(step: Step, groups: Array) -> tuple[Array, Array]:
    """The errors and the deviations with which readings of some groups are predicted from all
    other rows, over their spreads."""
    rows, precisions = groups[step.fit.design.group], step.fit.ridge.precisions
    deviations = step.noise.factors[step.fit.design.group] / np.sqrt(precisions)
    return (deviations * step.solution[1] / np.sqrt(precisions))[rows], deviations[rows]


def _noise_free(step: Step) -> Array:
    """The groups of precise readings, if they predict each other better when taken as exact, and
    the equations still hold. The evidence would call the detail that the prior lacks a noise."""
    noise = step.noise
    groups = noise.of_kind("learned") & (noise.factors < CONVERGED)
    least = replace(noise, theta=np.where(groups, LOG_FLOOR, noise.theta))
    exact = replace(step, prior=replace(step.prior, noise=least))
    is_few = step.fit.design.counts[groups].sum() < _ENOUGH_FOR_A_MEDIAN
    if is_few or np.allclose(exact.noise.theta, noise.theta):
        return np.zeros_like(groups)
    before, after = (np.median(np.abs(left_out(own, groups)[0])) for own in (step, exact))
    strain, usual = (root_mean_square(own.solution[1][step.is_law]) for own in (exact, step))
    return np.asarray(groups & (after < _CLEARLY_LESS * before) & (strain < max(1, usual)))


def learned(step: Step) -> Model:
    """The prior after MacKay's update, given the equations.

    These fix most weights without being data. So the weights' squares are shared among those that
    the readings fix, and among no more: the prior would otherwise shrink the field.
    """
    fit, noise, (weights, errors) = step.fit, step.noise, step.solution
    leverages, group = fit.leverages, fit.design.group
    by_readings = (fit.design.counts - fit.freedom)[np.unique(group[~step.is_law])].sum()
    ratio = np.clip(leverages.sum() / max(by_readings, 1e-9), 1, _MOST_WEIGHTS_PER_READING)
    counts, squares = map(fit.model.per_term, (leverages, ratio * weights**2))
    steps = [mackay_step(counts[t], squares[t], t.jacobian, t.hyperprior, t.theta) for t in counts]
    model = fit.moved(np.concatenate([*steps, 0 * noise.parameters]))
    if noise.shared:
        return model
    scatter = np.bincount(group, errors**2, len(noise.groups)) + 0.5
    theta = noise.theta + np.log(scatter / (np.maximum(fit.freedom, 0.5) + 0.5))
    theta[_noise_free(step)] = LOG_FLOOR
    # A field that is still on its way would blame the readings.
    theta = theta if step.has_converged else np.minimum(theta, noise.theta)
    return replace(model, noise=noise.with_kind_at("learned", theta))


def sensor_errors(step: Step, rng: np.random.Generator) -> Noise | None:
    """The noise with offsets or drift, if the evidence asks for them in this linearisation."""
    data = step.data
    if not data.problem.errors.shared or not data.held.has_series:
        return None
    model = Model(tuple(term.weighted(1.0) for term in step.prior.terms), step.noise)
    if data.problem.errors.stated:
        model = with_errors(model, data, data.problem.errors.shared)
    start = Move("sensors' errors", partial(replace, model), steps=8 * bool(model.noise.shared))
    fit = Search(data, rng, settings.FULL, [error_moves]).run([start], data.size)[0]
    return fit.model.noise if fit.model.noise.shared else None
