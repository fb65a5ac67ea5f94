"""Named closed curves in the plane, and the signed distance from them.

A point is the complex number x + iy. A curve is a chain of polynomial pieces, which hold lines,
arcs and splines alike to rounding.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from epgp.arrays import Array
from epgp.errors import EquationError
from epgp.precision import CANCELLED, HALF_DIGITS, HUGE, NUMERICAL_ZERO, TINY
from epgp.settings import MOST_STEPS, TILE_ENTRIES

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# Of the pieces of like length, so many are candidates for the nearest. The best few of all are
# searched by Newton's method.
_CANDIDATES, _SEARCHED, _NEWTON_STEPS = 6, 3, 5


def dot(first: Array, second: Array) -> Array:
    return np.asarray(first.real * second.real + first.imag * second.imag)


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.abs(vectors), TINY))


@dataclass(frozen=True, eq=False)
class Shape:
    """Piece p is z(t) = Σ powers[p, k]·tᵏ for t from −1 to 1, with the inside on its left.

    The pieces of one of the `loops` follow each other. A piece `is_joint` if the curve has a corner
    or a jump in curvature where it begins. A shape without pieces is only a name.
    """

    name: str
    powers: Array = field(default_factory=lambda: np.zeros((0, 2), dtype=complex))
    loops: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    is_joint: Array = field(default_factory=lambda: np.zeros(0, dtype=bool))
    smoothed: int = 0  # how many short segments were taken for smooth curves

    @cached_property
    def _derivatives(self) -> list[Array]:
        if not len(self.powers):
            raise EquationError(
                f"There is no shape `{self.name}`. Give its outline in `shapes`.", "shapes"
            )
        return [polyder(self.powers.T, order) for order in range(3)]

    def at(self, pieces: Array, t: Array | float, order: int = 0) -> Array:
        """z(t), or a derivative."""
        return np.asarray(polyval(t, self._derivatives[order][:, pieces], tensor=False))

    @cached_property
    def ends(self) -> Array:
        """(2, pieces): the start and the end of each piece."""
        return np.array([self.at(np.arange(len(self.powers)), t) for t in (-1.0, 1.0)])

    @cached_property
    def previous(self) -> Array:
        """The piece before each."""
        places = np.arange(len(self.loops))
        last = np.searchsorted(self.loops, self.loops, "right") - 1
        return np.where(np.diff(self.loops, prepend=-1) > 0, last, places - 1)

    @cached_property
    def edges(self) -> Array:
        """For each piece, the number of the smooth edge that it is part of."""
        return np.cumsum(self.is_joint | (np.diff(self.loops, prepend=-1) > 0)) - 1

    @property
    def joints(self) -> Array:
        return np.asarray(self.ends[0, self.is_joint])

    def _bisected(
        self, pieces: Array, low: Array, high: Array, way: Array, to: Array, order: int
    ) -> Array:
        """The t at which dot(way, z(t)), or that of a derivative of z, passes the level `to`."""
        is_rising = dot(way, self.at(pieces, low, order)) <= to
        for _ in range(MOST_STEPS if len(pieces) else 0):
            middle = (low + high) / 2
            is_before = (dot(way, self.at(pieces, middle, order)) <= to) == is_rising
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        return low

    @cached_property
    def _turns(self) -> tuple[Array, Array]:
        """The pieces and the t at which x or y turns back."""
        every = np.arange(len(self.powers))
        slopes = dot(ways := np.array([[1], [1j]]), self.at(every, np.array([[[-1]], [[1]]]), 1))
        axes, pieces = np.nonzero(slopes[0] * slopes[1] < 0)
        ones = np.ones(len(pieces))
        return pieces, self._bisected(pieces, -ones, ones, ways[axes, 0], 0 * ones, 1)

    @cached_property
    def landmarks(self) -> Array:
        """The joints, and the points at which the curve runs along an axis."""
        slopes = unit(self.at(np.arange(len(self.powers)), -1.0, 1))
        is_level = (np.abs((slopes**2).imag) < NUMERICAL_ZERO) & self.powers[:, 2:].any(axis=1)
        return np.append(self.ends[0, self.is_joint | is_level], self.at(*self._turns))

    @cached_property
    def size(self) -> float:
        return float(max(np.ptp(self.ends.real), np.ptp(self.ends.imag)))

    @cached_property
    def _trees(self) -> list[tuple[Array, KDTree]]:
        """A search tree for each class of length, so that short pieces do not hide a long one."""
        from scipy.spatial import KDTree

        classes = np.floor(np.log2(np.abs(self.ends[1] - self.ends[0]) / self.size) / 2)
        members = (np.flatnonzero(classes == own) for own in np.unique(classes))
        return [(own, KDTree(self.powers[own, :1].view(float))) for own in members]

    def nearest(self, z: Array) -> tuple[Array, Array]:
        """The piece and the t of the point that is nearest to each of some finite z (n,)."""
        points, z = np.column_stack([z.real, z.imag]), z[:, None]
        pieces = np.hstack(
            [
                own[tree.query(points, list(range(1, min(_CANDIDATES, len(own)) + 1)))[1]]
                for own, tree in self._trees
            ]
        )
        starts, chords = self.ends[0, pieces], (self.ends[1] - self.ends[0])[pieces]
        t = np.clip(dot(z - starts, chords) / np.abs(chords) ** 2, 0, 1)
        best = np.argsort(np.abs(starts + t * chords - z), axis=1)[:, :_SEARCHED]
        pieces, t = np.take_along_axis(pieces, best, 1), 2 * np.take_along_axis(t, best, 1) - 1
        terms = [own[:, pieces] for own in self._derivatives]
        for _ in range(_NEWTON_STEPS * (self.powers.shape[1] > 2)):
            place, slope, bend = (polyval(t, own, tensor=False) for own in terms)
            speeds = np.abs(slope) ** 2
            steps = dot(place - z, slope) / np.maximum(speeds + dot(place - z, bend), speeds / 4)
            before, t = t, np.clip(t - steps, -1, 1)
            if not (np.abs(t - before) > HALF_DIGITS).any():
                break
        best = np.abs(polyval(t, terms[0], tensor=False) - z).argmin(axis=1)[:, None]
        return np.take_along_axis(pieces, best, 1)[:, 0], np.take_along_axis(t, best, 1)[:, 0]

    def distances(self, z: Array) -> tuple[Array, Array]:
        """The signed distance, which is negative inside, and its gradient."""
        is_finite = np.abs(z) < HUGE
        pieces, t = self.nearest(z := np.where(is_finite, z, 0))
        offsets, normals = z - self.at(pieces, t), -1j * unit(self.at(pieces, t, 1))
        # Round a corner, the side is that of the sum of its two normals.
        others = np.where(t < 0, self.previous[pieces], np.argsort(self.previous)[pieces])
        sums = normals - 1j * unit(self.at(others, -np.sign(t), 1))
        along = np.abs(dot(offsets, 1j * normals))
        is_round = (np.abs(t) == 1) & (along > CANCELLED * (np.abs(z) + self.size))
        signs = np.where(dot(offsets, sums) < 0, -1, 1)
        found = np.where(is_round, signs * np.abs(offsets), dot(offsets, normals))
        return np.where(is_finite, found, np.nan), np.where(
            is_round, signs * unit(offsets), normals
        )

    def level(self, x: Array, y: Array, derivative: int) -> Array:
        """The signed distance, or its slope in x if `derivative` is 1, or in y if it is 2."""
        z = np.asarray(x + 1j * y, dtype=complex)
        distances, gradients = _cached_distances(self, z.tobytes())
        return np.asarray((distances, gradients.real, gradients.imag)[derivative].reshape(z.shape))

    @cached_property
    def _spans(self) -> tuple[Array, Array, Array]:
        """Parts of the pieces on which x and y are monotone: which piece, and the two ends."""
        every = np.arange(len(self.powers))
        pieces, low = np.append(every, self._turns[0]), np.append(0.0 * every - 1, self._turns[1])
        order = np.lexsort((low, pieces))
        pieces, low = pieces[order], low[order]
        return pieces, low, np.where(np.roll(low, -1) == -1, 1.0, np.roll(low, -1))

    def crossings(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Where the curve crosses the segments from `starts` to `ends`: for each crossing, the
        segment's index and the point."""
        (pieces, low, high), ways = self._spans, 1j * unit(ends - starts)
        firsts, levels, found = self.at(pieces, low), dot(ways, starts), []
        # Neighbours share one end, so that no line slips between them.
        following = np.searchsorted(pieces, np.argsort(self.previous)[pieces])
        following = np.where(high == 1, following, np.arange(len(pieces)) + 1)
        for part in np.array_split(
            np.arange(len(starts)), 1 + len(starts) * len(pieces) // TILE_ENTRIES
        ):
            sides = dot(ways[part, None], firsts) <= levels[part, None]
            segments, spans = np.nonzero(sides != sides[:, following])
            found.append((part[segments], spans))
        segments, spans = map(np.concatenate, zip(*found, strict=True))
        given = low[spans], high[spans], ways[segments], levels[segments]
        z = self.at(pieces[spans], self._bisected(pieces[spans], *given, 0))
        is_between = dot(z - starts[segments], z - ends[segments]) <= 0
        return segments[is_between], z[is_between]


@lru_cache(maxsize=4)
def _cached_distances(shape: Shape, points: bytes) -> tuple[Array, Array]:
    """Cached, because a level and its two slopes are asked for one after the other."""
    return shape.distances(np.frombuffer(points, dtype=complex))
