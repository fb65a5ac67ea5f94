"""An ODE as real equations F(t, θ, jets) = 0 that can be solved for the highest derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.equations.expressions import (
    ONE,
    ZERO,
    Expression,
    apply,
    number,
    product,
    reciprocal,
    symbol,
    total,
)
from epgp.equations.inputs import Input
from epgp.pde import PDE
from epgp.precision import NEGLIGIBLE, TINY
from epgp.settings import FEW_POINTS

# As a share of the span: how near an end its singularity is tested.
_NEAR = NEGLIGIBLE
# The least base of a root, at which its slope is still finite.
_LEAST_BASE = number(TINY)


class Unsolved(Exception):
    """No path was found. The random waves may still describe the field, or what is amiss."""


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The symbols of the `residuals` are t, the `learned` coefficients, and the jets: each
    unknown's derivatives up to its order, in turn. Those below the order are the *state*.

    The parts of a complex field are separate unknowns, and all real parts come first.
    """

    variable: str
    texts: tuple[str, ...]
    residuals: tuple[Expression, ...]
    orders: tuple[int, ...]
    learned: int
    bases: tuple[Expression, ...] = ()  # of roots

    @staticmethod
    def of(pde: PDE, copies: int) -> Dynamics:
        equations, orders = pde.in_jets(), [0] * len(pde.unknowns)
        for unknown, (order,) in (jet for equation in equations for jet in equation.jets):
            orders[unknown] = max(orders[unknown], order)
        first, starts = 1 + len(pde.learned), np.cumsum([0, *np.add(orders, 1)]).tolist()

        def jet(unknown: int, order: int) -> Expression:
            real, imaginary = (symbol(first + starts[unknown] + order + s) for s in (0, starts[-1]))
            return total(real, product(number(1j * (copies - 1)), imaginary))

        residuals = [
            own.residual.substituted({first + n: jet(u, o) for n, (u, (o,)) in enumerate(own.jets)})
            for own in equations
        ]
        if copies == 2:
            residuals = [apply(part, own) for part in ("real", "imag") for own in residuals]
        texts = tuple(own.text for own in equations) * copies
        found = Dynamics(pde.variables[0], texts, (*residuals,), (*orders,) * copies, first - 1)
        monic = (found._monic(own).rewritten(found._extended) for own in residuals)
        parts = (part for own in residuals for part in own.walk())
        bases = tuple(dict.fromkeys(own.arguments[0] for own in parts if found._is_root(own)))
        return replace(found, residuals=tuple(monic), bases=bases)

    def _is_root(self, part: Expression) -> bool:
        """Whether it is a positive power of the state that has no real value below zero."""
        if part.kind not in ("sqrt", "^") or part.is_complex:
            return False
        base, exponent, *_ = *part.arguments, number(0.5)
        is_fraction = exponent.symbols or (exponent.number.real > 0 and exponent.number.real % 1)
        return bool(is_fraction) and max(base.symbols, default=0) > self.learned

    def _extended(self, part: Expression) -> Expression:
        """The expression with a root's negative base counted as zero. So an empty tank stays empty,
        and noise does no harm."""
        if not self._is_root(part):
            return part
        return apply(part.kind, apply("max", part.arguments[0], _LEAST_BASE), *part.arguments[1:])

    def _monic(self, residual: Expression) -> Expression:
        """A residual, divided by any learned coefficient that multiplies its highest derivative. A
        small one would otherwise shrink the residual of every path."""
        first = 1 + self.learned
        highest = (first + n for n, order in enumerate(self._jet_table()[2]) if order)
        lead = next(filter(ZERO.__ne__, map(residual.derivative, highest)), ZERO)
        factors = lead.arguments if lead.kind == "*" else (lead,)
        own = [f for f in factors if f.symbols and f.symbols <= set(range(1, first))]
        return product(residual, *map(reciprocal, own))

    def _jet_table(self) -> Array:
        rows = [(u, j, j == q) for u, q in enumerate(self.orders) for j in range(q + 1)]
        return np.array(rows).T

    @cached_property
    def jet_unknowns(self) -> Array:
        return np.asarray(self._jet_table()[0])

    @cached_property
    def jet_orders(self) -> Array:
        return np.asarray(self._jet_table()[1])

    @cached_property
    def is_state(self) -> Array:
        """For each jet, whether it is part of the state."""
        return np.asarray(self._jet_table()[2] == 0)

    @cached_property
    def is_rate(self) -> Array:
        """For each jet: whether it is a highest derivative, and no algebraic unknown."""
        return np.asarray(~self.is_state & (self.jet_orders > 0))

    @cached_property
    def inputs(self) -> list[Input]:
        found = {own for residual in self.residuals for own in residual.inputs}
        return sorted(found, key=lambda own: own.name)

    @cached_property
    def covered(self) -> tuple[float, float]:
        """The times at which every input has a value."""
        firsts, lasts = zip((-np.inf, np.inf), *(own.span for own in self.inputs), strict=True)
        return max(firsts), min(lasts)

    @cached_property
    def rounding(self) -> float:
        """The rounding of the times of the inputs."""
        return max((own.rounding for own in self.inputs), default=0.0)

    @cached_property
    def _slopes(self) -> list[tuple[int, int, Expression]]:
        return [
            (row, place, slope)
            for row, residual in enumerate(self.residuals)
            for place in sorted(residual.symbols)
            if (slope := residual.derivative(place)) != ZERO
        ]

    def at(self, times: Array, values: Sequence[Array] | Array, jets: Array) -> Array:
        """(equations, ...): the residuals, for jets (J, ...). NaN where they have no value."""
        symbols, found = [times, *values, *jets], np.empty((len(self.residuals), *jets.shape[1:]))
        for row, residual in enumerate(self.residuals):
            found[row] = residual.evaluate(symbols)
        return found

    def slopes(self, times: Array, values: Sequence[Array] | Array, jets: Array) -> Array:
        """(equations, symbols, ...): the residuals' derivatives. They are zero at a cusp."""
        symbols = [times, *values, *jets]
        found = np.zeros((len(self.residuals), len(symbols), *jets.shape[1:]))
        for row, place, slope in self._slopes:
            found[row, place] = slope.evaluate(symbols)
        found[~np.isfinite(found)] = 0
        return found

    def _generic_slopes(self, times: Array) -> Array:
        """(equations, J, times, trials), at random jets and coefficients of many sizes."""
        rng, shape = np.random.default_rng(0), (len(self.jet_orders), len(times), FEW_POINTS)
        draws = rng.uniform(0.2, 1, (self.learned + shape[0], 1, FEW_POINTS))
        draws *= 10 ** (np.linspace(0, 4, FEW_POINTS) * rng.uniform(-1, 1, draws.shape))
        values, jets = draws[: self.learned], np.broadcast_to(draws[self.learned :], shape)
        return self.slopes(times[:, None], values, jets)[:, 1 + self.learned :]

    def is_determined(self, low: float, high: float) -> bool:
        """Whether the equations fix the highest derivatives, given the state."""
        if len(self.residuals) != len(self.orders) or not any(self.orders):
            return False
        slopes = self._generic_slopes(low + (high - low) * np.array([0.137, 0.519, 0.871]))
        leading = np.moveaxis(slopes[:, ~self.is_state], (0, 1), (2, 3))
        for axis in (2, 3):
            leading = leading / (np.abs(leading).max(axis=axis, keepdims=True) + TINY)
        return bool((np.linalg.matrix_rank(leading, NEGLIGIBLE) == len(self.orders)).any())

    def singular_at(self, end: float, other: float) -> Array:
        """The equations with a singular point at this `end`, as r·y'' + y' has at 0: their lower
        terms keep pace with the highest derivative at any distance."""
        distances = (other - end) * _NEAR * np.array([1, 1e3])
        gaps = np.array(self.orders)[self.jet_unknowns] - self.jet_orders
        terms = np.abs(self._generic_slopes(end + distances))
        terms *= np.abs(distances)[:, None] ** gaps[:, None, None]
        lower, leading = (terms[:, own].max(axis=1) for own in (self.is_state, ~self.is_state))
        near, far = np.moveaxis(lower / (leading + 1e-300), 1, 0)
        return np.flatnonzero(((near > 0.5 * far) & (far > 0)).any(axis=1))

    @cached_property
    def triggers(self) -> list[Expression]:
        """The expressions that make a term jump at a time that depends on the state or on a
        coefficient."""
        parts = (part for own in self.residuals for part in own.walk())
        jumps = (part for part in parts if part.kind in ("step", "sign") and part.symbols != {0})
        return list(dict.fromkeys(part.arguments[0] for part in jumps))

    def smoothed(self, widths: Array) -> Dynamics:
        """The dynamics with tanh(trigger/width) for the sign of each of the `triggers`. A jump has
        no slope that could move it, and a smooth one also lets a solution slide along it, as
        friction does."""
        rates = dict(zip(self.triggers, 1 / widths, strict=True))

        def rule(part: Expression) -> Expression:
            if part.kind not in ("step", "sign") or part.arguments[0] not in rates:
                return part
            sign = apply("tanh", product(number(rates[part.arguments[0]]), *part.arguments))
            return sign if part.kind == "sign" else product(number(0.5), total(ONE, sign))

        return replace(self, residuals=tuple(own.rewritten(rule) for own in self.residuals))
