"""A stored fit as a whole: its readings, its noise, its doubts and its report."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import sympy

from epgp.basis.blocks import basis_size
from epgp.basis.system import System
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.inference.fitted import Fitted
from epgp.labels import Labels
from epgp.model.noise import Noise, NoiseGroup, SharedError, SharedKind
from epgp.problem.estimates import Alternative, Coefficients, Estimate
from epgp.problem.readings import Readings
from epgp.problem.request import ErrorKinds, Request
from epgp.region.grading import Singularities
from epgp.search.sources.listing import Source
from epgp.storage import schema
from epgp.storage.reading.arrays import shaped
from epgp.storage.reading.blocks import read_basis
from epgp.storage.reading.fields import read_field, read_lattice
from epgp.storage.reading.systems import read_exact, read_system
from epgp.uncertainty.unresolved.detail import Detail


def _operator(given: schema.Operator) -> sympy.ImmutableMatrix:
    symbols = [sympy.Symbol(name) for name in given.symbols]

    def term(powers: list[int], factor: schema.Exact) -> sympy.Expr:
        monomial = (symbol**power for symbol, power in zip(symbols, powers, strict=True))
        return sympy.Mul(read_exact(factor), *monomial)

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
        basis, values = (
            read_basis(mean.blocks, system),
            shaped(mean.coefficients, len(system.values)),
        )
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
    system, report, options = read_system(document), document.report, document.options
    process, noise = document.process, _noise(document)
    field = (
        read_lattice(process, system, noise)
        if isinstance(process, schema.LatticeProcess)
        else read_field(process, system)
    )
    doubt, misses = document.coefficient_doubt, document.misses
    return Fitted(
        system=system,
        field=field,
        spread=read_field(document.spread, system) if document.spread else field,
        particular=read_basis(document.particular_solution, system),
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
