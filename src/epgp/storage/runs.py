"""A fit of several runs as a document, and back. The document's own model is the first cohort's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import msgspec
import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import basis_size
from epgp.inference.fitted import Fitted
from epgp.inference.runs.cohorts import Cohort, FittedRuns, Judged
from epgp.pde import PDE
from epgp.solvers.fields import FeatureField
from epgp.solvers.runs.design import SensorErrors
from epgp.storage import schema
from epgp.storage.reading.arrays import shaped
from epgp.storage.writing import document_of
from epgp.tables.run_labels import as_labels


def runs_document(runs: FittedRuns) -> schema.Document:
    cohorts = []
    for place, own in enumerate(runs.cohorts):
        errors = schema.SensorErrors(*vars(own.errors).values()) if own.errors else None
        model = document_of(own.fitted) if place else None
        cohorts.append(schema.Cohort(own.runs, model, errors, own.doubt))
    inputs = [(name, str(own.stated or "")) for name, own in runs.pde.inputs.items()]
    judged = runs.judged.levels, runs.judged.log_evidences, runs.judged.is_bad
    found = schema.Runs(list(map(str, runs.labels)), inputs, cohorts, *judged, list(runs.warnings))
    return msgspec.structs.replace(document_of(runs.cohorts[0].fitted), runs=found)


def _errors(given: schema.SensorErrors, copies: int) -> SensorErrors:
    count = len(shaped(given.channels, -1))
    offsets = (shaped(own, count, copies) for own in (given.offsets, given.offset_deviations))
    gains = (shaped(own, count) for own in (given.gains, given.gain_deviations))
    return SensorErrors(given.channels, *offsets, *gains)


def _cohort(given: schema.Cohort, fitted: Fitted) -> Cohort:
    runs = shaped(given.runs, -1)
    if given.errors is None:
        return Cohort(fitted, shaped(runs, 1))
    errors, (field, spread) = (
        _errors(given.errors, fitted.system.copies),
        (fitted.field, fitted.spread),
    )
    blocks = (*fitted.measured, *fitted.wild)
    if not (
        isinstance(field, FeatureField)
        and isinstance(spread, FeatureField)
        and field.width <= spread.width
        and all(own.runs is not None and np.isin(own.runs, runs).all() for own in blocks)
    ):
        raise ValueError("its runs do not fit together")
    size = basis_size(field.basis) + errors.offsets.size
    doubt: Array | None = None if given.doubt is None else shaped(given.doubt, size, -1)
    return Cohort(fitted, runs, errors, doubt)


def runs_of(
    given: schema.Runs, first: Fitted, opened: Callable[[schema.Document], Fitted]
) -> FittedRuns:
    cohorts = tuple(
        _cohort(own, opened(own.model) if own.model else first) for own in given.cohorts
    )
    count, inputs, own = (
        len(given.labels),
        {name: cast(Any, style or None) for name, style in given.inputs},
        first.system.pde.whole,
    )
    if not np.array_equal(np.sort(np.concatenate([c.runs for c in cohorts])), np.arange(count)):
        raise ValueError("its runs do not fit together")
    pde = PDE(
        own.equations,
        variables=own.variables,
        unknowns=own.unknowns,
        parameters={name: value for name, value in own.parameters.items() if name not in inputs},
        inputs=inputs,
    ).with_shapes(own.shapes)
    each = (shaped(own, count) for own in (given.log_evidences, given.is_bad))
    judged = Judged(shaped(given.levels, count, 2), *each)
    return FittedRuns(pde, as_labels(given.labels), cohorts, judged, tuple(given.warnings))
