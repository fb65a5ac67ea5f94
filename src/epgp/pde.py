"""A system of differential equations."""

import copy
import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import sympy

from epgp.algebra import Component, Symbols, find_components
from epgp.algebra.explanation import describe, format_number
from epgp.algebra.potentials import find_parametrization
from epgp.equations.combinations import Combination, read_combination
from epgp.equations.conditions import place_names, read_conditions, split_conditions, where_clauses
from epgp.equations.evaluation import Parameters
from epgp.equations.expressions import ZERO, negative
from epgp.equations.formulas import Formula
from epgp.equations.inexact import InexactEquation
from epgp.equations.inputs import STYLES, Input, Style
from epgp.equations.integrands import Integrand, read_integrand
from epgp.equations.layers import Layering, by_coefficient, split_name
from epgp.equations.parameters import (
    Coefficient,
    Coefficients,
    Inputs,
    Unknown,
    read_inputs,
    read_parameters,
)
from epgp.equations.parser import names_in
from epgp.equations.point_sources import PointSource
from epgp.equations.quantities import Quantity, read_quantity
from epgp.equations.shapes import Shape
from epgp.equations.statements import Statement
from epgp.equations.system import Names, ParsedSystem, read_system
from epgp.equations.variables import input_axis, time_axis
from epgp.errors import EPGPError, EquationError
from epgp.typesetting import typeset

__all__ = ["PDE", "Coefficient", "Unknown"]


class PDE:
    """A system of differential equations.

    Linear ones with constant coefficients, A(∂) f = g with a known source g, are solved exactly,
    and so they are in each of several layers. Any others are `inexact`, and are met numerically.

    Args:
        equations: Text with equations split by `;` or line breaks, a list of such texts, or
            SymPy equations. Text takes subscripts (`u_tt`), primes for derivatives in time or in
            the only variable, and `laplace`, `grad`, `div`, `curl`, `dot` and `cross`. Terms with
            no unknown, such as `sin(pi*x)`, are the source, `delta(x - 1, y)` is a point source,
            and `i` is the imaginary unit. It is parsed, never run.
        variables: A list, or names split by spaces. By default the letters in subscripts, time
            first and then alphabetically. Vector operators need them listed. Time is the one
            named `t`, `time` or `tau`.
        unknowns: Likewise; by default the differentiated names. The components of a vector `B`
            are `Bx`, `By` and `Bz`.
        parameters: A number for each named coefficient, or `Unknown()` to learn it. Numbers are
            exact: 0.1 is one tenth, and `"1/3"` is one third. Layers are a dict, such as
            `{"k": {"x < 0.4": 1, "x > 0.4": 5}}`, whose values are then named `k[x < 0.4]`.
        inputs: The names of known functions of time, or of an ODE's variable, whose samples are
            columns of the data. A dict such as `{"P": "held", "To": None}` says whether one is
            "held", "linear" or "smooth" between its samples; otherwise the evidence decides.

    >>> heat = PDE("u_t = kappa*u_xx", parameters={"kappa": Unknown()})
    >>> heat.variables, heat.unknowns
    (('t', 'x'), ('u',))
    >>> heat.components[0].ideal
    (kappa*s_x**2 - s_t,)
    """

    _whole: "PDE | None" = None

    def __init__(
        self,
        equations: str | sympy.Basic | Iterable[str | sympy.Basic],
        *,
        variables: Names | None = None,
        unknowns: Names | None = None,
        parameters: Coefficients | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        self._parameters = read_parameters({} if parameters is None else parameters)
        named = self._named(read_inputs(inputs, self._parameters))
        system = read_system(equations, variables, unknowns, by_coefficient(named))
        self._read(system, Layering.of(system, named))

    def _named(self, inputs: Mapping[str, Input]) -> Parameters:
        values = {n: None if isinstance(v, Unknown) else v for n, v in self._parameters.items()}
        return {**values, **inputs}

    def with_shapes(self, shapes: Mapping[str, Shape]) -> "PDE":
        """The same system, with further shapes for its conditions and layers."""
        if not shapes:
            return self
        found, named = object.__new__(PDE), self._named(self.inputs)
        system = replace(
            self._system, parameters=by_coefficient(named), shapes={**self.shapes, **shapes}
        )
        found._parameters = self._parameters
        found._read(system, Layering.of(system, named))
        return found

    @property
    def shapes(self) -> Mapping[str, Shape]:
        """The outlines of a posterior's system, by name."""
        return self._system.shapes

    @property
    def names(self) -> set[str]:
        """The names of the variables, the unknowns, the coefficients and the inputs."""
        return self._system.names

    def _read(self, system: ParsedSystem, layering: Layering | None) -> None:
        self._layering = layering
        self._place: int | None = None
        # With layers, texts are parsed in the system whose layered coefficients are symbols, and
        # the matrix is that of the first layer.
        self._system = layering.system if layering else system
        self._take(layering.piece(0) if layering else system, self._system.inexact_equations())

    def _take(self, system: ParsedSystem, inexact: Iterable[str]) -> None:
        self._inexact = {text: system.in_jets(text) for text in inexact}
        self._neglected = tuple(system.neglected())
        self._matrix, self._sources, self._points = system.matrix_and_sources(self._inexact)
        if self._inexact and (self._points or any(e.residual.has_delta for e in self.inexact)):
            raise EquationError(
                "A `delta` needs linear equations with constant coefficients. Write the source as "
                "a narrow bump, or leave its place out of the region."
            )
        self._symbols = Symbols(
            tuple(map(sympy.Symbol, self.variables)),
            self._system.frequencies,
            system.parameter_symbols,
        )

    @property
    def layering(self) -> Layering | None:
        return self._layering if self._place is None else None

    @cached_property
    def layers(self) -> dict[str, "PDE"]:
        """The system in each layer; none without layers. `matrix` and `components` are the first's.

        >>> list(PDE("(k*u_x)_x = 0", parameters={"k": {"x < 1": 2, "x > 1": 3}}).layers)
        ['x < 1', 'x > 1']
        """
        found: dict[str, PDE] = {}
        for place, layer in enumerate(self.layering.layers if self.layering else ()):
            assert self.layering is not None
            found[layer.text] = own = object.__new__(PDE)
            own._parameters, own._system = self._parameters, self._system
            own._layering, own._place = self._layering, place
            own._take(self.layering.piece(place), self._inexact)
        return found

    def linear_part(self) -> "PDE | None":
        """The system without the terms that are nonlinear or have variable coefficients.

        It is None if there are no such terms, if an equation has only such terms, or if they hold a
        learned coefficient.
        """
        if not self._inexact:
            return None
        found, system = object.__new__(PDE), replace(self._system, is_linear_part=True)
        found._parameters, found._whole = self._parameters, self
        try:
            found._read(system, self._layering and replace(self._layering, system=system))
            left = [own for part in (found, *found.layers.values()) for _, own in part.neglected]
        except EquationError:
            return None
        learned = range(len(self.variables), len(self.variables) + len(self.learned))
        return None if any(own.residual.symbols & set(learned) for own in left) else found

    @property
    def neglected(self) -> tuple[tuple[InexactEquation, InexactEquation], ...]:
        """For a `linear_part`, a pair for each scalar equation that lost terms: the part that was
        kept, and the part that was dropped."""
        return self._neglected

    @property
    def whole(self) -> "PDE":
        """The system of which this is the `linear_part`, or else this one."""
        return self._whole or self

    def with_exact_rows(
        self, rows: Sequence[sympy.ImmutableMatrix], sources: Sequence[Sequence[Formula]] = ()
    ) -> "PDE":
        """The system with its inexact equations replaced by further rows of the matrix.

        `rows` has a block for each layer, and `sources` their right sides. Without `sources`, the
        right sides of all rows are zero, those of the old rows too.
        """
        found = copy.copy(self)
        found._matrix, found._inexact = self._matrix.col_join(rows[0]), {}
        none = (replace(self._sources[0], expression=ZERO),) * found._matrix.rows
        found._sources = (*self._sources, *sources[0]) if sources else none
        found.layers = {
            text: own.with_exact_rows(rows[place:], sources[place:])
            for place, (text, own) in enumerate(self.layers.items())
        }
        for name in ("is_complex", "real_matrix", "source_free"):
            vars(found).pop(name, None)
        return found

    def in_layers(self, operator: sympy.ImmutableMatrix) -> list[sympy.ImmutableMatrix]:
        """An operator with each layer's coefficients put in; just the operator if it has no
        coefficient with layers."""
        if self._layering is None or not self._layering.varies(operator):
            return [operator]
        places = range(len(self._layering.layers)) if self._place is None else [self._place]
        return [self._layering.within(operator, place) for place in places]

    @property
    def equations(self) -> tuple[str, ...]:
        """The equations as text. With the same names and parameters they give this PDE again."""
        return self._system.equations

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the independent variables, in the order that arrays use."""
        return self._system.variables

    @cached_property
    def time(self) -> int | None:
        """The place of time among the `variables`: of `t`, or else of `time` or `tau`.

        >>> PDE("u_tau = u_xx", variables="x tau").time
        1
        """
        return time_axis(self.variables)

    @property
    def space(self) -> tuple[int, ...]:
        """The places of the other variables."""
        return tuple(axis for axis in range(len(self.variables)) if axis != self.time)

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The names of the fields."""
        return self._system.unknowns

    @property
    def parameters(self) -> dict[str, sympy.Expr | Unknown]:
        """The exact value of each named coefficient, or its `Unknown`."""
        return dict(self._parameters)

    @property
    def inputs(self) -> dict[str, Input]:
        """The inputs, by name. In a posterior's system each has its `.times`, `.values`, `.style`
        and `.gaps`, and can be called with times."""
        return self._system.inputs

    @property
    def input_axis(self) -> int:
        """The place of the variable of which the inputs are functions."""
        return input_axis(self.variables) or 0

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
        """The scalar equations that are met only approximately. `matrix` has the others.

        With layers, they are those of the first.
        """
        return tuple(own for equations in self._inexact.values() for own in equations)

    @property
    def inexact_sources(self) -> tuple[Formula, ...]:
        """The right side of each `inexact` equation: what is left where the unknowns are zero."""
        found = []
        for own in self.inexact:
            at_rest = dict.fromkeys(range(own.first, own.first + len(own.jets)), ZERO)
            source = negative(own.residual.substituted(at_rest))
            found.append(Formula(own.text, source, self.variables, self.learned))
        return tuple(found)

    @property
    def is_linear_on_line(self) -> bool:
        """Whether it is linear, in time and one variable of space, with coefficients that stay the
        same in time."""
        equations = [own for layer in (self, *self.layers.values()) for own in layer.inexact]
        is_timed = any(self.time in slope.symbols for own in equations for slope in own.slopes)
        is_linear = all(own.is_linear for own in equations) and not is_timed
        return is_linear and self.time is not None and len(self.space) == 1

    def in_jets(self) -> list[InexactEquation]:
        """Every scalar equation as a residual in the unknowns' derivatives, as the `inexact` ones
        are."""
        return [own for text in self.equations for own in self._system.in_jets(text)]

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
        """Whether `matrix` has a complex coefficient."""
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

    @cached_property
    def source_free(self) -> "PDE | None":
        """The system with its unknown sources held at zero; None if it has none. Those are unknowns
        that are never differentiated, and without which no free function is left.

        >>> PDE("u_xx + u_yy = f", unknowns="u f").source_free.matrix
        Matrix([
        [s_x**2 + s_y**2, -1],
        [              0,  1]])
        """
        count, columns = len(self.unknowns), self._matrix.T.tolist()
        plain = [n for n, own in enumerate(columns) if not sympy.Matrix(own).has(*self.frequencies)]
        if self._inexact or self._layering or not 0 < len(plain) < count:
            return None
        if all(own.ideal for own in self.components):
            return None
        found = self.with_exact_rows([sympy.ImmutableMatrix(sympy.eye(count)[plain, :])])
        return found if found.components and all(own.ideal for own in found.components) else None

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

    def formula(self, text: str) -> Formula:
        """A known function of the variables and the learned parameters."""
        return replace(self._system.formula(text), learned=self.learned)

    def combination(self, text: str) -> Combination:
        """A linear expression whose factors may use the variables and the columns of a table.

        >>> PDE("u_x + v_y = 0").combination("cos(a)*u + sin(a)*v").columns
        ('a',)
        """
        return read_combination(self._system, text)

    def quantity(self, text: str, named: Mapping[str, Combination] | None = None) -> Quantity:
        """Any scalar expression in the unknowns and in some `named` combinations of them, as a
        function of linear ones.

        >>> PDE("u_x + v_y = 0").quantity("norm(u, v)^2/2").operator
        Matrix([
        [1, 0],
        [0, 1]])
        """
        return read_quantity(self._system, text, named or {})

    def integrand(self, text: str) -> Integrand:
        """A linear quantity whose factors may use the variables, a wall's normal and `jump`."""
        return read_integrand(self._system, text)

    def read_conditions(self, texts: Sequence[str]) -> list[Statement]:
        """The meaning of conditions such as `u = 0 on x = 0`, in the names of this system."""
        if self._layering:
            return self._layering.read_conditions(texts)
        return read_conditions(self._system, texts)

    def tips(self, conditions: Sequence[str]) -> list[str]:
        """The learned parameters that follow a `where`, and so place the end of a condition."""
        limits = where_clauses(conditions)
        names = names_in(" ".join(limits), self._system.names) if self.learned else ()
        return [name for name in self.learned if name in names]

    def input_styles(self, conditions: Sequence[str]) -> dict[str, tuple[Style, ...]]:
        """For each input, the styles that have the derivatives which the equations and these
        conditions use. The spikes in the derivative of a step or of a kink would be lost.

        >>> PDE("y' = P + Q'", inputs="P Q").input_styles([])
        {'P': ('held', 'linear', 'smooth'), 'Q': ('linear', 'smooth')}
        """
        if not (orders := dict.fromkeys(self.inputs, 0)):
            return {}
        formulas = [own.residual for own in self.in_jets()]
        for statement in self.read_conditions(conditions):
            formulas += [own.value for own in getattr(statement, "relations", ())]
        for part in (part for formula in formulas for part in formula.walk()):
            if part.source:
                orders[part.source.name] = max(orders[part.source.name], part.index)
        return {name: STYLES[min(order, len(STYLES) - 1) :] for name, order in orders.items()}

    def check_mentioned(self, texts: Iterable[str]) -> None:
        """Refuse a learned parameter that is neither in the equations nor in any of the `texts`."""
        names = names_in(" ".join([*self.equations, *texts]), self._system.names)
        used = {name + suffix for name in names for suffix in ("", *self.variables)}
        for name in (name for name in self.learned if split_name(name)[0] not in used):
            raise EquationError(
                f"The parameter `{name}` is to be learned, but no equation, condition or column "
                "mentions it. Check its spelling, or remove it."
            )

    def named_by(self, conditions: Sequence[str] | None, domain: object) -> "PDE":
        """The system with its variable renamed to the one that the conditions or the domain use.

        This applies only to an ODE that is written with primes alone, and so names no variable.

        >>> PDE("T'' = 0").named_by("T = 20 on x = 0", None).variables
        ('x',)
        """
        names = place_names(
            split_conditions(() if conditions is None else conditions), self._system.names
        )
        names |= {str(key) for key in domain} if isinstance(domain, Mapping) else set()
        if (variables := self._system.renamed(names)) == self.variables:
            return self
        return PDE(
            self.equations,
            variables=variables,
            unknowns=self.unknowns,
            parameters=self._parameters,
            inputs=self.inputs,
        )

    def with_inputs(self, inputs: Mapping[str, Input]) -> "PDE":
        """The same system with other logs or styles for some inputs. Nothing is parsed again."""
        for name in inputs.keys() - self.inputs.keys():
            raise EquationError(
                f"`{name}` is not an input of this system. "
                f"It has {', '.join(self.inputs) or 'none'}."
            )
        if all(own == self.inputs[name] for name, own in inputs.items()):
            return self

        def formula(own: Formula) -> Formula:
            return replace(own, expression=own.expression.with_inputs(inputs))

        def equation(own: InexactEquation) -> InexactEquation:
            return replace(own, residual=own.residual.with_inputs(inputs))

        found = copy.copy(self)
        found._system = self._system.with_inputs(inputs)
        found._layering = self._layering and replace(self._layering, system=found._system)
        found._whole = self._whole and self._whole.with_inputs(inputs)
        found._sources = tuple(map(formula, self._sources))
        found._points = tuple(replace(p, strength=formula(p.strength)) for p in self._points)
        found._inexact = {text: list(map(equation, own)) for text, own in self._inexact.items()}
        found._neglected = tuple((equation(a), equation(b)) for a, b in self._neglected)
        found.layers = {text: own.with_inputs(inputs) for text, own in self.layers.items()}
        return found

    def with_parameters(self, values: Coefficients) -> "PDE":
        """The same equations with other values for some parameters."""
        changes, stems = read_parameters(values), {split_name(n)[0] for n in self._parameters}
        # A coefficient that is given by its own name loses the layers that it had.
        kept = {n: own for n, own in self._parameters.items() if split_name(n)[0] not in values}
        for name in changes:
            if name not in self._parameters and split_name(name)[0] not in stems & set(values):
                raise EquationError(
                    f"`{name}` is not a parameter of this system. "
                    f"It has {', '.join(self._parameters) or 'none'}."
                )
        return PDE(
            self.equations,
            variables=self.variables,
            unknowns=self.unknowns,
            parameters={
                n: changes.get(n, own)
                for n, own in self._parameters.items()
                if n in kept or n in changes
            }
            | changes,
            inputs=self.inputs,
        ).with_shapes(self.shapes)

    def with_constants(self, values: Mapping[str, float]) -> "PDE":
        """The same equations with some inputs as coefficients that have these values."""
        if not values:
            return self
        return PDE(
            self.equations,
            variables=self.variables,
            unknowns=self.unknowns,
            parameters={**self._parameters, **{name: float(own) for name, own in values.items()}},
            inputs={name: own for name, own in self.inputs.items() if name not in values},
        ).with_shapes(self.shapes)

    def explain(self) -> str:
        """The system, its varieties and its multipliers, for a person to read."""
        lines = [
            text + (": approximate" if text in self._inexact else ": exact") * bool(self._inexact)
            for text in self.equations
        ]
        lines.append("")
        lines.append(f"Variables: {', '.join(self.variables)}")
        lines.append(f"Unknowns: {', '.join(self.unknowns)}")
        if self.inputs:
            named = (n + f" ({own.stated})" * bool(own.stated) for n, own in self.inputs.items())
            lines.append(f"Inputs: {', '.join(named)}")
        if self._parameters:
            values = (
                f"{name} unknown (taken as generic)"
                if isinstance(value, Unknown)
                else f"{name} = {format_number(value)}"
                for name, value in self._parameters.items()
            )
            lines.append(f"Parameters: {', '.join(values)}")
        for text, own in (self.layers or {"": self}).items():
            parts = ("Re ", "Im ") if own.is_complex else ("",)
            lines += ["", f"Where {text}:"] if text else [""]
            lines += describe(own.components, [p + u for p in parts for u in self.unknowns])
        if self._inexact:
            lines += ["", "These solve the exact equations. A fit meets the others by collocation."]
        if self.has_source:
            lines += ["", "The source adds one particular solution to these."]
        if self.is_controllable and not self._inexact:
            lines += ["", "The system is controllable: its solutions derive from a free potential."]
        return "\n".join(lines)

    def __eq__(self, other: object) -> bool:
        """Equal systems have the same names, parameters, inputs, matrix and sources."""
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
        styles = {name: own.stated for name, own in self.inputs.items()}
        inputs = styles if any(styles.values()) else " ".join(styles)
        return (
            f"PDE({'; '.join(self.equations)!r}, variables={' '.join(self.variables)!r}, "
            f"unknowns={' '.join(self.unknowns)!r}"
            + f", parameters={values}" * bool(values)
            + f", inputs={inputs!r}" * bool(inputs)
            + ")"
        )

    def _repr_latex_(self) -> str:
        return f"$${typeset(self._system, self._known_components())}$$"

    def _repr_html_(self) -> str:
        return f"<div>{html.escape(self._repr_latex_(), quote=False)}</div>"

    def _known_components(self) -> tuple[Component, ...]:
        try:
            return () if self.layering else self.components
        except EPGPError:
            return ()  # The equations can still be shown.

    @property
    def _identity(self) -> tuple[object, ...]:
        parameters = frozenset([*self._parameters.items(), *self.inputs.items()])
        terms = self._matrix, self._sources, self._points, self.inexact
        return self._symbols, self.unknowns, parameters, terms, self._place
