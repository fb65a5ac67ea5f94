"""What a fit is asked to do, in the user's units."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy

from epgp.arrays import Array, from_parts
from epgp.basis.blocks import Basis, Block
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.compute.features import Probe, total
from epgp.errors import EPGPError, EquationError
from epgp.model.noise import NoiseGroup
from epgp.model.observations import Observations
from epgp.pde import PDE
from epgp.problem.enclosure import Enclosure, importance, readings_at, region_points
from epgp.problem.linearising import NewtonStep, first_guess
from epgp.problem.readings import (
    Readings,
    count_readings,
    observe,
    remainders,
    sample_readings,
    scaled_system,
    without,
)
from epgp.problem.request import ErrorKinds
from epgp.problem.stream import Stream
from epgp.region import Boundary
from epgp.settings import SOME_POINTS
from epgp.solutions.poles.layout import Layout
from epgp.solutions.responses.drives import InputErrors, error_responses
from epgp.solutions.space import Space

# The further points on a wall for each pole behind it. With fewer, a fit could meet the points and
# miss the wall between them.
_ROWS_PER_POLE = 4


@dataclass(frozen=True, eq=False)
class Problem:
    """Equations in a region, and the rows that a fit must meet.

    `readings` are the measurements, and then the conditions that are not built in. Where the
    measurements are only a sample, the `stream` has them all. `typical` are values at which the
    learned coefficients' terms matter. The `level` is a constant solution, in the user's units,
    that counts as a known part of the field.
    """

    pde: PDE
    readings: tuple[Readings, ...]
    enclosure: Enclosure
    copies: int = 1  # 2 for a complex field
    errors: ErrorKinds = ErrorKinds()
    radiation: int = 1
    layout: Layout | None = None  # of dense poles
    typical: Array = field(default_factory=lambda: np.zeros(0))
    level: Array | None = None
    stream: Stream | None = None
    about: NewtonStep | None = None  # for nonlinear conditions, once there has been a fit
    corrections: InputErrors = field(default_factory=dict)  # of inputs, inferred from the readings
    # Once outliers have been sought: the measurements that are left out, and all before screening.
    wild: tuple[Readings, ...] = ()
    unscreened: tuple[Readings, ...] | None = None
    is_held: bool = False  # whether the coefficients stay at `typical`, as other runs gave them

    def __post_init__(self) -> None:
        if not self.pde.components:
            raise EPGPError(
                "Only zero solves these equations, so there is nothing to fit. "
                "Check them for a wrong sign, or for one equation too many."
            )

    @property
    def box(self) -> Array:
        """(2, d): the lower and the upper corner."""
        return self.enclosure.region.box

    @property
    def size(self) -> int:
        return count_readings(self.readings) * self.copies

    @property
    def measurement_count(self) -> int:
        """The number of measurements, those in the stream included."""
        return self.stream.count if self.stream else count_readings(self.measured)

    @property
    def is_measured(self) -> bool:
        return any(block.is_measured for block in self.readings)

    @property
    def measured(self) -> tuple[Readings, ...]:
        return tuple(block for block in self.readings if block.is_measured)

    @property
    def conditions(self) -> tuple[Readings, ...]:
        return tuple(block for block in self.readings if not block.is_measured)

    @property
    def condition_rows(self) -> int:
        return count_readings(self.conditions) * self.copies

    @cached_property
    def positions(self) -> Array:
        nowhere = np.zeros((0, len(self.pde.variables)))
        return np.concatenate([nowhere, *(block.positions for block in self.readings)])

    @property
    def is_collocated(self) -> bool:
        """Whether it has inexact equations that no response solves."""
        return bool(self.pde.inexact) and not self.enclosure.driver

    @property
    def is_free(self) -> bool:
        """Whether the problem is homogeneous: there is no source and no response, and no learned
        coefficient in a reading's value or place."""
        is_driven = self.pde.has_source or self.enclosure.driver
        return not is_driven and not any(b.formula or b.place for b in self.readings)

    @property
    def varies_readings(self) -> bool:
        """Whether a learned coefficient changes a reading's value, place or quantity."""
        symbols = self.pde.parameter_symbols
        return any(b.formula or b.place or b.operator.has(*symbols) for b in self.readings)

    def with_known_places(self) -> Problem:
        """The problem without the sensors whose places are learned."""
        readings = tuple(block for block in self.readings if not block.place)
        return replace(self, readings=readings or (self._vacuous_reading(),), stream=None)

    def leaving_out(self, wild: tuple[Readings, ...]) -> Problem:
        """The problem with all measurements but the `wild` ones."""
        every = self.measured if self.unscreened is None else self.unscreened
        readings = (*without(every, wild), *self.conditions)
        stream = self.stream and replace(self.stream, wild=wild)
        return replace(self, readings=readings, stream=stream, wild=wild, unscreened=every)

    def with_conditions(self, count: int, values: Array, least: int = 0) -> Problem:
        """The problem with about `count` rows for the conditions that are not built in.

        Dense poles add more. For least squares, `least` is the fewest real rows, and they are then
        taken from a quadrature rule.
        """
        soft, region, blocks = self.enclosure.soft, self.enclosure.region, []
        widths = np.array([len(boundary.constraints) for boundary in soft])
        needs = [self.layout.points.get(b.piece.key, 0) if self.layout else 0 for b in soft]
        counts = max(count // max(widths.sum(), 1), 30) + _ROWS_PER_POLE * np.array(needs)
        counts = counts * max(least / max(counts @ widths * self.copies, 1), 1)
        for boundary, points in zip(soft, counts, strict=True):
            positions, shares = (
                region.quadrature(boundary, int(points))
                if least
                else (region.sample(boundary, int(points), 0), 1.0)
            )
            for block in self.rows_of(boundary, positions, values):
                weights = np.sqrt(shares) * importance(region, self.pde, boundary, block)
                blocks.append(block.weighted(weights) if least or region.is_graded else block)
        readings = (*self.measured, *blocks)
        return replace(self, readings=readings or (self._vacuous_reading(),))

    def rows_of(self, boundary: Boundary, positions: Array, values: Array) -> list[Readings]:
        """A condition at some of its positions, with any residual linearised."""
        if boundary.has_constant_coefficients:
            return readings_at(boundary, positions, values)
        guess = first_guess(self.pde, self.enclosure.region, self.measured, values, self.copies)
        blocks = readings_at(boundary, positions, values, guess)
        return [self.about.stepped(block, values) if self.about else block for block in blocks]

    def _vacuous_reading(self) -> Readings:
        """0 = 0, which changes nothing: all that is left when every condition is built in."""
        operator, zero = sympy.ImmutableMatrix.zeros(1, len(self.pde.unknowns)), np.zeros((1, 1))
        return Readings(
            ("0",), operator, self.box.mean(axis=0)[None], zero, zero, np.arange(1), None
        )

    def space(self, values: Array) -> Space:
        """The solutions when the learned coefficients have these values."""
        system = self._system(values, self.readings)
        known = (
            *(self.enclosure.known_part(system, self.enclosure.exact) or ()),
            *self._given(system),
        )
        known += error_responses(known, system.frame, self.corrections)
        if known or not self.is_free:
            left = remainders(system, known, self.readings)
            if known and not any(block.values.any() for block in left):
                # Whatever is still open may be as large as the part that is known.
                left = [self._sampled(system, known)]
            system = self._system(values, left)
        return self.space_of(system)

    def _given(self, system: System) -> tuple[Block, ...]:
        """The enclosure's response, or else the constant solution of the `level`."""
        if self.level is None:
            return self.enclosure.response(system)
        origin = np.zeros((1, 1, system.dimension), dtype=complex)
        scaled = self.level / np.tile(system.frame.balance, system.copies) + 0j
        exponents = np.zeros((1, system.dimension), dtype=int)
        return (Exponentials(origin, scaled.reshape(1, 1, 1, -1, 1), exponents, paired=False),)

    def space_of(self, system: System) -> Space:
        space = self.enclosure.space(system)
        known = (*space.particular, *self._given(system))
        more = error_responses(known, system.frame, self.corrections)
        return replace(space, particular=(*known, *more))

    def _system(self, values: Array, readings: Sequence[Readings]) -> System:
        system = scaled_system(self.pde, values, self.box, readings, self.copies)
        return replace(system, radiation=self.radiation)

    def _sampled(self, system: System, known: Basis) -> Readings:
        points = region_points(self.enclosure.region, system, SOME_POINTS)
        names, identity = self.pde.unknowns, sympy.ImmutableMatrix.eye(len(self.pde.unknowns))
        values = total(known, Probe(points, system.scaled(identity))).reshape(-1, len(points))
        own = from_parts(values.reshape(self.copies, len(names), -1))
        positions, rows = system.frame.positions(points), np.arange(len(points))
        return Readings(names, identity, positions, own, np.zeros((1, 1)), rows)

    def changed(self, space: Space, values: Array) -> Space:
        """The space at other values of the coefficients, in the same frame."""
        other = replace(self.space_of(replace(space.system, values=values)), window=space.window)
        is_open = bool(self.enclosure.region.infinities)
        if is_open and [c.free for c in other.charts] != [c.free for c in space.charts]:
            raise EquationError("Other waves decay towards infinity at these coefficients.")
        return other

    def as_determined(self) -> Problem | None:
        """The measurements alone, as if a response were all of the field."""
        if (driver := self.enclosure.driver) is None:
            return None
        enclosure = Enclosure(self.enclosure.region, driver=replace(driver, determines=True))
        return replace(self, readings=self.measured, enclosure=enclosure, layout=None)

    def observations(
        self, space: Space, groups: tuple[NoiseGroup, ...] | None = None
    ) -> Observations:
        """The readings less the known part of the field, scaled for a `space`."""
        return observe(
            space.system, remainders(space.system, space.particular, self.readings), groups
        )

    def crossings(self, system: System, values: Array) -> float:
        """How often fronts cross a layer at some values; infinite if there is no response."""
        with suppress(EPGPError):
            if driver := self.enclosure.driver:
                return driver.solution(replace(system, values=values)).crossings
        return np.inf

    def sketched(self) -> Problem:
        """The problem with a response of only a few digits, which is quicker."""
        if (driver := self.enclosure.driver) is None:
            return self
        return replace(self, enclosure=replace(self.enclosure, driver=driver.sketch))

    def sample(self, size: int) -> Problem:
        """The problem with about `size` of its readings."""
        if size >= self.size:
            return self
        return replace(self, readings=sample_readings(self.readings, size / self.size))
