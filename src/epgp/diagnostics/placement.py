"""Where to measure next: greedy placement of sensors by the reduction of posterior variance."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import Probe
from epgp.precision import NEGLIGIBLE
from epgp.solvers.fields import Field

# The covariance of so many candidates is formed. Of more, a shortlist is taken.
_MAX_READINGS = 3000


def best_sensors(
    field: Field, candidates: Probe, noise: Array, targets: Probe, weights: Array, count: int
) -> Array:
    """The candidates that, one after another, most reduce the weighted variance at the targets.

    A sensor takes all readings of its point, with the deviations `noise`.
    """
    kinds, total = len(noise), candidates.size // len(noise)
    shortlist, room = np.arange(total), max(_MAX_READINGS // kinds, 2 * count)
    if total > room:
        # Half are the least known places, and half are spread over the rest.
        doubt = (field.variance(candidates).reshape(kinds, total) / noise[:, None] ** 2).sum(axis=0)
        order = np.argsort(-doubt)
        others = np.random.default_rng(0).permutation(order[room // 2 :])[: room - room // 2]
        shortlist = np.append(order[: room // 2], others)
    # With `mixing`, the points are repeated for each kind of reading.
    repeats, size = total * np.arange(len(candidates.points) // total), len(shortlist)
    candidates = candidates.take(np.add.outer(repeats, shortlist).ravel())
    own = field.covariance(candidates, candidates)
    cross = field.covariance(candidates, targets) * np.repeat(weights, len(targets.points))
    # Rounding in the updates acts as a little more noise.
    variances = np.repeat(noise**2, size) + NEGLIGIBLE * np.diagonal(own).max()
    chosen: list[int] = []
    for _ in range(count):
        gains = np.einsum("ct,ct->c", cross, cross) / (np.maximum(np.diagonal(own), 0) + variances)
        gains = gains.reshape(kinds, size).sum(axis=0)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        for reading in chosen[-1] + size * np.arange(kinds):
            gain = own[:, reading] / (max(own[reading, reading], 0) + variances[reading])
            cross -= np.outer(gain, cross[reading])
            own -= np.outer(gain, own[reading])
    return np.asarray(shortlist[chosen])
