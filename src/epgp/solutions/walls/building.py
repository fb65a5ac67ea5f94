"""Deciding which walls can be built into the prior, and building them in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.precision import NUMERICAL_ZERO
from epgp.region import Boundary, Period
from epgp.solutions.nodes import Band
from epgp.solutions.walls.images import MEETS, EndlessImages, Mirrors, Wall, is_free_across
from epgp.solutions.walls.levels import Gap, MovedSlab
from epgp.solutions.walls.slabs import Slab, even_slab, level_count
from epgp.solutions.walls.walled import WalledSpace


def _wall(system: System, normal: Array, offset: float, operator: PolynomialMatrix) -> Wall:
    frame = system.frame
    length = np.linalg.norm(normal * frame.scale)
    scaled_offset = float((offset - normal @ frame.centre) / length)
    return Wall(
        normal * frame.scale / length, normal / frame.scale * length, scaled_offset, operator
    )


def flat_wall(system: System, boundaries: Sequence[Boundary]) -> Wall:
    """All the conditions on one plane, in scaled coordinates."""
    plane = boundaries[0].plane
    assert plane is not None
    rows = []
    for constraint in (c for boundary in boundaries for c in boundary.constraints):
        operator = system.scaled(constraint.operator)
        mixing = np.kron(np.eye(system.copies), constraint.mixing(plane[0][None]))
        rows.append(operator.with_coefficients(mixing @ operator.coefficients))
    return _wall(system, *plane, PolynomialMatrix.stack(rows))


def period_wall(system: System, period: Period) -> Wall:
    wall = _wall(system, np.eye(system.dimension)[period.axis], 0.0, system.identity)
    return replace(wall, offset=(period.high - period.low) / system.frame.scale[period.axis])


def _cosine(first: Wall | Slab, second: Wall | Slab) -> float:
    """The cosine of the angle between two normals, in the user's space."""
    one, other = first.normal @ second.dual, second.normal @ first.dual
    return float(np.sign(one) * np.sqrt(abs(one * other)))


def facing(walls: Sequence[Wall]) -> list[tuple[Wall, Wall]]:
    return [pair for pair in combinations(walls, 2) if _cosine(*pair) <= -1 + NUMERICAL_ZERO]


def _gap(system: System, first: Wall, second: Wall) -> Gap | None:
    axes = set(np.flatnonzero(first.normal))
    charts = [chart for chart in system.charts if axes <= set(chart.free)]
    if not charts or first.offset + second.offset <= 0:
        return None
    chart = next((c for c in charts if not is_free_across(c, first)), charts[0])
    return Gap(Mirrors(system, (first, second)), chart)


def _between(slab: Slab, first: Wall, second: Wall) -> bool:
    width = slab.spacing * (first.offset + second.offset) / np.pi
    return bool(max(abs(width - 1), np.abs(slab.normal - first.normal).max()) < NUMERICAL_ZERO)


def keeps_levels(system: System, walls: Sequence[Wall], slab: Slab) -> bool:
    """Whether a slab that was found at other coefficients has the levels of this system too."""
    gaps = (_gap(system, *pair) for pair in facing(walls) if _between(slab, *pair))
    return any(gap and gap.allows(slab.known[:6]).all() for gap in gaps)


def _parallel_slabs(
    system: System, walls: Sequence[Wall], known: Sequence[Slab]
) -> list[Slab] | None:
    slabs = []
    for pair in facing(walls):
        slab = next((own for own in known if _between(own, *pair)), None)
        if slab is None or not (slab.is_fixed or keeps_levels(system, pair, slab)):
            if (gap := _gap(system, *pair)) is None:
                return None
            slab = MovedSlab(**vars(slab), gap=gap) if slab else gap.slab()
        if slab is None:
            return None
        slabs.append(slab)
    return slabs


def _unfolded_slabs(walls: Sequence[Wall], count: int) -> list[Slab]:
    """The slabs of the square into which a right isosceles triangle of walls unfolds, whose modes
    are the candidates for the triangle's. Empty if the walls form no such triangle."""
    for first, second in combinations(walls, 2):
        for third in walls:
            halves = [_cosine(leg, third) for leg in (first, second)]
            if abs(_cosine(first, second)) < NUMERICAL_ZERO and np.allclose(
                halves, -np.sqrt(0.5), NUMERICAL_ZERO
            ):
                corner = first.offset * first.dual + second.offset * second.dual
                height = third.offset - corner @ third.normal
                lengths = [abs(height / (leg.dual @ third.normal)) for leg in (first, second)]
                return [
                    even_slab(leg, np.pi / (2 * length), 2 * count)
                    for leg, length in zip((first, second), lengths, strict=True)
                ]
    return []


def _functions_per_node(space: WalledSpace) -> int:
    """How many combinations meet the walls at a typical node; 0 if some variety has none."""
    firsts = [chart for chart in space.charts if chart.primary]
    if len(firsts) < len(space.system.pde.components):
        return 0
    counts = []
    for chart in firsts:
        band = Band.searching(25.0, chart.dimension)
        z = space.nodes(chart, *band.draw(12, np.random.default_rng(0))).z
        if len(z) < 3:
            return 0
        if not space.walls:
            return 1
        misses = space.mirrors.combinations(space.mirrors.orbits(z, chart.variety.index))[0]
        found = (misses < MEETS).sum(axis=1)
        if space.mirrors.only_reflects and found.max() < chart.variety.count:
            return 0
        counts.append(int(found.max()) if np.median(found) > 0 else 0)
    return max(counts) if min(counts) else 0


def walled_space(
    system: System,
    walls: Sequence[Wall],
    periods: Sequence[Wall],
    known: Sequence[Slab] = (),
    functions: int = 0,
) -> WalledSpace | None:
    """The solutions that meet all these walls, or None if they cannot be built in together.

    The `known` slabs and the `functions` at each node may come from other coefficients.
    """
    components = system.pde.components
    # Images of a free function would make it odd or even, and so fix all its higher derivatives.
    if any(not c.dimension or (walls and (c.order or not c.ideal)) for c in components):
        return None
    if any(abs(_cosine(wall, period)) > NUMERICAL_ZERO for wall in walls for period in periods):
        return None
    count = level_count(max(component.dimension for component in components))
    try:
        slabs = _parallel_slabs(system, walls, known)
        if slabs is None:
            return None
        slabs += _unfolded_slabs(walls, count)
        slabs += [even_slab(p, 2 * np.pi / p.offset, count, signed=True) for p in periods]
        if any(abs(_cosine(a, b)) > NUMERICAL_ZERO for a, b in combinations(slabs, 2)):
            return None
        space = WalledSpace(system, (), tuple(walls), tuple(periods), tuple(slabs))
        # The images in walls of one direction close up at any coefficients.
        if not functions or any(abs(_cosine(walls[0], own)) < 1 - NUMERICAL_ZERO for own in walls):
            functions = _functions_per_node(space)
    except EndlessImages:
        return None
    return replace(space, count=functions) if functions else None
