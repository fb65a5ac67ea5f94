"""The global search for the coefficients of waves with fronts, by continuation in time.

A speed that is a little off still explains the first arrivals, and then falls out of step. So each
candidate is scored on the early readings that it explains, and refined on ever longer stretches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.coefficients.minima import WIDEST, LeastSquares, LocalMinimum, lowest
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO
from epgp.settings import FEW_STEPS, MANY_STEPS, STALLED

# The readings in the shortest stretch; the candidates for each coefficient in the first scan; and
# the most candidates of any scan that are refined.
_FEWEST, _CANDIDATES, _FOLLOWED = 32, 40, 4
# Each scan that fails is followed by a denser and wider one, up to so many.
_SCANS = 5
# Residuals are noise if neighbours in time are less correlated than this, or if their squares are
# this share of the readings'.
_WHITE, _EXACT = 0.25, 1e-5
# A fit that leaves less than this share needs no other lattice.
_CLOSE = 0.2


@dataclass(frozen=True, eq=False)
class _Candidate:
    """Values of the coefficients. Their `gain`, the fall in the sum of squares, is largest over the
    first `reach` readings in time."""

    values: Array
    gain: float
    reach: int


@dataclass(frozen=True, eq=False)
class Arrivals:
    """Readings at some `times`, and their weighted departures from their `channels`' means.

    `until` gives the least-squares problem of the readings up to a time, and `with_amplitudes`
    solves a problem for the coefficients that enter linearly. `crossings` says how often the waves
    cross a layer at some values of the coefficients.
    """

    times: Array
    channels: Array
    departures: Array
    until: Callable[[float], LeastSquares]
    with_amplitudes: Callable[[LeastSquares, Array], Array]
    crossings: Callable[[Array], float]

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.times, kind="stable")

    @cached_property
    def _whole(self) -> LeastSquares:
        return self.until(float(self.times.max()))

    @cached_property
    def _sorted_departures(self) -> Array:
        return np.asarray(self.departures[self._order])

    @cached_property
    def _by_channel(self) -> Array:
        return np.argsort(self.channels[self._order], kind="stable")

    @cached_property
    def _total(self) -> float:
        return float(self._sorted_departures @ self._sorted_departures)

    def _first(self, count: int) -> LeastSquares:
        """The problem of at least `count` of the first readings, in the order of time and with a
        free offset for each channel. The count is rounded up to a power of √2, so that problems are
        reused."""
        count = int(2 ** (np.ceil(2 * np.log2(max(count, _FEWEST))) / 2))
        end = self.times[self._order[min(count, len(self.times)) - 1]]
        squares, is_early = self.until(float(end)), self.times <= end
        order = np.argsort(self.times[is_early], kind="stable")
        return replace(squares, residuals=lambda v: self._centred(squares.residuals(v)[:, order]))

    @np.errstate(all="ignore")
    def _centred(self, rows: Array) -> Array:
        """Rows (..., n) of the first readings in the order of time, less each channel's mean."""
        channels = self.channels[self._order[: rows.shape[-1]]]
        members = np.unique(channels)[:, None] == channels
        rows = rows - (rows @ members.T / members.sum(axis=1)) @ members
        return np.where(np.isfinite(rows), rows, np.inf)

    def _scored(self, values: Array, rival: Array) -> _Candidate:
        """The candidate at some `values`, scored against a `rival`'s residuals in the order of
        time. The stretch of readings doubles for as long as the candidate keeps gaining on them."""
        best, count = _Candidate(values, -np.inf, 0), _FEWEST
        while True:
            squares = self._first(count)
            own = self.with_amplitudes(squares, values[None])
            residuals = squares.residuals(own)[0]
            theirs = self._centred(rival[: len(residuals)]) ** 2
            if (gains := np.cumsum(theirs - residuals**2)).max() > best.gain:
                best = _Candidate(own[0], gains.max(), int(gains.argmax()) + 1)
            is_over = theirs[best.reach :].sum() > _FEWEST / 2 * np.mean(rival**2)
            if is_over or len(residuals) == len(rival) or not np.isfinite(residuals).all():
                return best
            count *= 2

    def _followed(self, start: _Candidate, scale: float, known: Array) -> _Candidate | None:
        """The candidate after refinement on ever longer stretches; None if it comes near values
        that are already `known`."""
        ranges, count, best = self._whole.ranges, 0, start
        while count < len(self.times) and best.reach >= 0.6 * count:
            count = max(best.reach, 2 * count, _FEWEST)
            found, scale = _implicit_filtering(self._first(count), best.values, scale, FEW_STEPS)
            gaps = np.abs(ranges.to_steps(known) - ranges.to_steps(found.values))
            if (gaps.max(axis=1) < scale / 2).any():
                return None
            best = self._scored(found.values, self._sorted_departures)
        return best

    def _finished(self, end: _Candidate) -> LocalMinimum:
        return _implicit_filtering(self._whole, end.values, 2 / len(self.times), MANY_STEPS)[0]

    @cached_property
    def _survey(self) -> tuple[Array, Array]:
        """A lattice over the whole ranges, and its crossings."""
        whole = self._whole
        values = whole.ranges.candidates(_CANDIDATES * whole.varied.sum(), whole.varied)
        return values, np.array(list(map(self.crossings, values)))

    def _candidates(self, turn: int, axes: Array, others: Array) -> tuple[Array, float]:
        """Rows of coefficients that vary along some `axes`, and their spacing.

        In the first `turn`, the waves must cross at least half a layer, and take four samples or
        more for each crossing. Later turns are finer and wider.
        """
        ranges, (values, crossings) = self._whole.ranges, self._survey
        most = np.bincount(self.channels).max() / 4 * 2**turn
        most = max(most, np.sort(crossings)[len(values) // 4])
        if (is_likely := (crossings > 0.5 / 3**turn) & (crossings <= most)).any():
            sizes, margins = np.abs(values[is_likely] - ranges.origin), 10 ** (ranges.decades / 20)
            ends = sizes.min(axis=0) / margins, sizes.max(axis=0) * margins
            low, high = np.clip(ends, ranges.smallest, ranges.largest)
            high = np.where(ranges.is_place, ranges.largest, high)
            is_signed = (values < ranges.origin)[np.isfinite(crossings)].any(axis=0)
            ranges = replace(ranges, smallest=low, largest=high, signed=ranges.signed & is_signed)
        count = int(_CANDIDATES * 1.7**turn * axes.sum() ** 1.5 / self._whole.varied.sum() ** 0.5)
        rows = np.unique(np.where(axes, ranges.candidates(count, axes), others), axis=0)
        spacing = ranges.decades[axes].max() / count ** (1 / axes.sum() ** 0.5)
        return rows[np.array(list(map(self.crossings, rows))) <= most], spacing

    def _scans(self, ends: list[_Candidate]) -> Iterator[tuple[Array, float, Array]]:
        """For each scan: the candidates, their spacing, and the residuals to beat.

        Lattices get finer until one of the `ends`, which the caller extends, fits closely. Early
        readings say nothing of far layers, so each lattice is followed by a scan of each
        coefficient through the best values. The scans stop when only noise is left, or they gain no
        more.
        """
        varied, share = self._whole.varied, np.inf
        lines = np.eye(len(varied), dtype=bool)[varied & ~self._whole.ranges.is_amplitude]
        for turn in range(_SCANS):
            if (before := share) > _CLOSE:
                yield (
                    *self._candidates(turn, varied, self._whole.ranges.anchor),
                    self._sorted_departures,
                )
            has_lines = varied.sum() > 1 or before <= _CLOSE
            for line in [*(lines if has_lines else ()), None] if ends else ():
                best = max(ends, key=lambda own: own.gain).values
                left = self._first(len(self.times)).residuals(best[None])[0]
                share, own = left @ left / self._total, left[self._by_channel]
                if share < _EXACT or (share < 0.8 and own[1:] @ own[:-1] < _WHITE * (own @ own)):
                    return
                if line is not None:
                    yield (
                        *self._candidates(turn, line, best),
                        left if share < 0.5 else self._sorted_departures,
                    )
            if STALLED * before < share <= _CLOSE:
                return

    def minima(self) -> list[LocalMinimum]:
        found, ends, ranges = list[LocalMinimum](), list[_Candidate](), self._whole.ranges
        for values, scale, rival in (own for own in self._scans(ends) if len(own[0])):
            judged = [self._scored(own, rival) for own in values]
            values, gains = np.array([c.values for c in judged]), np.array([c.gain for c in judged])
            places = lowest(ranges, values, -gains, len(values))
            for place in places[np.unique(-gains[places], return_index=True)[1][:_FOLLOWED]]:
                known = np.reshape([own.values for own in found], (-1, values.shape[1]))
                is_worthy = gains[place] == gains.max() or gains[place] > 0.3 * gains.max()
                if is_worthy and (end := self._followed(judged[place], scale, known)):
                    if end.gain > 0.8 * max([self._total / 2, *(own.gain for own in ends)]):
                        found.append(self._finished(end))
                        ends.append(self._scored(found[-1].values, self._sorted_departures))
                    ends.append(end)
        return found or [self._finished(own) for own in sorted(ends, key=lambda e: e.gain)[-1:]]


def _implicit_filtering(
    squares: LeastSquares, values: Array, scale: float, rounds: int
) -> tuple[LocalMinimum, float]:
    """A local minimum and the last `scale`, by Kelley's implicit filtering.

    It takes Gauss–Newton steps with central differences over a scale that shrinks. Unlike a
    derivative, those see a jump pass the readings.
    """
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
        step = np.linalg.lstsq(slopes.T, np.nan_to_num(residuals, posinf=0), NEGLIGIBLE)[0]
        tried, beside = np.vstack([values, tried]), np.vstack([residuals, beside])
        for share in (1, 0.25) if step.any() else ():
            move = share * (step / max(np.abs(step).max(), 1)) @ directions
            tried = np.vstack([tried, ranges.clipped(ranges.to_values(place + move))])
            beside = np.vstack([beside, squares.residuals(tried[-1:])])
            if squares.losses(beside[-1]) <= squares.losses(residuals):
                break
        losses = squares.losses(beside)
        values, residuals = tried[losses.argmin()], beside[losses.argmin()]
        if np.ptp(losses) < 1 or scale < NUMERICAL_ZERO:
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
