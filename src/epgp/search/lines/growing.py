"""Greedy pursuit of lines: score candidates against the residual, add the best, refine all."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from operator import attrgetter

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.compute.blas import product, solve_triangle
from epgp.compute.features import features, tiles
from epgp.diagnostics.periodogram import Series
from epgp.model.lines import Lines
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO, SLIGHT, TINY
from epgp.progress import tick
from epgp.search.lines.refining import (
    NEAR_ROUNDING,
    LineFit,
    Nuisance,
    polish,
    pruned,
    untangled,
    with_damping,
)
from epgp.search.pursuit import Pursuit
from epgp.settings import BAND_MARGIN, FEW_STEPS, MANY_STEPS, SOME_STEPS, TILE_ENTRIES
from epgp.solutions.nodes import Band, is_wavy
from epgp.solutions.space import Space
from epgp.solutions.waves import INNER, Waves

log = logging.getLogger(__name__)

# The features of all the candidates that are scored at a time.
_POOL_FEATURES = 3000
# The best candidates, among which forward selection chooses; and those from the periodogram.
_SHORTLIST, _TONES = 24, 16
# From here on a round costs more than fresh candidates do.
_MANY_LINES = 12
# Lines may use up this share of the readings as parameters.
_MAX_SHARE = 0.6
# A step of the refinement costs the cube of this.
_MAX_PARAMETERS = 1200
# A line has two weights or more, and a frequency.
MOST_LINES = _MAX_PARAMETERS // 3
# Readings times parameters, summed over the rounds: some ten seconds.
_MAX_WORK = 1.5e7
# Rounds without a gain that end a search, and lines that are grown whatever they gain.
_PATIENCE, _FIRST_LINES = 3, 4
# Past the knee, a line gains less than this share of what the best ones did.
_KNEE = 0.7
# The factor on the noise variance below which lines fit to rounding.
_EXACT_FACTOR = 1e-20
LOSS = attrgetter("loss")
# An overtone's frequency differs in size from that of a line that was found by up to this share.
_OVERTONE_SPREAD = 0.7
# The rounds that a pool of candidates serves, and the lines found for each one that a round adds.
_POOL_ROUNDS, _LINES_PER_NEW = 3, 4


def _candidates(space: Space, place: int, free: Array, volume: Array, nyquist: Array) -> Lines:
    z = space.nodes(space.charts[place], free, volume).z
    z = z[(np.abs(z.imag) < nyquist).all(axis=1)]
    return Lines(np.full(len(z), place), z, np.zeros(len(z), dtype=bool), np.ones(len(z)))


def _spread_out(nuisance: Nuisance, reach: float, plain: bool, rng: np.random.Generator) -> Lines:
    """Candidates on every chart, up to the frequency `reach`."""
    space, lines = nuisance.space, Lines.none(nuisance.space.system.dimension)
    wavy = {chart.variety.index for chart in space.charts if plain and is_wavy(chart)}
    charts = {p: c for p, c in enumerate(space.charts) if c.primary or c.variety.index not in wavy}
    for place, chart in charts.items():
        affordable = _POOL_FEATURES / (2 * chart.variety.count * len(charts))
        count = int(min(affordable, 2 * (2 * reach) ** chart.dimension)) + 8
        drawn = Band.searching(reach, chart.dimension).draw(count, rng)
        lines = lines.joined(_candidates(space, place, *drawn, nuisance.data.nyquist))
    return lines


def _overtones(fit: LineFit, rng: np.random.Generator) -> Lines:
    """Candidate lines in the directions of those found, where harmonics and pulses have theirs.

    With three free frequencies, an affordable even spread would seldom come near these.
    """
    space, lines = fit.nuisance.space, Lines.none(fit.nuisance.space.system.dimension)
    for place in np.unique(fit.lines.chart):
        chart, own = space.charts[place], fit.lines.z[fit.lines.chart == place]
        if space.freedom(chart) > 1:
            count = _POOL_FEATURES * len(own) // (3 * chart.variety.count * len(fit.lines))
            free, count = own[:, chart.free].imag, count // chart.branches + 1
            sizes = np.linalg.norm(free, axis=1, keepdims=True) + NEGLIGIBLE
            # Strong lines have the surest directions, and any line shows a size that occurs.
            trust = fit.lines.variance[fit.lines.chart == place] ** 0.25
            ways = rng.choice(free / sizes, count, p=trust / trust.sum())
            free = (
                ways
                * rng.choice(sizes, count)
                * (1 + _OVERTONE_SPREAD * rng.uniform(-1, 1, (count, 1)))
            )
            free = np.repeat(free, chart.branches, axis=0)
            nyquist = fit.nuisance.data.nyquist
            lines = lines.joined(_candidates(space, place, free, np.ones(len(free)), nyquist))
    return lines


def _tones(fit: LineFit) -> Lines:
    """Candidates at the peaks of the residuals' periodogram, where sensors record series.

    A long record fixes a frequency far more finely than any even spread can hit it.
    """
    space, data = fit.nuisance.space, fit.nuisance.data
    lines, series = Lines.none(space.system.dimension), Series.of(data)
    is_timed = space.system.dimension < 3 or series.axes == (space.system.pde.time,)
    if len(series.axes) != 1 or not is_timed or not np.ptp(series.along):
        return lines
    count = _TONES // max(space.system.dimension - 1, 1) ** 2
    peaks = series.peaks(fit.residual[-data.size :], count)[0][:, 0]
    for chart, z, kinds in Waves(space, series.axes[0], peaks.max()).points(peaks):
        z = z[:, kinds == INNER].reshape(-1, space.system.dimension)
        z = z[np.isfinite(z).all(axis=1)]
        first = next(c for c in space.charts if c.variety is chart.variety)
        places = np.where(z.real.any(axis=1), *map(space.charts.index, (chart, first)))
        lines = lines.joined(Lines(places, z, np.zeros(len(z), dtype=bool), np.ones(len(z))))
    return lines


class LinePool:
    """Candidate lines, with their whitened features."""

    def __init__(self, nuisance: Nuisance, lines: Lines) -> None:
        self.lines, basis = lines, lines.basis(nuisance.space)
        self.owners = lines.owners(basis)
        # In pieces, which stay in the cache and are whitened in little memory.
        self._pieces = [
            nuisance.whiten(features([block.take(tile)], nuisance.data.probes))
            for block in basis
            for tile in tiles(block.nodes, block.width * nuisance.data.size, TILE_ENTRIES)
        ]
        squares = np.hstack([np.einsum("nf,nf->f", piece, piece) for piece in self._pieces])
        # Far smaller candidates are rounding, unless that is only because derivatives are read.
        gains = nuisance.data.gains(lines.z).max(axis=0) ** 2 + TINY
        floor = NUMERICAL_ZERO * gains * (squares / gains[self.owners]).max()
        self._sizes = np.bincount(self.owners, squares) + floor + TINY

    def _columns(self, kept: Array) -> Array:
        ends = np.cumsum([piece.shape[1] for piece in self._pieces])
        return np.hstack(
            [p[:, own] for p, own in zip(self._pieces, np.split(kept, ends[:-1]), strict=True)]
        )

    def best(self, fit: LineFit, count: int) -> Lines:
        """The next `count` lines, by forward selection (orthogonal least squares) on a
        shortlist."""
        sizes, projections = self._sizes, np.hstack([fit.residual @ own for own in self._pieces])
        scores = np.bincount(self.owners, projections**2) / sizes
        shortlist = np.sort(np.argsort(-scores)[: _SHORTLIST + 5 * count])
        listed = np.isin(self.owners, shortlist)
        columns = self._columns(listed)
        normal, descent = product(columns.T, columns), projections[listed]
        # The ridge keeps out candidates that would help only with huge, cancelling weights.
        normal[np.diag_indices_from(normal)] += SLIGHT * sizes[self.owners[listed]]
        if len(fit.lines):
            shared = solve_triangle(fit.root, product(fit.matrix.T, columns), transposed=True)
            normal -= product(shared.T, shared)
        starts = np.searchsorted(self.owners[listed], np.append(shortlist, len(self.lines)))
        members = dict(zip(shortlist, starmap(slice, pairwise(starts)), strict=True))
        chosen, variances = [], []
        for _ in range(min(count, len(members))):
            weights = {line: _solve(normal, own, descent[own]) for line, own in members.items()}
            line = max(members, key=lambda line: weights[line] @ descent[members[line]])
            own = members.pop(line)
            chosen.append(line)
            variances.append(np.mean(weights[line] ** 2) + 1e-40)
            descent = descent - normal[:, own] @ weights[line]
            normal = normal - normal[:, own] @ _solve(normal, own, normal[own])
        return replace(self.lines.take(np.array(chosen, dtype=int)), variance=np.array(variances))


def _solve(normal: Array, own: slice, targets: Array) -> Array:
    return np.asarray(lapack.dgesv(normal[own, own], targets)[2])


def _next_reach(fit: LineFit) -> float:
    """The largest frequency for the next candidates: a little above those of the lines found."""
    charts = fit.nuisance.space.charts
    sizes = [
        np.linalg.norm(z[list(charts[c].free)])
        for c, z in zip(fit.lines.chart, fit.lines.z, strict=True)
    ]
    return float(BAND_MARGIN * np.quantile(sizes, 0.9) + 3) if sizes else fit.nuisance.reach


def _most_parameters(rows: int) -> float:
    return min(_MAX_SHARE * rows, _MAX_PARAMETERS)


class LineAdder:
    """A round of the pursuit of lines: add the best candidates, refine all, and prune.

    A `plain` search keeps to undamped waves where the system has them. Damped and evanescent
    lines imitate those so well that, offered from the start, they lead the search astray.
    With `exactly`, no line is dropped and the last fit has that many.
    """

    def __init__(self, rng: np.random.Generator, plain: bool = True, exactly: int = 0) -> None:
        self._rng, self._plain, self._exactly = rng, plain, exactly
        self._pool: LinePool | None = None
        self._rounds, self._has_stalled = 0, False

    def _candidates(self, fit: LineFit) -> Lines:
        is_wide = not self._rounds or (self._has_stalled and self._rounds % 2 == 0)
        reach = fit.nuisance.reach if is_wide else _next_reach(fit)
        lines = _spread_out(fit.nuisance, reach, self._plain, self._rng)
        lines = lines.joined(_overtones(fit, self._rng)) if self._rounds else lines
        return lines.joined(_tones(fit))

    def __call__(self, fit: LineFit) -> LineFit | None:
        nuisance, exactly, before, count = fit.nuisance, self._exactly, fit.loss, len(fit.lines)
        is_full = fit.parameters > _most_parameters(nuisance.data.size)
        if count >= exactly if exactly else is_full or fit.factor <= nuisance.floor:
            return None
        if self._pool is None:
            if not len(candidates := self._candidates(fit)):
                return None
            self._pool = LinePool(nuisance, candidates)
        tick(f"Searching for lines: {count} so far")
        batch = min(1 + count // _LINES_PER_NEW, exactly - count if exactly else count + 1)
        fit = LineFit(nuisance, fit.lines.joined(self._pool.best(fit, batch)), fit.factor)
        tolerance = 0.3 + 0.01 * nuisance.data.size
        fit = polish(fit, SOME_STEPS, tolerance)
        if not self._plain and (freed := with_damping(fit)) is not fit:
            fit = min(fit, polish(freed, SOME_STEPS, tolerance), key=LOSS)
        if before - fit.loss > 2 * nuisance.data.size:
            fit = polish(fit, MANY_STEPS, tolerance)
        if not exactly:
            fit = pruned(untangled(fit) if count <= _MANY_LINES else fit)
            fit = pruned(polish(fit, FEW_STEPS)) if fit.factor < NEAR_ROUNDING else fit
        log.debug("%d lines, factor %.1e, loss %.1f", len(fit.lines), fit.factor, fit.loss)
        self._rounds, self._has_stalled = self._rounds + 1, fit.loss > before
        if self._rounds % _POOL_ROUNDS == 0 or self._has_stalled or count > _MANY_LINES:
            self._pool = None
        return fit


@dataclass(frozen=True, eq=False)
class Checkpoint:
    lines: Lines
    factor: float
    loss: float


class LinePursuit(Pursuit[LineFit]):
    """A pursuit of lines with no background, which remembers the `path` of its fits."""

    def __init__(self, start: LineFit, rng: np.random.Generator, plain: bool = True) -> None:
        super().__init__(start, LineAdder(rng, plain), LOSS, 1.0, _PATIENCE)
        self.nuisance, self.size, self._work = start.nuisance, start.nuisance.data.size, 0
        self.path = [Checkpoint(start.lines, start.factor, start.loss)]

    @property
    def best(self) -> Checkpoint:
        return min(self.path, key=LOSS)

    @property
    def count(self) -> int:
        return len(self.path[-1].lines)

    @property
    def exact(self) -> bool:
        """Whether lines alone fit the data as well as floating point can."""
        return self.best.factor < _EXACT_FACTOR

    @property
    def pace(self) -> float:
        """The recent gain in nats for each line, over the last round or two."""
        rounds = 1 if self.count > 2 * _MANY_LINES else 2
        earlier, last = self.path[max(len(self.path) - 1 - rounds, 0)], self.path[-1]
        return (earlier.loss - last.loss) / max(len(last.lines) - len(earlier.lines), 1)

    @property
    def room(self) -> float:
        """About how many more lines the readings and the limits allow."""
        parameters = self.latest.parameters / self.count if self.count else 3
        return _most_parameters(self.size) / parameters - self.count

    def advance(self) -> bool:
        if not super().advance():
            return False
        fit = self.latest
        self.path.append(Checkpoint(fit.lines, fit.factor, fit.loss))
        self._work += self.size * fit.parameters
        self.finished |= self._work > _MAX_WORK or self.exact
        return True

    def extend(self, count: int, least_pace: float = -np.inf) -> None:
        """Add lines up to `count`, but stop once each gains less than `least_pace` nats."""
        while self.count < count and self.advance():
            if self.count > _FIRST_LINES and self.pace < least_pace:
                break

    def knee(self) -> Checkpoint:
        """The knee of the loss against the number of lines: the fit on the path after which a line
        gains less than _KNEE times the best mean gain of a line."""
        start = self.path[0].loss
        rate = max((start - point.loss) / max(len(point.lines), 1) for point in self.path)
        return min(self.path, key=lambda point: point.loss + _KNEE * rate * len(point.lines))

    def fit(self, point: Checkpoint) -> LineFit:
        return LineFit(self.nuisance, point.lines, point.factor)
