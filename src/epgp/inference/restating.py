"""The problem of a finished fit, stated again from what the fit has kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from epgp.arrays import Array
from epgp.equations.parameters import Coefficients
from epgp.inference.fitted import Fitted
from epgp.pde import PDE
from epgp.problem.planning import planned
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, count_readings, places, sample_readings
from epgp.problem.stream import Stream
from epgp.region import build_region
from epgp.settings import HELD_ROWS


def with_values(
    old: PDE, readings: Sequence[Readings], changes: Coefficients, values: Array
) -> tuple[PDE, tuple[Readings, ...]]:
    """The system and the readings with some learned coefficients changed, or given. The places of
    sensors are those at these `values` of all."""
    pde = old.whole.with_parameters(changes)
    pde = pde if old is old.whole else pde.linear_part() or pde
    symbols = zip(old.learned, old.parameter_symbols, strict=True)
    given = {symbol: pde.parameters[name] for name, symbol in symbols if name not in pde.learned}
    blocks = []
    for block in (own.settled(values) for own in readings):
        formulas = ((axis, pde.formula(own.text)) for axis, own in block.place)
        moving = tuple((axis, own) for axis, own in formulas if own.expression.symbols)
        blocks.append(replace(block, operator=block.operator.subs(given), place=moving))
    return pde, tuple(blocks)


def restated(
    fitted: Fitted,
    pde: PDE,
    box: Array,
    kept: Sequence[Readings],
    stream: Stream,
    every: Sequence[Readings],
) -> Problem:
    """A fit's problem, stated again with the fit's conditions and options. `kept` are the readings
    of the `stream`, or a sample of them, and the region holds `every` reading at hand."""
    region = build_region(pde, fitted.conditions, box, places(every))
    held = sample_readings(kept, min(HELD_ROWS / max(count_readings(kept), 1), 1.0))
    problem = planned(pde, held, region, fitted.system.copies, fitted.request)
    return replace(problem, stream=stream if count_readings(held) < stream.count else None)
