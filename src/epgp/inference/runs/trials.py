"""The coefficients that runs share: Newton's method on the sum of their losses."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.errors import EquationError
from epgp.inference.coefficients.descent import AnyTrial, Optimum, Trial, descend, tried
from epgp.inference.coefficients.learning import account
from epgp.inference.coefficients.minima import RIVAL_NATS
from epgp.inference.coefficients.uncertainty import mean_of
from epgp.inference.fitted import Fitted
from epgp.inference.ode.continuation import Continued
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.estimation import PathEstimate
from epgp.inference.ode.fields import PathSpace, SolvedFit
from epgp.inference.ode.marching import Ensemble
from epgp.problem.estimates import Coefficients, Estimate, Rival
from epgp.problem.ranges import Ranges
from epgp.search.fit import Fit
from epgp.settings import FEW_STEPS, LEAST_SHARE, MANY_STEPS
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.fields import FeatureField
from epgp.solvers.records.fit import RecordFit

# In deviations: how far the coefficients of one part may lie from those of all.
_DISAGREES = 5.0


@dataclass(frozen=True, eq=False)
class PathTrial:
    """The path of an ODE that fits best when the coefficients are held."""

    estimate: PathEstimate

    @property
    def values(self) -> Array:
        return self.estimate.path.values

    @cached_property
    def data(self) -> Data:
        own = self.estimate
        return Data(own.problem.problem, Space(PathSpace(own.problem, own.path, own.path).system))

    @property
    def loss(self) -> float:
        return self.estimate.loss

    def at(self, values: Array) -> PathTrial:
        """The trial at other values, by continuation in one step, or in four where that finds no
        solution."""
        with np.errstate(all="ignore"):
            for count in (1, 4):
                with suppress(Unsolved):
                    now = self.estimate
                    for own in np.linspace(self.values, values, count + 1)[1:]:
                        held = replace(now.problem.problem, typical=own, is_held=True)
                        path = replace(now.path, values=own)
                        now = replace(now, problem=replace(now.problem, problem=held), path=path)
                        now = now.descended()
                    return PathTrial(now)
        raise EquationError("The equations have no solution at these coefficients.")

    def relearned(self, steps: int) -> PathTrial:
        own = self.estimate
        return PathTrial(replace(own, noise=own.learned(own.noise).model.noise))

    def afresh(self) -> None:
        return None

    def mean(self) -> tuple[Basis, Array]:
        own = self.estimate
        with np.errstate(all="ignore"):
            path = Continued.of(own.problem, Ensemble.of(own.path), own.tolerance).path
        return (PathSpace(own.problem, path, own.path).known(),), np.ones(1)


@dataclass(frozen=True, eq=False)
class LaplaceTrial:
    """For a fit that cannot be carried to other coefficients: the parabola of its own estimate."""

    fitted: Fitted
    data: Data
    values: Array

    @cached_property
    def loss(self) -> float:
        covariance = self.fitted.covariance
        known = np.isfinite(np.diagonal(covariance))
        sizes = np.sqrt(np.diagonal(covariance)[known])
        move = (self.values - self.fitted.system.values)[known] / sizes
        correlations = covariance[np.ix_(known, known)] / sizes / sizes[:, None]
        return float(move @ np.linalg.pinv(correlations) @ move / 2)

    def at(self, values: Array) -> LaplaceTrial:
        return replace(self, values=values)

    def relearned(self, steps: int) -> LaplaceTrial:
        return self

    def afresh(self) -> None:
        return None

    def mean(self) -> tuple[Basis, Array]:
        return (), np.zeros(0)


def carried(fit: Fit) -> AnyTrial | None:
    """A fit as a trial that can move to other coefficients, if it is of such a kind."""
    inputs = fit.problem.pde.inputs.values()
    if fit.problem.corrections or any(own.noise or len(own.gaps) for own in inputs):
        return None
    if isinstance(fit, SolvedFit):
        return None if fit.disturbed or fit.relaxed or not fit.minima else PathTrial(fit.minima[0])
    fit = fit.relaxed or fit
    if isinstance(best := fit.fits[0], RecordFit):
        return best.trial
    is_linear = not fit.problem.is_collocated and isinstance(fit.field, FeatureField)
    return Trial(fit.data, best) if is_linear else None


@dataclass(frozen=True, eq=False)
class JointTrial:
    parts: Sequence[AnyTrial]

    @cached_property
    def data(self) -> Data:
        data = self.parts[0].data
        system = replace(data.space.system, values=self.values)
        return Data(data.problem, Space(system))

    @property
    def values(self) -> Array:
        return self.parts[0].values

    @cached_property
    def loss(self) -> float:
        return sum(own.loss for own in self.parts)

    def at(self, values: Array) -> JointTrial:
        return JointTrial([own.at(values) for own in self.parts])

    def relearned(self, steps: int) -> JointTrial:
        return JointTrial([own.relearned(steps) for own in self.parts])

    def afresh(self) -> None:
        return None

    def mean(self) -> tuple[Basis, Array]:
        return (), np.zeros(0)


def _lowest(
    parts: Sequence[AnyTrial], starts: Sequence[Array], ranges: Ranges, axes: Array
) -> tuple[Optimum[JointTrial], list[Rival]]:
    found: list[Optimum[JointTrial]] = []
    for values in starts:
        if not any(own.minimum.holds(values, ranges) for own in found):
            # The starts of several runs scatter far more than the joint estimate does.
            trial = tried(found[0].trial if found else JointTrial(parts), values)
            middle = found and tried(found[0].trial, (values + found[0].trial.values) / 2)
            if trial and not (middle and middle.loss < trial.loss):
                found.append(
                    descend(trial.relearned(FEW_STEPS), ranges, axes, MANY_STEPS * bool(axes.size))
                )
    if not found:
        raise EquationError(
            "No coefficients were found at which every run can be solved. Fit the runs one by one "
            "to see which differs."
        )
    best = min(found, key=lambda own: own.minimum.depth)
    gaps = ((own, own.minimum.depth - best.minimum.depth) for own in found if own is not best)
    rivals = [
        Rival(mean_of(own.trial), float(np.exp(-gap)))
        for own, gap in gaps
        if gap < RIVAL_NATS and not best.minimum.holds(own.trial.values, ranges)
    ]
    return best, rivals


def _disagreements(optimum: Optimum[JointTrial], ranges: Ranges) -> Array:
    """For each part, about how many of its own deviations it would move the coefficients."""
    trial, squares = optimum.trial, np.zeros(len(optimum.trial.parts))
    centre, losses = ranges.to_steps(trial.values), np.array([own.loss for own in trial.parts])
    for axis in optimum.axes.T if len(squares) > 1 else ():
        axis = axis * min(3, 0.1 / np.linalg.norm(axis))
        ahead, behind = (tried(trial, ranges.to_values(centre + sign * axis)) for sign in (1, -1))
        if ahead and behind:
            up, down = (np.array([own.loss for own in t.parts]) - losses for t in (ahead, behind))
            squares += (
                (up - down) ** 2 / 4 / np.maximum(up + down, np.mean(up + down) / 4 + LEAST_SHARE)
            )
    return np.asarray(np.sqrt(squares / max(optimum.axes.shape[1], 1)))


@dataclass(frozen=True, eq=False)
class SharedCoefficients:
    """The joint estimate of the coefficients. The `parts` are at its `values`, and are None for
    those that disagree with the others."""

    parts: list[AnyTrial | None]
    values: Array
    doubt: Coefficients
    is_disputed: bool
    sides: list[tuple[Array, Array]]  # the values at one deviation to either side, on each axis


def shared_coefficients(
    parts: Sequence[AnyTrial],
    is_single: Sequence[bool],
    starts: Sequence[Array],
    ranges: Ranges,
    axes: Array,
) -> SharedCoefficients:
    """The coefficients with the least sum of the parts' losses.

    Up to a third of the parts may be dropped for disagreeing, if each `is_single` run. If the
    others still disagree, the covariance grows by the square of their Birge ratio.
    """
    kept = list(range(len(parts)))
    while True:
        best, rivals = _lowest([parts[place] for place in kept], starts, ranges, axes)
        # A part's noise grows to hide a gross disagreement, but its loss then does too.
        rises = [now.loss - parts[n].loss for n, now in zip(kept, best.trial.parts, strict=True)]
        distances = np.sqrt(2 * np.maximum(rises, 0) / len(axes))
        distances = np.maximum(distances, _disagreements(best, ranges))
        worst = int(distances.argmax())
        may_drop = is_single[kept[worst]] and 3 * (len(parts) - len(kept) + 1) <= len(parts)
        if distances[worst] < _DISAGREES or not may_drop:
            break
        del kept[worst]
    uncertainty, _ = account(best, rivals, ranges, np.asarray(axes.any(axis=1)))
    doubt = uncertainty()
    sides = [(a.system.values, b.system.values) for a, b in doubt.alternatives]
    if is_disputed := bool(distances[worst] >= _DISAGREES):
        ratio = float(np.sqrt(np.sum(distances**2) / max(len(distances) - 1, 1)))
        products = tuple((n, Estimate(e.value, ratio * e.std)) for n, e in doubt.combinations)
        doubt = replace(doubt, covariance=doubt.covariance * ratio**2, combinations=products)
        centre = ranges.to_steps(best.trial.values)

        def farther(values: Array) -> Array:
            moved = ranges.to_values(centre + ratio * (ranges.to_steps(values) - centre))
            return ranges.clipped(moved)

        sides = [(farther(ahead), farther(behind)) for ahead, behind in sides]
    found = dict(zip(kept, best.trial.parts, strict=True))
    every = [found.get(place) for place in range(len(parts))]
    return SharedCoefficients(every, best.trial.values, doubt, is_disputed, sides)
