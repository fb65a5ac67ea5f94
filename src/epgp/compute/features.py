"""Direct evaluation of features at scattered points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, basis_size, split_weights
from epgp.basis.branches import Branched
from epgp.basis.confined import Confined
from epgp.basis.decays import Decays
from epgp.basis.elements import Elements
from epgp.basis.fronts import Fronts
from epgp.basis.piecewise import Piecewise
from epgp.basis.poles import Poles
from epgp.basis.polynomials import PolynomialMatrix, monomials
from epgp.basis.responses import Response
from epgp.compute.circle import STEP, phasors
from epgp.compute.radial import pole_terms
from epgp.compute.threads import for_each

# Entries worked on at a time: few enough to stay in the processor's cache.
_TILE = 1 << 14
# Growth outside the box is capped here, so that even squares stay finite.
MAX_EXPONENT = 250.0
# Products of smaller numbers would be subnormal, which BLAS handles very slowly.
MIN_EXPONENT = -100.0
# One value of `exponentials` takes about as long as this many operations in BLAS.
EXPONENTIAL_COST = 500


@dataclass(frozen=True, eq=False)
class Probe:
    """The rows of an operator, read at some points: first row at every point, then the next.

    With `mixing`, each point has one reading: its own combination of the rows.
    """

    points: Array  # (n, d), scaled
    operator: PolynomialMatrix
    mixing: Array | None = None  # (n, rows)

    @property
    def readings(self) -> int:
        """Readings per point."""
        return self.operator.rows if self.mixing is None else 1

    @property
    def size(self) -> int:
        return len(self.points) * self.readings

    def term_sizes(self, frequencies: Array) -> Array:
        """Each reading's size if nothing cancels, in a field of size 1 at those frequencies."""
        terms = self.operator.row_sizes(frequencies)
        if self.mixing is None:
            return np.repeat(terms, len(self.points))
        return np.asarray(np.abs(self.mixing) @ terms)

    def take(self, points: Array | slice) -> Probe:
        mixing = None if self.mixing is None else self.mixing[points]
        return replace(self, points=self.points[points], mixing=mixing)

    def single(self, reading: int) -> Probe:
        """One of the readings, with an operator of one row and no `mixing`."""
        row, point = divmod(reading, len(self.points))
        factors = np.eye(self.readings)[[row]] if self.mixing is None else self.mixing[[point]]
        operator = self.operator.with_coefficients(factors @ self.operator.coefficients)
        return Probe(self.points[[point]], operator)


def exponentials(points: Array, frequencies: Array) -> Array:
    """exp(z·x − ‖Re z‖₁) for points (n, d) and frequencies (m, d): shape (n, m)."""
    values = phasors(points @ (frequencies.imag.T / STEP))
    rates = frequencies.real
    if rates.any():
        growth = points @ rates.T - np.abs(rates).sum(axis=1)
        values *= np.exp(np.clip(growth, MIN_EXPONENT, MAX_EXPONENT, out=growth))
    return values


def tiles(count: int, width: int, entries: int = _TILE) -> list[slice]:
    """Slices of range(count), each of about `entries` / `width` items."""
    step = max(1, entries // max(width, 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _terms(block: Poles | Decays | Branched, points: Array) -> Array:
    """(points, nodes, images, monomials): what the coefficients multiply."""
    return pole_terms(block, points) if isinstance(block, Poles) else block.terms(points)


def _fill_terms(out: Array, block: Poles | Decays | Branched, points: Array) -> None:
    nodes, images, count, rows, functions = block.coefficients.shape
    coefficients = block.coefficients.reshape(nodes, images * count, rows * functions)

    def fill(tile: slice) -> None:
        terms = _terms(block, points[tile]).reshape(-1, nodes, images * count).swapaxes(0, 1)
        is_real = not block.paired and not np.iscomplexobj(terms)
        values = terms @ (coefficients.real if is_real else coefficients)
        values = values.reshape(nodes, -1, rows, functions).transpose(2, 1, 0, 3)
        values = np.ascontiguousarray(values).reshape(rows, -1, nodes * functions)
        out[:, tile] = values.view(float) if block.paired else values.real

    for_each(fill, tiles(len(points), nodes * images, 2 * _TILE))


def _fill_confined(out: Array, block: Confined, points: Array) -> None:
    own = np.flatnonzero(shares := block.support.shares(points))
    out[:], inside = 0, np.empty((len(out), len(own), block.size))
    if len(own):
        _fill(inside, block.inner, block.support.local(points[own]))
        out[:, own] = inside * shares[own, None]


def _fill_piecewise(out: Array, block: Piecewise, points: Array) -> None:
    for tile in tiles(len(points), block.coefficients[0, 0].size, 32 * _TILE):
        out[:, tile] = block.at(points[tile]).swapaxes(0, 1)


def _fill_elements(out: Array, block: Elements, points: Array) -> None:
    for tile in tiles(len(points), block.coefficients[:, 0].size, 16 * _TILE):
        values = np.moveaxis(block.at(points[tile]), 2, 0).reshape(*out[:, tile].shape[:2], -1)
        out[:, tile] = np.ascontiguousarray(values).view(float) if block.paired else values.real


def _fill(out: Array, block: Block, points: Array) -> None:
    """Write the features of a block into `out` (rows, points, features)."""
    if isinstance(block, Fronts):
        out[:] = block.at(points).swapaxes(0, 1)
        return None
    if isinstance(block, Elements):
        return _fill_elements(out, block, points)
    if isinstance(block, Poles | Decays | Branched):
        return _fill_terms(out, block, points)
    if isinstance(block, Response):
        out[:] = block.at(points, complex_values).swapaxes(0, 1)
        return None
    if isinstance(block, Confined):
        return _fill_confined(out, block, points)
    if isinstance(block, Piecewise):
        return _fill_piecewise(out, block, points)
    nodes, images, count, rows, functions = block.coefficients.shape
    frequencies = block.frequencies.reshape(nodes * images, -1)
    coefficients = np.ascontiguousarray(block.coefficients.transpose(3, 2, 0, 4, 1))
    powers = monomials(points, block.exponents)

    def fill(tile: slice) -> None:
        waves = exponentials(points[tile], frequencies).reshape(-1, nodes, 1, images)
        if functions > 1:
            waves = np.repeat(waves, functions, axis=2)
        for row in range(rows):
            factor = coefficients[row]
            if count > 1:
                factor = (powers[tile] @ factor.reshape(count, -1).view(float)).view(complex)
            factor = factor.reshape(-1, nodes, functions, images)
            values = np.multiply(waves, factor, out=waves if row == rows - 1 else None)
            if images > 1:
                values = values.reshape(-1, images) @ np.ones(images)
            values = values.reshape(len(waves), -1)
            out[row, tile] = values.view(float) if block.paired else values.real

    return for_each(fill, tiles(len(points), nodes * images * functions, 2 * _TILE))


def complex_values(block: Block, points: Array) -> Array:
    """(points, unknowns, nodes·functions): the functions themselves, and not their real parts."""
    block = replace(block, paired=True)
    found = np.empty((block.coefficients.shape[3], len(points), block.size))
    _fill(found, block, points)
    return found.view(complex).swapaxes(0, 1)


def features(basis: Basis, probes: Sequence[Probe]) -> Array:
    """The design matrix: a row for each reading, a column for each real feature."""
    width = basis_size(basis)
    design = np.empty((sum(probe.size for probe in probes), width))
    start = 0
    for probe in probes:
        shape = (probe.operator.rows, len(probe.points), width)
        rows = design[start : start + probe.size]
        values = rows.reshape(shape) if probe.mixing is None else np.empty(shape)
        column = 0
        for block in basis:
            if block.size:
                out = values[:, :, column : column + block.size]
                _fill(out, block.apply(probe.operator), probe.points)
            column += block.size
        if probe.mixing is not None:
            rows[:] = np.einsum("qnf,nq->nf", values, probe.mixing)
        start += probe.size
    return design


def superpose(basis: Basis, weights: Array, probe: Probe) -> Array:
    """features(basis, [probe]) @ weights, without the features: shape (readings, s)."""
    rows, draws = probe.operator.rows, weights.shape[1]
    total = np.zeros((len(probe.points), rows, draws))
    for block, part in zip(basis, split_weights(basis, weights), strict=True):
        if block.size and (
            not isinstance(block, Confined) or block.support.shares(probe.points).any()
        ):
            total += sum_terms(block.combined(part).apply(probe.operator), probe.points)
    if probe.mixing is not None:
        return np.asarray(np.einsum("nqs,nq->ns", total, probe.mixing))
    return total.transpose(1, 0, 2).reshape(probe.size, draws)


def sum_terms(block: Block, points: Array) -> Array:
    """The real part of the sum of all terms of a block: shape (points, unknowns, r)."""
    if isinstance(block, Confined):
        own = np.flatnonzero(shares := block.support.shares(points))
        sums = np.zeros((len(points), *block.coefficients.shape[3:]))
        sums[own] = sum_terms(block.inner, block.support.local(points[own]))
        return np.asarray(sums * shares[:, None, None])
    if isinstance(block, Elements):
        parts = tiles(len(points), block.coefficients[:, 0].size, 16 * _TILE) or [slice(0)]
        return np.concatenate([block.at(points[own]).real.sum(axis=1) for own in parts])
    if isinstance(block, Piecewise | Response | Fronts):
        sums = np.empty((len(points), *block.coefficients.shape[3:]))
        _fill(sums.swapaxes(0, 1), block, points)
        return sums
    frequencies = block.frequencies.reshape(-1, points.shape[1])
    amplitudes = block.coefficients.reshape(len(frequencies), -1)
    interleaved = np.stack([amplitudes.real, -amplitudes.imag], 1).reshape(-1, amplitudes.shape[1])
    shape = block.coefficients.shape[2:]
    total = np.empty((len(points), *shape[1:]))

    def fill(tile: slice) -> None:
        if isinstance(block, Poles | Branched):
            total[tile] = np.tensordot(_terms(block, points[tile]), block.coefficients, 3).real
            return
        sums = exponentials(points[tile], frequencies).view(float) @ interleaved
        powers = monomials(points[tile], block.exponents)
        total[tile] = np.einsum("nm,nmkr->nkr", powers, sums.reshape(-1, *shape))

    for_each(fill, tiles(len(points), len(frequencies), 2 * _TILE))
    return total


def total(basis: Basis, probe: Probe) -> Array:
    """The sum of all features, at the probe's readings."""
    return superpose(basis, np.ones((basis_size(basis), 1)), probe)[:, 0]
