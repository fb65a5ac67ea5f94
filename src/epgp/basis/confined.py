"""Functions that are zero outside one layer."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System


@dataclass(frozen=True, eq=False)
class Support:
    """A layer of the `system`. Its box has this `centre` and these half-widths, both scaled."""

    system: System
    layer: int
    centre: Array
    scale: Array

    def shares(self, points: Array) -> Array:
        assert self.system.partition is not None
        return np.asarray(
            self.system.partition.shares(self.system.frame.positions(points))[self.layer]
        )

    def local(self, points: Array) -> Array:
        return np.asarray((points - self.centre) / self.scale)

    def confined(self, block: Block) -> Confined:
        """A block in the layer's own coordinates, made zero outside the layer."""
        own = block.frequencies, block.coefficients, block.exponents, block.paired
        return Confined(*own, template=block, support=self)


@dataclass(frozen=True, eq=False, kw_only=True)
class Confined(Block):
    """A block like the `template` inside its `support`, and half of that on an interface."""

    template: Block
    support: Support

    @property
    def inner(self) -> Block:
        return replace(
            self.template,
            frequencies=self.frequencies,
            coefficients=self.coefficients,
            exponents=self.exponents,
            paired=self.paired,
        )

    def take(self, nodes: Array | slice) -> Confined:
        return self.support.confined(self.inner.take(nodes))

    def covers(self, points: Array) -> bool:
        return self.inner.covers(self.support.local(points[self.support.shares(points) > 0]))

    def errors(self) -> Block | None:
        return (own := self.inner.errors()) and self.support.confined(own)

    def apply(self, operator: PolynomialMatrix) -> Confined:
        """The operator applied to every function. If it has a group of columns for each layer, this
        layer's group is used."""
        support, count = self.support, self.coefficients.shape[3]
        first = support.layer * count * (operator.columns > count)
        own = operator.with_coefficients(operator.coefficients[..., first : first + count])
        return support.confined(self.inner.apply(own.stretched(1 / support.scale)))
