"""Responses to point sources in open space, beside flat walls that their mirror images meet."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.basis.blocks import Block
from epgp.basis.system import System
from epgp.solutions.poles.families import families, obstacle
from epgp.solutions.poles.point_sources import Site, by_place
from epgp.solutions.poles.reflections import Reflection, find_images, with_images
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.loads import Evolution, Solution
from epgp.solutions.responses.media import Spreading
from epgp.solutions.responses.segments import contour_for
from epgp.solutions.responses.shapes import sources_of, start_of, suits_walls
from epgp.solutions.walls.building import flat_wall


def _images(evolution: Evolution, system: System) -> tuple[Reflection, ...] | None:
    """The mirror images in the walls, or None if there are none. They are cached for as long as the
    coefficients change neither the walls nor the shape of the poles."""
    if not evolution.walls:
        return ()
    surfaces = dict.fromkeys(own.surface for own in evolution.walls)
    walls = [flat_wall(system, [b for b in evolution.walls if b.surface == n]) for n in surfaces]
    parts = [wall.operator.coefficients for wall in walls]
    for own in families(system):
        parts += [own.metric, own.columns.coefficients, own.shape(own.time_direction[None])[0]]
    key = by_images, *((own / np.abs(own).max()).round(13).tobytes() for own in parts)
    if key not in evolution.memory:
        evolution.memory[key] = find_images(system, walls)
    found: tuple[Reflection, ...] | None = evolution.memory[key]
    return found


def by_images(evolution: Evolution, system: System) -> Solution:
    """The response of diffusion to point sources in open space, by the method of images."""
    pde, region, found = system.pde, evolution.region, families(system)
    is_plain = not (pde.inexact or pde.layering or system.copies > 1 or obstacle(system))
    if not (is_plain and len(pde.space) > 1 and all(own.diffuses for own in found)):
        raise NoResponse("The equations are not those of diffusion.")
    is_flat = all(own.is_wall and own.plane for own in evolution.walls) and not region.free_faces
    if not (pde.point_sources and evolution.start and evolution.is_open and is_flat):
        raise NoResponse("The problem is not one of point sources in open space.")
    start, (first, *others) = start_of(evolution, system), evolution.loads
    is_still = not sources_of(system, 0, first, start) and suits_walls(evolution, system, start)
    if not is_still or any(own.walls or own.sources for own in others):
        raise NoResponse("More than the point sources drives the field.")
    if (images := _images(evolution, system)) is None:
        raise NoResponse("No mirror images meet the walls.")
    evolution.check_infinities(system)
    contour = contour_for(list(map(Spreading, found)), evolution.span(system))
    contour = contour.sketched() if evolution.is_sketch else contour
    basis: list[Block] = [replace(start, paired=False)] if start else []
    for load in evolution.loads:
        for sources in by_place([point for _, point in load.points]):
            each = (
                with_images(own, images)
                for own in Site(system, sources).steady(contour.steady_rates)
            )
            basis += (evolution.response(load, system, contour, own) for own in each)
    return Solution(tuple(basis), contour.error(0.0), True)
