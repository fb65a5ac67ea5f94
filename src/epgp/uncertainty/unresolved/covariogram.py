"""The part of the residuals that neighbouring readings share.

The products of the residuals of close pairs give their covariance as a function of the distance
(a covariogram). Its value at distance zero is detail of the field that the prior lacks; only the
rest is noise. Pairs whose errors the noise model links already, as a drift does, are left out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.compute.statistics import robust_deviation
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.precision import NEGLIGIBLE, TINY
from epgp.settings import LEAST_SHARE

# The random splits of the sensors that give pairs, the pairs in the first bin, and the draws of the
# noise alone.
_HALVINGS, _FIRST_BIN, _DRAWS = 3, 40, 32
# The share of the highest bin by which a Gaussian may miss the covariogram's shape.
_SHAPE_ERROR = 0.1
# A reading stands out if the mean square of so many round it is this many times the usual one.
_PATCH, _HOT = 8, 5.0
# The most places that get a variance of their own.
MOST_PATCHES = 200


@dataclass(frozen=True, eq=False)
class Shared:
    """The `share` of the residuals' variance that is field, and its correlation `length`."""

    share: float
    length: float


def extrapolated(distances: Array, products: Array) -> Shared:
    """The largest value at distance 0, and its length, among the Gaussians that fit the binned
    covariogram of these pairs within 2 of the least χ².

    The products are in units of the variance, in the order of their distances.
    """
    starts = _FIRST_BIN * (2 ** np.arange(30) - 1)
    starts = starts[starts <= max(len(products) - _FIRST_BIN, 0)]
    counts = np.diff(starts, append=len(products))
    means, squares = (np.add.reduceat(products**k, starts) / counts for k in (1, 2))
    weights = 1 / (squares / counts + (_SHAPE_ERROR * means.max()) ** 2)
    apart = distances[distances > 0] if distances[-1] else np.ones(1)
    nearest = max(apart[min(_FIRST_BIN, len(apart)) // 2], LEAST_SHARE * apart[-1])
    lengths = np.geomspace(nearest / 3, 3 * apart[-1], 24)
    shapes = (
        np.add.reduceat(np.exp(-0.5 * np.divide.outer(distances, lengths) ** 2), starts).T / counts
    )
    shares = np.clip((shapes * weights) @ means / (shapes**2 @ weights + TINY), 0, 1)
    misfits = (shares[:, None] * shapes - means) ** 2 @ weights
    best = np.argmax(shares * (misfits <= misfits.min() + 2))
    return Shared(float(shares[best]), float(lengths[best]))


@dataclass(frozen=True, eq=False)
class Column:
    """The `misses` of one quantity's `rows`, at `places` in which the field is isotropic."""

    data: Observations
    noise: Noise
    rows: Array
    places: Array
    misses: Array

    @cached_property
    def _distinct(self) -> Array:
        """The places, each moved a little: a tree is slow to search among equal points."""
        return self.places + NEGLIGIBLE * np.random.default_rng(0).random(self.places.shape)

    @cached_property
    def _owners(self) -> Array:
        """Numbers from 0, which are the same for readings whose errors the noise links."""
        channels, alone = self.data.channels, np.arange(len(self.rows))
        if channels is None or not self.noise.shared:
            return alone
        keys = np.where(channels.key[self.rows], channels.key[self.rows], alone)
        return np.asarray(np.unique(keys, return_inverse=True)[1])

    @cached_property
    def pairs(self) -> tuple[Array, Array, Array]:
        """Close readings of different sensors, and their distances, the closest first.

        The sensors are split in halves at random, and each reading is paired with the nearest of
        the other half.
        """
        owners, rng, count = self._owners, np.random.default_rng(0), len(self.rows)
        found = [np.zeros(0, dtype=int)]
        for _ in range(_HALVINGS if owners.any() else 0):
            is_even = rng.permutation(owners.max() + 1)[owners] % 2 == 0
            own, others = np.flatnonzero(is_even), np.flatnonzero(~is_even)
            nearest = others[
                KDTree(self._distinct[others], balanced_tree=False).query(self._distinct[own])[1]
            ]
            found.append(np.minimum(own, nearest) * count + np.maximum(own, nearest))
        one, other = np.divmod(np.unique(np.concatenate(found)), count)
        distances = np.linalg.norm(self.places[one] - self.places[other], axis=1)
        # A duplicated row has the same noise, which would pass for field.
        order = np.flatnonzero((distances > 0) | (self.misses[one] != self.misses[other]))
        order = order[np.argsort(distances[order], kind="stable")]
        return one[order], other[order], distances[order]

    def _chance_spread(self, one: Array, other: Array, ends: Array, variance: float) -> Array:
        """The deviation that offsets and drift alone give the sums of the pairs' products, among
        readings of that `variance`, or of their sensor's own if that is larger."""
        errors = self.data.errors(self.noise)
        normal = np.random.default_rng(0).standard_normal((self.data.size, _DRAWS))
        duals = errors.whiten(normal, transposed=True)
        draws = sum(errors.product(own.kind, duals) for own in self.noise.shared)
        draws = (draws + errors.variances[:, None] * duals)[self.rows]
        own = np.bincount(self._owners, self.misses**2) / np.bincount(self._owners)
        draws *= np.sqrt(np.maximum(own, variance)[self._owners, None] / np.mean(draws**2))
        sums = np.cumsum(draws[one] * draws[other], axis=0)[ends]
        return np.asarray(np.sqrt(np.mean(sums**2, axis=1)))

    def shared(self, members: Array, sure: float) -> Shared | None:
        """The correlated part of the residuals of some `members`, if their closest pairs are
        correlated by `sure` standard errors."""
        one, other, distances = (
            own[members[self.pairs[0]] & members[self.pairs[1]]] for own in self.pairs
        )
        if not (products := self.misses[one] * self.misses[other]).any():
            return None
        ends = np.unique(np.minimum(_FIRST_BIN * 2 ** np.arange(30), len(products))) - 1
        sums, spread = np.cumsum(products)[ends], np.sqrt(np.cumsum(products**2)[ends])
        variance = float(np.mean(self.misses[members] ** 2))
        if self.noise.shared and (sums > sure * spread).any():
            spread = np.maximum(spread, self._chance_spread(one, other, ends, variance))
        if not (sums > sure * spread).any():
            return None
        return extrapolated(distances, products / variance)

    def patches(self) -> tuple[Array, Array, Array, Array]:
        """The patches of large residuals, the largest first: each one's middle reading, its radius
        and its root mean square; and which readings lie in any."""
        limit, members = _HOT * robust_deviation(self.misses) ** 2, np.zeros(len(self.rows), bool)
        large = np.flatnonzero(self.misses**2 > 2 * limit)
        if len(large) < 2 + len(self.rows) / 300:  # Gaussian noise has half as many.
            large = large[self.misses[large] ** 2 > _PATCH * limit]
        if not len(large):
            return large, 0.0 * large, 0.0 * large, members
        tree = KDTree(self._distinct, balanced_tree=False)
        distances, around = map(np.asarray, tree.query(self._distinct[large], _PATCH))
        squares, chosen = np.mean(self.misses[around] ** 2, axis=1), list[int]()
        for place in np.argsort(-squares)[: np.count_nonzero(squares > limit)]:
            if not members[large[place]] and len(chosen) < MOST_PATCHES:
                chosen.append(place)
                members[
                    tree.query_ball_point(self._distinct[large[place]], distances[place, -1])
                ] = 1
        return large[chosen], 1.5 * distances[chosen, -1], np.sqrt(squares[chosen]), members
