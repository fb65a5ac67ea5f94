"""The edges of a loop as polynomial pieces. Runs of short segments become arcs or splines."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from epgp.arrays import Array
from epgp.precision import CANCELLED, NEGLIGIBLE, SOLVED
from epgp.tables.shapes.sources import Stroke

# A piece of an arc turns by at most this angle, so that this degree holds it to rounding.
DEGREE, _PIECE_TURN = 9, np.pi / 16
# A piece of a line is at most this share of the shape's size.
_PIECE_LENGTH = 1 / 8
# So many segments are a curve if each turns by less than this, and differs from the last in length
# by less than this ratio.
_FEWEST, _SMOOTH_TURN, _LIKE = 4, np.radians(12), 3.0
# A vertex that turns this many times as much as both its neighbours is a corner even so.
_SUDDEN = 5.0
# Among fewer vertices, round numbers are the designer's, and no rounding.
_MANY = 30
_FACTORIALS = np.array([math.factorial(k) for k in range(DEGREE + 1)])


def rounding_of(points: Array, size: float) -> float:
    """The error of coordinates that were written with few decimals, or else of floats."""
    numbers, most = np.append(points.real, points.imag), 1e-3 if len(points) > _MANY else 1e-6
    least = CANCELLED * np.abs(numbers).max()
    steps = 10.0 ** -np.arange(np.ceil(-np.log10(most * size)), -np.log10(100 * least))
    misses = (np.abs(numbers - own * np.round(numbers / own)).max() for own in steps)
    return float(next((s for s, miss in zip(steps, misses, strict=True) if miss < least), least))


def _arc(start: complex, end: complex, sweep: float, size: float) -> Array:
    """(pieces, powers): the Taylor coefficients of a circular arc that turns by `sweep`. Without a
    sweep it is a line."""
    count = math.ceil(
        max(abs(sweep) / _PIECE_TURN, abs(end - start) / _PIECE_LENGTH / size) - NEGLIGIBLE
    )
    shares, turn = (np.arange(count := max(count, 1)) + 0.5) / count, sweep / (2 * np.pi)
    velocity = (end - start) * np.exp(-0.5j * sweep) / np.sinc(turn)
    middles = start + velocity * shares * np.exp(0.5j * sweep * shares) * np.sinc(turn * shares)
    slopes = velocity * np.exp(1j * sweep * shares) / (2 * count)
    higher = (0.5j * sweep / count) ** np.arange(DEGREE) / _FACTORIALS[1:]
    return np.column_stack([middles, np.outer(slopes, higher)])


def _through_three(points: Array, size: float, rounding: float) -> Array | None:
    """The arc through the ends and the middle, if the other points lie on it."""
    if points[0] == points[-1]:
        halves = np.split(np.insert(points, half := len(points) // 2, points[half]), [half + 1])
        if min(map(len, halves)) < 3 or _common_sweep(halves[0], points, rounding) is None:
            return None
        arcs = [_through_three(own, size, rounding) for own in halves]
        return None if arcs[0] is None or arcs[1] is None else np.vstack([arcs[0], arcs[1]])
    sweep = _common_sweep(points, points, rounding)
    return None if sweep is None else _arc(points[0], points[-1], sweep, size)


def _common_sweep(chosen: Array, points: Array, rounding: float) -> float | None:
    """The sweep of the arc through some `chosen` points, if all points lie on its circle."""
    first, middle, last = chosen[[0, len(chosen) // 2, -1]]
    half = np.angle((last - middle) / (middle - first))
    gaps = ((last - points) * (points - first).conj() * np.exp(-1j * half)).imag / abs(last - first)
    return 2 * float(half) if np.abs(gaps).max() <= 4 * rounding else None


def _spline(points: Array, rounding: float) -> Array:
    """The pieces of a smoothing spline, quintic unless the points are few. It misses them by about
    their rounding, and keeps their ends."""
    from scipy.interpolate import splev, splprep  # Slow to load, and seldom needed.

    is_closed, offsets = points[0] == points[-1], points - points[0]
    steps = np.abs(np.diff(points))
    # Lengths of arcs, since those of chords would bend the speed at each uneven step.
    turns = np.abs(np.angle(np.diff(points)[1:] / np.diff(points)[:-1]))
    sweeps = (
        np.convolve(np.pad(turns / (steps[1:] + steps[:-1]), 1, "edge"), [1, 1], "valid") * steps
    )
    lengths = np.append(0, np.cumsum(steps / np.sinc(sweeps / (2 * np.pi))))
    weights = np.ones(len(points))
    weights[[0, -1]] = 1 if is_closed else 1e6
    spline: Any = splprep(
        np.array([offsets.real, offsets.imag]),
        weights,
        lengths / lengths[-1],
        k=5 if len(points) > 5 else 3,
        s=len(points) * rounding**2 / 5 * (rounding > SOLVED * lengths[-1]),
        per=bool(is_closed),
        full_output=True,
    )[0][0]
    knots = spline[0][(spline[0] >= 0) & (spline[0] <= 1)]
    turned = np.cumsum(np.append(0, sweeps))
    more = np.interp(np.arange(0, turned[-1], _PIECE_TURN / 2), turned, lengths / lengths[-1])
    more = more[np.abs(more[:, None] - knots).min(axis=1) > 0.1 / len(points)]
    knots = np.unique(np.append(knots, more))
    halves, powers = np.diff(knots) / 2, np.zeros((len(knots) - 1, DEGREE + 1), dtype=complex)
    for order in range(spline[2] + 1):
        x, y = splev(knots[:-1] + halves, spline, order)
        powers[:, order] = (x + 1j * y) * halves**order / _FACTORIALS[order]
    powers[:, 0] += points[0]
    return powers


def _turns(loop: Stroke) -> tuple[Array, Array, Array]:
    """At the start of each segment: its turn, its length, and whether it and the last are lines."""
    steps, is_line = np.diff(loop.points), loop.sweeps == 0
    return np.angle(steps / np.roll(steps, 1)), np.abs(steps), is_line & np.roll(is_line, 1)


def _kept(loop: Stroke, starts: Array) -> Stroke:
    return Stroke(loop.points[np.append(starts, starts[0])], loop.sweeps[starts])


def _straightened(loop: Stroke, rounding: float) -> Stroke:
    """The loop without the vertices inside straight lines."""
    turns, lengths, are_lines = _turns(loop)
    is_idle = are_lines & (np.abs(turns) * np.minimum(lengths, np.roll(lengths, 1)) < 3 * rounding)
    is_idle &= np.abs(turns) < _SMOOTH_TURN
    ends = np.flatnonzero(~is_idle)
    for first, last in zip(ends, np.roll(ends, -1), strict=True):
        inner = (first + np.arange((last - first - 1) % len(turns) + 2)) % len(turns)
        offsets = loop.points[inner] - loop.points[first]
        heights = np.abs((offsets * offsets[-1].conj()).imag)
        # A finely divided curve turns as little, and so does one round a point of inflection.
        beside = np.abs(turns[[first, last]]) * lengths[[first, last - 1]]
        is_gradual = (beside < 30 * rounding).all()
        if is_gradual or heights.max() >= 3 * rounding * abs(offsets[-1]):
            is_idle[inner] = False
    return _kept(loop, np.flatnonzero(~is_idle)) if len(ends) > 2 else loop


def _breaks(loop: Stroke, rounding: float) -> Array:
    """Whether a smooth run of segments ends at each vertex."""
    turns, lengths, are_lines = _turns(loop)
    turns, before = np.abs(turns), np.roll(lengths, 1)
    blur = 3 * rounding / np.minimum(lengths, before)
    is_sudden = turns > _SUDDEN * (np.maximum(np.roll(turns, 1), np.roll(turns, -1)) + blur)
    is_unlike = np.abs(np.log(lengths / before)) > np.log(_LIKE)
    return np.asarray(~are_lines | (turns > _SMOOTH_TURN) | is_sudden | is_unlike)


def edges_of(loop: Stroke, size: float, rounding: float) -> Iterator[tuple[Array, int]]:
    """The pieces of each edge, and how many segments it stands for, if it was smoothed."""
    loop = _straightened(loop, rounding)
    breaks, count = np.flatnonzero(_breaks(loop, rounding)), len(loop.sweeps)
    first = breaks[0] if len(breaks) else 0
    loop = _kept(loop, (first + np.arange(count)) % count)
    for start, end in pairwise(np.unique([0, *(breaks - first), count])):
        points = loop.points[start : end + 1]
        if end - start >= _FEWEST:
            arc = _through_three(points, size, rounding)
            yield _spline(points, rounding) if arc is None else arc, int(end - start)
            continue
        for (here, there), sweep in zip(pairwise(points), loop.sweeps[start:end], strict=True):
            yield _arc(here, there, sweep, size), 0
