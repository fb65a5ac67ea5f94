"""A path: piecewise polynomials on a mesh, with values for the learned coefficients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from epgp.arrays import Array
from epgp.basis.piecewise import located
from epgp.inference.ode.pieces import NODES, Pieces, Scheme, jet_ranges, least_width
from epgp.precision import HALF_DIGITS

_POINTS, _WEIGHTS = legendre.leggauss(NODES)
# From values at Gauss's points to a Legendre series.
_PROJECTION = _WEIGHTS[:, None] * legendre.legvander(_POINTS, NODES - 1) * (np.arange(NODES) + 0.5)
# A piece is split into at most so many at once, since a large error is a rough estimate.
_MOST_PARTS = 6
# As shares of its largest value: where the base of a root is zero, and where it is negative.
_SPENT, _NEGATIVE = HALF_DIGITS, 1e-5

# The derivative of some order of all unknowns at some times: (n, unknowns).
Curve = Callable[[Array, int], Array]


@dataclass(frozen=True, eq=False)
class Path:
    """A piecewise polynomial for each unknown, with values of the coefficients. It need not solve
    the equations, nor be continuous. `span` is the longest time scale."""

    scheme: Scheme
    edges: Array
    numbers: Array  # (pieces, numbers)
    values: Array
    span: float

    @staticmethod
    def along(scheme: Scheme, curve: Curve, edges: Array, values: Array, span: float) -> Path:
        dynamics, starts, widths = scheme.dynamics, edges[:-1], np.diff(edges)
        inner = starts[:, None] + widths[:, None] * (_POINTS + 1) / 2
        times, columns = np.column_stack([starts, inner]), []
        each = [curve(times.ravel(), order) for order in range(max(dynamics.orders) + 1)]
        for jet, is_state in enumerate(dynamics.is_state):
            own = each[dynamics.jet_orders[jet]][:, dynamics.jet_unknowns[jet]].reshape(times.shape)
            columns.append(own[:, :1] if is_state else own[:, 1:] @ _PROJECTION)
        return Path(scheme, edges, np.hstack(columns), values, span)

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces(self.scheme, self.edges[:-1], np.diff(self.edges), self.numbers, self.values)

    @cached_property
    def ranges(self) -> Array:
        jets = self.pieces.at_nodes
        return jet_ranges(self.scheme.dynamics, jets.min((1, 2)), jets.max((1, 2)), self.span)

    @cached_property
    def sizes(self) -> Array:
        """(pieces, J): the change of each jet that would alter the path by its range."""
        return self.pieces.scales(self.ranges, floor=1.0)

    @cached_property
    def errors(self) -> Array:
        """The relative error of each piece. It is zero where the base of a root has fallen to zero,
        since no mesh can resolve the root of a rounding error."""
        found = self.pieces.errors(self.pieces.scales(self.ranges))
        for base in map(self.pieces.read, self.scheme.dynamics.bases):
            found[(base.min() <= 0) & (np.abs(base).max(axis=1) < _SPENT * base.max())] = 0
        return found

    @property
    def is_imaginary(self) -> Array:
        """For each piece: whether the base of a root is clearly negative on it."""
        bases = map(self.pieces.read, self.scheme.dynamics.bases)
        each = [base.min(axis=1) < -_NEGATIVE * base.max() for base in bases]
        return np.asarray(np.any([np.zeros(len(self.numbers), bool), *each], axis=0))

    @property
    def gaps(self) -> Array:
        """(pieces − 1, states): by how much each piece ends above the start of the next."""
        ends = self.pieces.ends[:-1, self.scheme.dynamics.is_state]
        return np.asarray(ends - self.numbers[1:, self.scheme.is_state])

    def closed(self) -> Path:
        """The path without gaps, by the least change of the highest derivatives."""
        is_state, numbers = self.scheme.is_state, self.numbers.copy()
        slopes = self.pieces.end_slopes[:-1, :, ~is_state]
        norms = np.linalg.norm(slopes, axis=2, keepdims=True)
        changes = np.linalg.pinv(slopes / norms) @ (self.gaps[..., None] / norms)
        numbers[:-1, ~is_state] -= changes[..., 0]
        return replace(self, numbers=numbers)

    def reader(self, times: Array, order: int) -> tuple[Array, Array]:
        """The piece of each time, and the map (n, unknowns, numbers) to a derivative there."""
        pieces, positions = located(self.edges, times)
        factors = self.pieces.widths[pieces, None, None] ** (self.scheme.powers - order)
        return pieces, self.scheme.derivative(positions, order) * factors

    def __call__(self, times: Array, order: int = 0) -> Array:
        pieces, reader = self.reader(times, order)
        return np.asarray((reader @ self.numbers[pieces, :, None])[..., 0])

    def on(self, edges: Array) -> Path:
        return Path.along(self.scheme, self, edges, self.values, self.span)

    def split(self, parts: Array | int) -> Path:
        """The path with each piece in so many equal parts, if they would not be too narrow."""
        widths = self.pieces.widths
        most = widths // least_width(np.abs(self.edges[:-1]) + widths, self.span)
        counts = np.maximum(np.minimum(parts, most), 1).astype(int)
        marks = np.cumsum([0, *counts])
        if marks[-1] == len(widths):
            return self
        return self.on(np.interp(np.arange(marks[-1] + 1), marks, self.edges))

    def refined(self, tolerance: float) -> Path:
        """The path on a mesh that should meet the tolerance; itself if it does, or can get no
        finer."""
        parts = np.minimum(np.ceil(1.15 * (self.errors / tolerance) ** (1 / NODES)), _MOST_PARTS)
        return self.split(np.where(self.errors > tolerance, parts, 1))

    def series(self, numbers: Array) -> Array:
        """(pieces, degrees, unknowns, r): the Legendre series of r sets of numbers (pieces,
        numbers, r) on this mesh."""
        stretched = numbers * (self.pieces.widths[:, None] ** self.scheme.powers)[..., None]
        return np.asarray(self.scheme.series @ stretched[:, None])
