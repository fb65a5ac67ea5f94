"""A linear Gaussian state-space model, solved as a whole: Kalman's smoother by a banded matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csc_array

from epgp.arrays import Array
from epgp.inference.ode.dynamics import Unsolved

# The fewest paths in which a posterior with inner variables is stored.
_FEWEST_FUNCTIONS = 32


@dataclass(frozen=True, eq=False)
class StateSpace:
    """States zₖ = Aₖ·zₖ₋₁ + Gₖ·(b, 1) + Bₖ·εₖ, and rows 0 = Cᵢ·z[kᵢ] + Dᵢ·(b, 1) + eᵢ.

    The ε are standard normal, and the errors e have the deviation 1. The first state has no earlier
    one, and its own factor `first` in place of B. The results are given the *border* b, which holds
    what all times share.
    """

    transitions: Array  # A (K, n, n)
    drives: Array  # G (K, n, border + 1)
    shocks: Array  # B (K, n, m)
    first: Array  # (n, n)
    places: Array  # k
    readers: Array  # C (rows, n)
    offsets: Array  # D (rows, border + 1)

    @cached_property
    def _summed(self) -> csc_array:
        """Adds up the rows of each state."""
        count = len(self.places)
        entries = np.ones(count), self.places, np.arange(count + 1)
        return csc_array(entries, (len(self.transitions), count))

    def _products(self, columns: Array) -> Array:
        """(K, n, columns): Σ Cᵢᵀ·columnsᵢ over the rows of each state."""
        each = self.readers[:, :, None] * columns[:, None]
        flat = each.reshape(len(each), each.shape[1] * each.shape[2])
        return np.asarray(self._summed @ flat).reshape(-1, *each.shape[1:])

    @cached_property
    def _hessians(self) -> Array:
        return self._products(self.readers)

    @cached_property
    def _factor(self) -> tuple[Array, Array]:
        """The banded LU factors of the optimality conditions. Each state comes after the
        multipliers of its equation."""
        count, size, _ = self.transitions.shape
        reach, (rows, columns) = 2 * size - 1, np.indices((size, size))
        band, diagonals = np.zeros((count, 2 * size, 3 * reach + 1)), 2 * reach + rows - columns
        band[:, columns, diagonals] = -self.shocks @ self.shocks.swapaxes(1, 2)
        band[0, columns, diagonals] = -self.first @ self.first.T
        band[:, size + columns, diagonals] = self._hessians
        band[:, :size, 2 * reach + size] = band[:, size:, 2 * reach - size] = 1
        band[:-1, size + columns, diagonals + size] = -self.transitions[1:]
        band[1:, columns, diagonals - size] = -self.transitions[1:].swapaxes(1, 2)
        flat = band.reshape(2 * size * count, -1).T
        factor, pivots, failed = lapack.dgbtrf(flat, reach, reach, overwrite_ab=True)
        if failed or not np.isfinite(factor[2 * reach]).all():
            raise Unsolved
        return factor, pivots

    def given(self, drives: Array, offsets: Array) -> StateSpace:
        """The model with another border, and the same factorisation."""
        other = replace(self, drives=drives, offsets=offsets)
        vars(other).update(_factor=self._factor, _summed=self._summed)
        return other

    @property
    def log_determinant(self) -> float:
        """The log-determinant of the covariance of the rows."""
        factor = self._factor[0]
        return float(np.log(np.abs(factor[2 * (len(factor) // 3)])).sum())

    @cached_property
    def _solution(self) -> list[Array]:
        right = np.concatenate([self.drives, -self._products(self.offsets)], axis=1)
        (factor, pivots), reach = self._factor, right.shape[1] - 1
        found = lapack.dgbtrs(factor, reach, reach, right.reshape(-1, right.shape[2]), pivots)[0]
        return np.split(found.reshape(right.shape), 2, axis=1)

    @property
    def means(self) -> Array:
        """(K, n, border + 1): the posterior mean of the states is this times (b, 1)."""
        return self._solution[1]

    @cached_property
    def residuals(self) -> Array:
        """(rows and shocks, border + 1): the posterior means of all e and ε, in the same way. Their
        squares add up to those of the innovations."""
        multipliers, width = self._solution[0], self.offsets.shape[1]
        errors = (self.readers[:, None] @ self.means[self.places])[:, 0] + self.offsets
        shocks = (self.shocks[1:].swapaxes(1, 2) @ multipliers[1:]).reshape(-1, width)
        return np.vstack([errors, self.first.T @ multipliers[0], shocks])

    def _posterior_chain(self) -> tuple[Array, Array, Array]:
        """The `transitions`, `shocks` and `first` of the posterior, which is a Markov chain too.
        They come from a square-root information filter that runs back in time."""
        count, size, inner = self.shocks.shape
        values, turns = np.linalg.eigh(self._hessians)
        roots = np.sqrt(np.maximum(values, 0))[..., None] * turns.swapaxes(1, 2)
        maps, heads = (
            np.dstack([self.shocks, self.transitions]),
            np.zeros((count, inner, inner + size)),
        )
        stack, root = np.eye(inner + 2 * size, inner + size), roots[-1]
        stack[inner:], upper = 0, np.triu(np.ones((size, size)))
        for place in range(count - 1, 0, -1):
            stack[inner:-size], stack[-size:, inner:] = root @ maps[place], roots[place - 1]
            factor = lapack.dgeqrf(stack)[0]
            heads[place], root = factor[:inner], factor[inner:-size, inner:] * upper
        heads[0, :, :inner] = np.eye(inner)
        shocks = self.shocks @ np.linalg.inv(np.triu(heads[..., :inner]))
        start = np.linalg.qr(np.vstack([np.eye(size), root @ self.first]), "r")
        return (
            self.transitions - shocks @ heads[..., inner:],
            shocks,
            self.first @ np.linalg.inv(start),
        )

    def scatter(self) -> Array:
        """(K, n, r): paths of the posterior less its mean, whose products add up to its covariance
        at each time.

        They are like draws, but each shock is made exactly uncorrelated with the state that it
        meets. Between distant times they have the error of r draws.
        """
        (transitions, shocks, first), (count, size, inner) = (
            self._posterior_chain(),
            self.shocks.shape,
        )
        width = max(_FEWEST_FUNCTIONS, 2 * (size + inner)) if inner else size
        found, rng = np.zeros((count, size, width)), np.random.default_rng(0)
        found[0, :, :size] = first
        for place, draws in enumerate(rng.standard_normal((count - 1, inner, width)), 1):
            if shocks[place].any():
                factor, reflectors = lapack.dgeqrf(np.vstack([found[place - 1], draws]).T)[:2]
                signs = np.where(factor.diagonal()[size:, None] < 0, -1, 1)
                draws = signs * lapack.dorgqr(factor, reflectors)[0].T[size:]
            found[place] = transitions[place] @ found[place - 1] + shocks[place] @ draws
        return found
