"""Where poles may lie: outside the convex hull of the readings."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.settings import USUAL_POINTS
from epgp.solutions.poles.families import Family, families, obstacle
from epgp.solvers.data import Data

# The thickness of flat data, over their length; and the scaled distance that a pole keeps from
# them.
_FLAT, _CLEARANCE = 0.05, 0.03


@dataclass(frozen=True, eq=False)
class Hull:
    """The convex hull of the readings, in coordinates where the equation is isotropic and the box
    has the half-width 1."""

    data: Data
    metric: Array

    @staticmethod
    def of(data: Data) -> Hull | None:
        """The hull, if the field is steady, is measured, and has known singular solutions."""
        space, system = data.space, data.space.system
        if data.size == data.problem.condition_rows or system.dimension < 2 or space.is_finite:
            return None
        if (
            system.pde.time is not None
            or system.pde.layering
            or obstacle(system)
            or not families(system)
            or space.images is None
        ):
            return None
        return Hull(data, families(system)[0].metric)

    @cached_property
    def points(self) -> Array:
        return np.unique(self.data.held.points @ self.metric.T, axis=0)

    @cached_property
    def axes(self) -> Array:
        """The principal axes of the readings, the thinnest first."""
        return np.asarray(np.linalg.eigh(np.cov(self.points.T, bias=True))[1].T)

    @property
    def is_flat(self) -> bool:
        thinnest, *_, longest = np.ptp(self.points @ self.axes.T, axis=0)
        return bool(thinnest < _FLAT * longest)

    @cached_property
    def fill_distance(self) -> float:
        """The 90% quantile, over the hull, of the distance to the nearest reading."""
        rng = np.random.default_rng(0)
        starts, ends = rng.choice(self.points, (2, 5 * USUAL_POINTS))
        between = starts + rng.random((len(starts), 1)) * (ends - starts)
        return float(np.quantile(KDTree(self.points).query(between)[0], 0.9))

    @cached_property
    def _support(self) -> tuple[Array, Array]:
        spread = np.random.default_rng(0).standard_normal((USUAL_POINTS, len(self.metric)))
        units = np.vstack(
            [self.axes, -self.axes, spread / np.linalg.norm(spread, axis=1, keepdims=True)]
        )
        return units, (self.points @ units.T).max(axis=0)

    def radiations(self, family: Family) -> tuple[int, ...]:
        """The signs in exp(±ikr) that a family's waves may have. Real equations allow both."""
        is_open = family.radiates and family.copies == 2
        return (1, -1) if is_open and not self.data.problem.pde.is_complex else (1,)

    def scaled(self, isotropic: Array) -> Array:
        return np.asarray(np.linalg.solve(self.metric, isotropic.T).T)

    def distances(self, places: Array) -> Array:
        """A lower bound on the distance of scaled places from the hull; negative inside."""
        units, limits = self._support
        return np.asarray((places @ self.metric.T @ units.T - limits).max(axis=1))

    def mirrored(self, places: Array) -> Array:
        """Places reflected in the plane of flat data."""
        heights = (places @ self.metric.T - self.points.mean(axis=0)) @ self.axes[0]
        return np.asarray(places - 2 * self.scaled(np.outer(heights, self.axes[0])))

    def admits(self, places: Array) -> Array:
        """Whether poles may lie at some places: with their images in the walls, outside the hull
        and outside any open half-space."""
        images = (places @ own.matrix.T + own.shift for own in self.data.space.images or ())
        allowed = np.ones(len(places), dtype=bool)
        for own in (places, *images):
            allowed &= self.distances(own) > _CLEARANCE
        for infinity in self.data.problem.enclosure.region.infinities:
            if infinity.end is not None:
                axis, sign = infinity.end
                allowed &= sign * places[:, axis] < (sign * self.data.held.points[:, axis]).min()
        return allowed

    def is_in_domain(self, places: Array) -> Array:
        problem = self.data.problem
        positions = self.data.space.system.frame.positions(places)
        in_box = ((positions >= problem.box[0]) & (positions <= problem.box[1])).all(axis=1)
        return np.asarray(in_box & problem.enclosure.region.contains(positions))
