"""Points on the unit circle, several times faster than by NumPy's complex exponential."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array

# The entries of the table. Two terms of Taylor's series then reach rounding between them.
_STEPS = 1 << 14
STEP = 2 * np.pi / _STEPS
_CIRCLE = np.exp(1j * STEP * np.arange(_STEPS))


def phasors(steps: Array) -> Array:
    """exp(i·STEP·steps), by a table and a short series. It overwrites `steps`."""
    nearest = np.rint(steps)
    steps -= nearest
    places = nearest.astype(np.int64)
    places &= _STEPS - 1
    square = np.multiply(steps, steps, out=nearest)
    values = np.empty(steps.shape, dtype=complex)
    np.subtract(1, (STEP**2 / 2) * square, out=values.real)
    square *= -(STEP**3) / 6
    square += STEP
    np.multiply(steps, square, out=values.imag)
    values *= _CIRCLE.take(places, mode="clip")
    return values
