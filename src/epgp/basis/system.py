"""A system of equations in floating point: scaled, and with a number for every coefficient."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.charts import Chart, Variety
from epgp.basis.exponentials import Exponentials
from epgp.basis.frame import Frame
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to, from_sympy
from epgp.equations.formulas import Formula
from epgp.errors import EPGPError
from epgp.pde import PDE
from epgp.precision import ROUNDING
from epgp.region.layers import Partition


@lru_cache(maxsize=1024)
def _immutable(rows: tuple[Any, ...]) -> sympy.ImmutableMatrix:
    """A cached conversion, since a search for coefficients builds the same matrices many times."""
    return sympy.ImmutableMatrix(rows)


def numeric(pde: PDE, matrix: sympy.Matrix, values: Array) -> PolynomialMatrix:
    """An operator in the user's units, with `values` for the coefficients that are learned.

    With layers, this is the operator of the layer in which its coefficients are largest.
    """
    symbols, parameters = tuple(pde.frequencies), tuple(pde.parameter_symbols)
    layers = pde.in_layers(sympy.ImmutableMatrix(matrix))
    found = (from_sympy(own, symbols, parameters, values) for own in layers)
    return max(found, key=lambda own: np.abs(own.coefficients).sum())


@dataclass(frozen=True, eq=False)
class System:
    """The equations of `pde` in a `frame`.

    The real and imaginary parts of a complex field are carried as two `copies` of the unknowns, so
    that everything downstream stays real. Complex coefficients couple the copies.
    """

    pde: PDE
    frame: Frame
    values: Array
    copies: int = 1
    open_coefficients: bool = False  # see `opened`
    # Steady waves leave their sources as exp(radiation·ikr).
    radiation: int = 1

    @property
    def dimension(self) -> int:
        return len(self.pde.variables)

    @property
    def unknowns(self) -> int:
        return len(self.pde.unknowns) * self.copies

    @property
    def identity(self) -> PolynomialMatrix:
        """The operator that reads every scaled unknown."""
        return PolynomialMatrix.constant(np.eye(self.unknowns), self.dimension)

    def opened(self, units: Array | float = 1.0) -> System:
        """The system with the learned coefficients, in these units, as further free frequencies.
        The charts then give the solutions for many values at once."""
        return replace(self, values=units * np.ones(len(self.values)), open_coefficients=True)

    @property
    def _open(self) -> int:
        return len(self.values) * self.open_coefficients

    def _polynomials(self, rows: Any, *extra: sympy.Symbol) -> PolynomialMatrix:
        """Polynomials in the scaled frequencies, the open coefficients and `extra` symbols."""
        learned, split = tuple(self.pde.parameter_symbols), self._open
        symbols = (*self.pde.frequencies, *learned[:split], *extra)
        matrix = _immutable(tuple(rows)) if isinstance(rows, list) else rows.as_immutable()
        polynomials = from_sympy(matrix, symbols, learned[split:], self.values[split:])
        factors = 1 / self.frame.scale, self.values[:split], np.ones(len(extra))
        return polynomials.stretched(np.concatenate(factors))

    def scaled(self, matrix: sympy.Matrix) -> PolynomialMatrix:
        """An operator on the scaled unknowns.

        It is repeated for each copy, unless it already has columns for all copies. If it differs
        between layers, it has a group of columns for each layer.
        """
        each = self.pde.in_layers(matrix.as_immutable())
        distinct = {own: self._scaled(own) for own in set(each)}
        layers = [distinct[own] for own in each]
        return PolynomialMatrix.stack(layers, axis=1) if layers[1:] else layers[0]

    @cached_property
    def partition(self) -> Partition | None:
        return Partition(self.pde.layering, self.frame.box) if self.pde.layering else None

    def _scaled(self, matrix: sympy.ImmutableMatrix) -> PolynomialMatrix:
        operator, repeats = self._polynomials(matrix), self.unknowns // matrix.cols
        balanced = operator.coefficients * np.tile(self.frame.balance, self.copies // repeats)
        terms = np.kron(np.eye(repeats), balanced.real)
        if np.iscomplexobj(balanced):
            if repeats == 1:
                raise EPGPError("This field is real, so its quantities cannot have the factor `i`.")
            terms = terms + np.kron([[0, -1], [1, 0]], balanced.imag)
        return operator.with_coefficients(terms)

    @cached_property
    def equations(self) -> PolynomialMatrix:
        return self.scaled(self.pde.matrix)

    def parametrisation(self) -> PolynomialMatrix:
        """B of a controllable system, which takes potentials to the scaled unknowns."""
        columns = self._polynomials(self.pde.parametrization())
        terms = np.kron(np.eye(self.unknowns // columns.rows), columns.coefficients.real)
        return columns.with_coefficients(terms / np.tile(self.frame.balance, self.copies)[:, None])

    @cached_property
    def sources(self) -> tuple[Formula, ...]:
        """The source of each row of `equations`."""
        return tuple(g.parts[copy] for copy in range(self.copies) for g in self.pde.sources)

    @cached_property
    def charts(self) -> tuple[Chart, ...]:
        """Every chart of every component."""
        charts, opened = [], tuple(range(self.dimension, self.dimension + self._open))
        repeats = self.unknowns // self.pde.real_matrix.cols
        for index, component in enumerate(self.pde.components):
            variety = Variety(
                index,
                self.equations,
                self._polynomials(list(component.ideal) or [0]),
                component.order,
                component.kernel_dimension * repeats,
                len(component.multipliers) * repeats,
                self.scaled(component.unexplained) if component.embedded else None,
            )
            for place, chart in enumerate(component.charts):
                minimal = self._polynomials([chart.minimal_polynomial], chart.root)
                coordinates = self._polynomials(list(chart.coordinates) or [(0, 1)], chart.root)
                if chart.dependent:
                    coordinates.coefficients[..., 0] *= self.frame.scale[list(chart.dependent)]
                free, dependent = (*chart.free, *opened), tuple(chart.dependent)
                charts.append(Chart(variety, free, dependent, minimal, coordinates, place == 0))
        return tuple(charts)

    @cached_property
    def isolated_solutions(self) -> list[Exponentials]:
        """The solutions at the varieties that are finite sets of points."""
        charts = [chart for chart in self.charts if not chart.dimension]
        roots = [chart.points(np.zeros((1, 0)))[0] for chart in charts]
        return [
            chart.solutions(z[np.isfinite(z).all(axis=1)])
            for chart, z in zip(charts, roots, strict=True)
            if np.isfinite(z).all(axis=1).any()
        ]

    def polynomial_solutions(self, degree: int) -> Exponentials:
        """An orthonormal basis of the polynomial solutions of at most `degree`."""
        exponents = exponents_up_to(degree, range(self.dimension), self.dimension)
        origin = np.zeros((1, self.dimension))
        kernel = null_space(self.equations.macaulay(origin, exponents)[0])
        shape = (1, 1, len(exponents), self.unknowns, kernel.shape[1])
        return Exponentials(origin[None] + 0j, kernel.reshape(shape) + 0j, exponents, paired=False)


def null_space(matrix: Array, tolerance: float = ROUNDING) -> Array:
    """Orthonormal columns that span the kernel of a matrix whose rows may be in any units."""
    sizes = np.abs(matrix).max(axis=1, keepdims=True, initial=0)
    _, values, rows = np.linalg.svd(matrix / np.where(sizes > 0, sizes, 1))
    return np.asarray(rows[np.count_nonzero(values > tolerance) :].conj().T)
