"""Interpolation of a family of exponentials from a few levels, by an interpolative decomposition.

Each member is f(s) = Σ_j ℓ_j(s)·f(s_j), with the same levels s_j and cardinal functions ℓ_j. Waves
need a third fewer levels than Chebyshev's nodes would be, and decays a logarithmic number.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import qr

from epgp.arrays import Array
from epgp.compute.blas import svd, triangle
from epgp.compute.hashing import row_keys
from epgp.precision import SLIGHT

# Fewer lines do not repay interpolation, and more Chebyshev terms cost more than it saves.
_FEW_LINES, _MOST_TERMS = 40, 1000


def chebyshev_count(rates: Array, accuracy: float) -> int:
    """The Chebyshev terms that give every exp(rate·s) on [−1, 1], relative to its peak."""
    waves, decays, folds = np.abs(rates.imag).max(), np.abs(rates.real).max(), -np.log(accuracy)
    return int(waves + np.cbrt(waves * folds**2) + np.sqrt(2 * decays * folds) + 0.6 * folds) + 2


def _representatives(rates: Array, count: int) -> Array:
    """Some of the rates, spaced evenly in their rank, their size and its logarithm."""
    rates = rates[np.argsort(np.abs(rates), kind="stable")]
    sizes = np.abs(rates)
    wanted = np.append(np.linspace(0, 1, count), np.geomspace(SLIGHT, 1, 100)) * sizes[-1]
    ranks = np.linspace(0, len(rates) - 1, 100).astype(int)
    places = np.append(np.searchsorted(sizes, wanted), ranks)
    return np.asarray(rates[np.unique(np.minimum(places, len(rates) - 1))])


@dataclass(frozen=True, eq=False)
class AxisLevels:
    """The levels along one axis, and the Chebyshev `series` (terms, levels) of their cardinal
    functions on centre ± reach."""

    nodes: Array
    series: Array
    centre: float
    reach: float

    @staticmethod
    def of(rates: Array, degree: int, ends: Array, accuracy: float, products: bool) -> AxisLevels:
        """The levels for exp(rate·s) times polynomials of some `degree`, or for the `products` of
        two."""
        centre, reach = float(ends.mean()), float(ends[1] - ends[0]) / 2
        if reach == 0:
            return AxisLevels(ends[:1], np.ones((1, 1)), centre, 1.0)
        factors = 2 if products else 1
        count = chebyshev_count(factors * reach * rates, accuracy) + factors * degree
        rates = reach * _representatives(rates, count // factors + 20)
        if products:
            others = np.random.default_rng(0).permutation(rates)
            rates = np.hstack([2 * rates, 2 * rates.real, rates + others, rates + others.conj()])
        fine = chebyshev.chebpts1(count)
        family = np.exp(np.outer(fine, rates) - np.abs(rates.real))
        family = np.hstack([family * fine[:, None] ** n for n in range(factors * degree + 1)])
        basis, sizes, _ = svd(triangle(np.hstack([family.real, family.imag]).T).T)
        basis = basis[:, : max(np.count_nonzero(sizes > accuracy * np.sqrt(count)), 1)]
        chosen = qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
        cardinal = np.linalg.solve(basis[chosen].T, basis.T).T
        series = np.linalg.solve(chebyshev.chebvander(fine, count - 1), cardinal)
        return AxisLevels(centre + reach * fine[chosen], series, centre, reach)

    def weights(self, values: Array) -> Array:
        """(levels, n): the cardinal functions."""
        terms = chebyshev.chebvander((values - self.centre) / self.reach, len(self.series) - 1)
        return np.asarray(self.series.T @ terms.T)


@dataclass(frozen=True, eq=False)
class Levels:
    """The tensor product of the levels along some `axes`. Without axes it has one level."""

    axes: tuple[int, ...]
    parts: tuple[AxisLevels, ...]

    @staticmethod
    def of(
        axes: tuple[int, ...],
        frequencies: Array,
        degree: int,
        box: Array,
        accuracy: float,
        products: bool = False,
    ) -> Levels:
        """The levels for the exponentials of some `frequencies` (n, d), within a `box` (2, d)."""
        each = (
            AxisLevels.of(frequencies[:, a], degree, box[:, a], accuracy, products) for a in axes
        )
        return Levels(axes, tuple(each))

    @property
    def count(self) -> int:
        return int(np.prod([len(part.nodes) for part in self.parts]))

    @property
    def points(self) -> Array:
        """(levels, axes)"""
        return np.array(list(product(*(part.nodes for part in self.parts))))

    def weights(self, points: Array) -> Array:
        """(levels, n): the cardinal functions at some points (n, d)."""
        each = [p.weights(points[:, axis]) for axis, p in zip(self.axes, self.parts, strict=True)]
        return reduce(
            lambda first, second: (first[:, None] * second).reshape(-1, len(points)),
            each or [np.ones((1, len(points)))],
        )


@dataclass(frozen=True, eq=False)
class AxisLines:
    """Lines along one axis through some `places` (lines, d). A function at any point is the sum,
    over the lines that have it among their `members`, of its value on the line times the
    `shares`."""

    places: Array
    members: list[Array]
    shares: list[Array]

    @staticmethod
    def through(points: Array, axis: int, keys: Array | None = None) -> AxisLines:
        """A line for each distinct place and key."""
        places = points * (np.arange(points.shape[1]) != axis)
        labels = row_keys(places if keys is None else np.hstack([places, keys]))
        order = np.argsort(labels, kind="stable")
        first = np.unique(labels[order], return_index=True)[1]
        members = np.split(order, first[1:])[: len(first)]
        return AxisLines(places[order[first]], members, [np.ones(len(own)) for own in members])

    @staticmethod
    def fewest(
        points: Array,
        axis: int,
        frequencies: Array,
        degree: int,
        accuracy: float,
        products: bool = False,
    ) -> AxisLines:
        """The fewest lines from which the points can be read. In the plane they are the
        interpolation levels of these exponentials, if those are under half of the distinct
        places."""
        found, other = AxisLines.through(points, axis), 1 - axis
        if points.shape[1] != 2 or len(found.members) < _FEW_LINES:
            return found
        ends = np.array([points[:, other].min(), points[:, other].max()])
        rates = np.append(frequencies[:, other], 0)
        if chebyshev_count(np.ptp(ends) * rates, accuracy) > _MOST_TERMS:
            return found
        levels = AxisLevels.of(rates, degree, ends, accuracy, products)
        if 2 * len(levels.nodes) > len(found.members):
            return found
        every = [np.arange(len(points))] * len(levels.nodes)
        return AxisLines(
            np.outer(levels.nodes, np.eye(2)[other]), every, list(levels.weights(points[:, other]))
        )
