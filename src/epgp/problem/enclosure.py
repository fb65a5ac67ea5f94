"""Conditions in a fit: flat walls are built in where they can be, and the rest become data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, rescaled
from epgp.basis.exponentials import exponential_blocks
from epgp.basis.poles import Poles
from epgp.basis.responses import Response
from epgp.basis.system import System, numeric
from epgp.compute.features import Probe, total
from epgp.compute.keeping import keep
from epgp.equations.expressions import ZERO
from epgp.equations.point_sources import PointSource
from epgp.equations.residuals import Tangent, is_affine
from epgp.errors import EquationError
from epgp.pde import PDE
from epgp.precision import NEGLIGIBLE, ROUNDING
from epgp.problem.driving import Driver
from epgp.problem.far_field import check_open_space, far_field
from epgp.problem.readings import Readings, probe_of, real_values
from epgp.region import Boundary, Region
from epgp.region.lattice import lattice, scaled_lattice
from epgp.region.skin import Hollow, find_hollow
from epgp.settings import FEW_POINTS, MANY_RESULTS, USUAL_POINTS
from epgp.solutions.determined import DeterminedSpace
from epgp.solutions.open_space import OpenSpace
from epgp.solutions.particular import Particular, particular_solution
from epgp.solutions.poles.families import families
from epgp.solutions.poles.reflections import find_images
from epgp.solutions.responses.loads import KeptFilters
from epgp.solutions.responses.points import mirrored, source_fields
from epgp.solutions.space import Space
from epgp.solutions.walls.building import flat_wall, keeps_levels, period_wall, walled_space
from epgp.solutions.walls.levels import not_built_in
from epgp.solutions.walls.lifting import lifting
from epgp.solutions.walls.periodic import PeriodicModes
from epgp.solutions.walls.potentials import (
    PotentialSpace,
    are_compatible,
    joined_factor,
    wall_factor,
)
from epgp.solutions.walls.slabs import Slab

# The factor by which a learned coefficient is changed, to see whether it moves a slab's levels.
_FAR = 321.0

# The conditions on one surface.
Face = tuple[Boundary, ...]
# The readings (n, rows) of an operator on a field at some positions, in the user's units.
FieldReader = Callable[[sympy.ImmutableMatrix, Array], Array]


def readings_at(
    boundary: Boundary, positions: Array, values: Array, about: FieldReader | None = None
) -> list[Readings]:
    """A condition as exact readings. One with a residual is linearised `about` a field."""
    normals, blocks = boundary.normals(positions), []
    for place, own in enumerate(boundary.constraints):
        block = Readings(
            (boundary.text + f" [{place + 1}]" * (len(boundary.constraints) > 1),),
            own.operator,
            positions,
            np.zeros((1, len(positions))),
            np.zeros((1, 1)),
            np.arange(len(positions)),
            None,
            own.mixing(normals),
            own.value if own.value.uses_learned else None,
            is_logged=bool(own.value.expression.inputs) and len(own.value.variables) > 1,
        )
        if own.residual is None:
            blocks.append(replace(block, values=own.value(positions, values)[None]))
        else:
            assert about is not None
            jets = about(own.operator, positions) * (not is_affine(own.residual))
            blocks.append(block.linearised(Tangent(boundary.text, own.residual, jets), values))
    return blocks


def importance(region: Region, pde: PDE, boundary: Boundary, block: Readings) -> Array:
    """How much an error in each of a condition's readings matters, from 0 at a corner to 1."""
    if not region.is_graded or boundary.shape.involves_time:
        return np.ones(len(block.rows))
    generic = np.full(len(pde.learned), np.euler_gamma)  # At 1, a denominator may vanish.
    order = numeric(pde, block.operator, generic).exponents.sum(axis=1).max()
    # An error in a derivative changes the field in proportion to the length over which it acts.
    weights = region.details.scales(block.positions) ** order
    if region.grading is not None:
        weights *= region.grading.singularities.weights(block.positions, int(order))
    return np.asarray(weights)


def region_points(region: Region, system: System, count: int) -> Array:
    """Up to `count` scaled points, spread over the part of the box that is in the region."""
    points = scaled_lattice(count, system.dimension)
    inside = region.contains(system.frame.positions(points))
    return np.asarray(points[inside] if inside.any() else points)


def _key(system: System) -> bytes:
    """A cache key for the known part of the field, which is kept in the user's units."""
    sizes = system.values.tobytes() + system.frame.scale.tobytes()
    return sizes + bytes([system.copies, system.radiation + 1])


def _is_fixed(slab: Slab, system: System, surfaces: Sequence[Face]) -> bool:
    """Whether the levels stay when each learned coefficient is made far larger or smaller."""
    factors = _FAR ** np.vstack([np.eye(len(system.values)), -np.eye(len(system.values))])
    others = (replace(system, values=system.values * own) for own in factors)
    return slab.is_fixed or (
        bool(len(factors))
        and all(keeps_levels(s, [flat_wall(s, own) for own in surfaces], slab) for s in others)
    )


def _size(block: Block) -> float:
    """A rough size of a block's terms, before they cancel."""
    size = np.abs(block.coefficients).sum()
    if isinstance(block, Response):
        size *= _size(block.steady) * np.abs(block.filters.signal.coefficients).max()
    return float(size)


@dataclass(frozen=True, eq=False)
class Enclosure:
    """A region, and those of its surfaces that every function of the prior meets exactly.

    With a `driver`, its response is all of the known part of the field.
    """

    region: Region
    exact: tuple[Face, ...] = ()
    slabs: tuple[Slab, ...] = ()
    hollow: Hollow | None = None
    functions: int = 0  # that meet the exact surfaces at each node, once that is known
    driver: Driver | None = None
    _particulars: dict[bytes, Particular] = field(default_factory=dict)
    _filters: KeptFilters = field(default_factory=dict)
    _lifts: dict[tuple[bytes, tuple[Face, ...]], Basis | None] = field(default_factory=dict)

    @property
    def is_determined(self) -> bool:
        return bool(self.driver and self.driver.determines)

    @property
    def is_singular(self) -> bool:
        """Whether smooth solutions cannot meet the conditions."""
        return bool(self.hollow) or self.region.has_partial_walls

    @property
    def has_modes(self) -> bool:
        """Whether the field is determined but for the decaying modes of its start."""
        return bool(self.driver and self.is_determined and self.driver.evolution.start is None)

    @property
    def has_fronts(self) -> bool:
        """Whether jumps or kinks may travel in the field."""
        return bool(self.driver and self.driver.has_fronts)

    @property
    def soft(self) -> list[Boundary]:
        if self.is_determined:
            return []
        built_in = {surface[0].surface for surface in self.exact}
        return [b for b in self.region.boundaries if not (b.surface in built_in and b.is_wall)]

    @property
    def has_fixed_levels(self) -> bool:
        return all(slab.is_fixed for slab in self.slabs)

    def drives_field(self, pde: PDE) -> bool:
        """Whether the conditions and the sources pose a problem to solve, even without data."""
        region = self.region
        values = (c.value for boundary in region.boundaries for c in boundary.constraints)
        far = (relation.value for infinity in region.infinities for relation in infinity.relations)
        forced = bool(pde.has_source or pde.inexact) and bool(
            region.boundaries or region.periods or region.infinities
        )
        forced |= self.is_determined or any(value != ZERO for value in far)
        has_walls = len(self.soft) > len(region.interfaces)
        return has_walls or forced or not all(value.is_zero for value in values)

    def parts(self, system: System) -> Iterator[tuple[Enclosure, System]]:
        """The enclosure and the system of each layer, in its own coordinates."""
        yield self, system

    def particular(self, system: System) -> Particular:
        """A particular solution for the sources. It is cached in the user's units."""
        if self.driver:
            return Particular((), True, 0.0)
        balance = np.tile(system.frame.balance, system.copies)
        if (key := _key(system)) not in self._particulars:
            found = particular_solution(system)
            basis = (
                *found.basis,
                *self.source_fields(system, system.pde.point_sources),
            )
            found = replace(found, basis=rescaled(basis, balance))
            keep(self._particulars, key, found, MANY_RESULTS)
        kept = self._particulars[key]
        return replace(kept, basis=rescaled(kept.basis, 1 / balance))

    def source_fields(self, system: System, sources: Sequence[PointSource]) -> tuple[Block, ...]:
        return source_fields(system, self.onset(system), sources, self._filters)

    def onset(self, system: System) -> float | None:
        """The scaled time of the first initial condition."""
        if (start := self.region.start) is None or system.dimension == 1:
            return None
        axis = system.pde.time
        return float((start - system.frame.centre[axis]) / system.frame.scale[axis])

    def _given(self, system: System, surfaces: Sequence[Face]) -> tuple[Block, ...]:
        """The fields of the sources, with their images in the surfaces, and that at infinity."""
        basis = self.particular(system).basis
        if surfaces and system.pde.point_sources:
            images = find_images(system, [flat_wall(system, own) for own in surfaces]) or ()
            basis = tuple(mirrored(b, images) for b in basis)
        return (*basis, *far_field(self.region, system))

    def _shortfall(self, system: System, surfaces: Sequence[Face]) -> tuple[list[Probe], Array]:
        """Probes on some surfaces, and the walls' values there less the `_given` fields: what a
        lifting must supply. Both are empty if nothing is left."""
        basis = self._given(system, surfaces) if surfaces else ()
        boundaries = [boundary for surface in surfaces for boundary in surface]
        if not basis and all(c.value.is_zero for b in boundaries for c in b.constraints):
            return [], np.zeros(0)
        blocks = []
        for boundary in boundaries:
            sharp = (own.positions for own in self.region.sharp_points(boundary, system.values))
            positions = np.vstack([self.region.sample(boundary, USUAL_POINTS, 7), *sharp])
            blocks += readings_at(boundary, positions, system.values)
        probes = [probe_of(system, block) for block in blocks]
        left = [
            real_values(b.values, system.copies) - total(basis, p)
            for b, p in zip(blocks, probes, strict=True)
        ]
        size = sum(map(_size, basis))
        if all(
            np.abs(v).max() <= ROUNDING * size * np.abs(p.operator.coefficients).max()
            for v, p in zip(left, probes, strict=True)
        ):
            return [], np.zeros(0)
        return probes, np.concatenate(left)

    def known_part(self, system: System, surfaces: Sequence[Face]) -> tuple[Block, ...] | None:
        """A solution with the sources and with these surfaces' values, if one is found."""
        if self.driver:
            return ()
        balance, key = np.tile(system.frame.balance, system.copies), (_key(system), (*surfaces,))
        if key not in self._lifts:
            found = self._lifted(system, surfaces)
            keep(self._lifts, key, found and rescaled(found, balance), MANY_RESULTS)
        return None if (kept := self._lifts[key]) is None else rescaled(kept, 1 / balance)

    def _lifted(self, system: System, surfaces: Sequence[Face]) -> tuple[Block, ...] | None:
        basis = self._given(system, surfaces)
        if modes := self._periodic_modes(system):
            return modes.closed(basis)
        probes, values = self._shortfall(system, surfaces)
        if not probes:
            return basis
        if self.region.infinities:
            return None
        frame = system.frame
        seeds = [z for block in exponential_blocks(basis) for z in block.frequencies[:, 0]]
        for constraint in (c for surface in surfaces for b in surface for c in b.constraints):
            terms = constraint.value.exponential_terms(frame.centre, frame.scale, system.values)
            seeds += [np.array(z) for z in terms or ()]
        walls = [flat_wall(system, own) for own in surfaces if not system.pde.is_controllable]
        lift = lifting(system, walls, np.reshape(seeds, (-1, system.dimension)), probes, values)
        return None if lift is None or not self._is_periodic(system, lift) else (*basis, *lift)

    def _periodic_modes(self, system: System) -> PeriodicModes | None:
        """The space of an ODE that has a period and finitely many solutions."""
        if system.dimension > 1 or not self.region.periods or Space(system).charts:
            return None
        period = self.region.periods[0]
        low, high = system.frame.normalised(np.array([period.low, period.high]))
        return PeriodicModes(system, ends=(low, high))

    def _is_periodic(self, system: System, basis: Basis) -> bool:
        points = 2 * lattice(FEW_POINTS, system.dimension, 0.3) - 1
        for wall in (period_wall(system, period) for period in self.region.periods):
            here, there = (
                total(basis, Probe(points + side * wall.offset * wall.normal, wall.operator))
                for side in (0, 1)
            )
            if np.abs(here - there).max() > NEGLIGIBLE * np.abs(here).max():
                return False
        return True

    def _walled(
        self, system: System, surfaces: Sequence[Face], slabs: Sequence[Slab], functions: int = 0
    ) -> Space | None:
        if not surfaces and not self.region.periods:
            return Space(system)
        if modes := self._periodic_modes(system):
            return None if surfaces else modes
        if surfaces and system.pde.is_controllable:
            return self._parametrised(system, surfaces)
        periods = [period_wall(system, period) for period in self.region.periods]
        walls = [flat_wall(system, surface) for surface in surfaces]
        return walled_space(system, walls, periods, slabs, functions)

    def _parametrised(self, system: System, surfaces: Sequence[Face]) -> Space | None:
        """The `PotentialSpace` that meets these surfaces, or None if there is none.

        Systems with an unknown source are excluded: the source would be forced to vanish in
        corners, and to be smooth along the walls.
        """
        pde, region, factors, conditions = system.pde, self.region, [], list[Probe]()
        if pde.source_free or pde.point_sources or region.periods or region.infinities:
            return None
        if not are_compatible([own[0].plane[0] if own[0].plane else None for own in surfaces]):
            return None
        for surface in surfaces:
            where = region.sample(surface[0], USUAL_POINTS * (system.dimension - 1), 7)
            blocks = (own for b in surface for own in readings_at(b, where, system.values))
            conditions += (probes := [probe_of(system, block) for block in blocks])
            if (factor := wall_factor(system, system.frame.normalised(where), probes)) is None:
                return None
            factors.append(factor)
        if (factor := joined_factor(factors, region_points(region, system, USUAL_POINTS))) is None:
            return None
        return PotentialSpace(system, factor=factor, conditions=tuple(conditions))

    def response(self, system: System) -> tuple[Block, ...]:
        return self.driver.solution(system).basis if self.driver else ()

    def space(self, system: System) -> Space:
        if self.driver and self.is_determined:
            return DeterminedSpace(system, modes=self.driver.solution(system).modes)
        space = self._walled(system, self.exact, self.slabs, self.functions)
        known = self.known_part(system, self.exact)
        if space is None or known is None:
            raise not_built_in(system.values)
        if self.region.infinities:
            ends, has_packets = self.region.open_ends, self._has_packets(system)
            return OpenSpace(system, known, inner=space, ends=ends, has_packets=has_packets)
        return replace(space, particular=known)

    def _has_packets(self, system: System) -> bool:
        """Whether a field in open space can hold wave packets, besides the fields of its poles."""
        if system.pde.time is None:
            return False
        if self.region.start is None:
            return not (self.hollow or system.pde.point_sources)
        found = families(system)
        return not (self.region.starts_at_rest and found and all(own.diffuses for own in found))

    def planned(self, system: System) -> Enclosure:
        """The enclosure with as many flat walls built in as fit together."""
        region, surfaces, hollow = self.region, dict[int, Face](), find_hollow(self.region)
        for boundary in region.boundaries:
            if boundary.is_wall and (boundary.plane is not None or system.pde.is_controllable):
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
        flat = [own for own in surfaces.values() if all(b.has_constant_coefficients for b in own)]
        flat = flat if space.charts and not system.pde.inexact else []
        flat.sort(key=lambda own: own[0].plane is not None)  # A curved wall gains most.
        # Poles meet walls only by their images, and so either all walls or none.
        if flat and system.pde.is_controllable:
            flat = [own for own in flat if self._parametrised(system, [own])]
        elif flat and region.has_partial_walls and families(system):
            flat = []  # Solutions with cuts have no images.
        elif (
            flat and not self.driver and ((hollow and families(system)) or system.pde.point_sources)
        ):
            is_imaged = find_images(system, [flat_wall(system, own) for own in flat]) is not None
            flat = flat if is_imaged and self.known_part(system, flat) is not None else []
        if flat and self.known_part(system, flat) is None:
            flat = [surface for surface in flat if not self._shortfall(system, [surface])[0]]
        exact: list[Face] = []
        for surface in flat:
            trial = self._walled(system, [*exact, surface], getattr(space, "slabs", ()))
            if trial is not None:
                exact, space = [*exact, surface], trial
        if exact != flat and self.known_part(system, exact) is None:
            exact, space = [], self._walled(system, (), ())
        if region.infinities and not self.driver:
            poles = [block for block in self._given(system, exact) if isinstance(block, Poles)]
            check_open_space(region, system, poles)
        slabs, functions = getattr(space, "slabs", ()), getattr(space, "count", 0)
        slabs = tuple(replace(own, is_fixed=_is_fixed(own, system, exact)) for own in slabs)
        return replace(self, exact=tuple(exact), slabs=slabs, hollow=hollow, functions=functions)
