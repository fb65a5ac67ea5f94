"""Whether the numbers of a document are possible, and its fit usable. Faults raise a ValueError."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np
import sympy

from epgp.arrays import Array
from epgp.compute.features import Probe, total
from epgp.inference.fitted import Fitted
from epgp.problem.readings import count_readings
from epgp.tables.meanings import combinations

# Products of two such numbers stay finite.
_LARGEST = 1e150
_TRIED_POINTS = 8
Rule = Callable[[Array], bool]


def _finite(own: Array) -> bool:
    return own.dtype.kind in "ifc" and bool(np.abs(own).max(initial=0) < _LARGEST)


def _real(own: Array) -> bool:
    return own.dtype.kind != "c" and _finite(own)


def _non_negative(own: Array) -> bool:
    return _real(own) and bool((own >= 0).all())


def _positive(own: Array) -> bool:
    return _real(own) and bool((own > 0).all())


def _whole(own: Array) -> bool:
    return own.dtype.kind == "i"


def _index(own: Array) -> bool:
    return _whole(own) and _non_negative(own)


def _variance(own: Array) -> bool:
    return own.dtype.kind == "f" and _positive(np.sqrt(own))


def _rate(own: Array) -> bool:
    """A Bessel function's rate must lie off its branch cut, the negative real axis."""
    return _finite(own) and not ((own.real < 0) & (own.imag == 0)).any()


def _non_empty(own: Array) -> bool:
    return _real(own) and own.size > 0


def _without_zero_rows(own: Array) -> bool:
    return _real(own) and bool(own.any(axis=-1).all())


def _logarithm(own: Array) -> bool:
    return bool(abs(own) < 2 * np.log(_LARGEST))


def _any_float(own: Array) -> bool:
    """A deviation that the data leave open may be infinite or NaN."""
    return own.dtype.kind == "f"


def _noise(own: Array) -> bool:
    """NaN marks a deviation that is learned."""
    return own.dtype.kind == "f" and _non_negative(own[~np.isnan(own)])


_FIELDS: dict[Rule, str] = {
    _finite: "Block.frequencies Block.multipliers Table.values Table.mixing Source.strength "
    "Convolution.rates Convolution.weights LatticeProcess.weights LatticeProcess.draws "
    "Shape.powers Branch.coordinates Branch.parameters Branch.rate",
    _non_negative: "Process.deviations SharedErrors.offsets SharedErrors.drifts "
    "StationaryProcess.wave_variances StationaryProcess.error_variances Missed.sizes "
    "Convolution.misses Corners.scales Corners.floors Detail.sizes Detail.gains Junction.delays "
    "Log.noise LatticeProcess.prior_variances LatticeProcess.travel SensorErrors.offset_deviations "
    "SensorErrors.gain_deviations Branch.gap",
    _positive: "Scaling.half_widths Scaling.sizes Support.half_widths GaussianKernel.lengths "
    "SharedErrors.drift_times Series.step Series.units StationaryProcess.noise_variances "
    "ColumnNoise.scale LatticeProcess.steps LatticeProcess.accuracy Runs.levels SensorErrors.gains",
    _variance: "Errors.variances",
    _rate: "Radial.rates",
    _without_zero_rows: "Radial.metric",
    _non_empty: "Region.inside",
    _whole: "SharedErrors.channels Series.keys Table.sensors LatticeProcess.channels "
    "SensorErrors.channels",
    _index: "Block.monomials Polynomials.monomials Series.noise_columns Series.axis Table.rows "
    "Junction.outputs Junction.inputs Fronts.numbers LatticeProcess.axes Table.runs Cohort.runs "
    "Table.number StationaryProcess.band_edges GaussianKernel.time Report.reading_count "
    "Shape.loops",
    _logarithm: "ColumnNoise.log_factor ColumnNoise.offset ColumnNoise.drift "
    "ColumnNoise.gain Document.log_drift_time",
    _any_float: "CoefficientDoubt.covariance Source.place_std Runs.log_evidences",
    _noise: "Table.deviations",
    (lambda own: own.dtype.kind == "b"): "Series.missing Anchors.is_cut Runs.is_bad Shape.is_joint",
}
_RULES = {field: rule for rule, fields in _FIELDS.items() for field in fields.split()}


def check_numbers(part: object, name: str = "") -> None:
    """Arrays are real and finite, unless their field has a rule of its own."""
    if isinstance(part, msgspec.Struct):
        for field in part.__struct_fields__:
            check_numbers(getattr(part, field), f"{type(part).__name__}.{field}")
    elif isinstance(part, list | tuple):
        for item in part:
            check_numbers(item, name)
    elif part is not None:
        rule = _RULES.get(name, _real if isinstance(part, np.ndarray) else None)
        if rule and not rule(np.asarray(part)):
            raise ValueError(f"{name} holds impossible numbers")


def check_fit(fitted: Fitted) -> None:
    """Exercise the cheap parts of a fit, so that damage shows on loading: the readings with their
    groups of noise, and the mean at a few points."""
    system, pde = fitted.system, fitted.system.pde
    if pde.learned and fitted.coefficients is None:
        raise ValueError("its learned coefficients have no deviations")
    if (
        bool(fitted.count) != bool(fitted.measured)
        or count_readings(fitted.measured) > fitted.count
    ):
        raise ValueError("its tables do not hold its readings")
    named = combinations(pde, fitted.labels)
    for name in {name for block in fitted.measured for name in block.names} - set(named):
        pde.operator(name)
    for block in (block for block in fitted.measured if block.mixing is not None):
        if block.names[0] not in named:
            raise ValueError("a column's expression is missing")
    field = Probe(fitted.inside[:_TRIED_POINTS], system.scaled(sympy.eye(len(pde.unknowns))))
    probes = [field]
    if blocks := (*fitted.readings, *fitted.wild):
        probes += [
            own.take(slice(1)) for own in replace(fitted, readings=blocks).observations().probes
        ]
    # A kernel has no stored weights, so this solves for them, once for all predictions.
    for probe in probes:
        if probe.mixing is not None and probe.mixing.shape[1] != probe.operator.rows:
            raise ValueError("its parts do not fit together")
        mean = fitted.field.mean(probe) + total(fitted.particular, probe)
        # Any one point may lie on a source.
        if not np.isfinite(mean + fitted.spread.mean(probe)).any() and probe is field:
            raise ValueError("its mean is not finite")
    if fitted.shortfall and not np.isfinite(fitted.shortfall.variance(field)).all():
        raise ValueError("its deviations are not finite")
    if fitted.relaxed:
        check_fit(fitted.relaxed)
