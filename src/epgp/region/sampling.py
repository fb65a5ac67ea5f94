"""Evenly spread points on a piece of a surface.

Lines along an axis are laid through a low-discrepancy set, and cut with the surface. Each part of
the surface takes its points from the axis nearest to its normal, so the density is nearly even.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.optimize.elementwise import find_root

from epgp.arrays import Array
from epgp.region.lattice import kronecker
from epgp.region.surfaces import Surface, box_faces, found, inside_all, project, usable_widths

_PILOT_LINES = 512
_MAX_LINES = 50_000
_STEPS_ALONG_LINE = 48


def sample_surface(
    surface: Surface, fences: Sequence[Surface], box: Array, count: int, seed: int
) -> Array:
    """About `count` points of the surface that are in the box and inside the fences."""
    widths, box = usable_widths(box), _tightened(box, fences)
    tolerance = 1e-10 + 1e-15 * float((np.abs(box) / widths).max())
    fences = [*fences, *box_faces(surface.level.variables, box)]

    def accepted(points: Array) -> Array:
        return np.asarray(points[inside_all(fences, points, widths, tolerance)])

    def draw(window: Array, lines: int, rng: np.random.Generator) -> Array:
        points = _cuts(surface, window, lines, rng)
        reach = 0.5 * _spacing(lines, len(widths))
        edges = _onto_edges(surface, fences, points, usable_widths(window), reach)
        return np.unique(accepted(np.concatenate([points, edges])), axis=0)

    rng = np.random.default_rng(seed)
    if len(widths) == 1:
        return accepted(_cuts(surface, box, 1, rng))
    for lines in (_PILOT_LINES, _MAX_LINES):
        pilot = accepted(_cuts(surface, box, lines, rng))
        if len(pilot):
            break
    else:
        return pilot
    # A piece that is small in the box is drawn from a window around it.
    margin = 4 * _spacing(lines, len(widths)) * (box[1] - box[0])
    window = np.clip([pilot.min(axis=0) - margin, pilot.max(axis=0) + margin], *box)
    lines = max(count, 1)
    for _ in range(4):
        points = draw(window, lines, rng)
        ratio = max(count, 1) / max(len(points), 1)
        if len(points) and 0.9 < ratio < 1.1:
            break
        lines = int(np.clip(np.ceil(lines * ratio), 1, max(_MAX_LINES, 4 * count)))
    return points if len(points) else pilot[: max(count, 1)]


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
    parts = []
    for axis in surface.axes:
        points = _roots(surface, _feet(box, axis, lines, rng), axis, widths[axis])
        slopes = np.abs(surface.level.unchecked_gradient(points) * widths)
        # A pole changes sign too, but is not at distance zero.
        on_surface = np.abs(surface.level.unchecked(points)) <= 1e-6 * slopes.max(axis=1)
        parts.append(points[on_surface & (slopes.argmax(axis=1) == axis)])
    return np.concatenate(parts)


def _roots(surface: Surface, feet: Array, axis: int, width: float) -> Array:
    """Where the level changes sign on lines that start at `feet` and cross the box."""
    steps = np.linspace(-0.03, 1.03, _STEPS_ALONG_LINE) * width
    direction = np.eye(feet.shape[1])[axis]
    signs = np.stack([surface.level.unchecked(feet + step * direction) > 0 for step in steps], 1)
    line, step = np.nonzero(signs[:, 1:] != signs[:, :-1])

    def level(along: Array, rows: Array) -> Array:
        return surface.level.unchecked(feet[rows.astype(int)] + along[:, None] * direction)

    if not len(line):
        return feet[:0]
    along = find_root(level, (steps[step], steps[step + 1]), args=(line,)).x
    return np.asarray((feet[line] + along[:, None] * direction)[np.isfinite(along)])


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
            moved = found(project([surface, fence], near, widths))
            distinct = np.unique(np.round(moved / widths, 9), axis=0, return_index=True)[1]
            edges.append(moved[distinct])
    return np.concatenate(edges)
