"""Spectral lines (S-EPGP): a few frequencies on the varieties, each with its own variance."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials, split_weights
from epgp.priors.parts import Part, fixed_part, grouped_part
from epgp.priors.space import Space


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

    @property
    def runs(self) -> list[Array]:
        """The lines that share a chart and a kind, and so a block of features."""
        changes = np.flatnonzero(np.diff(2 * self.chart + self.damped)) + 1
        return np.split(np.arange(len(self)), changes) if len(self) else []

    def basis(self, space: Space) -> list[Exponentials]:
        return [space.solutions(space.charts[self.chart[run[0]]], self.z[run]) for run in self.runs]

    def owners(self, basis: list[Exponentials]) -> Array:
        """The line of each feature of a basis with a block for each run."""
        owners = [np.repeat(run, block.width) for run, block in zip(self.runs, basis, strict=True)]
        return np.concatenate([np.zeros(0, dtype=int), *owners])

    def slopes(
        self, space: Space, basis: list[Exponentials], weights: Array, every: bool = False
    ) -> list[Exponentials]:
        """The derivative of the fitted field in each free frequency: exact solutions again.

        For damped lines, or for `every` line, a derivative along the imaginary axis is followed
        by one along the real axis.
        """
        slopes = []
        for run, block, part in zip(self.runs, basis, split_weights(basis, weights), strict=True):
            chart = space.charts[self.chart[run[0]]]
            slope = space.derivatives(chart, block, block.complex_weights(part[:, None]))
            paired = every or bool(self.damped[run[0]])
            slopes.append(replace(slope, coefficients=1j * slope.coefficients, paired=paired))
        return slopes

    def step_lengths(self, space: Space, slopes: list[Exponentials]) -> Array:
        """How far a unit step along each slope moves its line; far, near a branch point."""
        lengths = [
            np.repeat(space.speeds(space.charts[self.chart[run[0]]], self.z[run]), 1 + slope.paired)
            for run, slope in zip(self.runs, slopes, strict=True)
        ]
        return np.concatenate(lengths)

    def moved(self, space: Space, slopes: list[Exponentials], step: Array) -> Lines:
        """The lines after a step along their slopes. One that loses its root stays behind."""
        z = self.z.copy()
        for run, slope, part in zip(self.runs, slopes, split_weights(slopes, step), strict=True):
            change = 1j * slope.complex_weights(part[:, None])
            moved = space.moved(space.charts[self.chart[run[0]]], z[run], change)
            z[run] = np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, z[run])
        return replace(self, z=z)


def line_parts(space: Space, lines: Lines, basis: list[Exponentials], weights: Array) -> list[Part]:
    """The lines, and the doubt about their frequencies as a Laplace approximation.

    The slopes get unit variance: a frequency that is off by more is another line.
    """
    if not len(lines):
        return []
    slopes = lines.slopes(space, basis, weights)
    part = grouped_part("lines", basis, lines.owners(basis), lines.variance)
    size = sum(slope.size for slope in slopes)
    return [
        replace(part, charts=tuple(int(lines.chart[run[0]]) for run in lines.runs)),
        fixed_part("slopes", tuple(slopes), np.zeros(size)),
    ]
