"""Learning coefficients: search globally on a little data, then refine with the chosen prior."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np

from epgp import settings
from epgp.arrays import Array
from epgp.errors import EquationError
from epgp.inference.coefficients.coarse import CoarseEvidence
from epgp.inference.coefficients.descent import Optimum, SomeTrial, Trial, descend
from epgp.inference.coefficients.finite_scan import scan_finite
from epgp.inference.coefficients.identifiability import determined_powers, pivots
from epgp.inference.coefficients.minima import FAR_BEHIND, RIVAL_NATS, LocalMinimum, first_axes
from epgp.inference.coefficients.scan import plateau_starts, scan_dense
from epgp.inference.coefficients.sensor_places import sensor_starts, valleys
from epgp.inference.coefficients.starts import DataStarts
from epgp.inference.coefficients.uncertainty import coefficient_uncertainty, mean_of
from epgp.model.lines import LineTerm
from epgp.model.noise import Noise, variations
from epgp.problem.estimates import Basin, Coefficients, Rival
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges, search_ranges
from epgp.problem.stream import Stream
from epgp.progress import tick
from epgp.search.error_moves import error_moves
from epgp.search.fit import Fit
from epgp.search.lines.moves import refined, stepped
from epgp.search.search import resumed
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.uncertainty.prior.widening import averaged_noise

BestFits = Callable[[Data], list[Conditioned]]
# The readings on which it is tested which coefficients are identifiable.
_RANK_READINGS = 260
# A deviation, in the logarithm.
_NARROW = 0.15
# A fit that leaves less than this share of each column's variation has found its field.
_CLEAN = 0.1
# Deviations whose logarithms are this close are the same noise.
_SAME_NOISE = 0.5
# The deviations of a descent after which its lines are pruned, and after which they are replaced.
_NEAR, _FAR = 5.0, 20.0
# Nats for each reading by which the pits of a plateau differ.
_LUCK = 0.1


def _is_clean(noise: Noise) -> bool:
    return bool(
        ((noise.factors / variations(noise.groups))[noise.of_kind("learned")] <= _CLEAN).all()
    )


def _may_hide_offsets(trial: Trial) -> bool:
    """Whether large offsets may have misled the fit, by making a constant the best solution."""
    noise, data = trial.fit.model.noise, trial.data
    if "offset" not in data.problem.errors.shared or not data.held.has_series:
        return False
    return bool(noise.shared) or not _is_clean(noise)


@dataclass(frozen=True, eq=False)
class _Refiner:
    problem: Problem
    ranges: Ranges
    best_fits: BestFits

    def entered(self, minimum: LocalMinimum, rounds: int = 12) -> Optimum[Trial]:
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

    def contest(self, minima: list[LocalMinimum]) -> tuple[Optimum[Trial], list[Rival]]:
        """The best of some minima by the full evidence, and those that come near it."""
        found: list[Optimum[Trial]] = []
        for minimum in minima:
            # A broad minimum can hold a deeper one.
            widest = min(_NARROW, 5 * np.abs(minimum.axes).max(initial=0))
            narrow = (o.minimum for o in found if np.abs(o.axes).max(initial=0) < widest)
            if not any(earlier.holds(minimum.values, self.ranges) for earlier in narrow):
                # A guess may lie where the walls cannot be built in. The scan's minima do not.
                with suppress(*[EquationError] * (bool(found) or minimum is not minima[-1])):
                    found.append(self.entered(minimum, 12 if len(minima) == 1 else 4))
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
                trial = Trial.of(refined(model, data, np.random.default_rng(0)), data).relearned(4)
                return descend(trial, self.ranges, best.axes), rivals
            before, best = best, self.entered(best.minimum)
            if best.minimum.loss > before.minimum.loss - settings.HOPE * best.trial.fit.rows:
                break
        return best, rivals

    def _with_places_scanned(
        self, best: Optimum[Trial], rivals: list[Rival], varied: Array
    ) -> tuple[Optimum[Trial], list[Rival]]:
        """A full fit to the known sensors may place the others elsewhere, or as well elsewhere."""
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
                    or best.trial.at(values).relearned(4).loss < best.trial.loss + FAR_BEHIND
                )
                found += [self.entered(LocalMinimum(values, axes, 0.0))] if is_worthy else []
        deepest = min(found, key=lambda own: own.minimum.depth - (own is best))
        return deepest, self._rivals(deepest, found) + rivals * (deepest is best)

    def _aliases(self, best: Optimum[Trial], coarse: CoarseEvidence, varied: Array) -> list[Rival]:
        """A distant fit that is not far behind the best, where that lies on a plateau."""
        for values in plateau_starts(coarse, best.trial.values):
            with suppress(EquationError):
                other = self.entered(LocalMinimum(values, first_axes(varied), 0.0), 4).trial
                is_apart = not best.minimum.holds(other.values, self.ranges)
                if is_apart and other.loss < best.trial.loss + FAR_BEHIND + _LUCK * other.fit.rows:
                    return [Rival(mean_of(other), 1.0, "alias")]
        return []

    def searched(
        self, typical: Array, varied: Array, rng: np.random.Generator
    ) -> tuple[Optimum[Trial], list[Rival]]:
        tick("Searching for the coefficients")
        if not varied.any():
            anywhere = self.ranges.candidates(1, varied)[0]
            return self.entered(LocalMinimum(anywhere, np.zeros((len(varied), 0)), 0.0), 0), []
        space = Data.at(self.problem, typical).space
        hints = DataStarts(self.problem, space, self.ranges, varied)
        if not space.is_finite:
            solved = varied & self.ranges.is_amplitude
            coarse = CoarseEvidence.of(self.problem, self.ranges, solved, typical)
            best, rivals = self.contest(scan_dense(hints, coarse, rng))
            best, rivals = self._with_places_scanned(best, rivals, varied)
            return best, rivals + self._aliases(best, coarse, varied)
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
        """The search for finitely many solutions. Their evidence is a function of the sum of
        squares, times a factor that hardly changes."""
        first, *others = scan_finite(hints, space)
        best = self.entered(first)
        odds = (min(np.exp(first.depth - other.depth), 1) for other in others)
        trials = (best.trial.at(other.values).relearned(5) for other in others)
        return best, list(map(Rival, map(mean_of, trials), odds))


def _finished(
    optimum: Optimum[Trial], ranges: Ranges, stream: Stream | None, rng: np.random.Generator
) -> Optimum[Trial]:
    """The optimum refined on every row, with new Jacobians for its lines and with averaged
    noise."""
    trial, axes = optimum.trial, optimum.axes
    rounds = 5 if axes.size else 0
    if trial.fit.model.terms_of(LineTerm):
        trial = Trial.of(refined(trial.fit.model, trial.data), trial.data).relearned(4)
    if stream:
        data = replace(trial.data, stream=stream)
        data = data.read_by(fit := resumed(trial.fit.model, data, rng))
        axes = axes * np.sqrt(data.held.size / data.size)
        optimum = descend(Trial(data, fit), ranges, axes, rounds)
        trial, axes = optimum.trial, optimum.axes
        if trial.fit.model.terms_of(LineTerm):
            models = (stepped(trial.fit, trial.data, length) for length in (1.0, 0.0))
            trial = min((Trial.of(m, trial.data) for m in models), key=lambda t: t.fit.loss)
    model, noise = trial.fit.model, averaged_noise(trial.fit, trial.data, axes.shape[1])
    if (rise := (noise.factors / model.noise.factors).max()) > 1:
        trial = Trial.of(replace(model, noise=replace(noise, pinned=True)), trial.data)
        # Where the noise had collapsed, the curvature at its old size says little.
        axes = descend(trial, ranges, axes * rise, rounds).axes if rise > 1.5 else axes * rise
    return Optimum(trial, axes, 0.0)


def searched_coefficients(
    problem: Problem, rng: np.random.Generator
) -> tuple[Ranges, Array, Array]:
    """The coefficients' ranges, typical values, and a largest identifiable set of them."""
    ranges = search_ranges(problem)
    typical = ranges.origin + (ranges.typical - ranges.origin) * rng.uniform(
        0.8, 1.25, len(ranges.guess)
    )
    return ranges, typical, pivots(determined_powers(problem.sample(_RANK_READINGS), typical))


def account(
    optimum: Optimum[SomeTrial], rivals: Iterable[Rival], ranges: Ranges, varied: Array
) -> tuple[Callable[[], Coefficients], float]:
    """The uncertainty of the coefficients, which is worked out only if asked for; and their Occam
    factor: the log of the range that was searched over the posterior's width."""

    @cache
    def uncertainty() -> Coefficients:
        trial, powers = optimum.trial, np.eye(len(varied))[varied]
        if varied.any() and not varied.all():
            powers = determined_powers(trial.data.problem.sample(_RANK_READINGS), trial.values)
        return coefficient_uncertainty(optimum, list(rivals), ranges, powers)

    decades = ranges.decades[varied].sum() / max(varied.sum(), 1)
    price = float(np.log(np.maximum(decades / np.linalg.norm(optimum.axes, axis=0), 1)).sum())
    return uncertainty, price


def _fit(optimum: Optimum[Trial], basin: Basin) -> Fit:
    trial, basin = optimum.trial, replace(basin, axes=optimum.axes)
    rivals = chain(basin.rivals, valleys(optimum, basin.ranges))
    doubt, price = account(optimum, rivals, basin.ranges, basin.varied)
    return Fit(data=trial.data, fits=[trial.fit], coefficients=doubt, price=price, basin=basin)


def _again(problem: Problem, best_fits: BestFits, start: Fit) -> Optimum[Trial] | None:
    """The floor of an earlier fit's minimum, if the global search need not be repeated: the noise
    is as before, or the minimum was narrow and one of the two fits in it is clean."""
    if start.basin is None:
        return None
    known = LocalMinimum(start.data.space.system.values, start.basin.axes, 0.0)
    optimum = _Refiner(problem, start.basin.ranges, best_fits).contest([known])[0]
    before, after = (
        {
            group.name: group.scale * factor
            for group, factor in zip(n.groups, n.factors, strict=True)
            if group.kind == "learned"
        }
        for n in (start.noise, optimum.trial.fit.model.noise)
    )
    is_alike = all(
        abs(np.log(size / before.get(name, size))) < _SAME_NOISE for name, size in after.items()
    )
    is_narrow = np.abs(known.axes).max(initial=0) < _NARROW
    is_clean = _is_clean(start.noise) or _is_clean(optimum.trial.fit.model.noise)
    return optimum if is_alike or (is_narrow and is_clean) else None


def learn_coefficients(
    problem: Problem, best_fits: BestFits, rng: np.random.Generator, start: Fit | None
) -> Fit:
    """The best model at the best coefficients, and their uncertainty.

    The search is global, unless an earlier fit to much the same rows gives a `start`.
    """
    if start and start.basin and (found := _again(problem, best_fits, start)):
        optimum, basin = found, start.basin
    else:
        ranges, typical, varied = searched_coefficients(problem, rng)
        optimum, rivals = _Refiner(problem, ranges, best_fits).searched(typical, varied, rng)
        basin = Basin(ranges, varied, optimum.axes, tuple(rivals))
    return _fit(_finished(optimum, basin.ranges, problem.stream, rng), basin)


def followed(fit: Fit) -> Fit:
    """The fit with its coefficients optimised again, after its model or its rows have changed."""
    if (basin := fit.basin) is None:
        return fit
    rounds = 6 if basin.axes.size else 0
    moved = _fit(descend(Trial(fit.data, fit.fits[0]), basin.ranges, basin.axes, rounds), basin)
    return replace(moved, events=fit.events, remarks=fit.remarks)
