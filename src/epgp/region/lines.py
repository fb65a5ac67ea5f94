"""The intervals in which straight lines run through a region."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.equations.expressions import Expression
from epgp.precision import CANCELLED, NUMERICAL_ZERO
from epgp.region.locating import crossings
from epgp.region.region import Region
from epgp.region.surfaces import Surface, box_faces

# As a share of a line: crossings this close are one.
_SAME = CANCELLED


@dataclass(frozen=True, eq=False)
class Intervals:
    """Intervals on lines, each from the share `first` to the share `last` of its `line`. The
    `labels` identify the pair of surfaces at the ends."""

    line: Array
    first: Array
    last: Array
    labels: Array


def _smooth_parts(level: Expression) -> Iterator[Expression]:
    """The formulas that a union or an intersection joins."""
    if level.kind == "*" and level.arguments[0].number == -1 and len(level.arguments) == 2:
        level = level.arguments[1]
    if level.kind in ("min", "max"):
        for part in level.arguments:
            yield from _smooth_parts(part)
    else:
        yield level


def edges_of(region: Region, more: Sequence[Surface] = ()) -> list[Surface]:
    """All surfaces in space at which the region or its field may end, and `more`."""
    every = [*region.fences, *more, *box_faces(region.variables, region.extent)]
    every += [own for b in region.boundaries for own in (b.shape, *b.where)]
    levels = (
        replace(s.level, expression=e) for s in every for e in _smooth_parts(s.level.expression)
    )
    found, is_ode = map(Surface, dict.fromkeys(levels)), len(region.variables) == 1
    return [own for own in found if is_ode or own.level.time not in own.axes]


def intervals(
    region: Region,
    more: Sequence[Surface],
    starts: Array,
    step: Array,
    holds: Callable[[Array], Array],
) -> Intervals:
    """The intervals between consecutive crossings of the region's surfaces and of `more`, on the
    segments from `starts` to `starts + step`. Only those at whose midpoint `holds` is true are
    kept."""
    every = np.arange(len(starts))
    parts = [(every, np.full(len(starts), end), 0 * every) for end in (0.0, 1.0)]
    for number, surface in enumerate(edges_of(region, more), 1):
        if (
            surface.plane is None
            or abs(surface.plane[0] @ step) > NUMERICAL_ZERO * np.abs(step).max()
        ):
            line, points = crossings(surface, starts, starts + step)
            parts.append((line, (points - starts[line]) @ step / (step @ step), 0 * line + number))
    line, shares, numbers = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((numbers, shares, line))
    line, shares, numbers = line[order], shares[order], numbers[order]
    own = np.flatnonzero((np.diff(line) == 0) & (np.diff(shares) > _SAME))
    own = own[holds(starts[line[own]] + np.outer((shares[own] + shares[own + 1]) / 2, step))]
    return Intervals(
        line[own], shares[own], shares[own + 1], 1009 * numbers[own] + numbers[own + 1]
    )
