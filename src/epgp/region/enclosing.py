"""The inside of an outline that pieces of surfaces close into, by the even-odd rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.region.lattice import lattice
from epgp.region.locating import crossings
from epgp.region.outline import Piece, involved_axes
from epgp.region.sampling import Sampler
from epgp.region.surfaces import (
    TOLERANCE,
    Surface,
    beside,
    box_faces,
    grain,
    inside_all,
    usable_widths,
)
from epgp.settings import FEW_POINTS, MANY_POINTS


@dataclass(frozen=True, eq=False)
class Outline:
    """The positions whose segment from the `anchor` crosses an even number of pieces.

    `pieces` are grouped by their surface.
    """

    pieces: tuple[tuple[Piece, ...], ...]
    box: Array
    anchor: Array

    def _is_odd(self, starts: Array, ends: Array) -> Array:
        counts, widths = np.zeros(len(ends), dtype=int), usable_widths(self.box)
        for group in self.pieces:
            segments, cuts = crossings(group[0].surface, np.broadcast_to(starts, ends.shape), ends)
            on_piece = np.any([inside_all(own.where, cuts, widths, 0.0) for own in group], axis=0)
            np.add.at(counts, segments[on_piece], 1)
        return np.asarray(counts % 2 == 1)

    def touches(self, positions: Array, reach: Array) -> Array:
        """Whether each position is on a piece, give or take `reach` (d,)."""
        on_each = (
            (np.abs(own.surface.distance(positions, reach)) <= 1)
            & inside_all(own.where, positions, reach, 1.0)
            for group in self.pieces
            for own in group
        )
        return np.asarray(np.any(list(on_each), axis=0))

    def contains(self, positions: Array) -> Array:
        """Whether each position is inside or on the outline. Beyond the box, the region goes on
        wherever no piece closes the box's face."""
        near, reach = np.clip(positions, *self.box), grain(self.box)
        axes = involved_axes([own for group in self.pieces for own in group])
        is_beyond = (np.abs(near - positions) > reach)[:, axes].any(axis=1)
        return np.where(self.touches(near, reach), ~is_beyond, ~self._is_odd(self.anchor, near))

    def is_closed(self, starts: Array, ends: Array) -> bool:
        """Whether the parity of each segment's crossings agrees with the sides of its ends, for all
        but 1% of the segments."""
        differs = self.contains(starts) != self.contains(ends)
        return bool(np.sum(self._is_odd(starts, ends) != differs) <= 0.01 * len(ends))


def _beside_pieces(outline: Outline, fences: Sequence[Surface]) -> Array:
    """Positions on both sides of each piece, since what they enclose may be small in the box."""
    box, sides = outline.box, list[Array]()
    for piece in (own for group in outline.pieces for own in group):
        points = Sampler(piece.surface, (*fences, *piece.where), box)(FEW_POINTS, 0)
        sides += beside(piece.surface, points, box)
    positions, faces = np.vstack(sides), box_faces(piece.surface.level.variables, box)
    positions = positions[inside_all([*fences, *faces], positions, grain(box), -1.0)]
    return np.asarray(positions[~outline.touches(positions, grain(box))])


def find_outline(
    pieces: Sequence[Sequence[Piece]],
    fences: Sequence[Surface],
    box: Array,
    data: Array,
    is_open: bool,
) -> Outline | None:
    """The outline, if the pieces cut the box in two with all of the `data` on one side.

    Without data the inside is the part that reaches the open faces of the box if the region
    `is_open`, and otherwise the other one. Of two closed parts it is the larger.
    """
    widths, rng = usable_widths(box), np.random.default_rng(0)
    trials = rng.permutation(box[0] + lattice(MANY_POINTS, len(widths), 0.37) * (box[1] - box[0]))
    if not pieces or len(trials := trials[inside_all(fences, trials, widths, -TOLERANCE)]) < 3:
        return None
    outline = Outline(tuple(map(tuple, pieces)), box, trials[0])
    every = np.vstack([trials, near := _beside_pieces(outline, fences)])
    is_odd, reach = ~outline.contains(every), TOLERANCE * widths
    ways = ((np.resize(np.roll(trials, 1, axis=0), own.shape), own) for own in (trials, near))
    if not is_odd.any() or not all(outline.is_closed(*own) for own in ways):
        return None
    faces = trials.copy()
    axes = rng.choice(involved_axes([own for group in pieces for own in group]), len(faces))
    faces[np.arange(len(faces)), axes] = box[rng.integers(2, size=len(faces)), axes]
    faces = faces[inside_all(fences, faces, widths, -TOLERANCE) & ~outline.touches(faces, reach)]
    if len(data := data[~outline.touches(data, reach)]):
        odd_share = np.mean(~outline.contains(data))
        if 0 < odd_share < 1:
            return None
    elif len(faces):
        odd_share = np.mean(outline.contains(faces) ^ is_open)
    else:
        odd_share = is_odd[: len(trials)].mean()
    return replace(outline, anchor=every[is_odd.argmax()]) if odd_share > 0.5 else outline
