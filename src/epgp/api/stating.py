"""From the user's arguments and readings to a planned problem."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from epgp.api.domain import Domain, stated_box
from epgp.api.driving import differentiable, logged_box, refuse_uncovered
from epgp.errors import DataError
from epgp.labels import NO_LABELS, Labels
from epgp.pde import PDE
from epgp.problem.placing import box_with_room, coordinates
from epgp.problem.planning import planned
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, places
from epgp.problem.request import Request
from epgp.region import Region, build_region
from epgp.tables.strays import YEAR


def _refuse_undated_conditions(pde: PDE, region: Region, labels: Labels) -> None:
    """Refuse a condition at a small number where the data have dates: `on t = 0` would mean
    1970."""
    for boundary in region.boundaries:
        axis, seconds = boundary.shape.crossing or (0, np.inf)
        if labels.is_dated(name := pde.variables[axis]) and abs(seconds) < YEAR:
            raise DataError(
                f"The data give {name} as dates, but `{boundary.text}` gives a small number. "
                f"Write a date there too, as in `on {name} = 2026-03-04 21:00`."
            )


def stated_problem(
    pde: PDE,
    readings: Sequence[Readings],
    conditions: Sequence[str] | None,
    domain: Domain | None,
    whole: Sequence[Readings] = (),
    labels: Labels = NO_LABELS,
    wanted: Domain | None = None,
    request: Request | None = None,
) -> Problem:
    """The planned problem. Where `readings` are a sample, its region still holds the `whole`."""
    stated, covered = (stated_box(pde.variables, own) for own in (domain, wanted))
    texts = () if conditions is None else conditions
    pde, ends = (
        differentiable(pde, texts),
        np.vstack([covered, logged_box(pde, texts, bool(readings))]),
    )
    covered = np.array([np.fmin.reduce(ends), np.fmax.reduce(ends)])
    for block in (whole or readings) if pde.inputs else ():
        refuse_uncovered(pde, labels, block.positions, "there is a reading at")
    region = build_region(pde, texts, stated, places(whole or readings), covered)
    if any(block.place for block in readings):
        room = box_with_room(pde, region, readings, stated)
        region = build_region(pde, texts, stated, places(whole or readings), room)
    _refuse_undated_conditions(pde, region, labels)
    refuse_uncovered(pde, labels, region.box, "the domain or a condition reaches")
    columns = [name for block in readings for name in block.names]
    columns += [formula.text for _, formula in coordinates(readings)]
    pde.check_mentioned([*region.texts, *columns, *(meaning for _, meaning in labels.columns)])
    copies = 2 if any(np.iscomplexobj(block.values) for block in readings) else 1
    return planned(pde, readings, region, copies, request)
