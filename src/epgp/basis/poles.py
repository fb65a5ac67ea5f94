"""Batches of singular solutions: derivatives of a radial function, times an exponential."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.polynomials import PolynomialMatrix
from epgp.precision import CANCELLED

# The arrays that have an entry for each node and image.
_BY_TERM = ("frequencies", "coefficients", "centres", "rates", "depths")
# The depth of a term that only pads an array.
_NOWHERE = 1e12


def polynomial_product(
    left: tuple[Array, Array], right: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The product of two matrices, each as monomials (M, k) and coefficients (..., M, rows,
    columns)."""
    if len(left[0]) == 1:
        return left[0] + right[0], (left[1] + 0j) @ right[1]
    sums = (left[0][:, None] + right[0]).reshape(-1, left[0].shape[1])
    exponents, places = np.unique(sums, axis=0, return_inverse=True)
    shape = np.broadcast_shapes(left[1].shape[:-3], right[1].shape[:-3])
    total = np.zeros((*shape, len(exponents), left[1].shape[-2], right[1].shape[-1]), dtype=complex)
    for term, own in enumerate(places.reshape(len(left[0]), -1)):
        total[..., own, :, :] += left[1][..., [term], :, :] @ right[1]
    return exponents, total


@dataclass(frozen=True, eq=False, kw_only=True)
class Poles(Block):
    """The functions Σ exp(w·y + κ·depth)·B(∂_ξ) g_ν(|ξ|), with y = x − centre and ξ = metric·y.

    g_ν(r) = (κ/r)^ν·K_ν(κr) solves (Δ − κ²)ᵐ g = 0 in k dimensions, for ν = k/2 − m. Where κ is
    zero, as it then is at every node, g is a power or a logarithm. The `frequencies` are w, and the
    `exponents` (M, k) are orders of derivatives. The factor in `depths` keeps a function in range
    at that distance. With an `onset` axis, the functions are zero up to the centre along it.

    If `is_regular`, g_ν is ±(κ/r)^ν·I_ν(κr) and the factor is exp(−κ·depth). That is smooth at the
    centre, and grows outwards.
    """

    centres: Array  # (n, G, d)
    rates: Array  # (n, G): κ
    depths: Array  # (n, G)
    metric: Array  # (k, d)
    order: float  # ν
    onset: int | None = None
    is_regular: bool = False

    def take(self, nodes: Array | slice) -> Poles:
        return replace(self, **{name: getattr(self, name)[nodes] for name in _BY_TERM})

    def trimmed(self) -> Poles:
        """The poles without the images that only pad every node to one length."""
        kept = np.array(self.coefficients.any(axis=(0, 2, 3, 4)))
        kept[0] = True
        return replace(self, **{name: getattr(self, name)[:, kept] for name in _BY_TERM})

    def apply(self, operator: PolynomialMatrix) -> Poles:
        own = self.exponents, self.coefficients
        origins = self.frequencies if self.frequencies.any() else self.frequencies[:1, :1]
        exponents, terms = polynomial_product(operator.expanded(origins, self.metric), own)
        return replace(self, exponents=exponents, coefficients=terms)

    def differentiated(self, directions: Array) -> Poles:
        """The derivatives of the radial parts, in each node's own direction (n, k) of ξ."""
        unit = np.eye(self.coefficients.shape[3])
        slope = np.eye(len(self.metric), dtype=int), directions[:, None, :, None, None] * unit
        exponents, terms = polynomial_product(slope, (self.exponents, self.coefficients))
        return replace(self, exponents=exponents, coefficients=terms)

    def grouped(self, count: int) -> Poles:
        """The poles with each `count` consecutive nodes summed into one."""
        arrays = {name: getattr(self, name) for name in _BY_TERM}
        return replace(
            self,
            **{k: a.reshape(-1, count * a.shape[1], *a.shape[2:]) for k, a in arrays.items()},
        )

    def mapped(self, matrix: Array, shift: Array, mixing: Array) -> Poles:
        """mixing·f(matrix·x + shift), for a map that keeps the metric."""
        turn = self.metric @ matrix @ np.linalg.pinv(self.metric)
        terms = np.moveaxis(mixing @ self.coefficients, 2, 0)
        flat = PolynomialMatrix(self.exponents, terms.reshape(len(terms), -1, 1))
        exponents, turned = flat.expanded(
            np.zeros(len(turn)), turn.T * (np.abs(turn.T) > CANCELLED)
        )
        return replace(
            self,
            exponents=exponents,
            coefficients=np.moveaxis(turned.reshape(-1, *terms.shape[1:]), 0, 2),
            frequencies=self.frequencies @ matrix,
            centres=(self.centres - shift) @ np.linalg.inv(matrix).T,
        )


def _in_common(blocks: Sequence[Poles]) -> list[Poles]:
    exponents = np.unique(np.concatenate([block.exponents for block in blocks]), axis=0)
    return [block.widened(exponents) for block in blocks]


def summed(blocks: Sequence[Poles]) -> Poles:
    """The node-by-node sum of blocks that have the same radial function."""
    blocks = _in_common(blocks)
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(b, name) for b in blocks], 1) for name in _BY_TERM
    }
    return replace(blocks[0], **joined)


def side_by_side(blocks: Sequence[Poles]) -> Poles:
    """The functions of blocks that have the same terms, on one set of nodes."""
    blocks = _in_common(blocks)
    return replace(blocks[0], coefficients=np.concatenate([b.coefficients for b in blocks], -1))


def stacked(nodes: Sequence[Sequence[Poles]]) -> Poles:
    """One block with a node for each list, which is the sum of that list's blocks.

    Each of those has one node, and all have the same radial function. Shorter lists are padded with
    terms that are too far away to be evaluated.
    """
    every = _in_common([block for own in nodes for block in own])
    counts = [sum(block.rates.size for block in own) for own in nodes]
    is_filled = np.arange(max(counts)) < np.array(counts)[:, None]
    joined, first = dict[str, Any](), every[0]
    for name in _BY_TERM:
        terms = np.concatenate([getattr(block, name)[0] for block in every])
        joined[name] = np.tile(terms[0], (*is_filled.shape, *[1] * terms[0].ndim))
        joined[name][is_filled] = terms
    joined["coefficients"][~is_filled], joined["rates"][~is_filled] = 0, 1
    joined["depths"][~is_filled] = _NOWHERE if first.is_regular else -_NOWHERE
    return replace(first, **joined)
