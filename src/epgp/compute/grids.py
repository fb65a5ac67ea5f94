"""Tensor grids, where every atom is a product of one factor for each axis."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from epgp.arrays import Array
from epgp.compute.atoms import Atoms, real_products
from epgp.compute.blas import product
from epgp.compute.features import tiles
from epgp.settings import TILE_ENTRIES

# So many points show at little cost that most sets are no grid.
_GLANCE = 4096


@dataclass(frozen=True, eq=False)
class Grid:
    """All combinations of the axes' values; the last axis runs fastest."""

    axes: tuple[Array, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_separable(self) -> bool:
        """Whether the factors are much smaller than the grid, and small beside any memory."""
        return 4 * sum(self.shape) < self.size and max(self.shape) <= 4096

    def points(self, span: slice | Array) -> Array:
        flat = np.arange(*span.indices(self.size)) if isinstance(span, slice) else span
        places = np.unravel_index(flat, self.shape)
        return np.stack([axis[own] for axis, own in zip(self.axes, places, strict=True)], axis=1)


def find_grid(points: Array) -> tuple[Grid, Array] | None:
    """The grid that the points fill once each, in any order, and each point's place in it."""
    if prod(len(np.unique(column)) for column in points[:_GLANCE].T) > len(points):
        return None
    grid = Grid(tuple(np.unique(column) for column in points.T))
    if grid.size != len(points) or not grid.is_separable:
        return None
    indices = [np.searchsorted(a, column) for a, column in zip(grid.axes, points.T, strict=True)]
    places = np.ravel_multi_index(indices, grid.shape)
    return (grid, places) if np.bincount(places).max() == 1 else None


class _Factors:
    """The atoms on a grid, as lines along its longest axis times a factor for each line."""

    def __init__(self, atoms: Atoms, grid: Grid) -> None:
        self.each = [atoms.along(i).at(axis[:, None]) for i, axis in enumerate(grid.axes)]
        self.longest = int(np.argmax(grid.shape))
        self.along = self.each[self.longest]
        self._others = [np.ones((1, len(atoms)), dtype=complex), *self.each]
        del self._others[1 + self.longest]
        self.shape = tuple(len(factor) for factor in self._others)
        self.tiles = tiles(prod(self.shape), max(len(atoms), len(self.along)), TILE_ENTRIES)

    def across(self, tile: slice) -> Array:
        places = np.unravel_index(np.arange(tile.start, tile.stop), self.shape)
        return np.asarray(prod(f[own] for f, own in zip(self._others, places, strict=True)))


def grid_field(atoms: Atoms, amplitudes: Array, grid: Grid) -> Array:
    """Re Σ amplitudes (K, q)·atoms, of shape (q, points)."""
    factors = _Factors(atoms, grid)
    along = factors.along.conj().view(float).T
    lines = np.empty((amplitudes.shape[1], prod(factors.shape), len(factors.along)))
    for tile in factors.tiles:
        across = factors.across(tile)
        for row, own in enumerate(amplitudes.T):
            lines[row, tile] = product((across * own).view(float), along)
    shaped = lines.reshape(len(lines), *factors.shape[1:], -1)
    return np.moveaxis(shaped, -1, 1 + factors.longest).reshape(len(lines), -1)


def grid_products(atoms: Atoms, grid: Grid, values: Array) -> tuple[Array, Array]:
    """AᵀA and Aᵀ·valuesᵀ, for the atoms' real columns A and values (q, points) in grid order."""
    factors = _Factors(atoms, grid)
    plain = np.asarray(prod(product(factor.T, factor) for factor in factors.each))
    conjugated = np.asarray(prod(product(factor.T, factor.conj()) for factor in factors.each))
    lines = np.moveaxis(values.reshape(len(values), *grid.shape), 1 + factors.longest, -1)
    lines = lines.reshape(len(values), -1, len(factors.along))
    sums = np.zeros((len(values), len(atoms)), dtype=complex)
    for tile in factors.tiles:
        across = factors.across(tile)
        for row, own in enumerate(lines):
            along = product(own[tile], factors.along.view(float)).view(complex)
            sums[row] += np.einsum("nk,nk->k", across, along)
    return real_products(plain, conjugated), sums.view(float).T
