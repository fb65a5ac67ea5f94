"""Real Fourier series on a lattice: their transforms to scattered points, and their Gram matrix.

A series is Re Σ u_k·exp(i·k·θ) over some integer `sites` k in the half space. Its Gram matrix over
weighted points is Toeplitz, so one pass over the points gives a weight for each cell of a grid, and
a product is then two FFTs (Greengard, Rachh and Barnett, arXiv 2210.10210).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from scipy import fft

from epgp.arrays import Array
from epgp.compute.blas import spare_threads
from epgp.compute.devices import Arrays
from epgp.compute.nufft import attainable_accuracy

# Below this many points and modes, a second thread only slows a transform.
_THREADED = 30_000
# A grid that is only a quarter finer than the modes cannot give more digits than this.
_FINE = 1e-7


def whole_box(reach: Array) -> Array:
    """(n, f): the integer vectors within ±reach whose last entry is not negative."""
    low = np.append(-reach[:-1], 0)
    return np.asarray(np.indices(tuple(reach - low + 1)).reshape(len(reach), -1).T + low)


def half_space(sites: Array) -> Array:
    """Which sites have a positive number as their last non-zero entry: one of each pair ±k."""
    last = sites.shape[1] - 1 - (sites[:, ::-1] != 0).argmax(axis=1)
    return np.asarray(sites[np.arange(len(sites)), last] > 0)


def _pairs(arrays: Iterable[Array]) -> Iterator[list[tuple[Array, float]]]:
    """Two at a time, each with its size. One complex transform carries two real ones."""
    each = iter(arrays)
    for pair in zip_longest(each, each):
        yield [(own, float(np.abs(own).max(initial=0)) or 1.0) for own in pair if own is not None]


class Transform:
    """FINUFFT's transforms of types 1 and 2, between some sites and points at `angles` (n, f)."""

    def __init__(self, sites: Array, accuracy: float) -> None:
        reach = np.abs(sites).max(axis=0)
        self._shape = tuple(map(int, 2 * reach + 1))
        self._places = np.ravel_multi_index(tuple((sites + reach).T), self._shape)
        self._size = int(np.prod(self._shape))
        self._accuracy = max(accuracy, 4 * attainable_accuracy(2 * reach, np.full(len(reach), 7)))
        self._plans: dict[tuple[int, int], Any] = {}

    def _plan(self, kind: int, angles: Array) -> Any:
        import finufft

        threads = max(spare_threads(), 1) if len(angles) + self._size > _THREADED else 1
        if (kind, threads) not in self._plans:
            # Left to itself, FINUFFT picks its grid by the number of points. The sums of a table
            # would then depend on its partition.
            finer = 2.0 if self._accuracy < _FINE or len(self._shape) < 3 else 1.25
            self._plans[kind, threads] = finufft.Plan(
                kind,
                self._shape,
                eps=self._accuracy,
                isign=2 * kind - 3,
                nthreads=threads,
                upsampfac=finer,
            )
        plan = self._plans[kind, threads]
        plan.setpts(*(np.ascontiguousarray(column % (2 * np.pi)) for column in angles.T))
        return plan

    def sums(self, angles: Array, strengths: Iterable[Array]) -> Iterator[Array]:
        """Σ strengths·exp(−i·k·θ) at each site, for each real array of strengths in turn."""
        plan = self._plan(1, angles)
        for pair in _pairs(strengths):
            packed = np.zeros(len(angles), dtype=complex)
            for (own, size), part in zip(pair, (packed.real, packed.imag), strict=False):
                np.divide(own, size, out=part)
            modes = plan.execute(packed).ravel()
            ahead, behind = modes[self._places], modes[::-1][self._places].conj()
            yield (ahead + behind) * (0.5 * pair[0][1])
            if pair[1:]:
                yield (ahead - behind) * (-0.5j * pair[1][1])

    def values(self, angles: Array, series: Iterable[Array]) -> Iterator[Array]:
        """The values of each series in turn."""
        plan = self._plan(2, angles)
        for pair in _pairs(series):
            modes = np.zeros(self._size, dtype=complex)
            for (own, size), unit in zip(pair, (0.5, 0.5j), strict=False):
                modes[self._places] += own * (unit / size)
                modes[::-1][self._places] += own.conj() * (unit / size)
            found = plan.execute(modes.reshape(self._shape))
            yield from (p * s for (_, s), p in zip(pair, (found.real, found.imag), strict=False))


@dataclass(frozen=True, eq=False)
class Toeplitz:
    """The grid on which products of two series on these `sites` are summed exactly."""

    sites: Array

    @cached_property
    def reach(self) -> Array:
        return np.asarray(np.abs(self.sites).max(axis=0))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(fft.next_fast_len(int(4 * own + 1), real=True) for own in self.reach)

    @property
    def cells(self) -> int:
        return int(np.prod(self.shape))

    @property
    def differences(self) -> Array:
        """The sites at which the sums of the points' weights are needed."""
        return whole_box(2 * self.reach)

    def cell_weights(self, sums: Array) -> Array:
        """The cells' weights, from the `sums` of the points' weights at the `differences`."""
        modes = np.zeros((*self.shape[:-1], 2 * self.reach[-1] + 1), dtype=complex)
        places = [np.arange(-2 * own, 2 * own + 1) for own in self.reach[:-1]]
        modes[np.ix_(*places)] = sums.reshape(*map(len, places), -1)
        return np.asarray(fft.irfftn(modes, self.shape))

    def entries(self, sums: Array, wanted: Array) -> Array:
        """The `sums` (..., differences) at any `wanted` sites (..., f), also of the other half."""
        is_turned = wanted[..., -1] < 0
        wanted = np.where(is_turned[..., None], -wanted, wanted)
        low = np.append(-2 * self.reach[:-1], 0)
        shape = tuple(2 * self.reach - low + 1)
        found = sums.take(np.ravel_multi_index(tuple(np.moveaxis(wanted - low, -1, 0)), shape), -1)
        return np.asarray(np.conjugate(found, out=found, where=is_turned))


class Convolution:
    """The product of a Toeplitz Gram matrix with series, in some `arrays`."""

    def __init__(self, grid: Toeplitz, arrays: Arrays) -> None:
        self._arrays, self._shape = arrays, grid.shape
        # The half of the last axis that holds no site is never transformed along the others.
        self._modes = (*grid.shape[:-1], int(grid.reach[-1]) + 1)
        places = np.ravel_multi_index(tuple(grid.sites.T), self._modes, mode="wrap")
        owners = np.full(np.prod(self._modes), len(places))
        owners[places] = np.arange(len(places))
        self._places, self._owners = arrays.put(places), arrays.put(owners)
        # The inverse real FFT doubles every term but those with a last entry of zero.
        self._halves = arrays.put(np.where(grid.sites[:, -1] == 0, 1.0, 0.5))

    def __call__(self, weights: Any, series: Any) -> Any:
        """Σ_points w·f·exp(−i·k·θ), for `series` f of shape (columns, rows, levels, sites), and
        the cells' `weights` (rows, rows, levels, *grid) between each two rows."""
        xp, transforms, lead = self._arrays.xp, self._arrays.fft, series.shape[:-1]
        axes = tuple(range(-len(self._shape), -1))
        padded = xp.concat([series * self._halves, xp.zeros_like(series[..., :1])], axis=-1)
        modes = xp.reshape(xp.take(padded, self._owners, axis=3), (*lead, *self._modes))
        modes = transforms.ifftn(modes, axes=axes, norm="forward") if axes else modes
        values = transforms.irfft(modes, n=self._shape[-1], norm="forward")
        if lead[1] == 1:
            values *= weights[0]
        else:
            values = xp.sum(values[:, None] * weights, axis=2)
        modes = transforms.rfft(values)[..., : self._modes[-1]]
        modes = transforms.fftn(modes, axes=axes) if axes else modes
        return xp.take(xp.reshape(modes, (*lead, -1)), self._places, axis=3)
