"""One pass over the rows, which gives all that the normal equations of a lattice need of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, tiles
from epgp.compute.hashing import rounded
from epgp.compute.toeplitz import Toeplitz, Transform
from epgp.model.observations import Observations
from epgp.problem.readings import Readings
from epgp.progress import tick
from epgp.solvers.lattices.design import LEVEL_ENTRIES, LatticeDesign
from epgp.solvers.lattices.prior import LatticePrior, observed, random_signs

_NOTHING = (np.zeros((), dtype=np.float32),) * 3


@dataclass(frozen=True, eq=False)
class Density:
    """The Fourier coefficients of the weighted points at which an `operator` is read: `sums` of
    shape (pairs of its rows, levels, differences)."""

    operator: PolynomialMatrix
    sums: Array

    def square(self, pairs: Array) -> Array:
        """A symmetric array (rows, rows, ...) from an entry for each pair of rows."""
        places = np.zeros((self.operator.rows,) * 2, dtype=int)
        for place, pair in enumerate(combinations_with_replacement(range(len(places)), 2)):
            places[pair] = places[pair[::-1]] = place
        return pairs[None] if len(places) == 1 else np.asarray(pairs[places])


@dataclass(frozen=True, eq=False)
class LatticeSums:
    """The sums over rows that the normal equations need. A is the lattice's design, B the border's,
    and W the readings' precisions. Sums of different rows add."""

    densities: dict[bytes, Density]  # which give AᵀWA
    cross: Array  # AᵀWB: (border, lattice)
    corner: Array  # BᵀWB
    targets: Array  # [A, B]ᵀW times the readings, and then times each draw of the noise

    def __add__(self, other: LatticeSums) -> LatticeSums:
        densities = self.densities | other.densities
        for key in self.densities.keys() & other.densities:
            both = self.densities[key].sums + other.densities[key].sums
            densities[key] = replace(densities[key], sums=both)
        return LatticeSums(
            densities,
            self.cross + other.cross,
            self.corner + other.corner,
            self.targets + other.targets,
        )

    def rounded(self, accuracy: float) -> LatticeSums:
        densities = {
            k: replace(d, sums=rounded(d.sums, accuracy)) for k, d in self.densities.items()
        }
        sizes = np.ldexp(1.0, np.frexp(np.diagonal(self.corner))[1] // 2)
        units = accuracy / 100 * np.outer(sizes, sizes)
        cross, targets = rounded(self.cross, accuracy), rounded(self.targets, accuracy)
        return LatticeSums(densities, cross, np.round(self.corner / units) * units, targets)


def _key(operator: PolynomialMatrix) -> bytes:
    used = operator.coefficients.any(axis=(1, 2))
    return operator.exponents[used].tobytes() + operator.coefficients[used].tobytes()


def _quantities(probe: Probe, precisions: Array) -> Iterator[tuple[PolynomialMatrix, Array]]:
    """Operators, each with the points' weights for every pair of its rows."""
    operator = probe.operator
    if probe.mixing is not None:
        pairs = combinations_with_replacement(probe.mixing.T, 2)
        yield operator, np.array([precisions * first * second for first, second in pairs])
        return
    for row, own in enumerate(precisions.reshape(probe.readings, 1, -1)):
        yield operator.with_coefficients(operator.coefficients[:, [row]]), own


def _densities(prior: LatticePrior, probe: Probe, precisions: Array) -> Iterator[Density]:
    operators, weights = zip(*_quantities(probe, precisions), strict=True)
    sites, rows = Toeplitz(prior.lattice.sites).differences, np.vstack(weights)
    transform, levels = Transform(sites, prior.accuracy), prior.levels
    found = np.zeros((len(rows) * levels.count, len(sites)), dtype=complex)
    for tile in tiles(len(probe.points), levels.count, LEVEL_ENTRIES):
        tick()
        points, cardinal = probe.points[tile], levels.weights(probe.points[tile])
        strengths = (row[tile] * level for row in rows for level in cardinal)
        for place, sums in enumerate(transform.sums(prior.lattice.angles(points), strengths)):
            found[place] += sums
    each = found.reshape(len(operators), -1, levels.count, len(sites))
    return map(Density, operators, each)


def _offset_projections(
    prior: LatticePrior, design: LatticeDesign, probe: Probe, members: sparse.csr_array
) -> Array:
    """Aᵀ·membersᵀ. Each channel is transformed from its own points alone."""
    shape = members.shape[0], prior.variances.size
    found = np.zeros(shape, dtype=np.complex64 if prior.is_single else complex)
    for label in np.flatnonzero(np.diff(members.indptr)):
        own = slice(*members.indptr[label : label + 2])
        row, points = np.divmod(members.indices[own], len(probe.points))
        readings = np.zeros((probe.readings, len(points)))
        readings[row, np.arange(len(points))] = members.data[own]
        found[label] = design.projections(probe.take(points), readings.reshape(1, -1)).ravel()
    return found


def _of_chunk(prior: LatticePrior, data: Observations, signs: Array) -> Iterator[LatticeSums]:
    (probe,), deviations = data.probes, data.deviations(prior.noise)
    precisions, count = deviations**-2, prior.offset_count
    for density in _densities(prior, probe, precisions):
        yield LatticeSums({_key(density.operator): density}, *_NOTHING)
    design = prior.design(probe)
    labels, rows = np.minimum(prior.offsets.labels(data), count), np.arange(data.size)
    loadings = precisions * data.scales
    members = sparse.csr_array((loadings, (labels, rows)), shape=(count + 1, data.size))[:count]
    dense = prior.dense_columns(probe)
    weighted = dense * precisions

    def projected(readings: Array) -> Array:
        waves = design.projections(probe, readings).reshape(len(readings), -1)
        return np.hstack([waves, readings @ dense.T, (members @ (readings / precisions).T).T])

    batches = (signs[tile] / deviations for tile in tiles(len(signs), data.size, LEVEL_ENTRIES))
    targets = [projected((data.values * precisions)[None]), *map(projected, batches)]
    offsets = _offset_projections(prior, design, probe, members)
    cross = design.projections(probe, weighted).reshape(len(dense), -1)
    shared = members @ dense.T
    corner = np.block([[weighted @ dense.T, shared.T], [shared, np.diag(members @ data.scales)]])
    cross = np.vstack([cross.astype(offsets.dtype), offsets]) if count else cross
    yield LatticeSums({}, cross, corner, np.vstack(targets))


def lattice_sums(prior: LatticePrior, draws: int, readings: Sequence[Readings]) -> LatticeSums:
    """The sums of some readings, with so many `draws` of their noise."""
    total, space = LatticeSums({}, *_NOTHING), prior.space
    for chunk, data in observed(space, prior.noise, bool(prior.offset_count), readings):
        signs = random_signs(chunk, space.system.copies, draws)
        total = sum(_of_chunk(prior, data, signs), total)
    return total
