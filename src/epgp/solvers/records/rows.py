"""The rows of a problem as the circulant solver takes them, and whether it applies.

Fixed sensors are series on a lattice. Conditions that hold at all times are built into each
frequency's waves. Spot readings and conditions at an instant are the border.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block, basis_size, split_weights
from epgp.basis.system import null_space
from epgp.compute.features import Probe, features, total
from epgp.model.channels import SHORTEST_SERIES
from epgp.model.observations import Observations, nested_sample
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO, SLIGHT, TINY
from epgp.problem.enclosure import Face
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, observe, probe_of, remainders
from epgp.region import Boundary
from epgp.settings import MOST_POINTS, SOME_POINTS
from epgp.solutions.guided import GuidedWaves
from epgp.solutions.space import Space
from epgp.solutions.waves import Waves, transients
from epgp.solvers.data import Data
from epgp.solvers.records.record import NearestSteps, Record, probes_at

# A series with less than this share of the longest is taken for spot readings, as long as those
# stay few.
_SPARSE, _FEW_SPOTS = 0.1, 200
# Points for a condition at an instant, by the number of variables of space; and for a wall.
_INSTANT_POINTS, _WALL_POINTS = (1, 64, 400, 400), SOME_POINTS
# Bins times waves times the channels and the border's size; and cells times the border's size.
_MOST_ENTRIES, _MOST_BORDER, _MOST_ROWS = 1e8, 1.2e8, 2000


def series_rows(data: Observations, axis: int, is_sample: bool = False) -> Array:
    """The rows of fixed sensors that read repeatedly. In a sample, two readings are enough."""
    if (channels := data.channels) is None or not len(chain := channels.chain):
        return np.zeros(0, dtype=int)
    moves = np.abs(np.diff(np.delete(data.points[chain], axis, axis=1), axis=0)).max(1, initial=0)
    moves = ((moves > 1e-8) | (np.diff(data.directions[chain]) != 0)) & np.isfinite(
        channels.steps[1:]
    )
    is_moving = np.isin(channels.labels, channels.labels[1:][moves])
    lengths, shortest = channels.lengths * ~is_moving, 2 if is_sample else SHORTEST_SERIES
    is_sparse = lengths < max(_SPARSE * lengths.max(), shortest)
    return np.sort(chain[~is_sparse if is_sparse.sum() <= _FEW_SPOTS else lengths >= shortest])


def is_lasting(boundary: Boundary) -> bool:
    return not any(surface.involves_time for surface in (boundary.shape, *boundary.where))


def is_instant(boundary: Boundary, axis: int) -> bool:
    return boundary.plane is not None and not np.delete(boundary.plane[0], axis).any()


def is_flat_wall(boundary: Boundary) -> bool:
    return boundary.is_wall and boundary.plane is not None


def _faces(boundaries: list[Boundary]) -> list[Face]:
    """The conditions on each flat wall."""
    flat = list(filter(is_flat_wall, boundaries))
    surfaces = dict.fromkeys(own.surface for own in flat)
    return [tuple(own for own in flat if own.surface == surface) for surface in surfaces]


def _read(
    problem: Problem, boundaries: list[Boundary], count: int, values: Array
) -> list[Readings]:
    sample = problem.enclosure.region.sample
    return [own for b in boundaries for own in problem.rows_of(b, sample(b, count, 0), values)]


@dataclass(frozen=True, eq=False)
class RecordRows:
    """The `record` of some `data`, the `cells` of its readings, and the waves that it needs.

    `walls` read the conditions `taken`, which hold at all times and are not in the data's space.
    """

    data: Data
    held: Observations  # at the coefficients that it was made for
    record: Record
    cells: NearestSteps
    walls: tuple[Readings, ...]
    waves: Waves
    has_transients: bool
    taken: tuple[Boundary, ...]

    @staticmethod
    def of(problem: Problem, values: Array) -> RecordRows | None:
        """The rows at these coefficients; None if the series fill too little of a lattice."""
        axis, soft = problem.pde.time, problem.enclosure.soft
        assert axis is not None
        count = _INSTANT_POINTS[min(len(problem.pde.space), 3)]
        instants = _read(problem, [own for own in soft if not is_lasting(own)], count, values)
        data = Data.at(replace(problem, readings=(*problem.measured, *instants)), values)
        series = series_rows(data.held, axis)
        if not len(series) or (record := Record.of(data.held, axis, series)) is None:
            return None
        waves = Waves(
            data.space, axis, float(max(*record.occupied, *record.frequencies(np.arange(2))))
        )
        lasting = list(filter(is_lasting, soft))
        if len(problem.pde.space) > 1:
            guided = GuidedWaves.between(waves, _faces(lasting))
            lasting = [b for own in guided.faces for b in own] if guided else []
            if guided:
                waves, record = (
                    guided,
                    Record.of(data.held, axis, series, guided.crossing) or record,
                )
        walls, cells = _read(problem, lasting, _WALL_POINTS, values), record.cells(data.held)
        rows = RecordRows(
            data, data.held, record, cells, tuple(walls), waves, bool(instants), tuple(lasting)
        )
        return replace(rows, waves=waves.with_space(data.space, rows._wall_probes(data.space)))

    def _wall_probes(self, space: Space) -> tuple[Probe, ...]:
        """Probes for the walls, with each place once, at the time 0."""
        found = []
        for probe in (probe_of(space.system, b.settled(space.system.values)) for b in self.walls):
            probe.points[:, self.record.axis] = 0
            found.append(probe.take(np.unique(probe.points.round(12), True, axis=0)[1]))
        return tuple(found)

    @cached_property
    def _first(self) -> Array:
        """A row of each channel."""
        return np.asarray(self.cells.rows[np.unique(self.cells.channels, return_index=True)[1]])

    def on(self, space: Space) -> RecordRows:
        """The rows at other coefficients."""
        system, data = space.system, replace(self.data, space=space, groups=self.held.groups)
        blocks = (own.settled(system.values) for own in data.problem.readings)
        record = self.record.reading(probes_at([probe_of(system, b) for b in blocks], self._first))
        if any(block.place for block in data.problem.readings) and data.held.channels:
            # A sensor without a label is known by its place.
            record = replace(record, keys=data.held.channels.key[self._first])
        waves = self.waves.with_space(space, self._wall_probes(space))
        other = replace(self, data=data, record=record, waves=waves)
        vars(other)["_first"] = self._first
        return other

    @property
    def has_dispersive_walls(self) -> bool:
        """Whether the waves meet two walls that no other prior can build in together."""
        return isinstance(self.waves, GuidedWaves) and bool(self.waves.faces)

    @property
    def has_fixed_series(self) -> bool:
        """Whether what is known of the field is the same at any coefficients."""
        problem = self.data.problem
        operators = (block.operator for block in problem.measured)
        is_scaled = any(own.has(*problem.pde.parameter_symbols) for own in operators)
        return not (self.walls or self.data.space.particular or is_scaled)

    def forced(self) -> RecordRows:
        """The rows with the waves of a random source, which must meet the exact walls too."""
        problem, space = self.data.problem, self.data.space
        exact = [boundary for face in problem.enclosure.exact for boundary in face]
        walls = (*self.walls, *_read(problem, exact, _WALL_POINTS, space.system.values))
        return replace(self, walls=walls, waves=replace(self.waves, is_forced=True)).on(space)

    @cached_property
    def _wall_rows(self) -> Observations:
        system, particular = self.data.space.system, self.data.space.particular
        return observe(system, remainders(system, particular, self.walls), by_channel=False)

    def _tones(self) -> tuple[Block, ...]:
        """The waves at the frequencies of the walls' values."""
        system, soft = self.data.space.system, self.data.problem.enclosure.soft
        given = system.frame.centre, system.frame.scale, system.values
        values = (own.value for b in filter(is_lasting, soft) for own in b.constraints)
        found = {
            z[self.record.axis].imag for v in values for z in v.exponential_terms(*given) or ()
        }
        tones = np.array([own for own in sorted(found) if own > 0])
        return replace(self.waves, is_forced=False).at(tones).blocks if len(tones) else ()

    @cached_property
    def known(self) -> tuple[Block, ...]:
        """The part of the field that is subtracted first: a solution with the walls' values, whose
        free polynomial part is fitted to the series by least squares. A large mean or trend would
        otherwise take all the digits of the spectrum."""
        held, walls = self.data.held, self._wall_rows if self.walls else None
        steady = self.waves.steady if walls else (self.data.space.polynomial_solutions(0),)
        slow = (*steady, *self.waves.trends)
        if not basis_size(basis := (*slow, *(self._tones() if walls else ()))):
            return ()
        weights, free = np.zeros(size := basis_size(basis)), np.eye(size)
        if walls:
            matrix = features(basis, walls.probes)
            sizes = np.linalg.norm(matrix, axis=1, keepdims=True) + TINY
            weights = np.linalg.lstsq(matrix / sizes, walls.values / sizes[:, 0], NUMERICAL_ZERO)[0]
            free = null_space(matrix / sizes)
        rows = self.cells.rows[nested_sample(len(self.cells.rows), MOST_POINTS / held.size)]
        matrix = features(basis, probes_at(held.probes, rows)) / held.spread[rows, None]
        left = held.values[rows] / held.spread[rows] - matrix @ weights
        matrix[:, basis_size(slow) :] = 0
        weights += free @ np.linalg.lstsq(matrix @ free, left, NEGLIGIBLE)[0]
        parts = split_weights(basis, weights[:, None])
        return tuple(b.combined(part) for b, part in zip(basis, parts, strict=True) if b.size)

    def _known_at(self, probes: tuple[Probe, ...]) -> Array:
        return np.concatenate([total(self.known, probe) for probe in probes])

    @cached_property
    def values(self) -> Array:
        """The values of the readings on the lattice, less the known part, in the units of the
        record."""
        cells, held = self.cells, self.data.held
        known = self._known_at(held.probes)[cells.rows]
        return np.asarray((held.values[cells.rows] - known) / self.record.spread[cells.channels])

    @cached_property
    def series(self) -> Array:
        """(steps, channels): the mean of the `values` in each cell."""
        return self.cells.means(self.values, self.record.values.shape)

    @cached_property
    def others(self) -> Array:
        """The rows of the border."""
        return self.cells.others(self.held.size)

    @property
    def variation(self) -> float:
        """The variation of the series, relative to their size."""
        return max(self.held.groups[index].variation for index in np.unique(self.record.group))

    @cached_property
    def transients(self) -> tuple[Block, ...]:
        """Decaying solutions, for the part of the initial values that no stationary field has."""
        if not self.has_transients:
            return ()
        held, axis = self.data.held, self.record.axis
        first = np.flatnonzero(held.points[:, axis] < held.points[:, axis].min() + self.record.step)
        left = held.values[first] - self._known_at(probes_at(held.probes, first))
        size = max(self.variation, np.abs(left / held.scales[first]).max())
        return transients(self.data.space, axis, size)

    @cached_property
    def _misses_walls(self) -> bool:
        walls = self._wall_rows
        misses = (walls.values - self._known_at(walls.probes)) / walls.scales
        return bool(np.abs(misses).max() > SLIGHT)

    def unmet_walls(self) -> list[Boundary]:
        """The walls that the waves do not meet, and those that may have values which are no sum of
        constants and tones."""
        enclosure, axis = self.data.problem.enclosure, self.record.axis
        unmet = [b for b in filter(is_lasting, enclosure.soft) if b not in self.taken]
        if not (self.walls and self.waves.charts and self._misses_walls):
            return unmet
        walls = [own for own in self.taken if own not in enclosure.region.interfaces]
        timed = [b for b in walls if any(axis in c.value.axes for c in b.constraints)]
        return unmet + (timed or walls)

    def obstacle(self) -> str | None:
        """Why the solver cannot take these rows."""
        if not self.waves.are_periodic:
            return "the equations and the walls leave no solutions that oscillate at any frequency"
        size = len(self.others) + basis_size(self.transients)
        entries = len(self.record.occupied) * len(self.waves.columns[0])
        if entries * len(self.record.keys) > _MOST_ENTRIES:
            return "it has too many series and frequencies"
        if size > min(
            _MOST_ROWS, _MOST_BORDER / self.record.values.size, _MOST_ENTRIES / 3 / entries
        ):
            return "too many other readings or initial values stand beside its series"
        if not self.walls:
            return None
        if self._misses_walls:
            return "the sources' field jumps between its layers by more than constants and tones"
        waves = self.waves.at(self.record.occupied[[0, -1]])
        is_free = np.abs(waves.amplitudes(self.record.probes)[-1]).max() > 1e-4
        return None if is_free else "its walls leave no waves to come in"
