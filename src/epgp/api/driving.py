"""What the inputs mean for a fit's domain: how far they extend it, and that they must cover it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.equations.conditions import split_conditions
from epgp.equations.inputs import STYLES
from epgp.equations.statements import Condition, Inequality, Period
from epgp.errors import DataError, EquationError
from epgp.labels import Labels
from epgp.pde import PDE
from epgp.region.surfaces import Surface
from epgp.tables.dates import describe_position


def logged_box(pde: PDE, conditions: Sequence[str], is_measured: bool) -> Array:
    """(2, d): the range of times that every input's log covers, and NaN for the other variables.

    The range starts at any initial condition. It is NaN too if conditions at two times bound the
    domain already. A measured ODE without such a condition gets only the end of the range: it is
    not followed back from its first reading, since a stable one has no bounded past.
    """
    box, axis = np.full((2, len(pde.variables)), np.nan), pde.input_axis
    if not pde.inputs:
        return box
    low = max(own.times[0] for own in pde.inputs.values())
    high = min(own.times[-1] for own in pde.inputs.values())
    held = set[float]()
    for own in pde.read_conditions(split_conditions(conditions)):
        if isinstance(own, Period) and own.axis == axis:
            held |= {own.low, own.high}
        if not isinstance(own, Condition | Inequality):
            continue
        if (surface := Surface(own.level)).plane and surface.crossing and axis in surface.axes:
            time, is_upper = surface.crossing[1], surface.plane[0][axis] > 0
            if isinstance(own, Condition):
                held.add(time)
            else:
                low, high = (low, min(high, time)) if is_upper else (max(low, time), high)
    if held:
        low = max(low, *held) if max(held) < high else low
        high = max(held) if max(held) >= high else high
    elif is_measured and len(pde.variables) == 1:
        low = high
    box[:, axis] = (low, high) if len(held) < 2 and low <= high else np.nan
    return box


def refuse_uncovered(pde: PDE, labels: Labels, positions: Array, what: str, how: str = "") -> None:
    """Refuse positions (n, d) at times that an input's log does not cover.

    In the message, `what` names the positions, and `how` the way to add rows.
    """
    times, variable = positions[:, pde.input_axis], pde.variables[pde.input_axis]
    ends = np.array([np.fmin.reduce(times), np.fmax.reduce(times)]) if len(times) else times
    for name, own in pde.inputs.items():
        for time in ends[np.isnan(own(ends)) & ~np.isnan(ends)][:1]:
            asked, first, last = (
                describe_position(labels, variable, value, 12) for value in (time, *own.span)
            )
            remedy = f"that time{how}"
            if time > own.span[1] and own.stated == "held":
                remedy += ", if only one that repeats its last value"
            raise DataError(
                f"The input {name!r} covers {variable} from {first} to {last}, but {what} "
                f"{variable} = {asked}. Give it rows up to {remedy}, or keep within its times."
            )


def differentiable(pde: PDE, conditions: Sequence[str]) -> PDE:
    """The system with each input in a style that has the derivatives which are used."""
    found = {}
    for name, styles in pde.input_styles(split_conditions(conditions)).items():
        if (own := pde.inputs[name]).stated not in (None, *styles):
            raise EquationError(
                f"The input `{name}` is {own.stated}, so it has no derivative of order "
                f"{len(STYLES) - len(styles)}. Make it smooth, or integrate the equation."
            )
        found[name] = own if own.style in styles else replace(own, style=styles[0])
    return pde.with_inputs(found)
