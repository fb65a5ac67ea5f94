"""The problem of a finished fit, stated again from what the fit has kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from epgp.arrays import Array
from epgp.inference.fitted import Fitted
from epgp.pde import PDE
from epgp.problem.planning import planned
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, count_readings, places, sample_readings
from epgp.problem.stream import Stream
from epgp.region import build_region
from epgp.settings import HELD_ROWS


def restated(
    fitted: Fitted,
    pde: PDE,
    box: Array,
    kept: Sequence[Readings],
    stream: Stream,
    every: Sequence[Readings],
) -> Problem:
    """With the fit's conditions and options. `kept` are the readings of the `stream`, or a sample
    of them, and the region holds `every` reading at hand."""
    region = build_region(pde, fitted.conditions, box, places(every))
    held = sample_readings(kept, min(HELD_ROWS / max(count_readings(kept), 1), 1.0))
    problem = planned(pde, held, region, fitted.system.copies, fitted.request)
    return replace(problem, stream=stream if count_readings(held) < stream.count else None)
