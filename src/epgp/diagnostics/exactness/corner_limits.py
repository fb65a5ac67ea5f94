"""A limit on the uncertainty of derivatives at a corner itself.

Residuals are weighted down near a corner, so the deviation of a gradient grows like 1/distance. But
the error at the corner is at most that at some distance, plus the change of the gradient in
between. The deviation is therefore capped at the distance where it equals that change. For a
regular field this is far from the corner, and for a singular one very near.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe
from epgp.diagnostics.exactness.measuring import MeanField
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.region.grading import Corner, Grading

# The distances from a corner at which the field is read.
_STEPS = 48


def _limit(mean: MeanField, shortfall: Shortfall, corner: Corner, floor: float) -> float:
    """The least distance from a corner at which the gradient has changed by more than its
    deviation. It is at most the `floor`, within which the residuals' weights fall no further."""
    system = mean.system
    distances = np.geomspace(corner.finest, max(floor * corner.size, corner.finest), _STEPS)
    points = system.frame.normalised(corner.position - np.outer(distances, corner.bisector))
    rows = np.eye(system.dimension * system.unknowns).reshape(-1, system.dimension, system.unknowns)
    probe = Probe(
        points, PolynomialMatrix(np.eye(system.dimension, dtype=int), rows.swapaxes(0, 1))
    )
    gradients, variances = (own(probe).reshape(-1, _STEPS) for own in (mean.at, shortfall.variance))
    is_met = ((gradients - gradients[:, :1]) ** 2 > variances).any(axis=0)
    return float(distances[np.append(is_met[:-1], True).argmax()])


def limited(mean: MeanField, grading: Grading, misses: list[Miss]) -> list[Miss]:
    """The misses with the singular points of their `corners` moved out of the region by those
    distances."""
    frame, given = mean.system.frame, grading.singularities
    shortfall = Shortfall(tuple(misses), mean.frequencies, ())
    points: Array = given.points.copy()
    for corner in grading.corners:
        place = (points == corner.position).all(axis=1).argmax()
        points[place] += _limit(mean, shortfall, corner, given.floors[place]) * corner.bisector
    moved = replace(given, points=points).scaled(frame.centre, frame.scale)
    return [replace(miss, corners=moved) for miss in misses]
