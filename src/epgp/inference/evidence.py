"""The evidence of a model, and its maximisation over the variances of weights and noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, lapack

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.compute.blas import gram, product, triangle
from epgp.compute.features import features
from epgp.compute.ridge import Ridge, prefers_weight_space
from epgp.inference.observations import (
    EXACT_PRICE,
    NoiseGroup,
    Observations,
    noise_belief,
    of_kind,
)
from epgp.priors.parts import Belief, Part
from epgp.progress import tick


@dataclass(frozen=True, eq=False)
class Model:
    """A prior, and the log of each noise group's variance factor."""

    parts: tuple[Part, ...]
    noise: Array

    @property
    def basis(self) -> tuple[Exponentials, ...]:
        return tuple(block for part in self.parts for block in part.basis)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kind of each block of the basis."""
        return tuple(part.kind for part in self.parts for _ in part.basis)

    @property
    def theta(self) -> Array:
        return np.concatenate([*(part.theta for part in self.parts), self.noise])

    def with_theta(self, theta: Array) -> Model:
        *pieces, noise = np.split(theta, np.cumsum([len(part.theta) for part in self.parts]))
        parts = (replace(part, theta=piece) for part, piece in zip(self.parts, pieces, strict=True))
        return Model(tuple(parts), noise)

    def per_part(self, values: Array) -> list[Array]:
        """Split an array with an entry for each feature."""
        return np.split(values, np.cumsum([part.size for part in self.parts])[:-1])


@dataclass(frozen=True, eq=False)
class Design:
    """Features and readings over their spreads.

    The rows of a noise group may be replaced by any others with the same Gram matrix, so `counts`
    keeps the true number of readings.
    """

    matrix: Array
    values: Array
    group: Array
    counts: Array
    groups: tuple[NoiseGroup, ...]
    log_spread: float  # summed over the readings that count towards the evidence

    @staticmethod
    def of(basis: Sequence[Exponentials], data: Observations) -> Design:
        matrix = features(basis, data.probes)
        matrix /= data.spread[:, None]
        counts = np.bincount(data.group, minlength=len(data.groups))
        log_spread = float(np.log(data.spread[~of_kind(data.groups, "zero")[data.group]]).sum())
        return Design(
            matrix, data.values / data.spread, data.group, counts, data.groups, log_spread
        )

    def compressed(self) -> Design:
        """The same evidence from at most features + 1 rows for each noise group."""
        rows = np.column_stack([self.matrix, self.values])
        blocks = [rows[self.group == index] for index in range(len(self.groups))]
        blocks = [triangle(block) if len(block) > rows.shape[1] else block for block in blocks]
        group = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        rows = np.vstack(blocks)
        return replace(self, matrix=rows[:, :-1].copy(), values=rows[:, -1].copy(), group=group)

    @cached_property
    def normal(self) -> Array | None:
        """The Gram matrix, where forming it once serves every choice of hyperparameters."""
        usable = len(self.groups) == 1 and prefers_weight_space(*self.matrix.shape)
        return gram(self.matrix) if usable else None


class Evidence:
    """A model conditioned on a design."""

    def __init__(self, model: Model, design: Design) -> None:
        self.model, self.design = model, design
        self.log_variances = np.concatenate([part.log_variances for part in model.parts])
        self.scales = np.exp(0.5 * np.clip(self.log_variances, -160, 160))
        self.row_scales = np.exp(-0.5 * model.noise)[design.group]
        matrix = design.matrix * self.scales
        matrix *= self.row_scales[:, None]
        normal = design.normal
        if normal is not None:
            factors = self.scales * self.row_scales[0]
            normal = normal * factors
            normal *= factors[:, None]
        self.ridge = Ridge(matrix, design.values * self.row_scales, normal)
        self.zero = of_kind(design.groups, "zero")
        rows = self.zero[design.group]
        self.given = Ridge(matrix[rows], np.zeros(rows.sum())) if rows.any() else None

    @cached_property
    def log_evidence(self) -> float:
        """The log-density of the readings, in the user's units."""
        design = self.design
        noise = (design.counts * ~self.zero) @ (self.model.noise + np.log(2 * np.pi))
        volume = self.ridge.log_determinant - (self.given.log_determinant if self.given else 0)
        return -0.5 * float(self.ridge.misfit + volume + noise) - design.log_spread

    @property
    def informed(self) -> Array:
        """The share of each weight's variance that the readings remove, beyond the zeros."""
        given = self.given.leverages if self.given else 0.0
        return np.asarray(np.maximum(self.ridge.leverages - given, 0))

    @cached_property
    def loss(self) -> float:
        """What a fit minimises: the negative log evidence, and the beliefs' penalties."""
        model = self.model
        penalty = sum(part.belief.penalty(part.theta) for part in model.parts)
        return penalty + noise_penalty(self.design.groups, model.noise) - self.log_evidence

    @property
    def weights(self) -> Array:
        """The posterior mean of the features' weights."""
        return np.asarray(self.scales * self.ridge.solution[0])

    @cached_property
    def freedom(self) -> Array:
        """For each noise group, the readings that are not used up by the weights."""
        design = self.design
        if len(design.groups) == 1 and self.ridge.in_weight_space:
            return np.asarray(np.maximum(design.counts - self.ridge.leverages.sum(), 1e-9))
        size = len(design.groups)
        merged = design.counts - np.bincount(design.group, minlength=size)
        return np.asarray(merged + np.bincount(design.group, self.ridge.precisions, size))


def noise_penalty(groups: tuple[NoiseGroup, ...], noise: Array) -> float:
    price = EXACT_PRICE * float(noise[of_kind(groups, "exact")].sum())
    return price + noise_belief(groups).penalty(noise)


def bounded_step(hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """A Newton step within lower ≤ step ≤ upper; entries that leave are held at their bound."""
    step = np.zeros(len(gradient))
    free = ~(((lower >= 0) & (gradient >= 0)) | ((upper <= 0) & (gradient <= 0)))
    padded = hessian + np.diag(1e-10 * hessian.diagonal() + 1e-12)
    while free.any():
        step[free] = -lapack.dgesv(padded[free][:, free], (gradient + padded @ step)[free])[2]
        outside = (step < lower) | (step > upper)
        if not outside.any():
            break
        free &= ~outside
        step = np.where(free, 0.0, np.clip(step, lower, upper))
    return step


@dataclass(frozen=True, eq=False)
class _Variances:
    """Some variances as the data see them: each has determined `counts` numbers, whose squares,
    in units of that variance, sum to `squares`. The evidence's gradient is their difference."""

    counts: Array
    squares: Array
    jacobian: Array
    belief: Belief
    theta: Array

    @property
    def gradient(self) -> Array:
        pull = 0.5 * self.jacobian.T @ (self.counts - self.squares)
        return np.asarray(pull + self.belief.gradient(self.theta))

    def mackay_step(self) -> Array:
        """The step that matches squares to counts, as if the variances did not interact."""
        belief, jacobian, step = self.belief, self.jacobian, np.zeros(len(self.theta))
        for _ in range(8):
            theta = self.theta + step
            squares = self.squares * np.exp(-np.clip(jacobian @ step, -30, 30))
            gradient = 0.5 * jacobian.T @ (self.counts - squares) + belief.gradient(theta)
            curvature = 0.125 * self.counts + 0.375 * squares
            hessian = (jacobian.T * curvature) @ jacobian + belief.precision
            change = bounded_step(hessian, gradient, belief.lower - theta, belief.upper - theta)
            step += change
            if -gradient @ change < 0.02:
                break
        return step


class _Ascent:
    """Steps from one point: Newton's method with the average information for a Hessian.

    Each variance's curvature is taken along MacKay's update, so that a variance which is wrong by
    orders of magnitude is mended in one step. `coupling` 0 gives that update itself, and 1 the
    full average information, which also knows that one variance can stand in for another.
    """

    def __init__(self, state: Evidence) -> None:
        model, design, ridge = state.model, state.design, state.ridge
        weights, errors = ridge.solution
        self.state, groups = state, len(design.groups)
        blocks = [
            _Variances(counts, means**2, part.law.jacobian(part.theta), part.belief, part.theta)
            for part, counts, means in zip(
                model.parts, model.per_part(state.informed), model.per_part(weights), strict=True
            )
        ]
        counts = state.freedom + 2 * EXACT_PRICE * of_kind(design.groups, "exact")
        squares = np.bincount(design.group, errors**2, groups)
        belief = noise_belief(design.groups)
        lower, upper = (np.where(state.zero, model.noise, b) for b in (belief.lower, belief.upper))
        belief = replace(belief, lower=lower, upper=upper)
        blocks.append(_Variances(counts, squares, np.eye(groups), belief, model.noise))
        self.gradient = np.concatenate([block.gradient for block in blocks])
        self.lower = np.concatenate([block.belief.lower - block.theta for block in blocks])
        self.upper = np.concatenate([block.belief.upper - block.theta for block in blocks])
        self.prior = block_diag(*(block.belief.precision for block in blocks))
        changes = [np.clip(block.jacobian @ block.mackay_step(), -20, 20) for block in blocks]
        secants = [np.sqrt(-np.expm1(-change - 1e-9) / (change + 1e-9)) for change in changes]
        moves = [
            (means * secant)[:, None] * block.jacobian
            for means, secant, block in zip(model.per_part(weights), secants, blocks, strict=False)
        ]
        moves.append((errors * secants[-1][design.group])[:, None] * np.eye(groups)[design.group])
        self.separate = 0.5 * block_diag(*(move.T @ move for move in moves))
        shifts = np.hstack([product(ridge.design, block_diag(*moves[:-1])), moves[-1]])
        whitened = ridge.whiten(shifts)
        self.joint = 0.5 * product(whitened.T, whitened)

    def step(self, coupling: float) -> Array:
        hessian = coupling * self.joint + (1 - coupling) * self.separate + self.prior
        return bounded_step(hessian, self.gradient, self.lower, self.upper)

    def moved(self, step: Array) -> Model:
        """The model after the step, shortened until no variance jumps blindly into the data."""
        state = self.state
        room = 4 + np.maximum(-np.log(state.ridge.leverages + 1e-300) - 1, 0)
        for _ in range(30):
            model = state.model.with_theta(state.model.theta + step)
            after = np.concatenate([part.log_variances for part in model.parts])
            rise = np.maximum(after, -160) - np.maximum(state.log_variances, -160)
            if (rise <= np.minimum(room, 60)).all():
                break
            step = 0.6 * step
        return model


def maximise(model: Model, design: Design, tolerance: float = 0.3, steps: int = 30) -> Evidence:
    """Learn the hyperparameters, until a step promises or gains less than `tolerance` nats."""
    state, slack = Evidence(model, design), 0.3
    for _ in range(steps):
        tick()
        ascent = _Ascent(state)
        for length in (1.0, 0.5, 0.15):
            step = length * ascent.step(1 - slack)
            if -0.5 * ascent.gradient @ step < 0.5 * tolerance:
                return state
            trial = Evidence(ascent.moved(step), design)
            if trial.loss < state.loss:
                break
            slack = min(1.0, 5 * slack)
        else:
            return state
        gain, state = state.loss - trial.loss, trial
        if gain < tolerance and length == 1:
            break
        slack = max(slack / 3, 0.02) if gain > -0.3 * ascent.gradient @ step else min(1, 2 * slack)
    return state
