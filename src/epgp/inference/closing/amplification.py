"""From residual to error: solving for a residual shows how much the problem amplifies it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import Probe, superpose
from epgp.inference.closing.measuring import Gauge
from epgp.inference.low_rank import LowRank
from epgp.model.model import Model

_DRAWS = 12


def broadened(model: Model, factor: float) -> Model:
    """With every prior deviation multiplied."""
    return replace(model, terms=tuple(term.weighted(factor**2) for term in model.terms))


def residual_levels(fit: LowRank, rows: Array) -> Array:
    """Of the whitened `rows`, the root mean square residual of each one's group; 0 for the rest.

    It includes the rounding of the features' sum, which no evaluation of the residual can resolve.
    """
    design, weights = fit.design, fit.weights
    squares = (design.values - design.matrix @ weights) ** 2
    squares += np.finfo(float).eps ** 2 * np.einsum("nf,nf,f->n", *[design.matrix] * 2, weights**2)
    means = np.bincount(design.group, squares) / np.maximum(np.bincount(design.group), 1)
    return np.asarray(rows * np.sqrt(means[design.group]) / fit.model.noise.factors[design.group])


def response(fit: LowRank, levels: Array, gauge: Gauge, points: Array) -> Array:
    """(unknowns, n): the root mean square change of the scaled field at some points, if the
    whitened rows change by independent errors whose deviations are the `levels`."""
    errors = levels[:, None] * np.random.default_rng(0).standard_normal((len(levels), _DRAWS))
    weights = fit.model.scales[:, None] * fit.ridge.explain(errors, 2)[0]
    changes = superpose(fit.model.basis, weights, Probe(points, gauge.system.identity))
    return np.asarray(np.sqrt(np.mean(changes**2, axis=1)).reshape(-1, len(points)))
