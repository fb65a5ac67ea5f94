"""Planning a fit: which walls are built in, and which pairs of features are refused."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.compute.features import Probe, features
from epgp.equations.inputs import Input
from epgp.errors import EPGPError
from epgp.pde import PDE
from epgp.problem.driving import Driver, find_driver
from epgp.problem.enclosure import Enclosure
from epgp.problem.layers import LayeredEnclosure
from epgp.problem.placing import place_ranges
from epgp.problem.problem import Problem
from epgp.problem.ranges import search_ranges
from epgp.problem.readings import Readings, places, scaled_system
from epgp.problem.refusals import refuse_combinations
from epgp.problem.request import ErrorKinds, Request
from epgp.region import Region, build_region
from epgp.solutions.poles.families import families

# A constant solution counts as known if it leaves less than this share of the conditions' values.
_LEVEL_SHARE = 0.3


def is_complex_problem(pde: PDE, region: Region) -> bool:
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
    values += tuple(
        equation.residual for own in (pde, *pde.layers.values()) for equation in own.inexact
    )
    return any(own.is_complex for own in values) or any(own.has(sympy.I) for own in operators)


def radiates(system: System) -> bool:
    """Whether a steady field has waves, which need a phase to have a direction."""
    return any(family.time is None and family.radiates for family in families(system))


def _features(pde: PDE, region: Region, has_data: bool, request: Request | None) -> set[str]:
    """The problem's features that appear in the table of refusals. Without a `request`, the prior
    is given."""
    present = {
        "coefficients": pde.learned,
        "exact equations": not pde.inexact,
        "given prior": request is None,
        "inexact equations": pde.inexact,
        "infinity": region.infinities,
        "layers": pde.layering,
        "lines": request and request.method == "s-epgp",
        "nonlinear conditions": region.is_nonlinear,
        "no data": not has_data,
    }
    return {name for name, is_present in present.items() if is_present}


def _level(problem: Problem) -> Array | None:
    """The constant solution that meets the conditions best, if it is most of their values.

    With that known, a wall at 20 degrees is the same problem as a wall at 0.
    """
    if not (problem.is_measured and problem.enclosure.soft) or problem.pde.inexact:
        return None
    conditions = problem.with_conditions(0, problem.typical).conditions
    fixed = replace(problem, readings=tuple(own for own in conditions if own.formula is None))
    if not any(block.values.any() for block in fixed.readings):
        return None
    space = fixed.space(problem.typical)
    if space.is_finite or not (constants := space.polynomial_solutions(0)).size:
        return None
    data, system = fixed.observations(space), space.system
    matrix, values = (
        features([constants], data.probes) / data.scales[:, None],
        data.values / data.scales,
    )
    weights = np.linalg.lstsq(matrix, values)[0]
    if not np.linalg.norm(values - matrix @ weights) < _LEVEL_SHARE * np.linalg.norm(values):
        return None
    anywhere = Probe(np.zeros((1, system.dimension)), system.identity)
    scaled = features([constants], [anywhere]) @ weights
    return np.asarray(scaled * np.tile(system.frame.balance, system.copies))


def _closed_at_centre(region: Region, driver: Driver, system: System) -> Region:
    """The region with "at infinity" kept only at the ends past which the response is defined. The
    other end of a radial coordinate is its centre."""
    points = {end: 2.0 * end[1] * np.eye(2)[[end[0]]] for end in region.open_ends}
    response = driver.solution(system).basis if points else ()
    ends = [end for end, point in points.items() if all(own.covers(point) for own in response)]
    if len(ends) == len(points):
        return region
    infinities = (replace(own, end=end) for own in region.infinities for end in ends)
    return replace(region, infinities=tuple(infinities))


def planned(
    pde: PDE, readings: Sequence[Readings], region: Region, copies: int, request: Request | None
) -> Problem:
    """The problem with as many walls built in as can be, unless its features cannot combine.

    Variable coefficients on a line are planned like constant ones, if a response then solves them.
    """
    features = _features(pde, region, bool(readings), request)
    may_respond = pde.is_linear_on_line and region.texts and (readings or not pde.learned)
    if pde.inexact and may_respond and request and request.method == "auto":
        with suppress(EPGPError):
            refuse_combinations(pde, features - {"inexact equations"})
            found = _planned(pde, readings, region, copies, request, True)
            if (driver := found.enclosure.driver) and (readings or driver.evolution.start):
                return found
    refuse_combinations(pde, features)
    return _planned(pde, readings, region, copies, request, not pde.inexact)


def _planned(
    pde: PDE,
    readings: Sequence[Readings],
    region: Region,
    copies: int,
    request: Request | None,
    may_respond: bool,
) -> Problem:
    is_complex = is_complex_problem(pde, region) or any(
        block.operator.has(sympy.I) for block in readings
    )
    copies, values = 2 if is_complex else copies, np.ones(len(pde.learned))
    errors = request.errors if request else ErrorKinds()
    middle = region.box.mean(axis=0)
    readings = [
        replace(b, positions=np.where(np.isnan(b.positions), middle, b.positions)) if b.place else b
        for b in readings
    ]
    problem = Problem(pde, tuple(readings), Enclosure(region), copies, errors, typical=values)
    if is_placed := any(block.place for block in readings):
        for place, ends in place_ranges(pde, region.box, readings).items():
            values[place] = np.mean(ends)
    if not (region.texts or pde.point_sources or pde.layering or is_placed):
        return problem
    others = np.zeros((0, len(values)))
    if pde.learned and may_respond:
        ranges = search_ranges(problem)
        values = ranges.clipped(1.1 * ranges.typical - 0.1 * ranges.origin)
        others = ranges.balanced(3, np.isfinite(values))
    frame = scaled_system(pde, values, region.box, readings, copies).frame
    # Where time has no range, it runs forward from the one instant that is known.
    forward = (np.arange(len(pde.variables)) == pde.time) * frame.scale
    filled = frame.centre + forward + np.outer([-1, 1], frame.scale)
    if region.boundaries or region.periods:
        region = replace(region, box=np.where(region.box[1] > region.box[0], region.box, filled))
    system = scaled_system(pde, values, region.box, readings, copies)
    if region.infinities and radiates(system):
        system = replace(system, copies=2)
    systems = (replace(system, values=own) for own in (values, *others) if may_respond)
    driver = find_driver(
        region,
        systems,
        bool(request and request.method == "auto"),
        request.tolerance if request else None,
    )
    region = replace(region, is_sudden=bool(driver), grading=driver.grading if driver else None)
    if driver and pde.inexact:
        region = _closed_at_centre(region, driver, system)
    if driver and driver.determines:
        enclosure = Enclosure(region, driver=driver)
    elif pde.layering:
        enclosure = LayeredEnclosure.of(region, system, driver)
    else:
        enclosure = Enclosure(region, driver=driver).planned(system)
    problem = replace(problem, enclosure=enclosure, copies=system.copies, typical=values)
    return replace(problem, level=_level(problem) if request and not driver else None)


def with_inputs(problem: Problem, inputs: Mapping[str, Input], request: Request) -> Problem:
    """The same measurements and conditions, under other inputs."""
    pde, measured = problem.pde.with_inputs(inputs), problem.measured
    region = build_region(pde, problem.enclosure.region.texts, problem.box, places(measured))
    return replace(planned(pde, measured, region, problem.copies, request), stream=problem.stream)
