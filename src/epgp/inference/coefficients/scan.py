"""The global search for a system with infinitely many solutions, on the coarse evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.coefficients.assignments import assigned
from epgp.inference.coefficients.coarse import CoarseEvidence, is_refuted
from epgp.inference.coefficients.delays import are_told_by_delays, delay_minima
from epgp.inference.coefficients.descent import Trial, descend
from epgp.inference.coefficients.minima import (
    FAR_BEHIND,
    LocalMinimum,
    distinct,
    first_axes,
    lowest,
)
from epgp.inference.coefficients.sensor_places import sensor_starts
from epgp.inference.coefficients.smooth_scan import SmoothFits
from epgp.inference.coefficients.source_places import place_starts
from epgp.inference.coefficients.starts import DataStarts
from epgp.model.spectrum import SpectrumTerm
from epgp.problem.problem import Problem
from epgp.search.error_moves import with_errors
from epgp.search.search import quick_search
from epgp.search.spectrum_moves import dense_model
from epgp.settings import DECISIVE_NATS, FEW_STEPS, FIRST_ROWS, PER_DECADE, SOME_STEPS, STARTS
from epgp.solvers.data import Data
from epgp.solvers.optimiser import maximise

# The most assignments of lines to modes that get a coarse fit.
_ASSIGNED = 50
# One in so many points of a line is tried first, and then the neighbours of the best.
_STRIDE = 3
# A minimum that lies this many nats above the best, on a sample, gets no full fit.
_BEHIND = DECISIVE_NATS
# A coarse fit that leaves more than this share of a column's variation may not resolve the field.
_UNRESOLVED = 0.05
# A share of the variance that may well be noise.
_NOISE = 0.03
# A fit is suspect if the resolved waves leave this share of the variation. It is then compared
# with fits at this distance, in the logarithm.
_ALIASED, _DISTANT = 0.2, 0.2


def _small_fit(problem: Problem, values: Array, steps: int) -> Trial:
    data = Data.at(problem, values)
    model = dense_model(data, np.random.default_rng(0), features=min(360, 60 + 2 * data.size))
    if problem.errors.shared and data.held.has_series:
        model = with_errors(model, data, problem.errors.shared)
    return Trial(data, maximise(model, data.design(model, data.size), steps))


def _quick_fit(problem: Problem, minimum: LocalMinimum, rng: np.random.Generator) -> Trial:
    data = Data.at(problem.sample(FIRST_ROWS), minimum.values)
    return Trial(data, quick_search(data, rng))


def _resolves_field(coarse: CoarseEvidence, values: Array) -> bool:
    """Whether the coarse fit leaves almost none of the readings unexplained, or the far smaller
    smooth fit leaves no more than a plausible noise."""
    if coarse.innovations(values).noise <= _UNRESOLVED:
        return True
    return (smooth := SmoothFits(coarse)).is_useful and smooth.unexplained(values) <= _NOISE


def _lattice(coarse: CoarseEvidence, varied: Array, rival: float) -> Array:
    """The best minima of a lattice over the ranges. A sixth of it is enough if all of that lies
    far behind the loss of a `rival`."""
    ranges, size = coarse.ranges, int(varied.sum())
    wanted = np.prod(ranges.decades[varied] * (PER_DECADE if size == 1 else 3))
    count = int(np.clip(wanted, 24, 10 * PER_DECADE if size == 1 else 50 * size - 20))
    candidates = ranges.candidates(count, varied)
    places, losses = np.arange(len(candidates)), np.full(len(candidates), np.inf)
    first = places[1::_STRIDE] if len(places) > 1 else places
    if min(map(coarse.loss, candidates[first[::2]])) > rival + FAR_BEHIND:
        return candidates[:0]
    if size == 1:  # This lattice is dense, and is filled in only beside its better values.
        losses[first] = [coarse.loss(own) for own in candidates[first]]
        better = first[np.argsort(losses[first])[: len(first) // 4 + 1]]
        better = better[~coarse.is_refuted(losses[better], losses.min())]
        places = np.intersect1d(places, better[:, None] + [-2, -1, 1, 2])
    losses[places] = [coarse.loss(own) for own in candidates[places]]
    candidates, losses = (own[np.isfinite(losses)] for own in (candidates, losses))
    return np.asarray(candidates[lowest(ranges, candidates, losses, STARTS)])


def _scanned(coarse: CoarseEvidence, varied: Array, seeds: Sequence[Array] = ()) -> list[Array]:
    """Starts from the smooth fits and from a lattice, besides some `seeds`. The best is first."""
    ranges = coarse.ranges
    if not varied.any():
        return [ranges.anchor, *seeds]
    smooth, walls = SmoothFits(coarse), varied & ranges.is_wall
    if walls.any() and (inner := varied & ~walls).any() and not smooth.is_batched:
        # The equations' coefficients have narrow minima, which a small lattice would step over.
        starts = _scanned(coarse, inner, seeds)
        held = replace(ranges, guess=np.where(inner, starts[0], ranges.guess))
        return starts + _scanned(replace(coarse, ranges=held), walls)
    minima = smooth.minima(varied, seeds)[:STARTS] if smooth.is_useful else []
    found = [own.values for own in minima if not coarse.is_refuted(own.loss, minima[0].loss)]
    # The smooth fits are biased, so their best may lie high on the wall of a narrow well.
    firsts = [*found[:1], *_best(coarse, [*found, *seeds], 1)]
    floors = coarse.minima(np.unique(firsts, axis=0), varied) if firsts else []
    clean = (own.loss for own in floors if _resolves_field(coarse, own.values))
    rival = min(clean, default=np.inf)
    starts = [own.values for own in floors]
    # The lattice finds what needs shorter waves. Smooth fits may explain that by their free levels.
    starts += list(_lattice(coarse, varied, rival))
    others = [*found, *(own for own in seeds if coarse.loss(own) < rival + FAR_BEHIND)]
    starts += (own for own in others if not any(own is first for first in firsts))
    return sorted(starts, key=coarse.loss) or [ranges.clipped(ranges.typical)]


def _starts(coarse: CoarseEvidence, varied: Array, seeds: Sequence[Array]) -> Iterator[Array]:
    """Starts from a scan of the coefficients, and then of the places of any sensors and sources."""
    ranges, problem = coarse.ranges, coarse.data.problem
    known, scanned = problem.with_known_places(), varied & ~coarse.solved & ~ranges.is_place
    if ranges.is_sensor.any() and known.is_measured:
        starts = [*_scanned(coarse.on(known), scanned), *seeds]
    else:
        starts = _scanned(coarse, scanned | (varied & ranges.is_sensor), seeds)
    yield from starts
    if ranges.is_sensor.any():
        # The other sensors alone may not tell the coefficients.
        for values in [*starts[:2], *seeds[:2], *ranges.balanced(8 * bool(scanned.any()), scanned)]:
            with suppress(np.linalg.LinAlgError, EPGPError):
                yield from sensor_starts(problem, _small_fit(known, values, FEW_STEPS), ranges)[:1]
    if (ranges.is_place & ~ranges.is_sensor).any():
        # Other coefficients that were scanned with the sources astray may be astray too.
        for values in [*starts[:2], *ranges.balanced(6 * bool(scanned.any()), scanned)]:
            with suppress(np.linalg.LinAlgError, EPGPError):
                yield from place_starts(_small_fit(problem, values, 0), ranges)


def _best(coarse: CoarseEvidence, starts: Iterable[Array], count: int) -> list[Array]:
    ranked = sorted(starts, key=coarse.loss)[:count]
    losses = list(map(coarse.loss, ranked))
    return list(compress(ranked, ~coarse.is_refuted(np.array(losses), min(losses, default=0))))


def _matches(hints: DataStarts, smooth: SmoothFits) -> list[Array]:
    """Starts from the data's lines: the coefficients at which the modes between walls have them,
    and those at which the equations have all of them, or the strongest alone."""
    ranges, rows = hints.ranges, smooth.best(assigned(hints), _ASSIGNED)
    found = list(rows[:STARTS])
    if found and smooth.unexplained(found[0]) > _ALIASED:  # Only higher modes may be excited.
        found += _best(smooth.coarse, rows, 1)
    # The lines say nothing about a coefficient of a wall.
    if not (hints.can_match and (hints.varied & ~ranges.is_wall).any() and len(hints.free.z)):
        return found
    for lines in dict.fromkeys([len(hints.free.z), 1]):
        rows = hints.matching(lines)[:1]
        for row in np.where(ranges.is_wall, ranges.clipped(ranges.typical), rows):
            if not any(np.allclose(row, own, rtol=1e-3, atol=0) for own in found):
                found.append(row)
    return found


def scan_dense(
    hints: DataStarts, coarse: CoarseEvidence, rng: np.random.Generator
) -> list[LocalMinimum]:
    """The minima that deserve a full fit: those from a guess, from the data's delays and lines, and
    from the scan.

    A coarse fit cannot resolve a long record or a short wave, so the first two kinds need not win
    the scan.
    """
    problem, ranges, varied = hints.problem, hints.ranges, hints.varied
    seeds = _best(coarse, matches := _matches(hints, SmoothFits(coarse)), 2)
    starts = _best(coarse, list(_starts(coarse, varied, seeds)), 2 * STARTS)
    axes = first_axes(varied)
    found = coarse.minima(np.array(starts), varied) or [LocalMinimum(starts[0], axes, np.inf)]
    best, *others = (own for own in found if not own.depth > found[0].depth + _BEHIND)
    own = [LocalMinimum(values, axes, 0.0) for values in ranges.guessed(best.values)]
    delays = delay_minima(hints)[:2] if hints.is_usable else []
    if _resolves_field(coarse, best.values):
        own += (o for o in delays if not coarse.is_refuted(coarse.loss(o.values), best.loss))
    else:
        trial = _quick_fit(problem, best, rng)
        rival = (
            _quick_fit(problem, delays[0], rng) if delays and are_told_by_delays(hints) else trial
        )
        if is_refuted(trial.loss, rival.loss, trial.fit.rows):
            return own + delays
        noise = trial.fit.model.noise.factors[~trial.data.condition_groups].max(initial=0)
        if matches and hints.free.squares / len(hints.free.values) < noise**2:
            lines = (v for v in matches[:1] if not coarse.is_refuted(coarse.loss(v), best.loss))
            own += (LocalMinimum(coarse.innovations(values).values, axes, 0.0) for values in lines)
        own += delays
        best = descend(trial, ranges, best.axes, SOME_STEPS).minimum
    # Only a guess says anything about a sensor's place, or a coefficient of a wall.
    is_open = (ranges.is_sensor | ranges.is_wall) & np.isnan(ranges.guess)
    own = [replace(o, values=np.where(is_open, best.values, o.values)) for o in own]
    # Of the scan's minimum and the starts that lie in it, the most precise stands for all.
    inside = [start for start in own if best.holds(start.values, ranges)]
    best = min([best, *inside], key=lambda minimum: np.abs(minimum.axes).max())
    apart = [start for start in own if start not in inside]
    return apart + distinct([best, *others], ranges)[:STARTS]


def _is_aliased(coarse: CoarseEvidence, values: Array) -> bool:
    """Whether the modes between walls oscillate, and those that the sensors resolve leave much
    unexplained."""
    charts, smooth = coarse.data.space.charts, SmoothFits(coarse)
    swings = any(
        np.abs(term.nodes.z[:, charts[term.spectrum.chart].dependent].imag).max(initial=0) > np.pi
        for term in coarse.model.terms_of(SpectrumTerm)
    )
    is_apt = coarse.is_discrete and swings and smooth.is_useful
    return is_apt and smooth.unexplained(values) > _ALIASED


def plateau_starts(coarse: CoarseEvidence, values: Array) -> list[Array]:
    """Distant values that may fit as well, if these fit only by modes that the sensors do not
    resolve. The evidence is then a rough plateau, on which no search can be sure of the global
    minimum."""
    if not _is_aliased(coarse, values):
        return []
    # Its modes were continued from far away, and some may have been lost.
    ranges, coarse = coarse.ranges, coarse.of(coarse.whole, coarse.ranges, coarse.solved, values)
    if not _is_aliased(coarse, values):
        return []
    moves = _DISTANT * np.eye(len(values))[~(ranges.is_place | ranges.is_wall | coarse.solved)]
    moves = np.vstack([moves, moves.sum(axis=0)])
    near = ranges.clipped(ranges.to_values(ranges.to_steps(values) + np.vstack([moves, -moves])))
    is_distant = np.abs(ranges.to_steps(near) - ranges.to_steps(values)).max(axis=1) > _DISTANT / 2
    return sorted(np.unique(near[is_distant], axis=0), key=coarse.loss)[:2]
