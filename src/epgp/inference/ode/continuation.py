"""A solution over the whole domain and somewhat past it, with a bound on its numerical error."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from epgp.arrays import Array
from epgp.diagnostics.exactness.check import CONVERGED
from epgp.errors import EquationError
from epgp.inference.ode.marching import Ensemble, marched
from epgp.inference.ode.path import Path
from epgp.inference.ode.pieces import NODES, least_width
from epgp.inference.ode.rows import PathProblem
from epgp.precision import EPSILON, HUGE

# The steps that a march may try: in the box, for each stop, and past the box.
_MOST_TRIALS, _TRIALS_PER_STOP, _TRIALS_OUTSIDE = 20000, 4, 20
# In widths of the box: how far a path may reach past it, and past its later end.
MARGIN, _FORECAST = 0.25, 10.0
# The growth at which a path has blown up; the deviation of a lost path, in its ranges; and the
# error of a path, over its distance from a rougher one.
_BLOWN_UP, _UNKNOWN, _COVER = 1e4, 100.0, 3.0


@dataclass(frozen=True, eq=False)
class Continued:
    """An ensemble over the box. Past each of the `losses` its leader could not be continued, and
    is constant on one last piece."""

    problem: PathProblem
    ensemble: Ensemble
    losses: tuple[float, ...]
    has_blown_up: bool

    @staticmethod
    def of(
        problem: PathProblem, ensemble: Ensemble, tolerance: float, is_far: bool = True
    ) -> Continued:
        """The ensemble, marched to both ends of the box and a margin past them. If it `is_far`, an
        initial value problem goes on much farther past the later end."""
        start, width = ensemble.leader, float(np.ptp(problem.box))
        losses, has_blown_up = list[float](), False

        def towards(ensemble: Ensemble, side: int, end: float, most: int) -> Ensemble:
            now, end = ensemble.leader.edges[side], float(np.clip(end, *problem.dynamics.covered))
            if (end - now if side else now - end) < least_width(end, width):
                return ensemble
            stops = np.append(problem.stops_between(now, end), end)
            if most == _MOST_TRIALS:
                return marched(ensemble, stops, tolerance, most + _TRIALS_PER_STOP * len(stops))
            return marched(ensemble, stops[: most + len(start.numbers) // 4], tolerance, most)

        for side, sign in ((0, -1), (-1, 1)):
            ensemble = towards(ensemble, side, end := problem.box[side], _MOST_TRIALS)
            ensemble = _while_real(ensemble, start, side)
            if sign * (end - (last := ensemble.leader.edges[side])) > 1e-10 * width:
                has_blown_up |= _is_runaway(ensemble.leader, start, side)
                ensemble, losses = _held(ensemble, side, end), [*losses, float(last)]
            elif side not in dict(problem.singular_ends):
                is_forecast = is_far and sign > 0 and start.scheme.is_radau
                reach = _FORECAST if is_forecast else MARGIN
                ensemble = towards(ensemble, side, end + sign * reach * width, _TRIALS_OUTSIDE)
                ensemble = _while_real(ensemble, start, side)
        return Continued(problem, ensemble, tuple(losses), has_blown_up)

    @property
    def path(self) -> Path:
        return self.ensemble.leader

    @cached_property
    def is_lost(self) -> Array:
        """For each piece, whether the march has lost the path there."""
        edges, found = self.path.edges, np.zeros(len(self.path.numbers), dtype=bool)
        found[[0, -1]] = np.isin(edges[[1, -2]], self.losses)
        return found

    @cached_property
    def is_inside(self) -> Array:
        """For each piece: whether it is in the box, and solves the equations."""
        middles, (low, high) = self.path.edges[1:] - self.path.pieces.widths / 2, self.problem.box
        return np.asarray((middles > low) & (middles < high) & ~self.is_lost)

    @cached_property
    def inner(self) -> Path:
        """The part of the path that `is_inside`."""
        return self._part(self.is_inside)

    @property
    def solved(self) -> Path:
        """The part that is not lost."""
        return self._part(~self.is_lost)

    def padded(self, numbers: Array) -> Array:
        """Changes of the `solved` part, as those of the whole path."""
        found = np.zeros((len(self.is_lost), *numbers.shape[1:]))
        found[~self.is_lost] = numbers
        return found

    def _part(self, is_kept: Array) -> Path:
        first, last = np.flatnonzero(is_kept)[[0, -1]]
        edges, numbers = self.path.edges[first : last + 2], self.path.numbers[first : last + 1]
        return replace(self.path, edges=edges, numbers=numbers)

    def refuse_blow_up(self) -> None:
        if self.has_blown_up:
            raise EquationError(
                f"The solution blows up near {self.problem.dynamics.variable} = "
                f"{self.losses[-1]:.4g}. End the domain before that, or check the signs.",
                "domain",
            )

    def residuals(self) -> tuple[tuple[str, float], ...]:
        """The residual of each equation at fresh points, over the size of its terms."""
        path, found = self.inner, dict[str, float]()
        each = path.pieces.fresh_residuals(np.tile(path.ranges, (len(path.numbers), 1)), 0.0)
        squares = np.mean(np.minimum(each[..., 1:-1], 1) ** 2, axis=2) @ path.pieces.widths
        for text, own in zip(self.problem.dynamics.texts, squares, strict=True):
            found[text] = max(found.get(text, 0.0), float(np.sqrt(own / np.ptp(path.edges))))
        return tuple(found.items())

    def errors(self, rougher: Path | None) -> Array:
        """(pieces, J): a bound on each jet's error. It is what each piece adds, and the distance
        from a `rougher` path, which shows how errors grow."""
        path, pieces, dynamics = self.path, self.path.pieces, self.problem.dynamics
        scales = pieces.scales(np.maximum(self.inner.ranges, np.ptp(pieces.at_nodes, axis=2).T))
        found = np.minimum(pieces.errors(scales), 1)[:, None] * scales
        sizes = np.abs(pieces.at_nodes).max(axis=2).T
        # Rounding: of the values, and of positions once they are scaled to the box.
        found += 8 * EPSILON * sizes
        blur = 4 * EPSILON * np.abs(self.problem.box).max()
        found[:, dynamics.is_state] += blur * sizes[:, 1:][:, dynamics.is_state[:-1]]
        if rougher:
            times = pieces.times(path.scheme.nodes)
            each = np.stack([rougher(times.ravel(), n).T for n in range(max(dynamics.orders) + 1)])
            others = each[dynamics.jet_orders, dynamics.jet_unknowns].reshape(pieces.at_nodes.shape)
            found += _COVER * np.abs(others - pieces.at_nodes).max(axis=2).T
        highest = np.abs(self.inner.pieces.at_nodes).max(axis=(1, 2))
        found[self.is_lost] = _UNKNOWN * np.maximum(self.inner.ranges, highest)
        return np.asarray(np.nan_to_num(found, nan=HUGE).clip(0, HUGE))

    def error_series(self, errors: Array) -> Array:
        """(pieces, degrees, unknowns, functions): for each derivative of each unknown, up to one
        past its order, a function in which that is as large as its error."""
        dynamics, widths = self.problem.dynamics, self.path.pieces.widths
        parts = list(zip(dynamics.jet_unknowns, dynamics.jet_orders, errors.T, strict=True))
        parts += [
            (unknown, order + 1, own * NODES**2 / widths * ~self.is_lost)
            for unknown, order, own in parts
            if order == dynamics.orders[unknown]
        ]
        found = np.zeros((len(widths), *self.path.scheme.series.shape[:2], len(parts)))
        for column, (unknown, order, own) in enumerate(parts):
            power = legendre.poly2leg(np.eye(order + 1)[order]) / math.factorial(order)
            found[:, : order + 1, unknown, column] = np.outer(own * (widths / 2) ** order, power)
        return found

    def complaints(self, errors: Array) -> tuple[str, ...]:
        name, is_value = self.problem.dynamics.variable, self.problem.dynamics.jet_orders == 0
        cause = "blows up" if self.has_blown_up else "cannot be continued"
        found = [
            f"The solution {cause} at {name} = {own:.4g}, and is unknown past that."
            for own in self.losses
        ]
        if (is_imaginary := self.path.is_imaginary & self.is_inside).any():
            found.append(
                f"From {name} = {self.path.edges[is_imaginary.argmax()]:.4g} on, the equations "
                "take the root of a negative number, which counts as zero."
            )
        shares = (errors / self.inner.ranges)[:, is_value].max(axis=1) * self.is_inside
        if shares.max() > CONVERGED and not found:
            where = self.path.edges[np.flatnonzero(shares > CONVERGED)]
            nearest = where[np.abs(where - self.problem.hull[0]).argmin()]
            found.append(
                f"The solution is chaotic or ill-conditioned: from {name} = {nearest:.4g} on, "
                f"rounding errors grow to {min(shares.max(), 1):.0e} of its size."
            )
        return tuple(found)


def _is_runaway(path: Path, start: Path, side: int) -> bool:
    """Whether the values at one end are far larger than at the start and halfway there."""
    times = np.array(
        [path.edges[side], start.edges[side], (path.edges[side] + start.edges[side]) / 2]
    )
    last, *earlier = np.abs(path(times))
    rates = np.abs(path(times[:1], 1)[0]) * abs(times[0] - times[1])
    sizes = np.max(earlier, axis=0)
    return bool(((last > 10 * sizes) & (rates > _BLOWN_UP * sizes)).any())


def _while_real(ensemble: Ensemble, start: Path, side: int) -> Ensemble:
    """The ensemble without the pieces that were added to one `side` of the `start` from the first
    at which the base of a root is negative."""
    path = ensemble.leader
    edges, is_new = (
        path.edges,
        path.edges[1:] > start.edges[-1] if side else path.edges[:-1] < start.edges[0],
    )
    is_real = ~(path.is_imaginary & is_new)
    kept = np.flatnonzero(np.minimum.accumulate(is_real[:: -1 - 2 * side])[:: -1 - 2 * side])
    return ensemble.on(edges[kept[0] : kept[-1] + 2], ensemble.numbers[kept])


def _held(ensemble: Ensemble, side: int, end: float) -> Ensemble:
    """The ensemble with one more piece, on which all members have the leader's last values."""
    path, scheme = ensemble.leader, ensemble.leader.scheme
    edge = path.edges[[side]]
    held = Path.along(
        scheme,
        lambda t, n: path(edge.repeat(len(t))) * (n == 0),
        np.sort([*edge, end]),
        path.values,
        1,
    )
    parts = np.repeat(held.numbers[..., None], ensemble.numbers.shape[2], 2), ensemble.numbers
    return ensemble.on(np.union1d(path.edges, end), np.concatenate(parts[:: 1 + 2 * side]))
