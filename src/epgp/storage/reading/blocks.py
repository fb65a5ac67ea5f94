"""The stored blocks of functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epgp.basis.blocks import Block
from epgp.basis.branches import Analytic, FourierBessel
from epgp.basis.confined import Support
from epgp.basis.decays import Decays
from epgp.basis.elements import Elements
from epgp.basis.exponentials import Exponentials
from epgp.basis.fronts import Fronts
from epgp.basis.networks import Junction, Network
from epgp.basis.piecewise import Piecewise
from epgp.basis.poles import Poles
from epgp.basis.responses import Response
from epgp.basis.signals import Filters, Signal
from epgp.basis.system import System
from epgp.storage import schema
from epgp.storage.reading.arrays import MOST_DERIVATIVES, read_monomials, shaped


def _signal(given: schema.Signal | schema.Convolution) -> Signal:
    edges = shaped(given.edges, -1)
    powers = shaped(given.powers, len(edges) - 1, -1)
    if not (0 < powers.size <= len(edges) * MOST_DERIVATIVES and (np.diff(edges) > 0).all()):
        raise ValueError("a signal is impossible")
    return Signal(edges, powers)


def _junction(given: schema.Junction) -> Junction:
    outputs, inputs, state = (shaped(a, -1) for a in (given.outputs, given.inputs, given.state))
    matrix = shaped(given.matrix, len(state) + len(outputs), len(state) + len(inputs))
    if not len(outputs) or len(state) > MOST_DERIVATIVES:
        raise ValueError("a junction is impossible")
    return Junction(outputs, inputs, shaped(given.delays, len(inputs)), matrix, state)


def _fronts(given: schema.Fronts, block: Decays) -> Fronts:
    signals, junctions = tuple(map(_signal, given.signals)), tuple(map(_junction, given.junctions))
    numbers, slownesses = (shaped(a, len(block.anchors)) for a in (given.numbers, given.slownesses))
    used = np.concatenate([numbers, *(np.append(own.outputs, own.inputs) for own in junctions)])
    if used.max() >= len(signals) or block.frequencies.shape[::2] != (1, 2) or block.paired:
        raise ValueError("a front is impossible")
    network = Network(signals, junctions, given.end)
    return Fronts(
        **vars(block), network=network, numbers=numbers, slownesses=slownesses, begin=given.begin
    )


def _response(given: schema.Convolution, system: System) -> Response:
    steady = _block(given.steady, system)
    rates, weights = (shaped(own, steady.nodes - 1) for own in (given.rates, given.weights))
    is_plain = steady.coefficients.shape[-1] == 1 and given.steady.response is None
    if not (is_plain and given.time < system.dimension):
        raise ValueError("a response is impossible")
    filters = Filters(_signal(given), rates + 0j)
    found = Response.of(steady, filters, weights, given.time, given.instant)
    if given.misses is not None and not (isinstance(steady, Poles) and given.instant):
        raise ValueError("a response is impossible")
    misses = None if given.misses is None else shaped(given.misses, len(rates))
    return replace(found, clock=given.clock, misses=misses)


def _branched(given: schema.Branch, block: Exponentials) -> Block:
    nodes, images, _ = shaped(block.frequencies, -1, -1, 2).shape
    coordinates = shaped(given.coordinates, images, 2) + 0j
    if block.exponents.max() > MOST_DERIVATIVES or not coordinates.imag.any(axis=1).all():
        raise ValueError("a cut is impossible")
    own: dict[str, Any] = vars(block) | {
        "centre": shaped(given.centre, 2),
        "coordinates": coordinates,
    }
    if given.rate is not None:
        orders, rate = shaped(given.parameters, nodes).real, complex(shaped(given.rate, 1)[0])
        return FourierBessel(**own, parameters=orders, gap=given.gap, rate=rate)
    parameters = shaped(given.parameters, nodes, 4) + 0j
    return Analytic(
        **own, parameters=parameters, gap=given.gap, is_endless=given.is_endless, form=given.form
    )


def _block(given: schema.Block, system: System) -> Block:
    frequencies, radial = shaped(given.frequencies, -1, -1, system.dimension), given.radial
    shape, size = frequencies.shape[:2], len(radial.metric) if radial else system.dimension
    multipliers = shaped(given.multipliers, *shape, len(given.monomials), system.unknowns, -1)
    common = (
        frequencies,
        multipliers,
        read_monomials(given.monomials, size),
        given.has_imaginary_parts,
    )
    if given.edges is not None and system.dimension > 1:
        edges, (axis, *others) = shaped(given.edges, shape[0], shape[1] + 1), system.pde.space
        if (
            system.dimension > 2
            or others
            or not (edges.size > shape[0] and (np.diff(edges) > 0).all())
        ):
            raise ValueError("a mesh is impossible")
        return Elements(frequencies + 0j, multipliers + 0j, *common[2:], axis=axis, edges=edges)
    if given.edges is not None:
        edges = shaped(given.edges, shape[1] + 1)
        is_plain = shape[0] == system.dimension == 1 and not np.iscomplexobj(multipliers)
        if not (is_plain and shape[1] and (np.diff(edges) > 0).all()) or given.has_imaginary_parts:
            raise ValueError("a piecewise polynomial is impossible")
        return Piecewise.of(edges, multipliers[0])
    if given.response is not None:
        if shape != (1, system.unknowns) or given.has_imaginary_parts:
            raise ValueError("a response is impossible")
        own = _response(given.response, system)
        return replace(own, coefficients=multipliers, exponents=common[2])
    if (anchors := given.anchors) is not None:
        places, sides, is_cut = (
            shaped(own, shape[1]) for own in (anchors.places, anchors.sides, anchors.is_cut)
        )
        if anchors.axis >= system.dimension or (len(given.monomials) != 1 and not given.fronts):
            raise ValueError("an anchored exponential is impossible")
        decays = Decays(*common, axis=anchors.axis, anchors=places, sides=sides, is_cut=is_cut)
        return _fronts(given.fronts, decays) if given.fronts else decays
    if given.branch is not None:
        return _branched(given.branch, Exponentials(*common))
    if radial is None:
        return Exponentials(*common)
    if (
        given.monomials.sum(axis=1).max() > MOST_DERIVATIVES
        or (radial.onset or 0) >= system.dimension
    ):
        raise ValueError("a pole is impossible")
    return Poles(
        *common,
        centres=shaped(radial.centres, *frequencies.shape),
        rates=shaped(radial.rates, *shape),
        depths=shaped(radial.depths, *shape),
        metric=shaped(radial.metric, size, system.dimension),
        order=radial.order,
        onset=radial.onset,
        is_regular=radial.regular,
    )


def _confined(block: Block, given: schema.Support | None, system: System) -> Block:
    if given is None:
        return block
    centre, widths = (shaped(own, system.dimension) for own in (given.centre, given.half_widths))
    if given.layer >= len(system.pde.layers):
        raise ValueError("a layer is impossible")
    return Support(system, given.layer, centre, widths).confined(block)


def read_basis(blocks: Sequence[schema.Block], system: System) -> tuple[Block, ...]:
    return tuple(_confined(_block(own, system), own.support, system) for own in blocks)
