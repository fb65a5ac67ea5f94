"""Slits: straight parts of walls in the plane that have the region on both sides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.precision import NUMERICAL_ZERO
from epgp.region.boundaries import Boundary
from epgp.region.lines import intervals
from epgp.region.outline import Piece, vertices
from epgp.region.region import Region
from epgp.region.skin import is_within
from epgp.region.surfaces import NUDGE, beside, grain, inside_all, usable_widths

# As a share of a slit's length: how far beyond an end the region must go on, for that to be a tip.
_AHEAD = 1e-7


@dataclass(frozen=True, eq=False)
class Slit:
    """Between two `ends` (2, 2), of which the first is a tip if either is."""

    faces: tuple[Boundary, ...]
    ends: Array
    is_tip: Array

    @property
    def step(self) -> Array:
        """The step from the first end to the other, projected onto the slit's line."""
        assert (plane := self.faces[0].plane) is not None
        along = plane[0][::-1] * [1, -1]
        return np.asarray(along * (along @ (self.ends[1] - self.ends[0])))


def may_be_slit(piece: Piece) -> bool:
    level = piece.surface.level
    is_plane = len(level.variables) == 2 and level.time is None
    return is_plane and bool(piece.where) and piece.surface.plane is not None


def ends_of(piece: Piece, box: Array) -> Array:
    """Where a straight piece meets its own limits."""
    every = (vertices([piece, Piece(own)], (), box) for own in piece.where)
    return np.vstack([box[:0], *every])


def without_loose(pieces: Sequence[Piece], box: Array) -> list[Piece]:
    """The pieces, without those that end in the open, and so close no outline."""
    kept, units = list(pieces), NUDGE * grain(box)
    ends = {own: ends_of(own, box) for own in pieces if may_be_slit(own)}

    def is_loose(piece: Piece) -> bool:
        is_met = np.zeros(len(points := ends[piece]), dtype=bool)
        for other in (own for own in kept if own.key != piece.key):
            is_on = np.abs(other.surface.distance(points, units)) <= 1
            is_met |= is_on & inside_all(other.where, points, units, 1.0)
        return not is_met.all()

    while loose := [own for own in kept if own in ends and is_loose(own)]:
        kept = [own for own in kept if own not in loose]
    return kept


def segments(region: Region, boundary: Boundary) -> Iterator[Array]:
    """The ends (2, 2) of each part of a straight boundary that has the region on both sides."""
    assert boundary.plane is not None
    (normal, offset), box = boundary.plane, region.extent
    middle = box.mean(axis=0) + normal * (offset - normal @ box.mean(axis=0))
    reach = normal[::-1] * [1, -1] * np.linalg.norm(usable_widths(box))

    def is_slit(points: Array) -> Array:
        sides = (is_within(region, own) for own in beside(boundary.shape, points, box))
        is_in = inside_all(boundary.where, points, usable_widths(box), 0.0)
        return np.asarray(np.logical_and(*sides) & is_in)

    found = intervals(region, boundary.where, (middle - reach)[None], 2 * reach, is_slit)
    # Parts that only a crossing surface separates are one.
    breaks = np.flatnonzero(np.abs(found.first[1:] - found.last[:-1]) > NUMERICAL_ZERO)
    firsts = np.append(found.first[:1], found.first[breaks + 1])
    for pair in zip(firsts, np.append(found.last[breaks], found.last[-1:]), strict=True):
        yield middle + np.outer(2 * np.array(pair) - 1, reach)


def slits_of(region: Region) -> list[Slit]:
    faces, found = dict[object, list[Boundary]](), []
    for face in (own for own in region.boundaries if own.is_face):
        faces.setdefault((face.surface, *face.piece.key[1:]), []).append(face)
    for own in faces.values():
        for ends in segments(region, own[0]):
            exact = ends_of(own[0].piece, region.box)
            for end, other in zip(*np.nonzero(_are_same(ends, exact, region.box)), strict=True):
                ends[end] = exact[other]
            ahead = ends + _AHEAD * (ends - ends[::-1])
            is_boxed = (region.extent[0] < ahead) & (ahead < region.extent[1])
            is_tip = is_within(region, ahead) & is_boxed.all(axis=1)
            order = slice(None, None, 1 if is_tip[0] else -1)
            found.append(Slit(tuple(own), ends[order], is_tip[order]))
    return found


def _are_same(first: Array, second: Array, box: Array) -> Array:
    return np.asarray((np.abs(first[:, None] - second) < NUDGE * grain(box)).all(axis=2))
