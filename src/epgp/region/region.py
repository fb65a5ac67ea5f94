"""The region in which the field is modelled."""

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.equations.conditions import Period
from epgp.errors import EPGPError
from epgp.region.boundaries import Boundary
from epgp.region.sampling import sample_surface
from epgp.region.surfaces import Surface, inside_all, usable_widths


@dataclass(frozen=True, eq=False)
class Region:
    """Conditions and the space that they enclose, in the user's units.

    `box` (2, d) covers the domain, the data, the conditions and the periods. It has no width
    where nothing gives a range. `fences` are the walls and the inequalities.
    """

    texts: tuple[str, ...]
    box: Array
    boundaries: tuple[Boundary, ...] = ()
    periods: tuple[Period, ...] = ()
    fences: tuple[Surface, ...] = ()

    def contains(self, positions: Array) -> Array:
        """Whether each position (n, d) is inside or on all walls and inequalities."""
        return inside_all(self.fences, positions, usable_widths(self.box))

    def sample(self, boundary: Boundary, count: int, seed: int, box: Array) -> Array:
        """About `count` evenly spread points of the boundary within `box`, edges included."""
        fences = [*self.fences, *boundary.where]
        points = sample_surface(boundary.shape, fences, np.asarray(box, dtype=float), count, seed)
        if not len(points):
            raise EPGPError(
                f"`{boundary.text}` holds at no point of the region. Check its surface against "
                "the domain and the other walls, or state the inside with an inequality."
            )
        return points
