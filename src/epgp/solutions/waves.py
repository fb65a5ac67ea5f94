"""The solutions that have given frequencies in time: waves from every direction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.charts import Chart, adjoint
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import null_space
from epgp.compute.features import Probe, features
from epgp.precision import HALF_DIGITS, NUMERICAL_ZERO, ROUNDING, TINY
from epgp.region.lattice import lattice, scaled_lattice
from epgp.solutions.space import Space

# Kinds of waves, each with a level of its own: the steady polynomials, those within the reach of a
# frequency, and those past it, which fade into the box. The last two solve no equation: they are
# the response to a random source, anywhere or in proportion to the waves.
STEADY, INNER, OUTER, FORCED, MODULATED = range(5)
# In radians over half the box: how far past the reach the outer waves lie, and the least reach.
_BEYOND, _LEAST_REACH = (1.0, 3.0), 0.5
# The most nodes of a random source, and of transients; and the wavenumbers that they reach.
_FORCED_NODES, _FORCED_REACH, _TRANSIENT_NODES, _TRANSIENT_REACH = 24, 8.0, 200, 30.0
# A combination of waves meets the walls if it misses them by less than this.
_MEETS = HALF_DIGITS


def timed_charts(space: Space, axis: int) -> list[Chart]:
    charts = (chart for chart in space.charts if axis in chart.free)
    return [chart for chart in charts if space.freedom(chart) == chart.dimension]


def _wavenumbers(size: int, reach: float, most: int) -> Array:
    """(nodes, size): evenly spread over a ball, whose radius shrinks where `most` are too few."""
    if not size:
        return np.zeros((1, 0))
    count = min(int((1.6 * reach) ** size), most)
    return np.asarray((scaled_lattice(count, size)) * count ** (1 / size) / 1.6)


def _taper(wavenumbers: Array) -> Array:
    """The amplitudes 1/(1 + |k|²/4), which make a field's detail weaker than its outline."""
    return np.asarray(1 / (1 + (np.abs(wavenumbers) ** 2).sum(axis=1) / 4))


def _times(block: Block, factors: Array) -> Block:
    """The block with a factor on each node."""
    return replace(block, coefficients=(block.coefficients.T * factors).T)


def transients(space: Space, axis: int, size: float) -> tuple[Block, ...]:
    """Solutions that decay from the start of the box. With weights of variance 1, they have about
    that `size` there."""
    blocks = []
    for chart in space.charts:
        if axis in chart.free or space.freedom(chart) < chart.dimension:
            continue
        free = _wavenumbers(chart.dimension, _TRANSIENT_REACH, 2 * _TRANSIENT_NODES)
        # Long waves last long, and so would feel the period that the spacing of the nodes implies.
        slow = _wavenumbers(chart.dimension, _TRANSIENT_REACH / 3, _TRANSIENT_NODES // 2) / 4
        free = np.vstack([free, slow])
        z = np.concatenate(chart.points(1j * free[free[:, 0] > 0]))
        if len(z := z[z[:, axis].real < -1]):
            blocks.append(_times(space.waves(chart, z), size * _taper(z[:, chart.free])))
    return tuple(blocks)


@dataclass(frozen=True, eq=False)
class WaveBasis:
    """`blocks` with the same nodes at each of some frequencies, the `bins`.

    The `walls` read conditions that hold at all times. At each frequency the waves are projected
    onto the null space of those readings, which also joins the waves of layers. The blocks that
    are `forced` are projected apart, so that the others still solve the equations.
    """

    blocks: tuple[Block, ...]
    bins: int
    walls: tuple[Probe, ...] = ()
    forced: tuple[int, ...] = ()

    def take(self, bins: Array | slice) -> WaveBasis:
        nodes = [np.arange(block.nodes).reshape(self.bins, -1)[bins] for block in self.blocks]
        blocks = (block.take(own.ravel()) for block, own in zip(self.blocks, nodes, strict=True))
        return replace(self, blocks=tuple(blocks), bins=len(nodes[0]))

    def _unprojected(self, probes: Sequence[Probe]) -> Array:
        parts = [features([block], probes).view(complex) for block in self.blocks]
        shapes = ((len(part), self.bins, part.shape[1] // self.bins) for part in parts)
        return np.concatenate(list(map(np.reshape, parts, shapes)), axis=2)

    @cached_property
    def _normals(self) -> Array:
        """(bins, rank, waves): the projection is I − NᴴN."""
        rows = self._unprojected(self.walls).swapaxes(0, 1)
        sizes = np.linalg.norm(rows, axis=2, keepdims=True)
        rows = rows / (sizes + _MEETS * sizes.max(axis=0) + TINY)
        if self.forced:
            widths = [block.size // (2 * self.bins) for block in self.blocks]
            is_forced = np.repeat(np.isin(range(len(widths)), self.forced), widths)
            rows = np.concatenate([rows * is_forced, rows * ~is_forced], axis=1)
        _, values, normals = np.linalg.svd(rows, full_matrices=False)
        return np.asarray(normals * (values / np.hypot(values, _MEETS))[..., None])

    def projected(self, weights: Array) -> Array:
        """Weights (bins, waves, columns) as those of the `blocks` themselves."""
        if not self.walls:
            return weights
        return np.asarray(weights - adjoint(self._normals) @ (self._normals @ weights))

    def amplitudes(self, probes: Sequence[Probe]) -> Array:
        """The complex values (bins, readings, waves)."""
        values = self._unprojected(probes).swapaxes(0, 1)
        if not self.walls:
            return values
        return np.asarray(values - (values @ adjoint(self._normals)) @ self._normals)


def _points(chart: Chart, axis: int, frequencies: Array, across: Array) -> Array:
    """(frequencies, nodes·branches, d), for the other free frequencies (frequencies, nodes, ·)."""
    free = np.insert(across + 0j, chart.free.index(axis), frequencies[:, None], axis=2)
    z = chart.points(1j * free.reshape(-1, chart.dimension))
    z.real[np.abs(z.real) < ROUNDING * np.abs(z.imag)] = 0
    # A branch keeps its place from one frequency to the next.
    order = np.lexsort((z.imag.sum(axis=2), z.real.sum(axis=2).round(7)))
    return np.take_along_axis(z, order[..., None], axis=1).reshape(len(frequencies), -1, z.shape[2])


@dataclass(frozen=True, eq=False)
class Waves:
    """The waves of a `space` at any frequencies on the `axis` of time.

    A frequency's *reach* in a variable of space is the wavenumber of a solution that varies along
    that variable alone. A wave's free wavenumbers are fixed shares of the reach, so it keeps its
    direction from one frequency to the next.

    There are enough directions for the frequencies up to `top`. The `walls` are those of
    `WaveBasis`. If it `is_forced`, the equations hold only nearly, and there are forced waves too.
    """

    space: Space
    axis: int
    top: float
    walls: tuple[Probe, ...] = ()
    is_forced: bool = False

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

    def with_space(self, space: Space, walls: tuple[Probe, ...]) -> Waves:
        """The same number of waves, in a space at other coefficients."""
        other = replace(self, space=space, walls=walls)
        vars(other)["_density"] = self._density
        return other

    def _nodes(self, chart: Chart) -> tuple[Array, Array]:
        """The nodes' free wavenumbers in space, as shares of the reach and as offsets beyond it.
        Both are (nodes, other free axes)."""
        size = chart.dimension - 1
        if size < 2:
            inner = (np.arange(self._density)[:, None] * 2 + 1) / self._density - 1
            inner = inner if size else np.zeros((1, 0))
        else:
            inner = 1.6 * lattice(min(self._density**size // 2, 64), size) - 0.8
        ways = np.vstack([np.eye(size), -np.eye(size)])
        beyond = np.vstack([0 * inner, *(distance * ways for distance in _BEYOND)])
        return np.vstack([inner, *[ways] * len(_BEYOND)]), beyond

    def _polynomials(self, degree: int, are_steady: bool) -> tuple[Block, ...]:
        size, unknowns = self.space.system.dimension, self.space.system.unknowns
        rate = PolynomialMatrix(np.eye(size, dtype=int)[[self.axis]], np.eye(unknowns)[None])
        blocks = []
        for part in self.space.parts:
            if (every := part.polynomial_solutions(degree)).size:
                rates = every.apply(rate).coefficients.real.reshape(-1, every.size)
                # Over a long record the terms differ so much in size that rounding is amplified.
                least = max(NUMERICAL_ZERO, HALF_DIGITS * np.abs(rates).max())
                kept = null_space(np.where(np.abs(rates) > least, rates, 0), HALF_DIGITS)
                kept = kept if are_steady else null_space(np.vstack([kept.T, 0 * rates[:1]]))
                block = replace(every, coefficients=every.coefficients @ kept, paired=True)
                blocks.append(self.space.placed(part, block))
        return tuple(block for block in blocks if block.size)

    @cached_property
    def steady(self) -> tuple[Block, ...]:
        """In each layer, the polynomial solutions that do not change in time."""
        return self._polynomials(3 if self.space.system.dimension < 3 else 1, True)

    @property
    def trends(self) -> tuple[Block, ...]:
        """The polynomial solutions that change in time, and can cancel the growth of a constant
        source's particular solution."""
        return self._polynomials(2, False) if self.space.particular else ()

    def points(self, frequencies: Array) -> Iterator[tuple[Chart, Array, Array]]:
        """By chart: points (frequencies, nodes, d), NaN where a root escapes, and their kinds."""
        reach = self._reach(frequencies)
        for chart in self.charts:
            shares, beyond = self._nodes(chart)
            others = [axis for axis in chart.free if axis != self.axis]
            z = _points(chart, self.axis, frequencies, reach[:, None, others] * shares + beyond)
            yield chart, z, np.repeat(np.where(beyond.any(axis=1), OUTER, INNER), chart.branches)

    def _modulations(self, across: Array) -> Array:
        """The wavenumbers (n, d) of the slow waves, for some in the variables of space."""
        return np.insert(across, self.axis, 0, axis=1)

    def _forced(self, frequencies: Array, waves: list[Block]) -> Iterator[tuple[Block, int]]:
        """The forced waves: plane waves of any wavenumber, and the `waves` modulated by slow ones.
        A slightly wrong coefficient acts like the second kind."""
        size, unknowns = self.space.system.dimension, self.space.system.unknowns
        across = _wavenumbers(size - 1, _FORCED_REACH, _FORCED_NODES)
        z = 1j * np.insert(np.tile(across, (len(frequencies), 1)), self.axis, 0, axis=1)
        sizes = _taper(z)[:, None, None, None, None] * np.eye(unknowns, dtype=complex)
        z[:, self.axis] = 1j * np.repeat(frequencies, len(across))
        plane = Exponentials(z[:, None], sizes, np.zeros((1, size), dtype=int))
        yield from ((self.space.placed(part, plane), FORCED) for part in self.space.parts)
        for block in waves if size > 1 else ():
            nodes = np.arange(block.nodes).reshape(len(frequencies), -1)
            nodes = np.repeat(nodes, max(len(across) // nodes.shape[1], 1), axis=1)
            # A stride through them gives each wave both slow and fast ones.
            shifts = self._modulations(across[5 * np.arange(nodes.shape[1]) % len(across)])
            shifts = np.tile(1j * shifts, (len(frequencies), 1))
            block = _times(block.take(nodes.ravel()), _taper(shifts))
            yield replace(block, frequencies=block.frequencies + shifts[:, None]), MODULATED

    def _free(self, frequencies: Array) -> Iterator[tuple[Block, Array]]:
        """The waves that solve the equations, with the kinds of each frequency's nodes."""
        for chart, z, kinds in self.points(frequencies):
            z = z.reshape(-1, z.shape[2])
            exists = np.asarray(np.isfinite(z).all(axis=1))
            z = np.where(exists[:, None], z, z[exists.argmax()])
            yield _times(self.space.waves(chart, z), exists), kinds

    @property
    def _resting(self) -> tuple[Block, ...]:
        """The steady solutions that join the waves at the frequency 0."""
        return self.steady

    def _samples(self) -> Iterator[tuple[Block, Array]]:
        """Blocks with the shapes of one frequency's free waves."""
        return self._free(np.array([self.top]))

    def _blocks(
        self, frequencies: Array, free: list[tuple[Block, Array]]
    ) -> Iterator[tuple[Block, Array | int]]:
        """The `free` waves and all others, with the kinds of their nodes. The steady solutions are
        zero at every frequency but 0."""
        yield from free
        if self.is_forced:
            yield from self._forced(frequencies, [block for block, _ in free])
        for block in self._resting:
            yield _times(block.take(np.zeros(len(frequencies), int)), frequencies == 0), STEADY

    def at(self, frequencies: Array) -> WaveBasis:
        blocks, kinds = zip(*self._blocks(frequencies, list(self._free(frequencies))), strict=True)
        forced = tuple(place for place, own in enumerate(kinds) if np.min(own) >= FORCED)
        return WaveBasis(blocks, len(frequencies), self.walls, forced)

    @cached_property
    def columns(self) -> tuple[Array, Array]:
        """For each wave of a frequency: its kind, and its node, whose waves share a variance."""
        blocks = list(self._blocks(np.array([self.top]), list(self._samples())))
        kinds = np.concatenate([np.broadcast_to(kinds, block.nodes) for block, kinds in blocks])
        widths = np.concatenate([np.full(block.nodes, block.width // 2) for block, _ in blocks])
        return np.repeat(kinds, widths), np.repeat(np.arange(len(widths)), widths)

    @property
    def are_periodic(self) -> bool:
        """Whether there are waves, and the walls give them no images at other frequencies in
        time."""
        if not self.charts:
            return False
        blocks = [block for block, _ in self._free(np.array([self.top]))]
        return all(
            b.paired and np.allclose(b.frequencies[..., self.axis], 1j * self.top) for b in blocks
        )
