"""Interval arithmetic: bounds on the values of a real formula over whole cells.

Bounds are NaN on a cell in which the formula has no value. Rounding is not directed.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np

from epgp.arrays import Array
from epgp.equations.expressions import FUNCTIONS, Expression

_JUMPS = ("step", "sign", "atan2")

Interval = tuple[Array, Array]


def _hull(*values: Array) -> Interval:
    return reduce(np.fmin, values), reduce(np.fmax, values)


def _product(a: Interval, b: Interval) -> Interval:
    return _hull(*(x * y for x in _ends(a) for y in _ends(b)))


def _ends(interval: Interval) -> Sequence[Array]:
    return interval[:1] if interval[0] is interval[1] else interval


def _widened(interval: Interval, where: Array, size: float = np.inf) -> Interval:
    return np.where(where, -size, interval[0]), np.where(where, size, interval[1])


def _function(kind: str, parts: Sequence[Interval]) -> Interval:
    """Bounds on a function of intervals. Most are monotone on each side of zero, so their extremes
    are at the ends or at the point nearest to zero."""
    low, high = parts[0]
    nearest_zero = np.minimum(np.maximum(low, 0.0), high)
    match kind:
        case "^":
            # An odd negative power has the other sign just below zero.
            below = np.where(low < 0, -np.abs(nearest_zero), low)
            places = (low, high, nearest_zero, below)
            return _hull(*(x**y for x in places for y in _ends(parts[1])))
        case "atan2":
            corners = _hull(*(np.arctan2(y, x) for y in parts[0] for x in parts[1]))
            return _widened(corners, (nearest_zero == 0) & (parts[1][0] <= 0), np.pi)
        case "asin" | "acos":
            low, high = np.maximum(low, -1), np.minimum(high, 1)
    least, most = _hull(*map(FUNCTIONS[kind], (low, high, nearest_zero)))
    if kind == "tan":
        return _widened((least, most), np.round(low / np.pi) != np.round(high / np.pi))
    if kind in ("sin", "cos"):
        bulge = (high - low) ** 2 / 8
        return np.fmax(least - bulge, -1), np.fmin(most + bulge, 1)
    return least, most


@lru_cache(maxsize=1024)
def _partials(node: Expression) -> dict[int, Expression]:
    return {index: node.derivative(index) for index in node.symbols}


def _jumps(node: Expression, symbols: Sequence[Interval]) -> Array:
    """Whether it may jump within each cell, which its derivatives do not show."""
    inner = (enclosure(p.arguments[0], symbols, False) for p in node.walk() if p.kind in _JUMPS)
    found = [(low <= 0) & (high >= 0) for low, high in inner]
    for part in (own for own in node.walk() if own.source):
        ends = enclosure(part.arguments[0], symbols, False)
        found.append(np.not_equal(*(np.searchsorted(part.knots, own, "right") for own in ends)))
    is_slope = any(own.shape and own.index for own in node.walk())
    return reduce(np.logical_or, found, np.array(is_slope))


def _mean_value_form(node: Expression, symbols: Sequence[Interval]) -> Interval:
    """f(centre) ± Σ max|∂f/∂xᵢ|·radiusᵢ."""
    centre = node.evaluate([(low + high) / 2 for low, high in symbols])
    reach = np.where(_jumps(node, symbols), np.inf, 0.0)
    for index, partial in _partials(node).items():
        least, most = enclosure(partial, symbols, False)
        reach = reach + np.maximum(-least, most) * (symbols[index][1] - symbols[index][0]) / 2
    return centre - reach, centre + reach


def enclosure(node: Expression, symbols: Sequence[Interval], is_tight: bool = True) -> Interval:
    """Bounds on the expression's values, given bounds on each symbol.

    Terms that share a symbol may cancel, which their own bounds cannot show. If it `is_tight`, such
    a sum is also bounded by the mean value theorem.
    """
    if not node.arguments:
        return symbols[node.index] if node.kind == "symbol" else (np.array(node.number),) * 2
    parts = [enclosure(argument, symbols, is_tight) for argument in node.arguments]
    if node.source:
        return node.source.bounds(*parts[0], node.index)
    if node.shape:
        (left, right), (bottom, top) = parts
        middle = node.shape.level((left + right) / 2, (bottom + top) / 2, node.index)
        # A distance changes no faster than the position.
        reach = 2.0 if node.index else np.hypot(right - left, top - bottom) / 2
        return middle - reach, middle + reach
    if node.kind == "*":
        return reduce(_product, parts)
    if node.kind not in ("+", "min", "max"):
        return _function(node.kind, parts)
    operation = FUNCTIONS.get(node.kind, np.add)
    least, most = (reduce(operation, ends) for ends in zip(*parts, strict=True))
    is_shared = sum(len(own.symbols) for own in node.arguments) > len(node.symbols)
    if node.kind == "+" and is_tight and is_shared:
        low, high = _mean_value_form(node, symbols)
        return np.where(low > least, low, least), np.where(high < most, high, most)
    return least, most


def bounds(node: Expression, low: Array, high: Array) -> Interval:
    """The least and the greatest value (n,) in the cells from `low` to `high` (n, d)."""
    with np.errstate(all="ignore"):
        least, most = enclosure(node, list(zip(low.T, high.T, strict=True)))
    return np.broadcast_to(least, len(low)), np.broadcast_to(most, len(low))


def slope_bounds(node: Expression, low: Array, high: Array, directions: Array) -> Interval:
    """Bounds on the derivative along each cell's own direction (n, d)."""
    symbols, least, most = list(zip(low.T, high.T, strict=True)), *np.zeros((2, len(low)))
    with np.errstate(all="ignore"):
        for index, partial in _partials(node).items():
            along = directions[:, index]
            term = _product(enclosure(partial, symbols, False), (along, along))
            least, most = least + np.where(along, term[0], 0), most + np.where(along, term[1], 0)
        return _widened((least, most), _jumps(node, symbols))
