"""Piecewise polynomials in time, and their exact convolutions with exponentials."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg.lapack import dtbtrs, ztbtrs

from epgp.arrays import Array
from epgp.equations.expressions import Expression
from epgp.settings import TILE_ENTRIES

# A scaled time that rounding has put this far before an edge lies on it.
ON_EDGE = 2e-15
SHORTEST = 16 * ON_EDGE  # of the pieces
# The most bytes that a cache of arrays holds.
_KEPT = 1 << 26
# Below this size, φ comes from so many terms of its series.
_SMALL, _TERMS = 2.0, 24


@dataclass(frozen=True, eq=False)
class Signal:
    """Σ coefficients[i, j]·ξ^j on piece i, where ξ runs from 0 to 1 between its scaled `edges`.

    It is zero before the first edge, continuous from the right, and unknown past the last edge.
    """

    edges: Array
    coefficients: Array  # (pieces, degree + 1)
    course: Expression | None = None  # the formula in time that it follows, while a fit is made

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.edges)

    @cached_property
    def distinct_widths(self) -> tuple[Array, Array]:
        """The distinct widths of the pieces, and each piece's index among them. Widths that differ
        from the median only by rounding are merged, so an evenly sampled log has few."""
        widths, usual = self.widths.copy(), np.median(self.widths)
        if (is_usual := np.abs(widths - usual) < min(ON_EDGE, 1e-8 * usual)).any():
            widths[is_usual] = widths[is_usual].mean()
        return np.unique(widths, return_inverse=True)

    def located(self, times: Array) -> tuple[Array, Array]:
        """The piece of each time, and the time since its start: negative before the first edge."""
        pieces = np.searchsorted(self.edges[1:-1], times + ON_EDGE, "right")
        since = times - self.edges[pieces]
        return pieces, np.where(since > -ON_EDGE, np.maximum(since, 0), since)

    def derivative(self, order: int) -> Array:
        """The coefficients of a derivative within each piece."""
        if not order:
            return self.coefficients
        powers = np.arange(order, self.coefficients.shape[1])
        factors = np.array([math.perm(power, order) for power in powers])
        return np.asarray(self.coefficients[:, order:] * factors / self.widths[:, None] ** order)

    def jumps(self, order: int) -> Array:
        """The jumps of a derivative, at the start of each piece."""
        own = self.derivative(order)
        return np.asarray(own[:, :1].sum(axis=1) - np.append(0, own[:-1].sum(axis=1)))

    def at(self, pieces: Array, since: Array, order: int = 0) -> Array:
        """A derivative at some `located` times."""
        found, shares = np.zeros(len(pieces)), since / self.widths[pieces]
        for column in self.derivative(order).T[::-1]:
            found = found * shares + column[pieces]
        return np.asarray(found * (since >= 0))

    def jets(self, count: int, end: int) -> Array:
        """The derivatives of order 0 to `count` − 1, at the first edge (`end` 0) or the last
        (−1)."""
        own = self.coefficients[end]
        terms = (
            [math.perm(j, n) * (end < 0 or j == n) for j in range(len(own))] for n in range(count)
        )
        return np.asarray(np.array(list(terms)) @ own / self.widths[end] ** np.arange(count))

    def on(self, edges: Array, delay: float = 0.0) -> Array:
        """(powers, pieces): the coefficients of t ↦ f(t − delay), between edges that include its
        own. Its first and last pieces go on past its ends."""
        widths = edges[1:] - edges[:-1]
        pieces = self.edges[1:-1].searchsorted(edges[:-1] + (widths / 2 - delay))
        found = np.ascontiguousarray(self.coefficients[pieces].T)
        if len(found) > 1:
            offsets = (edges[:-1] - self.edges[pieces] - delay) / self.widths[pieces]
            for first in range(len(found) - 2, -1, -1):  # a Taylor shift, by Horner's rule
                found[first:-1] += offsets * found[first + 1 :]
            found[1:] *= np.cumprod([widths / self.widths[pieces]] * (len(found) - 1), axis=0)
        return found

    def times_exp(self, rate: float) -> Signal:
        """t ↦ exp(rate·t)·f(t), for exponents up to 300."""
        if not rate:
            return self
        cuts = np.arange(-2400, 2401) / (8 * abs(rate))
        edges = np.union1d(self.edges, cuts[(cuts > self.edges[0]) & (cuts < self.edges[-1])])
        own, factors = self.on(edges), np.exp(rate * edges[:-1])
        found = np.zeros((len(own) + 10, own.shape[1]))
        for power in range(11):
            found[power : power + len(own)] += factors * own
            factors = factors * rate * np.diff(edges) / (power + 1)
        return Signal(edges, found.T)

    @property
    def blur(self) -> float:
        """The relative error of its integral from the rounding of its edges, which matters for a
        short pulse."""
        middles = self.coefficients @ 0.5 ** np.arange(self.coefficients.shape[1])
        area = np.abs(middles) @ np.diff(np.clip(self.edges, -1, 1))
        return float(SHORTEST * np.abs(np.diff(middles, prepend=0)).max() / (area or np.inf))

    def held_since(self, time: float) -> Signal:
        """The signal extended back to an earlier `time`, by holding its first value."""
        first = np.eye(1, self.coefficients.shape[1]) * self.coefficients[0, 0]
        return Signal(
            np.append(time, self.edges), np.vstack([first, self.coefficients]), self.course
        )

    def since(self, time: float) -> Signal:
        """The signal without the pieces that end before a time."""
        first = self.located(np.array([time]))[0][0]
        return Signal(self.edges[first:], self.coefficients[first:])

    def over(self, low: float, high: float) -> Signal:
        """The signal cut to about the interval from `low` to `high`, or extended to it by zero."""
        own, reach = self.since(low + 4 * ON_EDGE), high - low
        padded = np.pad(own.coefficients, ((1, 1), (0, 0)))
        edges = np.concatenate(
            [[min(low, own.edges[0]) - reach], own.edges, [own.edges[-1] + reach]]
        )
        return Signal(edges, padded).until(high)

    def until(self, time: float) -> Signal:
        if time >= self.edges[-1]:
            return self
        count = int(np.searchsorted(self.edges, time))
        share, own = (time - self.edges[count - 1]) / self.widths[count - 1], self.coefficients
        last = own[count - 1] * share ** np.arange(own.shape[1])
        return Signal(
            np.append(self.edges[:count], time), np.vstack([own[: count - 1], last]), self.course
        )

    @cached_property
    def reversed(self) -> Signal:
        """t ↦ f(−t)."""
        powers = range(self.coefficients.shape[1])
        flip = np.array([[(-1) ** k * math.comb(j, k) for k in powers] for j in powers])
        return Signal(-self.edges[::-1], self.coefficients[::-1] @ flip, self.course)


def joined(parts: Sequence[Signal]) -> Signal:
    """The concatenation of signals that each begin where the one before ends."""
    if len(parts) == 1:
        return parts[0]
    edges = np.concatenate([parts[0].edges[:1], *(own.edges[1:] for own in parts)])
    found, first = np.zeros((len(edges) - 1, max(own.coefficients.shape[1] for own in parts))), 0
    for own in (own.coefficients for own in parts):
        found[first : first + len(own), : own.shape[1]] = own
        first += len(own)
    return Signal(edges, found)


def phi_functions(z: Array, count: int) -> list[Array]:
    """exp(z), and φ_k(z) = Σ zⁿ/(n + k)! for k up to `count`.

    The recurrence φ_k = z·φ_(k+1) + 1/k! runs upwards for a large z, and downwards for a small one.
    """
    is_small, found = np.abs(z) < _SMALL, [np.exp(z)]
    inverse = 1 / np.where(is_small, 1, z)
    for order in range(count):
        found.append((found[-1] - 1 / math.factorial(order)) * inverse)
    small = z[is_small]
    series = np.zeros_like(small)
    for order in range(count + _TERMS, 0, -1) if count else ():
        series = series * small + 1 / math.factorial(order)
        if order <= count:
            found[order][is_small] = series
    return found


def _advance(rates: Array, lengths: tuple[Array, Array], polynomials: Array) -> tuple[Array, Array]:
    """exp(s·θ), and ∫ exp(s·(θ − τ))·p(τ/θ) dτ from 0 to θ: both (rates, n). The `lengths` θ are
    given as the distinct ones and their places."""
    (distinct, places), count = lengths, polynomials.shape[1]
    decays, *phis = phi_functions(np.outer(rates, distinct), count)
    factors = np.zeros((*decays.shape, count), dtype=rates.dtype)
    for power, phi in enumerate(phis):
        factors[..., power] = math.factorial(power) * distinct * phi
    # Most pieces of a log are alike, and those are one matrix product.
    usual = places[len(places) // 2]
    gains, others = factors[:, usual] @ polynomials.T, np.flatnonzero(places != usual)
    gains[:, others] = sum(
        factors[:, places[others], n] * polynomials[others, n] for n in range(count)
    )
    return decays.take(places, axis=1), gains


class _ArrayCache:
    """A least-recently-used cache of the filters' arrays, of bounded total size. A search for
    coefficients asks for the same times at each trial value."""

    def __init__(self) -> None:
        self._arrays: WeakKeyDictionary[Filters, dict[object, Array]] = WeakKeyDictionary()
        self._lock = Lock()

    def get(self, owner: Filters, key: object, work: Callable[[], Array]) -> Array:
        if (found := self._arrays.get(owner, {}).get(key)) is None:
            found = work()
        with self._lock:
            own, room = self._arrays.pop(owner, {}), _KEPT
            own.pop(key, None)
            self._arrays[owner] = own | {key: found}
            for filters, arrays in reversed(list(self._arrays.items())):
                for name in reversed(list(arrays)):
                    if (room := room - arrays[name].nbytes) < 0:
                        del arrays[name]
                if not arrays:
                    del self._arrays[filters]
        return found


# Two caches, so that the large states do not push out the values at a few readings.
_STATES, _VALUES = _ArrayCache(), _ArrayCache()


@dataclass(frozen=True, eq=False)
class Filters:
    """y_k(t) = ∫ exp(s_k·(t − τ))·f(τ) dτ up to t, for a signal f and some `rates` s_k.

    Across each piece this is an exact recurrence (an exponential integrator).
    """

    signal: Signal
    rates: Array

    @property
    def chunks(self) -> list[slice]:
        """Slices of the rates, so that the states of each fit in memory."""
        step = max(1, TILE_ENTRIES // len(self.signal.widths))
        return [slice(start, start + step) for start in range(0, len(self.rates), step)]

    def _some(self, chunk: slice) -> Array:
        rates = self.rates[chunk]
        return rates if rates.imag.any() else rates.real

    def _states(self, chunk: slice, order: int) -> Array:
        """(rates, pieces): a derivative of y at the start of each piece. It is the filter of that
        derivative of f, in which a jump is an impulse."""
        signal, rates = self.signal, self._some(chunk)
        decays, gains = _advance(rates, signal.distinct_widths, signal.derivative(order))
        states = np.zeros_like(gains)
        states[:, 1:] = gains[:, :-1]
        for lower in range(order):
            states += np.outer(rates ** (order - 1 - lower), signal.jumps(lower))
        bands = np.empty((states.size, 2), dtype=states.dtype)
        decays[:, -1] = 0
        np.negative(decays.ravel(), out=bands[:, 1])
        solve = ztbtrs if np.iscomplexobj(states) else dtbtrs
        solved = solve(bands.T, states.reshape(-1, 1), "L", "N", "U", overwrite_b=True)[0]
        return np.asarray(solved.reshape(states.shape))

    def _at(self, pieces: Array, since: Array, order: int, chunk: slice) -> Array:
        states = _STATES.get(self, (chunk.start, order), lambda: self._states(chunk, order))
        found = states.take(pieces, axis=1)
        if len(later := np.flatnonzero(since > 0)):
            own, lengths = self.signal.derivative(order)[pieces[later]], since[later]
            own *= (lengths / self.signal.widths[pieces[later]])[:, None] ** np.arange(own.shape[1])
            decays, gains = _advance(self._some(chunk), np.unique(lengths, False, True), own)
            found[:, later] = decays * found[:, later] + gains
        found[:, since < 0] = 0
        return found

    def at(self, pieces: Array, since: Array, order: int, chunk: slice) -> Array:
        """(rates, n): a derivative of y, at some `located` times."""
        key = chunk.start, order, hash(pieces.tobytes()), hash(since.tobytes())
        return _VALUES.get(self, key, lambda: self._at(pieces, since, order, chunk))
