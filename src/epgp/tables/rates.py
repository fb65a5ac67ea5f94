"""The times of a table that has none, from its samples per second."""

from numbers import Real

import numpy as np
import pandas as pd

from epgp.errors import DataError
from epgp.pde import PDE
from epgp.tables.meanings import Meaning

# The header of such times.
COUNTED = "the time of the sample"


def checked_rate(pde: PDE, rate: object) -> float | None:
    if rate is None:
        return None
    if isinstance(rate, bool) or not (isinstance(rate, Real) and 1e-30 < float(rate) < 1e30):
        raise DataError(f"`rate` is {rate!r:.40}. Give the samples per second, above 0.", "rate")
    _time_of(pde)
    return float(rate)


def _time_of(pde: PDE) -> str:
    if (axis := pde.time) is None and len(pde.variables) > 1:
        raise DataError(
            f"A rate gives times, but none of {', '.join(pde.variables)} is time. Name that t.",
            "rate",
        )
    return pde.variables[axis or 0]


def with_counted_times(
    pde: PDE, frame: pd.DataFrame, meanings: list[Meaning], rate: float, labels: list[str]
) -> tuple[pd.DataFrame, list[Meaning]]:
    """Each row is the next sample from time 0 on: its sensor's and its run's, if those have
    columns of `labels`."""
    name = _time_of(pde)
    for header, own in zip(frame.columns, meanings, strict=True):
        if own.name == name or name in (variable for variable, *_ in own.place):
            raise DataError(
                f"The column {header!r} already tells {name}. Leave out `rate`, or that column.",
                "rate",
            )
    labels = [own for own in labels if list(frame.columns).count(own) == 1]
    counts = frame.groupby(labels, dropna=False).cumcount() if labels else range(len(frame))
    return frame.assign(**{COUNTED: np.asarray(counts) / rate}), [*meanings, Meaning(name, "s")]
