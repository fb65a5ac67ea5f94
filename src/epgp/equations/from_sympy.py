"""Writing SymPy equations as text, so that one parser gives every equation its meaning."""

from collections.abc import Sequence

import sympy
from sympy.core.function import AppliedUndef

from epgp.equations import limits
from epgp.equations.numbers import check_size, snap
from epgp.equations.parser import IMAGINARY_UNIT, NAME
from epgp.errors import EquationError

_RENAMED = {"Heaviside": "step", "DiracDelta": "delta"}


def checked_name(item: object) -> str:
    """The name of a string, symbol or function, which must be one that text can hold."""
    name = item if isinstance(item, str) else getattr(item, "name", None)
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise EquationError(
            f"{item!r:.60} is not a usable name. Start with a letter, then use letters and digits."
        )
    return name


class SymPyWriter:
    """Writes equations, and collects the functions and the variables that they mention."""

    def __init__(self) -> None:
        self.unknowns: list[str] = []
        self.variables: set[str] = set()
        self.symbols: set[str] = set()
        self.has_imaginary_unit = False

    def equations(self, equation: sympy.Basic | sympy.MatrixBase) -> list[str]:
        """One text for each scalar equation. An expression alone means `expression = 0`."""
        if isinstance(equation, sympy.MatrixBase):
            return [text for entry in equation.flat() for text in self.equations(entry)]
        if not isinstance(equation, sympy.Equality):
            return [f"{self._write(equation, 0)} = 0"]
        if isinstance(equation.lhs, sympy.MatrixBase):
            return self.equations(equation.lhs - equation.rhs)
        return [f"{self._write(equation.lhs, 0)} = {self._write(equation.rhs, 0)}"]

    def _write(self, node: sympy.Basic, depth: int) -> str:
        limits.NESTING.check(depth)
        if isinstance(node, sympy.Rational):
            check_size(max(abs(node.p), node.q))
            return str(node)
        if isinstance(node, sympy.Float):
            return str(snap(node))
        if isinstance(node, sympy.Symbol):
            self.symbols.add(checked_name(node))
            return checked_name(node)
        if isinstance(node, AppliedUndef):
            return self._unknown(node)
        if isinstance(node, sympy.Derivative):
            limits.ORDER.check(_order(node))
            variables = [checked_name(variable) for variable in node.variables]
            self.variables.update(variables)
            separator = "_" if any(len(name) > 1 for name in self.variables) else ""
            return f"{self._factor(node.expr, depth)}_{separator.join(variables)}"
        if isinstance(node, sympy.Add):
            terms = (self._write(term, depth + 1) for term in node.args)
            return " + ".join(terms).replace("+ -", "- ")
        if isinstance(node, sympy.Mul):
            if node.args[0].is_Number and node.args[0].is_negative:
                text = self._write(positive := -node, depth + 1)
                return f"-({text})" if positive.is_Add else "-" + text
            return "*".join(self._factor(factor, depth) for factor in node.args)
        if isinstance(node, sympy.Pow):
            return "^".join(self._factor(part, depth) for part in node.args)
        if isinstance(node, sympy.Function | sympy.Min | sympy.Max):
            given = node.args[:1] if isinstance(node, sympy.Heaviside) else node.args
            arguments = ", ".join(self._write(argument, depth + 1) for argument in given)
            name = type(node).__name__
            return f"{_RENAMED.get(name, name.lower())}({arguments})"
        if node is sympy.pi:
            return "pi"
        if node is sympy.E:
            return "exp(1)"
        if node is sympy.I:
            self.has_imaginary_unit = True
            return IMAGINARY_UNIT
        raise EquationError(
            f"`{node!s:.60}` is not supported. Build equations with sympy.Eq from functions, "
            "their derivatives, symbols and finite numbers."
        )

    def _factor(self, node: sympy.Basic, depth: int) -> str:
        text = self._write(node, depth + 1)
        return text if text.isdigit() or NAME.fullmatch(text) else f"({text})"

    def _unknown(self, function: AppliedUndef) -> str:
        arguments: Sequence[sympy.Basic] = function.args
        names = {checked_name(a) for a in arguments if isinstance(a, sympy.Symbol)}
        if len(names) != len(arguments) or (self.unknowns and names != self.variables):
            raise EquationError(
                f"`{function}` is not supported. Every function must take the same variables, "
                "as plain symbols."
            )
        self.variables.update(names)
        if (name := checked_name(function)) not in self.unknowns:
            self.unknowns.append(name)
        return name


def _order(derivative: sympy.Derivative) -> int:
    if not derivative.derivative_count.is_Integer:
        raise EquationError(f"The order of `{derivative}` must be a whole number.")
    return int(derivative.derivative_count)
