"""The one loop: fit the rows, check the fit, refine the rows, and fit again.

Two criteria are at work. The evidence of the measurements chooses among models within a pass. The
residuals, at fresh points or of held-out readings, say whether there is another pass. A linear fit
to clean data takes one.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from epgp.inference.coefficients.learning import followed, learn_coefficients
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.passes import History, Pass, Rows
from epgp.inference.rows.conditions import Conditions
from epgp.inference.rows.gains import Gains
from epgp.inference.rows.laws import Laws
from epgp.inference.rows.measurements import Measurements
from epgp.inference.rows.paths import Paths
from epgp.inference.rows.tangents import Tangents
from epgp.problem.problem import Problem
from epgp.problem.request import Request
from epgp.progress import show_coefficients
from epgp.search.fit import Fit
from epgp.search.search import search
from epgp.search.sources.inner import with_inner_shell
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.solvers.optimiser import condition, maximise
from epgp.uncertainty.prior.rivals import contenders

Solver = Callable[[Pass, np.random.Generator], Fit]


def fit_pass(step: Pass, request: Request, rng: np.random.Generator) -> Fit:
    problem, model = step.problem, step.model
    has_lines = step.has_lines and not problem.pde.layering
    method = "epgp" if request.method == "auto" and not has_lines else request.method

    def best_fits(data: Data) -> list[Conditioned]:
        fits = search(data, method, request.lines, rng)
        return with_inner_shell(fits, data, rng) if method == "auto" and not request.lines else fits

    if model is None and problem.pde.learned and not problem.is_held:
        return learn_coefficients(problem, best_fits, rng, step.start)
    data = step.data or Data.at(problem, problem.typical, problem.stream)
    if model is None:
        fits = best_fits(data)
        return Fit(data=data.read_by(fits[0]), fits=fits)
    design = data.design(model, data.size)
    fits = [
        step.conditioned(model, design)
        if step.steps is None
        else maximise(model, design, step.steps)
    ]
    if (start := step.start) and model is start.model:
        fits += (
            condition(own.model, data.design(own.model, data.size))
            for own in contenders(start.fits)[1:]
        )
    return followed(Fit(data=data, fits=fits, basin=start.basin if start else None))


def solve(
    problem: Problem,
    request: Request,
    rng: np.random.Generator,
    start: Fit | None = None,
    solver: Solver | None = None,
) -> Fit:
    """Each kind of row is asked in turn, so outliers are judged by a fit that has converged.

    Each pass starts from the best fit so far, and the first from `start`. A `solver` that stands in
    for the search reads the conditions at points of its own, so they need no refining. An inexact
    ODE is solved as a path if it can be, and any other inexact equation on random waves.
    """
    if not problem.is_collocated:
        return _looped(problem, request, rng, start, solver, None)
    with suppress(Unsolved):
        return _looped(problem, request, rng, start, solver, Paths(problem, request, rng, start))
    return _looped(problem, request, rng, start, solver, Laws(problem, request, rng))


def _looped(
    problem: Problem,
    request: Request,
    rng: np.random.Generator,
    start: Fit | None,
    solver: Solver | None,
    laws: Paths | Laws | None,
) -> Fit:
    measurements = Measurements(problem)
    given: list[Rows] = (
        [laws] if laws else [] if solver else [Tangents(), Conditions(problem, request, rng)]
    )
    kinds: list[Rows] = [*given, measurements, Gains()]
    history = History(measurements.without_suspects())
    while step := next(filter(None, (rows.refined(history) for rows in kinds)), None):
        if laws and not (step.model or step.fit):  # Other measurements need all the steps again.
            step = laws.restarted(step.problem, history)
        # The rows know their own pass by its identity, so one with a start is not copied.
        step = step if step.start else replace(step, start=start)
        fit = step.fit or (solver(step, rng) if solver else fit_pass(step, request, rng))
        history.add(step, replace(fit, coarser=step.coarser))
        start = history.best
        show_coefficients(problem.pde.learned, start.data.space.system.values)
    fit = history.best
    for rows in kinds:
        fit = rows.finished(fit)
    return fit
