"""Where to look for a coefficient: the sizes at which its term can matter on the data's scales."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.polynomials import from_sympy
from epgp.inference.task import Task
from epgp.pde import Unknown
from epgp.priors.nodes import lattice

# A term may be this much weaker than the others, as light damping is, and still be looked for.
_WEAKEST = 1e-2


@dataclass(frozen=True, eq=False)
class Ranges:
    """For each coefficient: the sizes to search, its bounds, and whether its sign matters."""

    smallest: Array
    largest: Array
    lower: Array
    upper: Array
    signed: Array
    guess: Array  # NaN where there is none

    def to_steps(self, values: Array) -> Array:
        """Coordinates that are logarithmic over the range, but pass smoothly through zero."""
        return np.asarray(np.arcsinh(values / self.smallest))

    def to_values(self, steps: Array) -> Array:
        return np.asarray(self.smallest * np.sinh(np.clip(steps, -80, 80)))

    def clipped(self, values: Array) -> Array:
        return np.asarray(
            np.clip(np.where(self.signed, values, np.abs(values)), self.lower, self.upper)
        )

    @property
    def decades(self) -> Array:
        return np.asarray(np.log10(self.largest / self.smallest))

    def candidates(self, count: int, varied: Array) -> Array:
        """Values spread evenly in the logarithm; those not `varied` stay at their anchor."""
        size = len(self.guess)
        spread = np.full((count, size), 0.5)
        spread[:, varied] = lattice(count, int(varied.sum()), 0.5)
        # Most laws are written so that their coefficients are positive.
        negative = np.where(self.upper <= 0, 1.0, 0.3 * (self.signed & (self.lower < 0)))
        negative = np.where(varied | (negative == 1), negative, 0.0)
        flipped = spread < negative
        share = np.where(flipped, spread, spread - negative) / np.where(
            flipped, negative, 1 - negative
        )
        values = np.where(flipped, -1, 1) * self.smallest * (self.largest / self.smallest) ** share
        guessed = np.where(np.isnan(self.guess), values, self.guess)
        values = np.where(varied, values, guessed)
        if np.isfinite(self.guess).any():
            values = np.vstack([guessed[:: max(count // 12, 1)], values])
        return np.unique(self.clipped(values), axis=0)


def _resolution(task: Task) -> Array:
    """For each variable, about the largest scaled frequency that the positions resolve."""
    positions = np.concatenate([block.positions for block in task.readings])
    distinct = np.array([len(np.unique(column)) for column in positions.T])
    even = len(positions) ** (1 / max(len(distinct) - 1, 1))
    return np.asarray(1.5 * np.minimum(distinct, 2 * even) + 2)


def _sizes(task: Task, unknowns: int) -> tuple[Array, Array]:
    """The size of each directly observed unknown's variation, and a weight for it."""
    logs, weights = np.zeros(unknowns), np.zeros(unknowns)
    for block in task.readings:
        for name, values in zip(block.names, block.values, strict=True):
            if name in task.pde.unknowns and np.std(values) > 0:
                place = task.pde.unknowns.index(name)
                logs[place], weights[place] = np.log(np.std(values)), 0.3
    return logs, weights


def search_ranges(task: Task) -> Ranges:
    """Balance the terms of each equation at the slowest and the fastest frequencies in reach."""
    pde, nothing = task.pde, np.zeros(0)
    symbols = (*pde.frequencies, *pde.parameter_symbols)
    matrix = from_sympy(sympy.ImmutableMatrix(pde.matrix), symbols, (), nothing)
    term, row, column = np.nonzero(matrix.coefficients)
    orders, powers = np.split(matrix.exponents[term], [len(pde.variables)], axis=1)
    count, widths = powers.shape[1], (task.box[1] - task.box[0]) / 2
    settings = [pde.parameters[name] for name in pde.learned]
    unknowns = [setting for setting in settings if isinstance(setting, Unknown)]
    guess = np.array([np.nan if item.guess is None else item.guess for item in unknowns])
    lower, upper = np.array([item.bounds or (-np.inf, np.inf) for item in unknowns]).T
    terms = np.hstack([powers, np.eye(matrix.columns)[column], np.eye(matrix.rows)[row]])
    sizes, weights = _sizes(task, matrix.columns)
    # Where only ratios matter, the first coefficient is drawn to its guess, or to 1.
    anchors = np.log(np.abs(np.where(np.isfinite(guess) & (guess != 0), guess, 1.0)))
    pulls = np.append(1e-3 * 0.1 ** np.minimum(np.arange(count), 1), weights)
    system = np.vstack([terms, pulls[:, None] * np.eye(len(pulls), terms.shape[1])])
    corners = np.indices((2,) * len(widths)).reshape(len(widths), -1).T
    frequencies = np.where(corners, _resolution(task), 0.7) / np.where(widths > 0, widths, 1)
    logs = np.log(np.abs(matrix.coefficients[term, row, column]))[:, None]
    logs = logs + orders @ np.log(frequencies).T
    wanted = np.tile((pulls * np.append(anchors, sizes))[:, None], len(corners))
    found = np.exp(np.linalg.lstsq(system, np.vstack([-logs, wanted]), rcond=1e-12)[0][:count])
    weakest = _WEAKEST ** (0.5 / powers.max(axis=0))
    smallest, largest = found.min(axis=1) * weakest, found.max(axis=1) / weakest**0.5
    reach = np.maximum(np.abs(lower), np.abs(upper))
    least = np.where((lower > 0) | (upper < 0), np.minimum(np.abs(lower), np.abs(upper)), 0)
    largest = np.clip(largest, 30 * least, reach) if least.any() else np.minimum(largest, reach)
    smallest = np.maximum(np.minimum(smallest, largest / 30), least)
    signed = (powers % 2).any(axis=0) | (upper <= 0)
    return Ranges(smallest, largest, lower, upper, signed, guess)
