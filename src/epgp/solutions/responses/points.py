"""The fields of point sources in open space. In diffusion, their strengths may be any signal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from epgp.basis.blocks import Block
from epgp.basis.poles import Poles
from epgp.basis.responses import Response
from epgp.basis.system import System
from epgp.equations.expressions import Expression, apply, number, product, symbol, total
from epgp.equations.point_sources import PointSource
from epgp.precision import CANCELLED
from epgp.solutions.poles.point_sources import Site, by_place
from epgp.solutions.poles.reflections import Reflection, with_images
from epgp.solutions.responses.courses import NoResponse, separated, signal_of
from epgp.solutions.responses.loads import LEAD_IN, KeptFilters, filters_of
from epgp.solutions.responses.media import Spreading
from epgp.solutions.responses.segments import contour_for

# The shortest scaled time that is resolved. A response is then exactly zero at its start.
_INSTANT = 1e-11


def _by_course(site: Site, time: int, copy: int) -> dict[Expression, list[PointSource]]:
    """The real parts (`copy` 0) or the imaginary parts of a site's sources, grouped by their course
    in time, which is divided out of their strengths."""
    found = dict[Expression, list[PointSource]]()
    for source in site.sources:
        part = source.strength.parts[copy]
        for course, size in separated(part.expression, time, site.system.dimension).items():
            own = replace(source, strength=replace(part, expression=size))
            found.setdefault(course, []).append(own)
    return found


def _responses(site: Site, onset: float | None, kept: KeptFilters) -> Iterator[Response]:
    """The responses to a site's sources. The real and the imaginary part of a strength each drive
    their own copy of the unknowns."""
    system, frame, time = site.system, site.system.frame, site.system.pde.time
    assert time is not None
    for copy in range(system.copies):
        for course, sources in _by_course(site, time, copy).items():
            if onset is not None and onset > CANCELLED - 1:
                since = total(symbol(time), number(-frame.centre[time] - onset * frame.scale[time]))
                course = product(course, apply("step", since))
            signal = signal_of(course, frame, time, system.values, onset is None)
            span = signal.edges[-1] - (LEAD_IN if onset is None else -1)
            contour = replace(
                contour_for(list(map(Spreading, site.families)), span), instant=_INSTANT
            )
            filters = filters_of(kept, signal, contour, onset is None)
            for own in replace(site, sources=sources).steady(contour.steady_rates):
                terms = np.kron(np.eye(system.copies)[:, [copy]], own.coefficients)
                steady = replace(own, coefficients=terms)
                yield Response.of(steady, filters, contour.weights, time, contour.instant)


def source_fields(
    system: System, onset: float | None, sources: Sequence[PointSource], kept: KeptFilters
) -> tuple[Block, ...]:
    """Blocks whose features sum to the field of the point `sources`. In diffusion, the sources are
    switched on at the scaled time `onset` or, without one, before the box."""
    blocks: list[Block] = []
    for site in (Site(system, own) for own in by_place(sources)):
        if all(own.diffuses for own in site.families) and (onset is not None or not site.is_tonal):
            try:
                blocks += _responses(site, onset, kept)
            except NoResponse as error:
                raise site.refusal(str(error)[0].lower() + str(error)[1:-1]) from None
        else:
            blocks += site.lasting()
    return tuple(blocks)


def poles_of(block: Block) -> Poles | None:
    """The poles of a source's field; None for another block."""
    own = block.steady if isinstance(block, Response) else block
    return own if isinstance(own, Poles) else None


def with_poles(block: Block, poles: Poles) -> Block:
    return replace(block, steady=poles) if isinstance(block, Response) else poles


def mirrored(block: Block, images: Sequence[Reflection]) -> Block:
    """A source's field with its images; any other block as it is."""
    return with_poles(block, with_images(own, images)) if (own := poles_of(block)) else block
