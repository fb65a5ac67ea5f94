"""What a fit is asked to do, in the user's units."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.observations import Observations
from epgp.inference.readings import Readings, count_readings, observe, scaled_system
from epgp.pde import PDE
from epgp.priors.space import Space


@dataclass(frozen=True, eq=False)
class Task:
    pde: PDE
    readings: tuple[Readings, ...]
    box: Array  # (2, d): the lower and the upper corner

    def __post_init__(self) -> None:
        if not self.pde.components:
            raise EPGPError(
                "Only zero solves these equations, so there is nothing to fit. "
                "Check them for a wrong sign, or for one equation too many."
            )

    @property
    def copies(self) -> int:
        return 2 if any(np.iscomplexobj(block.values) for block in self.readings) else 1

    @property
    def size(self) -> int:
        return count_readings(self.readings) * self.copies

    def space(self, values: Array) -> Space:
        """The solutions when the learned coefficients have these values."""
        return Space(scaled_system(self.pde, values, self.box, self.readings, self.copies))

    def observations(self, space: Space) -> Observations:
        return observe(space.system, self.readings)

    def thinned(self, size: int) -> Task:
        """About `size` readings, from rows spread at random over each table."""
        if size >= self.size:
            return self
        blocks = []
        for block in self.readings:
            count = len(block.rows)
            wanted = max(round(count * size / self.size), min(count, 12))
            blocks.append(
                block.take(np.sort(np.random.default_rng(0).choice(count, wanted, False)))
            )
        return replace(self, readings=tuple(blocks))
