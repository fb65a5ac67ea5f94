"""One Gauss–Newton step in the weights and the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import superpose
from epgp.compute.ridge import Ridge
from epgp.inference.gauss_newton.collocation import Linearised, State
from epgp.model.model import Model
from epgp.model.noise import LOG_FLOOR, Noise, variations
from epgp.pde import Unknown
from epgp.precision import DIFFERENCE_STEP, TINY
from epgp.problem.placing import is_angle, place_ranges
from epgp.problem.problem import Problem
from epgp.problem.readings import real_values
from epgp.settings import FEW_STEPS
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.ridge import RidgeFit

# Posterior draws, which show what a linearisation leaves out.
_DRAWS = 8
# A coefficient's prior deviation, in changes that are as large as its equation's terms.
_BROAD = 10.0
# Readings are met this much better than the equations, unless their noise is larger.
_LEAD = 0.03


def coefficient_bounds(problem: Problem) -> Array:
    """(2, coefficients): the lower and upper bounds. Those of a sensor's place keep it in the
    box."""
    if problem.is_held:
        return np.array([problem.typical, problem.typical])
    unknowns = (own for own in problem.pde.parameters.values() if isinstance(own, Unknown))
    bounds = np.reshape([own.bounds or (-np.inf, np.inf) for own in unknowns], (-1, 2)).astype(
        float
    )
    for place, ends in place_ranges(problem.pde, problem.box, problem.readings).items():
        bounds[place] = bounds[place] if is_angle(problem.readings, place) else ends
    return bounds.T


def units_of(laws: Sequence[Linearised]) -> Array:
    """For each coefficient, the change that would alter its equation by the size of the terms."""
    values, units = laws[0].values, []
    for unit in np.eye(len(values)):
        size = abs(values @ unit) or 1.0
        # A coefficient may be far smaller than it would have to be to matter.
        for _ in range(FEW_STEPS):
            other = values + 1e-3 * size * unit
            changes = []
            for law, moved in ((law, replace(law, values=other)) for law in laws):
                # A factor of a whole equation changes the size of its terms, but no residual.
                changes += [moved.residual_of(law.jets) / law.sizes - law.relative]
                changes += [moved.sizes / law.sizes - 1]
            change = max(np.sqrt(np.mean(np.abs(np.nan_to_num(own)) ** 2)) for own in changes)
            size *= np.clip(1e-3 / (change + TINY), 1e-4, 1e4) if change else 1.0
        units.append(size)
    return np.array(units)


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The linear problem of one step: the rows of the `problem`, and the `laws` about the `start`.

    The laws' relative errors have the `deviations`, which are at least the `tolerance`.
    """

    problem: Problem
    start: State
    laws: Sequence[Linearised]
    deviations: Sequence[Array]
    tolerance: float
    prior: Model

    @cached_property
    def data(self) -> Data:
        system = self.start.space.system
        rows = (
            law.readings(system, own) for law, own in zip(self.laws, self.deviations, strict=True)
        )
        problem = replace(self.problem, readings=(*self.problem.readings, *rows))
        return Data(problem, self.start.space, groups=self.prior.noise.groups)

    @cached_property
    def is_law(self) -> Array:
        return np.asarray(np.arange(self.data.held.size) >= self.problem.size)

    @property
    def is_given(self) -> Array:
        """Which rows are conditions or laws."""
        problem = self.problem
        return np.asarray(np.arange(self.data.held.size) >= problem.size - problem.condition_rows)

    def model(self, noise: Noise) -> Model:
        """The prior with this noise, raised to a floor that follows the `tolerance`. No row is
        trusted far beyond the equations, as the features may not resolve the field so finely
        yet."""
        held, system = self.data.held, self.start.space.system
        sizes = held.scales * variations(noise.groups)[held.group]
        # A condition's values may be constant, so it is measured against a field of size 1.
        ones = np.ones(system.dimension)
        terms = np.concatenate([np.full(p.size, p.term_sizes(ones).max()) for p in held.probes])
        sizes = np.where(self.is_given, np.maximum(sizes, terms), sizes)
        least = _LEAD * self.tolerance * held.group_means(sizes) + TINY
        floor = np.clip(2 * np.log(least / (held.group_means(held.spread) + TINY)), LOG_FLOOR, 20)
        own = np.where(noise.of_kind("learned"), noise.theta, floor * ~noise.of_kind("known"))
        is_law = held.group_means(self.is_law) > 0
        theta = np.where(is_law, 0.0, np.clip(own, floor, 20))
        return replace(self.prior, noise=replace(noise, theta=theta))


class GaussNewtonStep(RidgeFit):
    """The ridge regression of a `linear` problem, with the learned coefficients as more columns.

    The coefficients `change` by so many `units`. Each of the `axes` is a change of them by one
    standard deviation. The `ridge` has the readings less the effect of that `change`.
    """

    def __init__(self, linear: Linearisation, model: Model, design: Design) -> None:
        super().__init__(model, design)
        self.linear, self.units = linear, units_of(linear.laws)
        self._at_start, self.change, self.axes = self.ridge, np.zeros(0), np.zeros((0, 0))
        if len(self.units):
            reduced = self._reduced(self.ridge, self._columns)
            left, sizes, right = np.linalg.svd(reduced[:, :-1], full_matrices=False)
            low, high = (coefficient_bounds(linear.problem) - linear.start.values) / self.units
            self.change = np.clip(right.T @ (left.T @ reduced[:, -1] / sizes), low, high)
            self.axes = right.T / sizes
            self.ridge = self.ridge.with_values(self.ridge.values - self._columns @ self.change)

    @staticmethod
    def _reduced(ridge: Ridge, columns: Array) -> Array:
        """[A b] of the least-squares problem in the coefficients, with the weights eliminated."""
        size, whitened = columns.shape[1], ridge.whiten(np.column_stack([columns, ridge.values]))
        return np.vstack([whitened, np.eye(size, size + 1) / _BROAD])

    def log_evidence_given(self, chosen: Array) -> float:
        """log p(measurements | conditions, laws), with the weights and the coefficients integrated
        out: the log-density of all rows, less that of the given ones."""

        def deviance(ridge: Ridge, columns: Array) -> float:
            *pivots, misfit = np.abs(np.diag(np.linalg.qr(self._reduced(ridge, columns), "r")))
            return float(misfit**2 + ridge.log_determinant + 2 * np.log(pivots).sum())

        given, held = self.linear.is_given, self.linear.data.held
        gain = deviance(self._at_start, self._columns) + self.errors.excess
        gain -= deviance(self._at_start.take(given), self._columns[given])
        variances = held.deviations(self.model.noise)[~given] ** 2
        return -0.5 * float(gain + np.log(2 * np.pi * variances).sum())

    def _misfits(self, weights: Array, values: Array, jets: Sequence[Array]) -> Array:
        """The whitened residuals of the readings, and of the equations before linearisation."""
        problem, held = self.linear.problem, self.linear.data.held
        if len(values):
            seen = problem.observations(self.linear.start.at(values).space, held.groups)
            fitted = [superpose(self.model.basis, weights[:, None], p)[:, 0] for p in seen.probes]
            parts = [seen.values - np.concatenate(fitted)]
        else:
            parts = [(held.values - held.spread * (self.design.matrix @ weights))[: problem.size]]
        for law, own in zip(self.linear.laws, jets, strict=True):
            # With sizes that follow the coefficients, scaling a whole equation gains nothing.
            moved = replace(law, values=values) if len(values) else law
            relative = np.where(np.isfinite(law.relative), moved.residual_of(own) / moved.sizes, 0)
            parts.append(-real_values(relative, problem.copies))
        return np.asarray(self.errors.whiten(np.concatenate(parts) / held.spread))

    @property
    def _keeps_basis(self) -> bool:
        return tuple(self.linear.start.basis) == self.model.basis

    @cached_property
    def _columns(self) -> Array:
        """(rows, m): the Jacobian of the whitened readings in the coefficients, in `units`."""
        start, jets = self.linear.start, [law.jets for law in self.linear.laws]
        weights = start.weights if self._keeps_basis else super().weights
        changes = (
            self._misfits(weights, start.values - step, jets)
            - self._misfits(weights, start.values + step, jets)
            for step in DIFFERENCE_STEP * np.diag(self.units)
        )
        columns = np.reshape(list(changes), (len(self.units), len(self.design.values))).T
        return np.asarray(np.nan_to_num(columns) / (2 * DIFFERENCE_STEP))

    def responses(self, changes: Array) -> Array:
        """The responses of the weights, to some changes (m, s) of the coefficients in `units`."""
        responses = self.ridge.explain(self._columns @ changes, 2)[0]
        return np.asarray(-self.model.scales[:, None] * responses)

    @cached_property
    def _line_search(self) -> tuple[State, float]:
        """The end of the step, and the root mean square of the full step's linearisation error, in
        deviations of the laws."""
        start, laws, scales = self.linear.start, self.linear.laws, self.model.scales
        values, none = start.values + self.units * self.change, np.zeros((len(scales), 0))
        full = State(start.at(values).space, self.model.basis, super().weights, none)
        ends = full.linearised(law.site for law in laws)
        if not all(law.equation.is_linear for law in laws):
            full = replace(full, draws=self.draws(_DRAWS))

        def between(first: Array, second: Array, length: float) -> Array:
            return np.asarray(second + (1 - length) * (first - second)) if length < 1 else second

        def loss(length: float) -> float:
            weights = between(start.weights, full.weights, length)
            jets = [between(a.jets, b.jets, length) for a, b in zip(laws, ends, strict=True)]
            misfits = self._misfits(weights, between(start.values, values, length), jets)
            squares = np.nan_to_num(misfits @ misfits, nan=np.inf)
            return float(squares + np.sum((weights / scales) ** 2))

        excess = np.sqrt(max(loss(1.0) - self.ridge.misfit, 0) / self.linear.is_law.sum())
        if excess < 1 or not self._keeps_basis:
            return full, excess
        length = min((1.0, 0.5, 0.2, 0.05), key=loss)
        shorter = replace(full, weights=between(start.weights, full.weights, length))
        return shorter.at(between(start.values, values, length)), excess

    @property
    def end(self) -> State:
        """The state after the step, which is shortened where that lowers the nonlinear loss."""
        return self._line_search[0]

    @property
    def weights(self) -> Array:
        return self.end.weights

    @property
    def has_converged(self) -> bool:
        return self._line_search[1] < 1
