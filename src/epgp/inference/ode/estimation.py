"""The solution, the coefficients and the noise that explain the measurements best."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.piecewise import Piecewise
from epgp.diagnostics.residual_tests import has_pattern, tested_groups
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.path import Path
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.tangent import Freedom, Whitener, combined, projected, resolved
from epgp.model.model import Model
from epgp.model.noise import Noise, given, variations
from epgp.model.observations import Observations
from epgp.model.terms import Term, fixed_term
from epgp.precision import ROUNDING, SLIGHT, SOLVED
from epgp.problem.problem import Problem
from epgp.problem.readings import noise_groups, observe, scaled_system
from epgp.search.least_squares import GaussNewton, Iterate, levenberg_marquardt
from epgp.settings import MOST_STEPS, SOME_POINTS, SOME_STEPS, SURE_DEVIATIONS
from epgp.solvers.evidence import Design
from epgp.solvers.optimiser import maximise
from epgp.solvers.ridge import RidgeFit

# The prior deviation of what the rows leave free, in sizes of the path and units of coefficients.
BROAD = 30.0
# The equations' relative error: at the least, and as a share of the readings' relative noise.
FINEST, _BESIDE_NOISE = SOLVED, 1e-4
# A column that varies by less than this share of its size has its noise measured against that.
_LEVELLED = 0.01
# The gain at which a descent ends, and its longest step, in sizes of the path and the coefficients.
_NATS, _LONGEST_STEP = 1e-3, 2.0


def observations(problem: Problem) -> Observations:
    """The observations of the measurements alone."""
    blocks = [block.settled(problem.typical) for block in problem.measured]
    system = scaled_system(problem.pde, problem.typical, problem.box, blocks, problem.copies)
    groups = tuple(
        replace(own, scale=own.scale * own.variation / _LEVELLED, variation=_LEVELLED)
        if ROUNDING < own.variation < _LEVELLED
        else own
        for own in noise_groups(system, blocks)
    )
    return observe(system, blocks, groups)


def noise_like(seen: Observations, residuals: Array) -> Noise:
    """Independent errors that are as large as the residuals, unless they were stated."""
    squares = seen.group_means((residuals / seen.spread) ** 2)
    if not np.isfinite(squares).all():
        raise Unsolved
    theta = np.log(squares + 1e-10 * variations(seen.groups) ** 2)
    return Noise(seen.groups, theta).with_kind_at("known", 0.0)


def whitener(seen: Observations, noise: Noise) -> Whitener:
    return seen.errors(noise).whiten


@dataclass(frozen=True, eq=False)
class _Solution(Iterate):
    """An iterate of Levenberg–Marquardt on the manifold of solutions. A step runs along the
    tangent, and is then projected back."""

    problem: PathProblem
    path: Path | None  # none where that failed
    whiten: Whitener
    tolerance: float

    @cached_property
    def _residuals(self) -> Array:
        assert self.path is not None
        return self.whiten(self.problem.measurements.residuals(self.path))

    @property
    def objective(self) -> float:
        return float(self._residuals @ self._residuals / 2) if self.path else np.inf

    def linearised(self) -> GaussNewton[_Solution]:
        assert (path := self.path) is not None
        freedom = Freedom.at(self.problem, path, self.whiten)
        if freedom.held.any():  # Those that the step would lead back inside are let go.
            left, singular, free = replace(freedom, held=freedom.held & False).axes
            weights = free @ (singular * (left.T @ -self._residuals) / (singular**2 + BROAD**-2))
            (low, high), rises = self.problem.bounds, freedom.tangent.basis[1] @ weights > 0
            is_pressed = np.where(rises, path.values >= high, path.values <= low)
            freedom = replace(freedom, held=freedom.held & is_pressed)
        left, singular, free = freedom.axes
        curvatures = singular**2 + BROAD**-2

        def moved(step: Array) -> _Solution:
            change = combined(freedom.tangent.basis, free @ step)
            trial = self.problem.clipped(path, change, min(_LONGEST_STEP / np.linalg.norm(step), 1))
            with suppress(Unsolved):
                return replace(self, path=projected(freedom, trial, self.tolerance, 3))
            return replace(self, path=None)

        scaling = np.sqrt(curvatures * curvatures.min(initial=np.inf))
        scaling = np.maximum(scaling, self.objective / len(self._residuals))
        descent = -singular * (left.T @ self._residuals)
        return GaussNewton(np.diag(curvatures), descent, scaling, 1.0, moved)


def design_of(seen: Observations, jacobian: Array, residuals: Array, groups: int = 0) -> Design:
    """The design of the measurements less a path. It has no `data`, since a row's slope in a
    coefficient need not be the reading of any feature."""
    counts = np.bincount(seen.group, minlength=max(groups, len(seen.groups)))
    log_spread = float(np.log(seen.spread[~given(seen.groups)[seen.group]]).sum())
    rows = jacobian / seen.spread[:, None], -residuals / seen.spread
    return Design(*rows, seen.group, counts, log_spread, None, seen.channels)


def placeholder(size: int) -> Term:
    """Broad weights for a design that is given, and whose features are never read."""
    block = Piecewise.of(np.array([-1.0, 1.0]), np.zeros((1, 1, 1, size)))
    return fixed_term("paths", [block], 2 * np.log(BROAD))


@dataclass(frozen=True, eq=False)
class PathEstimate:
    """A solution, and the noise of the measurements that were `seen`."""

    problem: PathProblem
    seen: Observations
    path: Path
    noise: Noise
    wanted: float | None  # the user's tolerance

    @cached_property
    def sizes(self) -> Array:
        """For each reading, the deviation of its column."""
        return np.asarray(self.seen.scales * variations(self.seen.groups)[self.seen.group])

    @property
    def misfit(self) -> float:
        """The largest root mean square of a column's residuals, over its deviation. Any offsets are
        left out."""
        offsets = tuple(own for own in self.noise.shared if own.kind == "offset")
        errors = self.seen.errors(replace(self.noise, shared=offsets))
        squares = errors.whiten(self.residuals.copy()) ** 2 * errors.variances
        return float(np.sqrt(self.seen.group_means(squares / self.sizes**2).max()))

    @cached_property
    def precision(self) -> float:
        """The least error of a reading, over its column's deviation."""
        return float((self.seen.deviations(self.noise) / self.sizes).min())

    @property
    def tolerance(self) -> float:
        """The equations need not hold far better than the readings are known."""
        enough = np.clip(_BESIDE_NOISE * self.precision, FINEST, SLIGHT)
        return float(min(enough, self.wanted or 1.0))

    @cached_property
    def residuals(self) -> Array:
        return self.problem.measurements.residuals(self.path)

    @cached_property
    def freedom(self) -> Freedom:
        found = Freedom.at(self.problem, self.path, whitener(self.seen, self.noise))
        return replace(found, held=found.held & False)

    @cached_property
    def design(self) -> Design:
        jacobian = self.freedom.jacobian(self.freedom.axes[2])
        return design_of(
            self.seen, jacobian if jacobian.size else 0 * self.residuals[:, None], self.residuals
        )

    def learned(self, noise: Noise) -> RidgeFit:
        """The linearised problem, with the noise of the highest evidence near this one."""
        model = Model((placeholder(self.design.matrix.shape[1]),), noise)
        assert isinstance(fit := maximise(model, self.design, nats=0.0), RidgeFit)
        return fit

    @cached_property
    def evidence(self) -> float:
        """The log evidence of the linearised problem, with the noise learned."""
        return -self.learned(self.noise).loss

    @cached_property
    def loss(self) -> float:
        """The negative log-likelihood, with the priors of the noise."""
        errors = self.seen.errors(self.noise)
        white = errors.whiten(self.residuals.copy())
        volume = np.log(errors.variances).sum() + errors.excess
        return float(white @ white + volume) / 2 + self.noise.penalty

    @cached_property
    def has_pattern(self) -> bool:
        """Whether the residuals are too large for the noise or are correlated, or there is a
        drift."""
        seen, misses, noise = self.seen, self.residuals, self.noise
        if not (groups := [rows for _, rows in tested_groups(seen, misses)]):
            return False
        is_large = np.mean((misses**2 / seen.errors(noise).diagonal)[np.concatenate(groups)]) > 2
        return bool(is_large or noise.error("drift") or has_pattern(seen, misses, noise))

    def is_within(self, deviations: Array) -> bool:
        """Whether the residuals are about as small as these."""
        seen, floors = self.seen, 1e-4 * self.sizes
        ratios = seen.group_means((self.residuals / np.maximum(deviations, floors)) ** 2)
        limits = 1.2 + SURE_DEVIATIONS / np.sqrt(np.bincount(seen.group, minlength=len(ratios)) + 1)
        return bool((ratios < limits).all())

    @property
    def is_determined(self) -> bool:
        """Whether the measurements fix all that the equations and conditions leave free."""
        return bool((self.freedom.axes[1] > 1).all())

    def descended(self) -> PathEstimate:
        """The weighted least-squares estimate under this noise, on a mesh that meets the
        tolerance."""
        whiten, tolerance = whitener(self.seen, self.noise), self.tolerance
        path = resolved(self.problem, self.path, whiten, tolerance, MOST_STEPS)
        point = _Solution(self.problem, path, whiten, tolerance)
        return replace(self, path=levenberg_marquardt(point, MOST_STEPS, _NATS, 1e-4).path or path)

    def settled(self) -> PathEstimate:
        """The estimate after improving by turns the mesh, the least squares of the readings, and
        their noise."""
        now = self
        for _ in range(SOME_STEPS):
            now = now.descended()
            if not np.isfinite(now.loss):
                raise Unsolved
            before, after = now.noise, now.learned(now.noise).model.noise
            now, changes = replace(now, noise=after), after.parameters - before.parameters
            is_even = len(changes) == 1 and changes[0] > -3
            is_fine = now.path.refined(10 * now.tolerance) is now.path
            if is_fine and (is_even or np.abs(changes).max() < 0.4):
                return now
        whiten = whitener(now.seen, now.noise)
        return replace(now, path=resolved(now.problem, now.path, whiten, now.tolerance, MOST_STEPS))

    def is_like(self, other: PathEstimate) -> bool:
        """Whether both lie in one minimum, or differ only by a symmetry of the coefficients."""
        times = np.linspace(self.path.edges[0], self.path.edges[-1], SOME_POINTS)
        ranges = self.path.ranges[self.path.scheme.dynamics.jet_orders == 0]
        return bool((np.abs(self.path(times) - other.path(times)) < 3e-3 * ranges).all())
