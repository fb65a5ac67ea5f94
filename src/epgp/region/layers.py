"""Layers in a region: which one holds a position, and the conditions on their interfaces."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.equations.expressions import ZERO
from epgp.equations.formulas import Formula, describe
from epgp.equations.layers import SIDE_SYMBOL, Layering
from epgp.equations.residuals import readings_in
from epgp.equations.statements import Condition, Inequality
from epgp.errors import EquationError, LimitError
from epgp.precision import ROUNDOFF
from epgp.region.boundaries import Boundary, Constraint, oriented_constraints
from epgp.region.lattice import lattice
from epgp.region.region import Region
from epgp.region.sampling import Sampler
from epgp.region.surfaces import (
    NUDGE,
    SMALLEST,
    Surface,
    agreement,
    beside,
    box_faces,
    grain,
    inside_all,
    usable_widths,
    within,
)
from epgp.settings import SOME_POINTS, USUAL_POINTS

Fences = tuple[Surface, ...]

# In grains: how near an interface a point is on it.
_ON = 5.0
# Points in and round the box, which find each layer.
_TRIAL_POINTS = 3000
# As a share of a layer's width: how far its points may fall short of its edge.
_SHORT = 0.05


@dataclass(frozen=True, eq=False)
class Partition:
    """The layers of a system, in a `box` (2, d)."""

    layering: Layering
    box: Array

    @cached_property
    def fences(self) -> list[tuple[Surface, ...]]:
        return [tuple(map(Surface, layer.levels)) for layer in self.layering.layers]

    @cached_property
    def bounds(self) -> list[list[Surface]]:
        """The surfaces of each layer, with a union taken apart."""
        members = (
            [own for level in layer.levels for own in Inequality(level, "").members or [level]]
            for layer in self.layering.layers
        )
        return [list(map(Surface, own)) for own in members]

    def distances(self, positions: Array) -> Array:
        """The signed distances (layers, n) from each layer, in units of `grain`: negative
        inside."""
        units = grain(self.box)
        each = ([own.distance(positions, units) for own in layer] for layer in self.fences)
        return np.nan_to_num([np.max(own, axis=0) for own in each], nan=np.inf)

    def shares(self, positions: Array) -> Array:
        """Each layer's share (layers, n) of each position. Layers share a position on their
        interface equally, and one in a gap goes to the nearest layer."""
        return _shares(self, np.asarray(positions, dtype=float).tobytes())


@lru_cache(maxsize=2)
def _shares(partition: Partition, positions: bytes) -> Array:
    """Cached, since the blocks of all layers ask for the same positions one after the other."""
    distances = partition.distances(np.frombuffer(positions).reshape(-1, partition.box.shape[1]))
    is_in = distances <= np.maximum(distances.min(axis=0), 0) + _ON
    found = np.asarray(is_in / is_in.sum(axis=0))
    found.flags.writeable = False
    return found


def surfaces_of(layering: Layering, box: Array) -> list[Surface]:
    """The surfaces that bound a layer. A plane across an axis faces its larger values."""
    found: list[Surface] = []
    for surface in itertools.chain(*Partition(layering, box).bounds):
        if not any(agreement(surface, other, box) for other in found):
            found.append(_forward(surface))
    return found


def _forward(surface: Surface) -> Surface:
    is_backward = surface.crossing and surface.plane and surface.plane[0].sum() < 0
    return surface.facing(-1 if is_backward else 1)


def _kind(operator: sympy.ImmutableMatrix, frequencies: set[sympy.Symbol]) -> tuple[int, set[int]]:
    """The order in space of the terms that jump, and their unknowns."""
    entries = operator.diff(SIDE_SYMBOL).todok()
    numerators = (sympy.numer(sympy.together(entry)) for entry in entries.values())
    orders = (sympy.Poly(own, *frequencies).total_degree() for own in numerators)
    return max(orders, default=-1), {unknown for _, unknown in entries}


def _plain(constraint: Constraint) -> Constraint:
    """The constraint without a factor of the normal that all its terms share."""
    if constraint.operator.rows > 1 or constraint.residual or not constraint.value.is_zero:
        return constraint
    operator = constraint.operator.applyfunc(sympy.expand)
    first = next(entry for entry in operator if entry != 0).as_coeff_Mul()[0]
    return Constraint(operator / first, 0 * constraint.normal_powers, constraint.value)


@dataclass(frozen=True, eq=False)
class _Interface:
    """Some `points` of a surface, which has the layer `before` on its inside."""

    layering: Layering
    surface: Surface
    before: int
    after: int
    points: Array

    @property
    def text(self) -> str:
        first, second = (self.layering.layers[own].text for own in (self.before, self.after))
        return f"continuity between {first} and {second}"

    def is_under(self, condition: Condition, box: Array) -> bool:
        if not agreement(Surface(condition.level), self.surface, box):
            return False
        inside = inside_all(map(Surface, condition.where), self.points, usable_widths(box))
        if 0.05 < inside.mean() < 0.95:
            raise EquationError(
                f"`{condition.text}` holds on a part of an interface. Split a layer in two there."
            )
        return bool(inside.mean() > 0.5)

    def stated(self, condition: Condition, box: Array) -> tuple[Surface, tuple[Constraint, ...]]:
        """The surface and the constraints of a stated jump condition. The jump is taken towards the
        side on which the condition's level is positive."""
        shape = _forward(Surface(condition.level))
        sides = (self.before, self.after)[:: agreement(shape, self.surface, box)]
        relations = tuple(self.layering.between(own, *sides) for own in condition.relations)
        two_sided = replace(condition, relations=relations)
        return shape, oriented_constraints(two_sided, shape, self.layering.learned)

    def implied(self, stated: Sequence[Condition]) -> tuple[Constraint, ...]:
        """The continuity conditions that the equations imply. A stated jump replaces those that
        have its order and one of its unknowns."""
        system, level = self.layering.system, self.surface.level
        in_space = {own for axis, own in enumerate(system.frequencies) if axis != level.time}
        given = [_kind(r.operator, in_space) for own in stated for r in own.relations]
        flat = [axis for axis in range(len(system.variables)) if axis not in self.surface.axes]
        found: dict[object, Constraint] = {}
        for law in sorted(self.layering.continuities, key=lambda own: own.doubt):
            kept = np.flatnonzero(~law.relation.normal_powers[:, flat].any(axis=1)).tolist()
            if law.relation.is_residual:
                first = len(system.variables) + len(system.learned)
                kept = readings_in(law.relation.value.substituted({first + a: ZERO for a in flat}))
            order, unknowns = _kind(law.relation.operator[kept, :], in_space)
            if not kept or any(order == own and unknowns & others for own, others in given):
                continue
            relation = self.layering.between(law.relation, self.before, self.after)
            condition = Condition(self.text, (relation,), level, (), True)
            own = _plain(*oriented_constraints(condition, self.surface, self.layering.learned))
            key = own.operator, own.normal_powers.tobytes(), own.residual
            if law.doubt and key not in found:
                raise _open_law(law.doubt, level)
            found[key] = own
        return tuple(found.values())


def _open_law(equation: str, level: Formula) -> EquationError:
    return EquationError(
        f"`{equation}` does not say what is continuous at the edge of `{level.text}`. Write it in "
        "flux form, as in `c*T_t = (k*T_x)_x`, or state that in a condition, as in "
        "`jump(k*T_x) = 0 on x = 0.4`.",
        "conditions",
    )


def _points_between(partition: Partition, region: Region, surface: Surface) -> Array:
    """Points on each part of a surface that bounds one layer or joins two, however short it is."""
    sides: dict[int, list[tuple[Surface, ...]]] = {1: [()], -1: [()], 0: []}
    for fences, bounds in zip(partition.fences, partition.bounds, strict=True):
        for sign in {agreement(own, surface, region.box) for own in bounds}:
            sides[sign].append(fences)
    parts = list(itertools.product(sides[1], sides[-1]))[1:]
    samplers = (Sampler(surface, (*region.fences, *a, *b), region.extent) for a, b in parts)
    return np.vstack([own(SOME_POINTS, 0) for own in samplers])


def _interfaces(partition: Partition, region: Region) -> Iterator[_Interface]:
    box, layering = region.box, partition.layering
    faces = box_faces(region.variables, np.where(np.ptp(box, 0) > 0, region.extent, np.nan))
    for surface in surfaces_of(layering, box):
        points = _points_between(partition, region, surface)
        pair = beside(surface, points, box)
        is_inner = np.all([region.contains(own) & within(faces, own, box) for own in pair], 0)
        _check_cover(partition, region, np.vstack([own[is_inner] for own in pair]))
        sides = np.column_stack([partition.distances(own).argmin(axis=0) for own in pair])
        is_inner &= sides[:, 0] != sides[:, 1]
        # Layers that only touch at a junction share no interface.
        is_inner &= (partition.distances(points) < NUDGE / 2).sum(axis=0) <= 2
        for before, after in np.unique(sides[is_inner], axis=0).tolist():
            own = points[is_inner & (sides == [before, after]).all(axis=1)]
            yield _Interface(layering, surface, before, after, own)


def _check_cover(partition: Partition, region: Region, positions: Array) -> None:
    distances, layers = partition.distances(positions), partition.layering.layers
    for point in np.flatnonzero(distances.min(axis=0, initial=np.inf) > NUDGE / 2):
        where = describe(region.variables, positions[point])
        raise EquationError(f"No layer holds {where}. Close the gap.", "parameters")
    for point in np.flatnonzero((distances < -NUDGE / 2).sum(axis=0) > 1):
        first, second = (layers[own].text for own in distances[:, point].argsort()[:2])
        raise EquationError(
            f"The layers `{first}` and `{second}` overlap at "
            f"{describe(region.variables, positions[point])}. Give each both its ends, as in "
            "`0.1 < x < 0.4`.",
            "parameters",
        )


def _refuse_thin_layers(partition: Partition, region: Region) -> None:
    """Refuse layers that a step off one of their surfaces would cross, and so overlook."""
    box, widths = region.box, usable_widths(region.box)
    for layer, fences, bounds in zip(
        partition.layering.layers, partition.fences, partition.bounds, strict=True
    ):
        for surface in bounds:
            points = Sampler(surface, (*region.fences, *fences), region.extent)(SOME_POINTS, 0)
            inner, outer = (surface.level.unchecked(own) for own in beside(surface, points, box))
            # A layer of no thickness at all is left where two coefficients share an interface.
            rounding = ROUNDOFF * np.abs(points / widths).max(initial=0)
            depths = (-fence.distance(points, widths) for fence in fences)
            is_thin = [inner * outer > 0, *((rounding < own) & (own < SMALLEST) for own in depths)]
            if len(points) and np.all(is_thin, axis=1).any():
                raise LimitError(
                    f"`{layer.text}` is past the limit: a layer must span {SMALLEST:g} of the box. "
                    "State a thinner one as a `jump`, and a smaller source as a `delta`."
                )


def _trial_points(region: Region) -> Array:
    """Evenly spread points of the region, some of which lie on the faces of the box."""
    box = region.box
    unit = 1.1 * lattice(_TRIAL_POINTS, box.shape[1], 0.41) - 0.05
    points = np.clip(box[0] + unit * (box[1] - box[0]), *box)
    return np.asarray(points[region.contains(points)])


def _beside_slits(region: Region, surface: Surface, where: Fences) -> list[Fences]:
    """The parts of an interface that no slit opens."""
    parts, faces = [where], (own for own in region.boundaries if own.is_face)
    for slit in {own.where for own in faces if agreement(own.shape, surface, region.box)}:
        outside = [(*slit[:place], fence.facing(-1)) for place, fence in enumerate(slit)]
        parts = [(*part, *own) for part in parts for own in outside]
        parts = [
            p
            for p in parts
            if len(Sampler(surface, (*region.fences, *p), region.extent)(SOME_POINTS, 0))
        ]
    return parts


def with_interfaces(region: Region, layering: Layering, jumps: Sequence[Condition]) -> Region:
    """The region with a boundary for each condition on each interface."""
    partition, box = Partition(layering, region.box), region.box
    for period in region.periods:
        if any(period.axis in own.axes for layer in partition.fences for own in layer):
            raise EquationError(
                f"`{period.text}` runs across layers, which is not supported. If the field is "
                "symmetric, state its values or its flux on the planes of symmetry."
            )
    _refuse_thin_layers(partition, region)
    _check_cover(partition, region, _trial_points(region))
    found, first = list[Boundary](), len(region.boundaries)
    for number, own in enumerate(_interfaces(partition, region), first):
        fences = (*partition.fences[own.before], *partition.fences[own.after])
        where = tuple(fence for fence in fences if not agreement(fence, own.surface, box))
        stated = [condition for condition in jumps if own.is_under(condition, box)]
        laws = [(condition.text, *own.stated(condition, box)) for condition in stated]
        for text, shape, constraints in [*laws, (own.text, own.surface, own.implied(stated))]:
            for part in _beside_slits(region, own.surface, where) if constraints else ():
                found.append(Boundary(text, number, shape, part, False, constraints))
    for condition in jumps:
        if not any(boundary.text == condition.text for boundary in found):
            raise EquationError(
                f"`{condition.text}` is not on an interface between two layers inside the region. "
                "Check its surface. Layers may have equal values."
            )
    return replace(region, boundaries=(*region.boundaries, *found), interfaces=tuple(found))


def layer_regions(region: Region, layering: Layering) -> dict[int, Region]:
    """Each layer that the region reaches, in a box of its own."""
    partition, box = Partition(layering, region.box), region.box
    edges = [region.sample(own, USUAL_POINTS, 0) for own in region.boundaries]
    edges += [region.sampler(f, region.fences, box)(USUAL_POINTS, 0) for f in region.free_faces]
    points, found = np.clip(np.vstack([_trial_points(region), *edges]), *box), {}
    for place, distances in enumerate(partition.distances(points)):
        fences, own = partition.fences[place], points[distances <= _ON]
        axes = [axis for fence in fences for axis in fence.axes]
        if not len(own) or (len(points) > len(own) and not np.ptp(own, axis=0)[axes].all()):
            continue
        # The points fall a little short of a curved edge.
        ends = np.array([own.min(axis=0), own.max(axis=0)])
        is_short = np.abs(ends - box) < _SHORT * (ends[1] - ends[0])
        inner = replace(region, fences=(*region.fences, *fences), box=box.copy())
        inner.box[:, axes] = np.where(is_short, box, ends)[:, axes]
        for fence in (fence for fence in fences if fence.plane and fence.crossing):
            assert fence.plane is not None and fence.crossing is not None
            axis, position = fence.crossing
            end = int(fence.plane[0][axis] > 0)
            inner.box[end, axis] = (max, min)[end](inner.box[end, axis], position)
        found[place] = inner if inner.open_ends else replace(inner, infinities=())
    return found
