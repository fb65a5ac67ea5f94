"""The meaning of a syntax tree: a linear form in the unknowns, or a vector of such forms."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction
from functools import partial, reduce
from operator import add

import sympy
from flint import fmpq, fmpq_mpoly, fmpq_mpoly_ctx

from epgp.equations import expressions, limits, tree
from epgp.equations.forms import CONSTANT, Form
from epgp.equations.inputs import Input
from epgp.equations.numbers import PI
from epgp.equations.parser import IMAGINARY_UNIT
from epgp.equations.tree import Node, Span
from epgp.equations.variables import input_axis, primed, space_names
from epgp.errors import EquationError, Option

Value = Form | tuple[Form, ...]
Parameters = Mapping[str, sympy.Expr | Input | None]
"""What each name that is no variable or unknown stands for: a coefficient's value, None for one
that stays symbolic, or an input."""

NORMAL = "n"
# A symbolic parameter that no text can name: the sign of a side of an interface.
JUMP, SIDE = "jump", "[side]"

ARITIES = {"laplace": 1, "grad": 1, "div": 1, "curl": 1, "dot": 2, "cross": 2}


class InexactError(EquationError):
    """An expression is not linear with constant coefficients, where it must be."""


class Evaluator:
    """Evaluates trees for one choice of names. A parameter whose value is None stays symbolic,
    and one whose value is a symbol stands for the parameter of that name.

    The generators of the polynomials are the frequencies, then the symbolic parameters,
    `with_normal` the entries of a wall's normal, and the imaginary unit. Sources number their
    symbols in the same way.
    """

    def __init__(
        self,
        variables: Sequence[str],
        unknowns: Sequence[str],
        parameters: Parameters,
        with_normal: bool = False,
    ) -> None:
        learned = [name for name, value in parameters.items() if value is None]
        names = [*variables, *learned]
        count = len(names) + with_normal * len(variables) + 1
        context = fmpq_mpoly_ctx.get(("g", count), "degrevlex")
        generators = dict(zip(names, context.gens(), strict=False))
        self._one = context.constant(1)
        self._variables = list(variables)
        self._axes = space_names(variables)
        self._own_names = {*variables, *unknowns, *parameters}
        self._normal = {
            variable: Form({CONSTANT: generator}, self._one)
            for variable, generator in zip(variables, context.gens()[len(names) : -1], strict=False)
            if variable in self._axes
        }
        self._scalars = {NORMAL + axis: form for axis, form in self._normal.items()}
        self._scalars["pi"] = self._number(PI)
        self._scalars[IMAGINARY_UNIT] = unit = Form({CONSTANT: context.gens()[-1]}, self._one)
        for name, value in parameters.items():
            if isinstance(value, Input):
                axis = input_axis(variables) or 0
                self._scalars[name] = self._source(expressions.logged(value, axis))
            elif value is None or value.is_Symbol:
                own = name if value is None else value.name
                self._scalars[name] = Form({CONSTANT: generators[own]}, self._one)
            else:
                real, imaginary = (self._number(Fraction(v.p, v.q)) for v in value.as_real_imag())
                self._scalars[name] = real + imaginary.scaled(unit)
        for index, name in enumerate(unknowns):
            self._scalars[name] = Form({index: self._one}, self._one)

    def homogeneous(self, node: Node) -> Value:
        """The value of `node`, refused if any term of it has no unknown."""
        value = self.evaluate(node)
        if _has_known_term(value):
            span = self._source_term(node).span
            raise span.error(
                f"The term `{span.text}` has no unknown. A quantity must be linear in the "
                "unknowns: take the term out, and allow for it in the values."
            )
        return value

    def evaluate(self, node: Node) -> Value:
        match node:
            case tree.Number():
                return self._number(node.value)
            case tree.Name():
                return self._name(node)
            case tree.Derivative():
                return self._derivative(node)
            case tree.Call():
                return self._call(node)
            case tree.Vector():
                if len(node.entries) != len(self._axes):
                    raise node.span.error(
                        f"A vector needs one entry for each variable of space: {len(self._axes)}."
                    )
                return tuple(self.scalar(entry, "A vector's entry") for entry in node.entries)
            case tree.Negation():
                value = self.evaluate(node.operand)
                return -value if isinstance(value, Form) else tuple(-form for form in value)
            case tree.Reciprocal():
                return _reciprocal(self._argument(node.operand, "A divisor"), node.span)
            case tree.Sum():
                return self._sum(node)
            case tree.Product():
                factors = map(self.evaluate, node.factors)
                return reduce(lambda left, right: self._multiply(left, right, node), factors)
            case tree.Power():
                return self._power(node)

    def _number(self, value: Fraction) -> Form:
        constant = self._one * fmpq(value.numerator, value.denominator)
        return Form.reduced({CONSTANT: constant}, self._one)

    def _is_field(self, form: Form) -> bool:
        return form.has_unknown

    def _source(self, expression: expressions.Expression) -> Form:
        return Form({}, self._one, expression)

    def _name(self, node: tree.Name) -> Value:
        name = node.name
        if name in self._variables:
            return self._source(expressions.symbol(self._variables.index(name)))
        if name in self._scalars:
            return self._scalars[name]
        if self._axes and all(name + axis in self._scalars for axis in self._axes):
            return tuple(self._scalars[name + axis] for axis in self._axes)
        hint = " The imaginary unit is `i`." if name in ("I", "j") else ""
        raise node.span.error(
            f"`{name}` has no value. If it is a coefficient, give it in `parameters`, as a number "
            "or as Unknown() to learn it. If it is a function, list it (or its components) in "
            f"`unknowns` with the others.{hint}",
            "parameters",
            "unknowns",
        )

    def scalar(self, node: Node, role: str) -> Form:
        value = self.evaluate(node)
        if isinstance(value, Form):
            return value
        raise node.span.error(f"{role} must be a scalar, but `{node.span.text}` is a vector.")

    def _argument(self, node: Node, role: str) -> Form:
        """The argument of an operation that is not linear."""
        return self.scalar(node, role)

    def _vector(self, node: Node, function: str) -> tuple[Form, ...]:
        value = self.evaluate(node)
        if isinstance(value, Form):
            components = " ".join("B" + axis for axis in self._axes)
            raise node.span.error(
                f"`{function}` needs a vector, but `{node.span.text}` is a scalar. For a vector "
                f"`B`, list its components `{components}` in `unknowns`.",
                "unknowns",
            )
        return value

    def _sum(self, node: tree.Sum) -> Value:
        terms = [(term, self.evaluate(term)) for term in node.terms]
        # A plain zero stands for the zero vector too, as in `curl(B) = 0`.
        terms = [
            (t, value) for t, value in terms if not isinstance(value, Form) or not value.is_zero
        ]
        vectors = [value for _, value in terms if not isinstance(value, Form)]
        if not vectors:
            return reduce(add, (value for _, value in terms), self._number(Fraction(0)))
        for term, value in terms:
            if isinstance(value, Form):
                raise term.span.error(
                    f"`{term.span.text}` is a scalar, but other terms are vectors. "
                    "Check the vector operators, or write the equation in components."
                )
        return tuple(reduce(add, column) for column in zip(*vectors, strict=True))

    def _power(self, node: tree.Power) -> Form:
        raised_to = self._argument(node.exponent, "An exponent")
        exponent = raised_to.number
        if exponent is not None and exponent.denominator == 1:
            limits.EXPONENT.check(abs(exponent.numerator))
        base = self._argument(node.base, "The base of a power")
        if exponent is None or exponent.denominator != 1 or base.has_source and exponent != 1:
            if base.has_unknown or raised_to.has_unknown:
                raise _nonlinear(node.span)
            return self._source(expressions.power(base.known, raised_to.known))
        if base.has_unknown and exponent != 1:
            raise _nonlinear(node.span)
        if exponent < 0:
            base = _reciprocal(base, node.span)
        if exponent == 1:
            return base
        power = self._number(Fraction(1))
        for _ in range(abs(exponent.numerator)):
            power = base.scaled(power)
        return power

    def _derivative(self, node: tree.Derivative) -> Value:
        for variable in node.variables:
            if variable not in self._variables and not (variable == NORMAL and self._normal):
                raise node.span.error(
                    f"`{node.span.text}` is a derivative in `{variable}`, which is not among the "
                    f"variables ({', '.join(self._variables)}). Correct it or add it to them."
                )
        value = self.evaluate(node.operand)
        is_in_time = set(node.variables) == {primed(self._variables)}
        is_input = is_in_time and any(own.source.inputs for own in entries(value))
        is_varying = is_input or any(map(self._is_field, entries(value)))
        if isinstance(node.operand, tree.Name) and not is_varying:
            raise node.span.error(
                f"`{node.span.text}` differentiates a constant. If it is a coefficient of its "
                "own, give it in `parameters` under that name.",
                "parameters",
            )
        if isinstance(value, Form):
            return self._partial(value, *node.variables)
        return tuple(self._partial(form, *node.variables) for form in value)

    def _partial(self, form: Form, *variables: str) -> Form:
        for variable in variables:
            if variable in self._variables:
                if form.source.jumps_along(axis := self._variables.index(variable)):
                    raise EquationError(
                        f"A `step`, a `sign` or the slope of a kink is differentiated in "
                        f"{variable}, where it jumps. Write the derivative out, with `delta`."
                    )
                form = form.differentiated(axis)
            else:
                slopes = (self._partial(form, a).scaled(n) for a, n in self._normal.items())
                form = reduce(add, slopes)
        for part in form.parts.values():
            limits.ORDER.check(_order(part, len(self._variables)))
        return form

    def _call(self, node: tree.Call) -> Value:
        function, axes, first = node.function, self._axes, node.arguments[0]
        if function in expressions.FUNCTIONS and function not in self._own_names:
            return self._function(node)
        if function == expressions.DELTA and function not in self._own_names:
            return self._delta(node)
        if function == JUMP and function not in self._own_names:
            if SIDE not in self._scalars or not self._normal or node.arguments[1:]:
                raise node.span.error(
                    "`jump` takes one argument, and belongs in a condition between two layers. "
                    'State those as in `parameters={"k": {"x < 0.4": 1, "x > 0.4": 5}}`.'
                )
            return self._multiply(self._scalars[SIDE], self.evaluate(first), node)
        self._check_call(node)
        if function == "grad":
            potential = self.scalar(first, "The argument of `grad`")
            return tuple(self._partial(potential, axis) for axis in axes)
        if function == "div":
            return reduce(add, map(self._partial, self._vector(first, function), axes))
        if function == "laplace":
            value = self.evaluate(first)
            forms = [reduce(add, (self._partial(f, a, a) for a in axes)) for f in entries(value)]
            return forms[0] if isinstance(value, Form) else tuple(forms)
        if function == "curl":
            field = self.evaluate(first) if len(axes) == 2 else self._vector(first, function)
            if isinstance(field, Form):
                return (self._partial(field, axes[1]), -self._partial(field, axes[0]))
            return _wedge([[self._partial(form, axis) for form in field] for axis in axes])
        left, right = (self._vector(argument, function) for argument in node.arguments)
        if function == "dot":
            return reduce(add, (self._times(a, b, node) for a, b in zip(left, right, strict=True)))
        return _wedge([[self._times(a, b, node) for b in right] for a in left])

    def _function(self, node: tree.Call) -> Form:
        function, span = node.function, node.span
        forms = [self._argument(item, f"The argument of `{function}`") for item in node.arguments]
        if _has_unknown(tuple(forms)):
            raise _nonlinear(span)
        if function in ("min", "max") and len(forms) < 2:
            raise span.error(f"`{function}` takes two or more arguments.")
        if function not in ("min", "max") and len(forms) != 1 + (function == "atan2"):
            count = "two arguments" if function == "atan2" else "one argument"
            raise span.error(f"`{function}` takes {count}.")
        limits.NESTING.check(len(forms))
        first, *others = (form.known for form in forms)
        if function in expressions.ROUGH and any(own.is_complex for own in (first, *others)):
            raise span.error(f"`{function}` needs real arguments here.")
        if others:
            return self._source(reduce(partial(expressions.apply, function), others, first))
        return self._source(expressions.apply(function, first))

    def _delta(self, node: tree.Call) -> Form:
        """A product of one factor for each argument."""
        factors = []
        for argument in node.arguments:
            form = self._argument(argument, "The argument of `delta`")
            axes = [axis for axis in form.known.symbols if axis < len(self._variables)]
            is_plain = len(axes) == 1 and not form.has_unknown and not form.known.is_complex
            if not is_plain or form.known.has_delta or form.known.derivative(axes[0]).symbols:
                raise argument.span.error(
                    "An argument of `delta` is one variable less its place, as in "
                    "`delta(x - 1, y - b)`."
                )
            factors.append(expressions.Expression(expressions.DELTA, (form.known,), index=0))
        return self._source(expressions.product(*factors))

    def _times(self, left: Form, right: Form, node: Node) -> Form:
        if left.has_unknown and right.has_unknown:
            raise _nonlinear(node.span)
        form, factor = (left, right) if left.has_unknown else (right, left)
        if form.has_unknown and factor.has_source:
            factors = [c for c in tree.children(node) if not _has_unknown(self.evaluate(c))]
            raise self._inexact_coefficient([n for f in factors for n in tree.walk(f)], node.span)
        return form.scaled(factor)

    def _multiply(self, left: Value, right: Value, node: Node) -> Value:
        if isinstance(left, Form):
            if isinstance(right, Form):
                return self._times(left, right, node)
            return tuple(self._times(left, form, node) for form in right)
        if isinstance(right, Form):
            return self._multiply(right, left, node)
        raise node.span.error(f"`{node.span.text}` multiplies two vectors. Use `dot` or `cross`.")

    def _inexact_coefficient(self, nodes: Sequence[Node], span: Span) -> EquationError:
        for node in nodes:
            if isinstance(node, tree.Name) and node.name in self._variables:
                return _inexact(
                    node.span,
                    f"`{node.name}` is a variable, but here coefficients must be constant. "
                    "Divide by it, or put in its value.",
                )
        culprits = (n for n in nodes if isinstance(n, tree.Power | tree.Call))
        span = next((n.span for n in culprits if entries(self.evaluate(n))[0].has_source), span)
        return _inexact(
            span,
            f"`{span.text}` cannot be in a coefficient, which takes no functions and only whole "
            "numbers as exponents. Name the whole coefficient and give it in `parameters`.",
            "parameters",
        )

    def _check_call(self, node: tree.Call) -> None:
        function, span = node.function, node.span
        if function not in ARITIES:
            if function in self._own_names:
                raise span.error(
                    f"`{function}` takes no arguments. Write it bare, and use `*` for a product."
                )
            known = [*ARITIES, *expressions.FUNCTIONS, expressions.DELTA]
            close = get_close_matches(function[:40].lower(), known, n=1, cutoff=0.7)
            remedy = (
                f"Did you mean `{close[0]}`?"
                if close
                else f"The functions are {', '.join(known)}. "
                "Give a constant as a number in `parameters`."
            )
            raise span.error(f"`{span.text}` is not supported. {remedy}", "parameters")
        if len(node.arguments) != ARITIES[function]:
            raise span.error(f"`{function}` takes {ARITIES[function]} argument(s).")
        if not self._axes:
            raise span.error(f"`{function}` acts on variables other than time. List at least one.")
        if function in ("curl", "cross") and len(self._axes) not in (2, 3):
            raise span.error(f"`{function}` needs two or three variables other than time.")

    def _source_term(self, node: Node) -> Node:
        """The smallest term to blame for a constant part of `node`."""
        if isinstance(node, tree.Sum | tree.Negation):
            for term in tree.children(node):
                if _has_known_term(self.evaluate(term)):
                    return self._source_term(term)
        return node


def entries(value: Value) -> tuple[Form, ...]:
    return (value,) if isinstance(value, Form) else value


def _has_unknown(value: Value) -> bool:
    return any(form.has_unknown for form in entries(value))


def _has_known_term(value: Value) -> bool:
    return any(CONSTANT in form.parts or form.has_source for form in entries(value))


def _order(part: fmpq_mpoly, n_frequencies: int) -> int:
    return max(int(sum(monomial[:n_frequencies])) for monomial in part.monoms())


def _wedge(products: Sequence[Sequence[Form]]) -> Value:
    """The cross product of a and b, given `products[i][j]` = a_i b_j. A scalar in the plane."""
    if len(products) == 2:
        return products[0][1] - products[1][0]
    return tuple(products[i][j] - products[j][i] for i, j in ((1, 2), (2, 0), (0, 1)))


def _inexact(span: Span, message: str, *options: Option) -> InexactError:
    return InexactError(str(span.error(message)), *options)


def _nonlinear(span: Span) -> InexactError:
    return _inexact(span, f"`{span.text}` is not linear in the unknowns, as it must be here.")


def _reciprocal(form: Form, span: Span) -> Form:
    if form.has_unknown:
        raise _nonlinear(span)
    if form.is_zero:
        raise span.error(f"`{span.text}` causes a division by zero. Check the values in it.")
    return form.reciprocal()
