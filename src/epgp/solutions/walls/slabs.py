"""Between parallel walls, only some frequencies across them are possible: the levels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.solutions.walls.images import Wall


@dataclass(frozen=True, eq=False)
class Slab:
    """The levels between two parallel walls: the values that z·dual may take.

    `known` are those that have been found, and `spacing` is about the distance between them. If it
    `is_fixed`, no learned coefficient moves them.
    """

    normal: Array
    dual: Array
    known: Array
    spacing: float
    is_fixed: bool = False

    @property
    def levels(self) -> Array:
        return self.known

    def closest(self, across: Array) -> Array:
        return np.asarray(self.levels[np.abs(across[:, None] - self.levels).argmin(axis=1)])

    def snapped(self, across: Array) -> Array:
        """A level for each imaginary frequency, such that evenly spread ones reach every level."""
        if (self.levels.imag >= 0).all():
            across = 1j * np.abs(across.imag)
        is_real = self.levels.imag == 0
        slots = self.levels.imag + self.spacing * 0.25 * np.cumsum(is_real) * is_real
        return np.asarray(self.levels[np.abs(across.imag[:, None] - slots).argmin(axis=1)])


def level_count(dimension: int) -> int:
    """Enough levels for the largest prior on a variety of this dimension."""
    return {1: 500, 2: 100}.get(dimension, 40)


def even_slab(wall: Wall, spacing: float, count: int, signed: bool = False) -> Slab:
    return Slab(
        wall.normal,
        wall.dual,
        1j * spacing * np.arange(-count * signed, count + 1),
        spacing,
        is_fixed=True,
    )
