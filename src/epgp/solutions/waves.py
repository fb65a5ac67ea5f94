"""The solutions that have given frequencies in time: waves from every direction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.basis.charts import Chart
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import null_space
from epgp.compute.features import Probe, features
from epgp.region.lattice import lattice
from epgp.solutions.space import Space

# Kinds of waves, each with a level of its own: the steady polynomials, those within the reach of a
# frequency, and those past it, which fade into the box.
STEADY, INNER, OUTER = range(3)
# In radians over half the box: how far past the reach these lie, and the least reach.
_BEYOND, _LEAST_REACH = (1.0, 3.0), 0.5


def timed_charts(space: Space, axis: int) -> list[Chart]:
    charts = (chart for chart in space.charts if axis in chart.free)
    return [chart for chart in charts if space.freedom(chart) == chart.dimension]


def amplitudes(basis: Basis, bins: int, probes: Sequence[Probe]) -> Array:
    """(readings, bins, waves): complex values of blocks that have the same nodes in each bin."""
    parts = [features([block], probes).view(complex) for block in basis]
    return np.concatenate([part.reshape(len(part), bins, -1) for part in parts], axis=2)


def _points(chart: Chart, axis: int, frequencies: Array, across: Array) -> Array:
    """(frequencies, nodes·branches, d), for the other free frequencies (frequencies, nodes, ·)."""
    free = np.insert(across + 0j, chart.free.index(axis), frequencies[:, None], axis=2)
    z = chart.points(1j * free.reshape(-1, chart.dimension))
    z.real[np.abs(z.real) < 1e-13 * np.abs(z.imag)] = 0
    # A branch keeps its place from one frequency to the next.
    order = np.lexsort((z.imag.sum(axis=2), z.real.sum(axis=2).round(7)))
    return np.take_along_axis(z, order[..., None], axis=1).reshape(len(frequencies), -1, z.shape[2])


@dataclass(frozen=True, eq=False)
class Waves:
    """A wave is a fixed share of its frequency's *reach* in each free variable of space, so that it
    keeps its direction. The reach is the wavenumber of a solution that varies along one axis alone.

    There are enough directions for the frequencies up to `top`.
    """

    space: Space
    axis: int
    top: float

    @cached_property
    def charts(self) -> list[Chart]:
        return timed_charts(self.space, self.axis)

    def _reach(self, frequencies: Array) -> Array:
        reach = np.full((len(frequencies), self.space.system.dimension), _LEAST_REACH)
        for chart in self.charts:
            across = np.zeros((len(frequencies), 1, chart.dimension - 1))
            z = np.abs(np.nan_to_num(_points(chart, self.axis, frequencies, across)))
            reach = np.maximum(reach, z.max(axis=1))
        return reach

    @cached_property
    def _density(self) -> int:
        reach = np.delete(self._reach(np.array([self.top])), self.axis).max(initial=0)
        return 2 * int(np.clip(3 + 0.7 * reach, 4, 16))

    def with_space(self, space: Space) -> Waves:
        """As many waves, at other coefficients."""
        other = replace(self, space=space)
        vars(other)["_density"] = self._density
        return other

    def _nodes(self, chart: Chart) -> tuple[Array, Array]:
        """(nodes, other free axes): shares of the reach, and what is added to those."""
        size = chart.dimension - 1
        if size < 2:
            inner = (np.arange(self._density)[:, None] * 2 + 1) / self._density - 1
            inner = inner if size else np.zeros((1, 0))
        else:
            inner = 1.6 * lattice(min(self._density**size // 2, 64), size, 0.5) - 0.8
        ways = np.vstack([np.eye(size), -np.eye(size)])
        beyond = np.vstack([0 * inner, *(distance * ways for distance in _BEYOND)])
        return np.vstack([inner, *[ways] * len(_BEYOND)]), beyond

    @cached_property
    def steady(self) -> Exponentials:
        """The polynomial solutions that do not change in time."""
        size, unknowns = self.space.system.dimension, self.space.system.unknowns
        every = self.space.polynomial_solutions(3 if size < 3 else 1)
        rate = PolynomialMatrix(np.eye(size, dtype=int)[[self.axis]], np.eye(unknowns)[None])
        rates = every.apply(rate).coefficients.real.reshape(-1, every.size) if every.size else None
        kept = np.eye(0) if rates is None else null_space(np.where(np.abs(rates) > 1e-12, rates, 0))
        return replace(every, coefficients=every.coefficients @ kept, paired=True)

    def points(self, frequencies: Array) -> Iterator[tuple[Chart, Array, Array]]:
        """By chart: points (frequencies, nodes, d), NaN where a root escapes, and their kinds."""
        reach = self._reach(frequencies)
        for chart in self.charts:
            shares, beyond = self._nodes(chart)
            others = [axis for axis in chart.free if axis != self.axis]
            z = _points(chart, self.axis, frequencies, reach[:, None, others] * shares + beyond)
            yield chart, z, np.repeat(np.where(beyond.any(axis=1), OUTER, INNER), chart.branches)

    def at(self, frequencies: Array) -> tuple[Exponentials, ...]:
        """A block for each chart, and the steady solutions, which vanish but at the frequency 0."""
        blocks = []
        for chart, z, _ in self.points(frequencies):
            z = z.reshape(-1, z.shape[2])
            exists = np.asarray(np.isfinite(z).all(axis=1))
            block = self.space.solutions(chart, np.where(exists[:, None], z, z[exists.argmax()]))
            blocks.append(replace(block, coefficients=(block.coefficients.T * exists).T))
        if self.steady.size:
            block = self.steady.take(np.zeros(len(frequencies), dtype=int))
            blocks.append(
                replace(block, coefficients=(block.coefficients.T * (frequencies == 0)).T)
            )
        return tuple(blocks)

    @cached_property
    def columns(self) -> tuple[Array, Array]:
        """For each wave of a frequency: its kind, and its node, whose waves share a variance."""
        basis = self.at(top := np.array([self.top]))
        kinds = [kinds for *_, kinds in self.points(top)]
        widths = np.concatenate([np.full(block.nodes, block.width // 2) for block in basis])
        kinds_by_node = np.concatenate([*kinds, [STEADY]])[: len(widths)]
        return np.repeat(kinds_by_node, widths), np.repeat(np.arange(len(widths)), widths)

    @property
    def are_periodic(self) -> bool:
        """Whether there are any, and the walls give them no images at other frequencies."""
        if not self.charts:
            return False
        blocks = self.at(np.array([self.top]))[: len(self.charts)]
        return all(
            b.paired and np.allclose(b.frequencies[..., self.axis], 1j * self.top) for b in blocks
        )
