"""Means and deviations at any number of points, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from epgp.api.process import Process, named_operator
from epgp.arrays import Array
from epgp.basis.exponentials import Basis, basis_size
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.devices import Device
from epgp.compute.evaluation import evaluate, evaluate_on_grid
from epgp.compute.features import Probe, tiles
from epgp.compute.grids import Grid
from epgp.compute.interpolation import interpolated
from epgp.extras import require
from epgp.inference.closing.shortfall import Shortfall
from epgp.inference.coefficients.estimates import Coefficients
from epgp.inference.fields import FeatureField
from epgp.inference.fitted import Fitted

# Numbers in a grid above which it comes back lazily, and points in one of its chunks.
LAZY_NUMBERS = 5e7
_LAZY_CHUNK = 1 << 20
_CHUNK_POINTS = 1 << 17

# Scaled points (n, d), or a grid of them.
Places = Array | Grid


def _count(places: Places) -> int:
    return places.size if isinstance(places, Grid) else len(places)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Some quantities of a posterior. Results have the shape (quantities, points).

    Where the law is only nearly true, the deviation is the distance from the `relaxed` posterior.
    """

    process: Process
    coefficients: Coefficients | None
    shortfall: Shortfall | None
    names: list[str]
    device: Device | None
    relaxed: Predictor | None = None

    @staticmethod
    def of(fitted: Fitted, names: list[str], device: Device | None) -> Predictor:
        relaxed = Predictor.of(fitted.relaxed, names, device) if fitted.relaxed else None
        doubts = fitted.coefficients, fitted.shortfall
        return Predictor(Process.of(fitted), *doubts, names, device, relaxed)

    def _in_chunks(
        self, read: Callable[[Probe], Array], places: Places, operator: PolynomialMatrix
    ) -> Array:
        values = np.empty((operator.rows, _count(places)))
        for tile in tiles(_count(places), 1, _CHUNK_POINTS):
            points = places.points(tile) if isinstance(places, Grid) else places[tile]
            values[:, tile] = read(Probe(points, operator)).reshape(operator.rows, -1)
        return values.ravel()

    def _sum(
        self, basis: Basis, weights: Array, places: Places, operator: PolynomialMatrix
    ) -> Array:
        if not isinstance(places, Grid):
            return evaluate(basis, weights, Probe(places, operator), self.device)
        if places.is_separable:
            return evaluate_on_grid(basis, weights, places, operator)
        return self._in_chunks(lambda p: evaluate(basis, weights, p, self.device), places, operator)

    def mean(self, places: Places) -> Array:
        process, field, particular = self.process, self.process.field, self.process.particular
        operator, ones = process.operator(self.names), np.ones(basis_size(particular))
        if isinstance(field, FeatureField):
            basis, weights = (*field.basis, *particular), np.append(field.weights, ones)
            values = self._sum(basis, weights, places, operator)
        else:
            values = self._in_chunks(field.mean, places, operator)
            values += self._sum(particular, ones, places, operator)
        return process.joined(values, len(self.names))

    def _variance(self, probe: Probe) -> Array:
        field = self.process.spread
        if self.device is not None and isinstance(field, FeatureField):
            return field.variance_on(self.device, probe)
        return field.variance(probe)

    def deviation(self, places: Places) -> Array:
        if self.relaxed:
            apart = np.abs(self.relaxed.mean(places) - self.mean(places))
            return np.asarray(np.hypot(self.relaxed.deviation(places), apart))
        operator = self.process.operator(self.names)

        def read(where: Places) -> Array:
            return self._in_chunks(self._variance, where, operator).reshape(operator.rows, -1)

        variance = (
            interpolated(read, places) if isinstance(places, Grid) else read(places)
        ).ravel()
        if self.shortfall and self.shortfall.misses:
            variance += self._in_chunks(self.shortfall.variance, places, operator)
        # How far the mean moves as the coefficients move by their own deviations.
        for pair in self.coefficients.alternatives if self.coefficients else ():
            ahead, behind = (
                self._sum(o.basis, o.weights, places, named_operator(o.system, self.names))
                for o in pair
            )
            variance += ((ahead - behind) / 2) ** 2
        shape = (self.process.system.copies, len(self.names), _count(places))
        return np.asarray(np.sqrt(variance.reshape(shape).sum(axis=0)))


def _block(read: list[Callable[[Grid], Array]], *axes: Array) -> Array:
    grid = Grid(axes)
    return read[0](grid).reshape(-1, *grid.shape)


def lazily(read: Callable[[Grid], Array], grid: Grid, quantities: int, dtype: type) -> Any:
    """A Dask array (quantities, *grid.shape) whose chunks are read as smaller grids."""
    dask, arrays = (require(name, "dask", "A lazy grid") for name in ("dask", "dask.array"))
    steps = list(grid.shape)
    # Chunks grow with the grid, so that the graph stays small.
    while np.prod(steps, dtype=float) > max(_LAZY_CHUNK, min(grid.size / 4096, 16 * _LAZY_CHUNK)):
        longest = int(np.argmax(steps))
        steps[longest] = (steps[longest] + 1) // 2
    # One node of the graph, so that the model is sent once and not with every task.
    shared, places = dask.delayed([read], traverse=False), range(1, len(steps) + 1)
    axes = zip(grid.axes, steps, places, strict=True)
    return arrays.blockwise(
        _block,
        (0, *places),
        shared,
        None,
        *(item for axis, step, place in axes for item in (arrays.from_array(axis, step), (place,))),
        new_axes={0: quantities},
        meta=np.empty((0,) * (len(steps) + 1), dtype),
    )
