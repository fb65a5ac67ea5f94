"""Walls by parametrisation, for a controllable system (arXiv 2002.00818 and 2205.03185).

Its solutions are B(∂)g for a free potential g. If a wall is the zeros of a polynomial p, then
B(∂)(pᵏ·g) meets its conditions for some power k, whatever g is. That is exact on curved walls too,
and forces no symmetry on the field.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.basis.blocks import basis_size
from epgp.basis.charts import Chart
from epgp.basis.exponentials import Exponentials, combinations
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to, monomials
from epgp.basis.system import System, null_space
from epgp.compute.features import Probe, features
from epgp.precision import CANCELLED, NEGLIGIBLE, NUMERICAL_ZERO
from epgp.region.lattice import lattice
from epgp.solutions.modes import orthonormal_mixing
from epgp.solutions.space import Space

# The most terms of the walls' polynomial, as each adds to a feature's cost, and its highest power.
_MOST_TERMS, _MOST_POWER = 130, 3
# The most terms of the envelope, and the ratio by which the factor stays under 1 in the region.
_ENVELOPE_TERMS, _HEADROOM = 30, 1.1
# A packet has waves up to this frequency times its width, and at most so many of them.
_PACKET_BAND, _PACKET_WAVES = 4.5, 1500
# The first width is at least this, and there are at most so many packets of each.
_NARROWEST, _MOST_PACKETS = 0.12, 60
# Relative to the size of their terms: what counts as zero in conditions, and in a null space.
_MET, _NULL = NUMERICAL_ZERO, NEGLIGIBLE


def wall_polynomial(points: Array) -> Array | None:
    """The plane or the convex quadric through some scaled points, as an array of coefficients with
    an axis for each variable. The two branches of a hyperbola would need different potentials."""
    size = points.shape[1]
    for degree in (1, 2):
        exponents = exponents_up_to(degree, range(size), size)
        if (found := null_space(monomials(points, exponents), 100 * _MET)).shape[1] == 1:
            terms = np.zeros((degree + 1,) * size)
            terms[tuple(exponents.T)] = np.where(np.abs(found[:, 0]) > CANCELLED, found[:, 0], 0)
            pairs = np.eye(size, dtype=int)[:, None] + np.eye(size, dtype=int)
            bends = np.pad(terms, (0, 1))[tuple(pairs.T)] * (1 + np.eye(size))
            low, *_, high = np.linalg.eigvalsh(bends)[[0, -1]]
            return terms if low * high >= -_NULL * (low**2 + high**2) else None
    return None


def are_compatible(normals: Sequence[Array | None]) -> bool:
    """Whether walls with these normals, or None for a curved one, can be built in together.

    The potential takes one value on them all. Between a curved wall and another, or in a wedge,
    that would forbid a flow which no polynomial solution supplies.
    """
    flat = [own for own in normals if own is not None]
    if len(flat) < len(normals):
        return len(normals) == 1
    return all(min(abs(a @ b), 1 - abs(a @ b)) < _MET for a, b in itertools.combinations(flat, 2))


def _terms(polynomial: Array) -> tuple[Array, Array]:
    """A polynomial's monomials with all that divide them, and their coefficients."""
    is_used = polynomial != 0
    for axis in range(is_used.ndim):
        is_used = np.flip(np.logical_or.accumulate(np.flip(is_used, axis), axis), axis)
    return np.argwhere(is_used), polynomial[is_used]


@dataclass(frozen=True, eq=False, kw_only=True)
class PotentialSpace(Space):
    """`factor` is the product of the walls' polynomials, and `conditions` read the walls."""

    factor: Array
    conditions: tuple[Probe, ...]

    @property
    def is_unbounded(self) -> bool:
        return False

    @property
    def images(self) -> None:
        return None

    @cached_property
    def _envelope(self) -> Array:
        """The factor 1 − (1 − p)ⁿ, which vanishes on the walls as p does, but levels off away from
        them where p would grow."""
        found = self.factor
        while True:
            wider = scipy.signal.convolve(found, -self.factor, method="direct")
            for part in (found, self.factor):
                wider[tuple(map(slice, part.shape))] += part
            if len(_terms(wider)[0]) > _ENVELOPE_TERMS or len(wider) > 9:
                return found
            found = wider

    @cached_property
    def _parametrisation(self) -> PolynomialMatrix:
        return self.system.parametrisation()

    def _potentials(self, factor: Array, z: Array) -> Exponentials:
        """The factor times exp(z·x) in each potential, scaled to give a field of about size 1."""
        (exponents, terms), columns = _terms(factor), self._parametrisation
        sizes = np.linalg.norm(
            columns.with_coefficients(np.abs(columns.coefficients))(np.abs(z) + 1), axis=1
        )
        each = np.einsum("m,nr,rs->nmrs", terms, 1 / sizes, np.eye(columns.columns))
        return Exponentials(z[:, None], each[:, None] + 0j, exponents)

    def solutions(self, chart: Chart, z: Array) -> Exponentials:
        return self._potentials(self._envelope, z).apply(self._parametrisation)

    def derivatives(self, chart: Chart, solutions: Exponentials, weights: Array) -> Exponentials:
        z = solutions.frequencies[:, 0]
        own, tangents = self._potentials(self._envelope, z), self._tangents(chart, z)
        own = replace(own, coefficients=own.coefficients @ weights[:, None, None])
        still = np.zeros((*own.coefficients.shape, tangents.shape[-1]))
        return own.varied(tangents[:, None], still).apply(self._parametrisation)

    def _packets(self, centres: Array, width: float) -> Exponentials | None:
        """The factor times a Gaussian round each centre, as its Fourier series; None if that is too
        long."""
        size, step = self.system.dimension, np.pi / (1 + 2 * width)
        if (reach := int(_PACKET_BAND / width / step)) ** size > _PACKET_WAVES:
            return None
        sites = np.argwhere(np.ones((2 * reach + 1,) * size)) - reach
        sites = sites[len(sites) // 2 :]  # The other half are their conjugates.
        z = 1j * step * sites[np.linalg.norm(sites, axis=1) <= reach]
        if len(z) > _PACKET_WAVES:
            return None
        series = np.exp((z**2).sum(axis=1)[:, None] * width**2 / 2 - z @ centres.T)
        series[0] /= 2
        (exponents, terms), count = _terms(self.factor), self._parametrisation.columns
        each = np.einsum("gs,m,rc->gmrsc", series, terms, np.eye(count))
        each = each.reshape(1, len(z), len(terms), count, -1)
        block = Exponentials(z[None], each, exponents, paired=False).apply(self._parametrisation)
        near = centres + width * np.random.default_rng(0).normal(size=(4, *centres.shape))
        values = features([block], [Probe(near.reshape(-1, size), self.system.identity)])
        sizes = np.sqrt(np.mean(np.sum(values**2, axis=1)))
        return replace(block, coefficients=block.coefficients / sizes)

    @property
    def packets(self) -> list[Exponentials]:
        return self._near_wall

    @cached_property
    def _near_wall(self) -> list[Exponentials]:
        """Solutions that lie along a curved wall, with widths that halve. A body disturbs a field
        on its own scale, which a stationary spectrum would have to spread over the whole region."""
        points, found = self.conditions[0].points, list[Exponentials]()
        if (wall := wall_polynomial(points)) is None or len(wall) < 3:
            return found
        width = max(float(np.ptp(points, axis=0).mean()) / 2, _NARROWEST)
        while len(found) < 4:
            centres, gaps = [points[0]], np.linalg.norm(points - points[0], axis=1)
            while gaps.max() > 0.6 * width:
                centres.append(points[gaps.argmax()])
                gaps = np.minimum(gaps, np.linalg.norm(points - centres[-1], axis=1))
            if len(centres) > _MOST_PACKETS or not (own := self._packets(np.array(centres), width)):
                return found
            found, width = [*found, own], width / 2
        return found

    def _misses(self, block: Exponentials) -> Array:
        """The residuals of each function in the conditions, relative to the size of their terms."""
        sizes = (
            own.term_sizes(np.abs(block.frequencies).max(axis=(0, 1))) for own in self.conditions
        )
        return np.asarray(features([block], self.conditions) / np.concatenate(list(sizes))[:, None])

    @property
    def meets_conditions(self) -> bool:
        z = 1j * np.random.default_rng(0).normal(size=(2, self.system.dimension))
        block = self._potentials(self.factor, z).apply(self._parametrisation)
        return bool(np.abs(self._misses(block)).max() < _MET * np.abs(self.factor).sum())

    def polynomial_solutions(self, degree: int) -> Exponentials:
        every = self.system.polynomial_solutions(degree)
        if not every.size:
            return every
        _, sizes, turn = np.linalg.svd(self._misses(every))
        allowed = turn[np.count_nonzero(sizes > _NULL) :].T
        return replace(every, coefficients=every.coefficients @ allowed)

    def _multiples(self, factor: Array, degree: int) -> Exponentials:
        """The fields whose potentials are the `factor` times a monomial of up to that degree."""
        (exponents, terms), size = _terms(factor), self.system.dimension
        sums = exponents[:, None] + exponents_up_to(max(degree, 0), range(size), size)
        wider, places = np.unique(sums.reshape(-1, size), axis=0, return_inverse=True)
        products, count = np.zeros((len(wider), sums.shape[1])), self._parametrisation.columns
        products[places.reshape(sums.shape[:2]), np.arange(sums.shape[1])] = terms[:, None]
        each = np.einsum("ms,rc->mrsc", products, np.eye(count)).reshape(
            1, 1, len(wider), count, -1
        )
        potentials = Exponentials(np.zeros((1, 1, size)) + 0j, each + 0j, wider, paired=False)
        return potentials.apply(self._parametrisation)

    @property
    def _order(self) -> int:
        return int(self._parametrisation.exponents.sum(axis=1).max())

    def unreached(self, degree: int) -> Exponentials:
        """The polynomial solutions up to that degree which meet the walls, and have no potential
        with the factor. The flow along a channel is one."""
        if not (every := self.polynomial_solutions(degree)).size:
            return every
        reached = self._multiples(
            self.factor, degree + self._order - _terms(self.factor)[0].sum(axis=1).max()
        )
        points = lattice(
            4 * len(reached.exponents) + 4 * len(every.exponents), self.system.dimension, 0.3
        )
        inside = [Probe(2 * points - 1, self.system.identity)]
        wanted, given = (features([own], inside) for own in (every, reached))
        left = wanted - given @ np.linalg.lstsq(given, wanted, rcond=_MET)[0]
        _, sizes, turn = np.linalg.svd(left, full_matrices=False)
        kept = turn[sizes > 1e3 * _NULL * np.linalg.norm(wanted, 2)].T
        return replace(every, coefficients=every.coefficients @ kept)

    @cached_property
    def degree(self) -> int:
        """The degree up to which polynomial solutions are sought that the factor does not reach."""
        return min(int(_terms(self.factor)[0].sum(axis=1).max()), 10 - 2 * self.system.dimension)

    @cached_property
    def _trends(self) -> Exponentials:
        """The unreached solutions, and those that are nearly constant away from the walls."""
        blocks = [self.unreached(self.degree), self._multiples(self._envelope, self._order)]
        joined = combinations(blocks, np.eye(basis_size(blocks)))
        mixing, sizes = orthonormal_mixing(joined)
        kept = sizes > 1e3 * _NULL * sizes[0]
        return joined.combined(mixing[:, kept] / sizes[kept])

    def isolated_solutions(self) -> list[Exponentials]:
        return [replace(self._trends, paired=True)]

    def mode_basis(self) -> tuple[Exponentials, bool]:
        return self._trends, False


def wall_factor(system: System, points: Array, conditions: Sequence[Probe]) -> Array | None:
    """The least power of the polynomial through a wall's `points` that meets its `conditions`.

    None if it would constrain the field more than they do, as for a condition on the slope alone.
    The polynomial solutions that it leaves out then grow in number with their degree.
    """
    factor = polynomial = wall_polynomial(points)
    for _ in range(_MOST_POWER if polynomial is not None else 0):
        assert factor is not None and polynomial is not None
        space = PotentialSpace(system, factor=factor, conditions=tuple(conditions))
        if space.meets_conditions:
            counts = [space.unreached(space.degree + more).size for more in (0, 2)]
            return factor if counts[0] == counts[1] else None
        factor = scipy.signal.convolve(factor, polynomial, method="direct")
    return None


def joined_factor(factors: Sequence[Array], inside: Array) -> Array | None:
    """The product of some factors, scaled to stay under 1 at some points `inside`; None if it is
    too long."""
    factor = reduce(lambda a, b: scipy.signal.convolve(a, b, method="direct"), factors)
    exponents = np.argwhere(factor != 0)
    if np.prod(exponents.max(axis=0) + 1) > _MOST_TERMS:
        return None
    values = monomials(inside, exponents) @ factor[factor != 0]
    return np.asarray(factor / values[np.abs(values).argmax()] / _HEADROOM)
