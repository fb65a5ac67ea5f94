"""Coefficients that are constant in each of some layers.

A value is named `k[x < 0.4]`. Texts are read once, with `k` as a symbol, and each layer then puts
in its own value.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import sympy

from epgp.equations import expressions, limits
from epgp.equations.conditions import read_conditions, read_levels
from epgp.equations.evaluation import SIDE, Parameters
from epgp.equations.expressions import Expression
from epgp.equations.formulas import Formula
from epgp.equations.inputs import Input
from epgp.equations.interfaces import Continuity, continuities
from epgp.equations.statements import Condition, Infinity, Relation, Statement
from epgp.equations.system import ParsedSystem
from epgp.errors import EquationError

_LAYERED = re.compile(r"(\w+)\s*\[(.+)\]", re.DOTALL)
SIDE_SYMBOL = sympy.Symbol(SIDE)


def split_name(name: str) -> tuple[str, str]:
    """`k[x < 0.4]` as `k` and `x < 0.4`. The second is empty for a name without a layer."""
    found = _LAYERED.fullmatch(name)
    return (found[1], found[2]) if found else (name, "")


def by_coefficient(parameters: Parameters) -> Parameters:
    """The parameters under the names that equations use: `k`, as a symbol, for all of `k[...]`."""
    found: dict[str, sympy.Expr | Input | None] = {}
    for name, value in parameters.items():
        stem, place = split_name(name)
        if place and stem in parameters:
            raise EquationError(
                f"`{stem}` has one value and layers too. Give either.", "parameters"
            )
        found[stem] = None if place else value
    return found


@dataclass(frozen=True, eq=False)
class Layer:
    """The region where all `levels` are at most zero. A value that is learned is its symbol."""

    text: str
    levels: tuple[Formula, ...]
    values: Mapping[str, sympy.Expr]


@lru_cache(maxsize=4096)
def _in_layer(matrix: sympy.ImmutableMatrix, layer: Layer, place: int) -> sympy.ImmutableMatrix:
    values = {sympy.Symbol(name): value for name, value in layer.values.items()}
    marks = (own for own in matrix.free_symbols if own.name.startswith("["))
    found = matrix.xreplace(
        values | {own: sympy.Integer(int(own == _mark(place))) for own in marks}
    )
    if found.has(sympy.zoo, sympy.nan):
        raise EquationError(f"A divisor is zero where `{layer.text}`. Multiply through by it.")
    return found


def _mark(place: int) -> sympy.Symbol:
    """1 in that layer, and 0 in the others."""
    return sympy.Symbol(f"[{place}]")


def _without_blanks(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True, eq=False)
class Layering:
    """The layers of a system. The symbols of `system` are the `learned` values, the `coefficients`
    that have layers, and the side of an interface."""

    system: ParsedSystem
    learned: tuple[str, ...]
    coefficients: tuple[str, ...]
    layers: tuple[Layer, ...]

    @staticmethod
    def of(system: ParsedSystem, parameters: Parameters) -> Layering | None:
        """The layers of some parameters; None if none has any."""
        values: dict[str, dict[str, sympy.Expr]] = {}
        texts: dict[str, str] = {}
        for name, value in parameters.items():
            stem, place = split_name(name)
            if place:
                own = sympy.Symbol(name) if value is None else value
                values.setdefault(stem, {})[texts.setdefault(_without_blanks(place), place)] = own
        if not values:
            return None
        symbolic = dict.fromkeys([*values, SIDE])
        system = replace(system, parameters={**parameters, **symbolic})
        # Coefficients with different layers cut each other's.
        cuts = {frozenset(own): list(own) for own in values.values()}.values()
        limits.LAYERS.check(math.prod(map(len, cuts)))
        levels, layers = {text: read_levels(system, text) for text in texts.values()}, []
        for text in (text for text, own in levels.items() if any(map(_moves, own))):
            raise EquationError(f"The layer `{text}` moves. Layers must stay in place.")
        for places in itertools.product(*cuts):
            chosen = dict(zip(map(frozenset, cuts), places, strict=True))
            own_values = {stem: own[chosen[frozenset(own)]] for stem, own in values.items()}
            bounds = tuple(level for place in places for level in levels[place])
            layers.append(Layer(" and ".join(dict.fromkeys(places)), bounds, own_values))
        learned = tuple(name for name, value in parameters.items() if value is None)
        return Layering(system, learned, tuple(values), tuple(layers))

    def piece(self, place: int) -> ParsedSystem:
        """The equations of one layer."""
        parameters = {name: own for name, own in self.system.parameters.items() if name != SIDE}
        return replace(self.system, parameters=parameters | dict(self.layers[place].values))

    def varies(self, matrix: sympy.ImmutableMatrix) -> bool:
        names = (symbol.name for symbol in matrix.free_symbols)
        return any(name in self.coefficients or name.startswith("[") for name in names)

    def within(self, matrix: sympy.ImmutableMatrix, place: int) -> sympy.ImmutableMatrix:
        return _in_layer(matrix, self.layers[place], place)

    @cached_property
    def continuities(self) -> tuple[Continuity, ...]:
        return tuple(continuities(self.system, self.coefficients))

    @property
    def _first(self) -> int:
        """The number of the first symbol that layers add, after the variables and the learned
        values."""
        return len(self.system.variables) + len(self.learned)

    def _value(self, value: Expression, place: int, side: int) -> Expression:
        """An expression with one layer's coefficients and a `side` put in, and its symbols numbered
        as in a system without layers."""
        dimension, first = len(self.system.variables), self._first
        own = [
            expressions.symbol(dimension + self.learned.index(given.name))
            if given.is_Symbol
            else expressions.number(complex(given))
            for given in self.layers[place].values.values()
        ]
        normal = map(expressions.symbol, range(first, first + dimension))
        return value.substituted(dict(enumerate([*own, expressions.number(side), *normal], first)))

    def between(self, relation: Relation, before: int, after: int) -> Relation:
        """A relation on the interface from the layer `before` to the layer `after`. There a reading
        is the mean of those on the two sides."""
        operator = relation.operator.xreplace({SIDE_SYMBOL: 2 * (_mark(after) - _mark(before))})
        values = self._value(relation.value, before, -2), self._value(relation.value, after, 2)
        mean = expressions.product(expressions.number(0.5), expressions.total(*values))
        return Relation(operator, relation.normal_powers, mean)

    def read_conditions(self, texts: Sequence[str]) -> list[Statement]:
        """The statements of some conditions. Those with a `jump` are left for `between`."""
        added = set(range(self._first, self._first + len(self.coefficients) + 1))
        statements = read_conditions(self.system, texts)
        for number, own in enumerate(statements):
            if isinstance(own, Infinity) and has_jump(own):
                raise EquationError(f"`{own.text}` has a `jump`, but is not on an interface.")
            if not isinstance(own, Condition | Infinity):
                continue
            one_sided = (r for r in own.relations if r.is_residual or not has_jump(own))
            if any(relation.value.symbols & added for relation in one_sided):
                raise EquationError(
                    f"In `{own.text}`, a coefficient that has layers must multiply an unknown, "
                    "as in `k*T_x = 100`. Elsewhere, write its value."
                )
            if not has_jump(own):
                plain = (replace(r, value=self._value(r.value, 0, 0)) for r in own.relations)
                statements[number] = replace(own, relations=tuple(plain))
        return statements


def _moves(level: Formula) -> bool:
    return level.time in level.axes


def has_jump(statement: Condition | Infinity) -> bool:
    return any(relation.operator.has(SIDE_SYMBOL) for relation in statement.relations)
