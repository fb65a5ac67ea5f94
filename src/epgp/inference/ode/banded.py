"""The least change of a path under linear constraints, by one banded factorisation."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.path import Path


@lru_cache(maxsize=8)
def _band_places(size: int) -> tuple[Array, Array]:
    rows, columns = np.indices((size, size))
    return columns, 2 * size + rows - columns


class LeastChange:
    """Minimises ½·xᵀHx − gᵀx over the changes x of a path's numbers, in units of their `scales`,
    such that C·x = c on each piece and the gaps between the pieces change as is wanted.

    The blocks of the `hessians` H and the `constraints` C are those of the pieces. The optimality
    conditions are then banded, and pivoting keeps them stable however the solutions grow.
    """

    def __init__(self, path: Path, scales: Array, hessians: Array, constraints: Array) -> None:
        (count, numbers), is_state = scales.shape, path.scheme.is_state
        ends = path.pieces.end_slopes[:-1] * scales[:-1, None]
        self._gap_sizes = np.linalg.norm(ends, axis=2) + scales[1:, is_state]
        self._ends = first, second = numbers, numbers + constraints.shape[1]
        self._size = size = second + ends.shape[1]
        blocks = np.zeros((count, size, size))
        blocks[:, first:second, :first] = constraints
        blocks[:-1, second:, :first] = ends / self._gap_sizes[..., None]
        blocks += blocks.swapaxes(1, 2)
        blocks[:, :first, :first] = hessians
        blocks[-1, second:, second:] = np.eye(size - second)
        band = np.zeros((count, size, 3 * size + 1))
        band[:, *_band_places(size)] = blocks
        gaps, states = np.arange(second, size), np.flatnonzero(is_state)
        links, offsets = -scales[1:, is_state] / self._gap_sizes, size + states - gaps
        band[:-1, gaps, 2 * size + offsets] = band[1:, states, 2 * size - offsets] = links
        flat = band.reshape(count * size, -1).T
        self._factor, self._pivots, failed = lapack.dgbtrf(flat, size, size, overwrite_ab=True)
        if failed or not np.isfinite(blocks).all():
            raise Unsolved

    def __call__(self, descents: Array | float, wanted: Array, gaps: Array | float) -> Array:
        """(pieces, numbers, r), for r sets of g, of c, and of changes of the gaps."""
        (first, second), size = self._ends, self._size
        right = np.zeros((len(wanted), size, wanted.shape[2]))
        right[:, :first], right[:, first:second] = descents, wanted
        right[:-1, second:] = gaps / self._gap_sizes[..., None]
        flat = right.reshape(len(wanted) * size, -1)
        found = lapack.dgbtrs(self._factor, size, size, flat, self._pivots)[0]
        return np.asarray(found.reshape(right.shape)[:, :first])
