"""Means and deviations at any number of points, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy

from epgp.arrays import Array, from_parts
from epgp.basis.blocks import Basis, basis_size
from epgp.basis.exponentials import are_exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.devices import Device
from epgp.compute.evaluation import evaluate, evaluate_on_grid
from epgp.compute.features import Probe, tiles
from epgp.compute.grids import Grid
from epgp.compute.interpolation import interpolated
from epgp.extras import require
from epgp.inference.fitted import Fitted
from epgp.precision import VANISHING
from epgp.settings import TILE_ENTRIES
from epgp.solvers.fields import FeatureField
from epgp.uncertainty.conditions.boundary_layers import layer_variance

# Numbers in a grid above which it comes back lazily, and points in one of its chunks.
LAZY_NUMBERS = 5e7
# Points that are predicted at a time, which bounds the memory and lets the progress show.
_CHUNK_POINTS = 1 << 17

# Scaled points (n, d), or a grid of them.
Places = Array | Grid


def count_of(places: Places) -> int:
    return places.size if isinstance(places, Grid) else len(places)


def points_of(places: Places, tile: slice) -> Array:
    return places.points(tile) if isinstance(places, Grid) else places[tile]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The `rows` of an operator on a posterior. Results have the shape (rows, points).

    Where the law is only nearly true, the variance is that of the relaxed posterior plus the
    squared distance between the two means.
    """

    fitted: Fitted
    rows: sympy.ImmutableMatrix
    device: Device | None

    @cached_property
    def _operator(self) -> PolynomialMatrix:
        """The scaled operator. For a complex field it has the real parts, and then the imaginary
        ones."""
        return self.fitted.system.scaled(self.rows)

    @cached_property
    def _relaxed(self) -> Predictor | None:
        return replace(self, fitted=self.fitted.relaxed) if self.fitted.relaxed else None

    def _in_chunks(
        self, read: Callable[[Probe], Array], places: Places, operator: PolynomialMatrix
    ) -> Array:
        values = np.empty((operator.rows, count_of(places)))
        for tile in tiles(count_of(places), 1, _CHUNK_POINTS):
            probe = Probe(points_of(places, tile), operator)
            values[:, tile] = read(probe).reshape(operator.rows, -1)
        return values

    def _sum(
        self, basis: Basis, weights: Array, places: Places, operator: PolynomialMatrix
    ) -> Array:
        if isinstance(places, Grid) and not (places.is_separable and are_exponentials(basis)):
            return self._in_chunks(
                lambda p: evaluate(basis, weights, p, self.device), places, operator
            )
        if isinstance(places, Grid):
            values = evaluate_on_grid(basis, weights, places, operator)
        else:
            values = evaluate(basis, weights, Probe(places, operator), self.device)
        return values.reshape(operator.rows, count_of(places))

    def parts(self, places: Places) -> Array:
        """The means of the real parts, and then of any imaginary ones."""
        field, particular, operator = self.fitted.field, self.fitted.particular, self._operator
        ones = np.ones(basis_size(particular))
        if isinstance(field, FeatureField):
            basis, weights = (*field.basis, *particular), np.append(field.weights, ones)
            return self._sum(basis, weights, places, operator)
        known = self._sum(particular, ones, places, operator)
        return np.asarray(self._in_chunks(field.mean, places, operator) + known)

    def mean(self, places: Places) -> Array:
        shape = self.fitted.system.copies, self.rows.rows, count_of(places)
        return from_parts(self.parts(places).reshape(shape))

    def _variance(self, probe: Probe) -> Array:
        field = self.fitted.spread
        if (
            self.device is not None
            and isinstance(field, FeatureField)
            and are_exponentials(field.basis)
        ):
            return field.variance_on(self.device, probe)
        return field.variance(probe)

    def _variances(self, places: Places, operator: PolynomialMatrix) -> Array:
        return self._in_chunks(self._variance, places, operator)

    def _shifts(self, places: Places) -> Iterator[Array]:
        """How far the mean moves as the coefficients move by their own deviations."""
        for pair in self.fitted.coefficients.alternatives if self.fitted.coefficients else ():
            ahead, behind = (
                self._sum(o.basis, o.weights, places, o.system.scaled(self.rows)) for o in pair
            )
            yield (ahead - behind) / 2

    def _shifted_values(self) -> Iterator[tuple[Array, Array]]:
        """The coefficients at both ends of each of the first `_shifts`."""
        learned = self.fitted.coefficients
        for ahead, behind in learned.alternatives if learned else ():
            yield ahead.system.values, behind.system.values

    def cross_covariance(self, points: Array) -> Array:
        """(points, parts, coefficients): the covariance of the `parts` with the learned
        coefficients, along their principal axes. The shift to a rival minimum, which starts at the
        estimate, is left out."""
        if self._relaxed:
            return self._relaxed.cross_covariance(points)
        values = self.fitted.system.values
        found = np.zeros((len(points), self._operator.rows, len(values)))
        pairs = zip(self._shifted_values(), self._shifts(points), strict=False)
        for (ahead, behind), shift in pairs:
            if (behind != values).any():
                found += shift.T[..., None] * (ahead - behind) / 2
        return found

    def _missed(self, places: Places) -> Array | float:
        """The variance from missed conditions, and from the numerical error of the known part."""
        found: Array | float = 0.0
        if (shortfall := self.fitted.shortfall) and shortfall.misses:
            found = self._in_chunks(shortfall.variance, places, self._operator)
        found += self._in_chunks(
            partial(layer_variance, self.fitted.particular), places, self._operator
        )
        if errors := [own for block in self.fitted.particular if (own := block.errors())]:
            found += self._sum(errors, np.ones(basis_size(errors)), places, self._operator) ** 2
        return found

    def _unresolved(self, places: Places, variance: Array) -> Array | float:
        """The variance of unresolved detail, which adds to the posterior's own `variance`."""
        if (detail := self.fitted.detail) is None:
            return 0.0
        parts = tiles(count_of(places), 1, _CHUNK_POINTS)
        each = ((Probe(points_of(places, own), self._operator), variance[:, own]) for own in parts)
        return np.hstack([variance[:, :0], *(detail.variance(*own) for own in each)])

    def extra_variances(self, points: Array) -> Array:
        """The variances of the `parts`: what the fit is known to miss, or to leave unresolved."""
        found = np.zeros((self._operator.rows, len(points))) + self._missed(points)
        if self.fitted.detail:
            found += self._unresolved(points, self._variances(points, self._operator))
        return found

    def deviation(self, places: Places) -> Array:
        if self._relaxed:
            apart = np.abs(self._relaxed.mean(places) - self.mean(places))
            return np.asarray(np.hypot(self._relaxed.deviation(places), apart))
        read = partial(self._variances, operator=self._operator)
        variance = interpolated(read, places) if isinstance(places, Grid) else read(places)
        variance += self._unresolved(places, variance)
        variance += self._missed(places) + sum(shift**2 for shift in self._shifts(places))
        shape = (self.fitted.system.copies, self.rows.rows, count_of(places))
        return np.asarray(np.sqrt(variance.reshape(shape).sum(axis=0)))

    def covariance(self, points: Array) -> Array:
        """(points, parts, parts): the covariance of the `parts` at each point, with every
        contribution that `deviation` has."""
        if self._relaxed:
            apart = self._relaxed.parts(points) - self.parts(points)
            return np.asarray(
                self._relaxed.covariance(points) + np.einsum("in,jn->nij", apart, apart)
            )
        operator = self._operator
        variances = self._variances(points, self._operator)
        covariance = np.zeros((len(points), operator.rows, operator.rows))
        every = range(operator.rows)
        covariance[:, every, every] = (
            variances + self._missed(points) + self._unresolved(points, variances)
        ).T
        first, second = np.triu_indices(operator.rows, 1)
        if len(first):
            # cov(a, b) = (var(a + b) − var a − var b)/2, with a and b scaled to like size.
            sizes = np.sqrt(np.median(variances, axis=1)) + VANISHING
            scaled = operator.coefficients / sizes[:, None]
            sums = operator.with_coefficients(scaled[:, first] + scaled[:, second])
            own = variances / sizes[:, None] ** 2
            halves = (self._variances(points, sums) - own[first] - own[second]) / 2
            covariance[:, first, second] = covariance[:, second, first] = (
                halves.T * sizes[first] * sizes[second]
            )
        return np.asarray(
            covariance + sum(np.einsum("in,jn->nij", s, s) for s in self._shifts(points))
        )


def _block(read: list[Callable[[Grid], Array]], *axes: Array) -> Array:
    grid = Grid(axes)
    return read[0](grid).reshape(-1, *grid.shape)


def lazily(read: Callable[[Grid], Array], grid: Grid, quantities: int, dtype: type) -> Any:
    """A Dask array (quantities, *grid.shape) whose chunks are read as smaller grids."""
    dask, arrays = (require(name, "dask", "A lazy grid") for name in ("dask", "dask.array"))
    steps = list(grid.shape)
    # Chunks grow with the grid, so that the graph stays small.
    while np.prod(steps, dtype=float) > max(TILE_ENTRIES, min(grid.size / 4096, 16 * TILE_ENTRIES)):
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
