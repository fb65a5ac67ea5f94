"""The last linearisation as a finished fit, with the doubt that its residuals call for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from epgp import settings
from epgp.arrays import Array
from epgp.basis.blocks import basis_size
from epgp.compute.features import Probe
from epgp.diagnostics.closing.causes import place
from epgp.diagnostics.closing.check import CONVERGED, PRECISE
from epgp.diagnostics.closing.measuring import root_mean_square
from epgp.diagnostics.closing.shortfall import Miss, Shortfall
from epgp.inference.collocation.continuation import CheckedStep, Continuation
from epgp.inference.collocation.learning import left_out, sensor_errors, with_spectra
from epgp.inference.collocation.newton import Step
from epgp.inference.fitted import Fitted
from epgp.inference.result import accepted_residual, frozen
from epgp.inference.wording import described
from epgp.model.noise import Noise
from epgp.problem.estimates import Alternative, Coefficients
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, probe_of, real_values
from epgp.problem.request import Request
from epgp.search.fit import Fit
from epgp.solvers.fields import FeatureField, Seen
from epgp.uncertainty.conditions.amplification import (
    CLEARLY_LESS,
    amplified_warning,
    corrected_weights,
    distance,
)

# In changes that are as large as an equation's terms: a deviation that leaves a coefficient open.
_UNDETERMINED = 3.0
# A residual at fresh points, as a random source at the collocation points round it.
_COVER, _NEIGHBOURS = 2.0, 4
# From this residual on, the field may be another one altogether.
_GROSS = 0.02


def _coefficients(step: Step) -> Coefficients | None:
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
    is_fixed = np.linalg.norm(axes, axis=1) < _UNDETERMINED
    covariance = np.where(
        np.outer(is_fixed, is_fixed), axes @ axes.T * np.outer(units, units), np.nan
    )
    covariance[~is_fixed, ~is_fixed] = np.inf
    return Coefficients(covariance, (), pairs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Collocated(Fit):
    """The fit of a `checked` step. `coarser` is an earlier one, on fewer features, and `loose`
    the fit with a larger random source, where the data ask for that. `path` is an integrator's."""

    checked: CheckedStep
    earlier: CheckedStep
    path: Readings | None = None
    is_relaxed: bool = False

    @staticmethod
    def of(checked: CheckedStep, history: Sequence[CheckedStep]) -> Collocated:
        size = checked.size
        earlier = [own for own in history if own.size < 0.9 * size]
        # The equations' rows have no noise to test, and none of them is wild.
        groups, count = checked.step.noise.groups, len(checked.laws)
        groups = (*groups[:-count], *(replace(own, kind="exact") for own in groups[-count:]))
        data = replace(checked.step.data, space=checked.step.end.space, groups=groups)
        return Collocated(data=data, checked=checked, earlier=[history[0], *earlier][-1])

    @cached_property
    def field(self) -> FeatureField:
        return replace(self.checked.step.fit.field, weights=self.checked.step.end.weights)

    @property
    def noise(self) -> Noise:
        return replace(self.checked.step.noise, groups=self.data.held.groups)

    @property
    def log_evidence(self) -> float:
        """Of the measurements and the conditions, each given all the other rows."""
        step = self.checked.step
        own, held = slice(step.problem.size), step.data.held
        shares, errors = step.fit.ridge.precisions[own], step.solution[1][own]
        variances = held.errors(step.noise).diagonal[own] / shares
        return float(-0.5 * np.sum(errors**2 / shares + np.log(2 * np.pi * variances)))

    def _covering(self) -> Step:
        """The last step, with random sources as large as the residuals near each point."""
        checked, step = self.checked, self.checked.step
        frame = step.end.space.system.frame
        given, fresh = (frame.normalised(laws[0].positions) for laws in (step.laws, checked.laws))
        near = KDTree(fresh).query(given, min(_NEIGHBOURS, len(fresh)))[1].reshape(len(given), -1)
        deviations = [
            np.maximum(
                own * _COVER**self.is_relaxed,
                _COVER * np.hypot(miss[near].max(axis=1), np.median(miss)),
            )
            for own, miss in zip(step.deviations, checked.misses, strict=True)
        ]
        return replace(step, deviations=deviations)

    def _failure(self, accepted: float) -> Shortfall | None:
        """A linearisation about the wrong field says little, so its doubt is that of the last
        refinement, and as large a share of the field as the residual allows."""
        checked, system = self.checked, self.data.space.system
        worst = int(np.argmax([root_mean_square(miss) for miss in checked.misses]))
        law, miss = checked.laws[worst], checked.misses[worst]
        if (residual := root_mean_square(miss)) < accepted:
            return None
        mean = checked.mean
        probe = Probe(mean.inside, system.identity)
        changes = np.abs(mean.at(probe) - self.earlier.mean.at(probe)).reshape(system.unknowns, -1)
        share = (
            min(1.0, 3 * residual + (residual / _GROSS) ** 2) if checked.step.has_converged else 1
        )
        sizes = np.hypot(changes.max(axis=0), share * max(mean.amplitude, share))
        where = place(system, mean.inside[miss.argmax()])
        if root_mean_square(law.curvature) > residual:
            cause = (
                f"the data and conditions leave the field open near {where}, or it is chaotic there"
            )
        elif checked.step.has_converged:
            cause = f"the field has a shock or finer detail than was resolved, near {where}"
        else:
            cause = f"the iteration did not converge near {where}. There may be no solution"
        complaint = f"`{law.equation.text}` holds only to {residual:.1e}: {cause}."
        found = Miss.of(mean.inside, sizes, np.zeros(system.dimension))
        return Shortfall((found,), mean.frequencies, (complaint,))

    def _from_path(self, path: Readings) -> Miss:
        mean = self.check.mean
        probe = probe_of(mean.system, path)
        errors = np.abs(mean.at(probe) - real_values(path.values, mean.system.copies))
        sizes = (errors / probe.term_sizes(mean.frequencies)).reshape(-1, len(probe.points))
        return Miss.inside(probe.points, sizes.max(axis=0))

    def _from_correction(self) -> Miss | None:
        """If it clearly lowers the residuals, beside terms of their present size."""
        checked, check, weights = self.checked, self.check, corrected_weights(self.checked.step.fit)
        laws = replace(checked.step.end, weights=weights).linearised(checked.laws[0].positions)
        pairs = zip(laws, checked.laws, strict=True)
        left = (root_mean_square(replace(new, usual=old.usual).relative) for new, old in pairs)
        mean = replace(check.mean, field=replace(self.field, weights=weights))
        worst = np.max([*left, replace(check, mean=mean).worst])
        return distance(check, mean) if worst < CLEARLY_LESS * checked.residual else None

    def _shortfall(self, accepted: float) -> Shortfall | None:
        """The covariance amplifies a residual only as far as the prior allows, and without
        measurements nothing has tested the prior. So the field is compared with one that has none.
        """
        checked, mean = self.checked, self.check.mean
        if checked.step.problem.is_measured or checked.residual < PRECISE:
            return None
        if not (miss := self._from_path(self.path) if self.path else self._from_correction()):
            return None
        complaints = amplified_warning([miss], mean, checked.residual, accepted)
        return Shortfall((miss,), mean.frequencies, complaints)

    def fitted(self, request: Request | None, rng: np.random.Generator) -> Fitted:
        checked, covering, model = self.checked, self._covering(), self.checked.step.fit.model
        rougher = with_spectra(model, lambda term: term.tempered(settings.COLLOCATION_TAIL))
        prior = FeatureField.before_data(rougher)
        spread = prior.given(Seen.of(covering.data.held, model.noise), prior.weights)
        count = len(checked.step.laws[0].positions)
        method = f"{described(model)}, and Gauss–Newton steps at {count} collocation points"
        fitted = frozen(
            self,
            request,
            spread,
            self.noise,
            method,
            (),
            self._shortfall(accepted_residual(request)),
        )
        # Where noise leaves the field in doubt, its mean cannot meet a nonlinear equation.
        accepted = np.clip(0.3 * np.max(checked.noise, initial=0), CONVERGED, _GROSS / 2)
        failure = (
            None if self.is_relaxed else self._failure(request and request.tolerance or accepted)
        )
        residuals = (
            (own.equation.text, root_mean_square(m))
            for own, m in zip(checked.laws, checked.misses, strict=True)
        )
        doubt = _coefficients(checked.step)
        return replace(
            fitted,
            coefficients=doubt,
            shortfall=failure + fitted.shortfall if failure else fitted.shortfall,
            residuals=tuple(residuals),
        )


def _predictive_score(checked: CheckedStep) -> float:
    """The log-density of each noisy reading given all other rows, at the best common scale."""
    step = checked.step
    groups = step.noise.of_kind("learned", "known")
    groups[step.fit.design.group[step.is_law]] = False
    errors, deviations = left_out(step, groups)
    return float(-np.log(deviations * root_mean_square(errors / deviations) + 1e-300).sum())


def _relaxed(history: Sequence[CheckedStep]) -> Collocated | None:
    """The step of a larger tolerance, if it predicts the readings clearly better."""
    least = 3 * history[-1].step.tolerance
    looser = [own for own in history if own.step.tolerance > least and own.step.has_converged]
    if not looser or not len(history[-1].noise):
        return None
    best = max(looser, key=_predictive_score)
    if _predictive_score(best) < _predictive_score(history[-1]) + settings.MISFIT_PRICE:
        return None
    return replace(Collocated.of(best, history), is_relaxed=True)


def collocated(request: Request, rng: np.random.Generator, problem: Problem) -> Collocated:
    """On the readings in memory: each step would have to read the `stream` again."""
    solver = Continuation(problem, request.tolerance, rng)
    history = list(solver.history(*solver.start()))
    loose, last = _relaxed(history), history[-1]
    held = last.step.data.held
    # With one sensor for each column, its drift and the law's misfit are the same thing.
    keys = held.channels.key if held.channels else 0 * held.group
    is_single = len(set(keys[keys != 0])) == len(set(held.group[keys != 0]))
    is_explained = loose and is_single and not problem.errors.stated
    if not is_explained and (noise := sensor_errors(last.step, rng)):
        start = last.step.end, replace(last.learned, noise=noise)
        history += solver.history(*start, last.step.tolerance)
        # A drift may as well be the law's misfit, but offsets are the sensors' own.
        loose = loose if noise.error("drift") else None
    return replace(Collocated.of(history[-1], history), relaxed=loose, path=solver.path)
