"""The uncertainty after the last Gauss–Newton step: of the field, and of the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import basis_size
from epgp.compute.features import Probe
from epgp.diagnostics.exactness.causes import place
from epgp.diagnostics.exactness.check import CONVERGED, PRECISE
from epgp.diagnostics.exactness.measuring import root_mean_square
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.inference.gauss_newton.collocation import singular_corners
from epgp.inference.gauss_newton.hyperparameters import left_out, with_spectra
from epgp.inference.gauss_newton.residuals import StepCheck, nearest
from epgp.inference.gauss_newton.step import GaussNewtonStep
from epgp.precision import TINY
from epgp.problem.estimates import Alternative, Coefficients
from epgp.search.fit import Fit
from epgp.settings import COLLOCATION_TAIL, MISFIT_PRICE
from epgp.uncertainty.conditions.amplification import (
    CLEARLY_LESS,
    amplified_warning,
    corrected_weights,
    distance,
)

# In changes that are as large as an equation's terms: a deviation that leaves a coefficient open.
_UNDETERMINED = 3.0
# A residual at fresh points counts this many times at the collocation points round it.
_COVER, _NEIGHBOURS = 2.0, 4
# From this residual on, the field may be another one altogether.
_GROSS = 0.02


def coefficient_covariance(axes: Array, units: Array) -> Array:
    """The covariance, from `axes` (coefficients, r) of one deviation. A coefficient that is not
    determined has an infinite variance, and NaN for its covariances."""
    is_fixed = np.linalg.norm(axes, axis=1) < _UNDETERMINED * units
    axes = np.where(is_fixed[:, None], axes, np.nan)
    covariance = axes @ axes.T
    covariance[~is_fixed, ~is_fixed] = np.inf
    return np.asarray(covariance)


def _coefficients(step: GaussNewtonStep) -> Coefficients | None:
    end, axes, units = step.end, step.axes, step.units
    if not len(units):
        return None
    known = np.ones(basis_size(end.space.particular))

    def alternative(axis: Array, response: Array) -> Alternative:
        basis = (*end.basis, *end.space.particular)
        weights = np.append(end.weights + response, known)
        return Alternative(end.at(end.values + units * axis).space.system, basis, weights)

    pairs = tuple(
        (alternative(axis, response), alternative(-axis, -response))
        for axis, response in zip(axes.T, step.responses(axes).T, strict=True)
    )
    return Coefficients(coefficient_covariance(units[:, None] * axes, units), (), pairs)


def with_covariance(check: StepCheck, is_relaxed: bool = False) -> Fit:
    """The step's fit. Its covariance is that of a spectrum with a heavier tail, and of laws whose
    errors are as large as the residuals near each point."""
    step, linear = check.step, check.step.linear
    deviations, residuals = [], dict[str, float]()
    for law, own, fresh in zip(linear.laws, linear.deviations, check.laws, strict=True):
        nearby = fresh.misses[nearest(law, fresh, _NEIGHBOURS)].max(axis=1)
        cover = _COVER * np.hypot(nearby, np.median(fresh.misses))
        deviations.append(np.maximum(own * _COVER**is_relaxed, cover))
        text = law.equation.text
        residuals[text] = max(residuals.get(text, 0.0), root_mean_square(fresh.misses))
    count = len(np.unique(np.vstack([law.positions for law in linear.laws]), axis=0))
    return replace(
        check.fit,
        data=replace(replace(linear, deviations=deviations).data, space=step.end.space),
        coefficients=lambda: _coefficients(step),
        wide=with_spectra(step.model, lambda term: term.tempered(COLLOCATION_TAIL)),
        law_residuals=tuple(residuals.items()),
        remarks=(f"Gauss–Newton steps meet the equations at {count} collocation points",),
    )


def _coarser(checks: Sequence[StepCheck]) -> StepCheck:
    """The last step on clearly fewer features, or else the first."""
    return [checks[0], *(own for own in checks if own.size < 0.8 * checks[-1].size)][-1]


def failure(checks: Sequence[StepCheck], tolerance: float | None) -> Shortfall | None:
    """The shortfall, if the last step misses a law.

    A linearisation about the wrong field says little. So the error is the change since a coarser
    step, together with a share of the field's amplitude that grows with the residual.
    """
    check, mean = checks[-1], checks[-1].mean
    # Where noise leaves the field uncertain, its mean cannot meet a nonlinear equation.
    noisy = np.clip(0.3 * check.fit.relative_noise().max(initial=0), CONVERGED, _GROSS / 2)
    law = max(check.laws, key=lambda own: root_mean_square(own.misses))
    if (residual := root_mean_square(law.misses)) < (tolerance or noisy):
        return None
    system, has_converged = mean.system, check.step.has_converged
    probe = Probe(mean.inside, system.identity)
    changes = np.abs(mean.at(probe) - _coarser(checks).mean.at(probe)).reshape(system.unknowns, -1)
    share = min(1.0, 3 * residual + (residual / _GROSS) ** 2) if has_converged else 1
    # An unknown that no row reads, such as a pressure, may change by any constant.
    held = check.fit.data.held.probes[: -len(check.laws)]
    read = np.any([p.operator.coefficients.reshape(-1, system.unknowns).any(0) for p in held], 0)
    changes = changes[read] if read.any() else changes
    sizes = np.hypot(changes.max(axis=0), share * max(check.variation.amplitude, share))
    where = place(system, system.frame.normalised(law.positions[law.misses.argmax()]))
    if root_mean_square(law.curvature) > residual:
        cause = f"the data and conditions leave the field open near {where}, or it is chaotic there"
    elif has_converged:
        cause = f"the field has a shock or finer detail than was resolved, near {where}"
    else:
        cause = f"the iteration did not converge near {where}. There may be no solution"
    complaint = f"`{law.equation.text}` holds only to {residual:.1e}: {cause}."
    found = Miss.of(mean.inside, sizes, np.zeros(system.dimension))
    return Shortfall((found,), check.variation.frequencies, (complaint,))


def _from_correction(check: StepCheck, fit: Fit) -> Miss | None:
    """The distance from the mean to one after defect correction, or None unless that clearly lowers
    the residuals."""
    weights = corrected_weights(check.step)
    laws = replace(check.step.end, weights=weights).linearised(law.site for law in check.laws)
    pairs = zip(laws, check.laws, strict=True)
    left = (root_mean_square(replace(new, usual=old.usual).relative) for new, old in pairs)
    mean = replace(fit.check.mean, field=replace(check.step.field, weights=weights))
    worst = np.max([*left, replace(fit.check, mean=mean).worst])
    return distance(fit.check, mean) if worst < CLEARLY_LESS * check.residual else None


def amplification(
    checks: Sequence[StepCheck], fit: Fit, tolerance: float | None
) -> Shortfall | None:
    """The errors from residuals that the covariance may lack.

    The covariance amplifies a residual only as far as the prior allows, and without measurements
    nothing has tested the prior. So the field is compared with its defect correction, which no
    prior holds back. At singular corners the residual is discounted, so its effect there is taken
    from the change since a coarser step.
    """
    check, mean, found = checks[-1], fit.check.mean, list[Miss | None]()
    if not fit.problem.is_measured and check.residual > PRECISE:
        found.append(_from_correction(check, fit))
    if singular_corners(fit.problem.enclosure.region):
        change = distance(fit.check, _coarser(checks).mean)
        found.append(replace(change, sizes=_COVER * change.sizes))
    if not (misses := tuple(filter(None, found))):
        return None
    complaints = amplified_warning(misses, mean, check.residual, tolerance or CONVERGED)
    return Shortfall(misses, mean.frequencies, complaints)


def _predictive_score(check: StepCheck) -> float:
    """The leave-one-out log-density of the noisy readings, at the best common scale."""
    errors, deviations = left_out(check.step, check.fit.noise.of_kind("learned", "known"))
    return float(-np.log(deviations * root_mean_square(errors / deviations) + TINY).sum())


def looser_step(checks: Sequence[StepCheck]) -> StepCheck | None:
    """A step of a larger tolerance than the last, if it predicts the readings clearly better: the
    law is then only nearly true."""
    last = checks[-1]
    looser = [c for c in checks if c.tolerance > 3 * last.tolerance and c.step.has_converged]
    if not looser or not len(last.fit.relative_noise()):
        return None
    best = max(looser, key=_predictive_score)
    if _predictive_score(best) <= _predictive_score(last) + MISFIT_PRICE:
        return None
    # The steps before it had fewer features, which may be all that they lacked.
    linear = best.step.linear
    linear = replace(linear, deviations=[10 * own for own in linear.deviations])
    step = GaussNewtonStep(
        linear, model := best.step.model, linear.data.design(model, linear.data.size)
    )
    return max(best, StepCheck(Fit(data=linear.data, fits=[step])), key=_predictive_score)
