"""Where the field lives: the surfaces that carry conditions, their sides, and points on them."""

from epgp.equations.statements import Period
from epgp.region.boundaries import Boundary, Constraint
from epgp.region.building import build_region
from epgp.region.region import Region

__all__ = ["Boundary", "Constraint", "Period", "Region", "build_region"]
