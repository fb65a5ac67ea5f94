"""A lattice grown stage by stage, on ever more of the rows, until its plan stays as it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.compute.hashing import row_keys
from epgp.diagnostics.outliers import OutlierTest
from epgp.inference.lattices.coefficients import Descent
from epgp.inference.lattices.stages import AHEAD, LatticeStage, Plan, Setting, sketched
from epgp.inference.lattices.survey import Survey
from epgp.model.noise import Noise
from epgp.problem.readings import Readings, count_readings, without
from epgp.problem.stream import LocalRows, Stream
from epgp.progress import tick
from epgp.search.fit import Fit
from epgp.settings import FEW_STEPS, HELD_ROWS, MANY_STEPS
from epgp.solvers.lattices.fit import LatticeFit, posterior_field
from epgp.solvers.lattices.normal import StoppingRule
from epgp.solvers.lattices.prior import LatticePrior, Offsets, observed
from epgp.solvers.lattices.solution import solved

# Each sample of the rows is so many times the one before, and has so many for each weight.
_MORE_ROWS, _ROWS_PER_WEIGHT = 8, 15
# A plan has settled when its band grows by less than the first factor, and its noise's variance
# changes by less than the second. Within the third, the next plan is likely to settle.
_GROWN, _SETTLED, _NEAR = 1.15, 1.5, 10.0
# A band that grows by less than this factor is the same.
_SAME = 1.01
# If no more than this share of the readings is newly wild, the list of outliers has settled.
_FEW_WILD = 2e-5
# While a stage leaves this share of the readings, the search looks ever farther for a narrow band,
# on at most so many cells.
_MOSTLY_LEFT, _FAR_CELLS = 0.5, 3e7
# The fewest and the most draws for the error bars, and the budget in cells times steps times draws.
_DRAWS, _WORK = (11, 31), 4e9
# As shares of the determined weights: a fall in χ² at which the iteration has converged, and one
# that is enough once the work is spent. The posterior's own doubt is 1 for each of them.
_CONVERGED, _ENOUGH = 0.03, 0.7
# The steps that are expected of the last iteration, and those at which it is cut short.
_USUAL_STEPS, _MOST_STEPS = 150, 400
# Up to so many channels may have offsets, each with at least so many readings on average.
_MOST_OFFSETS, _SHORTEST_TRACK = 2000, 20


def _thinned(share: float, readings: Sequence[Readings]) -> tuple[Readings, ...]:
    """That share of the rows, whatever their order and their partition."""
    blocks = (own.take(row_keys(own.positions) < share * 2.0**64) for own in readings)
    return tuple(block for block in blocks if len(block.rows))


def _channels(setting: Setting, plan: Plan, readings: Sequence[Readings]) -> Offsets:
    found = Offsets.none()
    for _, data in observed(setting.branches.space, plan.noise, True, readings):
        if data.channels:
            found += Offsets(data.channels.key[own := data.channels.key != 0], data.group[own])
    return found


def _log_errors(noise: Noise) -> Array:
    """The log-variances of the noise, and of the noise and the offsets together."""
    return np.array([noise.theta, np.log(noise.factors**2 + noise.sizes("offset") ** 2)])


class Growth:
    """The sequence of a lattice's stages. They start on the rows in memory, and `whole` has all
    rows, with any wild ones."""

    stage: LatticeStage
    survey: Survey

    def __init__(self, setting: Setting, whole: Stream, descent: Descent | None = None) -> None:
        self.setting, self.plan, self.descent = setting, setting.first_plan(), descent
        self.is_settled = self._is_near = self._is_ready = False
        self._whole, self._count = whole, 0
        problem = setting.data.problem
        held = LocalRows((*problem.measured, *problem.wild))
        self._rows, self._wild = replace(whole, tables=(held,)), problem.wild
        self._list_channels(self._rows)

    @property
    def left(self) -> float:
        """The largest share of a column's variation that the last stage takes for noise."""
        return float(self.stage.left(self.survey).max() if self._count else 1)

    @property
    def has_first_rows(self) -> bool:
        """Whether the stages still read those in memory, and there are more."""
        return self._rows.count <= HELD_ROWS * 1.1 < self._whole.count

    def prior(self) -> LatticePrior:
        prior = self.setting.prior(self.plan)
        return replace(prior, slopes=self.descent.slopes) if self.descent else prior

    def _list_channels(self, rows: Stream) -> None:
        """Let the channels of some rows have offsets from now on, unless they are too many."""
        data = self.setting.data
        has_tracks = any(block.sensors is not None for block in data.problem.measured)
        if "offset" in data.problem.errors.kinds and (has_tracks or data.held.has_series):
            found = rows.tally(partial(_channels, self.setting, self.plan))
            if len(found.keys) <= min(_MOST_OFFSETS, rows.count / _SHORTEST_TRACK):
                self.setting = replace(self.setting, offsets=found)

    def _more_rows(self) -> None:
        whole = self._whole
        if self.has_first_rows:
            self._list_channels(whole)
        share = _MORE_ROWS * self._rows.count / whole.count
        rows = LocalRows(whole.tally(partial(_thinned, share))) if share < 0.5 else None
        self._rows = replace(whole, tables=(rows,)) if rows else whole

    def _next_plan(self, prior: LatticePrior) -> Plan:
        """The next plan. While most of the readings are unexplained, the search looks ever farther
        out, since an empty band may lie between the present one and the field's."""
        growth, power = AHEAD, 1 + len(prior.lattice.other_axes) / len(prior.lattice.axes)
        while True:
            plan, self.survey = self.stage.following(self._rows, growth, self._is_near)
            is_left = self.stage.left(self.survey).max() > _MOSTLY_LEFT
            growth *= AHEAD
            is_near = growth * prior.seen < self._rows.count * AHEAD
            is_near &= prior.cells * growth**power < _FAR_CELLS
            if plan.volume > _GROWN * self.plan.volume or not (is_left and is_near):
                return plan

    def _effort(self, prior: LatticePrior) -> tuple[int, StoppingRule]:
        """The draws and the steps of a stage that may be the last."""
        columns, weights = _WORK / prior.cells, self.stage.solution.determined
        draws = int(np.clip(columns / _USUAL_STEPS, *_DRAWS))
        steps = int(columns / draws)
        return draws, StoppingRule(_CONVERGED * weights, steps, _ENOUGH * weights, _MOST_STEPS)

    def advance(self, prior: LatticePrior, may_read_more: bool, is_last: bool = False) -> None:
        """Solve the present plan, whose `prior` this is, and make the next."""
        tick(
            f"{'Drawing error bars for' if is_last else 'Resolving'} {prior.lattice.size:,} weights"
        )
        rows, old = replace(self._rows, wild=self._wild), self.plan
        solution = solved(prior, rows, *self._effort(prior)) if is_last else sketched(prior, rows)
        self.stage, self._left_out = LatticeStage(self.setting, old, solution), self._wild
        was_whole = self._rows is self._whole
        needs_more = self._is_near or _ROWS_PER_WEIGHT * prior.seen > rows.count
        if may_read_more and needs_more and not was_whole:
            self._more_rows()
        self.plan, self._count = self._next_plan(prior), self._count + 1
        self._wild, has_moved = self.survey.wild, False
        if self.descent:
            self.setting, has_moved = self.descent.moved(self.setting, solution)
        is_alike = len(self.plan.noise.shared) <= len(old.noise.shared)
        is_alike &= self.plan.volume < _GROWN * old.volume and not has_moved
        is_alike &= count_readings(without(self._wild, self._left_out)) <= _FEW_WILD * rows.count
        change = np.abs(_log_errors(old.noise) - _log_errors(self.plan.noise)).max()
        change = change if is_alike else np.inf
        change = change if self._count < MANY_STEPS else 0.0
        self.is_settled, self._is_near = change < np.log(_SETTLED), change < np.log(_NEAR)
        # Even a thin rim of new waves may lower the noise by more than the last stage can take.
        is_same = self.plan.volume < _SAME * old.volume
        self._is_ready = was_whole and (self.is_settled or (self._is_near and is_same))

    def finish(self) -> None:
        """Advance until a stage with all rows and all its draws settles."""
        for _ in range(FEW_STEPS):
            while not self._is_ready:
                self.advance(self.prior(), True)
            self.advance(self.prior(), True, is_last=True)
            if self.is_settled:
                break

    def fit(self) -> Fit:
        """The fit of the last stage."""
        solution, data, doubt = self.stage.solution, self.setting.data, None
        field = posterior_field(solution, self.plan.noise)
        if self.descent:
            field, doubt = self.descent.finished(self.setting, solution, field)
        test = OutlierTest(data.space.system, data.space.particular, field, field.noise)
        problem = data.problem.leaving_out(test.beyond_doubt(self._left_out, field))
        data = replace(data, problem=problem, stream=problem.stream, groups=data.held.groups)
        fit = Fit(data=data, fits=[LatticeFit(solution, field, data.held, self.survey.counts)])
        if solution.steps >= _MOST_STEPS:
            remark = (
                f"its iteration had not converged after {solution.steps} steps, so the intervals "
                "are wider than the readings allow, most of all near edges and gaps"
            )
            fit = replace(fit, remarks=(remark,))
        return replace(fit, coefficients=lambda: doubt)
