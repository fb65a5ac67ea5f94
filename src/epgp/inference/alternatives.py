"""Other statements of a problem, which the loop solves too where the first fit gives a reason.

Each takes a fit and a way to solve a problem, and returns the fit that explains the data better.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from epgp.diagnostics.events import UNUSUAL
from epgp.diagnostics.exactness.check import PRECISE
from epgp.inference.validation import doubts_shared_errors, predicts_better
from epgp.problem.enclosure import Enclosure
from epgp.problem.planning import radiates
from epgp.problem.problem import Problem
from epgp.problem.readings import count_readings, selected, without
from epgp.problem.request import ErrorKinds
from epgp.search.fit import Fit
from epgp.settings import MISFIT_PRICE, UNLIKELY
from epgp.solutions.walls.potentials import PotentialSpace

# Fits a problem, from an earlier fit if one is given.
Solve = Callable[[Problem, Fit | None], Fit]

# A group of outliers that is linked by chance less often than this stays in, even if the fit cannot
# resolve it.
_CLEAR = UNLIKELY
# A fit that explains a group has less than this many times the errors of the fit without it.
_NOISIER = 2.0


def _other_sign(fit: Fit, solve: Solve) -> Fit:
    """Try outgoing waves as exp(−ikr), the other usual convention, and keep it if the evidence is
    higher."""
    problem, system, region = fit.problem, fit.data.space.system, fit.problem.enclosure.region
    is_open = region.infinities or not region.boundaries
    is_measured = problem.is_measured and system.copies == 2 and not problem.pde.is_complex
    is_sent = problem.pde.point_sources or region.boundaries
    if not (is_open and is_measured and is_sent and radiates(system)):
        return fit
    other = solve(replace(problem, radiation=-1), None)
    return other if other.log_evidence > fit.log_evidence + MISFIT_PRICE else fit


def _walls_as_rows(fit: Fit, solve: Solve) -> Fit:
    """Try the flat walls of a free potential as rows, and not built in. A cellular flow is a few
    plane waves, which the walls' factor would only approximate."""
    problem, enclosure = fit.problem, fit.problem.enclosure
    is_flat = all(face[0].plane for face in enclosure.exact)
    if not (isinstance(fit.data.space, PotentialSpace) and is_flat and problem.is_measured):
        return fit
    other = solve(replace(problem, enclosure=Enclosure(enclosure.region)), None)
    is_exact = other.model.family == {"lines"} and other.check.worst < PRECISE
    return other if is_exact and other.log_evidence > fit.log_evidence + MISFIT_PRICE else fit


def _independent_errors(fit: Fit, solve: Solve) -> Fit:
    """Try the fit without offsets and drift, and keep it if it predicts held-out sensors better."""
    if fit.field.series or not doubts_shared_errors(fit):
        return fit
    plain = solve(replace(fit.problem, errors=ErrorKinds()), None)
    remark = "offsets and drift are left out, as they predict held-out sensors worse"
    return plain.annotated(remarks=(*plain.remarks, remark)) if predicts_better(plain, fit) else fit


def _total_readings(problem: Problem) -> int:
    """The number of measurements, outliers included."""
    return problem.measurement_count + count_readings(problem.wild)


def _typical_error(fit: Fit) -> float:
    """The geometric mean of the readings' deviations."""
    return float(np.exp(np.mean(np.log(fit.data.held.errors(fit.noise).diagonal)) / 2))


def _events(fit: Fit, solve: Solve) -> Fit:
    """Put back the outliers that one wave links, since a fit without them cannot predict them.

    Groups that might be chance stay out if they make the fit much noisier. They still widen the
    intervals, unless they are gross.
    """
    problem, wild, copies, test = (
        fit.problem,
        fit.problem.wild,
        fit.problem.copies,
        fit.outlier_test,
    )
    if not wild:
        return fit
    chances = test.events(fit.data.space, fit.data.held, wild, _total_readings(problem))
    if not (events := selected(wild, chances < UNUSUAL, copies)):
        return fit
    clear = selected(wild, chances < _CLEAR, copies)
    trial = solve(problem.leaving_out(without(wild, events)), fit)
    if not without(events, clear) or _typical_error(trial) < _NOISIER * _typical_error(fit):
        return trial.annotated(events=events, remarks=fit.remarks)
    other = solve(problem.leaving_out(without(wild, clear)), fit) if clear else fit
    doubted = (chances < _CLEAR) | ((chances < UNUSUAL) & ~test.are_gross(wild))
    return other.annotated(events=selected(wild, doubted, copies), remarks=fit.remarks)


def _transients(fit: Fit, solve: Solve) -> Fit:
    """Put back the outliers at the edge of a series, if the evidence prefers them as field."""
    problem, wild, test = fit.problem, fit.problem.wild, fit.outlier_test
    if not wild or not (
        group := selected(wild, test.transients(fit.data.held, wild), problem.copies)
    ):
        return fit
    other = solve(problem.leaving_out(without(wild, group)), fit)
    price = test.price(group, count_readings(wild) / _total_readings(problem))
    if other.log_evidence > fit.log_evidence - price:
        return other.annotated(events=fit.events + group, remarks=fit.remarks)
    return fit


ALTERNATIVES = (_other_sign, _walls_as_rows, _independent_errors, _events, _transients)
