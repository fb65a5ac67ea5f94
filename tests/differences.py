"""Differentiation by high-order finite differences, which shares no code with the library."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import product
from math import prod

import numpy as np
import pandas as pd
import sympy

Field = Callable[[pd.DataFrame], pd.DataFrame]
# A linear expression as {"u_tt": 1, "u_xx": -1}; every variable is one letter.
Terms = Mapping[str, float]

OFFSETS = range(-5, 6)

WAVE_2D = [{"u_tt": 1, "u_xx": -1, "u_yy": -1}]
MAXWELL = [
    *({f"{v}x_x": 1, f"{v}y_y": 1, f"{v}z_z": 1} for v in "EB"),
    *({f"E{a}_t": 1, f"B{c}_{b}": -1, f"B{b}_{c}": 1} for a, b, c in ("xyz", "yzx", "zxy")),
    *({f"B{a}_t": 1, f"E{c}_{b}": 1, f"E{b}_{c}": -1} for a, b, c in ("xyz", "yzx", "zxy")),
]


@cache
def _stencil(order: int) -> list[tuple[int, float]]:
    weights = sympy.finite_diff_weights(order, [sympy.Integer(k) for k in OFFSETS], 0)[order][-1]
    return [(offset, float(weight)) for offset, weight in zip(OFFSETS, weights, strict=True)]


def derivative(field: Field, points: pd.DataFrame, term: str, step: float) -> np.ndarray:
    """A term such as "u_xy" at the points, from an eleven-point stencil along each variable."""
    unknown, _, letters = term.partition("_")
    orders = Counter(letters)
    shifted, weights = [], []
    for node in product(*(_stencil(order) for order in orders.values())):
        moves = zip(orders, node, strict=True)
        shifted.append(points.assign(**{v: points[v] + step * k for v, (k, _) in moves}))
        weights.append(prod(weight for _, weight in node))
    values = field(pd.concat(shifted, ignore_index=True))[unknown].to_numpy()
    return np.array(weights) @ values.reshape(len(weights), -1) / step ** len(letters)


def residual(field: Field, points: pd.DataFrame, equations: Iterable[Terms], step: float) -> float:
    """The largest residual of the equations, as a fraction of their largest term."""
    largest_sum = largest_term = 0.0
    for equation in equations:
        terms = np.array([c * derivative(field, points, t, step) for t, c in equation.items()])
        assert np.isfinite(terms).all()
        largest_sum = max(largest_sum, np.abs(terms.sum(axis=0)).max())
        largest_term = max(largest_term, np.abs(terms).max())
    return float(largest_sum / largest_term)
