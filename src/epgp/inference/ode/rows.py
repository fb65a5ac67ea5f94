"""Measurements and conditions as functions of a path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import sympy
from scipy.sparse import csr_array

from epgp.arrays import Array, from_parts
from epgp.basis.frame import Frame
from epgp.basis.system import System
from epgp.compute.features import Probe
from epgp.inference.gauss_newton.starts import is_fixed
from epgp.inference.gauss_newton.step import coefficient_bounds
from epgp.inference.ode.dynamics import Dynamics
from epgp.inference.ode.path import Path
from epgp.inference.ode.pieces import least_width
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO, SLIGHT, TINY, VANISHING
from epgp.problem.enclosure import readings_at
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, count_readings, probe_of, real_values
from epgp.region.stops import flanks, switches

# As a share of the first piece: how near a singular end its equation is imposed; and the angle
# within which a condition says the same.
_NEAR, _ALIKE = 1e-10, 1e-4
# The fewest readings that are fitted by themselves, and a gap among them, in usual steps.
_FEWEST_READINGS, _GAP = 25, 30.0


@dataclass(frozen=True, eq=False)
class Functionals:
    """Row i is Σ factors[i, j, u]·(derivative j of unknown u at times[i]) = wanted[i]."""

    times: Array
    factors: Array
    wanted: Array

    @staticmethod
    def of(probe: Probe, wanted: Array) -> Functionals:
        operator, count = probe.operator, len(probe.points)
        orders = operator.exponents[:, 0]
        rows = np.zeros((operator.rows, orders.max(initial=0) + 1, operator.columns))
        rows[:, orders] = operator.coefficients.swapaxes(0, 1)
        if probe.mixing is not None:
            return Functionals(probe.points[:, 0], np.tensordot(probe.mixing, rows, 1), wanted)
        return Functionals(np.tile(probe.points[:, 0], len(rows)), rows.repeat(count, 0), wanted)

    @staticmethod
    def joined(parts: Sequence[Functionals], unknowns: int) -> Functionals:
        parts = [Functionals(np.zeros(0), np.zeros((0, 1, unknowns)), np.zeros(0)), *parts]
        ends = np.cumsum([len(own.times) for own in parts])
        factors = np.zeros((ends[-1], max(own.factors.shape[1] for own in parts), unknowns))
        for own, end in zip(parts, ends, strict=True):
            factors[end - len(own.times) : end, : own.factors.shape[1]] = own.factors
        times, wanted = np.hstack([(own.times, own.wanted) for own in parts])
        return Functionals(times, factors, wanted)

    def on(self, path: Path) -> PieceRows:
        matrix = np.zeros((len(self.times), path.numbers.shape[1]))
        for order in range(self.factors.shape[1]):
            pieces, reader = path.reader(self.times, order)
            matrix += np.einsum("nu,nuc->nc", self.factors[:, order], reader)
        return PieceRows(pieces, matrix, self.wanted)


@dataclass(frozen=True, eq=False)
class PieceRows:
    """Row i is matrix[i]·(the numbers of pieces[i]) = wanted[i]."""

    pieces: Array
    matrix: Array
    wanted: Array

    @cached_property
    def _sparse(self) -> csr_array:
        count, width = self.matrix.shape
        columns = self.pieces[:, None] * width + np.arange(width)
        shape = count, width * (self.pieces.max(initial=0) + 1)
        return csr_array(
            (self.matrix.ravel(), columns.ravel(), width * np.arange(count + 1)), shape
        )

    def __matmul__(self, numbers: Array) -> Array:
        """The rows' values for numbers (pieces, numbers, ...)."""
        flat = numbers.reshape(len(numbers) * numbers.shape[1], *numbers.shape[2:])
        return np.asarray(self._sparse @ flat[: self._sparse.shape[1]])


class PathRows:
    """Some rows, which `build` linearises about a path. Those that `are_fixed` are built once."""

    def __init__(self, build: Callable[[Path], Functionals], are_fixed: bool) -> None:
        self._build, self._are_fixed = build, are_fixed
        self._functionals: Functionals | None = None
        self._mesh: tuple[Array, PieceRows] | None = None

    def functionals(self, path: Path) -> Functionals:
        if self._functionals is None or not self._are_fixed:
            self._functionals = self._build(path)
        return self._functionals

    def on(self, path: Path) -> PieceRows:
        if self._mesh is None or self._mesh[0] is not path.edges or not self._are_fixed:
            self._mesh = path.edges, self.functionals(path).on(path)
        return self._mesh[1]

    def residuals(self, path: Path) -> Array:
        """What the path gives, less what is wanted."""
        rows = self.on(path)
        return np.asarray(rows @ path.numbers - rows.wanted)

    def value_slopes(self, path: Path) -> Array:
        """(rows, coefficients), by central differences."""
        found, values = np.zeros((len(self.on(path).wanted), len(path.values))), path.values
        for place in range(0 if self._are_fixed else len(values)):
            step = SLIGHT * (abs(values[place]) or 1) * np.eye(len(values))[place]
            ahead, behind = (replace(path, values=values + own) for own in (step, -step))
            found[:, place] = (self.residuals(ahead) - self.residuals(behind)) / (2 * step[place])
        return found


@dataclass(frozen=True, eq=False)
class PathProblem:
    """A problem's equations, measurements and conditions, as they bear on a path."""

    problem: Problem
    dynamics: Dynamics
    is_bounded: bool = True
    held: tuple[int, float] | None = None  # the place of a coefficient, and its value

    @cached_property
    def bounds(self) -> Array:
        """(2, coefficients)."""
        found = np.where(self.is_bounded, coefficient_bounds(self.problem), [[-np.inf], [np.inf]])
        if self.held:
            found[:, self.held[0]] = self.held[1]
        return found

    @property
    def box(self) -> Array:
        return self.problem.box[:, 0]

    @cached_property
    def stops(self) -> Array:
        """The times that must be edges: switches, and the flanks of narrow pulses. They reach as
        far past the box as a path may."""
        (low, high), formulas, width = self.box, self.dynamics.residuals, float(np.ptp(self.box))
        spans = pairwise((low - 10 * width, low, high, high + 10 * width))
        found = [switches(formulas, *own) for own in spans]
        stops = np.unique(np.concatenate([*found, flanks(formulas, low, high)]))
        return np.asarray(stops[np.diff(stops, prepend=-np.inf) > least_width(stops, width)])

    def stops_between(self, first: float, last: float) -> Array:
        """The stops between two times, in the order in which they are passed."""
        margin = least_width(max(abs(first), abs(last)), float(np.ptp(self.box)))
        low, high = min(first, last) + margin, max(first, last) - margin
        return np.asarray(
            self.stops[(self.stops > low) & (self.stops < high)][:: 1 - 2 * int(last < first)]
        )

    @cached_property
    def _places(self) -> list[Array]:
        """The places of each condition."""
        region = self.problem.enclosure.region
        each = (np.unique(region.sample(own, 4, 0), axis=0) for own in region.boundaries)
        return [
            own[np.diff(own[:, 0], prepend=-np.inf) > NEGLIGIBLE * np.ptp(self.box)] for own in each
        ]

    @cached_property
    def singular_ends(self) -> list[tuple[int, Array]]:
        """Each singular end of the box, as 0 or −1, and its equations."""
        ends = ((side, self.dynamics.singular_at(*self.box[:: 1 + 2 * side])) for side in (0, -1))
        return [(side, equations) for side, equations in ends if len(equations)]

    @cached_property
    def anchors(self) -> Array:
        """The times at which the path is held: by conditions, periods and singular ends."""
        periods = [(own.low, own.high) for own in self.problem.enclosure.region.periods]
        ends = [self.box[side] for side, _ in self.singular_ends]
        found = np.unique(np.concatenate([ends, *periods, *(p[:, 0] for p in self._places)]))
        return np.asarray(
            found[np.diff(found, prepend=-np.inf) > NUMERICAL_ZERO * np.ptp(self.box)]
        )

    @cached_property
    def hull(self) -> Array:
        """The first and the last time of any row. Beyond them the path only has to be continued."""
        blocks = (*self.problem.measured, *self.problem.wild)
        times = (self.box if block.place else block.positions[:, 0] for block in blocks)
        every = np.concatenate([self.anchors, *times])
        return np.array([every.min(), every.max()])

    @cached_property
    def gap(self) -> float | None:
        """The end of the longest time without a measurement, if that is far longer than usual."""
        steps = np.diff(times := np.unique(self.fixed_rows[0].times))
        is_long = len(steps) and steps.max() > _GAP * np.median(steps)
        return float(times[steps.argmax() + 1]) if is_long else None

    def first_half(self) -> PathProblem | None:
        """The problem with the measurements before any gap, or else the earlier half, if they are
        many and no row needs the rest."""
        blocks, middle = self.problem.measured, np.median(self.problem.positions)
        if self.gap is not None and np.sum(self.problem.positions < self.gap) >= _FEWEST_READINGS:
            middle = self.gap
        halves = (block.take(block.positions[:, 0] < middle) for block in blocks)
        kept = tuple(block for block in halves if len(block.rows))
        if count_readings(kept) < _FEWEST_READINGS or (self.anchors > middle).any():
            return None
        if any(block.place for block in blocks):
            return None
        return replace(self, problem=replace(self.problem, readings=kept, wild=()))

    def smoothed(
        self, path: Path, share: float, guide: Path | None = None
    ) -> tuple[PathProblem, Path]:
        """The problem and the path, with each jump that moves spread over a `share` of its
        trigger's range. That range is taken along the `guide`, or else along the path."""
        read = (guide or path).pieces.read
        ranges = np.array([np.ptp(read(own)) or 1.0 for own in self.dynamics.triggers])
        own = (
            replace(self, dynamics=self.dynamics.smoothed(share * ranges)) if ranges.size else self
        )
        return own, replace(path, scheme=replace(path.scheme, dynamics=own.dynamics))

    def _probe(self, block: Readings, values: Array) -> Probe:
        pde = self.problem.pde
        frame = Frame(np.zeros(1), np.ones(1), np.ones(len(pde.unknowns)))
        return probe_of(System(pde, frame, values, self.problem.copies), block)

    def _functionals(self, blocks: Sequence[Readings], values: Array) -> list[Functionals]:
        settled, copies = (block.settled(values) for block in blocks), self.problem.copies
        return [
            Functionals.of(self._probe(b, values), real_values(b.values, copies)) for b in settled
        ]

    def _joined(self, parts: Sequence[Functionals]) -> Functionals:
        return Functionals.joined(parts, len(self.dynamics.orders))

    @cached_property
    def measurements(self) -> PathRows:
        blocks = self.problem.measured
        return PathRows(
            lambda path: self._joined(self._functionals(blocks, path.values)),
            all(is_fixed(block, self.problem) for block in blocks),
        )

    def stated(self, path: Path) -> list[Readings]:
        """The conditions as readings, linearised about a path."""

        def read(operator: sympy.ImmutableMatrix, positions: Array) -> Array:
            none = np.zeros((operator.rows, len(positions)))
            block = Readings((), operator, positions, none, none, np.zeros(0))
            parts = self._functionals([block], path.values)[0].on(path) @ path.numbers
            return from_parts(parts.reshape(self.problem.copies, *none.shape)).T

        pairs = zip(self.problem.enclosure.region.boundaries, self._places, strict=True)
        return [own for b, places in pairs for own in readings_at(b, places, path.values, read)]

    def _regularity(self, path: Path, side: int, equations: Array) -> Functionals:
        """Regularity conditions: the equations, linearised just beside their singular end. Only the
        bounded solutions meet them there."""
        dynamics, end = self.dynamics, path.edges[side]
        distance = max(_NEAR * path.pieces.widths[side], least_width(end, 0) / 10)
        times = np.array([end + (1 + 2 * side) * distance])
        every = np.stack([path(times, order)[0] for order in range(max(dynamics.orders) + 1)])
        jets = every[dynamics.jet_orders, dynamics.jet_unknowns, None]
        slopes = dynamics.slopes(times, path.values, jets)[equations, 1 + dynamics.learned :, 0]
        wanted = slopes @ jets[:, 0] - dynamics.at(times, path.values, jets)[equations, 0]
        factors = np.zeros((len(equations), *every.shape))
        factors[:, dynamics.jet_orders, dynamics.jet_unknowns] = slopes
        return Functionals(times.repeat(len(equations)), factors, wanted)

    def _is_stated(self, rows: Functionals, path: Path) -> Array:
        """For rows on one piece: whether the stated conditions imply them, as y'(0) = 0 implies
        regularity at a centre. With both, their slight difference would wrongly fix a
        coefficient."""
        own, walls = rows.on(path), self.walls.on(path)
        sizes = path.sizes[own.pieces[0], path.scheme.jet_of]
        wanted, stated = (
            m * sizes for m in (own.matrix, walls.matrix[walls.pieces == own.pieces[0]])
        )
        stated = stated / (np.linalg.norm(stated, axis=1, keepdims=True) + TINY)
        left = wanted - wanted @ np.linalg.pinv(stated) @ stated
        return np.asarray(np.linalg.norm(left, axis=1) < _ALIKE * np.linalg.norm(wanted, axis=1))

    def _periodic(self) -> list[Functionals]:
        """The state at the start of any period, and then its negative at the end."""
        own = self.dynamics
        count = np.count_nonzero(own.is_state)
        factors = np.zeros((count, max(own.orders), len(own.orders)))
        factors[range(count), own.jet_orders[own.is_state], own.jet_unknowns[own.is_state]] = 1
        return [
            Functionals(np.full(count, time), sign * factors, np.zeros(count))
            for period in self.problem.enclosure.region.periods
            for time, sign in ((period.low, 1), (period.high, -1))
        ]

    @cached_property
    def _fixed_conditions(self) -> list[Readings]:
        """The conditions that are linear, and have no learned coefficient."""
        problem, blocks = self.problem, []
        for boundary, places in zip(problem.enclosure.region.boundaries, self._places, strict=True):
            if boundary.has_constant_coefficients:
                blocks += readings_at(boundary, places, problem.typical)
        return [block for block in blocks if is_fixed(block, problem)]

    @property
    def _are_stated_fixed(self) -> bool:
        boundaries = self.problem.enclosure.region.boundaries
        return len(self._fixed_conditions) == sum(len(own.constraints) for own in boundaries)

    @cached_property
    def fixed_rows(self) -> tuple[Functionals, Array]:
        """The measurements and the fixed conditions, and which of them no coefficient changes."""
        blocks = (*self.problem.measured, *self._fixed_conditions)
        parts = self._functionals(blocks, self.problem.typical)
        flags = np.array([is_fixed(block, self.problem) for block in blocks], dtype=bool)
        return self._joined(parts), flags.repeat([len(own.times) for own in parts])

    @cached_property
    def walls(self) -> PathRows:
        """The stated conditions."""
        return PathRows(
            lambda path: self._joined(self._functionals(self.stated(path), path.values)),
            self._are_stated_fixed,
        )

    @cached_property
    def conditions(self) -> PathRows:
        """The `walls`, regularity, and last the two halves of any period's rows."""

        ends: dict[int, Array] = {}

        def build(path: Path) -> Functionals:
            for side, equations in self.singular_ends * (not ends):
                ends[side] = equations[
                    ~self._is_stated(self._regularity(path, side, equations), path)
                ]
            regular = (self._regularity(path, *own) for own in ends.items() if len(own[1]))
            return self._joined([self.walls.functionals(path), *regular, *self._periodic()])

        return PathRows(build, self._are_stated_fixed and not self.singular_ends)

    def merged(self, rows: Array) -> Array:
        """The rows of the `conditions`, with the halves of a period's added."""
        if not self.problem.enclosure.region.periods:
            return rows
        count = np.count_nonzero(self.dynamics.is_state)
        both = rows[-2 * count : -count] + rows[-count:]
        return np.asarray(np.concatenate([rows[: -2 * count], both]))

    def clipped(self, path: Path, change: tuple[Array, Array], length: float = 1.0) -> Path:
        """The path after a share of a change of its numbers and values, within the bounds."""
        values = np.clip(path.values + length * change[1], *self.bounds)
        return replace(path, numbers=path.numbers + length * change[0], values=values)

    def units(self, path: Path) -> Array:
        """For each coefficient, the change that would alter an equation by as much as its terms
        vary, or a row by as much as the path does."""
        pieces, count = path.pieces, len(self.dynamics.orders)
        if not len(path.values):
            return np.zeros(0)
        terms = np.sqrt(np.mean((np.abs(pieces.jet_slopes) @ path.ranges) ** 2, axis=(0, 1)))
        slopes = pieces.value_slopes.reshape(-1, count, len(path.values))
        effects = [np.sqrt(np.mean(slopes**2, axis=0)) / (terms[:, None] + TINY)]
        for rows in (self.measurements, self.walls):
            local = rows.on(path)
            sizes = np.abs(local.matrix * path.sizes[local.pieces][:, path.scheme.jet_of]).sum(1)
            effects.append(np.abs(rows.value_slopes(path)) / (sizes[:, None] + TINY))
        effect = np.nan_to_num(np.vstack(effects)).max(axis=0)
        own = np.abs(path.values) + (path.values == 0)
        return np.asarray(np.where(effect > VANISHING, 1 / (effect + TINY), own))
