"""Between parallel walls, only some frequencies across them are possible: the levels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.priors.walls.images import MEETS, Mirrors, Wall

_SCAN_STEPS_PER_LEVEL = 6
_REAL_REACH = 40.0


@dataclass(frozen=True, eq=False)
class Slab:
    """The values that z·dual may take. `spacing` is about the distance between them."""

    normal: Array
    dual: Array
    levels: Array
    spacing: float

    def closest(self, across: Array) -> Array:
        return np.asarray(self.levels[np.abs(across[:, None] - self.levels).argmin(axis=1)])

    def snapped(self, across: Array) -> Array:
        """A level for each imaginary frequency, such that even frequencies reach every level."""
        if (self.levels.imag >= 0).all():
            across = 1j * np.abs(across.imag)
        slots = self.levels.imag + self.spacing * 0.25 * np.cumsum(self.levels.imag == 0) * (
            self.levels.imag == 0
        )
        return np.asarray(self.levels[np.abs(across.imag[:, None] - slots).argmin(axis=1)])


def level_count(dimension: int) -> int:
    """Enough levels for the largest prior on a variety of this dimension."""
    return {1: 500, 2: 100}.get(dimension, 40)


def even_slab(wall: Wall, spacing: float, count: int, signed: bool = False) -> Slab:
    return Slab(
        wall.normal, wall.dual, 1j * spacing * np.arange(-count * signed, count + 1), spacing
    )


def typical_points(chart: Chart, wall: Wall, across: Array, variant: int = 0) -> Array:
    """Points with these frequencies across the wall, and one arbitrary frequency along it."""
    axes = list(chart.free)
    free = 1j * np.random.default_rng(variant).uniform(0.7, 2.3, len(axes))
    free = free + (across - free @ wall.dual[axes])[:, None] * wall.normal[axes]
    return chart.points(free)[:, 0]


def _zeros(miss: Callable[[Array], Array], grid: Array) -> Array:
    """The zeros of a function that is shaped like a V around each."""
    values, step = miss(grid), grid[1] - grid[0]
    places = grid[1:-1][(values[1:-1] <= values[:-2]) & (values[1:-1] < values[2:])]
    for _ in range(10 if len(places) else 0):
        left, right = miss(np.concatenate([places - step, places + step])).reshape(2, -1)
        places, step = places + step * (left - right) / (left + right + 1e-300), step / 8
    return np.asarray(places)


def meets(mirrors: Mirrors, chart: Chart, across: Array, variant: int = 0) -> Array:
    """How nearly the walls allow these frequencies across them."""
    z = typical_points(chart, mirrors.walls[0], across, variant)
    finite, misses = np.isfinite(z).all(axis=1), np.ones(len(z))
    if finite.any():
        misses[finite] = mirrors.combinations(mirrors.orbits(z[finite], chart.variety.index))[0][
            :, 0
        ]
    return misses


def find_slab(pair: Mirrors, chart: Chart) -> Slab | None:
    """The zeros of the two walls' boundary determinant; None if they change along the walls."""
    first, second = pair.walls
    spacing = np.pi / (first.offset + second.offset)
    # The roots across the wall lie symmetrically about this line, which drift moves off the axis.
    orbit = pair.orbits(typical_points(chart, first, np.array([1.3j])), chart.variety.index)
    centre = float(np.round((orbit.z @ first.dual).mean().real, 13))
    step = spacing / _SCAN_STEPS_PER_LEVEL
    count = level_count(chart.dimension) * _SCAN_STEPS_PER_LEVEL
    # Finer steps near zero catch the slow mode of a nearly insulated wall.
    grids = [
        step * np.arange(0.37, count),
        *(step * 4.0**-k * np.arange(0.37, 7) for k in range(1, 5)),
    ]
    waves = [_zeros(lambda s: meets(pair, chart, centre + 1j * s), grid) for grid in grids]
    grids[0] = np.arange(0.37 * step, _REAL_REACH, step)
    decays = [_zeros(lambda s: meets(pair, chart, centre + s + 0j), grid) for grid in grids]
    levels = centre + np.concatenate([[0], *decays, 1j * np.sort(np.concatenate(waves))])
    levels = levels[np.append(True, np.abs(np.diff(levels)) > 1e-8)]
    levels = levels[meets(pair, chart, levels) < MEETS]
    if np.count_nonzero(levels.imag) < level_count(chart.dimension) // 2:
        return None
    if (meets(pair, chart, levels, variant=1) > MEETS).mean() > 0.03:
        return None
    return Slab(first.normal, first.dual, levels, float(spacing))
