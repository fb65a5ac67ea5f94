"""Wild values: readings that are left out of a fit, because nothing around them supports them.

*Suspects* are found from the values alone, since a few huge ones would spoil any fit. A fit without
them then judges every reading by how well the others predict it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.basis.system import System
from epgp.inference.fields import Field
from epgp.inference.held_out import (
    leave_one_out,
    neighbours,
    prominence,
    residuals,
    robust_deviation,
    smallest_wild,
    wild_limit,
)
from epgp.inference.outcome import Found
from epgp.inference.readings import (
    Readings,
    count_readings,
    observe,
    remainders,
    scaled_system,
    selected,
    without,
)
from epgp.inference.streaming import Stream, chunks
from epgp.inference.task import Task
from epgp.model.noise import Noise, of_kind
from epgp.model.observations import Observations

SomeFound = TypeVar("SomeFound", bound=Found)

_MOST_FITS = 3
# Values are gross if they are this many times farther from the median than any other is.
_GAP, _MOST_GROSS, _FEWEST_READINGS = 100.0, 0.2, 10
# From here on, a wild value shows in the residuals, since no fit can bend to it.
_MANY_READINGS, _BENDING = 400, 3.0


def _gross(values: Array) -> Array:
    sizes = np.abs(values - np.median(values))
    top = np.sort(sizes)[-int(_MOST_GROSS * len(sizes)) - 1 :]
    gaps = np.flatnonzero((top[1:] > _GAP * top[:-1]) & (top[:-1] > 0))
    return np.asarray(sizes > (top[gaps[0]] if len(gaps) else np.inf))


def _spikes(data: Observations, values: Array, least: Array) -> Array:
    """The values that stand out from their neighbours' by the `least` and by their scatter."""
    spikes, rows = np.zeros(data.size, dtype=bool), np.flatnonzero(np.isfinite(least))
    if len(rows) and data.size >= _FEWEST_READINGS:
        around = values[neighbours(data, rows)]
        middle = np.median(around, axis=1)
        scatter = robust_deviation(around - middle[:, None], 1)
        spikes[rows] = np.abs(values[rows] - middle) > np.maximum(least[rows], 4 * scatter)
    return spikes


def suspects(system: System, readings: Sequence[Readings]) -> tuple[Readings, ...]:
    """Gross values, and spikes in a sensor's series."""
    data = observe(system, readings)
    found, least = np.zeros(data.size, dtype=bool), np.full(data.size, np.inf)
    for index in np.flatnonzero(of_kind(data.groups, "learned", "known")):
        if len(values := data.values[own := data.group == index]) >= _FEWEST_READINGS:
            found[own] = gross = _gross(values)
            least[own] = 0.5 * values[~gross].std()
    if data.channels and data.has_series:
        chain, jumps = data.channels.chain, np.zeros(data.size)
        jumps[chain] = np.diff(data.values[chain], prepend=0)
        for index in np.unique(data.group[chain]):
            own = data.group == index
            least[own] += 5 * robust_deviation(jumps[own])
        found |= _spikes(data, data.values, least)
    return selected(readings, found, system.copies)


@dataclass(frozen=True, eq=False)
class Judge:
    """A fit, which tells the wild readings."""

    system: System
    particular: Basis
    field: Field
    noise: Noise

    def _observed(self, readings: Sequence[Readings]) -> Observations:
        left = remainders(self.system, self.particular, readings)
        return observe(self.system, left, self.noise.groups)

    def wild(
        self, seen: Sequence[Readings], doubted: Sequence[Readings], misses: Array
    ) -> tuple[Readings, ...]:
        """Among the readings that the field has seen and `misses`, and some that it has not."""
        data, copies = self._observed((*seen, *doubted)), self.system.copies
        least = smallest_wild(data, self.noise)
        if np.isfinite(least).sum() < _FEWEST_READINGS:
            return ()
        if not doubted and np.isfinite(least).sum() > _MANY_READINGS:
            white = data.errors(self.noise).whiten(misses.copy())
            # The fit has bent towards each reading, so its error when held out is larger.
            scores = np.abs(white) * prominence(_BENDING * misses, data)
            if scores[np.abs(misses) > least].max(initial=0) < 0.9 * wild_limit(data.size):
                return ()
        absent = np.arange(data.size) >= count_readings(seen) * copies
        outlier = leave_one_out(self.field, data, self.noise, absent).outlier
        return selected((*seen, *doubted), outlier, copies)

    def spikes(self, readings: Sequence[Readings]) -> tuple[Readings, ...]:
        """Among far more readings than the field has seen, by their residuals."""
        found: tuple[Readings, ...] = ()
        for chunk in (chunk for block in readings if block.is_measured for chunk in chunks(block)):
            data = self._observed([chunk])
            misses, limit = residuals(self.field, data), 1.2 * wild_limit(data.size)
            least = np.maximum(smallest_wild(data, self.noise), limit * data.deviations(self.noise))
            is_large = np.abs(misses) > least
            wild = _spikes(data, misses, np.where(is_large, least, np.inf))
            wild |= is_large & (np.abs(misses) > _GAP * data.scales)
            found += selected([chunk], wild, self.system.copies)
        return found

    def beyond_doubt(self, readings: Sequence[Readings], spread: Field) -> tuple[Readings, ...]:
        """Of some readings that the field has not seen, those that its `spread` cannot explain."""
        if not readings:
            return ()
        data = self._observed(readings)
        doubt = np.concatenate([spread.variance(probe) for probe in data.probes])
        is_far = residuals(self.field, data) ** 2 > wild_limit(data.size) ** 2 * doubt
        return selected(readings, is_far, self.system.copies)


def robustly(
    fit: Callable[[Task, Stream | None], SomeFound],
    task: Task,
    typical: Array,
    stream: Stream | None,
) -> tuple[SomeFound, tuple[Readings, ...]]:
    """A fit without the wild readings, and those. The coefficients have `typical` values."""

    def fit_without(wild: tuple[Readings, ...], stream: Stream | None) -> SomeFound:
        rest = replace(task, readings=without(task.readings, wild))
        return fit(rest, stream and replace(stream, wild=wild))

    if "wild" not in task.errors.kinds or not task.readings:
        return fit(task, stream), ()
    system = scaled_system(task.pde, typical, task.box, task.readings, task.copies)
    wild = suspects(system, task.readings)
    for remaining in reversed(range(_MOST_FITS)):
        found = fit_without(wild, None if wild else stream)
        space = found.data.space
        judge = Judge(space.system, space.particular, found.field, found.noise)
        verdict = judge.wild(found.data.task.readings, wild, found.residuals) if remaining else wild
        if not without(verdict, wild) and not without(wild, verdict):
            break
        wild = verdict
    if stream and wild:
        wild = stream.tally(judge.spikes)
        found = fit_without(wild, stream)
    return found, wild
