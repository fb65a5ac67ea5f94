"""A whole fit: plan the walls, choose a prior, learn coefficients, refine the conditions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.diagnostics.closing.check import CONVERGED, PRECISE, ClosingCheck
from epgp.diagnostics.closing.solvability import refuse_unsolvable
from epgp.errors import DataError, EPGPError
from epgp.inference.coefficients.learning import learn_coefficients
from epgp.problem.ranges import search_ranges
from epgp.inference.collocation.outcome import collocated
from epgp.inference.fitted import Fitted, Request
from epgp.inference.rows.growth import grown
from epgp.inference.misfit import distances, with_misfit
from epgp.search.fit import Fit, Fit
from epgp.inference.records.fitting import fit_record, long_record
from epgp.inference.rows.measurements import Screened, robustly
from epgp.diagnostics.validation import doubts_shared_errors, predicts_better
from epgp.model.lines import LineTerm
from epgp.pde import PDE
from epgp.problem.enclosure import Enclosure
from epgp.problem.far_field import no_solutions
from epgp.problem.layers import LayeredEnclosure
from epgp.problem.problem import Errors, Problem
from epgp.problem.readings import Readings, scaled_system
from epgp.problem.surroundings import surroundings, with_poles
from epgp.progress import tick
from epgp.region import Region
from epgp.search.search import search
from epgp.settings import (
    CONDITION_ROWS,
    CURVE_ROWS,
    MISFIT_PRICE,
    POLE_REFINEMENTS,
    RECORD_WEIGHTS,
)
from epgp.solutions.poles.families import families
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.solvers.streaming import Stream
from epgp.uncertainty.unresolved.finding import unresolved


def _is_complex(pde: PDE, region: Region) -> bool:
    relations = [relation for infinity in region.infinities for relation in infinity.relations]
    constraints = [own for boundary in region.boundaries for own in boundary.constraints]
    formulas = (
        *pde.sources,
        *(p.strength for p in pde.point_sources),
        *(c.value for c in constraints),
    )
    values = (*(formula.expression for formula in formulas), *(r.value for r in relations))
    operators = (
        pde.matrix,
        *(own.operator for own in constraints),
        *(r.operator for r in relations),
    )
    values += tuple(source.expression for own in pde.layers.values() for source in own.sources)
    operators += tuple(own.matrix for own in pde.layers.values())
    values += tuple(equation.residual for equation in pde.inexact)
    return any(own.is_complex for own in values) or any(own.has(sympy.I) for own in operators)


def _radiates(system: System) -> bool:
    """Whether a steady field has waves, which need a phase to have a direction."""
    return any(family.time is None and family.radiates for family in families(system))


def planned(
    pde: PDE, readings: Sequence[Readings], region: Region, copies: int
) -> tuple[Problem, Array]:
    """A problem whose walls are planned, and typical values of its unknown coefficients."""
    is_complex = _is_complex(pde, region) or any(block.operator.has(sympy.I) for block in readings)
    copies = 2 if is_complex else copies
    problem, values = (
        Problem(pde, tuple(readings), Enclosure(region), copies),
        np.ones(len(pde.learned)),
    )
    if not region.texts and not pde.point_sources and not pde.layering:
        return problem, values
    if pde.learned and not pde.inexact:
        if not readings:
            raise DataError(
                f"There are no data to learn {', '.join(pde.learned)} from: coefficients and "
                "eigenvalues are not learned from conditions alone. Give readings, with noise=0 if "
                "they are exact."
            )
        ranges = search_ranges(problem)
        values = ranges.clipped(1.1 * ranges.typical - 0.1 * ranges.origin)
    frame = scaled_system(pde, values, region.box, readings, copies).frame
    # Where time has no range, it runs forward from the one instant that is known.
    forward = (np.arange(len(pde.variables)) == pde.time) * frame.scale
    filled = frame.centre + forward + np.outer([-1, 1], frame.scale)
    if region.boundaries or region.periods:
        region = replace(region, box=np.where(region.box[1] > region.box[0], region.box, filled))
    system = scaled_system(pde, values, region.box, readings, copies)
    if region.infinities and _radiates(system):
        problem, system = replace(problem, copies=2), replace(system, copies=2)
    if pde.layering:
        return replace(problem, enclosure=LayeredEnclosure.of(region, system)), values
    return replace(problem, enclosure=Enclosure(region).planned(system)), values


def _outcome(
    problem: Problem, request: Request, stream: Stream | None, rng: np.random.Generator
) -> Fit:
    def best_fits(data: Data) -> list[Conditioned]:
        return search(data, request.method, request.lines, rng)

    if problem.pde.learned:
        return learn_coefficients(problem, stream, best_fits, rng)
    data = Data(problem, problem.space(np.zeros(0)), stream)
    fits = best_fits(data)
    return Fit(data=data.read_by(fits[0]), fits=fits)


def _converged(
    typical: Array,
    request: Request,
    rng: np.random.Generator,
    problem: Problem,
    stream: Stream | None,
) -> Fit:
    """Fit, and refine the conditions that act as data until they hold at fresh points."""
    outcomes = list[Fit]()
    is_plain = not problem.readings and not problem.pde.learned and request.method == "auto"
    if is_plain and problem.enclosure.soft:
        first = problem.with_conditions(0, typical)
        if not first.space(typical).is_finite:
            quick, is_final = grown(first, request.tolerance, rng)
            if quick and is_final:
                return quick
            outcomes += [quick] if quick else []
    # Conditions can be sampled at will, so lines save nothing unless measurements ask for them.
    has_lines = bool(problem.readings) and not problem.pde.layering
    is_bare = problem.enclosure.hollow or (
        problem.enclosure.region.infinities and problem.enclosure.soft
    )
    around = surroundings(problem.with_conditions(0, typical), typical) if is_bare else None
    rounds = list(zip(CONDITION_ROWS, POLE_REFINEMENTS, strict=True))
    if len(problem.pde.variables) == 2 and not around:
        rounds.insert(0, (CURVE_ROWS, 0))
    coarser: tuple[ClosingCheck, ...] = ()
    for count, refinement in rounds:
        refined = problem
        if around:
            corners = tuple(replace(corner, count=4 * refinement) for corner in around.corners)
            refined = with_poles(
                problem, around, refinement, corners, bool(problem.enclosure.region.infinities)
            )
        refined = refined.with_conditions(count, typical)
        if outcomes and refined.size == outcomes[-1].data.problem.size and count > rounds[0][0]:
            break
        refuse_unsolvable(refined)
        method = "epgp" if request.method == "auto" and not has_lines else request.method
        outcome = _outcome(refined, replace(request, method=method), stream, rng)
        outcomes.append(outcome := replace(outcome, coarser=coarser))
        coarser = (*coarser, outcome.check)
        tick("Checking the conditions")
        # Conditions need not hold far better than the data are known.
        least_noise = min(outcome.relative_noise(), default=0.0)
        goal = request.tolerance or np.clip(0.1 * least_noise, PRECISE, CONVERGED)
        if outcome.check.worst < goal:
            break
        if problem.enclosure.hollow and not around and outcome.check.worst > 100 * CONVERGED:
            break  # No number of points makes up for singular solutions.
        has_lines = bool(outcome.fits[0].model.terms_of(LineTerm))
    return min(outcomes, key=lambda o: o.check.worst + o.relative_noise().max(initial=0))


def _validated(
    typical: Array,
    request: Request,
    rng: np.random.Generator,
    problem: Problem,
    stream: Stream | None,
) -> Fit:
    """Without offsets and drift, if sensors that are held out are then predicted better."""
    outcome = _converged(typical, request, rng, problem, stream)
    if doubts_shared_errors(outcome):
        plain = _converged(typical, request, rng, replace(problem, errors=Errors()), stream)
        if predicts_better(plain, outcome):
            remark = "offsets and drift are left out, as they predict held-out sensors worse"
            return replace(plain, remarks=(remark,))
    return outcome


def _refuse_empty_space(best: Fit) -> None:
    space, region = best.data.space, best.data.problem.enclosure.region
    if (
        region.infinities
        and not space.particular
        and not any(b.coefficients.any() for _, b in best.field.terms())
        and best.data.held.values.any()
    ):
        raise no_solutions(region, space.system)


def _has_direction(problem: Problem, system: System) -> bool:
    """Whether a measured field of real equations has waves that are known to run outwards."""
    region = problem.enclosure.region
    is_open = region.infinities or not region.boundaries
    is_measured = problem.readings and system.copies == 2 and not problem.pde.is_complex
    return bool(
        is_open and is_measured and (problem.pde.point_sources or region.boundaries)
    ) and _radiates(system)


def solve(
    problem: Problem, typical: Array, request: Request, stream: Stream | None = None
) -> Fitted:
    """Where the problem holds only a sample, the `stream` has every measurement."""
    usual = _solved(problem, typical, request, stream)
    if not _has_direction(problem, usual.system):
        return usual
    # Half the world writes outgoing waves with the other sign, and only data can show that.
    other = _solved(replace(problem, radiation=-1), typical, request, stream)
    return other if other.log_evidence > usual.log_evidence + MISFIT_PRICE else usual


def _finished(
    screened: Screened[Any],
    loose: Fit | None,
    request: Request,
    stream: Stream | None,
    rng: np.random.Generator,
) -> Fitted:
    """`loose` is the fit with a random source, if the data ask for one."""
    best, wild = screened.found, screened.wild
    stream = stream and replace(stream, wild=wild)
    detail = unresolved(loose or best, screened.events, stream)
    fitted = replace((loose or best).fitted(request, rng), wild=wild, detail=detail)
    if loose is not None:
        fitted = replace(fitted, misfit=distances(best, loose))
    if loose is not None and request.exact:
        fitted = replace(best.fitted(request, rng), wild=wild, misfit=fitted.misfit, relaxed=fitted)
    if stream and not best.data.stream and fitted.count < stream.count:
        reason = ", as the sensors' drift leaves the rest nothing to add" * (not fitted.residuals)
        note = f"it uses a sample of {fitted.count} of the readings{reason}"
        fitted = replace(fitted, notes=(*fitted.notes, note))
    return fitted


def _refuse_options(problem: Problem, request: Request) -> None:
    """Those that rest on the exact solutions of the whole system."""
    pde = problem.pde
    if request.method == "s-epgp" and (pde.inexact or pde.layering):
        raise EPGPError(
            'Lines need linear equations with constant coefficients. Leave out method="s-epgp".',
            "method",
        )
    if pde.inexact and problem.enclosure.region.infinities:
        raise EPGPError(
            f"A condition at infinity cannot go with `{pde.inexact[0].text}`, which is met only "
            "inside the domain. State the condition on the faces of a large domain."
        )


def _solved(problem: Problem, typical: Array, request: Request, stream: Stream | None) -> Fitted:
    rng, problem = np.random.default_rng(request.seed), replace(problem, errors=request.errors)
    _refuse_options(problem, request)
    if problem.pde.inexact:
        met = robustly(partial(collocated, request, rng), problem, typical, None)
        return _finished(met, met.found.loose, request, stream, rng)
    options, weights = list[Screened[Any]](), 0.0
    is_plain = request.method != "s-epgp" and not problem.pde.layering
    if is_plain and (whole := long_record(problem, typical, stream)):
        record = robustly(lambda rest, _: fit_record(rest, rng), whole, typical, None)
        options, weights = [record], record.found.field.determined
    if weights < RECORD_WEIGHTS:
        options.append(
            robustly(partial(_validated, typical, request, rng), problem, typical, stream)
        )
    screened = max(options, key=lambda own: own.found.log_evidence / own.found.data.size)
    best, loose = screened.found, None
    best.check.refuse_contradictions()
    _refuse_empty_space(best)
    if isinstance(best, Fit):
        best, loose = with_misfit(best, rng)
    return _finished(replace(screened, found=best), loose, request, stream, rng)
