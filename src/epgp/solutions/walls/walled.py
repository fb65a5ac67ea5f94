"""The solutions that meet flat walls exactly."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import null_space
from epgp.precision import SLIGHT
from epgp.solutions.nodes import Nodes, chart_nodes
from epgp.solutions.poles.reflections import Reflection, find_images
from epgp.solutions.space import Space
from epgp.solutions.walls.images import MEETS, Mirrors, Wall, polynomials_within
from epgp.solutions.walls.slabs import Slab

# Modes are polished only to MEETS, so their differences need a longer step than usual.
_DIFFERENCE_STEP = 1e-4
# The scaled frequency up to which modes count as low, and the most of them.
_LOW_REACH, _LOW_MODES = 30.0, 60
# Relative distances between two roots: below the first they collide, and a double root is split by
# the second, which changes the equations only by rounding.
_COLLIDING, _LEAST_GAP = 1e-2, SLIGHT


@dataclass(frozen=True, eq=False)
class WalledSpace(Space):
    """Each function is a sum over the images of a node. Slabs make some frequencies discrete.

    `periods` are walls whose `offset` is the period, and `count` the functions at a typical node.
    """

    walls: tuple[Wall, ...] = ()
    periods: tuple[Wall, ...] = ()
    slabs: tuple[Slab, ...] = ()
    count: int = 1

    @cached_property
    def mirrors(self) -> Mirrors:
        return Mirrors(self.system, self.walls)

    @cached_property
    def charts(self) -> tuple[Chart, ...]:
        """The charts in which the discrete frequencies are free."""
        needed = {axis for slab in self.slabs for axis in np.flatnonzero(slab.normal)}
        charts: list[Chart] = []
        for chart in self.system.charts:
            if chart.dimension and needed <= set(chart.free):
                first = all(other.variety is not chart.variety for other in charts)
                charts.append(replace(chart, primary=first))
        return tuple(charts)

    @property
    def is_unbounded(self) -> bool:
        return False

    @cached_property
    def images(self) -> tuple[Reflection, ...] | None:
        # A period in time is kept by the poles' own frequencies.
        if any(period.normal[list(self.system.pde.space)].any() for period in self.periods):
            return None
        return find_images(self.system, self.walls) if self.walls else ()

    def polynomial_solutions(self, degree: int) -> Exponentials:
        return polynomials_within(self.system, self.walls, self.periods, degree)

    def isolated_solutions(self) -> list[Exponentials]:
        return self._colliding_modes

    @cached_property
    def _colliding_modes(self) -> list[Exponentials]:
        """Both roots of each mode whose roots collide, as they do at critical damping.

        Made orthonormal, they supply t·exp(λt), which independent weights on the two would miss.
        """
        blocks = []
        for chart in () if self.system.pde.learned else self.charts:
            if self.freedom(chart) or chart.branches < 2:
                continue
            z = self._modes(chart, np.full(chart.dimension, _LOW_REACH), _LOW_MODES).z
            roots, rows = chart.points(z[:, chart.free]), np.arange(len(z))
            twins = roots[rows, np.abs(roots - z[:, None]).sum(axis=2).argsort(axis=1)[:, 1]]
            middles, halves = (z + twins) / 2, (z - twins) / 2
            sizes, gaps = (np.abs(v[:, chart.dependent]).max(axis=1) for v in (middles, halves))
            # At the origin, the polynomial solutions do this.
            for row in np.flatnonzero((gaps < _COLLIDING * sizes) & (sizes > _COLLIDING)):
                least = _LEAST_GAP * sizes[row] * np.eye(len(z.T))[chart.dependent[0]]
                half = halves[row] if gaps[row] > least.max() else least
                blocks.append(self.solutions(chart, middles[row] + np.outer([1, -1], half)))
        return blocks

    def solutions(self, chart: Chart, z: Array) -> Exponentials:
        if not self.walls or not len(z):
            return chart.solutions(z)
        return self.mirrors.solutions(self.mirrors.orbits(z, chart.variety.index), self.count)

    def _with_levels(self, chart: Chart, free: Array, levels: list[Array]) -> Array:
        axes = list(chart.free)
        for slab, level in zip(self.slabs, levels, strict=True):
            free = free + (level - free @ slab.dual[axes])[:, None] * slab.normal[axes]
        return free

    def nodes(self, chart: Chart, free: Array, volume: Array, shares: Array | None = None) -> Nodes:
        if not self.freedom(chart):
            return self._modes(chart, np.abs(free).max(axis=0), len(free))
        levels = [slab.snapped(1j * free @ slab.dual[list(chart.free)]) for slab in self.slabs]
        return chart_nodes(chart, -1j * self._with_levels(chart, 1j * free, levels), volume, shares)

    def _modes(self, chart: Chart, reach: Array, count: int) -> Nodes:
        """The lowest `count` distinct modes of a closed room, within `reach` on each axis."""
        reach = 1.2 * reach + 2 * max(slab.spacing for slab in self.slabs)
        top = np.linalg.norm(reach)
        near = [slab.levels[np.abs(slab.levels.imag) < top] for slab in self.slabs]
        levels = [grid.ravel() for grid in np.meshgrid(*near)]
        free = self._with_levels(chart, np.zeros((len(levels[0]), chart.dimension)), levels)
        sizes = np.linalg.norm(free.imag / reach, axis=1)
        cell = float(np.prod([slab.spacing for slab in self.slabs])) / chart.branches
        order = np.argsort(sizes, kind="stable")[: max(np.count_nonzero(sizes <= 1), 4)]
        tried = count
        while True:
            lowest = np.repeat(free[order[:tried]], chart.branches, axis=0)
            nodes = self._distinct(
                chart, chart_nodes(chart, -1j * lowest, np.full(len(lowest), cell))
            )
            if len(nodes.z) >= 0.9 * count or tried >= len(order):
                return nodes.take(np.arange(min(count, len(nodes.z))))
            tried = int(tried * min(1.1 * count / max(len(nodes.z), 1), 10))

    def _distinct(self, chart: Chart, nodes: Nodes) -> Nodes:
        """One node for each set of images that meets the conditions."""
        if not len(nodes.z):
            return nodes
        orbits = self.mirrors.orbits(nodes.z, chart.variety.index)
        rounded = np.round(orbits.signatures, 9) + 0
        kept = np.sort(np.unique(rounded, axis=0, return_index=True)[1])
        if self.walls:
            orbits = replace(orbits, z=orbits.z[kept], variety=orbits.variety[kept])
            kept = kept[self.mirrors.combinations(orbits)[0][:, 0] < MEETS]
        return nodes.take(kept)

    def nearest(self, chart: Chart, z: Array) -> Array:
        z, axes = z.copy(), list(chart.free)
        levels = [slab.closest(z @ slab.dual) for slab in self.slabs]
        z[:, axes] = self._with_levels(chart, z[:, axes], levels)
        return chart.nearest(z)

    def directions(self, chart: Chart) -> Array:
        duals = np.array([slab.dual[list(chart.free)] for slab in self.slabs])
        return null_space(duals) if self.slabs else np.eye(chart.dimension)

    def derivatives(self, chart: Chart, solutions: Exponentials, weights: Array) -> Exponentials:
        """Central differences between neighbouring solutions, so they meet the walls too."""
        if not self.walls:
            return super().derivatives(chart, solutions, weights)
        field = solutions.coefficients[:, :, 0] @ weights[:, None]
        z, freedom = solutions.frequencies, self.freedom(chart)
        frequencies, coefficients = [z[:, :1]], [np.zeros((len(z), 1, field.shape[2], freedom))]
        for direction in np.eye(freedom):
            for sign in (1, -1):
                change = np.tile(1j * sign * _DIFFERENCE_STEP * direction[:, None], (len(z), 1, 1))
                moved = self.moved(chart, z[:, 0], change)
                other = self.solutions(chart, np.where(np.isfinite(moved), moved, z[:, 0]))
                gaps = np.abs(other.frequencies[:, :, None] - z[:, None]).sum(axis=-1)
                old = np.take_along_axis(field, gaps.argmin(axis=2)[..., None, None], axis=1)
                basis = other.coefficients[:, :, 0]
                aligned = basis @ np.einsum("ngkr,ngks->nrs", basis.conj(), old)[:, None]
                frequencies.append(other.frequencies)
                coefficients.append(aligned * direction * sign / (2j * _DIFFERENCE_STEP))
        joined = np.concatenate(coefficients, axis=1)[:, :, None] + 0j
        return Exponentials(np.concatenate(frequencies, axis=1), joined, solutions.exponents)
