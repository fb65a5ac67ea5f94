"""The design matrix of a lattice at scattered points, as products that never form it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, tiles
from epgp.compute.levels import Levels
from epgp.compute.toeplitz import Transform
from epgp.progress import tick
from epgp.solutions.lattice import Lattice

# The most points times levels that are worked on at once.
LEVEL_ENTRIES = 1 << 24


class LatticeDesign:
    """The matrix A that takes a lattice's weights to the readings of an `operator`.

    At each of the `levels` of the other axes the field is a Fourier series. A reading combines
    them.
    """

    def __init__(
        self, lattice: Lattice, operator: PolynomialMatrix, levels: Levels, accuracy: float
    ) -> None:
        self._lattice, self._levels = lattice, levels
        self._profiles = lattice.profiles(operator, self._levels)
        self._transform = Transform(lattice.sites, accuracy)

    def _parts(self, probe: Probe, columns: int) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Tiles of points, with their angles, their levels' weights, and the jobs: each a column, a
        row of the operator and a level."""
        jobs = np.array(list(product(*map(range, (columns, *self._profiles.shape[1:3])))))
        for tile in tiles(len(probe.points), self._levels.count, LEVEL_ENTRIES):
            tick()
            points = probe.points[tile]
            yield tile, self._lattice.angles(points), self._levels.weights(points), jobs

    def values(self, probe: Probe, weights: Array) -> Array:
        """A·weights: (columns, readings), for weights (columns, functions, sites)."""
        found = np.zeros((len(weights), probe.operator.rows, len(probe.points)))
        for tile, angles, cardinal, jobs in self._parts(probe, len(weights)):
            series = ((self._profiles[:, r, j] * weights[c]).sum(axis=0) for c, r, j in jobs)
            for (c, r, j), own in zip(jobs, self._transform.values(angles, series), strict=True):
                found[c, r, tile] += own * cardinal[j]
        if probe.mixing is None:
            return found.reshape(len(weights), -1)
        return np.asarray((found * probe.mixing.T).sum(axis=1))

    def projections(self, probe: Probe, readings: Array) -> Array:
        """Aᵀ·readings: (columns, functions, sites), for readings (columns, readings)."""
        found = np.zeros((len(readings), *self._lattice.shape), dtype=complex)
        readings = readings.reshape(len(readings), probe.readings, -1)
        readings = readings if probe.mixing is None else readings * probe.mixing.T
        for tile, angles, cardinal, jobs in self._parts(probe, len(readings)):
            jobs = jobs[np.asarray(readings[..., tile].any(axis=-1))[jobs[:, 0], jobs[:, 1]]]
            strengths = (readings[c, r, tile] * cardinal[j] for c, r, j in jobs)
            for (c, r, j), own in zip(jobs, self._transform.sums(angles, strengths), strict=True):
                found[c] += self._profiles[:, r, j].conj() * own
        return found


def lattice_values(lattice: Lattice, weights: Array, accuracy: float, probe: Probe) -> Array:
    """(columns, readings): the fields with `weights` (columns, functions, sites) at a probe."""
    if not len(probe.points):
        return np.zeros((len(weights), 0))
    box = np.array([probe.points.min(axis=0), probe.points.max(axis=0)])
    levels = lattice.levels(box, accuracy)
    return LatticeDesign(lattice, probe.operator, levels, accuracy).values(probe, weights)
