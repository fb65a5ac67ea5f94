"""The solutions at many values of the learned coefficients at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.region import Boundary
from epgp.solutions.walls.building import facing, flat_wall
from epgp.solutions.walls.images import Mirrors
from epgp.solutions.walls.levels import Gap


@dataclass(frozen=True, eq=False)
class OpenSolutions:
    """The solutions of a `system` whose coefficients are open, as in `System.opened`.

    At each node, `count` of them meet the flat walls, whose conditions are the `faces`. If it
    `has_moving_levels`, the levels between parallel walls depend on the coefficients.
    """

    system: System
    faces: Sequence[Sequence[Boundary]] = ()
    count: int = 1
    has_moving_levels: bool = False

    @cached_property
    def _mirrors(self) -> Mirrors:
        none = np.zeros(len(self.system.values))
        walls = [
            replace(wall, normal=np.append(wall.normal, none), dual=np.append(wall.dual, none))
            for wall in (flat_wall(self.system, face) for face in self.faces)
        ]
        return Mirrors(self.system, walls)

    def at(self, chart: Chart, z: Array) -> Exponentials:
        """The solutions at points (n, d + coefficients) of one of the system's charts, as functions
        of the d variables."""
        size, mirrors = self.system.dimension, self._mirrors
        if self.faces:
            found = mirrors.solutions(mirrors.orbits(z, chart.variety.index), self.count)
        else:
            found = chart.solutions(z)
        return replace(
            found, frequencies=found.frequencies[..., :size], exponents=found.exponents[:, :size]
        )

    def continuing(self, chart: Chart, z: Array, values: Array) -> Exponentials:
        """For each row of `values` in turn, the solutions that keep the free frequencies of the
        points z (n, d). These lie on a `chart` of the system at fixed coefficients."""
        size = chart.dimension
        opened = next(
            own
            for own in self.system.charts
            if own.variety.index == chart.variety.index and own.free[:size] == chart.free
        )
        rows = np.repeat(values / self.system.values, len(z), axis=0)
        z = opened.nearest(np.hstack([np.tile(z, (len(values), 1)), rows]))
        for pair in facing(self._mirrors.walls) if self.has_moving_levels else ():
            moved = Gap(Mirrors(self.system, pair), opened).followed(z)
            z = np.where(np.isfinite(moved), moved, z)  # Those left behind give no solution.
        return self.at(opened, z)
