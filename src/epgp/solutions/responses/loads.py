"""An initial and boundary value problem, taken apart into loads that each have one course."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.responses import Response
from epgp.basis.signals import Filters, Signal
from epgp.basis.system import System, numeric
from epgp.compute.keeping import keep
from epgp.equations.expressions import ONE, ZERO, Expression, negative, number, product
from epgp.equations.formulas import Formula
from epgp.equations.point_sources import PointSource
from epgp.equations.residuals import is_affine, readings_in, with_readings
from epgp.pde import PDE
from epgp.precision import CANCELLED, NUMERICAL_ZERO
from epgp.region import Boundary, Region
from epgp.region.boundaries import Constraint
from epgp.region.grading import Grading
from epgp.region.skin import Skin
from epgp.settings import SOME_POINTS
from epgp.solutions.responses.contour import Contour
from epgp.solutions.responses.courses import NoResponse, separated, signal_of

# Without a stated start, a response begins at this scaled time, so that it is smooth in the box.
LEAD_IN = -2.5
_FAR = 1e15  # the scaled place that stands for infinity

KeptFilters = dict[tuple[Signal, Contour], Filters]


def filters_of(kept: KeptFilters, signal: Signal, contour: Contour, starts_early: bool) -> Filters:
    """A signal's filters on a contour. They are `kept`, since a search for coefficients asks for
    the same ones again."""
    if (key := (signal, contour)) not in kept:
        signal = signal.held_since(LEAD_IN) if starts_early else signal
        keep(kept, key, Filters(signal.until(signal.edges[0] + contour.span), contour.rates))
    return kept[key]


@dataclass(frozen=True, eq=False)
class Load:
    """The shapes in space that one `course` in time multiplies. They may have learned coefficients.

    Without layers, the layer is 0.
    """

    course: Expression
    sources: dict[tuple[int, int], Formula] = field(default_factory=dict)  # by layer and equation
    points: list[tuple[int, PointSource]] = field(default_factory=list)  # with their layers
    walls: dict[tuple[Boundary, int], Formula] = field(default_factory=dict)  # by constraint


@dataclass(frozen=True, eq=False)
class Evolution:
    """A problem whose region and conditions stay the same in time, apart from their values.

    `NoResponse` is raised where it turns out to be of another kind. If it `is_sketch`, three or
    four digits will do.
    """

    pde: PDE
    region: Region
    is_sketch: bool = False
    tolerance: float | None = None  # for the walls, where they are met by least squares
    memory: dict[object, Any] = field(default_factory=dict)  # a solver's, between its calls
    _filters: KeptFilters = field(default_factory=dict)

    @property
    def time(self) -> int:
        assert self.pde.time is not None
        return self.pde.time

    @property
    def layers(self) -> list[PDE]:
        return list(self.pde.layers.values()) or [self.pde]

    @cached_property
    def walls(self) -> list[Boundary]:
        """The conditions in space, those of interfaces included."""
        found = [own for own in self.region.boundaries if not own.shape.involves_time]
        fences = (*(f for own in found for f in own.where), *self.region.free_faces)
        if any(own.involves_time for own in fences) or self.region.periods:
            raise NoResponse("The region changes in time, or repeats.")
        if not all(self._is_linear(own) for wall in found for own in wall.constraints):
            raise NoResponse("A condition is not linear with constant coefficients.")
        return found

    def _is_linear(self, constraint: Constraint) -> bool:
        """Whether a constraint is linear, with factors that are constant on its wall. On a line a
        wall is one point, so they may depend on the place, as in r·k·T_r."""
        if (residual := constraint.residual) is None:
            return True
        slopes = (residual.derivative(-1 - place) for place in readings_in(residual))
        is_steady = not any(self.time in own.symbols for own in slopes)
        return len(self.pde.space) == 1 and is_affine(residual) and is_steady

    @cached_property
    def orders(self) -> Array:
        """For each unknown, the order of its highest derivative in time."""
        found = np.zeros(len(self.pde.unknowns), dtype=int)
        for equation in (own for layer in self.layers for own in layer.in_jets()):
            for unknown, orders in equation.jets:
                found[unknown] = max(found[unknown], orders[self.time])
        return found

    @cached_property
    def start(self) -> dict[tuple[int, int], Formula] | None:
        """The initial values as shapes in space, keyed by the unknown and the order of its
        derivative in time. They must hold where the box begins. None if there is no initial
        condition."""
        found: dict[tuple[int, int], Formula] = {}
        rate, (low, high) = self.pde.frequencies[self.time], self.region.box[:, self.time]
        for boundary in (own for own in self.region.boundaries if own.shape.involves_time):
            crossing = boundary.shape.crossing
            if not crossing or abs(crossing[1] - low) > CANCELLED * (high - low) or boundary.where:
                raise NoResponse("A condition holds at another time than the first, or on a part.")
            for own in boundary.constraints:
                (place, entry), *others = own.operator.todok().items()
                factor, order = sympy.sympify(entry).as_coeff_exponent(rate)
                if others or own.residual or not factor.is_Rational or (place[1], order) in found:
                    raise NoResponse("An initial condition is not the value of one unknown.")
                value = own.value.expression.substituted({self.time: number(low)})
                value = product(number(1 / float(factor)), value)
                found[place[1], int(order)] = replace(own.value, expression=value)
        needed = {(unknown, n) for unknown, order in enumerate(self.orders) for n in range(order)}
        if found and set(found) != needed:
            raise NoResponse("The initial conditions are not those that the equations need.")
        return found or None

    def _separated(self, formula: Formula) -> Iterator[tuple[Expression, Formula]]:
        found = separated(formula.expression, self.time, len(formula.variables))
        return ((course, replace(formula, expression=shape)) for course, shape in found.items())

    @cached_property
    def loads(self) -> list[Load]:
        """A load for each distinct course. The first has the course 1, and may be empty."""
        found = {ONE: Load(ONE)}

        def load(course: Expression) -> Load:
            return found.setdefault(course, Load(course))

        for layer, pde in enumerate(self.layers):
            for row, source in enumerate((*pde.sources, *pde.inexact_sources)):
                for course, shape in self._separated(source):
                    load(course).sources[layer, row] = shape
            for point in pde.point_sources:
                for course, shape in self._separated(point.strength):
                    load(course).points.append((layer, replace(point, strength=shape)))
        for wall in self.walls:
            fixed = {c[0]: number(c[1]) for c in [wall.shape.crossing] if c}
            for place, own in enumerate(wall.constraints):
                value = own.value.expression
                if own.residual is not None:
                    at_rest = dict.fromkeys(readings_in(own.residual), ZERO)
                    value = negative(with_readings(own.residual, at_rest))
                on_wall = replace(own.value, expression=value.substituted(fixed))
                for course, shape in self._separated(on_wall):
                    load(course).walls[wall, place] = shape
        if any(course.is_complex for course in found):
            raise NoResponse("A course in time is complex.")
        return list(found.values())

    def _signal(self, load: Load, system: System) -> Signal:
        return signal_of(load.course, system.frame, self.time, system.values, self.start is None)

    def span(self, system: System) -> float:
        """The longest scaled time for which responses are needed."""
        end = min(self._signal(load, system).edges[-1] for load in self.loads)
        return float(end - (LEAD_IN if self.start is None else -1))

    def response(self, load: Load, system: System, contour: Contour, steady: Block) -> Response:
        """The response to a load, from its `steady` solutions at the contour's `steady_rates`."""
        filters = filters_of(self._filters, self._signal(load, system), contour, self.start is None)
        return Response.of(steady, filters, contour.weights, self.time, contour.instant)

    def first_values(self, system: System) -> Array:
        """The first value of each load's course."""
        return np.array([self._signal(load, system).coefficients[0, 0] for load in self.loads])

    def has_rough_course(self, system: System) -> bool:
        """Whether some course is no sum of polynomials times exponentials."""
        frame, any_shape = system.frame, self.pde.sources[0]
        courses = (replace(any_shape, expression=own.course) for own in self.loads)
        return any(
            own.exponential_terms(frame.centre, frame.scale, system.values) is None
            for own in courses
        )

    def _start_reading(self, operator: sympy.Matrix, system: System, positions: Array) -> Array:
        """The terms (terms, n) of an operator with one row, applied to the initial values."""
        matrix, found = numeric(self.pde, operator, system.values), [0 * positions[:, 0]]
        for orders, factors in zip(matrix.exponents, matrix.coefficients[:, 0], strict=True):
            for (unknown, order), shape in (self.start or {}).items():
                for axis in (a for a in self.pde.space for _ in range(orders[a])):
                    shape = replace(shape, expression=shape.partials[axis])
                if order == orders[self.time] and factors[unknown]:
                    found.append(factors[unknown] * shape.unchecked(positions, system.values))
        return np.array(found)

    def check_infinities(self, system: System, sides: Collection[int] = (-1, 1)) -> None:
        """Raise `NoResponse` unless the start has the values that are stated at infinity on these
        `sides`, since the field keeps its initial values far away."""
        frame, pde, units = system.frame, self.pde, np.eye(system.dimension)
        for infinity in self.region.infinities:
            ends = [infinity.end] if infinity.end else self.region.open_ends
            ends = [own for own in ends if own[1] in sides]
            points = np.reshape(
                [_FAR * sign * units[axis] for axis, sign in ends], (-1, len(units))
            )
            far, near = (
                frame.positions(points),
                np.linspace(frame.box[0], frame.box[1], SOME_POINTS),
            )
            for relation in infinity.relations:
                stated = Formula(infinity.text, relation.value, pde.variables, pde.learned)
                reached = self._start_reading(relation.operator, system, far).sum(axis=0)
                size = np.abs(self._start_reading(relation.operator, system, near)).max()
                if stated.axes or not np.allclose(
                    reached, stated(far, system.values), NUMERICAL_ZERO, NUMERICAL_ZERO * size
                ):
                    raise NoResponse("The start differs from the field at infinity.")

    def is_rough(self, system: System) -> bool:
        """Whether smooth solutions would converge slowly: a course is no sum of exponentials, or
        the start is uniform and so is likely to be incompatible with the walls or a point
        source."""
        if self.has_rough_course(system):
            return True
        is_loaded = any(own.walls or own.points for own in self.loads)
        is_even = all(not own.axes for own in (self.start or {}).values())
        return bool(self.start and is_even and (is_loaded or not self.is_at_rest))

    @cached_property
    def is_open(self) -> bool:
        """Whether the region reaches infinity, and every side that does not is closed by a wall."""
        skin = Skin.of(self.region, SOME_POINTS)
        return bool(self.region.infinities) and bool((skin.face < skin.walls).all())

    @property
    def is_at_rest(self) -> bool:
        return all(own.expression == ZERO for own in (self.start or {}).values())


@dataclass(frozen=True, eq=False)
class Solution:
    """The sum of the features of the `basis` meets the equations and all stated conditions.

    Its `error` is a share of the field's size. It `is_unique` if no wall is left without enough
    conditions, so that with a start nothing else meets them. A solver that can tell says whether it
    `has_fronts`; if not, smooth solutions meet the conditions as well, and hold for longer.
    """

    basis: tuple[Block, ...]
    error: float
    is_unique: bool
    has_fronts: bool | None = None
    crossings: float = 0.0  # how often fronts cross a layer, within the box's time
    grading: Grading | None = None  # the corners near which the error is larger
    modes: Block | None = None  # the free solutions, slowest first, if the prior has none
