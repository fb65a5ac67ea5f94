"""The checks that every stored array passes."""

from __future__ import annotations

from epgp.arrays import Array
from epgp.storage import schema

# No fit stores a higher order, and a damaged file could ask for any amount of work.
MOST_DERIVATIVES = 40


def shaped(array: Array | None, *shape: int) -> Array:
    """The array, which must have this shape; −1 stands for any length."""
    if array is None or not all(n in (-1, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError("its parts do not fit together")
    return array


def read_monomials(powers: Array, dimension: int) -> Array:
    if (powers > schema.MAX_DEGREE).any():
        raise ValueError("a polynomial has an impossible degree")
    return shaped(powers, -1, dimension)
