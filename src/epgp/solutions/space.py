"""The solutions that a prior may use."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.charts import Chart
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.solutions.modes import orthonormal_modes
from epgp.solutions.nodes import Nodes, chart_nodes
from epgp.solutions.poles.reflections import Reflection


@dataclass(frozen=True, eq=False)
class Space:
    """All solutions of a homogeneous system. The field is one of them plus the `particular`.

    Isolated modes are of size 1 on the `window` (2, d), which by default is the whole box.
    """

    system: System
    particular: tuple[Block, ...] = ()
    window: Array | None = field(default=None, kw_only=True)

    @property
    def charts(self) -> tuple[Chart, ...]:
        """The charts that have free frequencies."""
        return tuple(chart for chart in self.system.charts if chart.dimension)

    @property
    def parts(self) -> tuple[Space, ...]:
        """The space of each layer, in coordinates of its own."""
        return (self,)

    def placed(self, part: Space, block: Block) -> Block:
        """A block of one of the `parts`, as a block of this space."""
        return block

    @property
    def is_unbounded(self) -> bool:
        """Whether no wall restricts the solutions."""
        return True

    @property
    def is_open(self) -> bool:
        """Whether the solutions must decay or radiate."""
        return False

    @property
    def is_finite(self) -> bool:
        """Whether the equations have finitely many solutions."""
        return not any(chart.dimension for chart in self.system.charts)

    @property
    def images(self) -> tuple[Reflection, ...] | None:
        """The mirror images that make a pole meet the walls; None if there are none."""
        return ()

    @property
    def packets(self) -> list[Exponentials]:
        """Solutions that are large only near a wall, from the widest to the narrowest."""
        return []

    def isolated_solutions(self) -> list[Exponentials]:
        return self.system.isolated_solutions

    def mode_basis(self) -> tuple[Exponentials, bool]:
        """The isolated solutions made orthonormal, and whether they are contour integrals."""
        return orthonormal_modes(self.system.equations, self.isolated_solutions(), self.window)

    def polynomial_solutions(self, degree: int) -> Exponentials:
        return self.system.polynomial_solutions(degree)

    def solutions(self, chart: Chart, z: Array) -> Exponentials:
        return chart.solutions(z)

    def waves(self, chart: Chart, z: Array) -> Block:
        """The `solutions`, within their layer."""
        return self.solutions(chart, z)

    def nodes(self, chart: Chart, free: Array, volume: Array, shares: Array | None = None) -> Nodes:
        return chart_nodes(chart, free, volume, shares)

    def nearest(self, chart: Chart, z: Array) -> Array:
        """The points of this space that continue the points z of one with other coefficients."""
        return chart.nearest(z)

    def projected(self, chart: Chart, z: Array) -> Array:
        """The points z projected orthogonally onto a chart, to first order. The frequency that the
        data fix best then moves least, such as that in time of a long record."""
        start = self.nearest(chart, z)
        change = np.linalg.pinv(self._tangents(chart, start)) @ (z - start)[..., None]
        change.real *= np.reshape(z[:, chart.free].real.any(axis=1), (-1, 1, 1))
        moved = self.moved(chart, start, change)
        return np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, start)

    def freedom(self, chart: Chart) -> int:
        return int(self.directions(chart).shape[1])

    def directions(self, chart: Chart) -> Array:
        """The ways (dimension, freedom) in which the free frequencies of a line can move."""
        return np.eye(chart.dimension)

    def _tangents(self, chart: Chart, z: Array) -> Array:
        return np.asarray(chart.tangents(z) @ self.directions(chart))

    def speeds(self, chart: Chart, z: Array) -> Array:
        """How fast each point's frequencies change along each of its `directions`, relative to the
        point's own size, and at least 1: (n, freedom)."""
        tangents = np.abs(self._tangents(chart, z))
        slack = 1 + np.abs(z) / (1 + np.abs(z[:, chart.free]).max(axis=1, keepdims=True))
        return np.asarray(np.maximum((tangents / slack[..., None]).max(axis=1), 1))

    def moved(self, chart: Chart, z: Array, change: Array) -> Array:
        """The points z after a `change` (n, freedom, 1) of their free frequencies."""
        return chart.polish(z + (self._tangents(chart, z) @ change)[..., 0])

    def derivatives(self, chart: Chart, solutions: Exponentials, weights: Array) -> Exponentials:
        """The derivatives, as the points move, of `solutions` times `weights` (n, r, 1)."""
        fitted = replace(solutions, coefficients=solutions.coefficients @ weights[:, None, None])
        return chart.derivatives(fitted, self._tangents(chart, solutions.frequencies[:, 0]))
