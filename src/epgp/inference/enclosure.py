"""Conditions in a fit: flat walls are built in where they can be, and the rest become data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.compute.features import Probe, total
from epgp.errors import EquationError
from epgp.inference.readings import Readings, probe_of, real_values
from epgp.pde import PDE
from epgp.region import Boundary, Region
from epgp.region.lattice import lattice
from epgp.region.shape import is_inside
from epgp.solutions.particular import Particular, particular_solution
from epgp.solutions.space import Space
from epgp.solutions.walls.building import flat_wall, period_wall, walled_space
from epgp.solutions.walls.lifting import lifting
from epgp.solutions.walls.periodic import PeriodicModes
from epgp.solutions.walls.slabs import Slab

_TEST_POINTS = 150

Surface = tuple[Boundary, ...]


def condition_readings(
    region: Region, boundary: Boundary, count: int, seed: int, values: Array
) -> list[Readings]:
    """A condition as exact readings at about `count` points of its surface."""
    positions = region.sample(boundary, count, seed, region.box)
    normals, many = boundary.normals(positions), len(boundary.constraints) > 1
    return [
        Readings(
            (boundary.text + f" [{place + 1}]" * many,),
            constraint.operator,
            positions,
            constraint.value(positions, values)[None],
            np.zeros((1, 1)),
            np.arange(len(positions)),
            None,
            constraint.mixing(normals),
            constraint.value if constraint.value.uses_learned else None,
        )
        for place, constraint in enumerate(boundary.constraints)
    ]


def region_points(region: Region, system: System, count: int) -> Array:
    """Up to `count` scaled points, spread over the part of the box that is in the region."""
    points = 2 * lattice(count, system.dimension, 0.5) - 1
    inside = is_inside(region, system.frame.positions(points))
    return np.asarray(points[inside] if inside.any() else points)


def _rescaled(basis: Sequence[Exponentials], factors: Array) -> tuple[Exponentials, ...]:
    return tuple(replace(b, coefficients=b.coefficients * factors[:, None]) for b in basis)


@dataclass(frozen=True, eq=False)
class Enclosure:
    """A region, and those of its surfaces that every function of the prior meets exactly."""

    region: Region
    exact: tuple[Surface, ...] = ()
    slabs: tuple[Slab, ...] = ()
    _particulars: dict[bytes, Particular] = field(default_factory=dict)

    @property
    def soft(self) -> list[Boundary]:
        built_in = {surface[0].surface for surface in self.exact}
        return [b for b in self.region.boundaries if not (b.surface in built_in and b.is_wall)]

    def drives_field(self, pde: PDE) -> bool:
        """Whether the conditions alone, with the sources, make a problem to solve."""
        region = self.region
        values = (c.value for boundary in region.boundaries for c in boundary.constraints)
        forced = pde.has_source and bool(region.boundaries or region.periods)
        return bool(self.soft) or forced or not all(value.is_zero for value in values)

    def particular(self, system: System) -> Particular:
        """The sources' solution. It is kept in the user's units, which outlast a frame."""
        balance = np.tile(system.frame.balance, system.copies)
        key = system.values.tobytes() + system.frame.scale.tobytes()
        if key not in self._particulars:
            found = particular_solution(system)
            self._particulars[key] = replace(found, basis=_rescaled(found.basis, balance))
        kept = self._particulars[key]
        return replace(kept, basis=_rescaled(kept.basis, 1 / balance))

    def _shortfall(self, system: System, surfaces: Sequence[Surface]) -> tuple[list[Probe], Array]:
        """What the particular solution leaves of the surfaces' values; empty if nothing."""
        basis = self.particular(system).basis
        boundaries = [boundary for surface in surfaces for boundary in surface]
        if not basis and all(c.value.is_zero for b in boundaries for c in b.constraints):
            return [], np.zeros(0)
        blocks = [
            block
            for boundary in boundaries
            for block in condition_readings(self.region, boundary, _TEST_POINTS, 7, system.values)
        ]
        probes = [probe_of(system, block) for block in blocks]
        left = [
            real_values(b.values, system.copies) - total(basis, p)
            for b, p in zip(blocks, probes, strict=True)
        ]
        size = sum(np.abs(block.coefficients).sum() for block in basis)
        if all(
            np.abs(v).max() <= 1e-13 * size * np.abs(p.operator.coefficients).max()
            for v, p in zip(left, probes, strict=True)
        ):
            return [], np.zeros(0)
        return probes, np.concatenate(left)

    def known_part(
        self, system: System, surfaces: Sequence[Surface]
    ) -> tuple[Exponentials, ...] | None:
        """A solution with the sources and with these surfaces' values, if one is found."""
        basis = self.particular(system).basis
        if modes := self._periodic_modes(system):
            return modes.closed(basis)
        probes, values = self._shortfall(system, surfaces)
        if not probes:
            return basis
        frame, seeds = system.frame, [z for block in basis for z in block.frequencies[:, 0]]
        for constraint in (c for surface in surfaces for b in surface for c in b.constraints):
            terms = constraint.value.exponential_terms(frame.centre, frame.scale, system.values)
            seeds += [np.array(z) for z in terms or ()]
        walls = [flat_wall(system, surface) for surface in surfaces]
        lift = lifting(system, walls, np.reshape(seeds, (-1, system.dimension)), probes, values)
        return None if lift is None or not self._is_periodic(system, lift) else (*basis, *lift)

    def _periodic_modes(self, system: System) -> PeriodicModes | None:
        """The space of an ODE that has a period and finitely many solutions."""
        if system.dimension > 1 or not self.region.periods or Space(system).charts:
            return None
        period = self.region.periods[0]
        low, high = system.frame.normalised(np.array([period.low, period.high]))
        return PeriodicModes(system, ends=(low, high))

    def _is_periodic(self, system: System, basis: Sequence[Exponentials]) -> bool:
        points = 2 * lattice(30, system.dimension, 0.3) - 1
        for wall in (period_wall(system, period) for period in self.region.periods):
            here, there = (
                total(basis, Probe(points + side * wall.offset * wall.normal, wall.operator))
                for side in (0, 1)
            )
            if np.abs(here - there).max() > 1e-9 * np.abs(here).max():
                return False
        return True

    def _walled(
        self, system: System, surfaces: Sequence[Surface], slabs: Sequence[Slab]
    ) -> Space | None:
        if not surfaces and not self.region.periods:
            return Space(system)
        if modes := self._periodic_modes(system):
            return None if surfaces else modes
        periods = [period_wall(system, period) for period in self.region.periods]
        return walled_space(system, [flat_wall(system, s) for s in surfaces], periods, slabs)

    def space(self, system: System) -> Space:
        space, known = (
            self._walled(system, self.exact, self.slabs),
            self.known_part(system, self.exact),
        )
        if space is None or known is None:
            raise EquationError(
                f"The walls cannot be built in at the coefficients {system.values}. "
                "Give the coefficients `bounds` that keep clear of these values."
            )
        return replace(space, particular=known)

    def planned(self, system: System) -> Enclosure:
        """With as many flat walls built in as fit together."""
        region, surfaces = self.region, dict[int, Surface]()
        for boundary in region.boundaries:
            if boundary.is_wall and boundary.plane is not None:
                surfaces[boundary.surface] = (*surfaces.get(boundary.surface, ()), boundary)
        space = self._walled(system, (), ())
        periods, known = "`, `".join(p.text for p in region.periods), self.known_part(system, ())
        if known is None:
            raise EquationError(
                f"No solution of the equations meets `{periods}`: the source drives a periodic "
                "mode at resonance. Correct the source or the period."
            )
        # An ODE's state is matched at the ends of its period, which is enough if the box is that.
        matched = isinstance(space, PeriodicModes) and np.allclose(space.ends, (-1, 1))
        if space is None or not (matched or self._is_periodic(system, known)):
            raise EquationError(
                f"`{periods}` cannot be built in: the sources must be periodic too, and the "
                "equations must leave the frequency along each period free. State the values on "
                "both ends instead."
            )
        flat = list(surfaces.values()) if space.charts else []
        if flat and self.known_part(system, flat) is None:
            flat = [surface for surface in flat if not self._shortfall(system, [surface])[0]]
        exact: list[Surface] = []
        for surface in flat:
            trial = self._walled(system, [*exact, surface], getattr(space, "slabs", ()))
            if trial is not None:
                exact, space = [*exact, surface], trial
        return replace(self, exact=tuple(exact), slabs=getattr(space, "slabs", ()))
