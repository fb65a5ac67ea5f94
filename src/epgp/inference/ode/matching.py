"""Gradient matching: the coefficients at which a given path nearly solves the equations."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.equations.expressions import FUNCTIONS, ONE, ROUGH, Expression
from epgp.inference.gauss_newton.starts import linear_symbols
from epgp.inference.ode.dynamics import Dynamics
from epgp.precision import ROUNDING, SLIGHT, TINY
from epgp.settings import STARTS

# The sizes that are scanned, the passes over several coefficients, and the closer looks.
_SIZES, _SWEEPS, _ZOOMS = np.logspace(-18, 18, 145), 3, 3
# Minima are worth a start up to this many times the least loss.
_RIVALS, _MOST_RIVALS = 2.0, STARTS
# A coefficient may be a frequency, so up to so many of those are scanned too.
_MOST_FREQUENCIES = 1500
# The weight that holds a size which nothing else fixes near 1.
_PULL = 1e-3


@dataclass(frozen=True, eq=False)
class Matching:
    """The `jets` (J, n) of a path at some `times`, and the `bounds` (2, coefficients)."""

    dynamics: Dynamics
    times: Array
    jets: Array
    bounds: Array

    def _residuals(self, values: Array) -> Array:
        """(batch, equations, n), for a batch of values (batch, coefficients)."""
        jets = np.broadcast_to(self.jets[:, None], (len(self.jets), len(values), len(self.times)))
        return self.dynamics.at(self.times, values.T[..., None], jets).swapaxes(0, 1)

    @cached_property
    def _leading(self) -> Array:
        """(equations, 1): the size of the terms with the highest derivatives."""
        own = self.dynamics
        slopes = own.slopes(self.times, np.clip(1, *self.bounds), self.jets)[:, 1 + own.learned :]
        sizes = np.sqrt(np.mean(self.jets**2, axis=1, keepdims=True))
        found = np.abs(slopes * sizes)[:, ~own.is_state].sum(axis=1).mean(axis=1, keepdims=True)
        return np.where(found > 0, found, 1.0)

    @cached_property
    def _places(self) -> Array:
        """The places of the coefficients that the equations have."""
        symbols = set().union(*(own.symbols for own in self.dynamics.residuals))
        return np.array([n for n in range(self.dynamics.learned) if n + 1 in symbols], dtype=int)

    def _projected(self, values: Array, linear: Array) -> tuple[Array, Array]:
        """Variable projection, for a batch of values: the mean squares of the residuals, and the
        values with the `linear` ones solved for."""
        base = np.where(linear, 0.0, values)
        free, *moved = (
            (self._residuals(base + step) / self._leading).reshape(len(base), -1)
            for step in (0, *(1e30 * np.eye(len(linear))[linear]))
        )
        if moved:
            columns = np.nan_to_num(np.stack(moved, 2) - free[..., None], posinf=0, neginf=0) / 1e30
            norms = np.linalg.norm(columns, axis=1, keepdims=True) + TINY
            unit = np.nan_to_num(columns / norms)
            normal = unit.swapaxes(1, 2) @ unit + ROUNDING * np.eye(len(moved))
            found = np.linalg.solve(normal, unit.swapaxes(1, 2) @ -free[..., None])[..., 0]
            base[:, linear] = np.clip(found / norms[:, 0], *self.bounds[:, linear])
            free = free + (columns @ base[:, linear, None])[..., 0]
        return np.nan_to_num(np.mean(free**2, axis=1), nan=np.inf), base

    def loss(self, values: Array) -> float:
        return float(self._projected(values[None], np.zeros(len(values), bool))[0][0])

    def _grid(self, place: int) -> Array:
        """The values to scan for one coefficient: all orders of magnitude, and finer grids in case
        it is a level, a time, a phase, an exponent or a frequency."""
        span, (low, high) = np.ptp(self.times), self.bounds[:, place]
        grids = [_SIZES, -_SIZES[::2], np.linspace(-4, 4, 33)]
        for own in (self.times, *self.jets[self.dynamics.jet_orders == 0]):
            grids.append(own.min() + np.ptp(own) * np.linspace(-0.5, 1.5, 41))
        if np.isfinite(high - low):
            grids.append(np.linspace(low, high, 41))
        parts = (part for own in self.dynamics.residuals for part in own.walk())
        if any(own.kind in ("sin", "cos") and {0, place + 1} <= own.symbols for own in parts):
            turns = np.arange(1, min(2 * len(self.times), _MOST_FREQUENCIES)) / (4 * span)
            grids += [2 * np.pi * turns, turns, 1 / turns]
        return np.unique(np.clip(np.concatenate(grids), low, high))

    def _scanned(self, values: Array, place: int, linear: Array) -> list[tuple[float, Array]]:
        """The best minima along one coefficient. Of equal ones, the nearest to 1 comes first."""

        def along(grid: Array) -> tuple[Array, Array]:
            return self._projected(
                np.where(np.arange(len(values)) == place, grid[:, None], values), linear
            )

        losses, found = along(grid := self._grid(place))[0], []
        padded = np.pad(losses, 1, constant_values=np.inf)
        lows = np.flatnonzero((losses <= padded[:-2]) & (losses <= padded[2:]))
        oddness = np.abs(np.log(np.abs(grid[lows]) + TINY)) + 100 * (grid[lows] < 0)
        ranks = np.log(losses[lows] + TINY)
        lows = lows[np.argsort(ranks + 1e-4 * oddness)]
        # A plateau is one minimum.
        kept = np.sort(np.unique(np.log(losses[lows] + TINY).round(2), return_index=True)[1])
        for index in lows[kept[:_MOST_RIVALS]]:
            near, best = grid, index
            for _ in range(_ZOOMS):
                ends = near[[max(best - 1, 0), best, min(best + 1, len(near) - 1)]]
                near = np.interp(np.linspace(0, 2, 9), range(3), ends)
                squares, each = along(near)
                best = int(np.argmin(squares * (1 + SLIGHT * np.abs(np.arange(9) - 4))))
            found.append((float(squares[best]), each[best]))
        return found

    def minima(self, start: Array, is_held: Array) -> list[Array]:
        """Values that minimise the residuals, the best first. Coefficients that enter linearly are
        solved for, and each other one is scanned in turn."""
        places = self._places[~is_held[self._places]]
        linear = np.isin(
            np.arange(len(start)) + 1, linear_symbols(self.dynamics.residuals, places + 1)
        )
        scanned = places[~linear[places]]
        found = [
            (float(loss), own)
            for loss, own in zip(*self._projected(start[None], linear), strict=True)
        ]
        for sweep in range(_SWEEPS if len(scanned) > 1 else len(scanned)):
            found = found[:1]
            for place in scanned:
                best, *others = self._scanned(found[0][1], place, linear)
                found = [best, *found[1:], *others * (sweep > 0 or len(scanned) == 1)]
        found.sort(key=lambda own: round(np.log(own[0] + TINY), 2))
        return [own for loss, own in found[:_MOST_RIVALS] if loss <= _RIVALS * found[0][0]]

    def balanced(self, start: Array, is_held: Array) -> Array:
        """Positive values by dimensional analysis: as nearly as can be, the terms of each sum are
        equally large, and exponents and the arguments of functions are of size 1."""
        places, own = self._places[~is_held[self._places]], self.dynamics
        parts = (part for residual in own.residuals for part in residual.walk())
        sets = [
            terms
            for terms in dict.fromkeys(map(_comparable, parts))
            if any(term.symbols & set(places + 1) for term in terms)
        ]

        def at(logs: Array) -> Array:
            values = start.copy()
            values[places] = np.exp(logs)
            return values

        def misses(logs: Array) -> Array:
            symbols, found = [self.times, *at(logs), *self.jets], [_PULL * logs]
            for terms in sets:
                sizes = np.array([np.mean(np.abs(term.evaluate(symbols))) for term in terms])
                is_seen = (sizes > 1e-290) & np.isfinite(sizes)
                each = np.log(np.where(is_seen, sizes, 1))
                found.append(is_seen * (each - each.sum() / max(is_seen.sum(), 1)))
            return np.concatenate(found)

        if not sets:
            return start
        logs = scipy.optimize.least_squares(
            misses, np.zeros(len(places)), loss="soft_l1", ftol=1e-4
        ).x
        return np.asarray(np.clip(at(logs), *self.bounds))


def _comparable(part: Expression) -> tuple[Expression, ...]:
    """The quantities that an operation makes alike in dimension."""
    if part.kind in ("+", "min", "max", "atan2"):
        return part.arguments
    is_unitless = part.kind in FUNCTIONS and part.kind not in (*ROUGH, "sqrt")
    return (part.arguments[-1], ONE) if is_unitless or part.kind == "^" else ()
