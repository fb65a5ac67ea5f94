"""A particular solution of A(∂) f = g. It is the mean to which the homogeneous prior is added."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from epgp.algebra.potentials import find_parametrization
from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System, numeric
from epgp.equations.formulas import Formula
from epgp.errors import EquationError
from epgp.precision import HALF_DIGITS, NEGLIGIBLE, NUMERICAL_ZERO, ROUNDING, SLIGHT
from epgp.settings import FEW_POINTS, SOME_POINTS
from epgp.solutions.fourier import fourier_solution
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.odes import ode_responses
from epgp.solutions.source import SpreadSource

# A symbol this small against its terms counts as resonant. Dividing by it would give a huge
# solution, most of which the homogeneous part then had to cancel.
_RESONANCE = SLIGHT
# Each resonance raises the degree of a particular solution. These limit that, and its matrix.
_MAX_EXTRA_DEGREE = 12
_MAX_MACAULAY_COLUMNS = 700

# The polynomial at one frequency: for each monomial, its coefficient in each equation.
_Polynomial = dict[tuple[int, ...], Array]


@dataclass(frozen=True, eq=False)
class Particular:
    """The sum of all features of `basis`, in the system's scaled coordinates and unknowns.

    `residual` is the largest misfit in the equations at fresh points, relative to the source.
    """

    basis: tuple[Block, ...]
    exact: bool
    residual: float


def particular_solution(system: System) -> Particular:
    """A particular solution. It is exact if the source is a sum of polynomials times exponentials,
    or the system is an ODE. Otherwise it is a Fourier series, with a residual."""
    if not system.pde.has_spread_source:
        return Particular((), True, 0.0)
    given = SpreadSource.of(system)
    basis = _exact_solution(given)
    residual = (
        math.inf if basis is None else given.residual(basis, given.points(FEW_POINTS, seed=1))
    )
    exact = residual < HALF_DIGITS
    if not exact and system.dimension == 1:
        with suppress(NoResponse), np.errstate(all="ignore"):
            return Particular(tuple(ode_responses(system)), True, 0.0)
    if basis is None or not exact:
        _check_compatible(given)
        basis, residual = fourier_solution(given)
    return Particular(tuple(map(given.on_copies, basis)), exact, residual)


def _exact_solution(given: SpreadSource) -> list[Exponentials] | None:
    terms = _terms_by_frequency(given)
    if terms is None:
        return None
    basis = []
    for frequency, polynomial in terms:
        block = _solve_at(given.operator, frequency, polynomial)
        if block is None:
            return None
        basis.append(block)
    return basis


def _terms_by_frequency(given: SpreadSource) -> list[tuple[Array, _Polynomial]] | None:
    """The source as the real part of a sum, with conjugate terms joined."""
    system, frame = given.system, given.system.frame
    groups: list[tuple[Array, _Polynomial]] = []
    for row, source in enumerate(system.sources):
        terms = source.exponential_terms(frame.centre, frame.scale, system.values)
        if terms is None:
            return None
        for key, polynomial in terms.items():
            z = np.array(key)
            # Rounding may tell apart two frequencies that the equations need to be one.
            known = np.array([frequency for frequency, _ in groups]).reshape(-1, len(z))
            gaps = np.abs(known[:, None] - [z, z.conj()]).max(axis=2)
            matches = np.argwhere(gaps <= ROUNDING * (1 + np.abs(z).max()))
            index, conjugate = matches[0] if len(matches) else (len(groups), 0)
            if not len(matches):
                groups.append((z, {}))
            for exponents, coefficient in polynomial.items():
                column = groups[index][1].setdefault(exponents, np.zeros_like(given.sizes) + 0j)
                scaled = coefficient / given.sizes[row]
                column[row] += scaled.conjugate() if conjugate else scaled
    return groups


def _solve_at(operator: PolynomialMatrix, z: Array, source: _Polynomial) -> Exponentials | None:
    """B(x)·exp(z·x) of the lowest degree that the operator takes to source(x)·exp(z·x)."""
    with np.errstate(over="ignore"):
        peak = np.exp(np.abs(z.real).sum())
    if not np.isfinite(peak):
        return None
    sizes, steps = operator.row_sizes(z), np.eye(len(z), dtype=int)
    divisors = {d for k in source for d in itertools.product(*(range(e + 1) for e in k))}
    exponents = np.array(sorted(divisors))
    fallback = None
    for _ in range(_MAX_EXTRA_DEGREE + 1):
        if len(exponents) * operator.columns > _MAX_MACAULAY_COLUMNS:
            break
        nothing = np.zeros(operator.rows)
        target = np.concatenate([source.get(tuple(k), nothing) * peak / sizes for k in exponents])
        matrix = operator.macaulay(z, exponents) / np.tile(sizes, len(exponents))[:, None]
        left, strengths, right = np.linalg.svd(matrix, full_matrices=False)
        # Small singular values are trusted only if no higher degree does without them.
        for cutoff, tolerance in ((_RESONANCE, NUMERICAL_ZERO), (ROUNDING, NEGLIGIBLE)):
            kept = strengths > cutoff
            solution = right[kept].conj().T @ (left[:, kept].conj().T @ target / strengths[kept])
            if np.abs(matrix @ solution - target).max() <= tolerance * np.abs(target).max():
                coefficients = solution.reshape(1, 1, len(exponents), operator.columns, 1)
                block = Exponentials(z[None, None], coefficients, exponents, paired=False)
                if cutoff == _RESONANCE:
                    return block
                fallback = fallback or block
        exponents = np.unique(np.concatenate([exponents, *(exponents + steps[:, None])]), axis=0)
    return fallback


def _check_compatible(given: SpreadSource) -> None:
    """Refuse a source unless every operator that annihilates the equations annihilates it."""
    system, pde = given.system, given.system.pde
    if given.rank(np.ones(system.dimension)) == given.operator.rows:
        return
    # Extreme coefficients can lose a rank that the equations have.
    if not len(identities := find_parametrization(pde.real_matrix.T, pde.symbols).T):
        return
    relations = numeric(pde, identities, system.values)
    repeats = np.eye(given.operator.rows // relations.columns)
    relations = relations.with_coefficients(np.kron(repeats, relations.coefficients))
    positions = system.frame.positions(given.points(SOME_POINTS, seed=2))
    derivatives = np.array(
        [
            [_derivative(source, orders)(positions, system.values) for source in system.sources]
            for orders in relations.exponents
        ]
    )
    terms = relations.coefficients[..., None] * derivatives[:, None]
    # Where every derivative is rounding, the sources themselves give the scale.
    plain = np.abs(given.values(given.points(SOME_POINTS, seed=2))).max(axis=0) * given.sizes
    floors = np.abs(relations.stretched(1 / system.frame.scale).coefficients).sum(axis=0) @ plain
    scales = np.abs(terms).sum(axis=(0, 2)).max(axis=1) + floors
    for relation in np.flatnonzero(
        np.abs(terms.sum(axis=(0, 2))).max(axis=1) > NEGLIGIBLE * scales
    ):
        rows = np.flatnonzero(relations.coefficients[:, relation].any(axis=0))
        texts = " and ".join(dict.fromkeys(f"`{system.sources[row].text}`" for row in rows))
        raise EquationError(
            f"No field can have the source of {texts}. The left sides obey an identity, as the "
            "divergence of a curl is zero, and the source breaks it. Correct the source."
        )


def _derivative(source: Formula, orders: Array) -> Formula:
    expression = source.expression
    for axis in np.repeat(np.arange(len(orders)), orders):
        expression = expression.derivative(int(axis))
    return Formula(source.text, expression, source.variables, source.learned)
