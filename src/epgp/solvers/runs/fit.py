"""The evidence of many runs that share a model: the sum of theirs, and its curvature."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from epgp.arrays import Array
from epgp.compute.blas import product
from epgp.model.model import Model
from epgp.model.noise import given
from epgp.solvers.evidence import Conditioned, Curvature, secants
from epgp.solvers.fields import FeatureField
from epgp.solvers.ridge import limited, mackay_step
from epgp.solvers.runs.design import BatchDesign
from epgp.solvers.runs.ridge import BatchRidge

# The Hessian is estimated from so many sums of the runs with random signs.
_SKETCHES = 3


class BatchFit:
    """The posterior means of some runs of a batch, with the sums that the evidence needs."""

    def __init__(self, solver: BatchRidge, columns: Array) -> None:
        self.solver, self.columns = solver, columns
        self.values, self._draws, self._volumes = solver.completed(columns)
        self.weights, self.errors = solver.explain(self.values)

    @staticmethod
    def of(model: Model, design: BatchDesign) -> BatchFit:
        scales = model.scales * np.sqrt(design.level[0])
        solver = BatchRidge(design, model.noise, design.rows.matrix, scales)
        return BatchFit(solver, np.arange(design.values.shape[1]))

    @cached_property
    def log_evidences(self) -> Array:
        """The log evidence of each run."""
        solver, rows, is_given = self.solver, self.solver.design.rows, self.solver.is_given
        volume = solver.ridge.log_determinant + solver.errors.excess
        volume -= solver.given.log_determinant if is_given.any() else 0.0
        volume += solver.noise.log_determinant(rows.counts) + 2 * rows.log_spread
        units = np.log(2 * np.pi * solver.design.data.spread**2)
        volumes = volume + self._volumes - units @ solver.design.missing[:, self.columns]
        return np.asarray(-0.5 * ((self.weights**2).sum(0) + (self.errors**2).sum(0) + volumes))

    @cached_property
    def lost(self) -> tuple[Array, Array]:
        """The weights and the errors that explain a draw of the missing readings. Their expected
        squares are what the gaps take from the leverages and the degrees of freedom (Fisher's
        identity)."""
        if not len(self.solver.gaps):
            return np.zeros((len(self.weights), 1)), np.zeros((len(self.errors), 1))
        return self.solver.explain(self._draws)

    @cached_property
    def leverages(self) -> Array:
        """The leverages of a run with every reading, beyond those that the given rows have."""
        ridge, is_given = self.solver.ridge, self.solver.is_given
        if not is_given.any():
            return ridge.rough_leverages
        return np.asarray(np.maximum(ridge.leverages - self.solver.given.leverages, 0))

    def sketches(self) -> tuple[Array, Array]:
        """A few weights and errors, whose outer products sum to about those of all runs."""
        if (count := len(self.columns)) <= _SKETCHES:
            return self.weights, self.errors
        signs = np.random.default_rng(0).choice([-1, 1], (count, _SKETCHES)) / np.sqrt(_SKETCHES)
        return self.weights @ signs, self.errors @ signs


class RunsFit(Conditioned):
    """A model conditioned on batches of runs, whose log evidences add. The sizes of shared errors
    within a run are not learned."""

    def __init__(self, model: Model, designs: Sequence[BatchDesign]) -> None:
        super().__init__(model, designs[0].rows)
        self.designs, self.batches = designs, [BatchFit.of(model, own) for own in designs]

    def under(self, model: Model) -> Self:
        return type(self)(model, self.designs)

    @property
    def rows(self) -> int:
        return sum(int((~own.missing).sum()) for own in self.designs)

    @cached_property
    def log_evidence(self) -> float:
        return float(sum(own.log_evidences.sum() for own in self.batches))

    @property
    def field(self) -> FeatureField:
        """The field of a run which has not been read."""
        return FeatureField.before_data(self.model)

    def _sums(self) -> tuple[Array, Array, Array, Array]:
        """For each weight, and then for each group of noise: how many numbers the runs determine,
        and the sum of their squares."""
        size, sums = len(self.model.noise.groups), []
        for own in self.batches:
            count, group = len(own.columns), own.solver.design.rows.group
            freedom = count * own.solver.ridge.rough_precisions - (own.lost[1] ** 2).sum(axis=1)
            informed = count * own.leverages - (own.lost[0] ** 2).sum(axis=1)
            each = (np.bincount(group, v, size) for v in (freedom, (own.errors**2).sum(axis=1)))
            sums.append((informed, (own.weights**2).sum(axis=1), *each))
        counts, squares, freedom, misses = (
            np.sum(part, axis=0) for part in zip(*sums, strict=True)
        )
        noise = self.model.noise
        freedom = np.where(given(noise.groups), 0, np.maximum(freedom, 0)) + 2 * noise.prices
        return counts, squares, freedom, misses

    def curvature(self) -> Curvature:
        model, noise = self.model, self.model.noise
        counts, squares, freedom, misses = self._sums()
        gradients, moves, sums = [], [], model.per_term(squares)
        for term, own in model.per_term(counts).items():
            jacobian, prior = term.jacobian, term.hyperprior
            step = mackay_step(np.maximum(own, 0), sums[term], jacobian, prior, term.theta)
            gradients.append(0.5 * jacobian.T @ (own - sums[term]))
            moves.append(np.sqrt(secants(jacobian @ step))[:, None] * jacobian)
        size, padding = len(freedom), (0, len(noise.parameters) - len(freedom))
        identity = np.eye(size, len(noise.parameters))
        step = mackay_step(freedom, misses, identity, noise.hyperprior, noise.parameters)
        changes, by_group = block_diag(*moves), identity * np.sqrt(secants(step))
        joint = np.zeros((len(model.theta),) * 2)
        for batch in self.batches:
            ridge, members = batch.solver.ridge, by_group[batch.solver.design.rows.group]
            for weights, errors in zip(*(own.T for own in batch.sketches()), strict=True):
                columns = ridge.times(weights[:, None] * changes), errors[:, None] * members
                whitened = ridge.whiten(np.hstack(columns))
                joint += 0.5 * product(whitened.T, whitened)
        separate = ((changes.T * squares) @ changes, (by_group.T * misses) @ by_group)
        gradient = np.concatenate([*gradients, np.pad(0.5 * (freedom - misses), padding)])
        return Curvature(gradient, joint, 0.5 * block_diag(*separate))

    def moved(self, step: Array) -> Model:
        return limited(self.model, step, np.max([own.leverages for own in self.batches], axis=0))
