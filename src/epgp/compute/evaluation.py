"""One solution at many points, by whichever engine is cheapest."""

from __future__ import annotations

from itertools import compress

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.atoms import Atoms, taken_apart
from epgp.compute.devices import Device
from epgp.compute.features import EXPONENTIAL_COST, Probe, superpose, tiles
from epgp.compute.grids import Grid, find_grid, grid_field
from epgp.compute.levels import AxisLines
from epgp.compute.nufft import transform_cost, wave_field
from epgp.precision import ROUNDING
from epgp.settings import TILE_ENTRIES

# Below both, direct evaluation is over before a transform has been planned.
_FEW_POINTS, _FEW_TERMS = 5000, 1e7
_MANY_WAVES = 2000


def _amplitudes(basis: Basis, weights: Array, operator: PolynomialMatrix) -> tuple[Atoms, Array]:
    """Each row of the operator is the real part of Σ amplitudes (K, rows)·atoms."""
    atoms, mixings = taken_apart(basis, operator)
    real = np.stack([mixing @ weights for mixing in mixings], axis=1)
    return atoms, real[0::2] - 1j * real[1::2]


def _parted(basis: Basis, weights: Array) -> tuple[tuple[Basis, Array], tuple[Basis, Array]]:
    """The exponentials, which the fast engines take, and the other blocks."""
    is_fast = np.array([isinstance(block, Exponentials) for block in basis], dtype=bool)
    own = np.repeat(is_fast, [block.size for block in basis])
    fast, slow = (list(compress(basis, kept)) for kept in (is_fast, ~is_fast))
    return (fast, weights[own]), (slow, weights[~own])


def _interleaved(amplitudes: Array) -> Array:
    return np.ascontiguousarray(amplitudes.T).conj().view(float).T


def _along_lines(atoms: Atoms, amplitudes: Array, points: Array, axis: int) -> Array | None:
    """(rows, points), by one transform on each line along an axis on which the atoms are waves, as
    they are in time for a long record. None where that would not pay."""
    if len(atoms) < _MANY_WAVES:
        return None
    lines = AxisLines.fewest(points, axis, atoms.frequencies, atoms.exponents.max(), ROUNDING)
    waves, rows = atoms.frequencies[:, [axis]].imag, amplitudes.shape[1]
    cost = transform_cost(points[:, [axis]], np.abs(waves).max(axis=0), 2 * len(waves), ROUNDING)
    if (
        len(lines.places) * ((rows + 1) // 2) * cost
        > EXPONENTIAL_COST * len(points) * len(waves) / 2
    ):
        return None
    field = np.zeros((rows, len(points)))
    for place, own, shares in zip(lines.places, lines.members, lines.shares, strict=True):
        there = amplitudes * atoms.at(place[None]).T
        field[:, own] += shares * wave_field(waves, there, points[own][:, [axis]], ROUNDING)
    return field


def evaluate(basis: Basis, weights: Array, probe: Probe, device: Device | None = None) -> Array:
    """features(basis, [probe]) @ weights."""
    points, rows = probe.points, probe.operator.rows
    is_small = len(points) < _FEW_POINTS and len(points) * len(weights) < _FEW_TERMS
    if not basis or probe.mixing is not None or (device is None and is_small):
        return superpose(basis, weights[:, None], probe)[:, 0]
    fast, (poles, strengths) = _parted(basis, weights)
    if poles:
        direct = superpose(poles, strengths[:, None], probe)[:, 0]
        return np.asarray(evaluate(*fast, probe, device) + direct)
    atoms, amplitudes = _amplitudes(basis, weights, probe.operator)
    if device is not None and len(atoms):
        return device.combinations(atoms, points, _interleaved(amplitudes)).T.ravel()
    if len(atoms) and (found := find_grid(points)):
        return grid_field(atoms, amplitudes, found[0])[:, found[1]].ravel()
    plain = atoms.is_plain
    waves = atoms.frequencies[plain].imag
    cost = transform_cost(points, np.abs(waves).max(axis=0, initial=0), 2 * len(waves), ROUNDING)
    if (rows + 1) // 2 * cost < EXPONENTIAL_COST * len(points) * len(waves):
        field = wave_field(waves, amplitudes[plain], points, ROUNDING)
    else:
        # The slowest waves of a record are polynomials in time, and its transients decay.
        axis = int(np.abs(atoms.frequencies.imag).max(axis=0, initial=0).argmax())
        plain = atoms.along(axis).is_plain
        if (lined := _along_lines(atoms.take(plain), amplitudes[plain], points, axis)) is None:
            return superpose(basis, weights[:, None], probe)[:, 0]
        field = lined
    others, mixing = atoms.take(~plain), _interleaved(amplitudes[~plain])
    for tile in tiles(len(points) * bool(len(others)), len(others), TILE_ENTRIES):
        field[:, tile] += (others.at(points[tile]).view(float) @ mixing).T
    return field.ravel()


def evaluate_on_grid(basis: Basis, weights: Array, grid: Grid, operator: PolynomialMatrix) -> Array:
    """The values of `evaluate` at a grid's points, which are never listed."""
    atoms, amplitudes = _amplitudes(basis, weights, operator)
    if not len(atoms):
        return np.zeros(operator.rows * grid.size)
    return grid_field(atoms, amplitudes, grid).ravel()
