"""Periodic values of an ODE with finitely many solutions: its state agrees at both ends."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, basis_size
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, features
from epgp.precision import HALF_DIGITS
from epgp.solutions.space import Space

_SINGULAR = 1e-10


@dataclass(frozen=True, eq=False)
class PeriodicModes(Space):
    """The solutions whose state is the same at the two scaled `ends`."""

    ends: tuple[float, float] = (-1.0, 1.0)

    def _jumps(self, basis: Basis) -> Array:
        """The change of each function's state over the period, relative to the state's usual size.

        The state is every derivative of each unknown below the highest that the equations hold.
        """
        equations = self.system.equations
        orders = (equations.coefficients.any(axis=1) * equations.exponents).max(axis=0)
        order, unknown = np.nonzero(np.arange(orders.max())[:, None] < orders)
        rows = np.zeros((orders.max(), len(order), len(orders)))
        rows[order, np.arange(len(order)), unknown] = 1
        state = PolynomialMatrix(np.arange(orders.max())[:, None], rows)
        fastest = max(np.abs(block.frequencies).max() for block in self.isolated_solutions())
        start, end = (features(basis, [Probe(np.array([[x]]), state)]) for x in self.ends)
        return np.asarray((end - start) / state.row_sizes(np.array([fastest]))[:, None])

    def mode_basis(self) -> tuple[Exponentials, bool]:
        every, by_contours = super().mode_basis()
        _, sizes, directions = np.linalg.svd(self._jumps([every]))
        periodic = directions[np.count_nonzero(sizes > _SINGULAR) :].T
        # Where only zero is periodic, that function stands in for an empty basis.
        return every.combined(periodic if periodic.size else np.zeros((every.size, 1))), by_contours

    def closed(self, particular: Basis) -> tuple[Block, ...] | None:
        """The particular solution plus the modes that make it periodic; None at resonance."""
        if not particular:
            return ()
        every = Space.mode_basis(self)[0]
        left, sizes, right = np.linalg.svd(self._jumps([every]), full_matrices=False)
        rank = np.count_nonzero(sizes > _SINGULAR)
        left, sizes, right = left[:, :rank], sizes[:rank], right[:rank]
        jump = self._jumps(particular) @ np.ones(basis_size(particular))
        size = sum(np.abs(block.coefficients).sum() for block in particular)
        if np.abs(jump - left @ (left.T @ jump)).max() > HALF_DIGITS * size:
            return None
        return (*particular, every.combined(-right.T @ (left.T @ jump / sizes)[:, None]))
