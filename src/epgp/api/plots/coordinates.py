"""The coordinates of a picture: the equations' own, or others that lie in the plane of the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.inference.fitted import Fitted

# Data are flat if their thickness is below this share of the domain, or of their own extent.
FLAT = 0.04
_IN_PLANE = ("along the plane", "across the plane", "off the plane")


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A position is origin + coordinates·axes."""

    domain: Mapping[str, tuple[float, float]]
    origin: Array
    axes: Array

    def positions(self, coordinates: Array) -> Array:
        return np.asarray(self.origin + coordinates @ self.axes)

    def of(self, positions: Array) -> Array:
        return np.asarray((positions - self.origin) @ self.axes.T)


def own_coordinates(domain: Mapping[str, tuple[float, float]]) -> Coordinates:
    return Coordinates(domain, np.zeros(len(domain)), np.eye(len(domain)))


def plane_coordinates(fitted: Fitted, own: Coordinates) -> Coordinates:
    """Turned into the data's plane, if they lie in one that is tilted in space."""
    names, time = list(own.domain), fitted.system.pde.time
    space = [axis for axis in range(len(names)) if axis != time]
    if len(space) != 3 or not fitted.count:
        return own
    where = np.vstack([block.positions for block in fitted.measured])[:, space]
    turn = np.linalg.eigh(np.cov(where.T, bias=True))[1].T[::-1]
    turned = (where - where.mean(axis=0)) @ turn.T
    length, width, thickness = np.ptp(turned, axis=0)
    is_plane = (
        thickness < FLAT * width and width > FLAT * length and len(np.unique(where, axis=0)) > 3
    )
    if not is_plane or (np.ptp(where, axis=0) < FLAT * width).any():
        return own
    origin, axes, domain = own.origin.copy(), own.axes.copy(), list(own.domain.items())
    origin[space], axes[np.ix_(space, space)] = where.mean(axis=0), turn
    ranges = [*((own.min(), own.max()) for own in turned.T[:2]), (-width / 2, width / 2)]
    for axis, name, ends in zip(space, _IN_PLANE, ranges, strict=True):
        domain[axis] = name, ends
    return Coordinates(dict(domain), origin, axes)
