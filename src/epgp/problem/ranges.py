"""The range in which to search for each coefficient, by dominant balance: the sizes at which its
term can matter on the scales of the data."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.polynomials import from_sympy
from epgp.basis.system import numeric
from epgp.equations.expressions import number, product, total
from epgp.equations.formulas import Formula
from epgp.equations.layers import split_name
from epgp.pde import PDE, Unknown
from epgp.precision import NUMERICAL_ZERO, SLIGHT
from epgp.problem.freezing import frozen
from epgp.problem.imbalances import Imbalances
from epgp.problem.placing import is_angle, place_ranges
from epgp.problem.problem import Problem
from epgp.problem.readings import scaled_system
from epgp.region.lattice import box_lattice, lattice
from epgp.region.surfaces import usable_widths
from epgp.settings import SOME_POINTS

# A term may be this much weaker than the others, as light damping is, and still be looked for.
_WEAKEST = 1e-2
# In the balance of terms a source counts little, since the field need not be as large as its
# response.
_SOURCE_WEIGHT = 0.05
# How far the search for a layer's value reaches past those of the other layers.
_CONTRAST = 300.0
# The sizes that are scanned, since the user's units may be any.
_SIZES = np.logspace(-30, 30, 241)
# What a negative value must gain, in nats, to be preferred to a positive one.
_NEGATIVE_PRICE = 2.0


def sign_price(values: Array) -> Array:
    return np.asarray(_NEGATIVE_PRICE * (values < 0).sum(axis=-1))


@dataclass(frozen=True, eq=False)
class Ranges:
    """For each coefficient: the sizes to search, its bounds, and whether its sign matters."""

    smallest: Array
    largest: Array
    lower: Array
    upper: Array
    signed: Array
    guess: Array  # NaN where there is none
    is_amplitude: Array  # whether it only scales a source
    is_place: Array  # whether it places a point source; its sizes are then distances from `origin`
    origin: Array
    is_sensor: Array  # whether it only places sensors; it then `is_place` too
    is_wall: Array  # whether it acts on the field in conditions alone

    @property
    def span(self) -> Array:
        """(2, coefficients): the ends of the range of places."""
        return np.array([self.origin - self.largest / 2, self.origin + self.largest / 2])

    @property
    def typical(self) -> Array:
        return np.asarray(self.origin + np.sqrt(self.smallest * self.largest))

    def to_steps(self, values: Array) -> Array:
        """The coordinates arcsinh((value − origin)/smallest), which are logarithmic over the range
        but pass smoothly through zero."""
        return np.asarray(np.arcsinh((values - self.origin) / self.smallest))

    def to_values(self, steps: Array) -> Array:
        return np.asarray(self.origin + self.smallest * np.sinh(np.clip(steps, -80, 80)))

    def clipped(self, values: Array) -> Array:
        return np.asarray(
            np.clip(np.where(self.signed, values, np.abs(values)), self.lower, self.upper)
        )

    @property
    def decades(self) -> Array:
        return np.asarray(np.log10(self.largest / self.smallest))

    def guessed(self, values: Array) -> Array:
        """One row, with the guesses in place of their values; no row if there are none."""
        row = np.where(np.isnan(self.guess), values, self.guess)
        return row[None][: int(np.isfinite(self.guess).any())]

    @property
    def anchor(self) -> Array:
        """The guesses, or else the middles of the ranges."""
        return np.asarray(self.candidates(1, np.zeros(len(self.guess), dtype=bool))[0])

    def balanced(self, count: int, varied: Array) -> Array:
        """Values at which every term matters at one frequency, from the slowest to the fastest."""
        values = self.origin + np.geomspace(self.smallest, self.largest, count)
        return self.clipped(np.where(varied, values, self.candidates(1, varied)[0]))

    def candidates(self, count: int, varied: Array) -> Array:
        """Values spread evenly in the logarithm; those not `varied` stay at their anchor."""
        size = len(self.guess)
        spread = np.full((count, size), 0.5)
        if varied.any():
            spread[:, varied] = lattice(count, int(varied.sum()))
        # Most laws are written so that their coefficients are positive.
        negative = np.where(self.upper <= 0, 1.0, 0.3 * (self.signed & (self.lower < 0)))
        negative = np.where(varied | (negative == 1), negative, 0.0)
        flipped = spread < negative
        share = np.where(flipped, spread, spread - negative) / np.where(
            flipped, negative, 1 - negative
        )
        values = np.where(flipped, -1, 1) * self.smallest * (self.largest / self.smallest) ** share
        values = self.origin + np.where(self.is_sensor, (spread - 0.5) * self.largest, values)
        guessed = np.where(np.isnan(self.guess), values, self.guess)
        values = np.where(varied, values, guessed)
        if np.isfinite(self.guess).any():
            values = np.vstack([guessed[:: max(count // 12, 1)], values])
        return np.unique(self.clipped(values), axis=0)


def resolution(problem: Problem) -> Array:
    """For each variable, about the largest scaled frequency that the positions resolve."""
    positions = problem.positions
    distinct = np.array([len(np.unique(column)) for column in positions.T])
    even = len(positions) ** (1 / max(len(distinct) - 1, 1))
    return np.asarray(1.5 * np.minimum(distinct, 2 * even) + 2)


def _sizes(problem: Problem, unknowns: int) -> tuple[Array, Array]:
    """The logarithm of each directly read unknown's standard deviation, and a weight for it. Both
    are 0 for the other unknowns."""
    logs, weights = np.zeros(unknowns), np.zeros(unknowns)
    columns = [own for b in problem.readings for own in zip(b.names, b.values, strict=True)]
    for place, unknown in enumerate(problem.pde.unknowns):
        read = np.concatenate(
            [np.zeros(0), *(values for name, values in columns if name == unknown)]
        )
        if len(read) and np.std(read) > 0:
            logs[place], weights[place] = np.log(np.std(read)), 0.3
    return logs, weights


def _points_in_box(problem: Problem) -> Array:
    return np.asarray(box_lattice(SOME_POINTS, problem.box))


def _densities(problem: Problem) -> list[Formula]:
    """The source of each equation, with its point sources spread over the box."""
    sources, widths = list(problem.pde.sources), usable_widths(problem.box)
    for point in problem.pde.point_sources:
        share = number(np.prod(widths[list(point.axes)] ** (-1.0 - np.array(point.orders))))
        whole = total(sources[point.row].expression, product(share, point.strength.expression))
        sources[point.row] = replace(sources[point.row], expression=whole)
    return sources


def _places(problem: Problem) -> dict[int, tuple[float, float]]:
    """For each coefficient in a point source's place: the value that puts the source at the middle
    of the box, and the change that moves it by half the box."""
    found, size, widths = {}, len(problem.pde.variables), usable_widths(problem.box)
    for point in problem.pde.point_sources:
        for axis, formula in zip(point.axes, point.place, strict=True):
            for place in (symbol - size for symbol in formula.expression.symbols):
                values = np.eye(len(problem.pde.learned))[place]
                start, end = (formula(problem.box[:1], k * values)[0] for k in (0, 1))
                slope = (end - start) or 1.0
                found[place] = (
                    (problem.box[:, axis].mean() - start) / slope,
                    widths[axis] / 2 / abs(slope),
                )
    return found


@np.errstate(all="ignore")
def _source_range(
    problem: Problem, conditions: Imbalances, values: Array, direction: Array
) -> tuple[float, float, bool]:
    """The range of sizes in which a coefficient changes a source or a condition by about as much as
    the other terms, and whether the change is linear in it.

    The trial coefficients are values·size^direction.
    """
    pde, where, sources = problem.pde, _points_in_box(problem), _densities(problem)
    usable = np.nan_to_num(values, nan=1.0)
    settled = [block.settled(usable) for block in problem.measured]
    frame = scaled_system(pde, usable, problem.box, settled).frame
    terms = frame.operator(numeric(pde, pde.matrix, usable)).row_sizes(np.ones(len(where.T)))
    # At one end of the scale, the terms that have the coefficient vanish.
    ends = (np.abs(conditions(values * size**direction)) for size in _SIZES[[0, -1]])
    others = np.fmin(*(np.fmax.reduce(own, axis=1, keepdims=True) for own in ends))
    others = np.where(others > 0, others, np.inf)

    def change(start: float, end: float) -> float:
        before, after = (values * np.float64(size) ** direction for size in (start, end))
        gaps = [s.unchecked(where, after) - s.unchecked(where, before) for s in sources]
        missed = np.abs(conditions(after) - conditions(before)) / others
        return float(np.fmax.reduce([np.abs(np.transpose(gaps) / terms).max(), *missed.ravel()]))

    changes = np.nan_to_num([change(size, 2 * size) for size in _SIZES], posinf=1e300)
    peak = int(changes.argmax())
    if 0 < peak < len(_SIZES) - 1 and changes[peak] < 1e300:
        # Like a frequency or a position, it changes the source by its amplitude at most.
        least = _SIZES[np.argmax(changes > 0.1 * changes[peak])]
        return float(least), float(20 * least * resolution(problem).max()), False
    active = _SIZES[(changes > 1e-3) & (changes < 100)]
    if not len(active):
        return 0.1, 10.0, False
    linear = np.isclose(change(0, active[-1]), change(active[-1], 2 * active[-1]), rtol=SLIGHT)
    return float(active[0]), float(max(active[-1], 10 * active[0])), bool(linear)


def _source_terms(problem: Problem) -> tuple[Array, Array]:
    """The sources as rows of the log-linear balance, and the logarithms of their sizes.

    A row has the source's power of each coefficient, and a 1 for its equation. A source that is no
    product of powers of the coefficients is left out.
    """
    pde, where = problem.pde, _points_in_box(problem)
    count, rows, logs = len(pde.learned), [], []
    trials = np.vstack([np.ones(count), 1 + np.eye(count), np.full(count, 8.0)])
    for equation, source in enumerate(_densities(problem)):
        with np.errstate(all="ignore"):
            first, *doubled, last = (
                np.log2(np.abs(source.unchecked(where, v)).max()) for v in trials
            )
            powers = np.array(doubled) - first
        if np.isfinite(first) and np.isclose(last - first, 3 * powers.sum()):
            marks = np.eye(len(pde.sources))[equation]
            rows.append(np.concatenate([powers, np.zeros(len(pde.unknowns)), marks]))
            logs.append(first * np.log(2))
    width = count + len(pde.unknowns) + len(pde.sources)
    return np.reshape(rows, (len(rows), width)), np.array(logs)


def _signs_in_sources(problem: Problem, conditions: Imbalances, values: Array) -> Array:
    """Whether each coefficient's sign changes a source or a condition."""
    where, flips = _points_in_box(problem), 1 - 2 * np.eye(len(values) + 1, len(values), -1)
    with np.errstate(all="ignore"):
        first, *others = (
            np.append(
                [s.unchecked(where, flip * values) for s in _densities(problem)],
                np.nan_to_num(conditions(flip * values)),
            )
            for flip in flips
        )
    return np.array([not np.array_equal(first, other) for other in others])


def _layered_ranges(problem: Problem, conditions: Imbalances) -> Ranges:
    """The ranges for a system with layers. A layer's value gets its range from the balance in that
    layer. If other layers have known values, it spans those and a factor `_CONTRAST` on each
    side."""
    pde, found = problem.pde, {}
    assert pde.layering is not None
    layers, stems = pde.layering.layers, [split_name(name)[0] for name in pde.learned]
    is_layered = np.array([stem in layers[0].values for stem in stems])
    settled = np.full(len(stems), np.nan)

    @cache
    def in_layer(own: PDE, is_last: bool) -> Ranges:
        return _balanced_ranges(replace(problem, pde=own), conditions, settled if is_last else None)

    # The layers' values come first, as they set the scale of a coefficient in a condition.
    for place in np.argsort(~is_layered, kind="stable"):
        stem, symbol = stems[place], pde.parameter_symbols[place]
        owners = (own.values.get(stem, symbol) == symbol for own in layers)
        ranges = in_layer(next(compress(pde.layers.values(), owners)), not is_layered[place])
        own = {name: values[place] for name, values in vars(ranges).items()}
        others = [layer.values.get(stem, symbol) for layer in layers]
        known = [float(other) for other in others if other.is_number and other.is_real and other]
        if known and min(known) > 0 and own["upper"] > 0 and not own["is_amplitude"]:
            ends = np.array([min(known) / _CONTRAST, max(known) * _CONTRAST])
            own["smallest"] = np.clip(ends[0], own["lower"], own["upper"] / 2)
            own["largest"] = np.clip(ends[1], 2 * own["smallest"], own["upper"])
            own["signed"] = False
        found[place] = own
        settled[place] = np.sqrt(own["smallest"] * own["largest"]) if is_layered[place] else np.nan
    return Ranges(**{key: np.array([found[n][key] for n in sorted(found)]) for key in found[0]})


def _rate_in_time(problem: Problem, axis: int) -> float:
    """How fast the readings at fixed places change: the root mean square of their differences
    over the times between them, relative to their deviation. It is 0 if no place is read twice."""
    rates = [0.0]
    for block in problem.measured:
        places, times = np.delete(block.positions, axis, axis=1), block.positions[:, axis]
        order = np.lexsort((times, *places.T))
        steps = np.diff(times[order]) * ~np.diff(places[order], axis=0).any(axis=1)
        if (steps > 0).any() and (size := block.values.std()) > 0:
            changes = np.abs(np.diff(block.values[:, order]))[:, steps > 0]
            rates.append(np.sqrt(np.mean(changes**2) / np.mean(steps[steps > 0] ** 2)) / size)
    return float(max(rates))


def search_ranges(problem: Problem) -> Ranges:
    if problem.pde.inexact:
        problem = replace(problem, pde=frozen(problem.pde, problem.box))
    rates = np.sqrt(resolution(problem)) * 2 / usable_widths(problem.box)
    if (axis := problem.pde.time) is not None and problem.pde.space:
        rates[axis] = max(rates[axis], _rate_in_time(problem, axis))
    conditions = Imbalances(problem, rates)
    return (_layered_ranges if problem.pde.layering else _balanced_ranges)(problem, conditions)


def _balanced_ranges(
    problem: Problem, conditions: Imbalances, settled: Array | None = None
) -> Ranges:
    """The ranges at which the terms of each equation balance, from the slowest frequencies of the
    box to the fastest that the readings resolve. This is least squares on the terms' logarithms.

    `settled` has the sizes of coefficients that other layers have fixed, and NaN for the rest.
    """
    pde, nothing = problem.pde, np.zeros(0)
    symbols = (*pde.frequencies, *pde.parameter_symbols)
    matrix = from_sympy(sympy.ImmutableMatrix(pde.matrix), symbols, (), nothing)
    term, row, column = np.nonzero(matrix.coefficients)
    orders, powers = np.split(matrix.exponents[term], [len(pde.variables)], axis=1)
    count, widths = powers.shape[1], (problem.box[1] - problem.box[0]) / 2
    settings = [pde.parameters[name] for name in pde.learned]
    unknowns = [setting for setting in settings if isinstance(setting, Unknown)]
    guess = np.array([np.nan if item.guess is None else item.guess for item in unknowns])
    lower, upper = np.array([item.bounds or (-np.inf, np.inf) for item in unknowns]).T
    terms = np.hstack([powers, np.eye(matrix.columns)[column], np.eye(matrix.rows)[row]])
    sizes, weights = _sizes(problem, matrix.columns)
    source_terms, source_logs = _source_terms(problem)
    # A source need not be as large as the other terms, but it does set their common scale.
    terms = np.vstack([terms, _SOURCE_WEIGHT * source_terms])
    # Where only ratios matter, the first coefficient is drawn to its guess, or to 1.
    anchors = np.log(np.abs(np.where(np.isfinite(guess) & (guess != 0), guess, 1.0)))
    penalties = np.append(1e-3 * 0.1 ** np.minimum(np.arange(count), 1), weights)
    system = np.vstack([terms, penalties[:, None] * np.eye(len(penalties), terms.shape[1])])
    corners = np.indices((2,) * len(widths)).reshape(len(widths), -1).T
    widths = np.where(widths > 0, widths, 1)
    spans = np.ptp(problem.positions, axis=0) / 2
    frequencies = np.where(
        corners, resolution(problem) / np.where(spans, spans, widths), 0.7 / widths
    )
    logs = np.log(np.abs(matrix.coefficients[term, row, column]))[:, None]
    logs = logs + orders @ np.log(frequencies).T
    logs = np.vstack([logs, np.outer(_SOURCE_WEIGHT * source_logs, np.ones(len(corners)))])
    wanted = np.tile((penalties * np.append(anchors, sizes))[:, None], len(corners))
    solver = np.linalg.pinv(system, rcond=NUMERICAL_ZERO)[:count]
    found = np.exp(solver @ np.vstack([-logs, wanted]))
    weakest = _WEAKEST ** (0.5 / np.maximum(powers.max(axis=0), 1))
    smallest, largest = found.min(axis=1) * weakest, found.max(axis=1) / weakest**0.5
    in_sources, is_amplitude = np.asarray(~powers.any(axis=0)), np.zeros(count, dtype=bool)
    # A scale that the equations leave to an anchor may be set by a condition, as k is by a flux.
    pull = solver[:, len(terms) : len(terms) + count] @ (penalties[:count] * ~in_sources)
    if (pull > 0.5)[conditions.mentioned].any() and np.isnan(guess[pull > 0.5]).all():
        middles = np.where(in_sources, np.nan, np.sqrt(smallest * largest))
        low, high, _ = _source_range(problem, conditions, middles, pull.round(1))
        smallest, largest = np.array([smallest, largest]) * np.sqrt(low * high) ** pull.round(1)
    # Twice, since an amplitude hides a frequency until it has about the right size.
    for place in min(in_sources.sum(), 2) * np.flatnonzero(in_sources).tolist():
        direction = np.eye(count)[place]
        middles = np.sqrt(smallest * largest)
        if settled is not None:
            middles = np.where(in_sources & np.isfinite(settled), settled, middles)
        middles = np.where(direction, 1, middles)
        smallest[place], largest[place], is_amplitude[place] = _source_range(
            problem, conditions, middles, direction
        )
    reach = np.maximum(np.abs(lower), np.abs(upper))
    least = np.where((lower > 0) | (upper < 0), np.minimum(np.abs(lower), np.abs(upper)), 0)
    largest = np.clip(largest, 30 * least, reach) if least.any() else np.minimum(largest, reach)
    smallest = np.maximum(np.minimum(smallest, largest / 30), least)
    signed = (
        (powers % 2).any(axis=0) | _signs_in_sources(problem, conditions, smallest) | (upper <= 0)
    )
    is_place, is_sensor = np.zeros((2, count), dtype=bool)
    kinds = is_amplitude, is_place, np.zeros(count), is_sensor, in_sources & conditions.in_operators
    return _with_places(
        Ranges(smallest, largest, lower, upper, signed, guess, *kinds), problem, in_sources
    )


def _with_places(ranges: Ranges, problem: Problem, in_sources: Array) -> Ranges:
    """The ranges with the places of sources and sensors spanning the box, whatever the balance."""
    found = deepcopy(ranges)
    for place, (middle, reach) in _places(problem).items():
        found.origin[place], found.is_place[place] = middle, True
        found.smallest[place], found.largest[place] = 0.2 * reach, 2 * reach
    for place, (low, high) in place_ranges(problem.pde, problem.box, problem.readings).items():
        if in_sources[place] and not found.is_place[place]:
            found.origin[place], found.is_sensor[place] = (low + high) / 2, True
            found.smallest[place], found.largest[place] = 0.1 * (high - low), high - low
            # An angle may pass the ends of its turn.
            if not is_angle(problem.readings, place):
                found.lower[place], found.upper[place] = low, high
    is_place = found.is_place | found.is_sensor
    return replace(
        found,
        signed=found.signed | is_place,
        is_place=is_place,
        is_amplitude=found.is_amplitude & ~is_place & ~found.is_wall,
        is_wall=found.is_wall & ~is_place,
    )
