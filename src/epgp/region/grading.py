"""Where a field is singular on its walls: points crowd there, and errors count for less."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.precision import EPSILON
from epgp.region.boundaries import Boundary


@dataclass(frozen=True, eq=False)
class Singularities:
    """Singular points, near which a residual on a wall is weighted by r^power, as it then has that
    much less effect far away.

    r is ‖(x − point)·scale‖, and at most 1. The weight falls no further below the distance `floor`.
    """

    points: Array  # (k, d)
    scales: Array  # (k, d); zero along the variables in which it extends
    powers: Array
    floors: Array

    def distances(self, positions: Array) -> Array:
        """The distances r (n, k) of each position from each singular point."""
        apart = np.linalg.norm((positions[:, None] - self.points) * self.scales, axis=2)
        return np.asarray(np.clip(apart, EPSILON, 1))

    def weights(self, positions: Array, order: int = 0) -> Array:
        """The weights of errors in a derivative of that order."""
        distances = self.distances(positions)
        weights = np.maximum(distances, self.floors) ** self.powers * distances**order
        return np.asarray(weights.min(axis=1, initial=1))

    def scaled(self, centre: Array, scale: Array) -> Singularities:
        return Singularities(
            (self.points - centre) / scale, self.scales * scale, self.powers, self.floors
        )


@dataclass(frozen=True, eq=False)
class Sector:
    middle: Array  # a direction
    layer: int | None


@dataclass(frozen=True, eq=False)
class Edge:
    """A condition on a ray, and the `sectors` that it reads."""

    boundary: Boundary
    direction: Array
    normal: Array
    sectors: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Vertex:
    """A point in the plane at which some sectors of the region meet."""

    sectors: tuple[Sector, ...]
    edges: tuple[Edge, ...]


@dataclass(frozen=True, eq=False)
class Corner:
    """A point of a region in the plane where walls meet, end or bend, or where their values jump.

    Directions are the changes of position for a unit step in isotropic coordinates. `count` poles
    lie along the `bisector` of the `outer` angle, up to the distance `reach`.
    """

    position: Array
    edges: tuple[tuple[Boundary, Array], ...]  # each condition, with a direction along it
    bisector: Array
    outer: float
    reach: float
    power: float
    jumps: bool  # whether its edges give one quantity two values
    finest: float  # the least distance that rounding leaves apart
    size: float  # up to this distance, the field is that of a wedge
    probe: float  # the distance at which its angle was measured
    metric: Array  # (2, d), to isotropic coordinates
    count: int = 0
    # Where its exponents are known: by how much each exceeds the bound for finite energy, and
    # whether the bisector never meets the region again.
    vertex: Vertex | None = None
    rises: tuple[float, ...] = ()
    is_endless: bool = False

    @property
    def is_tip(self) -> bool:
        """Whether one slit ends there, and nothing else."""
        return self.outer == 2 * np.pi and len({way.tobytes() for _, way in self.edges}) == 1

    @property
    def faces(self) -> set[tuple[object, int]]:
        """For each of its edges: the level of the surface, and the index of the edge in a shape."""
        ahead = ((b, self.position + self.probe * way[None]) for b, way in self.edges)
        return {(b.shape.level, int(b.piece.edges_at(own)[0])) for b, own in ahead}

    def distances(self, steps: Array, count: float) -> Array:
        """The distances reach·exp(σ·(√step − √count)) of Gopal and Trefethen's tapered clustering.
        A narrow outer angle needs closer poles, and so has a smaller σ."""
        rate = min(4.0, 2.5 * np.sqrt(self.outer))
        distances = self.reach * np.exp(rate * (np.sqrt(steps) - np.sqrt(count)))
        return np.asarray(distances[distances > self.finest])

    @property
    def nearest(self) -> float:
        """The least distance at which conditions are read."""
        least = self.distances(np.zeros(1), max(self.count, 2))
        return float(max(0.01 * least.max(initial=0), 0.1 * self.finest))

    def finer(self, steps: int) -> Corner:
        return replace(self, count=round((np.sqrt(self.count) + 1.2 * steps) ** 2 + 2))


@dataclass(frozen=True, eq=False)
class Grading:
    """The corners, and the `onset` in time of a diffusion: its axis and its place."""

    corners: tuple[Corner, ...]
    singularities: Singularities
    onset: tuple[int, float] | None = None

    def rays(self, boundary: Boundary, rng: np.random.Generator) -> Iterator[Array]:
        """Points near a boundary, which crowd towards each of its corners, and past its poles."""
        for corner in self.corners:
            count = max(corner.count, 2)
            for direction in (own for edge, own in corner.edges if edge is boundary):
                distances = corner.distances(np.arange(rng.random(), 3 * count) / 3, count)
                past = np.geomspace(corner.nearest, distances.min(), 4)[:-1] * rng.uniform(1, 2)
                yield corner.position + np.outer(np.append(past, distances), direction)
