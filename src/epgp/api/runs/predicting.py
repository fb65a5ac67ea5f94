"""Means and deviations of many runs at once. A place is a point, and then the number of its run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from epgp.api.predicting import Places, Predictor
from epgp.api.quantities import Reader
from epgp.arrays import Array
from epgp.basis.blocks import basis_size
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.blas import product
from epgp.compute.features import Probe, features
from epgp.compute.hashing import row_keys
from epgp.inference.runs.conditioning import Conditioning, Pooled
from epgp.problem.batches import members
from epgp.settings import BLOCK_ENTRIES

# All runs are evaluated at all points if that is at most this many times the pairs asked for.
_DENSE = 8


def _distinct(points: Array) -> tuple[Array, Array]:
    """The distinct points, and the place of each among them."""
    numbers, keys = pd.factorize(row_keys(points))
    distinct = np.empty((len(keys), points.shape[1]))
    distinct[numbers] = points
    return distinct, numbers


def _tiled(numbers: Array, most: int) -> Iterator[tuple[Array, Array, Array]]:
    """Tiles of at `most` so many distinct numbers. Each gives the indices of its entries in
    `numbers`, its distinct numbers, and each entry's index among those."""
    codes, distinct = pd.factorize(numbers)
    most = max(most, 1)
    for own in members(codes // most) if len(distinct) > most else [np.arange(len(codes))]:
        first = codes[own[0]] // most * most
        yield own, distinct[first : first + most], codes[own] - first


@dataclass(frozen=True, eq=False)
class RunsPredictor(Predictor):
    pooled: Pooled

    def _batches(self, places: Places) -> Iterator[tuple[int, Array, Array]]:
        """Each batch's number, the places of its runs, and their columns."""
        assert isinstance(places, np.ndarray)
        numbers, columns = self.pooled.places[:, places[:, -1].astype(int)]
        for own in members(numbers) if len(places) else ():
            yield int(numbers[own[0]]), own, columns[own]

    def _features(
        self, prior: Conditioning, points: Array, numbers: Array, operator: PolynomialMatrix
    ) -> Iterator[tuple[Array, Array, Array]]:
        """The features of the `points` that `numbers` index, a tile at a time: the tile's indices
        in `numbers`, its features (rows, points, features), and each entry's point among those."""
        basis = prior.prior.basis
        for own, used, at in _tiled(numbers, BLOCK_ENTRIES // (operator.rows * basis_size(basis))):
            design = features(basis, [Probe(points[used], operator)])
            yield own, design.reshape(operator.rows, len(used), -1), at

    def _means(self, prior: Conditioning, places: Places, share: Array) -> Array:
        """The runs' means, with each weight multiplied by its `share`. The known part of the field
        is added only if `share` selects the exact solutions."""
        assert isinstance(places, np.ndarray)
        points, numbers = _distinct(places[:, :-1])
        known, operator = prior.statement.particular, prior.statement.system.scaled(self.rows)
        ones = np.full(basis_size(known), float((share == self.pooled.exact[: len(share)]).all()))
        found = self._sum(known, ones, points, operator)[:, numbers]
        for batch, chosen, columns in self._batches(places):
            for some, used, column in _tiled(columns, BLOCK_ENTRIES // len(share)):
                weights = self.pooled.weights(prior, batch, used) * share[:, None]
                for own, design, at in self._features(
                    prior, points, numbers[chosen[some]], operator
                ):
                    pairs, runs = chosen[some[own]], column[own]
                    if design.shape[1] * len(used) <= _DENSE * len(own):
                        every = product(design.reshape(-1, len(share)), weights)
                        found[:, pairs] += every.reshape(*design.shape[:2], -1)[:, at, runs]
                        continue
                    for run in members(runs):
                        found[:, pairs[run]] += design[:, at[run]] @ weights[:, runs[run[0]]]
        return found

    @property
    def _exact(self) -> Array:
        return self.pooled.exact[: len(self.pooled.mean.prior.scales)]

    def parts(self, places: Places) -> Array:
        return self._means(self.pooled.mean, places, self._exact)

    def _variances(self, places: Places, operator: PolynomialMatrix) -> Array:
        assert isinstance(places, np.ndarray)
        (points, numbers), prior = _distinct(places[:, :-1]), self.pooled.spread
        found = np.zeros((operator.rows, len(places)))
        for batch, chosen, columns in self._batches(places):
            solver = self.pooled.solver(prior, batch)
            field = prior.field(solver.design.level[0])
            for own, design, at in self._features(prior, points, numbers[chosen], operator):
                white = field.standardised(design.reshape(-1, design.shape[2]))
                white = white.reshape(*design.shape[:2], -1)
                found[:, chosen[own]] = solver.variances(white, columns[own], at)
        return found

    def _shifts(self, places: Places) -> Iterator[Array]:
        """The mean's shifts by one deviation of the coefficients and of the common gain, and any
        misfit of the law that the mean leaves out."""
        for pair in self.pooled.sides:
            ahead, behind = (self._means(own, places, self._exact) for own in pair)
            yield (ahead - behind) / 2
        if not self._exact.all():
            yield self._means(self.pooled.mean, places, ~self._exact)
        if self.pooled.gain_doubt:
            yield self.pooled.gain_doubt * self.parts(places)

    def _shifted_values(self) -> Iterator[tuple[Array, Array]]:
        for ahead, behind in self.pooled.sides:
            yield ahead.statement.system.values, behind.statement.system.values

    def _missed(self, places: Places) -> Array | float:
        assert isinstance(places, np.ndarray)
        points, numbers = _distinct(places[:, :-1])
        return np.asarray(super()._missed(points))[:, numbers]

    def _unresolved(self, places: Places, variance: Array) -> Array | float:
        assert isinstance(places, np.ndarray)
        sizes = self.pooled.levels[places[:, -1].astype(int)].max(axis=1)
        return np.asarray(sizes * super()._unresolved(places[:, :-1], variance))


@dataclass(frozen=True, eq=False)
class JoinedReader:
    """For each cohort: its reader, which of the `count` rows are its own, and their places."""

    parts: Sequence[tuple[Reader, Array, Array]]
    count: int
    are_complex: list[bool]

    def _joined(self, read: Callable[[Reader, Array], Array], kind: type) -> Array:
        found: Array = np.zeros((len(self.are_complex), self.count), dtype=kind)
        for reader, rows, places in self.parts:
            found[:, rows] = read(reader, places)
        return found

    def mean(self, _: object = None) -> Array:
        return self._joined(Reader.mean, complex if any(self.are_complex) else float)

    def deviation(self, _: object = None) -> Array:
        return self._joined(Reader.deviation, float)

    def reading_deviation(self, _: object = None) -> Array:
        return self._joined(Reader.reading_deviation, float)
