"""Further readings for a finished fit. The prior and the learned noise stay as they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.errors import DataError, EPGPError
from epgp.inference.closing.check import row_shortfall
from epgp.inference.closing.measuring import Gauge
from epgp.inference.fields import FeatureField, Field
from epgp.inference.fitted import KEPT_READINGS, SAMPLED_READINGS, Fitted
from epgp.inference.kernel_field import KernelField
from epgp.inference.observations import NoiseGroup
from epgp.inference.readings import Readings, count_readings, noise_groups, observe, remainders
from epgp.inference.streaming import Stream

_KERNEL_READINGS = 2500
# The relative error that is allowed to exact readings of a column which had none.
_EXACT_ERROR = 1e-8


def _groups(fitted: Fitted, readings: Sequence[Readings]) -> tuple[tuple[NoiseGroup, ...], Array]:
    """The fit's noise groups and their factors, with those that the readings add."""
    groups, noise = list(fitted.groups), list(fitted.noise)
    present = {(group.name, group.stated): group for group in groups}
    for group in noise_groups(fitted.system, readings):
        old = present.get((group.name, group.stated))
        if old is None and group.stated == "learned":
            raise DataError(
                f"The noise of {group.name!r} is not known, and an update learns none. "
                f"Give it, as in noise={{{group.name!r}: 0.01}}, or fit all the data again."
            )
        if old is not None and old.kind == "zero" and group.kind != "zero":
            raise DataError(
                f"{group.name!r} was zero in every fitted row, so its noise is not known. "
                "Give it with `noise`, or fit all the data again."
            )
        if old is None:
            groups.append(group)
            noise.append(0.0 if group.kind == "known" else 2 * np.log(_EXACT_ERROR))
    return tuple(groups), np.array(noise)


def _kept(fitted: Fitted, readings: Sequence[Readings], count: int) -> tuple[Readings, ...]:
    """Old and new readings: all while they are few, and then a sample in proportion."""
    total, rng = fitted.count + count, np.random.default_rng(fitted.count)
    if total <= KEPT_READINGS:
        return (*fitted.readings, *readings)
    kept = [block for block in fitted.readings if block.table < 0]
    measured = [block for block in fitted.readings if block.table >= 0]
    seen: set[str] = set()
    for blocks, meant in ((measured, fitted.count), (readings, count)):
        share = min(SAMPLED_READINGS * meant / total / max(count_readings(blocks), 1), 1.0)
        for block in blocks:
            chosen = rng.random(len(block.rows)) < share
            chosen[0] |= not seen.issuperset(block.names)
            seen.update(block.names)
            kept += [block.take(chosen)] if chosen.any() else []
    return tuple(kept)


def updated(fitted: Fitted, readings: Sequence[Readings], stream: Stream) -> Fitted:
    """The fit given the `stream` too. `readings` are all of its readings, or a sample of many."""
    system, field = fitted.system, fitted.field
    if system.pde.learned:
        raise EPGPError(
            f"An update cannot learn {', '.join(system.pde.learned)} further. Fit all the data "
            "again, or fit with the learned values given as numbers and update that."
        )
    if system.copies == 1 and any(np.iscomplexobj(block.values) for block in readings):
        raise DataError("The new data are complex and the fit is real. Fit all the data again.")
    left = remainders(system, fitted.offset, readings)
    groups, noise = _groups(fitted, left)
    data = observe(system, left, groups)
    new: Field
    if (
        isinstance(field, KernelField)
        and count_readings(readings) == stream.count
        and len(field.values) + data.size <= _KERNEL_READINGS
    ):
        new = field.extended(data, noise)
        gain = new.log_density - field.log_density
    else:
        old = field.as_features() if isinstance(field, KernelField) else field
        assert isinstance(old, FeatureField)
        design = stream.design(system, fitted.offset, old.basis, data, noise)
        row_scales = np.exp(-0.5 * noise)[design.group]
        new, gain = old.extended(design.matrix * row_scales[:, None], design.values * row_scales)
        counts = design.counts * [group.kind != "zero" for group in groups]
        gain -= 0.5 * counts @ (noise + np.log(2 * np.pi)) + design.log_spread
    shortfall = row_shortfall(Gauge(system, new, fitted.offset, fitted.inside), readings)
    if before := fitted.shortfall:
        misses, complaints = (
            before.misses + shortfall.misses,
            before.complaints + shortfall.complaints,
        )
        shortfall = replace(before, misses=misses, complaints=complaints)
    method = fitted.method
    if type(new) is not type(field):
        method += ", continued on features"
    return replace(
        fitted,
        field=new,
        method=method,
        shortfall=shortfall,
        groups=groups,
        noise=noise,
        log_evidence=fitted.log_evidence + float(gain),
        count=fitted.count + stream.count,
        readings=_kept(fitted, readings, stream.count),
    )
