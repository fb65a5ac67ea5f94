"""Spectral elements on a line: piecewise polynomials, with a mesh of its own for each node."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import legendre

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.decays import LEAST_EXPONENT, MOST_EXPONENT
from epgp.basis.piecewise import differentiation
from epgp.basis.polynomials import PolynomialMatrix
from epgp.precision import NEGLIGIBLE


@dataclass(frozen=True, eq=False, kw_only=True)
class Elements(Block):
    """A Legendre series in the variable `axis` on each piece between a node's `edges`, times
    exp(z·(t + 1)) in the other variable. The images are the pieces, and `exponents` the degrees.

    All nodes span one interval. Those with fewer pieces have further ones past its end, unused.
    """

    axis: int
    edges: Array  # (n, G + 1)

    @staticmethod
    def of(axis: int, nodes: Array, ends: Array, series: Array) -> Elements:
        """Elements from pieces in order: their `nodes`, their `ends` (pieces, 2), and their
        `series` (pieces, degrees, unknowns, functions). They are constant in the other variable."""
        counts = np.bincount(nodes)
        places = np.arange(len(nodes)) - (np.cumsum(counts) - counts)[nodes]
        edges = ends.max() + np.arange(counts.max() + 1.0) - counts[:, None]
        padded = np.zeros((len(counts), counts.max(), *series.shape[1:]), dtype=complex)
        edges[nodes, places], edges[nodes, places + 1], padded[nodes, places] = *ends.T, series
        degrees = np.outer(np.arange(series.shape[1]), np.arange(2) == axis)
        frequencies = np.zeros((*padded.shape[:2], 2), dtype=complex)
        return Elements(frequencies, padded, degrees, axis=axis, edges=edges)

    @property
    def _ends(self) -> tuple[float, float]:
        return self.edges[0, 0], self.edges[:, -1].min()

    def take(self, nodes: Array | slice) -> Elements:
        return replace(super().take(nodes), edges=self.edges[nodes])

    def covers(self, points: Array) -> bool:
        (low, high), places = self._ends, points[:, self.axis]
        early = points[:, 1 - self.axis].min(initial=-1) + 1
        is_inside = ((places > low - NEGLIGIBLE) & (places < high + NEGLIGIBLE)).all()
        return bool(is_inside and (early * self.frequencies.real).max() < MOST_EXPONENT)

    def apply(self, operator: PolynomialMatrix) -> Elements:
        nodes, pieces, size, _, functions = self.coefficients.shape
        total = np.zeros((nodes, pieces, size, operator.rows, functions), dtype=complex)
        for orders, matrix in zip(operator.exponents, operator.coefficients, strict=True):
            order, rates = orders[self.axis], self.frequencies[..., 1 - self.axis]
            factors = rates ** orders[1 - self.axis] / np.diff(self.edges) ** order
            if factors.any() and matrix.any():
                mixed = np.einsum("qu,ngmur->mngqr", matrix, self.coefficients)
                mixed = np.tensordot(differentiation(size, order), mixed, 1) if order else mixed
                total += np.moveaxis(mixed, 0, 2) * factors[..., None, None, None]
        return replace(self, coefficients=total)

    def at(self, points: Array) -> Array:
        """(points, nodes, unknowns, functions), complex."""
        places, nodes = np.clip(points[:, self.axis, None], *self._ends), np.arange(self.nodes)
        pieces = np.sum(places[..., None] > self.edges[:, 1:-1], axis=2)
        shares = (places - self.edges[nodes, pieces]) / np.diff(self.edges)[nodes, pieces]
        powers = legendre.legvander(2 * shares - 1, len(self.exponents) - 1)
        found = np.einsum("pnm,pnmur->pnur", powers, self.coefficients[nodes, pieces])
        if (rates := self.frequencies[:, 0, 1 - self.axis]).any():
            exponents = np.outer(points[:, 1 - self.axis] + 1, rates)
            np.clip(exponents.real, LEAST_EXPONENT, -LEAST_EXPONENT, out=exponents.real)
            found *= np.exp(exponents)[..., None, None]
        return np.asarray(found)
