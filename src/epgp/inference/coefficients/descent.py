"""The local search: Newton's method on the evidence, with differences scaled to its curvature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from epgp.arrays import Array
from epgp.inference.all_rows import AllRows
from epgp.inference.coefficients.ranges import Ranges
from epgp.inference.coefficients.valleys import WIDEST, Valley
from epgp.inference.evidence import Design, Evidence, Model, maximise
from epgp.inference.task import Task
from epgp.priors.finite import modes, trends
from epgp.priors.parts import Part
from epgp.priors.space import Space
from epgp.priors.spectrum import Quadrature
from epgp.progress import tick


def carried(part: Part, space: Space) -> Part:
    """The part at other coefficients: nodes keep their free frequencies, and lines move least."""
    if isinstance(part.law, Quadrature):
        chart = space.charts[part.law.spectrum.chart]
        return replace(
            part, basis=(space.solutions(chart, space.nearest(chart, part.law.nodes.z)),)
        )
    if part.kind == "lines":
        charts = [space.charts[place] for place in part.charts]
        basis = (
            space.solutions(chart, space.projected(chart, block.frequencies[:, 0]))
            for chart, block in zip(charts, part.basis, strict=True)
        )
        return replace(part, basis=tuple(basis))
    if part.kind == "slopes":
        return part
    fresh = trends(space, 1.0, len(part.theta) - 1) if part.kind == "trends" else modes(space)
    return replace(fresh[0], belief=part.belief, theta=part.theta) if fresh else part


@dataclass(frozen=True, eq=False)
class Trial:
    """A model conditioned on the data at some values of the coefficients."""

    task: Task
    space: Space
    state: Evidence
    rows: AllRows | None = None  # where the task holds only a sample

    def at(self, values: Array) -> Trial:
        tick()
        space = self.task.changed(self.space, values)
        model = self.state.model
        model = Model(tuple(carried(part, space) for part in model.parts), model.noise)
        groups = self.state.design.groups
        if self.rows:
            design = self.rows.design(space, model, groups)
        else:
            design = Design.of(model.basis, self.task.observations(space, groups))
        return replace(self, space=space, state=Evidence(model, design))

    def relearned(self, steps: int) -> Trial:
        return replace(self, state=maximise(self.state.model, self.state.design, 0.05, steps))


@dataclass(frozen=True, eq=False)
class Optimum:
    """`axes` has a column for each direction: one standard deviation, in `Ranges.to_steps`."""

    trial: Trial
    axes: Array
    travelled: float  # in standard deviations

    @property
    def valley(self) -> Valley:
        return Valley(self.trial.space.system.values, self.axes, self.trial.state.loss)


def _stencil(trial: Trial, ranges: Ranges, axes: Array) -> tuple[Array, Array, Trial]:
    """The loss's gradient and Hessian along the axes, and the best trial met."""
    centre, best, size = ranges.to_steps(trial.space.system.values), trial, axes.shape[1]

    def rise(move: Array) -> float:
        nonlocal best
        values = ranges.to_values(centre + move)
        other = trial.at(values)
        if other.state.loss < best.state.loss and (ranges.clipped(values) == values).all():
            best = other
        return other.state.loss - trial.state.loss

    ahead, behind = (np.array([rise(sign * axis) for axis in axes.T]) for sign in (1, -1))
    hessian = np.diag(ahead + behind)
    for i, j in combinations(range(size), 2):
        hessian[i, j] = hessian[j, i] = rise(axes[:, i] + axes[:, j]) - ahead[i] - ahead[j]
    return (ahead - behind) / 2, hessian, best


def descend(trial: Trial, ranges: Ranges, axes: Array, rounds: int = 12) -> Optimum:
    """Alternate between a Newton step in the coefficients and learning the hyperparameters."""
    start = ranges.to_steps(trial.space.system.values)
    for _ in range(rounds):
        before = trial.state.loss
        # Half a deviation is wide enough to beat rounding, and narrow enough to be quadratic.
        reach = 0.5 * axes / np.maximum(np.linalg.norm(axes, axis=0) / 0.5, 1)
        gradient, hessian, best = _stencil(trial, ranges, reach)
        if not np.isfinite(hessian).all():
            axes = axes / 10
            continue
        curvatures, turn = np.linalg.eigh(hessian)
        widest = WIDEST / np.linalg.norm(reach @ turn, axis=0)
        widths = np.minimum(1 / np.sqrt(np.maximum(np.abs(curvatures), 1e-4)), widest)
        axes = reach @ turn * widths
        move = -axes @ (widths * (turn.T @ gradient))
        move /= max(np.abs(move).max() / 0.7, 1)
        centre = ranges.to_steps(trial.space.system.values)
        promised = 0.5 * np.sum((widths * (turn.T @ gradient)) ** 2)
        for length in (1.0, 0.3) if promised > 1e-3 else ():
            other = trial.at(ranges.clipped(ranges.to_values(centre + length * move)))
            if other.state.loss < best.state.loss:
                best = other
                break
        trial = best.relearned(3)
        if before - trial.state.loss < 0.15 and widths.min() > 0.4 and widths.max() < 30:
            break
    travelled = np.linalg.lstsq(axes, ranges.to_steps(trial.space.system.values) - start)[0]
    return Optimum(trial, axes, float(np.linalg.norm(travelled)))
