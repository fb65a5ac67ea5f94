"""The solution that conditions alone determine."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.path import Path
from epgp.inference.ode.relaxation import relaxed
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.starts import Starts
from epgp.inference.ode.tangent import Freedom, resolved

_STEPS, _ROUGH, _FINER = 60, 1e-4, 8


def solution(problem: PathProblem, tolerance: float) -> Path:
    """Between the first and the last condition, by Newton's method from each start in turn. Where
    that fails, the start is first given a finer mesh and relaxed towards the equations."""
    none = np.zeros(0)
    starts = Starts(problem, none.astype(int))
    for start in starts.unmeasured():
        for is_helped in (False, True):
            with suppress(Unsolved):
                path = relaxed(problem, start.split(_FINER), none) if is_helped else start
                for own in (max(_ROUGH, tolerance), tolerance):
                    path = resolved(problem, path, np.asarray, own, _STEPS)
                break
        else:
            continue
        if Freedom.at(problem, path, np.asarray).axes[1].size:
            break
        return path
    raise Unsolved
