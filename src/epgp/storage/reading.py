"""A document of the current schema as a fit. Parts that do not fit together raise a ValueError."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import msgspec
import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.blocks import Block, basis_size
from epgp.basis.branches import Analytic, FourierBessel
from epgp.basis.confined import Support
from epgp.basis.decays import Decays
from epgp.basis.elements import Elements
from epgp.basis.exponentials import Exponentials, are_exponentials, exponential_blocks
from epgp.basis.frame import Frame
from epgp.basis.fronts import Fronts
from epgp.basis.networks import Junction, Network
from epgp.basis.piecewise import Piecewise
from epgp.basis.poles import Poles
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.responses import Response
from epgp.basis.signals import Filters, Signal
from epgp.basis.system import System
from epgp.compute.features import Probe
from epgp.compute.memory import require_memory
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.equations.inputs import Input
from epgp.equations.shapes import Shape
from epgp.inference.fitted import Fitted
from epgp.labels import Labels
from epgp.model.channels import Channels
from epgp.model.covariance import ErrorCovariance
from epgp.model.kernels import Kernel
from epgp.model.kernels.bessel import EllipsoidMeasure
from epgp.model.kernels.gaussian import GaussianMeasure
from epgp.model.noise import Noise, NoiseGroup, SharedError, SharedKind
from epgp.pde import PDE, Unknown
from epgp.problem.estimates import Alternative, Coefficients, Estimate
from epgp.problem.readings import Readings
from epgp.problem.request import ErrorKinds, Request
from epgp.region.grading import Singularities
from epgp.search.sources.listing import Source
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
from epgp.uncertainty.unresolved.detail import Detail

_MOST_DERIVATIVES = 40


def shaped(array: Array | None, *shape: int) -> Array:
    """The array, which must have this shape; −1 stands for any length."""
    if array is None or not all(n in (-1, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError("its parts do not fit together")
    return array


def _monomials(powers: Array, dimension: int) -> Array:
    if (powers > schema.MAX_DEGREE).any():
        raise ValueError("a polynomial has an impossible degree")
    return shaped(powers, -1, dimension)


def _exact(given: schema.Exact) -> sympy.Expr:
    real, imaginary = map(Fraction, (given, "0") if isinstance(given, str) else given)
    return sympy.Rational(real) + sympy.I * sympy.Rational(imaginary)


def _input(log: schema.Log) -> Input:
    times = shaped(log.times, len(shaped(log.values, -1)))
    if not len(times) or (np.diff(times) <= 0).any():
        raise ValueError("the times of an input are impossible")
    return Input(log.name, log.stated, log.style, times, log.values, log.noise)


def _shape(given: schema.Shape) -> Shape:
    loops = shaped(given.loops, -1)
    powers, is_joint = shaped(given.powers, len(loops), -1) + 0j, shaped(given.is_joint, len(loops))
    shape = Shape(given.name, powers, loops, is_joint, given.smoothed)
    if not (len(loops) and 1 < powers.shape[1] < _MOST_DERIVATIVES and (np.diff(loops) >= 0).all()):
        raise ValueError("a shape is impossible")
    gaps, chords = (
        np.abs(shape.ends[1, shape.previous] - shape.ends[0]),
        np.diff(shape.ends, axis=0),
    )
    if gaps.max() > 1e-5 * shape.size or not chords.all():
        raise ValueError("a shape is open")
    return shape


def _system(document: schema.Document) -> System:
    def learned(value: schema.Learned) -> Unknown:
        bounds = value.bounds and (float(value.bounds[0]), float(value.bounds[1]))
        return Unknown(None if value.guess is None else float(value.guess), bounds)

    given, scaling = document.equations, document.scaling
    parameters = {
        n: learned(v) if isinstance(v, schema.Learned) else _exact(v) for n, v in given.parameters
    }
    pde = PDE(
        given.text,
        variables=given.variables,
        unknowns=given.unknowns,
        parameters=parameters,
        inputs={log.name: _input(log) for log in given.inputs},
    ).with_shapes({own.name: _shape(own) for own in given.shapes})
    pde = (given.is_linear_part and pde.linear_part()) or pde
    centre, widths = (shaped(a, len(pde.variables)) for a in (scaling.centre, scaling.half_widths))
    frame = Frame(centre, widths, shaped(scaling.sizes, len(pde.unknowns)))
    values = shaped(document.coefficients, len(pde.learned))
    return System(pde, frame, values, 1 + scaling.is_complex, radiation=scaling.radiation)


def _signal(given: schema.Signal | schema.Convolution) -> Signal:
    edges = shaped(given.edges, -1)
    powers = shaped(given.powers, len(edges) - 1, -1)
    if not (0 < powers.size <= len(edges) * _MOST_DERIVATIVES and (np.diff(edges) > 0).all()):
        raise ValueError("a signal is impossible")
    return Signal(edges, powers)


def _junction(given: schema.Junction) -> Junction:
    outputs, inputs, state = (shaped(a, -1) for a in (given.outputs, given.inputs, given.state))
    matrix = shaped(given.matrix, len(state) + len(outputs), len(state) + len(inputs))
    if not len(outputs) or len(state) > _MOST_DERIVATIVES:
        raise ValueError("a junction is impossible")
    return Junction(outputs, inputs, shaped(given.delays, len(inputs)), matrix, state)


def _fronts(given: schema.Fronts, block: Decays) -> Fronts:
    signals, junctions = tuple(map(_signal, given.signals)), tuple(map(_junction, given.junctions))
    numbers, slownesses = (shaped(a, len(block.anchors)) for a in (given.numbers, given.slownesses))
    used = np.concatenate([numbers, *(np.append(own.outputs, own.inputs) for own in junctions)])
    if used.max() >= len(signals) or block.frequencies.shape[::2] != (1, 2) or block.paired:
        raise ValueError("a front is impossible")
    network = Network(signals, junctions, given.end)
    return Fronts(
        **vars(block), network=network, numbers=numbers, slownesses=slownesses, begin=given.begin
    )


def _response(given: schema.Convolution, system: System) -> Response:
    steady = _block(given.steady, system)
    rates, weights = (shaped(own, steady.nodes - 1) for own in (given.rates, given.weights))
    is_plain = steady.coefficients.shape[-1] == 1 and given.steady.response is None
    if not (is_plain and given.time < system.dimension):
        raise ValueError("a response is impossible")
    filters = Filters(_signal(given), rates + 0j)
    found = Response.of(steady, filters, weights, given.time, given.instant)
    if given.misses is not None and not (isinstance(steady, Poles) and given.instant):
        raise ValueError("a response is impossible")
    misses = None if given.misses is None else shaped(given.misses, len(rates))
    return replace(found, clock=given.clock, misses=misses)


def _branched(given: schema.Branch, block: Exponentials) -> Block:
    nodes, images, _ = shaped(block.frequencies, -1, -1, 2).shape
    coordinates = shaped(given.coordinates, images, 2) + 0j
    if block.exponents.max() > _MOST_DERIVATIVES or not coordinates.imag.any(axis=1).all():
        raise ValueError("a cut is impossible")
    own: dict[str, Any] = vars(block) | {
        "centre": shaped(given.centre, 2),
        "coordinates": coordinates,
    }
    if given.rate is not None:
        orders, rate = shaped(given.parameters, nodes).real, complex(shaped(given.rate, 1)[0])
        return FourierBessel(**own, parameters=orders, gap=given.gap, rate=rate)
    parameters = shaped(given.parameters, nodes, 4) + 0j
    return Analytic(
        **own, parameters=parameters, gap=given.gap, is_endless=given.is_endless, form=given.form
    )


def _block(given: schema.Block, system: System) -> Block:
    frequencies, radial = shaped(given.frequencies, -1, -1, system.dimension), given.radial
    shape, size = frequencies.shape[:2], len(radial.metric) if radial else system.dimension
    multipliers = shaped(given.multipliers, *shape, len(given.monomials), system.unknowns, -1)
    common = frequencies, multipliers, _monomials(given.monomials, size), given.has_imaginary_parts
    if given.edges is not None and system.dimension > 1:
        edges, (axis, *others) = shaped(given.edges, shape[0], shape[1] + 1), system.pde.space
        if (
            system.dimension > 2
            or others
            or not (edges.size > shape[0] and (np.diff(edges) > 0).all())
        ):
            raise ValueError("a mesh is impossible")
        return Elements(frequencies + 0j, multipliers + 0j, *common[2:], axis=axis, edges=edges)
    if given.edges is not None:
        edges = shaped(given.edges, shape[1] + 1)
        is_plain = shape[0] == system.dimension == 1 and not np.iscomplexobj(multipliers)
        if not (is_plain and shape[1] and (np.diff(edges) > 0).all()) or given.has_imaginary_parts:
            raise ValueError("a piecewise polynomial is impossible")
        return Piecewise.of(edges, multipliers[0])
    if given.response is not None:
        if shape != (1, system.unknowns) or given.has_imaginary_parts:
            raise ValueError("a response is impossible")
        own = _response(given.response, system)
        return replace(own, coefficients=multipliers, exponents=common[2])
    if (anchors := given.anchors) is not None:
        places, sides, is_cut = (
            shaped(own, shape[1]) for own in (anchors.places, anchors.sides, anchors.is_cut)
        )
        if anchors.axis >= system.dimension or (len(given.monomials) != 1 and not given.fronts):
            raise ValueError("an anchored exponential is impossible")
        decays = Decays(*common, axis=anchors.axis, anchors=places, sides=sides, is_cut=is_cut)
        return _fronts(given.fronts, decays) if given.fronts else decays
    if given.branch is not None:
        return _branched(given.branch, Exponentials(*common))
    if radial is None:
        return Exponentials(*common)
    if (
        given.monomials.sum(axis=1).max() > _MOST_DERIVATIVES
        or (radial.onset or 0) >= system.dimension
    ):
        raise ValueError("a pole is impossible")
    return Poles(
        *common,
        centres=shaped(radial.centres, *frequencies.shape),
        rates=shaped(radial.rates, *shape),
        depths=shaped(radial.depths, *shape),
        metric=shaped(radial.metric, size, system.dimension),
        order=radial.order,
        onset=radial.onset,
        is_regular=radial.regular,
    )


def _confined(block: Block, given: schema.Support | None, system: System) -> Block:
    if given is None:
        return block
    centre, widths = (shaped(own, system.dimension) for own in (given.centre, given.half_widths))
    if given.layer >= len(system.pde.layers):
        raise ValueError("a layer is impossible")
    return Support(system, given.layer, centre, widths).confined(block)


def _basis(blocks: Sequence[schema.Block], system: System) -> tuple[Block, ...]:
    return tuple(_confined(_block(own, system), own.support, system) for own in blocks)


def _polynomials(
    given: schema.Polynomials, system: System, rows: int, columns: int
) -> PolynomialMatrix:
    coefficients = shaped(given.coefficients, len(given.monomials), rows, columns)
    return PolynomialMatrix(_monomials(given.monomials, system.dimension), coefficients)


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
    basis, constant = _basis(process.blocks, system), _basis(process.constant, system)
    shaped(power.waves, -1, basis_size(basis) // (2 * len(power.occupied)))
    forced = tuple(place for place, own in enumerate(process.blocks) if own.kind == "forcing")
    waves = WaveBasis(basis, len(power.occupied), _probes(process.walls or [], system), forced)
    border = Border(Stationary(record, power, waves, constant, process.is_reduced))
    if others := process.others:
        probes = _probes(others.functionals, system)
        count = sum(probe.size for probe in probes)
        seen = Seen(probes, shaped(others.values, count), _errors(others.errors, count))
        border = Border(border.prior, seen, _basis(others.transients, system))
    return RecordField(border, filled)


def _lattice(process: schema.LatticeProcess, system: System, noise: Noise) -> LatticeField:
    *blocks, trend = basis = _basis([*process.blocks, process.trend], system)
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


def _field(process: schema.Process | schema.StationaryProcess, system: System) -> Field:
    if isinstance(process, schema.StationaryProcess):
        return _stationary(process, system)
    probes, basis = _probes(process.functionals, system), _basis(process.blocks, system)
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


def _operator(given: schema.Operator) -> sympy.ImmutableMatrix:
    symbols = [sympy.Symbol(name) for name in given.symbols]

    def term(powers: list[int], factor: schema.Exact) -> sympy.Expr:
        monomial = (symbol**power for symbol, power in zip(symbols, powers, strict=True))
        return sympy.Mul(_exact(factor), *monomial)

    entries = [
        sympy.Add(*(term(*t) for t in above)) / sympy.Add(*(term(*t) for t in below))
        for above, below in given.entries
    ]
    return sympy.ImmutableMatrix(*given.shape, entries)


def _readings(table: schema.Table, system: System) -> Readings:
    values = shaped(table.values, len(table.columns), len(shaped(table.rows, -1)))
    np.broadcast_to(table.deviations, values.shape)
    if system.copies == 1 and any(
        own is not None and np.iscomplexobj(own) for own in (values, table.mixing)
    ):
        raise ValueError("a real field has complex readings")
    return Readings(
        tuple(table.columns),
        _operator(table.operator),
        shaped(table.positions, len(table.rows), system.dimension),
        values,
        table.deviations,
        table.rows,
        table.number,
        None if table.mixing is None else shaped(table.mixing, len(table.rows), -1),
        sensors=None if table.sensors is None else shaped(table.sensors, len(table.rows)),
        place=tuple((axis, system.pde.formula(text)) for axis, text in table.place or ()),
        runs=None if table.runs is None else shaped(table.runs, len(table.rows)),
    )


def _coefficients(doubt: schema.CoefficientDoubt, system: System) -> Coefficients:
    def alternative(mean: schema.Mean) -> Alternative:
        basis, values = _basis(mean.blocks, system), shaped(mean.coefficients, len(system.values))
        weights = shaped(mean.weights, basis_size(basis))
        return Alternative(replace(system, values=values), basis, weights)

    return Coefficients(
        shaped(doubt.covariance, len(system.values), len(system.values)),
        tuple(
            (text, Estimate(float(value), float(std))) for text, value, std in doubt.combinations
        ),
        tuple((alternative(ahead), alternative(behind)) for ahead, behind in doubt.shifts),
        tuple(doubt.notes),
    )


def _corners(given: schema.Corners, size: int) -> Singularities:
    points, scales = (shaped(own, len(given.powers), size) for own in (given.points, given.scales))
    return Singularities(
        points, scales, shaped(given.powers, -1), shaped(given.floors, len(points))
    )


def _shortfall(given: schema.Misses, size: int) -> Shortfall:
    misses = (
        Miss(
            shaped(m.points, len(m.sizes), size),
            shaped(m.sizes, -1),
            shaped(m.fading, size),
            _corners(m.corners, size) if m.corners else None,
        )
        for m in given.misses
    )
    return Shortfall(tuple(misses), shaped(given.frequencies, size), tuple(given.complaints))


def _detail(given: schema.Detail, size: int) -> Detail:
    points, fading = (shaped(own, len(given.sizes), size) for own in (given.points, given.fading))
    sizes, gains = (shaped(own, len(points)) for own in (given.sizes, given.gains))
    return Detail(
        points, fading, sizes, gains, shaped(given.frequencies, size), tuple(given.columns)
    )


def _noise(document: schema.Document) -> Noise:
    columns, time = document.noise, document.log_drift_time
    groups = (NoiseGroup(n.column, n.treated_as, n.stated, n.scale, n.variation) for n in columns)
    thetas: dict[SharedKind, list[float | None]] = {
        "offset": [column.offset for column in columns],
        "gain": [column.gain for column in columns],
        "drift": [*(column.drift for column in columns), time],
    }
    shared = (SharedError.fixed(k, np.array(t)) for k, t in thetas.items() if t and None not in t)
    return Noise(tuple(groups), np.array([n.log_factor for n in columns]), shared=tuple(shared))


def _source(given: schema.Source, size: int) -> Source:
    place, std = (shaped(own, size) for own in (given.place, given.place_std))
    return Source(
        given.kind, place, std, shaped(given.strength, 1).item(), float(given.strength_std)
    )


def _request(options: schema.Options) -> Request:
    errors = ErrorKinds(tuple(options.errors), options.errors_are_stated)
    return Request(
        options.method, options.lines, options.seed, errors, options.exact, options.tolerance
    )


def _labels(report: schema.Report) -> Labels:
    return Labels(
        units=tuple(report.units),
        columns=tuple(report.headers),
        conversions=tuple(report.conversions),
        sensor_column=report.sensor_column,
        run_column=report.run_column,
        sensors=tuple(report.sensor_names),
        header=tuple(report.header),
        missing=tuple(report.missing),
        fills=tuple(report.fill_codes),
        widths=tuple(report.sensors_per_row),
    )


def fit_of(document: schema.Document) -> Fitted:
    system, report, options = _system(document), document.report, document.options
    process, noise = document.process, _noise(document)
    field = (
        _lattice(process, system, noise)
        if isinstance(process, schema.LatticeProcess)
        else _field(process, system)
    )
    doubt, misses = document.coefficient_doubt, document.misses
    return Fitted(
        system=system,
        field=field,
        spread=_field(document.spread, system) if document.spread else field,
        particular=_basis(document.particular_solution, system),
        noise=noise,
        log_evidence=float(report.log_evidence),
        count=report.reading_count,
        readings=tuple(_readings(table, system) for table in document.tables),
        inside=shaped(document.region.inside, -1, system.dimension),
        method=report.method,
        notes=tuple(report.notes),
        request=_request(options) if options else None,
        ignored=tuple(report.ignored_columns),
        coefficients=_coefficients(doubt, system) if doubt else None,
        conditions=tuple(document.region.conditions),
        condition_notes=tuple(report.condition_notes),
        warnings=tuple(report.warnings),
        labels=_labels(report),
        shortfall=_shortfall(misses, system.dimension) if misses else None,
        wild=tuple(_readings(table, system) for table in document.wild),
        sources=tuple(_source(own, system.dimension) for own in document.sources),
        misfit=tuple(report.misfit),
        residuals=tuple(report.residuals),
        detail=_detail(document.detail, system.dimension) if document.detail else None,
        relaxed=fit_of(document.relaxed) if document.relaxed else None,
    )
