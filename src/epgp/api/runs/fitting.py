"""From tables with several runs to their fit; and further runs under a prior that is learned."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from epgp.api.domain import Domain, stated_box
from epgp.api.process import Process
from epgp.api.stating import stated_problem
from epgp.arrays import Array
from epgp.errors import DataError
from epgp.extras import require
from epgp.inference.fitted import Fitted
from epgp.inference.runs.cohorts import Cohort, FittedRuns, Judged
from epgp.inference.runs.finishing import screened_cohort
from epgp.inference.runs.inferring import Mapper, RunsInference
from epgp.inference.runs.stated import StatedRuns
from epgp.inference.updating import noise_with
from epgp.labels import Labels
from epgp.pde import PDE
from epgp.problem.batches import split_by_runs
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, count_readings, places, sample_readings
from epgp.problem.request import Request
from epgp.region import build_region
from epgp.tables.runs import RunTables
from epgp.tables.strays import refuse_stray_times

Statements = Iterable[tuple[PDE, Array]]
# Runs lie apart along an axis if together they span this many times as much as the widest.
_APART = 2.0


def _common_ranges(pde: PDE, readings: Sequence[Readings]) -> tuple[dict[str, list[float]], bool]:
    """The range of all readings along each axis on which the runs overlap; and whether they lie
    apart along any other, as experiments on different days do."""
    if not readings:
        return {}, False
    where = pd.DataFrame(np.vstack([block.positions for block in readings]), None, pde.variables)
    by_run = where.groupby(np.concatenate([b.runs for b in readings if b.runs is not None]))
    low, high = by_run.min(), by_run.max()
    widest, ends = (high - low).max(), pd.DataFrame([low.min(), high.max()]).dropna(axis=1)
    # Runs of one reading each have no width, and do not count as apart.
    apart = [n for n, own in ends.items() if np.ptp(own) > _APART * widest[str(n)] > 0]
    return {str(n): own.tolist() for n, own in ends.items() if n not in apart}, bool(apart)


def _on_dask(fit: Callable[[Problem], Fitted], problems: list[Problem]) -> Iterable[Fitted]:
    dask = require("dask", "dask", "A Dask table")
    return list(dask.compute(*(dask.delayed(partial(fit, own))() for own in problems)))


def _stated(
    statements: Statements,
    readings: Sequence[Readings],
    conditions: Sequence[str] | None,
    domain: Domain | None,
    wanted: Domain | None,
    labels: Labels,
    request: Request,
) -> Iterator[StatedRuns]:
    systems, groups = zip(*statements, strict=True)
    ranges, are_apart = _common_ranges(systems[0], readings)
    if len({tuple(own.inputs.values()) for own in systems}) > 1:  # Each log has its own times.
        ranges.pop(systems[0].variables[systems[0].input_axis], None)
    for name, ends in (wanted or {}).items():
        both = np.append(ranges.get(name, []), ends)
        ranges[name] = [both.min(), both.max()]
    if are_apart:
        pairs = [
            (pde, own) for pde, runs in zip(systems, groups, strict=True) for own in runs[:, None]
        ]
        systems, groups = zip(*pairs, strict=True)

    def plan(pde: PDE, held: Sequence[Readings], whole: Sequence[Readings]) -> Problem:
        problem = stated_problem(pde, held, conditions, domain, whole, labels, ranges, request)
        if not whole and not problem.enclosure.drives_field(pde):
            raise DataError("A run has nothing to fit. Give data, or initial and boundary values.")
        return problem

    for pde, runs, own in zip(systems, groups, split_by_runs(readings, groups), strict=True):
        refuse_stray_times(pde, own, labels, stated_box(pde.variables, domain))
        yield StatedRuns(pde, own, runs, plan)


def _inferred(
    pde: PDE,
    names: Array,
    stated: Iterable[StatedRuns],
    labels: Labels,
    request: Request,
    ignored: tuple[str, ...],
    mapper: Mapper = map,
) -> FittedRuns:
    inference = RunsInference(list(stated), len(names), request)
    cohorts = []
    for own in inference.cohorts(mapper):
        relaxed = own.fitted.relaxed and replace(own.fitted.relaxed, labels=labels)
        fitted = replace(own.fitted, labels=labels, ignored=ignored, relaxed=relaxed)
        cohorts.append(replace(own, fitted=fitted))
    return FittedRuns(pde, names, tuple(cohorts), inference.judged, tuple(inference.warnings))


def fit_runs(
    found: RunTables,
    conditions: Sequence[str] | None,
    domain: Domain | None,
    request: Request,
    wanted: Domain | None,
) -> FittedRuns:
    tables = found.tables
    given = conditions, domain, wanted, tables.labels, request
    stated, mapper = (
        _stated(found.statements(), found.readings, *given),
        _on_dask if tables.is_remote else map,
    )
    ignored = tables.intake.ignored
    return _inferred(tables.pde, found.labels, stated, tables.labels, request, ignored, mapper)


def under_prior(
    cohort: Cohort, readings: Sequence[Readings], runs: Array, judged: Judged | None = None
) -> Cohort:
    """The cohort of some `runs` with these readings, under the prior of a pooled `cohort`. With
    `judged`, they are screened for outliers and bad runs, and the results go into it."""
    fitted = cohort.fitted
    system, frame = fitted.system, fitted.system.frame
    if system.copies == 1 and any(np.iscomplexobj(block.values) for block in readings):
        raise DataError("The new data are complex and the fit is real. Fit all the data again.")
    for block in readings:
        Process.of(fitted).check_reach(frame.normalised(block.settled(system.values).positions))
    if fitted.conditions:  # Building the region again refuses rows on the far side of a wall.
        build_region(system.pde, fitted.conditions, frame.box, places(readings))
    # Zeros would pass for a quantity that vanishes.
    kinds = [replace(own, values=own.values + 1) for own in sample_readings(readings, 0.0)]
    noise = noise_with(fitted, kinds)
    fitted = replace(
        fitted.with_measured(readings), noise=noise, count=count_readings(readings), wild=()
    )
    cohort = replace(cohort, fitted=fitted, runs=runs)
    return screened_cohort(cohort, judged) if judged else cohort


def _renumbered(readings: Sequence[Readings], numbers: Array) -> list[Readings]:
    return [replace(block, runs=numbers[block.runs]) for block in readings]


def with_runs(old: FittedRuns, found: RunTables, new: Statements) -> FittedRuns:
    """The fit with further runs, or further readings of the same. One shared prior stays as it is,
    unless coefficients were learned. Otherwise all runs are fitted again."""
    first, tables = old.cohorts[0], found.tables
    if not all(own.fitted.keeps_every_reading for own in old.cohorts):
        raise DataError(
            "This fit has kept only a sample of its largest runs. Fit again, with the old and the "
            "new tables in a list."
        )
    names, earlier, later = found.after(old.labels)
    readings = [
        replace(block, runs=np.full(len(block.rows), own.runs[0])) if block.runs is None else block
        for own in old.cohorts
        for block in (*own.fitted.measured, *own.fitted.wild)
    ]
    readings = _renumbered(readings, earlier) + _renumbered(found.readings, later)
    systems: dict[PDE, Array] = {}
    each = [(own.fitted.system.pde.whole, earlier[own.runs]) for own in old.cohorts]
    for pde, runs in (*each, *((pde, later[runs]) for pde, runs in new)):
        systems[pde] = np.union1d(systems.get(pde, runs), runs)
    if sum(map(len, systems.values())) > len(names):
        raise DataError("The new rows give a fitted run other inputs. Give them a new label.")
    if len(systems) == 1 and first.is_pooled and len(first.runs) and not old.pde.learned:
        judged = Judged.start(len(names))
        cohort = under_prior(first, readings, np.arange(len(names)), judged)
        cohort = replace(cohort, fitted=replace(cohort.fitted, labels=tables.labels))
        return replace(old, labels=names, cohorts=(cohort,), judged=judged)
    boxes = np.array([own.fitted.system.frame.box for own in old.cohorts])
    is_common = (boxes == boxes[0]).all(axis=(0, 1))
    wanted = {
        v: own
        for v, own, same in zip(old.pde.variables, boxes[0].T, is_common, strict=True)
        if same
    }
    request = first.fitted.request or Request()
    given = first.fitted.conditions, None, wanted, tables.labels, request
    stated = _stated(systems.items(), readings, *given)
    return _inferred(old.pde, names, stated, tables.labels, request, first.fitted.ignored)
