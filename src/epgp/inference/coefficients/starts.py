"""Starts for the search, at which the equations have the frequencies that the data show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.basis.polynomials import monomials
from epgp.basis.system import System
from epgp.diagnostics.periodogram import Series
from epgp.equations.expansion import frequencies
from epgp.inference.coefficients.minima import LeastSquares
from epgp.model.observations import Observations
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges
from epgp.problem.readings import Readings, observe
from epgp.search.sinusoids import Sinusoids, fit_sinusoids
from epgp.settings import MANY_STEPS
from epgp.solutions.space import Space

# The candidates for each coefficient, and the lines that are sought where the system has no limit.
_STARTS, _MOST_LINES = 40, 8
# A start that lies so many times beyond the searched range has run away.
_VAST = 1e3


@dataclass(frozen=True, eq=False)
class DataStarts:
    """What the measurements of a problem suggest about the coefficients, in the frame of a `space`.

    If it `has_offsets`, the mean of each channel is ignored.
    """

    problem: Problem
    space: Space
    ranges: Ranges
    varied: Array
    has_offsets: bool = False

    @property
    def system(self) -> System:
        return self.space.system

    @property
    def _measured(self) -> Sequence[Readings]:
        return self.problem.with_known_places().measured

    @cached_property
    def data(self) -> Observations:
        return observe(self.system, self._measured)

    @cached_property
    def series(self) -> Series:
        """The measurements as series. Between walls each mode has one frequency, which scattered
        readings show too, so those are binned along the dependent axis."""
        series = Series.of(self.data)
        for chart in self.discrete if len(series.axes) > 1 else ():
            if len(chart.dependent) == 1 and chart.dependent[0] in series.axes:
                return series.binned(chart.dependent[0])
        return series

    @property
    def discrete(self) -> list[Chart]:
        """The charts whose free frequencies are all fixed by walls."""
        return [chart for chart in self.space.charts if not self.space.freedom(chart)]

    @property
    def centred(self) -> Array:
        """The scaled readings, less their channels' means."""
        channel, values = self.series.channel, self.data.values / self.data.scales
        return np.asarray(values - (np.bincount(channel, values) / np.bincount(channel))[channel])

    @cached_property
    def opened(self) -> System:
        return self.system.opened()

    @property
    def is_usable(self) -> bool:
        measured = self._measured and not self.problem.pde.layering
        return bool(measured) and 0 < len(self.series.axes) <= 3 and np.ptp(self.series.along) > 0

    @property
    def can_match(self) -> bool:
        """Whether the frequencies along the series' axes say anything about the coefficients."""
        is_forced = self.forced_frequencies(self.system.values[None]).size > 0
        return self.is_usable and (is_forced or len(self.series.axes) == self.system.dimension)

    def forced_frequencies(self, values: Array) -> Array:
        """(batch, count, d): the scaled frequencies of the sources and the conditions' values."""
        boundaries, scale = self.problem.enclosure.region.boundaries, self.system.frame.scale
        formulas = [
            *self.problem.pde.sources,
            *(c.value for b in boundaries for c in b.constraints),
        ]
        found = [frequencies(f.expression, len(scale), values) for f in formulas if f.axes]
        none = np.zeros((len(values), 0, len(scale)))
        return np.asarray(np.concatenate([none, *found], axis=1) * scale)

    def off_forcing(self, z: Array, values: Array) -> Array:
        """(batch, lines): a product that vanishes where a line is forced."""
        axes = list(self.series.axes)
        gaps = z[:, None] - self.forced_frequencies(values)[:, None][..., axes]
        gaps = gaps @ np.sqrt(np.arange(1, len(axes) + 1))
        return np.asarray((gaps / (np.abs(gaps) + np.abs(z).sum(axis=1)[:, None] + 1)).prod(axis=2))

    def off_varieties(self, z: Array, values: Array, sizes: Array) -> Array:
        """(batch, lines): a product that vanishes where z (..., lines, d) lies on a variety. It is
        relative to the terms at coefficients of these `sizes`."""
        z = np.broadcast_to(z, (len(values), *z.shape[-2:]))
        both, scales = (
            np.concatenate([own, np.repeat(rows[:, None], z.shape[1], 1)], axis=2)
            for own, rows in ((z, values), (np.abs(z) + 1, np.abs(sizes)))
        )
        product = np.ones(z.shape[:2], dtype=complex)
        for chart in (chart for chart in self.opened.charts if chart.primary and chart.dependent):
            generators = chart.variety.generators
            terms = monomials(scales, generators.exponents) @ np.abs(
                generators.coefficients[..., 0]
            )
            product *= (generators(both)[..., 0] / terms).mean(axis=2)
        return product

    def _mismatch(self, z: Array, values: Array) -> Array:
        is_whole = len(self.series.axes) == self.system.dimension
        off = self.off_varieties(z, values, values) if is_whole else 1
        return np.asarray(off * self.off_forcing(z, values))

    def distinct_rows(self, rows: Array, digits: int) -> Array:
        """The rows of coefficients that differ to so many `digits`. Vast values are dropped, as
        terms that cancel each other match any line."""
        rows = rows[(np.abs(rows - self.ranges.origin) < _VAST * self.ranges.largest).all(axis=1)]
        places = np.unique(self.ranges.to_steps(rows).round(digits), axis=0, return_index=True)[1]
        return np.asarray(rows[np.sort(places)])

    @cached_property
    def free(self) -> Sinusoids:
        """A fit of sinusoids to the series, whose frequencies are free of the equations."""
        forced = self.forced_frequencies(self.system.values[None]).shape[1]
        roots = sum(c.branches for c in self.system.charts if not c.dimension) or _MOST_LINES
        values = self.centred if self.has_offsets else self.data.values / self.data.scales
        return fit_sinusoids(self.series, values, roots + forced)

    def _matches(self, z: Array, starts: Array) -> Array:
        """The rows of coefficients at which the equations have the lines z, the closest first."""

        def residuals(values: Array) -> Array:
            return (self._mismatch(z, values) + 0j).view(float)

        squares = LeastSquares(residuals, 1.0, 1e-20, self.ranges, self.varied)
        minima = sorted(squares.minima(starts, MANY_STEPS), key=lambda minimum: minimum.loss)
        rows = np.reshape([minimum.values for minimum in minima], (-1, len(self.varied)))
        return self.distinct_rows(rows, 4)

    def matching(self, lines: int) -> Array:
        """The coefficients that put the first so many `lines` of the `free` fit on a variety. Those
        that the lines do not determine are spread over their ranges."""
        spread = self.ranges.candidates(_STARTS * self.varied.sum(), self.varied)
        starts = np.vstack([spread, self.ranges.balanced(_STARTS // 2, self.varied)])
        return self._matches(self.free.z[:lines], starts)

    def aliases(self, values: Array) -> Array:
        """Coefficients near these, at which one line lies on another peak of the periodogram."""
        rows = [self._matches(other.z, values[None]) for other in self.free.aliases()]
        return np.vstack([np.zeros((0, len(values))), *rows])
