"""Exponentials on a line that fall away from a wall, an interface or a point source."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.polynomials import PolynomialMatrix
from epgp.precision import NEGLIGIBLE

# In e-folds: a decay that is cut off before its products turn subnormal, and a growth past the box
# beyond which a solution is not trusted.
LEAST_EXPONENT, MOST_EXPONENT = -200.0, 6.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Decays(Block):
    """The functions Σ B·exp(z·(x − anchor)) of one variable, the `axis`.

    Each image holds on one side of its anchor. On the other, one that `is_cut` is zero, as half the
    field of a point source is, and any other keeps its value at the anchor.
    """

    axis: int
    anchors: Array  # (G,)
    sides: Array  # (G,), each 1 or −1
    is_cut: Array  # (G,)

    def covers(self, points: Array) -> bool:
        """Whether no point outside the box lies behind a wall, or so far downstream that the terms
        grow and cancel."""
        gaps = points[np.abs(points[:, self.axis]) > 1 + NEGLIGIBLE, self.axis, None] - self.anchors
        is_ahead = gaps * self.sides >= 0
        growth = (self.frequencies[..., self.axis].real * self.sides).max(axis=0) * np.abs(gaps)
        return bool(np.where(is_ahead, growth < MOST_EXPONENT, self.is_cut).all())

    def apply(self, operator: PolynomialMatrix) -> Decays:
        return replace(
            self, coefficients=operator(self.frequencies)[:, :, None] @ self.coefficients
        )

    def terms(self, points: Array) -> Array:
        """(points, nodes, images, 1): each exponential."""
        depths = (points[:, self.axis, None] - self.anchors) * self.sides
        exponents = (np.maximum(depths, 0) * self.sides)[:, None] * self.frequencies[..., self.axis]
        np.maximum(exponents.real, LEAST_EXPONENT, out=exponents.real)
        shares = np.where(self.is_cut, np.heaviside(depths, 0.5), 1)
        return np.asarray(np.exp(exponents) * shares[:, None])[..., None]
