"""The eigenvalues between two parallel walls, from a discretisation that cannot skip one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from epgp.arrays import Array
from epgp.precision import CANCELLED, NEGLIGIBLE, NUMERICAL_ZERO, TINY

# Chebyshev coefficients for each unknown. They resolve the lowest 15 or so modes.
_TERMS = 40
# Residuals: below the first a mode must be found, and below the second it is looked for.
RESOLVED, SUGGESTED = 1e-8, 1e-1

# A matrix as a function of (k, μ), which broadcast. It is a polynomial in both.
Symbol = Callable[[Array, Array], Array]


def _taylor(symbol: Symbol, degree: int) -> Array:
    """The coefficients [i, j] of kⁱ·μʲ, with rows of unit size, from values on the unit circle."""
    circle = np.exp(2j * np.pi * np.arange(degree + 1) / (degree + 1))
    terms = np.fft.fft2(symbol(circle[:, None], circle[None]), axes=(0, 1))
    terms /= np.abs(terms).max(axis=(0, 1, 3), keepdims=True) + TINY
    return np.where(np.abs(terms) > CANCELLED, terms, 0)


def eigenvalues(
    equations: Symbol, ends: Sequence[Symbol], degree: int, unit: float, terms: int = _TERMS
) -> tuple[Array, Array] | None:
    """The μ at which equations(d/dξ / unit, μ)·f = 0 has a solution on −1 < ξ < 1, and their
    relative residuals. `ends` give the conditions at ξ = 1 and at ξ = −1.

    The residual keeps all its coefficients, so the pencil P(μ) is tall and a small residual shows
    that a mode is resolved. P(μ)·v = 0 is multiplied by P(0)⁺ and linearised in 1/μ. The result is
    None if the conditions are too few to single out any μ.
    """
    inner, *outer = (_taylor(symbol, degree) for symbol in (equations, *ends))
    order = int(np.flatnonzero(inner.any(axis=(1, 2, 3)))[-1])
    # Integrals of Chebyshev polynomials keep the highest derivative well conditioned.
    integrals = chebyshev.chebint(np.eye(terms - order), order, scl=unit)
    basis = np.hstack([np.eye(terms, order), integrals])
    step = np.vstack([chebyshev.chebder(np.eye(terms), scl=1 / unit), np.zeros(terms)])
    derivatives = np.array([np.linalg.matrix_power(step, i) @ basis for i in range(degree + 1)])
    readers = [np.eye(terms), *chebyshev.chebvander([[1.0], [-1.0]], terms - 1)]
    blocks = [
        np.einsum("ijru,iab->jraub", own, reader @ derivatives, optimize=True)
        for own, reader in zip((inner, *outer), readers, strict=True)
    ]
    size = inner.shape[-1] * terms
    pencil = np.concatenate([block.reshape(degree + 1, -1, size) for block in blocks], axis=1)
    pencil = pencil[: np.flatnonzero(pencil.any(axis=(1, 2)))[-1] + 1]
    pencil /= np.linalg.norm(pencil[0], axis=0) + TINY
    solved, _, rank, _ = np.linalg.lstsq(
        pencil[0], np.hstack(list(pencil[1:])), rcond=NUMERICAL_ZERO
    )
    if rank < size:
        return None
    companion = np.vstack([-solved, np.eye(solved.shape[1] - size, solved.shape[1])])
    inverses, vectors = np.linalg.eig(companion)
    finite = np.abs(inverses) > NEGLIGIBLE
    values = 1 / inverses[finite]
    parts = pencil @ vectors[:size, finite] * values ** np.arange(len(pencil))[:, None, None]
    sizes = np.linalg.norm(parts, axis=1).sum(axis=0)
    return values, np.linalg.norm(parts.sum(axis=0), axis=0) / sizes
