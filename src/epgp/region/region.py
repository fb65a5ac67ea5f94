"""The region in which the field is modelled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.equations.expressions import Expression
from epgp.equations.residuals import is_affine
from epgp.equations.statements import Infinity, Period
from epgp.equations.variables import time_axis
from epgp.errors import EPGPError
from epgp.precision import CANCELLED, ROUNDING, SLIGHT
from epgp.region.boundaries import Boundary
from epgp.region.details import Details
from epgp.region.enclosing import Outline
from epgp.region.grading import Grading
from epgp.region.lattice import box_lattice, kronecker
from epgp.region.outline import Piece
from epgp.region.quadrature import Quadrature, adaptive_quadrature, sharp_parts
from epgp.region.sampling import Sampler
from epgp.region.surfaces import (
    Surface,
    box_faces,
    found,
    grain,
    inside_all,
    project,
    usable_widths,
    within,
)
from epgp.settings import SOME_POINTS

# As shares of the box: how soon after the onset the walls are read, how soon the initial values
# are, and how far from the walls those are read.
EARLIEST, _INSTANT, _CLEARANCE = SLIGHT, ROUNDING, 0.01
# The most by which points on an endless wall are moved outwards, as a factor of their distance.
_FARTHEST = 1e3


@dataclass(frozen=True, eq=False)
class Region:
    """Conditions and the space that they enclose, in the user's units.

    `box` (2, d) covers the domain, the data, the conditions and the periods. It has no width
    where nothing gives a range. `fences` are the walls and the inequalities, of which `free_faces`
    are the surfaces that carry no condition.
    """

    variables: tuple[str, ...]
    texts: tuple[str, ...]
    box: Array
    boundaries: tuple[Boundary, ...] = ()
    periods: tuple[Period, ...] = ()
    fences: tuple[Surface, ...] = ()
    free_faces: tuple[Surface, ...] = ()
    infinities: tuple[Infinity, ...] = ()
    outline: Outline | None = None
    grading: Grading | None = None
    interfaces: tuple[Boundary, ...] = ()  # those of the boundaries that lie between layers
    is_sudden: bool = False  # whether the start may differ from the walls where they meet
    _samplers: dict[object, Sampler] = field(default_factory=dict)
    _quadratures: dict[object, list[Quadrature]] = field(default_factory=dict)

    def contains(self, positions: Array) -> Array:
        """Whether each position (n, d) is inside or on all walls, inequalities and any outline."""
        inside = within(self.fences, positions, self.box)
        if self.outline is not None:
            inside[inside] = self.outline.contains(positions[inside])
        return inside

    @property
    def is_space(self) -> Array:
        """For each variable, whether it is one of space."""
        return np.asarray(np.arange(len(self.variables)) != time_axis(self.variables))

    @cached_property
    def open_ends(self) -> tuple[tuple[int, int], ...]:
        """Each axis and sign in which the region reaches a stated infinity."""
        stated = {infinity.end for infinity in self.infinities}
        every = [(int(axis), sign) for axis in np.flatnonzero(self.is_space) for sign in (-1, 1)]
        ends = [end for end in every if None in stated or end in stated]
        widths, periodic = usable_widths(self.box), [period.axis for period in self.periods]
        starts = box_lattice(SOME_POINTS, self.box)
        return tuple(
            (axis, sign)
            for axis, sign in ends
            if axis not in periodic
            and self.contains(starts + 1e3 * sign * widths * np.eye(len(widths))[axis]).any()
        )

    @cached_property
    def extent(self) -> Array:
        """Where conditions are read: the box, and as much again towards each open end."""
        extent, widths = self.box.copy(), usable_widths(self.box)
        for axis, sign in self.open_ends:
            extent[int(sign > 0), axis] += sign * widths[axis]
        return extent

    @cached_property
    def is_nonlinear(self) -> bool:
        """Whether any condition is nonlinear in the field."""
        residuals = (c.residual for boundary in self.boundaries for c in boundary.constraints)
        return not all(own is None or is_affine(own) for own in residuals)

    @property
    def start(self) -> float | None:
        """The time of the first initial condition."""
        crossings = (b.shape.crossing for b in self.boundaries if b.shape.involves_time)
        return min((crossing[1] for crossing in crossings if crossing), default=None)

    @property
    def starts_at_rest(self) -> bool:
        initial = [boundary for boundary in self.boundaries if boundary.shape.involves_time]
        return bool(initial) and all(c.value.is_zero for b in initial for c in b.constraints)

    @property
    def starts_evenly(self) -> bool:
        initial = [boundary for boundary in self.boundaries if boundary.shape.involves_time]
        return not any(b.where or c.value.axes for b in initial for c in b.constraints)

    def sampler(self, surface: Surface, fences: tuple[Surface, ...], box: Array) -> Sampler:
        if (key := (surface, fences, box.tobytes())) not in self._samplers:
            self._samplers[key] = Sampler(surface, fences, box)
        return self._samplers[key]

    @cached_property
    def details(self) -> Details:
        """The parts of its edge that are small in the box: holes, wires, notches and patches."""
        pieces = {(b.surface, b.where): b for b in self.boundaries if not b.shape.involves_time}
        samplers = [self._sampler_of(boundary) for boundary in pieces.values()]
        samplers += [self.sampler(face, self.fences, self.extent) for face in self.free_faces]
        return Details.among([w for own in samplers for w in own.windows], self.box, self.is_space)

    @property
    def is_graded(self) -> bool:
        """Whether its boundary points crowd towards corners, an onset or small details."""
        return self.grading is not None or len(self.details) > 0

    @property
    def has_partial_walls(self) -> bool:
        """Whether a steady field in the plane has a slit, or a wall whose condition changes."""
        is_plane = len(self.variables) == 2 and self.is_space.all()
        parts = {(b.surface, b.piece.key) for b in self.boundaries if b.where}
        is_divided = len({surface for surface, _ in parts}) < len(parts)
        is_divided &= not self.interfaces
        return bool(is_plane and (is_divided or any(b.is_face for b in self.boundaries)))

    @property
    def face_gap(self) -> float:
        """The distance from a slit at which its faces are read: just beyond rounding and, with
        layers, beyond the band that two layers share."""
        rounding = 32 * np.spacing(np.abs(self.extent).max() + usable_widths(self.extent).max())
        return float(10 * np.linalg.norm(grain(self.box)) if self.interfaces else rounding)

    @property
    def blur(self) -> float:
        """A relative error of the field that no residual shows. Rounding the edges of a small part
        changes its size, and a small hole lets in heat before the walls are first read."""
        rounding = np.spacing(np.abs(self.box).max(axis=0)) / usable_widths(self.box)
        is_early = len(self.details) and self.grading and self.grading.onset
        return float(
            max(rounding.max() / self.details.sizes.min(initial=1), EARLIEST * bool(is_early))
        )

    def _sampler_of(self, boundary: Boundary) -> Sampler:
        return self.sampler(boundary.shape, (*self.fences, *boundary.where), self.extent)

    def points_near(self, piece: Piece, starts: Array) -> Array:
        """The points of a piece in the region that are nearest to some `starts`."""
        near = found(project([piece.surface], starts, usable_widths(self.box)))
        fences = (*piece.where, *box_faces(self.variables, self.extent))
        return np.asarray(near[within(fences, near, self.box) & self.contains(near)])

    def quadrature(self, boundary: Boundary, count: int) -> tuple[Array, Array]:
        """Points of a boundary with their relative weights: Gauss's on a plain face of a box, and
        otherwise even ones. Least squares on Gauss's points is an orthogonal projection, so the
        detail that a basis lacks is not aliased into the rest."""
        is_plain = self.outline is None and not (self.is_graded or boundary.is_face)
        if is_plain and (rule := self._sampler_of(boundary).quadrature(count)):
            return rule
        return (points := self.sample(boundary, count, 0)), np.ones(len(points))

    def sample(self, boundary: Boundary, count: int, seed: int) -> Array:
        """About `count` even points of the boundary, edges included, and any graded ones."""
        points = self._sampler_of(boundary)(count, seed)
        if self.outline is not None:
            points = points[self.outline.contains(points)]
        if not len(points):
            raise EPGPError(
                f"`{boundary.text}` holds at no point of the region. Check its surface against "
                "the domain and the other walls, or state the inside with an inequality."
            )
        piece = Piece(boundary.shape, boundary.where)
        points = np.vstack([points, self.crowded(piece, count, seed)])
        if self.is_sudden and boundary.shape.involves_time:
            points = self._clear_of_walls(points)
        points = self._graded(self.grading, boundary, points, seed) if self.grading else points
        if boundary.is_face and boundary.plane:
            normal, offset = boundary.plane
            points = points - np.outer(points @ normal - offset + self.face_gap, normal)
        return points

    def crowded(self, piece: Piece, count: int, seed: int) -> Array:
        """Points that crowd towards the details beside a piece, to go with `count` even ones."""
        if not len(self.details):
            return self.box[:0]
        windows = self.sampler(piece.surface, (*self.fences, *piece.where), self.extent).windows
        starts = self.details.around(piece.surface, windows, count, np.random.default_rng(seed))
        return self.points_near(piece, starts)

    def _inside(self, rule: Quadrature, where: Sequence[Surface] = ()) -> Quadrature:
        fences = (*where, *box_faces(self.variables, self.extent))
        return rule.take(within(fences, rule.positions, self.box) & self.contains(rule.positions))

    def sharp_points(self, boundary: Boundary, values: Array) -> list[Quadrature]:
        """A rule for each part of a boundary, if its values may have narrow features there."""
        formulas = [constraint.value.expression for constraint in boundary.constraints]
        if not (parts := sharp_parts(formulas, len(self.variables), values)):
            return []
        if (key := (self._sampler_of(boundary), *parts)) not in self._quadratures:
            fences, windows = (*self.fences, *boundary.where), self._sampler_of(boundary).windows
            rules = (adaptive_quadrature(parts, own, fences, boundary.shape) for own in windows)
            self._quadratures[key] = [own for own in rules if own.axes.any()]
        inside = (self._inside(own, boundary.where) for own in self._quadratures[key])
        return [own for own in inside if len(own.shares)]

    def sharp_points_inside(self, formula: Expression, values: Array) -> list[Quadrature]:
        """A rule for the whole region, if the formula may have narrow features there."""
        if not (parts := sharp_parts([formula], len(self.variables), values)):
            return []
        rule = self._inside(adaptive_quadrature(parts, self.box, self.fences))
        return [rule] if len(rule.shares) and rule.axes.any() else []

    def far_points(self, piece: Piece, points: Array, rng: np.random.Generator) -> Array:
        """Further points, ever sparser outwards, on a wall that runs to infinity. There are none
        unless some of its `points` lie well beyond the box."""
        widths, middle = usable_widths(self.box), self.box.mean(axis=0)
        is_beyond = np.abs(points - middle) > 1.3 * widths
        if piece.surface.involves_time or not is_beyond.any():
            return points[:0]
        starts = rng.choice(points[is_beyond.any(axis=1)], 2 * len(points))
        stretch = np.where(is_beyond.any(axis=0), _FARTHEST ** kronecker(len(starts), 1, rng), 1)
        far = found(project([piece.surface], middle + stretch * (starts - middle), widths))
        return np.asarray(far[inside_all(piece.where, far, widths) & self.contains(far)])

    def _clear_of_walls(self, points: Array) -> Array:
        walls = (b.shape for b in self.boundaries if not b.shape.involves_time)
        gaps = [np.abs(w.distance(points, usable_widths(self.box))) for w in walls]
        for own in (own for own in self.periods if self.is_space[own.axis]):
            shares = (points[:, own.axis] - own.low) / (own.high - own.low)
            gaps.append(np.abs(shares - shares.round()))
        least = np.min([np.ones(len(points)), *gaps], axis=0)
        # Between many layers, no point has that much room.
        return np.asarray(points[least > min(_CLEARANCE, least.max(initial=0) / 2)])

    def _graded(self, grading: Grading, boundary: Boundary, points: Array, seed: int) -> Array:
        rng, widths = np.random.default_rng(seed), usable_widths(self.box)
        near = np.concatenate([points[:0], *grading.rays(boundary, rng)])
        if (time := time_axis(self.variables)) is not None:
            near = np.tile(near, (8, 1))
            near[:, time] = rng.choice(points[:, time], len(near))
        if len(near):
            near = found(project([boundary.shape], near, widths))
            near = near[inside_all(boundary.where, near, widths, CANCELLED) & self.contains(near)]
        points = np.concatenate([points, near, self.far_points(boundary.piece, points, rng)])
        if grading.onset is not None:
            axis, start = grading.onset
            if boundary.shape.involves_time:
                points[:, axis] += max(_INSTANT * widths[axis], 4 * np.spacing(start))
                return self._clear_of_walls(points)
            is_early = (rng.random(len(points)) < 0.4) | (points[:, axis] <= start)
            points[is_early, axis] = start + widths[axis] * EARLIEST ** rng.random(is_early.sum())
            points = points[within(boundary.where, points, self.box)]
        # On a corner itself, two conditions may disagree.
        return np.asarray(points[(grading.singularities.distances(points) > CANCELLED).all(axis=1)])
