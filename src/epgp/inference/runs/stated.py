"""What a fit of several runs is asked: the runs of each system, and their problems."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.restating import with_values
from epgp.pde import PDE
from epgp.problem.batches import RunReadings, of_runs
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, count_readings, sample_readings
from epgp.problem.stream import LocalRows, Stream
from epgp.settings import FEW_READINGS, HELD_ROWS

# From a system, the readings to hold, and all that the region must contain.
Planner = Callable[[PDE, Sequence[Readings], Sequence[Readings]], Problem]
# A typical run has at least this share of the readings of the fullest.
_FULL = 0.8


def _with_noise(block: Readings, noise: Mapping[str, float]) -> Readings:
    known = np.array([[noise.get(name, np.nan)] for name in block.names])
    return replace(block, deviations=np.where(np.isnan(block.deviations), known, block.deviations))


@dataclass(frozen=True, eq=False)
class StatedRuns:
    """Some `runs` with the same equations, inputs and box."""

    pde: PDE
    readings: tuple[Readings, ...]
    runs: Array
    plan: Planner

    @cached_property
    def numbered(self) -> RunReadings:
        return RunReadings.of(self.readings)

    @cached_property
    def counts(self) -> Array:
        """The number of readings of each of the `runs`."""
        every = self.numbered.runs if self.readings else self.runs[:0]
        return np.bincount(every, minlength=self.runs.max() + 1)[self.runs]

    @cached_property
    def typical_runs(self) -> Array:
        """The runs with many readings, the ones of middling size first."""
        full = self.runs[self.counts >= _FULL * self.counts.max()]
        if not self.readings:
            return np.asarray(full)
        own = self.numbered
        sizes = np.bincount(own.runs, np.abs(own.values) ** 2, self.runs.max() + 1)[full]
        return np.asarray(full[np.argsort(np.abs(sizes - np.median(sizes)), kind="stable")])

    def of_runs(self, runs: Array) -> tuple[Readings, ...]:
        return self.readings if len(runs) == len(self.runs) else of_runs(self.readings, runs)

    def of_run(self, run: int) -> tuple[Readings, ...]:
        return self.of_runs(np.array([run]))

    def problem(
        self, run: int, noise: Mapping[str, float] | None = None, values: Array | None = None
    ) -> Problem:
        """The problem of one run. If it has few readings, they take the `noise` that the other runs
        show. With `values`, the coefficients are given."""
        pde, own = self.pde, self.of_run(run)
        if noise and count_readings(own) < FEW_READINGS:
            own = tuple(_with_noise(block, noise) for block in own)
        if values is not None and pde.learned:
            pde, own = with_values(
                pde, own, dict(zip(pde.learned, values.tolist(), strict=True)), values
            )
        share = HELD_ROWS / max(count_readings(own), HELD_ROWS)
        held = own if share == 1 else sample_readings(own, share)
        problem = self.plan(pde, held, self.readings)
        return problem if share == 1 else replace(problem, stream=Stream((LocalRows(own),)))

    @cached_property
    def typical(self) -> Problem:
        return self.problem(self.typical_runs[0])

    @cached_property
    def family(self) -> Hashable:
        """A key that is equal for runs whose unknown parts lie in the same space of solutions."""
        problem, pde = self.typical, self.pde
        region = problem.enclosure.region
        if problem.is_collocated or region.is_nonlinear or problem.enclosure.is_determined:
            return self
        walls = [(b.shape.level, *(c.operator for c in b.constraints)) for b in region.boundaries]
        matrices = [own.matrix for own in (pde, *pde.layers.values())]
        kinds = len(problem.enclosure.exact), problem.copies, *pde.inputs.values()
        return *matrices, *walls, *kinds, problem.box.tobytes()


def like(problem: Problem, other: Problem) -> Problem:
    """The problem with its conditions at the points of an `other` one, and with its poles."""
    rows, sampled = [], {block.names: block for block in other.conditions}
    for boundary in problem.enclosure.soft:
        own = sampled.get((boundary.text,)) or sampled.get((f"{boundary.text} [1]",))
        for block in problem.rows_of(boundary, own.positions, other.typical) if own else ():
            weights = sampled[block.names].weights
            rows.append(block if weights is None else block.weighted(weights))
    kept = {name: getattr(other, name) for name in ("layout", "radiation", "typical")}
    return replace(problem, readings=(*problem.measured, *rows), stream=None, **kept)
