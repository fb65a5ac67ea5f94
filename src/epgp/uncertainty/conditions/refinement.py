"""From residual to error, by refinement: how far further refinements would still move a field."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from epgp.arrays import Array
from epgp.diagnostics.exactness.check import ExactnessCheck
from epgp.diagnostics.exactness.measuring import root_mean_square
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.precision import TINY

# Changes that do not shrink are taken to shrink at this rate.
_SLOWEST = 0.8
# Changes shrink at most this much more slowly than residuals do. Those of the first, crude fits say
# nothing about the rate.
_LAG = 10.0


def remaining_change(checks: Sequence[ExactnessCheck]) -> Shortfall:
    """The error of the last of two or three ever finer fits, by Aitken's extrapolation.

    If the last change is d, and each is q times the one before, d·q/(1 − q) remains. q is at
    least the ratio of the last two residuals. Constants are left out, since conditions often leave
    one open.
    """
    mean = checks[-1].mean
    balance = np.tile(mean.system.frame.balance, mean.system.copies)[:, None]

    def jets(check: ExactnessCheck) -> Array:
        own = np.tile(check.mean.system.frame.balance, mean.system.copies)[:, None]
        found = check.mean.jets(mean.sample) * own / balance
        found[0] -= found[0].mean(axis=1, keepdims=True)
        return np.asarray(found)

    *earlier, last = np.abs(np.diff([jets(check) for check in checks], axis=0)).max(axis=2)
    rate = checks[-1].worst / (checks[-2].worst + TINY)
    if earlier:
        shrinking = root_mean_square(last[0]) / (root_mean_square(earlier[-1][0]) + TINY)
        rate = float(np.clip(shrinking, rate, _LAG * rate))
    rate = min(rate, _SLOWEST)
    typical = np.median(last, axis=1)
    frequencies = typical[1:] / (typical[0] + TINY)
    return Shortfall((Miss.inside(mean.sample, last[0] * rate / (1 - rate)),), frequencies, ())
