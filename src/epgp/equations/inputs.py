"""Inputs: known functions of time that are given by a log of samples."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from math import factorial
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from epgp.arrays import Array
from epgp.precision import NUMERICAL_ZERO, SLIGHT

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

Style = Literal["held", "linear", "smooth"]
STYLES: tuple[Style, ...] = get_args(Style)

# A gap is a step of this many times the median of the steps in a window round it.
_GAP, _WINDOW = 3.0, 11
# A clock makes this share of the steps equal, to within that share of their length.
_REGULAR, _JITTER = 0.8, 0.25
# A shorter log gets a cubic spline.
_QUINTIC_SAMPLES = 10
_ROUNDING = 8 * np.finfo(float).eps


def likely_style(values: Array) -> Style:
    """A first guess at a log's style: held if a new value is often repeated, smooth if its third
    differences are well below its first, and otherwise linear."""
    first, third = (np.abs(np.diff(values, order)) for order in (1, 3))
    if len(third) < _WINDOW:
        return "linear"
    if np.count_nonzero(first[1:][first[:-1] > 0]) <= 2 / 3 * np.count_nonzero(first[:-1]):
        return "held"
    return "smooth" if np.mean(third**2) < np.mean(first**2) / 4 else "linear"


@dataclass(frozen=True, eq=False)
class Input:
    """A log of `values` at sorted, distinct `times`, in the model's units.

    Between samples it follows its `style`, which the user may have `stated`. `noise` is the
    deviation of a sample. Inputs with the same contents are equal.
    """

    name: str
    stated: Style | None = None
    style: Style = "linear"
    times: Array = field(default_factory=lambda: np.zeros(0), repr=False)
    values: Array = field(default_factory=lambda: np.zeros(0), repr=False)
    noise: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "style", self.stated or self.style)
        for name in ("times", "values"):
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), dtype=float))

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        digest = hashlib.sha256(self.times.tobytes() + self.values.tobytes()).digest()
        return self.name, self.stated, self.style, self.noise, digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Input) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def usual_steps(self) -> Array:
        """For each interval between samples, the median length of those round it."""
        steps = np.diff(self.times)
        if len(steps) <= _WINDOW:
            return np.full(len(steps), np.median(steps) if len(steps) else 0.0)
        windows = np.lib.stride_tricks.sliding_window_view(steps, _WINDOW)
        return np.asarray(np.pad(np.median(windows, axis=1), _WINDOW // 2, mode="edge"))

    @cached_property
    def records_changes(self) -> bool:
        """Whether it is logged only when it changes: stated to be held, and not at regular steps. A
        long interval is then no gap."""
        is_usual = np.abs(np.diff(self.times) - self.usual_steps) <= _JITTER * self.usual_steps
        return self.stated == "held" and (len(is_usual) < _WINDOW or is_usual.mean() < _REGULAR)

    @cached_property
    def gaps(self) -> Array:
        """The intervals in which samples are missing. Interval i starts at `times[i]`."""
        is_long = np.diff(self.times) > _GAP * (1 + SLIGHT) * self.usual_steps
        return np.flatnonzero(is_long & (len(self.times) > _WINDOW) & (not self.records_changes))

    @cached_property
    def span(self) -> tuple[float, float]:
        """The times that it covers. A held input's last sample lasts for one more usual step."""
        if not len(self.times):
            return np.nan, np.nan
        more = self.usual_steps[-1:].sum() * (self.style == "held")
        return float(self.times[0]), float(self.times[-1] + more)

    @property
    def rounding(self) -> float:
        """Times that differ by this much are the same."""
        return float(_ROUNDING * np.abs(self.span).max())

    @cached_property
    def curve(self) -> PPoly:
        """The log as a piecewise polynomial, with a piece for each interval between samples, and a
        last one if it is held."""
        from scipy.interpolate import PPoly  # Slow to load, and seldom needed.

        times, values = self.times, self.values
        if self.style == "held" or len(times) == 1:
            return PPoly(values[None], np.append(times, self.span[1]))
        lines = np.array([np.diff(values) / np.diff(times), values[:-1]])
        return PPoly(lines if self.style == "linear" else self._splines(lines), times)

    def _splines(self, lines: Array) -> Array:
        """The pieces' coefficients: a not-a-knot spline between each two gaps, and the `lines`
        across the gaps. It is quintic where the samples are many and even, and cubic elsewhere, as
        a quintic would oscillate."""
        from scipy.interpolate import make_interp_spline

        found = np.vstack([np.zeros((4, lines.shape[1])), lines])
        for start, end in pairwise([0, *(self.gaps + 1), len(self.times)]):
            if end - start < 3:
                continue
            times = self.times[start:end] - self.times[start]
            steps = np.diff(times)
            is_even = np.abs(np.diff(np.log(steps))).max() < 2 * _JITTER
            degree = 5 if is_even and len(times) >= _QUINTIC_SAMPLES else min(3, len(steps))
            spline = make_interp_spline(times, self.values[start:end], degree)
            for order in range(1, degree + 1):
                found[-1 - order, start : end - 1] = spline(times[:-1], order) / factorial(order)
        return found

    def __call__(self, times: Any, order: int = 0) -> Array:
        """The curve or a derivative, continuous from the right. NaN at times that it lacks."""
        times, (first, last) = np.asarray(np.real(times), dtype=float), self.span
        if not len(self.times):
            return np.full(times.shape, np.nan)
        # A time that rounding has put just before a jump belongs after it.
        jumps = order >= STYLES.index(self.style) and self.style != "smooth"
        found = self.curve(times + jumps * self.rounding, order)
        slack = 4 * self.rounding + NUMERICAL_ZERO * (last - first)
        return np.where((times >= first - slack) & (times <= last + slack), found, np.nan)

    def bounds(self, low: Array, high: Array, order: int = 0) -> tuple[Array, Array]:
        """The least and the greatest value of a derivative from each `low` to its `high`."""
        low, high = np.broadcast_arrays(*(np.clip(own, *self.span) for own in (low, high)))
        ends = self(low, order), self(high, order)
        if len(self.times) < 2:
            return ends
        if order not in self._extremes:
            turns = self.curve.derivative(order + 1).roots(discontinuity=False, extrapolate=False)
            before = self.times[1:] - 2 * self.rounding
            places = np.sort(np.concatenate([self.times, before, turns[np.isfinite(turns)]]))
            self._extremes[order] = places, np.append(self(places, order), np.nan)
        places, values = self._extremes[order]
        cuts = np.searchsorted(places, np.stack([low, high], axis=-1))
        least, most = (
            pick(pick(*ends), np.where(cuts[..., 0] < cuts[..., 1], inner, np.nan))
            for pick in (np.fmin, np.fmax)
            for inner in [pick.reduceat(values, cuts.ravel())[::2].reshape(low.shape)]
        )
        return least, most

    @cached_property
    def _extremes(self) -> dict[int, tuple[Array, Array]]:
        """By derivative: the times at which it may be extreme, and its values there."""
        return {}
