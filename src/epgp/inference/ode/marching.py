"""Initial value problems: Radau collocation, one piece after another, with control of the step.

It takes equations that are implicit, stiff or singular at the start, and a whole ensemble at once.
Where stops are close together, as the samples of an input are, a run of pieces is solved together.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.inference.ode.condensing import accumulated, condensed
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.path import Path
from epgp.inference.ode.pieces import NODES, Pieces, Scheme, jet_ranges, least_width
from epgp.precision import EPSILON, HALF_DIGITS, HUGE
from epgp.progress import tick

# A piece that needs more steps is better shortened.
_NEWTON_STEPS = 9
# The control of the step: its largest rise and fall, and the share of the ideal one that is taken.
_GROWTH, _SHRINKING, _SAFETY = 8.0, 0.2, 0.8
# It has stalled if so many trials cover less than this share of the way behind it.
_PATIENCE, _STALLED = 300, 1e-5
# A member is needed to this share of its distance from the leader, and is held where it is once
# that distance is so many of the leader's sizes.
_MEMBER_SHARE, _RUNAWAY = 1e-3, 1e4
# The pieces of a run: at least, and at most for all members together.
_SHORTEST_RUN, _LONGEST_RUN = 4, 2048


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Paths on the mesh of their `leader`, which is the first of them."""

    leader: Path
    numbers: Array  # (pieces, numbers, members)
    values: Array  # (coefficients, members)

    @staticmethod
    def of(*paths: Path) -> Ensemble:
        numbers, values = np.dstack([p.numbers for p in paths]), np.array([p.values for p in paths])
        return Ensemble(paths[0], numbers, values.T)

    def on(self, edges: Array, numbers: Array) -> Ensemble:
        leader = replace(self.leader, edges=edges, numbers=numbers[..., 0])
        return Ensemble(leader, numbers, self.values)


def _solved(guess: Pieces, ranges: Array, is_held: Array) -> tuple[Pieces, Array]:
    """One piece for all members, solved by Newton's method, with the error of each member: infinite
    where that fails."""
    scheme, pieces = guess.scheme, guess
    is_free, is_done = ~scheme.is_state, is_held.copy()
    for _ in range(_NEWTON_STEPS):
        matrices, residuals = pieces.jacobian[:, :, is_free], pieces.residuals
        is_lost = (
            is_held | ~np.isfinite(residuals).all(axis=1) | ~np.all(matrices.any(axis=2), axis=1)
        )
        matrices[is_lost] = np.eye(matrices.shape[1])
        try:
            steps = np.linalg.solve(matrices, np.where(is_lost[:, None], 0, residuals)[..., None])
        except np.linalg.LinAlgError:
            return guess, np.where(is_held, 0, np.inf)
        numbers = pieces.numbers.copy()
        numbers[:, is_free] -= steps[..., 0]
        pieces = replace(pieces, numbers=numbers)
        scales = pieces.scales(np.maximum(ranges, np.ptp(pieces.at_nodes, axis=2).T))
        changes = np.abs(steps[..., 0]) / scales[:, scheme.jet_of[is_free]]
        is_done = ~is_lost & (changes.max(axis=1) < HALF_DIGITS)
        if (is_done | is_lost).all():
            break
    return pieces, np.where(is_held, 0, np.where(is_done, pieces.errors(scales), np.inf))


def _solved_run(guess: Pieces, members: int, ranges: Array) -> tuple[Pieces, Array]:
    """The solution of consecutive pieces, each with all its members in turn. The errors are
    (pieces, members).

    Newton's method converges from the front, and ends once that no longer advances fast.
    """
    scheme, pieces, done = guess.scheme, guess, 0
    states = np.count_nonzero(is_state := scheme.is_state)
    for step in range(_NEWTON_STEPS):
        changes = condensed(pieces)
        maps = (pieces.end_slopes @ changes)[:-members]
        maps[..., -1] += pieces.ends[:-members, scheme.dynamics.is_state]
        maps[..., -1] -= pieces.numbers[members:, is_state]
        moves = accumulated(maps.reshape(-1, members, states, states + 1)).reshape(-1, states)
        moves = np.pad(moves, ((members, 0), (0, 0)))
        steps = (changes[..., :-1] @ moves[..., None])[..., 0] + changes[..., -1]
        pieces = replace(pieces, numbers=pieces.numbers + steps)
        scales = pieces.scales(np.maximum(ranges, np.ptp(pieces.at_nodes, axis=2).T))
        is_done = (np.abs(steps) / scales[:, scheme.jet_of]).max(axis=1) < HALF_DIGITS
        before, done = done, int(np.argmin(np.append(is_done, False)))
        if done == len(is_done) or (step > _NEWTON_STEPS // 2 and done < 1.5 * before):
            break
    return pieces, np.where(is_done, pieces.errors(scales), np.inf).reshape(-1, members)


def _run_edges(time: float, stops: Array, width: float, count: int) -> Array:
    """The edges of up to so many pieces from this time on, which meet the stops and are about as
    wide."""
    ends = np.append(time, stops[:count])
    marks = np.cumsum([0, *np.ceil(np.abs(np.diff(ends)) / (1.1 * width)).clip(1, 1e9)])
    return np.asarray(np.interp(np.arange(min(marks[-1], count) + 1), marks, ends))


def marched(ensemble: Ensemble, stops: Array, tolerance: float, most: int) -> Ensemble:
    """The ensemble, continued through the `stops` from its nearer end.

    It ends early after the `most` trials, or where the leader cannot be continued. Any other member
    that cannot keeps its last value.
    """
    leader, numbers, values = ensemble.leader, ensemble.numbers, ensemble.values
    scheme, span = Scheme(leader.scheme.dynamics), leader.span
    dynamics, is_back, count = scheme.dynamics, stops[0] < leader.edges[0], numbers.shape[2]
    side, sign = (0, -1.0) if is_back else (-1, 1.0)
    time, width, columns = leader.edges[side], leader.pieces.widths[side], values[..., None]
    last = Pieces(scheme, np.zeros(count), np.full(count, width), numbers[side].T, columns)
    jets = last.jets(scheme.reader(np.array([1.0 - is_back])))[..., 0].T
    low, high = leader.pieces.at_nodes.min((1, 2)), leader.pieces.at_nodes.max((1, 2))
    is_first = np.append(True, np.diff(scheme.jet_of) > 0)
    edges, found, is_held = [time], [numbers], np.zeros(count, bool)
    ahead, trials, mark, run = stops, 0, time, _SHORTEST_RUN
    while len(ahead) and trials < most:
        if (trials := trials + 1) % _PATIENCE == 0:
            tick()
            if abs(time - mark) < _STALLED * abs(time - edges[0]):
                break
            mark = time
        least, left = least_width(time, span), abs(ahead[0] - time)
        is_least, width = width <= least, max(width, least)
        end = ahead[0] if left < 1.1 * width else time + sign * min(width, left / 2)
        is_run = len(ahead) > run >= _SHORTEST_RUN and not (is_least or is_held.any())
        is_run = is_run and left < _SHORTEST_RUN * width
        ends = _run_edges(time, ahead, float(width), run) if is_run else np.array([time, end])
        ranges, length = jet_ranges(dynamics, low, high, span), len(ends) - 1
        starts, widths = (own.repeat(count) for own in (ends[:-1], np.diff(ends)))
        first = np.tile(jets[:, scheme.jet_of] * is_first, (length, 1))
        pieces = Pieces(scheme, starts, widths, first, np.tile(columns, (1, length, 1)))
        errors = np.full((length, count), np.inf)
        if is_run:
            with suppress(Unsolved):
                pieces, errors = _solved_run(pieces, count, ranges)
        else:
            pieces, errors[0] = _solved(pieces, ranges, is_held)
        sizes = (ranges + np.abs(jets[0]))[dynamics.is_state]
        apart = (np.abs(jets - jets[0])[:, dynamics.is_state] / sizes).max(axis=1)
        excess = errors / np.maximum(tolerance, _MEMBER_SHARE * np.minimum(apart, 1e-3))
        # What a singular start or a jump adds on the narrowest piece cannot be helped.
        is_failed = (excess > 1) & ~(is_least & (errors < 1e3 * tolerance**0.5))
        kept = int(np.argmax(np.append(is_failed.any(axis=1), True)))
        factors = _SAFETY * (excess.max(axis=1) + EPSILON) ** (-1 / NODES)
        wanted = np.abs(np.diff(ends)) * np.clip(factors, _SHRINKING, _GROWTH)
        # A run that has not converged says nothing about the width.
        is_judged = np.isfinite(excess[: kept + 1]).all(axis=1) | (not is_run)
        if kept == length > 1:
            width = max(np.median(wanted), wanted[-1])
        elif is_judged.any():
            width = wanted[np.flatnonzero(is_judged)[-1]]
        run = min(
            2 * kept if is_run else run + bool(kept), _LONGEST_RUN // count, len(ahead) - kept - 1
        )
        if is_failed[0, 0] and is_least or np.abs(jets[0]).max() > HUGE:
            break
        if not kept:
            is_lost = is_failed[0] & is_least
        else:
            new = (pieces.reversed() if is_back else pieces.numbers).reshape(length, count, -1)
            found.append(new[:kept].swapaxes(1, 2)[:: int(sign)])
            time, is_lost = ends[kept], apart > _RUNAWAY
            jets = pieces.ends[(kept - 1) * count : kept * count].copy()
            low = np.minimum(low, pieces.at_nodes[:, : kept * count : count].min(axis=(1, 2)))
            high = np.maximum(high, pieces.at_nodes[:, : kept * count : count].max(axis=(1, 2)))
            edges += ends[1 : kept + 1].tolist()
            ahead = ahead[np.count_nonzero(sign * (ahead[: kept + 1] - time) <= 0) :]
        is_held |= is_lost
        jets[np.ix_(is_held, dynamics.jet_orders > 0)] = 0
    return ensemble.on(np.union1d(leader.edges, edges), np.concatenate(found[:: int(sign)]))
