"""The array type, and small operations on arrays."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

# Most routines take real and complex arrays alike; docstrings give the shapes.
Array: TypeAlias = NDArray[Any]


def at_most(rows: Array, count: int) -> Array:
    """Up to `count` of the rows, at even steps."""
    return rows[:: 1 + len(rows) // count]


def from_parts(parts: Array) -> Array:
    """Values from their real parts and any imaginary ones, which follow along the first axis."""
    values: Array = parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]
    return values
