"""Responses on a line, for waves that keep their shape: the method of characteristics.

Where det A(s, z) is a product of factors z − γ + σ·s, every B(∂_t)·exp(γ·x)·g(t − σ·x) is a
solution. The start gives each signal g its past. A wall, an interface or a source is a junction
that continues the signals which leave it, from those which arrive.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from epgp.arrays import Array
from epgp.basis.fronts import Fronts, convolved, on_wave
from epgp.basis.networks import SAME_TIME, Junction, Network, Overrun, cleaned, distinct
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.signals import Signal, joined
from epgp.basis.system import System
from epgp.equations.expressions import ZERO
from epgp.equations.formulas import Formula
from epgp.equations.point_sources import PointSource
from epgp.precision import NEGLIGIBLE, ROUNDING, SOLVED
from epgp.solutions.responses.courses import NoResponse, signal_between, signal_of
from epgp.solutions.responses.loads import LEAD_IN, Evolution, Load, Solution
from epgp.solutions.responses.segments import Row, Segment, located, rows_of, segments_of

# On an open line: the scaled place that stands in for an open end, and the scaled time up to which
# a start that is not uniform is followed.
_OPEN_PLACE, _OPEN_TIME = 3.0, 3.0
# A scaled time before any other; and the e-folds by which a wave may decay across a layer, and the
# field may grow.
_FAR, _MOST_DECAY, _MOST_GROWTH = 1e9, 190.0, 6.0
# A start is sharp if it needs pieces this short.
_SHARP = 4e-3
# Relative errors: of the signals, and of each crossing of a layer.
_ERROR, _CROSSING_ERROR = SOLVED, ROUNDING

# The factors of one signal in the rows of a junction, (order, rows); its number, and its delay.
_Column = tuple[Array, int, float]
# The operator by which a junction reads a segment at one of its ends.
_Side = tuple[Segment, float, PolynomialMatrix]


def _term_sizes(operator: PolynomialMatrix, axis: int, decay: float, slowness: float) -> Array:
    """What `on_wave` would give if nothing cancelled."""
    sizes = operator.with_coefficients(np.abs(operator.coefficients))
    return on_wave(sizes, axis, abs(decay), -abs(slowness))


@dataclass(frozen=True, eq=False)
class _Wave:
    """B(∂_t)·exp(decay·d)·g(t − slowness·d), at a distance d from the `anchor`. The `multiplier` B
    is (order, unknowns, 1), and g is the signal of this `number`."""

    slowness: float
    decay: float
    multiplier: Array
    anchor: float = 0.0
    number: int = -1
    is_cut: bool = False

    @property
    def side(self) -> int:
        return -1 if self.slowness < 0 else 1

    def read(self, operator: PolynomialMatrix, axis: int) -> Array:
        """An operator's action on the wave at its anchor, as a polynomial in the derivative of g:
        (order, rows)."""
        sizes = _term_sizes(operator, axis, self.decay, self.slowness)
        found = convolved(on_wave(operator, axis, self.decay, self.slowness), self.multiplier)
        return cleaned(found, convolved(sizes, np.abs(self.multiplier)))[..., 0]

    def column(self, operator: PolynomialMatrix, axis: int, place: float) -> _Column:
        distance = place - self.anchor
        factors = self.read(operator, axis) * np.exp(self.decay * distance)
        return factors, self.number, max(self.slowness * distance, 0.0)


def _multipliers(equations: PolynomialMatrix, axis: int, decay: float, slowness: float) -> Array:
    """The polynomials B of least degree for which B(∂_t)·exp(decay·x)·g(t − slowness·x) solves the
    equations: (count, order, unknowns, 1). It raises `NoResponse` if there are none."""
    matrix = on_wave(equations, axis, decay, slowness)
    sizes = _term_sizes(equations, axis, decay, slowness).max(axis=0)
    rows = sizes.max(axis=1, keepdims=True)
    columns, count = (sizes / rows).max(axis=0), equations.columns
    for degree in range(1 + (len(matrix) - 1) * (count - 1)):
        units = np.eye((degree + 1) * count).reshape(degree + 1, count, -1)
        product = convolved(matrix / rows / columns, units)
        _, values, right = np.linalg.svd(product.reshape(-1, units.shape[2]))
        if len(kernel := right[values < ROUNDING]):
            pivots = qr(kernel, mode="r", pivoting=True)[1][: len(kernel)]
            kernel = cleaned(np.linalg.solve(kernel[:, pivots], kernel), 10.0)
            return np.asarray(kernel.reshape(-1, degree + 1, count, 1) / columns[:, None])
    raise NoResponse("The waves disperse.")


def _waves(segment: Segment, count: int) -> list[_Wave]:
    """The waves of a segment. There must be `count` of them: one for each initial value."""
    equations, found = segment.system.equations, list[_Wave]()
    is_square = equations.rows == equations.columns
    roots = segment.roots(1 - segment.axis, np.array([1j]))[0] if is_square else np.zeros(0)
    if not (np.abs(roots.imag) > NEGLIGIBLE * np.abs(roots)).all():
        raise NoResponse("A part of the field does not travel.")
    for place, root in enumerate(roots):
        if not np.isclose(roots[:place], root, ROUNDING, 0).any():
            decay, slowness = float(cleaned(root.real, abs(root))), -root.imag
            each = _multipliers(equations, segment.axis, decay, slowness)
            found += [_Wave(slowness, decay, own) for own in each]
    if not 0 < len(found) == count:
        raise NoResponse("The equations are not hyperbolic.")
    return found


def _jumps(segment: Segment) -> tuple[PolynomialMatrix, Array]:
    """The operator of the jump conditions, and a mask of its rows.

    With A = Σ A_m(∂_t)·∂_xᵐ, a jump in u gives the k-th derivative of δ the factor Σ
    A_m·∂_x^(m − k − 1) u, summed over m > k. These rows are stacked for each k in turn, and the
    mask marks those that do not vanish and so are kept.
    """
    equations, step = segment.system.equations, np.eye(2, dtype=int)[segment.axis]
    orders, parts = equations.exponents[:, segment.axis], []
    for k in range(1, orders.max() + 1):
        own = orders >= k
        parts.append(
            PolynomialMatrix(equations.exponents[own] - k * step, equations.coefficients[own])
        )
    jumps = PolynomialMatrix.stack(parts)
    is_row = np.asarray(jumps.coefficients.any(axis=(0, 2)))
    return jumps.with_coefficients(jumps.coefficients[:, is_row]), is_row


def _stacked(columns: Sequence[Array]) -> Array:
    """Arrays (order, ...) side by side along a new last axis, with zeros for missing orders."""
    found = np.zeros((max(map(len, columns)), *columns[0].shape[1:], len(columns)))
    for place, own in enumerate(columns):
        found[: len(own), ..., place] = own
    return found


@dataclass(frozen=True, eq=False)
class _Circuit:
    """A network under construction. Its junctions act from the time `begin` on."""

    begin: float
    signals: list[Signal] = field(default_factory=list)
    junctions: list[Junction] = field(default_factory=list)

    def added(self, signal: Signal | None = None) -> int:
        """The number of a new signal, which is at rest unless it is given."""
        self.signals.append(signal or Signal(np.array([-_FAR, self.begin]), np.zeros((1, 1))))
        return len(self.signals) - 1

    def join(
        self, outputs: Sequence[_Column], inputs: Sequence[_Column], past: Sequence[int] = ()
    ) -> None:
        """Add the junction at which the sum of all columns vanishes. Its initial state comes from
        the signals whose numbers are in `past`."""
        factors, numbers, delays = zip(*outputs, *inputs, strict=True)
        rows, count = _stacked(factors), len(outputs)
        jets = np.zeros((len(rows), len(numbers)))
        for place in (place for place, number in enumerate(numbers) if number in past):
            jets[:, place] = self.signals[numbers[place]].jets(len(rows), -(place < count))
        wiring = np.array(numbers[:count]), np.array(numbers[count:], int), np.array(delays[count:])
        self.junctions.append(Junction.of(*wiring, rows, jets))

    def network(self, end: float) -> Network:
        return Network(tuple(self.signals), tuple(self.junctions), end)


@dataclass(frozen=True, eq=False)
class _Line:
    evolution: Evolution
    system: System
    waves: Mapping[Segment, list[_Wave]]
    circuit: _Circuit
    courses: Mapping[Load, int]  # the numbers of their signals
    end: float

    @property
    def axis(self) -> int:
        return self.system.pde.space[0]

    def _value(self, shape: Formula, place: float = 0.0) -> float:
        position = self.system.frame.positions(np.full((1, 2), place))
        return float(shape(position, self.system.values)[0])

    def _profiles(self, waves: Sequence[_Wave], ends: Array) -> list[Signal]:
        """The profiles w = exp(γ·x)·g(−σ·x) whose sum is the start between two places.

        On each, ∂_t is (γ − ∂_x)/σ. So they solve an ODE in x, and any of its solutions will do.
        """
        start, system, (low, high) = self.evolution.start or {}, self.system, ends
        keys, circuit = np.array(list(start)), _Circuit(low)
        terms = np.eye(len(keys))[..., None] * np.eye(system.unknowns)[keys[:, 0]]
        reading = PolynomialMatrix(np.outer(keys[:, 1], np.arange(2) != self.axis), terms)
        outputs, inputs = [], []
        for wave in waves:
            orders = wave.read(reading, self.axis)[..., None]
            in_time = PolynomialMatrix(np.outer(np.arange(len(orders)), [1, 0]), orders)
            factors = on_wave(in_time, 0, wave.decay / wave.slowness, 1 / wave.slowness)
            outputs.append((factors[..., 0], circuit.added(), 0.0))
        for row, ((unknown, order), shape) in enumerate(start.items()):
            unit = system.frame.scale[1 - self.axis] ** order / system.frame.balance[unknown]
            own = signal_between(shape.expression, system.frame, self.axis, system.values, ends)
            inputs.append((-unit * np.eye(len(keys))[[row]], circuit.added(own), 0.0))
        circuit.join(outputs, inputs)
        rates = np.linalg.eigvals(circuit.junctions[0].rates).real
        if rates.max(initial=0) * (high - low) > _MOST_GROWTH:
            raise NoResponse("The waves of the start would cancel each other.")
        network = circuit.network(high)
        return [network.signal(number, low, high) for _, number, _ in outputs]

    def _free_waves(self, segment: Segment) -> list[_Wave]:
        """The waves of a segment. Each has its anchor where it enters, and the start as its
        past."""
        waves, found = self.waves[segment], []
        ends = np.where(np.isinf(segment.ends), _OPEN_PLACE * np.sign(segment.ends), segment.ends)
        profiles: Sequence[Signal | None] = [None] * len(waves)
        if not self.evolution.is_at_rest:
            reach = 2 ** np.ceil(np.log2((self.end + 1) / min(abs(own.slowness) for own in waves)))
            profiles = self._profiles(waves, ends + np.isinf(segment.ends) * [-reach, reach])
        for wave, profile in zip(waves, profiles, strict=True):
            entry, leaving = ends[:: wave.side]
            if profile is not None:
                growth = wave.decay / wave.slowness * (self.end + 1) * (entry not in segment.ends)
                if max(abs(wave.decay * (leaving - entry)), growth) > _MOST_DECAY:
                    raise NoResponse("A wave dies or grows too fast.")
                # In terms of the distance upstream of the anchor, and then of time.
                profile = profile.reversed if wave.side > 0 else profile
                profile = Signal(profile.edges + wave.side * entry, profile.coefficients)
                edges = np.unique(np.maximum(profile.edges, -abs(leaving - entry)))
                profile = Signal(edges, profile.on(edges).T).times_exp(wave.side * wave.decay)
                profile = Signal(profile.edges * abs(wave.slowness) - 1, profile.coefficients)
                edges = np.append(distinct(profile.edges)[:-1], profile.edges[-1])
                profile = Signal(edges, profile.on(edges).T)
            if profile is not None or entry in segment.ends:
                found.append(replace(wave, anchor=entry, number=self.circuit.added(profile)))
        return found

    def _of_point(self, segment: Segment, load: Load, point: PointSource) -> list[_Wave]:
        """The waves that leave a point source."""
        equations, (order,) = segment.system.equations, point.orders
        (anchor, strength), (jumps, is_row) = located(segment, point), _jumps(segment)
        is_pushed = (np.arange(len(is_row)) == order * equations.rows + point.row)[is_row]
        if not is_pushed.any():
            raise NoResponse("A point source makes the field singular.")
        waves = [
            replace(own, anchor=anchor, number=self.circuit.added(), is_cut=True)
            for own in self.waves[segment]
        ]
        outputs = [(w.side * w.read(jumps, self.axis), w.number, 0.0) for w in waves]
        self.circuit.join(outputs, [(-strength * is_pushed[None], self.courses[load], 0.0)])
        return waves

    def _of_spread(
        self, segment: Segment, sources: Mapping[Load, Mapping[int, Formula]]
    ) -> list[_Wave]:
        """The uniform field of sources that are uniform along a segment."""
        equations, inputs = segment.system.equations, []
        for load, shapes in sources.items():
            if any(own.axes for own in shapes.values()) or len(segment.infinite_sides):
                raise NoResponse("A spread source is uneven, or does not fade towards infinity.")
            factors = np.zeros((1, equations.rows))
            factors[0, list(shapes)] = [-self._value(own) for own in shapes.values()]
            inputs.append((factors, self.courses[load], 0.0))
        waves = [
            _Wave(0.0, 0.0, own[None, :, None], max(segment.ends[0], -_FAR), self.circuit.added())
            for own in np.eye(equations.columns)
        ]
        self.circuit.join([own.column(equations, self.axis, own.anchor) for own in waves], inputs)
        return waves

    def _driven_waves(self, segment: Segment) -> Iterator[_Wave]:
        sources: dict[Load, dict[int, Formula]] = {}
        for load in self.courses:
            for point in (own for layer, own in load.points if layer == segment.layer):
                yield from self._of_point(segment, load, point)
            for row in (row for layer, row in load.sources if layer == segment.layer):
                sources.setdefault(load, {})[row] = load.sources[segment.layer, row]
        yield from self._of_spread(segment, sources) if sources else ()

    def _join(self, sides: Sequence[_Side], loads: Sequence[_Column] = ()) -> None:
        outputs, inputs = [], list(loads)
        for segment, place, operator in sides:
            for wave in (*self.free[segment], *self.driven[segment]):
                if wave in self.free[segment] and wave.anchor == place:
                    outputs.append(wave.column(operator, self.axis, place))
                elif (place - wave.anchor) * wave.side > 0 or not wave.is_cut:
                    inputs.append(wave.column(operator, self.axis, place))
        if not outputs:
            raise NoResponse("No wave leaves a wall.")
        self.circuit.join(outputs, inputs, [w.number for own in self.free.values() for w in own])

    def meet(self, rows: Sequence[Row]) -> None:
        """Add the junction of the conditions at one place."""
        place, sides, loads = rows[0].point[0, self.axis], [], []
        for number in rows[0].operators:
            operator = PolynomialMatrix.stack([own.operators[number] for own in rows])
            sides.append((list(self.waves)[number], place, operator))
        for load, signal in self.courses.items():
            shapes = [load.walls.get(own.key) for own in rows]
            values = [-self._value(own, place) if own else 0.0 for own in shapes]
            loads.append((np.array([values]), signal, 0.0))
        self._join(sides, loads)

    def close(self, ring: Segment) -> None:
        """Add the junction of a period, across which nothing jumps."""
        jumps, (low, high) = _jumps(ring)[0], ring.ends
        self._join([(ring, low, jumps), (ring, high, jumps.with_coefficients(-jumps.coefficients))])

    @cached_property
    def free(self) -> dict[Segment, list[_Wave]]:
        return {own: self._free_waves(own) for own in self.waves}

    @cached_property
    def driven(self) -> dict[Segment, list[_Wave]]:
        return {own: list(self._driven_waves(own)) for own in self.waves}

    def block(self, waves: Sequence[_Wave], network: Network) -> Fronts:
        multipliers = np.moveaxis(_stacked([own.multiplier for own in waves]), -1, 0)
        is_space = np.arange(2) == self.axis
        return Fronts(
            np.outer([own.decay for own in waves], is_space)[None],
            multipliers[None],
            np.outer(np.arange(multipliers.shape[1]), ~is_space),
            False,
            axis=self.axis,
            anchors=np.array([own.anchor for own in waves]),
            sides=np.array([own.side for own in waves]),
            is_cut=np.array([own.is_cut for own in waves]),
            network=network,
            numbers=np.array([own.number for own in waves]),
            slownesses=np.array([own.slowness for own in waves]),
            begin=self.circuit.begin,
        )


def _course(evolution: Evolution, system: System, load: Load) -> Signal:
    """A load's course as a signal. Without a stated start, it rises smoothly from zero to its first
    value before the box, since the prior's smooth solutions could not cancel a front."""
    signal = signal_of(load.course, system.frame, evolution.time, system.values, False)
    if evolution.start:
        return signal
    rise = np.array([[0, 0, 0, 0, 0, 126, -420, 540, -315, 70]]) * signal.coefficients[0, 0]
    return joined([Signal(np.array([LEAD_IN, signal.edges[0]]), rise), signal])


def _blur(course: Signal) -> float:
    """The relative error of a course's integral from the rounding of the times of its jumps."""
    own = course.until(1.0)
    integral = np.abs(own.coefficients).max(axis=1) @ own.widths
    return float(np.spacing(1.0) * np.abs(own.jumps(0)).sum() / (integral or 1.0))


def _starts_roughly(network: Network, waves: Sequence[_Wave]) -> bool:
    """Whether the start has sharp detail, or is incompatible with the walls: a signal or one of its
    first four derivatives jumps at the initial time."""
    pasts = [network.signals[own.number] for own in waves]
    size = max((np.abs(own.coefficients).max() for own in pasts), default=0)
    for wave, past in zip(waves, pasts, strict=True):
        if past.coefficients[:, 1:].any() and past.widths.min() < _SHARP * abs(wave.slowness):
            return True
        if wave.number in network.outputs:
            later = network.signal(wave.number, -1, -1 + 4 * SAME_TIME)
            length = min(past.widths[-1], later.widths[0]) / 100
            jumps = (later.jets(5, 0) - past.jets(5, -1)) * length ** np.arange(5)
            if np.abs(jumps).max() > SOLVED * size:
                return True
    return False


def by_characteristics(evolution: Evolution, system: System) -> Solution:
    """The response of a hyperbolic system on a line, as travelling signals."""
    if periods := evolution.region.periods:
        evolution = replace(evolution, region=replace(evolution.region, periods=()))
    segments, start = segments_of(evolution, system), evolution.start or {}
    for period in periods:
        if period.axis == evolution.time or evolution.walls or not start:
            raise NoResponse("A period is one in time, or has walls or no start.")
        ends = system.frame.normalised(np.array([[period.low], [period.high]]))[:, period.axis]
        segments = [replace(segments[0], ends=ends)]
    shapes = [own.expression for own in start.values()]
    kinds = {own: _waves(own, evolution.orders.sum()) for own in segments}
    circuit = _Circuit(-1.0 if start else LEAD_IN)
    courses = {own: circuit.added(_course(evolution, system, own)) for own in evolution.loads}
    end = min(own.edges[-1] for own in circuit.signals) + NEGLIGIBLE
    is_open = any(np.isinf(own.ends).any() for own in segments)
    if is_open and any(own.derivative(system.pde.space[0]) != ZERO for own in shapes):
        end = min(end, _OPEN_TIME)
    line = _Line(evolution, system, kinds, circuit, courses, end)
    evolution.check_infinities(system)
    places: dict[float, list[Row]] = {}
    for row in rows_of(evolution, system, segments):
        places.setdefault(row.point[0, line.axis], []).append(row)
    try:
        free, driven = line.free.values(), line.driven.values()
        for rows in places.values():
            line.meet(rows)
        if periods:
            line.close(segments[0])
        network = circuit.network(end)
        network.signal(0, -1, -1 if system.pde.learned else 1)
        has_fronts = (
            evolution.is_sketch
            or bool(system.pde.layering or any(own.points for own in courses))
            or any(own.creases for own in shapes)
            or evolution.has_rough_course(system)
            or (bool(start) and _starts_roughly(network, [wave for own in free for wave in own]))
        )
    except Overrun as cause:
        raise NoResponse(str(cause)) from None
    basis, crossings, is_unique = [], 0.0, True
    for segment, *parts in zip(segments, free, driven, strict=True):
        if waves := [wave for own in parts for wave in own]:
            basis.append(segment.placed(line.block(waves, network)))
        for wave in kinds[segment]:
            crossings += 1 / abs(wave.slowness) / np.ptp(np.clip(segment.ends, -1, 1))
            is_unique &= np.isfinite(segment.ends[int(wave.side < 0)]) or (
                -wave.side in segment.infinite_sides
            )
    blur = max(_blur(circuit.signals[number]) for number in courses.values())
    error = _ERROR + _CROSSING_ERROR * crossings + blur
    return Solution(
        tuple(basis), error, bool(is_unique), has_fronts=has_fronts, crossings=crossings
    )
