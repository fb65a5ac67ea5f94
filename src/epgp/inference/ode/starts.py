"""The paths that a fit starts from: a sketch through the rows, with coefficients to match."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.marching import Ensemble, marched
from epgp.inference.ode.matching import Matching
from epgp.inference.ode.path import Path
from epgp.inference.ode.pieces import Scheme, least_width
from epgp.inference.ode.relaxation import relaxed
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.sketch import Sketch, spaced
from epgp.pde import Unknown
from epgp.precision import SLIGHT
from epgp.problem.placing import place_ranges

# A start's mesh, from its sketch's degrees of freedom; and the most times of gradient matching.
_FEWEST_PIECES, _FREEDOM_PER_PIECE, _MATCHED_TIMES = 6, 2.5, 300
# As a share of the box: the first piece, where all rows are at one time.
_FIRST_PIECE = SLIGHT
# The decades by which random starts scatter.
_SCATTER = 0.6
# The tolerance of a shot or a first solution, and the steps that a shot may try.
ROUGH, _TRIALS = 1e-4, 400


@dataclass(frozen=True, eq=False)
class Starts:
    """The paths that a fit may start from. `group` labels the measurements that have one unit and
    one noise."""

    problem: PathProblem
    group: Array
    is_tight: bool = False
    first_piece: float = _FIRST_PIECE

    @cached_property
    def _ends(self) -> Array:
        """The ends of the rows, or of a short piece beside them if they are all at one time."""
        (low, high), box = self.problem.hull, self.problem.box
        if high - low > self.first_piece * np.ptp(box):
            return np.array([low, high])
        width = max(self.first_piece * np.ptp(box), 100 * least_width(low, 0))
        return np.array([low, low + width] if low + width < box[1] else [high - width, high])

    @property
    def is_local(self) -> bool:
        """Whether the rows are all at one time."""
        return bool(np.ptp(self.problem.hull) < np.ptp(self._ends))

    @cached_property
    def sketch(self) -> Sketch:
        ends = self._ends[0] + np.array([0, np.ptp(self.problem.box)])
        return Sketch.of(
            self.problem, ends if self.is_local else self._ends, self.group, self.is_tight
        )

    @cached_property
    def _guesses(self) -> Array:
        given = self.problem.problem.pde.parameters.values()
        return np.array([own.guess for own in given if isinstance(own, Unknown)], dtype=float)

    @cached_property
    def _times(self) -> Array:
        return np.unique(self.problem.fixed_rows[0].times[: len(self.group)])

    @cached_property
    def plain(self) -> Path:
        """The sketch, with the guesses. It is kept positive where the equations need that."""
        problem, ends = self.problem, self._ends
        count = max(int(self.sketch.freedom / _FREEDOM_PER_PIECE), _FEWEST_PIECES)
        edges = spaced(self._times, ends, 1 if self.is_local else count)
        stops = problem.stops_between(*ends)
        if len(stops):
            distances = np.abs(edges[1:-1, None] - stops).min(axis=1)
            edges = np.delete(edges, 1 + np.flatnonzero(distances < 0.1 * np.diff(edges)[1:]))
        # With conditions at two places, fast solutions may decay in either direction.
        scheme = Scheme(problem.dynamics, len(problem.anchors) < 2)
        values = np.where(np.isnan(self._guesses), problem.problem.typical, self._guesses)
        span = float(np.ptp(problem.box if self.is_local else ends))
        edges, values = np.union1d(edges, stops), np.clip(values, *problem.bounds)
        curves = self.sketch, self.sketch.positive
        paths = (Path.along(scheme, curve, edges, values, span).closed() for curve in curves)
        return min(paths, key=lambda path: np.isnan(path.pieces.residuals).sum())

    def _filled(self, heights: Array, swings: Array) -> Path:
        """The sketch with a guess for each hidden unknown: a height, plus a swing times the shape
        of the first measured unknown. Both are in its own size, if a condition tells that, or else
        in the others'."""
        path, sketch = self.plain, self.sketch
        shown = sketch(path.edges, 0)
        sizes = np.abs(shown).max(axis=0)
        sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
        guide = int(np.argmin(sketch.hidden))
        low, width = shown[:, guide].min(), np.ptp(shown[:, guide]) or 1.0

        def curve(times: Array, order: int) -> Array:
            found = path(times, order)
            shape = (found[:, [guide]] - (low + width / 2) * (order == 0)) / width
            made = sizes * (heights * (order == 0) + swings * shape)
            return np.where(sketch.hidden, made, found)

        return Path.along(path.scheme, curve, path.edges, path.values, path.span).closed()

    def _matching(self, path: Path) -> Matching:
        """Gradient matching along a path, at times amid the measurements, where its derivatives are
        known best."""
        times, dynamics = self._times, self.problem.dynamics
        if len(times) < 2:
            times = path.edges
        shares = np.linspace(0.02, 0.98, np.clip(2 * len(times), 20, _MATCHED_TIMES))
        times = np.quantile(times, shares)
        each = np.stack([path(times, order).T for order in range(max(dynamics.orders) + 1)])
        jets = each[dynamics.jet_orders, dynamics.jet_unknowns]
        return Matching(dynamics, times, jets, self.problem.bounds)

    def _placed(self, path: Path) -> Path:
        """The path with each sensor of unknown place where the path meets its readings best."""
        own, rows = self.problem.problem, self.problem.measurements
        for place, ends in place_ranges(own.pde, own.box, own.readings).items():
            if np.isnan(self._guesses[place]):
                is_own, grid = np.arange(len(path.values)) == place, np.linspace(*ends, 41)[1:-1]
                trials = (replace(path, values=np.where(is_own, v, path.values)) for v in grid)
                path = min(trials, key=lambda trial: np.abs(rows.residuals(trial)).sum())
        return path

    @cached_property
    def balanced(self) -> Array:
        """The coefficients by dimensional analysis, whatever their guesses."""
        hidden, values = 1.0 * self.sketch.hidden, self.plain.values
        return self._matching(self._filled(hidden, hidden)).balanced(
            values, np.zeros(len(values), bool)
        )

    @cached_property
    def likely(self) -> list[Path]:
        """Starts from any guesses, and from the minima of gradient matching."""
        hidden, is_guessed = self.sketch.hidden, np.isfinite(self._guesses)
        path = self._placed(self._filled(1.0 * hidden, 0.0 * hidden))
        if not len(path.values):
            return [path]
        matching = self._matching(self._filled(1.0 * hidden, 1.0 * hidden))
        start, found = matching.balanced(path.values, is_guessed), []
        if is_guessed.all() or hidden.any():
            found.append(start)
        elif is_guessed.any():
            found += matching.minima(start, is_guessed)
        if not hidden.any():
            found += matching.minima(start, is_guessed & False)
        return [replace(path, values=values) for values in found]

    @property
    def mismatch(self) -> float:
        """The least mean square of the equations' residuals along a likely start."""
        return min((self._matching(own).loss(own.values) for own in self.likely), default=np.inf)

    def random(self, rng: np.random.Generator) -> Iterator[Path]:
        """Random starts, without end, and ever farther from where the terms of the equations
        balance."""
        count, spread = len(self.sketch.hidden), 0.0
        while True:
            heights = 10 ** (spread * rng.normal(size=count))
            swings = heights * rng.choice([-1.5, 1.5], count)
            heights *= rng.random(count) > spread / 2
            path = self._placed(self._filled(heights, swings))
            values = self._matching(path).balanced(path.values, np.zeros(len(path.values), bool))
            values *= 10 ** (spread * rng.normal(size=len(values)))
            values *= np.where(rng.random(len(values)) < spread - _SCATTER, -1, 1)
            yield replace(path, values=np.clip(values, *self.problem.bounds))
            spread += (1.5 * _SCATTER - spread) / 4

    def odd_signs(self, values: Array) -> Array:
        """Whether each value has another sign than its guess, or without one is negative."""
        return np.asarray((values < 0) != (self._guesses < 0))

    def with_usual_signs(self, problem: PathProblem, path: Path) -> Path:
        """The path with each coefficient whose sign changes nothing made positive, or given the
        sign of its guess."""

        def effects(own: Path) -> Array:
            rows = (kind.residuals(own) for kind in (problem.measurements, problem.walls))
            return np.concatenate([own.pieces.residuals.ravel(), *rows])

        for place in np.flatnonzero(self.odd_signs(path.values)):
            values = np.where(np.arange(len(path.values)) == place, -path.values, path.values)
            other = replace(path, values=values.clip(*problem.bounds))
            path = other if np.array_equal(effects(other), effects(path)) else path
        return path

    def relaxed(self, problem: PathProblem, path: Path) -> Path:
        deviations, is_settled = self.sketch.deviations, not self.sketch.hidden.any()
        return path if self.is_local else relaxed(problem, path, deviations, is_settled)

    def unmeasured(self) -> Iterator[Path]:
        """For conditions alone: the sketch, and then the sketch with bulges of growing size."""
        yield (path := self.plain)
        sizes = np.abs(self.sketch(path.edges, 0)).max(axis=0)
        sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
        bulge = np.polynomial.Polynomial([1.0, 0, -0.9 * (not self.is_local)], self._ends)
        for height in (0.1, 1, -0.1, -1, 10):

            def curve(times: Array, order: int, height: float = height) -> Array:
                return np.asarray(
                    self.sketch(times, order) + height * np.outer(bulge.deriv(order)(times), sizes)
                )

            yield Path.along(path.scheme, curve, path.edges, path.values, path.span).closed()


def extended(problem: PathProblem, path: Path) -> Path:
    """The path, marched on to the last row."""
    end, last = path.edges[-1], problem.hull[1]
    if last - end > least_width(last, path.span):
        stops, trials = (
            np.append(problem.stops_between(end, last), last),
            _TRIALS + 4 * len(path.edges),
        )
        path = marched(Ensemble.of(path), stops, ROUGH, trials).leader
        if path.edges[-1] != last:
            raise Unsolved
    return replace(path, span=max(path.span, float(np.ptp(path.edges))))


def _first_piece(path: Path) -> Path:
    first = path.edges[0]
    width = max(_FIRST_PIECE * path.span, 100 * least_width(first, 0))
    return path.on(np.array([first, first + width]))


def best_shots(problem: PathProblem, path: Path, values: Array, sizes: Array) -> list[Path]:
    """The solutions from the path's first state, for each row of `values`, in the order of their
    median residuals over these `sizes`."""
    start, last = _first_piece(path), problem.hull[1]
    members = (replace(start, values=own) for own in values.clip(*problem.bounds))
    stops = np.append(problem.stops_between(start.edges[-1], last), last)
    found = marched(Ensemble.of(start, *members), stops, ROUGH, _TRIALS + 4 * len(stops))
    each = zip(np.moveaxis(found.numbers, 2, 0)[1:], found.values.T[1:], strict=True)
    paths = [replace(found.leader, numbers=numbers, values=own) for numbers, own in each]
    paths.sort(key=lambda own: np.median(np.abs(problem.measurements.residuals(own)) / sizes))
    return paths if found.leader.edges[-1] == last else []


def shot(problem: PathProblem, path: Path) -> Path:
    """The solution with the path's first state, as in single shooting. Unlike a sketch, it has the
    fronts and the fast transients that fall between the readings."""
    return extended(problem, _first_piece(path))
