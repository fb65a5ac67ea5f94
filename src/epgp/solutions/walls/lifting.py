"""One exact solution that takes the walls' values, so that the rest need only vanish there."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import exponents_up_to
from epgp.basis.system import System
from epgp.compute.features import Probe, features
from epgp.precision import NUMERICAL_ZERO
from epgp.solutions.walls.images import EndlessImages, Mirrors, Wall

# The most frequencies of wall values that are lifted exactly, and the degrees that are tried.
_MAX_FREQUENCIES, _DEGREES = 40, (0, 1, 2, 4)


def _solutions_at(system: System, z: Array, degree: int) -> Exponentials:
    degree = degree if not z.any() and system.dimension < 4 else min(degree, 2)
    exponents = exponents_up_to(degree, range(system.dimension), system.dimension)
    sizes = np.tile(system.equations.row_sizes(z), len(exponents))
    _, values, rows = np.linalg.svd(system.equations.macaulay(z, exponents) / sizes[:, None])
    kernel = rows[np.count_nonzero(values > NUMERICAL_ZERO) :].conj().T
    shape = (1, 1, len(exponents), system.unknowns, kernel.shape[1])
    return Exponentials(z[None, None], kernel.reshape(shape), exponents)


def _frequencies(system: System, walls: Sequence[Wall], seeds: Array) -> Array:
    """The seeds, and the points of the varieties that agree with them along the walls."""
    found = [seeds]
    for wall in walls:
        try:
            orbits = Mirrors(system, [wall]).orbits(seeds, len(system.pde.components))
            found.append(orbits.z[orbits.variety >= 0])
        except EndlessImages:
            continue
    z = np.concatenate(found)
    return np.asarray(z[np.unique(np.round(z, 6) + 0, axis=0, return_index=True)[1]])


def lifting(
    system: System, walls: Sequence[Wall], seeds: Array, probes: Sequence[Probe], values: Array
) -> tuple[Exponentials, ...] | None:
    """A solution with these `values` at the probes, from frequencies related to the `seeds`.

    Its polynomial factors have the least degree that will do. A wall at a constant level so gives
    that constant, and no slope that the rest of the field would have to undo.
    """
    frequencies = _frequencies(system, walls, np.vstack([np.zeros(system.dimension) + 0j, seeds]))
    sizes = np.concatenate([np.full(p.size, np.abs(p.operator.coefficients).max()) for p in probes])
    wanted = values / sizes
    for degree in _DEGREES if len(frequencies) <= _MAX_FREQUENCIES else ():
        basis = [block for z in frequencies if (block := _solutions_at(system, z, degree)).size]
        if not basis:
            continue
        design = features(basis, probes) / sizes[:, None]
        weights = np.linalg.lstsq(design, wanted, rcond=NUMERICAL_ZERO)[0]
        if np.abs(design @ weights - wanted).max() <= NUMERICAL_ZERO * np.abs(wanted).max():
            parts = np.split(weights[:, None], np.cumsum([block.size for block in basis])[:-1])
            return tuple(block.combined(part) for block, part in zip(basis, parts, strict=True))
    return None
