"""A path and its changes as a `Fit`: the path is the known part, and the changes are features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.frame import Frame
from epgp.basis.piecewise import Piecewise
from epgp.basis.system import System
from epgp.diagnostics.exactness.shortfall import Shortfall
from epgp.inference.gauss_newton.uncertainty import coefficient_covariance
from epgp.inference.ode.continuation import Continued
from epgp.inference.ode.disturbances import Disturbance, is_disturbable
from epgp.inference.ode.disturbed import Disturbed
from epgp.inference.ode.estimation import BROAD, PathEstimate, design_of
from epgp.inference.ode.misfit import Forced
from epgp.inference.ode.path import Path
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.spread import Spread, on_bounds
from epgp.inference.ode.tangent import combined
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.terms import fixed_term
from epgp.precision import ROUNDING
from epgp.problem.estimates import Alternative, Coefficients
from epgp.problem.problem import Problem
from epgp.problem.readings import noise_groups
from epgp.search.fit import Fit
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.fields import FeatureField
from epgp.solvers.ridge import RidgeFit

# The source's deviations are learned from few effective readings, and count this many times.
_COVER = 2.0


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedFit(Fit):
    """The fit of an ODE's path. A fit to a similar problem starts from its local `minima`, or from
    its `disturbed` estimate."""

    minima: Sequence[PathEstimate] = ()
    disturbed: Disturbed | None = None
    has_input_errors: bool = True  # whether it allows for any gaps and noise of the inputs


class PathFit(RidgeFit):
    """A ridge fit on the changes of a path. Its features meet the conditions, so the design has the
    measurements alone."""

    def log_evidence_given(self, chosen: Array) -> float:
        return self.log_evidence


class AtMinimum(PathFit):
    """A fit whose known part is already the posterior mean, so that its weights are zero."""

    @property
    def weights(self) -> Array:
        return np.zeros(len(self.model.scales))


def system_of(problem: Problem, sizes: Array, values: Array) -> System:
    """The system in the frame of a path. `sizes` are those of the unknowns' real parts, and then of
    any imaginary ones."""
    low, high = problem.box
    frame = Frame((low + high) / 2, (high - low) / 2, sizes.reshape(problem.copies, -1).max(axis=0))
    return System(problem.pde, frame, values, problem.copies)


@dataclass(frozen=True, eq=False)
class PathSpace:
    """The functions on the mesh of a `path`. The unknowns are scaled by how the `inner` one varies,
    which also linearises the conditions."""

    problem: PathProblem
    path: Path
    inner: Path

    @cached_property
    def system(self) -> System:
        sizes = self.inner.ranges[self.problem.dynamics.jet_orders == 0]
        return system_of(self.problem.problem, sizes, self.path.values)

    def block(self, series: Array) -> Piecewise:
        """Legendre series on the mesh as a scaled block. With none, it has one function, which is
        zero."""
        frame, copies = self.system.frame, self.system.copies
        series = series if series.size else np.zeros((*series.shape[:3], 1))
        scaled = series / np.tile(frame.balance, copies)[:, None]
        return Piecewise.of(frame.normalised(self.path.edges), scaled)

    def known(self, change: Array | float = 0.0) -> Piecewise:
        return self.block(self.path.series((self.path.numbers + change)[..., None]))

    def data(self, noise: Noise) -> tuple[Data, Noise]:
        """The data with the conditions as rows, and the noise of those too."""
        problem, stated = self.problem.problem, self.problem.stated(self.inner)
        if problem.measured or stated:
            problem = replace(problem, readings=(*problem.measured, *stated))
        else:
            problem = problem.with_conditions(0, self.path.values)
        noise = noise.including(
            noise_groups(self.system, problem.conditions) if problem.conditions else ()
        )
        return Data(problem, Space(self.system, (self.known(),)), groups=noise.groups), noise

    def model(self, series: Array, scales: Array, noise: Noise) -> Model:
        logs = 2 * np.log(scales if len(scales) else np.ones(1))
        return Model((fixed_term("paths", [self.block(series)], logs),), noise)


def _design(estimate: PathEstimate, jacobian: Array, model: Model) -> Design:
    """The design of a path's fit. The measurements see none of any further features."""
    jacobian = np.pad(jacobian, ((0, 0), (0, len(model.scales) - jacobian.shape[1])))
    return design_of(estimate.seen, jacobian, estimate.residuals, len(model.noise.groups))


def _breadth_price(estimate: PathEstimate) -> float:
    """The price that turns the evidence under the `BROAD` prior into that under a prior of size 1,
    which is what exact equations use."""
    singular = estimate.freedom.axes[1]
    return float(np.log(np.hypot(singular, 1) / np.hypot(BROAD * singular, 1)).sum())


def _completed(fit: Fit, continued: Continued, errors: Array) -> Fit:
    complaints = continued.complaints(errors)
    return replace(
        fit,
        wide=fit.model,
        law_residuals=continued.residuals(),
        shortfall=Shortfall((), np.zeros(1), complaints) if complaints else None,
    )


def near_readings(estimate: PathEstimate) -> Fit:
    """The fit from the first row to the last, which is all that the other kinds of row look at."""
    space, freedom = PathSpace(estimate.problem, estimate.path, estimate.path), estimate.freedom
    (data, noise), free = space.data(estimate.noise), freedom.axes[2]
    series = estimate.path.series(combined(freedom.tangent.basis, free)[0])
    model = space.model(series, np.full(free.shape[1], BROAD), noise)
    fit = AtMinimum(model, _design(estimate, freedom.jacobian(free), model))
    return Fit(data=data, fits=[fit], price=_breadth_price(estimate))


def measured_fit(spread: Spread) -> Fit:
    """The fit over the whole domain. The covariance is that at fixed coefficients, which have their
    own."""
    estimate, continued, count = spread.best, spread.continued, spread.varied
    space = PathSpace(estimate.problem, continued.path, estimate.path)
    (data, noise), (slopes, more) = space.data(estimate.noise), spread.numbers
    series, errors = continued.path.series(slopes), continued.errors(None)
    scales, jacobian = BROAD / spread.sizes, spread.freedom.jacobian(spread.axes)
    model = space.model(series, scales, noise)
    added = np.concatenate([continued.path.series(more), continued.error_series(errors)], axis=3)
    wide = space.model(
        np.concatenate([series[..., count:], added], axis=3),
        np.append(scales[count:], np.ones(added.shape[3])),
        spread.noise.including(noise.groups),
    )

    def alternative(axis: int, sign: int) -> Alternative:
        values = continued.path.values + sign * spread.changes[1][:, axis]
        known = space.known(sign * slopes[..., axis])
        return Alternative(replace(space.system, values=values), (known,), np.ones(1))

    @np.errstate(all="ignore")
    def coefficients() -> Coefficients | None:
        pairs = tuple((alternative(axis, 1), alternative(axis, -1)) for axis in range(count))
        return (
            Coefficients(spread.covariance, (), pairs, spread.notes)
            if len(space.system.values)
            else None
        )

    fit = SolvedFit(
        data=data,
        fits=[AtMinimum(model, _design(estimate, jacobian, model))],
        coefficients=coefficients,
        price=_breadth_price(estimate),
        spread=AtMinimum(wide, _design(estimate, jacobian[:, count:], wide)).field,
        has_input_errors=is_disturbable(estimate.problem),
    )
    return _completed(fit, continued, errors)


def forced_fit(forced: Forced, strict: Fit) -> Fit:
    """The fit with the random source. Its covariance has the effect of the coefficients too."""
    estimate, (numbers, changes), found = forced.estimate, forced.changes, forced.fit
    path = replace(forced.path, values=forced.path.values + changes @ found.weights)
    space = PathSpace(estimate.problem, path, estimate.path)
    data, noise = space.data(found.model.noise)
    model = space.model(path.series(numbers), found.model.scales, noise)
    counts = np.pad(found.design.counts, (0, len(noise.groups) - len(found.design.counts)))
    fit = PathFit(model, replace(found.design, counts=counts))
    is_source = np.arange(len(model.scales)) >= len(forced.freedom.axes[1])
    scales = model.scales * np.where(is_source, _COVER, 1.0)
    spread = PathFit(space.model(path.series(numbers), scales, noise), fit.design).field
    axes = spread.root.times((changes * scales).T.copy()).T
    covariance = coefficient_covariance(axes, forced.freedom.tangent.units)
    coefficients = Coefficients(covariance, (), ()) if len(axes) else None
    return replace(
        strict,
        data=data,
        fits=[fit],
        price=strict.price + found.model.price,
        coefficients=lambda: coefficients,
        wide=model,
        spread=spread,
    )


def _at_mode(now: Disturbed, space: PathSpace) -> SolvedFit:
    """The path alone, with the evidence of the whole state-space model."""
    assert now.seen is not None
    data, noise = space.data(now.noise)
    model = space.model(
        space.path.series(space.path.numbers[..., None][..., :0]), np.zeros(0), noise
    )
    design = design_of(now.seen, np.zeros((now.seen.size, 1)), now.residuals, len(noise.groups))
    fit = SolvedFit(data=data, fits=[AtMinimum(model, design)], disturbed=now)
    prices = sum(error.price for error in noise.shared)
    return replace(fit, price=fit.log_evidence - now.log_evidence(1.0) + prices)


def disturbed_near_readings(now: Disturbed) -> Fit:
    return _at_mode(now, PathSpace(now.problem, now.path, now.path))


def disturbed_fit(now: Disturbed, inner: Path) -> Fit:
    """The fit over the whole domain, and scaled as the `inner` path is. Its covariance has the
    effect of the coefficients too."""
    whole, continued = now.continued()
    space, (numbers, axes) = PathSpace(now.problem, continued.path, inner), whole.scatter(_COVER)
    fit, errors = _at_mode(whole, space), continued.errors(None)
    parts = continued.path.series(continued.padded(numbers)), continued.error_series(errors)
    series = np.concatenate(parts, axis=3)
    covariance = coefficient_covariance(axes, now.problem.units(now.path))
    bound = on_bounds(now.problem, now.path)
    fit = replace(
        fit,
        coefficients=lambda: Coefficients(covariance, (), (), bound) if len(axes) else None,
        spread=FeatureField.before_data(space.model(series, np.ones(series.shape[3]), fit.noise)),
        disturbed=now,
    )
    return _completed(fit, continued, errors)


def unmeasured_fit(continued: Continued, rougher: Path, inputs: Sequence[Disturbance]) -> Fit:
    """The fit to conditions alone. Its covariance is that of the numerical error, and of the errors
    of any `inputs`, which are already in the equations."""
    space = PathSpace(continued.problem, continued.path, continued.inner)
    data, noise = space.data(Noise((), np.zeros(0)))
    series = continued.error_series(errors := continued.errors(rougher))
    model = space.model(series[..., :0], np.zeros(0), noise)
    count = len(space.system.values)
    axes = np.zeros((count, 0))
    if inputs:
        numbers, axes = Disturbed(
            continued.problem, None, continued.solved, noise, (*inputs,)
        ).scatter(1)
        series = np.concatenate([series, continued.path.series(continued.padded(numbers))], axis=3)
    fit = SolvedFit(
        data=data,
        fits=[AtMinimum(model, data.design(model, data.size))],
        has_input_errors=is_disturbable(continued.problem),
        spread=FeatureField.before_data(space.model(series, np.ones(series.shape[3]), noise)),
    )
    if count:
        variances = (rougher.values - continued.path.values) ** 2 + (ROUNDING * rougher.values) ** 2
        fit = replace(
            fit, coefficients=lambda: Coefficients(np.diag(variances) + axes @ axes.T, (), ())
        )
    return _completed(fit, continued, errors)
