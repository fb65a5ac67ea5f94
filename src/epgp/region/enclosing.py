"""The inside of an outline that pieces of surfaces close into, by the even-odd rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.region.lattice import lattice
from epgp.region.outline import Piece, involved_axes
from epgp.region.surfaces import TOLERANCE, Surface, inside_all, usable_widths

_STEPS, _BISECTIONS, _TRIALS = 48, 24, 400


def _cuts(surface: Surface, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The segments that cross a surface, once for each time, and where they do."""
    steps = 1 if surface.plane is not None else _STEPS

    def level(segments: Array | slice, shares: Array | float) -> Array:
        shares = np.reshape(shares, (-1, 1))
        return surface.level.unchecked((1 - shares) * starts[segments] + shares * ends[segments])

    levels = np.stack([level(slice(None), step / steps) for step in range(steps + 1)], axis=1)
    segments, step = np.nonzero((levels[:, 1:] > 0) != (levels[:, :-1] > 0))
    before, after = levels[segments, step], levels[segments, step + 1]
    shares = before / (before - after) if steps == 1 else (step + 0.5) / steps
    for turn in range(_BISECTIONS * (steps > 1)):
        is_short = (level(segments, shares) > 0) == (before > 0)
        shares += np.where(is_short, 1, -1) / steps / 2 ** (turn + 2)
    return segments, starts[segments] + shares[:, None] * (ends - starts)[segments]


@dataclass(frozen=True, eq=False)
class Outline:
    """The positions that are an even number of pieces away from the `anchor`.

    `pieces` are grouped by their surface.
    """

    pieces: tuple[tuple[Piece, ...], ...]
    box: Array
    anchor: Array

    def _is_odd(self, starts: Array, ends: Array) -> Array:
        counts, widths = np.zeros(len(ends), dtype=int), usable_widths(self.box)
        for group in self.pieces:
            segments, cuts = _cuts(group[0].surface, np.broadcast_to(starts, ends.shape), ends)
            on_piece = np.any([inside_all(own.where, cuts, widths, 0.0) for own in group], axis=0)
            np.add.at(counts, segments[on_piece], 1)
        return np.asarray(counts % 2 == 1)

    def touches(self, positions: Array) -> Array:
        widths = usable_widths(self.box)
        on_each = (
            (np.abs(own.surface.distance(positions, widths)) <= TOLERANCE)
            & inside_all(own.where, positions, widths)
            for group in self.pieces
            for own in group
        )
        return np.asarray(np.any(list(on_each), axis=0))

    def contains(self, positions: Array) -> Array:
        """Beyond the box, the region goes on wherever no piece closes the box's face."""
        near, widths = np.clip(positions, *self.box), usable_widths(self.box)
        axes = involved_axes([own for group in self.pieces for own in group])
        is_beyond = (np.abs(near - positions) > TOLERANCE * widths)[:, axes].any(axis=1)
        return np.where(self.touches(near), ~is_beyond, ~self._is_odd(self.anchor, near))


def find_outline(
    pieces: Sequence[Sequence[Piece]],
    fences: Sequence[Surface],
    box: Array,
    data: Array,
    is_open: bool,
) -> Outline | None:
    """None unless the pieces cut the box in two, with all of the `data` on one side.

    Without data the inside is the part that reaches the open faces of the box if the region
    `is_open`, and otherwise the other one. Of two closed parts it is the larger.
    """
    widths, rng = usable_widths(box), np.random.default_rng(0)
    trials = rng.permutation(box[0] + lattice(_TRIALS, len(widths), 0.37) * (box[1] - box[0]))
    if not pieces or len(trials := trials[inside_all(fences, trials, widths, -TOLERANCE)]) < 3:
        return None
    outline = Outline(tuple(map(tuple, pieces)), box, trials[0])
    is_odd = ~outline.contains(trials)
    agrees = outline._is_odd(trials, np.roll(trials, 1, axis=0)) == is_odd ^ np.roll(is_odd, 1)
    if not is_odd.any() or agrees.mean() < 0.99:
        return None
    faces = trials.copy()
    axes = rng.choice(involved_axes([own for group in pieces for own in group]), len(faces))
    faces[np.arange(len(faces)), axes] = box[rng.integers(2, size=len(faces)), axes]
    faces = faces[inside_all(fences, faces, widths, -TOLERANCE) & ~outline.touches(faces)]
    if len(data := data[~outline.touches(data)]):
        odd_share = np.mean(~outline.contains(data))
        if 0 < odd_share < 1:
            return None
    elif len(faces):
        odd_share = np.mean(outline.contains(faces) ^ is_open)
    else:
        odd_share = is_odd.mean()
    return replace(outline, anchor=trials[is_odd.argmax()]) if odd_share > 0.5 else outline
