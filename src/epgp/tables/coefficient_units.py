"""The units of coefficients, by dimensional analysis of the equations and conditions.

A dimension is a vector of powers of the names. The terms of a sum share one, and the argument of a
function such as `sin` has none. Those are linear equations, which may fix a coefficient's powers of
the units that the headers gave.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np

from epgp.arrays import Array
from epgp.equations import tree
from epgp.equations.formulas import Formula
from epgp.equations.layers import split_name
from epgp.equations.parser import parse_equation, parse_expression
from epgp.errors import EquationError
from epgp.labels import DATES, Labels
from epgp.pde import PDE
from epgp.tables.units import conversion

_SPACE_ORDERS = {"grad": 1, "div": 1, "curl": 1, "laplace": 2}
_KEEP_THE_UNIT = ("abs", "real", "imag", "conj", "norm", "min", "max")
_PURE = ("1", "rad")


class _Analysis:
    """Dimensions as vectors of powers of the `names`. Each of the `rows` is known to be
    dimensionless.

    A last entry marks a dimension that cannot be told.
    """

    def __init__(self, pde: PDE) -> None:
        self.pde, self.rows = pde, list[Array]()
        self.coefficients = {split_name(name)[0] for name in pde.parameters}
        self.names = [*pde.variables, *pde.unknowns, *pde.inputs, *sorted(self.coefficients)]
        self.pure: Array = np.zeros(len(self.names) + 1)
        self.unknowable: Array = np.eye(len(self.names) + 1)[-1]
        self.length = self.named(pde.variables[pde.space[0]]) if pde.space else self.unknowable

    def named(self, name: str) -> Array:
        """A vector has the dimension of its components."""
        spellings = (name + axis for axis in ("", *self.pde.variables))
        own = next(filter(self.names.__contains__, spellings), None)
        return np.array([own == other for other in self.names] + [False], dtype=float)

    def _has_coefficient(self, node: tree.Node) -> bool:
        names = (own.name for own in tree.walk(node) if isinstance(own, tree.Name))
        return not self.coefficients.isdisjoint(names)

    def _hides_a_unit(self, term: tree.Node) -> bool:
        """Whether a number or a function stands for a coefficient, as in `4*y` or `T - 20`."""
        match term:
            case tree.Negation() | tree.Reciprocal() | tree.Derivative():
                return self._hides_a_unit(term.operand)
            case tree.Power():
                return self._hides_a_unit(term.base)
            case tree.Product() if not self._has_coefficient(term):
                return any(map(self._hides_a_unit, term.factors))
            case tree.Number():
                return term.value != 1
            case tree.Name():
                return not self.named(term.name).any()
            case tree.Call() if not self._has_coefficient(term):
                return term.function not in (*_SPACE_ORDERS, *_KEEP_THE_UNIT, "dot", "cross")
        return False

    def alike(self, nodes: Iterable[tree.Node], *known: Array) -> Array:
        """Record that the terms of some nodes and the `known` dimensions are all equal, and return
        that dimension."""
        terms = (term for node in nodes for term in tree.terms(node))
        found = [*known, *(self.of(term) for term in terms if not self._hides_a_unit(term))]
        first, *others = [own for own in found if not own[-1]] or [self.unknowable]
        self.rows += (own - first for own in others)
        return first

    def of(self, node: tree.Node) -> Array:
        match node:
            case tree.Name():
                return self.named(node.name)
            case tree.Derivative():
                # What is no variable is the normal of a wall.
                known = self.pde.variables
                below = (self.named(v) if v in known else self.length for v in node.variables)
                return _product([self.of(node.operand), *(-own for own in below)])
            case tree.Sum() | tree.Vector():
                return self.alike(tree.children(node))
            case tree.Negation():
                return self.of(node.operand)
            case tree.Reciprocal():
                return -self.of(node.operand)
            case tree.Product():
                return _product(map(self.of, node.factors))
            case tree.Power(base=base, exponent=tree.Number(value=power)):
                return float(power) * self.of(base)
            case tree.Power():
                self.alike([node.exponent], self.pure)
                return self.unknowable if self.of(node.base).any() else self.pure
            case tree.Call():
                return self._called(node)
        return self.pure

    def _called(self, call: tree.Call) -> Array:
        name, arguments = call.function, call.arguments
        if name in _KEEP_THE_UNIT:
            return self.alike(arguments)
        if name in _SPACE_ORDERS:
            return _product([self.of(arguments[0]), -_SPACE_ORDERS[name] * self.length])
        if power := {"dot": 1, "cross": 1, "sqrt": 0.5, "delta": -1}.get(name):
            return power * _product(map(self.of, arguments))
        if self.named(name).any():  # an unknown at a place, as in T(0)
            return self.named(name)
        if self._has_coefficient(call):
            self.alike(arguments, *[self.pure] * (name not in ("step", "sign", "atan2")))
        return self.pure


def _product(factors: Iterable[Array]) -> Array:
    """The dimension of a product. Two units that cannot be told do not cancel."""
    rows = np.array(list(factors))
    return np.append(rows[:, :-1].sum(axis=0), float(rows[:, -1].any()))


def _text(powers: Mapping[str, float]) -> str:
    def factor(unit: str, power: float) -> str:
        size = Fraction(abs(power)).limit_denominator(12)
        exponent = f"^{size}" if size.denominator == 1 else f"^({size})"
        return (f"({unit})" if re.search(r"[*/^ \d·]", unit) else unit) + exponent * (size != 1)

    if list(powers.values()) == [1]:
        return next(iter(powers))
    above = "*".join(factor(unit, power) for unit, power in powers.items() if power > 0)
    return (above or "1") + "".join(f"/{factor(u, p)}" for u, p in powers.items() if p < 0)


def coefficient_units(
    pde: PDE,
    labels: Labels,
    conditions: Sequence[str],
    places: Sequence[tuple[int, Formula]],
    quantities: Sequence[str],
) -> list[str]:
    """The unit of each expression in the coefficients; empty text where it does not follow from
    the headers' units. `places` are the axis and the formula of each learned place of a sensor."""
    analysis, variables = _Analysis(pde), pde.variables
    names = analysis.names
    for text in (*pde.equations, *conditions):
        with suppress(EquationError):  # Periods and inequalities are no equations.
            law = re.split(r"\s(?:on|at|where)\s", text)[0]
            analysis.of(parse_equation(law, names, variables).residual)
    for axis, formula in places:
        place = parse_expression(formula.text, names, variables)
        analysis.alike([place], analysis.named(variables[axis]))
    stated = {name: labels.unit(name) for name in (*variables, *pde.unknowns) if labels.unit(name)}
    stated = {name: "s" if unit == DATES else unit for name, unit in stated.items()}
    for name in filter(labels.unit, pde.inputs):
        # Units are compared as words here, so stating one that follows from the others, such as W
        # beside J and s, would look like a contradiction.
        (implied,) = _solved(analysis, stated, [name])
        if not implied or conversion(implied, labels.unit(name)) != (1, 0):
            stated[name] = labels.unit(name)
    return _solved(analysis, stated, quantities)


def _solved(analysis: _Analysis, stated: Mapping[str, str], quantities: Sequence[str]) -> list[str]:
    """The units of some quantities, given those `stated` for some names."""
    names, variables = analysis.names, analysis.pde.variables
    units = [unit for unit in dict.fromkeys(stated.values()) if unit not in _PURE]
    matrix = np.array([analysis.pure, *analysis.rows, *map(analysis.named, stated)])
    sides = [""] * (len(matrix) - len(stated)) + list(stated.values())
    wanted = np.array([[side == unit for unit in units] for side in sides], dtype=float)
    inverse = np.linalg.pinv(matrix)
    if not units or not np.allclose(matrix @ inverse @ wanted, wanted):
        return [""] * len(quantities)

    def unit(quantity: str) -> str:
        own = analysis.of(parse_expression(re.sub(r"\[.*?\]", "", quantity), names, variables))
        if not np.allclose(own @ inverse @ matrix, own):
            return ""
        powers = (own @ inverse @ wanted).round(6)
        return _text({unit: power for unit, power in zip(units, powers, strict=True) if power})

    return list(map(unit, quantities))
