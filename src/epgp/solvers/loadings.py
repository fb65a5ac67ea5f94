"""Correlated weights, as a low-rank change of independent ones."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.compute.blas import product


@dataclass(frozen=True, eq=False)
class Loadings:
    """The matrix L = [I + axes·diag(stretches − 1)·axesᵀ, extra]. The weights L·w, for a standard
    normal w, are stretched along some orthonormal `axes`, and have `extra` parts beside."""

    axes: Array
    stretches: Array
    extra: Array

    @staticmethod
    def none(size: int) -> Loadings:
        return Loadings(np.zeros((size, 0)), np.zeros(0), np.zeros((size, 0)))

    @property
    def width(self) -> int:
        return sum(self.extra.shape)

    def padded(self, size: int) -> Loadings:
        """The loadings for that many weights, of which the further ones are independent."""
        more = (0, size - len(self.axes)), (0, 0)
        return replace(self, axes=np.pad(self.axes, more), extra=np.pad(self.extra, more))

    def _stretched(self, columns: Array) -> Array:
        changes = product(self.axes.T, columns).T * (self.stretches - 1)
        return np.asarray(columns + product(self.axes, changes.T))

    def times(self, normal: Array) -> Array:
        """L·normal."""
        own, more = np.split(normal, [len(self.axes)])
        return np.asarray(self._stretched(own) + product(self.extra, more))

    def after(self, design: Array) -> Array:
        """design·L."""
        return np.hstack([self._stretched(design.T).T, product(design, self.extra)])
