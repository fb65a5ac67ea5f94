"""Evenly spread points on a piece of a surface.

Lines along an axis are laid through a low-discrepancy set, and cut with the surface. Each part of
the surface takes its points from the axis nearest to its normal, so the density is nearly even.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import roots_legendre

from epgp.arrays import Array
from epgp.region.lattice import kronecker
from epgp.region.surfaces import Surface, box_faces, found, inside_all, project, usable_widths

_PILOT_LINES = 512
_MAX_LINES = 50_000
_STEPS_ALONG_LINE, _ROOT_STEPS = 48, 60


class Sampler:
    """Draws points of the surface that are in the box and inside the fences."""

    def __init__(self, surface: Surface, fences: Sequence[Surface], box: Array) -> None:
        self._surface = surface
        self._widths = usable_widths(box)
        self._box = _tightened(box, fences)
        self._tolerance = 1e-10 + 1e-15 * float((np.abs(self._box) / self._widths).max())
        self._fences = [*fences, *box_faces(surface.level.variables, self._box)]
        self._drawn: dict[tuple[int, int], Array] = {}
        self._lines_per_point = 1.0

    def _accepted(self, points: Array) -> Array:
        return np.asarray(points[inside_all(self._fences, points, self._widths, self._tolerance)])

    @cached_property
    def _pilot(self) -> tuple[Array, Array]:
        """Some points, and a window round them, since a piece may be small in the box."""
        box, rng = self._box, np.random.default_rng(0)
        for lines in (_PILOT_LINES, _MAX_LINES) if len(self._widths) > 1 else (1,):
            if len(pilot := self._accepted(_cuts(self._surface, box, lines, rng))):
                margin = 4 * _spacing(lines, len(self._widths)) * (box[1] - box[0])
                return pilot, np.clip(
                    [pilot.min(axis=0) - margin, pilot.max(axis=0) + margin], *box
                )
        return pilot, box

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        pilot, window = self._pilot
        if len(self._widths) == 1 or not len(pilot):
            return pilot
        before = -1
        for _ in range(4):
            lines = int(
                np.clip(np.ceil(count * self._lines_per_point), 1, max(_MAX_LINES, 4 * count))
            )
            points = _cuts(self._surface, window, lines, rng)
            reach = 0.5 * _spacing(lines, len(self._widths))
            edges = _onto_edges(self._surface, self._fences, points, usable_widths(window), reach)
            points = np.unique(self._accepted(np.concatenate([points, edges])), axis=0)
            # Where a surface only touches the region, more lines find nothing more.
            if len(points) and (0.9 < count / len(points) < 1.1 or len(points) == before):
                break
            before = len(points)
            self._lines_per_point = lines / max(len(points), 1)
        return points if len(points) else pilot[:count]

    def __call__(self, count: int, seed: int) -> Array:
        """About `count` points."""
        if (count, seed) not in self._drawn:
            self._drawn[count, seed] = self._draw(max(count, 1), np.random.default_rng(seed))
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


def _cuts(surface: Surface, box: Array, lines: int, rng: np.random.Generator) -> Array:
    widths = usable_widths(box)
    if surface.plane is not None:
        normal, offset = surface.plane
        axis = int(np.abs(normal * widths).argmax())
        points = _feet(box, axis, lines, rng)
        points[:, axis] = 0
        points[:, axis] = (offset - points @ normal) / normal[axis] + 0.0
        return points
    feet = np.concatenate([_feet(box, axis, lines, rng) for axis in surface.axes])
    axes = np.repeat(surface.axes, lines if len(widths) > 1 else 1)
    points, line = _roots(surface, feet, np.diag(widths)[axes])
    gradients = np.abs(surface.level.unchecked_gradient(points) * widths)
    # A pole changes sign too, but is not at distance zero.
    on_surface = np.abs(surface.level.unchecked(points)) <= 1e-6 * gradients.max(axis=1)
    return np.asarray(points[on_surface & (gradients.argmax(axis=1) == axes[line])])


def _roots(surface: Surface, feet: Array, spans: Array) -> tuple[Array, Array]:
    """Where the level changes sign on the lines from `feet` to `feet + spans`, and on which."""
    steps = np.linspace(-0.03, 1.03, _STEPS_ALONG_LINE)
    on_lines = (feet[:, None] + steps[:, None] * spans[:, None]).reshape(-1, feet.shape[1])
    levels = surface.level.unchecked(on_lines).reshape(len(feet), -1)
    line, step = np.nonzero(np.diff(levels > 0))
    feet, spans = feet[line], spans[line]
    old, new = ((steps[step + end], levels[line, step + end]) for end in (0, 1))
    # The Illinois method. SciPy's `find_root` spends ten times as long on its bookkeeping.
    with np.errstate(all="ignore"):
        for _ in range(_ROOT_STEPS):
            change = new[1] * (old[0] - new[0]) / (new[1] - old[1])
            if not (np.abs(change) > 2e-16).any():
                break
            along = new[0] + change
            level = surface.level.unchecked(feet + along[:, None] * spans)
            is_across = (level > 0) != (new[1] > 0)
            old = np.where(is_across, new[0], old[0]), np.where(is_across, new[1], old[1] / 2)
            new = along, level
    is_found = np.isfinite(new[0])
    return (feet + new[0][:, None] * spans)[is_found], line[is_found]


def _onto_edges(
    surface: Surface, fences: Sequence[Surface], points: Array, widths: Array, reach: float
) -> Array:
    """The points that just miss a fence, moved along the surface onto it."""
    edges = [points[:0]]
    for fence in fences:
        distances = fence.distance(points, widths)
        missed = np.flatnonzero(distances > 1e-9)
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
