"""The spectrum of a lattice, by Fisher scoring on shells and sectors of its frequencies.

The evidence has the slope q − E[q] in a weight's variance S, where q is the squared projection of
the weighted residuals on its function. Inside the band that projection is the weight over S, and
outside it is a periodogram. A draw gives E[q]. With N the variance that the noise alone leaves a
weight, and T = S + N, the new variance of a cell of sites is Σ T·(T·q − N·E[q]) / Σ T·E[q].
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.compute.toeplitz import half_space, whole_box
from epgp.precision import NEGLIGIBLE, TINY, VANISHING
from epgp.settings import CLEAR_DEVIATIONS, SURE_DEVIATIONS

# A shell is half a step of the lattice wide, or this share of its radius, and has so many weights.
_SHELL_SHARE, _FEWEST_WEIGHTS = 0.015, 24
# In the logarithm of the radius: the widths of bands of shells, and of the rings of sectors.
_BAND, _RING = 0.2, 0.5
# Standard errors by which a cell must stand out of the noise, and differ from those around it.
_PRESENT, _DIFFERENT = SURE_DEVIATIONS, CLEAR_DEVIATIONS
# A sector that tells less than this share of what its ring does is taken to be like the ring.
_ALIASED = 0.8
# A band is round if its longest axis is less than so many times its shortest.
_ROUND = 1.3
# In steps of the lattice: how far a peak is smeared before its tail falls.
_SMEAR = 4.0
# A variance below this share of N changes neither the mean nor its doubt.
FAINT = 0.03


@dataclass(frozen=True, eq=False)
class Scores:
    """The terms of the estimate, each of shape (branches, sites)."""

    excess: Array  # T·(T·q − N·E[q])
    weight: Array  # T·E[q]
    floor: Array  # N
    count: Array  # about how many independent real weights the readings see there

    @staticmethod
    def of(variances: Array, floor: Array, squares: Array, ratio: float, count: Array) -> Scores:
        """The scores from the `squares` q and E[q], where the noise is `ratio` times what was
        assumed."""
        total = variances + floor
        excess = total * (total * squares[0] - ratio * floor * squares[1])
        return Scores(excess, total * squares[1], ratio * floor, count)

    def __add__(self, other: Scores) -> Scores:
        """The scores at the sites of both."""
        return Scores(*(np.hstack([own, vars(other)[name]]) for name, own in vars(self).items()))

    def estimate(self, labels: Array, shares: Array | float = 1.0) -> tuple[Array, Array, Array]:
        """For each site, with its cell's sites weighted by some `shares`: the cell's variance, its
        N, and the standard error as a share of their sum."""
        weight = cell_sums(labels, shares * self.weight) + TINY
        floor = cell_sums(labels, shares * self.weight * self.floor) / weight
        # Both q and E[q] are sums of squares, each with the relative variance 2/count.
        error = 2 / np.sqrt(cell_sums(labels, self.count) + NEGLIGIBLE)
        return cell_sums(labels, shares * self.excess) / weight, floor, error

    def clear(self, labels: Array) -> Array:
        """The cells' variances, and zero for those that do not stand out of the noise."""
        variances, floor, error = self.estimate(labels)
        return np.asarray(variances * (variances > _PRESENT * error * floor))


def cell_sums(labels: Array, values: Array) -> Array:
    """For each site, the sum over the sites with its label, in each row of `values`."""
    return np.array([np.bincount(labels, row)[labels] for row in values])


@dataclass(frozen=True, eq=False)
class SiteCells:
    """The radius of each site, and labels for the cells that it lies in."""

    radii: Array
    shells: Array
    bands: Array
    directions: Array

    @staticmethod
    def of(sites: Array, metric: Array, count: float) -> SiteCells:
        """Radii are lengths of `sites`·`metric`. Each site has `count` weights of a branch."""
        size = sites.shape[1]
        vectors = sites @ metric / np.abs(np.linalg.det(metric)) ** (1 / size)
        radii = np.linalg.norm(vectors, axis=1)
        knee = 0.5 / _SHELL_SHARE
        thin = 2 * np.minimum(radii, knee) + np.log(np.maximum(radii / knee, 1)) / _SHELL_SHARE
        thin, starts, held = thin.astype(int), [], np.inf
        for own in count * np.bincount(thin):
            starts.append(held >= _FEWEST_WEIGHTS)
            held = own + (0 if starts[-1] else held)
        shells = (np.cumsum(starts) - 1)[thin]
        middles = (np.bincount(shells, radii) / np.maximum(np.bincount(shells), 1))[shells]
        ways = whole_box(np.full(size, 2 if size < 3 else 1))
        ways = ways[half_space(ways) & (np.gcd.reduce(ways, axis=1) == 1)]
        ways = ways / np.linalg.norm(ways, axis=1, keepdims=True)
        directions = np.abs(vectors.astype(np.float32) @ ways.T.astype(np.float32)).argmax(axis=1)
        return SiteCells(radii, shells, _labels(middles, _BAND), directions)

    @property
    def rings(self) -> Array:
        return _labels(self.radii, _RING)

    @property
    def sectors(self) -> Array:
        return np.asarray(self.rings * (self.directions.max() + 1) + self.directions)


def _labels(radii: Array, width: float) -> Array:
    return np.asarray(np.log(radii / radii.min()) / width).astype(int)


def _radial(scores: Scores, cells: SiteCells) -> tuple[Array, Array]:
    """The variances and N. A shell has its band's variance, unless it clearly differs. So the edge
    of a band is as sharp as a shell, and a faint tail is still found."""
    own, floor, error = scores.estimate(cells.shells)
    shares = (floor.min(where=floor > 0, initial=np.inf) / (floor + TINY)).clip(0, 1) ** 2
    wide, wide_floor, wide_error = scores.estimate(cells.bands, shares)
    differs = np.abs(own - wide) > _DIFFERENT * error * (own.clip(0) + floor)
    own *= own > _PRESENT * error * floor
    wide *= wide > _PRESENT * wide_error * wide_floor
    return np.where(differs, own, wide), floor


def _angular(scores: Scores, cells: SiteCells, radial: Array, floor: Array) -> Array:
    """The factor on the radial variances in each sector, which is 1 unless it clearly differs."""
    shares, sectors = (radial > 0) / (radial + floor + TINY), cells.sectors
    value, noise, error = scores.estimate(sectors, shares)
    weights = shares * scores.weight
    usual = cell_sums(sectors, weights * radial) / (cell_sums(sectors, weights) + TINY)
    differs = np.abs(value - usual) > _DIFFERENT * error * (np.maximum(value, usual) + noise)
    differs &= (value > 1.5 * usual) | (value < usual / 1.5)
    # Across tracks, a wave and its aliases share what the readings tell, and cannot be told apart.
    told = [
        cell_sums(own, scores.weight) / (cell_sums(own, scores.count) + NEGLIGIBLE)
        for own in (sectors, cells.rings)
    ]
    differs &= told[0] > _ALIASED * told[1]
    value *= value > _PRESENT * error * noise
    return np.where(differs, value / (usual + TINY), 1.0)


@dataclass(frozen=True, eq=False)
class LatticeSpectrum:
    """The `variances` (branches, sites), which are zero outside the band, and their N."""

    variances: Array
    floor: Array

    @property
    def band(self) -> Array:
        return np.asarray(self.variances.any(axis=0))

    def metric(self, frequencies: Array, steps: Array, known: Iterable[Array]) -> Array:
        """The matrix that makes the determined `frequencies` round, by their second moments; or
        the first of the `known` ones that nearly does."""
        shares = (self.variances / (self.variances + self.floor + TINY)).max(axis=0)
        moments = (frequencies.T * shares) @ frequencies / shares.sum() + np.diag(steps**2 / 12)
        near = (own for own in known if np.linalg.cond(own.T @ moments @ own) < _ROUND**2)
        return next(near, np.linalg.cholesky(np.linalg.inv(moments)))


def _smeared(cells: SiteCells, strength: Array) -> Array:
    """For each site, the spectral leakage from strong shells nearby, and at least 1.

    The edges of the readings spread a shell's `strength` as 1/distance², so what is faint beside it
    waits for a later stage.
    """
    peaks, radii = np.zeros((2, cells.shells.max() + 1))
    np.maximum.at(peaks, cells.shells, strength)
    np.maximum.at(radii, cells.shells, cells.radii)
    apart = np.maximum(np.abs(radii - radii[:, None]) / _SMEAR, 1)
    return np.asarray((peaks / apart**2).max(axis=1, initial=1)[cells.shells])


def learned_spectrum(scores: Scores, cells: SiteCells, is_new: Array) -> LatticeSpectrum:
    """The spectrum that the scores give. Its band holds all frequencies below the highest that
    stands out of the noise in their direction."""
    radial, floor = _radial(scores, cells)
    factors = _angular(scores, cells, radial, floor)
    strength = radial * factors / (floor + TINY)
    least = FAINT * np.where(is_new, _smeared(cells, strength.max(axis=0) * is_new), 1)
    is_clear = (strength > least).any(axis=0)
    reach = np.zeros(cells.directions.max() + 1)
    np.maximum.at(reach, cells.directions[is_clear], cells.radii[is_clear])
    is_inside = (cells.radii <= reach[cells.directions]) | (cells.shells == 0)
    variances = np.maximum(radial * factors, FAINT * floor) + VANISHING
    return LatticeSpectrum(variances * is_inside, floor)
