"""Condensation: the linearised equations of each piece, solved for its highest derivatives."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.pieces import Pieces


def condensed(pieces: Pieces, *slopes: Array) -> Array:
    """(K, numbers, states + r + 1): the changes of the numbers that keep the equations.

    They are those for a unit change of each state at the piece's start, for each of r causes whose
    `slopes` (K, nodes·equations, r) are given, and last the one that cancels the residuals.
    """
    is_state, jacobian = pieces.scheme.is_state, pieces.jacobian
    right = np.dstack([jacobian[:, :, is_state], *slopes, pieces.residuals])
    found = np.zeros((len(right), len(is_state), right.shape[2]))
    found[:, is_state] = np.eye(int(is_state.sum()), right.shape[2])
    try:
        found[:, ~is_state] = -np.linalg.solve(jacobian[:, :, ~is_state], right)
    except np.linalg.LinAlgError:
        raise Unsolved from None
    return found


def accumulated(maps: Array) -> Array:
    """(K, ..., n): the states x₁, x₂, … of xₖ₊₁ = Aₖxₖ + cₖ from x₀ = 0, for `maps` [Aₖ | cₖ].
    The maps are composed by doubling, as in a parallel prefix sum."""
    maps, reach = maps.copy(), 1
    while reach < len(maps):
        composed = maps[reach:, ..., :-1] @ maps[:-reach]
        composed[..., -1] += maps[reach:, ..., -1]
        maps[reach:], reach = composed, 2 * reach
    return maps[..., -1]
