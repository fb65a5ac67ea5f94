"""Starts for the search, at which the equations have the frequencies that the data show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.basis.polynomials import monomials
from epgp.basis.system import System
from epgp.compute.features import exponentials
from epgp.diagnostics.periodogram import Series
from epgp.equations.expansion import frequencies
from epgp.inference.coefficients.minima import RIVAL_NATS, LeastSquares, LocalMinimum, distinct
from epgp.model.observations import Observations
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges
from epgp.problem.readings import Readings, observe
from epgp.search.sinusoids import Sinusoids, fit_sinusoids
from epgp.solutions.space import Space

_STARTS, _MOST_LINES, _MODES = 40, 8, 8
_MATCHING_STEPS, _NUDGE, _VAST = 25, 1e-4, 1e3
# The most lines that are assigned to modes, and about the most ways in which each choice is.
_MOST_ASSIGNED, _ASSIGNMENTS = 3, 64
# A line this near to a forced frequency is no mode.
_FORCED = 1e-2
_PEAKS, _DELAY_CANDIDATES = 24, 1000
# A peak says something about a delay only if the record holds a few of its periods.
_FEWEST_PERIODS = 3


@dataclass(frozen=True, eq=False)
class DataStarts:
    """The measurements of a problem, in the frame of a `space` at any coefficients.

    If it `has_offsets`, the level of each channel says nothing.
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
    def _data(self) -> Observations:
        return observe(self.system, self._measured)

    @cached_property
    def _series(self) -> Series:
        """Between walls each mode has one frequency, which scattered readings show too."""
        series = Series.of(self._data)
        for chart in self._discrete if len(series.axes) > 1 else ():
            if len(chart.dependent) == 1 and chart.dependent[0] in series.axes:
                return series.binned(chart.dependent[0])
        return series

    @property
    def _discrete(self) -> list[Chart]:
        """The charts whose free frequencies are all fixed by walls."""
        return [chart for chart in self.space.charts if not self.space.freedom(chart)]

    @property
    def _centred(self) -> Array:
        """The scaled readings, less their channels' means."""
        channel, values = self._series.channel, self._data.values / self._data.scales
        return np.asarray(values - (np.bincount(channel, values) / np.bincount(channel))[channel])

    @cached_property
    def _open(self) -> System:
        return self.system.opened()

    @property
    def is_usable(self) -> bool:
        measured = self._measured and not self.problem.pde.layering
        return bool(measured) and 0 < len(self._series.axes) <= 3 and np.ptp(self._series.along) > 0

    @property
    def can_match(self) -> bool:
        """Whether the frequencies along the series' axes say anything about the coefficients."""
        is_forced = self.forced_frequencies(self.system.values[None]).size > 0
        return self.is_usable and (is_forced or len(self._series.axes) == self.system.dimension)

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

    def _off_forcing(self, z: Array, values: Array) -> Array:
        """(batch, lines): a product that vanishes where a line is forced."""
        axes = list(self._series.axes)
        gaps = z[:, None] - self.forced_frequencies(values)[:, None][..., axes]
        gaps = gaps @ np.sqrt(np.arange(1, len(axes) + 1))
        return np.asarray((gaps / (np.abs(gaps) + np.abs(z).sum(axis=1)[:, None] + 1)).prod(axis=2))

    def _off_varieties(self, z: Array, values: Array, sizes: Array) -> Array:
        """(batch, lines): a product that vanishes where z (..., lines, d) lies on a variety. It is
        relative to the terms at coefficients of these `sizes`."""
        z = np.broadcast_to(z, (len(values), *z.shape[-2:]))
        both, scales = (
            np.concatenate([own, np.repeat(rows[:, None], z.shape[1], 1)], axis=2)
            for own, rows in ((z, values), (np.abs(z) + 1, np.abs(sizes)))
        )
        product = np.ones(z.shape[:2], dtype=complex)
        for chart in (chart for chart in self._open.charts if chart.primary and chart.dependent):
            generators = chart.variety.generators
            terms = monomials(scales, generators.exponents) @ np.abs(
                generators.coefficients[..., 0]
            )
            product *= (generators(both)[..., 0] / terms).mean(axis=2)
        return product

    def _mismatch(self, z: Array, values: Array) -> Array:
        is_whole = len(self._series.axes) == self.system.dimension
        off = self._off_varieties(z, values, values) if is_whole else 1
        return np.asarray(off * self._off_forcing(z, values))

    @cached_property
    def _modes(self) -> Array:
        """The frequencies (n, d) of the lowest modes, where walls fix all but the series' axis.
        That one is left at zero."""
        space, axes, found = self.space, self._series.axes, [np.zeros((0, self.system.dimension))]
        for chart in self._discrete if len(axes) == 1 else ():
            if axes[0] not in chart.free:
                reach = np.full((2 * _MODES * chart.dimension, chart.dimension), 3.0 * _MODES)
                found.append(space.nodes(chart, reach, reach[:, 0]).z)
        z = np.vstack(found) * ~np.isin(range(self.system.dimension), axes)
        return np.asarray(z[np.sort(np.unique(z.round(6), axis=0, return_index=True)[1])])

    def assigned(self) -> Array:
        """Between walls: for each way to assign the strongest lines to the lowest modes, the
        coefficients at which those modes have them. Gauss–Newton steps in the values themselves
        find these at once, where the equations are linear in them."""
        ranges, varied = self.ranges, self.varied & ~self.ranges.is_wall & ~self.ranges.is_place
        if not (self.is_usable and len(self._modes) and varied.any()):
            return np.zeros((0, len(varied)))
        start, free = ranges.anchor, self.free
        # A line that is too weak to be sure of may still make a good start.
        while 0 < len(free.z) <= min(varied.sum(), _MOST_ASSIGNED):
            free = free.extended()
        lines = free.z[np.abs(self._off_forcing(free.z, start[None])[0]) > _FORCED]
        if not (count := min(len(lines), len(self._modes), int(varied.sum()), _MOST_ASSIGNED)):
            return np.zeros((0, len(varied)))
        modes = self._modes[: int(_ASSIGNMENTS ** (1 / count)) + 1]
        # The strongest lines may say little about a coefficient, so the next ones are tried too.
        chosen = np.array([*combinations(lines[: count + 2, 0], count)])
        z = np.tile([*permutations(modes, count)], (len(chosen), 1, 1))
        z[..., self._series.axes[0]] = np.repeat(chosen, len(z) // len(chosen), axis=0)
        values = np.tile(start, (len(z), 1))
        for _ in range(_MATCHING_STEPS):
            sizes = np.hypot(values, ranges.smallest)
            moves = _NUDGE * sizes * np.eye(len(varied))[varied][:, None]
            here, *beside = (
                self._off_varieties(z, own, sizes) for own in (values, *(values + moves))
            )
            slopes = (np.array(beside) - here).view(float).transpose(1, 2, 0) / _NUDGE
            step = (np.linalg.pinv(slopes, 1e-9) @ here.view(float)[..., None])[..., 0]
            values[:, varied] -= step * sizes[:, varied]
            if np.abs(step).max() < 1e-5:
                break
        return self._distinct(ranges.clipped(values), 2)

    def _distinct(self, rows: Array, digits: int) -> Array:
        """Without terms that are vast enough to cancel each other, since those match any line."""
        rows = rows[(np.abs(rows - self.ranges.origin) < _VAST * self.ranges.largest).all(axis=1)]
        places = np.unique(self.ranges.to_steps(rows).round(digits), axis=0, return_index=True)[1]
        return np.asarray(rows[np.sort(places)])

    @cached_property
    def free(self) -> Sinusoids:
        forced = self.forced_frequencies(self.system.values[None]).shape[1]
        roots = sum(c.branches for c in self.system.charts if not c.dimension) or _MOST_LINES
        values = self._centred if self.has_offsets else self._data.values / self._data.scales
        return fit_sinusoids(self._series, values, roots + forced)

    def _matches(self, z: Array, starts: Array) -> Array:
        """The rows of coefficients at which the equations have the lines z, the closest first."""

        def residuals(values: Array) -> Array:
            return (self._mismatch(z, values) + 0j).view(float)

        squares = LeastSquares(residuals, 1.0, 1e-20, self.ranges, self.varied)
        minima = sorted(squares.minima(starts, _MATCHING_STEPS), key=lambda minimum: minimum.loss)
        rows = np.reshape([minimum.values for minimum in minima], (-1, len(self.varied)))
        return self._distinct(rows, 4)

    def matching(self, lines: int) -> Array:
        """The coefficients that put the first so many `lines` of a free sinusoid fit on a variety.
        What those leave open is spread over its range."""
        spread = self.ranges.candidates(_STARTS * self.varied.sum(), self.varied)
        starts = np.vstack([spread, self.ranges.balanced(_STARTS // 2, self.varied)])
        return self._matches(self.free.z[:lines], starts)

    def aliases(self, values: Array) -> Array:
        """Coefficients near these, at which one line lies on another peak of the periodogram."""
        rows = [self._matches(other.z, values[None]) for other in self.free.aliases()]
        return np.vstack([np.zeros((0, len(values))), *rows])

    def _amplitudes(self) -> tuple[Array, Array]:
        """The series' strongest frequencies, and each channel's complex amplitude at them."""
        series, values = self._series, self._centred
        times = series.along[:, 0]
        window = np.sin(np.pi * (times - times.min()) / np.ptp(times)) ** 2
        peaks, heights = series.peaks(values, _PEAKS, window)
        # Weaker peaks may be the window's sidelobes, or noise.
        peaks = peaks[heights > 1e-2 * heights[0]]
        peaks = peaks[peaks[:, 0] * np.ptp(times) > 2 * np.pi * _FEWEST_PERIODS]
        waves = exponentials(series.along, -1j * peaks) * window[:, None]
        sums = [values[own] @ waves[own] / window[own].sum() for own in series.members]
        return peaks[:, 0], np.transpose(sums)

    def delays(self) -> list[LocalMinimum]:
        """The minima of the misfit in phase and amplitude between fixed sensors, the best first.

        At one frequency in time, a system in one more variable has finitely many solutions. If
        the channels outnumber them, the rest of their amplitudes is a residual.
        """
        series, data, opened = self._series, self._data, self._open
        charts = [c for c in opened.charts if c.free[: -len(self.varied)] == series.axes]
        count = sum(chart.branches * chart.variety.count for chart in charts)
        if (self.system.dimension, len(series.axes)) != (2, 1) or not 0 < count < len(
            series.members
        ):
            return []
        peaks, amplitudes = self._amplitudes()
        if not len(peaks):
            return []
        first = [own[0] for own in series.members]
        places = series.points[first] * (np.arange(2) != series.axes[0])
        operators = [data.single(row).operator for row in first]

        def residuals(values: Array) -> Array:
            free = np.column_stack(
                [np.tile(1j * peaks, len(values)), np.repeat(values, len(peaks), 0)]
            )
            columns = []
            for chart in charts:
                z = np.nan_to_num(chart.points(free)).reshape(-1, 2 + len(self.varied))
                multipliers = chart.solutions(z).coefficients[:, 0, 0]
                seen = [operator(z[:, :2]) @ multipliers for operator in operators]
                phases = z[:, :2] @ places.T
                waves = np.exp(phases - phases.real.max(axis=1, keepdims=True)) / data.scales[first]
                block = np.concatenate(seen, axis=1) * waves[..., None]
                columns.append(block.swapaxes(1, 2).reshape(len(free), -1, len(first)))
            basis = np.linalg.qr(np.concatenate(columns, axis=1).swapaxes(1, 2))[0]
            wanted = np.tile(amplitudes, (len(values), 1))[..., None]
            left = wanted - basis @ (basis.conj().swapaxes(1, 2) @ wanted)
            return np.asarray(left.reshape(len(values), -1).view(float))

        power, freedom = np.sum(np.abs(amplitudes) ** 2), 2 * len(peaks) * (len(first) - count)
        # Leakage and the bins' width limit how well the amplitudes are known.
        squares = LeastSquares(residuals, freedom, 1e-5 * power, self.ranges, self.varied)
        starts = squares.best(self.ranges.candidates(_DELAY_CANDIDATES, self.varied), _STARTS)
        found = distinct(sorted(squares.minima(starts), key=lambda v: v.depth), self.ranges)
        explained = [v for v in found if np.exp(2 * v.loss / freedom) < 0.03 * power]
        return [v for v in explained if v.depth < explained[0].depth + RIVAL_NATS]
