"""Points on a shape, which lie closer where its edges bend or face each other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from epgp.arrays import Array, at_most
from epgp.equations.shapes import Shape, dot, unit
from epgp.precision import SLIGHT
from epgp.settings import MANY_POINTS, MOST_POINTS

# As shares of the shape's size: the longest cell, and the largest and the least local scale of
# a straight edge.
_CELL, _LARGEST, _LEAST = 1 / 400, 1 / 4, 1 / 100
# The weight of a square, against which that of other shapes is counted.
_PLAIN = 40.0


@dataclass(frozen=True, eq=False)
class Cells:
    """Short parts of a shape's `pieces`, from `low` to `high` in t. Each has the weight of its
    length over the local scale."""

    shape: Shape
    pieces: Array
    low: Array
    high: Array
    weights: Array

    @property
    def complexity(self) -> float:
        """The factor by which they need more points than a square."""
        return max(float(self.weights.sum()) / _PLAIN, 1.0)

    def at(self, share: float) -> Array:
        return self.shape.at(self.pieces, self.low + share * (self.high - self.low))

    def where(self, holds: Callable[[Array], Array]) -> Cells:
        """The cells for which `holds` is true at the middle or near an end."""
        kept = np.any([holds(self.at(share)) for share in (SLIGHT, 0.5, 1 - SLIGHT)], axis=0)
        return Cells(self.shape, *(own[kept] for own in list(vars(self).values())[1:]))

    def parts(self) -> list[Array]:
        """The points of each connected part."""
        starts, ends = self.at(0.0), self.at(1.0)
        labels = np.cumsum(np.abs(starts - np.roll(ends, 1)) > 1e-3 * np.abs(ends - starts))
        # A part may run past the start of its loop.
        for loop in np.unique(loops := self.shape.loops[self.pieces]):
            first, last = np.flatnonzero(loops == loop)[[0, -1]]
            if abs(starts[first] - ends[last]) < 1e-3 * abs(ends[last] - starts[last]):
                labels[labels == labels[last]] = labels[first]
        return [np.append(starts[labels == own], ends[labels == own]) for own in np.unique(labels)]

    def spread(self, count: int, rng: np.random.Generator) -> Array:
        """Points on the cells, by systematic sampling of the weights."""
        sums = np.append(0, np.cumsum(self.weights))
        marks = (np.arange(count * bool(len(self.pieces))) + rng.random()) / count * sums[-1]
        own = np.minimum(np.searchsorted(sums, marks, "right") - 1, len(self.pieces) - 1)
        t = self.low[own] + (self.high - self.low)[own] * (marks - sums[own]) / self.weights[own]
        return self.shape.at(self.pieces[own], t)


@lru_cache(maxsize=16)
def cells_of(shape: Shape) -> Cells:
    """A shape cut into short cells, each weighted by its length over the local feature size. That
    is the radius of the largest disc that touches the edge there, on whichever side it is
    smaller."""
    lengths = np.abs(shape.ends[1] - shape.ends[0])
    counts = np.ceil(lengths / (_CELL * shape.size)).astype(int)
    pieces = np.repeat(np.arange(len(counts)), counts)
    low = 2 * (np.arange(len(pieces)) - (np.cumsum(counts) - counts)[pieces]) / counts[pieces] - 1
    high = low + 2 / counts[pieces]
    z, slopes, bends = (shape.at(pieces, (low + high) / 2, order) for order in range(3))
    nearness, others = np.zeros(len(z)), at_most(z, MOST_POINTS)
    for part in np.array_split(np.arange(len(z)), 1 + len(z) // MANY_POINTS):
        offsets = others - z[part, None]
        heights = np.abs(dot(offsets, 1j * unit(slopes[part, None])))
        nearness[part] = (2 * heights / (np.abs(offsets) ** 2 + 1e-20 * shape.size**2)).max(axis=1)
    nearness = np.clip(nearness, 1 / (_LARGEST * shape.size), 1 / (_LEAST * shape.size))
    nearness = np.maximum(nearness, np.abs((bends / slopes).imag / slopes))
    return Cells(shape, pieces, low, high, nearness * (lengths / counts)[pieces])
