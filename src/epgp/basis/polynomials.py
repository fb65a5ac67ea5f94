"""Matrices of polynomials in floating point, evaluated at many frequencies at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import add
from typing import Any

import numpy as np
import sympy

from epgp.arrays import Array

# With fewer powers than this, one call of `**` is faster than repeated multiplication.
_FEW_POWERS = 500


def exponents_up_to(degree: int, axes: Sequence[int], dimension: int) -> Array:
    """All monomials of at most `degree` in the variables `axes`, lowest first: (M, dimension)."""
    rows = [
        np.bincount(np.array(choice, dtype=int), minlength=dimension)
        for total in range(degree + 1)
        for choice in itertools.combinations_with_replacement(axes, total)
    ]
    return np.array(rows)


def monomials(points: Array, exponents: Array) -> Array:
    """The monomials (M, d) at the points (..., d): shape (..., M)."""
    if points.size * len(exponents) < _FEW_POWERS:
        return np.asarray((points[..., None, :] ** exponents).prod(axis=-1))
    values = np.ones((len(exponents), *points.shape[:-1]), dtype=points.dtype)
    for axis, column in enumerate(exponents.T.tolist()):
        powers: list[Any] = [1, points[..., axis]]
        for term, order in enumerate(column):
            while len(powers) <= order:
                powers.append(powers[-1] * powers[1])
            if order:
                values[term] *= powers[order]
    return values.transpose(*range(1, values.ndim), 0)


@dataclass(frozen=True, eq=False)
class PolynomialMatrix:
    """P(z) = Σ coefficients[i]·z^exponents[i]; read as P(∂), it is a differential operator."""

    exponents: Array  # (terms, d)
    coefficients: Array  # (terms, rows, columns)

    @staticmethod
    def constant(matrix: Array, dimension: int) -> PolynomialMatrix:
        return PolynomialMatrix(np.zeros((1, dimension), dtype=int), matrix[None])

    @staticmethod
    def stack(parts: Sequence[PolynomialMatrix], axis: int = 0) -> PolynomialMatrix:
        """The matrices one below the other, or along axis 1 side by side."""
        terms = [list(map(tuple, part.exponents.tolist())) for part in parts]
        places = {powers: place for place, powers in enumerate(sorted(set().union(*terms)))}
        blocks = []
        for part, own in zip(parts, terms, strict=True):
            blocks.append(np.zeros((len(places), part.rows, part.columns), part.coefficients.dtype))
            np.add.at(blocks[-1], [places[powers] for powers in own], part.coefficients)
        exponents = np.array(list(places), int).reshape(-1, parts[0].exponents.shape[1])
        return PolynomialMatrix(exponents, np.concatenate(blocks, axis=1 + axis))

    @property
    def rows(self) -> int:
        return int(self.coefficients.shape[1])

    @property
    def columns(self) -> int:
        return int(self.coefficients.shape[2])

    def __call__(self, z: Array) -> Array:
        """Values at z (..., d): shape (..., rows, columns)."""
        flat = self.coefficients.reshape(len(self.exponents), self.rows * self.columns)
        values = monomials(z, self.exponents) @ flat
        return np.asarray(values.reshape(*z.shape[:-1], self.rows, self.columns))

    def row_sizes(self, z: Array) -> Array:
        """The size that each row has near z when nothing cancels: (..., rows)."""
        sizes = monomials(np.abs(z) + 1.0, self.exponents) @ self._term_sizes
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def _term_sizes(self) -> Array:
        return np.asarray(np.abs(self.coefficients).sum(-1))

    def derivative(self, orders: Array) -> PolynomialMatrix:
        kept = (self.exponents >= orders).all(axis=1)
        factor = np.ones(len(self.exponents))
        for axis in np.flatnonzero(orders):
            for step in range(orders[axis]):
                factor *= self.exponents[:, axis] - step
        coefficients = self.coefficients * factor[:, None, None]
        return PolynomialMatrix(self.exponents[kept] - orders, coefficients[kept])

    @cached_property
    def gradient(self) -> list[PolynomialMatrix]:
        """The derivative in each variable."""
        return list(map(self.derivative, np.eye(self.exponents.shape[1], dtype=int)))

    def along(self, direction: Array) -> PolynomialMatrix:
        """The derivative in a direction."""
        parts = [(self.gradient[int(axis)], direction[axis]) for axis in np.flatnonzero(direction)]
        exponents = np.concatenate([part.exponents for part, _ in parts])
        return PolynomialMatrix(exponents, np.concatenate([k * p.coefficients for p, k in parts]))

    def expanded(self, origin: Array, directions: Array) -> tuple[Array, Array]:
        """η ↦ P(origin + η·directions), for origins (..., d) and directions (k, d), by Taylor's
        formula: its monomials (M, k), and their coefficients (..., M, rows, columns)."""
        found, values = {(0,) * len(directions): self}, []
        for powers in (waiting := list(found)):
            values.append(found[powers](origin) / math.prod(map(math.factorial, powers)))
            for axis, direction in enumerate(directions if found[powers].exponents.any() else ()):
                raised = (*powers[:axis], powers[axis] + 1, *powers[axis + 1 :])
                if (
                    raised not in found
                    and (slope := found[powers].along(direction)).coefficients.any()
                ):
                    found[raised] = slope
                    waiting.append(raised)
        kept = [place for place, value in enumerate(values) if value.any()] or [0]
        return np.array(waiting)[kept], np.stack([values[place] for place in kept], axis=-3)

    def stretched(self, factors: Array) -> PolynomialMatrix:
        """The matrix z ↦ P(factors·z)."""
        scale = monomials(factors, self.exponents)
        return PolynomialMatrix(self.exponents, self.coefficients * scale[:, None, None])

    def with_coefficients(self, coefficients: Array) -> PolynomialMatrix:
        return PolynomialMatrix(self.exponents, coefficients)

    def macaulay(self, z: Array, exponents: Array) -> Array:
        """The matrix by which P(∂) acts on the polynomial B in B(x)·exp(z·x).

        B is written in the monomials `exponents`, which must contain their own divisors.
        The shape is (..., M·rows, M·columns).
        """
        count = len(exponents)
        if count == 1:
            return self(z)
        matrix = np.zeros((*z.shape[:-1], count, self.rows, count, self.columns), dtype=z.dtype)
        for orders, places in zip(exponents, _leibniz(tuple(map(tuple, exponents))), strict=True):
            if (self.exponents >= orders).all(axis=1).any():
                value = self.derivative(orders)(z)
                for low, high, binomial in places:
                    matrix[..., low, :, high, :] = binomial * value
        return matrix.reshape(*z.shape[:-1], count * self.rows, count * self.columns)


@lru_cache(maxsize=64)
def _leibniz(exponents: tuple[tuple[int, ...], ...]) -> list[list[tuple[int, int, int]]]:
    """Leibniz's rule as a table. For each order of derivative, its entries are the index of the
    resulting monomial, the index of the differentiated one, and the binomial factor."""
    places = {powers: place for place, powers in enumerate(exponents)}
    return [
        [
            (low, places[raised], math.prod(map(math.comb, raised, orders)))
            for low, powers in enumerate(exponents)
            if (raised := tuple(map(add, powers, orders))) in places
        ]
        for orders in exponents
    ]


def from_sympy(
    matrix: sympy.ImmutableMatrix,
    symbols: tuple[sympy.Symbol, ...],
    parameters: tuple[sympy.Symbol, ...],
    values: Array,
) -> PolynomialMatrix:
    """A matrix that is polynomial in `symbols`, with numbers put in for the `parameters`."""
    exponents, numerators, denominator = _terms(matrix, symbols, parameters)
    flat = numerators(values)[0] / denominator(values)[0, 0]
    return PolynomialMatrix(exponents, flat.reshape(len(exponents), *matrix.shape))


@lru_cache(maxsize=1024)
def _terms(
    matrix: sympy.ImmutableMatrix,
    symbols: tuple[sympy.Symbol, ...],
    parameters: tuple[sympy.Symbol, ...],
) -> tuple[Array, PolynomialMatrix, PolynomialMatrix]:
    """The monomials in `symbols`, and their coefficients as fractions in the parameters."""
    entries, common = list(matrix), sympy.Integer(1)
    if parameters:
        common = sympy.lcm_list([sympy.denom(sympy.together(entry)) for entry in entries] + [1])
        if common != 1:
            entries = [sympy.cancel(entry * common) for entry in entries]
    polynomials = [sympy.Poly(e, *symbols, *parameters).terms() for e in [*entries, common]]
    split = len(symbols)
    inner = sorted({powers[:split] for terms in polynomials for powers, _ in terms})
    outer = sorted({powers[split:] for terms in polynomials for powers, _ in terms})
    kind = complex if matrix.has(sympy.I) else float
    table = np.zeros((len(outer), len(inner), len(polynomials)), dtype=kind)
    for entry, terms in enumerate(polynomials):
        for powers, coefficient in terms:
            table[outer.index(powers[split:]), inner.index(powers[:split]), entry] = kind(
                coefficient
            )
    outer_exponents = np.array(outer, dtype=int).reshape(len(outer), len(parameters))
    return (
        np.array(inner),
        PolynomialMatrix(outer_exponents, table[:, :, :-1].reshape(len(outer), 1, -1)),
        PolynomialMatrix(outer_exponents, table[:, :1, -1:]),
    )
