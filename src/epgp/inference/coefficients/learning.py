"""Learning coefficients: search globally on a little data, then refine with the chosen prior."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np

from epgp.arrays import Array
from epgp.inference.coefficients.contest import NARROW, BestFits, Contest
from epgp.inference.coefficients.descent import Optimum, SomeTrial, Trial, descend
from epgp.inference.coefficients.identifiability import determined_powers, pivots
from epgp.inference.coefficients.minima import LocalMinimum
from epgp.inference.coefficients.sensor_places import valleys
from epgp.inference.coefficients.uncertainty import coefficient_uncertainty
from epgp.model.lines import LineTerm
from epgp.problem.estimates import Basin, Coefficients, Rival
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges, search_ranges
from epgp.problem.stream import Stream
from epgp.search.fit import Fit
from epgp.search.lines.moves import refined, stepped
from epgp.search.search import resumed
from epgp.settings import FEW_STEPS, SCAN_ROWS, SOME_STEPS
from epgp.uncertainty.prior.widening import averaged_noise

# The readings on which it is tested which coefficients are identifiable.
_RANK_READINGS = SCAN_ROWS
# Deviations whose logarithms are this close are the same noise.
_SAME_NOISE = 0.5


def _finished(
    optimum: Optimum[Trial], ranges: Ranges, stream: Stream | None, rng: np.random.Generator
) -> Optimum[Trial]:
    """The optimum refined on every row, with new Jacobians for its lines and with averaged
    noise."""
    trial, axes = optimum.trial, optimum.axes
    rounds = FEW_STEPS if axes.size else 0
    if trial.fit.model.terms_of(LineTerm):
        trial = Trial.of(refined(trial.fit.model, trial.data), trial.data).relearned(FEW_STEPS)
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
    few = problem.sample(_RANK_READINGS)
    if not problem.enclosure.has_fronts:
        return ranges, typical, pivots(determined_powers(few, typical))
    # A wall or a layer shows only at speeds that bring its echo to the sensors.
    rows, system = ranges.candidates(24, np.isfinite(typical)), few.space(problem.typical).system
    gaps = np.abs(np.log([few.crossings(system, own) / 10 for own in rows]))
    varied = np.zeros(len(typical), dtype=bool)
    for values in rows[np.argsort(gaps)[: min(4, np.isfinite(gaps).sum())]]:
        if (own := pivots(determined_powers(few, values))).sum() > varied.sum():
            typical, varied = values, own
        if varied.all():
            break
    return ranges, typical, varied


def account(
    optimum: Optimum[SomeTrial], rivals: Iterable[Rival], ranges: Ranges, varied: Array
) -> tuple[Callable[[], Coefficients], float]:
    """A function that computes the coefficients' uncertainty on demand; and their Occam penalty,
    which is Σ log(searched range / posterior width) over the axes."""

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


def _from_earlier_minimum(
    problem: Problem, best_fits: BestFits, start: Fit
) -> Optimum[Trial] | None:
    """The optimum near an earlier fit's minimum, or None if the global search must be repeated.

    It need not be if the noise is as before, if the minimum was narrow and either fit is clean, or
    if the inputs were corrected.
    """
    if start.basin is None:
        return None
    known = LocalMinimum(start.data.space.system.values, start.basin.axes, 0.0)
    optimum = Contest(problem, start.basin.ranges, best_fits).among([known])[0]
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
    is_narrow = np.abs(known.axes).max(initial=0) < NARROW
    is_found = start.noise.is_clean or optimum.trial.fit.model.noise.is_clean
    # Corrections of the inputs belong to the minimum in which they were made.
    return optimum if is_alike or (is_narrow and is_found) or problem.corrections else None


def learn_coefficients(
    problem: Problem, best_fits: BestFits, rng: np.random.Generator, start: Fit | None
) -> Fit:
    """The best model at the best coefficients, and their uncertainty.

    The search is global, unless an earlier fit to much the same rows gives a `start`.
    """
    if start and start.basin and (found := _from_earlier_minimum(problem, best_fits, start)):
        optimum, basin = found, start.basin
    else:
        ranges, typical, varied = searched_coefficients(problem, rng)
        optimum, rivals = Contest(problem, ranges, best_fits).searched(typical, varied, rng)
        basin = Basin(ranges, varied, optimum.axes, tuple(rivals))
    return _fit(_finished(optimum, basin.ranges, problem.stream, rng), basin)


def followed(fit: Fit) -> Fit:
    """The fit with its coefficients optimised again, after its model or its rows have changed."""
    if (basin := fit.basin) is None:
        return fit
    rounds = SOME_STEPS if basin.axes.size else 0
    moved = _fit(descend(Trial(fit.data, fit.fits[0]), basin.ranges, basin.axes, rounds), basin)
    return replace(moved, events=fit.events, remarks=fit.remarks)
