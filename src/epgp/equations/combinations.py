"""Linear expressions whose factors change from row to row, such as `nx*Bx + ny*By`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from epgp.equations import expressions, tree
from epgp.equations.evaluation import Evaluator, InexactError, entries
from epgp.equations.expressions import ONE, Expression
from epgp.equations.forms import Form
from epgp.equations.parser import IMAGINARY_UNIT, NAME, parse_expression
from epgp.equations.system import ParsedSystem
from epgp.equations.variables import time_axis

# A factor, and the constant-coefficient form that it multiplies.
Term = tuple[Expression, Form]


@dataclass(frozen=True, eq=False)
class Combination:
    """Σ factors[j]·(row j of `operator`). The factors' symbols are the `variables`, and then the
    `columns` of a table."""

    root: tree.Node
    operator: sympy.ImmutableMatrix
    factors: tuple[Expression, ...]
    variables: tuple[str, ...]
    columns: tuple[str, ...]

    def factors_at(self, known: Mapping[str, Any]) -> list[Any]:
        symbols = [known[name] for name in (*self.variables, *self.columns)]
        with np.errstate(all="ignore"):
            return [factor.evaluate(symbols) for factor in self.factors]

    @property
    def used_variables(self) -> set[str]:
        return {
            v for axis, v in enumerate(self.variables) for f in self.factors if axis in f.symbols
        }

    @property
    def angles(self) -> list[str]:
        """The columns that stand for radians, as `a` does in cos(a) or sin(2*a + 1)."""
        parts = (part for factor in self.factors for part in factor.walk())
        turns = [part.arguments[0] for part in parts if part.kind in ("sin", "cos", "tan")]
        return [
            name
            for place, name in enumerate(self.columns, len(self.variables))
            if any(abs(turn.derivative(place).number) > 0.2 for turn in turns)
        ]


def _columns(system: ParsedSystem, root: tree.Node) -> tuple[str, ...]:
    """The names that the system lacks. One that is an argument of `dot` is a vector."""
    axes = [v for axis, v in enumerate(system.variables) if axis != time_axis(system.variables)]
    calls = (node for node in tree.walk(root) if isinstance(node, tree.Call))
    vectors = {own for call in calls if call.function == "dot" for own in call.arguments}
    names = (
        node.name + axis
        for node in tree.walk(root)
        if isinstance(node, tree.Name) and not system.mentions_unknown(node)
        for axis in (axes if node in vectors else [""])
    )
    return tuple(n for n in dict.fromkeys(names) if n not in (*system.names, "pi", IMAGINARY_UNIT))


class _TermReader(Evaluator):
    """Takes each column for one more symbol of a known function."""

    def __init__(self, system: ParsedSystem, columns: tuple[str, ...]) -> None:
        super().__init__(system.variables, system.unknowns, system.parameters)
        self._has_unknown = system.mentions_unknown
        for place, name in enumerate(columns, len(system.variables) + len(system.learned)):
            self._scalars[name] = self._source(expressions.symbol(place))

    def _times_known(self, terms: list[Term], factor: Form) -> list[Term]:
        """The terms times a known factor. A constant one joins the operator, where learned and
        layered coefficients are handled."""
        if factor.has_source:
            return [(expressions.product(own, factor.known), form) for own, form in terms]
        return [(own, form.scaled(factor)) for own, form in terms]

    def terms(self, node: tree.Node) -> list[Term]:
        try:
            self.homogeneous(node)
            return [(ONE, self.scalar(node, "A column"))]
        except InexactError:
            parts = tree.children(node)
        fields = [part for part in parts if self._has_unknown(part)]
        others = [part for part in parts if not self._has_unknown(part)]
        if isinstance(node, tree.Sum):
            return [term for part in parts for term in self.terms(part)]
        if isinstance(node, tree.Negation):
            return [(own, -form) for own, form in self.terms(node.operand)]
        if isinstance(node, tree.Product) and len(fields) == 1:
            terms = self.terms(fields[0])
            for other in others:
                terms = self._times_known(terms, self.scalar(other, "A factor"))
            return terms
        if isinstance(node, tree.Call) and node.function == "dot" and len(fields) == 1:
            pairs = zip(
                entries(self.homogeneous(fields[0])), self._vector(others[0], "dot"), strict=True
            )
            return [term for form, own in pairs for term in self._times_known([(ONE, form)], own)]
        raise node.span.error(
            f"`{node.span.text}` is not a sum of known factors times the unknowns and their "
            "derivatives, as a column must be."
        )


def read_combination(system: ParsedSystem, text: str) -> Combination:
    # `n_x` is a column's name, and `u_x` a derivative.
    nowhere = tree.Span(text, 0, 0)
    words = NAME.findall(text)
    spare = [w for w in words if not system.mentions_unknown(tree.Name(nowhere, w.split("_")[0]))]
    root = parse_expression(text, {*system.names, *spare}, system.variables)
    if not system.mentions_unknown(root):
        raise root.span.error(f"`{text}` has no unknown. Use any of {', '.join(system.unknowns)}.")
    columns, size, learned = _columns(system, root), len(system.variables), system.learned
    rows: dict[Expression, sympy.ImmutableMatrix] = {}
    for factor, form in _TermReader(system, columns).terms(root):
        if inside := [name for at, name in enumerate(learned, size) if at in factor.symbols]:
            raise root.span.error(
                f"`{inside[0]}` is learned or has layers, so it must be a plain factor of a term, "
                f"as in `{inside[0]}*nx*u`."
            )
        moved = {len(learned) + i: expressions.symbol(i) for i in range(size, size + len(columns))}
        factor, row = factor.substituted(moved), system.row_of(form)
        rows[factor] = rows[factor] + row if factor in rows else row
    operator = sympy.ImmutableMatrix.vstack(*rows.values())
    return Combination(root, operator, tuple(rows), system.variables, columns)
