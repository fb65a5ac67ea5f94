"""A Fourier series on an enlarged box that solves the equations for any smooth source.

A few terms come from least squares on the box alone. Many come from the FFT of the source times a
window, and resolve sharp peaks.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator

import numpy as np
from scipy.special import erfc

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.compute.features import Probe, features
from epgp.compute.ridge import Ridge
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO
from epgp.settings import USUAL_POINTS
from epgp.solutions.source import SpreadSource

# The relative residual that is sought for a source, and that at which it is refused.
TARGET_RESIDUAL, _UNRESOLVED = NEGLIGIBLE, 0.1
# Limits on the cost: of collocation, and of a Fourier series in all and along one axis.
_MOST_FEATURES, _MOST_CELLS, _MOST_TERMS = 2500, 1 << 21, 60_000
# The window falls from 1 to rounding between the box and the end of the period.
_MARGIN, _WINDOW_STEEPNESS = 0.5, 9.5


def fourier_solution(source: SpreadSource) -> tuple[list[Exponentials], float]:
    """The best of some series of rising cost, and its residual."""
    tried = list[tuple[list[Exponentials], float]]()
    for block in _attempts(source):
        tried.append(([block], source.residual([block], source.test_points)))
        if tried[-1][1] < TARGET_RESIDUAL:
            break
    best = min(tried, key=lambda own: own[1])
    # Beside a peak that no series resolves, the largest residual hides any error elsewhere.
    if best[1] > _UNRESOLVED:
        return min(tried, key=lambda own: source.integrated_residual(own[0]))
    return best


def _attempts(source: SpreadSource) -> Iterator[Exponentials]:
    size = source.system.dimension
    # The solution need not vary where the source does not, unless that loses an equation.
    varying = np.isin(np.arange(size), [a for own in source.system.sources for a in own.axes]) * 1.0
    if not varying.any() or source.rank(varying) < source.rank(np.ones(size)):
        varying[:] = 1
    axes = np.flatnonzero(varying)

    def collocated(share: float) -> Exponentials:
        nodes = max(2, int(share * _MOST_FEATURES) // (2 * source.operator.columns))
        # A longer period converges faster for a smooth source, but resolves less detail.
        return _collocate(
            source, fourier_lattice(nodes, axes, size, 1.6 if len(axes) <= 2 else 3.0)
        )

    yield from map(collocated, (1 / 64, 1 / 16, 1 / 6))
    steps = 64
    while steps ** len(axes) <= _MOST_CELLS and steps <= _MOST_TERMS:
        if (block := _transformed(source, axes, steps)) is not None:
            yield block
        steps *= 2
    yield from map(collocated, (0.4, 1))


def _transformed(source: SpreadSource, axes: Array, steps: int) -> Exponentials | None:
    """A solution as a Fourier series: the FFT of the windowed source, times the symbol's
    pseudo-inverse. None if the source has no values round the box, or needs too many terms."""
    system, operator = source.system, source.operator
    # Unequal periods, and frequencies halfway between their harmonics, keep clear of resonances.
    halves = 1 + _MARGIN * np.sqrt(1 + 0.1 * np.arange(len(axes)))
    unit = np.stack(np.meshgrid(*[np.arange(steps) / steps * 2 - 1] * len(axes), indexing="ij"), -1)
    points = np.zeros((steps ** len(axes), system.dimension))
    points[:, axes] = unit.reshape(-1, len(axes)) * halves
    positions = system.frame.positions(points)
    values = np.stack([own.unchecked(positions, system.values) for own in system.sources], axis=1)
    if not np.isfinite(values).all():
        return None
    beyond = (np.abs(unit) * halves - 1) / (halves - 1) - 0.5
    window = (erfc(_WINDOW_STEEPNESS * beyond) / 2 * np.exp(-0.5j * np.pi * unit)).prod(axis=-1)
    windowed = window[..., None] * (values / source.sizes).reshape(*window.shape, -1)
    spectrum = np.fft.fftn(
        np.fft.ifftshift(windowed, tuple(range(len(axes)))), axes=range(len(axes))
    )
    sizes = np.abs(spectrum).max(axis=-1) / len(points)
    # A conjugate pair is one term.
    floor = 1e-3 * TARGET_RESIDUAL * np.abs(values / source.sizes).max() / math.sqrt(steps)
    places = np.argwhere(sizes[: steps // 2] > floor)
    if not 0 < len(places) <= _MOST_TERMS:
        return None
    z = np.zeros((len(places), system.dimension), dtype=complex)
    z[:, axes] = 1j * np.pi * (np.fft.fftfreq(steps, 1 / steps)[places] + 0.5) / halves
    terms = np.linalg.pinv(operator(z)) @ (2 * spectrum[tuple(places.T)] / len(points))[..., None]
    constant = np.zeros((1, system.dimension), dtype=int)
    return Exponentials(z[:, None], terms[:, None, None], constant, paired=False)


def fourier_lattice(count: int, axes: Array, dimension: int, half_period: float) -> Array:
    """The lowest frequencies of a Fourier series on an enlarged box, one of each conjugate pair."""
    # Growing the set from its lowest members stays cheap in any number of variables.
    steps = np.eye(dimension, dtype=int)[axes]
    waiting, seen = [(0, (0,) * dimension)], {(0,) * dimension}
    lowest: list[tuple[int, ...]] = []
    while len(lowest) < count:
        wave = heapq.heappop(waiting)[1]
        lowest.append(wave)
        for neighbour in np.concatenate([wave + steps, wave - steps]):
            key = max(tuple(neighbour.tolist()), tuple((-neighbour).tolist()))
            if key not in seen:
                seen.add(key)
                heapq.heappush(waiting, (int(neighbour @ neighbour), key))
    return np.asarray(1j * np.pi / half_period * np.array(lowest))


def _collocate(source: SpreadSource, frequencies: Array) -> Exponentials:
    operator, unknowns = source.operator, source.operator.columns
    amplitudes = 1 / operator.row_sizes(frequencies).max(axis=1)
    coefficients = amplitudes[:, None, None, None, None] * np.eye(unknowns) + 0j
    constant = np.zeros((1, frequencies.shape[1]), dtype=int)
    block = Exponentials(frequencies[:, None], coefficients, constant)
    points = source.points(
        max(2 * block.size // min(operator.rows, unknowns), USUAL_POINTS), seed=0
    )
    design = features([block], [Probe(points, operator)])
    design /= NUMERICAL_ZERO * math.sqrt(len(points))
    weights = Ridge(design, source.values(points).T.ravel()).solution[0]
    return block.combined(weights[:, None] / (NUMERICAL_ZERO * math.sqrt(len(points))))
