"""A smooth curve through the rows that knows no equation: a penalised spline for each unknown."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.linalg import eigh

from epgp.arrays import Array
from epgp.inference.ode.rows import Functionals, PathProblem
from epgp.model.observations import nested_sample
from epgp.precision import NUMERICAL_ZERO, ROUNDING, TINY

# The splines' degree; the quantiles that space the knots; and the limits on splines and on rows.
_DEGREE, _ANCHORS, _MOST_SPLINES, _MOST_ROWS = 5, 7, 900, 10_000
# The weights of the roughness penalty, among which the evidence chooses.
_PENALTIES = np.logspace(-7, 12, 58)
# The weight of a condition beside a reading, and the share of a column that its noise may be.
_CONDITION_WEIGHT, _USUAL_NOISE = 10.0, 0.05
# The degrees of freedom of a tight sketch, as a share of the times.
_TIGHT = 0.75
# The least value of a positive sketch, as a share of its largest.
_FLOOR = 0.02


def spaced(times: Array, ends: Array, count: int) -> Array:
    """The edges of so many pieces between the ends, which are narrow where the times are dense."""
    times = np.unique(np.clip(np.append(times, ends), *ends))
    shares = np.linspace(0, 1, min(max(len(times) // 3, 2), 4 * _ANCHORS))
    even = np.linspace(0, 1, count + 1)
    if np.diff(anchors := np.quantile(times, shares)).max() < 4 * np.diff(anchors).min():
        return np.linspace(ends[0], ends[1], count + 1)
    inner = scipy.interpolate.PchipInterpolator(shares, anchors)(even[1:-1])
    return np.concatenate([ends[:1], inner, ends[1:]])


def _smoothed(
    rows: Functionals, weights: Array, ends: Array, is_tight: bool
) -> tuple[scipy.interpolate.BSpline, float, float]:
    """A P-spline (Eilers and Marx) through rows of one unknown, with the penalty of the highest
    restricted likelihood. Also its degrees of freedom, and the deviation of the weighted rows."""
    kept = nested_sample(len(weights), min(_MOST_ROWS / len(weights), 1))
    rows, weights = (
        Functionals(rows.times[kept], rows.factors[kept], rows.wanted[kept]),
        weights[kept],
    )
    distinct = len(np.unique(rows.times))
    count = distinct if is_tight else min(distinct, 100 + distinct // 3)
    edges = spaced(rows.times, ends, min(count, _MOST_SPLINES))
    steps, widths = np.arange(1, _DEGREE + 1), np.diff(edges)
    knots = np.concatenate([ends[0] - widths[0] * steps[::-1], edges, ends[1] + widths[-1] * steps])
    identity = np.eye(size := len(knots) - _DEGREE - 1)
    splines, factors = (
        scipy.interpolate.BSpline(knots, identity, _DEGREE),
        rows.factors[..., 0] * weights[:, None],
    )
    design = np.sum([own[:, None] * splines(rows.times, n) for n, own in enumerate(factors.T)], 0)
    level = np.linalg.lstsq(factors[:, :1], rows.wanted * weights)[0][0]
    wanted = rows.wanted * weights - level * factors[:, 0]
    # The lower differences decide only what the rows leave open.
    differences = (np.diff(identity, 3 - n, axis=0) * (0.03 / size) ** n for n in range(3))
    penalty = sum(own.T @ own for own in differences) + ROUNDING * identity
    gram = design.T @ design
    unit = np.trace(gram) / size
    shares, vectors = eigh(gram / unit, gram / unit + penalty + NUMERICAL_ZERO * identity)
    shares = np.clip(shares, 0, 1)
    projections, pivots = (
        vectors.T @ design.T @ wanted / unit,
        shares + np.outer(_PENALTIES, 1 - shares),
    )
    squares = np.maximum(wanted @ wanted / unit - (projections**2 / pivots).sum(axis=1), TINY)
    losses = max(len(wanted) - 3, 0) * np.log(squares) + np.log(pivots).sum(axis=1)
    best = np.argmin(losses - (size - 3) * np.log(_PENALTIES)) if len(wanted) > 5 else 5
    if is_tight:
        best = min(best, np.argmax(np.sum(shares / pivots, axis=1) < _TIGHT * distinct))
    numbers, freedom = vectors @ (projections / pivots[best]), float(np.sum(shares / pivots[best]))
    noise = np.linalg.norm(wanted - design @ numbers) / np.sqrt(max(len(wanted) - freedom, 0.1))
    return scipy.interpolate.BSpline(knots, numbers + level, _DEGREE), freedom, float(noise)


@dataclass(frozen=True, eq=False)
class Sketch:
    """An unknown that no row reads by itself has no spline, and one that no measurement does is
    `hidden`. `deviations` are those of the measurements about the curve."""

    splines: list[scipy.interpolate.BSpline | None]
    hidden: Array
    deviations: Array
    freedom: float  # the most that any spline has

    @staticmethod
    def of(problem: PathProblem, ends: Array, group: Array, is_tight: bool) -> Sketch:
        """`group` labels the measurements that have one unit and one noise. The likelihood takes
        what is barely resolved for noise, which a sketch that `is_tight` follows instead."""
        rows, is_fixed = problem.fixed_rows
        is_read, count = np.arange(len(rows.times)) < len(group), len(problem.dynamics.orders)
        named, splines = (
            np.asarray(rows.factors.any(axis=1)),
            list[scipy.interpolate.BSpline | None](),
        )
        deviations, hidden, most = np.zeros(len(is_read)), np.ones(count, bool), 0.0
        for label in np.unique(group):
            values = rows.wanted[own := np.flatnonzero(group == label)]
            deviations[own] = _USUAL_NOISE * (values.std() or np.abs(values).max() or 1)
        for unknown in range(count):
            if not (own := is_fixed & named[:, unknown] & (named.sum(axis=1) == 1)).any():
                splines.append(None)
                continue
            mine = Functionals(rows.times[own], rows.factors[own][..., [unknown]], rows.wanted[own])
            sizes = np.abs(mine.factors[..., 0]) @ np.ptp(ends) ** -np.arange(mine.factors.shape[1])
            hidden[unknown], seen = not is_read[own].any(), deviations[own]
            usual = np.median((seen / sizes)[seen > 0]) if seen.any() else 1.0
            spreads = np.where(seen > 0, seen, usual * sizes / _CONDITION_WEIGHT)
            spline, freedom, noise = _smoothed(mine, 1 / spreads, ends, is_tight)
            noise = min(noise, 1.0) if is_tight else noise
            deviations[own] *= noise if own.sum() > freedom + 1 else 0.3
            splines, most = [*splines, spline], max(most, freedom)
        return Sketch(splines, hidden, deviations[is_read], most)

    def __call__(self, times: Array, order: int) -> Array:
        return np.column_stack([own(times, order) if own else 0 * times for own in self.splines])

    def positive(self, times: Array, order: int) -> Array:
        """The curve, held above a small share of its largest value at these times."""
        values = self(times, 0)
        floors = _FLOOR * np.abs(values).max(axis=0)
        return np.where(values > floors, self(times, order), floors * (order == 0))
