"""The posterior of the inputs' errors: a Kalman smoother, as one banded linear system.

The unknowns of a cell are the multipliers of its state equation, the next state, and its errors
over their shocks' deviations, η. The regression's own columns join by a Schur complement.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgbtrf, dgbtrs

from epgp.arrays import Array
from epgp.inference.inputs.cells import Cells
from epgp.inference.inputs.realisation import Realisation
from epgp.solutions.responses.drives import Drive


def _on_cells(cells: Array, rows: Array, count: int) -> sparse.csr_array:
    """Each of some rows (n, k), placed on the k unknowns of its cell."""
    size = rows.shape[1]
    columns = (cells[:, None] * size + np.arange(size)).ravel().astype(np.int32)
    ends = size * np.arange(len(rows) + 1, dtype=np.int32)
    return sparse.csr_array((rows.ravel(), columns, ends), shape=(len(rows), count * size))


@dataclass(frozen=True, eq=False)
class Chain:
    """The sparse maps from the unknowns of all cells, with errors in place of η."""

    cells: Cells
    model: Realisation
    drives: Sequence[Drive]

    @property
    def _sizes(self) -> tuple[int, int]:
        return len(self.cells.logs), len(self.model.transition)

    def _picked(self, first: int, count: int, lag: int = 0) -> sparse.csr_array:
        within = sparse.eye_array(count, self._sizes[0] + 2 * self._sizes[1], k=first)
        return sparse.kron(sparse.eye_array(self.cells.count, k=-lag), within, "csr")

    @cached_property
    def errors(self) -> sparse.csr_array:
        return self._picked(2 * self._sizes[1], self._sizes[0])

    @cached_property
    def maps(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """To the readings; and the state equations, each in the row of its multiplier."""
        (logs, states), model, count = self._sizes, self.model, self.cells.count
        middles = self.cells.edges[:-1] + self.cells.step / 2
        names = [log.name for log in self.cells.logs]
        gains = np.zeros((count, len(self.drives), logs))
        for place, drive in enumerate(self.drives):
            gains[:, place, names.index(drive.name)] = drive.gains(middles)
        every = np.arange(count)
        driving = _on_cells(every.repeat(states), np.concatenate(model.entry @ gains), count)
        before, after = (self._picked(states, states, lag) for lag in (1, 0))
        marched = sparse.kron(sparse.eye_array(count), model.transition, "csr") @ before
        equations = self._picked(0, states).T @ (after - marched - driving @ self.errors)
        direct = np.einsum("rd,rdl->rl", model.direct, gains[model.cells])
        readings = _on_cells(model.cells, direct, count) @ self.errors
        for shares, state in ((1 - model.shares, before), (model.shares, after)):
            readings += _on_cells(model.cells, model.outputs * shares[:, None], count) @ state
        return readings.tocsr(), equations.tocsr()

    def read(self, errors: Array) -> Array:
        """What errors (cells, logs) add to the readings."""
        readings, equations = self.maps
        known = self.errors.T @ self.errors
        factors = _Banded(known, equations, equations.T - known @ equations.T)
        return np.asarray(readings @ factors.solve(self.errors.T @ errors.reshape(-1, 1)))[:, 0]


class _Banded:
    """The LU factors of a sum of sparse matrices, whose entries lie near its diagonal."""

    def __init__(self, *terms: sparse.csr_array | sparse.csc_array) -> None:
        entries = [own.tocoo(copy=False) for own in terms]
        self._reach = reach = max(int(np.abs(own.row - own.col).max(initial=0)) for own in entries)
        band = np.zeros((terms[0].shape[0], 3 * reach + 1)).T
        for own in entries:
            band[2 * reach + own.row - own.col, own.col] += own.data
        self._factors, self._pivots, _ = dgbtrf(band, reach, reach, overwrite_ab=True)

    @property
    def log_determinant(self) -> float:
        return float(np.log(np.abs(self._factors[2 * self._reach])).sum())

    def solve(self, columns: Array) -> Array:
        return np.asarray(dgbtrs(self._factors, self._reach, self._reach, columns, self._pivots)[0])


@dataclass(frozen=True, eq=False)
class Smoothed:
    """For k sets of readings: the errors and the standardised shocks (cells, logs, k), the weights
    of the columns, and the whitened residuals."""

    errors: Array
    shocks: Array
    weights: Array
    residuals: Array


class Smoother:
    """For shocks of these variances, readings of these deviations, and some further `columns` whose
    weights have these prior `precisions`. A share of each error, its `blend`, acts a cell later."""

    def __init__(
        self,
        chain: Chain,
        shocks: Array,
        blend: Array,
        deviations: Array,
        columns: Array,
        precisions: Array,
    ) -> None:
        self._sizes, self._deviations, pick = np.sqrt(shocks), deviations, chain.errors
        readings, equations = chain.maps
        shares = (self._sizes * (1 - blend)).ravel(), (self._sizes * blend)[:-1].ravel()
        self._errors = sparse.diags_array(shares, offsets=(0, -shocks.shape[1])) @ pick
        scaling = sparse.eye_array(pick.shape[1], format="csr") + pick.T @ (self._errors - pick)
        carried = chain.cells.carried[1:] * self._sizes[:-1] / (self._sizes[1:] + 1e-300)
        self._prior = pick - sparse.diags_array(carried.ravel(), offsets=-shocks.shape[1]) @ pick
        self._readings = sparse.diags_array(1 / deviations) @ readings @ scaling
        equations = equations @ scaling
        normal = (own.T @ own for own in (self._readings, self._prior))
        self._factors = _Banded(*normal, equations, equations.T)
        self._columns = columns / deviations[:, None]
        self._absorbed = self._factors.solve(self._readings.T @ self._columns)
        left = self._columns - self._readings @ self._absorbed
        stacked = np.vstack([left, self._prior @ self._absorbed, np.diag(np.sqrt(precisions))])
        self._root, self._precisions = np.asarray(np.linalg.qr(stacked, "r")), precisions

    def solve(
        self, white: Array, shocks: Array | None = None, pulls: Array | float = 0.0
    ) -> Smoothed:
        """For whitened readings (rows, k). Random `shocks` and `pulls` make a draw."""
        wanted = self._readings.T @ white
        wanted = wanted if shocks is None else wanted + self._prior.T @ shocks
        first = self._factors.solve(wanted)
        slope = self._columns.T @ (white - self._readings @ first)
        slope += np.sqrt(self._precisions)[:, None] * pulls
        weights = np.linalg.solve(self._root, np.linalg.solve(self._root.T, slope))
        found, shape = first - self._absorbed @ weights, (*self._sizes.shape, -1)
        return Smoothed(
            (self._errors @ found).reshape(shape),
            (self._prior @ found).reshape(shape),
            weights,
            white - self._readings @ found - self._columns @ weights,
        )

    def loss(self, targets: Array) -> float:
        """The negative log evidence, with the constant of `Linearised.loss`."""
        own = self.solve((targets / self._deviations)[:, None])
        squares = np.sum(own.residuals**2) + np.sum(own.shocks**2)
        squares += self._precisions @ own.weights[:, 0] ** 2
        volume = np.log(np.abs(np.diagonal(self._root))).sum() + np.log(self._deviations).sum()
        return float((squares + self._factors.log_determinant) / 2 + volume)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """(cells, logs, count): errors from the posterior, less its mean."""
        sizes = len(self._deviations), self._sizes.size, len(self._precisions)
        return self.solve(*(rng.standard_normal((own, count)) for own in sizes)).errors
