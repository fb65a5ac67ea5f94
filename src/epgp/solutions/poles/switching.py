"""Diffusion from a source that is switched on: the inverse Laplace transform, on a hyperbola.

The contour is s = μ·(1 + sin(iu − π/4)), with the trapezoidal rule in u (Weideman and Trefethen,
Math. Comp. 2007). Its nodes spread geometrically, so one sum serves every time in the box.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array

_STEP, _REACH, _VERTEX, _ANGLE = 0.2, 19.2, 2.0, np.pi / 4


@dataclass(frozen=True)
class Pulse:
    """The real part of size·τ^power·exp(rate·τ), from τ = 0 on."""

    rate: complex
    size: complex = 1.0
    power: int = 0


def is_enclosed(rate: complex, span: float) -> bool:
    """Whether a pole of the transform lies well inside the contour."""
    return abs(rate) * span < 1e-9 or (not rate.imag and rate.real < 0)


def inverse_transform(profiles: Sequence[Sequence[Pulse]], span: float) -> tuple[Array, Array]:
    """Frequencies s (n,) and weights c (n, profiles), for sums of pulses and times up to `span`.

    Re Σ c·H(s)·exp(sτ) is the response to a profile, for any transfer function H that is analytic
    off the negative axis.
    """
    # A multiple pole of the transform slows the rule's convergence.
    step = _STEP / (1 + 0.25 * max((p.power for own in profiles for p in own), default=0))
    vertex, u = _VERTEX / span, np.arange(step / 2, _REACH, step)
    nodes = vertex * (1 + np.sin(1j * u - _ANGLE))
    widths = step / np.pi * vertex * np.cos(1j * u - _ANGLE)
    outer = list({p.rate: None for own in profiles for p in own if not is_enclosed(p.rate, span)})
    weights = np.zeros((len(u) + len(outer), len(profiles)), dtype=complex)
    for column, pulse in ((c, pulse) for c, own in enumerate(profiles) for pulse in own):
        for size, rate in ((pulse.size, pulse.rate), np.conj((pulse.size, pulse.rate))):
            transform = size / 2 * math.factorial(pulse.power) / (nodes - rate) ** (pulse.power + 1)
            weights[: len(u), column] += widths * transform
        if pulse.rate in outer:
            # The share of a pole's residue that the rule misses, on whichever side it lies.
            place = -1j * (np.arcsin(complex(pulse.rate) / vertex - 1) + _ANGLE)
            share = 1 / (1 + np.exp(-2j * np.pi * place / step))
            weights[len(u) + outer.index(pulse.rate), column] += share * pulse.size
    return np.append(nodes, outer), weights
