"""Refusing conditions on one surface that give the same quantity two values."""

from collections.abc import Sequence

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.equations.formulas import describe
from epgp.errors import EquationError
from epgp.pde import PDE
from epgp.precision import HALF_DIGITS, NEGLIGIBLE, NUMERICAL_ZERO
from epgp.region.boundaries import Boundary, Constraint
from epgp.region.region import Region
from epgp.region.sampling import Sampler
from epgp.region.surfaces import TOLERANCE, inside_all, usable_widths
from epgp.settings import FEW_POINTS


def check_agreement(pde: PDE, region: Region) -> None:
    widths = usable_widths(region.box)
    box = region.box + np.outer([-1, 1], widths * (region.box[0] == region.box[1]))
    for surface in {boundary.surface for boundary in region.boundaries}:
        group = [
            b for b in region.boundaries if b.surface == surface and b.has_constant_coefficients
        ]
        constraints = [constraint for boundary in group for constraint in boundary.constraints]
        if len(constraints) > 1 and not all(c.value.is_zero for c in constraints):
            samples = [
                Sampler(b.shape, [*region.fences, *b.where], box)(FEW_POINTS, 0) for b in group
            ]
            _check_group(pde, group, np.concatenate(samples), box)


def _check_group(pde: PDE, group: Sequence[Boundary], points: Array, box: Array) -> None:
    rng = np.random.default_rng(0)
    generic, widths = rng.uniform(0.5, 1.5, len(pde.learned)), box[1] - box[0]
    pairs = [(boundary, constraint) for boundary in group for constraint in boundary.constraints]
    tables = _coefficients(pde, [constraint for _, constraint in pairs], generic)
    rows = np.stack(
        [c.mixing(b.normals(points)) @ table for (b, c), table in zip(pairs, tables, strict=True)]
    )
    # Values off the surface give the scale against which sin(pi*x) is zero at x = 1.
    everywhere = np.concatenate([points, rng.uniform(box[0], box[1], (FEW_POINTS, len(widths)))])
    values = np.stack([c.value.unchecked(everywhere, generic) for _, c in pairs])
    scales = np.abs(np.where(np.isfinite(values), values, 0)).max(axis=1)
    # Pieces that only touch do not overlap.
    active = np.stack([inside_all(b.where, points, widths, -TOLERANCE) for b, _ in pairs])
    active &= np.isfinite(values[:, : len(points)]) & (np.abs(rows).max(axis=2) > 0)
    for point in np.flatnonzero(active.sum(axis=0) > 1):
        here = np.flatnonzero(active[:, point])
        clashing = _clashing(rows[here, point], values[here, point], scales[here])
        if clashing.any():
            texts = dict.fromkeys(f"`{pairs[index][0].text}`" for index in here[clashing])
            verb = "contradict each other" if len(texts) > 1 else "contradicts itself"
            raise EquationError(
                f"{' and '.join(texts)} {verb} at {describe(pde.variables, points[point])}. "
                "Correct the values, or keep the conditions apart with `where`."
            )


def _clashing(matrix: Array, values: Array, scales: Array) -> Array:
    """Which rows take part in a linear dependence that the values do not share."""
    columns = np.abs(matrix).max(axis=0)
    matrix = matrix / np.where(columns > 0, columns, 1)
    sizes = np.abs(matrix).max(axis=1)
    left, strengths, _ = np.linalg.svd(matrix / sizes[:, None])
    dependences = left[:, np.count_nonzero(strengths > NEGLIGIBLE) :]
    projector = dependences @ dependences.conj().T
    projector[np.abs(projector) < NUMERICAL_ZERO] = 0
    misfits = np.abs(projector @ (values / sizes))
    return np.asarray(misfits > HALF_DIGITS * (np.abs(projector) @ (scales / sizes)))


def _coefficients(pde: PDE, constraints: Sequence[Constraint], values: Array) -> list[Array]:
    """For each constraint, a table of its terms' factors on each derivative of each unknown."""
    numbers = dict(zip(pde.parameter_symbols, values, strict=True))
    columns: dict[tuple[int, tuple[int, ...]], int] = {}
    found = []
    for index, constraint in enumerate(constraints):
        for (term, unknown), entry in pde.in_layers(constraint.operator)[0].todok().items():
            for orders, coefficient in sympy.Poly(entry.subs(numbers), *pde.frequencies).terms():
                column = columns.setdefault((unknown, orders), len(columns))
                found.append((index, term, column, complex(coefficient)))
    tables = [np.zeros((c.operator.rows, len(columns)), complex) for c in constraints]
    for index, term, column, coefficient in found:
        tables[index][term, column] = coefficient
    return tables
