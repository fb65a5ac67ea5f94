"""The preconditioner of a lattice's normal equations."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.compute.blas import all_cores, cholesky
from epgp.compute.devices import Arrays
from epgp.compute.features import tiles
from epgp.compute.toeplitz import Toeplitz
from epgp.precision import CANCELLED
from epgp.settings import CACHE_ENTRIES
from epgp.solvers.lattices.prior import LatticePrior
from epgp.solvers.lattices.sums import Density, LatticeSums

# Limits on the dense block of n weights: on n³ and on the work of forming it, each for one cell
# that a step transforms; and on n itself.
_INVERTED, _FORMED, _MOST_COARSE = 700.0, 1.0, 3000


def _inverse(matrix: Array, doubt: float) -> Array:
    """The inverse of a positive definite matrix whose entries have the relative error `doubt`. The
    diagonal is raised by that share, or by more if Cholesky fails."""
    sizes = np.sqrt(np.diagonal(matrix))
    scaled = matrix / sizes / sizes[:, None]
    while (factor := cholesky(scaled + doubt * np.eye(len(sizes)))) is None:
        if not (doubt := 10 * doubt) < 10:
            raise np.linalg.LinAlgError("The Gram matrix is not positive.")
    with all_cores(len(sizes) ** 3):
        upper = np.triu(lapack.dpotri(factor)[0])
    return np.asarray((upper + np.triu(upper, 1).T) / sizes / sizes[:, None])


def coarse_gram(grid: Toeplitz, density: Density, profiles: Array, coarse: Array) -> Array:
    """AᵀWA among the real parts of the weights at some sites, and then the imaginary ones."""
    sites, own, sums = grid.sites[coarse], profiles[..., coarse], density.square(density.sums)
    (functions, rows, levels, count), parts = own.shape, []
    for sign, right in ((-1, own), (1, own.conj())):
        total = np.zeros((functions, count, functions, count), dtype=complex)
        for tile in tiles(count, count * levels * rows**2, CACHE_ENTRIES):
            entries = grid.entries(sums, sites[tile, None] + sign * sites)
            left = own[..., tile].conj().reshape(functions, rows * levels, -1).transpose(2, 0, 1)
            for column, function in enumerate(right):
                inner = sum(entries[:, row] * function[row, :, None] for row in range(rows))
                block = left @ np.reshape(inner, (rows * levels, -1, count)).swapaxes(0, 1)
                total[:, tile, column] = block.swapaxes(0, 1)
        parts.append(total.reshape(functions * count, -1) / 2)
    both, apart = parts[0] + parts[1], parts[0] - parts[1]
    return np.block([[both.real, -apart.imag], [both.imag, apart.real]])


class Preconditioner:
    """An approximation of H⁻¹. It is the dense inverse among the border and the lowest frequencies.
    At each other site, it is what H⁻¹ would be if the readings were spread evenly over the whole
    period.

    It is built from the `blocks` (sites, functions, functions) of AᵀWA on its diagonal, and its
    `gram` at the `coarse` sites.
    """

    def __init__(
        self,
        prior: LatticePrior,
        sums: LatticeSums,
        blocks: Array,
        coarse: Array,
        gram: Array,
        arrays: Arrays,
    ) -> None:
        (functions, count), self._xp = prior.lattice.shape, arrays.xp
        self._shape, self._size = prior.lattice.shape, prior.variances.size
        blocks = blocks / prior.coverage + np.eye(functions) / prior.variances.T[:, None]
        self._blocks = arrays.put(np.linalg.inv(blocks).transpose(2, 1, 0))
        places, corner = (np.arange(functions)[:, None] * count + coarse).ravel(), sums.corner
        beside = np.hstack([sums.cross[:, places].real, sums.cross[:, places].imag])
        variances = np.concatenate([*[prior.variances.ravel()[places]] * 2, prior.border_variances])
        matrix = np.block([[gram, beside.T], [beside, corner]]) + np.diag(1 / variances)
        self._places = arrays.put(places)
        self._inverse = arrays.put(_inverse(matrix, 10 * prior.accuracy))
        inverse, trend = np.zeros_like(corner), slice(prior.trend.size)
        inverse[trend, trend] = _inverse(matrix[len(gram) :, len(gram) :][trend, trend], CANCELLED)
        self._trend = arrays.put(inverse + 0j)

    def _with_coarse(self, vectors: Any, fine: Any) -> Any:
        xp, size = self._xp, self._places.shape[0]
        own, border = vectors[:, self._places], vectors[:, self._size :]
        dense = xp.concat([xp.real(own), xp.imag(own), xp.real(border)], axis=1) @ self._inverse
        fine[:, self._places] = dense[:, :size] + 1j * dense[:, size : 2 * size]
        return xp.concat([fine, dense[:, 2 * size :] + 0j], axis=1)

    def trend(self, vectors: Any) -> Any:
        """The solution with the trend alone."""
        waves, border = vectors[:, : self._size], vectors[:, self._size :]
        return self._xp.concat([0 * waves, border @ self._trend], axis=1)

    def coarse(self, vectors: Any) -> Any:
        """The solution with the border and the lowest frequencies alone."""
        return self._with_coarse(vectors, 0 * vectors[:, : self._size])

    def __call__(self, vectors: Any) -> Any:
        weights = self._xp.reshape(vectors[:, : self._size], (-1, *self._shape))
        fine = sum(own * weights[:, p, None] for p, own in enumerate(self._blocks))
        return self._with_coarse(vectors, self._xp.reshape(fine, (-1, self._size)))


def coarse_sites(prior: LatticePrior, columns: int) -> Array:
    """The sites of the dense block: the lowest frequencies, as many as cost little beside the
    iteration for so many `columns`. Precise readings need many steps, so a small lattice is then
    taken whole."""
    lattice, work = prior.lattice, prior.cells * columns
    if not prior.is_single and lattice.size <= 2 * _MOST_COARSE:
        return np.arange(lattice.shape[1])
    weights = min(np.cbrt(_INVERTED * work), _MOST_COARSE)
    formed = np.sqrt(_FORMED * work / (prior.levels.count * len(prior.noise.groups)))
    sizes = np.linalg.norm(lattice.sites / np.abs(lattice.sites).max(axis=0).clip(1), axis=1)
    return np.argsort(sizes, kind="stable")[: int(min(weights / 2, formed) / lattice.shape[0]) + 1]
