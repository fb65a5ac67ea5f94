"""Outliers (wild values): readings that the others do not support, and that a fit leaves out.

*Suspects* are found from the values alone, since a few huge ones would spoil any fit. A fit without
them then judges every reading by its leave-one-out residual.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.basis.system import System
from epgp.compute.statistics import robust_deviation
from epgp.diagnostics.events import event_chances
from epgp.diagnostics.held_out import (
    leave_one_out,
    neighbours,
    prominence,
    residuals,
    smallest_wild,
    wild_limit,
)
from epgp.model.noise import Noise, of_kind
from epgp.model.observations import Observations
from epgp.precision import TINY
from epgp.problem.readings import (
    Readings,
    count_readings,
    observe,
    remainders,
    selected,
)
from epgp.problem.stream import chunks
from epgp.settings import SURE_DEVIATIONS
from epgp.solutions.space import Space
from epgp.solvers.fields import Field

# Values are gross if they are this many times farther from the median than any other is.
_GAP, _MOST_GROSS, _FEWEST_READINGS = 100.0, 0.2, 10
# From so many readings on, no fit can follow a wild value, so it shows in the plain residuals. A
# leave-one-out residual is then taken to be up to so many times as large.
_MANY_READINGS, _BENDING = 400, 3.0
# The p-value below which suspects at the ends of several series are worth a fit.
_RARE = 0.005
# The sizes of wild values spread over so many e-folds.
_WILD_RANGE = 10.0


def _gross(values: Array) -> Array:
    sizes = np.abs(values - np.median(values))
    top = np.sort(sizes)[-int(_MOST_GROSS * len(sizes)) - 1 :]
    gaps = np.flatnonzero((top[1:] > _GAP * top[:-1]) & (top[:-1] > 0))
    return np.asarray(sizes > (top[gaps[0]] if len(gaps) else np.inf))


def _spikes(data: Observations, values: Array, least: Array) -> Array:
    """Which values differ from their neighbours' median by the `least` and by four robust
    deviations (Hampel's filter)."""
    spikes, rows = np.zeros(data.size, dtype=bool), np.flatnonzero(np.isfinite(least))
    if len(rows) and data.size >= _FEWEST_READINGS:
        around = values[neighbours(data, rows)]
        middle = np.median(around, axis=1)
        scatter = robust_deviation(around - middle[:, None], 1)
        spikes[rows] = np.abs(values[rows] - middle) > np.maximum(
            least[rows], SURE_DEVIATIONS * scatter
        )
    return spikes


def spiked(data: Observations, misses: Array, noise: Noise, count: int) -> Array:
    """Which residuals are outliers: far beyond the noise, for `count` readings in all, and either
    unlike their neighbours' or gross."""
    limit = 1.2 * wild_limit(count)
    least = np.maximum(smallest_wild(data, noise), limit * data.deviations(noise))
    is_large = np.abs(misses) > least
    wild = _spikes(data, misses, np.where(is_large, least, np.inf))
    return np.asarray(wild | (is_large & (np.abs(misses) > _GAP * data.scales)))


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
class OutlierTest:
    """Tests of readings against a fit's `field` and `noise`."""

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
        """The outliers, by leave-one-out residuals, among the `seen` readings, whose residuals are
        `misses`, and the `doubted` ones that the fit left out."""
        data, copies = self._observed((*seen, *doubted)), self.system.copies
        least = smallest_wild(data, self.noise)
        if np.isfinite(least).sum() < _FEWEST_READINGS:
            return ()
        if not doubted and np.isfinite(least).sum() > _MANY_READINGS:
            white = data.errors(self.noise).whiten(misses.copy())
            # The fit is drawn towards each reading, so its error when held out is larger.
            scores = np.abs(white) * prominence(_BENDING * misses, data)
            if scores[np.abs(misses) > least].max(initial=0) < 0.9 * wild_limit(data.size):
                return ()
        absent = np.arange(data.size) >= count_readings(seen) * copies
        outlier = leave_one_out(self.field, data, self.noise, absent).outlier
        return selected((*seen, *doubted), outlier, copies)

    def spikes(self, readings: Sequence[Readings]) -> tuple[Readings, ...]:
        """The outliers of a large table by their plain residuals, as the fit saw few of its
        rows."""
        found: tuple[Readings, ...] = ()
        for chunk in (chunk for block in readings if block.is_measured for chunk in chunks(block)):
            data = self._observed([chunk])
            wild = spiked(data, residuals(self.field, data), self.noise, data.size)
            found += selected([chunk], wild, self.system.copies)
        return found

    def events(
        self, space: Space, seen: Observations, wild: Sequence[Readings], count: int
    ) -> Array:
        """`event_chances` for some readings among `count` others, of which `seen` is a sample."""
        data, thinning = self._observed(wild), max(count * self.system.copies / seen.size, 1)
        return event_chances(space, seen, data, residuals(self.field, data), thinning)

    def transients(self, seen: Observations, wild: Sequence[Readings]) -> Array:
        """Which `wild` readings come before or after all others of their series, where a fast
        transient would show. With several variables, they must be too many for chance."""
        data = self._observed(wild)
        if self.system.dimension == 1:
            own, others = ((d.group + 1, d.points[:, 0]) for d in (data, seen))
        elif data.channels and seen.channels and seen.has_series:
            own, others = ((c.key, c.order) for c in (data.channels, seen.channels))
        else:
            return np.zeros(data.size, dtype=bool)
        keys, labels = np.unique(np.append(own[0], others[0]), return_inverse=True)
        mine, theirs = np.split(labels, [data.size])
        expected, at_edge = len(keys) * data.size / seen.size, np.zeros(data.size, dtype=bool)
        for sign in (-1, 1):
            np.maximum.at(edges := np.full(len(keys), -np.inf), theirs, sign * others[1])
            beyond = (sign * own[1] > edges[mine]) & np.isfinite(edges[mine])
            count = len(np.unique(mine[beyond]))
            if self.system.dimension == 1 or count > 1 and gammainc(count, expected) < _RARE:
                at_edge |= beyond
        return at_edge

    def are_gross(self, readings: Sequence[Readings]) -> Array:
        data = self._observed(readings)
        return np.abs(residuals(self.field, data)) > _GAP * data.scales

    def price(self, group: Sequence[Readings], share: float) -> float:
        """The negative log-density of some readings as wild values, if that `share` of all are."""
        misses = np.abs(residuals(self.field, self._observed(group))) + TINY
        return float(np.log(2 * _WILD_RANGE * misses).sum() - count_readings(group) * np.log(share))

    def beyond_doubt(self, readings: Sequence[Readings], spread: Field) -> tuple[Readings, ...]:
        """The new readings that lie outside the predictive intervals of a `spread`."""
        if not readings:
            return ()
        data = self._observed(readings)
        doubt = np.concatenate([spread.variance(probe) for probe in data.probes])
        is_far = residuals(self.field, data) ** 2 > wild_limit(data.size) ** 2 * doubt
        return selected(readings, is_far, self.system.copies)
