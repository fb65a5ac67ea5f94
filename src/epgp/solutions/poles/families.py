"""The singular solutions of a system, in its frame."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import sympy

from epgp.algebra.radial import ROOT, RadialColumns, find_radial_columns
from epgp.arrays import Array
from epgp.basis.poles import Poles, side_by_side
from epgp.basis.polynomials import PolynomialMatrix, from_sympy
from epgp.basis.system import System, numeric
from epgp.compute.radial import ladder
from epgp.precision import CANCELLED, NEGLIGIBLE, NUMERICAL_ZERO, ROUNDING, SLIGHT


@dataclass(frozen=True, eq=False)
class Family:
    """The solutions B(∂)G of one `quadric` p, which is γ·(η² − κ²) at z = w + η·metric.

    B are the `columns`, and A·B = p^power·sources. Where the field is complex, each function has
    its real part in one copy and its imaginary part in the other, and so keeps its direction of
    travel. Steady waves go as exp(radiation·ikr).
    """

    axes: tuple[int, ...]
    quadric: PolynomialMatrix
    power: int
    columns: PolynomialMatrix
    sources: PolynomialMatrix
    metric: Array
    copies: int
    radiation: int = 1

    @property
    def time(self) -> int | None:
        """The axis outside `axes`, if there is exactly one."""
        others = set(range(self.metric.shape[1])) - set(self.axes)
        return others.pop() if len(others) == 1 else None

    @cached_property
    def diffuses(self) -> bool:
        """Whether κ² is linear in the frequency of time, and grows with it."""
        if self.time is None or self.quadric.exponents[:, self.time].max() != 1:
            return False
        first, second, third = self._shape(np.outer([1, 2, 3], self.time_direction))[2]
        slope = second - first
        return bool(slope.real > 0 and not slope.imag and np.isclose(third - second, slope))

    @property
    def time_direction(self) -> Array:
        return np.asarray(np.eye(self.metric.shape[1])[self.time])

    @property
    def radiates(self) -> bool:
        """Whether its steady solutions are waves."""
        rate = self.shape(np.zeros((1, self.metric.shape[1])))[2][0]
        return bool(rate.imag and not rate.real)

    @cached_property
    def _derivatives(self) -> PolynomialMatrix:
        """The quadric, its slope along each row of the metric, and its curvature along the
        first."""
        slopes = [self.quadric.along(row) for row in self.metric]
        return PolynomialMatrix.stack([self.quadric, *slopes, slopes[0].along(self.metric[0])])

    def _shape(self, others: Array) -> tuple[Array, Array, Array]:
        values, size = self._derivatives(others + 0j)[..., 0], len(self.axes)
        constant, slopes, lead = values[:, 0], values[:, 1:-1], values[:, -1] / 2
        shift = -slopes / (2 * lead[:, None])
        squares = (shift**2).sum(axis=1) - constant / lead
        is_flat = np.abs(squares) < CANCELLED * size * np.abs(constant / lead)
        return others + shift @ self.metric, lead, np.where(is_flat, 0, squares)

    def shape(self, others: Array) -> tuple[Array, Array, Array]:
        """w, γ and κ, where the variables outside `axes` have the frequencies `others` (n, d).

        Of two roots that do not decay, κ is the one that would if the source grew slowly in time.
        """
        shifts, leads, squares = self._shape(others)
        rates = np.sqrt(squares)
        turns = np.full(len(others), -self.radiation)
        is_wave = (squares.real < 0) & (np.abs(squares.imag) < ROUNDING * np.abs(squares))
        if self.time is not None and is_wave.any():
            nudge = SLIGHT * np.abs(others[:, [self.time]]) * self.time_direction
            later = np.sign(self._shape(others + nudge)[2].imag)
            turns = np.where(later != 0, later, turns)
        return shifts, leads, np.where(is_wave, 1j * turns * np.abs(rates), rates)

    def poles(self, centres: Array, others: Array, depths: Array) -> Poles:
        """The poles B(∂)G at some centres, unnormalised and on one copy of the unknowns."""
        shifts, _, rates = self.shape(others)
        exponents, terms = self.columns.expanded(shifts, self.metric)
        return Poles(
            shifts[:, None],
            terms[:, None],
            exponents,
            centres=centres[:, None],
            rates=rates[:, None],
            depths=depths[:, None],
            metric=self.metric,
            order=len(self.metric) / 2 - self.power,
        )

    def impulse(self, others: Array) -> Array:
        """The factor c in p^power(∂)·g = c·δ(x), for each row of frequencies."""
        size, power = len(self.axes), self.power
        volume = abs(np.linalg.det(self.metric[:, self.axes]))
        radial = (2 * np.pi) ** (size / 2) * 2 ** (power - 1) * math.factorial(power - 1)
        return np.asarray((-self.shape(others)[1]) ** power * radial / volume)

    def on_copies(self, block: Poles) -> Poles:
        if self.copies == 1:
            parts = (block.rates, block.frequencies, block.coefficients)
            return replace(block, paired=block.paired and any(part.imag.any() for part in parts))
        terms = np.concatenate([block.coefficients, -1j * block.coefficients], axis=3)
        return replace(block, coefficients=terms)


def with_slopes(block: Poles) -> Poles:
    """The first derivatives of each function."""
    units = np.eye(len(block.metric))
    return side_by_side([block.differentiated(np.tile(unit, (block.nodes, 1))) for unit in units])


def tempered(block: Poles) -> Poles:
    """The poles with the functions that outgrow a logarithm replaced by their derivatives."""
    used = np.abs(block.coefficients).max(axis=(0, 1, 3)) > 0
    degrees = np.where(used, block.exponents.sum(axis=1)[:, None], np.inf).min(axis=0)
    if block.rates.any() or (is_good := degrees >= -2 * block.order).all():
        return block
    good, bad = (
        replace(block, coefficients=block.coefficients[..., k]) for k in (is_good, ~is_good)
    )
    return side_by_side([good, tempered(with_slopes(bad))])


def normalised(block: Poles) -> Poles:
    """The poles with each function of about size 1 at its depth, in its least singular unknown.

    For a source in diffusion, the factor is analytic in κ.
    """
    degrees, depths, rates = block.exponents.sum(axis=1), block.depths, block.rates
    rungs = ladder(block.order, degrees.max() + 1, rates, depths**2)
    sizes = np.stack([rungs[n] * depths**n for n in degrees], axis=2)
    if not rates.any():
        sizes = depths[..., None] ** (-2 * block.order - degrees)
    by_unknown = np.einsum("ngm,ngmkr->ngkr", sizes, np.abs(block.coefficients))
    largest = np.abs(by_unknown).max(axis=2, keepdims=True)
    least = np.where(np.abs(by_unknown) > ROUNDING * largest, np.abs(by_unknown), np.inf).argmin(
        axis=2
    )
    size = np.take_along_axis(by_unknown, least[:, :, None], axis=2)
    drift = np.linalg.norm(block.frequencies.real @ np.linalg.pinv(block.metric), axis=2)
    size = np.where(size != 0, size, 1) * np.exp(np.minimum(drift * depths, 40))[..., None, None]
    return replace(block, coefficients=block.coefficients / size[:, :, None])


def _metric(quadric: PolynomialMatrix, axes: tuple[int, ...]) -> Array | None:
    """The map that makes a quadric isotropic, with a longest row of length 1. None unless its
    quadratic form in `axes` is definite, and the same up to a factor at all other frequencies."""
    size = quadric.exponents.shape[1]
    z = np.outer([0.7 + 0.2j, -1.3j], np.ones(size))
    forms = np.array([[quadric.gradient[a].gradient[b](z)[:, 0, 0] for a in axes] for b in axes])
    if not forms[0, 0].all():
        return None
    first, second = np.moveaxis(forms / forms[0, 0], 2, 0)
    if not np.allclose(first, second.real, NUMERICAL_ZERO, 0):
        return None
    units = np.sqrt(np.abs(np.diagonal(first.real)))
    if (
        not units.all()
        or np.linalg.eigvalsh(form := first.real / units / units[:, None])[0] < NEGLIGIBLE
    ):
        return None
    metric = np.zeros((len(axes), size))
    metric[:, axes] = np.linalg.inv(np.linalg.cholesky(form)) / units
    return np.asarray(metric / np.linalg.norm(metric, axis=1).max())


def _families_of(system: System, exact: RadialColumns, axes: tuple[int, ...]) -> Iterator[Family]:
    """One family, or one for each root of its polynomial; none if the quadric is not definite."""
    frame, pde = system.frame, system.pde
    parts = sympy.ImmutableMatrix([exact.quadric]), exact.columns, exact.sources
    terms = numeric(pde, sympy.ImmutableMatrix([exact.polynomial or (1, 0)]), system.values)
    for root in np.roots(terms.coefficients.ravel()).tolist():
        symbols = tuple(pde.frequencies), (*pde.parameter_symbols, ROOT)
        values = np.append(system.values, root if root.imag else root.real)
        quadric, columns, sources = (
            from_sympy(own, *symbols, values).stretched(1 / frame.scale) for own in parts
        )
        if (metric := _metric(quadric, axes)) is not None:
            columns = columns.with_coefficients(columns.coefficients / frame.balance[:, None])
            yield Family(
                axes,
                quadric,
                exact.power,
                columns,
                sources,
                metric,
                system.copies,
                system.radiation,
            )


@lru_cache(maxsize=8)
def _families(system: System, axes: tuple[int, ...]) -> tuple[tuple[Family, ...], ...]:
    found = find_radial_columns(system.pde.matrix, system.pde.symbols, axes)[0]
    return tuple(tuple(_families_of(system, own, axes)) for own in found)


def families(system: System, axes: tuple[int, ...] | None = None) -> tuple[Family, ...]:
    """The families of poles that are radial in the variables `axes`, by default all of space."""
    axes = axes or system.pde.space
    return sum(_families(system, axes), ()) if axes else ()


def obstacle(system: System, axes: tuple[int, ...] | None = None) -> str:
    """Why some of the system's singular solutions are not known; empty if all are."""
    pde = system.pde
    if not (axes := axes or pde.space):
        return "the equations have no variable of space"
    found, others = find_radial_columns(pde.matrix, pde.symbols, axes)
    names = ", ".join(pde.variables[axis] for axis in axes)
    ideals = [own.ideal for own in others]
    ideals += [
        (own.quadric,)
        for own, family in zip(found, _families(system, axes), strict=True)
        if not family
    ]
    for ideal in ideals:
        if not ideal:
            return "the equations leave a function free"
        variety = ", ".join(f"{generator} = 0" for generator in ideal).replace("**", "^")
        return f"the variety {variety:.80} is no definite quadric in {names}"
    return ""
