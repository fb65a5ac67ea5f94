"""The shape of a region: the inside of an outline, holes, and re-entrant corners."""

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.region.region import Region
from epgp.region.surfaces import inside_all, usable_widths

_STEPS = 128
_SAMPLES = 60


def _crossings(region: Region, positions: Array) -> Array:
    """(rays, n): how many walls lie on the ray from each position, both ways along each axis."""
    walls = [b for b in region.boundaries if not b.shape.involves_time]
    widths, counts = usable_widths(region.box), []
    for axis in sorted({axis for wall in walls for axis in wall.shape.axes}):
        for end in region.box[:, axis] + 0.01 * widths[axis] * np.array([-1, 1]):
            path = np.repeat(positions[:, None], _STEPS, axis=1)
            path[..., axis] = np.linspace(positions[:, axis], end, _STEPS, axis=1)
            count = np.zeros(len(positions), dtype=int)
            for surface in {wall.surface for wall in walls}:
                pieces = [wall for wall in walls if wall.surface == surface]
                levels = pieces[0].shape.level.unchecked(path.reshape(-1, len(widths)))
                levels = levels.reshape(-1, _STEPS)
                ray, step = np.nonzero((levels[:, 1:] > 0) != (levels[:, :-1] > 0))
                share = levels[ray, step] / (levels[ray, step] - levels[ray, step + 1])
                roots = path[ray, step] + share[:, None] * (path[ray, step + 1] - path[ray, step])
                on_piece = np.any([inside_all(p.where, roots, widths) for p in pieces], axis=0)
                np.add.at(count, ray[on_piece & inside_all(region.fences, roots, widths, 1e-3)], 1)
            counts.append(count)
    return np.reshape(counts, (-1, len(positions)))


def is_inside(region: Region, positions: Array) -> Array:
    """Whether each position is within the walls, and within any outline that pieces close into.

    An outline is closed if all rays from a position agree on the even-odd rule.
    """
    inside = region.contains(positions)
    if not any(b.where and not b.shape.involves_time for b in region.boundaries):
        return inside
    odd = (_crossings(region, positions) % 2).mean(axis=0)
    closed = inside.any() and np.mean((odd[inside] == 0) | (odd[inside] == 1)) > 0.95
    return np.asarray(inside & (odd > 0.5)) if closed else inside


@dataclass(frozen=True, eq=False)
class Hollow:
    """A place between the walls that is not in the region, which is therefore not convex."""

    position: Array
    is_hole: bool


def find_hollow(region: Region, inside: Array) -> Hollow | None:
    """Look between points of the walls, a little way towards the positions that are `inside`."""
    rng, middles = np.random.default_rng(0), [inside[:0]]
    walls = [b for b in region.boundaries if not b.shape.involves_time]
    samples = [region.sample(wall, _SAMPLES, 0, region.box) for wall in walls]
    for points in (*samples, np.concatenate([inside, *samples])):
        pairs = rng.choice(points, (2, len(points) if len(points) > 1 else 0))
        middles.append(0.999 * pairs.mean(axis=0) + 0.001 * rng.choice(inside, pairs.shape[1]))
    between = np.concatenate(middles)
    outside = between[~is_inside(region, between)]
    if len(outside) < 5:
        return None
    enclosed = outside[(_crossings(region, outside) > 0).all(axis=0)] if walls else outside[:0]
    is_hole = len(enclosed) >= 5
    return Hollow((enclosed if is_hole else outside)[0], is_hole)
