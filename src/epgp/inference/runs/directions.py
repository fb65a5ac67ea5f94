"""The principal directions that many runs teach, beside the stationary prior.

Among the weights that the sensors determine, the covariance becomes α times the prior's plus 1 − α
times the runs' own, with α chosen by cross-validation. All other weights keep their prior, so the
doubt between the sensors is not lost.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from epgp.arrays import Array
from epgp.compute.blas import gram, product
from epgp.compute.ridge import CovarianceRoot
from epgp.solvers.loadings import Loadings
from epgp.solvers.runs.fit import BatchFit

_FEWEST_RUNS, _FOLDS = 24, 8
# Runs that are compared in the test for directions, and the excess of their products that it needs.
_TESTED, _EXCESS = 200, 1.5
# A direction is kept if it has this many times the variance that the shrunk prior gives it.
_WORTH = 0.1
_SHARES = np.logspace(-8, 0, 33)


def _is_promising(fit: BatchFit) -> bool:
    """Whether different runs are more alike than independent draws from the prior would be."""
    weights = fit.weights[:, :_TESTED]
    weights = weights - weights.mean(axis=1, keepdims=True)
    products, size = weights.T @ weights, (fit.leverages**2).sum() / fit.leverages.sum() ** 2
    lengths = np.sqrt(np.diagonal(products)) + 1e-300
    cosines = (products / lengths / lengths[:, None])[np.triu_indices(len(lengths), 1)]
    return bool(np.mean(cosines**2) > _EXCESS * (size + 1 / len(lengths) ** 2)) or size > 0.05


def _principal(scores: Array, noise: Array) -> tuple[Array, Array]:
    """Of scores (directions, runs) with errors of these variances: the axes and the variances of
    what they have beyond the errors."""
    span = np.linalg.svd(scores / np.sqrt(1 + noise)[:, None], full_matrices=False)[0]
    span = np.linalg.qr(span * np.sqrt(1 + noise)[:, None])[0]
    inside = span.T @ scores
    variances, turn = np.linalg.eigh(inside @ inside.T / scores.shape[1] - (span.T * noise) @ span)
    return (span @ turn)[:, variances > 0], variances[variances > 0]


def _held_out_losses(known: Array, tested: Array, noise: Array) -> Array:
    """For each of the `_SHARES`, by Woodbury's identity."""
    axes, variances = _principal(known, noise)
    losses = []
    for share in _SHARES:
        sizes = np.sqrt(share + noise)[:, None]
        columns, values = axes * np.sqrt((1 - share) * variances) / sizes, tested / sizes
        factor = np.linalg.cholesky(np.eye(len(variances)) + columns.T @ columns)
        squares = np.sum(values**2) - np.sum(np.linalg.solve(factor, columns.T @ values) ** 2)
        volume = np.log(sizes).sum() + np.log(factor.diagonal()).sum()
        losses.append(squares / 2 + tested.shape[1] * volume)
    return np.array(losses)


def principal_loadings(fit: BatchFit, levels_gain: float) -> Loadings | None:
    """Loadings on the standardised weights; None unless held-out runs gain more from them than
    the `levels_gain`, in nats for each run."""
    solver, count = fit.solver, len(fit.columns)
    if count < _FEWEST_RUNS or not _is_promising(fit):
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
    if not (kept := gains > max(1.0, 1e-13 * gains[-1])).any():
        return None
    gains, turn = gains[kept], np.ascontiguousarray(turn[:, kept])
    turn = product(matrix.T, turn) / np.sqrt(gains) if is_wide else turn
    scores, folds = (
        product(turn.T, product(matrix.T, values)) / gains[:, None],
        np.arange(count) % _FOLDS,
    )
    used = range(_FOLDS if count < 4 * _TESTED else 2)
    each = [_held_out_losses(scores[:, folds != n], scores[:, folds == n], 1 / gains) for n in used]
    losses, tested = np.sum(each, axis=0), np.isin(folds, used).sum()
    if (losses[-1] - losses.min()) / tested < 1 + levels_gain:
        return None
    share, (axes, variances) = _SHARES[losses.argmin()], _principal(scores, 1 / gains)
    is_kept = variances > _WORTH * share
    axes, variances = axes[:, is_kept], variances[is_kept]
    # The other directions that the sensors determine complete the axes, and only shrink.
    axes = product(turn, np.linalg.qr(axes, mode="complete")[0])
    variances = share + (1 - share) * np.pad(variances, (0, len(gains) - len(variances)))
    axes = free.transposed_times(axes) if is_given.any() else axes
    return replace(Loadings.none(len(axes)), axes=axes, stretches=np.sqrt(variances))
