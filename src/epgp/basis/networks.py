"""Signals coupled by linear delay differential equations, solved by the method of steps."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre, polynomial

from epgp.arrays import Array
from epgp.basis.signals import Signal, joined
from epgp.errors import EquationError
from epgp.precision import CANCELLED, HUGE, ROUNDING
from epgp.settings import KEPT_RESULTS

# Scaled times this close are one edge, which rounding has moved along different paths.
SAME_TIME = 2e-13
# The degree of a junction's states on a piece, and the share of its last Chebyshev coefficient.
_DEGREE, _TOLERANCE = 13, ROUNDING
# One step covers at most this scaled time of a filter, and so many pieces before any is halved.
_LONGEST, _STEP_PIECES = 2.0, 4000
# Past these limits, following the reflections would take too much time or memory.
_MOST_STEPS, _MOST_COEFFICIENTS = 30_000, 20_000_000


class Overrun(EquationError):
    """A network's signals overflow, or need too many steps or pieces to reach the wanted time."""

    def __init__(self) -> None:
        super().__init__("The waves overflow, or have too many fronts. Shorten the domain in time.")


def cleaned(values: Array | float, sizes: Array | float) -> Array:
    """The values, with zero where terms of these sizes have cancelled."""
    return np.where(np.abs(values) > CANCELLED * sizes, values, 0)


def distinct(edges: Array) -> Array:
    """Sorted edges, without those that repeat the one before."""
    gaps = SAME_TIME / 2 * np.maximum(1, np.abs(edges[1:]))
    return np.concatenate([edges[:1], edges[1:][edges[1:] - edges[:-1] > gaps]])


@cache
def _radau(count: int) -> tuple[Array, Array, Array]:
    """Three matrices that act on the coefficients of powers of ξ in [0, 1]: the values of `count`
    powers at the Radau points, their remainders modulo the polynomial with those roots, and the
    integration of the powers below `_DEGREE`."""
    # Newer versions of NumPy give real roots as complex numbers.
    points = (legendre.legroots(np.append(np.zeros(_DEGREE - 1), [-1, 1])).real + 1) / 2
    divisor, remainders = polynomial.polyfromroots(points)[:-1], list(np.eye(_DEGREE))
    while len(remainders) < count:
        remainders.append(np.append(0, remainders[-1][:-1]) - remainders[-1][-1] * divisor)
    integral = np.eye(_DEGREE + 1, _DEGREE, -1) / np.arange(1, _DEGREE + 1)
    return points[:, None] ** np.arange(count), np.transpose(remainders[:count]), integral


@cache
def _butcher() -> Array:
    """The Butcher matrix of the Radau IIA method, which maps the values at the points to the
    integrals up to each."""
    shifted = 2 * _radau(2)[0][:, 1] - 1
    integrals = legendre.legval(shifted, legendre.legint(np.eye(_DEGREE), lbnd=-1, scl=0.5))
    return np.linalg.solve(legendre.legvander(shifted, _DEGREE - 1).T, integrals).T


def _integrated(rates: Array, state: Array, widths: Array, forcing: Array) -> Array:
    """The solution of x′ = rates·x + forcing from an initial `state`, by Radau collocation.

    The result and the forcing are coefficients (powers, states, pieces). The states at the edges
    come from the stage values, which stay accurate for stiff rates. The other coefficients are
    solved for in the basis of powers, which stays accurate on short pieces.
    """
    (count, size, pieces), scales = forcing.shape, widths[:, None, None]
    if not rates.any():
        rises = forcing * widths / np.arange(1, count + 1)[:, None, None]
        starts = np.column_stack([state, rises[..., :-1].sum(axis=0)]).cumsum(axis=1)
        return np.concatenate([starts[None], rises])
    (values, remainders, integral), same = _radau(count), np.eye(_DEGREE * size)
    pushes = np.tensordot(_butcher() @ values, forcing * widths, 1).reshape(-1, pieces).T
    units = np.broadcast_to(np.tile(np.eye(size), (_DEGREE, 1)), (pieces, len(same), size))
    steps = np.tile(np.eye(size + 1), (pieces, 1, 1))
    steps[:, :size] = np.linalg.solve(
        same - scales * np.kron(_butcher(), rates), np.dstack([units, pushes])
    )[:, -size:]
    for stride in 2 ** np.arange((pieces - 1).bit_length()):
        steps[stride:] = steps[stride:] @ steps[:-stride]
    starts = np.vstack([state, steps[:-1, :size] @ np.append(state, 1)]).T
    slopes = np.tensordot(remainders, forcing, 1)
    slopes[0] += rates @ starts
    matrix = same - scales * np.kron(_radau(_DEGREE + 1)[1] @ integral, rates)
    slopes = np.linalg.solve(matrix, slopes.reshape(-1, pieces).T[..., None])
    found = np.tensordot(integral, slopes.T.reshape(_DEGREE, size, pieces) * widths, 1)
    found[0] = starts
    return np.asarray(found)


@dataclass(frozen=True, eq=False)
class Junction:
    """(x′, outputs) = matrix·(x, delayed inputs), where x starts from the `state`.

    The `inputs` and `outputs` are numbers of signals.
    """

    outputs: Array
    inputs: Array
    delays: Array
    matrix: Array
    state: Array

    @staticmethod
    def of(outputs: Array, inputs: Array, delays: Array, rows: Array, jets: Array) -> Junction:
        """The observer canonical form of Σ rows[k]·∂ᵏ(outputs, delayed inputs) = 0.

        Its initial state continues signals that have the derivatives `jets` (order, signals), with
        no impulse. It raises `LinAlgError` unless the highest terms of the rows fix the outputs.
        """
        count = len(outputs)
        if rows.shape[1] != count or not rows.any(axis=(0, 2)).all():
            raise np.linalg.LinAlgError
        degrees = [np.flatnonzero(own.any(axis=1))[-1] for own in rows.swapaxes(0, 1)]
        rows = rows / np.abs(rows[degrees, range(count)]).max(axis=1, keepdims=True)
        highest, size = rows[degrees, range(count)], sum(degrees)
        sizes = np.abs(highest[:, :count]).max(axis=0)
        if not (sizes.all() and np.linalg.cond(highest[:, :count] / sizes) < 1e10):
            raise np.linalg.LinAlgError
        given = np.hstack([np.zeros((count, size)), -highest[:, count:]])
        shift, lower = np.zeros((size, given.shape[1])), np.zeros((size, rows.shape[2]))
        state, place = np.zeros(size), 0
        for row, degree in enumerate(degrees):
            for k in range(1, degree + 1):
                (given[row] if k == 1 else shift[place - 1])[place] = 1
                lower[place] = rows[degree - k, row]
                state[place] = np.vdot(rows[degree - k + 1 : degree + 1, row], jets[:k])
                place += 1
        inverse = np.linalg.inv(highest[:, :count])
        reading = cleaned(inverse @ given, np.abs(inverse) @ np.abs(given))
        every = np.vstack([reading, np.eye(len(inputs), given.shape[1], size)])
        change = cleaned(shift - lower @ every, np.abs(lower) @ np.abs(every))
        matrix = np.vstack([change, reading])
        is_used = matrix[:, size:].any(axis=0)
        matrix = matrix[:, np.append(np.ones(size, bool), is_used)]
        return Junction(outputs, inputs[is_used], delays[is_used], matrix, state)

    @property
    def rates(self) -> Array:
        return self.matrix[: len(self.state), : len(self.state)]

    @cached_property
    def is_filter(self) -> bool:
        """Whether its states do more than integrate the inputs."""
        return bool(self.rates.any())

    def step(
        self, state: Array, inputs: Sequence[Signal], edges: Array, size: float
    ) -> tuple[list[Signal], Array, float]:
        """The outputs between these edges, the last state, and the largest size of the outputs'
        terms so far. Pieces are halved until the states are resolved."""
        count = len(state)
        degrees = max((own.coefficients.shape[1] for own in inputs), default=1)
        while True:
            given, widths = np.zeros((degrees, len(inputs), len(edges) - 1)), np.diff(edges)
            for place, own in enumerate(inputs):
                given[: own.coefficients.shape[1], place] = own.on(edges, self.delays[place])
            terms = self.matrix[:, count:] @ given
            if not count:
                break
            states = _integrated(self.rates, state, widths, terms[:, :count])
            kept, terms = terms[:, count:], self.matrix[count:, :count] @ states
            size = max(size, np.abs(kept[0]).max(), np.abs(terms.sum(axis=0)).max())
            last = np.abs(terms[-1]).max(axis=0) * 2.0 ** (1 - 2 * _DEGREE) * self.is_filter
            is_coarse = (last > _TOLERANCE * size) & (widths > 8 * SAME_TIME * max(1, edges[-1]))
            if not is_coarse.any():
                terms, kept = sorted([terms, kept], key=len, reverse=True)
                terms[: len(kept)] += kept
                state = states[..., -1].sum(axis=0)
                break
            if len(edges) > 50 * _STEP_PIECES:
                raise Overrun
            edges = np.union1d(edges, (edges[:-1] + widths / 2)[is_coarse])
        if not np.abs(terms).max() < HUGE:
            raise Overrun
        degree = np.flatnonzero(terms.any(axis=(1, 2))).max(initial=0)
        return [Signal(edges, own) for own in terms[: degree + 1].transpose(1, 2, 0)], state, size


class _March:
    """The state of the method of steps: each signal of a network, as the parts found so far."""

    def __init__(self, network: Network) -> None:
        self.network, self.steps, self.size = network, 0, 0
        self.parts = [[own] for own in network.signals]
        self.ends = [[float(own.edges[-1])] for own in network.signals]
        self.states = {own: (own.state, 0.0) for own in network.junctions}
        self.links = {
            own: [
                (self.ends[number], delay)
                for number, delay in zip(own.inputs, own.delays.tolist(), strict=True)
                if number in network.outputs
            ]
            for own in network.junctions
        }

    def between(self, number: int, low: float, high: float) -> Signal:
        """The parts of a signal that hold these times."""
        ends = self.ends[number]
        first = min(bisect_right(ends, low), len(ends) - 1)
        return joined(self.parts[number][first : max(first, bisect_left(ends, high)) + 1])

    def _step(self, junction: Junction, low: float, high: float) -> None:
        inputs, inner = [], [np.array([low])]
        after, before = low + SAME_TIME * max(1, abs(low)), high - SAME_TIME * max(1, abs(high))
        for number, delay in zip(junction.inputs, junction.delays, strict=True):
            inputs.append(own := self.between(number, after - delay, before - delay))
            first, last = own.edges.searchsorted((after - delay, before - delay))
            inner.append(own.edges[first : min(last, first + _STEP_PIECES)] + delay)
        edges = np.sort(np.concatenate([*inner, [high]]), kind="stable")[: _STEP_PIECES + 1]
        state, size = self.states[junction]
        found, state, size = junction.step(state, inputs, distinct(edges), size)
        self.states[junction], self.steps = (state, size), self.steps + 1
        for number, own in zip(junction.outputs, found, strict=True):
            self.parts[number].append(own)
            self.ends[number].append(float(own.edges[-1]))
            self.size += own.coefficients.size + own.edges.size

    def reach(self, time: float) -> None:
        """Step until all outputs reach this time. Each step advances the junction that lags most,
        as far as its delayed inputs are known."""
        end, lagging = self.network.end, {own: self.ends[own.outputs[0]] for own in self.links}
        while lagging := {own: ends for own, ends in lagging.items() if ends[-1] < time}:
            for junction in sorted(lagging, key=lambda own: lagging[own][-1]):
                low = lagging[junction][-1]
                high = min(end, low + _LONGEST) if junction.is_filter else end
                high = min([high, *(ends[-1] + delay for ends, delay in self.links[junction])])
                if high > low + 4 * SAME_TIME * max(1, abs(low)):
                    break
            else:
                raise Overrun
            if self.steps > _MOST_STEPS or self.size > _MOST_COEFFICIENTS:
                raise Overrun
            with np.errstate(all="ignore"):
                self._step(junction, low, high)


# The marches of the networks that were last read. A search for coefficients leaves many behind.
_MARCHES: dict[Network, _March] = {}
_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class Network:
    """Signals and the `junctions` between them. The junctions continue their output signals up to
    the time `end`, lazily and only as far as they are read. The other `signals` are given."""

    signals: tuple[Signal, ...]
    junctions: tuple[Junction, ...]
    end: float

    @cached_property
    def outputs(self) -> set[int]:
        return {int(number) for own in self.junctions for number in own.outputs}

    @cached_property
    def size(self) -> float:
        """About the largest value that the outputs take in the box."""
        each = (self.signal(number, -1, 1) for number in self.outputs)
        starts = (own.coefficients[own.edges[:-1] < 1, 0] for own in each)
        return max((float(np.abs(own).max(initial=0)) for own in starts), default=0.0)

    def signal(self, number: int, low: float, high: float) -> Signal:
        """One of the signals, at least between these times."""
        with _LOCK:
            march = _MARCHES.pop(self) if self in _MARCHES else _March(self)
            _MARCHES[self] = march
            march.reach(min(high, self.end - 8 * SAME_TIME * max(1, self.end)))
            while len(_MARCHES) > 1 and (
                len(_MARCHES) > KEPT_RESULTS
                or sum(own.size for own in _MARCHES.values()) > _MOST_COEFFICIENTS
            ):
                del _MARCHES[next(iter(_MARCHES))]
            return march.between(number, low, high)
