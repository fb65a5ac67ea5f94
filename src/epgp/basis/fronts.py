"""Signals that travel along a line without changing their shape."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.special import factorial

from epgp.arrays import Array
from epgp.basis.decays import Decays
from epgp.basis.networks import SAME_TIME, Network, Overrun
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.signals import Signal
from epgp.precision import NEGLIGIBLE, ROUNDOFF, TINY

# A signal's relative error, and the factor by which a derivative may raise it (Markov's
# inequality).
_ERROR, _MARKOV = 5e-14, 300.0


def on_wave(operator: PolynomialMatrix, axis: int, decay: float, slowness: float) -> Array:
    """The operator's action on exp(decay·x)·g(t − slowness·x), as a polynomial in the derivative of
    g: (order, rows, columns)."""
    found = np.zeros((operator.exponents.sum(axis=1).max() + 1, operator.rows, operator.columns))
    for orders, matrix in zip(operator.exponents.tolist(), operator.coefficients, strict=True):
        factors = np.ones(1)
        for _ in range(orders[axis]):
            factors = np.convolve(factors, [decay, -slowness])
        found[orders[1 - axis] : sum(orders) + 1] += factors[:, None, None] * matrix.real
    return found


def convolved(left: Array, right: Array) -> Array:
    """The product of two matrices of polynomials, each (order, rows, columns)."""
    found = np.zeros((len(left) + len(right) - 1, left.shape[1], right.shape[2]))
    for order, own in enumerate(left):
        found[order : order + len(right)] += own @ right
    return found


@dataclass(frozen=True, eq=False, kw_only=True)
class Fronts(Decays):
    """The functions Σ exp(z·d)·B(∂_t) g(t − slowness·d), where d is x less the anchor.

    There is one node. Each image has its own signal g, of these `numbers` in the `network`, and the
    `exponents` are the orders 0, 1, … in time. They hold from the scaled time `begin` on. A point
    on a front has the value that follows it.
    """

    network: Network
    numbers: Array  # (G,)
    slownesses: Array  # (G,)
    begin: float

    def _phases(self, points: Array) -> Array:
        depths = np.maximum((points[:, self.axis, None] - self.anchors) * self.sides, 0)
        return np.asarray(points[:, 1 - self.axis, None] - depths * np.abs(self.slownesses))

    def covers(self, points: Array) -> bool:
        if not len(points):
            return True
        times, network = points[:, 1 - self.axis], self.network
        if not (self.begin - NEGLIGIBLE <= times.min() <= times.max() <= network.end):
            return False
        firsts = np.array([network.signals[number].edges[0] for number in self.numbers])
        earliest = self._phases(points) + (times.min() - times)[:, None]
        try:
            network.signal(0, times.max(), times.max())
        except Overrun:
            return False
        return bool((earliest >= firsts - NEGLIGIBLE).all()) and super().covers(points)

    def apply(self, operator: PolynomialMatrix) -> Self:
        waves = zip(self.frequencies[0, :, self.axis].real, self.slownesses, strict=True)
        each = (on_wave(operator, self.axis, *own) for own in waves)
        terms = np.array(list(map(convolved, each, self.coefficients[0].real)))
        exponents = np.outer(np.arange(terms.shape[1]), np.arange(2) != self.axis)
        return replace(self, coefficients=terms[None], exponents=exponents)

    def _values(self, signal: Signal, pieces: Array, since: Array, order: int) -> Array:
        return signal.at(pieces, since, order)

    def at(self, points: Array) -> Array:
        """The values (n, rows, functions) at some points."""
        found = np.zeros((len(points), *self.coefficients.shape[3:]))
        sizes, phases = self.terms(points)[:, 0, :, 0].real, self._phases(points)
        leads = 2 * SAME_TIME * np.maximum(1, points[:, 1 - self.axis])
        for image, number in enumerate(self.numbers if len(points) else ()):
            own = phases[:, image]
            signal = self.network.signal(number, own.min(), (own + 2 * leads).max())
            pieces = signal.edges[1:-1].searchsorted(own + leads)
            since = np.maximum(own - signal.edges[pieces], 0)
            for order, matrix in enumerate(self.coefficients[0, image].real):
                if matrix.any():
                    values = sizes[:, image] * self._values(signal, pieces, since, order)
                    found += values[:, None, None] * matrix
        return found

    def errors(self) -> Fronts:
        return _Errors(**{own.name: getattr(self, own.name) for own in fields(self)})


class _Errors(Fronts):
    """Bounds on the errors of fronts: of their polynomials, and of the times of their edges."""

    def apply(self, operator: PolynomialMatrix) -> Self:
        found = super().apply(operator)
        return replace(found, coefficients=np.abs(found.coefficients))

    def _values(self, signal: Signal, pieces: Array, since: Array, order: int) -> Array:
        """A bound on the error of a derivative. By Markov's inequality, each derivative multiplies
        the error of a piece by up to `_MARKOV` times the rate at which the piece changes."""
        terms, powers = np.abs(signal.coefficients[pieces]), np.arange(signal.coefficients.shape[1])
        size = np.maximum(terms.max(axis=1), self.network.size) + TINY
        rates = (terms[:, 1:] * factorial(powers[1:]) / size[:, None]) ** (1 / powers[1:])
        rates = rates.max(axis=1, initial=0) / signal.widths[pieces]
        return np.asarray(size * (_MARKOV * rates) ** order * (_ERROR + ROUNDOFF * rates))
