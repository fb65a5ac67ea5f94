"""Ridge regression for a batch of runs, with one factorisation.

A run that lacks the rows M has them filled with their conditional mean, which leaves its posterior
mean as it is. With P the inverse of the rows' covariance, they have the covariance (P_MM)⁻¹ given
the others. That is a low-rank change of the posterior's covariance, and of the determinant.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.compute.blas import gram, product, solve_triangle
from epgp.compute.hashing import row_keys
from epgp.compute.ridge import Ridge, unit_columns
from epgp.model.noise import Noise, given, variations
from epgp.precision import EPSILON
from epgp.problem.batches import members
from epgp.solvers.runs.design import BatchDesign

# Below this relative noise, P is too ill-conditioned to fill gaps with.
_LEAST_NOISE = 1e-4


def allows_gaps(noise: Noise) -> bool:
    """Whether runs that lack some readings can share the others' factorisation."""
    # The factor of a stated noise is relative to that noise, and not to the readings.
    sizes = np.where(noise.of_kind("known"), variations(noise.groups), 1)
    return bool((noise.factors > _LEAST_NOISE * sizes)[~given(noise.groups)].all())


class BatchRidge:
    """The `matrix` times the `scales` takes standard normal weights to the rows of the `design`."""

    def __init__(
        self, design: BatchDesign, noise: Noise, matrix: Array, scales: Array | float = 1.0
    ) -> None:
        self.design, self.noise = design, noise.times(design.level[1])
        self.errors = errors = self.noise.covariance(design.rows.group, design.rows.channels)
        self.is_given = given(noise.groups)[design.rows.group]
        self.matrix, self.scales, zeros = matrix, scales, np.zeros(len(matrix))
        if errors.is_independent:
            self.ridge = Ridge(matrix, zeros, scales, np.sqrt(errors.variances))
        else:
            self.ridge = Ridge(errors.whiten(matrix.copy()), zeros, scales)
        self.gaps = np.flatnonzero(design.missing.any(axis=1))

    def on(self, design: BatchDesign) -> BatchRidge:
        """The regression for other runs of the same level, with the same factorisation."""
        other = copy.copy(self)
        other.design, other.gaps = design, np.flatnonzero(design.missing.any(axis=1))
        for name in () if np.array_equal(self.gaps, other.gaps) else ("_among_gaps", "_gap_gains"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def given(self) -> Ridge:
        """The regression of the given rows alone."""
        return self.ridge.take(self.is_given)

    def explain(self, values: Array) -> tuple[Array, Array]:
        """The weights and the whitened errors, for complete columns of values."""
        return self.ridge.with_values(self.errors.whiten(values.copy())).solution

    def duals(self, errors: Array) -> Array:
        """P·y, from the whitened errors of y."""
        return self.errors.whiten(errors.copy(), transposed=True)

    def precision(self, rows: Array) -> Array:
        """P among some rows."""
        if self.errors.is_independent:
            deviations = np.sqrt(self.errors.variances[rows])
            upper = self.ridge.precision_among(rows) / deviations / deviations[:, None]
        else:
            units = unit_columns(len(self.matrix), rows)
            upper = gram(self.ridge.whiten(self.errors.whiten(units)))
        return np.asarray(upper + np.triu(upper, 1).T)

    @cached_property
    def precisions(self) -> Array:
        """The diagonal of P."""
        if self.errors.is_independent:
            return np.asarray(self.ridge.precisions / self.errors.variances)
        return np.diagonal(self.precision(np.arange(len(self.matrix))))

    @property
    def rough_precisions(self) -> Array:
        """The diagonal of P, estimated to about a quarter where that is quicker."""
        if self.errors.is_independent:
            return np.asarray(self.ridge.rough_precisions / self.errors.variances)
        return self.precisions

    @cached_property
    def _among_gaps(self) -> Array:
        return self.precision(self.gaps)

    def patterns(self, columns: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each set of rows that some of these runs lack: those runs' places among the
        `columns`, the rows' places among the `gaps`, and the Cholesky factor of P on the rows."""
        if not len(self.gaps) or not len(columns):
            return
        missing = np.ascontiguousarray(self.design.missing[np.ix_(self.gaps, columns)].T)
        keys = row_keys(np.packbits(missing, axis=1) * 1.0)
        for own in members(keys):
            if len(rows := np.flatnonzero(missing[own[0]])):
                yield own, rows, lapack.dpotrf(self._among_gaps[rows[:, None], rows])[0]

    def completed(self, columns: Array) -> tuple[Array, Array, Array]:
        """For some runs: their values with the gaps filled by the conditional mean, a draw of the
        error of that mean, and log det P_MM."""
        values = np.nan_to_num(self.design.values[:, columns])
        draws, volumes = np.zeros(values.shape), np.zeros(len(columns))
        duals = self.duals(self.explain(values)[1])[self.gaps] if len(self.gaps) else values
        rng = np.random.default_rng(0)
        for own, rows, factor in self.patterns(columns):
            cells = self.gaps[rows, None], own
            values[cells] = -lapack.dpotrs(factor, duals[rows[:, None], own])[0]
            draws[cells] = lapack.dtrtrs(factor, rng.standard_normal((len(rows), len(own))))[0]
            volumes[own] = 2 * np.log(factor.diagonal()).sum()
        return values, draws, volumes

    def weights(self, columns: Array) -> Array:
        """(weights, runs): the posterior means."""
        return self.explain(self.completed(columns)[0])[0]

    def summed_precision(self) -> Array:
        """The sum over the runs of the inverse covariance of the rows that each has."""
        count, whole = self.design.values.shape[1], self.precision(np.arange(len(self.matrix)))
        lost = np.zeros((len(self.gaps),) * 2)
        for own, rows, factor in self.patterns(np.arange(count)):
            lost[rows[:, None], rows] += len(own) * lapack.dpotrs(factor, np.eye(len(rows)))[0]
        return np.asarray(
            count * whole - product(product(whole[:, self.gaps], lost), whole[self.gaps])
        )

    @cached_property
    def _gap_gains(self) -> Array:
        """(gaps, weights): how the value of each row that some run lacks moves the weights."""
        return np.ascontiguousarray(self.explain(unit_columns(len(self.matrix), self.gaps))[0].T)

    def variances(self, features: Array, columns: Array, points: Array) -> Array:
        """(quantities, pairs): for pairs of a run's column and a point, the posterior variance of
        standardised `features` (quantities, points, weights)."""
        flat = features.reshape(-1, features.shape[2])
        root = self.ridge.doubt_root(flat.T)
        found = np.einsum("fn,fn->n", root, root).reshape(features.shape[:2])[:, points]
        if not len(self.gaps):
            return np.asarray(found)
        gains = product(self._gap_gains, flat.T).reshape(-1, *features.shape[:2])
        pairs = members(columns)
        for own, rows, factor in self.patterns(columns[[places[0] for places in pairs]]):
            chosen = np.concatenate([pairs[place] for place in own])
            used, back = np.unique(points[chosen], return_inverse=True)
            lost = gains[rows] if len(used) == gains.shape[2] else gains[rows][..., used]
            lost = solve_triangle(factor, lost.reshape(len(rows), -1), transposed=True)
            found[:, chosen] += np.einsum("mn,mn->n", lost, lost).reshape(-1, len(used))[:, back]
        return np.asarray(found)

    def held_out_precisions(self, columns: Array) -> Array:
        """(rows, runs): the inverse variance of each reading given the others of its run."""
        found = np.repeat(self.precisions[:, None], len(columns), axis=1)
        units = unit_columns(len(self.matrix), self.gaps)
        beside = self.duals(self.explain(units)[1]).T if len(self.gaps) else units
        for own, rows, factor in self.patterns(columns):
            lost = solve_triangle(factor, beside[rows], transposed=True)
            found[:, own] -= np.einsum("mn,mn->n", lost, lost)[:, None]
        return np.asarray(np.maximum(found, EPSILON * self.precisions[:, None]))
