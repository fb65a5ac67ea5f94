"""The solution that conditions alone determine."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.path import Path
from epgp.inference.ode.relaxation import relaxed
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.starts import ROUGH, Starts
from epgp.inference.ode.tangent import Freedom, resolved
from epgp.settings import MOST_STEPS

# The parts into which a start's pieces are split.
_FINER = 8
# As shares of the box: first pieces for a solution that is far faster than the box is long.
_SHORTER = 1e-11, 1e-16


def _first_solved(problem: PathProblem, starts: Starts, tolerance: float) -> Path:
    """A solution, by Newton's method from each start in turn. Where that fails, the start is first
    given a finer mesh and relaxed towards the equations."""
    for start, is_helped in product(starts.unmeasured(), (False, True)):
        with suppress(Unsolved):
            path = relaxed(problem, start.split(_FINER), np.zeros(0)) if is_helped else start
            for own in (max(ROUGH, tolerance), tolerance):
                path = resolved(problem, path, np.asarray, own, MOST_STEPS)
            return path
    raise Unsolved


def solution(problem: PathProblem, tolerance: float) -> Path:
    """Between the first and the last condition, or on a short piece if they are at one time."""
    usual = Starts(problem, np.zeros(0, int))
    for starts in [usual, *(replace(usual, first_piece=own) for own in _SHORTER * usual.is_local)]:
        with suppress(Unsolved):
            path = _first_solved(problem, starts, tolerance)
            if not Freedom.at(problem, path, np.asarray).axes[1].size:
                return path
    raise Unsolved
