"""The search for sensors' places: a scan of where the other readings predict theirs, and the
valleys along which a place trades against the other coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from epgp.arrays import Array
from epgp.compute.features import total
from epgp.errors import EPGPError
from epgp.inference.coefficients.descent import Optimum, SomeTrial, Trial, descend
from epgp.inference.coefficients.uncertainty import AS_GOOD, BROAD, mean_of
from epgp.precision import NEGLIGIBLE, ROUNDED_VARIANCE
from epgp.problem.estimates import Rival
from epgp.problem.placing import movers
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges
from epgp.problem.readings import Readings, probe_of, real_values
from epgp.region.lattice import lattice, scaled_lattice
from epgp.settings import FEW_STEPS, LEAST_SHARE, STARTS, SURE_DEVIATIONS, USUAL_STEPS

# A scan compares so many readings of each sensor, whose covariance comes from so many draws.
_ROWS, _DRAWS = 16, 64
# Places in a scan along a line and in more dimensions, and in a closer look round its best ones.
_ON_A_LINE, _ELSEWHERE, _CLOSER = 120, 600, 24
# A valley is followed where the other coefficients raise a place's variance by this factor.
_INFLATED = 10.0
# In `Ranges.to_steps`, the longest stride along a valley; and the most strides each way.
_STRIDE, _MOST_STRIDES = 0.6, USUAL_STEPS


def _misfits(known: Trial, block: Readings, rows: Array) -> Array:
    """For rows of coefficients, −log p(a sensor's readings | the known ones), up to a constant.

    The covariance is scaled up where the residuals ask for it, since no row is exactly the sensor's
    place.
    """
    space, noise, field = known.data.space, known.fit.model.noise, known.fit.field
    block = block.take(np.unique(np.linspace(0, len(block.rows) - 1, _ROWS).astype(int)))
    each, count = [block.settled(row).positions for row in rows], len(block.rows)
    every = replace(block.take(np.tile(np.arange(count), len(rows))), positions=np.vstack(each))
    probe = probe_of(space.system, every)
    left = real_values(every.values, space.system.copies) - total(space.particular, probe)
    both = np.column_stack([left - field.mean(probe), field.scatter(probe, _DRAWS, 0)])
    both = np.hstack(list(both.reshape(-1, len(rows), count, 1 + _DRAWS)))
    misses, draws = both[..., :1], both[..., 1:]
    # A column may have no known sensor, and so no learned noise.
    level = (
        0.02 * np.std(block.values) or LEAST_SHARE * np.abs(block.values).max() or ROUNDED_VARIANCE
    )
    own = np.array([group.scale * (group.name in block.names) for group in noise.groups])
    white, offset = ((own * size).max() for size in (noise.factors, noise.sizes("offset")))
    levels = real_values(block.values, space.system.copies) * noise.sizes("gain").max()
    covariance = draws @ draws.swapaxes(1, 2) / _DRAWS + offset**2 + np.outer(levels, levels)
    covariance += max(white, level) ** 2 * np.eye(len(misses[0]))
    squares = (misses * np.linalg.solve(covariance, misses)).sum(axis=(1, 2)) / len(misses[0])
    losses = len(misses[0]) * np.log(np.maximum(squares, 1)) + np.linalg.slogdet(covariance)[1]
    losses += len(misses[0]) * np.minimum(squares, 1)
    is_inside = known.data.problem.enclosure.region.contains(np.array([own[0] for own in each]))
    return np.asarray(np.where(is_inside & np.isfinite(losses), losses / 2, np.inf))


def _scanned(known: Trial, blocks: list[Readings], moving: Array, ranges: Ranges) -> Array:
    """The best few rows of coefficients in which the `moving` ones differ, the best first."""

    def losses(units: Array) -> Array:
        return np.asarray(sum(_misfits(known, block, rows(units)) for block in blocks))

    def rows(units: Array) -> Array:
        values = np.tile(known.values, (len(units), 1))
        values[:, moving] = low + np.clip(units, 0, 1) * (high - low)
        return values

    (low, high), size = ranges.span[:, moving], len(moving)
    units = lattice(_ON_A_LINE if size == 1 else _ELSEWHERE, size)
    coarse, spacing = losses(units), len(units) ** (-1 / size)
    is_near = np.abs(units[:, None] - units).max(axis=2) < 2 * spacing
    lowest = np.flatnonzero(coarse <= np.where(is_near, coarse, np.inf).min(axis=1))
    around = spacing * (scaled_lattice(_CLOSER * size, size))
    closer = units[lowest[np.argsort(coarse[lowest])[: 2 * STARTS]], None] + around
    fine = losses(np.vstack(list(closer))).reshape(len(closer), -1)
    order = np.argsort(fine.min(axis=1))[:STARTS]
    return rows(closer[order, fine[order].argmin(axis=1)])


def sensor_starts(problem: Problem, known: Trial, ranges: Ranges) -> list[Array]:
    """Starts from a fit to the `known` sensors. The first has every other sensor where it fits
    best. Each further one moves one group of linked places to where it fits next best."""
    blocks = [block for block in problem.readings if block.place]
    uses = np.zeros((len(blocks), len(known.values)))
    for row, block in zip(uses, blocks, strict=True):
        row[[place for _, formula in block.place for place in movers(formula)]] = 1
    uses *= ranges.is_sensor
    labels, best, others = connected_components(uses.T @ uses)[1], known.values.copy(), []
    for label in np.unique(labels[ranges.is_sensor]):
        moving = np.flatnonzero(labels == label)
        own = [block for block, row in zip(blocks, uses, strict=True) if row[moving].any()]
        with np.errstate(all="ignore"):
            first, *more = _scanned(known, own, moving, ranges)
        best[moving] = first[moving]
        others += [(labels == label, row) for row in more]
    return [best, *(np.where(is_moved, row, best) for is_moved, row in others)]


def _valley_end(optimum: Optimum[SomeTrial], ranges: Ranges, place: int, sign: int) -> SomeTrial:
    """The fit at one end of a valley, by predictor–corrector continuation of the profile
    likelihood.

    Each stride in one coefficient is followed by a descent in the others, for as long as the loss
    stays near the optimum's.
    """
    axes, trial = optimum.axes, optimum.trial
    turned = axes @ np.linalg.svd(axes[[place]])[2].T
    across, stride = turned[:, 1:], 3 * sign * turned[:, 0] * np.sign(turned[place, 0])
    across[place], failures = 0, 0
    # The first stride has no secant to follow.
    stride /= max(4 * np.abs(stride).max() / _STRIDE, 1)
    for _ in range(_MOST_STRIDES):
        stride = stride / max(np.abs(stride).max() / _STRIDE, 1)
        start = ranges.to_steps(trial.values)
        values = ranges.to_values(start + stride)
        if np.isclose(ranges.clipped(values)[place], trial.values[place], NEGLIGIBLE, 0):
            break
        found = None
        with suppress(np.linalg.LinAlgError, EPGPError):
            found = descend(trial.at(ranges.clipped(values)), ranges, across, FEW_STEPS)
        rise = found.trial.loss - optimum.trial.loss if found else np.inf
        if found and rise < AS_GOOD:
            trial, across = found.trial, found.axes
            stride = (ranges.to_steps(trial.values) - start) * (1.3 if failures else 2.5)
        elif rise < 3 * AS_GOOD or (failures := failures + 1) > 3:
            break
        else:
            stride = stride / 2
    return trial


def valleys(optimum: Optimum[SomeTrial], ranges: Ranges) -> Iterator[Rival]:
    """The ends of any curved valley that Laplace's approximation does not cover, as where only a²/κ
    or a wall's h·(T − air) is determined."""
    axes, ends = optimum.axes, list[SomeTrial]()
    if axes.shape[1] < 2:
        return
    inflation = (axes**2).sum(axis=1) * (np.linalg.pinv(axes) ** 2).sum(axis=0)
    # Differences across a valley that bends sharply hide the inflation.
    is_broad = ranges.is_wall & (np.linalg.norm(axes, axis=1) > BROAD)
    inflation = inflation * (ranges.is_sensor | ranges.is_wall) + _INFLATED * is_broad
    for place in np.argsort(-inflation)[: np.count_nonzero(inflation > _INFLATED)]:
        moves = (
            ranges.to_steps(end.values) - ranges.to_steps(optimum.trial.values) for end in ends
        )
        if all(abs(move[place]) < _STRIDE for move in moves):
            ends += [_valley_end(optimum, ranges, place, sign) for sign in (1, -1)]
    far = (end for end in ends if not optimum.minimum.holds(end.values, ranges, SURE_DEVIATIONS))
    yield from (Rival(mean_of(end), 1.0, "valley") for end in far)
