"""A system of linear differential equations with constant coefficients."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import sympy

from epgp.algebra import Component, Symbols, find_components
from epgp.algebra.explanation import describe, format_number
from epgp.algebra.potentials import find_parametrization
from epgp.equations.conditions import Statement, read_conditions
from epgp.equations.formulas import Formula
from epgp.equations.from_sympy import checked_name
from epgp.equations.inexact import InexactEquation
from epgp.equations.numbers import exact_value
from epgp.equations.point_sources import PointSource
from epgp.equations.quantities import Quantity, read_quantity
from epgp.equations.system import Names, read_system
from epgp.errors import EPGPError, EquationError
from epgp.typesetting import typeset


@dataclass(frozen=True)
class Unknown:
    """A coefficient to learn from the data.

    `guess` is where the search starts, and `bounds` is the range `(low, high)` that it stays in.
    Both are optional, and a bound may be infinite.
    """

    guess: float | None = None
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.guess is not None:
            object.__setattr__(self, "guess", _checked_guess(self.guess))
        if self.bounds is not None:
            object.__setattr__(self, "bounds", _checked_bounds(self.bounds))
            low, high = self.bounds
            if self.guess is not None and not low <= self.guess <= high:
                raise EquationError(
                    f"The guess {self.guess} is outside the bounds {self.bounds}. "
                    "Move it inside, or widen them."
                )


Coefficient = complex | Fraction | str | Unknown


class PDE:
    """A system A(∂) f = g of linear equations with constant coefficients and a known source g.

    Args:
        equations: Text with equations split by `;` or line breaks, a list of such texts, or
            SymPy equations. Text takes subscripts (`u_tt`), primes for derivatives in `t`, and
            `laplace`, `grad`, `div`, `curl`, `dot` and `cross`. Terms with no unknown, such
            as `sin(pi*x)`, are the source, `delta(x - 1, y)` is a point source, and `i` is the
            imaginary unit. It is parsed, never run.
        variables: A list, or names split by spaces. By default the letters in subscripts, `t`
            first and then alphabetically. Vector operators need them listed.
        unknowns: Likewise; by default the differentiated names. The components of a vector `B`
            are `Bx`, `By` and `Bz`.
        parameters: A number for each named coefficient, or `Unknown()` to learn it. Numbers are
            exact: 0.1 is one tenth, and `"1/3"` is one third.

    >>> heat = PDE("u_t = kappa*u_xx", parameters={"kappa": Unknown()})
    >>> heat.variables, heat.unknowns
    (('t', 'x'), ('u',))
    >>> heat.components[0].ideal
    (kappa*s_x**2 - s_t,)
    """

    def __init__(
        self,
        equations: str | sympy.Basic | Iterable[str | sympy.Basic],
        *,
        variables: Names | None = None,
        unknowns: Names | None = None,
        parameters: Mapping[str, Coefficient] | None = None,
    ) -> None:
        self._parameters = _read_parameters({} if parameters is None else parameters)
        values = {n: None if isinstance(v, Unknown) else v for n, v in self._parameters.items()}
        self._system = read_system(equations, variables, unknowns, values)
        self._inexact = self._system.inexact_equations()
        self._matrix, self._sources, self._points = self._system.matrix_and_sources(self._inexact)
        if self._inexact and (self._points or any(e.residual.has_delta for e in self.inexact)):
            raise EquationError(
                "A `delta` needs linear equations with constant coefficients. Write the source as "
                "a narrow bump, or leave its place out of the region."
            )
        self._symbols = Symbols(
            tuple(map(sympy.Symbol, self.variables)),
            self._system.frequencies,
            self._system.parameter_symbols,
        )

    @property
    def equations(self) -> tuple[str, ...]:
        """The equations as text. With the same names and parameters they give this PDE again."""
        return self._system.equations

    @property
    def variables(self) -> tuple[str, ...]:
        return self._system.variables

    @property
    def unknowns(self) -> tuple[str, ...]:
        return self._system.unknowns

    @property
    def parameters(self) -> dict[str, sympy.Expr | Unknown]:
        """The exact value of each named coefficient, or its `Unknown`."""
        return dict(self._parameters)

    @property
    def learned(self) -> tuple[str, ...]:
        """The names of the parameters that are `Unknown`."""
        return tuple(symbol.name for symbol in self.parameter_symbols)

    @property
    def frequencies(self) -> tuple[sympy.Symbol, ...]:
        """The symbol that stands for the derivative in each variable: `s_x` for `x`."""
        return self._symbols.frequencies

    @property
    def parameter_symbols(self) -> tuple[sympy.Symbol, ...]:
        """The symbols of the `learned` parameters."""
        return self._symbols.parameters

    @property
    def inexact(self) -> tuple[InexactEquation, ...]:
        """The scalar equations that are met only approximately. `matrix` has the others."""
        return tuple(own for equations in self._inexact.values() for own in equations)

    @property
    def exact_equations(self) -> tuple[str, ...]:
        """Those of the `equations` that every mean and every sample solves."""
        return tuple(text for text in self.equations if text not in self._inexact)

    @property
    def matrix(self) -> sympy.ImmutableMatrix:
        """A, of shape (scalar equations, unknowns), with the denominators of each row cleared.

        Its entries are integer polynomials in `frequencies`, `parameter_symbols` and i.
        """
        return self._matrix

    @cached_property
    def is_complex(self) -> bool:
        """Whether a coefficient is."""
        return bool(self._matrix.has(sympy.I))

    @cached_property
    def real_matrix(self) -> sympy.ImmutableMatrix:
        """`matrix` or, if that is complex, its action on the real and then the imaginary parts."""
        if not self.is_complex:
            return self._matrix
        real = self._matrix.subs(sympy.I, 0)
        imaginary = ((self._matrix - real) / sympy.I).expand()
        return sympy.ImmutableMatrix(sympy.BlockMatrix([[real, -imaginary], [imaginary, real]]))

    @property
    def symbols(self) -> Symbols:
        return self._symbols

    @property
    def sources(self) -> tuple[Formula, ...]:
        """g apart from its `point_sources`, with one formula for each row of `matrix` and scaled
        as that row is."""
        return self._sources

    @property
    def point_sources(self) -> tuple[PointSource, ...]:
        return self._points

    @property
    def has_spread_source(self) -> bool:
        return not all(source.is_zero for source in self._sources)

    @property
    def has_source(self) -> bool:
        return self.has_spread_source or bool(self._points)

    @property
    def components(self) -> tuple[Component, ...]:
        """The varieties and their multipliers, largest first; none if only zero is a solution.

        They hold at the fixed parameters' values, and at generic values of the learned ones.
        They are computed on first use, or refused with a `LimitError` if that is too much work.
        With complex coefficients, they are those of `real_matrix`.
        """
        return find_components(self.real_matrix, self._symbols)

    @property
    def is_controllable(self) -> bool:
        """Whether the solutions are the derivatives of a free potential."""
        return [component.ideal for component in self.components] == [()]

    def parametrization(self) -> sympy.ImmutableMatrix:
        """B, of shape (unknowns, potentials): the solutions are B(∂) g for arbitrary g.

        >>> PDE("u_y = v_x").parametrization()
        Matrix([
        [s_x],
        [s_y]])
        """
        if not self.is_controllable:
            raise EPGPError(
                "This system is not controllable, so no free potential gives its solutions. "
                "Use `components` or `explain()`, which describe the solutions of every system."
            )
        return find_parametrization(self.real_matrix, self._symbols)

    def operator(self, text: str) -> sympy.ImmutableMatrix:
        """The row, of shape (1, unknowns), of a scalar expression that is linear in the unknowns.

        >>> PDE("u_x + v_y = 0").operator("v_x - u_y")
        Matrix([[-s_y, s_x]])
        """
        return self._system.operator(text)

    def quantity(self, text: str) -> Quantity:
        """Any scalar expression in the unknowns, as a function of linear ones.

        >>> PDE("u_x + v_y = 0").quantity("norm(u, v)^2/2").operator
        Matrix([
        [1, 0],
        [0, 1]])
        """
        return read_quantity(self._system, text)

    def read_conditions(self, texts: Sequence[str]) -> list[Statement]:
        """The meaning of conditions such as `u = 0 on x = 0`, in the names of this system."""
        return read_conditions(self._system, texts)

    def with_parameters(self, values: Mapping[str, Coefficient]) -> "PDE":
        """The same equations with other values for some parameters."""
        changes = _read_parameters(values)
        for name in changes:
            if name not in self._parameters:
                raise EquationError(
                    f"`{name}` is not a parameter of this system. "
                    f"It has {', '.join(self._parameters) or 'none'}."
                )
        return PDE(
            self.equations,
            variables=self.variables,
            unknowns=self.unknowns,
            parameters=self._parameters | changes,
        )

    def explain(self) -> str:
        """The system, its varieties and its multipliers, for a person to read."""
        lines = [
            text + (": approximate" if text in self._inexact else ": exact") * bool(self._inexact)
            for text in self.equations
        ]
        lines.append("")
        lines.append(f"Variables: {', '.join(self.variables)}")
        lines.append(f"Unknowns: {', '.join(self.unknowns)}")
        if self._parameters:
            values = (
                f"{name} unknown (taken as generic)"
                if isinstance(value, Unknown)
                else f"{name} = {format_number(value)}"
                for name, value in self._parameters.items()
            )
            lines.append(f"Parameters: {', '.join(values)}")
        parts = ("Re ", "Im ") if self.is_complex else ("",)
        lines += ["", *describe(self.components, [p + u for p in parts for u in self.unknowns])]
        if self._inexact:
            lines += ["", "These solve the exact equations. A fit meets the others by collocation."]
        if self.has_source:
            lines += ["", "The source adds one particular solution to these."]
        if self.is_controllable and not self._inexact:
            lines += ["", "The system is controllable: its solutions derive from a free potential."]
        return "\n".join(lines)

    def __eq__(self, other: object) -> bool:
        """Equal systems have the same names, parameters, matrix and sources."""
        if not isinstance(other, PDE):
            return NotImplemented
        return self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        values = {
            name: v if isinstance(v, Unknown) else str(v) if v.is_real else complex(v)
            for name, v in self._parameters.items()
        }
        return (
            f"PDE({'; '.join(self.equations)!r}, variables={' '.join(self.variables)!r}, "
            f"unknowns={' '.join(self.unknowns)!r}" + (f", parameters={values})" if values else ")")
        )

    def _repr_latex_(self) -> str:
        return f"$${typeset(self._system, self._known_components())}$$"

    def _repr_html_(self) -> str:
        return f"<div>{html.escape(self._repr_latex_(), quote=False)}</div>"

    def _known_components(self) -> tuple[Component, ...]:
        try:
            return self.components
        except EPGPError:
            return ()  # The equations can still be shown.

    @property
    def _identity(self) -> tuple[object, ...]:
        parameters = frozenset(self._parameters.items())
        terms = self._matrix, self._sources, self._points, self.inexact
        return self._symbols, self.unknowns, parameters, terms


def _read_parameters(values: Mapping[str, Coefficient]) -> dict[str, sympy.Expr | Unknown]:
    if not isinstance(values, Mapping):
        raise EquationError('Parameters must be a dict from name to value, such as {"c": 340}.')
    named = ((checked_name(key), value) for key, value in values.items())
    return {n: v if isinstance(v, Unknown) else exact_value(n, v) for n, v in named}


def _as_float(value: Any) -> float:
    """`value` as a float, or NaN if it is not a real number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _checked_guess(guess: object) -> float:
    if not math.isfinite(value := _as_float(guess)):
        raise EquationError(f"The guess {guess!r:.60} is not usable. Give a finite real number.")
    return value


def _checked_bounds(bounds: object) -> tuple[float, float]:
    ends = []
    if isinstance(bounds, Iterable) and not isinstance(bounds, str):
        ends = [_as_float(end) for end in bounds]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise EquationError(
            f"The bounds {bounds!r:.60} are not usable. Give (low, high) with low < high; "
            "either may be infinite."
        )
    return ends[0], ends[1]
