"""What a fit is asked to do, in the user's units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.exponentials import Basis
from epgp.basis.system import System
from epgp.compute.features import Probe, total
from epgp.errors import EPGPError
from epgp.inference.enclosure import Enclosure, region_points
from epgp.inference.mode_window import with_mode_window
from epgp.inference.readings import (
    Readings,
    count_readings,
    observe,
    remainders,
    sample_readings,
    scaled_system,
)
from epgp.model.noise import SHARED_KINDS, NoiseGroup, SharedKind
from epgp.model.observations import Observations
from epgp.pde import PDE
from epgp.solutions.space import Space


@dataclass(frozen=True)
class Errors:
    """The kinds of error that sensors may have; unless they are `stated`, the evidence chooses."""

    kinds: tuple[str, ...] = ()
    stated: bool = False

    @property
    def shared(self) -> tuple[SharedKind, ...]:
        return tuple(kind for kind in SHARED_KINDS if kind in self.kinds)


ANY_ERRORS = Errors((*SHARED_KINDS, "wild"))


@dataclass(frozen=True, eq=False)
class Task:
    """`readings` are the data, and the conditions that are not built in."""

    pde: PDE
    readings: tuple[Readings, ...]
    enclosure: Enclosure
    copies: int = 1  # 2 for a complex field
    errors: Errors = Errors()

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
    def is_free(self) -> bool:
        """Whether the readings are all there is: no source, and no value with a coefficient."""
        return not self.pde.has_source and all(block.formula is None for block in self.readings)

    def space(self, values: Array) -> Space:
        """The solutions when the learned coefficients have these values."""
        system = scaled_system(self.pde, values, self.box, self.readings, self.copies)
        known = self.enclosure.known_part(system, self.enclosure.exact)
        if known or not self.is_free:
            left = remainders(system, known or (), self.readings)
            if known and not any(block.values.any() for block in left):
                # Whatever is still open may be as large as the part that is known.
                left = [self._sampled(system, known)]
            system = scaled_system(self.pde, values, self.box, left, self.copies)
        space = self.enclosure.space(system)
        return with_mode_window(space, self.positions, lambda: self.observations(space))

    def _sampled(self, system: System, known: Basis) -> Readings:
        points = region_points(self.enclosure.region, system, 100)
        names, identity = self.pde.unknowns, sympy.ImmutableMatrix.eye(len(self.pde.unknowns))
        values = total(known, Probe(points, system.scaled(identity))).reshape(-1, len(points))
        positions, rows = system.frame.positions(points), np.arange(len(points))
        return Readings(names, identity, positions, values[: len(names)], np.zeros((1, 1)), rows)

    def changed(self, space: Space, values: Array) -> Space:
        """The space at other values of the coefficients, in the same frame."""
        moved = self.enclosure.space(replace(space.system, values=values))
        return replace(moved, window=space.window)

    def observations(
        self, space: Space, groups: tuple[NoiseGroup, ...] | None = None
    ) -> Observations:
        """What the prior has to explain."""
        return observe(
            space.system, remainders(space.system, space.particular, self.readings), groups
        )

    def sample(self, size: int) -> Task:
        """With about `size` of the readings."""
        if size >= self.size:
            return self
        return replace(self, readings=sample_readings(self.readings, size / self.size))
