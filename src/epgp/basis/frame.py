"""The change of units that makes a fit independent of the user's units and origin."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.precision import NUMERICAL_ZERO

# How hard the box pulls on the scales of the variables, against the terms of the equations.
_BOX_WEIGHT = 0.03


@dataclass(frozen=True, eq=False)
class Frame:
    """Positions are centre + scale·x with x in [−1, 1]; the unknowns are balance·f."""

    centre: Array
    scale: Array
    balance: Array

    @property
    def box(self) -> Array:
        """(2, d): the lower and the upper corner."""
        return np.array([self.centre - self.scale, self.centre + self.scale])

    def normalised(self, positions: Array) -> Array:
        return np.asarray((positions - self.centre) / self.scale)

    def positions(self, points: Array) -> Array:
        return np.asarray(self.centre + points * self.scale)

    def operator(self, operator: PolynomialMatrix) -> PolynomialMatrix:
        """The operator on scaled functions that gives the same values, in the user's units."""
        stretched = operator.stretched(1 / self.scale)
        return stretched.with_coefficients(stretched.coefficients * self.balance)


def natural_scales(matrix: PolynomialMatrix, half_widths: Array) -> tuple[Array, Array]:
    """Scales of the variables and the unknowns that make the terms of each equation alike in size.

    Where the equations leave a choice, the variables stay near their non-zero `half_widths`.
    This is least squares on the logarithms of the coefficients.
    """
    term, row, column = np.nonzero(matrix.coefficients)
    dimension = len(half_widths)
    known = half_widths > 0
    start = np.log(np.where(known, half_widths, half_widths.max() if known.any() else 1.0))
    powers = matrix.exponents[term]
    terms = np.hstack([-powers, np.eye(matrix.columns)[column], np.eye(matrix.rows)[row]])
    penalties = np.where(known, _BOX_WEIGHT, 1e-4 * _BOX_WEIGHT)
    system = np.vstack([terms, penalties[:, None] * np.eye(dimension, terms.shape[1])])
    sizes = np.log(np.abs(matrix.coefficients[term, row, column])) - powers @ start
    solution = np.linalg.lstsq(
        system, np.append(-sizes, np.zeros(dimension)), rcond=NUMERICAL_ZERO
    )[0]
    balance = solution[dimension : dimension + matrix.columns]
    return np.exp(start + solution[:dimension]), np.exp(balance)


def coupled_groups(matrix: PolynomialMatrix) -> Array:
    """For each unknown, the label of the group of unknowns that the equations couple."""
    mentions = (matrix.coefficients != 0).any(axis=0).astype(int)
    return np.asarray(connected_components(mentions.T @ mentions, directed=False)[1])
