"""Starts and sources that are sums of polynomials times exponentials, and their steady
solutions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to
from epgp.basis.system import System
from epgp.compute.features import Probe, complex_values, total
from epgp.equations.expansion import Exponents, Frequency
from epgp.equations.formulas import Formula
from epgp.precision import NEGLIGIBLE
from epgp.settings import FEW_POINTS
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.loads import Evolution, Load


def steady_values(block: Block, operator: PolynomialMatrix, time: int, points: Array) -> Array:
    """The operator on a block at time zero: (points, rows, nodes, functions). A derivative in time
    acts as a factor of the node's rate."""
    own = block.apply(operator)
    own = replace(own, frequencies=own.frequencies * (np.arange(points.shape[1]) != time))
    return complex_values(own, points).reshape(len(points), operator.rows, block.nodes, -1)


def as_exponentials(system: System, shapes: Mapping[int, Formula], rows: int) -> Exponentials:
    """The function that has these shapes in some of its `rows`, and zero in the others."""
    frame, found = system.frame, dict[tuple[Frequency, Exponents, int], complex]()
    for row, shape in shapes.items():
        if (terms := shape.exponential_terms(frame.centre, frame.scale, system.values)) is None:
            raise NoResponse("A shape is no sum of polynomials times exponentials.")
        found |= {(z, k, row): size for z, own in terms.items() for k, size in own.items()}
    places = list(dict.fromkeys(z for z, _, _ in found)) or [(0j,) * system.dimension]
    degree = max((sum(k) for _, k, _ in found), default=0)
    exponents = exponents_up_to(degree, system.pde.space, system.dimension)
    sizes = np.zeros((1, len(places), len(exponents), rows, 1), dtype=complex)
    for (z, k, row), size in found.items():
        term = (exponents == k).all(axis=1).argmax()
        sizes[0, places.index(z), term, row] = size * np.exp(np.abs(np.real(z)).sum())
    block = Exponentials(np.array([places]), sizes, exponents)
    # A steep exponential can be lost to underflow.
    ends = frame.box
    wanted = np.array([own(ends, system.values) for own in shapes.values()]).reshape(-1, 2)
    reached = complex_values(block, frame.normalised(ends))[:, list(shapes), 0].T
    if not np.allclose(reached, wanted, NEGLIGIBLE, NEGLIGIBLE * np.abs(sizes).sum()):
        raise NoResponse("A shape is too steep.")
    return block


def start_of(evolution: Evolution, system: System) -> Exponentials | None:
    """The initial values as a field that is constant in time, so that the responses which are added
    to it start from rest. None if they are zero."""
    given = {k: own for k, own in (evolution.start or {}).items() if not own.is_zero}
    if any(order for _, order in given):
        raise NoResponse("The start has a speed.")
    if not given:
        return None
    shapes = {unknown: own for (unknown, _), own in given.items()}
    block = as_exponentials(system, shapes, system.unknowns)
    return replace(block, coefficients=block.coefficients / system.frame.balance[:, None])


def sources_of(system: System, layer: int, load: Load, start: Block | None) -> list[Exponentials]:
    """A load's source in the `system` of one layer, and the source −A·start that makes up for the
    `start` not solving its equations."""
    equations = system.equations
    shapes = {row: own for (place, row), own in load.sources.items() if place == layer}
    found = [as_exponentials(system, shapes, equations.rows)] if shapes else []
    if isinstance(start, Exponentials):
        found.append(start.apply(equations.with_coefficients(-equations.coefficients)))
    return [own for own in found if own.coefficients.any()]


def particular_of(system: System, source: Exponentials, rates: Array) -> Exponentials:
    """A steady solution for a source, with a node for each rate."""
    count, times = source.coefficients.shape[1], np.eye(system.dimension)[system.pde.time]
    z = source.frequencies + np.outer(rates, times)[:, None]
    matrix = system.equations.macaulay(z, source.exponents)
    sizes = np.linalg.solve(matrix, source.coefficients.reshape(1, count, -1, 1))
    shape = len(z), count, len(source.exponents), system.unknowns, 1
    return replace(source, frequencies=z, coefficients=sizes.reshape(shape))


def suits_walls(evolution: Evolution, system: System, start: Exponentials | None) -> bool:
    """Whether the start is compatible with the walls' conditions at the initial time."""
    region, time = evolution.region, evolution.time
    basis = [replace(start, paired=False)] if start else []
    size = sum(np.abs(own.coefficients).sum() for own in basis)
    for wall in evolution.walls:
        positions = region.sample(wall, FEW_POINTS, 0)
        positions[:, time] = region.box[0, time]
        points, normals = system.frame.normalised(positions), wall.normals(positions)
        for own in wall.constraints:
            probe = Probe(points, system.scaled(own.operator), own.mixing(normals))
            misses = total(basis, probe) - own.value(positions, system.values)
            if (
                np.abs(misses) > NEGLIGIBLE * size * probe.term_sizes(np.ones(system.dimension))
            ).any():
                return False
    return True
