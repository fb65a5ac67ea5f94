"""The box in which answers are wanted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.tables.dates import read_times
from epgp.tables.readings import numbers

Domain = Mapping[str, Sequence[Any]]

# Powers of a larger width would overflow in the change of units.
_LARGEST = 1e50


def stated_box(variables: Sequence[str], domain: Domain | None) -> Array:
    """The user's bounds as (2, variables), with NaN for the variables left out."""
    box = np.full((2, len(variables)), np.nan)
    if domain is not None and not isinstance(domain, Mapping):
        raise DataError('The domain must be a dict from variable to range, like {"t": (0, 3)}.')
    for name, bounds in (domain or {}).items():
        if name not in variables:
            raise DataError(
                f"The domain names {name!r}, but the variables are {', '.join(variables)}."
            )
        try:
            ends = numbers(read_times(pd.Series(list(bounds), name=name)).to_frame(), name)
        except (TypeError, ValueError):
            ends = np.zeros(0)
        if len(ends) != 2 or not np.isfinite(ends).all() or not ends[0].real <= ends[1].real:
            raise DataError(
                f"The domain of {name} is {bounds!r:.60}. Give two finite numbers, low then high."
            )
        if np.abs(ends).max() > _LARGEST:
            raise DataError(
                f"The domain of {name} is past the limit of {_LARGEST:g}. Change units."
            )
        box[:, variables.index(name)] = ends.real
    return box
