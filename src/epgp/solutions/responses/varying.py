"""Linear equations in one layer of a line, whose coefficients vary in space but not in time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from epgp.arrays import Array
from epgp.equations.expressions import Expression, number, product
from epgp.precision import NUMERICAL_ZERO, SLIGHT
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.segments import Segment

# Coefficients are frozen at Gauss's points. More of them would take the focusing of waves towards
# the centre of a sphere for a drift.
_FROZEN = legendre.leggauss(5)
# A rate at which only the highest derivatives count; the least |Re z|/|z| of a steady wave there;
# and the directions in which that is checked, up to a little past the imaginary axis.
_FAST, _DAMPED, _TURNS = 1e18, 0.2, np.exp(1j * np.pi * np.linspace(0, 0.6, 7))
# An end is singular if an equation's lower terms grow by this factor between these distances.
_SINGULAR, _DISTANCES = 100.0, np.array([1e-6, 1e-9])


@dataclass(frozen=True, eq=False)
class Varying:
    """The equations Σ (A[0, k] + A[1, k]·∂_t)·∂_xᵏ u = g of a `segment`, in scaled coordinates.

    Each unknown has an even order in space, so that half of its conditions lie on either side.
    """

    segment: Segment

    @staticmethod
    def of(segment: Segment) -> Varying:
        """A singular end of the box, such as the centre of a sphere, closes the segment."""
        is_closed = np.array([len(own) > 0 for own in Varying(segment).singular])
        ends = np.where(is_closed, np.clip(segment.ends, -1, 1), segment.ends)
        sides = np.array([own for own in segment.infinite_sides if not is_closed[int(own > 0)]])
        return Varying(replace(segment, ends=ends, infinite_sides=sides))

    def _known(self) -> Iterator[tuple[int, int, Array, Expression]]:
        """The terms: their equation, their unknown, their orders and their scaled factor."""
        system, pde = self.segment.system, self.segment.system.pde
        exact = system.equations
        for term, row, unknown in zip(*np.nonzero(exact.coefficients), strict=True):
            yield (
                row,
                unknown,
                exact.exponents[term],
                number(exact.coefficients[term, row, unknown]),
            )
        for row, equation in enumerate(pde.inexact, exact.rows):
            for (unknown, orders), slope in zip(equation.jets, equation.slopes, strict=True):
                unit = system.frame.balance[unknown] / np.prod(system.frame.scale**orders)
                yield row, unknown, np.array(orders), product(number(unit), slope)

    @cached_property
    def _terms(self) -> list[tuple[int, int, int, int, Expression]]:
        """The terms, each as its order in time, its order in space, its equation, its unknown and
        its scaled factor."""
        axis, terms = self.segment.axis, list(self._known())
        if any(orders[1 - axis] > 1 for _, _, orders, _ in terms):
            raise NoResponse("The equations have a second derivative in time.")
        if len(self.rows) != self.segment.system.unknowns:
            raise NoResponse("The equations are not as many as the unknowns.")
        return [
            (orders[1 - axis], orders[axis], self.rows.index(row), unknown, factor)
            for row, unknown, orders, factor in terms
        ]

    @cached_property
    def rows(self) -> list[int]:
        """The places of the equations among the rows of the matrix, and then the inexact ones."""
        return sorted({int(row) for row, *_ in self._known()})

    @property
    def factors(self) -> list[Expression]:
        return [factor for *_, factor in self._terms]

    @cached_property
    def orders(self) -> Array:
        """The order in space of each unknown."""
        found = np.zeros(len(self.rows), dtype=int)
        for _, order, _, unknown, _ in self._terms:
            found[unknown] = max(found[unknown], order)
        if (found % 2).any() or not found.any():
            raise NoResponse("The equations are not of the kind of diffusion.")
        return found

    def evaluated(self, formula: Expression, places: Array) -> Array:
        """A formula that is free of time, at scaled places."""
        system, axis = self.segment.system, self.segment.axis
        positions = system.frame.centre[axis] + system.frame.scale[axis] * places
        return np.asarray(formula.evaluate([positions, positions, *system.values]) + 0 * places)

    def at(self, places: Array) -> Array:
        """The coefficients A at some places: (2, orders in space, ..., equations, unknowns)."""
        size = len(self.rows)
        found = np.zeros((2, self.orders.max() + 1, *places.shape, size, size))
        for in_time, order, row, unknown, factor in self._terms:
            found[in_time, order, ..., row, unknown] += self.evaluated(factor, places)
        return found

    def leading(self, terms: Array) -> Array:
        """(..., equations): the size of each equation's terms of its highest order in space."""
        highest = np.zeros(len(self.rows), dtype=int)
        for _, order, row, *_ in self._terms:
            highest[row] = max(highest[row], order)
        sizes = np.abs(terms).sum(axis=(0, -1))
        return np.stack([sizes[order, ..., row] for row, order in enumerate(highest)], axis=-1)

    @cached_property
    def singular(self) -> list[Array]:
        """For each end: the equations that are singular there, as u_rr + u_r/r is at 0. Where there
        is no wall, the end is that of the box."""
        found = []
        for sign, end in zip((1, -1), np.clip(self.segment.ends, -1, 1), strict=True):
            terms = self.at(end + sign * _DISTANCES)
            lower = np.abs(terms[0]).sum(axis=(0, -1)) - self.leading(terms[:1])
            far, near = lower / self.leading(terms)
            found.append(np.flatnonzero(near > _SINGULAR * far + SLIGHT))
        return found

    def roots(self, rates: Array, places: Array) -> Array:
        """(rates, places, sum of the orders): the wavenumbers with the coefficients frozen there,
        from the one that falls fastest to the one that rises fastest."""
        constant, timed = self.at(places)
        terms, orders = constant + rates[:, None, None, None, None] * timed, self.orders
        jets = [(order, unknown) for unknown, top in enumerate(orders) for order in range(top)]
        highest = np.stack([terms[:, top, ..., own] for own, top in enumerate(orders)], axis=-1)
        lower = np.stack([terms[:, order, ..., unknown] for order, unknown in jets], axis=-1)
        companion = np.zeros((*lower.shape[:2], len(jets), len(jets)), dtype=complex)
        companion[:] = np.eye(len(jets), k=1)
        last = np.cumsum(orders)[orders > 0] - 1
        companion[..., last, :] = -np.linalg.solve(highest, lower)[..., orders > 0, :]
        found = np.linalg.eigvals(companion.reshape(-1, len(jets), len(jets)))
        ordered = np.take_along_axis(found, found.real.argsort(axis=1), axis=1)
        return np.asarray(ordered.reshape(*lower.shape[:2], -1))

    @cached_property
    def _frozen(self) -> tuple[Array, Array]:
        """Places within the box, and the length that each stands for."""
        low, high = np.clip(self.segment.ends, -1, 1)
        return low + (high - low) * (_FROZEN[0] + 1) / 2, (high - low) / 2 * _FROZEN[1]

    @cached_property
    def sides(self) -> Array:
        """For each root: 1 if it falls towards larger x, and otherwise −1."""
        return np.repeat([1, -1], self.orders.sum() // 2)

    def growth(self) -> float:
        """The fastest rate at which a uniform field grows, with the coefficients frozen at a few
        places. It raises `NoResponse` unless the equations are parabolic."""
        places = self._frozen[0]
        fast = self.roots(_FAST * _TURNS, places)
        if not (-fast.real * self.sides > _DAMPED * np.abs(fast)).all():
            raise NoResponse("The equations are not of the kind of diffusion.")
        # A long wave stands in for the even field, which may leave an unknown open.
        powers = 1e-3j ** np.arange(self.orders.max() + 1)
        constant, timed = np.tensordot(powers, self.at(places), (0, 1))
        inverses = np.linalg.eigvals(np.linalg.solve(constant + 1j * timed, timed))
        return float(
            np.nan_to_num((-1 / inverses[np.abs(inverses) > NUMERICAL_ZERO]).real).max(initial=0)
        )

    def amplification(self, rates: Array) -> float:
        """By how many e-folds a steady wave grows across it, as under a drift."""
        places, lengths = self._frozen
        return float((lengths @ (self.roots(rates, places).real * self.sides)).max())
