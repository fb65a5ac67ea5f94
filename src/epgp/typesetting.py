"""Equations and their varieties as LaTeX, for notebooks."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby

import sympy

from epgp.algebra import Component
from epgp.algebra.explanation import format_number
from epgp.equations import tree
from epgp.equations.layers import split_name
from epgp.equations.parser import parse_equation
from epgp.equations.system import ParsedSystem

_OPERATORS = {
    "laplace": r"\Delta ",
    "grad": r"\nabla ",
    "div": r"\nabla \cdot ",
    "curl": r"\nabla \times ",
}


def typeset(system: ParsedSystem, components: Sequence[Component]) -> str:
    """The equations as they were written, then a line for each variety and its multipliers."""
    lines = []
    for text in system.equations:
        equation = parse_equation(text, system.names, system.variables)
        lines.append(f"{_latex(equation.left)} = {_latex(equation.right)}")
    given = [
        f"{_name(name)} = {_number(value)}"
        for name, value in system.parameters.items()
        if value is not None and name not in system.inputs
    ]
    if given:
        lines.append(r",\quad ".join(given))
    for number, component in enumerate(components, 1):
        ideal = r",\; ".join(f"{sympy.latex(generator)} = 0" for generator in component.ideal)
        multipliers = r",\; ".join(
            sympy.latex(column[0] if len(column) == 1 else column)
            for column in component.multipliers
        )
        variety = rf"\left\{{{ideal}\right\}}" if ideal else r"\text{all frequencies}"
        lines.append(rf"V_{{{number}}} = {variety},\quad \text{{multipliers }} {multipliers}")
    return r"\begin{aligned}" + r" \\ ".join(f"& {line}" for line in lines) + r"\end{aligned}"


def _number(value: Fraction | sympy.Expr) -> str:
    if not (value := sympy.S(value)).is_real:
        return "{} + {} i".format(*map(_number, value.as_real_imag())).replace("+ -", "- ")
    text = format_number(value)
    digits, _, exponent = text.partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else text


def _name(name: str) -> str:
    if (split := split_name(name))[1]:
        return rf"{_name(split[0])}[\text{{{split[1].replace('^', '**')}}}]"
    return str(sympy.latex(sympy.Symbol(name)))


def _grouped(node: tree.Node, *loose: type) -> str:
    wrapped = isinstance(node, (tree.Sum, tree.Negation, *loose))
    return rf"\left({_latex(node)}\right)" if wrapped else _latex(node)


def _latex(node: tree.Node) -> str:
    match node:
        case tree.Number():
            return _number(node.value)
        case tree.Name():
            return _name(node.name)
        case tree.Derivative():
            counts = ((name, len(list(run))) for name, run in groupby(node.variables))
            partials = (rf"\partial_{{{_name(v)}}}" + f"^{{{n}}}" * (n > 1) for v, n in counts)
            return f"{''.join(partials)} {_grouped(node.operand, tree.Product)}"
        case tree.Call() if node.function in _OPERATORS and len(node.arguments) == 1:
            return _OPERATORS[node.function] + _grouped(node.arguments[0], tree.Product)
        case tree.Call():
            arguments = ", ".join(map(_latex, node.arguments))
            return rf"\operatorname{{{node.function}}}\left({arguments}\right)"
        case tree.Vector():
            return rf"\left({', '.join(map(_latex, node.entries))}\right)"
        case tree.Negation():
            return f"-{_grouped(node.operand)}"
        case tree.Reciprocal():
            return rf"\frac{{1}}{{{_latex(node.operand)}}}"
        case tree.Sum():
            terms = (_grouped(t) if isinstance(t, tree.Sum) else _latex(t) for t in node.terms)
            return " + ".join(terms).replace("+ -", "- ")
        case tree.Product():
            return _product(node.factors)
        case tree.Power():
            base = _grouped(node.base, tree.Product, tree.Power, tree.Derivative, tree.Reciprocal)
            return f"{{{base}}}^{{{_latex(node.exponent)}}}"


def _product(factors: Sequence[tree.Node]) -> str:
    above = [factor for factor in factors if not isinstance(factor, tree.Reciprocal)]
    below = [factor.operand for factor in factors if isinstance(factor, tree.Reciprocal)]
    if below:
        return rf"\frac{{{_product(above) or 1}}}{{{_product(below)}}}"
    if len(above) == 1:
        return _latex(above[0])
    text = ""
    for factor in above:
        part = (
            _latex(factor) if not text and isinstance(factor, tree.Negation) else _grouped(factor)
        )
        text += (r" \cdot " if part.lstrip("{")[:1].isdigit() else r"\, ") * bool(text) + part
    return text
