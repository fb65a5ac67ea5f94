"""Sensors whose places depend on learned coefficients: the box and the ranges to search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from epgp.arrays import Array
from epgp.equations.formulas import Formula, describe
from epgp.errors import DataError
from epgp.pde import PDE, Unknown
from epgp.problem.readings import Readings
from epgp.region import Region
from epgp.region.lattice import box_lattice, lattice
from epgp.region.surfaces import usable_widths
from epgp.settings import SOME_POINTS

# As shares of the box: how far it grows on an open side, and how near its face is on it.
_ROOM, _NEAR = 0.5, 0.01


def coordinates(readings: Sequence[Readings]) -> list[tuple[int, Formula]]:
    """Each learned coordinate of a sensor: its axis and its formula."""
    return list(dict.fromkeys(own for block in readings for own in block.place))


def movers(formula: Formula) -> list[int]:
    """The indices of the learned coefficients in a formula."""
    return sorted(symbol - len(formula.variables) for symbol in formula.expression.symbols)


def _rates(formula: Formula, place: int) -> list[float]:
    """The derivatives, in one coefficient, of the arguments of the formula's sines and cosines."""
    turns = (own.arguments[0] for own in formula.expression.walk() if own.kind in ("sin", "cos"))
    rates = (abs(own.derivative(len(formula.variables) + place).number) for own in turns)
    return list(filter(None, rates))


def is_angle(readings: Sequence[Readings], place: int) -> bool:
    return any(_rates(formula, place) for _, formula in coordinates(readings))


def _hints(pde: PDE) -> Array:
    """(2, coefficients): finite bounds, or else the guess; NaN where there is neither."""
    unknowns = [own for name in pde.learned if isinstance(own := pde.parameters[name], Unknown)]
    bounds = np.array([own.bounds or (np.nan, np.nan) for own in unknowns]).T
    return np.where(np.isfinite(bounds), bounds, np.array([own.guess for own in unknowns], float))


def _is_open(region: Region, axis: int, side: int) -> bool:
    """Whether the region goes on past a face of its box."""
    points = box_lattice(SOME_POINTS, region.box)
    points[:, axis] = (
        region.box[side, axis] + (2 * side - 1) * _NEAR * usable_widths(region.box)[axis]
    )
    return all(own.axis != axis for own in region.periods) and bool(region.contains(points).any())


def box_with_room(pde: PDE, region: Region, readings: Sequence[Readings], stated: Array) -> Array:
    """The box, grown to hold the sensors whose places are learned.

    It covers the places that the bounds or the guesses give and, without bounds, half its width
    more on each side. It does not grow past a wall or the `stated` domain.
    """
    box, hints, is_loose = region.box.copy(), _hints(pde), np.zeros(len(pde.variables), dtype=bool)
    shares = np.vstack([lattice(SOME_POINTS, len(pde.learned)), np.outer([0, 1], hints[0] ** 0)])
    for axis, formula in coordinates(readings):
        hinted = [
            formula.unchecked(box[:1], v)[0] for v in hints[0] + shares * (hints[1] - hints[0])
        ]
        box[:, axis] = np.nanmin([box[0, axis], *hinted]), np.nanmax([box[1, axis], *hinted])
        is_loose[axis] |= not (hints[1] > hints[0])[movers(formula)].all()
    box += np.outer([-_ROOM, _ROOM], is_loose * np.ptp(box, axis=0))
    for axis, formula in coordinates(readings):
        for side in (0, 1):
            if np.isfinite(stated[side, axis]) or not _is_open(region, axis, side):
                box[side, axis] = region.box[side, axis]
        if box[0, axis] == box[1, axis]:
            raise DataError(
                f"Nothing tells where to look for {pde.variables[axis]} = {formula.text}. State "
                "the `domain`, or give the Unknown `bounds` or a `guess`.",
                "domain",
            )
    return box


def place_ranges(
    pde: PDE, box: Array, readings: Sequence[Readings]
) -> dict[int, tuple[float, float]]:
    """For each coefficient in a sensor's place, the range of values that keep the sensor in the
    box.

    The range is exact where a coordinate is linear in that coefficient alone. Otherwise it is the
    coefficient's bounds, or else one full turn for an angle, or else the size of the box.
    """
    exact: dict[int, tuple[float, float]] = {}
    rough, hints, size = dict(exact), _hints(pde), len(pde.variables)
    for axis, formula in coordinates(readings):
        for place in movers(formula):
            slope = formula.expression.derivative(size + place)
            if len(movers(formula)) == 1 and not slope.symbols:
                start = formula(box[:1], np.zeros(len(pde.learned)))[0]
                low, high = np.sort((box[:, axis] - start) / slope.number.real)
                earlier = exact.get(place, (low, high))
                exact[place] = max(low, earlier[0]), min(high, earlier[1])
            reach = np.abs([*box[:, axis], np.ptp(box[:, axis])]).max() / (abs(slope.number) or 1)
            reach = next((np.pi / rate for rate in _rates(formula, place)), reach)
            rough[place] = (
                tuple(hints[:, place]) if np.ptp(hints[:, place]) > 0 else (-reach, reach)
            )
    for place, (low, high) in (found := rough | exact).items():
        own = pde.parameters[name := pde.learned[place]]
        bounds = isinstance(own, Unknown) and own.bounds or (low, high)
        found[place] = max(low, bounds[0]), min(high, bounds[1])
        if not found[place][0] < found[place][1]:
            raise DataError(
                f"No value of `{name}` puts its sensors in the domain. Check its bounds."
            )
    return found


def misplaced(region: Region, readings: Sequence[Readings]) -> Iterator[str]:
    """Warnings about learned places that lie outside the region, or at the edge of the search."""
    for block in {block.place: block for block in readings if block.place}.values():
        at, (low, high) = block.positions[0], region.box
        shares = (at - low) / usable_widths(region.box)
        is_cut = any(
            abs(shares[axis] - side) < _NEAR / 10 and _is_open(region, axis, side)
            for axis, _ in block.place
            for side in (0, 1)
        )
        is_in = ((at >= low) & (at <= high)) | (np.abs(shares - 0.5) < 0.5 + _NEAR)
        if is_cut or not is_in.all() or not region.contains(np.clip(at, low, high)[None])[0]:
            axes = [axis for axis, _ in block.place]
            where = describe([region.variables[axis] for axis in axes], at[axes])
            yield (
                f"A sensor's learned place, {where}, lies at the edge of the domain or past it, "
                "and may be far off. Widen the `domain`, or give the Unknown `bounds`."
            )
