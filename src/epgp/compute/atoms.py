"""A basis taken apart into scalar terms, which is what the structured engines work on.

All components, derivatives and functions of a node share its terms, so sums over points are
taken once for the terms, and only then mixed into features.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from epgp.arrays import Array
from epgp.basis.blocks import Basis, basis_size
from epgp.basis.exponentials import are_exponentials
from epgp.basis.polynomials import PolynomialMatrix, monomials
from epgp.compute.features import exponentials, tiles
from epgp.compute.hashing import row_keys
from epgp.compute.threads import for_each
from epgp.settings import CACHE_ENTRIES


@dataclass(frozen=True, eq=False)
class Atoms:
    """The functions x^e·exp(z·x − ‖Re z‖₁). As real columns, each is its real and then its
    imaginary part."""

    frequencies: Array  # (K, d)
    exponents: Array  # (K, d)

    def __len__(self) -> int:
        return len(self.frequencies)

    @property
    def is_plain(self) -> Array:
        """Which are plane waves of constant amplitude."""
        return np.asarray(~(self.frequencies.real.any(axis=1) | self.exponents.any(axis=1)))

    def take(self, kept: Array) -> Atoms:
        return Atoms(self.frequencies[kept], self.exponents[kept])

    def along(self, axis: int) -> Atoms:
        """The factor that depends on one variable."""
        return Atoms(self.frequencies[:, [axis]], self.exponents[:, [axis]])

    def at(self, points: Array) -> Array:
        """Complex values, of shape (points, K)."""
        values = np.empty((len(points), len(self)), dtype=complex)
        raised = np.flatnonzero(self.exponents.any(axis=1))
        exponents, places = np.unique(self.exponents[raised], axis=0, return_inverse=True)

        def fill(tile: slice) -> None:
            values[tile] = exponentials(points[tile], self.frequencies)
            if len(raised):
                values[tile, raised] *= monomials(points[tile], exponents)[:, places.ravel()]

        for_each(fill, tiles(len(points), len(self), CACHE_ENTRIES))
        return values


def taken_apart(basis: Basis, operator: PolynomialMatrix) -> tuple[Atoms, list[sparse.csr_array]]:
    """Atoms, and for each row of the operator the matrix (2K, features) that mixes them."""
    assert are_exponentials(basis)
    dimension = operator.exponents.shape[1]
    frequencies = [np.zeros((0, dimension), dtype=complex)]
    exponents = [np.zeros((0, dimension), dtype=int)]
    entries = [np.zeros((4, 0))]
    first_atom = first_feature = 0
    for block in (block for block in basis if block.size):
        coefficients = block.apply(operator).coefficients
        used = coefficients.any(axis=(3, 4))
        node, image, power = np.nonzero(used)
        frequencies.append(block.frequencies[node, image])
        exponents.append(block.exponents[power])
        atom, row, function = np.nonzero(coefficients[used])
        value = coefficients[used][atom, row, function]
        feature = first_feature + node[atom] * block.width + function * (1 + block.paired)
        parts = [(0, 0, value.real), (1, 0, -value.imag), (0, 1, value.imag), (1, 1, value.real)]
        entries += [
            np.stack([row, 2 * (first_atom + atom) + down, feature + across, part])
            for down, across, part in parts[: 4 if block.paired else 2]
        ]
        first_atom, first_feature = first_atom + len(node), first_feature + block.size
    # Blocks may share a term, as those of one wave's two parts do. The first of each is kept.
    z, powers, table = np.concatenate(frequencies), np.concatenate(exponents), np.hstack(entries)
    keys = row_keys(np.hstack([z.real, z.imag, powers]))
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    kept, (atoms, parts) = np.sort(first), np.divmod(table[1].astype(int), 2)
    table[1] = 2 * np.searchsorted(kept, first)[same[atoms]] + parts
    shape = 2 * len(kept), basis_size(basis)
    mixings = [
        sparse.csr_array((own[3], (own[1].astype(int), own[2].astype(int))), shape=shape)
        for own in (table[:, table[0] == row] for row in range(operator.rows))
    ]
    return Atoms(z[kept], powers[kept]), mixings


def real_products(plain: Array, conjugated: Array) -> Array:
    """Σ of products of real columns, (2J, 2K), from Σ a_j·b_k and Σ a_j·conj(b_k)."""
    products = np.empty((2 * plain.shape[0], 2 * plain.shape[1]))
    products[0::2, 0::2] = conjugated.real + plain.real
    products[1::2, 1::2] = conjugated.real - plain.real
    products[0::2, 1::2] = plain.imag - conjugated.imag
    products[1::2, 0::2] = plain.imag + conjugated.imag
    products *= 0.5
    return products


def real_columns(atoms: Array) -> Array:
    """The places of some atoms' real columns."""
    return np.asarray((2 * atoms[:, None] + np.arange(2)).ravel())
