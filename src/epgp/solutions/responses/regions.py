"""Responses in a region of the plane or of space, for diffusion with constant coefficients in each
layer. At each rate, a particular solution carries the sources, and poles meet the walls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.confined import Support
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.compute.keeping import keep
from epgp.precision import NUMERICAL_ZERO, ROUNDOFF, TINY
from epgp.region import Region
from epgp.region.grading import Grading
from epgp.region.layers import layer_regions
from epgp.region.skin import find_hollow, inner_sides
from epgp.settings import SOME_POINTS
from epgp.solutions.poles.families import families, obstacle
from epgp.solutions.poles.layout import Surroundings, joined_grading
from epgp.solutions.poles.point_sources import Site, by_place, place_of
from epgp.solutions.poles.sites import Sites
from epgp.solutions.responses.contour import Contour
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.loads import Evolution, Load, Solution
from epgp.solutions.responses.media import Spreading
from epgp.solutions.responses.segments import contour_for
from epgp.solutions.responses.shapes import (
    particular_of,
    sources_of,
    start_of,
    steady_values,
    suits_walls,
)
from epgp.solutions.responses.steady_poles import Part, SteadyLoad, SteadyProblem
from epgp.solutions.responses.sweep import LEARNING, SKETCH, Effort, Sweep, swept

# Each rate costs a solve, so the contour reaches only this scaled time past the start.
_LONGEST = 4.0
# The factor within which learned diffusivities share their steady problems.
_SHARED = 8.0
# The sketches that a scan keeps, and the factor on a defect that is measured at few places.
_KEPT_SKETCHES, _SAFETY = 200, 2.0
# Behind insulation H has a pole at zero, which makes the rule's error up to this much larger.
_DEFECT = 1e3


@dataclass(frozen=True, eq=False)
class _Memory:
    """The caches of one problem, which its solves at different coefficients share."""

    sites: dict[object, Sites] = field(default_factory=dict)
    # By their contour and effort, each with its `_fingerprint`.
    sweeps: dict[object, tuple[Sweep, Array, Array]] = field(default_factory=dict)
    sketches: dict[object, Sweep] = field(default_factory=dict)  # a scan may be repeated
    regions: dict[int, Region] = field(default_factory=dict)
    verdicts: list[bool] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _Body:
    evolution: Evolution
    system: System
    memory: _Memory

    @cached_property
    def start(self) -> Exponentials | None:
        return start_of(self.evolution, self.system)

    def _part(self, layer: int, region: Region) -> Part:
        whole, size = self.system, self.system.dimension
        system = replace(whole, pde=self.evolution.layers[layer]) if whole.partition else whole
        found = families(system)
        if obstacle(system) or not all(
            own.diffuses and np.allclose(own.metric, found[0].metric) for own in found
        ):
            raise NoResponse("The equations are not those of diffusion in one metric.")
        metric = found[0].metric / system.frame.scale
        zoom = 2 / (np.linalg.norm(metric, axis=0) * np.ptp(region.box, axis=0)).max()
        sources = np.tile(system.frame.centre, (len(system.pde.point_sources), 1))
        for position, own in zip(sources, system.pde.point_sources, strict=True):
            position[list(own.axes)] = place_of(own, system.values)
        key = layer, (found[0].metric.round(13) + 0.0).tobytes()
        if key not in self.memory.sites:
            around = Surroundings(region, zoom * metric, 0.0, None, lambda _: ())
            keep(self.memory.sites, key, Sites(around))
        support = Support(whole, layer, np.zeros(size), np.ones(size)) if whole.partition else None
        return Part(system, layer, support, self.memory.sites[key].beside(sources), zoom)

    @cached_property
    def parts(self) -> list[Part]:
        region, layering = self.evolution.region, self.system.pde.layering
        if not self.memory.regions:
            self.memory.regions.update(layer_regions(region, layering) if layering else {0: region})
        return [self._part(*own) for own in self.memory.regions.items()]

    def _start_for(self, load: Load) -> Exponentials | None:
        return self.start if load is self.evolution.loads[0] else None

    def particular(self, load: Load, rates: Array) -> Iterator[tuple[Part, Block]]:
        for part in self.parts:
            for source in sources_of(part.system, part.layer, load, self._start_for(load)):
                if part.sites.around.region.infinities:
                    raise NoResponse("A source is spread over open space.")
                yield part, particular_of(part.system, source, rates)
            for own in by_place([point for layer, point in load.points if layer == part.layer]):
                yield from ((part, block) for block in Site(part.system, own).steady(rates))

    def _given(self, load: Load, rates: Array) -> list[Block]:
        found = [part.placed(block) for part, block in self.particular(load, rates)]
        start = self._start_for(load)
        return found + [part.placed(start) for part in self.parts if start]

    @cached_property
    def loads(self) -> list[Load]:
        every = self.evolution.loads
        return [
            own for own in every if own.walls or own.sources or own.points or self._start_for(own)
        ]

    @cached_property
    def problem(self) -> SteadyProblem:
        loads = [SteadyLoad(own.walls, partial(self._given, own)) for own in self.loads]
        return SteadyProblem(self.system, self.parts, self.evolution.walls, loads)

    def is_enclosed(self) -> bool:
        """Whether each face has all the conditions that the equations need, and each wall is a
        face, which a slit is not."""
        walls, region = self.evolution.walls, self.evolution.region
        interfaces = region.interfaces
        shares = np.array([len(own.constraints) / (1 + (own in interfaces)) for own in walls])
        for part in self.parts:
            is_on = np.array([part.sites.on(own) for own in walls])
            needed = sum(len(own.multipliers) for own in part.system.pde.components)
            if not part.sites.around.is_enclosed or (shares @ is_on < needed).any():
                return False
        sides = (
            inner_sides(region, own.shape, region.sample(own, SOME_POINTS, 0))
            for own in walls
            if own not in interfaces
        )
        return all(np.abs(own).mean() > 0.7 for own in sides)

    def is_smooth(self) -> bool:
        """Whether the field is smooth in a convex region, so that waves converge fast."""
        evolution, system = self.evolution, self.system
        is_singular = system.partition or system.pde.point_sources or evolution.region.infinities
        if is_singular or find_hollow(evolution.region) or evolution.is_rough(system):
            return False
        return suits_walls(evolution, system, self.start)

    def _contour(self) -> tuple[Contour, object]:
        """The contour, and a key for its values of κ. Those do not change with a learned
        diffusivity, until that has changed by a large factor."""
        media = [Spreading(own) for part in self.parts for own in families(part.system)]
        contour = contour_for(media, min(self.evolution.span(self.system), _LONGEST))
        if not self.system.pde.learned or contour.shift:
            return contour, contour
        power = np.ceil(np.log(contour.span / (slope := media[0].slope())) / np.log(_SHARED))
        return replace(contour, span=slope * _SHARED**power), (power, contour.angle)

    def _fingerprint(self, contour: Contour) -> tuple[Array, Array]:
        """A fingerprint of the steady problems, and the scale of each load. It is the normalised
        least-squares system at two rates, so equal fingerprints show that a sweep can be reused."""
        rates, problem = contour.rates[-1] * np.array([1, 30j]), self.problem
        levels = np.concatenate([part.sites.first_levels for part in self.parts])
        assembled = problem.assembled(rates, levels, 10**6)
        if assembled is None:
            raise NoResponse("There is no room for poles.")
        *_, matrices, targets = assembled
        scales = targets.reshape(-1, len(self.loads))
        scales = np.abs(scales).max(axis=0) * np.where(scales.real.sum(axis=0) < 0, -1, 1) + TINY
        columns = matrices / (np.abs(matrices).max(axis=(0, 1)) + TINY)
        return np.append(columns, targets / scales), scales

    def sweep(self) -> Sweep:
        if not self.evolution.is_sketch:
            return self._swept()
        key = self.system.values.tobytes(), self.system.frame.balance.tobytes()
        if key not in self.memory.sketches:
            keep(self.memory.sketches, key, self._swept(), _KEPT_SKETCHES)
        return self.memory.sketches[key]

    def _swept(self) -> Sweep:
        """The steady solutions at all rates. A sweep for other coefficients is only scaled, if the
        steady problems are the same."""
        (contour, key), tolerance = self._contour(), self.evolution.tolerance
        if not self.system.pde.learned:
            return swept(self.problem, contour, Effort(tolerance), None)
        effort = replace(LEARNING, tolerance=tolerance) if tolerance else LEARNING
        effort = SKETCH if self.evolution.is_sketch else effort
        key = key, effort
        marks, scales = self._fingerprint(contour)
        earlier, old_marks, old_scales = self.memory.sweeps.get(key, (None, marks[:0], scales))
        if earlier and marks.shape == old_marks.shape and np.allclose(marks, old_marks, 0, 1e-10):
            return earlier.scaled(scales / old_scales, contour.span)
        found = swept(self.problem, contour, effort, earlier)
        keep(self.memory.sweeps, key, (found, marks, scales))
        return found

    def defect(self, sweep: Sweep, blocks: Sequence[Block], column: int) -> float:
        """The relative error of the contour's rule for one load. It is gross where a wall feeds the
        field, and so makes it grow faster than the contour allows for."""
        points = np.vstack([part.sites.samples for part in self.parts])
        points, time = self.system.frame.normalised(points), self.evolution.time
        points[:, time] = 0
        transfers = sum(steady_values(own, self.system.identity, time, points) for own in blocks)
        size = max(sweep.sizes[:, column].max(), np.abs(transfers).max())
        found = float(sweep.contour.moments(np.asarray(transfers)[..., 0]).max() / size)
        if not found < min(_DEFECT * (sweep.error + np.exp(-sweep.contour.depth)) + 1e-8, 0.1):
            raise NoResponse("A pole of the transform lies outside the contour.")
        return found

    def grading(self, sweep: Sweep) -> Grading | None:
        each = self.problem.by_part(sweep.levels.min(axis=0))
        found = [part.sites.grading(own) for part, own in each]
        return joined_grading(found) if any(own.corners for own in found) else None


def in_region(evolution: Evolution, system: System) -> Solution:
    """The response of diffusion in a region of the plane or of space, by poles at each rate."""
    if len(system.pde.space) not in (2, 3) or system.pde.inexact or system.copies > 1:
        raise NoResponse("The problem is not real, in a region and with constant coefficients.")
    if not (evolution.start and evolution.walls) or evolution.region.free_faces:
        raise NoResponse("The start or a wall has no condition.")
    body = _Body(evolution, system, evolution.memory.setdefault(in_region, _Memory()))
    if not body.memory.verdicts:
        is_served = bool(body.loads) and not body.is_smooth() and body.is_enclosed()
        body.memory.verdicts.append(is_served)
    if not body.memory.verdicts[0]:
        raise NoResponse("A face has no condition, or other solutions serve better.")
    evolution.check_infinities(system)
    sweep = body.sweep()
    contour, basis, defects = sweep.contour, list[Block](), [np.exp(-sweep.contour.depth)]
    for column, load in enumerate(body.loads):
        given = list(body.particular(load, contour.steady_rates))
        poles = [
            (body.parts[number], replace(own, coefficients=own.coefficients[..., [column]]))
            for number, own in sweep.blocks
        ]
        defects.append(body.defect(sweep, [p.placed(own) for p, own in (*given, *poles)], column))
        for part, own in given:
            basis.append(part.placed(evolution.response(load, system, contour, own)))
        for part, own in poles:
            response = evolution.response(load, system, contour, own)
            basis.append(part.placed(replace(response, misses=sweep.doubts[:, column])))
    if body.start:
        basis += [part.placed(replace(body.start, paired=False)) for part in body.parts]
    error = (
        sweep.error
        + _SAFETY * (max(defects) + NUMERICAL_ZERO)
        + ROUNDOFF * np.exp(2 * contour.shift)
    )
    return Solution(tuple(basis), float(error), True, grading=body.grading(sweep))
