"""The prior of the inputs' errors, which are constant on each cell of an even lattice in time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtbtrs

from epgp.arrays import Array, at_most
from epgp.basis.signals import Signal
from epgp.compute.statistics import robust_deviation
from epgp.equations.inputs import Input
from epgp.precision import SLIGHT, TINY
from epgp.settings import MOST_POINTS

# The most cells in all, and into which a usual step of a log is cut.
_MOST_CELLS, _FINEST = 600_000, 8
# The lags at which a log's variogram is read.
_LAGS = 24
# A change of a log is a switch if it is this many times its noise.
_ABOVE_NOISE = 5.0


def roughness(log: Input) -> float:
    """The variance of white noise that would give the log its usual third differences."""
    return float(robust_deviation(np.diff(log.values, 3)) ** 2 / 20) if log.values[3:].size else 0.0


def _switch_variances(log: Input) -> Array:
    """For each interval, the variance of the input's mean if it steps at a uniformly random time
    there. The step is the part of the interval's change that its neighbours do not share."""
    steps = np.diff(log.times)
    slopes = np.diff(log.values) / steps
    around = np.convolve(np.pad(slopes, 1, "reflect"), [0.5, 0, 0.5], "valid") * (len(steps) > 1)
    jumps = np.minimum(np.abs(slopes), np.abs(slopes - around)) * steps
    jumps = np.where(jumps > _ABOVE_NOISE * log.noise, jumps, 0)
    return np.asarray(jumps**2 / (3 if log.style == "held" else 12) * (log.stated is None))


def _gap_processes(log: Input) -> tuple[Array, Array]:
    """For each gap, an Ornstein–Uhlenbeck process that covers the log's variogram up to the gap's
    length: its variance, and the rate at which that grows at first."""
    lengths, jumps = np.diff(log.times)[log.gaps], np.diff(log.values)[log.gaps] ** 2
    lags = np.geomspace(log.usual_steps.min(), lengths.max(), _LAGS)
    starts = at_most(log.times, MOST_POINTS)
    later = np.interp(starts + lags[:, None], log.times, log.values)
    variogram = np.mean((later - np.interp(starts, log.times, log.values)) ** 2, axis=1)
    sizes, rates = (
        np.interp(lengths, lags, np.maximum.accumulate(own))
        for own in (variogram, variogram / lags)
    )
    return np.maximum(sizes, jumps), np.maximum(rates, jumps / lengths)


@dataclass(frozen=True, eq=False)
class ErrorCells:
    """`count` cells of one scaled `step`, from the scaled time `start` on. The error of each of the
    `logs` is e[i] = carried[i]·e[i − 1] + a shock. Arrays are (cells, logs).

    A shock's variance is that of any gap, plus two `parts` times their sizes: one for a switch at
    an unknown time, and one for white noise in the samples.
    """

    logs: Sequence[Input]
    centre: float
    scale: float
    start: float
    step: float
    count: int

    @staticmethod
    def of(logs: Sequence[Input], centre: float, scale: float, readings: Array) -> ErrorCells:
        """Cells as fine as the finest log, or as the `readings`, which are scaled times."""
        finest = min(logs, key=lambda log: float(np.median(log.usual_steps)))
        usual = float(np.median(finest.usual_steps)) / scale
        apart = np.median(np.diff(times)) if len(times := np.unique(readings)) > 1 else usual
        step = usual / np.clip(np.round(usual / apart), 1, _FINEST)
        step = min(step * np.ceil(2 / step / _MOST_CELLS), 2 / _FINEST)
        first = (finest.times[np.abs(finest.times - centre + scale).argmin()] - centre) / scale
        start = first - step * np.ceil((first + 1) / step - SLIGHT)
        return ErrorCells(logs, centre, scale, start, step, int((1 - start) / step + SLIGHT) + 1)

    @cached_property
    def edges(self) -> Array:
        return self.start + self.step * np.arange(self.count + 1)

    def _intervals(self, log: Input) -> Array:
        middles = self.centre + self.scale * (self.edges[:-1] + self.step / 2)
        return np.searchsorted(log.times[1:-1], middles)

    @cached_property
    def _gaps(self) -> tuple[Array, Array]:
        carried, shocks = np.zeros((2, self.count, len(self.logs)))
        for place, log in ((n, log) for n, log in enumerate(self.logs) if len(log.gaps)):
            sizes, rates = np.zeros((2, len(log.times) - 1))
            sizes[log.gaps], rates[log.gaps] = _gap_processes(log)
            own = self._intervals(log)
            decays = (rates * self.step * self.scale / (sizes + TINY))[own]
            shocks[:, place] = -np.expm1(-decays) * sizes[own]
            carried[1:, place] = (np.exp(-decays / 2) * (decays > 0))[1:] * (np.diff(own) == 0)
        return carried, shocks

    @property
    def carried(self) -> Array:
        return self._gaps[0]

    @property
    def in_gaps(self) -> Array:
        return np.asarray(self._gaps[1] > 0)

    @cached_property
    def parts(self) -> Array:
        """(2, cells, logs): the shocks' variances for switches and for white noise, at a size of 1.
        They give the error's integral over each interval of its log the right variance."""
        found = np.zeros((2, self.count, len(self.logs)))
        for place, log in enumerate(self.logs):
            own = self._intervals(log)
            cells = np.diff(log.times)[own] / (self.step * self.scale)
            found[:, :, place] = _switch_variances(log)[own] * cells, cells
        return found * ~self.in_gaps

    @property
    def are_blended(self) -> Array:
        """For each log: whether a cell's mean is that of two samples, and so is its noise."""
        steps = np.array([np.median(log.usual_steps) for log in self.logs]) / self.scale
        is_held = np.array([log.style == "held" for log in self.logs])
        return np.asarray(np.isclose(steps, self.step, 0.3) & ~is_held)

    def shocks(self, sizes: Array) -> Array:
        """The variances of the shocks, for `sizes` (2, logs)."""
        return np.asarray(self._gaps[1] + (self.parts * sizes[:, None]).sum(axis=0))

    def draws(self, shocks: Array, count: int, rng: np.random.Generator) -> Array:
        """(cells, logs, count): errors from the prior."""
        kicks = np.sqrt(shocks.T).reshape(-1, 1) * rng.standard_normal((shocks.size, count))
        band = np.stack([np.ones(shocks.size), -np.roll(self.carried.T.ravel(), -1)])
        found = dtbtrs(band, kicks, "L", "N", "U")[0]
        return np.asarray(found.reshape(len(self.logs), self.count, count).swapaxes(0, 1))

    def signals(self, errors: Array) -> dict[str, Signal]:
        """The signals of errors (cells, logs). A run of zeros is one piece."""
        found = {}
        for log, own in (
            (log, own) for log, own in zip(self.logs, errors.T, strict=True) if own.any()
        ):
            is_new = np.diff(own, prepend=np.nan) != 0
            edges = np.maximum(self.edges[np.append(is_new, True)], -1)
            found[log.name] = Signal(edges, own[is_new, None])
        return found
