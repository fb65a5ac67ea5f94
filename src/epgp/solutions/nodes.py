"""Quadrature nodes on a chart: evenly spread directions, and sizes from a given density."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, gamma

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.precision import HALF_DIGITS, ROUNDING, SLIGHT
from epgp.region.lattice import lattice
from epgp.settings import FEW_POINTS


def directions(uniform: Array) -> Array:
    """An area-preserving map from the unit cube (n, d − 1) to half the sphere in d dimensions.

    The other half would repeat the same real features, as complex conjugates.
    """
    dimension = uniform.shape[1] + 1
    if dimension == 1:
        return np.ones((len(uniform), 1))
    angle = np.pi * uniform[:, -1]
    vectors = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    for axis in range(dimension - 2):
        height = 2 * betaincinv(1 + axis / 2, 1 + axis / 2, uniform[:, axis, None]) - 1
        vectors = np.hstack([vectors * np.sqrt(1 - height**2), height])
    return vectors


def radius(free: Array, stretch: Array) -> Array:
    return np.asarray(np.linalg.norm(free / stretch, axis=1))


@dataclass(frozen=True, eq=False)
class Band:
    """A density of nodes over ρ = log(1 + size), where size = ‖frequency / stretch‖."""

    edges: Array
    shares: Array  # of each bin
    stretch: Array
    branches: Array | None = None  # their shares, if not equal

    @staticmethod
    def even(top: float, stretch: Array) -> Band:
        """A band that is uniform in ρ, which crowds the nodes towards low frequencies."""
        edges = np.linspace(0, np.log1p(top), 17)
        shares = np.minimum(np.expm1(edges[1:]) / 2, 1) ** (len(stretch) - 1)
        return Band(edges, shares / shares.sum(), stretch)

    @staticmethod
    def searching(top: float, dimension: int) -> Band:
        """A band between uniform in ρ and uniform in volume, so that no line is far from a node."""
        even = Band.even(top, np.ones(dimension))
        volumes = np.diff(np.expm1(even.edges) ** dimension)
        shares = np.sqrt(even.shares * volumes)
        return Band(even.edges, shares / shares.sum(), even.stretch)

    @property
    def top(self) -> float:
        return float(np.expm1(self.edges[-1]))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Frequencies (count, d), and the volume that each stands for."""
        dimension = len(self.stretch)
        uniform = lattice(count, dimension, rng.uniform(0.2, 0.8, dimension))
        cumulative = np.append(0, np.cumsum(self.shares))
        rho = np.interp(uniform[:, 0], cumulative, self.edges)
        bins = np.clip(np.searchsorted(self.edges, rho) - 1, 0, len(self.shares) - 1)
        density = count * (self.shares / np.diff(self.edges))[bins]
        size = np.expm1(rho)
        sphere = 2 * np.pi ** (dimension / 2) / gamma(dimension / 2)
        volume = sphere * size ** (dimension - 1) * (1 + size) / density * self.stretch.prod()
        return size[:, None] * directions(uniform[:, 1:]) * self.stretch, volume


@dataclass(frozen=True, eq=False)
class Nodes:
    """Points of a chart whose free frequencies are imaginary."""

    z: Array  # (n, d)
    volume: Array
    root: Array  # the rank of the point's growth rate among the branches; ties share a rank
    branch: Array

    def take(self, kept: Array) -> Nodes:
        return Nodes(self.z[kept], self.volume[kept], self.root[kept], self.branch[kept])


def chart_nodes(chart: Chart, free: Array, volume: Array, shares: Array | None = None) -> Nodes:
    """One point over each i·`free`, so that no two nodes share a frequency.

    The branches, in order of growth rate, take turns in proportion to their `shares`.
    """
    z = chart.points(1j * free)
    z.real[np.abs(z.real) < ROUNDING * np.abs(z.imag)] = 0
    rates = z.real.sum(axis=-1)
    slower = rates[:, :, None] > rates[:, None] + SLIGHT * np.abs(z).max(axis=-1)[..., None]
    roots, rows = slower.sum(axis=-1), np.arange(len(z))
    order = np.lexsort((z.imag.sum(axis=-1), roots))
    shares = np.full(chart.branches, 1 / chart.branches) if shares is None else shares
    # Each branch is due at even intervals; serving them as they fall due interleaves them.
    due = (rows[:, None] + 0.5) / shares
    turn = np.argsort(due, axis=None, kind="stable")[: len(z)] % chart.branches
    branch = order[rows, turn]
    flat = z[rows, branch]
    nodes = Nodes(flat, volume / shares[turn], roots[rows, branch], turn)
    kept = np.asarray(np.isfinite(flat).all(axis=1))
    if not chart.primary:
        # The first chart already has every wave that neither grows nor decays.
        kept &= np.abs(flat.real).sum(axis=1) > HALF_DIGITS * np.abs(flat).sum(axis=1)
    return nodes.take(kept)


@lru_cache(maxsize=64)
def _waves(chart: Chart) -> Array:
    """Some points of a chart whose solutions neither grow nor decay."""
    free, volume = Band.even(8.0, np.ones(chart.dimension)).draw(
        FEW_POINTS, np.random.default_rng(0)
    )
    z = chart_nodes(chart, free, volume).z
    return np.asarray(z[~z.real.any(axis=1)])


def is_wavy(chart: Chart) -> bool:
    return chart.primary and len(_waves(chart)) > 0


def wave_speeds(chart: Chart) -> Array:
    """How far a wave group travels for each unit of a dependent variable; 0 for the free ones."""
    speeds = np.median(np.linalg.norm(chart.tangents(_waves(chart)), axis=-1), axis=0)
    speeds[list(chart.free)] = 0
    return np.asarray(speeds)
