"""Sensors' gains: a reading (1 + γ)·f is linearised as f + γ·m, for a level m from the last fit.

That makes γ an error that a sensor's readings share, as an offset is. Its prior about 0 fixes the
common scale. Each level is the reading's leave-one-out prediction: one that depended on the reading
itself would let all the gains together explain a part of the field for free.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.diagnostics.held_out import leave_one_out_residuals, sensor_gains
from epgp.inference.passes import History, Pass
from epgp.model.channels import surprise
from epgp.problem.readings import levelled, observe
from epgp.search.fit import Fit
from epgp.settings import STRUCTURE_PRICE

# The levels are taken again if their change, times a gain, is this share of the noise.
_STALE, _MOST_PASSES = 0.3, 2
# Past this common error of the gains, the linearisation fails.
_MOST_COMMON = 0.15
_MISLED = "the sensors' gains are taken for offsets and drift, as they would explain a misfit"
_IN_RECORDS = "a long record takes the sensors' gains for offsets and drift"
_IN_STREAMS = 'the sensors may have gains, which a large table learns only with "gain" in `errors`'


def _residuals_show_gains(fit: Fit) -> bool:
    """A score test: whether each sensor's whitened residuals follow the mean at its rows."""
    held, system = fit.data.held, fit.data.space.system
    readings = levelled(fit.readings, fit.residuals, system.copies)
    channels = observe(system, readings, held.groups).channels
    assert channels is not None
    both = np.column_stack([channels.levels * held.spread, fit.residuals])
    levels, residuals = held.errors(fit.noise).whiten(both)[channels.chain].T
    return surprise(channels.labels, levels, residuals) > STRUCTURE_PRICE


def _has_run_away(fit: Fit) -> bool:
    """Whether the mean of the gains is farther from 1 than their prior allows. The levels include
    any misfit of the law, which a common gain can explain by shrinking the field."""
    gains, problem = sensor_gains(fit.field, fit.data.held, fit.noise)[0], fit.problem
    has_scale = problem.pde.has_source or problem.enclosure.region.boundaries
    chance = np.inf if has_scale else 2 * fit.noise.sizes("gain").max() / np.sqrt(len(gains))
    return bool(abs(gains.mean() - 1) > min(chance, _MOST_COMMON))


class Gains:
    """Offsets and drift stand in for the gains until there are levels. Unless the user has stated
    the gains, they get a pass only where the residuals show them, and must raise the evidence."""

    def __init__(self) -> None:
        self._first: Fit | None = None
        self._passes, self._is_done, self._is_misled = 0, False, False
        self._remarks: tuple[str, ...] = ()

    def _is_wanted(self, fit: Fit) -> bool:
        errors = fit.problem.errors
        if "gain" not in errors.kinds or not fit.data.held.has_series:
            return False
        if errors.stated or errors.has_levels:
            self._remarks = (_IN_RECORDS,) if fit.field.series else ()
        elif fit.field.series or not _residuals_show_gains(fit):
            return False
        elif fit.problem.stream:
            self._remarks = (_IN_STREAMS,)
        return not self._remarks

    def refined(self, history: History) -> Pass | None:
        fit, self._first = history.best, self._first or history.best
        was_done, self._is_done = self._is_done, True
        if was_done or not (fit.noise.error("gain") if self._passes else self._is_wanted(fit)):
            return None
        if self._passes and _has_run_away(fit):
            self._is_misled, self._remarks = True, (_MISLED,) * fit.problem.errors.stated
            # Inexact equations are finished from their last pass.
            return Pass(self._first.problem) if fit.problem.is_collocated else None
        if self._passes == _MOST_PASSES:
            return None
        problem, held, system = fit.problem, fit.data.held, fit.data.space.system
        misses = leave_one_out_residuals(fit.field, held, fit.noise)
        readings = levelled(problem.readings, misses, system.copies)
        if self._passes:
            settled = [block.settled(system.values) for block in readings]
            old, new = (d.errors(fit.noise) for d in (held, observe(system, settled, held.groups)))
            if np.mean((new.gains - old.gains) ** 2 / old.variances) < _STALE**2:
                return None
        self._passes, self._is_done = self._passes + 1, False
        errors = replace(problem.errors, has_levels=True)
        # Beside the stand-ins, the search for a place has had less to go by.
        is_lost = self._passes == 1 and any(block.place for block in readings)
        start = replace(fit, basin=None) if is_lost else fit
        return Pass(replace(problem, readings=readings, errors=errors, stream=None), start=start)

    def finished(self, fit: Fit) -> Fit:
        first = self._first
        if first and self._passes and not fit.problem.is_collocated:
            is_worse = not fit.problem.errors.stated and fit.log_evidence < first.log_evidence
            fit = first if is_worse or self._is_misled else fit
        return fit.annotated(remarks=(*fit.remarks, *self._remarks)) if self._remarks else fit
