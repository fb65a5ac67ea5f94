"""The coefficients of a long record: a start from a scan of its snapshots, and then the descent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.coefficients.delays import are_told_by_delays, delay_minima
from epgp.inference.coefficients.descent import Optimum, descend, tried
from epgp.inference.coefficients.learning import account, searched_coefficients
from epgp.inference.coefficients.minima import (
    FAR_BEHIND,
    RIVAL_NATS,
    LocalMinimum,
    distinct,
    first_axes,
)
from epgp.inference.coefficients.sensor_places import valleys
from epgp.inference.coefficients.starts import DataStarts
from epgp.inference.coefficients.uncertainty import mean_of
from epgp.inference.passes import Pass
from epgp.model.noise import SHARED_KINDS
from epgp.precision import TINY
from epgp.problem.estimates import Basin, Rival
from epgp.problem.problem import Problem
from epgp.problem.ranges import sign_price
from epgp.search.fit import Fit
from epgp.settings import FEW_STEPS, HELD_ROWS, PER_DECADE, SOME_STEPS, STALLED, STARTS
from epgp.solutions.guided import GuidedWaves
from epgp.solutions.nodes import is_wavy
from epgp.solvers.records.fit import RecordFit, RecordTrial, Turns
from epgp.solvers.records.rows import RecordRows

# A scan needs only a few frequencies of each band.
_SCANNED_BINS = 6
# Where the minima are broad or the delays give them, one in so many points of the lattice is tried.
_THINNED = 6
# The least move, in standard deviations, that is extrapolated; and the cap on its rate ρ.
_MOVED, _SLOWEST = 0.7, 0.8
# The ratio of the offsets' variances at which they have swollen, and the nats for each reading that
# make a close call.
_SWOLLEN, _CLOSE_CALL = 9.0, 0.02


def _minima(trial: RecordTrial, hints: DataStarts) -> list[LocalMinimum]:
    """The local minima that are reached from the delays, a lattice over the ranges, or a guess. The
    best is first."""
    ranges, varied, seeds = hints.ranges, hints.varied, list[Array]()
    if are_told_by_delays(hints):
        seeds += (own.values for own in delay_minima(hints)[:STARTS])

    def scored(values: Array) -> tuple[float, RecordTrial]:
        # Far from the truth, the equations can be too stiff to evaluate.
        with suppress(np.linalg.LinAlgError, EPGPError), np.errstate(all="ignore"):
            other = trial.at(values)
            other = replace(other, power=other.snapshots.learned(SHARED_KINDS, 2))
            if np.isfinite(other.loss):
                return other.loss + other.power.price + float(sign_price(values)), other
        return np.inf, trial

    count = int(np.clip(np.prod(PER_DECADE * ranges.decades[varied]), 24, 150 * varied.sum()))
    # Only waves and places make minima that are narrow.
    is_guided = isinstance(trial.rows.waves, GuidedWaves)
    is_rough = ranges.is_place.any() or is_guided or any(map(is_wavy, hints.system.charts))
    count //= 1 if is_rough and not seeds else _THINNED
    lattice = ranges.candidates(max(count, 16), varied)
    found = sorted(map(scored, [*seeds, *lattice]), key=lambda pair: pair[0])
    # Beside a start that explains the delays, those that are far behind it are not followed.
    starts = [own for own in found[:STARTS] if not seeds or own[0] < found[0][0] + FAR_BEHIND]
    starts += map(scored, ranges.guessed(found[0][1].values))
    axes = first_axes(varied)
    floors = [descend(start, ranges, axes, SOME_STEPS) for _, start in starts]
    minima = [replace(own.minimum, loss=own.trial.loss + own.trial.power.price) for own in floors]
    return distinct(sorted(minima, key=lambda own: own.depth), ranges)


@dataclass
class _Descent:
    """Newton steps in the coefficients, before each filling of the gaps.

    The gaps and any transient were fitted at the old coefficients, and hold the new ones back. So
    the moves shrink by a rate ρ, which is the share of information that is missing (Meng and Rubin,
    JASA 1991). Aitken's extrapolation sums them, and the variance along them is 1/(1 − ρ) as large.
    """

    basin: Basin
    others: Sequence[LocalMinimum] = ()  # of the scan
    _move: Array | None = None
    _slowest: tuple[Array, float] | None = None

    @property
    def axes(self) -> Array:
        if self._slowest is None:
            return self.basin.axes
        axes, (move, rate) = self.basin.axes, self._slowest
        way = np.linalg.lstsq(axes, move)[0]
        return np.asarray(axes + ((1 - rate) ** -0.5 - 1) * np.outer(move, way) / (way @ way))

    def rivals(self, best: Optimum[RecordTrial]) -> Iterator[Rival]:
        """Other minima that are about as deep, such as the mirror image of a sensor's place."""
        ranges = self.basin.ranges
        for other in self.others:
            if (start := tried(best.trial, other.values)) is None:
                continue
            floor = descend(start.relearned(SOME_STEPS), ranges, other.axes, 6)
            rise = floor.minimum.depth - best.minimum.depth
            if rise < RIVAL_NATS and not best.minimum.holds(floor.trial.values, ranges):
                yield Rival(mean_of(floor.trial), np.exp(-max(rise, 0)))

    def __call__(self, trial: RecordTrial) -> RecordTrial:
        if not self.basin.axes.size:
            return trial
        ranges = self.basin.ranges
        optimum = descend(trial, ranges, self.basin.axes, FEW_STEPS)
        self.basin, place = (
            replace(self.basin, axes=optimum.axes),
            ranges.to_steps(optimum.trial.values),
        )
        last, self._move = self._move, (move := place - ranges.to_steps(trial.values))
        if last is None or optimum.travelled < _MOVED:
            return optimum.trial
        before, after = np.linalg.lstsq(optimum.axes, np.column_stack([last, move]))[0].T
        rate = after @ before / (before @ before + TINY)
        if not STALLED * np.linalg.norm(after) < rate * np.linalg.norm(before) or rate >= 1:
            return optimum.trial
        self._move, self._slowest = None, (move, rate := min(rate, _SLOWEST))
        limit = ranges.clipped(ranges.to_values(place + move * rate / (1 - rate)))
        return tried(optimum.trial, limit) or optimum.trial


def _fit(best: RecordFit, descent: _Descent | None) -> Fit:
    fit = Fit(data=best.trial.data, fits=[best])
    if descent is None:
        return fit
    basin = replace(descent.basin, axes=descent.axes)
    optimum = Optimum(best.trial, basin.axes, 0.0)
    basin = replace(basin, rivals=(*basin.rivals, *descent.rivals(optimum)))
    rivals = (*basin.rivals, *valleys(optimum, basin.ranges))
    doubt, price = account(optimum, rivals, basin.ranges, basin.varied)
    return replace(fit, coefficients=doubt, price=price, basin=basin)


def _rows(problem: Problem, values: Array) -> RecordRows:
    rows = RecordRows.of(problem, values)
    assert rows is not None
    return rows


def _is_better(early: RecordFit, late: RecordFit) -> bool:
    """Whether the fit that had offsets from the start (`early`) beats the one that added them
    `late`.

    A record's evidence is only approximate, so the early fit wins a close call, unless its offsets
    have swollen to make up for a poor filling of the gaps.
    """
    is_alike = early.trial.power.errors[0].sum() < _SWOLLEN * late.trial.power.errors[0].sum()
    return bool(early.loss < late.loss + is_alike * _CLOSE_CALL * late.rows)


def fit_record(step: Pass, rng: np.random.Generator) -> Fit:
    """The fit of a long record. The search for its coefficients is global, unless there is an
    earlier fit to start from."""
    problem, start = step.problem, step.start
    values, descent = problem.typical, None
    if start and start.basin:
        values, descent = start.data.space.system.values, _Descent(start.basin)
    elif problem.pde.learned:
        # A wall that is not built in may be all that shows a coefficient.
        few = problem.sample(HELD_ROWS).with_conditions(0, values)
        ranges, values, varied = searched_coefficients(few, rng)
        coarse = Turns(_rows(problem, values)).trial((), 0, _SCANNED_BINS)
        first, *others = _minima(coarse, DataStarts(few, coarse.data.space, ranges, varied))
        others = [own for own in others if own.depth < first.depth + 3 * RIVAL_NATS]
        values, descent = first.values, _Descent(Basin(ranges, varied, first.axes), others)
    rows, second = _rows(problem, values), descent and replace(descent)
    best = Turns(rows, descent).fit()
    if second and "offset" in problem.errors.shared and best.trial.power.errors.any():
        # Before the offsets joined, the coefficients may have bent to explain them.
        other = Turns(rows, second).fit(("offset",))
        best, descent = (other, second) if _is_better(other, best) else (best, descent)
    return _fit(best, descent)


def relaxed_record(strict: Fit) -> Fit | None:
    """The record's fit with a random source, if the series ask for one, at the coefficients that
    are then best."""
    assert isinstance(best := strict.fits[0], RecordFit)
    descent = _Descent(strict.basin) if strict.basin else None
    loose = Turns(best.trial.rows, descent).relaxed(best)
    return _fit(loose, descent) if loose else None
