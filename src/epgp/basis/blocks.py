"""`Block`, the base class of all batches of functions, and a basis as a sequence of blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix


@dataclass(frozen=True, eq=False)
class Block(ABC):
    """Vector-valued functions, on coordinates scaled to [−1, 1].

    Each of the n nodes has G terms, its images, and r functions that share their frequencies.
    The real features are the real and the imaginary part of each function in turn, or the real part
    alone where `paired` is false.
    """

    frequencies: Array  # (n, G, d)
    coefficients: Array  # (n, G, M, unknowns, r)
    exponents: Array  # of the M monomials
    paired: bool = True

    @property
    def nodes(self) -> int:
        return len(self.frequencies)

    @property
    def width(self) -> int:
        """Real features per node."""
        return int(self.coefficients.shape[-1]) * (2 if self.paired else 1)

    @property
    def size(self) -> int:
        return self.nodes * self.width

    def take(self, nodes: Array | slice) -> Self:
        return replace(
            self, frequencies=self.frequencies[nodes], coefficients=self.coefficients[nodes]
        )

    def covers(self, points: Array) -> bool:
        """Whether the functions are defined at all these points, up to rounding."""
        return True

    def errors(self) -> Block | None:
        """A block whose features bound the numerical errors of these features under any operator.
        None if those errors are only uniform rounding."""
        return None

    @abstractmethod
    def apply(self, operator: PolynomialMatrix) -> Self:
        """The differential operator applied to every function."""

    def complex_weights(self, weights: Array) -> Array:
        """Real weights (size, s) as complex weights w (n, r, s), such that the field is Re Σ
        w·φ."""
        shape = (self.nodes, self.coefficients.shape[-1], weights.shape[1])
        if self.paired:
            return np.asarray((weights[0::2] - 1j * weights[1::2]).reshape(shape))
        return weights.reshape(shape).astype(complex)

    def combined(self, weights: Array) -> Self:
        """At each node, the s functions whose real parts are the features times `weights`."""
        mixing = self.complex_weights(weights)[:, None, None]
        return replace(self, coefficients=self.coefficients @ mixing, paired=False)

    def widened(self, exponents: Array) -> Self:
        """The same functions, written in a larger set of monomials."""
        place = (exponents[:, None] == self.exponents).all(-1).astype(float)
        coefficients = np.einsum("am,ngmkr->ngakr", place, self.coefficients)
        return replace(self, coefficients=coefficients, exponents=exponents)


Basis = Sequence[Block]


def basis_size(basis: Basis) -> int:
    return sum(block.size for block in basis)


def rescaled(basis: Basis, factors: Array) -> tuple[Block, ...]:
    """The basis with each unknown multiplied by its factor."""
    return tuple(replace(b, coefficients=b.coefficients * factors[:, None]) for b in basis)


def split_weights(basis: Basis, weights: Array) -> list[Array]:
    """The rows of `weights` that belong to each block."""
    ends = accumulate((block.size for block in basis), initial=0)
    return [weights[start:end] for start, end in pairwise(ends)]
