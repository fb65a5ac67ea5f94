"""Interval arithmetic on formulas, and a quadrature that it steers to their narrow features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from epgp.arrays import Array
from epgp.equations.expressions import FUNCTIONS, Expression
from epgp.equations.formulas import Formula, Values

_EVEN_SPLITS, _ROUNDS, _SPLITS_PER_ROUND = 10, 30, 64

Interval = tuple[Array, Array]


def _hull(*values: Array) -> Interval:
    return reduce(np.fmin, values), reduce(np.fmax, values)


def _product(a: Interval, b: Interval) -> Interval:
    return _hull(*(x * y for x in a for y in b))


def _without_phases(node: Expression) -> Expression:
    if node.kind == "exp" and node.is_complex:
        return Expression("cos", (_without_phases(node.arguments[0]),))
    size = abs(node.number) if node.number.imag else node.number
    return replace(node, arguments=tuple(map(_without_phases, node.arguments)), number=size)


def enclosure(node: Expression, symbols: Sequence[Interval]) -> Interval:
    """Bounds on the expression's values, given bounds on each symbol."""
    if node.kind in ("real", "imag"):
        # The sizes of the parts bound a complex value only roughly, which is enough for steering.
        return enclosure(_without_phases(node.arguments[0]), symbols)
    if not node.arguments:
        return symbols[node.index] if node.kind == "symbol" else (np.array(node.number),) * 2
    parts = [enclosure(argument, symbols) for argument in node.arguments]
    lows, highs = zip(*parts, strict=True)
    low, high = parts[0]
    nearest_zero = np.clip(0, low, high)
    match node.kind:
        case "+":
            return reduce(np.add, lows), reduce(np.add, highs)
        case "*":
            return reduce(_product, parts)
        case "^":
            return _hull(*(x**y for x in (low, high, nearest_zero) for y in parts[1]))
        case "min" | "max":
            return reduce(FUNCTIONS[node.kind], lows), reduce(FUNCTIONS[node.kind], highs)
        case "atan2":
            return _hull(*(np.arctan2(y, x) for y in parts[0] for x in parts[1]))
    function = FUNCTIONS[node.kind]
    least, most = _hull(function(low), function(high), function(nearest_zero))
    if node.kind not in ("sin", "cos"):
        return least, most
    bulge = (high - low) ** 2 / 8
    return np.maximum(least - bulge, -1), np.minimum(most + bulge, 1)


def adaptive_quadrature(
    formulas: Sequence[Formula], box: Array, values: Values
) -> tuple[Array, Array]:
    """Positions in the box (2, d), and the share of its volume that each stands for.

    Cells are halved where the formulas may vary most. Unlike sampled values, bounds cannot
    overlook a peak that is narrower than a cell.
    """
    varying = np.isin(np.arange(box.shape[1]), [a for formula in formulas for a in formula.axes])
    corners, sides = np.zeros((1, len(varying))), np.ones((1, len(varying)))
    widths, numbers = box[1] - box[0], [(np.array(value),) * 2 for value in values]
    for turn in range(_EVEN_SPLITS + _ROUNDS):
        chosen = np.arange(len(corners))
        if turn >= _EVEN_SPLITS:
            low, high = (box[0] + unit * widths for unit in (corners, corners + sides))
            symbols = [*zip(low.T, high.T, strict=True), *numbers]
            with np.errstate(all="ignore"):
                bounds = (enclosure(formula.expression, symbols) for formula in formulas)
                spreads = np.nan_to_num(sum(most - least for least, most in bounds), posinf=1e300)
            chosen = np.argsort(-spreads * sides.prod(axis=1) ** 0.25)[:_SPLITS_PER_ROUND]
        cut = np.eye(len(varying))[(sides[chosen] * (varying + 1e-30)).argmax(axis=1)]
        sides[chosen] *= 1 - cut / 2
        corners = np.vstack([corners, corners[chosen] + cut * sides[chosen]])
        sides = np.vstack([sides, sides[chosen]])
    unit = corners + sides * np.random.default_rng(0).random(sides.shape)
    return box[0] + unit * widths, sides.prod(axis=1)
