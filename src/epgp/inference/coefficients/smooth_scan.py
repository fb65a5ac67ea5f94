"""Starts for the search, from ridge regressions on the waves that the readings resolve.

Waves that are too short for a few sensors can fit them at any coefficients. They make a plateau of
the evidence, in which the true minimum is a narrow well. Without them the well is wide, and the fit
so small that hundreds of values are tried at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.exponentials import Exponentials
from epgp.compute.features import features, tiles
from epgp.diagnostics.periodogram import Series
from epgp.errors import EPGPError
from epgp.inference.coefficients.coarse import CoarseEvidence
from epgp.inference.coefficients.minima import LeastSquares, LocalMinimum, distinct, lowest
from epgp.model.spectrum import SpectrumTerm
from epgp.precision import DIFFERENCE_STEP, NEGLIGIBLE, SLIGHT, TINY
from epgp.problem.ranges import resolution
from epgp.progress import tick
from epgp.settings import TILE_ENTRIES, USUAL_STEPS
from epgp.solutions.batches import OpenSolutions
from epgp.solutions.space import Space
from epgp.solutions.walls.walled import WalledSpace

# The share of the readings' resolution at which the waves' weights fall off, and the weight below
# which a wave is left out.
_RESOLVED, _FAINT = 0.5, 1e-3
# Readings that resolve more than this frequency on every axis need no smooth fits.
_FEW_WAVES = 15.0
# The ridge, for columns of size 1. It keeps waves from fitting the readings by cancelling.
_RIDGE = 1e-4
# The points of the lattice for each coefficient, and the starts that are refined: where a batch is
# evaluated at once, and where it is not.
_SIZES = {True: (250, 10), False: (25, 3)}
# In nats. These minima are only starts.
_TOLERANCE = 0.5


@dataclass(frozen=True, eq=False)
class SmoothFits:
    """Least-squares fits of the resolved waves, on the readings and the nodes of a `coarse`
    evidence. Each channel has a free level."""

    coarse: CoarseEvidence

    @cached_property
    def _limits(self) -> Array:
        """The largest scaled frequency that the measurements resolve, on each axis."""
        data, space = self.coarse.data, self.coarse.data.space
        # Between walls a sample fixes each mode, so those may be all that the whole resolves.
        problem = self.coarse.whole if self.coarse.is_discrete else data.problem
        problem = replace(problem, readings=problem.measured)
        spans = np.ptp(problem.positions, axis=0) / 2 / space.system.frame.scale
        limits = _RESOLVED * resolution(problem) / np.maximum(spans, 0.25)
        for chart in space.charts if self.coarse.is_discrete else ():
            free, others = list(chart.free), list(chart.dependent)
            sensors = len(np.unique(problem.positions[:, free], axis=0))
            own = np.minimum(limits[free], _FEW_WAVES)
            # There is a mode for each π/2 on each axis, and there should be few for each sensor.
            excess = np.prod(own / (np.pi / 2)) / (2 * sensors + 4)
            limits[free] = own / max(excess, 1) ** (1 / len(free))
            limits[others] = np.maximum(limits[others], self.coarse.fastest[others])
        return np.asarray(limits)

    @property
    def is_useful(self) -> bool:
        return "spectrum" in self.coarse.model.family and bool(self._limits.min() <= _FEW_WAVES)

    def _weights(self, z: Array) -> Array:
        return np.asarray(np.exp(-0.5 * ((np.abs(z) / self._limits) ** 4).sum(axis=-1)))

    @cached_property
    def _levels(self) -> Array:
        """Orthonormal rows, each constant on the measurements of one channel."""
        data = self.coarse.data
        rows = np.eye(data.size)[Series.of(data.held).channel].T
        rows[:, : data.problem.condition_rows] = 0
        rows = rows[rows.any(axis=1)]
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))

    def _centred(self, rows: Array) -> Array:
        return np.asarray(rows - rows @ self._levels.T @ self._levels)

    def _columns(self, block: Block, columns: Array) -> Array:
        """A block's features (size, n), scaled so that each node's have the norm of its weight,
        whatever derivative is read."""
        if not isinstance(block, Exponentials) or not block.size:
            return columns
        nodes = columns.reshape(len(block.frequencies), -1)
        sizes = np.sqrt(np.einsum("nf,nf->n", nodes, nodes)) + SLIGHT
        weights = self._weights(block.frequencies[:, 0])
        return np.reshape(
            nodes * (weights * (weights > NEGLIGIBLE) / sizes)[:, None], columns.shape
        )

    def _residuals(self, design: Array, targets: Array) -> Array:
        """The residuals of `targets` (n,), for each design (batch, features, n)."""
        design, targets = self._centred(design), self._centred(targets)
        normal = design @ design.swapaxes(1, 2) + _RIDGE * np.eye(design.shape[1])
        weights = np.linalg.solve(normal, design @ targets[:, None])
        return np.asarray(targets - (weights.swapaxes(1, 2) @ design)[:, 0])

    @cached_property
    def _solutions(self) -> OpenSolutions | None:
        """The solutions for a batch of coefficients, or None unless the coefficients change only
        the waves' frequencies and the channels' levels."""
        data, ranges = self.coarse.data, self.coarse.ranges
        problem, space, enclosure = data.problem, data.space, data.problem.enclosure
        if type(space) not in (Space, WalledSpace) or problem.varies_readings or problem.layout:
            return None
        known = problem.observations(replace(space, particular=()), data.held.groups).values
        if np.abs(self._centred((known - data.held.values) / data.held.scales)).max() > NEGLIGIBLE:
            return None
        system, moves = space.system.opened(ranges.smallest), not enclosure.has_fixed_levels
        return OpenSolutions(system, enclosure.exact, enclosure.functions, moves)

    @property
    def is_batched(self) -> bool:
        return self._solutions is not None

    def _at_once(self, values: Array) -> Array:
        assert self._solutions is not None
        data, blocks = self.coarse.data, []
        for term in self.coarse.model.terms_of(SpectrumTerm):
            chart, z = data.space.charts[term.spectrum.chart], term.nodes.z
            z = z[self._weights(z * np.isin(range(len(z.T)), chart.free)) > _FAINT]
            if len(z):
                block = self._solutions.continuing(chart, z, values)
                columns = features([block], data.held.probes).T / data.held.scales
                blocks.append(self._columns(block, columns).reshape(len(values), -1, data.size))
        design = np.concatenate([np.zeros((len(values), 0, data.size)), *blocks], axis=1)
        return self._residuals(design, data.held.values / data.held.scales)

    def _one(self, values: Array) -> Array:
        """The residuals for a batch of one row of coefficients, with any sources' amplitudes
        free."""
        basis, matrix, targets = self.coarse.design(values[0])
        ends = np.cumsum([block.size for block in basis])
        columns = [*map(self._columns, basis, np.split(matrix.T, ends)), targets.T[1:] * 1e3]
        design = np.vstack(columns)
        return self._residuals(design[None, np.abs(design).max(axis=1) > SLIGHT], targets[:, 0])

    def residuals(self, values: Array) -> Array:
        """(batch, n); infinite where the equations are too stiff to evaluate."""
        count = self.coarse.data.size
        found = np.full((len(values), count), np.inf)
        entries = TILE_ENTRIES if self._solutions else 1
        for tile in tiles(len(values), count * len(self.coarse.model.scales), entries):
            tick("Searching for the coefficients")
            with suppress(np.linalg.LinAlgError, EPGPError), np.errstate(all="ignore"):
                found[tile] = (self._at_once if self._solutions else self._one)(values[tile])
        return found

    def _squares(self, varied: Array) -> LeastSquares:
        count, ranges = self.coarse.data.size, self.coarse.ranges
        return LeastSquares(self.residuals, count, 1e-20, ranges, varied, DIFFERENCE_STEP)

    def unexplained(self, values: Array) -> float:
        """The share of the readings' variation that the resolved waves leave."""
        held = self.coarse.data.held
        whole = np.sum(self._centred(held.values / held.scales) ** 2) + TINY
        return float(np.sum(self.residuals(values[None]) ** 2) / whole)

    def best(self, rows: Array, count: int) -> Array:
        return self._squares(self.coarse.solved).best(rows, count)

    def minima(self, varied: Array, seeds: Sequence[Array]) -> list[LocalMinimum]:
        """The distinct minima from some `seeds` and the best of a lattice, the deepest first."""
        ranges, squares = self.coarse.ranges, self._squares(varied)
        points, count = _SIZES[self.is_batched]
        lattice = ranges.candidates(points * int(varied.sum()), varied)
        losses = squares.losses(self.residuals(lattice))
        starts = np.vstack([*seeds, lattice[lowest(ranges, lattice, losses, count)]])
        found = squares.minima(starts, USUAL_STEPS, _TOLERANCE)
        return distinct(sorted(found, key=lambda own: own.loss), ranges)
