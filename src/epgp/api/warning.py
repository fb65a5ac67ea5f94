"""Complaints as warnings."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from epgp.errors import FitWarning
from epgp.printable import printable


def warn_of(complaints: Sequence[str]) -> None:
    """Warn at the line that called the caller."""
    for complaint in complaints:
        warnings.warn(printable(complaint), FitWarning, stacklevel=3)
