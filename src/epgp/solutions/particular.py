"""A particular solution of A(∂) f = g. It is the mean to which the homogeneous prior is added."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy

from epgp.algebra import Symbols
from epgp.algebra.potentials import find_parametrization
from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System, numeric
from epgp.compute.features import Probe, features, sum_terms
from epgp.compute.ridge import Ridge
from epgp.equations.formulas import Formula
from epgp.errors import EquationError
from epgp.region.lattice import kronecker

TARGET_RESIDUAL = 1e-9
MAX_FEATURES = 2500
# A symbol this small against its terms counts as resonant. Dividing by it would give a huge
# solution, most of which the homogeneous part then had to cancel.
_RESONANCE = 1e-6
_MAX_EXTRA_DEGREE = 12
_MAX_MACAULAY_COLUMNS = 700
_RIDGE = 1e-12

# The polynomial at one frequency: for each monomial, its coefficient in each equation.
_Polynomial = dict[tuple[int, ...], Array]


@dataclass(frozen=True, eq=False)
class Particular:
    """The sum of all features of `basis`, in the system's scaled coordinates and unknowns.

    `residual` is the largest misfit in the equations at fresh points, relative to the source.
    """

    basis: tuple[Exponentials, ...]
    exact: bool
    residual: float


def particular_solution(system: System) -> Particular:
    """An exact solution for a sum of polynomials times exponentials, else an approximate one."""
    if not system.pde.has_source:
        return Particular((), True, 0.0)
    forcing = _Forcing(system)
    basis = _exact_solution(forcing)
    residual = math.inf if basis is None else forcing.residual(basis, 32)
    exact = residual < 1e-7
    if basis is None or not exact:
        _check_compatible(forcing)
        basis, residual = _collocated_solution(forcing)
    return Particular(tuple(_with_copies(b, system.copies) for b in basis), exact, residual)


@dataclass(frozen=True, eq=False)
class _Forcing:
    """One copy of the equations with their sources, each row scaled to unit size."""

    system: System

    @cached_property
    def _unscaled(self) -> PolynomialMatrix:
        system = self.system
        return system.frame.operator(numeric(system.pde, system.pde.matrix, system.values))

    @cached_property
    def sizes(self) -> Array:
        return self._unscaled.row_sizes(np.zeros(self.system.dimension))

    @cached_property
    def operator(self) -> PolynomialMatrix:
        return self._unscaled.with_coefficients(self._unscaled.coefficients / self.sizes[:, None])

    def points(self, count: int, seed: int) -> Array:
        """Points that crowd towards the faces of the box, where a fit is weakest."""
        unit = kronecker(count, self.system.dimension, np.random.default_rng(seed))
        return np.asarray(np.cos(np.pi * unit))

    def values(self, points: Array) -> Array:
        """The sources at scaled points: (n, equations)."""
        system, positions = self.system, self.system.frame.positions(points)
        columns = [source(positions, system.values) for source in system.pde.sources]
        return np.asarray(np.stack(columns, axis=1) / self.sizes)

    def residual(self, basis: list[Exponentials], count: int) -> float:
        points = self.points(count, seed=1)
        wanted = self.values(points)
        reached = sum(sum_terms(block.apply(self.operator), points)[..., 0] for block in basis)
        return float(np.abs(reached - wanted).max() / (np.abs(wanted).max() or 1.0))


def _with_copies(block: Exponentials, copies: int) -> Exponentials:
    others = [np.zeros_like(block.coefficients)] * (copies - 1)
    coefficients = np.concatenate([block.coefficients, *others], axis=3)
    return Exponentials(block.frequencies, coefficients, block.exponents, paired=False)


def _exact_solution(forcing: _Forcing) -> list[Exponentials] | None:
    terms = _terms_by_frequency(forcing)
    if terms is None:
        return None
    basis = []
    for frequency, polynomial in terms:
        block = _solve_at(forcing.operator, frequency, polynomial)
        if block is None:
            return None
        basis.append(block)
    return basis


def _terms_by_frequency(forcing: _Forcing) -> list[tuple[Array, _Polynomial]] | None:
    """The source as the real part of a sum, with conjugate terms joined."""
    system, frame = forcing.system, forcing.system.frame
    groups: list[tuple[Array, _Polynomial]] = []
    for row, source in enumerate(system.pde.sources):
        terms = source.exponential_terms(frame.centre, frame.scale, system.values)
        if terms is None:
            return None
        for key, polynomial in terms.items():
            z = np.array(key)
            # Rounding may tell apart two frequencies that the equations need to be one.
            known = np.array([frequency for frequency, _ in groups]).reshape(-1, len(z))
            gaps = np.abs(known[:, None] - [z, z.conj()]).max(axis=2)
            matches = np.argwhere(gaps <= 1e-13 * (1 + np.abs(z).max()))
            index, conjugate = matches[0] if len(matches) else (len(groups), 0)
            if not len(matches):
                groups.append((z, {}))
            for exponents, coefficient in polynomial.items():
                column = groups[index][1].setdefault(exponents, np.zeros_like(forcing.sizes) + 0j)
                scaled = coefficient / forcing.sizes[row]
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
        for cutoff, tolerance in ((_RESONANCE, 1e-12), (1e-13, 1e-9)):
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


def _check_compatible(forcing: _Forcing) -> None:
    """Refuse a source unless every operator that annihilates the equations annihilates it."""
    system, pde = forcing.system, forcing.system.pde
    if _generic_rank(forcing.operator, np.ones(system.dimension)) == pde.matrix.rows:
        return
    symbols = Symbols(
        tuple(map(sympy.Symbol, pde.variables)), pde.frequencies, pde.parameter_symbols
    )
    relations = numeric(pde, find_parametrization(pde.matrix.T, symbols).T, system.values)
    positions = system.frame.positions(forcing.points(64, seed=2))
    derivatives = np.array(
        [
            [_derivative(source, orders)(positions, system.values) for source in pde.sources]
            for orders in relations.exponents
        ]
    )
    terms = relations.coefficients[..., None] * derivatives[:, None]
    # Where every derivative is rounding, the sources themselves give the scale.
    plain = np.abs(forcing.values(forcing.points(64, seed=2))).max(axis=0) * forcing.sizes
    floors = np.abs(relations.stretched(1 / system.frame.scale).coefficients).sum(axis=0) @ plain
    scales = np.abs(terms).sum(axis=(0, 2)).max(axis=1) + floors
    for relation in np.flatnonzero(np.abs(terms.sum(axis=(0, 2))).max(axis=1) > 1e-9 * scales):
        rows = np.flatnonzero(relations.coefficients[:, relation].any(axis=0))
        texts = " and ".join(dict.fromkeys(f"`{pde.sources[row].text}`" for row in rows))
        raise EquationError(
            f"No field can have the source of {texts}. The left sides obey an identity, as the "
            "divergence of a curl is zero, and the source breaks it. Correct the source."
        )


def _derivative(source: Formula, orders: Array) -> Formula:
    expression = source.expression
    for axis in np.repeat(np.arange(len(orders)), orders):
        expression = expression.derivative(int(axis))
    return Formula(source.text, expression, source.variables, source.learned)


def _generic_rank(operator: PolynomialMatrix, varying: Array) -> int:
    """The rank of the symbol at a typical frequency that is zero where `varying` is."""
    z = np.random.default_rng(0).normal(size=(len(varying), 2)) @ [1, 1j] * varying
    return int(np.linalg.matrix_rank(operator(z) / operator.row_sizes(z)[:, None], tol=1e-12))


def _collocated_solution(forcing: _Forcing) -> tuple[list[Exponentials], float]:
    operator, dimension = forcing.operator, forcing.system.dimension
    # The solution need not vary where the source does not, unless that loses an equation.
    varying = np.zeros(dimension)
    varying[[axis for source in forcing.system.pde.sources for axis in source.axes]] = 1
    if not varying.any() or (
        _generic_rank(operator, varying) < _generic_rank(operator, np.ones(dimension))
    ):
        varying[:] = 1
    axes = np.flatnonzero(varying)
    # A longer period converges faster for a smooth source, but resolves less detail.
    half_period = 1.6 if len(axes) <= 2 else 3.0
    best: tuple[list[Exponentials], float] = ([], math.inf)
    for share in (1 / 64, 1 / 16, 1 / 6, 0.4, 1):
        nodes = max(2, int(share * MAX_FEATURES) // (2 * operator.columns))
        basis = [_collocate(forcing, fourier_lattice(nodes, axes, dimension, half_period))]
        residual = forcing.residual(basis, 1000)
        if residual < best[1]:
            best = (basis, residual)
        if residual < TARGET_RESIDUAL:
            break
    return best


def fourier_lattice(count: int, axes: Array, dimension: int, half_period: float) -> Array:
    """The lowest frequencies of a Fourier series on an enlarged box, one of each conjugate pair."""
    # Growing the set from its lowest members stays cheap in any number of variables.
    steps = np.eye(dimension, dtype=int)[axes]
    waiting, seen = [(0, (0,) * dimension)], {(0,) * dimension}
    lowest: list[tuple[int, ...]] = []
    while len(lowest) < count:
        wave = heapq.heappop(waiting)[1]
        lowest.append(wave)
        for neighbour in np.concatenate([wave + steps, wave - steps]):
            key = max(tuple(neighbour.tolist()), tuple((-neighbour).tolist()))
            if key not in seen:
                seen.add(key)
                heapq.heappush(waiting, (int(neighbour @ neighbour), key))
    return np.asarray(1j * np.pi / half_period * np.array(lowest))


def _collocate(forcing: _Forcing, frequencies: Array) -> Exponentials:
    operator, unknowns = forcing.operator, forcing.operator.columns
    amplitudes = 1 / operator.row_sizes(frequencies).max(axis=1)
    coefficients = amplitudes[:, None, None, None, None] * np.eye(unknowns) + 0j
    constant = np.zeros((1, frequencies.shape[1]), dtype=int)
    block = Exponentials(frequencies[:, None], coefficients, constant)
    points = forcing.points(max(2 * block.size // min(operator.rows, unknowns), 200), seed=0)
    design = features([block], [Probe(points, operator)])
    design /= _RIDGE * math.sqrt(len(points))
    weights = Ridge(design, forcing.values(points).T.ravel()).solution[0]
    return block.combined(weights[:, None] / (_RIDGE * math.sqrt(len(points))))
