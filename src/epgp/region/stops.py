"""The times at which a formula in time alone jumps, has a kink or has a narrow peak."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from epgp.arrays import Array
from epgp.equations.expressions import ROUGH, Expression
from epgp.region.quadrature import adaptive_quadrature, sharp_parts
from epgp.settings import MOST_STEPS

# The grid on which switches and kinks are bracketed.
_CREASE_POINTS = 4096
_PEAKED = ("exp", "^", "tanh", "erf", "erfc")


def switches(formulas: Sequence[Expression], low: float, high: float) -> Array:
    """The times from `low` to `high` at which a part in symbol 0 alone jumps or has a kink."""
    creases = {own for formula in formulas for own in formula.creases if own.symbols == {0}}
    grid, knots = np.linspace(low, high, _CREASE_POINTS), (own.knots for own in formulas)
    found = [np.zeros(0), *(own[(own >= low) & (own <= high)] for own in knots)]
    for crease in creases:
        if not (slope := crease.derivative(0)).symbols and slope.number:
            root = np.real([-crease.evaluate([0.0]) / slope.number])
            found.append(root[(root > low) & (root <= high)])
            continue
        signs = np.real(crease.evaluate([grid])) >= 0
        cells = np.flatnonzero(signs[1:] != signs[:-1])
        before, after = grid[cells], grid[cells + 1]
        for _ in range(MOST_STEPS):
            middle = (before + after) / 2
            is_before = (np.real(crease.evaluate([middle])) >= 0) == signs[cells]
            before, after = np.where(is_before, (middle, after), (before, middle))
        found.append(after)
    return np.unique(np.concatenate(found))


def _may_peak(part: Expression) -> bool:
    """Whether a part may have a narrow peak. A switch with a nonlinear argument may, since it can
    turn on and off again between two points of a grid."""
    is_bent = part.kind in ROUGH and any(own.derivative(0).symbols for own in part.creases)
    return (part.kind in _PEAKED or is_bent) and not part.inputs


def flanks(formulas: Iterable[Expression], low: float, high: float) -> Array:
    """Closely spaced times on each narrow peak of the parts in symbol 0 alone."""
    parts = {own for formula in formulas for own in formula.walk() if own.symbols == {0}}
    found = [np.zeros(0)]
    for part in filter(_may_peak, parts):
        if sharp := sharp_parts([part], 1, np.zeros(0)):
            rule = adaptive_quadrature(sharp, np.array([[low], [high]]))
            found.append(np.sort(rule.positions[~rule.is_broad, 0])[::8])
    return np.concatenate(found)
