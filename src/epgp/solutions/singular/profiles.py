"""The solutions that are a multiplier times any function of a complex coordinate.

If all terms of each equation have one order, its variety is a set of lines t·z. A solution
B(η)·exp(t·ζ) then holds for every t, and so f(ζ) may take the place of the exponential. Unknowns
may differ in order, as a pressure does from a velocity (Douglis and Nirenberg).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import sympy
from scipy.sparse.csgraph import connected_components

from epgp.arrays import Array
from epgp.basis.branches import Analytic
from epgp.basis.frame import coupled_groups
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System, null_space, numeric
from epgp.pde import PDE
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO, SLIGHT

_NULL = 1e-10


def _offsets(equations: PolynomialMatrix) -> Array | None:
    """For each unknown, the order of the derivative of f that it carries (its Douglis–Nirenberg
    weight). None if no such orders make the equations homogeneous."""
    terms, rows, columns = np.nonzero(equations.coefficients)
    table = np.hstack([np.eye(equations.columns)[columns], -np.eye(equations.rows)[rows]])
    orders = equations.exponents[terms].sum(axis=1)
    found = np.linalg.lstsq(table, -orders)[0]
    if np.abs(table @ found + orders).max() > SLIGHT:
        return None
    offsets, groups = found[: equations.columns], coupled_groups(equations)
    least = np.array([offsets[groups == own].min() for own in groups])
    return np.asarray(np.round(offsets - least).astype(int))


@lru_cache(maxsize=64)
def _top_factors(pde: PDE) -> list[sympy.Expr] | None:
    """The distinct factors of the varieties' highest terms; None unless they are curves."""
    found = set[sympy.Expr]()
    for component in pde.components:
        if len(component.ideal) != 1:
            return None
        terms = sympy.Poly(component.ideal[0], *pde.frequencies).as_dict()
        top = {powers: own for powers, own in terms.items() if sum(powers) == max(map(sum, terms))}
        factors = sympy.factor_list(sympy.Poly(top, *pde.frequencies).as_expr(), *pde.frequencies)
        found |= {own for own, _ in factors[1]}
    return sorted(found, key=str)


@dataclass(frozen=True, eq=False)
class SingularProfiles:
    """The solutions f(ζ) of some homogeneous `equations`, which are a system's own if it
    `is_exact`, and otherwise its highest terms. The energy holds the derivatives of f up to the
    `energy_order`."""

    equations: PolynomialMatrix
    offsets: Array
    lines: Array  # (G, 2): a point of each line of the variety, without its conjugate
    degree: int  # of the multipliers
    energy_order: int
    is_exact: bool

    def block(self, centre: Array, cut: Array, gap: float = 0.0) -> Analytic:
        """One node with every multiplier, whose cut runs from the centre by that step."""
        z = -self.lines / (self.lines @ cut)[:, None]
        z = np.where((z.imag @ z[0].imag > 0)[:, None], z, z.conj())
        size, count = float(np.linalg.norm(z[0])), self.equations.columns
        powers, unknowns = np.divmod(np.arange((self.degree + 1) * count), count)
        pairs = np.column_stack([powers, powers + self.offsets[unknowns]])
        exponents, places = np.unique(pairs, axis=0, return_inverse=True)
        every = np.zeros((1, len(z), len(exponents), count, len(powers)), dtype=complex)
        every[:, :, places.ravel(), unknowns, np.arange(len(powers))] = 1
        block = Analytic(
            np.zeros((1, *z.shape), dtype=complex),
            every,
            exponents,
            centre=centre,
            coordinates=z / size,
            parameters=np.zeros((1, 4), dtype=complex),
            gap=gap,
            is_endless=True,
        )
        sizes = self.equations.row_sizes(np.abs(z[0]) / size)[:, None]
        parts = []
        for image, left in enumerate(block.apply(self.equations).coefficients[0] / sizes):
            left = np.where(np.abs(left) > NUMERICAL_ZERO * np.abs(z[image]).max() / size, left, 0)
            kernel = null_space(left.reshape(-1, len(powers)), _NULL)
            parts.append(every @ kernel * (np.arange(len(z)) == image)[:, None, None, None])
        terms = np.concatenate(parts, axis=-1) * (size**self.offsets)[:, None]
        return replace(block, coefficients=terms, coordinates=z)


@lru_cache(maxsize=64)
def profiles(system: System) -> SingularProfiles | None:
    """The profiles of a steady elliptic system in the plane. If it is not homogeneous, it must be
    one equation of second order."""
    pde, equations = system.pde, system.equations
    if system.dimension != 2 or pde.time is not None or not (factors := _top_factors(pde)):
        return None
    orders = equations.exponents.sum(axis=1)
    if not (is_exact := _offsets(equations) is not None):
        if len(pde.unknowns) > 1 or orders.max() != 2:
            return None
        equations = equations.with_coefficients(
            equations.coefficients * (orders == 2)[:, None, None]
        )
    offsets, lines = _offsets(equations), list[Array]()
    assert offsets is not None
    for factor in factors:
        own = numeric(pde, sympy.ImmutableMatrix([factor]), system.values)
        own = own.stretched(1 / system.frame.scale)
        terms = np.zeros(own.exponents.sum(axis=1).max() + 1)
        np.add.at(terms, own.exponents[:, 1], own.coefficients.real[:, 0, 0])
        roots = np.roots(terms[::-1])
        if len(roots) < len(terms) - 1 or (np.abs(roots.imag) < NEGLIGIBLE * np.abs(roots)).any():
            return None
        lines += [np.array([1, root]) for root in roots[roots.imag > 0]]
    slopes = np.array(lines)[:, 1]
    labels = connected_components(np.abs(slopes[:, None] / slopes - 1) < NEGLIGIBLE)[1]
    distinct = np.array(lines)[np.unique(labels, return_index=True)[1]]
    # Of the equations that hold an unknown of the lowest order, the lowest tells the energy.
    terms, _, columns = np.nonzero(equations.coefficients)
    lowest = orders[terms[offsets[columns] == 0]].min()
    degree = sum(own.order + 1 for own in pde.components) - 1 if is_exact else 0
    return SingularProfiles(
        equations, offsets, distinct, degree, int(max(offsets.max(), lowest // 2)), is_exact
    )
