"""The stored posterior of each solver."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
import numpy as np

from epgp.basis.blocks import basis_size
from epgp.basis.exponentials import are_exponentials, exponential_blocks
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.compute.features import Probe
from epgp.compute.memory import require_memory
from epgp.model.channels import Channels
from epgp.model.covariance import ErrorCovariance
from epgp.model.kernels import Kernel
from epgp.model.kernels.bessel import EllipsoidMeasure
from epgp.model.kernels.gaussian import GaussianMeasure
from epgp.model.noise import Noise
from epgp.solutions.lattice import Lattice
from epgp.solutions.waves import WaveBasis
from epgp.solvers.fields import FeatureField, Field, Seen
from epgp.solvers.kernel_field import KernelField
from epgp.solvers.lattices.field import LatticeField
from epgp.solvers.loadings import Loadings
from epgp.solvers.records.border import Border
from epgp.solvers.records.field import RecordField
from epgp.solvers.records.power import BandPower
from epgp.solvers.records.record import Record
from epgp.solvers.records.stationary import Stationary
from epgp.storage import schema
from epgp.storage.reading.arrays import read_monomials, shaped
from epgp.storage.reading.blocks import read_basis


def _polynomials(
    given: schema.Polynomials, system: System, rows: int, columns: int
) -> PolynomialMatrix:
    coefficients = shaped(given.coefficients, len(given.monomials), rows, columns)
    return PolynomialMatrix(read_monomials(given.monomials, system.dimension), coefficients)


def _probe(given: schema.Functional, system: System) -> Probe:
    points = shaped(given.points, -1, system.dimension)
    # An operator that differs between layers has columns for each.
    is_shared = given.operator.coefficients.shape[-1:] == (system.unknowns,)
    columns = system.unknowns * (1 if is_shared else len(system.pde.layers))
    operator = _polynomials(given.operator, system, -1, columns or system.unknowns)
    mixing = None if given.mixing is None else shaped(given.mixing, len(points), operator.rows)
    return Probe(points, operator, mixing)


def _probes(functionals: Sequence[schema.Functional], system: System) -> tuple[Probe, ...]:
    return tuple(_probe(own, system) for own in functionals)


def _errors(given: schema.Errors, count: int) -> ErrorCovariance:
    variances, shared = shaped(given.variances, count), given.shared
    if shared is None:
        return ErrorCovariance.independent(variances)
    key, order, offsets, drifts, times, gains = (
        np.zeros(count) if own is None else shaped(own, count)
        for own in msgspec.structs.astuple(shared)
    )
    channels = Channels(key, order, np.ones(count), np.zeros(count))
    return ErrorCovariance(variances, channels, offsets, gains, drifts, times)


def _stationary(process: schema.StationaryProcess, system: System) -> RecordField:
    series, edges = process.series, shaped(process.band_edges, -1)
    probes = _probes(series.functionals, system)
    count = sum(probe.size for probe in probes)
    filled = shaped(series.values, 2 * edges[-1], count)
    group, spread = (shaped(own, count) for own in (series.noise_columns, series.units))
    values = np.where(shaped(series.missing, *filled.shape), np.nan, filled)
    keys = shaped(series.keys, count)
    lags = None if series.lags is None else shaped(series.lags, *filled.shape)
    record = Record(series.axis, series.step, keys, probes, group, spread, values, lags)
    power = BandPower(
        edges,
        shaped(process.wave_variances, len(edges) - 1, -1),
        shaped(process.error_variances, len(edges) - 1, count),
        shaped(process.noise_variances, count),
    )
    basis, constant = read_basis(process.blocks, system), read_basis(process.constant, system)
    shaped(power.waves, -1, basis_size(basis) // (2 * len(power.occupied)))
    forced = tuple(place for place, own in enumerate(process.blocks) if own.kind == "forcing")
    waves = WaveBasis(basis, len(power.occupied), _probes(process.walls or [], system), forced)
    border = Border(Stationary(record, power, waves, constant, process.is_reduced))
    if others := process.others:
        probes = _probes(others.functionals, system)
        count = sum(probe.size for probe in probes)
        seen = Seen(probes, shaped(others.values, count), _errors(others.errors, count))
        border = Border(border.prior, seen, read_basis(others.transients, system))
    return RecordField(border, filled)


def read_lattice(process: schema.LatticeProcess, system: System, noise: Noise) -> LatticeField:
    *blocks, trend = basis = read_basis([*process.blocks, process.trend], system)
    axes, count = tuple(map(int, shaped(process.axes, -1))), len(process.draws)
    if not (blocks and are_exponentials(basis) and 0 < len(set(axes)) == len(axes) <= 3):
        raise ValueError("its lattice is none")
    lattice = Lattice(axes, shaped(process.steps, len(axes)), tuple(exponential_blocks(blocks)))
    for block in blocks:
        shaped(block.frequencies, lattice.shape[1], 1, system.dimension)
    require_memory(
        32 * np.prod(2.0 * np.abs(lattice.sites).max(axis=0) + 1), "Its lattice", "Check the file."
    )
    return LatticeField(
        lattice,
        shaped(process.weights, *lattice.shape),
        shaped(process.draws, count, *lattice.shape),
        exponential_blocks([trend])[0],
        shaped(process.trend_weights, 1 + count, trend.size),
        shaped(process.prior_variances, *lattice.shape),
        shaped(process.travel, len(axes)),
        min(process.accuracy, 1e-3),
        noise,
        shaped(process.channels, -1),
        shaped(process.offsets, 2, len(process.channels)),
    )


def _measure(
    given: schema.GaussianKernel | schema.BesselKernel, size: int
) -> GaussianMeasure | EllipsoidMeasure:
    if isinstance(given, schema.BesselKernel):
        return EllipsoidMeasure(shaped(given.axes, size, size))
    free = len([axis for axis in range(size) if axis != given.time])
    lengths, drift = (
        shaped(own, size - (given.time is not None)) for own in (given.lengths, given.drift)
    )
    diffusion = shaped(given.diffusion, free, free)
    return GaussianMeasure(lengths, given.time, given.rate, drift, diffusion)


def _loadings(given: schema.Loadings, size: int) -> Loadings:
    axes, extra = (shaped(own, size, -1) for own in (given.axes, given.extra))
    return Loadings(axes, shaped(given.stretches, axes.shape[1]), extra)


def read_field(process: schema.Process | schema.StationaryProcess, system: System) -> Field:
    if isinstance(process, schema.StationaryProcess):
        return _stationary(process, system)
    probes, basis = _probes(process.functionals, system), read_basis(process.blocks, system)
    count = sum(probe.size for probe in probes)
    seen = Seen(probes, shaped(process.values, count), _errors(process.errors, count))
    scales = shaped(process.deviations, size := basis_size(basis))
    if (given := process.kernel) is None:
        kinds, weights = tuple(b.kind for b in process.blocks), shaped(process.weights, size)
        loadings = _loadings(process.loadings, size) if process.loadings else None
        reduced = shaped(process.reduced, -1, 1 + (loadings.width if loadings else size))
        errors = _errors(process.reduced_errors or process.errors, len(reduced))
        return FeatureField(basis, kinds, scales, weights, seen, reduced, errors, loadings)
    return KernelField(
        Kernel(
            _measure(given, system.dimension),
            _polynomials(given.multipliers, system, system.unknowns, -1),
        ),
        basis,
        scales,
        seen,
    )
