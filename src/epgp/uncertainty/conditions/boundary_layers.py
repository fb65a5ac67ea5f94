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

# Terms below this share of the least error change nothing.
_NEGLIGIBLE, _ENTRIES = 1e-2, 1 << 20


def _envelope(poles: Poles, node: int, points: Array) -> Array:
    """exp(−Re κ·d), with d as the poles of one node tell it: their distance less their depth."""
    distances = cdist(points @ poles.metric.T, poles.centres[node] @ poles.metric.T)
    inward = (distances - poles.depths[node]) * (-1 if poles.is_regular else 1)
    # Between two poles, a wall is farther from both than their depth.
    return np.asarray(np.exp(np.minimum(1 - (poles.rates[node].real * inward).min(axis=1), 0)))


def _errors(block: Response, points: Array) -> Array:
    """(points, rows)"""
    poles, filters, time = block.steady, block.filters, block.time
    assert block.misses is not None and isinstance(poles, Poles)
    rates, located = filters.rates, block.located(points[:, time])
    frequencies = 1 + np.outer(
        np.abs(poles.rates[:-1]).max(1), np.linalg.norm(poles.metric, axis=0)
    )
    frequencies[:, time] = 1
    terms = monomials(frequencies, block.exponents)[..., None] * np.abs(block.coefficients).sum(
        (0, 1, 4)
    )
    sizes, found = (
        np.abs(block.weights / rates) * block.misses,
        np.zeros((len(points), terms.shape[2])),
    )
    least = _NEGLIGIBLE * np.median(sizes[:3])
    tail = rates / (rates + np.sqrt(np.abs(rates).min() * np.abs(rates).max())) ** 2
    for order in set(block.exponents[:, time].tolist()):
        slopes = np.outer(tail, filters.signal.at(*located, order + 1))
        courses = np.vstack([filters.at(*located, order + 1, own) for own in filters.chunks])
        shares = sizes[:, None] * np.abs(courses + slopes)
        rows = terms[:, block.exponents[:, time] == order].sum(axis=1)
        for node in np.flatnonzero(shares.max(axis=1, initial=0) > least).tolist():
            own = shares[node] > least
            found[own] += np.outer(
                shares[node, own] * _envelope(poles, node, points[own]), rows[node]
            )
    return found


def layer_variance(known: Basis, probe: Probe) -> Array:
    """At a probe's readings, for the responses among some blocks."""
    variance = np.zeros((len(probe.points), probe.operator.rows))
    for block in known:
        inner = block.inner if isinstance(block, Confined) else block
        if not isinstance(inner, Response) or inner.misses is None:
            continue
        applied, own = block.apply(probe.operator), np.arange(len(probe.points))
        if isinstance(applied, Confined):
            own, applied = np.flatnonzero(applied.support.shares(probe.points)), applied.inner
        assert isinstance(applied, Response)
        for tile in tiles(len(own), max(applied.steady.frequencies.shape[:2]), _ENTRIES):
            variance[own[tile]] += _errors(applied, probe.points[own[tile]]) ** 2
    return variance.T.ravel()
