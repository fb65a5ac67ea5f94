"""The residuals of the conditions that have learned coefficients, on trial fields of the data's
size. They tell the range in which to search for those coefficients."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import from_sympy
from epgp.equations.residuals import Tangent, readings_in
from epgp.problem.problem import Problem
from epgp.problem.readings import scaled_system

_POINTS = 8
# The trial fields lie above and below their level, with slopes of either sign. The largest residual
# is then about the sum of the terms' sizes, whatever cancels in one of them.
_SIGNS = np.repeat([[1, 1], [1, -1], [-1, 1], [-1, -1]], _POINTS, axis=0)


def _levels_and_variations(problem: Problem) -> tuple[Array, Array]:
    """The mean and the standard deviation of each unknown's readings. An unknown without readings
    gets the mean 0, and a size that the other readings suggest."""
    pde, ones = problem.pde, np.ones(len(problem.pde.learned))
    settled = [block.settled(ones) for block in problem.measured]
    variations = scaled_system(pde, ones, problem.box, settled).frame.balance.copy()
    levels = np.zeros(len(variations))
    for block in problem.measured:
        for name, values in zip(block.names, block.values, strict=True):
            if name in pde.unknowns and np.std(values) > 0:
                place = pde.unknowns.index(name)
                levels[place], variations[place] = values.real.mean(), np.std(values)
    return levels, variations


class Imbalances:
    """The residuals of the conditions that have learned coefficients, on trial fields that vary at
    some `rates` (d,).

    For each coefficient, `mentioned` is whether a condition has it, and `in_operators` whether it
    multiplies the field there.
    """

    def __init__(self, problem: Problem, rates: Array) -> None:
        self._pde, self._rates, region = problem.pde, rates, problem.enclosure.region
        symbols, first = problem.pde.parameter_symbols, len(rates)
        self.mentioned, self.in_operators = np.zeros((2, len(symbols)), dtype=bool)
        self._conditions = []
        for boundary, own in ((b, c) for b in region.boundaries for c in b.constraints):
            operators = problem.pde.in_layers(own.operator)
            residual = own.residual or own.value.expression
            slopes = [residual.derivative(-1 - row).symbols for row in readings_in(residual)]
            acting = [
                any(o.has(symbol) for o in operators) or any(place in s for s in slopes)
                for place, symbol in enumerate(symbols, first)
            ]
            used = acting | np.isin(first + np.arange(len(symbols)), list(residual.symbols))
            if used.any():
                self.mentioned |= used
                self.in_operators |= acting
                points = np.resize(region.sample(boundary, _POINTS, 0), (len(_SIGNS), first))
                # A jump does not see the level.
                has_level = own.residual is not None or boundary not in region.interfaces
                mixing = own.mixing(boundary.normals(points))
                self._conditions += [(own, o, points, mixing, has_level) for o in operators]
        self._field = _levels_and_variations(problem) if self._conditions else None

    def __call__(self, values: Array) -> Array:
        """(conditions, trials), with each condition once for each layer. NaN where undefined."""
        found, names = [], (self._pde.frequencies, self._pde.parameter_symbols)
        for own, operator, points, mixing, has_level in self._conditions:
            assert self._field is not None
            levels, variations = self._field
            still, moving = from_sympy(operator, *names, values)(np.outer([0, 1], self._rates))
            jets = (has_level * levels + _SIGNS[:, :1] * variations) @ still.T
            jets = jets + _SIGNS[:, 1:] * ((moving - still) @ variations)
            if own.residual is None:
                found.append((mixing * jets).sum(axis=1) - own.value.unchecked(points, values))
            else:
                jets = jets + 0j if own.residual.is_complex else jets
                found.append(Tangent("", own.residual, jets).at(points, values)[0])
        return np.reshape(found, (-1, len(_SIGNS)))
