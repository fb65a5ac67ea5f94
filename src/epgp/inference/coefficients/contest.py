"""The best of the minima that a scan has found, by the evidence of a full fit in each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.errors import EquationError
from epgp.inference.coefficients.coarse import CoarseEvidence
from epgp.inference.coefficients.descent import Optimum, Trial, descend
from epgp.inference.coefficients.finite_scan import scan_finite
from epgp.inference.coefficients.minima import FAR_BEHIND, RIVAL_NATS, LocalMinimum, first_axes
from epgp.inference.coefficients.scan import plateau_starts, scan_dense
from epgp.inference.coefficients.sensor_places import sensor_starts
from epgp.inference.coefficients.starts import DataStarts
from epgp.inference.coefficients.uncertainty import mean_of
from epgp.model.lines import LineTerm
from epgp.problem.estimates import Rival
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges
from epgp.progress import tick
from epgp.search.error_moves import error_moves
from epgp.search.lines.moves import refined
from epgp.search.search import resumed
from epgp.settings import FEW_STEPS, HOPE, USUAL_STEPS
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned

BestFits = Callable[[Data], list[Conditioned]]
# In the logarithm: the standard deviation below which a minimum is narrow.
NARROW = 0.15
# The length of a descent, in standard deviations, past which its lines are refined, and past which
# they are searched for again.
_NEAR, _FAR = 5.0, 20.0
# Nats for each reading by which one alias may beat the others by chance.
_LUCK = 0.3


def _may_hide_offsets(trial: Trial) -> bool:
    """Whether large offsets may have misled the fit, by making a constant the best solution."""
    noise, data = trial.fit.model.noise, trial.data
    if "offset" not in data.problem.errors.shared or not data.held.has_series:
        return False
    return bool(noise.shared) or not (noise.is_clean or data.problem.enclosure.has_fronts)


@dataclass(frozen=True, eq=False)
class Contest:
    """Compares local minima of a `problem` by the evidence of the `best_fits` at each."""

    problem: Problem
    ranges: Ranges
    best_fits: BestFits

    def entered(self, minimum: LocalMinimum, rounds: int = USUAL_STEPS) -> Optimum[Trial]:
        """The local minimum near a start, under the best model that a search finds there."""
        data = Data.at(self.problem, minimum.values)
        trial = Trial(data, self.best_fits(data)[0])
        if not (rounds and any(error.price for error in trial.fit.model.noise.shared)):
            return descend(trial, self.ranges, minimum.axes, rounds)
        # Offsets and drift may only have made up for coefficients that were a little off.
        first = descend(trial, self.ranges, minimum.axes, 1)
        data, rng = first.trial.data, np.random.default_rng(0)
        trial = Trial(data, resumed(first.trial.fit.model, data, rng, [error_moves]))
        return first.then(descend(trial, self.ranges, first.axes, rounds))

    def _rivals(self, best: Optimum[Trial], others: Sequence[Optimum[Trial]]) -> list[Rival]:
        return [
            Rival(mean_of(other.trial), min(np.exp(best.minimum.depth - other.minimum.depth), 1))
            for other in others
            if other.minimum.depth < best.minimum.depth + RIVAL_NATS
            and not best.minimum.holds(other.minimum.values, self.ranges)
        ]

    def among(self, minima: list[LocalMinimum]) -> tuple[Optimum[Trial], list[Rival]]:
        """The best of some minima by the full evidence, and those that come near it."""
        found: list[Optimum[Trial]] = []
        for minimum in minima:
            # A broad minimum can hold a deeper one.
            widest = min(NARROW, 5 * np.abs(minimum.axes).max(initial=0))
            narrow = (o.minimum for o in found if np.abs(o.axes).max(initial=0) < widest)
            if not any(earlier.holds(minimum.values, self.ranges) for earlier in narrow):
                # A guess may lie where the walls cannot be built in. The scan's minima do not.
                with suppress(*[EquationError] * (bool(found) or minimum is not minima[-1])):
                    found.append(
                        self.entered(minimum, USUAL_STEPS if len(minima) == 1 else FEW_STEPS)
                    )
        # An earlier minimum is preferred to one that is no better: that is often its alias.
        deepest = min(optimum.minimum.depth for optimum in found)
        best = next(optimum for optimum in found if optimum.minimum.depth < deepest + 1)
        rivals = self._rivals(best, found)
        if len(minima) > 1:
            best = best.then(descend(best.trial, self.ranges, best.axes))
        # Lines that were chosen for wrong coefficients are partly there to make up for them.
        for _ in range(2):
            model, data = best.trial.fit.model, best.trial.data
            if best.travelled < _NEAR or not model.terms_of(LineTerm):
                break
            if best.travelled < _FAR:
                trial = Trial.of(refined(model, data, np.random.default_rng(0)), data).relearned(
                    FEW_STEPS
                )
                return descend(trial, self.ranges, best.axes), rivals
            before, best = best, self.entered(best.minimum)
            if best.minimum.loss > before.minimum.loss - HOPE * best.trial.fit.rows:
                break
        return best, rivals

    def _with_places_scanned(
        self, best: Optimum[Trial], rivals: list[Rival], varied: Array
    ) -> tuple[Optimum[Trial], list[Rival]]:
        """The best minimum and its rivals, after a new scan of the sensors' places. A full fit to
        the known sensors may show better places, or others that are as good."""
        if not self.ranges.is_sensor.any():
            return best, rivals
        data = Data.at(self.problem.with_known_places(), best.trial.values)
        starts = sensor_starts(self.problem, Trial(data, self.best_fits(data)[0]), self.ranges)
        axes, found = first_axes(varied), [best]
        for rank, values in enumerate(starts):
            if (
                np.abs(self.ranges.to_steps(values) - self.ranges.to_steps(best.trial.values)).max()
                > 0.05
            ):
                # Away from the optimum its model is a poor one, so the first start gets its own.
                is_worthy = (
                    not rank
                    or best.trial.at(values).relearned(FEW_STEPS).loss
                    < best.trial.loss + FAR_BEHIND
                )
                found += [self.entered(LocalMinimum(values, axes, 0.0))] if is_worthy else []
        deepest = min(found, key=lambda own: own.minimum.depth - (own is best))
        return deepest, self._rivals(deepest, found) + rivals * (deepest is best)

    def _aliases(self, best: Optimum[Trial], coarse: CoarseEvidence) -> list[Rival]:
        """At most one rival: a distant fit that is not far behind the best, where the best needs
        waves that the sensors do not resolve."""
        for values in plateau_starts(coarse, best.trial.values):
            parabola = best.minimum.distance(values, self.ranges) ** 2 / 2
            if parabola < 4 * RIVAL_NATS:  # A minimum that is so broad gets a profile.
                continue
            with suppress(EquationError):
                data = Data.at(self.problem, values)
                other = Trial(data, self.best_fits(data)[0])
                if other.loss - best.trial.loss < min(parabola / 2, FAR_BEHIND + _LUCK * data.size):
                    return [Rival(mean_of(other), 1.0, "alias")]
        return []

    def _driven(self, hints: DataStarts) -> list[LocalMinimum]:
        """A start at which the driven response alone fits best, since the rest of the field is
        often slight. There is none if the problem has no driver."""
        if (problem := self.problem.as_determined()) is None:
            return []
        space = problem.space(hints.system.values)
        best = scan_finite(replace(hints, problem=problem, space=space), space)[0]
        return [replace(best, loss=0.0)]

    def searched(
        self, typical: Array, varied: Array, rng: np.random.Generator
    ) -> tuple[Optimum[Trial], list[Rival]]:
        """The global search over the `varied` coefficients: the best minimum, and its rivals."""
        tick("Searching for the coefficients")
        if not varied.any():
            anywhere = self.ranges.candidates(1, varied)[0]
            return self.entered(LocalMinimum(anywhere, np.zeros((len(varied), 0)), 0.0), 0), []
        space = Data.at(self.problem, typical).space
        hints = DataStarts(self.problem, space, self.ranges, varied)
        if not space.is_finite:
            solved = varied & self.ranges.is_amplitude
            coarse = CoarseEvidence.of(self.problem, self.ranges, solved, typical)
            best, rivals = self.among(self._driven(hints) + scan_dense(hints, coarse, rng))
            best, rivals = self._with_places_scanned(best, rivals, varied)
            return best, rivals + self._aliases(best, coarse)
        best, rivals = self._by_least_squares(hints, space)
        if not _may_hide_offsets(best.trial):
            return best, rivals
        other, more = self._by_least_squares(replace(hints, has_offsets=True), space)
        if other.minimum.depth < best.minimum.depth - 1:
            return other, more + self._rivals(other, [best])
        return best, rivals + self._rivals(best, [other])

    def _by_least_squares(
        self, hints: DataStarts, space: Space
    ) -> tuple[Optimum[Trial], list[Rival]]:
        """The search for a system with finitely many solutions.

        Their evidence is a function of the sum of squares, times a factor that hardly changes, so
        only the best minimum needs a full fit. With an open start the factor does change, and all
        get one.
        """
        first, *others = scan_finite(hints, space)
        if self.problem.enclosure.has_modes:
            return self.among([first, *others])
        best = self.entered(first)
        odds = (min(np.exp(first.depth - other.depth), 1) for other in others)
        trials = (best.trial.at(other.values).relearned(FEW_STEPS) for other in others)
        return best, list(map(Rival, map(mean_of, trials), odds))
