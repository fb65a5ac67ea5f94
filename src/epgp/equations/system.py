"""A system of equations, read and checked: its names and its operator matrix."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse

import sympy

from epgp.equations import expressions, limits, tree
from epgp.equations.evaluation import Evaluator, InexactError, Parameters, entries
from epgp.equations.forms import Form
from epgp.equations.formulas import Formula
from epgp.equations.from_sympy import SymPyWriter, checked_name
from epgp.equations.inexact import InexactEquation, JetEvaluator
from epgp.equations.inference import (
    flux_factors,
    has_only_primes,
    infer_unknowns,
    infer_variables,
    source_variables,
)
from epgp.equations.inputs import Input
from epgp.equations.parser import IMAGINARY_UNIT, parse_equation, parse_expression, split_equations
from epgp.equations.point_sources import PointSource, point_sources, spread_part
from epgp.equations.polynomials import to_sympy, unused_symbol
from epgp.equations.shapes import Shape
from epgp.equations.variables import DEFAULT_TIME, in_standard_order
from epgp.errors import EquationError

Names = str | Iterable[object]


@dataclass(frozen=True)
class ParsedSystem:
    """Equations as text, with every name in them resolved."""

    equations: tuple[str, ...]
    variables: tuple[str, ...]
    unknowns: tuple[str, ...]
    parameters: Parameters
    is_linear_part: bool = False  # whether it leaves out the terms that the prior cannot hold
    shapes: Mapping[str, Shape] = field(default_factory=dict)

    @property
    def frequencies(self) -> tuple[sympy.Symbol, ...]:
        """`s_x` for each variable `x`, lengthened if the user has that name."""
        return tuple(unused_symbol(f"s_{name}", self.names) for name in self.variables)

    @property
    def parameter_symbols(self) -> tuple[sympy.Symbol, ...]:
        return tuple(map(sympy.Symbol, self.learned))

    @property
    def generators(self) -> tuple[sympy.Expr, ...]:
        """The generators of an `Evaluator` without a normal."""
        return (*self.frequencies, *self.parameter_symbols, sympy.I)

    @property
    def learned(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.parameters.items() if value is None)

    @property
    def inputs(self) -> dict[str, Input]:
        return {name: own for name, own in self.parameters.items() if isinstance(own, Input)}

    def with_inputs(self, inputs: Mapping[str, Input]) -> "ParsedSystem":
        return replace(self, parameters={**self.parameters, **inputs})

    @property
    def names(self) -> set[str]:
        return {*self.variables, *self.unknowns, *self.parameters}

    def inexact_equations(self) -> list[str]:
        """The equations that are nonlinear or have variable coefficients, which the prior cannot
        hold.

        If there are any, those with a learned parameter count too: Gauss–Newton steps need features
        that stay the same while the parameters move.
        """
        evaluator, found, nodes, general = self._evaluator, set(), self.residuals, self.in_jets
        for text, node in nodes.items():
            try:
                evaluator.evaluate(node)
            except InexactError:
                found.add(text)
                if all(own.has_constant_coefficients for own in general(text)):
                    raise
        learned = set(range(len(self.variables), len(self.variables) + len(self.learned)))
        for text in nodes if found and learned else ():
            if any(learned & own.residual.symbols for own in general(text)):
                found.add(text)
        return [text for text in nodes if text in found]

    def renamed(self, names: Iterable[str]) -> tuple[str, ...]:
        """The variables, after `names` from conditions or a domain are considered. An ODE written
        with primes alone takes the only new name among them, in place of `t`."""
        given, residuals = set(names), list(self.residuals.values())
        is_open = has_only_primes(residuals) and not source_variables(
            residuals, self.names - {DEFAULT_TIME}
        )
        if self.variables != (DEFAULT_TIME,) or not is_open or DEFAULT_TIME in given:
            return self.variables
        new = given - {*self.names, *expressions.FUNCTIONS, "pi", "inf", "infinity"}
        return tuple(new) if len(new) == 1 else self.variables

    def in_jets(self, text: str) -> list[InexactEquation]:
        """The scalar components of one equation, as residuals in the unknowns' derivatives."""
        reader = JetEvaluator(self.variables, self.unknowns, self.parameters)
        return reader.equations(text, self.residuals[text])

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.variables, self.unknowns, self.parameters)

    @cached_property
    def residuals(self) -> dict[str, tree.Node]:
        return {
            t: self._split(t)[0] if self.is_linear_part else self._parsed(t) for t in self.equations
        }

    def _parsed(self, text: str) -> tree.Node:
        return parse_equation(text, self.names, self.variables).residual

    def _is_exact(self, node: tree.Node) -> bool:
        try:
            self._evaluator.evaluate(node)
        except InexactError:
            return False
        return True

    def _split(self, text: str) -> list[tree.Sum]:
        """The terms that are linear with constant coefficients, and the others."""
        terms = tree.terms(node := self._parsed(text))
        return [
            tree.Sum(node.span, tuple(own(self._is_exact, terms))) for own in (filter, filterfalse)
        ]

    def neglected(self) -> Iterator[tuple[InexactEquation, InexactEquation]]:
        """For each scalar equation of which a linear part lacks terms: that part, and the terms."""
        reader = JetEvaluator(self.variables, self.unknowns, self.parameters)
        for text in self.equations if self.is_linear_part else ():
            kept, left = (reader.equations(text, own) for own in self._split(text))
            named = {own.text: own for own in kept}
            if any(own.text not in named for own in left):
                raise EquationError(f"`{text}` has no linear part.")
            yield from ((named[own.text], own) for own in left)

    def matrix_and_sources(
        self, left_out: Collection[str]
    ) -> tuple[sympy.ImmutableMatrix, tuple[Formula, ...], tuple[PointSource, ...]]:
        """A and the two kinds of g in A(∂) f = g. Each row is scaled to clear A's denominators."""
        evaluator = self._evaluator
        rows, sources, points = list[list[sympy.Expr]](), [], list[PointSource]()
        for text in [text for text in self.equations if text not in left_out] or ["0"]:
            residual = self.residuals.get(text) or self._parsed(text)
            for form in entries(evaluator.evaluate(residual)):
                operator, source = form.operator, form.known
                scale = _denominator(operator)
                unit = expressions.from_polynomial(operator.denominator * scale)
                if source != expressions.ZERO:
                    if self.unknowns and not form.has_unknown:
                        raise residual.span.error(
                            "This equation, or a component of it, has a source but no unknown. "
                            "Remove it, or check the names."
                        )
                    source = expressions.product(expressions.negative(unit), source)
                whole = Formula(text, source, self.variables, self.learned)
                points += point_sources(len(rows), whole, unit)
                rows.append(self._row(operator, scale))
                sources.append(spread_part(whole))
        if not self.unknowns:
            raise EquationError(
                "The equations have no unknown. List them in `unknowns`.", "unknowns"
            )
        return sympy.ImmutableMatrix(rows), tuple(sources), tuple(points)

    def operator(self, text: str) -> sympy.ImmutableMatrix:
        """The row that stands for one scalar expression, linear in the unknowns."""
        if not isinstance(text, str):
            raise EquationError(f"{text!r:.60} is not text. Write an expression such as `u_x`.")
        node = parse_expression(text, self.names, self.variables)
        value = self._evaluator.homogeneous(node)
        if not isinstance(value, Form):
            raise node.span.error(f"`{node.span.text}` is a vector. Name one of its components.")
        if not self.mentions_unknown(node):
            raise node.span.error(
                f"`{node.span.text}` has no unknown. Use any of {', '.join(self.unknowns)}."
            )
        return self.row_of(value)

    def formula(self, text: str) -> Formula:
        node = parse_expression(text, self.names, self.variables)
        if (form := self._evaluator.scalar(node, "A formula")).has_unknown:
            raise node.span.error(f"`{node.span.text}` must not have an unknown field.")
        return Formula(text, form.known, self.variables, self.learned)

    def row_of(self, form: Form) -> sympy.ImmutableMatrix:
        denominator = to_sympy(form.denominator, self.generators)
        return sympy.ImmutableMatrix([[entry / denominator for entry in self._row(form, 1)]])

    def mentions_unknown(self, node: tree.Node) -> bool:
        names = {part.name for part in tree.walk(node) if isinstance(part, tree.Name)}
        return any(map(self.is_unknown, names))

    def is_unknown(self, name: str) -> bool:
        """Whether it names an unknown, or a vector of them."""
        components = (name + suffix for suffix in ("", *self.variables))
        return name not in self.parameters and any(own in self.unknowns for own in components)

    def _row(self, form: Form, scale: int) -> list[sympy.Expr]:
        row = [sympy.Integer(0)] * len(self.unknowns)
        for index, part in form.parts.items():
            row[index] = to_sympy(part * scale, self.generators)
        return row


def read_system(
    equations: object, variables: Names | None, unknowns: Names | None, parameters: Parameters
) -> ParsedSystem:
    """Bring equations into text form, and infer the names that are not listed."""
    writer = SymPyWriter()
    texts = _texts(equations, writer)
    listed_variables = _listed(variables, "variables")
    listed_unknowns = _listed(unknowns, "unknowns")
    declared = {*listed_unknowns, *writer.unknowns, *writer.variables, *parameters}
    if writer.has_imaginary_unit and IMAGINARY_UNIT in (*declared, *writer.symbols):
        raise EquationError("Beside the imaginary unit, nothing may be named `i`. Rename it.")
    residuals = [
        parse_equation(text, declared, listed_variables or tuple(writer.variables)).residual
        for text in texts
    ]

    all_variables = listed_variables or in_standard_order(
        writer.variables or infer_variables(residuals)
    )
    if not all_variables:
        raise EquationError(
            "The equations have no derivative. Write derivatives as `u_x` or `y'`, or list the "
            "variables in `variables`."
        )
    inputs = [name for name, own in parameters.items() if isinstance(own, Input)]
    if not listed_variables:
        mentioned = source_variables(residuals, declared)
        if len(mentioned) == 1 and not writer.variables and has_only_primes(residuals):
            return read_system(texts, list(mentioned), unknowns, parameters)
        all_variables = in_standard_order([*all_variables, *mentioned])
    limits.VARIABLES.check(len(all_variables))
    all_unknowns = listed_unknowns or tuple(
        name
        for name in dict.fromkeys(
            [*writer.unknowns, *infer_unknowns(residuals, all_variables, parameters)]
        )
        if name not in inputs
    )
    for name in () if listed_unknowns else flux_factors(residuals):
        # A coefficient that was forgotten must not pass for an unknown field.
        all_unknowns = tuple(own for own in all_unknowns if own != name or own in writer.unknowns)
    limits.UNKNOWNS.check(len(all_unknowns))
    roles = {"parameter": [name for name in parameters if name not in inputs], "input": inputs}
    _check_distinct({"variable": all_variables, "unknown": all_unknowns, **roles})
    return ParsedSystem(texts, all_variables, all_unknowns, parameters)


def _texts(equations: object, writer: SymPyWriter) -> tuple[str, ...]:
    single = isinstance(equations, str | bytes | Mapping | sympy.MatrixBase)
    texts: list[str] = []
    for item in equations if isinstance(equations, Iterable) and not single else [equations]:
        if isinstance(item, str):
            texts.extend(split_equations(item))
        elif isinstance(item, sympy.Basic | sympy.MatrixBase):
            texts.extend(writer.equations(item))
        else:
            raise EquationError(
                f'{item!r:.60} is not an equation. Give text such as "u_t = u_xx", or a sympy.Eq.'
            )
        limits.EQUATIONS.check(len(texts))
    if not texts:
        raise EquationError('There is no equation. Give one, such as "u_t = u_xx".')
    if len(texts) > 1:
        limits.LENGTH.check(sum(map(len, texts)))
    return tuple(texts)


def _listed(names: Names | None, argument: str) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    if isinstance(names, set | frozenset):
        raise EquationError(f"`{argument}` needs an order. Give a list, not a set.")
    return tuple(map(checked_name, names if isinstance(names, Iterable) else [names]))


def _check_distinct(names_by_role: Mapping[str, Collection[str]]) -> None:
    roles: dict[str, str] = {}
    for role, names in names_by_role.items():
        for name in names:
            if name in roles:
                raise EquationError(
                    f"`{name}` is used twice, as {roles[name]} and as {role}. "
                    "Give each its own name."
                )
            roles[name] = role


def _denominator(form: Form) -> int:
    return math.lcm(*(int(c.q) for part in form.parts.values() for c in part.coeffs()))
