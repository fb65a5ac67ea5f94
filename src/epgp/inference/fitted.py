"""Everything that a fit found. It is plain data, and all that a model file has to hold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.inference.fields import Field
from epgp.inference.observations import NoiseGroup
from epgp.inference.readings import Readings


@dataclass(frozen=True, eq=False)
class Fitted:
    system: System
    field: Field
    groups: tuple[NoiseGroup, ...]
    noise: Array  # the log of each group's variance factor
    log_evidence: float
    count: int  # readings used
    readings: tuple[Readings, ...]  # all of them, or a sample of a large table
    method: str
    notes: tuple[str, ...] = ()  # sentences for the summary
    ignored: tuple[str, ...] = ()  # columns

    def deviations(self, kind: str) -> dict[str, float]:
        """The noise of each group of that kind, in the user's units."""
        return {
            group.name: group.scale * float(np.exp(0.5 * factor))
            for group, factor in zip(self.groups, self.noise, strict=True)
            if group.kind == kind
        }
