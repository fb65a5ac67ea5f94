"""Why a condition is missed, and how far into the region that matters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.basis.system import System, null_space
from epgp.diagnostics.exactness.measuring import Residuals, root_mean_square
from epgp.equations.formulas import describe
from epgp.equations.residuals import is_affine
from epgp.precision import NEGLIGIBLE, SLIGHT
from epgp.region import Boundary, Region
from epgp.region.skin import Hollow
from epgp.region.surfaces import project, usable_widths
from epgp.settings import FEW_POINTS
from epgp.solutions.poles.families import obstacle
from epgp.solutions.walls.building import flat_wall
from epgp.solutions.walls.images import Mirrors, Orbits

# As shares of the box's width: the distance that is near an edge, and the size of cell that the
# adaptive quadrature reaches only at a jump or a kink.
_NEAR, _KINK = 0.03, NEGLIGIBLE
# A residual's spectrum is broad, so its slower parts are taken to lie this far below its middle.
_SLOWER = 10.0


def place(system: System, point: Array) -> str:
    """A scaled point in the user's terms, to the few digits that locating a miss needs."""
    steps = 10.0 ** np.floor(np.log10(system.frame.scale) - 1.5)
    return describe(
        system.pde.variables, np.round(system.frame.positions(point) / steps) * steps + 0
    )


def _across(system: System, boundaries: Sequence[Boundary], size: float) -> tuple[Mirrors, Orbits]:
    """The solutions whose frequency along a flat surface has this `size`, in each direction."""
    wall = flat_wall(system, boundaries)
    mirrors, along = Mirrors(system, [wall]), null_space(wall.dual[None]).T
    # The waves are a little oblique, to keep clear of special frequencies.
    return mirrors, mirrors.orbits(1j * size * (along + 0.03 * along.sum(axis=0)), -1)


def fading(system: System, boundary: Boundary, residuals: Residuals) -> Array:
    """The rate (d,) at which the slowest solution with these residuals decays across their surface.

    It is zero where waves carry them along, and is taken to be so where the surface is curved.
    """
    points, errors = residuals.points, residuals.errors
    is_plain = boundary.plane and boundary.has_constant_coefficients and not system.pde.layering
    if not is_plain or len(points) < 3 or not errors.any():
        return np.zeros(system.dimension)
    distances, nearest = (np.asarray(found)[:, 1] for found in KDTree(points).query(points, 2))
    roughness = root_mean_square(errors - errors[nearest]) / root_mean_square(errors)
    frequency = roughness / root_mean_square(distances) / _SLOWER
    # The readings fix an unknown source, so homogeneous solutions would correct the residual.
    system = replace(system, pde=system.pde.source_free or system.pde)
    mirrors, orbits = _across(system, [boundary], frequency)
    rates = np.abs((orbits.z @ mirrors.walls[0].dual).real)[orbits.variety >= 0]
    return np.asarray((rates.min() if len(rates) else 0.0) * mirrors.walls[0].normal)


def outnumber_solutions(system: System, boundaries: Sequence[Boundary]) -> bool:
    """A rank test: whether the equations make the conditions on one plane depend on each other."""
    components, is_plain = system.pde.components, boundaries[0].plane and not system.pde.layering
    if not is_plain or system.dimension == 1 or any(c.order or not c.ideal for c in components):
        return False
    mirrors, orbits = _across(system, boundaries, 1.7)
    operator = mirrors.walls[0].operator
    rows = (operator(orbits.z) @ mirrors.multipliers(orbits)).swapaxes(1, 2)
    rows = rows.reshape(*rows.shape[:2], -1) / operator.row_sizes(orbits.z).max(axis=1)[..., None]
    return bool((np.linalg.matrix_rank(rows, tol=NEGLIGIBLE) < operator.rows).all())


def _agree(system: System, region: Region, one: Boundary, other: Boundary, near: Array) -> bool:
    """Whether two conditions give the same quantities the same values wherever they meet."""
    if np.isnan(
        met := project([one.shape, other.shape], near[None], usable_widths(region.box))
    ).any():
        return True
    shared = [
        (a.value, b.value)
        for a in one.constraints
        for b in other.constraints
        if a.operator == b.operator and not (a.normal_powers.any() or b.normal_powers.any())
    ]
    for pair in shared:
        first, second = (
            value.unchecked(np.vstack([met, region.sample(own, FEW_POINTS, 0)]), system.values)
            for value, own in zip(pair, (one, other), strict=True)
        )
        if not abs(first[0] - second[0]) <= SLIGHT * np.nanmax(np.abs(np.append(first, second))):
            return False
    return bool(shared)


def _nearest_kink(system: System, region: Region, boundary: Boundary, near: Array) -> str:
    """The place where a condition's formulas jump or have a kink; empty if they have none."""
    for rule in region.sharp_points(boundary, system.values):
        if len(kinks := rule.positions[rule.sizes < _KINK]):
            gaps = np.linalg.norm((kinks - near) / system.frame.scale, axis=1)
            steps = 10.0 ** np.floor(np.log10(system.frame.scale) - 6)
            return rule.describe(
                system.pde.variables, np.round(kinks[gaps.argmin()] / steps) * steps + 0
            )
    return ""


def causes(
    system: System, region: Region, hollow: Hollow | None, boundary: Boundary, residuals: Residuals
) -> Iterator[str]:
    """What keeps smooth solutions from meeting a condition."""
    worst = place(system, residuals.worst_point)
    if any(c.residual and not is_affine(c.residual) for c in boundary.constraints):
        yield "it is nonlinear, and may have no solution that Newton's method reaches"
    if hollow is not None:
        where = place(system, system.frame.normalised(hollow.position))
        shape = "has a hole" if hollow.is_hole else "has a re-entrant corner or a bay"
        if cause := obstacle(system):
            yield f"the region {shape} at {where}, and no singular solutions are known: {cause}"
            return
        yield f"the region {shape} at {where}, and the poles there have not converged"
    sizes, widths = np.abs(residuals.errors), usable_widths(region.box)
    peaks = system.frame.positions(residuals.points[sizes > 0.5 * sizes.max()])
    others = [b for b in region.boundaries if b.surface != boundary.surface]
    edges = [*(other.shape for other in others), *boundary.where]
    near = np.reshape([np.abs(e.distance(peaks, widths)) < _NEAR for e in edges], (-1, len(peaks)))
    # An edge is to blame if the large misses keep to the edges.
    shares = near.mean(axis=1) * (near.any(axis=0).mean() > 0.5)
    corner = others[shares[: len(others)].argmax()] if shares[: len(others)].any() else None
    position = system.frame.positions(residuals.worst_point)
    if corner is not None and _agree(system, region, boundary, corner, position):
        corner, shares = None, 0 * shares
    if corner is not None:
        yield f"it disagrees with `{corner.text}` at the corner where they meet"
    kinks = ((own, _nearest_kink(system, region, own, position)) for own in (boundary, *others))
    rough, kink = next(((own, kink) for own, kink in kinks if kink), (boundary, ""))
    if kink and rough is boundary:
        yield f"its values have a jump or a kink at {kink}, and are missed most at {worst}"
    elif corner is None and shares.any():
        yield f"its values have a jump or a kink, and are missed most at {worst}"
    elif corner is None and kink:
        yield f"it is missed most at {worst}, and `{rough.text}` has a jump or a kink at {kink}"
    elif corner is None:
        yield (
            f"it is missed most at {worst}, so it has finer detail than the prior resolves, or "
            "the data or the other conditions do not allow it"
        )
