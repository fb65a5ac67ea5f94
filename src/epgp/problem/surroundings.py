"""The dense poles that a problem's region needs, and the condition readings that go with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.equations.expansion import frequencies
from epgp.problem.enclosure import Enclosure
from epgp.problem.layers import LayeredSurroundings
from epgp.problem.problem import Problem
from epgp.region import Region
from epgp.region.grading import Corner, Vertex
from epgp.region.vertices import vertex_of
from epgp.settings import POLE_REFINEMENTS
from epgp.solutions.poles.dense import STEADY, Courses
from epgp.solutions.poles.families import families, obstacle
from epgp.solutions.poles.layout import Spots, Surroundings
from epgp.solutions.singular.exponents import exponents_at
from epgp.solutions.singular.placing import is_endless
from epgp.solutions.space import Space

Around = Surroundings | LayeredSurroundings

# The frequencies of a band lie this far apart, so that their sums do not repeat within the box.
_BAND_STEP = np.pi / 1.6
# The poles with which a corner starts.
CORNER_POLES = 16


def _forced_rates(enclosure: Enclosure, system: System, time: int) -> Array:
    """The rates in time of the conditions' values and of the known fields, with one of each
    conjugate pair."""
    frame, rates = system.frame, [0j]
    values = [c.value for boundary in enclosure.region.boundaries for c in boundary.constraints]
    for formula in (value for value in values if time in value.axes):
        rates += list(
            frequencies(formula.expression, system.dimension, system.values[None])[0, :, time]
            * frame.scale[time]
        )
    for block in enclosure.known_part(system, enclosure.exact) or ():
        rates += list(block.frequencies[..., time].ravel()[:8])
    found = np.real(rates) + 1j * np.abs(np.imag(rates))
    return np.asarray(found[np.unique(found.round(10), return_index=True)[1]])


def courses(enclosure: Enclosure, system: System, refinement: int) -> Courses:
    """The poles' dependence on time: the forced rates, and with each refinement more decay rates
    for diffusion, or a wider band for waves."""
    found = families(system)
    if not found or (time := found[0].time) is None:
        return STEADY
    forced, onset = _forced_rates(enclosure, system, time), enclosure.onset(system)
    periods = [p.high - p.low for p in enclosure.region.periods if p.axis == time]
    if periods:
        step = 2 * np.pi * system.frame.scale[time] / periods[0]
        return Courses(
            1j
            * step
            * np.unique(np.append(np.round(forced.imag / step), np.arange(2 * refinement)))
        )
    if onset is not None and any(family.diffuses for family in found):
        decays = -np.geomspace(0.25, min(3.0**refinement, 1e6), int(3.5 * refinement))
        slow = 1j * np.arange(1, refinement) * _BAND_STEP
        return Courses(np.unique(np.concatenate([forced, decays, slow])), onset)
    is_tonal = onset is None and forced.imag.any()
    band = 1j * _BAND_STEP * (np.arange(0 if is_tonal else 2 + 2 * refinement) + 0.5)
    return Courses(np.append(forced, band))


def _with_exponents(
    parts: Sequence[Surroundings], region: Region, system: System
) -> list[Surroundings]:
    """The surroundings with the exponents of each corner's vertex, at which the corners of several
    layers may meet."""
    every, vertices = [own for part in parts for own in part.corners], dict[Corner, Vertex | None]()
    for corner in (own for own in every if own not in vertices):
        gaps = (np.linalg.norm(corner.metric @ (own.position - corner.position)) for own in every)
        same = [own for own, gap in zip(every, gaps, strict=True) if gap < 1e-3 * corner.probe]
        vertices |= dict.fromkeys(same, vertex_of(region, same, system.partition))

    def known(part: Surroundings, corner: Corner) -> Corner:
        if (vertex := vertices[corner]) is None:
            return corner
        exponents, least = exponents_at(vertex, system)
        rises = tuple((exponents.real - least).tolist())
        power = min([corner.power, *(0.8 * own for own in rises)])
        is_clear = bool(rises) and is_endless(part.region, corner)
        return replace(corner, vertex=vertex, rises=rises, power=power, is_endless=is_clear)

    return [replace(p, known_corners=tuple(known(p, own) for own in p.corners)) for p in parts]


def surroundings(problem: Problem, values: Array) -> Around | None:
    """The geometry in which poles are laid out; None if the space has no poles."""
    space = problem.space(values)
    pairs = zip(problem.enclosure.parts(space.system), space.parts, strict=True)
    found = [own for (enclosure, _), part in pairs if (own := _part_surroundings(enclosure, part))]
    if len(found) < len(space.parts):
        return None
    if problem.pde.time is None and space.system.dimension == 2:
        found = _with_exponents(found, problem.enclosure.region, space.system)
    return (
        LayeredSurroundings(problem.enclosure.region, found) if problem.pde.layering else found[0]
    )


def _part_surroundings(enclosure: Enclosure, space: Space) -> Surroundings | None:
    """The surroundings of one layer; None if its space has no poles."""
    system = space.system
    if space.is_finite or space.images is None or not (found := families(system)):
        return None
    first, time = found[0], found[0].time
    others = np.zeros((1, system.dimension), dtype=complex)
    if time is not None:
        others[0, time] = 1j * _forced_rates(enclosure, system, time).imag.max()
    rates = [np.abs(own.shape(others)[2][0]) for own in found]
    start = enclosure.region.start
    onset = (time, start) if time is not None and start is not None and first.diffuses else None

    def images(positions: Array) -> list[Array]:
        points = system.frame.normalised(positions)
        return [
            system.frame.positions(points @ own.matrix.T + own.shift) for own in space.images or ()
        ]

    return Surroundings(
        enclosure.region, first.metric / system.frame.scale, max(rates), onset, images
    )


def source_free_spots(problem: Problem, space: Space) -> tuple[Spots, ...]:
    """The spots for poles of a steady system without its unknown source, at corners and in
    holes."""
    if (pde := problem.pde.source_free) is None or pde.time is not None or len(pde.space) < 2:
        return ()
    free = Space(replace(space.system, pde=pde))
    if obstacle(free.system) or (around := _part_surroundings(problem.enclosure, free)) is None:
        return ()
    corners = tuple(replace(own, count=CORNER_POLES) for own in around.corners)
    spots = around.layout(POLE_REFINEMENTS[0], corners, True).spots or around.clusters(corners)
    return tuple(own for own in spots if len(own.depths))


def with_poles(
    problem: Problem, around: Around, refinement: int, corners: tuple[Corner, ...], everywhere: bool
) -> Problem:
    """The problem with dense poles, in the hollows only or `everywhere`, and with the region's
    points graded towards the corners to match."""
    layout = around.layout(refinement, corners, not everywhere)
    if not (layout.spots or layout.cuts):
        return problem
    return replace(
        problem, enclosure=replace(problem.enclosure, region=around.graded(corners)), layout=layout
    )
