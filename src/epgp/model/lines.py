"""Spectral lines (S-EPGP): a few frequencies on the varieties, each with its own variance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import basis_size, split_weights
from epgp.basis.exponentials import Exponentials, exponential_blocks
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False)
class Lines:
    """Points on the charts of a space, sorted by chart and then by `damped`.

    A line's free frequencies stay on the imaginary axis unless it is `damped`.
    """

    chart: Array  # (n,), places among the charts
    z: Array  # (n, d)
    damped: Array
    variance: Array

    @staticmethod
    def none(dimension: int) -> Lines:
        z = np.zeros((0, dimension), dtype=complex)
        return Lines(np.zeros(0, dtype=int), z, np.zeros(0, dtype=bool), np.zeros(0))

    def __len__(self) -> int:
        return len(self.chart)

    def take(self, kept: Array) -> Lines:
        return Lines(self.chart[kept], self.z[kept], self.damped[kept], self.variance[kept])

    def sorted(self) -> Lines:
        return self.take(np.lexsort((self.damped, self.chart)))

    def joined(self, other: Lines) -> Lines:
        return Lines(
            np.append(self.chart, other.chart),
            np.vstack([self.z, other.z]),
            np.append(self.damped, other.damped),
            np.append(self.variance, other.variance),
        ).sorted()

    @cached_property
    def runs(self) -> list[Array]:
        """The lines that share a chart and a kind, and so a block of features."""
        kinds = 2 * self.chart + self.damped
        return [np.flatnonzero(kinds == kind) for kind in sorted(set(kinds.tolist()))]

    def basis(self, space: Space) -> list[Exponentials]:
        return [space.solutions(space.charts[self.chart[run[0]]], self.z[run]) for run in self.runs]

    def owners(self, basis: list[Exponentials]) -> Array:
        """The line of each feature of a basis with a block for each run."""
        owners = [np.repeat(run, block.width) for run, block in zip(self.runs, basis, strict=True)]
        return np.concatenate([np.zeros(0, dtype=int), *owners])

    def jacobians(
        self, space: Space, basis: list[Exponentials], weights: Array, every: bool = False
    ) -> list[Exponentials]:
        """The derivative of the fitted field in each free frequency: exact solutions again.

        For damped lines, or for `every` line, a derivative along the imaginary axis is followed
        by one along the real axis.
        """
        jacobians = []
        for run, block, part in zip(self.runs, basis, split_weights(basis, weights), strict=True):
            chart = space.charts[self.chart[run[0]]]
            jacobian = space.derivatives(chart, block, block.complex_weights(part[:, None]))
            paired = every or bool(self.damped[run[0]])
            jacobians.append(
                replace(jacobian, coefficients=1j * jacobian.coefficients, paired=paired)
            )
        return jacobians

    def step_lengths(self, space: Space, jacobians: list[Exponentials]) -> Array:
        """How far a unit step along each jacobian moves its line; far, near a branch point."""
        lengths = [
            np.repeat(
                space.speeds(space.charts[self.chart[run[0]]], self.z[run]), 1 + jacobian.paired
            )
            for run, jacobian in zip(self.runs, jacobians, strict=True)
        ]
        return np.concatenate(lengths)

    def moved(self, space: Space, jacobians: list[Exponentials], step: Array) -> Lines:
        """The lines after a step along their jacobians. One whose root is lost does not move."""
        z = self.z.copy()
        for run, jacobian, part in zip(
            self.runs, jacobians, split_weights(jacobians, step), strict=True
        ):
            change = 1j * jacobian.complex_weights(part[:, None])
            moved = space.moved(space.charts[self.chart[run[0]]], z[run], change)
            z[run] = np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, z[run])
        return replace(self, z=z)


@dataclass(frozen=True, eq=False, kw_only=True)
class LineTerm(Grouped):
    """Lines, with Laplace's approximation for the uncertainty of their frequencies.

    The basis holds the lines, and then their Jacobians. The weight of a Jacobian is a change of
    frequency, and has unit variance: a larger change would make another line. `theta` is the log of
    each line's variance.
    """

    found: Lines

    @property
    def lines(self) -> Lines:
        return replace(self.found, variance=np.exp(self.theta))

    @property
    def jacobians(self) -> list[Exponentials]:
        return exponential_blocks(self.basis[len(self.basis) // 2 :])

    def split(self, values: Array) -> list[Array]:
        """An array with an entry for each feature, as those of the lines and of the Jacobians."""
        return np.split(values, [self.size - basis_size(self.jacobians)])

    def on(self, space: Space) -> Term:
        """The term with each line projected on the new variety. The Jacobians are the old ones, and
        must be renewed to solve the equations."""
        found = self.found
        z = [space.projected(space.charts[found.chart[run[0]]], found.z[run]) for run in found.runs]
        found = replace(found, z=np.concatenate(z))
        return replace(self, found=found, basis=(*found.basis(space), *self.jacobians))


def line_term(space: Space, lines: Lines, weights: Array, price: float) -> LineTerm:
    """The term of some lines, with its Jacobians taken at the `weights` of their features."""
    basis, theta = lines.basis(space), np.log(lines.variance)
    jacobians = lines.jacobians(space, basis, weights)
    owners = np.append(lines.owners(basis), np.full(basis_size(jacobians), len(lines)))
    return LineTerm(
        kind="lines",
        basis=(*basis, *jacobians),
        labels=("lines",) * len(basis) + ("jacobian",) * len(jacobians),
        theta=theta,
        hyperprior=Hyperprior.around(theta),
        price=price,
        membership=np.eye(len(lines) + 1, len(lines))[owners],
        found=lines,
    )
