"""Evenly spread points."""

import numpy as np

from epgp.arrays import Array


def lattice(count: int, dimension: int, shift: Array | float = 0.5) -> Array:
    """Low-discrepancy points of the unit cube: even in the first axis, Kronecker in the others.

    The samples of saved kernels are made of these points, so they must never change.
    """
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / max(dimension, 2))
    index = np.arange(count)[:, None]
    shifts = np.broadcast_to(shift, dimension)
    others = (shifts[1:] + index * ratio ** -np.arange(1, dimension)) % 1
    return np.hstack([(index + shifts[0]) / count, others])


def scaled_lattice(count: int, dimension: int) -> Array:
    """The lattice of the scaled box, [−1, 1] on each axis."""
    return np.asarray(2 * lattice(count, dimension) - 1)


def box_lattice(count: int, box: Array) -> Array:
    """The lattice of a box (2, d)."""
    return np.asarray(box[0] + lattice(count, box.shape[1]) * (box[1] - box[0]))


def kronecker(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """A randomly shifted Kronecker sequence in the unit cube. Consecutive points spread evenly."""
    return np.asarray(lattice(count, dimension + 1, np.append(0, rng.random(dimension)))[:, 1:])
