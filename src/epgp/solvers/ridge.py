"""The solver for a model of features alone: one ridge regression."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from epgp.arrays import Array
from epgp.compute.blas import product
from epgp.compute.bounded import bounded_step
from epgp.compute.ridge import REFINED, Ridge
from epgp.model.model import Model
from epgp.model.noise import given
from epgp.model.terms import Hyperprior
from epgp.precision import DIFFERENCE_STEP, TINY
from epgp.settings import DRAWS, MANY_STEPS, SOME_STEPS
from epgp.solvers.evidence import Conditioned, Curvature, Design, secants
from epgp.solvers.fields import FeatureField, Seen

# The Hessian of MacKay's step weighs the counts by this share, and the squares by the rest.
_COUNTS_SHARE = 0.25
# The most by which a step raises a log-variance, beyond what takes its leverage to 1/e; and the
# factor by which a step that would is shortened.
_MOST_RISE, _SHORTER = 4.0, 0.6


def mackay_step(
    counts: Array, squares: Array, jacobian: Array, hyperprior: Hyperprior, theta: Array
) -> Array:
    """MacKay's update as a step in `theta`, with the variances taken to be independent.

    It minimises ½·Σ (counts·δ + squares·e^−δ) and the hyperprior's penalty, for the changes
    δ = jacobian·step of the log-variances. `counts` are the effective numbers of determined
    weights, and `squares` their squared means in units of their variances.
    """
    step = np.zeros(len(theta))
    for _ in range(SOME_STEPS if len(theta) else 0):
        now, left = theta + step, squares * np.exp(-np.clip(jacobian @ step, -30, 30))
        gradient = 0.5 * jacobian.T @ (counts - left) + hyperprior.gradient(now)
        weights = 0.5 * (_COUNTS_SHARE * counts + (1 - _COUNTS_SHARE) * left)
        hessian = (jacobian.T * weights) @ jacobian + hyperprior.precision
        change = bounded_step(hessian, gradient, hyperprior.lower - now, hyperprior.upper - now)
        step += change
        if -gradient @ change < 0.02:
            break
    return step


def limited(model: Model, step: Array, leverages: Array) -> Model:
    """The model after a step, shortened so that no variance of low leverage rises at once into the
    range where it would dominate the fit."""
    room = np.minimum(_MOST_RISE + np.maximum(-np.log(leverages + TINY) - 1, 0), 60)
    for _ in range(MANY_STEPS):
        moved = model.with_theta(model.theta + step)
        if (moved.log_variances - model.log_variances <= room).all():
            break
        step = _SHORTER * step
    return moved


class RidgeFit(Conditioned):
    """A model of features, conditioned by ridge regression. The `ridge` has the whitened readings,
    and weights in units of their prior deviations."""

    def __init__(self, model: Model, design: Design) -> None:
        super().__init__(model, design)
        noise = model.noise
        self.errors = noise.covariance(design.group, design.channels)
        values = self.errors.whiten(design.values.copy())
        if len(design.counts) == 1 and self.errors.is_independent:
            scales = model.scales / noise.factors[0]
            self.ridge = Ridge(design.matrix, values, scales, normal=design.normal)
        elif self.errors.is_independent:
            self.ridge = Ridge(design.matrix, values, model.scales, noise.factors[design.group])
        else:
            self.ridge = Ridge(self.errors.whiten(design.matrix.copy()), values, model.scales)

    @cached_property
    def _given(self) -> Ridge | None:
        rows = given(self.model.noise.groups)[self.design.group]
        return self.ridge.take(rows) if rows.any() else None

    @property
    def _deviance(self) -> float:
        volume = self.ridge.log_determinant - (self._given.log_determinant if self._given else 0.0)
        return self.ridge.misfit + volume + self.errors.excess

    def log_evidence_given(self, chosen: Array) -> float:
        if self._given and (chosen == given(self.model.noise.groups)).all():
            return self.log_evidence + 0.5 * self._given.misfit
        return super().log_evidence_given(chosen)

    @property
    def weights(self) -> Array:
        """The posterior mean of the features' weights."""
        return np.asarray(self.model.scales * self.ridge.solution[0])

    @property
    def residuals(self) -> Array:
        """The residuals of the readings in memory, in the user's units."""
        design = self.design.whole or self.design
        assert design.data is not None
        return np.asarray(design.data.spread * (design.values - design.matrix @ self.weights))

    @property
    def complexity(self) -> float:
        """The part of the loss that pays for the model: its Occam factor, in nats."""
        return 0.5 * self.ridge.log_determinant + self.model.price

    def draws(self, count: int) -> Array:
        """Posterior draws of the weights less their mean, by Matheron's rule, with a fixed seed."""
        ridge, rng = self.ridge, np.random.default_rng(0)
        weights, errors = (rng.standard_normal((n, count)) for n in ridge.shape[::-1])
        weights -= ridge.explain(ridge.times(weights) + errors, REFINED)[0]
        return np.asarray(self.model.scales[:, None] * weights)

    @property
    def leverages(self) -> Array:
        return self.ridge.rough_leverages

    @cached_property
    def freedom(self) -> Array:
        """The residual degrees of freedom of each noise group."""
        design, size = self.design, len(self.design.counts)
        if size == 1 and len(design.values) > 2 * len(self.leverages):
            return np.asarray(design.counts - self.leverages.sum())
        merged = design.counts - np.bincount(design.group, minlength=size)
        return np.asarray(merged + np.bincount(design.group, self.ridge.rough_precisions, size))

    def determined(self, kind: str) -> float:
        """How many weights of the terms of that kind the readings determine."""
        leverages = self.model.per_term(self.leverages)
        return sum(float(own.sum()) for term, own in leverages.items() if term.kind == kind)

    @cached_property
    def field(self) -> FeatureField:
        model, data = self.model, self.design.data
        prior = FeatureField.before_data(model)
        if data is None:
            return prior.given_rows(
                self.design.matrix, self.design.values, self.errors, self.weights
            )
        return prior.given(Seen.of(data, model.noise), self.weights)

    def curvature(self) -> Curvature:
        model, ridge, weights = self.model, self.ridge, self.ridge.solution[0]
        # The share of each weight's variance that the readings remove, beyond the given rows.
        informed = self.leverages
        if self._given:  # A difference of estimates would not do.
            informed = np.maximum(ridge.leverages - self._given.leverages, 0)
        gradients, moves, counts = [], [], model.per_term(informed)
        for term, means in model.per_term(weights).items():
            jacobian = term.jacobian
            step = mackay_step(counts[term], means**2, jacobian, term.hyperprior, term.theta)
            gradients.append(0.5 * jacobian.T @ (counts[term] - means**2))
            moves.append((means * np.sqrt(secants(jacobian @ step)))[:, None] * jacobian)
        gradient, noise_moves, separate, is_time = self._noise_curvature()
        whitened = ridge.whiten(np.hstack([ridge.times(block_diag(*moves)), noise_moves]))
        joint = 0.5 * product(whitened.T, whitened)
        separate = np.where(is_time, np.diagonal(joint)[-len(separate) :], separate)
        return Curvature(
            np.concatenate([*gradients, gradient]),
            joint,
            block_diag(*(0.5 * move.T @ move for move in moves), np.diag(separate)),
            np.append(np.full(len(joint) - len(is_time), np.inf), np.where(is_time, 1.0, np.inf)),
        )

    def _noise_curvature(self) -> tuple[Array, Array, Array, Array]:
        """For the noise's parameters: the gradient, the whitened moves of the readings, the
        separate curvature, and which one is a correlation time."""
        noise, residuals = self.model.noise, self.ridge.solution[1]
        members = np.eye(len(noise.groups))[self.design.group]
        if noise.shared:
            counts, squares, moves = self._shared_derivatives(members)
        else:
            counts = self.freedom
            squares = residuals**2 @ members
            moves = residuals[:, None] * members
        own = np.where(given(noise.groups), 0, counts[: len(noise.groups)]) + 2 * noise.prices
        counts = np.append(own, counts[len(own) :])
        is_time = np.arange(len(counts)) >= len(noise.groups) * (1 + len(noise.shared))
        sums = (counts * ~is_time, squares * ~is_time, np.diag(1.0 - is_time))
        slopes = secants(mackay_step(*sums, noise.hyperprior, noise.parameters) * ~is_time)
        return 0.5 * (counts - squares), moves * np.sqrt(slopes), 0.5 * squares * slopes, is_time

    def _shared_derivatives(self, members: Array) -> tuple[Array, Array, Array]:
        """tr(C⁻¹N'), aᵀN'a and the whitened N'a, for each derivative N' of the errors' covariance.

        a is C⁻¹y. The traces come from a few draws whose covariance is C⁻¹ (Hutchinson's method).
        """
        ridge, errors, rng = self.ridge, self.errors, np.random.default_rng(0)
        weights, draws = (rng.standard_normal((n, DRAWS)) for n in ridge.shape[::-1])
        draws = ridge.explain(draws + ridge.times(weights), 2)[1]
        duals = errors.whiten(np.column_stack([ridge.solution[1], draws]), transposed=True)
        changes = [(errors.variances[:, None] * duals, members)]
        changes += [(errors.product(own.kind, duals), members) for own in self.model.noise.shared]
        if self.model.noise.error("drift"):
            slower = replace(errors, times=errors.times * np.exp(DIFFERENCE_STEP)).product(
                "drift", duals
            )
            changes.append(((slower - changes[-1][0]) / DIFFERENCE_STEP, np.ones((len(duals), 1))))
        sums = np.vstack([own.T @ (change * duals) for change, own in changes])
        moves = errors.whiten(np.hstack([change[:, :1] * own for change, own in changes]))
        counts = sums[:, 1:].mean(axis=1)
        # Rows that the reduction removed had independent errors, and no information on the weights.
        counts[: members.shape[1]] += self.design.counts - members.sum(axis=0)
        return counts, sums[:, 0], moves

    def moved(self, step: Array) -> Model:
        return limited(self.model, step, self.leverages)
