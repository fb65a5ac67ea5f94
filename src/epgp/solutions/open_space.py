"""The solutions that decay, or radiate, towards the open ends of a region."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.basis.exponentials import Exponentials
from epgp.precision import NUMERICAL_ZERO
from epgp.settings import FEW_POINTS
from epgp.solutions.nodes import Band, Nodes
from epgp.solutions.poles.reflections import Reflection
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False, kw_only=True)
class OpenSpace(Space):
    """The solutions of the `inner` space that decay towards all `ends`, each an axis and a sign.

    With `has_packets`, waves that stay bounded count too, since their sums can decay.
    """

    inner: Space
    ends: tuple[tuple[int, int], ...]
    has_packets: bool

    def _is_allowed(self, z: Array) -> Array:
        outward = np.stack([sign * z[..., axis] for axis, sign in self.ends], axis=-1)
        rounding = NUMERICAL_ZERO * np.abs(z).max(axis=-1, keepdims=True)
        is_packet = self.has_packets & (outward.real <= rounding) & (np.abs(outward) > rounding)
        return np.asarray(((outward.real < -rounding) | is_packet).all(axis=-1))

    def _kept(self, block: Exponentials) -> Array:
        is_absent = ~block.coefficients.any(axis=(2, 3, 4))
        return np.asarray((self._is_allowed(block.frequencies) | is_absent).all(axis=1))

    @cached_property
    def charts(self) -> tuple[Chart, ...]:
        charts: list[Chart] = []
        for chart in self.inner.charts:
            drawn = Band.searching(30.0, chart.dimension).draw(FEW_POINTS, np.random.default_rng(0))
            if len(self.nodes(chart, *drawn).z):
                charts.append(chart)
        return tuple(charts)

    @property
    def is_unbounded(self) -> bool:
        return False

    @property
    def is_open(self) -> bool:
        return True

    @property
    def images(self) -> tuple[Reflection, ...] | None:
        return self.inner.images

    def _leaving(self, block: Exponentials) -> Exponentials:
        """The outgoing waves of a complex field on a line with one open end. In each, the imaginary
        copy lags the real one by a quarter period."""
        axis, sign = self.ends[0]
        outward = sign * self.system.radiation * block.frequencies[:, 0, axis]
        block = block.take(
            (np.abs(outward.real) < NUMERICAL_ZERO * outward.imag) & (len(self.ends) == 1)
        )
        real, imaginary = np.split(block.coefficients, 2, axis=3)
        own = real + 1j * imaginary
        return replace(block, coefficients=np.concatenate([own, -1j * own], axis=3))

    def isolated_solutions(self) -> list[Exponentials]:
        every = self.inner.isolated_solutions()
        blocks = [block.take(self._kept(block)) for block in every]
        if self.system.copies == 2 and self.system.dimension == 1:
            blocks += map(self._leaving, every)
        return [block for block in blocks if block.size]

    def polynomial_solutions(self, degree: int) -> Exponentials:
        every = self.system.polynomial_solutions(degree)
        return replace(every, coefficients=every.coefficients[..., :0])

    def solutions(self, chart: Chart, z: Array) -> Exponentials:
        block = self.inner.solutions(chart, z)
        kept = self._kept(block)[:, None, None, None, None]
        return replace(block, coefficients=block.coefficients * kept)

    def nodes(self, chart: Chart, free: Array, volume: Array, shares: Array | None = None) -> Nodes:
        nodes = self.inner.nodes(chart, free, volume, shares)
        return nodes.take(self._is_allowed(nodes.z))

    def nearest(self, chart: Chart, z: Array) -> Array:
        return self.inner.nearest(chart, z)

    def directions(self, chart: Chart) -> Array:
        return self.inner.directions(chart)

    def derivatives(self, chart: Chart, solutions: Exponentials, weights: Array) -> Exponentials:
        return self.inner.derivatives(chart, solutions, weights)
