"""Tones: spectra that are sharp in time, and broad in direction."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import split_weights
from epgp.basis.exponentials import combinations, exponential_blocks
from epgp.model.terms import Grouped, Hyperprior, fixed_term
from epgp.precision import TINY
from epgp.solutions.waves import OUTER, Waves

# The starting log-variance of evanescent waves, relative to the others, and the hyperprior's
# deviation, which limits the preference for one direction.
_FADING, _FAVOUR = -3.0, 4.0


def tone(waves: Waves, frequency: complex, variance: float, price: float) -> Grouped:
    """The waves of one frequency, which is complex if they are damped.

    The log-variance of a wave in the direction n is level + fading + favour·n: von Mises's law.
    """
    basis, rows = [], []
    for chart, (z,), kinds in waves.points(np.array([frequency])):
        exists = np.isfinite(z).all(axis=1)
        basis.append(waves.space.solutions(chart, z[exists]))
        ways = np.delete(z[exists].imag, waves.axis, axis=1)
        ways /= np.linalg.norm(ways, axis=1, keepdims=True) + TINY
        own = np.column_stack([np.ones(len(ways)), kinds[exists] == OUTER, ways])
        rows.append(np.repeat(own, basis[-1].width, axis=0))
    membership = np.vstack(rows)
    theta = np.pad([np.log(2 * variance / len(membership)), _FADING], (0, ways.shape[1]))
    return Grouped(
        kind="tones",
        basis=tuple(basis),
        theta=theta,
        hyperprior=Hyperprior.around(theta, _FAVOUR),
        price=price,
        membership=membership,
    )


def tone_jacobian(waves: Waves, term: Grouped, weights: Array) -> Grouped:
    """The derivative in its frequency of a tone with these weights. As a term, it carries the
    uncertainty of that frequency."""
    space, blocks = waves.space, []
    parts = zip(
        waves.charts,
        exponential_blocks(term.basis),
        split_weights(term.basis, weights),
        strict=True,
    )
    for chart, block, own in parts:
        every = space.derivatives(chart, block, block.complex_weights(own[:, None]))
        in_time = every.coefficients[..., [chart.free.index(waves.axis)]]
        blocks.append(replace(every, coefficients=in_time, paired=False))
    total = combinations(blocks, np.ones((sum(block.size for block in blocks), 1)))
    jacobian = fixed_term("jacobian", [replace(total, paired=True)], 0.0)
    return replace(jacobian, is_approximate=False)
