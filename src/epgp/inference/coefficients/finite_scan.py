"""The global search for a system with finitely many solutions, by least squares."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import basis_size
from epgp.compute.features import features
from epgp.errors import EPGPError
from epgp.inference.coefficients.arrivals import Arrivals
from epgp.inference.coefficients.minima import (
    FAR_BEHIND,
    RIVAL_NATS,
    LeastSquares,
    LocalMinimum,
    distinct,
)
from epgp.inference.coefficients.starts import DataStarts
from epgp.model.finite import mode_blocks
from epgp.model.noise import of_kind
from epgp.model.observations import Observations
from epgp.precision import EPSILON, ROUNDING, TINY
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges, sign_price
from epgp.problem.readings import count_readings, probe_of, real_values, remainders
from epgp.progress import tick
from epgp.settings import SCAN_ROWS, TIED_NATS, TILE_ENTRIES
from epgp.solutions.batches import OpenSolutions
from epgp.solutions.responses.batches import OpenResponses
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.space import Space

# The points of a lattice for each coefficient, where fits are made in batches and where they are
# not; and the pieces of signals that it may filter.
_DENSE, _SPARSE, _LATTICE_WORK = 1000, 30, 1e6
# Past so many pieces in all, fewer starts get a descent.
_DESCENT_WORK = 3e5
# The rounds of starts round a poor minimum, and their spread in the logarithm.
_HOPS, _HOP = 3, 1.5
# The ridge on the second mode of an open start, beside the weights' norm. It grows with each mode.
_RIDGE = 3e-3
# The modes of an open start in successive scans. With all of them, a high one can pass for the
# first.
_FEW_MODES = (1, 3, None)
# How much more an exact reading counts than a measured one.
_EXACT_WEIGHT = 100.0
# Losses that agree this closely belong to one and the same fit.
_TIE = 0.05


def _projected(design: Array, targets: Array) -> Array:
    """The targets (batch, n) less their best fits by the rows of `design` (batch, k, n)."""
    design = design / (np.abs(design).max(axis=2, keepdims=True) + 1e-45)
    # The entries of the normal matrix, and so its rounding, grow with the readings.
    ridge = ROUNDING * design.shape[2] * np.eye(design.shape[1])
    normal = design @ design.transpose(0, 2, 1) + ridge
    weights = np.linalg.solve(normal, design @ targets[..., None])
    return np.asarray(targets - (weights.transpose(0, 2, 1) @ design)[:, 0])


@dataclass(frozen=True, eq=False)
class _Fits:
    """The residuals of a problem's readings at any coefficients, in the frame of a `space`."""

    problem: Problem
    space: Space
    has_offsets: bool
    most_modes: int | None = None  # of an open start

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
        return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + TINY))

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

    @cached_property
    def responses(self) -> OpenResponses:
        return OpenResponses(self._open.system, self.data.probes)

    def batched(self, values: Array) -> Array:
        """The residuals of a whole batch at once, where only the modes and the response to the
        sources depend on the coefficients."""
        if len(values) > (most := max(TILE_ENTRIES // self.data.size, 1)):
            return np.vstack(
                [self.batched(own) for own in np.array_split(values, len(values) // most + 1)]
            )
        blocks, roots = [], self.roots(values)
        for chart, z in zip(self._open.system.charts, roots, strict=True):
            modes = features([self._open.at(chart, np.concatenate(z))], self.data.probes)
            blocks.append(modes.T.reshape(len(values), -1, self.data.size))
        targets = np.tile(self.data.values, (len(values), 1))
        with np.errstate(all="ignore"):
            if self.problem.pde.has_source:
                targets -= self.responses(np.concatenate(roots, axis=1)[..., 0], values)
            return _projected(
                self._weighted(np.concatenate(blocks, axis=1)), self._weighted(targets)
            )

    def can_batch(self) -> bool:
        """Whether `batched` applies. With a source it is tested against `driven`, since repeated
        roots or a differentiated source rule it out."""
        problem, values = self.problem, self.space.system.values[None]
        if problem.varies_readings or problem.pde.layering or problem.enclosure.region.periods:
            return False
        if problem.is_free or problem.enclosure.driver or problem.pde.point_sources:
            return problem.is_free
        with suppress(NoResponse, np.linalg.LinAlgError):
            right = self.driven(values) if self.space.system.dimension == 1 else np.inf
            return bool(
                np.isfinite(right).all()
                and np.abs(self.batched(values) - right).max() < 1e-4 * np.abs(right).max()
            )
        return False

    def _residuals(self, design: Array, targets: Array) -> Array:
        """The residuals of least squares. The modes of an open start get a ridge that grows with
        their number, and the residuals are scaled to include it. Where the modes hardly decay, huge
        weights that cancel would otherwise fit any smooth series."""
        if not self.problem.enclosure.has_modes:
            return np.asarray(targets - design @ np.linalg.lstsq(design, targets)[0])
        count = design[:, : self.most_modes].shape[1]
        ridge = _RIDGE * np.linalg.norm(self.weights) * np.diag(np.arange(count))
        design, padded = np.vstack([design[:, :count], ridge]), np.pad(targets, (0, count))
        left = padded - design @ np.linalg.lstsq(design, padded)[0]
        return np.asarray(left[:-count] * np.linalg.norm(left) / np.linalg.norm(left[:-count]))

    def driven(self, values: Array) -> Array:
        """The residuals with any sources and conditions, for one row of coefficients at a time."""
        residuals = np.full((len(values), self.data.size), np.inf)
        for row, own in enumerate(values):
            tick()
            # Far from the truth, the equations can be too stiff to evaluate.
            with suppress(np.linalg.LinAlgError, EPGPError), np.errstate(all="ignore"):
                space = self.problem.changed(self.space, own)
                left = remainders(space.system, space.particular, self.problem.readings)
                probes = [probe_of(space.system, own) for own in left]
                copies, modes = self.problem.copies, [block for block, _ in mode_blocks(space)]
                targets = self._weighted(
                    np.concatenate([real_values(b.values, copies) for b in left])
                )
                design = self._weighted(features(modes, probes).T).T
                residuals[row] = self._residuals(design, targets)
        return residuals


def _with_amplitudes(squares: LeastSquares, values: Array) -> Array:
    """Rows of coefficients with any source's amplitudes solved for. The residuals are linear in
    those, so one least-squares step finds them."""
    ranges = squares.ranges
    moves = np.diag(ranges.largest)[squares.varied & ranges.is_amplitude]
    if not (len(moves) and len(values)):
        return values
    tried = np.concatenate(values[:, None] + np.insert(moves, 0, 0, axis=0))
    residuals = squares.residuals(tried).reshape(len(values), len(moves) + 1, -1)
    solved = values.copy()
    for row, own in zip(solved, residuals, strict=True):
        if np.isfinite(own).all():
            row += np.linalg.lstsq((own[0] - own[1:]).T, own[0])[0] @ moves
    return ranges.clipped(solved)


def _busiest(problem: Problem) -> Problem:
    """The problem with some hundreds of readings in a row, from the stretch in which they vary
    most."""
    times = np.sort(np.concatenate([own.positions[:, 0] for own in problem.measured]))
    edges = times[::SCAN_ROWS]
    first = problem.measured[0]
    stretches = np.searchsorted(edges, first.positions[:, 0], "right") - 1
    spreads = [
        np.std(first.values[0, stretches == n]) if n in stretches else 0
        for n in range(len(edges) - 1)
    ]
    low, high = edges[np.argmax(spreads) :][:2]
    blocks = (
        b.take((b.positions[:, 0] >= low) & (b.positions[:, 0] <= high)) for b in problem.measured
    )
    return replace(problem, readings=tuple(block for block in blocks if len(block.rows)))


class _Search:
    def __init__(self, hints: DataStarts, space: Space) -> None:
        problem = self.problem = hints.problem.sketched()
        self.hints, self.ranges, self.varied = hints, hints.ranges, hints.varied
        self.fits = _Fits(problem, space, hints.has_offsets)
        self.few = replace(self.fits, problem=problem.sample(SCAN_ROWS))
        self.is_batched = self.few.can_batch()
        # The lines of a driven field are those of what drives it.
        is_driven = problem.enclosure.is_determined or problem.pde.inputs
        self.has_lines = hints.is_usable and not is_driven

    def squares(self, fits: _Fits) -> LeastSquares:
        modes = sum(basis_size(part.isolated_solutions()) for part in fits.space.parts) // 2
        floor = EPSILON * np.sum((fits.data.values * fits.weights) ** 2) + TINY
        residuals = fits.batched if self.is_batched else fits.driven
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

    def _lattice(self, fits: _Fits, ranges: Ranges, size: int, kept: int) -> Array:
        """The best of a lattice over the ranges, which is as dense as is cheap."""
        count, squares = _DENSE if self.is_batched else _SPARSE, self.squares(fits)
        if self.is_batched and self.problem.pde.has_source:
            work = fits.responses.pieces * (2 + self.ranges.is_amplitude.sum()) * max(size, 1)
            count = int(np.clip(_LATTICE_WORK / work, 4, _DENSE / 3))
        lattice = self._unaliased(ranges.candidates(count * size + 1, self.varied))
        return squares.best(_with_amplitudes(squares, lattice), kept)

    @cached_property
    def _pieces(self) -> int:
        """The pieces of the signals, where their length sets the cost of each fit."""
        return self.few.responses.pieces if self.is_batched and self.problem.pde.has_source else 0

    @property
    def _kept(self) -> int:
        return int(np.clip(_DESCENT_WORK / (self._pieces + 1), 2, 6)) if self.is_batched else 4

    def _descended(self, fits: _Fits, size: int) -> Array:
        """The local minima from many starts, as rows of coefficients.

        A mode of the wrong sign runs backwards in time, and fits a signal nearly as well. So a
        second round keeps the coefficients positive, and also starts from the mirror images of the
        first round's minima.
        """
        squares, ranges, kept = self.squares(fits), self.ranges, 2 + size**2
        found = squares.minima(self._lattice(fits, ranges, size, kept), tolerance=TIED_NATS)
        is_free = ranges.is_amplitude | ranges.is_place | (ranges.upper <= 0)
        positive = replace(ranges, signed=ranges.signed & is_free)
        mirrored = (positive.clipped(own.values) for own in found)
        firsts = np.vstack([*mirrored, self._lattice(fits, positive, size, kept)])
        found += replace(squares, ranges=positive).minima(firsts, tolerance=TIED_NATS)
        # While the best leaves smooth residuals, descents start all round it (basin hopping).
        for hop in range(_HOPS * bool(found)):
            best = min(found, key=lambda own: own.loss).values
            if (left := squares.residuals(best[None])[0])[1:] @ left[:-1] < left @ left / 2:
                break
            moves = _HOP * np.random.default_rng(hop).standard_normal((kept, len(best)))
            firsts = positive.clipped(ranges.to_values(ranges.to_steps(best) + moves * self.varied))
            found += replace(squares, ranges=positive).minima(firsts, tolerance=TIED_NATS)
        return np.reshape([own.values for own in found], (-1, len(self.varied)))

    def starts(self) -> Array:
        """Rows of coefficients to descend from: the best of a lattice, and the best at which the
        equations have the data's own lines.

        A logged source makes each fit costly and the lattice sparse, so many starts first descend
        on a short stretch of the readings.
        """
        whole, coarse = self.squares(self.fits), self.squares(self.few)
        size, problem = int((self.varied & ~self.ranges.is_amplitude).sum()), self.problem
        starts = [self._lattice(self.few, self.ranges, size, self._kept)]
        if self._pieces:
            is_long = count_readings(problem.measured) > 3 * SCAN_ROWS
            stretch = replace(self.fits, problem=_busiest(problem)) if is_long else self.few
            rows = np.vstack([starts[0], self._descended(stretch, size)])
            starts = [coarse.best(rows, self._kept)]
        elif problem.enclosure.is_determined and self.few.data.size < self.fits.data.size:
            found = sorted(coarse.minima(starts[0], tolerance=TIED_NATS), key=lambda own: own.loss)
            near = [own.values for own in found if own.loss < found[0].loss + FAR_BEHIND]
            starts = [np.array(near)] if near else starts
        if size and self.has_lines and (lines := len(self.hints.free.z)):
            count = (_DENSE if problem.is_free and self.is_batched else _SPARSE) // 3
            matches = map(self.hints.matching, range(1, lines + 1))
            seeds = self._unaliased(np.vstack([rows[:count] for rows in matches]))
            seeds = coarse.best(_with_amplitudes(coarse, seeds), 8 * self._kept)
            starts.append(whole.best(seeds, self._kept))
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

    def _arrivals(self) -> Arrivals:
        fits, time, channels = self.fits, self.problem.pde.time, self.hints.series.channel
        blocks = self.problem.readings
        times = np.concatenate([np.tile(own.positions[:, time], len(own.names)) for own in blocks])

        @cache
        def until(end: float) -> LeastSquares:
            early = (own.take(own.positions[:, time] <= end) for own in blocks)
            readings = tuple(own for own in early if len(own.rows))
            part = replace(fits, problem=replace(self.problem, readings=readings))
            factors = fits.weights[times <= end] / part.weights
            return replace(
                self.squares(part), residuals=lambda values: part.driven(values) * factors
            )

        departures = self.hints.centred * fits.data.scales * fits.weights
        crossings = partial(self.problem.crossings, fits.space.system)
        return Arrivals(times, channels, departures, until, _with_amplitudes, crossings)

    def beside_modes(self) -> list[LocalMinimum]:
        """The minima with an open start, from the best one for each of a few numbers of modes.

        The slowest modes alone give a broad basin. They also cannot be mistaken for higher modes at
        a smaller diffusivity.
        """
        size = int((self.varied & ~self.ranges.is_amplitude).sum())
        each = [replace(self.few, most_modes=count) for count in _FEW_MODES]
        lattices, whole = (
            [self._lattice(own, self.ranges, size, self._kept)[:2] for own in each],
            self.squares(self.fits),
        )
        starts = [self.ranges.guessed(lattices[0][0])]
        for fits, lattice in zip(each, lattices, strict=True):
            found = self.squares(fits).minima(lattice, tolerance=TIED_NATS)
            starts += [own.values[None] for own in sorted(found, key=lambda own: own.depth)[:1]]
        found = sorted(whole.minima(np.vstack(starts)), key=lambda own: own.depth)
        return distinct(found, self.ranges) or self.minima()

    def minima(self) -> list[LocalMinimum]:
        whole, has_fronts = self.squares(self.fits), self.problem.enclosure.has_fronts
        found = self._arrivals().minima() if has_fronts else whole.minima(self.starts())
        if not found:
            raise EPGPError(
                "The equations overflow at all coefficients in reach. Give each a `guess`."
            )
        lowest = min(found, key=lambda minimum: minimum.depth).values
        if self.has_lines and len(aliases := self.hints.aliases(lowest)):
            found += whole.minima(_with_amplitudes(whole, aliases))
        guesses = self.ranges.guessed(lowest)
        guessed = (
            whole.minima(_with_amplitudes(whole, guesses))
            if len(guesses) and not has_fronts
            else []
        )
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
    search = _Search(hints, space)
    return search.beside_modes() if hints.problem.enclosure.has_modes else search.minima()
