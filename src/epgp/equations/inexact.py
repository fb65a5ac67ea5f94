"""Equations that are not linear with constant coefficients, as formulas in the unknowns' jets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.equations import expressions, limits, tree
from epgp.equations.evaluation import Evaluator, Parameters, entries
from epgp.equations.expressions import ZERO, Expression
from epgp.equations.forms import Form

# A partial derivative of an unknown: the unknown's index, and the order in each variable.
Jet = tuple[int, tuple[int, ...]]


@dataclass(frozen=True)
class InexactEquation:
    """One scalar equation, `residual` = 0.

    Its symbols are the variables, the learned parameters, and from `first` on the `jets`.
    """

    text: str = field(compare=False)
    residual: Expression = field(repr=False)
    jets: tuple[Jet, ...]
    first: int

    @cached_property
    def slopes(self) -> list[Expression]:
        """The residual's derivative in each of the jets."""
        return [self.residual.derivative(self.first + place) for place in range(len(self.jets))]

    @property
    def order(self) -> int:
        return max(sum(orders) for _, orders in self.jets)

    @property
    def is_linear(self) -> bool:
        """Whether it is linear in the unknowns."""
        is_rough = any(
            part.kind in expressions.ROUGH and max(part.symbols) >= self.first
            for part in self.residual.walk()
        )
        return not is_rough and all(max(s.symbols, default=-1) < self.first for s in self.slopes)

    @property
    def has_constant_coefficients(self) -> bool:
        return self.is_linear and not any(slope.symbols for slope in self.slopes)

    def operator(self, frequencies: Sequence[sympy.Symbol], unknowns: int) -> sympy.ImmutableMatrix:
        """A row for each jet."""
        rows = sympy.zeros(len(self.jets), unknowns)
        for row, (unknown, orders) in enumerate(self.jets):
            rows[row, unknown] = sympy.Mul(*map(sympy.Pow, frequencies, orders))
        return sympy.ImmutableMatrix(rows)

    def __call__(self, positions: Array, values: Sequence[Array] | Array, jets: Array) -> Array:
        """The residual at positions (n, d), for jets (J, ..., n). NaN where it has no value."""
        with np.errstate(all="ignore"):
            found = self.residual.evaluate([*positions.T, *values, *jets])
        return np.asarray(found + np.zeros(jets.shape[1:]))


class JetEvaluator(Evaluator):
    """Takes each derivative of an unknown for one more symbol of a source."""

    def __init__(
        self,
        variables: Sequence[str],
        unknowns: Sequence[str],
        parameters: Parameters,
    ) -> None:
        super().__init__(variables, unknowns, parameters)
        self._first = len(variables) + sum(value is None for value in parameters.values())
        self._jets: list[Jet] = []
        self._jumps = False
        for place, name in enumerate(unknowns):
            self._scalars[name] = self._source(self._symbol((place, (0,) * len(variables))))

    def _symbol(self, jet: Jet) -> Expression:
        limits.ORDER.check(sum(jet[1]))
        if jet not in self._jets:
            self._jets.append(jet)
        return expressions.symbol(self._first + self._jets.index(jet))

    def _used(self, expression: Expression) -> list[int]:
        return sorted(s - self._first for s in expression.symbols if s >= self._first)

    def _is_field(self, form: Form) -> bool:
        return bool(self._used(form.source))

    def _partial(self, form: Form, *variables: str) -> Form:
        """The total derivative."""
        found = form.source
        for axis in map(self._variables.index, variables):
            steps = (part for part in found.walk() if part.kind in ("step", "sign"))
            self._jumps |= any(axis in part.symbols or self._used(part) for part in steps)
            terms = [found.derivative(axis)]
            for place in self._used(found):
                unknown, orders = self._jets[place]
                raised = self._symbol(
                    (unknown, (*orders[:axis], orders[axis] + 1, *orders[axis + 1 :]))
                )
                terms.append(expressions.product(found.derivative(self._first + place), raised))
            found = expressions.total(*terms)
        return self._source(found)

    def equations(self, text: str, node: tree.Node) -> list[InexactEquation]:
        """An equation for each component that is not zero."""
        residuals, found = [form.known for form in entries(self.evaluate(node))], []
        if self._jumps:
            raise node.span.error(
                "This differentiates a coefficient that jumps. Give it as layers, as in "
                '`parameters={"k": {"x < 0.4": 1, "x > 0.4": 5}}`.',
                "parameters",
            )
        for number, residual in enumerate(residuals, 1):
            if residual == ZERO:
                continue
            if not (used := self._used(residual)):
                raise node.span.error("This equation, or a component of it, has no unknown.")
            packed = {
                self._first + old: expressions.symbol(self._first + new)
                for new, old in enumerate(used)
            }
            name = text + f" [{number}]" * (len(residuals) > 1)
            jets = tuple(self._jets[p] for p in used)
            found.append(InexactEquation(name, residual.substituted(packed), jets, self._first))
        return found
