"""The growth and the drift of diffusion in the plane or in space, which set its contour."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.solutions.poles.families import Family


@dataclass(frozen=True, eq=False)
class Spreading:
    """A `family` that diffuses, so that its quadric is linear in the rate s."""

    family: Family

    def growth(self) -> float:
        """The rate at which a uniform field grows, or 0 if it does not."""
        rates = np.outer([0, 1], self.family.time_direction)
        at_rest, later = self.family.quadric(rates)[:, 0, 0].real
        return max(float(at_rest / (at_rest - later)), 0.0)

    def amplification(self, rates: Array) -> float:
        """By how many e-folds a drift makes a steady solution grow across the box."""
        family = self.family
        shifts, _, decays = family.shape(np.outer(rates, family.time_direction))
        drift = np.linalg.norm(shifts.real @ np.linalg.pinv(family.metric), axis=1)
        return float(2 * np.sqrt(len(family.axes)) * (drift - decays.real).max(initial=0))

    def slope(self) -> float:
        """dκ²/ds, which is the inverse of the scaled diffusivity."""
        decays = self.family.shape(np.outer([1, 2], self.family.time_direction))[2]
        return float(np.diff(decays**2).real[0])
