"""Surfaces given as the zeros of a formula, and Newton's method for reaching them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from epgp.arrays import Array
from epgp.equations import expressions
from epgp.equations.formulas import Formula
from epgp.equations.shapes import Shape
from epgp.precision import CANCELLED, NEGLIGIBLE, NUMERICAL_ZERO, ROUNDOFF, SLIGHT
from epgp.settings import FEW_POINTS, STALLED

# As shares of the box's width: how far a reading may be from a surface and still count as on it,
# and the thickness of the thinnest layer.
TOLERANCE, SMALLEST = SLIGHT, NEGLIGIBLE
# In grains: a step that leaves a surface, and crosses no other.
NUDGE = 30.0
# From far away, Newton's method only halves the distance in each step. A start is given up after so
# many steps without progress.
_NEWTON_STEPS, _PATIENCE = 150, 10


@dataclass(frozen=True, eq=False)
class Surface:
    """The zeros of `level`. Its inside is where the level is negative."""

    level: Formula

    @staticmethod
    def face(variables: tuple[str, ...], axis: int, position: float) -> Surface:
        """A plane across one axis, with the smaller values inside."""
        level = expressions.total(expressions.symbol(axis), expressions.number(-position))
        return Surface(Formula(f"{variables[axis]} = {position:g}", level, variables))

    @property
    def text(self) -> str:
        return self.level.text

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return self.level.axes if self.plane is None else tuple(np.flatnonzero(self.plane[0]))

    @cached_property
    def shape(self) -> Shape | None:
        """The shape whose signed distance is its level, if there is one."""
        whole = self.level.expression
        parts = [own for own in whole.arguments if own.symbols] if whole.kind == "*" else [whole]
        return None if parts[1:] else parts[0].shape

    def in_plane(self, positions: Array) -> Array:
        """Positions as complex numbers x + iy, in the plane of its shape."""
        return np.asarray(positions[:, list(self.axes)] @ [1, 1j])

    def from_plane(self, z: Array, others: Array) -> Array:
        """The inverse of `in_plane`, with the other variables from `others` (d,) or (n, d)."""
        positions = np.broadcast_to(others, (len(z), others.shape[-1])).copy()
        positions[:, list(self.axes)] = np.column_stack([z.real, z.imag])
        return positions

    @cached_property
    def involves_time(self) -> bool:
        return self.level.time in self.axes

    @cached_property
    def plane(self) -> tuple[Array, float] | None:
        """The outward unit normal and the offset, with normal·x = offset, if it is flat."""
        if any(slope.symbols for slope in self.level.partials):
            return None
        origin = np.zeros((1, len(self.level.variables)))
        gradients = self.level.gradient(origin)[0]
        # A slope such as cos(pi/2) is rounding, and would tilt a wall that lies along the axes.
        gradients[np.abs(gradients) < ROUNDOFF * np.abs(gradients).max()] = 0
        length = np.linalg.norm(gradients)
        return gradients / length + 0.0, float(-self.level(origin)[0] / length) + 0.0

    @cached_property
    def crossing(self) -> tuple[int, float] | None:
        """The axis and the position on it, if this is a plane across one axis."""
        if self.plane is None or len(self.axes) > 1:
            return None
        return int(self.axes[0]), float(self.plane[1] / self.plane[0][self.axes[0]]) + 0.0

    def facing(self, sign: int) -> Surface:
        """The same surface, with inside and outside exchanged if `sign` is negative."""
        flipped = expressions.negative(self.level.expression)
        return self if sign > 0 else Surface(replace(self.level, expression=flipped))

    def distance(self, positions: Array, widths: Array) -> Array:
        """The signed distance to first order, in units of `widths`. NaN where it is undefined."""
        if self.plane is not None:
            normal, offset = self.plane
            return np.asarray((positions @ normal - offset) / np.linalg.norm(normal * widths))
        values = self.level.unchecked(positions)
        with np.errstate(all="ignore"):
            gradients = np.linalg.norm(self.level.unchecked_gradient(positions) * widths, axis=1)
            return np.where(values == 0, 0.0, values / np.where(gradients < np.inf, gradients, 0.0))


def inside_all(
    surfaces: Iterable[Surface],
    positions: Array,
    widths: Array,
    tolerance: Array | float = TOLERANCE,
) -> Array:
    inside = np.ones(len(positions), dtype=bool)
    for surface in surfaces:
        inside &= surface.distance(positions, widths) <= tolerance
        if not inside.any():
            break
    return inside


@lru_cache(maxsize=256)
def _face(variables: tuple[str, ...], axis: int, position: float, sign: int) -> Surface:
    return Surface.face(variables, axis, position).facing(sign)


def box_faces(variables: tuple[str, ...], box: Array) -> list[Surface]:
    """The faces of a box, facing outward. NaN gives none."""
    return [
        _face(variables, int(axis), float(box[end, axis]), 1 if end else -1)
        for end, axis in np.argwhere(np.isfinite(box))
    ]


def usable_widths(box: Array) -> Array:
    """The widths of a box, with the largest standing in for those that it lacks."""
    widths = np.fmax(box[1] - box[0], 0)
    return np.where(widths > 0, widths, widths.max() or 1.0)


def grain(box: Array) -> Array:
    """For each variable, how far apart rounding and Newton's method may leave equal positions."""
    return np.asarray(
        NUMERICAL_ZERO * usable_widths(box) + 2e-15 * np.nan_to_num(np.abs(box)).max(axis=0)
    )


def within(surfaces: Iterable[Surface], positions: Array, box: Array) -> Array:
    """Whether each position is inside or on all the surfaces, to rounding."""
    return inside_all(surfaces, positions, grain(box), 1.0)


def beside(surface: Surface, points: Array, box: Array) -> tuple[Array, Array]:
    """Positions just inside and just outside of a surface, from points on it."""
    units = grain(box)
    gradients = surface.level.unchecked_gradient(points) * units
    lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
    steps = NUDGE * units * gradients / np.where(lengths > 0, lengths, 1)
    return points - steps, points + steps


def project(surfaces: Sequence[Surface], starts: Array, widths: Array) -> Array:
    """Points on all the surfaces, each reached from one start; NaN where none was reached."""
    points, moving = starts.copy(), np.arange(len(starts))
    reached = np.zeros(len(starts), dtype=bool)
    lowest, stalls = np.full(len(starts), np.inf), np.zeros(len(starts))
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            here = points[moving]
            gradients = np.stack([s.level.unchecked_gradient(here) * widths for s in surfaces], 1)
            lengths = np.linalg.norm(gradients, axis=2)
            levels = np.stack([s.level.unchecked(here) for s in surfaces], 1)
            # Where the surfaces do not meet, the steps wander without end.
            gaps, size = levels / lengths, np.abs(levels).sum(axis=1)
            stalls[moving] = np.where(size < STALLED * lowest[moving], 0, stalls[moving] + 1)
            lowest[moving] = np.fmin(lowest[moving], size)
            usable = np.isfinite(gaps + lengths).all(axis=1) & (stalls[moving] <= _PATIENCE)
            moving, here, gaps = moving[usable], here[usable], gaps[usable]
            normals = gradients[usable] / lengths[usable, :, None]
            # The damping keeps the step finite where the surfaces are parallel.
            overlaps = normals @ normals.transpose(0, 2, 1) + NUMERICAL_ZERO * np.eye(len(surfaces))
            steps = (np.linalg.solve(overlaps, gaps[..., None]) * normals).sum(axis=1)
            points[moving] = here - steps * widths
            rounding = ROUNDOFF * np.abs(normals * (here / widths)[:, None]).sum(axis=2)
            done = (np.abs(gaps) <= NUMERICAL_ZERO + rounding).all(axis=1)
            reached[moving[done]] = True
            moving = moving[~done]
            if not len(moving):
                break
    # A formula may have no value a rounding error away from a wall, as sqrt(x) beside x = 0.
    for axis, position in (surface.crossing for surface in surfaces if surface.crossing):
        points[:, axis] = position
    return np.where(reached[:, None], points, np.nan)


def found(points: Array) -> Array:
    """The points that `project` reached: the rows without NaN."""
    return np.asarray(points[np.isfinite(points).all(axis=1)])


def agreement(first: Surface, second: Surface, box: Array) -> int:
    """1 for one surface with the same inside, −1 with opposite insides, 0 for two surfaces."""
    if first.axes != second.axes or (first.plane is None) != (second.plane is None):
        return 0
    if first.level.expression == second.level.expression:
        return 1
    widths = usable_widths(box)
    if first.shape or second.shape:
        is_same = first.shape is second.shape
        anywhere = np.zeros((1, len(widths)))
        slopes = (own.level.unchecked_gradient(anywhere) for own in (first, second))
        return int(np.sign(np.vdot(*slopes))) if is_same else 0
    if first.plane is not None and second.plane is not None:
        sign = 1 if first.plane[0] @ second.plane[0] > 0 else -1
        turn, shift = (
            first.plane[0] - sign * second.plane[0],
            first.plane[1] - sign * second.plane[1],
        )
        centre, units = np.nan_to_num(box.mean(axis=0)), np.abs(first.plane[0]) @ grain(box)
        return sign * bool(abs(turn @ centre - shift) + np.abs(turn) @ widths < units)
    spread = np.random.default_rng(0).uniform(-1, 1, (FEW_POINTS, len(widths)))
    starts = np.nan_to_num(box.mean(axis=0)) + spread * widths
    for one, other in ((first, second), (second, first)):
        points = found(project([one], starts, widths))
        if not len(points):
            return 0
        # The box may not be known yet, so the surface's own size sets the scale.
        size = np.minimum(widths, np.ptp(points, axis=0).max() or np.inf)
        units = NUMERICAL_ZERO * size + CANCELLED * np.abs(points).max(axis=0)
        if not (np.abs(other.distance(points, units)) < 1).all():
            return 0
    gradients = first.level.unchecked_gradient(points) * second.level.unchecked_gradient(points)
    return 1 if np.nansum(gradients) > 0 else -1
