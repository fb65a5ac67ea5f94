"""Collocation on single pieces, in batches: a path's polynomials, their residuals and errors.

On a piece, an unknown of order q has its q lower derivatives at the start, and a Legendre series
for the highest one (Ascher, Christiansen and Russell's COLSYS). These are the piece's *numbers*.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre

from epgp.arrays import Array
from epgp.basis.piecewise import differentiation
from epgp.equations.expressions import Expression
from epgp.inference.ode.dynamics import Dynamics
from epgp.precision import EPSILON, NEGLIGIBLE, ROUNDING, SLIGHT, TINY, VANISHING

# The Legendre terms of a highest derivative on one piece.
NODES = 10
# A jet's local size counts down to this share of its range.
_FLOOR = SLIGHT


@cache
def _series(orders: tuple[int, ...]) -> Array:
    """(degrees, unknowns, numbers): the Legendre series of each number on a piece of width 1."""
    found = np.zeros((NODES + max(orders), len(orders), sum(orders) + NODES * len(orders)))
    column = 0
    for unknown, order in enumerate(orders):
        lower = [legendre.legint([1.0], n, lbnd=-1, scl=0.5) for n in range(order)]
        for own in (*lower, *legendre.legint(np.eye(NODES), order, lbnd=-1, scl=0.5).T):
            found[: len(own), unknown, column], column = own, column + 1
    return found


@dataclass(frozen=True, eq=False)
class Scheme:
    """Collocation at the points of Radau, which damp stiff transients, or else of Gauss, which
    treat both directions alike."""

    dynamics: Dynamics
    is_radau: bool = True

    @property
    def series(self) -> Array:
        return _series(self.dynamics.orders)

    @cached_property
    def jet_of(self) -> Array:
        """For each number, the jet that it belongs to."""
        counts = np.where(self.dynamics.is_state, 1, NODES)
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def is_state(self) -> Array:
        """For each number, whether it is part of the state."""
        return np.asarray(self.dynamics.is_state[self.jet_of])

    @cached_property
    def powers(self) -> Array:
        """The power of the width, in each number's polynomial."""
        return np.asarray(self.dynamics.jet_orders[self.jet_of])

    @cached_property
    def nodes(self) -> Array:
        polynomial = np.append(np.zeros(NODES - 1), [-1.0 * self.is_radau, 1.0])
        return np.asarray(np.minimum((legendre.legroots(polynomial).real + 1) / 2, 1))

    @cached_property
    def fresh(self) -> Array:
        """Positions between the nodes, and at both ends."""
        ends = np.unique([0, *self.nodes.round(12), 1])
        return np.concatenate([[NEGLIGIBLE], (ends[1:] + ends[:-1]) / 2, [1 - NEGLIGIBLE]])

    def derivative(self, positions: Array, order: int) -> Array:
        """(n, unknowns, numbers), on a piece of width 1."""
        size = len(self.series)
        powers = legendre.legvander(2 * positions - 1, size - 1) @ differentiation(size, order)
        return np.tensordot(powers, self.series, 1)

    def reader(self, positions: Array) -> Array:
        """(n, J, numbers): the jets on a piece of width 1."""
        own = self.dynamics
        each = np.stack([self.derivative(positions, n) for n in range(max(own.orders) + 1)], 1)
        return np.asarray(each[:, own.jet_orders, own.jet_unknowns])

    @cached_property
    def at_nodes(self) -> Array:
        return self.reader(self.nodes)

    @cached_property
    def at_fresh(self) -> Array:
        return self.reader(self.fresh)

    @cached_property
    def at_end(self) -> Array:
        return np.asarray(self.reader(np.ones(1))[0])


@dataclass(frozen=True, eq=False)
class Pieces:
    """K pieces, each from its start over its width, which is negative on the way back.

    `values` are the learned coefficients: numbers, or a column (K, 1) each.
    """

    scheme: Scheme
    starts: Array
    widths: Array
    numbers: Array  # (K, numbers)
    values: Sequence[Array] | Array

    @cached_property
    def _stretches(self) -> Array:
        return np.asarray(self.widths[:, None] ** self.scheme.powers)

    @cached_property
    def _shrinks(self) -> Array:
        return np.asarray(self.widths[:, None] ** -self.scheme.dynamics.jet_orders)

    def jets(self, reader: Array) -> Array:
        """(J, K, n): the jets at the positions of a `Scheme.reader`."""
        found = (self.numbers * self._stretches) @ reader.transpose(1, 2, 0)
        return np.asarray(found * self._shrinks.T[:, :, None])

    def times(self, positions: Array) -> Array:
        """(K, n): the times at some positions in each piece. They keep off the ends, so that a
        switch there is seen from within."""
        sizes = np.abs(self.starts) + np.abs(self.widths)
        blur = 4 * EPSILON * sizes + 2 * self.scheme.dynamics.rounding
        margins = np.minimum(blur / np.abs(self.widths), 0.5)[:, None]
        within = np.minimum(np.maximum(positions, margins), 1 - margins)
        return np.asarray(self.starts[:, None] + self.widths[:, None] * within)

    @cached_property
    def at_nodes(self) -> Array:
        return self.jets(self.scheme.at_nodes)

    @cached_property
    def _node_times(self) -> Array:
        return self.times(self.scheme.nodes)

    def read(self, expression: Expression) -> Array:
        """(K, nodes): the values of an expression in the symbols of the equations."""
        return np.asarray(expression.evaluate([self._node_times, *self.values, *self.at_nodes]))

    @cached_property
    def ends(self) -> Array:
        """(K, J): the jets at the end of each piece."""
        return self.jets(self.scheme.at_end[None])[..., 0].T

    @property
    def end_slopes(self) -> Array:
        """(K, states, numbers): the state at the end, as a linear map."""
        is_state = self.scheme.dynamics.is_state
        factors = self._shrinks[:, is_state, None] * self._stretches[:, None]
        return np.asarray(self.scheme.at_end[is_state] * factors)

    @cached_property
    def residuals(self) -> Array:
        """(K, nodes·equations)."""
        found = self.scheme.dynamics.at(self._node_times, self.values, self.at_nodes)
        return found.transpose(1, 2, 0).reshape(len(self.widths), -1)

    @cached_property
    def _slopes(self) -> Array:
        """(K, nodes, equations, symbols)."""
        found = self.scheme.dynamics.slopes(self._node_times, self.values, self.at_nodes)
        return found.transpose(2, 3, 0, 1)

    @property
    def jet_slopes(self) -> Array:
        """(K, nodes, equations, J)."""
        return self._slopes[..., 1 + len(self.values) :]

    @property
    def jacobian(self) -> Array:
        """(K, nodes·equations, numbers): the Jacobian of the residuals."""
        found = (self.jet_slopes * self._shrinks[:, None, None]) @ self.scheme.at_nodes
        return np.asarray(found.reshape(*self.residuals.shape, -1) * self._stretches[:, None])

    @property
    def value_slopes(self) -> Array:
        """(K, nodes·equations, coefficients)."""
        count = len(self.values)
        return self._slopes[..., 1 : 1 + count].reshape(*self.residuals.shape, count)

    def scales(self, ranges: Array, floor: float = _FLOOR) -> Array:
        """(K, J): each jet's size on each piece, up to its range. That of a highest derivative is
        what would change the state by its own size within the piece."""
        found = np.minimum(np.maximum(np.abs(self.at_nodes).max(axis=2).T, floor * ranges), ranges)
        rates = np.flatnonzero(self.scheme.dynamics.is_rate)
        found[:, rates] = found[:, rates - 1] / np.abs(self.widths)[:, None]
        return np.asarray(found)

    def fresh_residuals(self, scales: Array, roundings: float = 50.0) -> Array:
        """(equations, K, n): the residuals at fresh points, over what a change of each jet by its
        scale (K, J) would cause. So many `roundings` of the terms are subtracted first."""
        scheme, first = self.scheme, 1 + len(self.values)
        times, jets = self.times(scheme.fresh), self.jets(scheme.at_fresh)
        residuals = np.abs(scheme.dynamics.at(times, self.values, jets))
        slopes = np.abs(scheme.dynamics.slopes(times, self.values, jets))
        sizes = np.abs(jets).max(axis=2, keepdims=True)
        rounding = (slopes[:, first:] * sizes).sum(axis=1) + slopes[:, 0] * np.abs(times)
        terms = (slopes[:, first:] * scales.T[:, :, None]).sum(axis=1)
        # Terms may vanish at a point, as a highest derivative's does at a singular end.
        terms = np.maximum(terms, np.minimum(terms[..., 1:-1].mean(axis=2, keepdims=True), 1e300))
        rounding = roundings * EPSILON * rounding.max(axis=2, keepdims=True)
        found = np.maximum(residuals - rounding, 0) / (terms + TINY)
        return np.where(np.isfinite(found), found, np.inf)

    def errors(self, scales: Array) -> Array:
        """(K,): the relative error that each piece adds to the state."""
        return np.asarray(self.fresh_residuals(scales).max(axis=(0, 2)))

    def reversed(self) -> Array:
        """The numbers of the same polynomials, from the other end."""
        is_state, found = self.scheme.is_state, self.numbers.copy()
        found[:, is_state] = self.ends[:, self.scheme.dynamics.is_state]
        found[:, ~is_state] *= np.resize((-1) ** np.arange(NODES), np.count_nonzero(~is_state))
        return found


def jet_ranges(dynamics: Dynamics, low: Array, high: Array, span: float) -> Array:
    """(J,): how much each jet varies between those extremes. A large level hardly counts, a
    constant varies by its own size, and a derivative by enough to matter over the `span`."""
    levels = np.maximum(np.abs(low), np.abs(high))
    found = np.where(high - low > ROUNDING * levels, high - low + 1e-5 * levels, levels)
    is_value = dynamics.jet_orders == 0
    found[is_value & (found < VANISHING)] = (
        found[is_value].max() if found.max() > VANISHING else 1.0
    )
    for jet in np.flatnonzero(~is_value):
        found[jet] = max(found[jet], found[jet - 1] / span)
    return np.asarray(found + VANISHING)


def least_width(times: Array | float, span: float) -> Array:
    return np.asarray(np.maximum(100 * EPSILON * np.abs(times), 1e-20 * span))
