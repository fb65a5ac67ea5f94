"""Quantities that need not be linear: functions of some linear expressions in the unknowns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.equations import tree
from epgp.equations.combinations import Combination
from epgp.equations.evaluation import ARITIES, JUMP, Evaluator, entries
from epgp.equations.forms import Form
from epgp.equations.formulas import Formula
from epgp.equations.integrands import read_integrand
from epgp.equations.parser import IMAGINARY_UNIT, parse_expression
from epgp.equations.system import ParsedSystem
from epgp.errors import EquationError

_UNARY: dict[str, Callable[[Any], Any]] = {
    "abs": np.abs,
    "angle": np.angle,
    "real": np.real,
    "imag": np.imag,
    "conj": np.conj,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
}
_CONSTANTS = {"pi": np.pi, IMAGINARY_UNIT: 1j}
_FUNCTIONS = (*_UNARY, "atan2", "norm", "dot")
# The entries of a vector, or one for a scalar.
Value = list[Any]


@dataclass(frozen=True, eq=False)
class Quantity:
    """A tree whose largest linear parts are `rows` of an operator. `linear` has their places.

    `combined` has the combinations that it uses, by name, each with the place of its first row.
    `logged` has its inputs and their derivatives.
    """

    root: tree.Node
    rows: list[sympy.ImmutableMatrix] = field(default_factory=list)
    linear: dict[tree.Node, list[int]] = field(default_factory=dict)
    combined: dict[str, tuple[Combination, int]] = field(default_factory=dict)
    logged: dict[tree.Node, Formula] = field(default_factory=dict)
    has_jump: bool = False  # if so it is read as an `Integrand`, on both sides

    @property
    def columns(self) -> list[str]:
        """The columns that its points must have, beside the variables."""
        return list(dict.fromkeys(c for own, _ in self.combined.values() for c in own.columns))

    @property
    def is_combination(self) -> bool:
        return isinstance(self.root, tree.Name) and self.root.name in self.combined

    @property
    def is_linear(self) -> bool:
        return self.root in self.linear

    @property
    def operator(self) -> sympy.ImmutableMatrix:
        return sympy.ImmutableMatrix.vstack(*self.rows)

    def __call__(
        self, rows: Array, known: Mapping[str, Any], errors: Mapping[str, Any] | None = None
    ) -> Array:
        """The quantity, from the values of the rows, and of the variables, coefficients and columns
        that are `known`. A combination's factors may be known by its name, and `errors` are added
        to it.

        The last axis holds draws, of which the first is the centre. Angles are continued from it,
        and so do not jump by a turn.
        """

        if self.has_jump:
            raise self.root.span.error("A `jump` is given by `predict` and `integral` alone.")

        def value(node: tree.Node) -> Value:
            if node in self.linear:
                return [rows[place] for place in self.linear[node]]
            if formula := self.logged.get(node):
                return [formula.expression.evaluate([known[v] for v in formula.variables])]
            if isinstance(node, tree.Number):
                return [np.float64(node.value)]
            if isinstance(node, tree.Name) and (name := node.name) in self.combined:
                own, first = self.combined[name]
                factors = known[name] if name in known else own.factors_at(known)
                return [sum(map(mul, factors, rows[first:]), (errors or {}).get(name, 0))]
            if isinstance(node, tree.Name):
                return [{**_CONSTANTS, **known}[node.name]]
            return _combined(node, [value(child) for child in tree.children(node)])

        with np.errstate(all="ignore"):
            found = value(self.root)
        if len(found) > 1:
            raise self.root.span.error(
                f"`{self.root.span.text}` is a vector. Name one of its components, or its `norm`."
            )
        return np.asarray(found[0] + np.zeros(rows.shape[1:]) if self.logged else found[0])


def _unwrapped(angles: Array) -> Array:
    centre = angles[..., :1] if np.ndim(angles) else angles
    return np.asarray(centre + (angles - centre + np.pi) % (2 * np.pi) - np.pi)


def _called(node: tree.Call, arguments: list[Value]) -> Any:
    name, sizes = node.function, [len(argument) for argument in arguments]
    if name == "norm" or (name == "abs" and len(sizes) == 1):
        return np.sqrt(sum(np.abs(entry) ** 2 for argument in arguments for entry in argument))
    if name == "dot" and len(sizes) == 2 and sizes[0] == sizes[1]:
        return sum(a * b for a, b in zip(*arguments, strict=True))
    if name == "atan2" and sizes == [1, 1]:
        return _unwrapped(np.arctan2(*(np.real(argument[0]) for argument in arguments)))
    if name in _UNARY and sizes == [1]:
        found = _UNARY[name](arguments[0][0])
        return _unwrapped(found) if name == "angle" else found
    raise node.span.error(f"`{name}` has the wrong number or kind of arguments here.")


def _combined(node: tree.Node, parts: list[Value]) -> Value:
    if isinstance(node, tree.Call):
        return [_called(node, parts)]
    if isinstance(node, tree.Vector):
        return [entry for part in parts for entry in part]
    vectors = sum(len(part) > 1 for part in parts)
    if isinstance(node, tree.Sum) and len(set(map(len, parts))) == 1:
        return [sum(terms) for terms in zip(*parts, strict=True)]
    if isinstance(node, tree.Product) and vectors < 2:
        return reduce(lambda left, right: [a * b for a in left for b in right], parts)
    if isinstance(node, tree.Negation):
        return [-entry for entry in parts[0]]
    if not vectors:
        return [
            1 / parts[0][0] if isinstance(node, tree.Reciprocal) else parts[0][0] ** parts[1][0]
        ]
    raise node.span.error(f"`{node.span.text}` needs scalars. Use `norm`, `dot` or components.")


def _split(quantity: Quantity, node: tree.Node, system: ParsedSystem, evaluator: Evaluator) -> None:
    if isinstance(node, tree.Name) and node.name in quantity.combined:
        return
    stem = node.operand if isinstance(node, tree.Derivative) else node
    if isinstance(stem, tree.Name) and stem.name in system.inputs:
        value = evaluator.scalar(node, "An input").known
        quantity.logged[node] = Formula(node.span.text, value, system.variables)
        return
    try:
        forms: tuple[Form, ...] = entries(evaluator.homogeneous(node))
    except EquationError:
        is_known = isinstance(node, tree.Name) and node.name in (*system.names, *_CONSTANTS)
        if isinstance(node, tree.Derivative) or (isinstance(node, tree.Name) and not is_known):
            raise
        if isinstance(node, tree.Call) and node.function not in _FUNCTIONS:
            if node.function in (*ARITIES, *system.names):
                raise
            raise node.span.error(
                f"`{node.function}` is unknown. A quantity may use {', '.join(_FUNCTIONS)}."
            ) from None
        for child in tree.children(node):
            _split(quantity, child, system, evaluator)
        return
    if system.mentions_unknown(node):
        rows = [system.row_of(form) for form in forms]
        # A real field has no room for a complex operator, so such factors are applied afterwards.
        if any(row.has(sympy.I) for row in rows) and not isinstance(node, tree.Derivative):
            for child in tree.children(node):
                _split(quantity, child, system, evaluator)
            return
        first = sum(own.operator.rows for own, _ in quantity.combined.values())
        quantity.rows.extend(row for row in dict.fromkeys(rows) if row not in quantity.rows[first:])
        quantity.linear[node] = [quantity.rows.index(row, first) for row in rows]


def read_quantity(system: ParsedSystem, text: str, named: Mapping[str, Combination]) -> Quantity:
    if not isinstance(text, str):
        raise EquationError(f"{text!r:.60} is not text. Write an expression such as `u_x`.")
    # A column is also asked for by its expression, or by a header that is no name.
    words = ((name, (name, own.root.span.source)) for name, own in named.items())
    same = [
        name for name, own in words if "".join(text.split()) in ("".join(w.split()) for w in own)
    ]
    quantity = Quantity(
        tree.Name(tree.Span(text, 0, len(text)), text if text in named else same[0])
        if same
        else parse_expression(text, {*system.names, *named}, system.variables)
    )
    calls = (own.function for own in tree.walk(quantity.root) if isinstance(own, tree.Call))
    if JUMP in calls and JUMP not in system.names:
        return Quantity(quantity.root, [read_integrand(system, text).means], has_jump=True)
    for name in dict.fromkeys(n.name for n in tree.walk(quantity.root) if isinstance(n, tree.Name)):
        if name in named:
            quantity.combined[name] = named[name], len(quantity.rows)
            quantity.rows.extend(map(named[name].operator.row, range(named[name].operator.rows)))
    _split(
        quantity,
        quantity.root,
        system,
        Evaluator(system.variables, system.unknowns, system.parameters),
    )
    if quantity.logged and not quantity.rows:
        # The shape of the result is that of the rows, so it needs one.
        quantity.rows.append(system.operator(system.unknowns[0]))
    if not quantity.rows:
        raise quantity.root.span.error(
            f"`{quantity.root.span.text}` has no unknown. Use any of {', '.join(system.unknowns)}."
        )
    ones = dict.fromkeys((*system.names, *quantity.columns), np.float64(1))
    quantity(np.ones((len(quantity.rows), 1)), ones)
    return quantity
