"""The logs of the inputs, from the columns of any tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from epgp.equations.inputs import Input
from epgp.errors import DataError
from epgp.pde import PDE
from epgp.tables.readings import StatedNoise, checked_deviation, listing, measurements, positions


def read_logs(pde: PDE, frames: Sequence[pd.DataFrame], noise: StatedNoise) -> dict[str, Input]:
    """The inputs, with the samples of these tables beside those that they have."""
    found = {}
    for name, own in pde.inputs.items():
        parts, variable = [(own.times, own.values)], pde.variables[pde.input_axis]
        for frame in (frame for frame in frames if name in frame.columns):
            is_read = ~np.isnan(values := measurements(frame, name))
            parts.append((positions(frame, [variable], is_read)[is_read, 0], values[is_read]))
        times, values = map(np.concatenate, zip(*parts, strict=True))
        if not len(times):
            columns = "; ".join(map(listing, frames)) or "none"
            raise DataError(f"The input {name!r} has no column among {columns}.", "columns")
        times, first = np.unique(times, return_index=True)
        stated = noise.get(name, own.noise) if isinstance(noise, Mapping) else own.noise
        found[name] = replace(
            own, times=times, values=values[first], noise=checked_deviation(stated)
        )
    return found
