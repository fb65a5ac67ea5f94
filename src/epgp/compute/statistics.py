"""Robust deviations, and Student's factor for a deviation that is estimated from few draws."""

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from epgp.arrays import Array
from epgp.settings import Z95

# The median of |x|, for a standard normal x.
MEDIAN_SIZE = float(ndtri(0.75))


def robust_deviation(values: Array, axis: int | None = None) -> Array:
    """The standard deviation of Gaussian values round zero, from their median size."""
    return np.asarray(np.median(np.abs(values), axis=axis) / MEDIAN_SIZE)


def student_factor(freedom: Array | float) -> Array:
    """How much wider a 95% interval is if its variance has so many degrees of `freedom`."""
    return np.asarray(stdtrit(np.asarray(freedom, dtype=float), float(ndtr(Z95))) / Z95)
