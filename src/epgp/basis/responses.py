"""The response of a system to a signal in time, as a sum over steady solutions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.poles import Poles, polynomial_product
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.signals import ON_EDGE, Filters
from epgp.precision import DECAYED, NEGLIGIBLE, VANISHING
from epgp.settings import TILE_ENTRIES

# The complex functions (points, rows, nodes) of a block that has one at each node.
BlockReader = Callable[[Block, Array], Array]
# Up to this many times as many pairs of a time and a place as points, all pairs are worked out.
_SPARSE_GRID = 8
# An `instant` as short as this is skipped: only singular terms change within it.
BRIEF = 2e-14
# With more than `_SCATTERED` terms over all places, the nodes that have decayed by `_DEAD` e-folds
# are skipped, in multiples of `_NODE_STEP`.
_SCATTERED, _DEAD, _NODE_STEP = 300, DECAYED, 6


@dataclass(frozen=True, eq=False, kw_only=True)
class Response(Block):
    """B(∂)u, for the inverse Laplace transform u of H·f. The y_k are the `filters` of the signal f.

    The `steady` block has a node for H at each of their rates s_k, and a last one for its limit
    H_∞. It does not vary in time. If H is rational, H_k are its residues, the `instant` is 0, and

        u = Re Σ weights[k]·H_k·y_k + H_∞·f.

    Else the rates lie on a contour, and u = Re Σ weights[k]·H_k·(y_k′/s_k + f′/(s_k + c)²). The
    last term has the integral zero, and makes the sum converge for any derivative on a wall. Within
    an `instant` of an edge of the signal, H_∞ takes the part of f that the rates do not resolve.

    There is one node, whose images are the unknowns of u. The `exponents` are the orders of the
    derivatives in B. With a `clock` of −1 the filters run backwards, as growing modes need.
    """

    steady: Block
    filters: Filters
    weights: Array
    time: int
    instant: float = 0.0
    clock: Literal[1, -1] = 1
    misses: Array | None = None  # of each H_k on the walls, where it only nearly meets them

    @staticmethod
    def of(
        steady: Block, filters: Filters, weights: Array, time: int, instant: float = 0.0
    ) -> Response:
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
            instant=instant,
        )

    def covers(self, points: Array) -> bool:
        low, high = self.filters.signal.edges[[0, -1]]
        times = self.clock * points[:, self.time]
        is_within = ((times > low - NEGLIGIBLE) & (times < high + NEGLIGIBLE)).all()
        return bool(is_within) and self.steady.covers(points)

    def apply(self, operator: PolynomialMatrix) -> Response:
        given = operator.exponents, operator.coefficients
        exponents, terms = polynomial_product(given, (self.exponents, self.coefficients))
        return replace(self, exponents=exponents, coefficients=terms)

    def _in_space(self, order: int) -> PolynomialMatrix:
        """The operator in space that multiplies the derivative in time of this order. It has a row
        for each row and function of B."""
        own = self.exponents[:, self.time] == order
        terms = np.moveaxis(self.coefficients[0, :, own].real, 1, -1) * self.clock**order
        exponents = self.exponents[own] * (np.arange(self.exponents.shape[1]) != self.time)
        return PolynomialMatrix(exponents, terms.reshape(len(terms), -1, terms.shape[-1]))

    def located(self, times: Array) -> tuple[Array, Array]:
        """The piece of each time and the time since its start, as in `Signal.located`. Where the
        `instant` is longer than `BRIEF`, the signal's first edge counts as before the signal."""
        pieces, since = self.filters.signal.located(times)
        if self.instant <= BRIEF:
            return pieces, np.where(since < 0, since, np.maximum(since, self.instant))
        return pieces, np.where((pieces == 0) & (since < ON_EDGE), -1, since)

    def _live(self, since: Array) -> Array:
        """How many of the slowest nodes matter at each time. If the signal is piecewise constant,
        the faster ones die out between its steps."""
        rates = self.filters.rates
        if not self.instant or self.filters.signal.coefficients.shape[1] > 1:
            return np.full(len(since), len(rates))
        limits = _DEAD / np.where(since > self.instant, since, VANISHING)
        counts = np.searchsorted(np.maximum.accumulate(-rates.real), limits)
        return np.where(
            since < 0, 0, np.minimum((counts // _NODE_STEP + 1) * _NODE_STEP, len(rates))
        )

    def _cut(self, count: int) -> Response:
        """The response with only its first `count` nodes, and the limit."""
        filters = Filters(self.filters.signal, self.filters.rates[:count])
        steady = self.steady.take(np.append(np.arange(count), -1))
        if isinstance(steady, Poles) and count < len(self.weights):
            # The limit acts only within an instant of an edge, and slow rates have few poles.
            steady.coefficients[-1] = 0
            steady = steady.trimmed()
        return replace(self, steady=steady, filters=filters, weights=self.weights[:count])

    def at(self, points: Array, read: BlockReader) -> Array:
        """The values (n, rows, functions). Sensors share their times and their places, so each
        factor of the sum is evaluated only at the distinct ones."""
        shape = len(points), *self.coefficients.shape[3:]
        found = np.zeros((len(points), shape[1] * shape[2]))
        places, at_place = distinct_places(points, self.time)
        times, at_time = self.clock * points[:, self.time], np.arange(len(points))
        if len(places) > 1:
            times, at_time = np.unique(times, return_inverse=True)
        if len(places) > (most := max(TILE_ENTRIES // (self.steady.nodes * found.shape[1]), 1)):
            for first in range(0, len(places), most):
                own = (at_place >= first) & (at_place < first + most)
                found[own] = self.at(points[own], read).reshape(-1, found.shape[1])
            return found.reshape(shape)
        pieces, since = self.located(times)
        live = np.full(len(places), len(self.weights))
        if len(places) * self.steady.frequencies.shape[1] > _SCATTERED:
            live[:] = 0
            np.maximum.at(live, at_place, self._live(since)[at_time])
        if live.min(initial=len(self.weights)) < len(self.weights):
            for count in np.unique(live[live > 0]):
                own = live[at_place] == count
                found[own] = self._cut(count).at(points[own], read).reshape(-1, found.shape[1])
            return found.reshape(shape)
        is_used = self.coefficients.any(axis=(0, 1, 3, 4))
        for order in set(self.exponents[is_used, self.time].tolist()):
            steady = read(self.steady.apply(self._in_space(order)), places)
            found += self._sum(steady, (pieces, since), order, at_place, at_time)
        return found.reshape(shape)

    def _sum(
        self, steady: Array, located: tuple[Array, Array], order: int, places: Array, times: Array
    ) -> Array:
        """(n, rows): a derivative in time, for n pairs of a place and a `located` time."""
        (pieces, since), filters, rates = located, self.filters, self.filters.rates
        factors, is_contour = steady[..., :-1] * self.weights, self.instant > 0
        found, rest = np.zeros((len(places), steady.shape[1])), filters.signal.at(*located, order)
        is_early = since < (self.instant if is_contour else np.inf)
        if is_contour:
            slopes, sizes = filters.signal.at(*located, order + 1), np.abs(rates)
            tail = (rates + np.sqrt(sizes.min() * sizes.max())) ** -2
            found += (factors @ tail).real[places] * slopes[times, None]
            factors, rest = factors / rates, rest - (self.weights @ tail).real * slopes
        for chunk in filters.chunks:
            step = TILE_ENTRIES // len(rates[chunk])
            for first in range(0, len(pieces), step):
                part = slice(first, first + step)
                courses = filters.at(pieces[part], since[part], order + is_contour, chunk)
                own = (
                    (times >= first) & (times < first + step) if len(pieces) > step else slice(None)
                )
                found[own] += _products(
                    factors[..., chunk], courses, places[own], times[own] - first
                )
                if is_contour and is_early[part].any():
                    rest[part] -= ((self.weights / rates)[chunk] @ courses).real
        return np.asarray(found + steady[..., -1].real[places] * (rest * is_early)[times, None])


def distinct_places(points: Array, time: int) -> tuple[Array, Array]:
    """The distinct places in space, with their time set to zero, and each point's index there."""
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
    step = max(TILE_ENTRIES // factors[0].size, 1)
    parts = (slice(first, first + step) for first in range(0, len(places), step))
    each = (np.einsum("nrk,kn->nr", factors[places[p]], courses[:, times[p]]).real for p in parts)
    return np.concatenate([np.zeros((0, factors.shape[1])), *each])
