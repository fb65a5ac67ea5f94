"""A whole fit: plan the walls, choose a prior, learn coefficients, refine the conditions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.inference.closing.check import CONVERGED, PRECISE
from epgp.inference.closing.solvability import refuse_unsolvable
from epgp.inference.coefficients.learning import learn_coefficients
from epgp.inference.coefficients.ranges import search_ranges
from epgp.inference.data import Data
from epgp.inference.enclosure import Enclosure, condition_readings
from epgp.inference.evidence import Conditioned
from epgp.inference.fitted import Fitted, Request
from epgp.inference.misfit import distances, relaxed
from epgp.inference.outcome import Found, Outcome
from epgp.inference.readings import Readings, scaled_system
from epgp.inference.records.fitting import fit_record, long_record
from epgp.inference.search import search
from epgp.inference.settings import CONDITION_ROWS, RECORD_WEIGHTS
from epgp.inference.streaming import Stream
from epgp.inference.task import Task
from epgp.inference.wild import robustly
from epgp.model.lines import LineTerm
from epgp.pde import PDE
from epgp.progress import tick
from epgp.region import Region


def _vacuous_reading(task: Task) -> Readings:
    """0 = 0, which leaves the prior as it is: all that is left when every condition is built in."""
    operator, zero = sympy.ImmutableMatrix.zeros(1, len(task.pde.unknowns)), np.zeros((1, 1))
    return Readings(("0",), operator, task.box.mean(axis=0)[None], zero, zero, np.arange(1), None)


def with_conditions(task: Task, count: int, values: Array) -> Task:
    """The task with about `count` readings for the conditions that are not built in."""
    soft, region = task.enclosure.soft, task.enclosure.region
    points = max(count // max(sum(len(b.constraints) for b in soft), 1), 30)
    blocks = [block for b in soft for block in condition_readings(region, b, points, 0, values)]
    readings = (*(b for b in task.readings if b.is_measured), *blocks)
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


def _outcome(
    task: Task, request: Request, stream: Stream | None, rng: np.random.Generator
) -> Outcome:
    def best_fits(data: Data) -> list[Conditioned]:
        return search(data, request.method, request.lines, rng)

    if task.pde.learned:
        return learn_coefficients(task, stream, best_fits, rng)
    data = Data(task, task.space(np.zeros(0)), stream)
    return Outcome(data=data, fits=best_fits(data))


def _converged(
    typical: Array, request: Request, rng: np.random.Generator, task: Task, stream: Stream | None
) -> Outcome:
    """Fit, and refine the conditions that act as data until they hold at fresh points."""
    outcomes = list[Outcome]()
    # Conditions can be sampled at will, so lines save nothing unless measurements ask for them.
    has_lines = bool(task.readings)
    for count in CONDITION_ROWS:
        refined = with_conditions(task, count, typical)
        if outcomes and refined.size == outcomes[-1].data.task.size:
            break
        refuse_unsolvable(refined)
        method = "epgp" if request.method == "auto" and not has_lines else request.method
        outcomes.append(outcome := _outcome(refined, replace(request, method=method), stream, rng))
        tick("Checking the conditions")
        # Conditions need not hold far better than the data are known.
        least_noise = min(outcome.relative_noise(), default=0.0)
        if outcome.check.worst < np.clip(0.1 * least_noise, PRECISE, CONVERGED):
            break
        has_lines = bool(outcome.fits[0].model.terms_of(LineTerm))
    return min(outcomes, key=lambda o: o.check.worst + o.relative_noise().max(initial=0))


def solve(task: Task, typical: Array, request: Request, stream: Stream | None = None) -> Fitted:
    """Where the task holds only a sample, the `stream` has every measurement."""
    rng, task = np.random.default_rng(request.seed), replace(task, errors=request.errors)
    options, weights = list[tuple[Found, tuple[Readings, ...]]](), 0.0
    if request.method != "s-epgp" and (whole := long_record(task, typical, stream)):
        record, wild = robustly(lambda rest, _: fit_record(rest, rng), whole, typical, None)
        options, weights = [(record, wild)], record.field.determined
    if weights < RECORD_WEIGHTS:
        options.append(robustly(partial(_converged, typical, request, rng), task, typical, stream))
    best, wild = max(options, key=lambda option: option[0].log_evidence / option[0].data.size)
    best.check.refuse_contradictions()
    if not isinstance(best, Outcome) or not (loose := relaxed(best, rng)):
        return replace(best.fitted(request, rng), wild=wild)
    wider = replace(loose.fitted(request, rng), wild=wild, misfit=distances(best, loose))
    if not request.exact:
        return wider
    return replace(best.fitted(request, rng), wild=wild, misfit=wider.misfit, relaxed=wider)
