"""The choice of a solver: the circulant one for a long record, a lattice, or the search.

This is decided before the loop, as a record needs every reading in memory, also to find outliers.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from epgp.diagnostics.outliers import suspects
from epgp.inference.coefficients.record_scan import fit_record
from epgp.inference.lattices.choice import on_lattice_or
from epgp.inference.loop import solve
from epgp.problem.placing import coordinates, movers
from epgp.problem.problem import Problem
from epgp.problem.readings import count_readings, observe, scaled_system, without
from epgp.problem.request import Request
from epgp.region import Boundary
from epgp.search.fit import Fit
from epgp.settings import LONG_RECORD, RECORD_WEIGHTS
from epgp.solutions.space import Space
from epgp.solutions.waves import timed_charts
from epgp.solvers.records.fit import RecordFit
from epgp.solvers.records.record import MOST_CELLS
from epgp.solvers.records.rows import RecordRows, is_flat_wall, is_instant, is_lasting, series_rows

# Series with fewer readings lose nothing without the solver, so the summary does not mention it.
_LONG_SERIES = 500
# A relative noise that may be no more than the solver's own error, and the weights that the search
# takes seconds to fit to such readings. Three times as many take minutes.
_PRECISE, _PRECISE_WEIGHTS = 1e-3, RECORD_WEIGHTS / 3


def _obstacle(problem: Problem) -> str | None:
    """Why the circulant solver cannot take the problem, or None if nothing here rules it out."""
    pde = problem.pde
    if pde.inexact:
        return "its equations are not linear with constant coefficients"
    if any(log.noise or len(log.gaps) for log in pde.inputs.values()):
        return "an input has gaps or noise"
    exact = (np.broadcast_to(own.deviations == 0, own.values.shape) for own in problem.measured)
    if 2 * sum(map(np.count_nonzero, exact)) > count_readings(problem.measured):
        return "its readings are exact"
    if problem.measurement_count > MOST_CELLS / 2:
        return "it has too many readings"
    if pde.layering and len(pde.space) > 1:
        return "it has layers in more than one variable of space"
    if unseen := [name for name in pde.learned if name not in _in_series(problem)]:
        return f"its series alone do not tell {unseen[0]}"
    placed = {place for _, own in coordinates(problem.readings) for place in movers(own)}
    known = np.delete(problem.with_known_places().positions, pde.time or 0, axis=1)
    if 0 < len(placed) < len(pde.learned) and len(np.unique(known, axis=0)) < 2:
        return "it has no two known places to give the coefficients their length"
    return None


def _in_series(problem: Problem) -> set[str]:
    """The coefficients that the series depend on. The border's rows have no say in them."""
    pdes = problem.pde, *problem.pde.layers.values()
    walls = filter(is_lasting, problem.enclosure.region.boundaries)
    constraints = [own for boundary in walls for own in boundary.constraints]
    blocks = [block for block in problem.readings if len(block.rows) >= LONG_RECORD]
    operators = [own.matrix for own in pdes] + [own.operator for own in constraints]
    operators += [block.operator for block in blocks]
    formulas = [own.value for own in constraints] + [own for _, own in coordinates(blocks)]
    formulas += [own for pde in pdes for own in pde.sources]
    formulas += [f for pde in pdes for own in pde.point_sources for f in (own.strength, *own.place)]
    names = {problem.pde.learned[place] for own in formulas for place in movers(own) if place >= 0}
    return names | {str(symbol) for operator in operators for symbol in operator.free_symbols}


def _without_conditions(problem: Problem, boundaries: list[Boundary]) -> Problem:
    """The problem without some boundaries. Its field is less well known, but the intervals hold."""
    if not boundaries:
        return problem
    region = problem.enclosure.region
    region = replace(region, boundaries=tuple(b for b in region.boundaries if b not in boundaries))
    return replace(problem, enclosure=replace(problem.enclosure, region=region))


def _is_taken(boundary: Boundary, problem: Problem, axis: int) -> bool:
    """Whether a record can take a condition: a linear one at one instant, or on a lasting wall that
    is a point or flat."""
    is_wall = is_lasting(boundary) and (len(problem.pde.space) == 1 or is_flat_wall(boundary))
    return boundary.has_constant_coefficients and (is_wall or is_instant(boundary, axis))


def _as_record(problem: Problem) -> tuple[Problem | None, str | None]:
    """The problem with every reading, if it is a long record that the solver takes; or else why it
    does not."""
    if (axis := problem.pde.time) is None or not problem.is_measured:
        return None, None
    # Where the walls drive all of the field but what is left of its start, nothing is stationary.
    if (driver := problem.enclosure.driver) and driver.is_unique:
        return None, None
    given = problem.typical, problem.box, problem.readings, problem.copies
    system = scaled_system(problem.pde, *given)
    # Exact readings have no channels, so for this test all are taken as noisy.
    blocks = [block.settled(problem.typical) for block in problem.measured]
    held = observe(system, [replace(own, deviations=np.full((1, 1), np.nan)) for own in blocks])
    rows = series_rows(held, axis, problem.stream is not None)
    if 2 * len(rows) < held.size or held.channels is None:
        return None, None
    if not problem.pde.inexact and not timed_charts(Space(system), axis):
        return None, None
    length = problem.measurement_count * problem.copies / len(np.unique(held.channels.key[rows]))
    if length < LONG_RECORD:
        return None, None
    is_long, soft = length >= _LONG_SERIES, problem.enclosure.soft
    problem = _without_conditions(
        problem, [own for own in soft if not _is_taken(own, problem, axis)]
    )
    if reason := _obstacle(problem):
        return None, reason if is_long else None
    every = problem.stream.tally(tuple) if problem.stream else problem.readings
    # Outliers would raise the floor that the frequencies stand out of.
    tame = replace(problem, readings=without(every, suspects(system, every)), stream=None)
    if (found := RecordRows.of(tame, problem.typical)) is None:
        return None, "most of the domain's time was not read" if is_long else None
    if len(found.record.occupied) < LONG_RECORD and not found.has_dispersive_walls:
        return None, None
    if unmet := found.unmet_walls():
        found = RecordRows.of(tame := _without_conditions(tame, unmet), problem.typical) or found
    if reason := _obstacle(tame) or found.obstacle():
        return None, reason if is_long else None
    return replace(tame, readings=every), None


def _remarked(fit: Fit, remark: str) -> Fit:
    return fit.annotated(remarks=(*fit.remarks, remark))


def _stands_alone(record: Fit, is_whole: bool) -> bool:
    """Whether the fit of a record is kept without trying the search. It `is_whole` if it has left
    out no condition and no pole.

    The search would need a line for each frequency of a broad band, and too many for a record that
    determines many weights or whose walls disperse its waves. But only the search has isolated
    modes, and reaches all the digits of precise readings, in which even a smooth series seems a
    broad band.
    """
    assert isinstance(best := record.fits[0], RecordFit)
    prior, space = best.field.prior, record.data.space
    if prior.determined >= RECORD_WEIGHTS or best.trial.rows.has_dispersive_walls:
        return is_whole or prior.record.is_broadband
    has_modes = any(not own.dimension for own in space.system.pde.components)
    is_precise = record.relative_noise().min(initial=1) < _PRECISE
    may_gain = has_modes or (is_precise and prior.determined < _PRECISE_WEIGHTS)
    return prior.record.is_broadband and not may_gain


def by_best_solver(problem: Problem, request: Request, rng: np.random.Generator) -> Fit:
    """The fit as a long record, on a lattice or by the search. If two may serve, the evidence
    decides."""
    whole, reason = (None, None) if request.method == "s-epgp" else _as_record(problem)
    if whole is None:
        fit = on_lattice_or(partial(solve, problem, request, rng), problem, request)
        return _remarked(fit, f"it is not fitted as a long record, as {reason}") if reason else fit
    record, taken = solve(whole, request, rng, solver=fit_record), whole.enclosure.region.boundaries
    left = dict.fromkeys(b.text for b in problem.enclosure.region.boundaries if b not in taken)
    for text in left:
        record = _remarked(record, f"`{text}` is left out, as a long record cannot take it")
    if problem.enclosure.hollow:
        record = _remarked(record, "it has no poles, so what holes or corners add counts as misfit")
    if _stands_alone(record, is_whole=not (left or problem.enclosure.hollow)):
        return record
    return max(record, solve(problem, request, rng, record), key=Fit.evidence_per_reading)
