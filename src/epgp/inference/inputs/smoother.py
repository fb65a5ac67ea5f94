"""The posterior of the inputs' errors, by a Kalman smoother.

The state of a cell is that of the system at its start, and each input's error on it. The columns of
the regression are the border of that model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.inputs.cells import ErrorCells
from epgp.inference.inputs.realisation import Realisation
from epgp.inference.state_space import StateSpace
from epgp.solutions.responses.drives import Drive


@dataclass(frozen=True, eq=False)
class Chain:
    """How the errors on some `cells` reach the readings, through these `drives` of a `model`."""

    cells: ErrorCells
    model: Realisation
    drives: Sequence[Drive]

    @cached_property
    def _gains(self) -> Array:
        """(cells, drives, logs)."""
        cells, names = self.cells, [log.name for log in self.cells.logs]
        found = np.zeros((cells.count, len(self.drives), len(names)))
        for place, drive in enumerate(self.drives):
            found[:, place, names.index(drive.name)] = drive.gains(
                cells.edges[:-1] + cells.step / 2
            )
        return found

    @property
    def acting(self) -> slice:
        """The entries of a cell's state that hold the errors acting on it."""
        return slice(len(self.model.transition), len(self.model.transition) + len(self.cells.logs))

    def state_space(self, shocks: Array, blend: Array, weights: Array | float) -> StateSpace:
        """The state-space model for shocks of these variances, and readings with these `weights`.

        A share of each error, its `blend`, acts a cell later. If any does, the state also holds the
        errors before blending.
        """
        model, acting, (count, logs) = self.model, self.acting, shocks.shape
        size, inner, each = acting.stop + logs * bool(blend.any()), acting.start, np.arange(logs)
        transitions, kicks = np.zeros((count, size, size)), np.zeros((count, size, logs))
        transitions[:, :inner, :inner] = model.transition
        transitions[1:, :inner, acting] = model.entry @ self._gains[:-1]
        own = size - logs + each
        transitions[:, own, own], kicks[:, own, each] = self.cells.carried, np.sqrt(shocks)
        if blend.any():
            later = np.roll(blend, 1, axis=0)
            transitions[:, inner + each, own] = (1 - blend) * self.cells.carried + later
            kicks[:, inner + each, each] = (1 - blend) * np.sqrt(shocks)
        # Within a cell, a reading lies between the states at its two ends.
        shares, readers = model.shares[:, None], np.zeros((len(model.cells), size))
        readers[:, :inner] = (
            1 - shares
        ) * model.outputs + shares * model.outputs @ model.transition
        direct = model.direct + shares * model.outputs @ model.entry
        readers[:, acting] = np.einsum("rd,rdl->rl", direct, self._gains[model.cells])
        first, none = np.pad(kicks[0], ((0, 0), (0, size - logs))), np.zeros(0)
        return StateSpace(
            transitions, none, kicks, first, model.cells, (readers.T * weights).T, none
        )

    def read(self, errors: Array) -> Array:
        """What errors (cells, logs) add to the readings."""
        own = self.state_space(0 * errors, 0 * errors, 1.0)
        own.transitions[:, self.acting] = 0
        drives = np.zeros((*own.transitions.shape[:2], 1))
        drives[:, self.acting, 0] = errors
        rows = len(own.places)
        return replace(own, drives=drives, offsets=np.zeros((rows, 1))).residuals[:rows, 0]


@dataclass(frozen=True, eq=False)
class Smoothed:
    """For k sets of readings: the errors and the standardised shocks (cells, logs, k), the weights
    of the columns, and the whitened residuals."""

    errors: Array
    shocks: Array
    weights: Array
    residuals: Array


class Smoother:
    """The Kalman smoother for shocks of these variances, readings of these deviations, and some
    further `columns` whose weights have these prior `precisions`."""

    def __init__(
        self,
        chain: Chain,
        shocks: Array,
        blend: Array,
        deviations: Array,
        columns: Array,
        precisions: Array,
    ) -> None:
        self._model, self._acting = chain.state_space(shocks, blend, 1 / deviations), chain.acting
        self._deviations, self._pulls = deviations, np.diag(np.sqrt(precisions))
        self._means, self._residuals = self._smoothed(columns / deviations[:, None], None)
        self._left, self._root = np.linalg.qr(np.vstack([self._residuals, self._pulls]))

    def _smoothed(self, offsets: Array, shocks: Array | None) -> tuple[Array, Array]:
        """The smoothed errors; and the rows' residuals, followed by the change of the standardised
        `shocks`."""
        model, (count, size, logs) = self._model, self._model.shocks.shape
        drives = (
            np.zeros((count, size, offsets.shape[1])) if shocks is None else model.shocks @ shocks
        )
        found = model.given(drives, offsets)
        unused = len(offsets) + np.arange(logs, size)
        return found.means[:, self._acting].copy(), np.delete(found.residuals, unused, axis=0)

    def solve(
        self, white: Array, shocks: Array | None = None, pulls: Array | None = None
    ) -> Smoothed:
        """The smoothed errors for whitened readings (rows, k). Random `shocks` and `pulls` make a
        draw."""
        errors, residuals = self._smoothed(-white, shocks)
        pulls = np.zeros((len(self._pulls), white.shape[1])) if pulls is None else pulls
        weights = -np.linalg.solve(self._root, self._left.T @ np.vstack([residuals, pulls]))
        rows, moves = np.split(residuals + self._residuals @ weights, [len(white)])
        moves = moves.reshape(errors.shape) + (0 if shocks is None else shocks)
        return Smoothed(errors + self._means @ weights, moves, weights, -rows)

    def loss(self, targets: Array) -> float:
        """The negative log evidence, with the same constant as `LinearisedFit.loss`."""
        own = self.solve((targets / self._deviations)[:, None])
        squares = sum(
            np.sum(part**2) for part in (own.residuals, own.shocks, self._pulls @ own.weights)
        )
        volume = np.log(np.abs(np.diagonal(self._root))).sum() + np.log(self._deviations).sum()
        return float((squares + self._model.log_determinant) / 2 + volume)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """(cells, logs, count): errors from the posterior, less its mean."""
        shapes = self._deviations.shape, self._means.shape[:2], self._pulls.shape[:1]
        return self.solve(*(rng.standard_normal((*own, count)) for own in shapes)).errors
