"""Detail that a field has and its fit lacks, as a variance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import Probe


@dataclass(frozen=True, eq=False)
class Detail:
    """The variance of unresolved field.

    In scaled unknowns, it is at x the largest size²·exp(−|fading·(x − point)|²) of the entries. An
    entry with a positive gain adds at most that many times the posterior's variance.

    The scaled `frequencies` (d,) give the variance of a derivative. `columns` has the size, in the
    user's units, of the part of each column's errors that is such detail all over the region.
    """

    points: Array  # (n, d)
    fading: Array  # (n, d), one over its reach along each axis
    sizes: Array  # (n,)
    gains: Array  # (n,)
    frequencies: Array
    columns: tuple[tuple[str, float], ...] = ()

    @staticmethod
    def joined(parts: Sequence[Detail]) -> Detail:
        columns = sorted((own for part in parts for own in part.columns), key=lambda own: own[1])
        return Detail(
            np.vstack([part.points for part in parts]),
            np.vstack([part.fading for part in parts]),
            np.hstack([part.sizes for part in parts]),
            np.hstack([part.gains for part in parts]),
            max(parts, key=lambda part: part.sizes.max()).frequencies,
            tuple(sorted(dict(columns).items())),
        )

    @property
    def spots(self) -> Array:
        """The indices of the local entries that come from residuals, the largest first."""
        order = np.argsort(-self.sizes)
        return np.asarray(order[self.fading[order].any(axis=1) & (self.gains[order] == 0)])

    def variance(self, probe: Probe, posterior: Array) -> Array:
        """Its variance (rows, points) at a probe, given the `posterior` variance there."""
        units, squares = probe.operator.row_sizes(self.frequencies)[:, None] ** 2, 0 * posterior
        entries = zip(self.points, self.fading, self.sizes, self.gains, strict=True)
        for point, fading, size, gain in entries:
            fall = np.square((probe.points - point) * fading).sum(axis=1) if fading.any() else 0
            most = np.minimum(size**2 * units, gain * posterior) if gain else size**2 * units
            np.maximum(squares, most * np.exp(-fall), out=squares)
        return squares
