"""Random functions of time that disturb an ODE: the errors of its inputs, and a random source.

Each is a Gauss–Markov chain on some nodes, and is held or straight between them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.equations.expressions import ZERO, Expression, logged, symbol, total
from epgp.equations.inputs import Input
from epgp.inference.ode.condensing import accumulated
from epgp.inference.ode.continuation import MARGIN
from epgp.inference.ode.dynamics import Dynamics
from epgp.inference.ode.path import Path
from epgp.inference.ode.rows import PathProblem
from epgp.precision import NEGLIGIBLE, TINY

# The cells of a gap at most, and the stretches of the log that tell how it would be missed.
_GAP_CELLS, _STRETCHES = 32, 200
# The cells of a random source: across the readings at least and at most, and on each side of them.
_FEWEST_CELLS, _MOST_CELLS, _OUTER_CELLS = 48, 3000, 500
# A symbol that no equation has.
_SPARE = 1 << 20


@dataclass(frozen=True, eq=False)
class Disturbance:
    """At node j it is vⱼ = carriedⱼ·vⱼ₋₁ + shocksⱼ·εⱼ, for independent standard normal εⱼ.

    It is added to its `target`, which is an input's name or an equation's number. Its `log` has
    the nodes and its present values, and `unit` is about the largest size that it could have.
    """

    target: str | int
    log: Input
    unit: float
    carried: Array
    shocks: Array
    noises: Array  # the part of the shocks that is the noise of a sample

    def at(self, values: Array) -> Disturbance:
        return replace(self, log=replace(self.log, values=values))

    @property
    def is_source(self) -> bool:
        return isinstance(self.target, int)

    @property
    def deviations(self) -> Array:
        """The disturbance's deviation at each node, before any readings."""
        maps = np.column_stack([self.carried, self.shocks])[:, None] ** 2
        return np.asarray(np.sqrt(accumulated(maps)[:, 0]))

    def stationary(self, density: float, time: float) -> Disturbance:
        """An Ornstein–Uhlenbeck process with that correlation `time`, in whose spectrum the low
        frequencies have that `density`, however wide the cells are."""
        steps = np.diff(self.log.times)
        widths = np.append(steps[0], steps)
        carried = np.append(0, np.exp(-steps / time))
        variances = density / widths * np.tanh(widths / time / 2) * (1 - carried**2)
        return replace(self, carried=carried, shocks=self.unit * np.sqrt(variances))


def _bridging(own: Input, steps: float) -> tuple[Array, Array, Array]:
    """The nodes inside a gap of so many usual `steps`, as shares of it, and the chain's `carried`
    and `shocks` on them.

    A gap of that length is cut out of the log at many places, and the chain is fitted to the errors
    of interpolating across it.
    """
    count = round(steps)
    offsets = np.unique(np.linspace(1, count - 1, _GAP_CELLS).round()).astype(int)
    firsts = np.unique(np.linspace(0, len(own.values) - 1, _STRETCHES).astype(int))
    if len(fitting := firsts[firsts + count < len(own.values)]) > len(firsts) / 2:
        firsts = fitting
    start, end = (own.values.take(firsts + n, mode="wrap")[:, None] for n in (0, count))
    bridges = start + (end - start) * offsets / count * (own.style != "held")
    misses = own.values.take(firsts[:, None] + offsets, mode="wrap") - bridges
    squares = np.mean(misses**2, axis=0)
    carried = np.mean(misses[:, 1:] * misses[:, :-1], axis=0) / (squares[:-1] + TINY)
    left = np.append(squares[0], squares[1:] - carried**2 * squares[:-1])
    return offsets / count, np.append(0, carried), np.sqrt(np.maximum(left, 0))


def _error(own: Input) -> Disturbance:
    """The disturbance of an input: the noise of each sample, and the error of interpolation in each
    gap."""
    times, chains = np.union1d(own.times, own.span), dict[int, tuple[Array, Array, Array]]()
    parts = [np.outer([1, 0, 0, 0], times) + np.array([[0], [0], [own.noise], [own.noise]])]
    for gap in own.gaps:
        steps = round((length := times[gap + 1] - times[gap]) / own.usual_steps[gap])
        if steps not in chains:
            chains[steps] = _bridging(own, steps)
        shares, carried, shocks = chains[steps]
        parts.append(np.array([times[gap] + length * shares, carried, shocks, 0 * shocks]))
    nodes = np.hstack(parts)
    times, carried, shocks, noises = nodes[:, np.argsort(nodes[0])]
    log = Input(f"{own.name} (error)", None, "linear", times, 0 * times)
    log = replace(log, style="held") if own.style == "held" else log
    return Disturbance(own.name, log, float(shocks.max()), carried, shocks, noises)


def is_disturbable(problem: PathProblem) -> bool:
    """Whether the path is a Markov chain of states, which a period or a singular end rules out."""
    return not (problem.problem.enclosure.region.periods or problem.singular_ends)


def input_errors(problem: PathProblem) -> tuple[Disturbance, ...]:
    """The disturbance of each input that has a noise, or a gap in the domain."""
    (low, high), found = problem.box, []
    if not is_disturbable(problem):
        return ()
    for own in problem.dynamics.inputs:
        if own.noise or ((own.times[own.gaps] < high) & (own.times[own.gaps + 1] > low)).any():
            found.append(_error(own))
    return tuple(own for own in found if own.unit)


def _source_nodes(problem: PathProblem) -> Array:
    """The nodes of a random source: as far apart as the readings, and where they can be on times
    that are edges anyway."""
    (first, last), width = problem.hull, np.ptp(problem.box)
    low, high = np.clip(problem.box + MARGIN * width * np.array([-1, 1]), *problem.dynamics.covered)
    steps = np.diff(np.unique(problem.fixed_rows[0].times))
    usual = np.median(steps) if len(steps) else width
    step = np.clip(usual, (last - first) / _MOST_CELLS, (last - first) / _FEWEST_CELLS)
    found = []
    for start, end, most in (
        (low, first, _OUTER_CELLS),
        (first, last, np.inf),
        (last, high, _OUTER_CELLS),
    ):
        count = int(np.clip(round((end - start) / step), 1, most))
        even, stops = np.linspace(start, end, count + 1), problem.stops_between(start, end)
        if len(stops):
            nearest = stops[np.searchsorted((stops[1:] + stops[:-1]) / 2, even[1:-1])]
            is_near = np.abs(nearest - even[1:-1]) < 0.5 * (end - start) / count
            even[1:-1] = np.where(is_near, nearest, even[1:-1])
        found.append(even)
    nodes = np.unique(np.concatenate(found))
    return np.asarray(nodes[np.diff(nodes, prepend=-np.inf) > NEGLIGIBLE * step])


def random_sources(problem: PathProblem, path: Path) -> tuple[Disturbance, ...]:
    """A random source for each equation, whose unit is the size of its terms along the path."""
    nodes = _source_nodes(problem)
    sizes = np.sqrt(np.mean((np.abs(path.pieces.jet_slopes) @ path.ranges) ** 2, axis=(0, 1)))
    none = 0 * nodes
    return tuple(
        Disturbance(row, Input(f"source {row}", None, "linear", nodes, none), size, *[none] * 3)
        for row, size in enumerate(sizes)
    )


def _added(
    name: str | int, more: Expression | Input, order: int | None, part: Expression
) -> Expression:
    """A rule for rewriting: `part` plus `more`, if it is the input of that name at this `order` of
    its derivatives, or at any for None."""
    if not part.source or part.source.name != name or order not in (None, part.index):
        return part
    return total(part, replace(part, source=more) if isinstance(more, Input) else more)


def disturbed(dynamics: Dynamics, disturbances: Sequence[Disturbance]) -> Dynamics:
    """The dynamics with the disturbances' present values added."""
    residuals, bases = list(dynamics.residuals), dynamics.bases
    for own in disturbances:
        if isinstance(own.target, int):
            residuals[own.target] = total(residuals[own.target], logged(own.log, 0))
        else:
            rule = partial(_added, own.target, own.log, None)
            residuals = [residual.rewritten(rule) for residual in residuals]
            bases = tuple(base.rewritten(rule) for base in bases)
    return replace(dynamics, residuals=tuple(residuals), bases=bases)


def effects(dynamics: Dynamics, own: Disturbance, order: int) -> list[Expression]:
    """Each residual's slope in one derivative of a disturbance, for dynamics that are
    `disturbed`."""
    rule = partial(_added, own.log.name, symbol(_SPARE), order)
    marked = (residual.rewritten(rule) for residual in dynamics.residuals)
    return [residual.derivative(_SPARE).substituted({_SPARE: ZERO}) for residual in marked]
