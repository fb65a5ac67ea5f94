"""From conditions, a domain and data to the region that they describe."""

from collections.abc import Sequence

import numpy as np

from epgp.arrays import Array
from epgp.equations.conditions import Condition, Inequality, Period, split_conditions
from epgp.errors import EquationError
from epgp.pde import PDE
from epgp.region.boundaries import Boundary, oriented_constraints
from epgp.region.contradictions import check_agreement
from epgp.region.outline import Piece, extremes, involved_axes, vertices
from epgp.region.region import Region
from epgp.region.sides import (
    Data,
    check_data_inside,
    enclosed_point,
    side_of_data,
    side_of_point,
)
from epgp.region.surfaces import Surface, agreement, box_faces, usable_widths


def build_region(pde: PDE, conditions: str | Sequence[str], box: Array, data: Data) -> Region:
    """The region that the conditions enclose.

    `box` (2, d) is the stated domain, with NaN for the variables left out. The inside of a wall
    is given by an inequality, else the data, else the domain's centre, else the vertices.
    """
    texts, domain = split_conditions(conditions), np.asarray(box, dtype=float)
    box = domain.copy()
    for _, _, positions in data:
        _cover(box, positions, range(len(pde.variables)))
    if not texts:
        return Region((), np.nan_to_num(box))

    statements = pde.read_conditions(texts)
    periods = _distinct([s for s in statements if isinstance(s, Period)])
    inequalities = [Surface(s.level) for s in statements if isinstance(s, Inequality)]
    stated = [s for s in statements if isinstance(s, Condition)]
    pieces = [Piece(Surface(c.level), tuple(map(Surface, c.where))) for c in stated]
    ends = [(period.axis, end) for period in periods for end in (period.low, period.high)]
    ends += [piece.surface.crossing for piece in pieces if piece.surface.crossing]
    ends += [f.crossing for f in inequalities if f.crossing and np.isnan(domain[0, f.axes[0]])]
    for axis, end in ends:
        _cover(box, np.full((1, box.shape[1]), end), [axis])
    for fence in inequalities:
        check_data_inside(fence, data, usable_widths(box))

    # A range without width marks a place of interest, and does not cut the region short.
    centre, domain = domain.mean(axis=0), np.where(domain[0] < domain[1], domain, np.nan)
    layout = _Layout(stated, pieces, inequalities, domain, box)
    layout.decide_sides(data, centre)
    boundaries = tuple(layout.boundary(index, pde.learned) for index in range(len(stated)))
    fences = (*inequalities, *{b.surface: b.shape for b in boundaries if b.is_wall}.values())
    _extend_to_walls(box, domain, layout.outline, [*fences, *box_faces(pde.variables, domain)])
    region = Region(texts, np.nan_to_num(box), boundaries, periods, fences)
    check_agreement(pde, region)
    return region


class _Layout:
    """The conditions' surfaces while their sides are being decided."""

    def __init__(
        self,
        conditions: Sequence[Condition],
        pieces: Sequence[Piece],
        inequalities: Sequence[Surface],
        domain: Array,
        box: Array,
    ) -> None:
        self.conditions, self.inequalities = conditions, inequalities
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
        """The pieces in space, with each whole surface once, and the inequalities."""
        unique = {
            (number, piece.where): piece
            for number, piece in zip(self.numbers, self.pieces, strict=True)
            if not piece.surface.involves_time
        }
        others = [f for f in self.inequalities if not f.involves_time]
        others = [f for f in others if not any(agreement(f, s, self.box) for s in self.surfaces)]
        return [*unique.values(), *map(Piece, others)]

    def _number(self, surface: Surface) -> int:
        for number, other in enumerate(self.surfaces):
            if agreement(surface, other, self.box):
                return number
        self.surfaces.append(surface)
        return len(self.surfaces) - 1

    def _is_wall(self, piece: Piece) -> bool:
        if piece.where or piece.surface.involves_time:
            return False
        if not self.is_ode:
            return True
        crossing = piece.surface.crossing
        return crossing is not None and np.count_nonzero(self.box == crossing[1]) == 1

    def decide_sides(self, data: Data, domain_centre: Array) -> None:
        for index, piece in enumerate(self.pieces):
            sign = self._evident_side(index, piece, data)
            self.signs[index] = sign or side_of_point(piece.surface, domain_centre, self.widths)
        self._share_sides()
        open_ones = [
            index
            for index, sign in enumerate(self.signs)
            if not sign and (self.walls[index] or self.conditions[index].needs_normal)
        ]
        if not open_ones:
            return
        variables = self.surfaces[0].level.variables
        decided = zip(self.pieces, self.signs, self.walls, strict=True)
        fences = [piece.surface.facing(sign) for piece, sign, wall in decided if sign and wall]
        fences += [*self.inequalities, *box_faces(variables, self.domain)]
        centre, widths = self.box[0] * np.nan, self.widths
        if outline := self.outline:
            centre, widths = enclosed_point(outline, fences, self.box)
        for index in open_ones:
            self.signs[index] = side_of_point(self.pieces[index].surface, centre, widths)
            if not self.signs[index]:
                raise EquationError(
                    f"It is not clear which side of `{self.conditions[index].text}` is the "
                    "inside. Add an inequality to the conditions, such as `x > 0` or `y < x`."
                )
        self._share_sides()

    def _evident_side(self, index: int, piece: Piece, data: Data) -> int:
        surface, needs_normal = piece.surface, self.conditions[index].needs_normal
        for fence in self.inequalities:
            if sign := agreement(surface, fence, self.box):
                return sign
        if self.is_ode and self.walls[index]:
            return side_of_point(surface, self.box.mean(axis=0), self.widths)
        strict = self.walls[index] or (needs_normal and not surface.involves_time)
        return side_of_data(piece, data, self.widths, strict and not self.is_ode)

    def _share_sides(self) -> None:
        """Give every piece the side of the wall that it lies on."""
        decided = zip(self.numbers, self.signs, self.walls, strict=True)
        sides = {number: sign for number, sign, wall in decided if wall and sign}
        self.signs = [sides.get(n, sign) for n, sign in zip(self.numbers, self.signs, strict=True)]

    def boundary(self, index: int, learned: tuple[str, ...]) -> Boundary:
        condition, piece = self.conditions[index], self.pieces[index]
        sign = self.signs[index]
        if not sign:
            # Nothing depends on this side. Taking the later one suits an initial condition.
            sign = -1 if piece.surface.plane is None or piece.surface.plane[0].sum() > 0 else 1
        shape = piece.surface.facing(sign)
        constraints = oriented_constraints(condition, shape, learned)
        number, is_wall = self.numbers[index], bool(self.walls[index])
        return Boundary(condition.text, number, shape, piece.where, is_wall, constraints)


def _cover(box: Array, points: Array, axes: Sequence[int]) -> None:
    if len(points):
        for axis in axes:
            box[0, axis] = np.fmin(box[0, axis], points[:, axis].min())
            box[1, axis] = np.fmax(box[1, axis], points[:, axis].max())


def _distinct(periods: Sequence[Period]) -> tuple[Period, ...]:
    by_axis: dict[int, Period] = {}
    for period in periods:
        first = by_axis.setdefault(period.axis, period)
        if not np.isclose(first.high - first.low, period.high - period.low, rtol=1e-12, atol=0):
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
    left_out = [axis for axis in axes if np.isnan(domain[0, axis])]
    if not left_out:
        return
    faces = map(Piece, box_faces(slanted[0].surface.level.variables, domain))
    meeting = [piece for piece in (*pieces, *faces) if set(piece.surface.axes) <= set(axes)]
    start = box.copy()
    _cover(box, vertices(meeting, fences, start), left_out)
    for piece in slanted:
        if piece.surface.plane is None:
            own_axes = [axis for axis in left_out if axis in piece.surface.axes]
            _cover(box, extremes(piece, fences, start), own_axes)
