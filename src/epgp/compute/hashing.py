"""Keys for rows of numbers, which are the same in every process and every version; and sums
that are rounded, so that the order of their terms changes nothing."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array


def mixed(keys: Array, numbers: Array) -> Array:
    """SplitMix64's finaliser, applied to the keys plus the numbers' bits."""
    keys = keys + (numbers + 0.0).view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(keys ^ (keys >> np.uint64(31)))


def row_keys(table: Array) -> Array:
    keys = np.ones(len(table), dtype=np.uint64)
    for column in table.T:
        keys = mixed(keys, column)
    return keys


def rounded(sums: Array, accuracy: float) -> Array:
    """The sums with each row rounded, so that the norm of its errors is that share of its largest
    entry. The order of a sum's terms changes its last bits, and an iteration would amplify
    those."""
    accuracy /= np.sqrt(max(sums.shape[-1], 1))
    steps = np.ldexp(1.0, np.frexp(accuracy * np.abs(sums).max(-1, initial=0, keepdims=True))[1])
    return np.asarray(np.round(sums / steps) * steps, dtype=sums.dtype)
