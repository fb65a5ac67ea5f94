"""Keys for rows of numbers, which are the same in every process and every version."""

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
