"""A whole fit: the loop, the alternatives to its problem, and the uncertainty of the result."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from epgp.errors import EPGPError
from epgp.inference.alternatives import ALTERNATIVES
from epgp.inference.coefficients.record_scan import fit_record
from epgp.inference.fitted import Fitted
from epgp.inference.inputs.settling import SettledInputs
from epgp.inference.lattices.choice import with_finer_detail
from epgp.inference.linear_part import linear_part, with_neglected
from epgp.inference.loop import solve
from epgp.inference.misfit import distances, with_misfit
from epgp.inference.ode.fields import SolvedFit
from epgp.inference.result import result
from epgp.inference.solver_choice import by_best_solver
from epgp.problem.far_field import no_solutions
from epgp.problem.problem import Problem
from epgp.problem.readings import sample_readings
from epgp.problem.request import Request
from epgp.problem.stream import Stream
from epgp.search.fit import Fit
from epgp.settings import PATH_ROWS
from epgp.solvers.lattices.field import LatticeField
from epgp.uncertainty.unresolved.finding import unresolved


def _refuse_impossible(fit: Fit) -> None:
    """Raise an error for conditions that contradict each other, or for an infinity at which no
    solution decays."""
    fit.check.refuse_contradictions()
    space, region = fit.data.space, fit.problem.enclosure.region
    if (
        region.infinities
        and not space.particular
        and not any(block.coefficients.any() for _, block in fit.field.terms())
        and fit.data.held.values.any()
    ):
        raise no_solutions(region, space.system)


def finished(fit: Fit, request: Request, stream: Stream | None, rng: np.random.Generator) -> Fitted:
    """The frozen fit, with its unresolved detail and any misfit of the law."""
    loose, stream = fit.relaxed, stream and replace(stream, wild=fit.problem.wild)
    detail = unresolved(loose or fit, fit.events, stream)
    fitted = replace(result(loose or fit, request, rng), detail=detail)
    if loose is not None:
        fitted = replace(fitted, misfit=distances(fit, loose))
    if loose is not None and request.exact:
        fitted = replace(result(fit, request, rng), misfit=fitted.misfit, relaxed=fitted)
    if stream and not fit.data.stream and fitted.count < stream.count:
        reason = ", as the sensors' drift leaves the rest nothing to add" * (not fitted.residuals)
        reason = ", as gains are learned in memory" if fit.problem.errors.has_levels else reason
        note = f"it uses a sample of {fitted.count} of the readings{reason}"
        fitted = replace(fitted, notes=(*fitted.notes, note))
    return fitted


def best_fit(
    problem: Problem, request: Request, rng: np.random.Generator, first: Fit | None = None
) -> Fit:
    """The best of the alternative fits, from a `first` fit of the problem, or from that of the best
    solver."""
    fit = first or by_best_solver(problem, request, rng)
    if isinstance(fit.field, LatticeField):  # It has found its own outliers and offsets.
        return fit
    solver = fit_record if fit.field.series else None

    def solved(problem: Problem, start: Fit | None = None) -> Fit:
        return solve(problem, request, rng, start, solver)

    def restarted(problem: Problem, start: Fit | None) -> Fit:
        return by_best_solver(problem, request, rng) if solver else solved(problem, start)

    inputs = SettledInputs(problem, fit, request, restarted, rng)
    fit = inputs.settle()
    for alternative in ALTERNATIVES:
        fit = alternative(fit, solved)
    _refuse_impossible(fit)
    if inputs.relaxed:
        return inputs.widened(fit.annotated(relaxed=inputs.relaxed))
    return inputs.widened(fit if fit.law_residuals else with_misfit(fit, rng))


def infer(problem: Problem, request: Request) -> Fitted:
    rng, stream = np.random.default_rng(request.seed), problem.stream
    with suppress(EPGPError):  # What is refused without the inexact terms may be right with them.
        if part := linear_part(problem, request):
            fit = best_fit(part, request, rng)
            if fitted := with_neglected(finished(fit, request, stream, rng), fit, request):
                return fitted
    if problem.is_collocated:  # Each step would have to read the stream again.
        problem = replace(problem, stream=None)
    fit = best_fit(problem, request, rng)
    # The path of an ODE has few unknowns, and can afford many rows. They add nothing to a misfit.
    if stream and isinstance(fit, SolvedFit) and not (fit.relaxed or fit.noise.error("drift")):
        sample = partial(sample_readings, share=min(PATH_ROWS / stream.count, 1.0))
        fit = solve(replace(problem, readings=stream.tally(sample)), request, rng, fit)
    fitted = finished(fit, request, stream, rng)
    is_coarse = fitted.detail and fitted.detail.columns
    if is_coarse and (finer := with_finer_detail(fit, problem, request)):
        return finished(finer, request, stream, rng)
    return fitted
