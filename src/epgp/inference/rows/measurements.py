"""A fit without its wild values.

A fit without the suspects judges every reading by how well the others predict it. It cannot foresee
what only the suspects show, so those that may be one real event are tried back in together.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from epgp.arrays import Array
from epgp.diagnostics.events import UNUSUAL
from epgp.diagnostics.outliers import OutlierTest, suspects
from epgp.search.fit import Fit
from epgp.problem.problem import Problem
from epgp.problem.readings import (
    Readings,
    count_readings,
    scaled_system,
    selected,
    without,
)
from epgp.solvers.streaming import Stream

SomeFound = TypeVar("SomeFound", bound=Fit)
Wild = tuple[Readings, ...]

_MOST_FITS = 3
# How often wild values alone give a table a group that stays even if the fit cannot resolve it.
_CLEAR = 0.01
# A fit that explains a group has less than this many times the errors of the fit without it.
_NOISIER = 2.0


@dataclass(frozen=True, eq=False)
class Screened(Generic[SomeFound]):
    """A fit without the `wild` readings. The `events` looked wild at first, and may be real."""

    found: SomeFound
    wild: Wild = ()
    events: Wild = ()

    @cached_property
    def judge(self) -> OutlierTest:
        space, found = self.found.data.space, self.found
        return OutlierTest(space.system, space.particular, found.field, found.noise)

    @property
    def errors(self) -> float:
        """The geometric mean of the readings' errors."""
        held = self.found.data.held
        return float(np.exp(np.mean(np.log(held.errors(self.found.noise).diagonal)) / 2))


def _with_events(
    screened: Screened[SomeFound], fit_without: Callable[[Wild], SomeFound], count: int
) -> Screened[SomeFound]:
    """With the suspects that a wave links. Those that might be chance stay out if no solution fits
    them, but they remain events for the doubt, unless they are absurdly large."""
    judge, wild, data = screened.judge, screened.wild, screened.found.data
    chances, copies = judge.events(data.space, data.held, wild, count), judge.system.copies
    if not (events := selected(wild, chances < UNUSUAL, copies)):
        return screened
    clear = selected(wild, chances < _CLEAR, copies)
    trial = Screened(fit_without(rest := without(wild, events)), rest, events)
    if not without(events, clear) or trial.errors < _NOISIER * screened.errors:
        return trial
    if clear:
        screened = Screened(fit_without(rest := without(wild, clear)), rest)
    doubted = (chances < _CLEAR) | ((chances < UNUSUAL) & ~judge.are_gross(wild))
    return replace(screened, events=selected(wild, doubted, copies))


def _with_transients(
    screened: Screened[SomeFound], fit_without: Callable[[Wild], SomeFound], count: int
) -> Screened[SomeFound]:
    """With the suspects at an edge, if they are likelier as a part of the field than as wild."""
    judge, wild = screened.judge, screened.wild
    if group := selected(
        wild, judge.transients(screened.found.data.held, wild), judge.system.copies
    ):
        found = fit_without(rest := without(wild, group))
        price = judge.price(group, count_readings(wild) / count)
        if found.log_evidence > screened.found.log_evidence - price:
            return Screened(found, rest, screened.events + group)
    return screened


def robustly(
    fit: Callable[[Problem, Stream | None], SomeFound],
    problem: Problem,
    typical: Array,
    stream: Stream | None,
) -> Screened[SomeFound]:
    """A fit without the wild readings. The coefficients have `typical` values."""

    def fit_without(wild: Wild, stream: Stream | None = stream) -> SomeFound:
        rest = replace(problem, readings=without(problem.readings, wild))
        return fit(rest, stream and replace(stream, wild=wild))

    if "wild" not in problem.errors.kinds or not problem.readings:
        return Screened(fit(problem, stream))
    system = scaled_system(problem.pde, typical, problem.box, problem.readings, problem.copies)
    wild = suspects(system, problem.readings)
    for remaining in reversed(range(_MOST_FITS)):
        screened = Screened(found := fit_without(wild, None if wild else stream), wild)
        if not remaining:
            break
        verdict = screened.judge.wild(found.data.problem.readings, wild, found.residuals)
        if not without(verdict, wild) and not without(wild, verdict):
            break
        wild = verdict
    if stream and wild:
        wild = stream.tally(screened.judge.spikes)
        screened = Screened(fit_without(wild), wild)
    count = stream.count if stream else count_readings(problem.readings)
    for tried_back in (_with_events, _with_transients):
        screened = tried_back(screened, fit_without, count) if screened.wild else screened
    return screened
