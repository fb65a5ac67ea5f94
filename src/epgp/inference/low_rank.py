"""The solver for a model of features alone: one ridge regression."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from epgp.arrays import Array
from epgp.compute.blas import product
from epgp.compute.bounded import bounded_step
from epgp.compute.ridge import Ridge
from epgp.inference.evidence import Conditioned, Curvature, Design, secants
from epgp.inference.fields import FeatureField, Seen
from epgp.model.model import Model
from epgp.model.terms import Hyperprior


def _mackay_change(
    counts: Array, squares: Array, jacobian: Array, hyperprior: Hyperprior, theta: Array
) -> Array:
    """The change of some log-variances that matches squares to counts, as if they did not interact.

    Each has determined `counts` numbers, whose squares sum to `squares` in units of the variance.
    """
    step = np.zeros(len(theta))
    for _ in range(8 if len(theta) else 0):
        now, left = theta + step, squares * np.exp(-np.clip(jacobian @ step, -30, 30))
        gradient = 0.5 * jacobian.T @ (counts - left) + hyperprior.gradient(now)
        hessian = (jacobian.T * (0.125 * counts + 0.375 * left)) @ jacobian + hyperprior.precision
        change = bounded_step(hessian, gradient, hyperprior.lower - now, hyperprior.upper - now)
        step += change
        if -gradient @ change < 0.02:
            break
    return np.asarray(jacobian @ step)


class LowRank(Conditioned):
    """The `ridge` has the whitened readings, and weights in units of their prior deviations."""

    def __init__(self, model: Model, design: Design) -> None:
        super().__init__(model, design)
        noise, normal = model.noise, design.normal
        matrix = noise.whiten(design.group, design.matrix * model.scales)
        if normal is not None:
            factors = model.scales / noise.factors[0]
            normal = normal * factors
            normal *= factors[:, None]
        self.ridge = Ridge(matrix, design.values / noise.factors[design.group], normal)
        zeros = noise.of_kind("zero")[design.group]
        self._given = Ridge(matrix[zeros], np.zeros(zeros.sum())) if zeros.any() else None

    @property
    def _deviance(self) -> float:
        given = self._given.log_determinant if self._given else 0.0
        return self.ridge.misfit + self.ridge.log_determinant - given

    @property
    def weights(self) -> Array:
        """The posterior mean of the features' weights."""
        return np.asarray(self.model.scales * self.ridge.solution[0])

    @cached_property
    def freedom(self) -> Array:
        """For each noise group, the readings that are not used up by the weights."""
        design, size = self.design, len(self.design.counts)
        if size == 1 and self.ridge.in_weight_space:
            return np.asarray(np.maximum(design.counts - self.ridge.leverages.sum(), 1e-9))
        merged = design.counts - np.bincount(design.group, minlength=size)
        return np.asarray(merged + np.bincount(design.group, self.ridge.precisions, size))

    def determined(self, kind: str) -> float:
        """How many weights of the terms of that kind the readings determine."""
        leverages = self.model.per_term(self.ridge.leverages)
        return sum(float(own.sum()) for term, own in leverages.items() if term.kind == kind)

    @cached_property
    def field(self) -> FeatureField:
        model, data = self.model, self.design.data
        prior = FeatureField.before_data(model)
        if data is None:
            return prior.given_rows(self.ridge.design, self.ridge.values, self.weights)
        return prior.given(Seen.of(data, model.noise), self.weights)

    def curvature(self) -> Curvature:
        model, ridge, group, noise = self.model, self.ridge, self.design.group, self.model.noise
        (weights, errors), groups = ridge.solution, np.eye(len(noise.groups))
        # The share of each weight's variance that the readings remove, beyond the zeros.
        informed = np.maximum(ridge.leverages - (self._given.leverages if self._given else 0), 0)
        gradients, moves, counts = [], [], model.per_term(informed)
        for term, means in model.per_term(weights).items():
            jacobian = term.jacobian
            change = _mackay_change(counts[term], means**2, jacobian, term.hyperprior, term.theta)
            gradients.append(0.5 * jacobian.T @ (counts[term] - means**2))
            moves.append((means * np.sqrt(secants(change)))[:, None] * jacobian)
        freedom, squares = self.freedom + 2 * noise.prices, errors**2 @ groups[group]
        change = _mackay_change(freedom, squares, groups, noise.hyperprior, noise.theta)
        noise_moves = errors[:, None] * groups[group] * np.sqrt(secants(change))
        whitened = ridge.whiten(np.hstack([product(ridge.design, block_diag(*moves)), noise_moves]))
        return Curvature(
            np.concatenate([*gradients, 0.5 * (freedom - squares)]),
            0.5 * product(whitened.T, whitened),
            0.5 * block_diag(*(move.T @ move for move in (*moves, noise_moves))),
        )

    def moved(self, step: Array) -> Model:
        """The step is shortened until no variance jumps blindly into the data."""
        room = np.minimum(4 + np.maximum(-np.log(self.ridge.leverages + 1e-300) - 1, 0), 60)
        for _ in range(30):
            model = super().moved(step)
            if (model.log_variances - self.model.log_variances <= room).all():
                break
            step = 0.6 * step
        return model
