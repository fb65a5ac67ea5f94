"""Bessel kernels: varieties whose imaginary points form an ellipsoid."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import j0, j1, ndtri

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.model.kernels.symbols import scalar_polynomial
from epgp.precision import NEGLIGIBLE
from epgp.region.lattice import lattice

# The most waves in a sample. Changing it would change the samples of saved models.
_MAX_NODES = 8192


def _series(order: float, radius: Array) -> Array:
    total, argument = np.ones_like(radius), -0.25 * radius**2
    for term in range(14 + 2 * int(order), 0, -1):
        total = 1 + total * argument / (term * (order + term))
    return total


def sphere_averages(dimension: int, count: int, radius: Array) -> list[Array]:
    """Γ(ν+1)·(2/ρ)^ν·J_ν(ρ) for `count` orders from ν = dimension/2 − 1 upwards.

    The recurrence is many times faster than a general Bessel routine. It is unstable below
    ρ = ν, where the series takes over.
    """
    radius = np.maximum(radius, 1e-30)
    skipped, odd = (dimension - 1) // 2, dimension % 2
    values = [np.cos(radius) if odd else j0(radius)]
    if skipped + count > 1:
        values.append((np.sin(radius) if odd else 2 * j1(radius)) / radius)
    for place in range(2, skipped + count):
        order = place - 0.5 * odd
        value = 4 * order * (order - 1) * (values[-1] - values[-2]) / radius**2
        near = radius < order + 1
        value[near] = _series(order, radius[near])
        values.append(value)
    return values[skipped:]


@dataclass(frozen=True, eq=False)
class EllipsoidMeasure:
    """The frequencies i·axes·u, with u uniform on the unit sphere."""

    axes: Array

    @property
    def lengths(self) -> Array:
        """No length scales, as the equation fixes the wavelength."""
        return np.zeros(0)

    def with_lengths(self, lengths: Array) -> EllipsoidMeasure:
        return self

    def length_factors(self) -> list[PolynomialMatrix]:
        return []

    @cached_property
    def frequencies(self) -> list[PolynomialMatrix]:
        """Each frequency as a polynomial in s = iu."""
        return [scalar_polynomial(0.0, row, 0 * row) for row in self.axes]

    def moments(self, first: Array, second: Array, exponents: Array) -> list[Array]:
        """The integral with each monomial of s; the points broadcast."""
        size, here, there = len(self.axes), first @ self.axes, second @ self.axes
        offsets = [here[..., axis] - there[..., axis] for axis in range(size)]
        radius = np.sqrt(sum(offset * offset for offset in offsets))
        averages = sphere_averages(size, exponents.sum(axis=1).max() + 1, radius)
        moments = []
        # The chain rule through ρ²/2, in which each derivative raises the order ν by one.
        for powers in exponents.tolist():
            moment = np.zeros_like(radius)
            for pairs in itertools.product(*(range(power // 2 + 1) for power in powers)):
                order = sum(powers) - sum(pairs)
                term = averages[order] / math.prod(-size - 2 * step for step in range(order))
                for offset, power, paired in zip(offsets, powers, pairs, strict=True):
                    ways = math.perm(power, 2 * paired) / (math.factorial(paired) * 2**paired)
                    if power:
                        term *= ways * offset ** (power - 2 * paired)
                moment += term
            moments.append(moment)
        return moments

    def nodes(self) -> tuple[Array, Array]:
        """Frequencies, and the deviations of their `Exponentials`, that sum to about the kernel."""
        size, reach = len(self.axes), float(np.linalg.norm(self.axes))
        count = int(min((3 * reach + 32) ** (size - 1), _MAX_NODES))
        if size == 2:
            angles = np.pi * np.arange(count) / count
            directions = np.column_stack([np.cos(angles), np.sin(angles)])
        else:
            normal = ndtri(lattice(count, size, 0.37).clip(NEGLIGIBLE, 1 - NEGLIGIBLE))
            directions = normal / np.linalg.norm(normal, axis=1, keepdims=True)
        return 1j * directions @ self.axes.T, np.full(count, count**-0.5)

    def diverging(self, points: Array) -> Array:
        return np.zeros(len(points), dtype=bool)

    def growth(self, points: Array) -> float:
        return 0.0
