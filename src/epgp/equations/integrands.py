"""Linear quantities whose factors may vary, and which may use a wall's normal or a jump."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.equations.conditions import relation_of
from epgp.equations.evaluation import SIDE
from epgp.equations.expressions import ZERO, Expression
from epgp.equations.forms import Form
from epgp.equations.layers import SIDE_SYMBOL
from epgp.equations.parser import parse_expression
from epgp.equations.residuals import ResidualEvaluator, is_affine, reading, with_readings
from epgp.equations.system import ParsedSystem
from epgp.errors import EquationError


@dataclass(frozen=True, eq=False)
class Integrand:
    """Σⱼ factors[j]·(row j of `means` + the jump of row j of `jumps`) + factors[-1].

    The symbols of the factors are these `names`, and then the entries of the normal.
    """

    means: sympy.ImmutableMatrix
    jumps: sympy.ImmutableMatrix
    factors: tuple[Expression, ...]
    names: tuple[str, ...]

    @property
    def needs_normal(self) -> bool:
        return any(max(own.symbols, default=0) >= len(self.names) for own in self.factors)

    @property
    def has_jump(self) -> bool:
        return not self.jumps.is_zero_matrix

    def at(self, known: Mapping[str, Any], normals: Array) -> Array:
        """(n, rows + 1): the factors, from a number or an array (n, 1) for each name."""
        symbols = [*(known.get(name, 0.0) for name in self.names), *normals.T[..., None]]
        zeros = np.zeros((len(normals), 1))
        return np.hstack([zeros + own.evaluate(symbols) for own in self.factors])


def read_integrand(system: ParsedSystem, text: str) -> Integrand:
    if not isinstance(text, str):
        raise EquationError(f"{text!r:.60} is not text. Write an expression such as `u_x`.")
    system = replace(system, parameters={**system.parameters, SIDE: None})
    node = parse_expression(text, system.names, system.variables)
    reader = ResidualEvaluator(system.variables, system.unknowns, system.parameters)
    whole = reader.read(form := reader.scalar(node, "The quantity"))
    if not is_affine(whole):
        raise node.span.error(
            f"`{node.span.text}` is not linear in the unknowns, as it must be here."
        )
    rows = sympy.ImmutableMatrix.zeros(1, len(system.unknowns))
    if reader.rows:
        relation = relation_of(system, Form({}, form.denominator, whole), reader, node.span)
        rows, whole = relation.operator, relation.value
    slopes = (whole.derivative(reading(place).index) for place in range(rows.rows))
    factors = *slopes, with_readings(whole, dict.fromkeys(range(rows.rows), ZERO))
    both = rows, rows.diff(SIDE_SYMBOL)
    means, jumps = (own.subs(SIDE_SYMBOL, 0).as_immutable() for own in both)
    return Integrand(means, jumps, factors, (*system.variables, *system.learned))
