"""The global search for the coefficients of waves with fronts, by continuation in time.

A speed that is a little off still explains the first arrivals, and then falls out of step. So each
candidate is judged by the stretch that it explains, and refined on ever longer ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from epgp.arrays import Array
from epgp.inference.coefficients.minima import WIDEST, LeastSquares, LocalMinimum, lowest

# The readings of the shortest stretch; the candidates of the first scan for each coefficient, and
# those of any scan that are followed.
_FEWEST, _CANDIDATES, _FOLLOWED = 32, 40, 4
_SCANS, _ROUNDS, _LAST_ROUNDS = 5, 4, 30
# Residuals whose neighbours in time are less correlated than this are noise.
_WHITE = 0.25


@dataclass(frozen=True, eq=False)
class _Candidate:
    """It explains most, a sum of squares `gain`, over the first readings up to its `reach`."""

    values: Array
    gain: float
    reach: int


@dataclass(frozen=True, eq=False)
class Arrivals:
    """Readings at some `times`, and their weighted departures from their `channels`' means.

    `until` gives the problem of those up to a time, in their order, and `with_amplitudes` solves a
    problem for the coefficients that are linear.
    """

    times: Array
    channels: Array
    departures: Array
    until: Callable[[float], LeastSquares]
    with_amplitudes: Callable[[LeastSquares, Array], Array]

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.times, kind="stable")

    @cached_property
    def _whole(self) -> LeastSquares:
        return self.until(float(self.times.max()))

    @cached_property
    def _total(self) -> float:
        return float(self.departures @ self.departures)

    def _first(self, count: int) -> LeastSquares:
        """The problem of at least so many of the first readings, in the order of time. The lengths
        are rounded up to a few."""
        count = int(2 ** (np.ceil(2 * np.log2(max(count, _FEWEST))) / 2))
        end = self.times[self._order[min(count, len(self.times)) - 1]]
        squares, order = (
            self.until(float(end)),
            np.argsort(self.times[self.times <= end], kind="stable"),
        )
        return replace(squares, residuals=lambda values: squares.residuals(values)[:, order])

    def _judged(self, values: Array, rival: Array) -> _Candidate:
        """Against the residuals of a `rival`, for as long as it keeps gaining on them."""
        sums, count = np.cumsum(rival[self._order] ** 2), _FEWEST
        best = _Candidate(values, -np.inf, 0)
        while True:
            squares = self._first(count)
            own = self.with_amplitudes(squares, values[None])
            residuals = squares.residuals(own)[0]
            gains = np.nan_to_num(sums[: len(residuals)] - np.cumsum(residuals**2), nan=-np.inf)
            if gains.max() > best.gain:
                best = _Candidate(own[0], gains.max(), int(gains.argmax()) + 1)
            lost = sums[len(residuals) - 1] - sums[max(best.reach - 1, 0)]
            is_over = lost > _FEWEST / 2 * sums[-1] / len(sums) or not np.isfinite(residuals).all()
            if is_over or len(residuals) == len(sums):
                return best
            count *= 2

    def _followed(self, start: _Candidate, scale: float, known: Array) -> _Candidate | None:
        """Refined on longer and longer stretches; None if it comes to a row that is `known`."""
        ranges, count, best = self._whole.ranges, 0, start
        while count < len(self.times) and best.reach >= 0.6 * count:
            count = max(best.reach, 2 * count, _FEWEST)
            found, scale = _filtered(self._first(count), best.values, scale, _ROUNDS)
            gaps = np.abs(ranges.to_steps(known) - ranges.to_steps(found.values))
            if (gaps.max(axis=1) < scale / 2).any():
                return None
            best = self._judged(found.values, self.departures)
        return best

    def _finished(self, end: _Candidate) -> LocalMinimum:
        return _filtered(self._whole, end.values, 2 / len(self.times), _LAST_ROUNDS)[0]

    def _scans(self, ends: list[_Candidate]) -> Iterator[tuple[Array, Array, int]]:
        """Candidates, the residuals to beat, and how many there are along a line.

        A lattice comes first. Early readings say nothing of far layers, so ever finer lines through
        the best of the `ends` follow, until that leaves only noise.
        """
        ranges, varied = self._whole.ranges, self._whole.varied
        yield ranges.candidates(_CANDIDATES * varied.sum(), varied), self.departures, _CANDIDATES
        axes = np.eye(len(varied), dtype=bool)[varied & ~ranges.is_amplitude]
        for turn, axis in product(range(1, _SCANS), axes) if ends else ():
            best = max(ends, key=lambda own: own.gain).values
            left = self._whole.residuals(best[None])[0]
            is_close, own = (
                left @ left < self._total / 2,
                left[np.lexsort((self.times, self.channels))],
            )
            if is_close and own[1:] @ own[:-1] < _WHITE * (own @ own):
                return
            count = _CANDIDATES * 2**turn // len(axes) + turn
            line = np.unique(np.where(axis, ranges.candidates(count, axis), best), axis=0)
            yield line, left if is_close else self.departures, count

    def minima(self) -> list[LocalMinimum]:
        found, ends, ranges = list[LocalMinimum](), list[_Candidate](), self._whole.ranges
        for values, rival, count in self._scans(ends):
            judged = [self._judged(own, rival) for own in values]
            gains = np.array([own.gain for own in judged])
            for place in lowest(ranges, values, -gains, _FOLLOWED):
                known = np.reshape([own.values for own in found], (-1, values.shape[1]))
                is_worthy = gains[place] == gains.max() or gains[place] > 0.3 * gains.max()
                scale = ranges.decades[self._whole.varied].max() / count
                if is_worthy and (end := self._followed(judged[place], scale, known)):
                    if end.gain > 0.8 * max([self._total / 2, *(own.gain for own in ends)]):
                        found.append(self._finished(end))
                        end = self._judged(found[-1].values, self.departures)
                    ends.append(end)
        return found or [self._finished(own) for own in sorted(ends, key=lambda e: e.gain)[-1:]]


def _filtered(
    squares: LeastSquares, values: Array, scale: float, rounds: int
) -> tuple[LocalMinimum, float]:
    """Kelley's implicit filtering: Gauss–Newton steps, with central differences over a `scale` that
    shrinks. Unlike a derivative, they see a jump pass the readings. Also the last scale."""
    ranges, directions = squares.ranges, squares.directions
    residuals, size = squares.residuals(values[None])[0], len(directions)
    jacobian = np.zeros((size, len(residuals)))
    for _ in range(rounds):
        place = ranges.to_steps(values)
        tried = ranges.clipped(
            ranges.to_values(place + scale * np.vstack([directions, -directions]))
        )
        beside = squares.residuals(tried)
        slopes = np.nan_to_num(beside[size:] - beside[:size], posinf=0, neginf=0) / (2 * scale)
        jacobian = np.where(slopes.any(axis=1, keepdims=True), slopes, jacobian)
        step = np.linalg.lstsq(slopes.T, np.nan_to_num(residuals, posinf=0), 1e-8)[0]
        tried, beside = np.vstack([values, tried]), np.vstack([residuals, beside])
        for share in (1, 0.25) if step.any() else ():
            move = share * (step / max(np.abs(step).max(), 1)) @ directions
            tried = np.vstack([tried, ranges.clipped(ranges.to_values(place + move))])
            beside = np.vstack([beside, squares.residuals(tried[-1:])])
            if squares.losses(beside[-1]) <= squares.losses(residuals):
                break
        losses = squares.losses(beside)
        values, residuals = tried[losses.argmin()], beside[losses.argmin()]
        if np.ptp(losses) < 1 or scale < 1e-11:
            break
        if (
            np.abs(ranges.to_steps(values) - place).max() < scale / 2
            or losses[0] - losses.min() < 1
        ):
            scale /= 3
    loss = float(squares.losses(residuals))
    variance = np.exp(2 * loss / squares.freedom) / squares.freedom
    curvatures, turned = np.linalg.eigh(jacobian @ jacobian.T / variance)
    axes = directions.T @ turned / np.sqrt(np.maximum(curvatures, WIDEST**-2))
    return LocalMinimum(values, axes, loss), scale
