"""The empty ellipsoid that an array of sensors surrounds, and shells of poles in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lstsq

from epgp.arrays import Array
from epgp.basis.poles import Poles
from epgp.compute.features import Probe, features
from epgp.model.poles import PoleTerm, pole_term
from epgp.model.terms import Term, fixed_term
from epgp.precision import NEGLIGIBLE, SLIGHT
from epgp.region.lattice import lattice
from epgp.search.sources.hull import Hull
from epgp.solutions.poles.dense import STEADY
from epgp.solutions.poles.families import families
from epgp.solutions.poles.layout import Spots

# The nearest sensor lies beyond this share of the typical one's radius. The sensors' mean lies
# within the second share, as it does on a cap that spans 75 degrees.
_HOLLOW, _SURROUNDED = 0.6, 0.9
# No axis is longer than this many radii, so that a tube has a cavity too.
_LONGEST_AXIS = 4.0
# A shell has three features for each reading, within these limits; in the plane, half as many.
_FEATURES = 500, 1600
# The random poles inside a shell, from which its silent sources are made.
_SILENT = 24
# The radii of shells, as shares of the cavity's.
RADII = (0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9)


def _ellipsoid(points: Array) -> tuple[Array, Array]:
    """The centre c and the axes A, up to a factor, for which |A⁻¹(x − c)| is most nearly constant.

    This is the algebraic fit of |x|² + xᵀDx = 2b·x + r, for a D of trace zero. A ridge on D, of the
    size of the residuals, keeps it near a sphere where the points leave its shape open.
    """
    (count, size), middle = points.shape, points.mean(axis=0)
    x = (points - middle) / (scale := np.sqrt(points.var(axis=0).sum()))
    squares = (x**2).sum(axis=1)
    shapes = x[:, :, None] * x[:, None] - squares[:, None, None] * np.eye(size) / size
    design = np.column_stack([-shapes.reshape(count, -1), 2 * x, np.ones(count)])
    is_shape, ridge = np.arange(design.shape[1]) < size**2, 0.0
    for _ in range(2):
        normal = design.T @ design + np.diag(ridge * is_shape + SLIGHT * count)
        found = np.linalg.solve(normal, squares @ design)
        ridge = np.sum((squares - design @ found) ** 2)
    values, turn = np.linalg.eigh(np.eye(size) + found[is_shape].reshape(size, size))
    axes = turn / np.sqrt(np.maximum(values, _LONGEST_AXIS**-2))
    return middle + scale * axes @ axes.T @ found[size**2 : -1], axes


def _directions(count: int, size: int) -> Array:
    """Evenly spread unit vectors; in space, the Fibonacci lattice."""
    first, *second = lattice(count, size - 1).T
    angles, heights = 2 * np.pi * (second[0] if second else first), (2 * first - 1) * (size - 2)
    ring = np.sqrt(1 - heights**2) * np.exp(1j * angles)
    return np.column_stack([ring.real, ring.imag, heights])[:, :size]


@dataclass(frozen=True, eq=False)
class Cavity:
    """The points centre + axes·y with |y| < 1, in the hull's isotropic coordinates."""

    hull: Hull
    centre: Array
    axes: Array

    @staticmethod
    def of(hull: Hull | None) -> Cavity | None:
        """The cavity, if the sensors lie round one: on a ring, a cap, a helmet, a box or a tube."""
        if hull is None or hull.is_flat:
            return None
        count, size = hull.points.shape
        if size > 3 or count < 4 * size:
            return None
        centre, axes = _ellipsoid(hull.points)
        places = np.linalg.solve(axes, (hull.points - centre).T).T
        radii = np.linalg.norm(places, axis=1)
        is_hollow = radii.min() > _HOLLOW * np.median(radii)
        is_surrounded = np.linalg.norm(places.mean(axis=0)) < _SURROUNDED * np.median(radii)
        return Cavity(hull, centre, radii.min() * axes) if is_hollow and is_surrounded else None

    def radii(self, places: Array) -> Array:
        """|y| at scaled places."""
        steps = places @ self.hull.metric.T - self.centre
        return np.asarray(np.linalg.norm(np.linalg.solve(self.axes, steps.T), axis=0))

    def _places(self, radii: Array | float, count: int) -> Array:
        """Scaled places at |y| = radii, in evenly spread directions."""
        steps = np.reshape(radii, (-1, 1)) * _directions(count, len(self.axes))
        return self.hull.scaled(self.centre + steps @ self.axes.T)

    def _poles(
        self, places: Array, radius: float, variance: float, ways: Sequence[int]
    ) -> PoleTerm:
        space, count = self.hull.data.space, len(places)
        depths = np.full(count, abs(1 - radius) * np.linalg.norm(self.axes, axis=0).min())
        spots = Spots(space.system.frame.positions(places), depths, np.zeros(count, dtype=int))
        sets = [replace(spots, radiation=way) for way in ways]
        (term,) = pole_term(space, sets, STEADY, variance / np.sqrt(count), "inner")
        return replace(term, labels=("shell",) * len(term.basis))

    def _count(self, readings: int, ways: Sequence[int]) -> int:
        size = np.clip(3 * readings, *_FEATURES) * (len(self.axes) - 1) // 2
        return max(int(size) // self._poles(self._places(0.5, 1), 0.5, 1.0, ways).size, 4)

    def shell(self, radius: float, readings: int, variance: float) -> PoleTerm:
        """Poles at |y| = radius for so many `readings`, with a variance for each sign of waves."""
        ways = max(map(self.hull.radiations, families(self.hull.data.space.system)), key=len)
        return self._poles(
            self._places(radius, self._count(readings, ways)), radius, variance, ways
        )

    def silent_sources(self, radius: float, variance: float, rng: np.random.Generator) -> Term:
        """Non-radiating sources: fields that have that median `variance` inside a shell, and vanish
        outside it.

        Each is a random sum of poles in the shell's interior, less their equivalent layer on it. No
        reading outside can rule out such a source.
        """
        identity, count = self.hull.data.space.system.identity, self._count(0, (1,))
        deep = self._places(0.8 * radius * rng.random(_SILENT) ** (1 / len(self.axes)), _SILENT)
        poles = self._poles(np.vstack([deep, self._places(radius, count)]), radius, 1.0, (1,))
        outside = [Probe(self._places(own, count), identity) for own in (1.0, 1.25)]
        inside = [Probe(self._places(radius * rng.random(count), count), identity)]
        blocks = []
        for block in poles.basis:
            assert isinstance(block, Poles)
            sources, layer = np.split(features([block], outside), [_SILENT * block.width], axis=1)
            strengths = rng.standard_normal((sources.shape[1], _SILENT))
            cancelling = lstsq(layer, sources @ strengths, NEGLIGIBLE, lapack_driver="gelsy")[0]
            blocks.append(block.combined(np.vstack([strengths, -cancelling])).grouped(block.nodes))
        typical = np.median((features(blocks, inside) ** 2).sum(axis=1))
        return fixed_term("reserve", blocks, np.log(variance / typical))
