"""Dense poles that are switched on in time: the inverse Laplace transform of their response to
exp(rate·τ).

The contour is s = μ·(1 + sin(iu − π/4)), with the trapezoidal rule in u (Weideman and Trefethen,
Math. Comp. 2007). Its nodes spread geometrically, so one sum serves every time in the box.
"""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.precision import NEGLIGIBLE

# The trapezoidal rule on the hyperbola: its step, its end, its vertex over the span, and its angle.
_STEP, _REACH, _VERTEX, _ANGLE = 0.2, 19.2, 2.0, np.pi / 4


def inverse_transform(rates: Array, span: float) -> tuple[Array, Array]:
    """Frequencies s (n,) and weights c (n, courses), for times up to `span`. The courses are the
    real part of each exp(rate·τ) from τ = 0 on, and then its imaginary part if it has one.

    Re Σ c·H(s)·exp(sτ) is the response to a course, for any transfer function H that is analytic
    off the negative axis.
    """
    vertex, u = _VERTEX / span, np.arange(_STEP / 2, _REACH, _STEP)
    nodes = vertex * (1 + np.sin(1j * u - _ANGLE))[:, None]
    widths = _STEP / np.pi * vertex * np.cos(1j * u - _ANGLE)[:, None]
    pairs = [(rate, size) for rate in rates for size in (1, 1j)[: 1 + bool(rate.imag)]]
    poles, sizes = np.array(pairs, dtype=complex).T
    weights = widths * (sizes / (nodes - poles) + sizes.conj() / (nodes - poles.conj())) / 2
    # A pole off the negative axis adds the share of its residue that the rule misses.
    outer = (
        rates[(np.abs(rates) * span >= NEGLIGIBLE) & ((rates.imag != 0) | (rates.real > 0))] + 0j
    )
    places = -1j * (np.arcsin(outer / vertex - 1) + _ANGLE)
    shares = 1 / (1 + np.exp(-2j * np.pi * places / _STEP))
    residues = (outer[:, None] == poles) * shares[:, None] * sizes
    return np.append(nodes, outer), np.vstack([weights, residues])
