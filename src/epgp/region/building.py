"""From conditions, a domain and data to the region that they describe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from epgp.arrays import Array
from epgp.equations.conditions import split_conditions
from epgp.equations.layers import has_jump
from epgp.equations.statements import Condition, Inequality, Infinity, Period
from epgp.errors import EPGPError, EquationError
from epgp.pde import PDE
from epgp.precision import NUMERICAL_ZERO
from epgp.region.boundaries import Boundary, oriented_constraints
from epgp.region.contradictions import check_agreement
from epgp.region.enclosing import Outline, find_outline
from epgp.region.layers import surfaces_of, with_interfaces
from epgp.region.outline import Piece, extremes, involved_axes, vertices
from epgp.region.region import Region
from epgp.region.sides import (
    DataPlaces,
    check_data_inside,
    enclosed_point,
    side_of_data,
    side_of_point,
    sides_of_cell,
)
from epgp.region.skin import inner_sides
from epgp.region.slits import ends_of, may_be_slit, segments, without_loose
from epgp.region.surfaces import TOLERANCE, Surface, agreement, box_faces, usable_widths
from epgp.settings import FEW_POINTS

# The most positions of each table that are used to find the inside of an outline.
_DATA_SIDED = 5000
# The box may grow with each search, and the next then reaches farther.
_SEARCHES = 3


def build_region(
    pde: PDE,
    conditions: str | Sequence[str],
    box: Array,
    data: DataPlaces,
    wanted: Array | float = np.nan,
) -> Region:
    """The region that the conditions enclose.

    `box` (2, d) is the stated domain, with NaN for the variables left out. Those cover the `wanted`
    box, which cuts off no wall. The inside of a wall is given by an inequality, else the data, else
    the domain's centre, else the vertices.
    """
    texts, domain = split_conditions(conditions), np.asarray(box, dtype=float)
    box = np.where(np.isnan(domain), wanted, domain)
    centre = box.mean(axis=0)
    for _, _, positions in data:
        _cover(box, positions, range(len(pde.variables)))
    # A place that is to be learned tells no side.
    data = [own for own in data if not np.isnan(own[2]).any()]
    if not texts and not pde.layering:
        return Region(pde.variables, (), np.nan_to_num(box))

    statements = pde.read_conditions(texts)
    periods = _distinct([s for s in statements if isinstance(s, Period)])
    inequalities = [Surface(s.level) for s in statements if isinstance(s, Inequality)]
    infinities = tuple(s for s in statements if isinstance(s, Infinity))
    unions = {
        fence: list(map(Surface, members))
        for fence in inequalities
        if (members := Inequality(fence.level, "").members)
    }
    stated = [s for s in statements if isinstance(s, Condition) and not has_jump(s)]
    pieces = [Piece(Surface(c.level), tuple(map(Surface, c.where))) for c in stated]
    ends = [(period.axis, end) for period in periods for end in (period.low, period.high)]
    ends += [piece.surface.crossing for piece in pieces if piece.surface.crossing]
    ends += [f.crossing for f in inequalities if f.crossing and np.isnan(domain[0, f.axes[0]])]
    for axis, end in ends:
        _cover(box, np.full((1, box.shape[1]), end), [axis])
    for fence in inequalities:
        check_data_inside(fence, data, usable_widths(box))

    # A range without width marks a place of interest, and does not cut the region short.
    domain = np.where(domain[0] < domain[1], domain, np.nan)
    pieces = [_on_union(piece, unions, box) for piece in pieces]
    joined = [member for own in unions.values() for member in own]
    sides = _Sides(stated, pieces, inequalities, joined, domain, box)
    sides.decide_sides(data, centre, bool(infinities))
    boundaries = tuple(sides.boundary(index, pde.learned) for index in range(len(stated)))
    fences = (*inequalities, *{b.surface: b.shape for b in boundaries if b.is_fence}.values())
    # In open space every obstacle matters, wherever answers are wanted.
    domain = domain * np.nan if infinities else domain
    obstacles = surfaces_of(pde.layering, box) if pde.layering and infinities else []
    _cover_obstacles(box, obstacles, pieces if infinities else [])
    edges = [*sides.outline, *map(Piece, obstacles)]
    _extend_to_walls(box, domain, edges, [*fences, *box_faces(pde.variables, domain)])
    box, faces = np.nan_to_num(box), tuple(sides.free_faces)
    where = np.concatenate([box[:0], *(positions[:_DATA_SIDED] for *_, positions in data)])
    outline = _outline(_open_pieces(boundaries), fences, box, where, bool(infinities))
    region = Region(
        pde.variables, texts, box, boundaries, periods, fences, faces, infinities, outline
    )
    region = _sided(region, sides, pde, data)
    jumps = [s for s in statements if isinstance(s, Condition) and has_jump(s)]
    return with_interfaces(region, pde.layering, jumps) if pde.layering else region


def _cover_obstacles(box: Array, interfaces: Sequence[Surface], pieces: Sequence[Piece]) -> None:
    """Extend the box, in place, a little past flat interfaces and the tips of slits."""
    for axis, end in (own.crossing for own in interfaces if own.crossing):
        _cover(box, end + np.outer([-0.1, 0.1], usable_widths(box)), [axis])
    for piece in filter(may_be_slit, pieces):
        if len(tips := ends_of(piece, box)):
            reach = np.ptp(tips, axis=0).max() / 4
            _cover(box, np.vstack([tips - reach, tips + reach]), [0, 1])


def _sided(region: Region, sides: "_Sides", pde: PDE, data: DataPlaces) -> Region:
    """The region with each wall facing away from the outline's inside, and with two faces for each
    slit."""
    boundaries = region.boundaries
    if region.outline is not None and not _keeps_every_condition(region):
        region = replace(region, outline=None)
    if region.outline is not None:
        for index, boundary in enumerate(boundaries):
            sides.signs[index] = (
                _side_in(region, boundary, sides.pieces[index]) or sides.signs[index]
            )
        boundaries = tuple(sides.boundary(index, pde.learned) for index in range(len(boundaries)))
        region = replace(region, boundaries=boundaries)
    slits = [n for n, own in enumerate(boundaries) if _is_slit(region, own, data)]
    for index in slits:
        sides.signs[index] = 1
    if unsided := sides.unsided():
        raise _unclear(unsided)
    check_agreement(pde, region)
    if slits:
        kept = (own for n, own in enumerate(boundaries) if n not in slits)
        both = (sides.face(index, sign, pde.learned) for index in slits for sign in (1, -1))
        region = replace(region, boundaries=(*kept, *both))
    return region


def _outline(
    groups: Sequence[Sequence[Piece]],
    fences: Sequence[Surface],
    box: Array,
    data: Array,
    is_open: bool,
) -> Outline | None:
    """The outline that all pieces form or, failing that, the pieces without loose ends."""
    found, pieces = find_outline(groups, fences, box, data, is_open), list(chain(*groups))
    if found or len(kept := without_loose([*pieces, *map(Piece, fences)], box)) == len(
        pieces
    ) + len(fences):
        return found
    groups = [own for group in groups if (own := [piece for piece in group if piece in kept])]
    return find_outline(groups, fences, box, data, is_open)


def _is_slit(region: Region, boundary: Boundary, data: DataPlaces) -> bool:
    """Whether a boundary has the region on both sides. A lone piece with all of the data on one
    side is a wall instead, even if predictions are wanted on the other."""
    if not may_be_slit(boundary.piece) or not list(segments(region, boundary)):
        return False
    if (
        inner_sides(region, boundary.shape, region.sample(boundary, FEW_POINTS, 0)).mean() ** 2
        > 0.02
    ):
        return False
    if region.infinities or any(own.surface != boundary.surface for own in region.boundaries):
        return True
    sides = [boundary.shape.distance(own, usable_widths(region.box)) for *_, own in data]
    return not data or all(any((sign * own > TOLERANCE).any() for own in sides) for sign in (1, -1))


def _unclear(text: str) -> EquationError:
    return EquationError(
        f"It is not clear which side of `{text}` is the inside. Add an inequality to the "
        "conditions, such as `x > 0` or `y < x`."
    )


def _on_union(piece: Piece, unions: Mapping[Surface, Sequence[Surface]], box: Array) -> Piece:
    """A condition on a surface of a union holds where that is the union's own edge."""
    edges = (
        union.facing(-1)
        for union, members in unions.items()
        if any(agreement(piece.surface, member, box) for member in members)
    )
    return Piece(piece.surface, (*piece.where, *edges))


def _open_pieces(boundaries: Sequence[Boundary]) -> list[list[Piece]]:
    """The pieces in space that lie on no wall and may close into an outline, grouped by surface."""
    walls, groups = {b.surface for b in boundaries if b.is_fence}, dict[int, list[Piece]]()
    for boundary in boundaries:
        if boundary.surface not in walls and not boundary.shape.involves_time:
            groups.setdefault(boundary.surface, []).append(boundary.piece)
    pieces = (piece for group in groups.values() for piece in group)
    # Whole planes that hold only at some times enclose nothing.
    can_close = any(piece.where or piece.surface.plane is None for piece in pieces)
    return (
        list(groups.values()) if can_close and len(boundaries[0].shape.level.variables) > 1 else []
    )


def _keeps_every_condition(region: Region) -> bool:
    """Whether every condition has points in the region. If not, the outline is a partition inside
    it."""
    try:
        return all(len(region.sample(boundary, FEW_POINTS, 0)) for boundary in region.boundaries)
    except EPGPError:
        return False


def _side_in(region: Region, boundary: Boundary, piece: Piece) -> int:
    if boundary.is_fence or boundary.shape.involves_time:
        return 0
    points = region.sample(boundary, FEW_POINTS, 0)
    return int(np.sign(inner_sides(region, piece.surface, points).sum()))


class _Sides:
    """The conditions' surfaces while their sides are being decided."""

    def __init__(
        self,
        conditions: Sequence[Condition],
        pieces: Sequence[Piece],
        inequalities: Sequence[Surface],
        members: Sequence[Surface],
        domain: Array,
        box: Array,
    ) -> None:
        self.conditions, self.inequalities, self.members = conditions, inequalities, members
        self.domain, self.box, self.widths = domain, box, usable_widths(box)
        self.is_ode = box.shape[1] == 1
        self.surfaces: list[Surface] = []
        self.numbers = [self._number(piece.surface) for piece in pieces]
        # Pieces of one surface share its level, so that their signs can be compared.
        self.pieces = []
        for piece, number in zip(pieces, self.numbers, strict=True):
            same = self.surfaces[number]
            sign = 1 if same is piece.surface else agreement(piece.surface, same, box)
            self.pieces.append(Piece(piece.surface.facing(sign), piece.where))
        self.walls = [self._is_wall(piece) for piece in self.pieces]
        self.signs = [0] * len(pieces)

    @property
    def outline(self) -> list[Piece]:
        """The distinct pieces in space, and the inequalities' surfaces that have no condition."""
        unique = {
            (number, piece.where): piece
            for number, piece in zip(self.numbers, self.pieces, strict=True)
            if not piece.surface.involves_time
        }
        return [*unique.values(), *map(Piece, self.free_faces)]

    @cached_property
    def free_faces(self) -> list[Surface]:
        """The surfaces of the inequalities that have no condition."""
        plain = [f for f in self.inequalities if not Inequality(f.level, "").members]
        faces = [f for f in (*plain, *self.members) if not f.involves_time]
        return [f for f in faces if not any(agreement(f, s, self.box) for s in self.surfaces)]

    def _number(self, surface: Surface) -> int:
        for number, other in enumerate(self.surfaces):
            if agreement(surface, other, self.box):
                return number
        self.surfaces.append(surface)
        return len(self.surfaces) - 1

    def _is_wall(self, piece: Piece) -> bool:
        if (piece.where and not piece.surface.shape) or piece.surface.involves_time:
            return False
        if not self.is_ode:
            return True
        crossing = piece.surface.crossing
        return crossing is not None and np.count_nonzero(self.box == crossing[1]) == 1

    def decide_sides(self, data: DataPlaces, domain_centre: Array, is_open: bool) -> None:
        self.signs = [self._evident_side(i, piece, data) for i, piece in enumerate(self.pieces)]
        walls = {n: i for i, n in enumerate(self.numbers) if self.walls[i]}.values()
        surfaces, signs = [self.pieces[i].surface for i in walls], [self.signs[i] for i in walls]
        has_domain = any(np.isfinite(domain_centre[list(own.axes)]).any() for own in surfaces)
        cell = sides_of_cell(surfaces, signs, self.inequalities, self.box, is_open, has_domain)
        for index, sign in zip(walls, cell, strict=True):
            self.signs[index] = sign
        self._share_sides()
        for index, piece in enumerate(self.pieces):
            # The middle of a shape may lie in a hole.
            side = side_of_point(piece.surface, domain_centre, self.widths)
            self.signs[index] = self.signs[index] or (1 if piece.surface.shape else side)
        self._share_sides()
        if not self.unsided():
            return
        variables = self.surfaces[0].level.variables
        decided = zip(self.pieces, self.signs, self.walls, strict=True)
        fences = [piece.surface.facing(sign) for piece, sign, wall in decided if sign and wall]
        fences += [*self.inequalities, *box_faces(variables, self.domain)]
        centre, widths = self.box[0] * np.nan, self.widths
        closing = without_loose(self.outline, self.box)
        is_closed = len(closing) > 2 or any(not (own.where or own.surface.plane) for own in closing)
        if outline := closing if is_closed else self.outline:
            centre, widths = enclosed_point(outline, fences, self.box)
        for index in self._undecided:
            self.signs[index] = side_of_point(self.pieces[index].surface, centre, widths)
            if not self.signs[index] and self.walls[index]:
                raise _unclear(self.conditions[index].text)
        self._share_sides()

    @property
    def _undecided(self) -> list[int]:
        needs = (
            wall or c.needs_normal for wall, c in zip(self.walls, self.conditions, strict=True)
        )
        return [index for index, need in enumerate(needs) if need and not self.signs[index]]

    def unsided(self) -> str:
        """The text of the first condition that needs a side and has none; empty if there is
        none."""
        return next((self.conditions[index].text for index in self._undecided), "")

    def _evident_side(self, index: int, piece: Piece, data: DataPlaces) -> int:
        surface, needs_normal = piece.surface, self.conditions[index].needs_normal
        for fence in (*self.inequalities, *self.members):
            if sign := agreement(surface, fence, self.box):
                return sign
        if self.is_ode and self.walls[index]:
            return side_of_point(surface, self.box.mean(axis=0), self.widths)
        strict = self.walls[index] or (
            needs_normal
            and not (surface.involves_time or may_be_slit(piece))
            and self._is_alone(piece)
        )
        return side_of_data(piece, data, self.widths, strict and not self.is_ode)

    def _is_alone(self, piece: Piece) -> bool:
        """Whether no piece of another surface could close an outline with it."""
        others = (own for own in self.pieces if own.where and not own.surface.involves_time)
        return all(agreement(own.surface, piece.surface, self.box) for own in others)

    def _share_sides(self) -> None:
        """Give every piece the side of the wall that it lies on."""
        decided = zip(self.numbers, self.signs, self.walls, strict=True)
        sides = {number: sign for number, sign, wall in decided if wall and sign}
        self.signs = [sides.get(n, sign) for n, sign in zip(self.numbers, self.signs, strict=True)]

    def face(self, index: int, sign: int, learned: tuple[str, ...]) -> Boundary:
        """One side of a slit."""
        self.signs[index] = sign
        return replace(self.boundary(index, learned), is_face=True)

    def boundary(self, index: int, learned: tuple[str, ...]) -> Boundary:
        condition, piece = self.conditions[index], self.pieces[index]
        sign = self.signs[index]
        if not sign:
            # Nothing depends on this side. Taking the later one suits an initial condition.
            sign = -1 if piece.surface.plane is None or piece.surface.plane[0].sum() > 0 else 1
        shape = piece.surface.facing(sign)
        constraints = oriented_constraints(condition, shape, learned)
        number, is_wall = self.numbers[index], self.walls[index] and not piece.where
        return Boundary(condition.text, number, shape, piece.where, bool(is_wall), constraints)


def _cover(box: Array, points: Array, axes: Sequence[int]) -> None:
    """Extend the box, in place, to hold the points along some axes."""
    if len(points):
        for axis in axes:
            box[0, axis] = np.fmin(box[0, axis], points[:, axis].min())
            box[1, axis] = np.fmax(box[1, axis], points[:, axis].max())


def _distinct(periods: Sequence[Period]) -> tuple[Period, ...]:
    by_axis: dict[int, Period] = {}
    for period in periods:
        first = by_axis.setdefault(period.axis, period)
        if not np.isclose(
            first.high - first.low, period.high - period.low, rtol=NUMERICAL_ZERO, atol=0
        ):
            raise EquationError(
                f"`{first.text}` and `{period.text}` contradict each other. Remove one."
            )
    return tuple(by_axis.values())


def _extend_to_walls(
    box: Array, domain: Array, pieces: Sequence[Piece], fences: Sequence[Surface]
) -> None:
    """Widen the box, in the variables left out of the domain, to slanted and curved walls."""
    slanted = [piece for piece in pieces if piece.surface.crossing is None]
    axes = involved_axes(slanted)
    ends = {(f.crossing[0], f.plane[0].sum() > 0) for f in fences if f.crossing and f.plane}
    left_out = [axis for axis in axes if not {(axis, True), (axis, False)} <= ends]
    left_out = [axis for axis in left_out if np.isnan(domain[0, axis])]
    if not left_out:
        return
    faces = map(Piece, box_faces(slanted[0].surface.level.variables, domain))
    meeting = [piece for piece in (*pieces, *faces) if set(piece.surface.axes) <= set(axes)]
    for _ in range(_SEARCHES):
        start = box.copy()
        _cover(box, vertices(meeting, fences, start), left_out)
        for piece in slanted:
            if piece.surface.plane is None:
                own_axes = [axis for axis in left_out if axis in piece.surface.axes]
                _cover(box, extremes(piece, fences, start), own_axes)
        # A search from a box of another size, or in another place, may have missed some.
        guess, widths = usable_widths(start), usable_widths(box)
        shift = np.abs(box.mean(axis=0) - np.nan_to_num(start.mean(axis=0)))
        if not (np.fmax(shift, guess) > 10 * widths)[left_out].any():
            break
