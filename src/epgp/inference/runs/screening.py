"""Each run beside the shared prior: its wild readings, and its own size and noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtr

from epgp.arrays import Array
from epgp.compute.features import tiles
from epgp.compute.statistics import MEDIAN_SIZE
from epgp.diagnostics.held_out import prominence, smallest_wild, wild_limit
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO
from epgp.progress import tick
from epgp.settings import BLOCK_ENTRIES, LEAST_SHARE, SOME_STEPS
from epgp.solvers.runs.design import BatchDesign
from epgp.solvers.runs.fit import BatchFit
from epgp.solvers.runs.ridge import BatchRidge

Solve = Callable[[BatchDesign], BatchRidge]

# Each pair of levels costs a factorisation. These are the operations for all of a batch's, and the
# widths, in powers of 2, of the groups of levels that stay within them.
_FLOPS, _WIDTHS = 2e11, (1, 2, 4, 8, 16, 64)
# A wild reading spoils the prediction of its neighbours, by up to this share of its own score.
_SPOILED = 0.4
# The p-values at which a run's variance is raised, and lowered. Too wide is the smaller harm.
_RAISED, _LOWERED = 3e-3, 1e-4
# Factors between these are not worth a factorisation of their own.
_WORTH = 0.35, 1.7
# A bad run has this many times the variance that its size would explain.
_BAD = 3.0
# Its noise is at least this share of its size.
_VISIBLE = 1e-3
# Noise shows if this share of the readings is left over by the weights.
_SPARE = 0.2


@dataclass(frozen=True, eq=False)
class Screened:
    """What the screening of a batch has found: its wild readings, and each run's evidence and
    verdict."""

    wild: Array  # entries of the readings
    log_evidences: Array
    is_bad: Array


def _scores(fit: BatchFit) -> Array:
    """(rows, runs): the size of each leave-one-out residual, in deviations of its run's. It is zero
    for readings that cannot be wild."""
    solver, data = fit.solver, fit.solver.design.data
    misses = solver.duals(fit.errors) / solver.rough_precisions[:, None]
    scores = np.abs(misses) * np.sqrt(solver.rough_precisions)[:, None]
    missing = solver.design.missing[:, fit.columns]
    scores[missing] = 0
    measured = len(solver.design.channels)
    ranked, absent = np.sort(scores[:measured], axis=0), missing.sum(axis=0)
    middle = ranked[np.minimum((absent + measured) // 2, measured - 1), np.arange(len(absent))]
    misses = np.abs(misses.T * data.spread)
    is_large = misses > smallest_wild(data, solver.noise)
    return np.asarray(
        scores * (is_large * prominence(misses, data)).T / np.maximum(middle / MEDIAN_SIZE, 1)
    )


def _level(now: float, squares: Array, counts: Array) -> Array:
    """The factor on a variance by a χ² test, from some `squares` with these `counts` of degrees of
    freedom under the factor `now`. It is 1 unless the test is significant."""
    counts = np.maximum(counts, NEGLIGIBLE)
    factors = now * np.clip(squares / counts, LEAST_SHARE, 1e12)
    below = chdtr(counts, factors * counts)
    is_clear = ((below > 1 - _RAISED) | (below < _LOWERED)) & (counts > 0.5)
    is_clear &= (factors > _WORTH[1]) | (factors < _WORTH[0])
    # After a move the test has the same doubt again, and must not hop between neighbours.
    return np.where(is_clear, np.where(np.abs(np.log2(factors / now)) > 0.6, factors, now), 1.0)


def _rounded(levels: Array, most: float) -> Array:
    """The levels, rounded to powers of 2. If more than `most` pairs then differ, neighbouring ones
    take their largest."""
    steps = np.round(np.log2(levels))
    for width in _WIDTHS:
        groups, distinct = pd.factorize(np.ceil(steps / width) @ [1, 1j])
        if len(distinct) <= most:
            break
    return np.asarray(2.0 ** pd.DataFrame(steps).groupby(groups).transform("max").to_numpy())


def _levels(fit: BatchFit) -> Array:
    """(runs, 2): the factors on the field's variance and on the noise's, by MacKay's update."""
    solver, design = fit.solver, fit.solver.design
    rows, determined = ~solver.is_given, float(fit.leverages.sum()) + NUMERICAL_ZERO
    counts = (~design.missing[rows][:, fit.columns]).sum(axis=0)
    # This is exact for a complete run, and for one whose every reading determines a weight.
    shares = counts / rows.sum()
    determined = determined * shares / (shares + (1 - shares) * determined / rows.sum())
    misses = (fit.errors[rows] ** 2).sum(axis=0)
    squares = (fit.weights**2).sum(axis=0) + (fit.errors[~rows] ** 2).sum(axis=0)
    if solver.is_given.any():
        conditions = solver.errors.whiten(fit.values[:, 0].copy())[~rows]
        squares -= solver.given.with_values(conditions).misfit
    noise = _level(design.level[1], misses, counts - determined)
    is_learned = solver.noise.of_kind("learned")[design.rows.group].any()
    field = _level(design.level[0], squares, determined)
    return np.column_stack([field, noise if is_learned else np.maximum(noise, 1)])


def _without(design: BatchDesign, wild: Array) -> BatchDesign:
    """`wild` is a mask of the batch's readings."""
    values, readings = design.values.copy(), design.readings
    values[: len(readings)][wild[readings]] = np.nan
    return replace(design, values=values)


class _Screen:
    def __init__(self, design: BatchDesign, solve: Solve, levels: Array, limit: float) -> None:
        self.design, self.levels, self.limit = design, levels, limit
        self._solve, self._solvers = solve, dict[tuple[float, float], BatchRidge]()
        self.wild = np.zeros(design.batch.values.shape, dtype=bool)
        # The levels before they are rounded, and the largest relative noise of the shared prior.
        self.wanted, self.noise = levels[design.batch.runs], 0.0
        self.spare_share = 1.0  # of the readings, beyond the weights that they determine
        self._spent = 0.0  # operations on factorisations
        self._is_cleared = self.wild.copy()
        self.log_evidences = np.zeros(len(design.batch.runs))

    def _marks(self, rows: Array) -> Array:
        """A mask of the readings, from one of the rows."""
        marks, (places, runs) = (
            np.zeros((len(self.wild), rows.shape[1]), dtype=bool),
            rows.nonzero(),
        )
        marks[self.design.readings[places], runs] = True
        return marks

    def _changes(self, fit: BatchFit, columns: Array) -> Array:
        """Judge some runs, and tell which must be judged again."""
        measured, wild = len(self.design.readings), self.wild[:, columns]
        changed = np.zeros(wild.shape, dtype=bool)
        if self.limit < np.inf:
            scores = _scores(fit)[:measured]
            changed = self._marks(scores > np.maximum(self.limit, _SPOILED * scores.max(axis=0)))
            changed &= ~self._is_cleared[:, columns]
            # Without the other wild ones, a reading may turn out to be as expected.
            misses = np.abs(self.design.values[:, columns] - fit.values)
            is_far = misses * np.sqrt(fit.solver.rough_precisions)[:, None] > self.limit
            cleared = wild & ~self._marks(is_far[:measured]) & ~changed.any(axis=0)
            self._is_cleared[:, columns] |= cleared
            changed |= cleared
        self.wild[:, columns], self.log_evidences[columns] = wild ^ changed, fit.log_evidences
        runs, is_changed = self.design.batch.runs[columns], np.asarray(changed.any(axis=0))
        self.wanted[columns] = np.where(is_changed[:, None], self.levels[runs], _levels(fit))
        return is_changed

    def settle(self, columns: Array) -> None:
        runs = self.design.batch.runs
        for _ in range(SOME_STEPS if len(columns) else 0):
            again = np.zeros(len(runs), dtype=bool)
            design = _without(self.design.take(columns), self.wild[:, columns])
            for part in list(design.by_level(self.levels)):
                tick("Checking the runs")
                known = self._solvers.get(part.level)
                solver = self._solvers[part.level] = known.on(part) if known else self._solve(part)
                self._spent += 0 if known else solver.ridge.cost
                own = np.searchsorted(runs, part.batch.runs)
                for tile in tiles(len(own), sum(solver.ridge.shape), BLOCK_ENTRIES):
                    again[own[tile]] = self._changes(
                        BatchFit(solver, np.arange(len(own))[tile]), own[tile]
                    )
            errors = solver.errors.variances * (design.data.spread / design.data.scales) ** 2
            self.noise = float(np.sqrt(errors[~solver.is_given].max(initial=0) / part.level[1]))
            self.spare_share = float(solver.ridge.rough_precisions[~solver.is_given].sum()) / len(
                design.readings
            )
            levels = _rounded(self.wanted, max(_FLOPS / (solver.ridge.cost + 1), 2))
            again |= (levels != self.levels[runs]).any(axis=1)
            self.levels[runs], columns = levels, np.flatnonzero(again)
            used = set(map(tuple, np.unique(levels, axis=0)))
            self._solvers = {level: own for level, own in self._solvers.items() if level in used}
            if not len(columns) or self._spent > 3 * _FLOPS:
                break


def screened(design: BatchDesign, solve: Solve, levels: Array, readings: int) -> Screened:
    """The screening of a batch. The `levels` (runs of the fit, 2) are changed in place. Wild values
    are sought among so many `readings` in all, or with 0 not at all.

    A run is bad if its noise or its field's roughness is far beyond what its size explains, or if
    it has far more wild readings than the others. Those may be real, and stay in.
    """
    screen, runs = (
        _Screen(design, solve, levels, wild_limit(readings) if readings else np.inf),
        design.batch.runs,
    )
    screen.settle(np.arange(len(runs)))
    counts = screen.wild.sum(axis=0)
    is_crowded: Array = counts > _BAD * (np.median(counts) + 1 + 0.01 * len(screen.wild))
    screen.wild[:, is_crowded], screen.limit = False, np.inf
    screen.settle(np.flatnonzero(is_crowded))
    data, measured = design.data, len(design.readings)
    squares = np.nan_to_num(design.values.T * data.spread / data.scales)[:, :measured] ** 2
    sizes = squares.sum(axis=1) / np.maximum((~design.missing[:measured]).sum(axis=0), 1)
    field, noise = screen.wanted.T
    # In precise readings the noise is the detail that the prior lacks, which varies widely.
    is_visible = noise * screen.noise**2 > _VISIBLE**2 * sizes
    is_bad = is_visible & (noise > _BAD * np.maximum(field, 1))
    if screen.spare_share < _SPARE:  # The field can then take up any fault, and shows it instead.
        is_bad |= field > _BAD**2 * np.maximum(sizes, 1)
    wild = design.batch.entries[screen.wild]
    return Screened(wild, screen.log_evidences, is_bad | is_crowded)
