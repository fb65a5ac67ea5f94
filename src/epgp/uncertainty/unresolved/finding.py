"""Where a fit leaves detail unresolved: all over the region, in patches, or during events."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.basis.frame import Frame
from epgp.compute.features import Probe
from epgp.compute.statistics import robust_deviation
from epgp.diagnostics.events import Delays
from epgp.diagnostics.held_out import residuals
from epgp.model.noise import NOISE_FLOOR, of_kind
from epgp.model.observations import Observations
from epgp.problem.readings import (
    Readings,
    count_readings,
    observe,
    remainders,
    sample_readings,
    selected,
    without,
)
from epgp.problem.stream import Stream
from epgp.search.fit import Fit
from epgp.settings import FEW_READINGS
from epgp.solvers.fields import is_record
from epgp.solvers.lattices.design import lattice_values
from epgp.solvers.lattices.fit import LatticeFit
from epgp.uncertainty.unresolved.covariogram import MOST_PATCHES, Column
from epgp.uncertainty.unresolved.detail import Detail

# Standard errors by which pairs must be correlated: anywhere, and where the residuals stand out.
_SURE, _LIKELY = 4.5, 2.5
# A fit is drawn towards each reading, so its error nearby is so many times the residual.
_BENT = 2.0
# In robust deviations: a second difference that no stationary field has.
_BURST = 12.0
# The top of a band begins at this share of its highest frequency.
_TOP = 0.6
# Of a large table, about so many readings are examined, in windows of about so many.
_EXAMINED, _WINDOW = 20_000, 600


def _in_windows(
    frame: Frame, centres: Array, reaches: Array, readings: Sequence[Readings]
) -> tuple[Readings, ...]:
    """The measurements within the boxes centres ± reaches, in scaled coordinates."""
    found = []
    for block in (block for block in readings if block.is_measured):
        inside, first = np.zeros(len(block.rows), dtype=bool), block.positions[:, 0].copy()
        for centre, reach in zip(frame.positions(centres), reaches * frame.scale, strict=True):
            rows = np.flatnonzero((first >= centre[0] - reach[0]) & (first <= centre[0] + reach[0]))
            inside[rows[(np.abs(block.positions[rows] - centre) <= reach).all(axis=1)]] = True
        found += [block.take(inside)] * bool(inside.any())
    return tuple(found)


def _examined(found: Fit, metric: Array, stream: Stream | None) -> tuple[Readings, ...]:
    """The readings of a large table in some windows, which are drawn by the squared residuals. The
    sample in memory is too sparse to have close pairs."""
    held, system = found.data.held, found.data.space.system
    if stream is None or (thinning := stream.count * system.copies / held.size) <= 1:
        return ()
    if stream.count <= _EXAMINED:
        return stream.tally(tuple)
    chances = (
        of_kind(held.groups, "learned", "known")[held.group] * (found.residuals / held.scales) ** 2
    )
    near = int(np.clip(_WINDOW * len(held.groups) / thinning, 2 * len(held.groups), held.size - 1))
    count = int(np.ceil(_EXAMINED / (near * thinning)))
    centres = np.random.default_rng(0).choice(held.points, count, p=chances / chances.sum())
    radii = KDTree(held.points * metric).query(centres * metric, [near + 1], p=np.inf)[0]
    closer = stream.tally(partial(_in_windows, system.frame, centres, radii / metric))
    # A window holds far more where readings are repeated at one place.
    return sample_readings(closer, min(2 * _EXAMINED / max(count_readings(closer), 1), 1))


def _observed(found: Fit, readings: Sequence[Readings]) -> tuple[Observations, Array]:
    """Some readings as observations, and their residuals."""
    system, known = found.data.space.system, found.data.space.particular
    data = observe(system, remainders(system, known, readings), found.noise.groups)
    return data, residuals(found.field, data)


def _columns(
    readings: Sequence[Readings], data: Observations, misses: Array, found: Fit, metric: Array
) -> Iterator[Column]:
    """A `Column` for each measured quantity, and for each part of a complex one."""
    copies = found.data.space.system.copies
    parts = np.concatenate([np.repeat(np.arange(copies), block.values.size) for block in readings])
    for index in np.flatnonzero(of_kind(data.groups, "learned", "known")):
        for rows in (np.flatnonzero((data.group == index) & (parts == n)) for n in range(copies)):
            floor = 10 * NOISE_FLOOR * data.groups[index].scale
            if len(rows) >= FEW_READINGS and np.abs(misses[rows]).max() > floor:
                yield Column(data, found.noise, rows, data.points[rows] * metric, misses[rows])


def _units(data: Observations, frequencies: Array) -> Array:
    """For each reading, its size in a field of size 1 that has these frequencies."""
    return np.concatenate([probe.term_sizes(frequencies) for probe in data.probes])


def _of_column(column: Column, metric: Array) -> Iterator[Detail]:
    data, rows, size = column.data, column.rows, len(metric)
    middles, radii, sizes, is_hot = column.patches()
    if local := column.shared(is_hot, _LIKELY):
        reaches = np.maximum(radii, local.length)
        frequencies = metric / min(local.length, 1)
        sizes = sizes / _units(data, frequencies)[rows[middles]]
        points, fading = data.points[rows[middles]], np.outer(1 / reaches, metric)
        yield Detail(points, fading, sizes, 0 * sizes, frequencies)
    rest = ~is_hot if local else np.ones(len(rows), dtype=bool)
    if broad := column.shared(rest, _SURE):
        frequencies, name = metric / min(broad.length, 1), data.groups[data.group[rows[0]]].name
        scaled = column.misses / _units(data, frequencies)[rows]
        level, own = (np.sqrt(broad.share * np.mean(v[rest] ** 2)) for v in (scaled, column.misses))
        everywhere = np.zeros((1, size)), np.zeros((1, size)), np.array([level]), np.zeros(1)
        yield Detail(*everywhere, frequencies, ((name, float(own)),))


def _of_events(found: Fit, events: Sequence[Readings]) -> Iterator[Detail]:
    """The added variance while an event crosses the region.

    The fit's residuals at the event may recur at any place. And a stationary prior spreads the
    event's variance over all times: if one in m readings sees it, the posterior variance during it
    is m times too small. That correction is capped at the event's own size.
    """
    space, held, mean = found.data.space, found.data.held, found.check.mean
    if (axis := space.system.pde.time) is None or held.channels is None or not space.charts:
        return
    (data, misses), step = _observed(found, events), held.channels.usual_step
    frequencies = mean.frequencies * max(np.pi / step / (mean.frequencies[axis] + 1), 1)
    crossing = Delays(space, axis, step).longest(np.diff(mean.inside, axis=0)).max(initial=0)
    fading = (np.arange(len(frequencies)) == axis) / (2 * step + crossing / 2)
    levels = held.group_means(held.values)
    # A learned noise may have swollen with the event itself.
    usual = robust_deviation(found.residuals / held.scales)
    is_missed = np.abs(misses) > _SURE * usual * data.scales
    parts = (
        (_BENT * is_missed * misses, 0.0),
        (data.values - levels[data.group], held.size / data.size),
    )
    for errors, gain in parts:
        sizes = np.abs(errors) / _units(data, frequencies)
        if count := min(int(np.count_nonzero(sizes)), MOST_PATCHES):
            rows, each = np.argsort(-sizes)[:count], np.ones(count)
            points = data.points[rows]
            yield Detail(points, np.outer(each, fading), sizes[rows], gain * each, frequencies)


def _aliased(found: Fit) -> Iterator[Detail]:
    """The variance of aliases, where a lattice's spectrum is still strong at the Nyquist frequency
    of a regular grid. The field beyond that is taken to be as large as the top of the band."""
    if not isinstance(best := found.fits[0], LatticeFit):
        return
    solution, lattice, held = best.solution, best.field.lattice, found.data.held
    limits = held.nyquist[list(lattice.axes)] / lattice.steps
    is_strong = (solution.prior.variances * solution.information).max(axis=0) > 1
    if is_strong[(np.abs(lattice.sites) > limits - 2).any(axis=1)].any():
        is_top = (np.abs(lattice.sites) > _TOP * limits).any(axis=1)
        probe = Probe(held.points[:_WINDOW], found.data.space.system.identity)
        top = lattice_values(lattice, best.field.weights[None] * is_top, 1e-3, probe)
        size, nowhere = np.sqrt(np.mean(top**2)), np.zeros((1, held.points.shape[1]))
        frequencies = np.abs(lattice.frequencies).max(axis=0)
        yield Detail(nowhere, nowhere, np.array([size]), np.zeros(1), frequencies)


def _bursts(found: Fit) -> tuple[Readings, ...]:
    """The readings of a record at which the second difference in time stands far out."""
    held, channels = found.data.held, found.data.held.channels
    assert channels is not None
    chain, is_even = channels.chain, channels.steps < 1.5 * channels.usual_step
    bends, rows = np.zeros(held.size), chain[1:-1][is_even[1:-1] & is_even[2:]]
    bends[chain[1:-1]] = np.abs(np.diff(held.values[chain], 2))
    is_burst = np.zeros(held.size, dtype=bool)
    for own in (rows[held.group[rows] == index] for index in np.unique(held.group[rows])):
        is_burst[own] = bends[own] > _BURST * robust_deviation(bends[own])
    return selected(found.problem.readings, is_burst, found.problem.copies)


def unresolved(found: Fit, events: Sequence[Readings], stream: Stream | None) -> Detail | None:
    """The detail that the residuals show, or None. `events` are outliers that may be real."""
    events = events or (_bursts(found) if is_record(found.field) else ())
    problem, parts = found.data.problem, list(_of_events(found, events)) if events else []
    parts += _aliased(found)
    is_noisy = of_kind(found.data.held.groups, "learned", "known")[found.data.held.group]
    # A record's bands take up any pattern, so its residuals have none.
    if is_noisy.sum() >= FEW_READINGS and not is_record(found.field):
        metric = np.hypot(found.check.mean.frequencies, 0.3)
        readings, data, misses = problem.readings, found.data.held, found.residuals
        if misses[is_noisy].any() and (closer := _examined(found, metric, stream)):
            single = [block.quantity(row) for block in closer for row in range(len(block.names))]
            readings = (*closer, *without(problem.readings, single))
            data, misses = _observed(found, readings)
        for column in _columns(readings, data, misses, found, metric):
            parts += _of_column(column, metric)
    return Detail.joined(parts) if parts else None
