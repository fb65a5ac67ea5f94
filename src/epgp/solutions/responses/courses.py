"""Formulas as sums of shapes in space times courses in time, and courses as signals."""

from __future__ import annotations

import math
from functools import cache, lru_cache

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from epgp.arrays import Array
from epgp.basis.frame import Frame
from epgp.basis.signals import SHORTEST, Signal
from epgp.equations.expressions import (
    ONE,
    ZERO,
    Expression,
    apply,
    negative,
    number,
    product,
    symbol,
    total,
)
from epgp.errors import EquationError
from epgp.precision import SLIGHT
from epgp.region.stops import flanks, switches

# Each course, and the shape that it multiplies.
Separated = dict[Expression, Expression]

# The degree of a piece, the points at which it is fitted, and its relative error.
_DEGREE, _POINTS, _TOLERANCE = 9, 12, 3e-14
_LOST = SLIGHT  # the share of its integral that may lie in pieces too short to halve
# Limits on the products of a shape and a course in one formula, and on the pieces of a course.
_MOST_TERMS, _MOST_PIECES = 200, 400_000
# In widths of the box: how far past its end a course is followed, if it is piecewise constant and
# if it is not.
_FAR, _NEAR = 100.0, 1.0
# How far before the box it is followed. This is short, as an ODE's modes must cancel its effect.
_EARLY = 0.25


class NoResponse(EquationError):
    """The problem is not of a kind that a response solves, at least for these coefficients."""


def _added(parts: list[Separated]) -> Separated:
    found: Separated = {}
    for course, shape in (item for part in parts for item in part.items()):
        found[course] = total(found.get(course, ZERO), shape)
    if len(found) > _MOST_TERMS:
        raise NoResponse("A formula has too many terms.")
    return {course: shape for course, shape in found.items() if shape != ZERO}


def _multiplied(parts: list[Separated]) -> Separated:
    found = {ONE: ONE}
    for part in parts:
        pairs = ((a, b) for a in found.items() for b in part.items())
        found = _added([{product(a[0], b[0]): product(a[1], b[1])} for a, b in pairs])
    return found


def separated(node: Expression, time: int, dimension: int) -> Separated:
    """A formula as a sum of courses in time, each times a shape in space.

    Its first `dimension` symbols are the variables. The others are learned coefficients, which go
    into the shapes where they can.
    """
    if time not in node.symbols:
        return _added([{ONE: node}])
    is_course = node.symbols.isdisjoint(set(range(dimension)) - {time})
    parts = (separated(own, time, dimension) for own in node.arguments)
    if node.kind == "*":
        return _multiplied(list(parts))
    # The steps of a schedule stay together, as each signal costs a sum over all rates.
    if node.kind == "+" and (node.symbols != {time} or node.inputs):
        return _added(list(parts))
    if is_course:
        return {node: ONE}
    if node.kind == "^" and node.arguments[1].number in range(2, 9):
        return _multiplied([next(parts)] * int(node.arguments[1].number.real))
    if node.kind in ("exp", "sin", "cos"):
        inner = next(parts)
        place = inner.pop(ONE, ZERO)
        phase = total(*(product(*own) for own in inner.items()))
        if phase.symbols.isdisjoint(set(range(dimension)) - {time}):
            if node.kind == "exp":
                return {apply("exp", phase): apply("exp", place)}
            other = apply("cos", place) if node.kind == "sin" else negative(apply("sin", place))
            return {apply("cos", phase): apply(node.kind, place), apply("sin", phase): other}
    raise NoResponse("A formula is no sum of shapes in space times courses in time.")


@cache
def _interpolation() -> tuple[Array, Array, Array]:
    """Points between 0 and 1; and the maps from values there to Chebyshev's coefficients, and from
    those to the coefficients of powers."""
    points = chebyshev.chebpts1(_POINTS)
    series = (chebyshev.Chebyshev(own, (0, 1)) for own in np.eye(_DEGREE + 1))
    powers = [own.convert(kind=polynomial.Polynomial).coef for own in series]
    padded = np.array([np.pad(own, (0, _DEGREE + 1 - len(own))) for own in powers])
    return (points + 1) / 2, np.linalg.inv(chebyshev.chebvander(points, _POINTS - 1)).T, padded


def _approximated(course: Expression, edges: Array, box: Array) -> tuple[Array, Array]:
    """Edges and coefficients of polynomials that follow a course to rounding, by halving pieces."""
    points, to_series, to_powers = _interpolation()
    starts, ends, size, peak, done = edges[:-1], edges[1:], 0.0, 0.0, []
    finest = max(64 * np.spacing(np.abs(box).max()), SHORTEST * np.ptp(box) / 2)
    while len(starts):
        widths, insets = ends - starts, np.minimum(finest / (ends - starts), points[0])
        # The tail of a peak next door shows only at the very end of a piece.
        shares = np.column_stack([np.tile(points, (len(starts), 1)), insets, 1 - insets])
        times = starts[:, None] + widths[:, None] * shares
        with np.errstate(all="ignore"):
            values = np.real(course.evaluate([times])) + 0 * times
        if not np.isfinite(values).all() or len(starts) > _MOST_PIECES + len(edges):
            raise NoResponse("A course in time is not finite, or swings too often.")
        inside = np.clip(np.minimum(ends, box[1]) - starts, 0, None) / np.ptp(box)
        size = max(size, np.abs(values[:, :_POINTS]).mean(axis=1) @ inside)
        blur = 4 * np.spacing(np.abs(times).max(axis=1)) / widths * np.ptp(values, axis=1)
        # Terms as large as its peak may cancel elsewhere.
        blur += 4 * np.spacing(peak := np.abs(values[inside > 0]).max(initial=peak))
        allowed = _TOLERANCE * np.maximum(np.abs(values).max(axis=1), size) + blur
        series = values[:, :_POINTS] @ to_series
        at_ends = chebyshev.chebval(2 * shares[:, _POINTS:].T - 1, series.T, tensor=False).T
        misses = np.hstack([series[:, _DEGREE + 1 :], (at_ends - values[:, _POINTS:]) / _POINTS])
        is_fine = np.abs(misses).max(axis=1) <= allowed
        series[~is_fine, 1:], is_done = 0, is_fine | (widths < finest)
        if np.ptp(values, axis=1) @ (inside * (is_done & ~is_fine)) > _LOST * size:
            raise NoResponse("A course in time is singular.")
        series[np.abs(series) < allowed[:, None] / _POINTS] = 0
        done.append((starts[is_done], series[is_done, : _DEGREE + 1] @ to_powers))
        starts, ends = starts[~is_done], ends[~is_done]
        middles = (starts + ends) / 2
        starts, ends = np.append(starts, middles), np.append(middles, ends)
    starts, powers = map(np.concatenate, zip(*done, strict=True))
    order, degree = np.argsort(starts), np.flatnonzero(powers.any(axis=0)).max(initial=0)
    return np.append(starts[order], edges[-1]), powers[order, : degree + 1]


def _pieces(course: Expression, low: float, high: float, box: Array) -> tuple[Array, Array]:
    """A course as a piecewise polynomial: its edges in the user's units, and its coefficients."""
    for own in course.inputs:
        low, high = max(low, own.span[0]), min(high, own.span[1])
    if not high > low:
        raise NoResponse("An input does not cover the domain.")
    inner = [own.times for own in course.inputs]
    for ends in ((low, box[0]), box, (box[1], high)) if course.kind != "input" else ():
        if ends[1] > ends[0]:
            inner += [switches([course], *ends), flanks([course], *ends), np.array(ends)]
    edges, least = np.unique(np.concatenate(inner)), SHORTEST * np.ptp(box) / 2
    edges = edges[(np.diff(edges, prepend=low) > least) & (edges > low) & (edges < high - least)]
    edges = np.concatenate([[low], edges, [high]])
    if course.source is None:
        return _approximated(course, edges, box)
    orders = range(max(len(course.source.curve.c) - course.index, 1))
    slopes = (course.source(edges[:-1], course.index + order) for order in orders)
    terms = [own * np.diff(edges) ** n / math.factorial(n) for n, own in enumerate(slopes)]
    return edges, np.column_stack(terms)


@lru_cache(maxsize=16)
def _signal(course: Expression, centre: float, scale: float, starts_early: bool) -> Signal:
    box = np.array([centre - scale, centre + scale])
    reach = 2 * scale * (_FAR if course.derivative(0) == ZERO else _NEAR)
    early = box[0] - 2 * scale * _EARLY * starts_early
    try:
        edges, terms = _pieces(course, early, box[1] + reach, box)
    except NoResponse:  # It need have no value outside the domain.
        edges, terms = _pieces(course, box[0], box[1], box)
    return Signal((edges - centre) / scale, terms, course)


def _univariate(formula: Expression, frame: Frame, axis: int, values: Array) -> Expression:
    """A formula in one variable, as one in symbol 0 at these values of the coefficients."""
    known = {len(frame.scale) + place: number(own) for place, own in enumerate(values)}
    return formula.substituted(known).substituted({axis: symbol(0)} if axis else {})


@lru_cache(maxsize=16)
def _between(shape: Expression, centre: float, scale: float, low: float, high: float) -> Signal:
    first, last = centre + scale * low, centre + scale * high
    edges, terms = _pieces(
        shape, first, last, np.clip([centre - scale, centre + scale], first, last)
    )
    return Signal(np.concatenate([[low], (edges[1:-1] - centre) / scale, [high]]), terms)


def signal_between(
    shape: Expression, frame: Frame, axis: int, values: Array, ends: Array
) -> Signal:
    """A formula in the variable `axis` as a signal, between two scaled `ends`."""
    alone = _univariate(shape, frame, axis, values)
    return _between(alone, float(frame.centre[axis]), float(frame.scale[axis]), *map(float, ends))


def signal_of(
    course: Expression, frame: Frame, time: int, values: Array, starts_early: bool
) -> Signal:
    """A course as a signal at these values of the coefficients, over the box and some way past it.
    Unless it `starts_early`, it starts where the box does."""
    alone = _univariate(course, frame, time, values)
    return _signal(alone, float(frame.centre[time]), float(frame.scale[time]), starts_early)
