"""The numbers that instruments write where they measured nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from epgp.arrays import Array

_NINES = [999.25, 999.9, 999.99, 6999, 7999, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999]
_HUGE = [1e20, 1e30, 1e32, 1e35, 1e36, 1e38, 3.4028235e38, 9.96921e36, 9.9e37, 9.91e37]
_CODES = np.array([*_NINES, *_HUGE, 32767, 2147483647])
_CODES = np.sort([*_CODES, *-_CODES, -99, -99.9, -99.99, -999, -8888, -32768, 65535, -2147483648])
# A code is a fill value if it lies this many times the range of the other values away from them:
# the first where it is repeated, the second where it occurs once.
_APART, _FAR_APART = 1.0, 5.0


def _codes(values: Array) -> Array:
    """The code that each value is, within single precision, and otherwise NaN."""
    codes, near = np.full(len(values), np.nan), np.flatnonzero(np.abs(values) > 98)
    closest = _CODES[np.searchsorted((_CODES[1:] + _CODES[:-1]) / 2, values[near])]
    is_same = (values[near] == closest) | (values[near] == closest.astype(np.float32))
    is_same |= (np.abs(closest) > 1e19) & np.isclose(values[near], closest, 1e-5)
    codes[near[is_same]] = closest[is_same]
    return codes


@dataclass(frozen=True)
class CodeCounts:
    """How often a column holds each usual code, and the range and the number of its other values.

    Those of the parts of a table add.
    """

    codes: Counter[float]
    low: float
    high: float
    others: int

    @staticmethod
    def of(values: Array) -> CodeCounts:
        codes = _codes(values)
        rest = values[np.isnan(codes) & np.isfinite(values)]
        found = zip(*np.unique(codes[~np.isnan(codes)], return_counts=True), strict=True)
        counts = Counter({float(code): int(count) for code, count in found})
        return CodeCounts(counts, rest.min(initial=np.inf), rest.max(initial=-np.inf), len(rest))

    def __add__(self, other: CodeCounts) -> CodeCounts:
        ends = min(self.low, other.low), max(self.high, other.high)
        return CodeCounts(self.codes + other.codes, *ends, self.others + other.others)

    @property
    def fills(self) -> dict[float, int]:
        """The counts of the codes that mean "not measured". A code among or near the other values
        is taken for a measurement."""

        def is_fill(code: float, count: int) -> bool:
            if self.others < 3:
                return count > 1 and (code < 0 or code > 1e19)
            gap = max(self.low - code, code - self.high)
            return gap > (self.high - self.low) * (_APART if count > 1 else _FAR_APART)

        return {code: count for code, count in self.codes.items() if is_fill(code, count)}

    def blanked(self, values: Array) -> Array:
        return np.where(np.isin(_codes(values), list(self.fills)), np.nan, values)


def without_codes(cells: pd.Series, missing: Collection[str]) -> pd.Series:
    """The column with the user's own codes, numbers or words, as empty cells."""
    codes: list[str | float] = list(missing)
    for code in missing:
        with suppress(ValueError):
            codes += [float(code), float(np.float32(float(code)))]
    is_code = cells.isin(codes) if missing and cells.dtype.kind in "Oiuf" else cells[:0].isna()
    return cells.mask(is_code).infer_objects() if is_code.any() else cells
