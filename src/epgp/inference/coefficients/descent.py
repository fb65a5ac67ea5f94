"""The local search: Newton's method on the evidence, with differences scaled to its curvature."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.errors import EquationError
from epgp.inference.coefficients.minima import WIDEST, LocalMinimum
from epgp.model.model import Model
from epgp.precision import ROUNDING, TINY
from epgp.problem.ranges import Ranges
from epgp.progress import show_coefficients, tick
from epgp.search.search import quick_search
from epgp.settings import FEW_STEPS, TIED_NATS, USUAL_STEPS
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.solvers.optimiser import ascend, condition
from epgp.solvers.ridge import RidgeFit

# The log-variance of an error from which on a condition counts as missed.
_GROSS_MISS = 2 * np.log(1e-2)
# Curvatures that differ by less than this share are the same.
_AS_BEFORE = 0.2
# In the logarithm: how far the loss is taken to be quadratic.
_QUADRATIC = 3e-3


class AnyTrial(Protocol):
    """A fit at some values of the coefficients."""

    @property
    def data(self) -> Data: ...

    @property
    def values(self) -> Array: ...

    @property
    def loss(self) -> float: ...

    def at(self, values: Array) -> Self:
        """The fit at other values, with the same hyperparameters."""

    def relearned(self, steps: int) -> Self: ...

    def afresh(self) -> Self | None:
        """The fit with a small prior on new random nodes; None if it has no nodes."""

    def mean(self) -> tuple[Basis, Array]:
        """The features of the posterior mean, and their weights."""


SomeTrial = TypeVar("SomeTrial", bound=AnyTrial)


@dataclass(frozen=True, eq=False)
class Trial:
    """A model conditioned on the data."""

    data: Data
    fit: Conditioned

    @staticmethod
    def of(model: Model, data: Data) -> Trial:
        return Trial(data, condition(model, data.design(model, data.size)))

    @property
    def values(self) -> Array:
        return self.data.space.system.values

    @cached_property
    def loss(self) -> float:
        """The negative log evidence of the measurements given the conditions, with a penalty for
        conditions that are grossly missed.

        The conditions' own density is left out, as it would favour the coefficients that leave the
        prior the least to explain. With finitely many solutions it counts in full, since the
        conditions then constrain the coefficients.
        """
        conditions, model, noise = self.data.condition_groups, self.fit.model, self.fit.model.noise
        if self.data.space.is_finite or conditions.all() or not conditions.any():
            return self.fit.loss
        missed = (noise.prices * conditions) @ np.maximum(noise.theta - _GROSS_MISS, 0)
        penalty = model.penalty - noise.exact_penalty + float(missed)
        return penalty - self.fit.log_evidence_given(conditions)

    def at(self, values: Array) -> Trial:
        tick()
        space = self.data.problem.changed(self.data.space, values)
        return Trial.of(self.fit.model.on(space), self.data.on(space))

    def relearned(self, steps: int) -> Trial:
        return replace(self, fit=ascend(self.fit, TIED_NATS, steps))

    def afresh(self) -> Trial | None:
        if not self.data.space.charts or self.data.stream:
            return None
        return replace(self, fit=quick_search(self.data, np.random.default_rng(0)))

    def mean(self) -> tuple[Basis, Array]:
        assert isinstance(self.fit, RidgeFit)
        return self.fit.model.basis, self.fit.weights


@dataclass(frozen=True, eq=False)
class Optimum(Generic[SomeTrial]):
    """A fit at a local minimum. Each column of `axes` is one standard deviation along a principal
    axis, in `Ranges.to_steps`."""

    trial: SomeTrial
    axes: Array
    travelled: float  # in standard deviations

    @property
    def minimum(self) -> LocalMinimum:
        return LocalMinimum(self.trial.values, self.axes, self.trial.loss)

    def then(self, later: Optimum[SomeTrial]) -> Optimum[SomeTrial]:
        """A `later` optimum that was reached from this one, with both distances `travelled`
        added."""
        return replace(later, travelled=self.travelled + later.travelled)


def tried(trial: SomeTrial, values: Array) -> SomeTrial | None:
    """The fit at other values; None where the walls cannot be built in."""
    with suppress(EquationError):
        return trial.at(values)
    return None


def _stencil(
    trial: SomeTrial, ranges: Ranges, axes: Array, expected: Array | None
) -> tuple[Array, Array, SomeTrial]:
    """The loss's gradient and Hessian along the axes by finite differences, and the best trial met.

    The diagonal takes two fits for each axis. If it matches the curvatures that are `expected` from
    an earlier Hessian, the axes are taken to be principal still, and the mixed differences are
    skipped.
    """
    centre, best, size = ranges.to_steps(trial.values), trial, axes.shape[1]

    def rise(move: Array) -> float:
        nonlocal best
        values = ranges.to_values(centre + move)
        if (other := tried(trial, values)) is None or not np.isfinite(other.loss):
            return np.nan
        if other.loss < best.loss and (ranges.clipped(values) == values).all():
            best = other
        return other.loss - trial.loss

    ahead, behind = (np.array([rise(sign * axis) for axis in axes.T]) for sign in (1, -1))
    hessian = np.diag(ahead + behind)
    is_principal = expected is not None and np.allclose(ahead + behind, expected, rtol=_AS_BEFORE)
    for i, j in () if is_principal else combinations(range(size), 2):
        hessian[i, j] = hessian[j, i] = rise(axes[:, i] + axes[:, j]) - ahead[i] - ahead[j]
    return (ahead - behind) / 2, hessian, best


def descend(
    trial: SomeTrial, ranges: Ranges, axes: Array, rounds: int = USUAL_STEPS
) -> Optimum[SomeTrial]:
    """Alternate between a Newton step in the coefficients and learning the hyperparameters."""
    start, is_principal, measured = ranges.to_steps(trial.values), False, axes
    # With fronts the loss is a staircase, and a flat stair says little about the minimum's width.
    flattest = 1.0 if trial.data.problem.enclosure.has_fronts else 1e-4
    for _ in range(rounds):
        show_coefficients(trial.data.problem.pde.learned, trial.values)
        before = trial.loss
        # Differences over less than rounding show no curvature, so such an axis would stay.
        axes = axes * np.maximum(ROUNDING / (np.abs(axes).max(axis=0) + TINY), 1)
        # Differences span three deviations, to outweigh any roughness of the loss. In a broad
        # minimum they span as little as half of one, to stay where it is quadratic.
        sizes = np.linalg.norm(old := axes, axis=0)
        shares = np.minimum(np.clip(_QUADRATIC / sizes, 0.5, 3), 0.25 / sizes)
        reach = axes * shares
        gradient, hessian, best = _stencil(
            trial, ranges, reach, shares**2 if is_principal else None
        )
        if not (is_principal := bool(np.isfinite(hessian).all())):
            axes = axes / 10
            continue
        curvatures, turn = np.linalg.eigh(hessian)
        widest = WIDEST / np.linalg.norm(reach @ turn, axis=0)
        widths = np.minimum(1 / np.sqrt(np.maximum(np.abs(curvatures), flattest)), widest)
        measured = axes = reach @ turn * widths
        move = -axes @ (widths * (turn.T @ gradient))
        move /= max(np.abs(move).max() / 0.7, 1)
        centre = ranges.to_steps(trial.values)
        promised = 0.5 * np.sum((widths * (turn.T @ gradient)) ** 2)
        for length in (1.0, 0.3) if promised > 1e-3 else ():
            other = tried(trial, ranges.clipped(ranges.to_values(centre + length * move)))
            if other and other.loss < best.loss:
                best = other
                break
        trial = best.relearned(FEW_STEPS)
        growth = np.linalg.svd(np.linalg.lstsq(old, axes, rcond=0)[0], compute_uv=False)
        if before - trial.loss < TIED_NATS and growth.min() > 0.2 and growth.max() < 15:
            break
    # Axes that shrank only because trials failed say nothing about the posterior.
    travelled = np.linalg.lstsq(measured, ranges.to_steps(trial.values) - start)[0]
    return Optimum(trial, measured, float(np.linalg.norm(travelled)))
