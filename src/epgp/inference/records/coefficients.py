"""A record's snapshots at any coefficients."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, basis_size
from epgp.errors import EPGPError
from epgp.inference.coefficients.descent import Optimum, descend
from epgp.model.noise import SHARED_KINDS
from epgp.problem.ranges import Ranges, sign_price
from epgp.progress import tick
from epgp.solvers.data import Data
from epgp.solvers.records.field import RecordField
from epgp.solvers.records.power import BandPower, Snapshots

_PER_DECADE, _MINIMA, _FIRST_STEP = 8, 3, 0.05


@dataclass(frozen=True, eq=False)
class RecordTrial:
    """The mean is that of the `field`, with the waves of these coefficients."""

    data: Data
    snapshots: Snapshots
    power: BandPower
    field: RecordField | None = None

    @property
    def values(self) -> Array:
        return self.data.space.system.values

    @cached_property
    def loss(self) -> float:
        # At extreme coefficients, rounding changes the number of steady solutions.
        if len(self.snapshots.waves.columns[0]) != self.power.waves.shape[1]:
            return np.inf
        return float(self.snapshots.losses(self.power).sum())

    def at(self, values: Array) -> RecordTrial:
        tick()
        space = self.data.problem.changed(self.data.space, values)
        snapshots = replace(self.snapshots, waves=self.snapshots.waves.with_space(space))
        return replace(self, data=self.data.on(space), snapshots=snapshots)

    def relearned(self, steps: int) -> RecordTrial:
        power = self.power
        for _ in range(steps):
            power = self.snapshots.improved(power)
        return replace(self, power=power)

    def afresh(self) -> None:
        return None

    def mean(self) -> tuple[Basis, Array]:
        assert self.field is not None
        waves = self.snapshots.waves.at(self.field.record.frequencies(self.field.bins))
        basis = [block for _, block in replace(self.field, basis=waves).terms()]
        return basis, np.ones(basis_size(basis))


def scan(trial: RecordTrial, ranges: Ranges, varied: Array) -> Optimum[RecordTrial]:
    """The floor of the best minimum that a lattice over the ranges, or a guess, falls into."""

    def scored(values: Array) -> tuple[float, RecordTrial]:
        # Far from the truth, the equations can be too stiff to evaluate.
        with suppress(np.linalg.LinAlgError, EPGPError), np.errstate(all="ignore"):
            other = trial.at(values)
            other = replace(other, power=other.snapshots.learned(SHARED_KINDS, 2))
            if np.isfinite(other.loss):
                return other.loss + other.power.price + float(sign_price(values)), other
        return np.inf, trial

    count = int(np.clip(np.prod(_PER_DECADE * ranges.decades[varied]), 24, 150 * varied.sum()))
    found = sorted(map(scored, ranges.candidates(count, varied)), key=lambda pair: pair[0])
    starts = [*found[:_MINIMA], *map(scored, ranges.guessed(found[0][1].values))]
    axes = _FIRST_STEP * np.eye(len(varied))[:, varied]
    floors = (descend(start, ranges, axes, 6) for _, start in starts)
    return min(floors, key=lambda optimum: optimum.minimum.depth + optimum.trial.power.price)
