"""Gauss–Newton steps with a tolerance that shrinks, on features that grow to meet it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from epgp import settings
from epgp.arrays import Array
from epgp.diagnostics.closing.check import CONVERGED
from epgp.diagnostics.closing.measuring import MeanField, root_mean_square
from epgp.inference.collocation.learning import analytic, lean, learned, with_spectra
from epgp.inference.collocation.linearising import Iterate, Linearised, collocation_points
from epgp.inference.collocation.newton import Step
from epgp.inference.collocation.shooting import shot
from epgp.inference.collocation.starts import first_iterate
from epgp.model.model import Model
from epgp.model.noise import Noise, NoiseGroup
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings
from epgp.progress import tick
from epgp.search.moves import Stage
from epgp.search.spectrum_moves import features_needed, has_narrow_band, redrawn
from epgp.solvers.data import Data
from epgp.solvers.fields import FeatureField

log = logging.getLogger(__name__)

_POINTS_PER_FEATURE, _FRESH_POINTS = 0.75, 500
# What a linearisation leaves out is smooth, and so weighs more than an independent error.
# Beyond the second number a linearisation is not valid, and its weight falls fast.
_SMOOTHNESS, _VALID = 2.0, 0.01
# The tolerance falls no further while the equations still spread through the region.
_MARCHING_TOLERANCE = 2e-3
# The operations that a step takes whatever its size.
_OVERHEAD = 2e9
_MOST_REPEATS = 8
# A loose tolerance would let the prior pull a good start astray.
_FIRST_TOLERANCE, _GUIDED_TOLERANCE = 0.1, 1e-5
# A noise that rises by this factor in a step has not settled.
_RISE = 1.2


def random_sources(laws: list[Linearised], tolerance: float) -> list[Array]:
    """Where the field is still in doubt, so is its linearisation. The equations therefore take hold
    near the readings first, and march outwards from there."""
    left_out = (_SMOOTHNESS * law.curvature * (1 + (law.curvature / _VALID) ** 2) for law in laws)
    return [np.hypot(tolerance, own) for own in left_out]


@dataclass(frozen=True, eq=False)
class CheckedStep:
    """A step, and how its end meets the equations and the conditions at fresh points."""

    step: Step

    @cached_property
    def laws(self) -> list[Linearised]:
        problem, system = self.step.problem, self.step.end.space.system
        count = max(_FRESH_POINTS, len(self.step.laws[0].positions) // 2) + 1
        return self.step.end.linearised(
            collocation_points(problem.enclosure.region, system, count, 0.31)
        )

    @cached_property
    def misses(self) -> list[Array]:
        return [np.fmin(np.abs(law.relative), 1) for law in self.laws]

    @cached_property
    def mean(self) -> MeanField:
        end, model = self.step.end, self.step.fit.model
        field = replace(FeatureField.before_data(model), weights=end.weights)
        inside = end.space.system.frame.normalised(self.laws[0].positions)
        return MeanField(end.space.system, field, end.space.particular, inside)

    @cached_property
    def _of_conditions(self) -> float:
        enclosure = self.step.problem.enclosure
        found = (self.mean.of_condition(enclosure.region, own, 100) for own in enclosure.soft)
        return max((own.relative for own in found), default=0.0)

    @property
    def residual(self) -> float:
        return max(*map(root_mean_square, self.misses), self._of_conditions)

    @cached_property
    def excess(self) -> float:
        """The residual over what the random sources allow."""
        frame = self.step.end.space.system.frame
        given, fresh = (frame.normalised(laws[0].positions) for laws in (self.step.laws, self.laws))
        nearest = KDTree(given).query(fresh, 2)[1]
        pairs = zip(self.misses, self.step.deviations, strict=True)
        found = (root_mean_square(miss / own[nearest].max(axis=1)) for miss, own in pairs)
        return max(*found, self._of_conditions / self.step.tolerance)

    @property
    def looseness(self) -> float:
        """The mean logarithm of the random sources over the tolerance."""
        return float(np.mean(np.log(self.step.deviations)) - np.log(self.step.tolerance))

    @cached_property
    def learned(self) -> Model:
        return learned(self.step)

    @cached_property
    def noise(self) -> Array:
        """Of each measurement that is not exact, over its column's size."""
        held, noise = self.step.data.held, self.learned.noise
        is_noisy = noise.of_kind("learned", "known")[held.group] & ~self.step.is_law
        return np.asarray((held.deviations(noise) / held.scales)[is_noisy])

    @property
    def size(self) -> int:
        return len(self.step.prior.scales)

    @property
    def is_noise_rising(self) -> bool:
        return bool(np.any(self.learned.noise.factors > _RISE * self.step.noise.factors))

    def is_ahead_of(self, last: CheckedStep | None) -> bool:
        """Whether the equations have taken hold in more of the region."""
        return last is not None and self.looseness < last.looseness - 0.03

    def is_stuck_after(self, last: CheckedStep | None) -> bool:
        """Whether more features did not help, and the collocation points themselves are missed.
        The prior then outweighs the equations, as it does where a solution grows."""
        is_larger = last and self.size > last.size and self.excess > 0.9 * last.excess
        if not is_larger or not self.step.has_converged:
            return False
        laws = self.step.end.linearised(self.step.laws[0].positions)
        misses = np.fmin(np.abs([law.relative for law in laws]), 1) / self.step.deviations
        return max(map(root_mean_square, misses)) > 0.5 * self.excess

    @property
    def is_resolved(self) -> bool:
        return self.excess < 1.5

    @property
    def goal(self) -> float:
        """The equations need not hold far better than the data are known. An error in them adds up
        over the radians of the field."""
        size, (sizes, goals) = self.size, np.transpose(settings.COLLOCATION_GOALS)
        least = float(np.exp(np.interp(size, sizes, np.log(goals))))
        if not len(self.noise):
            return least
        share = (0.003 if size < sizes[0] else 0.1) / (1 + self.mean.frequencies.max())
        return float(np.clip(share * np.median(self.noise), least, CONVERGED / 3))


def _with_laws(noise: Noise, problem: Problem) -> Noise:
    groups = tuple(NoiseGroup(own.text, "known", "known", 1.0, 1.0) for own in problem.pde.inexact)
    return Noise(noise.groups + groups, np.append(noise.theta, np.zeros(len(groups))))


@dataclass(eq=False)
class Continuation:
    """`problem` has the measurements. `wanted` is the user's tolerance, if any.

    `path` is an integrator's solution, where the steps start from one.
    """

    problem: Problem
    wanted: float | None
    rng: np.random.Generator
    spent: float = 0.0
    path: Readings | None = None

    def _points(self, model: Model, iterate: Iterate) -> int:
        """For each equation."""
        functions = max(chart.variety.count for chart in iterate.space.charts)
        return int(_POINTS_PER_FEATURE * len(model.scales) / functions)

    def step(self, iterate: Iterate, model: Model, tolerance: float) -> Step:
        system, count = iterate.space.system, self._points(model, iterate)
        positions = collocation_points(self.problem.enclosure.region, system, count, 0.5)
        on_faces = (
            2
            * count ** (1 - 1 / system.dimension)
            * sum(len(b.constraints) for b in self.problem.enclosure.soft)
        )
        problem = self.problem.with_conditions(int(on_faces), iterate.values)
        laws = iterate.linearised(positions)
        step = Step(problem, iterate, laws, random_sources(laws, tolerance), tolerance, model)
        self.spent += self.cost(len(model.scales), step.data.held.size)
        return step

    @staticmethod
    def cost(features: float, rows: float) -> float:
        small, large = sorted((features, rows))
        return _OVERHEAD + 3 * small**2 * (large + small)

    def _resized(self, checked: CheckedStep, model: Model) -> Model:
        """On fresh nodes, as many as the weights that were determined ask for and the budget
        allows."""
        step, size = checked.step, len(model.scales)
        stage = Stage(step.fit, step.data, settings.FULL, self.rng)
        wanted = max(1.2 * features_needed(stage), 0 if checked.is_resolved else 1.4 * size)
        is_narrow = has_narrow_band(stage)
        wanted, rows = min(wanted, 2 * size, settings.GROWTH_FEATURES), step.data.held.size / size
        while (
            wanted > size
            and 4 * self.cost(wanted, rows * wanted) > settings.COLLOCATION_FLOPS - self.spent
        ):
            wanted /= 1.1
        if wanted < 1.15 * size and not is_narrow:
            return model
        model = redrawn(stage, int(max(wanted, size)), 3.0 if is_narrow else 1.5, learned=model)
        if checked.residual > CONVERGED or not step.end.space.is_unbounded:
            return model
        return with_spectra(model, lambda term: term.leaning(step.end.space, lean(checked.mean)))

    def start(self) -> tuple[Iterate, Model, float]:
        first = self.problem.with_conditions(
            100 * len(self.problem.pde.variables), np.ones(len(self.problem.pde.learned))
        )
        (iterate, fit), tolerance = first_iterate(first, self.rng), _FIRST_TOLERANCE
        self.path = path = shot(first, iterate)
        if path:
            guided = replace(first, readings=(path,))
            (iterate, fit), tolerance = first_iterate(guided, self.rng), _GUIDED_TOLERANCE
        data = Data(first, iterate.space)
        stage = Stage(fit, data, settings.FULL, self.rng)
        least = 40 * data.space.system.dimension**2 * data.space.system.unknowns
        model = with_spectra(fit.model, analytic)
        size = int(np.clip(1.2 * features_needed(stage), min(least, 900), 1500))
        model = redrawn(stage, size, 3.0, learned=model)
        groups = data.held.groups
        noise = Noise.start(groups) if path else replace(model.noise, groups=groups)
        return iterate, replace(model, noise=_with_laws(noise, self.problem)), tolerance

    def history(self, iterate: Iterate, model: Model, tolerance: float) -> Iterator[CheckedStep]:
        """Each step in turn. The tolerance falls tenfold whenever the last one was met."""
        repeats, last = 0, None
        while True:
            tick("Solving the equations")
            yield (checked := CheckedStep(step := self.step(iterate, model, tolerance)))
            log.debug(
                "%d features, tolerance %.0e: %.1e", checked.size, tolerance, checked.residual
            )
            if self.spent > settings.COLLOCATION_FLOPS:
                return
            iterate, model, goal = step.end, checked.learned, self.wanted or checked.goal
            is_marching, is_stuck = checked.is_ahead_of(last), checked.is_stuck_after(last)
            repeats, last = 0 if is_marching else repeats + 1, checked
            if not step.has_converged and repeats < (_MOST_REPEATS if checked.is_resolved else 2):
                continue
            is_still = repeats > (checked.looseness > 0.1) and not checked.is_noise_rising
            if checked.is_resolved and is_still and (checked.residual < goal or tolerance <= goal):
                return
            may_fall = tolerance > max(goal, _MARCHING_TOLERANCE * is_marching)
            resized = model if is_stuck and may_fall else self._resized(checked, model)
            if (checked.is_resolved or is_stuck) and may_fall:
                tolerance, repeats, last = max(tolerance / 10, goal), 0, None
            elif resized is model and repeats > (2 if step.has_converged else _MOST_REPEATS):
                return
            model = resized
