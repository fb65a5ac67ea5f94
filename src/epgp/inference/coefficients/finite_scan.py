"""The global search for a system with finitely many solutions, by least squares."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import basis_size
from epgp.compute.features import features
from epgp.errors import EPGPError
from epgp.inference.coefficients.minima import RIVAL_NATS, LeastSquares, LocalMinimum, distinct
from epgp.inference.coefficients.starts import DataStarts
from epgp.model.finite import mode_blocks
from epgp.model.noise import of_kind
from epgp.model.observations import Observations
from epgp.problem.problem import Problem
from epgp.problem.ranges import sign_price
from epgp.progress import tick
from epgp.solutions.batches import OpenSolutions
from epgp.solutions.space import Space

_LATTICE_READINGS = 260
# How much more an exact reading counts than a measured one.
_EXACT_WEIGHT = 100.0
# Losses that agree this closely belong to one and the same fit.
_TIE = 0.05


def _projected(design: Array, targets: Array) -> Array:
    """The targets (batch, n) less their best fits by the rows of `design` (batch, k, n)."""
    design = design / (np.abs(design).max(axis=2, keepdims=True) + 1e-45)
    normal = design @ design.transpose(0, 2, 1) + 1e-11 * np.eye(design.shape[1])
    weights = np.linalg.solve(normal, design @ targets[..., None])
    return np.asarray(targets - (weights.transpose(0, 2, 1) @ design)[:, 0])


@dataclass(frozen=True, eq=False)
class _Fits:
    """The residuals of a problem's readings at any coefficients, in the frame of a `space`."""

    problem: Problem
    space: Space
    has_offsets: bool

    @cached_property
    def data(self) -> Observations:
        """The readings as they are, whatever is known of the field."""
        return self.problem.observations(replace(self.space, particular=()))

    @cached_property
    def weights(self) -> Array:
        data = self.data
        exact = of_kind(data.groups, "exact", "zero")[data.group]
        relative = data.spread / data.scales
        measured = np.median(relative[~exact]) if not exact.all() else 1.0
        return np.asarray(np.where(exact, _EXACT_WEIGHT, measured / relative) / data.scales)

    @cached_property
    def levels(self) -> Array:
        """Orthonormal rows: what an offset of each channel adds to the weighted readings."""
        if not self.has_offsets or (channels := self.data.channels) is None:
            return np.zeros((0, self.data.size))
        chain, rows = channels.chain, np.zeros((channels.labels[-1] + 1, self.data.size))
        rows[channels.labels, chain] = (channels.loading * self.weights)[chain]
        return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300))

    def _weighted(self, rows: Array) -> Array:
        """Rows (..., n) of readings, with any offsets projected out."""
        rows = rows * self.weights
        return rows - rows @ self.levels.T @ self.levels if len(self.levels) else rows

    @cached_property
    def _open(self) -> OpenSolutions:
        return OpenSolutions(self.space.system.opened())

    def roots(self, values: Array) -> list[Array]:
        """For each chart, its points (batch, branches, d + coefficients)."""
        charts = () if self.problem.enclosure.is_determined else self._open.system.charts
        return [np.nan_to_num(chart.points(values + 0j)) for chart in charts]

    def free(self, values: Array) -> Array:
        """The residuals of a whole batch at once, where only the modes depend on the
        coefficients."""
        blocks = []
        for chart, z in zip(self._open.system.charts, self.roots(values), strict=True):
            modes = features([self._open.at(chart, np.concatenate(z))], self.data.probes)
            blocks.append(modes.T.reshape(len(values), -1, self.data.size))
        targets = np.tile(self._weighted(self.data.values), (len(values), 1))
        return _projected(self._weighted(np.concatenate(blocks, axis=1)), targets)

    def driven(self, values: Array) -> Array:
        """The residuals with any sources and conditions, for one row of coefficients at a time."""
        residuals = np.full((len(values), self.data.size), np.inf)
        for row, own in enumerate(values):
            tick()
            # Far from the truth, the equations can be too stiff to evaluate.
            with suppress(np.linalg.LinAlgError, EPGPError), np.errstate(all="ignore"):
                space = self.problem.changed(self.space, own)
                data = self.problem.observations(space)
                modes = [block for block, _ in mode_blocks(space)]
                design = self._weighted(features(modes, data.probes).T).T
                targets = self._weighted(data.values)
                residuals[row] = targets - design @ np.linalg.lstsq(design, targets)[0]
        return residuals


def _with_amplitudes(squares: LeastSquares, values: Array) -> Array:
    """The residuals are linear in a source's amplitudes, so one step finds those."""
    ranges = squares.ranges
    moves = np.diag(ranges.largest)[squares.varied & ranges.is_amplitude]
    solved = values.copy()
    for row in solved if len(moves) else ():
        residuals = squares.residuals(row + np.insert(moves, 0, 0, axis=0))
        if np.isfinite(residuals).all():
            row += np.linalg.lstsq((residuals[0] - residuals[1:]).T, residuals[0])[0] @ moves
    return ranges.clipped(solved)


class _Search:
    def __init__(self, hints: DataStarts, space: Space) -> None:
        problem = self.problem = hints.problem
        self.hints, self.ranges, self.varied = hints, hints.ranges, hints.varied
        self.fits = _Fits(problem, space, hints.has_offsets)
        self.few = replace(self.fits, problem=problem.sample(_LATTICE_READINGS))
        plain = not (problem.varies_readings or problem.pde.layering)
        self.is_free = plain and problem.is_free and not problem.enclosure.region.periods

    def squares(self, fits: _Fits) -> LeastSquares:
        modes = sum(basis_size(part.isolated_solutions()) for part in fits.space.parts) // 2
        floor = 1e-16 * np.sum((fits.data.values * fits.weights) ** 2) + 1e-300
        residuals = fits.free if self.is_free else fits.driven
        freedom = max(fits.data.size - modes - len(fits.levels), 1)
        return LeastSquares(residuals, freedom, floor, self.ranges, self.varied)

    def frequencies(self, values: Array) -> Array:
        """(batch, count, d): the sizes of the roots' and the sources' frequencies, in order."""
        size = self.fits.space.system.dimension
        every = [
            *(z[..., :size] for z in self.fits.roots(values)),
            self.hints.forced_frequencies(values),
        ]
        return np.sort(np.abs(np.concatenate(every, axis=1).imag), axis=1)

    def _unaliased(self, values: Array) -> Array:
        slow = (self.frequencies(values) <= self.fits.data.nyquist).all(axis=(1, 2))
        return np.asarray(values[slow] if slow.any() else values)

    def starts(self) -> Array:
        """The best of a lattice over the ranges, and the best that have the data's own lines."""
        whole, coarse = self.squares(self.fits), self.squares(self.few)
        size = int((self.varied & ~self.ranges.is_amplitude).sum())
        count, kept = (1000, 6) if self.is_free else (30, 4)
        lattice = self._unaliased(self.ranges.candidates(count * size + 1, self.varied))
        starts = [coarse.best(_with_amplitudes(coarse, lattice), kept)]
        if size and self.hints.is_usable and (lines := len(self.hints.free.z)):
            matches = map(self.hints.matching, range(1, lines + 1))
            seeds = self._unaliased(np.vstack([rows[: count // 3] for rows in matches]))
            seeds = coarse.best(_with_amplitudes(coarse, seeds), 8 * kept)
            starts.append(whole.best(seeds, kept))
        return np.vstack(starts)

    def is_restatement(self, minimum: LocalMinimum, best: LocalMinimum) -> bool:
        """Whether a minimum is the best one but for an alias, a sign or a whole turn of phase."""
        if abs(minimum.loss - best.loss) > _TIE:
            return False
        pde, both = self.problem.pde, np.array([minimum.values, best.values])
        matrices = [own.matrix for own in (pde, *pde.layers.values())]
        in_matrix = [any(own.has(s) for own in matrices) for s in pde.parameter_symbols]
        first, second = self.frequencies(both)
        return bool(
            not np.allclose(first, second, rtol=1e-2, atol=1)
            or sign_price(minimum.values) > sign_price(best.values)
            or best.holds(np.where(in_matrix, minimum.values, best.values), self.ranges)
        )

    def minima(self) -> list[LocalMinimum]:
        whole = self.squares(self.fits)
        found = whole.minima(self.starts())
        if not found:
            raise EPGPError(
                "The equations overflow at all coefficients in reach. Give each a `guess`."
            )
        lowest = min(found, key=lambda minimum: minimum.depth).values
        if self.hints.is_usable and len(aliases := self.hints.aliases(lowest)):
            found += whole.minima(_with_amplitudes(whole, aliases))
        guesses = self.ranges.guessed(lowest)
        guessed = whole.minima(_with_amplitudes(whole, guesses)) if len(guesses) else []
        deepest = min(found + guessed, key=lambda minimum: minimum.depth)
        found.sort(
            key=lambda minimum: (
                sign_price(minimum.values),
                np.abs(self.ranges.to_steps(minimum.values)).sum(),
            )
        )
        # Of minima that fit alike, the guess's comes first, and then the plainest.
        best = next(v for v in guessed + found if abs(v.loss - deepest.loss) <= _TIE)
        rivals = sorted(guessed + found, key=lambda minimum: minimum.depth)
        rivals = [
            v
            for v in rivals
            if v.depth < best.depth + RIVAL_NATS and not self.is_restatement(v, best)
        ]
        return distinct([best, *rivals], self.ranges)


def scan_finite(hints: DataStarts, space: Space) -> list[LocalMinimum]:
    """The best minimum, and its rivals."""
    return _Search(hints, space).minima()
