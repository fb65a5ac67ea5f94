"""A small state-space model of how the inputs' errors reach the readings.

It comes from the responses to one pulse, by the eigensystem realisation algorithm (Juang and Pappa,
J. Guidance 1985), on a Hankel matrix whose lags spread geometrically.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.basis.responses import distinct_places
from epgp.basis.signals import Signal
from epgp.compute.features import Probe, total
from epgp.inference.inputs.cells import ErrorCells
from epgp.model.observations import Observations
from epgp.precision import SLIGHT, TINY
from epgp.settings import LEAST_SHARE
from epgp.solutions.responses.drives import Drive

# The size of the Hankel matrix, in lags and in outputs; and the most states that are kept of it.
_LAGS, _CHANNELS, _MOST_STATES = 32, 12, 24
# Singular values that are dropped, over the largest; and the error that the model may have.
_NEGLIGIBLE, _ALLOWED = (1e-4, 1e-6, 1e-8), 1e-2


@dataclass(frozen=True, eq=False)
class Realisation:
    """x[i + 1] = transition·x[i] + entry·d[i], for the drives d on each cell. Reading r, which is
    `shares[r]` of the way through `cells[r]`, changes by outputs[r]·x + direct[r]·d."""

    transition: Array
    entry: Array
    outputs: Array
    direct: Array
    cells: Array
    shares: Array


def _pulses(
    drives: Sequence[Drive], cells: ErrorCells, time: int, probe: Probe, lags: Array
) -> Array:
    """(rows·points, lags, drives): the responses to 1 on a first cell, so many cells later."""
    pulse = Signal(np.array([-1, cells.step - 1, 1 + cells.step]), np.array([[1.0], [0.0]]))
    points = np.repeat(probe.points, len(lags), axis=0)
    points[:, time] = np.tile(lags * cells.step - 1, len(probe.points))
    each = (total(list(own.driven_by(pulse)), Probe(points, probe.operator)) for own in drives)
    return np.column_stack(list(each)).reshape(-1, len(lags), len(drives))


def realised(
    drives: Sequence[Drive], cells: ErrorCells, time: int, data: Observations, deviations: Array
) -> Realisation | None:
    """The state-space model of the responses, or None if the responses need too many states, or
    come before their cause."""
    lags = np.unique(np.geomspace(1, max((cells.count - 4) // 2, 2), _LAGS).astype(int)) - 1
    weights = np.sqrt(np.gradient(lags))
    pairs, where = np.unique(lags[:, None] + lags + np.array([[[1]], [[2]]]), return_inverse=True)
    firsts, hankels, start = [], [], 0
    for probe in data.probes:
        places, own = distinct_places(probe.points, time)
        found = _pulses(drives, cells, time, Probe(places, probe.operator), np.append(0, lags + 1))
        found = found.reshape(probe.operator.rows, len(places), -1, len(drives))[:, own]
        mixed = found if probe.mixing is None else np.einsum("qnld,nq->nld", found, probe.mixing)
        firsts.append(mixed.reshape(probe.size, -1, len(drives)))
        sizes = deviations[start : (start := start + probe.size)].reshape(probe.readings, -1)
        few = places[:: len(places) * probe.operator.rows // _CHANNELS + 1]
        # A condition has no noise, and would outweigh all readings.
        sizes = np.maximum(np.median(sizes, axis=1), LEAST_SHARE * np.abs(firsts[-1]).max())
        found = _pulses(drives, cells, time, Probe(few, probe.operator), pairs)
        hankels.append(found / np.resize(np.repeat(sizes, len(few)), len(found))[:, None, None])
    first, every = np.concatenate(firsts), np.concatenate(hankels)
    units = np.abs(every).max(axis=(0, 1)) + TINY
    blocks = every[:, where.reshape(2, len(lags), len(lags))] / units
    blocks *= np.outer(weights, weights)[:, :, None]
    now, later = blocks.swapaxes(0, 1).reshape(2, len(every) * len(lags), -1)
    left, values, right = np.linalg.svd(now, full_matrices=False)
    rows = (first[:, 1:] * weights[:, None] / units).reshape(len(first), -1)
    places = (data.points[:, time] - cells.start) / cells.step
    inside = np.clip((places + SLIGHT).astype(int), 0, cells.count - 1)
    for share in _NEGLIGIBLE if values[0] > 0 else ():
        size = min(np.count_nonzero(values > share * values[0]), _MOST_STATES)
        roots = np.sqrt(values[:size])
        reach, outputs = roots[:, None] * right[:size], rows @ right[:size].T / roots
        transition = (left[:, :size] / roots).T @ later @ right[:size].T / roots
        entry = reach[:, : len(drives)] / weights[0]
        marched = [np.linalg.matrix_power(transition, lag) @ entry for lag in lags]
        missed = (left[:, :size] * roots) @ (np.hstack(marched) * weights.repeat(len(drives))) - now
        if np.linalg.norm(missed) < _ALLOWED * values[0]:
            parts = transition, entry * units, outputs, first[:, 0]
            return Realisation(*parts, inside, np.clip(places - inside, 0, 1))
    return None
