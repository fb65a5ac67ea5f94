"""The Gram matrix of many rows of features and values, by whichever engine is cheapest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.basis.blocks import Basis, basis_size
from epgp.basis.exponentials import are_exponentials
from epgp.compute.atoms import Atoms, taken_apart
from epgp.compute.blas import add_gram, all_cores, product, triangle
from epgp.compute.devices import Device
from epgp.compute.features import EXPONENTIAL_COST, Probe, features, tiles
from epgp.compute.grids import find_grid, grid_products
from epgp.compute.nufft import products_cost, wave_products
from epgp.precision import ROUNDOFF
from epgp.progress import tick

# The relative error of a Gram matrix. Where less is needed, the rows go through QR instead.
GRAM_ROUNDING = ROUNDOFF
# Entries of the rows that join a factorisation at a time. Few rows would repeat its fixed cost.
_ENTRIES = 1 << 23
# The waves of the largest spectrum, with its trends.
_MOST_ATOMS = 4200

# Weighted columns at some points, and the values there.
Chunk = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class Sums:
    """Rows [features, value], of which only the Gram matrix rowsᵀ·rows + gram is kept.

    Sums of different rows add. An entry (j, k) of `gram` has the error √(doubt[j]·doubt[k]).
    """

    rows: Array
    gram: Array | None = None
    doubt: Array | float = 0.0

    def __add__(self, other: Sums) -> Sums:
        rows = np.vstack([self.rows, other.rows])
        gram = other.gram if self.gram is None else self.gram
        if self.gram is not None and other.gram is not None:
            gram = self.gram + other.gram
        rows = triangle(rows) if len(rows) > 2 * rows.shape[1] else rows
        return Sums(rows, gram, self.doubt + other.doubt)

    def scaled(self, factor: float) -> Sums:
        gram = None if self.gram is None else factor**2 * self.gram
        return Sums(factor * self.rows, gram, factor**2 * self.doubt)

    def less(self, rows: Array) -> Sums:
        """The sums without these rows' part of the Gram matrix."""
        gram = product(self.rows.T, self.rows) + (0 if self.gram is None else self.gram)
        doubt = self.doubt + GRAM_ROUNDING * np.diagonal(gram)
        return Sums(rows[:0], gram - product(rows.T, rows), doubt)

    def factor(self) -> Array:
        """A matrix with this Gram matrix, and with at most as many rows as columns. Pivoted
        Cholesky drops the directions of `gram` that lie within its error."""
        rows = self.rows
        if self.gram is not None:
            units = np.sqrt(np.where(np.asarray(self.doubt) > 0, self.doubt, 1.0))
            with all_cores(len(self.gram) ** 3 / 3):
                upper, order, rank, _ = lapack.dpstrf(self.gram / units / units[:, None], tol=4.0)
            rows = np.vstack([rows, np.triu(upper[:rank])[:, np.argsort(order)] * units])
        return triangle(rows) if len(rows) > rows.shape[1] else rows


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Readings whose rows of features are multiplied by the same `weights` at each point."""

    probe: Probe
    weights: Array  # (points,)
    values: Array  # (readings, points), already weighted

    def reading(self, row: int) -> WeightedRows:
        if self.probe.readings == 1:
            return self
        operator = self.probe.operator
        probe = replace(
            self.probe, operator=operator.with_coefficients(operator.coefficients[:, [row]])
        )
        return WeightedRows(probe, self.weights, self.values[row : row + 1])

    def chunks(self, width: int, columns: Callable[[slice], Array]) -> Iterator[Chunk]:
        for tile in tiles(len(self.weights), width, _ENTRIES):
            tick()
            matrix = columns(tile)
            if (self.weights[tile] != 1).any():
                matrix *= self.weights[tile, None]
            yield matrix, self.values[:, tile].T

    def feature_chunks(self, basis: Basis) -> Iterator[Chunk]:
        return self.chunks(basis_size(basis), lambda tile: features(basis, [self.probe.take(tile)]))


def _products(chunks: Iterator[Chunk], width: int) -> tuple[Array, Array]:
    """The columns' products with each other, and with the values."""
    upper, projections = np.zeros((width, width), order="F"), np.zeros(())
    for matrix, values in chunks:
        upper, projections = add_gram(upper, matrix), projections + product(matrix.T, values)
    upper += np.triu(upper, 1).T
    return upper, projections


def _bordered(gram: Array, projection: Array, values: Array) -> Array:
    return np.block([[gram, projection[:, None]], [projection, values @ values]])


def _by_qr(basis: Basis, batch: WeightedRows) -> Sums:
    empty = Sums(np.zeros((0, basis_size(basis) + 1)))
    return sum((Sums(np.hstack(chunk)) for chunk in batch.feature_chunks(basis)), empty)


def _by_features(basis: Basis, batch: WeightedRows) -> Sums:
    products, projections = _products(batch.feature_chunks(basis), basis_size(basis))
    gram = _bordered(products, projections[:, 0], batch.values[0])
    return Sums(gram[:0].copy(), gram, GRAM_ROUNDING * np.diagonal(gram))


def _atom_products(
    engine: str, atoms: Atoms, batch: WeightedRows, accuracy: float, device: Device | None
) -> tuple[Array, Array]:
    points, size = batch.probe.points, 2 * len(atoms)
    if engine == "device" and device is not None:
        return device.products(atoms, points, batch.weights, batch.values)
    if engine == "nufft":
        return wave_products(atoms, points, batch.weights, batch.values, accuracy)
    if engine == "grid" and (found := find_grid(points)):
        ordered = np.empty_like(batch.values)
        ordered[:, found[1]] = batch.values
        gram, projection = grid_products(atoms, found[0], ordered)
        return batch.weights[0] ** 2 * gram, batch.weights[0] * projection
    return _products(batch.chunks(size, lambda tile: atoms.at(points[tile]).view(float)), size)


def cheapest_engine(
    atoms: Atoms, width: int, batch: WeightedRows, accuracy: float, device: Device | None = None
) -> str:
    """The engine for a Gram matrix of `width` features, by estimated BLAS operations."""
    points, readings, count = batch.probe.points, len(batch.values), len(atoms)
    if accuracy < GRAM_ROUNDING or len(points) <= width:
        return "qr"
    if batch.probe.mixing is not None or not 0 < count <= _MOST_ATOMS:
        return "direct"
    if np.ptp(batch.weights) == 0 and find_grid(points):
        return "grid"
    if device is not None:
        return "device"
    costs = {
        "direct": len(points) * readings * (width**2 + EXPONENTIAL_COST * count),
        "atoms": len(points) * (4 * count**2 + EXPONENTIAL_COST * count),
        "nufft": products_cost(atoms, points, readings, accuracy),
    }
    return min(costs, key=lambda engine: costs[engine])


def batch_sums(
    basis: Basis,
    batch: WeightedRows,
    accuracy: float,
    device: Device | None = None,
    engine: str | None = None,
) -> Iterator[Sums]:
    """The sums of each of the batch's readings, to a relative `accuracy` in the Gram matrix."""
    # Without atoms, the choice is between the two engines that read features directly.
    atoms, mixings = taken_apart(basis if are_exponentials(basis) else (), batch.probe.operator)
    engine = engine or cheapest_engine(atoms, basis_size(basis), batch, accuracy, device)
    if engine in ("qr", "direct"):
        method = _by_qr if engine == "qr" else _by_features
        yield from (method(basis, batch.reading(row)) for row in range(len(batch.values)))
        return
    products, projections = _atom_products(engine, atoms, batch, accuracy, device)
    sizes = np.repeat(np.diagonal(products).reshape(-1, 2).sum(axis=1), 2)
    for mixing, projection, values in zip(mixings, projections.T, batch.values, strict=True):
        gram = _bordered(mixing.T @ (mixing.T @ products).T, mixing.T @ projection, values)
        doubt = np.append(mixing.power(2).T @ sizes, gram[-1, -1])
        yield Sums(
            gram[:0].copy(), gram, doubt * (accuracy if engine == "nufft" else GRAM_ROUNDING)
        )
