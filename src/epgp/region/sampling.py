"""Evenly spread points on a piece of a surface.

In a window round each of its parts, lines along an axis are laid through a low-discrepancy set, and
cut with the surface. Each place takes its points from the axis nearest to its normal, so the
density is nearly even.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy.special import roots_legendre

from epgp.arrays import Array
from epgp.precision import NEGLIGIBLE, SLIGHT
from epgp.region.lattice import kronecker
from epgp.region.locating import crossings, windows
from epgp.region.shape_sampling import Cells, cells_of
from epgp.region.surfaces import Surface, box_faces, found, grain, project, usable_widths, within
from epgp.settings import FEW_STEPS

# The most lines that are cut with a surface, and the fewest points on each of its parts.
_MAX_LINES, _FEWEST_POINTS = 50_000, 16
# Lines reach past their window, so that a surface on its face is cut.
_OVERSHOOT = 0.03


class Sampler:
    """Draws points of the surface that are in the box and inside the fences."""

    def __init__(self, surface: Surface, fences: Sequence[Surface], box: Array) -> None:
        self._surface, self._whole = surface, box
        self._box = _tightened(box, fences)
        self._fences = [*fences, *box_faces(surface.level.variables, self._box)]
        self._drawn: dict[tuple[int, int], Array] = {}
        self._lines_per_point: dict[int, float] = {}

    def _accepted(self, points: Array) -> Array:
        return np.clip(points[within(self._fences, points, self._whole)], *self._box)

    @cached_property
    def _cells(self) -> Cells | None:
        """The cells of its shape that lie inside the fences; None if the surface is no shape."""
        if (shape := self._surface.shape) is None:
            return None
        fences = [own for own in self._fences if not own.involves_time and own.shape is not shape]
        placed = partial(self._surface.from_plane, others=self._box[0])
        return cells_of(shape).where(lambda z: within(fences, placed(z), self._whole))

    @property
    def complexity(self) -> float:
        """The factor by which it needs more points than a plain surface."""
        return self._cells.complexity if self._cells else 1.0

    def _along_shape(self, cells: Cells, count: int, rng: np.random.Generator) -> Array:
        box = self._box
        others = box[0] + rng.permutation(kronecker(count, box.shape[1], rng)) * (box[1] - box[0])
        z = cells.spread(count, rng)
        return self._accepted(self._surface.from_plane(z, others[: len(z)]))

    @cached_property
    def windows(self) -> list[Array]:
        """A box (2, d) round each connected part."""
        if self._cells:
            parts = (
                np.sort_complex(own)[[0, -1]].real + 1j * np.sort(own.imag)[[0, -1]]
                for own in self._cells.parts()
            )
            return [np.clip(self._surface.from_plane(own, self._box), *self._box) for own in parts]
        return windows(self._surface, self._fences, self._box)

    def _draw(self, place: int, count: int, rng: np.random.Generator) -> Array:
        surface, window = self._surface, self.windows[place]
        widths, before = usable_widths(window), -1
        if len(widths) == 1:
            return self._accepted(_cuts(surface, window, widths, 1, rng))
        for _ in range(FEW_STEPS):
            wanted = np.ceil(count * self._lines_per_point.get(place, 1.0))
            lines = int(np.clip(wanted, 1, max(_MAX_LINES, 4 * count)))
            points = _cuts(surface, window, widths, lines, rng)
            reach = 0.5 * _spacing(lines, len(widths))
            edges = _onto_edges(surface, self._fences, points, widths, reach)
            points = np.unique(self._accepted(np.concatenate([points, edges])), axis=0)
            # Where a surface only touches the region, more lines find nothing more.
            if 0.9 * len(points) < count < 1.1 * len(points) or len(points) == before:
                break
            before = len(points)
            self._lines_per_point[place] = lines / max(len(points), 1)
        if 2 * len(points) < count and surface.plane is None:
            # Lines miss a thin tube that runs across the axes.
            starts = window[0] + kronecker(count, len(widths), rng) * (window[1] - window[0])
            points = np.vstack([points, self._accepted(found(project([surface], starts, widths)))])
        return points

    def __call__(self, count: int, seed: int) -> Array:
        """About `count` points, which the parts share equally."""
        if self._cells and (count, seed) not in self._drawn:
            rng = np.random.default_rng(seed)
            self._drawn[count, seed] = self._along_shape(self._cells, count, rng)
        if (count, seed) not in self._drawn:
            rng, parts = np.random.default_rng(seed), len(self.windows)
            each = max(count // max(parts, 1), min(count, _FEWEST_POINTS), 1)
            drawn = (self._draw(place, each, rng) for place in range(parts))
            self._drawn[count, seed] = np.vstack([self._box[:0], *drawn])
        return self._drawn[count, seed].copy()

    def quadrature(self, count: int) -> tuple[Array, Array] | None:
        """Gauss's points and their relative weights, if the piece is a box across an axis."""
        if not (crossing := self._surface.crossing) or not all(f.crossing for f in self._fences):
            return None
        box = self._box.copy()
        box[:, crossing[0]] = crossing[1]
        if not (spans := box[1] > box[0]).any() or not len(self._accepted(box.mean(axis=0)[None])):
            return None
        nodes, weights = roots_legendre(round(count ** (1 / spans.sum())))
        places = np.array(list(np.ndindex(*np.where(spans, len(nodes), 1))))
        points = box[0] + (nodes[places] + 1) / 2 * (box[1] - box[0])
        return points, np.where(spans, weights[places] / weights.mean(), 1).prod(axis=1)


def _spacing(lines: int, dimension: int) -> float:
    return float(lines ** (-1 / max(dimension - 1, 1)))


def _tightened(box: Array, fences: Sequence[Surface]) -> Array:
    """The box, cut down by the fences that lie across an axis."""
    box = box.copy()
    for fence in fences:
        if fence.plane is not None and fence.crossing is not None:
            axis, position = fence.crossing
            box[int(fence.plane[0][axis] > 0), axis] = np.clip(position, *box[:, axis])
    return box


def _feet(box: Array, axis: int, lines: int, rng: np.random.Generator) -> Array:
    """Points through which the lines along `axis` pass; some are on the faces of the box."""
    others = box.shape[1] - 1
    unit = np.zeros((1, 0))
    if others:
        overhang = 0.25 * _spacing(lines, box.shape[1])
        unit = np.clip(kronecker(lines, others, rng) * (1 + 2 * overhang) - overhang, 0, 1)
        if 2**others <= lines // 2:
            unit[: 2**others] = list(itertools.product((0, 1), repeat=others))
    unit = np.insert(unit, axis, 0.0, axis=1)
    return np.asarray(np.where(unit == 1, box[1], box[0] + unit * (box[1] - box[0])))


def _cuts(
    surface: Surface, box: Array, widths: Array, lines: int, rng: np.random.Generator
) -> Array:
    if surface.plane is not None:
        normal, offset = surface.plane
        axis = int(np.abs(normal * widths).argmax())
        points = _feet(box, axis, lines, rng)
        points[:, axis] = 0
        points[:, axis] = (offset - points @ normal) / normal[axis] + 0.0
        return points
    feet = np.concatenate([_feet(box, axis, lines, rng) for axis in surface.axes])
    axes = np.repeat(surface.axes, lines)
    spans = np.diag(widths)[axes]
    line, points = crossings(surface, feet - _OVERSHOOT * spans, feet + (1 + _OVERSHOOT) * spans)
    gradients = np.abs(surface.level.unchecked_gradient(points))
    # A pole changes sign too, but is not at distance zero.
    reach = gradients @ (SLIGHT * widths + 10 * grain(box))
    on_surface = np.abs(surface.level.unchecked(points)) <= reach
    return np.asarray(points[on_surface & ((gradients * widths).argmax(axis=1) == axes[line])])


def _onto_edges(
    surface: Surface, fences: Sequence[Surface], points: Array, widths: Array, reach: float
) -> Array:
    """The points that just miss a fence, moved along the surface onto it."""
    edges = [points[:0]]
    for fence in fences:
        distances = fence.distance(points, widths)
        missed = np.flatnonzero(distances > NEGLIGIBLE)
        if len(missed):
            # The nearest always moves, so that a curve gets its end points.
            limit = max(reach, min(distances[missed].min(), 8 * reach))
            near = points[missed[distances[missed] <= limit]]
            if not len(near):
                continue
            moved = found(project([surface, fence], near, widths))
            distinct = np.unique(np.round(moved / widths, 9), axis=0, return_index=True)[1]
            edges.append(moved[distinct])
    return np.concatenate(edges)
