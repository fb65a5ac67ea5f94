"""The small parts of a region's edge, and the local scale that they set round them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.region.lattice import kronecker
from epgp.region.surfaces import Surface, usable_widths

# As a share of the box: a part is small below this size, and matters up to this distance.
_SMALL = 0.05
# The points for each factor of ten in distance, beside each even point.
_PER_DECADE = 0.25


@dataclass(frozen=True, eq=False)
class Details:
    """Parts that are small along two or more variables of space, such as a hole or a wire.

    Each has a centre, and a size as a share of the `box`. It `is_small` along some variables, and
    extends along the others.
    """

    box: Array
    centres: Array  # (k, d)
    sizes: Array  # (k,)
    is_small: Array  # (k, d)

    @staticmethod
    def among(windows: Sequence[Array], box: Array, is_space: Array) -> Details:
        """The details, from a box (2, d) round each part."""
        low, high = np.reshape(windows, (-1, *box.shape)).swapaxes(0, 1)
        shares = (high - low) / usable_widths(box)
        is_small = (shares < _SMALL) & is_space & (box[1] > box[0])
        sizes = (shares * is_small).max(axis=1)
        kept = (is_small.sum(axis=1) > 1) & (sizes > 0)
        return Details(box, (low + high)[kept] / 2, sizes[kept], is_small[kept])

    def __len__(self) -> int:
        return len(self.sizes)

    def scales(self, positions: Array) -> Array:
        """The length over which a field may vary at each position, as a share of the box."""
        offsets = (positions[:, None] - self.centres) / usable_widths(self.box) * self.is_small
        lengths = np.maximum(2 * np.linalg.norm(offsets, axis=2), self.sizes)
        return np.asarray(lengths.min(axis=1, initial=1))

    def around(
        self, surface: Surface, windows: Sequence[Array], count: int, rng: np.random.Generator
    ) -> Array:
        """Positions round each detail that is near a surface, which lies in these `windows`. They
        are evenly spread in the logarithm of their distance, from that of the surface on."""
        widths, found = usable_widths(self.box), [self.box[:0]]
        gaps = np.fmax(np.abs(surface.distance(self.centres, widths)), self.sizes / 2)
        extent = np.max([np.ptp(own, axis=0) / widths for own in (*windows, 0 * self.box)], axis=0)
        for centre, gap, is_small in zip(self.centres, gaps, self.is_small, strict=True):
            if (ratio := min(4 * _SMALL, extent[is_small].max()) / gap) > 4:
                unit = kronecker(
                    int(_PER_DECADE * count * np.log10(ratio)) + 1, len(widths) + 1, rng
                )
                turns = (2 * unit[:, 1:] - 1) * is_small
                turns /= np.linalg.norm(turns, axis=1, keepdims=True)
                near = centre + widths * turns * gap * ratio ** unit[:, :1]
                found.append(np.where(is_small, near, self.box[0] + unit[:, 1:] * widths))
        return np.vstack(found)
