"""Starts for the places of stated point sources: where a source best explains the readings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.exponentials import exponential_blocks
from epgp.compute.features import Probe, total
from epgp.inference.coefficients.descent import Trial
from epgp.precision import TINY
from epgp.problem.ranges import Ranges
from epgp.region.lattice import scaled_lattice
from epgp.settings import STARTS
from epgp.solutions.poles.point_sources import by_place, place_of
from epgp.solutions.responses.points import poles_of, with_poles
from epgp.solvers.ridge import RidgeFit

# For one source: the budget in values of radial functions, and the most places that are tried.
_ENTRIES, _MOST_PLACES = 2e6, 4000


def _moved(block: Block, shifts: Array, probes: Sequence[Probe]) -> Array:
    """(readings, shifts): the field of a block at the readings, when it is translated by each
    shift."""
    found = []
    for probe in probes:
        points = (probe.points[:, None] - shifts).reshape(-1, shifts.shape[1])
        mixing = None if probe.mixing is None else np.repeat(probe.mixing, len(shifts), axis=0)
        found.append(total([block], Probe(points, probe.operator, mixing)))
    return np.concatenate(found).reshape(-1, len(shifts))


def _responses(trial: Trial, site: int, ranges: Ranges) -> tuple[Array, Array]:
    """Rows of coefficients that move one site about, and its field at the readings for each."""
    (problem, space), values = (trial.data.problem, trial.data.space), trial.values
    system, sources = space.system, by_place(problem.pde.point_sources)[site]
    blocks = problem.enclosure.source_fields(system, sources)
    here, axes = place_of(sources[0], values), list(sources[0].axes)
    slopes = np.array(
        [place_of(sources[0], values + step) - here for step in np.diag(ranges.smallest)]
    )
    moving = np.flatnonzero(slopes.any(axis=1))
    held, poles = trial.data.held, [own for block in blocks if (own := poles_of(block))]
    # Responses are read once for each sensor.
    sensors = len(np.unique(held.points[:, axes], axis=0))
    terms = sum(max(sensors * own.rates.size, held.size * own.rates.shape[1]) for own in poles)
    count = int(np.clip(_ENTRIES / max(terms, 1), 50, _MOST_PLACES))
    rows, unit = np.tile(values, (count, 1)), scaled_lattice(count, max(len(moving), 1))
    # Half of them lie in the box.
    rows[:, moving] = (
        ranges.origin[moving] + ranges.largest[moving] * unit * np.resize([0.5, 1], count)[:, None]
    )
    rows, shifts = ranges.clipped(rows), np.zeros((count, system.dimension))
    shifts[:, axes] = (rows - values) / ranges.smallest @ slopes / system.frame.scale[axes]
    fields = [_moved(block, shifts, held.probes) for block in blocks]
    for image in space.images or ():
        each = (own.mapped(image.matrix, image.shift, image.mixing) for own in poles)
        turned = shifts @ np.linalg.inv(image.matrix).T
        fields += [_moved(own, turned, held.probes) for own in map(with_poles, blocks, each)]
    return rows, np.sum(fields, axis=0)


def place_starts(trial: Trial, ranges: Ranges) -> list[Array]:
    """Starts by matching pursuit: each site in turn takes the place that best explains what the
    earlier ones have left. Further starts give the first site its next best places."""
    assert isinstance(trial.fit, RidgeFit)
    problem, space, held, fit = trial.data.problem, trial.data.space, trial.data.held, trial.fit
    # The responses have a row for each reading, which a reduced design has not.
    ridge = (RidgeFit(fit.model, fit.design.whole) if fit.design.whole else fit).ridge

    def whitened(columns: Array) -> Array:
        return ridge.whiten(held.errors(trial.fit.model.noise).whiten(columns))

    smooth = tuple(exponential_blocks(space.particular))
    left = whitened(
        problem.observations(replace(space, particular=smooth), held.groups).values[:, None]
    )[:, 0]
    sites = [
        _responses(trial, site, ranges) for site in range(len(by_place(problem.pde.point_sources)))
    ]
    options, starts = [(rows, whitened(field)) for rows, field in sites], []
    for rank in range(STARTS):
        values, chosen = trial.values.copy(), np.zeros((len(left), 0))
        for turn, (rows, field) in enumerate(options):
            field = field - chosen @ (chosen.T @ field)
            field /= np.linalg.norm(field, axis=0) + TINY
            best = np.argsort(-np.abs(left @ field))[rank * (not turn)]
            values = np.where(np.ptp(rows, axis=0) > 0, rows[best], values)
            chosen = np.column_stack([chosen, field[:, best]])
        starts.append(values)
    return starts
