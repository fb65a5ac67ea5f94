"""Measurements as rows: the fit is repeated until it and the list of outliers agree."""

from __future__ import annotations

from dataclasses import replace

from epgp.diagnostics.outliers import suspects
from epgp.inference.passes import History, Pass
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, scaled_system, without
from epgp.search.fit import Fit

# Each new list of outliers costs a fit, so there are at most so many.
_MOST_VERDICTS = 2


class Measurements:
    """The first fit leaves out the suspects, which are found from the values alone. Each fit then
    judges every reading by its leave-one-out residual. A stream is read last, and only once."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._verdicts = problem, 0
        is_wanted = "wild" in problem.errors.kinds and problem.is_measured
        self._is_screening = is_wanted and problem.unscreened is None

    def _leaving_out(self, problem: Problem, wild: tuple[Readings, ...]) -> Problem:
        return replace(problem, stream=None if wild else self._problem.stream).leaving_out(wild)

    def without_suspects(self) -> Problem:
        problem = self._problem
        if not self._is_screening:
            return problem
        given = problem.typical, problem.box, problem.readings, problem.copies
        return self._leaving_out(
            problem, suspects(scaled_system(problem.pde, *given), problem.readings)
        )

    def refined(self, history: History) -> Pass | None:
        if not history.count:
            return Pass(history.problem)
        if not self._is_screening:
            return None
        fit, problem, stream = history.best, history.best.problem, self._problem.stream
        if self._verdicts < _MOST_VERDICTS:
            self._verdicts += 1
            wild = fit.outlier_test.wild(problem.readings, problem.wild, fit.residuals)
            if without(wild, problem.wild) or without(problem.wild, wild):
                return Pass(self._leaving_out(problem, wild))
        self._is_screening = False
        if not (stream and problem.wild):
            return None
        wild = stream.tally(fit.outlier_test.spikes)
        return Pass(replace(problem, stream=stream).leaving_out(wild))

    def finished(self, fit: Fit) -> Fit:
        return fit
