"""A fit as a document of the current schema."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy

from epgp.basis.blocks import Basis, Block
from epgp.basis.branches import Analytic, FourierBessel
from epgp.basis.confined import Confined
from epgp.basis.decays import Decays
from epgp.basis.elements import Elements
from epgp.basis.fronts import Fronts
from epgp.basis.piecewise import Piecewise
from epgp.basis.poles import Poles
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.responses import Response
from epgp.compute.features import Probe
from epgp.diagnostics.exactness.shortfall import Shortfall
from epgp.inference.fitted import Fitted
from epgp.model.covariance import ErrorCovariance
from epgp.model.kernels import Kernel
from epgp.model.kernels.bessel import EllipsoidMeasure
from epgp.model.noise import SHARED_KINDS, Noise
from epgp.pde import PDE, Unknown
from epgp.problem.estimates import Alternative, Coefficients
from epgp.problem.readings import Readings
from epgp.problem.request import Request
from epgp.region.grading import Singularities
from epgp.search.sources.listing import Source
from epgp.solvers.fields import FeatureField, Field
from epgp.solvers.kernel_field import KernelField
from epgp.solvers.lattices.field import LatticeField
from epgp.solvers.records.field import RecordField
from epgp.storage import schema
from epgp.uncertainty.unresolved.detail import Detail


def _number(value: float) -> Any:
    return float(value) if math.isfinite(value) else str(float(value))


def _exact(value: sympy.Expr) -> schema.Exact:
    real, imaginary = (str(sympy.Rational(part)) for part in value.as_real_imag())
    return real if value.is_real else (real, imaginary)


def _equations(pde: PDE) -> schema.Equations:
    def learned(value: Unknown) -> schema.Learned:
        bounds = value.bounds and (_number(value.bounds[0]), _number(value.bounds[1]))
        return schema.Learned(None if value.guess is None else _number(value.guess), bounds)

    parameters = [
        (name, learned(value) if isinstance(value, Unknown) else _exact(value))
        for name, value in pde.parameters.items()
    ]
    names = [*pde.equations], [*pde.variables], [*pde.unknowns]
    logs = [
        schema.Log(name, own.stated, own.style, own.times, own.values, own.noise)
        for name, own in pde.inputs.items()
    ]
    shapes = [
        schema.Shape(name, own.powers, own.loops, own.is_joint, own.smoothed)
        for name, own in pde.shapes.items()
    ]
    return schema.Equations(*names, parameters, pde.whole is not pde, logs, shapes)


def _radial(block: Block) -> schema.Radial | None:
    if not isinstance(block, Poles):
        return None
    arrays = block.centres, block.rates, block.depths, block.metric
    return schema.Radial(*arrays, block.order, block.onset, block.is_regular)


def _anchors(block: Block) -> schema.Anchors | None:
    if not isinstance(block, Decays):
        return None
    return schema.Anchors(block.axis, block.anchors, block.sides, block.is_cut)


def _convolution(block: Block) -> schema.Convolution | None:
    if not isinstance(block, Response):
        return None
    filters, signal = block.filters, block.filters.signal
    arrays = filters.rates, block.weights, signal.edges, signal.coefficients
    steady = _block("steady", block.steady)
    return schema.Convolution(steady, *arrays, block.instant, block.time, block.clock, block.misses)


def _fronts(block: Block) -> schema.Fronts | None:
    if not isinstance(block, Fronts):
        return None
    signals = [schema.Signal(own.edges, own.coefficients) for own in block.network.signals]
    junctions = [
        schema.Junction(own.outputs, own.inputs, own.delays, own.matrix, own.state)
        for own in block.network.junctions
    ]
    times = float(block.begin), float(block.network.end)
    return schema.Fronts(signals, junctions, block.numbers, block.slownesses, *times)


def _branch(block: Block) -> schema.Branch | None:
    if not isinstance(block, Analytic | FourierBessel):
        return None
    given = block.centre, block.coordinates, block.parameters, float(block.gap)
    if isinstance(block, FourierBessel):
        return schema.Branch(*given, np.array([block.rate]), True, "pole")
    return schema.Branch(*given, None, bool(block.is_endless), block.form)


def _block(kind: str, block: Block) -> schema.Block:
    support = None
    if isinstance(block, Confined):
        own, block = block.support, block.inner
        support = schema.Support(own.layer, own.centre, own.scale)
    arrays = block.frequencies, block.coefficients, block.exponents
    edges = block.edges if isinstance(block, Piecewise | Elements) else None
    return schema.Block(
        kind,
        *arrays,
        block.paired,
        _radial(block),
        support,
        edges,
        _anchors(block),
        _convolution(block),
        _fronts(block),
        _branch(block),
    )


def _blocks(basis: Basis, kinds: Sequence[str] | str) -> list[schema.Block]:
    kinds = [kinds] * len(basis) if isinstance(kinds, str) else kinds
    return [_block(kind, block) for kind, block in zip(kinds, basis, strict=True)]


def _polynomials(matrix: PolynomialMatrix) -> schema.Polynomials:
    return schema.Polynomials(matrix.exponents, matrix.coefficients)


def _kernel(kernel: Kernel) -> schema.GaussianKernel | schema.BesselKernel:
    multipliers, measure = _polynomials(kernel.multipliers), kernel.measure
    if isinstance(measure, EllipsoidMeasure):
        return schema.BesselKernel(multipliers, measure.axes)
    return schema.GaussianKernel(
        multipliers, measure.lengths, measure.time, measure.rate, measure.drift, measure.diffusion
    )


def _functionals(probes: Sequence[Probe]) -> list[schema.Functional]:
    return [schema.Functional(p.points, _polynomials(p.operator), p.mixing) for p in probes]


def _errors(errors: ErrorCovariance) -> schema.Errors:
    channels, sizes = errors.channels, (errors.offsets, errors.drifts, errors.times)
    gains = errors.gains if errors.gains.any() else None
    shared = schema.SharedErrors(channels.key, channels.order, *sizes, gains)
    return schema.Errors(errors.variances, None if errors.is_independent else shared)


def _process(field: Field) -> schema.Process:
    assert isinstance(field, FeatureField | KernelField)
    given = (_functionals(field.seen.probes), field.seen.values, _errors(field.seen.errors))
    if isinstance(field, KernelField):
        blocks, kernel = _blocks(field.trend, "trends"), _kernel(field.kernel)
        return schema.Process(blocks, field.trend_scales, kernel, *given, None, None, None)
    blocks = _blocks(field.basis, field.kinds)
    reduced = (field.reduced, _errors(field.reduced_errors))
    own = field.loadings
    loadings = schema.Loadings(own.axes, own.stretches, own.extra) if own else None
    return schema.Process(blocks, field.scales, None, *given, *reduced, field.weights, loadings)


def _stationary(field: RecordField) -> schema.StationaryProcess:
    prior, seen = field.prior, field.border.seen
    record, power = prior.record, prior.power
    series = schema.Series(
        axis=record.axis,
        step=record.step,
        keys=record.keys,
        functionals=_functionals(record.probes),
        noise_columns=record.group,
        units=record.spread,
        values=field.filled,
        missing=record.missing,
        lags=record.lags,
    )
    places = range(len(prior.waves.blocks))
    kinds = ["forcing" if place in prior.waves.forced else "spectrum" for place in places]
    given = _functionals(seen.probes), seen.values, _errors(seen.errors)
    others = schema.OtherRows(*given, _blocks(field.border.transients, "spectrum"))
    return schema.StationaryProcess(
        series,
        _blocks(prior.known, "trends"),
        _blocks(prior.waves.blocks, kinds),
        *(power.edges, power.waves, power.errors, power.white),
        walls=_functionals(prior.waves.walls),
        others=others if len(field.border.signs) else None,
        is_reduced=prior.is_reduced,
    )


def _lattice(field: LatticeField) -> schema.LatticeProcess:
    return schema.LatticeProcess(
        np.array(field.lattice.axes),
        field.lattice.steps,
        _blocks(field.lattice.blocks, "spectrum"),
        field.weights,
        field.draws,
        _block("trends", field.trend),
        field.trend_weights,
        field.variances,
        field.travel,
        field.accuracy,
        field.channels,
        field.offsets,
    )


def _any_process(field: Field) -> schema.Process | schema.StationaryProcess | schema.LatticeProcess:
    if isinstance(field, LatticeField):
        return _lattice(field)
    return _stationary(field) if isinstance(field, RecordField) else _process(field)


def _noise(noise: Noise) -> Iterator[schema.ColumnNoise]:
    for place, group in enumerate(noise.groups):
        offset, gain, drift = (
            e.theta[place] if e else None for e in map(noise.error, SHARED_KINDS)
        )
        given = group.name, group.stated, group.kind, group.scale, group.variation
        yield schema.ColumnNoise(*given, noise.theta[place], offset, drift, gain)


def _options(request: Request) -> schema.Options:
    errors: Any = list(request.errors.kinds)
    given = request.method, request.lines, request.seed
    return schema.Options(*given, errors, request.errors.stated, request.exact, request.tolerance)


def _operator(matrix: sympy.MatrixBase) -> schema.Operator:
    symbols = sorted(matrix.free_symbols, key=str)

    def terms(polynomial: sympy.Expr) -> list[tuple[list[int], schema.Exact]]:
        found = sympy.Poly(polynomial, *symbols).terms() if symbols else [((), polynomial)]
        return [(list(powers), _exact(factor)) for powers, factor in found]

    fractions = (sympy.fraction(sympy.together(entry)) for entry in matrix)
    entries = [(terms(above), terms(below)) for above, below in fractions]
    return schema.Operator(matrix.shape, [symbol.name for symbol in symbols], entries)


def _table(block: Readings) -> schema.Table:
    return schema.Table(
        number=block.table,
        rows=block.rows,
        positions=block.positions,
        columns=list(block.names),
        operator=_operator(block.operator),
        mixing=block.mixing,
        values=block.values,
        deviations=block.deviations,
        sensors=block.sensors,
        place=[(axis, formula.text) for axis, formula in block.place] or None,
        runs=block.runs,
    )


def _coefficient_doubt(doubt: Coefficients) -> schema.CoefficientDoubt:
    def mean(other: Alternative) -> schema.Mean:
        return schema.Mean(other.system.values, _blocks(other.basis, "mean"), other.weights)

    return schema.CoefficientDoubt(
        doubt.covariance,
        [(text, _number(found.value), _number(found.std)) for text, found in doubt.combinations],
        [(mean(ahead), mean(behind)) for ahead, behind in doubt.alternatives],
        list(doubt.notes),
    )


def _misses(shortfall: Shortfall) -> schema.Misses:
    def corners(own: Singularities | None) -> schema.Corners | None:
        return schema.Corners(own.points, own.scales, own.powers, own.floors) if own else None

    misses = [
        schema.Missed(m.points, m.sizes, m.fading, corners(m.corners)) for m in shortfall.misses
    ]
    return schema.Misses(shortfall.frequencies, misses, list(shortfall.complaints))


def _detail(own: Detail) -> schema.Detail:
    arrays = own.points, own.fading, own.sizes, own.gains, own.frequencies
    return schema.Detail(*arrays, list(own.columns))


def _source(found: Source) -> schema.Source:
    kind: Any = found.kind
    strength = np.array([found.strength])
    return schema.Source(kind, found.place, found.place_std, strength, _number(found.strength_std))


def document_of(fitted: Fitted) -> schema.Document:
    system, labels, field = fitted.system, fitted.labels, fitted.field
    frame, doubt, request = system.frame, fitted.coefficients, fitted.request
    return schema.Document(
        equations=_equations(system.pde),
        coefficients=system.values,
        coefficient_doubt=_coefficient_doubt(doubt) if doubt else None,
        scaling=schema.Scaling(
            frame.centre,
            frame.scale,
            frame.balance,
            system.copies == 2,
            1 if system.radiation > 0 else -1,
        ),
        region=schema.Region(list(fitted.conditions), fitted.inside),
        particular_solution=_blocks(fitted.particular, "source"),
        process=_any_process(field),
        spread=None if fitted.spread is fitted.field else _process(fitted.spread),
        noise=list(_noise(fitted.noise)),
        log_drift_time=drift.theta[-1] if (drift := fitted.noise.error("drift")) else None,
        tables=[_table(block) for block in fitted.readings],
        wild=[_table(block) for block in fitted.wild],
        misses=_misses(fitted.shortfall) if fitted.shortfall else None,
        detail=_detail(fitted.detail) if fitted.detail else None,
        sources=list(map(_source, fitted.sources)),
        options=_options(request) if request else None,
        report=schema.Report(
            log_evidence=_number(fitted.log_evidence),
            reading_count=fitted.count,
            method=fitted.method,
            notes=list(fitted.notes),
            condition_notes=list(fitted.condition_notes),
            warnings=list(fitted.warnings),
            ignored_columns=list(fitted.ignored),
            units=list(labels.units),
            headers=list(labels.columns),
            conversions=list(labels.conversions),
            sensor_column=labels.sensor_column,
            sensor_names=list(labels.sensors),
            header=list(labels.header),
            missing=list(labels.missing),
            fill_codes=list(labels.fills),
            sensors_per_row=list(labels.widths),
            misfit=list(fitted.misfit),
            residuals=list(fitted.residuals),
            run_column=labels.run_column,
        ),
        relaxed=document_of(fitted.relaxed) if fitted.relaxed else None,
    )
