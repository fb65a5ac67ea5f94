"""What a condition states: a relation on a wall, a side, a period, or a behaviour at infinity."""

from dataclasses import dataclass, replace

import sympy

from epgp.arrays import Array
from epgp.equations.expressions import Expression
from epgp.equations.formulas import Formula
from epgp.equations.residuals import readings_in


@dataclass(frozen=True)
class Period:
    """The field repeats along the variable `axis`, from `low` to `high`."""

    axis: int
    low: float
    high: float
    text: str


@dataclass(frozen=True)
class Inequality:
    """The set where `level` is at most zero."""

    level: Formula
    text: str

    @property
    def members(self) -> list[Formula]:
        """The levels that it joins, if it is a union."""

        def parts(node: Expression) -> list[Expression]:
            is_joint = node.kind in ("min", "max")
            return [p for own in node.arguments for p in parts(own)] if is_joint else [node]

        found = parts(self.level.expression) if self.level.expression.kind == "min" else []
        return [replace(self.level, expression=part) for part in found]


@dataclass(frozen=True, eq=False)
class Relation:
    """One scalar condition: Σ normal^normal_powers[i]·operator[i]·f = value.

    The symbols of `value` are the variables, the learned parameters and the normal's d entries.
    If they include readings of the operator's rows, the condition is `value` = 0 instead.
    """

    operator: sympy.ImmutableMatrix  # (terms, unknowns)
    normal_powers: Array  # (terms, d)
    value: Expression

    @property
    def is_residual(self) -> bool:
        """Whether it is nonlinear, or has variable coefficients."""
        return bool(readings_in(self.value))


@dataclass(frozen=True, eq=False)
class Condition:
    """Relations that hold where `level` is zero and every one of `where` is at most zero."""

    text: str
    relations: tuple[Relation, ...]
    level: Formula
    where: tuple[Formula, ...]
    needs_normal: bool


@dataclass(frozen=True, eq=False)
class Infinity:
    """Far away the field tends to the solution that meets the `relations`.

    That is so in every direction of space, or else towards one `end`: an axis and a sign.
    """

    text: str
    relations: tuple[Relation, ...]
    end: tuple[int, int] | None


Statement = Condition | Inequality | Period | Infinity
