"""A fit as a document of the current schema."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import sympy

from epgp.basis.exponentials import Basis
from epgp.basis.polynomials import PolynomialMatrix
from epgp.inference.closing.shortfall import Shortfall
from epgp.inference.coefficients.estimates import Alternative, Coefficients
from epgp.inference.fields import FeatureField, Field
from epgp.inference.fitted import Fitted
from epgp.inference.kernel_field import KernelField
from epgp.inference.readings import Readings
from epgp.model.kernels import Kernel
from epgp.model.kernels.bessel import EllipsoidMeasure
from epgp.pde import PDE, Unknown
from epgp.storage import schema


def _number(value: float) -> Any:
    return float(value) if math.isfinite(value) else str(float(value))


def _equations(pde: PDE) -> schema.Equations:
    def learned(value: Unknown) -> schema.Learned:
        bounds = value.bounds and (_number(value.bounds[0]), _number(value.bounds[1]))
        return schema.Learned(None if value.guess is None else _number(value.guess), bounds)

    parameters = [
        (name, learned(value) if isinstance(value, Unknown) else str(value))
        for name, value in pde.parameters.items()
    ]
    return schema.Equations([*pde.equations], [*pde.variables], [*pde.unknowns], parameters)


def _blocks(basis: Basis, kinds: Sequence[str] | str) -> list[schema.Block]:
    kinds = [kinds] * len(basis) if isinstance(kinds, str) else kinds
    return [
        schema.Block(kind, block.frequencies, block.coefficients, block.exponents, block.paired)
        for kind, block in zip(kinds, basis, strict=True)
    ]


def _polynomials(matrix: PolynomialMatrix) -> schema.Polynomials:
    return schema.Polynomials(matrix.exponents, matrix.coefficients)


def _kernel(kernel: Kernel) -> schema.GaussianKernel | schema.BesselKernel:
    multipliers, measure = _polynomials(kernel.multipliers), kernel.measure
    if isinstance(measure, EllipsoidMeasure):
        return schema.BesselKernel(multipliers, measure.axes)
    return schema.GaussianKernel(
        multipliers, measure.lengths, measure.time, measure.rate, measure.drift, measure.diffusion
    )


def _process(field: Field) -> schema.Process:
    seen = field.seen
    read = [schema.Functional(p.points, _polynomials(p.operator), p.mixing) for p in seen.probes]
    given = (read, seen.values, seen.variances)
    if isinstance(field, KernelField):
        blocks, kernel = _blocks(field.trend, "trends"), _kernel(field.kernel)
        return schema.Process(blocks, field.trend_scales, kernel, *given, None, None)
    assert isinstance(field, FeatureField)
    blocks = _blocks(field.basis, field.kinds)
    return schema.Process(blocks, field.scales, None, *given, field.reduced, field.weights)


def _operator(matrix: sympy.MatrixBase) -> schema.Operator:
    symbols = sorted(matrix.free_symbols, key=str)

    def terms(polynomial: sympy.Expr) -> list[tuple[list[int], str]]:
        found = sympy.Poly(polynomial, *symbols).terms() if symbols else [((), polynomial)]
        return [(list(powers), str(sympy.Rational(factor))) for powers, factor in found]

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
    misses = [schema.Missed(miss.points, miss.sizes, miss.fading) for miss in shortfall.misses]
    return schema.Misses(shortfall.frequencies, misses, list(shortfall.complaints))


def document_of(fitted: Fitted) -> schema.Document:
    system, labels = fitted.system, fitted.labels
    frame, doubt, request = system.frame, fitted.coefficients, fitted.request
    return schema.Document(
        equations=_equations(system.pde),
        coefficients=system.values,
        coefficient_doubt=_coefficient_doubt(doubt) if doubt else None,
        scaling=schema.Scaling(frame.centre, frame.scale, frame.balance, system.copies == 2),
        region=schema.Region(list(fitted.conditions), fitted.inside),
        particular_solution=_blocks(fitted.particular, "source"),
        process=_process(fitted.field),
        spread=None if fitted.spread is fitted.field else _process(fitted.spread),
        noise=[
            schema.ColumnNoise(g.name, g.stated, g.kind, g.scale, g.variation, theta)
            for g, theta in zip(fitted.noise.groups, fitted.noise.theta, strict=True)
        ],
        tables=[_table(block) for block in fitted.readings],
        misses=_misses(fitted.shortfall) if fitted.shortfall else None,
        options=schema.Options(request.method, request.lines, request.seed) if request else None,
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
        ),
    )
