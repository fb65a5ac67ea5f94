"""Ridge regression: the linear model y = T·w + e, with standard normal weights w and errors e.

The work is done in the smaller of the two spaces, weights or data, by Cholesky where that is
accurate and by QR where it is not.
"""

from __future__ import annotations

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.compute.blas import (
    Householder,
    add_gram,
    all_cores,
    cholesky,
    gram,
    product,
    solve_triangle,
)
from epgp.compute.features import tiles
from epgp.precision import NEGLIGIBLE, TINY
from epgp.settings import DRAWS, TILE_ENTRIES

# Rounding changes a Gram matrix of order n by about 5e-16·trace/√n. Up to this trace over √n, that
# stays below a hundredth of the identity that is added to it.
_CHOLESKY_LIMIT = 1e13
# The passes of iterative refinement after which a Cholesky solve is as accurate as it can be.
REFINED = 3
# A difference from 1 that is smaller than this is worked out again as a sum of squares.
_FEW_DIGITS = 1e-5
# A difference keeps six digits if it is this share of its terms.
_SAFE_SHARE = NEGLIGIBLE


def _suits_cholesky(trace: float, order: int) -> bool:
    return bool(trace < _CHOLESKY_LIMIT * np.sqrt(max(order, 25)))


def _cholesky_with_identity(normal: Array) -> Array | None:
    """R with RᵀR = I + normal, which is overwritten."""
    normal[np.diag_indices(len(normal))] += 1
    return cholesky(normal)


def unit_columns(size: int, rows: Array) -> Array:
    """Those columns of the identity."""
    units = np.zeros((size, len(rows)))
    units[rows, np.arange(len(rows))] = 1
    return units


def _above_identity(matrix: Array) -> Householder:
    stacked = np.zeros((sum(matrix.shape), matrix.shape[1]), order="F")
    stacked[: len(matrix)] = matrix
    np.fill_diagonal(stacked[len(matrix) :], 1.0)
    return Householder(stacked, overwrite=True)


class CovarianceRoot:
    """A matrix S with SᵀS = (I + TᵀT)⁻¹, the posterior covariance of the weights.

    Variances are then sums of squares: never negative, and free of cancellation.
    """

    def __init__(self, design: Array) -> None:
        self._rows, self._size = design.shape
        self._trace = float(np.linalg.norm(design)) ** 2
        self._factor: Array | Householder
        if 0 < len(design) < 0.4 * design.shape[1]:
            self._factor = _above_identity(design.T)
        else:
            suits = _suits_cholesky(self._trace, self._size)
            factor = _cholesky_with_identity(gram(design)) if suits else None
            self._factor = _above_identity(design).triangle if factor is None else factor

    def times(self, columns: Array) -> Array:
        """S·columns."""
        if not isinstance(self._factor, Householder):
            return solve_triangle(self._factor, columns, transposed=True)
        padded = np.zeros((len(columns) + self._rows, columns.shape[1]), order="F")
        padded[: len(columns)] = columns
        return self._factor.apply(padded, transposed=True)[self._rows :]

    @cached_property
    def _informed(self) -> Array:
        """Q, with SᵀS = I − Q·Qᵀ."""
        assert isinstance(self._factor, Householder)
        return self._factor.apply(np.eye(self._size + self._rows, self._rows))[: self._size].copy()

    def squares(self, columns: Array) -> Array:
        """The squared length of each of S·columns.

        With few rows, |u|² − |Qᵀu|² costs half as much, and is used unless it cancels.
        """

        def lengths(vectors: Array) -> Array:
            return np.asarray(np.einsum("fn,fn->n", vectors, vectors))

        if not isinstance(self._factor, Householder) or self._trace * _SAFE_SHARE > self._rows:
            return lengths(self.times(columns))
        prior = lengths(columns)
        left = prior - lengths(product(self._informed.T, columns))
        if (lost := left < _SAFE_SHARE * prior).any():
            left[lost] = lengths(self.times(columns[:, lost]))
        return np.asarray(left)

    def transposed_times(self, columns: Array) -> Array:
        """Sᵀ·columns."""
        if not isinstance(self._factor, Householder):
            return solve_triangle(self._factor, columns)
        padded = np.concatenate([np.zeros((self._rows, columns.shape[1])), columns])
        return self._factor.apply(padded)[: len(columns)]


class Doubt(NamedTuple):
    """The posterior covariance of Uᵀw for some columns U, with P that of the weights w."""

    root: Array  # of UᵀPU
    spread: Array  # P·U
    gains: Array  # its transpose takes the first rows of whitened values to the mean of Uᵀw


class Ridge:
    """The posterior of w and e, and the evidence, for a design T (n, F) and values y (n,).

    T is the `matrix` with its columns times `scales` and its rows over `deviations`. `normal` is
    TᵀT for scales of 1, if that is known.
    """

    def __init__(
        self,
        matrix: Array,
        values: Array,
        scales: Array | float = 1.0,
        deviations: Array | None = None,
        normal: Array | None = None,
    ) -> None:
        self._matrix, self._scales = matrix, np.broadcast_to(scales, matrix.shape[1])
        self._deviations = deviations
        self.shape, self.values = matrix.shape, values
        self.in_weight_space = normal is not None or matrix.shape[1] <= len(matrix)
        self._householder: Householder | None = None
        factor = self._cholesky(normal)
        if factor is None:
            self._householder = _above_identity(
                self.design if self.in_weight_space else self.design.T
            )
            factor = self._householder.triangle
        self.factor: Array = factor

    @property
    def cost(self) -> float:
        """About the operations that the factorisation took."""
        return float(min(self.shape) ** 2 * max(self.shape) * (3 if self._householder else 1))

    @property
    def design(self) -> Array:
        return self._block(slice(None), slice(None))

    def _block(self, rows: slice, columns: slice) -> Array:
        block = self._matrix[rows, columns] * self._scales[columns]
        if self._deviations is not None:
            block /= self._deviations[rows, None]
        return np.asarray(block)

    def take(self, rows: Array) -> Ridge:
        deviations = None if self._deviations is None else self._deviations[rows]
        return Ridge(self._matrix[rows], self.values[rows], self._scales, deviations)

    def with_values(self, values: Array) -> Ridge:
        """The regression for other values, with the same factorisation."""
        other = copy.copy(self)
        other.values = values
        vars(other).pop("solution", None)
        return other

    def _over_deviations(self, rows: Array) -> Array:
        return rows if self._deviations is None else (rows.T / self._deviations).T

    def times(self, weights: Array) -> Array:
        """T·weights."""
        return self._over_deviations(product(self._matrix, (weights.T * self._scales).T))

    def _transposed_times(self, errors: Array) -> Array:
        projections = product(self._matrix.T, self._over_deviations(errors))
        return np.asarray((projections.T * self._scales).T)

    def _cholesky(self, normal: Array | None) -> Array | None:
        """The Cholesky factor of I + TᵀT or of I + T·Tᵀ, unless rounding would spoil it."""
        (rows, size), every = self.shape, slice(None)
        order = size if self.in_weight_space else rows
        if normal is not None:
            total = normal * self._scales
            total *= self._scales[:, None]
            return _cholesky_with_identity(total) if _suits_cholesky(total.trace(), order) else None
        if self.in_weight_space:
            blocks = (self._block(tile, every) for tile in tiles(rows, size, TILE_ENTRIES))
        else:
            blocks = (self._block(every, tile).T for tile in tiles(size, rows, TILE_ENTRIES))
        total = np.zeros((order, order), order="F")
        for block in blocks if order else ():
            if not _suits_cholesky(total.trace() + np.linalg.norm(block) ** 2, order):
                return None
            total = add_gram(total, block)
        return _cholesky_with_identity(total)

    def _solve(self, targets: Array) -> Array:
        return solve_triangle(self.factor, solve_triangle(self.factor, targets, transposed=True))

    def explain(self, values: Array, passes: int = 1) -> tuple[Array, Array]:
        """The w and e of least |w|² + |e|² with T·w + e = values, which are the posterior means.
        More `passes` refine a Cholesky solve."""
        if self._householder is not None:
            return self._explain_by_qr(self._householder, values)
        weights, errors = np.zeros((self.shape[1], *values.shape[1:])), values
        if self.in_weight_space:
            for _ in range(passes):
                weights = weights + self._solve(self._transposed_times(errors) - weights)
                errors = values - self.times(weights)
            return weights, errors
        errors = np.zeros_like(values)
        for count in range(passes):
            step = self._solve(values - self.times(weights) - errors if count else values)
            weights, errors = weights + self._transposed_times(step), errors + step
        return weights, errors

    def _explain_by_qr(self, q: Householder, values: Array) -> tuple[Array, Array]:
        rows, size = self.shape
        padding = np.zeros((size, *values.shape[1:]))
        if self.in_weight_space:
            rotated = q.apply(np.concatenate([values, padding]), transposed=True)
            weights = solve_triangle(self.factor, rotated[:size])
            rotated[:size] = 0
            return weights, q.apply(rotated)[:rows]
        both = q.apply(np.concatenate([self.whiten(values), padding]))
        return both[:size], both[size:]

    @cached_property
    def solution(self) -> tuple[Array, Array]:
        """The posterior means of w and e."""
        largest = np.abs(np.diagonal(self.factor)).max()
        return self.explain(self.values, 1 if largest < 1e3 else 2 if largest < 1e5 else 4)

    @property
    def misfit(self) -> float:
        """yᵀC⁻¹y, where C = I + T·Tᵀ is the covariance of y."""
        weights, errors = self.solution
        return float(weights @ weights + errors @ errors)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(np.abs(np.diagonal(self.factor))).sum())

    def whiten(self, columns: Array) -> Array:
        """A matrix W, linear in the columns U, with WᵀW = UᵀC⁻¹U."""
        if not self.in_weight_space:
            return solve_triangle(self.factor, columns, transposed=True)
        if self._householder is not None:
            return np.concatenate(self.explain(columns))
        both, size = np.empty((sum(self.shape), *columns.shape[1:])), self.shape[1]
        both[:size] = self._solve(self._transposed_times(columns))
        np.subtract(columns, self.times(both[:size]), out=both[size:])
        return both

    def precision_among(self, rows: Array) -> Array:
        """The upper triangle of C⁻¹ on some rows."""
        if self.in_weight_space and self._householder is None:
            half = solve_triangle(self.factor, self.design[rows].T, transposed=True)
            return np.asarray(np.eye(len(rows)) - gram(half))
        return gram(self.whiten(unit_columns(self.shape[0], rows)))

    def doubt_root(self, columns: Array) -> Array:
        """The `root` of the `doubt` alone."""
        if self.in_weight_space:
            return solve_triangle(self.factor, columns, transposed=True)
        if self._householder is None:
            return self.doubt(columns).root
        padded = np.pad(columns, ((0, self.shape[0]), (0, 0)))
        return self._householder.apply(padded, transposed=True)[self.shape[0] :]

    def doubt(self, columns: Array) -> Doubt:
        """The posterior covariance of the combinations Uᵀw of the weights, for the columns U."""
        if self.in_weight_space:
            root = self.doubt_root(columns)
            return Doubt(root, solve_triangle(self.factor, root), columns)
        if self._householder is None:
            # Rounding enters this sum of squares only to second order, so it needs no refinement.
            gains = self.whiten(self.times(columns))
            errors = solve_triangle(self.factor, gains)
            left = columns - self._transposed_times(errors)
            return Doubt(np.vstack([left, errors]), left, gains)
        rows = self.shape[0]
        root = self._householder.apply(np.pad(columns, ((0, rows), (0, 0))), transposed=True)
        gains, root[:rows] = root[:rows].copy(), 0
        return Doubt(root, self._householder.apply(root)[: len(columns)], gains)

    def _diagonal(self, own_space: bool) -> Array:
        """diag((I + MᵀM)⁻¹) in the factored space, or diag((I + MMᵀ)⁻¹) in the other."""
        if own_space:
            with all_cores(len(self.factor) ** 3 / 3):
                inverse = lapack.dtrtri(self.factor)[0]
            return np.asarray(np.einsum("ij,ij->i", inverse, inverse))
        other = self.design.T if self.in_weight_space else self.design
        half = solve_triangle(self.factor, other, transposed=True)
        return np.asarray(1 - np.einsum("ij,ij->j", half, half))

    @cached_property
    def leverages(self) -> Array:
        """For each weight, the share of its prior variance that the data remove."""
        return np.asarray(np.clip(1 - self._diagonal(self.in_weight_space), 0, 1))

    @property
    def rough_leverages(self) -> Array:
        return self.leverages if self._estimates is None else self._estimates[0]

    @property
    def rough_precisions(self) -> Array:
        return self.precisions if self._estimates is None else self._estimates[1]

    @cached_property
    def _estimates(self) -> tuple[Array, Array] | None:
        """Monte Carlo estimates of the `leverages` and the `precisions`; None where the exact ones
        cost less.

        A prior draw of (w, e) is the posterior mean given its values, plus an error. The mean's
        share of their summed squares is the estimate, which is accurate both near 0 and near 1.
        """
        if min(self.shape) < DRAWS * 8:
            return None
        rng = np.random.default_rng(0)
        draws = [rng.choice([-1.0, 1.0], (n, DRAWS)) for n in self.shape[::-1]]
        found = self.explain(self.times(draws[0]) + draws[1])
        seen, unseen = (
            [np.einsum("ns,ns->n", own, own) for own in parts]
            for parts in (found, map(np.subtract, draws, found))
        )
        return seen[0] / (seen[0] + unseen[0]), seen[1] / (seen[1] + unseen[1]) + TINY

    @cached_property
    def precisions(self) -> Array:
        """diag(C⁻¹): for each row, the share that the model cannot fit."""
        shares = self._diagonal(not self.in_weight_space)
        if self.in_weight_space and len(lost := np.flatnonzero(shares < _FEW_DIGITS)):
            # Those were differences from 1. As sums of squares they keep their digits.
            units = unit_columns(len(shares), lost)
            shares[lost] = sum(np.sum(part**2, axis=0) for part in self.explain(units, 2))
        return np.asarray(np.clip(shares, TINY, 1))
