"""Starts for the search, from the delays and the damping between fixed sensors."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import exponentials
from epgp.inference.coefficients.minima import RIVAL_NATS, LeastSquares, LocalMinimum, distinct
from epgp.inference.coefficients.starts import DataStarts

# The number of candidates that get a descent.
_STARTS = 40
# The peaks of the periodogram whose phases are matched, and the candidates for the coefficients.
_PEAKS, _DELAY_CANDIDATES = 24, 1000
# A peak says something about a delay only if the record holds a few of its periods.
_FEWEST_PERIODS = 3


def _amplitudes(hints: DataStarts) -> tuple[Array, Array]:
    """The series' strongest frequencies, and each channel's complex amplitude at them."""
    series, values = hints.series, hints.centred
    times = series.along[:, 0]
    window = np.sin(np.pi * (times - times.min()) / np.ptp(times)) ** 2
    peaks, heights = series.peaks(values, _PEAKS, window)
    # Weaker peaks may be the window's sidelobes, or noise.
    peaks = peaks[heights > 1e-2 * heights[0]]
    peaks = peaks[peaks[:, 0] * np.ptp(times) > 2 * np.pi * _FEWEST_PERIODS]
    waves = exponentials(series.along, -1j * peaks) * window[:, None]
    sums = [values[own] @ waves[own] / window[own].sum() for own in series.members]
    return peaks[:, 0], np.transpose(sums)


def are_told_by_delays(hints: DataStarts) -> bool:
    """Whether the delays depend on every coefficient that is sought."""
    ranges = hints.ranges
    is_unseen = hints.varied & (ranges.is_place | ranges.is_wall | ranges.is_amplitude)
    return hints.is_usable and bool(hints.varied.any() and not is_unseen.any())


def delay_minima(hints: DataStarts) -> list[LocalMinimum]:
    """The minima of the misfit in phase and amplitude between fixed sensors, the best first.

    At one frequency in time, a system in one more variable has finitely many solutions. If the
    channels outnumber them, the part of their complex amplitudes outside the solutions' span is a
    residual.
    """
    series, data, opened = hints.series, hints.data, hints.opened
    charts = [c for c in opened.charts if c.free[: -len(hints.varied)] == series.axes]
    count = sum(chart.branches * chart.variety.count for chart in charts)
    if (hints.system.dimension, len(series.axes)) != (2, 1) or not 0 < count < len(series.members):
        return []
    peaks, amplitudes = _amplitudes(hints)
    if not len(peaks):
        return []
    first = [own[0] for own in series.members]
    places = series.points[first] * (np.arange(2) != series.axes[0])
    operators = [data.single(row).operator for row in first]

    def residuals(values: Array) -> Array:
        free = np.column_stack([np.tile(1j * peaks, len(values)), np.repeat(values, len(peaks), 0)])
        columns = []
        for chart in charts:
            z = np.nan_to_num(chart.points(free)).reshape(-1, 2 + len(hints.varied))
            multipliers = chart.solutions(z).coefficients[:, 0, 0]
            seen = [operator(z[:, :2]) @ multipliers for operator in operators]
            phases = z[:, :2] @ places.T
            waves = np.exp(phases - phases.real.max(axis=1, keepdims=True)) / data.scales[first]
            block = np.concatenate(seen, axis=1) * waves[..., None]
            columns.append(block.swapaxes(1, 2).reshape(len(free), -1, len(first)))
        basis = np.linalg.qr(np.concatenate(columns, axis=1).swapaxes(1, 2))[0]
        wanted = np.tile(amplitudes, (len(values), 1))[..., None]
        left = wanted - basis @ (basis.conj().swapaxes(1, 2) @ wanted)
        return np.asarray(left.reshape(len(values), -1).view(float))

    power, freedom = np.sum(np.abs(amplitudes) ** 2), 2 * len(peaks) * (len(first) - count)
    # Leakage and the bins' width limit how well the amplitudes are known.
    squares = LeastSquares(residuals, freedom, 1e-5 * power, hints.ranges, hints.varied)
    starts = squares.best(hints.ranges.candidates(_DELAY_CANDIDATES, hints.varied), _STARTS)
    found = distinct(sorted(squares.minima(starts), key=lambda v: v.depth), hints.ranges)
    explained = [v for v in found if np.exp(2 * v.loss / freedom) < 0.03 * power]
    return [v for v in explained if v.depth < explained[0].depth + RIVAL_NATS]
