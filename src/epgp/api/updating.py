"""Tables that meet a finished fit: new ones to learn from, and fitted ones to check."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from epgp.api.checks import Checks
from epgp.api.driving import logged_box, refuse_uncovered
from epgp.api.process import Process
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.compute.devices import Device
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.inference.restating import restated
from epgp.inference.tips import infer_with_tips
from epgp.inference.updating import merged_sample, updated
from epgp.pde import PDE
from epgp.problem.readings import count_readings, noise_groups, places
from epgp.progress import showing_progress
from epgp.region import build_region
from epgp.solvers.lattices.field import LatticeField
from epgp.tables.intake import Tables
from epgp.tables.readings import StatedNoise
from epgp.tables.strays import refuse_stray_times

_HELD_COEFFICIENTS = (
    "updates leave the coefficients and their doubt as they are, as only a sample of the earlier "
    "rows was kept"
)


def _stated_noise(fitted: Fitted) -> dict[str, float]:
    """The columns whose noise was given as one number."""
    levels: dict[str, set[float]] = {}
    for block in fitted.measured:
        deviations = np.broadcast_to(block.deviations, block.values.shape)
        for name, own in zip(block.names, deviations, strict=True):
            levels.setdefault(name, set()).update((float(own.min()), float(own.max())))
    return {name: min(own) for name, own in levels.items() if len(own) == 1 and min(own) >= 0}


def tables_for(
    fitted: Fitted, data: Any, noise: StatedNoise, first: int, pde: PDE | None = None
) -> Tables:
    """The tables, with the fit's own noise for the columns that `noise` leaves out. For runs, the
    `pde` still has its inputs."""
    pde = pde or fitted.system.pde
    times = (np.max(block.positions[:, pde.input_axis]) for block in fitted.measured if pde.inputs)
    read = partial(
        Tables.read,
        pde,
        data,
        first=first,
        labels=fitted.labels,
        kept_until=max(times, default=-np.inf),
    )
    tables = read(noise)
    if not tables.count and not (pde.inputs and tables.parts):
        raise DataError("There are no data. Give a table.")
    if noise is not None and not isinstance(noise, Mapping):
        return tables
    names = {name for block in tables.intake.readings for name in block.names} - set(noise or ())
    stated = {name: level for name, level in _stated_noise(fitted).items() if name in names}
    noise = {**stated, **(noise or {})}
    return read(noise) if stated else tables


def _refitted(old: Fitted, tables: Tables, box: Array, device: Device | None) -> Fitted:
    """The prior learned again from all the rows, on a box that holds them."""
    assert old.request is not None
    earlier = (*old.measured, *old.wild)
    pde, stream = tables.pde.whole, tables.stream(device).including(earlier)
    every = (*earlier, *tables.intake.readings)
    kept = merged_sample(earlier, count_readings(earlier), tables.kept, tables.count)
    corners = np.vstack([box, *(block.positions for block in every)])
    box = np.array([corners.min(axis=0), corners.max(axis=0)])
    stated = partial(restated, old, box=box, kept=kept, stream=stream, every=every)
    result = infer_with_tips(pde, old.conditions, every, stated, old.request)
    return result.of_table(kept, stream.count)


def _needs_all_rows(fitted: Fitted) -> bool:
    """Whether new rows move what the fit is nonlinear in, so that it must be solved again."""
    pde = fitted.system.pde
    if pde.whole.inexact or (fitted.conditions and fitted.region.is_nonlinear):
        return True
    if fitted.fullest.noise.error("gain") or fitted.noise.error("gain"):
        return True
    return bool(pde.learned) and fitted.keeps_every_reading


def _driven_box(fitted: Fitted, tables: Tables) -> Array | None:
    """The box for a new fit, if the tables change the logs or have readings past the old box."""
    old, pde, box = fitted.system.pde, tables.pde, fitted.system.frame.box.copy()
    axis, is_outside = pde.input_axis, False
    for block in tables.intake.readings if pde.inputs else ():
        refuse_uncovered(pde, tables.labels, block.positions, "there is a reading at")
        times = block.positions[:, axis]
        is_outside |= bool(((times < box[0, axis]) | (times > box[1, axis])).any())
    if pde.inputs == old.inputs and not is_outside:
        return None
    before, after = (logged_box(own, fitted.conditions, True)[1, axis] for own in (old, pde))
    box[1, axis] = max(box[1, axis], after) if after > before else box[1, axis]
    return box


def with_data(
    fitted: Fitted, data: Any, noise: StatedNoise, device: Device | None
) -> tuple[Fitted, bool]:
    """The fit given further tables, and whether it was made again from all rows."""
    system, frame = fitted.system, fitted.system.frame
    with one_thread_pool(), showing_progress(None):
        first = 1 + max(
            (block.table or 0 for block in (*fitted.measured, *fitted.wild)), default=-1
        )
        tables = tables_for(fitted, data, noise, first)
        readings, is_whole = tables.intake.readings, bool(fitted.field.series)
        if isinstance(fitted.field, LatticeField) and not fitted.keeps_every_reading:
            raise DataError(
                "A fit on a lattice needs all its rows to take more, and this one has kept only a "
                "sample. Fit again, with the old and the new tables in a list."
            )
        if system.copies == 1 and any(np.iscomplexobj(block.values) for block in readings):
            raise DataError("The new data are complex and the fit is real. Fit all the data again.")
        refuse_stray_times(tables.pde, readings, tables.labels, frame.box)
        if (driven := _driven_box(fitted, tables)) is None and not readings:
            return fitted, False
        for block in () if is_whole or driven is not None else readings:
            Process(system, fitted.field, fitted.spread, ()).check_reach(
                frame.normalised(block.positions)
            )
        box = frame.box if driven is None else driven
        if fitted.conditions:
            # Building the region again refuses rows on the far side of a wall.
            build_region(
                fitted.settled, fitted.conditions, box, places((*fitted.measured, *readings))
            )
        if is_whole or driven is not None or _needs_all_rows(fitted):
            return tables.recorded(_refitted(fitted, tables, box, device), fitted.ignored), True
        result, is_surprised = updated(fitted, tables.kept, tables.stream(device))
        if system.pde.learned and _HELD_COEFFICIENTS not in result.notes:
            result = replace(result, notes=(*result.notes, _HELD_COEFFICIENTS))
        if is_refitted := bool(is_surprised and fitted.request and fitted.keeps_every_reading):
            result = _refitted(fitted, tables, box, device)
            note = "an update came as a surprise, so the prior was learned again"
            result = replace(result, notes=(*result.notes, note))
        elif is_surprised:
            cause = (
                "has kept only a sample of its rows" if fitted.request else "was given its prior"
            )
            complaint = (
                "The new rows lie far outside the earlier intervals, so the prior or the noise is "
                f"wrong, and the intervals with it. The posterior {cause}: fit all the data again."
            )
            result = replace(result, field=result.spread, warnings=(*result.warnings, complaint))
    return tables.recorded(result, fitted.ignored), is_refitted


def residuals_of(fitted: Fitted, data: Any, noise: StatedNoise) -> pd.DataFrame:
    """Leave-one-out residuals of rows that the fit has seen."""
    tables = tables_for(fitted, data, noise, 0)
    if not tables.is_at_hand:
        raise DataError("Residuals need the rows in memory. Pass one computed partition at a time.")
    seen = {(group.name, group.stated) for group in fitted.noise.groups}
    for group in noise_groups(fitted.system, tables.intake.readings):
        if (group.name, group.stated) not in seen:
            raise DataError(
                f"{group.name!r} was not fitted with this kind of noise. "
                "Pass rows that were fitted, with the `noise` that they had.",
                "noise",
            )
    unscreened = replace(fitted.fullest, wild=())
    return Checks(unscreened).residuals_of(tables.intake.readings, is_complete=False)
