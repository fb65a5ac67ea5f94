"""Components in words and formulas, as a person would write them."""

from collections.abc import Sequence
from typing import Any

import sympy
from flint import fmpz_poly
from sympy.printing.str import StrPrinter

from epgp.algebra.components import Component
from epgp.precision import NUMERICAL_ZERO

_SHAPES = {0: "isolated points", 1: "a curve", 2: "a surface"}
_MAX_LISTED_POINTS = 8


def describe(components: Sequence[Component], unknowns: Sequence[str]) -> list[str]:
    """The lines that describe all solutions."""
    if not components:
        return ["Only zero solves this system. Check the equations for a slip or a surplus one."]
    symbols = components[0].symbols
    pairs = zip(symbols.frequencies, symbols.variables, strict=True)
    exponent = " + ".join(f"{frequency}*{variable}" for frequency, variable in pairs)
    lines = [
        f"Solutions are sums of  multiplier * exp({exponent}),",
        f"with the complex frequencies on {_count(len(components), 'variety', 'varieties')}.",
    ]
    for number, component in enumerate(components, 1):
        lines += ["", f"Variety {number}: {_shape(component)}"]
        lines += [f"    {_equation(g, component)}" for g in component.ideal]
        lines += [f"    that is, {point}" for point in _points(component)]
        lines.append(f"  {_count(len(component.multipliers), 'multiplier', 'multipliers')}:")
        for multiplier in component.multipliers:
            entries = [_formula(sympy.factor_terms(entry)) for entry in multiplier]
            lines.append(f"    {_tuple(unknowns)} = {_tuple(entries)}")
    return lines


def format_number(value: sympy.Expr) -> str:
    """The exact value: as a decimal, unless a fraction is shorter or the only exact way."""
    if not value.is_real:
        return "{} + {}*i".format(*map(format_number, value.as_real_imag())).replace("+ -", "- ")
    fraction = str(value)
    if 10 ** value.q.bit_length() % value.q or not 1e-300 < abs(value) < 1e300:
        return fraction
    decimal = repr(float(value))
    is_exact = sympy.Rational(decimal) == value
    return decimal if is_exact and len(decimal) <= len(fraction) + 1 else fraction


class _Printer(StrPrinter):  # type: ignore[misc]
    def _print_Mul(self, expr: sympy.Expr) -> str:
        coefficient, rest = expr.as_coeff_Mul()
        if not coefficient.is_Rational or coefficient.is_Integer:
            return str(super()._print_Mul(expr))
        return f"{format_number(coefficient)}*{self._print(rest)}"

    def _print_Rational(self, expr: sympy.Rational) -> str:
        return format_number(expr)


def _formula(expression: sympy.Expr) -> str:
    return str(_Printer().doprint(expression)).replace("**", "^")


def _count(number: int, singular: str, plural: str) -> str:
    return f"{number} {singular if number == 1 else plural}"


def _tuple(entries: Sequence[str]) -> str:
    return entries[0] if len(entries) == 1 else f"({', '.join(entries)})"


def _shape(component: Component) -> str:
    if not component.ideal:
        return "all frequencies"
    shape = _SHAPES.get(component.dimension, f"dimension {component.dimension}")
    if component.dimension == 0 and component.charts[0].branches == 1:
        shape = "a point"
    return f"{shape}, embedded in a larger variety" if component.embedded else shape


def _equation(generator: sympy.Expr, component: Component) -> str:
    """`generator = 0`, with the highest power of time leading and negative terms on the right."""
    symbols = component.symbols
    order = [*(symbols.frequencies[j] for j in symbols.preference), *symbols.parameters]
    terms = sympy.Add.make_args(sympy.Poly(generator, *order).monic().as_expr())
    left = sympy.Add(*(term for term in terms if not term.could_extract_minus_sign()))
    right = sympy.Add(*(-term for term in terms if term.could_extract_minus_sign()))
    return f"{_formula(left)} = {_formula(right)}"


def _points(component: Component) -> list[str]:
    """The points of a small finite variety in floating point, unless the equations show them."""
    if component.dimension or component.symbols.parameters:
        return []
    chart = component.charts[0]
    if not 1 < chart.branches <= _MAX_LISTED_POINTS:
        return []
    names = _tuple([frequency.name for frequency in component.symbols.frequencies])
    coefficients = sympy.Poly(chart.minimal_polynomial, chart.root).all_coeffs()
    # FLINT's type stubs omit the multiplicity that comes with each root.
    roots: list[Any] = fmpz_poly([int(c) for c in reversed(coefficients)]).complex_roots()
    points = []
    for ball, _ in roots:
        root = {chart.root: complex(ball)}
        values = [complex((top / bottom).subs(root)) for top, bottom in chart.coordinates]
        points.append(f"{names} = {_tuple([_format_complex(value) for value in values])}")
    return points


def _format_complex(value: complex) -> str:
    negligible = NUMERICAL_ZERO * abs(value)
    if abs(value.imag) <= negligible:
        return f"{value.real:.6g}"
    if abs(value.real) <= negligible:
        return f"{value.imag:.6g}i"
    return f"{value.real:.6g} {'+' if value.imag > 0 else '-'} {abs(value.imag):.6g}i"
