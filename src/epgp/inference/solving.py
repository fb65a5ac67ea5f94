"""A whole fit: plan the walls, choose a prior, learn coefficients, refine the conditions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.inference.all_rows import AllRows
from epgp.inference.blind_spots import blind_spots
from epgp.inference.choice import Choice, choose, described
from epgp.inference.closing.check import CONVERGED, PRECISE, ClosingCheck
from epgp.inference.closing.measuring import Gauge
from epgp.inference.closing.solvability import refuse_unsolvable
from epgp.inference.coefficients.estimates import Coefficients
from epgp.inference.coefficients.learning import learn_coefficients
from epgp.inference.coefficients.ranges import search_ranges
from epgp.inference.enclosure import Enclosure, condition_readings, region_points
from epgp.inference.fields import FeatureField, Field
from epgp.inference.fitted import Fitted
from epgp.inference.observations import of_kind
from epgp.inference.readings import Readings, scaled_system
from epgp.inference.sparse import Solution
from epgp.inference.streaming import Stream
from epgp.inference.task import Task
from epgp.pde import PDE
from epgp.priors.space import Space
from epgp.progress import tick
from epgp.region import Region

# Readings that stand for the conditions which are not built in, round by round. The first round
# interpolates them, which is best for smooth solutions; the second is a least-squares fit.
CONDITION_READINGS = (1200, 5400)


@dataclass(frozen=True)
class Settings:
    method: str = "auto"
    lines: int | None = None
    seed: int = 0
    stream: Stream | None = None  # every row, where the task holds only a sample


def _vacuous_reading(task: Task) -> Readings:
    """0 = 0, which leaves the prior as it is: all that is left when every condition is built in."""
    operator, zero = sympy.ImmutableMatrix.zeros(1, len(task.pde.unknowns)), np.zeros((1, 1))
    return Readings(("0",), operator, task.box.mean(axis=0)[None], zero, zero, np.arange(1), -1)


def with_conditions(task: Task, count: int, values: Array) -> Task:
    """The task with about `count` readings for the conditions that are not built in."""
    soft, region = task.enclosure.soft, task.enclosure.region
    points = max(count // max(sum(len(b.constraints) for b in soft), 1), 30)
    blocks = [block for b in soft for block in condition_readings(region, b, points, 0, values)]
    readings = (*(b for b in task.readings if b.table >= 0), *blocks)
    return replace(task, readings=readings or (_vacuous_reading(task),))


def planned_task(
    pde: PDE, readings: Sequence[Readings], region: Region, copies: int
) -> tuple[Task, Array]:
    """A task whose walls are planned, and typical values of its unknown coefficients."""
    task, values = Task(pde, tuple(readings), Enclosure(region), copies), np.ones(len(pde.learned))
    if not region.texts:
        return task, values
    if pde.learned:
        ranges = search_ranges(task)
        values = ranges.clipped(1.1 * np.sqrt(ranges.smallest * ranges.largest))
    frame = scaled_system(pde, values, region.box, readings, copies).frame
    # Where time has no range, it runs forward from the one instant that is known.
    forward = np.array([name == "t" for name in pde.variables]) * frame.scale
    filled = frame.centre + forward + np.outer([-1, 1], frame.scale)
    region = replace(region, box=np.where(region.box[1] > region.box[0], region.box, filled))
    system = scaled_system(pde, values, region.box, readings, copies)
    return replace(task, enclosure=Enclosure(region).planned(system)), values


@dataclass(frozen=True, eq=False)
class Round:
    task: Task
    space: Space
    choice: Choice
    coefficients: Coefficients | None

    @cached_property
    def check(self) -> ClosingCheck:
        task, system = self.task, self.space.system
        inside = region_points(task.enclosure.region, system, 1500)
        gauge = Gauge(system, self.choice.field, self.space.offset, inside)
        return ClosingCheck(gauge, task.enclosure, task.readings)

    @property
    def data_error(self) -> float:
        """The largest learned noise, relative to its column."""
        learned = of_kind(self.choice.groups, "learned")
        return float(np.exp(0.5 * self.choice.noise[learned]).max(initial=0))

    @property
    def least_noise(self) -> float:
        """The relative noise of the most precise measurement; 0 without measurements."""
        data = self.task.observations(self.space, self.choice.groups)
        relative = data.spread * (np.exp(0.5 * self.choice.noise)[data.group] / data.scales)
        noisy = (of_kind(data.groups, "learned") | of_kind(data.groups, "known"))[data.group]
        return float(relative[noisy].min()) if noisy.any() else 0.0

    def _honest_field(self) -> tuple[Field, tuple[str, ...]]:
        """The chosen field with its blind spots, and the notes on both."""
        field, result, notes = self.choice.field, self.choice.result, self.choice.notes
        if isinstance(field, FeatureField) and isinstance(result, Solution) and len(result.lines):
            data = self.task.observations(self.space, self.choice.groups)
            if unseen := blind_spots(self.space, result.lines, data):
                note = "some solutions are invisible to these readings, and stay uncertain"
                return field.beside(unseen), (*notes, note)
        return field, notes

    def fitted(self) -> Fitted:
        task, system, choice = self.task, self.space.system, self.choice
        field, notes = self._honest_field()
        return Fitted(
            system=system,
            field=field,
            offset=self.space.offset,
            groups=choice.groups,
            noise=choice.noise,
            log_evidence=choice.log_evidence,
            count=sum(block.values.size for block in task.readings if block.table >= 0),
            readings=tuple(block.settled(system.values) for block in task.readings),
            inside=self.check.gauge.inside,
            method=choice.name,
            notes=notes,
            coefficients=self.coefficients,
            conditions=task.enclosure.region.texts,
            condition_notes=tuple(self.check.notes()),
            shortfall=self.check.shortfall(),
        )


def _fit_once(task: Task, settings: Settings, rng: np.random.Generator) -> Round:
    rows = AllRows(task, settings.stream) if settings.stream else None

    def pick(space: Space) -> Choice:
        data = task.observations(space)
        return choose(space, data, settings.method, settings.lines, rng, sampled=bool(rows))

    if task.pde.learned:
        return Round(task, *learn_coefficients(task, pick, rng, rows))
    space = task.space(np.zeros(0))
    choice = pick(space)
    if rows:
        assert isinstance(choice.result, Solution)
        choice = replace(described(rows.refit(space, choice.result, rng)), notes=choice.notes)
    return Round(task, space, choice, None)


def solve(task: Task, typical: Array, settings: Settings) -> Fitted:
    """Fit, and refine the conditions that act as data until they hold at fresh points."""
    rng = np.random.default_rng(settings.seed)
    rounds: list[Round] = []
    if settings.method == "auto" and not task.readings:
        # Conditions can be sampled at will, so nothing is gained by saving on parameters.
        settings = replace(settings, method="epgp")
    for count in CONDITION_READINGS:
        refined = with_conditions(task, count, typical)
        if rounds and refined.size == rounds[-1].task.size:
            break
        refuse_unsolvable(refined)
        result = _fit_once(refined, settings, rng)
        tick("Checking the conditions")
        rounds.append(result)
        # Conditions need not hold far better than the data are known.
        if result.check.worst < np.clip(0.1 * result.least_noise, PRECISE, CONVERGED):
            break
        if settings.method == "auto" and not result.choice.has_lines:
            settings = replace(settings, method="epgp")
    result = min(rounds, key=lambda result: result.check.worst + result.data_error)
    result.check.refuse_contradictions()
    return result.fitted()
