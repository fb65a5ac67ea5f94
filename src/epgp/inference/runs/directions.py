"""The principal directions that many runs teach, beside the stationary prior.

Along each direction that the sensors determine, the covariance becomes α times the prior's plus
1 − α times the runs' own. Cross-validation chooses α, which is least where the signal is strongest.
All other weights keep their prior, so the doubt between the sensors is not lost.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy
from scipy.linalg import eigh

from epgp.arrays import Array
from epgp.compute.blas import gram, product
from epgp.compute.ridge import CovarianceRoot
from epgp.precision import NEGLIGIBLE, ROUNDING, TINY
from epgp.settings import MANY_STEPS, TIED_NATS
from epgp.solvers.loadings import Loadings
from epgp.solvers.runs.fit import BatchFit

# The runs that a learned covariance needs, and the folds of its cross-validation.
FEWEST_RUNS, _FOLDS = 24, 8
# Runs that are compared in the test for directions, and the excess of their products that it needs.
_TESTED, _EXCESS = 200, 1.5
# Where the search for α starts: its logarithm in the best determined direction, and its power.
_STARTS, _LEAST_SHARE = (
    ((-0.3, 0.0), (-3.0, 0.0), (-3.0, 0.5), (-9.0, 0.5), (-15.0, 1.0)),
    NEGLIGIBLE,
)


def _is_promising(fit: BatchFit) -> bool:
    """Whether different runs are more alike than independent draws from the prior would be."""
    weights = fit.weights[:, :_TESTED]
    weights = weights - weights.mean(axis=1, keepdims=True)
    products, size = weights.T @ weights, (fit.leverages**2).sum() / fit.leverages.sum() ** 2
    lengths = np.sqrt(np.diagonal(products)) + TINY
    cosines = (products / lengths / lengths[:, None])[np.triu_indices(len(lengths), 1)]
    return bool(np.mean(cosines**2) > _EXCESS * (size + 1 / len(lengths) ** 2)) or size > 0.05


def _principal(scores: Array, noise: Array) -> Array:
    """A root of the covariance of scores (directions, runs), less that of their errors, which have
    the variances `noise`. Negative eigenvalues are dropped."""
    span = np.linalg.svd(scores / np.sqrt(1 + noise)[:, None], full_matrices=False)[0]
    span = np.linalg.qr(span * np.sqrt(1 + noise)[:, None])[0]
    inside = span.T @ scores
    variances, turn = np.linalg.eigh(inside @ inside.T / scores.shape[1] - (span.T * noise) @ span)
    return np.asarray((span @ turn)[:, variances > 0] * np.sqrt(variances[variances > 0]))


def _held_out_loss(columns: Array, tested: Array, variances: Array) -> float:
    """The loss of the `tested` scores under the covariance diag(variances) + columns·columnsᵀ, by
    Woodbury's identity."""
    sizes = np.sqrt(variances)[:, None]
    columns, values = columns / sizes, tested / sizes
    factor = np.linalg.cholesky(np.eye(columns.shape[1]) + columns.T @ columns)
    squares = np.sum(values**2) - np.sum(np.linalg.solve(factor, columns.T @ values) ** 2)
    return float(squares / 2 + tested.shape[1] * np.log(np.append(sizes, factor.diagonal())).sum())


def _cross_validated(scores: Array, gains: Array) -> Array | None:
    """The shrinkage α for each direction: a power of its signal-to-noise ratio, between a floor and
    1. None unless the held-out runs gain a nat each on average."""
    count = scores.shape[1]
    folds = [np.arange(count) % _FOLDS == n for n in range(_FOLDS if count < _TESTED else 3)]
    known = [_principal(scores[:, ~own], 1 / gains) for own in folds]
    ratios = np.log(gains[-1] / gains)

    def shares(point: Array) -> Array:
        return np.asarray(
            np.exp(np.minimum(point[0] + np.abs(point[1]) * ratios, 0)) + _LEAST_SHARE
        )

    def loss(point: Array) -> float:
        own, rest = shares(point), np.sqrt(np.maximum(1 - shares(point), 0))[:, None]
        parts = zip(known, folds, strict=True)
        total = sum(_held_out_loss(rest * c, scores[:, f], own + 1 / gains) for c, f in parts)
        return float(total / np.sum(folds))

    start = min((np.array(own) for own in _STARTS), key=loss)
    simplex = start + np.array([[0, 0], [-1.5, 0], [0, 0.2]])
    found = scipy.optimize.minimize(
        loss,
        start,
        method="Nelder-Mead",
        options={
            "initial_simplex": simplex,
            "maxfev": MANY_STEPS,
            "fatol": TIED_NATS,
            "xatol": 0.3,
        },
    )
    return shares(found.x) if loss(np.zeros(2)) - found.fun > 1 else None


def principal_loadings(fit: BatchFit) -> Loadings | None:
    """The principal loadings of the standardised weights; None if the runs teach nothing."""
    solver = fit.solver
    if not _is_promising(fit):
        return None
    whole, is_given = solver.ridge.design, solver.is_given
    values = solver.errors.whiten(fit.values.copy())
    # The conditions take their directions away first.
    given, free = solver.given, CovarianceRoot(whole[is_given])
    matrix, values = whole[~is_given], values[~is_given]
    if is_given.any():
        met = given.with_values(solver.errors.whiten(fit.values[:, 0].copy())[is_given]).solution[0]
        matrix, values = free.times(matrix.T).T, values - (matrix @ met)[:, None]
    is_wide = len(matrix) < matrix.shape[1]
    gains, turn = eigh(gram(matrix.T if is_wide else matrix), lower=False)
    if not (kept := gains > max(1.0, ROUNDING * gains[-1])).any():
        return None
    gains, turn = gains[kept], np.ascontiguousarray(turn[:, kept])
    turn = product(matrix.T, turn) / np.sqrt(gains) if is_wide else turn
    scores = product(turn.T, product(matrix.T, values)) / gains[:, None]
    if (shares := _cross_validated(scores, gains)) is None:
        return None
    rest, is_learned = np.sqrt(np.maximum(1 - shares, 0))[:, None], shares < 1
    columns = (rest * _principal(scores, 1 / gains))[is_learned]
    variances, axes = eigh(np.diag(shares[is_learned]) + columns @ columns.T)
    variances, axes = np.maximum(variances, _LEAST_SHARE), product(turn[:, is_learned], axes)
    axes = free.transposed_times(axes) if is_given.any() else axes
    return replace(Loadings.none(len(axes)), axes=axes, stretches=np.sqrt(variances))
