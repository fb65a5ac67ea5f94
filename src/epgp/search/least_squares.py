"""Nonlinear least squares by Levenberg–Marquardt: one loop for lines, poles and coefficients.

A problem supplies its objective, its Gauss–Newton model and a bounded step. It may be a batch of
starts that are evaluated together; every array then has one more leading axis.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array

# The damping falls after a step that gains and rises after one that does not, up to a limit.
_FALL, _RISE, _MOST_DAMPING = 6.0, 12.0, 1e4

Point = TypeVar("Point", bound="Iterate")


@dataclass(frozen=True, eq=False)
class GaussNewton(Generic[Point]):
    """The model JᵀJ·step = Jᵀr of residuals r, whose noise has the `variance`.

    The damping adds its multiple of `scaling` to the diagonal. `moved` gives the point after a
    step, which it may shorten to stay within the problem's bounds. In a batch, it leaves the
    members that would not gain where they are.
    """

    hessian: Array
    descent: Array
    scaling: Array
    variance: Array | float
    moved: Callable[[Array], Point]

    def step(self, damping: Array) -> Array:
        identity = np.eye(self.descent.shape[-1])
        damped = self.hessian + (damping[..., None] * self.scaling)[..., None] * identity
        if damped.ndim > 2 or not damped.size:
            return np.linalg.solve(damped, self.descent[..., None])[..., 0]
        *_, step, failed = lapack.dposv(damped, self.descent)
        return np.asarray(0 * self.descent if failed else step)


class Iterate(ABC):
    """The parameters of a problem, with all that has been computed at them."""

    @property
    @abstractmethod
    def objective(self) -> Array | float:
        """What is minimised, in nats."""

    @abstractmethod
    def linearised(self) -> GaussNewton[Self]: ...

    def accept(self) -> None:  # noqa: B027
        """Called when a step has led here and gained."""

    def is_settled(self, gain: Array, tolerance: float, damping: Array) -> Array:
        """Whether to stop after the step that led here."""
        return gain < tolerance


def levenberg_marquardt(point: Point, steps: int, tolerance: float, damping: float = 1e-3) -> Point:
    """The iterate after up to so many `steps`, until one gains under `tolerance` nats or promises a
    tenth of it."""
    dampings = np.full(np.shape(point.objective), damping)
    left, model = np.full(dampings.shape, steps), None
    while left.any():
        model = model or point.linearised()
        step = model.step(dampings)
        promise = 0.5 * (step * model.descent).sum(axis=-1) / model.variance
        if not (left := left * (promise > 0.1 * tolerance)).any():
            break
        trial = model.moved(np.where(left[..., None], step, 0))
        gain = np.asarray(point.objective - trial.objective)
        is_better = gain > 0
        dampings = dampings * np.where(is_better, 1 / _FALL, np.where(left, _RISE, 1))
        if is_better.any():
            point, model = trial, None
            point.accept()
        is_over = is_better & point.is_settled(gain, tolerance, dampings)
        left = np.where(is_over | (dampings > _MOST_DAMPING), 0, left - is_better)
    return point
