"""The normal equations of a lattice and its border, solved by preconditioned conjugate gradients.

With the design A, the readings' precisions W and the prior's variances D, the matrix is
H = AᵀWA + D⁻¹. A vector has the lattice's complex weights, and then the border's real ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from epgp.arrays import Array
from epgp.compute.blas import all_cores, cholesky
from epgp.compute.devices import Arrays, Device
from epgp.compute.features import tiles
from epgp.compute.levels import Levels
from epgp.compute.threads import for_each
from epgp.compute.toeplitz import Convolution, Toeplitz
from epgp.progress import tick
from epgp.solvers.lattices.prior import LatticePrior
from epgp.solvers.lattices.sums import Density, LatticeSums

# Cells that are transformed at a time: within a processor's cache, or enough to fill a GPU.
_CACHED_CELLS, _DEVICE_CELLS = 1 << 18, 1 << 25
# Single precision is enough for transforms that are no more accurate than this.
_SINGLE = 1e-7
# The dense block of the preconditioner has so many of the lattice's weights, or as many as cost
# these operations to form.
_COARSE_WEIGHTS, _COARSE_FLOPS = 1000, 4e7
# The gain of so many steps tells how much is left to gain.
_PATIENCE = 8


@dataclass(frozen=True)
class Effort:
    """When an iteration ends: once its last steps lower χ² by less than `converged`; after the
    `usual` number of steps, by less than `enough`; and after the `most` in any case."""

    converged: float
    usual: int
    enough: float
    most: int

    def is_over(self, steps: int, gain: float) -> bool:
        return steps >= self.most or gain < (self.converged if steps < self.usual else self.enough)


@dataclass(frozen=True, eq=False)
class Solved:
    """Solutions (columns, ·), and the fall in the first one's χ² at each step."""

    vectors: Array
    gains: Array

    @property
    def last_gain(self) -> float:
        return float(self.gains[-_PATIENCE:].sum())


def _square(pairs: Array, rows: int) -> Array:
    """A symmetric array (rows, rows, ...) from its upper triangle."""
    places = np.zeros((rows, rows), dtype=int)
    for place, (first, second) in enumerate(combinations_with_replacement(range(rows), 2)):
        places[first, second] = places[second, first] = place
    return pairs[None] if rows == 1 else np.asarray(pairs[places])


def _coarse_gram(grid: Toeplitz, density: Density, profiles: Array, coarse: Array) -> Array:
    """AᵀWA among the real parts of the weights at some sites, and then the imaginary ones."""
    sites, own = grid.sites[coarse], profiles[..., coarse]
    size, sums = len(own) * len(sites), _square(density.sums, profiles.shape[1])
    parts = []
    for sign, right in ((-1, own), (1, own.conj())):
        total, wanted = np.zeros((size, size), dtype=complex), sites[:, None] + sign * sites
        for tile in tiles(own.shape[2], len(sites) ** 2, 1 << 20):
            entries = grid.entries(sums[:, :, tile], wanted)
            left = own[:, :, tile].conj().transpose(3, 0, 1, 2).reshape(len(sites), len(own), -1)
            for column, function in enumerate(right[:, :, tile]):
                inner = (entries * function[:, :, None]).sum(axis=1).transpose(2, 0, 1, 3)
                block = left @ inner.reshape(len(sites), -1, len(sites))
                total.reshape(size, len(own), -1)[:, column] += block.swapaxes(0, 1).reshape(size, -1)
        parts.append(total / 2)
    both, apart = parts[0] + parts[1], parts[0] - parts[1]
    return np.block([[both.real, -apart.imag], [both.imag, apart.real]])


class NormalEquations:
    """The preconditioner is H itself among the border and the lowest frequencies. At each other
    site, it is what H would be if the readings were spread evenly over the whole period."""

    def __init__(
        self, prior: LatticePrior, levels: Levels, sums: LatticeSums, device: Device | None
    ) -> None:
        lattice, grid = prior.lattice, Toeplitz(prior.lattice.sites)
        self._arrays = arrays = Arrays(device, prior.accuracy >= _SINGLE)
        self._shape, self._size, self._convolve = lattice.shape, prior.variances.size, Convolution(grid, arrays)
        self._cells = grid.cells
        functions, count = lattice.shape
        affordable = np.sqrt(_COARSE_FLOPS / (levels.count * len(sums.densities))) / functions
        lowest = np.argsort(np.linalg.norm(lattice.sites / grid.reach.clip(1), axis=1), kind="stable")
        coarse = lowest[: int(min(_COARSE_WEIGHTS / (2 * functions), affordable))]
        blocks, gram, self._terms = np.zeros((count, functions, functions), dtype=complex), 0.0, []
        for _, density in sorted(sums.densities.items()):
            profiles, rows = lattice.profiles(density.operator, levels), density.operator.rows
            totals = _square(grid.entries(density.sums, 0 * grid.sites[:1])[..., 0].real, rows)
            weighted = np.einsum("rqj,pqjn->prjn", totals / 2, profiles)
            blocks += np.einsum("prjn,qrjn->npq", profiles.conj(), weighted)
            gram += _coarse_gram(grid, density, profiles, coarse)
            cells = np.array([[*map(grid.cell_weights, pair)] for pair in density.sums])
            weights = arrays.put(_square(cells, rows))
            self._terms.append((arrays.put(profiles), arrays.put(profiles.conj()), weights))
        #: (functions, sites): the precision that the readings alone would give each weight.
        self.information = np.einsum("npp->pn", blocks).real / prior.coverage
        self.precisions = 1 / np.append(prior.variances, prior.border_variances)
        blocks = blocks / prior.coverage + np.eye(functions) / prior.variances.T[:, None]
        self._blocks = arrays.put(np.linalg.inv(blocks).transpose(2, 1, 0))
        self._precisions, cross = arrays.put(self.precisions), np.asarray(sums.cross)
        self._cross, self._corner = arrays.put(cross), arrays.put(np.asarray(sums.corner) + 0j)
        places = (np.arange(functions)[:, None] * count + coarse).ravel()
        self._coarse = arrays.put(places)
        beside = np.hstack([cross[:, places].real, cross[:, places].imag])
        matrix = np.block([[gram, beside.T], [beside, np.asarray(sums.corner)]])
        own = np.concatenate([*[self.precisions[places]] * 2, self.precisions[self._size :]])
        self._inverse = arrays.put(_inverse(matrix, own, 10 * prior.accuracy))

    def _gram_product(self, vectors: Any) -> Any:
        xp, count = self._arrays.xp, vectors.shape[0]
        flat, border = vectors[:, : self._size], vectors[:, self._size :]
        weights, found = xp.reshape(flat, (count, *self._shape)), border @ self._cross
        found = xp.reshape(found, weights.shape)
        most = _DEVICE_CELLS if self._arrays.device else _CACHED_CELLS
        for profiles, conjugates, cells in self._terms:
            for tile in tiles(profiles.shape[2], count * self._cells * cells.shape[0] ** 2, most):
                each = (own[:, tile] * weights[:, p, None, None] for p, own in enumerate(profiles))
                sums = self._convolve(cells[:, :, tile], sum(each))
                for p, own in enumerate(conjugates):
                    found[:, p] += xp.sum(own[:, tile] * sums, axis=(1, 2))
        shared = xp.real(xp.conj(flat) @ self._cross.T) + border @ self._corner
        return xp.concat([xp.reshape(found, (count, -1)), shared], axis=1)

    def _preconditioned(self, vectors: Any) -> Any:
        xp, count, coarse = self._arrays.xp, vectors.shape[0], self._coarse
        weights = xp.reshape(vectors[:, : self._size], (count, *self._shape))
        found = sum(own * weights[:, p, None] for p, own in enumerate(self._blocks))
        found = xp.reshape(found, (count, -1))
        own, border, size = vectors[:, coarse], vectors[:, self._size :], coarse.shape[0]
        dense = xp.concat([xp.real(own), xp.imag(own), xp.real(border)], axis=1) @ self._inverse
        found[:, coarse] = dense[:, :size] + 1j * dense[:, size : 2 * size]
        return xp.concat([found, dense[:, 2 * size :] + 0j], axis=1)

    def _batches(self, count: int) -> list[slice]:
        """Columns are solved together on a device, and else each by a thread."""
        return tiles(count, self._cells, _DEVICE_CELLS if self._arrays.device else 1)

    def solve(self, targets: Array, truths: Array, effort: Effort) -> Solved:
        """H⁻¹(targets + AᵀWA·truths). All columns take as many steps as the first one needs."""
        arrays, xp, gains = self._arrays, self._arrays.xp, list[float]()

        def dot(first: Any, second: Any) -> Any:
            return xp.sum(xp.real(xp.conj(first) * second), axis=1, keepdims=True)

        def iteration(tile: slice) -> Any:
            residual = arrays.put(targets[tile])
            if truths[tile].any():
                residual = residual + self._gram_product(arrays.put(truths[tile]))
            found, direction = 0 * residual, self._preconditioned(residual)
            energy = dot(residual, direction)
            while True:
                change = self._gram_product(direction) + self._precisions * direction
                curvature = dot(direction, change)
                # Rounding may leave no descent, and the column then stays as it is.
                length = energy / xp.where(curvature > 0, curvature, xp.inf)
                found, residual = found + length * direction, residual - length * change
                yield found, length * energy
                guess, before = self._preconditioned(residual), energy
                energy = dot(residual, guess)
                direction = guess + energy / xp.where(before > 0, before, xp.inf) * direction

        iterations = [*map(iteration, self._batches(len(targets)))]
        states: list[Any] = [None] * len(iterations)

        def advance(place: int) -> None:
            states[place] = next(iterations[place])

        is_worth_threads = self._cells * self._terms[0][0].shape[2] > _CACHED_CELLS / 8
        while len(gains) < _PATIENCE or not effort.is_over(len(gains), sum(gains[-_PATIENCE:])):
            tick()
            for_each(advance, range(len(iterations)), 1 if is_worth_threads else len(iterations))
            gains.append(float(states[0][1][0, 0]))
        return Solved(np.vstack([arrays.get(found) for found, _ in states]), np.array(gains))


def _inverse(gram: Array, precisions: Array, doubt: float) -> Array:
    """(gram + diag(precisions))⁻¹, with the diagonal raised by the relative `doubt` of its entries."""
    sizes = np.sqrt(np.diagonal(gram) + precisions)
    scaled = (gram + np.diag(precisions)) / sizes / sizes[:, None]
    while (factor := cholesky(scaled + doubt * np.eye(len(gram)))) is None:
        doubt *= 10
    with all_cores(len(gram) ** 3):
        return np.asarray(cho_solve((factor, False), np.diag(1 / sizes)) / sizes[:, None])
