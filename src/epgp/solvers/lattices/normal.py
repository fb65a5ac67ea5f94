"""The normal equations of a lattice and its border, solved by preconditioned conjugate gradients.

With the design A, the readings' precisions W and the prior's variances D, the matrix is
H = AᵀWA + D⁻¹. A vector has the lattice's complex weights, and then the border's real ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from epgp.arrays import Array
from epgp.compute.devices import Arrays, Device
from epgp.compute.features import tiles
from epgp.compute.threads import for_each
from epgp.compute.toeplitz import Convolution, Toeplitz
from epgp.progress import tick
from epgp.solvers.lattices.preconditioner import Preconditioner, coarse_gram, coarse_sites
from epgp.solvers.lattices.prior import LatticePrior
from epgp.solvers.lattices.sums import LatticeSums

# Cells that are transformed at a time: within a processor's cache, or enough to fill a GPU.
_CACHED_CELLS, _DEVICE_CELLS = 1 << 18, 1 << 25
# The fall in χ² over so many steps is taken as the estimate of what remains.
_PATIENCE = 8


@dataclass(frozen=True)
class StoppingRule:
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


class NormalEquations:
    """H, for so many `columns` of targets. `information` (functions, sites) is the precision that
    the readings alone would give each weight."""

    def __init__(
        self, prior: LatticePrior, sums: LatticeSums, columns: int, device: Device | None
    ) -> None:
        lattice, grid = prior.lattice, Toeplitz(prior.lattice.sites)
        self._arrays = arrays = Arrays(device, prior.is_single)
        self._shape, self._size, self._cells = lattice.shape, prior.variances.size, grid.cells
        self._convolve, self._terms = Convolution(grid, arrays), []
        coarse, blocks, gram = coarse_sites(prior, columns), np.zeros(()), np.zeros(())
        for _, density in sorted(sums.densities.items()):
            tick()
            profiles = lattice.profiles(density.operator, prior.levels)
            totals = density.square(grid.entries(density.sums, 0 * grid.sites[:1])[..., 0].real)
            weighted = np.einsum("rqj,pqjn->prjn", totals / 2, profiles)
            blocks = blocks + np.einsum("prjn,qrjn->npq", profiles.conj(), weighted)
            gram = gram + coarse_gram(grid, density, profiles, coarse)
            cells = np.array([[*map(grid.cell_weights, pair)] for pair in density.sums])
            # The user's units could overflow single precision.
            size = np.abs(profiles).max() or 1.0
            terms = profiles / size, profiles.conj() / size, density.square(cells) * size**2
            self._terms.append((*map(arrays.put, terms),))
        self.information = np.einsum("npp->pn", blocks).real / prior.coverage
        self._preconditioner = Preconditioner(prior, sums, blocks, coarse, gram, arrays)
        self._precisions = arrays.put(1 / np.append(prior.variances, prior.border_variances))
        self._cross, self._corner = arrays.put(sums.cross), arrays.put(sums.corner + 0j)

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

    def _product(self, vectors: Any) -> Any:
        return self._gram_product(vectors) + self._precisions * vectors

    def _iteration(self, targets: Array, truths: Array) -> Iterator[tuple[Any, Any]]:
        """Conjugate gradients: the solutions after each step, and the fall in their χ².

        The start is solved for in the trend, and then in the lowest frequencies. Higher ones can
        imitate both within the box, and the iteration would be slow to undo that.
        """
        xp, preconditioner = self._arrays.xp, self._preconditioner

        def dot(first: Any, second: Any) -> Any:
            return xp.sum(xp.real(xp.conj(first) * second), axis=1, keepdims=True)

        residual = self._arrays.put(targets)
        if truths.any():
            residual = residual + self._gram_product(self._arrays.put(truths))
        found = 0 * residual
        for start in (preconditioner.trend, preconditioner.coarse):
            step = start(residual)
            found, residual = found + step, residual - self._product(step)
        direction = preconditioner(residual)
        energy = dot(residual, direction)
        while True:
            change = self._product(direction)
            curvature = dot(direction, change)
            # Rounding may leave no descent, and the column then stays as it is.
            length = energy / xp.where(curvature > 0, curvature, xp.inf)
            found, residual = found + length * direction, residual - length * change
            yield found, length * energy
            guess, before = preconditioner(residual), energy
            energy = dot(residual, guess)
            direction = guess + energy / xp.where(before > 0, before, xp.inf) * direction

    def solve(self, targets: Array, truths: Array, effort: StoppingRule) -> Solved:
        """H⁻¹(targets + AᵀWA·truths). All columns take as many steps as the first one needs.

        They go together on a device, and where they are small. Otherwise threads share them.
        """
        cells, gains = self._cells * self._terms[0][0].shape[2], list[float]()
        batches = tiles(len(targets), self._cells, _DEVICE_CELLS)
        batches = batches if self._arrays.device else tiles(len(targets), cells, _CACHED_CELLS)
        iterations = [self._iteration(targets[own], truths[own]) for own in batches]
        states: list[Any] = [None] * len(iterations)

        def advance(place: int) -> None:
            states[place] = next(iterations[place])

        while len(gains) < _PATIENCE or not effort.is_over(len(gains), sum(gains[-_PATIENCE:])):
            tick()
            for_each(advance, range(len(iterations)), 1)
            gains.append(float(states[0][1][0, 0]))
        return Solved(np.vstack([self._arrays.get(own) for own, _ in states]), np.array(gains))
