"""The response of a system to a signal in time, as a sum over steady solutions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.poles import polynomial_product
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.signals import CHUNK, Filters

# The complex functions (points, rows, nodes) of a block that has one at each node.
BlockReader = Callable[[Block, Array], Array]
# Up to this many times as many pairs of a time and a place as points, all pairs are worked out.
_SPARSE_GRID = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Response(Block):
    """B(∂)u, for u = Re Σ weights[k]·(H_k(x) − H_∞(x))·y_k(t) + H_∞(x)·f(t).

    This is the inverse Laplace transform of H·f, and y_k are the `filters` of the signal f. The
    `steady` block has a node for H at each of their rates, and a last one for its limit H_∞. It
    does not vary in time. A wall that each H meets is therefore met at every instant.

    There is one node, whose images are the unknowns of u. The `exponents` are the orders of the
    derivatives in B. With a `clock` of −1 the filters run backwards, as growing modes need.
    """

    steady: Block
    filters: Filters
    weights: Array
    time: int
    clock: int = 1

    @staticmethod
    def of(steady: Block, filters: Filters, weights: Array, time: int, clock: int = 1) -> Response:
        dimension, unknowns = steady.frequencies.shape[-1], steady.coefficients.shape[-2]
        in_space = steady.frequencies * (np.arange(dimension) != time)
        return Response(
            np.zeros((1, unknowns, dimension)),
            np.eye(unknowns)[None, :, None, :, None],
            np.zeros((1, dimension), dtype=int),
            False,
            steady=replace(steady, frequencies=in_space, paired=True),
            filters=filters,
            weights=weights,
            time=time,
            clock=clock,
        )

    def covers(self, points: Array) -> bool:
        low, high = self.filters.signal.edges[[0, -1]]
        times = self.clock * points[:, self.time]
        is_within = ((times > low - 1e-9) & (times < high + 1e-9)).all()
        return bool(is_within) and self.steady.covers(points)

    def apply(self, operator: PolynomialMatrix) -> Response:
        given = operator.exponents, operator.coefficients
        exponents, terms = polynomial_product(given, (self.exponents, self.coefficients))
        return replace(self, exponents=exponents, coefficients=terms)

    def _in_space(self, order: int) -> PolynomialMatrix:
        """The factor of that derivative in time, with a row for each row and function of B."""
        own = self.exponents[:, self.time] == order
        terms = np.moveaxis(self.coefficients[0, :, own].real, 1, -1) * self.clock**order
        exponents = self.exponents[own] * (np.arange(self.exponents.shape[1]) != self.time)
        return PolynomialMatrix(exponents, terms.reshape(len(terms), -1, terms.shape[-1]))

    def at(self, points: Array, read: BlockReader) -> Array:
        """(n, rows, functions). Sensors share their times and their places, so each factor of the
        sum is worked out only at the distinct ones."""
        shape = len(points), *self.coefficients.shape[3:]
        found, signal = np.zeros((len(points), shape[1] * shape[2])), self.filters.signal
        places, at_place = _distinct_places(points, self.time)
        times, at_time = self.clock * points[:, self.time], np.arange(len(points))
        if len(places) > 1:
            times, at_time = np.unique(times, return_inverse=True)
        if len(places) > (most := max(CHUNK // (self.steady.nodes * found.shape[1]), 1)):
            for first in range(0, len(places), most):
                own = (at_place >= first) & (at_place < first + most)
                found[own] = self.at(points[own], read).reshape(-1, found.shape[1])
            return found.reshape(shape)
        pieces, since = signal.located(times)
        is_used = self.coefficients.any(axis=(0, 1, 3, 4))
        for order in set(self.exponents[is_used, self.time].tolist()):
            steady = read(self.steady.apply(self._in_space(order)), places)
            limit = steady[..., -1].real
            found += limit[at_place] * signal.at(pieces, since, order)[at_time, None]
            factors = (steady[..., :-1] - limit[..., None]) * self.weights
            for chunk in self.filters.chunks:
                step = CHUNK // len(self.weights[chunk])
                for first in range(0, len(times), step):
                    part = slice(first, first + step)
                    courses = self.filters.at(pieces[part], since[part], order, chunk)
                    own = (at_time >= first) & (at_time < first + step)
                    pairs = at_place[own], at_time[own] - first
                    found[own] += _products(factors[..., chunk], courses, *pairs)
        return found.reshape(shape)


def _distinct_places(points: Array, time: int) -> tuple[Array, Array]:
    """The distinct points at time zero, and the number of each point among them."""
    keys = np.zeros(len(points), dtype=int)
    for column in np.delete(points, time, axis=1).T:
        numbers = np.unique(column, return_inverse=True)[1]
        is_first = not keys.any()
        keys = numbers if is_first else np.unique(keys * len(keys) + numbers, False, True)[1]
    places = np.zeros((keys.max(initial=-1) + 1, points.shape[1]))
    places[keys] = points
    places[:, time] = 0
    return places, keys


def _products(factors: Array, courses: Array, places: Array, times: Array) -> Array:
    """(n, rows): Re Σ_k factors[place, row, k]·courses[k, time], for n pairs."""
    if len(factors) * courses.shape[1] <= _SPARSE_GRID * len(places):
        every = (factors.reshape(-1, len(courses)) @ courses).real
        return np.asarray(every.reshape(*factors.shape[:2], -1)[places, :, times])
    step = max(CHUNK // factors[0].size, 1)
    parts = (slice(first, first + step) for first in range(0, len(places), step))
    each = (np.einsum("nrk,kn->nr", factors[places[p]], courses[:, times[p]]).real for p in parts)
    return np.concatenate([np.zeros((0, factors.shape[1])), *each])
