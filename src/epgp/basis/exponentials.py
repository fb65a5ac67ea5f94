"""Batches of exponential polynomials B(x)·exp(z·x)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, split_weights
from epgp.basis.polynomials import PolynomialMatrix


@dataclass(frozen=True, eq=False)
class Exponentials(Block):
    """The functions Σ B(x)·exp(z·x − ‖Re z‖₁). The shift keeps each term at most 1 on the box.

    The `exponents` (M, d) are closed under division, with the constant first.
    """

    @property
    def growth(self) -> Array:
        """How many e-folds each term falls from its peak to the centre of the box: (n, G)."""
        return np.asarray(np.abs(self.frequencies.real).sum(axis=-1))

    def apply(self, operator: PolynomialMatrix) -> Exponentials:
        nodes, images, count, unknowns, functions = self.coefficients.shape
        flat = self.coefficients.reshape(nodes, images, count * unknowns, functions)
        result = operator.macaulay(self.frequencies, self.exponents) @ flat
        shape = (nodes, images, count, operator.rows, functions)
        return replace(self, coefficients=result.reshape(shape))

    def varied(self, frequencies: Array, coefficients: Array) -> Exponentials:
        """The derivative d(B·exp(z·x)) = (dB + B·x·dz)·exp(z·x), for p variations.

        `frequencies` holds dz (n, G, d, p), and `coefficients` dB (n, G, M, unknowns, r, p).
        The result has r·p functions at each node.
        """
        exponents, (own, *raised) = _times_each_variable(tuple(map(tuple, self.exponents.tolist())))
        shape = (*coefficients.shape[:2], len(exponents), *coefficients.shape[3:])
        total = np.zeros(shape, dtype=complex)
        total[:, :, own] = coefficients
        for axis, places in enumerate(raised):
            change = frequencies[:, :, axis, None, None, None]
            total[:, :, places] += self.coefficients[..., None] * change
        merged = total.reshape(*shape[:4], shape[4] * shape[5])
        return replace(self, coefficients=merged, exponents=exponents)


@lru_cache(maxsize=64)
def _times_each_variable(exponents: tuple[tuple[int, ...], ...]) -> tuple[Array, Array]:
    """All products of some monomials with 1 or a variable, and the place (1 + d, M) of each."""
    dimension = len(exponents[0])
    products = np.array(exponents) + np.eye(dimension + 1, dimension, -1, dtype=int)[:, None]
    found, places = np.unique(np.concatenate(products), axis=0, return_inverse=True)
    return found, places.reshape(dimension + 1, -1)


def exponential_blocks(basis: Basis) -> list[Exponentials]:
    return [block for block in basis if isinstance(block, Exponentials)]


def are_exponentials(basis: Basis) -> bool:
    return all(isinstance(block, Exponentials) for block in basis)


def as_one_node(blocks: Basis) -> Exponentials:
    """All functions of all blocks on a single node, so that they can be mixed with each other."""
    exponents = np.unique(np.concatenate([block.exponents for block in blocks]), axis=0)
    terms = [part for block in blocks for part in block.widened(exponents).coefficients]
    images = np.cumsum([0, *(term.shape[0] for term in terms)])
    functions = np.cumsum([0, *(term.shape[-1] for term in terms)])
    coefficients = np.zeros((images[-1], *terms[0].shape[1:3], functions[-1]), dtype=complex)
    for i, term in enumerate(terms):
        coefficients[images[i] : images[i + 1], ..., functions[i] : functions[i + 1]] = term
    frequencies = np.concatenate([np.concatenate(block.frequencies) for block in blocks])
    return Exponentials(frequencies[None], coefficients[None], exponents)


def combinations(basis: Basis, mixing: Array) -> Exponentials:
    """The functions whose real parts are the features times `mixing` (size, s), on one node."""
    assert are_exponentials(basis)
    exponents = np.unique(np.concatenate([block.exponents for block in basis]), axis=0)
    blocks = [
        block.combined(own).widened(exponents)
        for block, own in zip(basis, split_weights(basis, mixing), strict=True)
        if block.size
    ]
    frequencies = np.concatenate([np.concatenate(block.frequencies) for block in blocks])
    coefficients = np.concatenate([np.concatenate(block.coefficients) for block in blocks])
    return Exponentials(frequencies[None], coefficients[None], exponents, paired=False)
