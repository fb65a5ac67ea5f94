"""Cross-validation of offsets and drift, on whole sensors that are held out.

The evidence rewards them for foretelling each reading from the one before. They make a fit follow
the steps along a track rather than its levels, which misleads where the steps are not the field's:
a buoy's own motion, say. Only whole sensors that are held out can show this.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.diagnostics.held_out import held_out_groups
from epgp.model.noise import SHARED_KINDS, Noise, variations
from epgp.problem.readings import (
    Readings,
    count_readings,
    observe,
    remainders,
    sample_readings,
    sensor_labels,
)
from epgp.search.fit import Fit
from epgp.settings import CLEAR_DEVIATIONS

# The most rows of conditions in a fold, and the fewest sensors whose errors say anything.
_ROWS, _FEWEST_SENSORS = 700, 3
# Standard errors by which a rival must do better than the fit itself expects.
_REFUTED = CLEAR_DEVIATIONS


@dataclass(frozen=True, eq=False)
class HeldOutSensors:
    """For each sensor: its errors when all others predict it, and a root of their covariance.
    Both are in units of each column's variation."""

    errors: list[Array]
    roots: list[Array]

    @staticmethod
    def of(found: Fit, noise: Noise, measured: Sequence[Readings]) -> HeldOutSensors:
        problem, system = found.data.problem, found.data.space.system
        conditions = sample_readings(
            problem.conditions, min(_ROWS / max(problem.condition_rows, 1), 1)
        )
        left = remainders(system, found.data.space.particular, (*measured, *conditions))
        data = observe(system, left, noise.groups)
        units = data.scales * variations(data.groups)[data.group]
        each = list(held_out_groups(found.field, data, noise, sensor_labels(system, left)))
        return HeldOutSensors(
            [errors / units[rows] for rows, errors, _ in each],
            [root / units[rows, None] for rows, _, root in each],
        )

    def lose_to(self, rival: HeldOutSensors) -> bool:
        """Whether the rival's errors are smaller, and by more than chance.

        The rival's predictions differ by δ. If this fit is right, its own errors e are uncorrelated
        with δ, so Σ δ·e has the mean 0 and the variance Σ δᵀ·cov(e)·δ.
        """
        if len(self.errors) < _FEWEST_SENSORS:
            return False
        ours, theirs = np.concatenate(self.errors), np.concatenate(rival.errors)
        parts = zip(self.errors, rival.errors, self.roots, strict=True)
        spread = np.sqrt(sum(np.sum(((own - other) @ root) ** 2) for own, other, root in parts))
        return bool(theirs @ theirs < ours @ ours and (ours - theirs) @ ours > _REFUTED * spread)


def _measured(found: Fit, rows: int) -> tuple[Readings, ...]:
    problem = found.data.problem
    measured = [block for block in problem.readings if block.is_measured]
    return sample_readings(measured, min(rows / (problem.copies * count_readings(measured)), 1))


def doubts_shared_errors(found: Fit) -> bool:
    """Whether held-out sensors are predicted clearly better when the variances of the offsets and
    the drift are added to the independent noise."""
    noise = found.noise
    if found.data.problem.errors.stated or not noise.shared or not found.data.held.has_series:
        return False
    if noise.error("gain") and not noise.error("drift"):
        return False
    shared = sum(noise.sizes(kind) ** 2 for kind in SHARED_KINDS if kind != "gain")
    blunt = replace(noise, theta=np.log(noise.factors**2 + shared))
    measured = _measured(found, _ROWS)
    ours, theirs = (HeldOutSensors.of(found, own, measured) for own in (noise, blunt))
    return ours.lose_to(theirs)


def predicts_better(rival: Fit, found: Fit) -> bool:
    """Whether a `rival` fit to the same readings predicts held-out sensors significantly better."""
    measured = _measured(found, 3 * _ROWS)
    ours, theirs = (HeldOutSensors.of(own, own.noise, measured) for own in (found, rival))
    return ours.lose_to(theirs)
