"""Responses on a line, from steady solutions by spectral elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.elements import Elements
from epgp.basis.system import System
from epgp.equations.expressions import ZERO, number, product
from epgp.precision import TINY
from epgp.settings import LEAST_SHARE
from epgp.solutions.responses.contour import Contour
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.decaying import decaying_modes
from epgp.solutions.responses.loads import Evolution, Solution
from epgp.solutions.responses.meshes import FormulaMesh
from epgp.solutions.responses.segments import CHECKED, contour_for, segments_of
from epgp.solutions.responses.steady import SteadyLayer, SteadyProblems
from epgp.solutions.responses.varying import Varying

# The points of a piece, the relative size of its last terms, and the error from which on a solution
# is given up: in full, and for a sketch.
_FULL, _SKETCH = (20, 1e-11, 1e-6), (12, 1e-4, 0.1)
# A body has no steady state if its slowest mode has less than this share of the next one's rate.
_UNSTEADY = 1e-4
# The share of a rough start that the modes leave out, and the scaled time after which what is left
# of it counts as an error.
_LEFT_OUT, _SOON = 0.03, 0.05


def _layer(evolution: Evolution, medium: Varying, rates: Array) -> SteadyLayer:
    system, start = medium.segment.system, evolution.start or {}
    shapes = [
        product(number(1 / size), start[unknown, 0].expression) if (unknown, 0) in start else ZERO
        for unknown, size in enumerate(system.frame.balance)
    ]
    sources = [
        [
            own.expression if (own := load.sources.get((medium.segment.layer, row))) else ZERO
            for row in medium.rows
        ]
        for load in evolution.loads
    ]
    every = [own for shapes in sources for own in shapes]
    size, tolerance, _ = _SKETCH if evolution.is_sketch else _FULL
    outline = FormulaMesh(medium, shapes, every, rates, size, tolerance)
    return SteadyLayer(outline, sources, outline.mesh, outline.start_series[..., None])


def _defect(contour: Contour, steady: Sequence[Elements], starts: Sequence[Elements]) -> float:
    """The contour's defect over the size of the steady solutions, in the worst unknown and load."""
    values = []
    for block, start in zip(steady, starts, strict=True):
        low, high = np.clip(start.edges[0, [0, -1]], -1, 1)
        points = np.outer(low + (high - low) * CHECKED, np.arange(2) == block.axis)
        values.append(np.moveaxis(block.at(points), 1, -1))
    transfers = np.concatenate(values)
    sizes = np.abs(transfers[..., [0, -3, -2, -1]]).max(axis=(0, 3))
    sizes[:, 0] += np.max([np.abs(own.coefficients).max(axis=(0, 1, 2, 4)) for own in starts], 0)
    return float(
        (contour.defects(transfers) / (sizes + LEAST_SHARE * sizes.max(axis=0) + TINY)).max()
    )


def _steady(problems: SteadyProblems) -> tuple[list[Elements], float]:
    """For each layer, a block with a function for each load; and their relative error."""
    meshes, solved, error = problems.solved()
    error += sum(layer.outline.error for layer in problems.layers)
    if not error < (_SKETCH if problems.evolution.is_sketch else _FULL)[2]:
        raise NoResponse("The steady solutions are not resolved.")
    axis, pairs = problems.system.pde.space[0], zip(meshes, solved, strict=True)
    return [Elements.of(axis, mesh.nodes, mesh.ends, series) for mesh, series in pairs], error


def _responses(problems: SteadyProblems, contour: Contour, mixing: Array) -> Solution:
    """The responses to all loads. The course of load j multiplies the combination of the loads'
    shapes in column j of `mixing`."""
    evolution, system = problems.evolution, problems.system
    (steady, error), basis, starts = _steady(problems), list[Block](), []
    for layer, block in zip(problems.layers, steady, strict=True):
        start = Elements.of(block.axis, layer.mesh.nodes, layer.mesh.ends, layer.starts)
        starts.append(replace(start, paired=False))
        shapes = np.split(block.coefficients @ mixing, len(mixing), axis=4)
        found: list[Block] = [
            evolution.response(load, system, contour, replace(block, coefficients=own))
            for load, own in zip(problems.loads, shapes, strict=True)
            if own.any()
        ]
        basis += map(layer.medium.segment.placed, found + starts[-1:])
    defect = 0.0 if evolution.is_sketch else _defect(contour, steady, starts)
    return Solution(tuple(basis), contour.error(defect) + error, True)


def _with_modes(problems: SteadyProblems, contour: Contour) -> Solution:
    """The solution with decaying modes in place of a stated start. The known part begins in the
    steady state of the loads' first values, if there is one, so that the modes need not cancel
    boundary layers at the walls."""
    modes, error = decaying_modes(problems, contour.shift)
    evolution, rates = problems.evolution, modes.frequencies[:, 0, problems.evolution.time].real
    mixing, basis = np.eye(len(problems.loads)), list[Block]()
    if np.abs(rates).min() > _UNSTEADY * abs(rates[1] - rates[0]):
        (layer,), firsts = problems.layers, evolution.first_values(problems.system)
        at_rest = replace(layer, outline=replace(layer.outline, rates=np.zeros(1, dtype=complex)))
        (steady,), more = _steady(replace(problems, layers=[at_rest]))
        basis, error = [steady.combined(np.kron(firsts, [1, 0])[:, None])], error + more
        mixing[:, 0] -= firsts
    if mixing.any():
        found = _responses(problems, contour, mixing)
        basis, error = [*basis, *found.basis], error + found.error
    error += _LEFT_OUT * np.exp(_SOON * rates[-1])
    return Solution(tuple(basis), float(error), True, modes=modes)


def by_elements(evolution: Evolution, system: System) -> Solution:
    """The response of diffusion on a line, whose coefficients and shapes may vary in space."""
    media = list(map(Varying.of, segments_of(evolution, system, may_vary=True)))
    if any(load.points for load in evolution.loads):
        raise NoResponse("The problem has a point source.")
    if any((own.orders != media[0].orders).any() for own in media):
        raise NoResponse("The layers' equations differ in their orders.")
    contour = contour_for(media, evolution.span(system))
    contour = contour.sketched() if evolution.is_sketch else contour
    layers = [_layer(evolution, own, contour.steady_rates) for own in media]
    evolution.check_infinities(system, [s for own in media for s in own.segment.infinite_sides])
    if not all(layer.has_fading_sources for layer in layers):
        raise NoResponse("A source does not fade towards infinity.")
    problems = SteadyProblems(evolution, system, layers, evolution.loads)
    # With constant coefficients, the prior has the free solutions.
    if evolution.start is None and system.pde.inexact:
        return _with_modes(problems, contour)
    return _responses(problems, contour, np.eye(len(evolution.loads)))
