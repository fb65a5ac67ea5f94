"""Tables that meet a finished fit: new ones to learn from, and fitted ones to check."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from epgp.api.data import Noise
from epgp.api.process import Process
from epgp.api.reports import Checks
from epgp.api.sources import Tables
from epgp.compute.blas import one_thread_pool
from epgp.compute.devices import Device
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.inference.readings import noise_groups
from epgp.inference.updating import updated
from epgp.region import build_region


def _stated_noise(fitted: Fitted) -> dict[str, float]:
    """The columns whose noise was given as one number."""
    levels: dict[str, set[float]] = {}
    for block in (block for block in fitted.readings if block.table >= 0):
        deviations = np.broadcast_to(block.deviations, block.values.shape)
        for name, own in zip(block.names, deviations, strict=True):
            levels.setdefault(name, set()).update((float(own.min()), float(own.max())))
    return {name: min(own) for name, own in levels.items() if len(own) == 1 and min(own) >= 0}


def _tables(fitted: Fitted, data: Any, noise: Noise, first: int) -> Tables:
    """The tables, with the fit's own noise for the columns that `noise` leaves out."""
    pde = fitted.system.pde
    tables = Tables.read(pde, data, noise, first, fitted.labels)
    if not tables.count:
        raise DataError("There are no data. Give a table.")
    if noise is not None and not isinstance(noise, Mapping):
        return tables
    names = {name for block in tables.intake.readings for name in block.names} - set(noise or ())
    stated = {name: level for name, level in _stated_noise(fitted).items() if name in names}
    noise = {**stated, **(noise or {})}
    return Tables.read(pde, data, noise, first, fitted.labels) if stated else tables


def with_data(fitted: Fitted, data: Any, noise: Noise, device: Device | None) -> Fitted:
    system, frame = fitted.system, fitted.system.frame
    with one_thread_pool():
        first = 1 + max((block.table for block in fitted.readings), default=-1)
        tables = _tables(fitted, data, noise, first)
        readings = tables.intake.readings
        for block in readings:
            Process(system, fitted.field, ()).check_reach(frame.normalised(block.positions))
        if fitted.conditions:
            # Building the region again refuses rows on the far side of a wall.
            blocks = (block for block in (*fitted.readings, *readings) if block.table >= 0)
            places = [(block.table + 1, block.rows, block.positions) for block in blocks]
            box = frame.positions(np.outer([-1, 1], np.ones(system.dimension)))
            build_region(system.pde, fitted.conditions, box, places)
        result = updated(fitted, tables.kept, tables.stream(device))
    ignored = tuple(dict.fromkeys(fitted.ignored + tables.intake.ignored))
    return replace(result, ignored=ignored, labels=tables.labels)


def residuals_of(fitted: Fitted, data: Any, noise: Noise) -> pd.DataFrame:
    """Leave-one-out residuals of rows that the fit has seen."""
    tables = _tables(fitted, data, noise, 0)
    if not tables.is_at_hand:
        raise DataError("Residuals need the rows in memory. Pass one computed partition at a time.")
    seen = {(group.name, group.stated) for group in fitted.groups}
    for group in noise_groups(fitted.system, tables.intake.readings):
        if (group.name, group.stated) not in seen:
            raise DataError(
                f"{group.name!r} was not fitted with this kind of noise. "
                "Pass rows that were fitted, with the `noise` that they had."
            )
    # No count matches the readings, so they are taken as a part of what the field has seen.
    return Checks(replace(fitted, readings=tables.intake.readings, count=-1)).residuals
