"""An ODE with disturbances, linearised about a path as a state-space model.

The state on a piece is the change of the path's state at its start, and that of each disturbance
at the two ends of its cell. The border has the coefficients' changes and the sensors' errors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.ode.condensing import condensed
from epgp.inference.ode.disturbances import Disturbance, effects
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.estimation import BROAD
from epgp.inference.ode.path import Path
from epgp.inference.ode.rows import PathProblem, PathRows
from epgp.inference.state_space import StateSpace
from epgp.model.covariance import ErrorCovariance
from epgp.precision import SLIGHT, TINY

# The error of a condition, as a share of its terms. Any less would cost other rows their digits.
_CONDITION_ERROR = SLIGHT


@dataclass(frozen=True, eq=False)
class Perturbation:
    """The `path` has the `disturbances` in its equations. Coefficients change in `units`."""

    problem: PathProblem
    path: Path
    disturbances: Sequence[Disturbance]
    units: Array

    @cached_property
    def cells(self) -> list[Array]:
        """For each disturbance, the node at or before each piece."""
        middles = self.path.edges[:-1] + self.path.pieces.widths / 2
        nodes = (own.log.times for own in self.disturbances)
        return [np.searchsorted(own[1:-1], middles, "right") for own in nodes]

    @property
    def states(self) -> int:
        """The number of the path's own states, which come first."""
        return sum(self.path.scheme.dynamics.orders)

    def _slopes(self, own: Disturbance, cells: Array) -> Array:
        """(pieces, nodes·equations, 2): the residuals' slopes in a disturbance's values at both
        ends of its cell."""
        pieces, nodes = self.path.pieces, own.log.times
        times, widths = pieces.times(pieces.scheme.nodes), np.diff(nodes)[cells, None]
        shares = (times - nodes[cells, None]) / widths * (is_straight := own.log.style != "held")
        level, rate = (
            np.dstack([pieces.read(e) + 0 * times for e in effects(pieces.scheme.dynamics, own, n)])
            for n in (0, 1)
        )
        later = level * shares[..., None] + rate / widths[..., None] * is_straight
        found = own.unit * np.stack([level - later, later], axis=3).reshape(len(times), -1, 2)
        return np.where(np.isfinite(found), found, 0)

    @cached_property
    def changes(self) -> list[Array]:
        """The changes of each piece's numbers: for each entry of its state; and for each
        coefficient, followed by the change that cancels the residuals."""
        path, pieces = self.path, self.path.pieces
        slopes = map(self._slopes, self.disturbances, self.cells)
        found = condensed(pieces, *slopes, pieces.value_slopes * self.units)
        if not np.isfinite(found).all():
            raise Unsolved
        found[..., : self.states] *= path.ranges[path.scheme.dynamics.is_state]
        return np.split(found, [self.states + 2 * len(self.cells)], axis=2)

    @cached_property
    def _ends(self) -> list[Array]:
        """What the `changes` do to the path's state at the start of the next piece, in its
        ranges."""
        path = self.path
        local, border = (path.pieces.end_slopes[:-1] @ own[:-1] for own in self.changes)
        border[..., -1] += path.gaps
        return [own / path.ranges[path.scheme.dynamics.is_state, None] for own in (local, border)]

    def _rows(self, rows: PathRows) -> tuple[Array, Array, Array]:
        """The piece of each row, and what the `changes` do to its residual."""
        own = rows.on(self.path)
        local, border = ((own.matrix[:, None] @ part[own.pieces])[:, 0] for part in self.changes)
        border[:, :-1] += rows.value_slopes(self.path) * self.units
        border[:, -1] += rows.residuals(self.path)
        return own.pieces, local, border

    @cached_property
    def _measurements(self) -> tuple[Array, Array, Array]:
        return self._rows(self.problem.measurements)

    @cached_property
    def _walls(self) -> tuple[Array, Array, Array]:
        pieces, local, border = self._rows(self.problem.walls)
        errors = _CONDITION_ERROR * np.abs(np.hstack([local, border[:, :-1]])).sum(1, keepdims=True)
        return pieces, local / (errors + TINY), border / (errors + TINY)

    def smoother(
        self,
        chains: Sequence[Disturbance],
        errors: ErrorCovariance | None,
        breadth: float = BROAD,
        is_closing: bool = False,
    ) -> StateSpace:
        """The state-space model with the priors of the `chains`. It has the measurements only if
        their `errors` are given.

        The path's first state has the deviation `breadth`. If it `is_closing`, the mean is the
        least change that meets the equations and the conditions.
        """
        (count, _, size), states = self.changes[0].shape, self.states
        shared = _shared_columns(errors)
        transitions, shocks = np.zeros((count, size, size)), np.zeros((count, size, len(chains)))
        drives, first = np.zeros((count, size, len(self.units) + 1)), breadth * np.eye(size)
        transitions[1:, :states], drives[1:, :states] = self._ends
        for place, (own, cells) in enumerate(zip(chains, self.cells, strict=True)):
            now, after, is_new = states + 2 * place, states + 2 * place + 1, np.diff(cells) > 0
            carried, sizes = own.carried[cells + 1], own.shocks[cells + 1] / own.unit
            transitions[1:, now, now], transitions[1:, now, after] = ~is_new, is_new
            transitions[1:, after, after] = np.where(is_new, carried[1:], 1)
            shocks[1:, after, place] = is_new * sizes[1:]
            start = replace(
                own, carried=own.carried[: cells[0] + 1], shocks=own.shocks[: cells[0] + 1]
            )
            spread = start.deviations[-1] / own.unit
            first[now : after + 1, now : after + 1] = [[spread, 0], [carried[0] * spread, sizes[0]]]
            values = own.log.values / own.unit * (not is_closing)
            drives[1:, after, -1] = is_new * (carried * values[cells] - values[cells + 1])[1:]
            drives[0, now : after + 1, -1] = -values[cells[0] : cells[0] + 2]
        places, readers, offsets = self._walls
        slots = [-1] * shared.shape[1]
        offsets, drives = np.insert(offsets, slots, 0, axis=1), np.insert(drives, slots, 0, axis=2)
        if errors is not None:
            pieces, local, border = self._measurements
            missed = border[:, -1] - is_closing * self.problem.measurements.residuals(self.path)
            weights = errors.variances[:, None] ** -0.5
            places, readers = np.append(places, pieces), np.vstack([readers, local * weights])
            offsets = np.vstack(
                [offsets, np.column_stack([border[:, :-1], shared, missed]) * weights]
            )
        return StateSpace(transitions, drives, shocks, first, places, readers, offsets)

    def numbers(self, states: Array, border: Array) -> Array:
        """(pieces, numbers, r): the changes for r sets of states, and of the border with its 1."""
        kept = np.vstack([border[: len(self.units)], border[-1:]])
        return np.asarray(self.changes[0] @ states + self.changes[1] @ kept)

    def moved(self, states: Array) -> tuple[Disturbance, ...]:
        """The disturbances after a change of the states (pieces, n)."""
        found = []
        for place, (own, cells) in enumerate(zip(self.disturbances, self.cells, strict=True)):
            change = np.zeros(len(own.log.times))
            change[cells], change[cells + 1] = states[:, self.states + 2 * place :][:, :2].T
            found.append(own.at(own.log.values + own.unit * change))
        return tuple(found)


def _shared_columns(errors: ErrorCovariance | None) -> Array:
    """(rows, c): what one deviation of each sensor's offset, and of its gain, adds to the rows."""
    if errors is None or errors.is_independent:
        return np.zeros((0 if errors is None else len(errors.variances), 0))
    channels, members = (
        errors.channels,
        np.zeros((len(errors.variances), errors.channels.labels.max() + 1)),
    )
    members[channels.chain, channels.labels] = 1
    columns = np.hstack([members * own[:, None] for own in (errors.offsets, errors.gains)])
    return np.asarray(columns[:, columns.any(axis=0)])
