"""The one objective: a model conditioned on readings, and its loss.

The loss is −log p(measurements | conditions, model) − log p(model), plus half the χ² of the
conditions. That last part makes a prior broad enough to meet them, and cannot reward a narrow one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.compute.blas import gram, triangle
from epgp.compute.features import features
from epgp.model.channels import Channels
from epgp.model.model import Model
from epgp.model.noise import NoiseGroup, given
from epgp.model.observations import Observations
from epgp.precision import NEGLIGIBLE, SLIGHT
from epgp.solvers.fields import Field


@dataclass(frozen=True, eq=False)
class Design:
    """The design matrix and the readings, with each row divided by its spread.

    The rows of a noise group may be replaced by any others with the same Gram matrix, so `counts`
    keeps the true number of readings. `data` are the readings themselves, if they are in memory.
    A design that was compressed keeps the `whole` one.
    """

    matrix: Array
    values: Array
    group: Array
    counts: Array
    log_spread: float  # summed over the readings that count towards the evidence
    data: Observations | None = None
    channels: Channels | None = None
    whole: Design | None = None

    @staticmethod
    def of(basis: Basis, data: Observations) -> Design:
        matrix = features(basis, data.probes)
        matrix /= data.spread[:, None]
        counts = np.bincount(data.group, minlength=len(data.groups))
        log_spread = float(np.log(data.spread[~given(data.groups)[data.group]]).sum())
        values = data.values / data.spread
        return Design(matrix, values, data.group, counts, log_spread, data, data.channels)

    def compressed(self) -> Design:
        """The design reduced by QR to at most features + 1 rows for each group. With independent
        errors, it has the same evidence."""
        rows = np.column_stack([self.matrix, self.values])
        blocks = [rows[self.group == index] for index in range(len(self.counts))]
        blocks = [triangle(block) if len(block) > rows.shape[1] else block for block in blocks]
        group = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        rows = np.vstack(blocks)
        matrix, values = rows[:, :-1].copy(), rows[:, -1].copy()
        return replace(self, matrix=matrix, values=values, group=group, channels=None, whole=self)

    def of_groups(self, chosen: Array, groups: tuple[NoiseGroup, ...]) -> Design:
        """The rows of some groups of conditions."""
        rows, counts = chosen[self.group], self.counts * chosen
        log_spread = float((counts * ~given(groups)) @ np.log([group.scale for group in groups]))
        data = self.data and self.data.of_groups(chosen)
        return Design(
            self.matrix[rows], self.values[rows], self.group[rows], counts, log_spread, data
        )

    @cached_property
    def normal(self) -> Array | None:
        """The Gram matrix, where forming it once serves every choice of hyperparameters."""
        usable = len(self.counts) == 1 and self.matrix.shape[1] <= len(self.matrix)
        return gram(self.matrix) if usable else None


@dataclass(frozen=True, eq=False)
class Curvature:
    """The gradient and two Hessians of the loss in the hyperparameters, and the longest step,
    `reach`.

    Each variance's curvature is the secant along MacKay's update, so that one step can correct an
    error of orders of magnitude. The block-diagonal Hessian `separate` gives that update itself.
    `joint` is the average information matrix, which also has the coupling between variances.
    """

    gradient: Array
    joint: Array
    separate: Array
    reach: Array | float = np.inf


def secants(change: Array) -> Array:
    """(1 − e^−change)/change: the mean curvature along a change of a log-variance."""
    change = np.clip(change, -20, 20) + NEGLIGIBLE
    return np.asarray(-np.expm1(-change) / change)


class Conditioned(ABC):
    """A model conditioned on a design."""

    def __init__(self, model: Model, design: Design) -> None:
        self.model, self.design = model, design

    @property
    def rows(self) -> int:
        return int(self.design.counts.sum())

    @cached_property
    def log_evidence(self) -> float:
        """The log-density of the readings in the user's units, less half the given rows' χ²."""
        noise = self.model.noise.log_determinant(self.design.counts)
        return -0.5 * (self._deviance + noise) - self.design.log_spread

    def log_evidence_given(self, chosen: Array) -> float:
        """log p(other rows | the `chosen` groups of conditions) = log p(all) − log p(chosen)."""
        if not chosen.any():
            return self.log_evidence
        conditions = self.design.of_groups(chosen, self.model.noise.groups)
        return self.log_evidence - type(self)(self.model, conditions).log_evidence

    @cached_property
    def loss(self) -> float:
        return self.model.penalty - self.log_evidence

    @property
    def _deviance(self) -> float:
        """yᵀC⁻¹y + log det C, where y are the readings over the deviations of their independent
        errors, and C is the covariance of y."""
        raise NotImplementedError

    @property
    @abstractmethod
    def field(self) -> Field:
        """The posterior."""

    @abstractmethod
    def curvature(self) -> Curvature: ...

    def under(self, model: Model) -> Self:
        """The same rows under other hyperparameters."""
        return type(self)(model, self.design)

    def moved(self, step: Array) -> Model:
        """The model after a step in its hyperparameters."""
        return self.model.with_theta(self.model.theta + step)


def marginal_loss(fit: Conditioned) -> float:
    """The loss with the hyperparameters integrated out, by Laplace's approximation."""
    prior = fit.model.hyperprior.precision + SLIGHT * np.eye(len(fit.model.theta))
    return fit.loss + 0.5 * float(
        np.linalg.slogdet(prior + fit.curvature().joint)[1] - np.linalg.slogdet(prior)[1]
    )
