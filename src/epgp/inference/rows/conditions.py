"""Conditions as rows: they are read at more points until they hold at fresh ones."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from epgp.diagnostics.exactness.check import CONVERGED, PRECISE, ExactnessCheck
from epgp.diagnostics.exactness.solvability import refuse_unsolvable
from epgp.inference.passes import History, Pass
from epgp.inference.rows.refinement import Refinement
from epgp.model.lines import LineTerm
from epgp.problem.problem import Problem
from epgp.problem.readings import count_readings
from epgp.problem.request import Request
from epgp.problem.surroundings import Around, surroundings, with_poles
from epgp.progress import tick
from epgp.search.fit import Fit
from epgp.settings import CONDITION_ROWS, CURVE_ROWS, FEW_READINGS, FEW_STEPS, POLE_REFINEMENTS

# Beside enough measurements, conditions are first read at so many times fewer points.
_SPARSER = 3


class Conditions:
    """The conditions that are not built in. Without measurements, a small model is refined first.
    If that fails, or with measurements, each pass is a search on more points and finer poles."""

    def __init__(self, problem: Problem, request: Request, rng: np.random.Generator) -> None:
        self._problem, self._tolerance = problem, request.tolerance
        self._refinement = Refinement(problem, request, rng)
        self._checks: tuple[ExactnessCheck, ...] = ()  # of the searches
        self._searches, self._is_resampled = 0, False
        # The measurements then choose the prior, for which fewer points of the conditions do.
        self._are_given = count_readings(problem.measured) >= FEW_READINGS

    @cached_property
    def _around(self) -> Around | None:
        """The places where poles may lie, if smooth solutions cannot meet the conditions."""
        problem, enclosure = self._problem, self._problem.enclosure
        if not (enclosure.is_singular or (enclosure.region.infinities and enclosure.soft)):
            return None
        return surroundings(problem.with_conditions(0, problem.typical), problem.typical)

    @property
    def _resolutions(self) -> list[tuple[int, int]]:
        """For each search, the number of rows and the refinement of the poles."""
        # Poles, and solutions without a source, have the detail to slip between few points.
        pde = self._problem.pde
        is_curve = len(pde.variables) == 2 and not (self._around or pde.source_free)
        usual = [*zip(CONDITION_ROWS, POLE_REFINEMENTS, strict=True)]
        (count, refinement), *finer = [(CURVE_ROWS, 0)] * is_curve + usual
        return [(count // _SPARSER if self._are_given else count, refinement), *finer]

    def _sampled(self, problem: Problem, count: int, refinement: int) -> Problem:
        enclosure = self._problem.enclosure
        problem = replace(problem, enclosure=enclosure, layout=None)
        if around := self._around:
            corners = tuple(replace(corner, count=4 * refinement) for corner in around.corners)
            is_open = bool(enclosure.region.infinities)
            problem = with_poles(problem, around, refinement, corners, is_open)
        return problem.with_conditions(count, problem.typical)

    def _is_enough(self, fit: Fit) -> bool:
        """Whether to stop: the conditions hold to the tolerance, which is by default a tenth of the
        noise, or they need singular solutions that the system lacks."""
        tick("Checking the conditions")
        least_noise, worst = min(fit.relative_noise(), default=0.0), fit.check.worst
        is_hopeless = self._problem.enclosure.hollow and not self._around
        # What the readings leave open of an unknown source is far more than their noise.
        finest = CONVERGED / 10 if self._are_given and self._problem.pde.source_free else PRECISE
        goal = self._tolerance or np.clip(0.1 * least_noise, finest, CONVERGED)
        return bool(worst < goal or (is_hopeless and worst > 100 * CONVERGED))

    def _resampled(self, fit: Fit) -> Pass:
        """A pass with the same model, and the conditions at more points."""
        self._is_resampled, problem = True, self._problem
        rows = fit.problem.with_conditions(CONDITION_ROWS[0], problem.typical)
        data = replace(fit.data, problem=rows, groups=fit.noise.groups)
        return Pass(rows, data, fit.model, FEW_STEPS, start=fit, is_finer=True)

    def refined(self, history: History) -> Pass | None:
        if step := self._refinement.next_pass(history):
            return step
        if self._refinement.is_final or self._searches == len(self._resolutions):
            return None
        # Conditions can be sampled at will, so lines save nothing unless measurements ask for them.
        has_lines = self._problem.is_measured
        if self._searches:
            if not self._problem.enclosure.soft or self._is_enough(history.last):
                return None
            if self._are_given and not self._is_resampled:
                return self._resampled(history.last)
            self._checks += (history.last.check,)
            has_lines = bool(history.last.model.terms_of(LineTerm))
        problem = self._sampled(history.problem, *self._resolutions[self._searches])
        if self._searches and problem.size == history.problem.size:
            return None
        self._searches += 1
        refuse_unsolvable(problem)
        return Pass(problem, has_lines=has_lines, is_finer=True, coarser=self._checks)

    def finished(self, fit: Fit) -> Fit:
        return self._refinement.finished(fit)
