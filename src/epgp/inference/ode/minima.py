"""The search for the local minima of the measurements' misfit, from many starts."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.estimation import PathEstimate, noise_like, observations
from epgp.inference.ode.path import Path
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.starts import Starts, best_shots, extended, shot
from epgp.model.noise import variations
from epgp.precision import HALF_DIGITS
from epgp.progress import show_coefficients, tick
from epgp.settings import TIED_NATS

log = logging.getLogger(__name__)

# From a start to a path that nearly solves the equations.
Preparation = Callable[[PathProblem, Path], Path]

# Further starts: beside hidden unknowns at least, and at most. They end once so many have led to
# the best minimum, or when that explains the readings as well as the sketch does.
_HIDDEN_STARTS, _MOST_STARTS, _REPEATS = 5, 16, 3
# As a share of a column's deviation: a residual that is no longer taken for noise without a search.
LARGE = 0.3
# In nats: minima that are as good as each other.
_TIE = TIED_NATS
# In sizes at which its terms balance: how far a coefficient has run away, and where it returns.
_RUNAWAY, _RETURN = 1e3, 10.0
# The width of a jump that moves, as a share of its trigger's range: at first, its fall in each
# stage, and in the end, beside the relative noise.
FIRST_WIDTH, SHARPENING, LAST_WIDTH = 0.1, 4.0, 1e-3
# A minimum is suspect beyond so many stops for each reading, with residuals of this share of their
# column's deviation. It then gets so many shots, of which so many are kept, from up to so many
# deviations away.
_SPARSE, _SUSPECT, _SHOTS, _KEPT_SHOTS, _FARTHEST = 3, 0.03, 24, 2, 6.0


class PathSearch:
    """The distinct minima that were `found`, and the loss at which each descent has ended."""

    def __init__(self, problem: PathProblem, wanted: float | None) -> None:
        self.found, self._losses = list[PathEstimate](), list[float]()
        self.problem, self.seen, self._wanted = problem, observations(problem.problem), wanted
        self.smooth, self.tight = (Starts(problem, self.seen.group, own) for own in (False, True))

    def _settled(self, start: Path, prepare: Preparation) -> PathEstimate:
        """The local minimum from a start. Jumps that move are smooth at first, and are sharpened in
        stages."""
        seen, share = self.seen, FIRST_WIDTH
        problem, path = self.problem.smoothed(start, share)
        path = prepare(problem, path)
        noise = noise_like(seen, problem.measurements.residuals(path))
        now = PathEstimate(problem, seen, path, noise, self._wanted).settled()
        while self.problem.dynamics.triggers and share > max(
            LAST_WIDTH * now.precision, HALF_DIGITS
        ):
            problem, path = self.problem.smoothed(now.path, share := share / SHARPENING)
            now = replace(now, problem=problem, path=path).settled()
        return replace(now, path=self.smooth.with_usual_signs(now.problem, now.path))

    def _add(self, new: PathEstimate) -> None:
        log.debug("a minimum of %.1f nats at %s", new.loss, new.path.values)
        self._losses.append(new.loss)
        same = next((n for n, own in enumerate(self.found) if own.is_like(new)), None)
        if same is None:
            self.found.append(new)
        elif new.loss < self.found[same].loss - _TIE:
            self.found[same] = new
        show_coefficients(self.problem.problem.pde.learned, self.ranked[0].path.values)

    def _returned(self, found: PathEstimate) -> PathEstimate:
        """The estimate with any coefficient that has run to infinity brought back, if that fits as
        well.

        It is restarted with the other sign first, as 1/K passes through zero, and then with its
        own.
        """
        growth = np.abs(found.path.values / self.smooth.balanced)
        is_far = np.isfinite(growth) & (growth > _RUNAWAY)
        is_idle = found.freedom.tangent.units > _RUNAWAY * np.abs(found.path.values)
        if not is_far.any() or (found.is_determined and not (is_far & is_idle).any()):
            return found
        for sign in (-1, 1):
            values = found.path.values * np.where(is_far, sign * _RETURN / growth[is_far].min(), 1)
            with suppress(Unsolved):
                path = replace(found.path, values=values.clip(*found.problem.bounds))
                other = replace(found, path=path).settled()
                is_back = (
                    np.abs(other.path.values / self.smooth.balanced)[is_far] < _RUNAWAY
                ).all()
                if is_back and other.loss < found.loss + _TIE:
                    return other
        return found

    def descend(self, start: Path, prepare: Preparation) -> None:
        tick("Solving the equations")
        log.debug("%s from %s", prepare.__name__, start.values)
        with suppress(Unsolved):
            self._add(self._returned(self._settled(start, prepare)))

    @property
    def ranked(self) -> list[PathEstimate]:
        """The minima, the best first. Of those that the readings cannot tell apart, the ones with
        the fewest negative coefficients are kept, and the first comes from any guess."""
        odd = np.array([self.smooth.odd_signs(own.path.values).sum() for own in self.found])
        losses = np.array([own.loss for own in self.found])
        is_mirror = ((np.abs(losses[:, None] - losses) < _TIE) & (odd[:, None] > odd)).any(axis=1)
        order = np.argsort(losses + _TIE * (np.arange(len(losses)) > 0))
        return [self.found[n] for n in order if not is_mirror[n]]

    @property
    def is_close(self) -> bool:
        """Whether the best minimum has the broad shape of the readings."""
        return any(own.misfit < LARGE for own in self.ranked[:1])

    @property
    def is_adrift(self) -> bool:
        """Whether the best minimum may have lost count of the cycles, as it can across a gap."""
        return not self.is_close or (self.problem.gap is not None and self.ranked[0].has_pattern)

    @property
    def is_over(self) -> bool:
        """Whether the best minimum was found often, or explains as much as the sketch does."""
        if not self.found:
            return False
        best = self.ranked[0]
        # Where a coefficient has run away a simpler law fits, and many starts lead to that.
        is_sound = self.is_close and best.is_determined
        repeats = np.count_nonzero(np.less(self._losses, best.loss + _TIE))
        is_odd = self.is_adrift or self.smooth.odd_signs(best.path.values).any()
        if repeats >= _REPEATS * (1 if is_sound and not is_odd else 3):
            return True
        is_bound = (best.path.values == self.problem.bounds).any()
        if not is_sound or is_bound or _is_suspect(best) or (is_odd and repeats < _REPEATS):
            return False
        return best.is_within(self.smooth.sketch.deviations) and not best.has_pattern

    def systematic(self) -> Iterator[tuple[Path, Preparation]]:
        """After the likely starts: a shot, the other sketch, and the fit to the first half."""
        yield from ((path, shot) for path in self._sketches[0].likely[: not self.is_close])
        other = self._sketches[1]
        yield from ((path, other.relaxed) for path in other.likely)
        if self.is_adrift and (half := self.problem.first_half()):
            search = PathSearch(half, self._wanted)
            for start in chain(search.likely(), search.systematic()):
                search.descend(*start)
                if not search.is_adrift:
                    break
            yield from ((own.path, extended) for own in search.ranked[:1])

    def likely(self) -> Iterator[tuple[Path, Preparation]]:
        return ((path, self._sketches[0].relaxed) for path in self._sketches[0].likely)

    @property
    def _sketches(self) -> tuple[Starts, Starts]:
        """The starts of both sketches, in the order to try them. The tight one is first if the
        smooth one takes much of the readings for noise."""
        seen = self.seen
        shares = self.smooth.sketch.deviations / (seen.scales * variations(seen.groups)[seen.group])
        return (
            (self.tight, self.smooth)
            if np.median(shares) > 2 * LARGE
            else (self.smooth, self.tight)
        )

    def random(self, rng: np.random.Generator) -> Iterator[tuple[Path, Preparation]]:
        """Random starts, without end. Shots are slow, and are tried only while nothing is close."""
        smooth, tight = self.smooth.random(rng), self.tight.random(rng)
        while True:
            yield next(smooth), self.smooth.relaxed
            yield next(smooth), self.smooth.relaxed if self.is_close else shot
            yield next(tight), self.tight.relaxed


def _is_suspect(best: PathEstimate) -> bool:
    """Whether a minimum leaves large residuals at readings that are far sparser than the stops. No
    spline follows such readings, so the sketch cannot show that the residuals are noise."""
    problem, times = best.problem, np.unique(best.problem.fixed_rows[0].times)
    is_sparse = len(problem.stops_between(*problem.hull)) > _SPARSE * len(times)
    return is_sparse and best.misfit > _SUSPECT


def neighbours(best: PathEstimate, rng: np.random.Generator) -> list[Path]:
    """Starts near a suspect minimum. A driven solution forgets its start, so shots with other
    coefficients can be compared as they are."""
    if not (len(best.path.values) and _is_suspect(best)):
        return []
    _, singular, free = best.freedom.axes
    axes = best.freedom.tangent.basis[1] @ (free / np.hypot(singular, _FARTHEST))
    draws = (
        rng.standard_normal((_SHOTS, axes.shape[1])) * np.linspace(1, _FARTHEST, _SHOTS)[:, None]
    )
    return best_shots(best.problem, best.path, best.path.values + draws @ axes.T, best.sizes)[
        :_KEPT_SHOTS
    ]


def likely_minimum(problem: PathProblem, wanted: float | None, mismatch: float) -> PathEstimate:
    """The best minimum from the likely starts alone, if their sketch has less than this
    `mismatch`."""
    search = PathSearch(problem, wanted)
    for start in search.likely() if search.smooth.mismatch < mismatch else ():
        search.descend(*start)
    if not search.found:
        raise Unsolved
    return search.ranked[0]


def minima(
    search: PathSearch, rng: np.random.Generator, earlier: Sequence[Path]
) -> list[PathEstimate]:
    """The distinct local minima that the starts lead to, the best first. The `earlier` minima of a
    similar problem spare most of the search."""
    for path in earlier:
        search.descend(path, extended)
    if not search.is_close:
        for start in search.likely():
            search.descend(*start)
    if not (earlier and search.found):
        least = _HIDDEN_STARTS * search.smooth.sketch.hidden.any()
        starts = chain(search.systematic(), search.random(rng))
        for count in range(_MOST_STARTS):
            if count >= least and search.is_over:
                break
            search.descend(*next(starts))
        for path in neighbours(search.ranked[0], rng) if search.found else ():
            search.descend(path, extended)
    if not search.found:
        raise Unsolved
    return search.ranked
