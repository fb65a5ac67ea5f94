"""Products and substitutions of polynomial matrices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix


def collected(exponents: Array, coefficients: Array) -> PolynomialMatrix:
    """The sum of these terms, with each monomial once. Zero keeps a constant term."""
    sums: dict[tuple[int, ...], Array] = {}
    for powers, term in zip(map(tuple, exponents.tolist()), coefficients, strict=True):
        sums[powers] = sums[powers] + term if powers in sums else term
    kept = {powers: term for powers, term in sums.items() if term.any()}
    if not kept:
        return PolynomialMatrix.constant(np.zeros(coefficients.shape[1:]), exponents.shape[1])
    return PolynomialMatrix(np.array(list(kept)), np.array(list(kept.values())))


def multiplied(left: PolynomialMatrix, right: PolynomialMatrix) -> PolynomialMatrix:
    """The matrix product."""
    exponents = left.exponents[:, None] + right.exponents
    terms = left.coefficients[:, None] @ right.coefficients
    return collected(np.concatenate(exponents), np.concatenate(terms))


def times(matrix: PolynomialMatrix, scalar: PolynomialMatrix) -> PolynomialMatrix:
    """The matrix times a single polynomial."""
    spread = scalar.with_coefficients(scalar.coefficients * np.eye(matrix.columns))
    return multiplied(matrix, spread)


def formal_adjoint(matrix: PolynomialMatrix) -> PolynomialMatrix:
    """P(−s)ᵀ, which for imaginary s is the conjugate transpose."""
    signs = (-1.0) ** matrix.exponents.sum(axis=1)
    return matrix.with_coefficients(matrix.coefficients.swapaxes(1, 2) * signs[:, None, None])


def scalar_polynomial(constant: float, linear: Array, squares: Array) -> PolynomialMatrix:
    """constant + Σ linear[j]·s_j + Σ squares[j]·s_j²."""
    steps = np.eye(len(linear), dtype=int)
    coefficients = np.concatenate([[constant], linear, squares])
    return collected(np.vstack([0 * steps[0], steps, 2 * steps]), coefficients[:, None, None])


def substituted(matrix: PolynomialMatrix, images: Sequence[PolynomialMatrix]) -> PolynomialMatrix:
    """The matrix with the polynomial `images[j]` in the place of its variable j."""
    terms = []
    for powers, coefficient in zip(matrix.exponents, matrix.coefficients, strict=True):
        term = PolynomialMatrix.constant(coefficient, images[0].exponents.shape[1])
        for axis in np.repeat(np.arange(len(powers)), powers).tolist():
            term = times(term, images[axis])
        terms.append(term)
    return collected(
        np.concatenate([term.exponents for term in terms]),
        np.concatenate([term.coefficients for term in terms]),
    )
