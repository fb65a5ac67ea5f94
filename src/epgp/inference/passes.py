"""What the loop and the rows tell each other: the next pass, and the fits so far."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from epgp.diagnostics.exactness.check import ExactnessCheck
from epgp.model.model import Model
from epgp.problem.problem import Problem
from epgp.search.fit import Fit
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned, Design
from epgp.solvers.optimiser import condition


@dataclass(frozen=True, eq=False)
class Pass:
    """One linear Gaussian fit of a `problem`, whose rows are sampled and linearised.

    The search chooses the terms, unless a `model` in the space of some `data` is given. Its
    hyperparameters then take up to `steps` Newton steps, or with None stay just as they are.
    """

    problem: Problem
    data: Data | None = None
    model: Model | None = None
    steps: int | None = None
    conditioned: Callable[[Model, Design], Conditioned] = condition  # if it takes no steps
    fit: Fit | None = None  # if the rows have solved the pass themselves
    has_lines: bool = True  # whether the search may try lines and learned poles
    start: Fit | None = None  # learned coefficients descend from its values, with no global search
    # Whether it only resolves the same problem more finely, and so must do better to be kept; and
    # the checks of the fits that it refines.
    is_finer: bool = False
    coarser: tuple[ExactnessCheck, ...] = ()


def _error(fit: Fit) -> float:
    return float(fit.check.worst + fit.relative_noise().max(initial=0))


class History:
    """The `last` fit of a loop, and the `best` since its measurements or equations changed."""

    last: Fit
    best: Fit
    step: Pass  # that of the last fit

    def __init__(self, problem: Problem) -> None:
        self.problem, self.count = problem, 0

    def add(self, step: Pass, fit: Fit) -> None:
        if not (self.count and step.is_finer) or _error(fit) <= _error(self.best):
            self.best = fit
        self.problem, self.last, self.step = fit.problem, fit, step
        self.count += 1


class Rows(Protocol):
    """One kind of row: measurements, conditions or inexact equations."""

    def refined(self, history: History) -> Pass | None:
        """The next pass, or None if these rows are met. Before any fit, the first pass."""

    def finished(self, fit: Fit) -> Fit:
        """The best fit, with what the passes have shown about its uncertainty."""
