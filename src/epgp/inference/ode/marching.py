"""Initial value problems: Radau collocation, one piece after another, with control of the step.

It takes equations that are implicit, stiff or singular at the start, and a whole ensemble at once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.inference.ode.path import Path
from epgp.inference.ode.pieces import EPSILON, NODES, Pieces, Scheme, jet_ranges, least_width
from epgp.progress import tick

_NEWTON_STEPS, _CONVERGED = 9, 1e-7
_GROWTH, _SHRINKING, _SAFETY = 8.0, 0.2, 0.8
# It has stalled if so many trials cover less than this share of the way behind it.
_PATIENCE, _STALLED = 300, 1e-5
_LARGEST = 1e100
# A member is needed to this share of its distance from the leader, and is held where it is once
# that distance is so many of the leader's sizes.
_MEMBER_SHARE, _RUNAWAY = 1e-3, 1e4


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
    """By Newton's method, with the error of each member: infinite where that fails."""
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
        is_done = ~is_lost & (changes.max(axis=1) < _CONVERGED)
        if (is_done | is_lost).all():
            break
    return pieces, np.where(is_held, 0, np.where(is_done, pieces.errors(scales), np.inf))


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
    ahead, trials, mark = stops.tolist(), 0, time
    while ahead and trials < most:
        if (trials := trials + 1) % _PATIENCE == 0:
            tick()
            if abs(time - mark) < _STALLED * abs(time - edges[0]):
                break
            mark = time
        least, left = least_width(time, span), abs(ahead[0] - time)
        is_least, width = width <= least, max(width, least)
        end = ahead[0] if left < 1.1 * width else time + sign * min(width, left / 2)
        ranges, widths = jet_ranges(dynamics, low, high, span), np.full(count, end - time)
        guess = Pieces(scheme, np.full(count, time), widths, jets[:, scheme.jet_of], columns)
        guess.numbers[:, ~is_first] = 0
        pieces, errors = _solved(guess, ranges, is_held)
        sizes = (ranges + np.abs(jets[0]))[dynamics.is_state]
        apart = (np.abs(jets - jets[0])[:, dynamics.is_state] / sizes).max(axis=1)
        excess = errors / np.maximum(tolerance, _MEMBER_SHARE * np.minimum(apart, 1e-3))
        # What a singular start or a jump adds on the narrowest piece cannot be helped.
        is_failed = (excess > 1) & ~(is_least & (errors < 1e3 * tolerance**0.5))
        factor = _SAFETY * (excess.max() + EPSILON) ** (-1 / NODES)
        width = abs(end - time) * np.clip(factor, _SHRINKING, _GROWTH)
        if is_failed[0] and is_least or np.abs(jets[0]).max() > _LARGEST:
            break
        if is_failed.any():
            is_lost = is_failed & is_least
        else:
            found.append((pieces.reversed() if is_back else pieces.numbers).T[None])
            time, jets, is_lost = end, pieces.ends.copy(), apart > _RUNAWAY
            low = np.minimum(low, pieces.at_nodes[:, 0].min(axis=1))
            high = np.maximum(high, pieces.at_nodes[:, 0].max(axis=1))
            edges.append(time)
            ahead = ahead[int(time == ahead[0]) :]
        is_held |= is_lost
        jets[np.ix_(is_held, dynamics.jet_orders > 0)] = 0
    return ensemble.on(np.union1d(leader.edges, edges), np.concatenate(found[:: int(sign)]))
