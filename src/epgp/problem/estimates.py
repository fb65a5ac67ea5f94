"""What the data say about the coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, basis_size
from epgp.basis.system import System
from epgp.problem.ranges import Ranges
from epgp.solutions.space import Space


@dataclass(frozen=True)
class Estimate:
    """A coefficient and its standard deviation, which is infinite if the data cannot fix it."""

    value: float
    std: float

    def __str__(self) -> str:
        return f"{self.value:.6g} ± {self.std:.2g}" if np.isfinite(self.std) else "not determined"


@dataclass(frozen=True, eq=False)
class Alternative:
    """The posterior mean when the coefficients are off by one standard deviation."""

    system: System
    basis: tuple[Block, ...]
    weights: Array

    @staticmethod
    def of(space: Space, basis: Basis, weights: Array) -> Alternative:
        """A weighted `basis`, plus the known part of the field."""
        ones = np.ones(basis_size(space.particular))
        return Alternative(space.system, (*basis, *space.particular), np.append(weights, ones))


@dataclass(frozen=True, eq=False)
class Rival:
    """The posterior mean at other coefficients that fit nearly as well, and its posterior odds
    against the best fit.

    Its `kind` is another local minimum, the end of the curved valley that the best minimum lies in,
    or an alias: one of countless equally good minima, among which the best won by chance.
    """

    mean: Alternative
    odds: float
    kind: Literal["minimum", "valley", "alias"] = "minimum"


@dataclass(frozen=True, eq=False)
class Basin:
    """What a global search for the coefficients leaves to later passes.

    The `axes` are the principal axes of the posterior at the best minimum, in the coefficients that
    were `varied`.
    """

    ranges: Ranges
    varied: Array
    axes: Array
    rivals: tuple[Rival, ...] = ()


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The uncertainty of the learned coefficients, with their covariance in the user's units.
    `combinations` are the identifiable products of those that are not identifiable alone."""

    covariance: Array
    combinations: tuple[tuple[str, Estimate], ...]
    alternatives: tuple[tuple[Alternative, Alternative], ...]
    notes: tuple[str, ...] = ()  # on flat evidence and rival minima
