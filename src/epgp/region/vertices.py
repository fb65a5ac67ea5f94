"""Finding the sectors round a vertex, and the conditions on the rays between them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from epgp.region.grading import Corner, Edge, Sector, Vertex
from epgp.region.layers import Partition
from epgp.region.region import Region
from epgp.region.skin import is_within
from epgp.region.surfaces import project, usable_widths

# As a share of a corner's probe: how near to it the direction of a curved edge is taken.
_NEAR = 1e-4
# In radians: rays this close are one.
_SAME_ANGLE = 1e-5


def vertex_of(
    region: Region, corners: Sequence[Corner], partition: Partition | None
) -> Vertex | None:
    """The vertex made from the corners that all layers have at one place. None if an edge has no
    condition, or one whose coefficients vary."""
    position, widths, rays = corners[0].position, usable_widths(region.box), []
    for corner in corners:
        if len({way.tobytes() for _, way in corner.edges}) != 2:
            return None
        for boundary, way in corner.edges:
            near = project([boundary.shape], position + _NEAR * corner.probe * way[None], widths)
            if not (boundary.has_constant_coefficients and np.isfinite(near).all()):
                return None
            normal = boundary.normals(near)[0]
            along = (normal[::-1] * [1, -1]) * np.sign(normal[::-1] * [1, -1] @ (way / widths**2))
            rays.append((boundary, along, normal, complex(*(along / widths))))
    turns = np.angle([own[3] / rays[0][3] * np.exp(0.5j * _SAME_ANGLE) for own in rays]) % (
        2 * np.pi
    )
    ranked = np.sort(turns)
    angles = ranked[np.diff(ranked, prepend=-1) > _SAME_ANGLE]
    halves = np.exp(1j * (angles + np.diff(angles, append=angles[0] + 2 * np.pi) / 2)) * rays[0][3]
    middles = np.column_stack([halves.real, halves.imag]) / np.abs(rays[0][3]) * widths
    lengths = np.linalg.norm(middles @ corners[0].metric.T, axis=1, keepdims=True)
    inner = position + corners[0].probe * middles / lengths
    is_in = is_within(region, inner)
    layers = partition.shares(inner).argmax(axis=0).tolist() if partition else [None] * len(inner)
    sectors = (Sector(middles[own], layers[own]) for own in np.flatnonzero(is_in))
    numbers, edges = np.cumsum(is_in) - 1, {}
    for (boundary, along, normal, _), turn in zip(rays, turns, strict=True):
        after = int(np.abs(angles - turn).argmin())
        # The normal points out of the side that a face belongs to.
        is_left = along[0] * normal[1] < along[1] * normal[0]
        sides = [after - (not is_left)] if boundary.is_face else [after - 1, after]
        own = tuple(int(numbers[side]) for side in sides if is_in[side])
        edges[boundary, after] = Edge(boundary, along, normal, own)
    is_read = all(own.sectors for own in edges.values())
    return Vertex(tuple(sectors), tuple(edges.values())) if is_read else None
