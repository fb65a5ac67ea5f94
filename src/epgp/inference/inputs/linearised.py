"""A fit as a linear regression, which tells how it would change with an error in an input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, basis_size
from epgp.compute.features import features, total
from epgp.inference.coefficients.descent import Trial, tried
from epgp.inference.coefficients.minima import WIDEST
from epgp.inference.coefficients.uncertainty import mean_of
from epgp.inference.inputs.cells import ErrorCells
from epgp.model.covariance import ErrorCovariance
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.precision import SLIGHT
from epgp.problem.estimates import Alternative, Basin
from epgp.search.fit import Fit
from epgp.solutions.responses.drives import InputErrors, error_responses
from epgp.solvers.ridge import RidgeFit

# In the logarithm of a coefficient: the longest step of a difference.
_DIFFERENCE = 1e-3
# No row counts as more exact than this share of its column.
_LEAST_NOISE = SLIGHT
# A feature that moves the readings by less than this many deviations is left out.
_UNSEEN = 0.1


def floored(noise: Noise) -> Noise:
    return replace(noise, theta=np.maximum(noise.theta, 2 * np.log(_LEAST_NOISE)))


@dataclass(frozen=True, eq=False)
class Shift:
    """One deviation of the coefficients' `values`, and two means that are two deviations apart."""

    values: Array
    means: tuple[Alternative, Alternative]


@dataclass(frozen=True, eq=False)
class LinearisedFit:
    """A trial, linearised in its coefficients and weights. The `columns` are the changes of the
    mean along each axis of the coefficients, and then along the principal directions of the
    weights."""

    trial: Trial
    basin: Basin | None

    @staticmethod
    def of(fit: Fit) -> LinearisedFit:
        """The fit, linearised on the readings in memory."""
        data, best = replace(fit.data, stream=None), fit.fits[0]
        is_whole = best.design.data is data.held or not fit.data.stream
        return LinearisedFit(
            Trial(fit.data, best) if is_whole else Trial.of(best.model, data), fit.basin
        )

    @property
    def data(self) -> Observations:
        return self.trial.data.held

    @cached_property
    def errors(self) -> ErrorCovariance:
        return self.data.errors(floored(self.trial.fit.model.noise))

    @cached_property
    def axes(self) -> Array:
        axes = self.basin.axes if self.basin else np.zeros((len(self.trial.values), 0))
        return np.asarray(axes * _DIFFERENCE / np.linalg.norm(axes, axis=0))

    def moved(self, step: Array) -> Array:
        """The coefficients after a step along the `axes`."""
        if self.basin is None:
            return self.trial.values
        ranges, move = self.basin.ranges, self.axes @ step[: self.axes.shape[1]]
        move /= max(np.abs(move).max(initial=0), 1)
        return ranges.clipped(ranges.to_values(ranges.to_steps(self.trial.values) + move))

    @cached_property
    def _features(self) -> tuple[Array, Array]:
        """The weights' principal directions that the readings see, and their columns."""
        model = self.trial.fit.model
        matrix = features(model.basis, self.data.probes) * model.scales
        white = matrix / np.sqrt(self.errors.variances)[:, None]
        sizes, directions = np.linalg.svd(np.linalg.qr(white, "r"), full_matrices=False)[1:]
        directions = directions[sizes > _UNSEEN].T
        return directions * model.scales[:, None], matrix @ directions

    @cached_property
    def columns(self) -> Array:
        def residuals(trial: Trial | None) -> Array:
            fit = (trial or self.trial).fit
            assert isinstance(fit, RidgeFit)
            return fit.residuals

        others = (tried(self.trial, self.moved(own)) for own in np.eye(self.axes.shape[1]))
        slopes = [residuals(self.trial) - residuals(own) for own in others]
        return np.column_stack([*slopes, self._features[1]])

    @property
    def precisions(self) -> Array:
        """The prior precision of each column's weight."""
        count = self.axes.shape[1]
        return np.where(np.arange(self.columns.shape[1]) < count, (_DIFFERENCE / WIDEST) ** 2, 1)

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        white = self.errors.whiten(self.columns.copy())
        left, right = np.linalg.qr(np.vstack([white, np.diag(np.sqrt(self.precisions))]))
        return left[: len(white)], right

    def loss(self, targets: Array) -> float:
        """The negative log evidence of other values of the rows, up to a constant."""
        (left, right), white = self._factors, self.errors.whiten(targets.copy())
        weights = left.T @ white
        squares = np.sum((white - left @ weights) ** 2)
        squares += self.precisions @ np.linalg.solve(right, weights) ** 2
        volume = np.log(self.errors.variances).sum() + self.errors.excess
        return float((squares + volume) / 2 + np.log(np.abs(np.diagonal(right))).sum())

    def blocks(self, errors: InputErrors) -> tuple[Block, ...]:
        space = self.trial.data.space
        return error_responses(space.particular, space.system.frame, errors)

    def read(self, blocks: Basis) -> Array:
        return np.concatenate([total(blocks, probe) for probe in self.data.probes])

    def _steps(self, changes: Array) -> Array:
        """The steps by which the fit makes up for `changes` (rows, k) of the known part."""
        left, right = self._factors
        return -np.linalg.solve(right, left.T @ self.errors.whiten(changes.copy()))

    def _shift(self, blocks: Basis, step: Array) -> Shift:
        count, trial = self.axes.shape[1], self.trial
        basis = (*blocks, *trial.fit.model.basis)
        weights = np.append(np.ones(basis_size(blocks)), self._features[0] @ step[count:])
        other = step[:count].any() and tried(trial, self.moved(step))
        none = Alternative(trial.data.space.system, (), np.zeros(0))
        ahead, behind = (mean_of(other), mean_of(trial)) if other else (none, none)
        ahead = Alternative(ahead.system, (*ahead.basis, *basis), np.append(ahead.weights, weights))
        means = (
            replace(ahead, weights=2 * ahead.weights),
            replace(behind, weights=2 * behind.weights),
        )
        return Shift(self.moved(step) - trial.values, means)

    def shifts(self, errors: Sequence[InputErrors]) -> list[Shift]:
        """How the fit moves under each of some errors."""
        blocks = list(map(self.blocks, errors))
        steps = self._steps(np.column_stack(list(map(self.read, blocks))))
        return list(map(self._shift, blocks, steps.T))

    def drawn(self, cells: ErrorCells, errors: Array) -> list[Shift]:
        """How the fit moves under errors (cells, logs, k), whose outer products sum to a
        covariance. They are rotated so that only the first few move the coefficients, and need
        further fits."""
        count, steps = self.axes.shape[1], np.zeros((self.columns.shape[1], errors.shape[2]))
        if self.columns.any():
            each = (self.read(self.blocks(cells.signals(own))) for own in np.moveaxis(errors, 2, 0))
            steps = self._steps(np.column_stack(list(each)))
        if count:
            mixing = np.linalg.qr(steps[:count].T, "complete")[0]
            steps, errors = steps @ mixing, errors @ mixing
            steps[:count, count:] = 0
        blocks = (self.blocks(cells.signals(own)) for own in np.moveaxis(errors, 2, 0))
        return list(map(self._shift, blocks, steps.T))
