"""Newton's method for the complex number s at which a combination of images meets two walls.

The residual is the conditions' smallest singular value, a cone c·|s − s₀| round its zero s₀.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from epgp.arrays import Array
from epgp.precision import HALF_DIGITS, ROUNDOFF, TINY
from epgp.solutions.walls.images import MEETS

_NEWTON_STEPS = 14
_DIFFERENCES = HALF_DIGITS * np.array([1, -1, 1j, -1j])

# A number for each of the points (n, d); and those points after a change (n,) of s.
Measure = Callable[[Array], Array]
Shift = Callable[[Array, Array], Array]


def newton_step(z: Array, misses: Array, missing: Measure, shifted: Shift) -> Array:
    """The change of s to the tip of the cone, from points z that have these `misses`."""
    count = len(_DIFFERENCES)
    near = shifted(np.tile(z, (count, 1)), np.repeat(_DIFFERENCES, len(z)))
    around = missing(near).reshape(count, -1) ** 2
    slope = (_DIFFERENCES @ around) / (2 * abs(_DIFFERENCES[0]) ** 2)
    return np.asarray(-2 * misses**2 * slope / (np.abs(slope) ** 2 + TINY))


def polished(
    z: Array,
    missing: Measure,
    shifted: Shift,
    dual: Array,
    spacing: float,
    steps: int = _NEWTON_STEPS,
) -> Array:
    """The points that Newton's method takes z to; NaN where it reaches no zero. The number s is
    z·dual, and its zeros lie about `spacing` apart."""
    z, misses = z.copy(), missing(z)
    lengths = np.where(np.isfinite(z).all(axis=1), 1.0, 0.0)
    for _ in range(steps):
        sizes = 1 + np.abs(z @ dual)
        # Where the walls are met, a step that fails has come to rounding.
        is_moving = lengths > np.where(misses < MEETS, 0.5, 0.05)
        is_open = misses > np.minimum(ROUNDOFF * sizes, MEETS)
        if not len(moving := np.flatnonzero(is_open & is_moving)):
            break
        step = lengths[moving] * newton_step(z[moving], misses[moving], missing, shifted)
        step /= np.maximum(np.abs(step) / (spacing + 0.2 * sizes[moving]), 1)
        trial = shifted(z[moving], step)
        found = missing(trial)
        better = found < misses[moving]
        lengths[moving] *= np.where(found < 0.5 * misses[moving], 1, 0.3)
        z[moving[better]], misses[moving[better]] = trial[better], found[better]
    return np.where(misses[:, None] < MEETS, z, np.nan)
