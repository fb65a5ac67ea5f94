"""Whether an ODE is only nearly true: its solution, linearised in a random source too."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from epgp.arrays import Array
from epgp.inference.ode.estimation import BROAD, PathEstimate, design_of, placeholder, whitener
from epgp.inference.ode.path import Path
from epgp.inference.ode.pieces import NODES
from epgp.inference.ode.tangent import Freedom, combined
from epgp.model.model import Model
from epgp.model.terms import Grouped, Hyperprior
from epgp.precision import VANISHING
from epgp.settings import MISFIT_PRICE
from epgp.solvers.optimiser import maximise
from epgp.solvers.ridge import RidgeFit

# Half waves across the readings: of the source at least and for each piece, and of its factors.
_DETAIL, _PER_PIECE, _SLOW = 24, 2.0, 6
# The knots of the source's spectrum, and the limits on its waves and on the design.
_KNOTS, _MOST_WAVES, _MOST_ENTRIES = 4, 400, 1e7


@dataclass(frozen=True, eq=False)
class Forced:
    """An `estimate` whose solution has been continued to the `whole` path.

    The source of each equation is a cosine series, with a spectrum that is piecewise linear in
    logarithms. A term that the law lacks follows the state, and resonates with it. So the source
    also has each of the equation's states times a factor, which is a random walk.
    """

    estimate: PathEstimate
    whole: Path

    def _count(self, across_readings: float, families: int) -> int:
        """The number of the waves in each family, over the whole path."""
        wanted = across_readings * np.ptp(self.whole.edges) / np.ptp(self.estimate.path.edges)
        most = min(
            _MOST_WAVES, _MOST_ENTRIES / max(self.whole.numbers.size, self.estimate.seen.size)
        )
        return max(int(min(wanted, most / families)), 2)

    @cached_property
    def _waves(self) -> int:
        wanted = max(_DETAIL, _PER_PIECE * len(self.estimate.path.numbers))
        return self._count(wanted, len(self.whole.scheme.dynamics.orders))

    @cached_property
    def path(self) -> Path:
        """The path on a mesh that resolves the source."""
        widths = self.whole.pieces.widths / np.ptp(self.whole.edges)
        return self.whole.split(np.ceil(widths * self._waves / 3))

    @cached_property
    def freedom(self) -> Freedom:
        problem = replace(self.estimate.problem, is_bounded=False)
        return Freedom.at(problem, self.path, whitener(self.estimate.seen, self.estimate.noise))

    def _sources(self, equation: int) -> tuple[Array, Array]:
        """One equation's sources (pieces, nodes, r), and how their log variances depend on the
        parameters."""
        own, pieces, edges = self.estimate.path, self.path.pieces, self.path.edges
        dynamics, slopes = own.scheme.dynamics, np.abs(own.pieces.jet_slopes[:, :, equation])
        angles = np.pi * (pieces.times(own.scheme.nodes)[..., None] - edges[0]) / np.ptp(edges)
        is_named = np.isin(dynamics.jet_unknowns, dynamics.jet_unknowns[slopes.any(axis=(0, 1))])
        jets = np.flatnonzero(is_named & dynamics.is_state)
        slow = np.arange(self._count(_SLOW, len(dynamics.orders) * max(len(jets), 1)))
        levels = own.pieces.at_nodes.mean(axis=(1, 2))
        states = ((pieces.at_nodes[n] - levels[n]) / own.ranges[n] for n in jets)
        walks = [state[..., None] * np.cos(angles * slow) / np.maximum(slow, 1) for state in states]
        sources = np.dstack([np.cos(angles * np.arange(self._waves)), *walks])
        knots, logs = np.linspace(0, np.log(self._waves), _KNOTS), np.log1p(np.arange(self._waves))
        hats = np.column_stack([np.interp(logs, knots, own) for own in np.eye(_KNOTS)])
        size = np.sqrt(np.mean((slopes @ own.ranges) ** 2))
        return size * sources, block_diag(hats, np.ones((len(jets) * len(slow), 1)))

    @cached_property
    def _responses(self) -> tuple[tuple[Array, Array], Array]:
        count, parts = len(self.path.scheme.dynamics.orders), []
        sources, memberships = zip(*map(self._sources, range(count)), strict=True)
        for own, unit in zip(sources, np.eye(count), strict=True):
            parts.append((own[:, :, None] * unit[:, None]).reshape(len(own), NODES * count, -1))
        numbers = self.freedom.tangent.response(np.dstack(parts))
        return self.freedom.restoring(numbers, 0.0), block_diag(*memberships)

    @cached_property
    def changes(self) -> tuple[Array, Array]:
        """The changes that keep the equations, and then the response to each source."""
        free, forced = (
            combined(self.freedom.tangent.basis, self.freedom.axes[2]),
            self._responses[0],
        )
        return np.dstack([free[0], forced[0]]), np.hstack([free[1], forced[1]])

    @cached_property
    def fit(self) -> RidgeFit:
        """The ridge fit of the random source, on a design that is given. Its term's basis is a
        placeholder."""
        estimate, (numbers, values) = self.estimate, self.changes
        rows, free = estimate.problem.measurements, len(self.freedom.axes[1])
        jacobian = rows.on(self.path) @ numbers + rows.value_slopes(self.path) @ values
        white = self.freedom.whiten(np.column_stack([jacobian[:, free:], estimate.residuals]))
        membership, squares = self._responses[1], np.sum(white**2, axis=0) + VANISHING
        # At first each family explains the residuals by itself.
        is_walk = np.arange(membership.shape[1]) % (_KNOTS + 1) == _KNOTS
        families = np.where(is_walk, squares[:-1] @ membership, squares[:-1].sum()) + VANISHING
        prior = Hyperprior.around(np.log(squares[-1] / families).clip(-150, 10))
        steps = np.kron(np.eye(is_walk.sum()), np.diff(np.eye(_KNOTS, _KNOTS + 1), axis=0))
        term = Grouped(
            kind="paths",
            basis=placeholder(jacobian.shape[1]).basis,
            theta=prior.mean,
            hyperprior=replace(prior, precision=prior.precision + steps.T @ steps / 9),
            price=MISFIT_PRICE,
            membership=np.pad(membership, ((free, 0), (0, 0))),
            shifts=2 * np.log(BROAD) * (np.arange(jacobian.shape[1]) < free),
        )
        design = design_of(estimate.seen, jacobian, estimate.residuals)
        fit = maximise(Model((term,), estimate.noise), design, nats=0.0)
        assert isinstance(fit, RidgeFit)
        return fit
