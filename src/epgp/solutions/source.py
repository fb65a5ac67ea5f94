"""A source that is spread in space: its scaled values, and the residuals of solutions for it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array, at_most
from epgp.basis.blocks import Basis, basis_size
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.compute.evaluation import evaluate
from epgp.compute.features import Probe
from epgp.precision import NUMERICAL_ZERO
from epgp.region.lattice import kronecker
from epgp.region.quadrature import Quadrature, source_quadrature
from epgp.settings import MANY_POINTS


@dataclass(frozen=True, eq=False)
class SpreadSource:
    """The equations and their sources, with each row scaled to unit size. If both are real, the
    `system` has one copy of the unknowns, and `on_copies` restores the field's `copies`."""

    system: System
    copies: int

    @staticmethod
    def of(system: System) -> SpreadSource:
        pde = system.pde
        is_complex = pde.is_complex or any(source.expression.is_complex for source in pde.sources)
        return SpreadSource(system if is_complex else replace(system, copies=1), system.copies)

    @cached_property
    def sizes(self) -> Array:
        return self.system.equations.row_sizes(np.zeros(self.system.dimension))

    @cached_property
    def operator(self) -> PolynomialMatrix:
        equations = self.system.equations
        return equations.with_coefficients(equations.coefficients / self.sizes[:, None])

    def rank(self, varying: Array) -> int:
        """The rank of the symbol, at a generic frequency that is zero wherever `varying` is
        zero."""
        z = np.random.default_rng(0).normal(size=(len(varying), 2)) @ [1, 1j] * varying
        rows = self.operator(z) / self.operator.row_sizes(z)[:, None]
        return int(np.linalg.matrix_rank(rows, tol=NUMERICAL_ZERO))

    def points(self, count: int, seed: int) -> Array:
        """Points that crowd towards the faces of the box, where a fit is weakest."""
        unit = kronecker(count, self.system.dimension, np.random.default_rng(seed))
        return np.asarray(np.cos(np.pi * unit))

    @cached_property
    def _quadrature(self) -> Quadrature:
        return source_quadrature(self.system.sources, self.system.frame.box, self.system.values)

    @cached_property
    def test_points(self) -> Array:
        """Even points of the box, and others on any narrow peak."""
        fine = self.system.frame.normalised(self._quadrature.positions[~self._quadrature.is_broad])
        return np.vstack([self.points(MANY_POINTS, seed=1), at_most(fine, MANY_POINTS)])

    def values(self, points: Array) -> Array:
        """The sources at scaled points: (n, equations)."""
        system, positions = self.system, self.system.frame.positions(points)
        columns = [source(positions, system.values) for source in system.sources]
        return np.asarray(np.stack(columns, axis=1) / self.sizes)

    def _misfits(self, basis: Basis, points: Array) -> tuple[Array, Array]:
        wanted = self.values(points).T
        reached = evaluate(basis, np.ones(basis_size(basis)), Probe(points, self.operator))
        return np.abs(reached.reshape(wanted.shape) - wanted), np.abs(wanted)

    def residual(self, basis: Basis, points: Array) -> float:
        """The largest residual at the points, relative to the source's largest value there."""
        misfits, sizes = self._misfits(basis, points)
        return float(misfits.max() / (sizes.max() or 1.0))

    def integrated_residual(self, basis: Basis) -> float:
        rule = self._quadrature
        misfits, _ = self._misfits(basis, self.system.frame.normalised(rule.positions))
        return float(misfits.sum(axis=0) @ rule.shares)

    def on_copies(self, block: Exponentials) -> Exponentials:
        others = [np.zeros_like(block.coefficients)] * (self.copies - self.system.copies)
        terms = np.concatenate([block.coefficients, *others], axis=3)
        return replace(block, coefficients=terms, paired=False)
