"""The labels of runs. They are numbers if all can be read as such, and otherwise text."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.precision import NEGLIGIBLE
from epgp.tables.readings import shortened
from epgp.tables.sensors import key_of

# A number that was written to a file with fewer digits is still the same label.
_SAME = NEGLIGIBLE


def _plain(label: Any) -> int | float | str:
    """1, 1.0 and "01" are one label, since files and DataFrames differ in that."""
    # Python would read the underscore of "1_12" as a separator of digits.
    if "_" in (text := str(label).strip()):
        return text
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if np.isfinite(number := float(text)):
            return int(number) if number.is_integer() else number
    return text


def run_keys(cells: pd.Series) -> Array:
    """A key for each cell's label, and 0 for an empty cell."""
    if isinstance(cells, pd.DataFrame):
        raise DataError(f"There are two columns named {cells.columns[0]!r}. Rename or drop one.")
    codes, distinct = pd.factorize(cells)
    names = [str(_plain(label)) for label in distinct]
    spelled: dict[str, str] = {}
    for name, text in zip(names, (str(label).strip() for label in distinct), strict=True):
        if "." in name and spelled.setdefault(name, text) != text:
            raise DataError(
                f"The runs {spelled[name]!r} and {text!r} are one number. Spell them alike if they "
                "are one run, or else put a letter in front of each."
            )
    return np.array([*(key_of(name) if name else 0 for name in names), 0], dtype=np.int64)[codes]


def as_labels(cells: Any) -> Array:
    plain = list(map(_plain, cells))
    if (labels := np.array(plain)).dtype.kind in "if":
        return labels
    return np.array(list(map(str, plain)))


def run_numbers(labels: Array, cells: Any, column: str) -> Array:
    """The place among the `labels` of the run that each cell names."""
    codes, distinct = pd.factorize(pd.Series(cells), use_na_sentinel=False)
    asked = as_labels(distinct)
    if {labels.dtype.kind, asked.dtype.kind} in ({"f"}, {"i", "f"}):
        order = np.argsort(labels)
        rising = pd.Index(labels[order].astype(float))
        nearest = order[rising.get_indexer(pd.Index(asked.astype(float)), "nearest")]
        found = np.where(np.isclose(labels[nearest], asked, _SAME, 0), nearest, -1)
    else:
        found = pd.Index(labels.astype(str)).get_indexer(pd.Index(asked.astype(str)))
    for stranger in distinct[found < 0][:1]:
        listed = shortened(list(map(str, labels)), 6)
        raise DataError(f"No run has {column} = {stranger!s:.40}. The runs are {listed}.")
    return np.asarray(found[codes])
