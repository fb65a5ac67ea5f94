"""A smooth, positive and costly function on a fine grid, from its values on a coarse one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from epgp.arrays import Array
from epgp.compute.grids import Grid
from epgp.settings import MANY_POINTS, USUAL_POINTS

_ORDERS: list[int] = np.geomspace(12, 272, 28).astype(int).tolist()
# Smaller grids are evaluated directly.
_LEAST_POINTS = 50_000
# The relative error of an interpolated variance, which no interval shows.
_TOLERANCE = 1e-3
# Random lines along each axis, on which its order is chosen.
_TRIAL_LINES = 4

Reader = Callable[[Array | Grid], Array]


def _coarse_axis(axis: Array, order: int) -> tuple[Array, Array]:
    """Chebyshev points over the axis's range, and the matrix that interpolates from them."""
    low, high = axis.min(), axis.max()
    if len(axis) <= order or low == high:
        return axis, np.eye(len(axis))
    nodes, wanted = chebpts2(order), (2 * axis - low - high) / (high - low)
    matrix = chebvander(wanted, order - 1) @ np.linalg.inv(chebvander(nodes, order - 1))
    return (low + high + nodes * (high - low)) / 2, matrix


def _order(read: Reader, grid: Grid, place: int) -> int:
    """The points that one axis needs, judged on two edges of the grid and some random lines."""
    axis, rng = grid.axes[place], np.random.default_rng(place)
    starts = grid.points(np.append([0, grid.size - 1], rng.choice(grid.size, _TRIAL_LINES)))

    def along(line: Array) -> Array:
        points = np.repeat(starts, len(line), axis=0)
        points[:, place] = np.tile(line, len(starts))
        return read(points).reshape(-1, len(line))

    tested = slice(None, None, len(axis) // USUAL_POINTS + 1)
    true = along(axis[tested])
    for order in (order for order in _ORDERS if order < len(axis)):
        nodes, matrix = _coarse_axis(axis, order)
        if (np.abs(along(nodes) @ matrix[tested].T - true) <= 0.1 * _TOLERANCE * true).all():
            return order
    return len(axis)


def interpolated(read: Reader, grid: Grid) -> Array:
    """read(grid), of shape (rows, points), by interpolation wherever that passes a check.

    The check is relative. It is made at random points, and where the result is smallest.
    """
    if grid.size < _LEAST_POINTS or not grid.is_separable:
        return read(grid)
    orders = np.array([_order(read, grid, place) for place in range(len(grid.axes))])
    for wanted in (orders, 3 * orders // 2, 2 * orders):
        axes, matrices = zip(*map(_coarse_axis, grid.axes, wanted), strict=True)
        coarse = Grid(axes)
        if coarse.size > 0.4 * grid.size:
            break
        values = read(coarse).reshape(-1, *coarse.shape)
        for matrix in matrices:
            values = np.tensordot(values, matrix, (1, 1))
        values = values.reshape(len(values), -1)
        lowest = [
            np.argpartition(row, MANY_POINTS)[: MANY_POINTS // len(values) + 1] for row in values
        ]
        checked = np.concatenate([np.random.default_rng(0).choice(grid.size, MANY_POINTS), *lowest])
        true = read(grid.points(checked))
        if (np.abs(values[:, checked] - true) <= _TOLERANCE * true).all():
            return np.maximum(values, 0)
    return read(grid)
