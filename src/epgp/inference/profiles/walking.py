"""The profile evidence: the highest evidence while one coefficient is held at a value.

A walk leaves the optimum in both directions, by deviations at first and then across the whole
range. Each fit starts from the one before. Shorter walks leave each rival minimum, and each local
minimum that the first walk has met.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.inference.coefficients.minima import RIVAL_NATS
from epgp.inference.fitted import Fitted
from epgp.inference.profiles.held import FAILURES, Carried, Point, Refitted, held_fits
from epgp.precision import NUMERICAL_ZERO
from epgp.problem.ranges import Ranges
from epgp.progress import tick
from epgp.settings import STARTS

# Past so many nats above a minimum, a walk takes longer steps; and a well is not drawn.
_FAR, _HOPELESS = 15.0, 100.0
# The dips that are followed down: their least depth as a share of their loss, and how many.
_DIP, _MOST_DIPS = 0.05, STARTS
# Nats by which a prior must beat that of the fit to replace it.
_JUMP = 1.0


@dataclass(frozen=True, eq=False)
class Profile:
    """The `rises` of the negative log evidence over that in its minimum, at some `values` in rising
    order. They are infinite where no fit was found.

    The range is even in arcsinh(value/`scale`) or, for a place, which has no scale, in the value.
    """

    name: str
    values: Array
    rises: Array
    is_rival: Array
    scale: float | None


def _ends(ranges: Ranges, values: Array) -> Array:
    """(2, coefficients): the ends of the searched ranges, widened to hold these `values`."""
    largest = np.maximum(ranges.largest, 3 * np.abs(values))
    smallest = np.minimum(ranges.smallest, np.abs(values) / 3)
    sizes = np.where(ranges.signed, -largest, smallest), largest
    spans = np.minimum(ranges.span[0], values), np.maximum(ranges.span[1], values)
    ends = np.clip(np.where(ranges.is_place, spans, sizes), ranges.lower, ranges.upper)
    return ranges.to_steps(ends)


def _lies_above(point: Point, curve: Sequence[Point], place: int) -> bool:
    """Whether a `curve` from another walk has better fits on both sides of the point."""
    after = int(np.searchsorted([own.values[place] for own in curve], point.values[place]))
    is_beside = 0 < after < len(curve) and point not in curve
    return is_beside and point.loss > max(curve[after - 1].loss, curve[after].loss)


@dataclass(frozen=True, eq=False)
class Profiler:
    """The profiles of a fit. It fits the problem again, from the readings that were kept, when it
    is first used."""

    fitted: Fitted

    @cached_property
    def _fits(self) -> Carried | Refitted:
        return held_fits(self.fitted)

    def _starts(self, place: int, step: float, path: Sequence[Point]) -> list[Array]:
        """Starts with one coefficient at the next `step`. The others are extrapolated along the
        walk, keep an identifiable product fixed, stay, or return to the minimum."""
        ranges, last = self._fits.ranges, path[-1].values
        here = ranges.to_steps(last)
        slopes = (
            here - ranges.to_steps(path[-2].values) if path[1:] else self._fits.covariance[place]
        )
        ahead = here + np.nan_to_num(slopes / slopes[place]) * (step - here[place])
        ahead[place] = step
        first = ranges.clipped(ranges.to_values(ahead))
        ratio, is_held = first[place] / last[place], np.arange(len(last)) == place
        moves = (own / own[place] for own in self._fits.unseen if own[place])
        others = (*(last * ratio ** own.round(6) for own in moves), last, path[0].values)
        rows = (ranges.clipped(np.where(is_held, first, own)) for own in (first, *others))
        return [np.array(row) for row in dict.fromkeys(map(tuple, rows)) if np.isfinite(row).all()]

    def _walk(self, place: int, start: Point, side: int, is_whole: bool) -> Iterator[Point]:
        fits, path = self._fits, [start]
        step, ends = fits.ranges.to_steps(start.values)[place], _ends(fits.ranges, start.values)
        end, longest = ends[side, place], fits.pace.share * np.ptp(ends[:, place])
        deviation = max(np.sqrt(fits.covariance[place, place]), NUMERICAL_ZERO)
        length = min(fits.pace.first * deviation, longest)
        while abs(end - step) > NUMERICAL_ZERO:
            tick(f"Profiling {self.fitted.system.pde.learned[place]}")
            step += np.clip(end - step, -length, length)
            starts = self._starts(place, step, path)
            point = Point(starts[0], np.inf)
            with suppress(*FAILURES):
                point = fits.held(place, starts, path[-1])
            yield point
            path += [point] * bool(np.isfinite(point.loss))
            if not is_whole and (length == longest or point.loss > start.loss + _HOPELESS):
                return
            is_far = not point.loss < start.loss + _FAR
            length = min(length * fits.pace.grow ** (3 if is_far else 1), longest)

    def _through(self, place: int, start: Point, is_whole: bool) -> list[Point]:
        """The profile through a start: over the whole range, or else up the walls of the start's
        own well."""
        down, up = (list(self._walk(place, start, side, is_whole)) for side in (0, 1))
        return [*reversed(down), start, *up]

    def _minima(self, curve: Sequence[Point], best: Point) -> list[Point]:
        """The search's rivals, and the floors of the `curve`'s most prominent dips."""
        curve, minima = [own for own in curve if np.isfinite(own.loss)], [best, *self._fits.rivals]
        rises = np.array([own.loss for own in curve]) - best.loss
        dips, found = scipy.signal.find_peaks(-np.arcsinh(rises / RIVAL_NATS), prominence=_DIP)
        ranked = (curve[own] for own in dips[np.argsort(-found["prominences"])])
        for dip in [own for own in ranked if own is not best][:_MOST_DIPS]:
            with suppress(*FAILURES):
                minima += filter(None, [self._fits.floor(dip, minima)])
        return minima[1:]

    def _curve(self, place: int) -> tuple[list[Point], Point]:
        """The profile over the whole range, and its point in the best minimum. If the walk comes
        upon a better prior in that well, the well is walked again with it, so that its curve has no
        jump."""
        curve = self._through(place, best := self._fits.best(place), True)
        lowest = min(curve, key=lambda own: own.loss)
        if not lowest.loss < best.loss - _JUMP or self._fits.floor(lowest, [best]):
            return curve, best
        well = self._through(place, lowest, False)
        low, high = well[0].values[place], well[-1].values[place]
        outside = [own for own in curve if not low <= own.values[place] <= high]
        curve = sorted([*outside, *well], key=lambda own: own.values[place])
        return curve, min(well, key=lambda own: own.loss)

    @np.errstate(all="ignore")
    def profile(self, place: int) -> Profile:
        (whole, best), ranges = self._curve(place), self._fits.ranges
        others = self._minima(whole, best)
        curves = [whole] + [
            self._through(place, own, False) if own.loss < best.loss + _HOPELESS else [own]
            for own in others
            if own not in whole
        ]
        points = [
            own
            for curve in curves
            for own in curve
            if own in (best, *others) or not any(_lies_above(own, c, place) for c in curves)
        ]
        points.sort(key=lambda own: own.values[place])
        values, losses = np.transpose([(own.values[place], own.loss) for own in points])
        least = best.loss if np.isfinite(best.loss) else np.nan_to_num(losses.min())
        rivals = [*self._fits.rivals, *(own for own in others if own.loss < least + RIVAL_NATS)]
        is_rival = np.array([own in rivals for own in points])
        scale = None if ranges.is_place[place] else float(ranges.smallest[place])
        name = self.fitted.system.pde.learned[place]
        return Profile(name, values, losses - least, is_rival, scale)
