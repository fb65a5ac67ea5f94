"""Choosing the solver whose response meets the sources, the walls' values and the start."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from epgp.basis.blocks import rescaled
from epgp.basis.system import System
from epgp.compute.keeping import keep
from epgp.region import Region
from epgp.region.grading import Grading
from epgp.settings import MANY_RESULTS
from epgp.solutions.responses.characteristics import by_characteristics
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.elements import by_elements
from epgp.solutions.responses.line import on_line
from epgp.solutions.responses.loads import Evolution, Solution
from epgp.solutions.responses.mirrors import by_images
from epgp.solutions.responses.regions import in_region

# Each raises `NoResponse` for a problem that is not of its kind.
SteadySolver = Callable[[Evolution, System], Solution]
SOLVERS: tuple[SteadySolver, ...] = (on_line, by_characteristics, by_elements, by_images, in_region)


@dataclass(frozen=True, eq=False)
class Driver:
    """The solver of the known part of a problem's field.

    If it `is_unique`, the walls have enough conditions, and only the start can be left to the
    prior. If it `determines` the field, the prior has nothing but the solution's own `modes`, if
    any.
    """

    evolution: Evolution
    solver: SteadySolver
    is_unique: bool = False
    determines: bool = False
    has_fronts: bool = False
    grading: Grading | None = None
    _solutions: dict[bytes, Solution] = field(default_factory=dict)

    @cached_property
    def sketch(self) -> Driver:
        return replace(self, evolution=replace(self.evolution, is_sketch=True), _solutions={})

    def solution(self, system: System) -> Solution:
        """The known part of the field, which is cached in the user's units."""
        balance, key = np.tile(system.frame.balance, system.copies), system.values.tobytes()
        if key not in self._solutions:
            try:
                with np.errstate(all="ignore"):
                    found = self.solver(self.evolution, system)
            except np.linalg.LinAlgError:
                raise NoResponse("The conditions do not fix the steady solutions.") from None
            found = replace(found, basis=rescaled(found.basis, balance))
            keep(self._solutions, key, found, MANY_RESULTS)
        kept = self._solutions[key]
        return replace(kept, basis=rescaled(kept.basis, 1 / balance))


def find_driver(
    region: Region, systems: Iterable[System], may_determine: bool, tolerance: float | None
) -> Driver | None:
    """The first solver that takes the problem for one of the `systems`, which differ in their
    coefficients. None if there is none, or if the prior's smooth solutions would serve as well."""
    for system in systems:
        if system.pde.time is None or not system.pde.space:
            return None
        evolution = Evolution(system.pde, region, tolerance=tolerance)
        for driver in (Driver(evolution, solver) for solver in SOLVERS):
            with suppress(NoResponse):
                if (found := driver.solution(system)).has_fronts is False:
                    return None
                driver = replace(
                    driver,
                    is_unique=found.is_unique,
                    grading=found.grading,
                    has_fronts=bool(found.has_fronts),
                )
                if driver.is_unique and (evolution.start or found.modes) and may_determine:
                    return replace(driver, determines=True)
                if system.pde.inexact:  # The prior would have no solutions to add.
                    return None
                return driver if found.has_fronts or evolution.is_rough(system) else None
    return None
