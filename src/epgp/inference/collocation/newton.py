"""One Gauss–Newton step in the weights and the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import superpose
from epgp.inference.collocation.linearising import Iterate, Linearised
from epgp.model.model import Model
from epgp.model.noise import LOG_FLOOR, Noise, variations
from epgp.pde import Unknown
from epgp.problem.problem import Problem
from epgp.problem.readings import real_values
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.ridge import RidgeFit

_DRAWS, _DIFFERENCE_STEP = 8, 1e-5
# A coefficient's prior deviation, in changes that are as large as its equation's terms.
_BROAD = 10.0
# Readings are met this much better than the equations, unless their noise is larger.
_LEAD = 0.03


def coefficient_bounds(problem: Problem) -> Array:
    """(2, m)"""
    unknowns = (own for own in problem.pde.parameters.values() if isinstance(own, Unknown))
    return np.reshape([own.bounds or (-np.inf, np.inf) for own in unknowns], (-1, 2)).T


def units_of(laws: Sequence[Linearised]) -> Array:
    """For each coefficient, the change that would alter its equation by the size of the terms."""
    values, units = laws[0].values, []
    for unit in np.eye(len(values)):
        size = abs(values @ unit) or 1.0
        # A coefficient may be far smaller than it would have to be to matter.
        for _ in range(4):
            other = values + 1e-3 * size * unit
            changes = (
                (law.equation(law.positions, other, law.jets) / law.sizes - law.relative)
                for law in laws
            )
            change = max(np.sqrt(np.mean(np.abs(np.nan_to_num(own)) ** 2)) for own in changes)
            size *= np.clip(1e-3 / (change + 1e-300), 1e-4, 1e4) if change else 1.0
        units.append(size)
    return np.array(units)


@dataclass(frozen=True, eq=False)
class Step:
    """From the `start`, with the readings of the `problem` and the `laws`, whose relative random
    sources have the `deviations`, and at least the `tolerance`."""

    problem: Problem
    start: Iterate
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

    @cached_property
    def noise(self) -> Noise:
        """No reading is trusted far beyond the equations, which the features may not resolve
        yet."""
        held, noise = self.data.held, self.prior.noise
        counts = np.maximum(np.bincount(held.group, minlength=len(noise.groups)), 1)
        spreads = np.bincount(held.group, held.spread / held.scales, len(counts)) / counts
        sizes = variations(noise.groups)
        floor = np.maximum(
            2 * np.log(_LEAD * self.tolerance * sizes / (spreads + 1e-300)), LOG_FLOOR
        )
        own = np.where(
            noise.of_kind("learned"), noise.theta, np.where(noise.of_kind("known"), 0, floor)
        )
        is_law = np.isin(np.arange(len(counts)), held.group[self.is_law])
        return replace(noise, theta=np.where(is_law, 0.0, np.clip(own, np.minimum(floor, 20), 20)))

    @cached_property
    def fit(self) -> RidgeFit:
        """At the coefficients of the start."""
        model = replace(self.prior, noise=self.noise)
        return RidgeFit(model, Design.of(model.basis, self.data.held))

    def _misfits(self, weights: Array, values: Array, jets: Sequence[Array]) -> Array:
        """The whitened residuals of the readings and of the equations themselves."""
        held, copies = self.data.held, self.problem.copies
        if len(values):
            seen = self.problem.observations(self.start.at(values).space, held.groups)
            fitted = [superpose(self.prior.basis, weights[:, None], p)[:, 0] for p in seen.probes]
            parts = [seen.values - np.concatenate(fitted)]
        else:
            own = ~self.is_law
            parts = [(held.values - held.spread * (self.fit.design.matrix @ weights))[own]]
        for law, own in zip(self.laws, jets, strict=True):
            # With sizes that follow the coefficients, scaling a whole equation gains nothing.
            moved = replace(law, values=values) if len(values) else law
            relative = np.where(np.isfinite(law.relative), moved.residual_of(own) / moved.sizes, 0)
            parts.append(-real_values(relative, copies))
        return np.asarray(self.fit.errors.whiten(np.concatenate(parts) / held.spread))

    @cached_property
    def units(self) -> Array:
        return units_of(self.laws)

    @cached_property
    def columns(self) -> Array:
        """(rows, m): how the whitened readings change with each coefficient, in its `units`."""
        weights = self.start.weights if self._is_on_basis else self.fit.weights
        jets, values = [law.jets for law in self.laws], self.start.values
        changes = (
            self._misfits(weights, values - step, jets)
            - self._misfits(weights, values + step, jets)
            for step in _DIFFERENCE_STEP * np.diag(self.units)
        )
        columns = np.reshape(list(changes), (len(values), self.data.held.size)).T
        return np.asarray(np.nan_to_num(columns) / (2 * _DIFFERENCE_STEP))

    @property
    def _is_on_basis(self) -> bool:
        return tuple(self.start.basis) == self.prior.basis

    @cached_property
    def _coefficient_step(self) -> tuple[Array, Array]:
        """With the weights eliminated: its mean, and a root of its covariance, in `units`."""
        ridge, size = self.fit.ridge, len(self.units)
        if not size:
            return np.zeros(0), np.zeros((0, 0))
        reduced = ridge.whiten(np.column_stack([self.columns, ridge.values]))
        reduced = np.vstack([reduced, np.eye(size, size + 1) / _BROAD])
        left, sizes, right = np.linalg.svd(reduced[:, :-1], full_matrices=False)
        low, high = (coefficient_bounds(self.problem) - self.start.values) / self.units
        step = np.clip(right.T @ (left.T @ reduced[:, -1] / sizes), low, high)
        return step, right.T / sizes

    @property
    def axes(self) -> Array:
        """Columns of changes of the coefficients, in `units`, each of one standard deviation."""
        return self._coefficient_step[1]

    def responses(self, changes: Array) -> Array:
        """Of the weights, to some changes (m, s) of the coefficients in `units`."""
        return np.asarray(
            -self.prior.scales[:, None] * self.fit.ridge.explain(self.columns @ changes, 2)[0]
        )

    @cached_property
    def solution(self) -> tuple[Array, Array]:
        """The weights over their prior deviations, and the whitened residuals."""
        ridge = self.fit.ridge
        if not len(self.units):
            return ridge.solution
        return ridge.explain(ridge.values - self.columns @ self._coefficient_step[0], 4)

    def _draws(self) -> Array:
        if all(law.equation.is_linear for law in self.laws):
            return np.zeros((len(self.prior.scales), 0))
        return self.fit.draws(_DRAWS)

    @cached_property
    def _searched(self) -> tuple[Iterate, float]:
        start, scales = self.start, self.prior.scales
        values = start.values + self.units * self._coefficient_step[0]
        full = Iterate(
            start.at(values).space, self.prior.basis, scales * self.solution[0], self._draws()
        )
        ends = [
            law.jets
            for law in replace(full, draws=full.draws[:, :0]).linearised(self.laws[0].positions)
        ]

        def loss(length: float) -> float:
            def between(first: Array, second: Array) -> Array:
                return np.asarray(second + (1 - length) * (first - second))

            weights = between(start.weights, full.weights) if length < 1 else full.weights
            jets = [between(law.jets, end) for law, end in zip(self.laws, ends, strict=True)]
            misfits = self._misfits(weights, between(start.values, values), jets)
            return float(
                np.nan_to_num(misfits @ misfits, nan=np.inf) + np.sum((weights / scales) ** 2)
            )

        promised = sum(own @ own for own in self.solution)
        # What the linearisation left out, in deviations of the random source.
        excess = np.sqrt(max(loss(1.0) - promised, 0) / self.is_law.sum())
        if excess < 1 or not self._is_on_basis:
            return full, excess
        length = min((1.0, 0.5, 0.2, 0.05), key=loss)
        weights = full.weights + (1 - length) * (start.weights - full.weights)
        values = values + (1 - length) * (start.values - values)
        return replace(full, weights=weights).at(values), excess

    @property
    def end(self) -> Iterate:
        """The step is shortened where that lowers the loss of the equations themselves."""
        return self._searched[0]

    @property
    def has_converged(self) -> bool:
        return self._searched[1] < 1
