"""Piecewise polynomials in one variable, which hold the paths of ODEs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.polynomials import PolynomialMatrix
from epgp.precision import NEGLIGIBLE


@cache
def differentiation(size: int, order: int) -> Array:
    """The matrix of a derivative, on Legendre series of that `size` in a position from 0 to 1."""
    lower = legendre.legder(np.eye(size), order, scl=2)
    return np.pad(lower, ((0, size - len(lower)), (0, 0)))


def located(edges: Array, points: Array) -> tuple[Array, Array]:
    """The piece of each point, and its position within that piece from 0 to 1."""
    pieces = np.clip(np.searchsorted(edges, points, "right") - 1, 0, len(edges) - 2)
    return pieces, np.clip((points - edges[pieces]) / np.diff(edges)[pieces], 0, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Piecewise(Block):
    """A Legendre series on each piece between the `edges`. It has one node, whose images are the
    pieces, and the `exponents` are the degrees. It has no meaning past its first and last edge."""

    edges: Array

    @staticmethod
    def of(edges: Array, series: Array) -> Piecewise:
        """`series` is (pieces, degrees, unknowns, functions). Pieces without width are dropped."""
        series, edges = series[np.diff(edges) > 0], np.unique(edges)
        degrees = np.arange(series.shape[1])[:, None]
        return Piecewise(np.zeros((1, len(series), 1)), series[None], degrees, False, edges=edges)

    def covers(self, points: Array) -> bool:
        return bool(
            ((points > self.edges[0] - NEGLIGIBLE) & (points < self.edges[-1] + NEGLIGIBLE)).all()
        )

    def apply(self, operator: PolynomialMatrix) -> Piecewise:
        series, widths = self.coefficients[0], np.diff(self.edges)[:, None, None, None]
        pieces, size, _, functions = series.shape
        total = np.zeros((pieces, size, operator.rows, functions))
        for order, matrix in zip(operator.exponents[:, 0], operator.coefficients, strict=True):
            mixed = (matrix @ series).reshape(pieces, size, -1)
            total += (differentiation(size, order) @ mixed).reshape(total.shape) / widths**order
        return replace(self, coefficients=total[None])

    def combined(self, weights: Array) -> Piecewise:
        return replace(self, coefficients=self.coefficients @ weights)

    def at(self, points: Array) -> Array:
        """(n, unknowns, functions), at points (n, 1)."""
        pieces, positions = located(self.edges, points[:, 0])
        powers = legendre.legvander(2 * positions - 1, len(self.exponents) - 1)
        return np.asarray(np.einsum("nm,nmur->nur", powers, self.coefficients[0, pieces]))
