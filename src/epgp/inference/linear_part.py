"""Inexact terms that are negligible: the exact fit without them stands, if they hardly change the
residual at fresh points. So a fit does not jump when a tiny term is added to a linear equation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.diagnostics.exactness.check import PRECISE
from epgp.diagnostics.exactness.instability import growth
from epgp.diagnostics.exactness.measuring import root_mean_square
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.equations.inexact import InexactEquation
from epgp.inference.fitted import Fitted
from epgp.problem.enclosure import FieldReader, region_points
from epgp.problem.linearising import EvenField
from epgp.problem.planning import planned
from epgp.problem.problem import Problem
from epgp.problem.readings import scaled_system
from epgp.problem.request import Request
from epgp.search.fit import Fit
from epgp.settings import COLLOCATION_GOALS, USUAL_POINTS

# As a share of the other terms, what is worth an exact fit to measurements.
_FAINT = 3e-4
# The error that may be left, as a share of the standard error of the readings' mean.
_BESIDE_NOISE = 0.3
_NOTE = "the terms that are nonlinear or have variable coefficients are negligible, and left out"


def _share(
    kept: InexactEquation, left: InexactEquation, system: System, read: FieldReader, where: Array
) -> float:
    """The size of the terms that are `left` out, over that of the `kept` ones: Σ |∂kept/∂jet| times
    the jet's variation."""
    pde, values, count = system.pde, system.values, len(system.pde.unknowns)
    jets, others = (read(own.operator(pde.frequencies, count), where).T for own in (kept, left))
    spreads, size = read(sympy.ImmutableMatrix.eye(count), where).std(axis=0), 0.0
    for slope, own, (unknown, orders) in zip(kept.slopes, jets, kept.jets, strict=True):
        usual = spreads[unknown] / np.prod(system.frame.scale**orders)
        factor = root_mean_square(replace(kept, residual=slope)(where, values, jets))
        size += factor * (usual + any(orders) * root_mean_square(own))
    return root_mean_square(left(where, values, others)) / size if size else np.inf


def _shares(problem: Problem, system: System, read: FieldReader) -> Iterator[tuple[str, float]]:
    """The share of the inexact terms of each equation in each layer."""
    for part, own in problem.enclosure.parts(system):
        where = own.frame.positions(region_points(part.region, own, USUAL_POINTS))
        for kept, left in own.pde.neglected:
            yield left.text, float(np.nan_to_num(_share(kept, left, own, read, where), nan=np.inf))


def linear_part(problem: Problem, request: Request) -> Problem | None:
    """The problem without its inexact terms, if those are faint in a smooth field of the readings'
    size."""
    if not (problem.is_collocated and (pde := problem.pde.linear_part())):
        return None
    values, readings = problem.typical, problem.with_conditions(0, problem.typical).readings
    system = replace(
        scaled_system(problem.pde, values, problem.box, readings, problem.copies), pde=pde
    )
    even = EvenField(pde, values, system.frame.balance, 10 / system.frame.scale)
    most = _FAINT if problem.is_measured else PRECISE
    if any(share > most for _, share in _shares(problem, system, even)):
        return None
    part = planned(pde, problem.readings, problem.enclosure.region, problem.copies, request)
    return replace(part, stream=problem.stream)


def with_neglected(fitted: Fitted, fit: Fit, request: Request) -> Fitted | None:
    """The fit with the error of leaving the terms out, unless that is too large to neglect."""
    mean, residuals = fit.check.mean, dict[str, float]()
    for text, share in _shares(fit.problem, mean.system, mean.read):
        residuals[text] = max(residuals.get(text, 0.0), share)
    # The error adds up over the radians of the field, and grows where no reading holds it.
    error = max(residuals.values()) * (1 + mean.frequencies.max())
    if not fit.problem.is_measured:
        positions = mean.system.frame.positions(mean.inside)
        error *= growth(mean, fit.problem.enclosure.region, positions, None)
    allowed = _BESIDE_NOISE * min(fit.relative_noise(), default=0.0) / np.sqrt(fitted.count or 1)
    if not error < (request.tolerance or max(allowed, fit.check.residual, COLLOCATION_GOALS[0][1])):
        return None
    miss = Miss(mean.inside[:1], np.array([error * mean.amplitude]), 0 * mean.frequencies)
    return replace(
        fitted,
        residuals=tuple(residuals.items()),
        notes=(*fitted.notes, _NOTE),
        shortfall=Shortfall((miss,), mean.frequencies, ()) + fitted.shortfall,
    )
