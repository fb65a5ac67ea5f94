"""The residuals of what should be exact, as a variance of the field."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from epgp.arrays import Array
from epgp.compute.features import Probe
from epgp.precision import ROUNDED_VARIANCE, TINY
from epgp.region.grading import Singularities
from epgp.settings import LEAST_SHARE

# The places at which a residual is stored.
_CELLS = 40


@dataclass(frozen=True, eq=False)
class Miss:
    """Errors of the scaled unknowns at some scaled points, and how far they reach.

    At x the error's square is taken to be the mean of size²·exp(−2·|fading·(x − point)|), with
    weights 1/distanceᵈ. These resemble the Poisson kernel, by which a wall's values reach inside.
    Near `corners` the sizes were discounted, and so the error is larger there.
    """

    points: Array  # (n, d)
    sizes: Array  # (n,)
    fading: Array  # (d,)
    corners: Singularities | None = None

    @staticmethod
    def of(points: Array, errors: Array, fading: Array) -> Miss:
        """The largest error in each of a few cells, which are spread by farthest-point sampling."""
        centres, distances = [int(errors.argmax())], np.full(len(points), np.inf)
        for _ in range(_CELLS - 1):
            distances = np.minimum(distances, np.linalg.norm(points - points[centres[-1]], axis=1))
            centres.append(int(distances.argmax()))
        kept = points[np.unique(centres)]
        sizes = np.zeros(len(kept))
        np.maximum.at(sizes, cdist(points, kept).argmin(axis=1), errors)
        return Miss(kept, sizes, fading)

    @staticmethod
    def inside(points: Array, errors: Array) -> Miss:
        """A miss for errors all over the region. They fade at half the rate at which they grow
        across it, so that the late errors of a growing field do not widen its start."""
        logs = np.log(errors + TINY + ROUNDED_VARIANCE * errors.max())
        slope = np.linalg.lstsq(points - points.mean(axis=0), logs - logs.mean())[0]
        return Miss.of(points, errors, slope / 2)

    def squares(self, points: Array) -> Array:
        weights = (cdist(points, self.points) + LEAST_SHARE) ** -points.shape[1]
        depths = np.abs((points @ self.fading)[:, None] - self.points @ self.fading)
        return np.asarray((weights * np.exp(-2 * depths)) @ self.sizes**2 / weights.sum(axis=1))


@dataclass(frozen=True, eq=False)
class Shortfall:
    """The misses of a fit, and a sentence on each that is large enough to warn of.

    The scaled `frequencies` (d,) of the errors turn one of the field into one of a derivative.
    """

    misses: tuple[Miss, ...]
    frequencies: Array
    complaints: tuple[str, ...]

    def __add__(self, later: Shortfall | None) -> Shortfall:
        if later is None:
            return self
        misses, complaints = self.misses + later.misses, self.complaints + later.complaints
        return Shortfall(misses, np.maximum(self.frequencies, later.frequencies), complaints)

    def variance(self, probe: Probe) -> Array:
        points, operator = probe.points, probe.operator
        variance = np.zeros((len(points), operator.rows))
        for miss in self.misses:
            squares, frequencies = miss.squares(points), self.frequencies
            if miss.corners is not None and len(miss.corners.powers):
                squares /= miss.corners.weights(points) ** 2
                frequencies = (1 + frequencies) / miss.corners.distances(points).min(
                    axis=1, keepdims=True
                )
            variance += squares[:, None] * operator.row_sizes(frequencies) ** 2
        return variance.T.ravel()
