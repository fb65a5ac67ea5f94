"""A mode to full precision, as a fit to its conditions and to exact readings that pin it.

For r pins, the residuals R(λ) of the r solutions that are 1 at one pin and 0 at the others are
smooth in λ, whatever the basis. At an eigenvalue, as many combinations vanish as it has modes. The
secant method finds it, from the eigenvalues of the rectangular pencil R(λ) + δ·R′.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.compute.ridge import REFINED, unit_columns
from epgp.inference.loop import fit_pass
from epgp.inference.passes import History, Pass
from epgp.inference.rows.refinement import by_poles, by_spectrum, exact_model, until_converged
from epgp.model.finite import modes
from epgp.model.model import Model
from epgp.precision import ROUNDOFF, SLIGHT
from epgp.problem.problem import Problem
from epgp.problem.request import Request
from epgp.problem.surroundings import Around
from epgp.search.fit import Fit
from epgp.settings import SOME_STEPS, TOLERANCE_OF_CONDITIONS
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.ridge import RidgeFit

# The secant's first step, as a share of the eigenvalue's size; and its most steps in one pass.
_STEP, _MOST_STEPS = SLIGHT, SOME_STEPS


@dataclass(frozen=True, eq=False)
class Pinned:
    """A model on some data whose first rows are the pins."""

    data: Data
    model: Model

    @cached_property
    def fit(self) -> RidgeFit:
        return RidgeFit(self.model, Design.of(self.model.basis, self.data.held))

    @cached_property
    def solutions(self) -> tuple[Array, Array]:
        """The weights (features, pins) for a unit value at each pin, and their residuals."""
        held, count = self.data.held, len(self.data.problem.measured)
        units = unit_columns(held.size, np.arange(count))
        weights = self.model.scales[:, None] * self.fit.ridge.explain(units, REFINED)[0]
        rows = self.fit.design.matrix @ weights
        scaling = np.linalg.pinv(rows[:count] * held.spread[:count, None])
        return weights @ scaling, rows[count:] @ scaling

    def at(self, value: float) -> Pinned:
        space = self.data.problem.changed(self.data.space, np.array([value]))
        return Pinned(self.data.on(space), self.model.on(space))

    def with_pins(self, values: Array) -> Fit:
        """The fit that has these values at the pins."""
        problem, design = self.data.problem, self.fit.design
        pins = (
            replace(b, values=np.full((1, 1), v))
            for b, v in zip(problem.measured, values, strict=True)
        )
        problem = replace(problem, readings=(*pins, *problem.conditions))
        data = replace(self.data.on(self.data.space), problem=problem)
        design = replace(design, values=data.held.values / data.held.spread, data=data.held)
        return Fit(data=data, fits=[RidgeFit(self.model, design)])


@dataclass(frozen=True, eq=False)
class Root:
    """The pencil's eigenvalues near that of a `pinned` model, as rising `shifts` from it, with the
    values (pins, shifts) of their modes. Residual over slope bounds the `errors` of the shifts."""

    pinned: Pinned
    shifts: Array
    errors: Array
    vectors: Array

    @staticmethod
    def of(pinned: Pinned, slope: Array) -> Root:
        residuals = pinned.solutions[1]
        shifts, vectors = np.linalg.eig(-np.linalg.lstsq(slope, residuals)[0])
        vectors, order = (
            np.where(shifts.imag < 0, vectors.imag, vectors.real),
            shifts.real.argsort(),
        )
        left = np.linalg.norm(residuals @ vectors + slope @ vectors * shifts.real, axis=0)
        errors = left / np.linalg.norm(slope @ vectors, axis=0)
        return Root(pinned, shifts.real[order], errors[order], vectors[:, order])

    @property
    def value(self) -> float:
        return float(self.pinned.data.space.system.values[0])


def _root(pinned: Pinned, place: int, size: float, limits: Array) -> Root:
    """The eigenvalue by the secant method: of those that the pins carry, the one at a `place` in
    rising order.

    It stays within the `limits`, since a coarse basis could lead to a neighbour that it resolves
    better.
    """
    value, step = float(pinned.data.space.system.values[0]), _STEP * size
    for count in range(_MOST_STEPS):
        moved = pinned.at(value := value + step)
        if not count or abs(step) > _STEP * size:
            slope = (moved.solutions[1] - pinned.solutions[1]) / step
        found = Root.of(moved, slope)
        # The first step only measures the slope, and its start may be near enough already.
        for own in (found, *([] if count else [Root.of(pinned, slope)])):
            if abs(own.shifts[place]) < max(own.errors[place], ROUNDOFF * size):
                return own
        if not (step := float(np.clip(found.shifts[place], *limits - value))):
            break
        pinned = moved
    return found


def _passes(
    problem: Problem, around: Around | None, request: Request, history: History
) -> Iterator[Pass]:
    data = Data.at(problem.with_conditions(0, problem.typical), problem.typical)
    if data.space.is_finite:
        return iter([Pass(data.problem, data, exact_model(modes(data.space), data))])
    goal, rng = (
        request.tolerance or TOLERANCE_OF_CONDITIONS,
        np.random.default_rng(request.seed),
    )
    passes = (
        by_poles(data.problem, around, goal, history)
        if around
        else by_spectrum(problem, data.space, rng, history)
    )
    return until_converged(passes, request.tolerance, history)


def polished(
    problem: Problem,
    around: Around | None,
    request: Request,
    place: int,
    size: float,
    limits: Array,
) -> tuple[Root, Fit]:
    """An eigenvalue and its fit, found from the problem's typical value, and refined as any fit to
    conditions is. The eigenvalue has about this `size`."""
    history, roots = History(problem), dict[Fit, Root]()
    for step in _passes(problem, around, request, history):
        assert step.data is not None and step.model is not None
        rng = np.random.default_rng(request.seed)
        pinned = Pinned(step.data, fit_pass(step, request, rng).model if step.steps else step.model)
        root = _root(pinned, place, size, limits)
        vector = root.vectors[:, place]
        history.add(step, fit := root.pinned.with_pins(vector / np.abs(vector).max()))
        roots[fit] = root
    return roots[history.best], history.best


def unrefined(problem: Problem, around: Around | None, request: Request) -> Pinned:
    step = next(_passes(problem, around, request, History(problem)))
    assert step.data is not None and step.model is not None
    return Pinned(step.data, step.model)
