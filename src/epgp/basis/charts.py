"""Points on a variety, and the solutions that belong to them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to
from epgp.precision import ROUNDING, ROUNDOFF, TINY, VANISHING
from epgp.settings import USUAL_STEPS


def adjoint(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2).conj()


def _eigenvalues(companions: Array) -> Array:
    """The eigenvalues of companion matrices. Degrees 1 and 2 use the closed form, since LAPACK's
    overhead would dominate there."""
    if companions.shape[1] == 1:
        return companions[:, 0]
    if companions.shape[1] > 2:
        return np.linalg.eigvals(companions)
    constant, half = companions[:, 0, 1], companions[:, 1, 1] / 2
    root = np.sqrt(half**2 + constant)
    larger = half + np.where((half.conj() * root).real < 0, -root, root)
    return np.column_stack([larger, -constant / np.where(larger == 0, 1, larger)])


def companion_roots(coefficients: Array) -> Array:
    """The roots (n, degree) of polynomials whose coefficients (n, degree + 1) ascend."""
    count, degree = len(coefficients), coefficients.shape[1] - 1
    companion = np.zeros((count, degree, degree), dtype=complex)
    companion[:, 1:, :-1] = np.eye(degree - 1)
    with np.errstate(all="ignore"):
        companion[:, :, -1] = -coefficients[:, :-1] / coefficients[:, -1:]
    finite = np.isfinite(companion).all(axis=(1, 2))
    roots = np.full((count, degree), np.nan, dtype=complex)
    roots[finite] = _eigenvalues(companion[finite])
    return roots


def _least_squares(matrices: Array, targets: Array) -> Array:
    """Batched least squares by the normal equations. Newton steps tolerate the squared condition
    number."""
    if matrices.shape[-1] == 1:
        return np.asarray(adjoint(matrices) @ targets / (adjoint(matrices) @ matrices + TINY))
    sizes = np.maximum(np.linalg.norm(matrices, axis=-2, keepdims=True), VANISHING)
    scaled = matrices / sizes
    normal = adjoint(scaled) @ scaled + ROUNDOFF * np.eye(matrices.shape[-1])
    return np.asarray(np.linalg.solve(normal, adjoint(scaled) @ targets) / adjoint(sizes))


@dataclass(frozen=True, eq=False)
class Variety:
    """One component of the system, in scaled coordinates."""

    index: int
    equations: PolynomialMatrix
    generators: PolynomialMatrix  # a column
    order: int  # of the multipliers, in x
    kernel_dimension: int
    count: int  # multipliers
    unexplained: PolynomialMatrix | None  # tells an embedded variety's own solutions from others

    def misses(self, z: Array) -> Array:
        """At points (..., d), the largest residual of a generator, relative to its terms' size."""
        residuals = np.abs(self.generators(z)[..., 0]) / self.generators.row_sizes(z)
        return np.asarray(residuals.max(axis=-1))


@dataclass(frozen=True, eq=False)
class Chart:
    """A variety as a many-valued function of its free frequencies."""

    variety: Variety
    free: tuple[int, ...]
    dependent: tuple[int, ...]
    minimal_polynomial: PolynomialMatrix  # in the frequencies and, last, a root
    coordinates: PolynomialMatrix  # a row (numerator, denominator) per dependent variable
    primary: bool

    @property
    def dimension(self) -> int:
        return len(self.free)

    @property
    def branches(self) -> int:
        return int(self.minimal_polynomial.exponents[:, -1].max())

    @cached_property
    def exponents(self) -> Array:
        size = len(self.free) + len(self.dependent)
        return exponents_up_to(self.variety.order, self.dependent, size)

    @cached_property
    def _jacobian(self) -> PolynomialMatrix:
        """The Jacobian of the generators, with a column for each frequency."""
        return PolynomialMatrix.stack(self.variety.generators.gradient, axis=1)

    def points(self, free: Array) -> Array:
        """All points (n, branches, d) over the free frequencies; NaN where a root escapes."""
        size = self.exponents.shape[1]
        z = np.zeros((len(free), self.branches, size + 1), dtype=complex)
        z[:, :, self.free] = free[:, None]
        if not self.dependent:
            return z[..., :-1]
        polynomial = self.minimal_polynomial
        by_power = np.eye(self.branches + 1)[polynomial.exponents[:, -1]]
        spread = polynomial.with_coefficients(polynomial.coefficients * by_power[:, None])
        z[..., -1] = 1
        z[..., -1] = companion_roots(spread(z[:, 0])[:, 0])
        with np.errstate(all="ignore"):
            fractions = self.coordinates(z)
            z[:, :, self.dependent] = fractions[..., 0] / fractions[..., 1]
        return self.polish(z[..., :-1].reshape(-1, size)).reshape(len(free), self.branches, size)

    def nearest(self, z: Array) -> Array:
        """The points with the free frequencies of z (n, d) that lie closest to it."""
        roots = self.points(z[:, self.free])
        # A change of sign leaves two roots equally far. A slight turn decides, and not rounding.
        gaps = roots - z[:, None] * (1 + 1e-9j)
        distances = np.nan_to_num(np.abs(gaps).sum(axis=-1), nan=np.inf)
        closest = roots[np.arange(len(z)), distances.argmin(axis=1)]
        return np.where(np.isfinite(closest), closest, z)

    def polish(self, z: Array) -> Array:
        """Newton's method on the dependent frequencies of z (n, d); NaN where it fails."""
        z = z.copy()
        generators = self.variety.generators
        error = np.zeros(len(z))
        active = np.flatnonzero(np.isfinite(z).all(axis=1))
        for _ in range(USUAL_STEPS if self.dependent else 0):
            sizes = generators.row_sizes(z[active])[..., None]
            residual = generators(z[active]) / sizes
            error[active] = np.abs(residual).max(axis=(1, 2))
            moving = error[active] > 6e-16
            if not moving.any():
                break
            active = active[moving]
            jacobian = self._jacobian(z[active])[..., self.dependent] / sizes[moving]
            z[active[:, None], self.dependent] -= _least_squares(jacobian, residual[moving])[..., 0]
        z[error > ROUNDING] = np.nan
        return z

    def tangents(self, z: Array) -> Array:
        """The derivatives (n, d, dimension) of z in its free frequencies."""
        tangents = np.zeros((*z.shape, self.dimension), dtype=complex)
        tangents[:, self.free] = np.eye(self.dimension)
        if self.dependent and self.free:
            jacobian = self._jacobian(z) / self.variety.generators.row_sizes(z)[..., None]
            tangents[:, self.dependent] = -_least_squares(
                jacobian[..., self.dependent], jacobian[..., self.free]
            )
        return tangents

    def _macaulay(self, z: Array, *operators: PolynomialMatrix) -> list[Array]:
        """The Macaulay matrix of each operator, with its rows divided by the equations' sizes."""
        sizes = np.tile(self.variety.equations.row_sizes(z), len(self.exponents))[..., None]
        return [operator.macaulay(z, self.exponents) / sizes for operator in operators]

    def solutions(self, z: Array) -> Exponentials:
        """The solutions at the points z (n, d), with orthonormal multipliers.

        Exact multipliers degenerate at special frequencies, so these come from a numerical
        kernel whose dimension is known exactly.
        """
        variety = self.variety
        columns = len(self.exponents) * variety.equations.columns
        if variety.kernel_dimension == columns:
            kernel = np.broadcast_to(np.eye(columns, dtype=complex), (len(z), columns, columns))
        else:
            kernel = null_vectors(self._macaulay(z, variety.equations)[0], variety.kernel_dimension)
        if variety.unexplained is not None:
            seen = variety.unexplained.macaulay(z, self.exponents) @ kernel
            kernel = kernel @ adjoint(np.linalg.svd(seen)[2][:, : variety.count])
        shape = (len(z), 1, len(self.exponents), variety.equations.columns, kernel.shape[-1])
        return Exponentials(z[:, None], kernel.reshape(shape), self.exponents)

    def derivatives(self, solutions: Exponentials, tangents: Array) -> Exponentials:
        """The derivatives of `solutions` along `tangents` (n, d, p), which are solutions too.

        Differentiating M(z)·B = 0 gives dB = −M⁺·dM·B, which keeps the multipliers smooth.
        """
        equations, z = self.variety.equations, solutions.frequencies[:, 0]
        nodes, _, count, unknowns, functions = solutions.coefficients.shape
        flat = solutions.coefficients.reshape(nodes, count * unknowns, functions)
        rank = count * unknowns - self.variety.kernel_dimension
        change = np.zeros((*flat.shape, tangents.shape[-1]), dtype=complex)
        if rank:
            matrix, *slopes = self._macaulay(z, equations, *equations.gradient)
            steps = pseudo_inverse(matrix, rank) @ (np.array(slopes) @ flat)
            change -= np.einsum("anfr,nap->nfrp", steps, tangents)
        shape = (*solutions.coefficients.shape, tangents.shape[-1])
        return solutions.varied(tangents[:, None], change.reshape(shape))


def null_vectors(matrices: Array, count: int) -> Array:
    """The right singular vectors of each matrix's `count` least singular values, as columns."""
    wide = matrices.shape[-2] < matrices.shape[-1]
    rows = np.linalg.svd(matrices, full_matrices=wide)[2]
    return adjoint(rows[..., rows.shape[-2] - count :, :])


def pseudo_inverse(matrices: Array, rank: int) -> Array:
    left, values, right = np.linalg.svd(matrices, full_matrices=False)
    scaled = adjoint(right[:, :rank]) / np.maximum(values[:, None, :rank], ROUNDING)
    return np.asarray(scaled @ adjoint(left[..., :rank]))
