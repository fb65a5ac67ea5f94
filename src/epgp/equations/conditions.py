"""Reading boundary and initial conditions.

    condition    = equation "on" (equation | shape) ["where" inequalities]
                 | equation ["where" inequalities]       with the place in brackets, as in T'(0)
                 | equation ("at" infinity | "on" variable "=" ["-"] infinity)
                 | "periodic" variable "in" "(" sum "," sum ")"
                 | inequalities
    inequalities = chains {"or" chains}
    chains       = chain {"and" chain}
    chain        = sum ("<" | ">") sum {("<" | ">") sum} | ("inside" | "outside") shape

Nothing here knows which side of a surface is the inside, so the normal stays a symbol.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial, reduce
from itertools import pairwise

import numpy as np
import sympy

from epgp.equations import limits, tree
from epgp.equations.evaluation import Evaluator, InexactError, entries
from epgp.equations.expressions import (
    Expression,
    apply,
    distance_from,
    negative,
    product,
    symbol,
    total,
)
from epgp.equations.forms import Form
from epgp.equations.formulas import Formula
from epgp.equations.parser import NAME, names_in, parse_equation, parse_expression, split_equations
from epgp.equations.points import has_places, without_places
from epgp.equations.polynomials import to_sympy
from epgp.equations.residuals import ResidualEvaluator, reading, readings_in, with_readings
from epgp.equations.shapes import Shape
from epgp.equations.statements import Condition, Inequality, Infinity, Period, Relation, Statement
from epgp.equations.system import ParsedSystem
from epgp.equations.tree import Node, Span
from epgp.equations.variables import space_names, time_name
from epgp.errors import EquationError

_PERIODIC = re.compile(r"periodic\s+(\w+)\s+in\b(.+)")
_INFINITY = "(?:infinity|inf|∞)"
_FAR = re.compile(rf"(.+?)\s+(?:at\s+{_INFINITY}|on\s+(\w+)\s*=\s*([-+−]?)\s*({_INFINITY}))")
_COMPARISON = r"<=?|>=?|≤|≥"
_SIDE_OF_SHAPE = re.compile(rf"\s*\b(in|out)side\s+({NAME.pattern})\s*")


@dataclass(frozen=True)
class _Match:
    """A quantity has one value at both ends of a `period`, as in `y(0) = y(1)`."""

    period: Period
    quantity: Node


def split_conditions(conditions: str | Sequence[str]) -> tuple[str, ...]:
    """One text for each condition."""
    texts: list[str] = []
    for item in conditions if isinstance(conditions, list | tuple) else [conditions]:
        if not isinstance(item, str):
            raise EquationError(
                f'{item!r:.60} is not a condition. Give text such as "u = 0 on x = 0", '
                "or a list of such texts."
            )
        limits.LENGTH.check(len(item))
        texts.extend(split_equations(item))
        limits.CONDITIONS.check(len(texts))
    return tuple(texts)


def read_conditions(system: ParsedSystem, texts: Sequence[str]) -> list[Statement]:
    """What the texts state. A chain of inequalities gives one statement for each."""
    found = [statement for text in texts for statement in _Reader(system, text).statements()]
    matches = [own for own in found if isinstance(own, _Match)]
    return [_period(system, own, matches) if isinstance(own, _Match) else own for own in found]


def _period(system: ParsedSystem, match: _Match, matches: Sequence[_Match]) -> Period:
    """Matching ends are a period if they cover every derivative below the equations' highest."""
    period, axis = match.period, match.period.axis
    variable, same = system.variables[axis], (axis, period.low, period.high)
    given = {own.quantity for own in matches if astuple(own.period)[:3] == same}
    span = match.quantity.span
    for unknown, orders in (j for t in system.equations for e in system.in_jets(t) for j in e.jets):
        name = tree.Name(span, system.unknowns[unknown])
        for order in range(orders[axis]):
            if (tree.Derivative(span, name, (variable,) * order) if order else name) not in given:
                raise span.error(
                    f"`{period.text}` joins two places, which only a period may. Match "
                    f"`{name.name}{f'_{variable * order}' * bool(order)}` there too, or write "
                    f"`periodic {variable} in ({period.low:g}, {period.high:g})`."
                )
    return period


def place_names(texts: Sequence[str], names: Collection[str]) -> set[str]:
    """The names with which conditions give their surfaces and periods."""
    places = (re.search(r"\bon\b(.*)|^periodic\s+(\w+)", text) for text in texts)
    return names_in(" ".join(own[1] or own[2] or "" for own in places if own), names)


def where_clauses(texts: Sequence[str]) -> list[str]:
    """What follows each `where` in some conditions."""
    return [part for text in texts for part in re.split(r"\bwhere\b", text)[1:]]


def read_levels(system: ParsedSystem, text: str) -> tuple[Formula, ...]:
    """The levels that are all at most zero where some inequalities hold."""
    return tuple(_Reader(system, text).inequalities(Span(text, 0, len(text))))


def relation_of(
    system: ParsedSystem, form: Form, reader: ResidualEvaluator, span: Span
) -> Relation:
    """The relation of a form with a normal, which may hold the `reader`'s readings."""
    own = _Reader(system, span.source)
    if readings_in(form.source):
        return own.residual(reader.read(form), reader.rows, span)
    return own.relation(form, span)


def _split(span: Span, pattern: str) -> tuple[list[Span], list[Span]]:
    """The pieces between the matches of `pattern`, and the matches."""
    found = re.compile(pattern).finditer(span.source, span.start, span.end)
    marks = [Span(span.source, *match.span()) for match in found]
    starts, ends = [span.start, *(m.end for m in marks)], [*(m.start for m in marks), span.end]
    return [Span(span.source, *piece) for piece in zip(starts, ends, strict=True)], marks


class _Reader:
    def __init__(self, system: ParsedSystem, text: str) -> None:
        self.system, self.text = system, text
        self.evaluator = Evaluator(
            system.variables, system.unknowns, system.parameters, with_normal=True
        )
        self.first_normal = len(system.variables) + len(system.learned)

    def statements(self) -> Sequence[Statement | _Match]:
        whole = Span(self.text, 0, len(self.text))
        if (far := _FAR.fullmatch(self.text)) and far[4] not in self.system.names:
            sign = -1 if far[3] in ("-", "−") else 1
            return [self.infinity(self.equation(Span(self.text, *far.span(1))), far[2], sign)]
        (head, *parts), marks = _split(whole, r"\bwhere\b")
        if len(marks) > 1:
            raise marks[1].error("This `where` is one too many. Join inequalities with `and`.")
        pieces, marks = _split(head, r"\bon\b")
        if len(marks) > 1:
            raise marks[1].error("This `on` is one too many. Put `;` between conditions.")
        if marks:
            return [self.condition(self.equation(pieces[0]), self.surface(pieces[1]), parts)]
        if match := _PERIODIC.fullmatch(self.text):
            variable, interval = (Span(self.text, *match.span(group)) for group in (1, 2))
            return [self.period(variable, self.expression(interval))]
        if re.search(rf"{_COMPARISON}|{_SIDE_OF_SHAPE.pattern}", self.text) and not parts:
            return [Inequality(level, self.text) for level in self.inequalities(whole)]
        if has_places(self.system, self.text):
            return [self.at_places(self.equation(head), parts)]
        raise whole.error(
            "This condition does not say where it holds. Write it as `u = 0 on x = 0`, "
            "`u = 0 at infinity`, `periodic x in (0, 1)` or `y < x`."
        )

    def shape(self, name: str, span: Span) -> Formula:
        """The signed distance from a named shape. Layers are read before their shapes are given, so
        a shape may be only a name."""
        variables = self.system.variables
        axes = [variables.index(own) for own in space_names(variables)]
        if len(axes) != 2:
            raise span.error("A shape lies in the plane, and needs two variables of space.")
        shape = self.system.shapes.get(name) or Shape(name)
        return Formula(self.text, distance_from(shape, axes), variables)

    def surface(self, span: Span) -> Formula:
        name = self.text[span.start : span.end].strip()
        is_known = names_in(name, self.system.names) & self.system.names
        if name in self.system.shapes or (NAME.fullmatch(name) and not is_known):
            return self.shape(name, span)
        if marks := _split(span, rf"{_COMPARISON}|\band\b")[1]:
            raise marks[0].error(
                "A surface is one equation. Give each surface its own condition, and "
                "limit it with `where`, as in `u = 1 on x = 0 where y < 1`."
            )
        return self.level(self.equation(span))

    def condition(self, statement: Node, level: Formula, parts: Sequence[Span]) -> Condition:
        relations, needs_normal = self.relations(statement)
        if needs_normal and level.axes == (level.time,):
            raise statement.span.error(
                "A surface in time has no normal in space. For a rate of change, write "
                f"`_{time_name(self.system.variables)}`."
            )
        where = tuple(level for part in parts for level in self.inequalities(part))
        return Condition(self.text, relations, level, where, needs_normal)

    def at_places(self, node: Node, parts: Sequence[Span]) -> Statement | _Match:
        """A condition such as `T'(0) = 0`, whose unknowns say where it holds."""
        bare, places = without_places(self.system, node)
        if not places:
            raise node.span.error("Give the unknown's place as in `T(0)` or `T'(0)`.")
        variable, place = places[0]
        is_negative = isinstance(place, tree.Negation)
        end = place.operand if isinstance(place, tree.Negation) else place
        is_far = isinstance(end, tree.Name) and end.name in {"inf", "infinity"} - self.system.names
        if is_far and len(set(places)) == 1 and not parts:
            return self.infinity(bare, variable, -1 if is_negative else 1)
        if len({(name, self.known(own)) for name, own in places}) == 1:
            surface = tree.Equation(place.span, tree.Name(place.span, variable), place)
            return self.condition(bare, self.level(surface.residual), parts)
        left, right = tree.children(bare)
        if tree.Negation(left.span, left) == right and [n for n, _ in places] == [variable] * 2:
            ends = sorted((own for _, own in places), key=lambda own: self.known(own).number.real)
            name = Span(variable, 0, len(variable))
            if not parts and self.known(ends[0]).kind == self.known(ends[1]).kind == "number":
                return _Match(self.period(name, tree.Vector(node.span, tuple(ends))), left)
        raise node.span.error(
            "This condition joins different places, but each must hold at one. If the field "
            f"repeats, write `periodic {variable} in (low, high)`."
        )

    def infinity(self, statement: Node, variable: str | None, sign: int) -> Infinity:
        """Towards one end of a variable or, without one, in every direction."""
        whole, variables = Span(self.text, 0, len(self.text)), self.system.variables
        relations, needs_normal = self.relations(statement)
        if needs_normal:
            raise whole.error("Infinity has no normal. Write the value there: `u = 0 at infinity`.")
        if any(relation.is_residual for relation in relations):
            raise whole.error("At infinity, give the field's own value: `u = 0 at infinity`.")
        if not space_names(variables) and variable in (None, *variables):
            raise whole.error(
                f"Infinity lies in space. Give a domain that is long in `{variables[0]}` or, if "
                'that is no time, list another name, as in variables="x".'
            )
        if variable is None:
            return Infinity(self.text, relations, None)
        if variable not in space_names(variables):
            raise whole.error(f"`{variable}` is no variable of space.")
        return Infinity(self.text, relations, (variables.index(variable), sign))

    def relations(self, node: Node) -> tuple[tuple[Relation, ...], bool]:
        """The scalar relations of a node, and whether they need the normal."""
        reader = ResidualEvaluator(
            self.system.variables, self.system.unknowns, self.system.parameters
        )
        try:
            forms = entries(self.evaluator.evaluate(node))
        except InexactError:
            forms = entries(reader.evaluate(node))
        if not any(form.has_unknown or readings_in(form.source) for form in forms):
            raise node.span.error(
                f"`{node.span.text}` has no unknown. Use any of {', '.join(self.system.unknowns)}."
            )
        if any(form.known.has_delta for form in forms):
            raise node.span.error("A `delta` belongs in the equations, not in a condition.")
        relations = tuple(relation_of(self.system, form, reader, node.span) for form in forms)
        return relations, any(
            r.normal_powers.any() or max(r.value.symbols, default=0) >= self.first_normal
            for r in relations
        )

    def residual(self, residual: Expression, forms: Sequence[Form], span: Span) -> Relation:
        """A nonlinear relation, with the normal moved from the `forms` of the readings into the
        residual."""
        rows, sums = dict[sympy.ImmutableMatrix, int](), {}
        for place in readings_in(residual):
            own, terms = self.relation(forms[place], span), []
            for row, powers in enumerate(own.normal_powers):
                normal = map(symbol, self.first_normal + np.repeat(range(len(powers)), powers))
                terms.append(
                    product(reading(rows.setdefault(own.operator[row, :], len(rows))), *normal)
                )
            sums[place] = total(*terms)
        powers = np.zeros((len(rows), len(self.system.variables)), dtype=int)
        return Relation(sympy.ImmutableMatrix.vstack(*rows), powers, with_readings(residual, sums))

    def relation(self, form: Form, span: Span) -> Relation:
        operator, first = form.operator, self.first_normal
        if any(operator.denominator.degrees()[first:-1]):
            raise span.error("This divides by the normal. Multiply both sides by the divisor.")
        dimension = len(self.system.variables)
        symbols = [*self.system.frequencies, *self.system.parameter_symbols]
        symbols += [sympy.Integer(1)] * dimension + [sympy.I]
        denominator, context = to_sympy(operator.denominator, symbols), form.denominator.context()
        rows: dict[tuple[int, ...], list[sympy.Expr]] = {}
        for unknown, part in operator.parts.items():
            for exponents, coefficient in part.terms():
                powers = tuple(map(int, exponents[first:-1]))
                row = rows.setdefault(powers, [sympy.Integer(0)] * len(self.system.unknowns))
                term = context.from_dict({tuple(exponents): coefficient})
                row[unknown] += to_sympy(term, symbols) / denominator
        flat = [entry for row in rows.values() for entry in row]
        return Relation(
            sympy.ImmutableMatrix(len(rows), len(self.system.unknowns), flat),
            np.array(list(rows), dtype=int).reshape(len(rows), dimension),
            negative(form.known),
        )

    def inequalities(self, span: Span) -> list[Formula]:
        """Levels that must all be at most zero. A union is one level, made with min and max."""
        options = [self.chains(part) for part in _split(span, r"\bor\b")[0]]
        if len(options) == 1:
            return options[0]
        joint = (reduce(partial(apply, "max"), (f.expression for f in own)) for own in options)
        return [replace(options[0][0], expression=reduce(partial(apply, "min"), joint))]

    def chains(self, span: Span) -> list[Formula]:
        levels = []
        for chain in _split(span, r"\band\b")[0]:
            if side := _SIDE_OF_SHAPE.fullmatch(self.text, chain.start, chain.end):
                level = self.shape(side[2], chain)
                outside = replace(level, expression=negative(level.expression))
                levels.append(level if side[1] == "in" else outside)
                continue
            pieces, marks = _split(chain, _COMPARISON)
            if not marks:
                raise chain.error("An inequality is needed here, such as `y < 1` or `0 < y < 1`.")
            for sides, mark in zip(pairwise(map(self.expression, pieces)), marks, strict=True):
                small, large = sides if mark.text[0] in "<≤" else sides[::-1]
                difference = tree.Equation(sides[0].span.to(sides[1].span), small, large)
                levels.append(self.level(difference.residual))
        return levels

    def period(self, variable: Span, node: Node) -> Period:
        variables = self.system.variables
        if variable.text not in variables:
            raise variable.error(
                f"`{variable.text}` is not a variable. Use one of {', '.join(variables)}."
            )
        ends = [self.known(end) for end in node.entries] if isinstance(node, tree.Vector) else []
        numbers = [math.nan if end.symbols else end.number.real for end in ends]
        if len(numbers) != 2 or not -math.inf < numbers[0] < numbers[1] < math.inf:
            raise node.span.error("A period needs two fixed numbers (low, high) with low < high.")
        return Period(variables.index(variable.text), numbers[0], numbers[1], self.text)

    def level(self, node: Node) -> Formula:
        formula = Formula(self.text, self.known(node), self.system.variables)
        if formula.uses_learned:
            raise node.span.error(
                "The shape of the region cannot depend on the normal or on a parameter that is "
                "learned. Use the variables and fixed numbers. Only `fit`, for a single run, can "
                "learn a limit that follows `where`."
            )
        if all(not slope.symbols and not slope.number for slope in formula.partials):
            raise node.span.error(
                f"`{node.span.text}` does not depend on position. "
                f"Use any of {', '.join(self.system.variables)}."
            )
        return formula

    def known(self, node: Node) -> Expression:
        form = self.evaluator.scalar(node, "A position")
        if form.known.is_complex or form.known.has_delta:
            raise node.span.error(f"`{node.span.text}` gives a place, so it must be real.")
        if form.has_unknown or form.known.inputs:
            what = "an unknown" if form.has_unknown else "an input"
            raise node.span.error(
                f"`{node.span.text}` holds {what}, but places are given by the variables "
                f"({', '.join(self.system.variables)})."
            )
        return form.known

    def equation(self, span: Span) -> Node:
        return parse_equation(span, self.system.names, self.system.variables).residual

    def expression(self, span: Span) -> Node:
        return parse_expression(span, self.system.names, self.system.variables)
