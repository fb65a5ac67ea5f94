"""The error of a response whose steady solutions only nearly meet the walls.

An error ε_k at the rate s_k enters with the weight |w_k·y_k′(t)/s_k|, which dies out after each
step of the signal, and fades like exp(−Re κ_k·d) with the distance d from the walls. So the fast
rates that poles cannot resolve count only right after a jump, and right beside a wall.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.basis.confined import Confined
from epgp.basis.poles import Poles
from epgp.basis.polynomials import monomials
from epgp.basis.responses import Response
from epgp.compute.features import Probe, tiles
from epgp.precision import CANCELLED
from epgp.settings import TILE_ENTRIES
from epgp.solutions.poles.sites import SMALLEST_WEIGHT

# Terms below this share of the least error change nothing.
_NEGLIGIBLE = 1e-2


def _envelope(poles: Poles, node: int, points: Array) -> tuple[Array, Array]:
    """The decay exp(−Re κ·d) of an error, where the distance d from the wall is that from one
    node's poles less their depth. Also the error's wavenumber, which is κ, or more beside the poles
    at a corner."""
    distances = cdist(points @ poles.metric.T, poles.centres[node] @ poles.metric.T)
    inward = (distances - poles.depths[node]) * (-1 if poles.is_regular else 1)
    # Between two poles, a wall is farther from both than their depth.
    sizes = np.exp(np.minimum(1 - (poles.rates[node].real * inward).min(axis=1), 0))
    decay = 1 + np.abs(poles.rates[node]).max()
    # Only the poles at corners have first derivatives and no others. Residuals count for less
    # there.
    is_cluster = poles.exponents.sum(axis=1).max() == 1 and len(poles.metric) > 1
    closeness = is_cluster / (decay * distances.min(axis=1) + CANCELLED)
    return sizes * np.minimum(1 + closeness, 1 / SMALLEST_WEIGHT), decay * (1 + closeness)


def _errors(block: Response, points: Array) -> Array:
    """(points, rows): the error of a response, summed over its rates."""
    poles, filters, time = block.steady, block.filters, block.time
    assert block.misses is not None and isinstance(poles, Poles)
    rates, located = filters.rates, block.located(points[:, time])
    terms = np.abs(block.coefficients).sum(axis=(0, 1, 4))
    units, found = np.linalg.norm(poles.metric, axis=0), np.zeros((len(points), terms.shape[1]))
    sizes = np.abs(block.weights / rates) * block.misses
    least = _NEGLIGIBLE * np.median(sizes[:3])
    tail = rates / (rates + np.sqrt(np.abs(rates).min() * np.abs(rates).max())) ** 2
    for order in set(block.exponents[:, time].tolist()):
        slopes = np.outer(tail, filters.signal.at(*located, order + 1))
        courses = np.vstack([filters.at(*located, order + 1, own) for own in filters.chunks])
        shares, kept = sizes[:, None] * np.abs(courses + slopes), block.exponents[:, time] == order
        for node in np.flatnonzero(shares.max(axis=1, initial=0) > least).tolist():
            own = shares[node] > least
            envelope, wavenumbers = _envelope(poles, node, points[own])
            rows = monomials(1 + np.outer(wavenumbers, units), block.exponents[kept]) @ terms[kept]
            found[own] += (shares[node, own] * envelope)[:, None] * rows
    return found


def layer_variance(known: Basis, probe: Probe) -> Array:
    """The variance at a probe's readings, for the responses among some blocks."""
    variance = np.zeros((len(probe.points), probe.operator.rows))
    for block in known:
        inner = block.inner if isinstance(block, Confined) else block
        if not isinstance(inner, Response) or inner.misses is None:
            continue
        applied, own = block.apply(probe.operator), np.arange(len(probe.points))
        if isinstance(applied, Confined):
            own, applied = np.flatnonzero(applied.support.shares(probe.points)), applied.inner
        assert isinstance(applied, Response)
        for tile in tiles(len(own), max(applied.steady.frequencies.shape[:2]), TILE_ENTRIES):
            variance[own[tile]] += _errors(applied, probe.points[own[tile]]) ** 2
    return variance.T.ravel()
