"""Further readings for a finished fit, under its prior, and whether they surprise it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.diagnostics.events import UNUSUAL
from epgp.diagnostics.exactness.check import row_shortfall
from epgp.diagnostics.exactness.measuring import MeanField
from epgp.diagnostics.outliers import OutlierTest
from epgp.errors import DataError
from epgp.inference.fitted import KEPT_READINGS, Fitted
from epgp.model.noise import Noise
from epgp.problem.readings import (
    Readings,
    count_readings,
    noise_groups,
    observe,
    remainders,
    sample_readings,
    selected,
    without,
)
from epgp.problem.stream import Stream
from epgp.settings import HELD_ROWS, KERNEL_ROWS
from epgp.solutions.space import Space
from epgp.solvers.evidence import Design
from epgp.solvers.fields import FeatureField, Field, Seen
from epgp.solvers.kernel_field import KernelField
from epgp.solvers.streaming import reduced_design

Updatable = FeatureField | KernelField

# New readings are a surprise if their χ² exceeds the second number times its mean by the first
# number of its deviations.
_SURPRISE_DEVIATIONS, _SURPRISE_FACTOR = 6.0, 1.3


def noise_with(fitted: Fitted, readings: Sequence[Readings]) -> Noise:
    """The fit's noise, with the groups that the readings add."""
    present = {(group.name, group.stated): group for group in fitted.noise.groups}
    for group in (groups := noise_groups(fitted.system, readings)):
        old = present.get((group.name, group.stated))
        if old is None and group.stated == "learned":
            raise DataError(
                f"The noise of {group.name!r} is not known, and an update learns none. "
                f"Give it, as in noise={{{group.name!r}: 0.01}}, or fit all the data again.",
                "noise",
            )
        if old is not None and old.kind == "zero" and group.kind != "zero":
            raise DataError(
                f"{group.name!r} was zero in every fitted row, so its noise is not known. "
                "Give it with `noise`, or fit all the data again.",
                "noise",
            )
    return fitted.noise.including(groups)


def _wild(fitted: Fitted, readings: Sequence[Readings], stream: Stream) -> tuple[Readings, ...]:
    """The new readings that stand alone, and far outside their intervals."""
    if not fitted.request or "wild" not in fitted.request.errors.kinds:
        return ()
    noise = noise_with(fitted, remainders(fitted.system, fitted.particular, readings))
    judge = OutlierTest(fitted.system, fitted.particular, fitted.field, noise)
    wild = judge.beyond_doubt(stream.tally(judge.spikes), fitted.spread)
    if not wild or fitted.system.pde.layering:
        return wild
    seen = observe(fitted.system, readings, noise.groups)
    chances = judge.events(Space(fitted.system), seen, wild, stream.count)
    return selected(wild, chances >= UNUSUAL, fitted.system.copies)


def merged_sample(
    old: Sequence[Readings], old_count: int, new: Sequence[Readings], new_count: int
) -> tuple[Readings, ...]:
    """The readings to keep of two sets, which are samples of `old_count` and `new_count`: all of
    them while they are few, and then a sample in proportion."""
    if (total := old_count + new_count) <= KEPT_READINGS:
        return (*old, *new)
    kept: list[Readings] = []
    for blocks, meant in ((old, old_count), (new, new_count)):
        share = HELD_ROWS * meant / total / max(count_readings(blocks), 1)
        kept += sample_readings(blocks, min(share, 1.0))
    return tuple(kept)


def updated(fitted: Fitted, readings: Sequence[Readings], stream: Stream) -> tuple[Fitted, bool]:
    """The fit given the `stream` too, and whether that came as a surprise.

    `readings` are all of the stream's readings, or a sample of many.
    """
    wild = _wild(fitted.fullest, readings, stream)
    fitted, readings = replace(fitted, wild=fitted.wild + wild), without(readings, wild)
    if not readings:
        return fitted, False
    result, is_surprised = _conditioned(fitted, readings, replace(stream, wild=wild))
    if fitted.relaxed:
        relaxed = replace(fitted.relaxed, wild=fitted.wild)
        relaxed, is_surprised = _conditioned(relaxed, readings, replace(stream, wild=wild))
        result = replace(result, relaxed=relaxed)
    return result, is_surprised


def _conditioned(
    fitted: Fitted, readings: Sequence[Readings], stream: Stream
) -> tuple[Fitted, bool]:
    system = fitted.system
    left = remainders(system, fitted.particular, readings)
    noise = noise_with(fitted, left)
    data, count = observe(system, left, noise.groups), stream.count * system.copies

    def extended(field: Field) -> tuple[Updatable, Updatable, Design]:
        """The field in a form that can take the new readings, and the field given them."""
        assert isinstance(field, Updatable)
        rows = len(field.seen.values) + count if data.size == count else np.inf
        if isinstance(field, KernelField) and rows > KERNEL_ROWS:
            field = field.as_features()
        if not isinstance(field, FeatureField) or rows <= HELD_ROWS:
            return field, field.given(Seen.of(data, noise)), Design.of((), data)
        design = reduced_design(stream, system, fitted.particular, field.basis, data, noise, False)
        errors = noise.covariance(design.group, design.channels)
        return field, field.given_rows(design.matrix, design.values, errors), design

    field, new, design = extended(fitted.field)
    misfit, volume = np.subtract(new.fit, field.fit)
    gain = -0.5 * (misfit + volume + noise.log_determinant(design.counts)) - design.log_spread
    shortfall = row_shortfall(MeanField(system, new, fitted.particular, fitted.inside), readings)
    result = replace(
        fitted,
        field=new,
        spread=new if fitted.spread is fitted.field else extended(fitted.spread)[1],
        method=fitted.method + ", continued on features" * (field is not fitted.field),
        shortfall=fitted.shortfall + shortfall if fitted.shortfall else shortfall,
        noise=noise,
        log_evidence=fitted.log_evidence + float(gain),
        count=fitted.count + stream.count,
    ).with_measured(merged_sample(fitted.measured, fitted.count, readings, stream.count))
    return result, misfit > _SURPRISE_FACTOR * count + _SURPRISE_DEVIATIONS * np.sqrt(2 * count + 4)
