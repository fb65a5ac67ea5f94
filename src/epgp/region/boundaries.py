"""A condition once its surface has an inside, and so an outward normal."""

from dataclasses import dataclass, replace

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.equations import expressions
from epgp.equations.formulas import Formula
from epgp.equations.residuals import reading, readings_in, with_readings
from epgp.equations.statements import Condition
from epgp.errors import EquationError
from epgp.region.outline import Piece
from epgp.region.surfaces import Surface

# A value at which no usual formula is zero or singular.
_ANY_READING = 0.7


@dataclass(frozen=True, eq=False)
class Constraint:
    """One scalar condition: the rows of `operator` on the field, times `mixing`, sum to `value`.

    With a `residual` in the readings of those rows, that vanishes instead. `value` is then the
    residual at some fixed readings, and only shows where and how fast the condition changes.
    """

    operator: sympy.ImmutableMatrix  # (terms, unknowns)
    normal_powers: Array  # (terms, d)
    value: Formula
    residual: expressions.Expression | None = None

    def mixing(self, normals: Array) -> Array:
        """The weight of each row where the normals are (n, d): shape (n, terms)."""
        return np.asarray((normals[:, None] ** self.normal_powers).prod(axis=2))


@dataclass(frozen=True, eq=False)
class Boundary:
    """Constraints on the part of `shape` that is inside all of `where`.

    Conditions on one surface have the same number `surface`. A wall is a whole surface in space
    with the region on one side of it.
    """

    text: str
    surface: int
    shape: Surface
    where: tuple[Surface, ...]
    is_wall: bool
    constraints: tuple[Constraint, ...]
    is_face: bool = False  # whether it is one side of a slit

    @property
    def plane(self) -> tuple[Array, float] | None:
        """The outward unit normal and the offset, with normal·x = offset; None if curved."""
        return self.shape.plane

    @property
    def is_fence(self) -> bool:
        """Whether its whole surface bounds the region: it is a wall, or any part of a shape."""
        return self.is_wall or self.shape.shape is not None

    @property
    def has_constant_coefficients(self) -> bool:
        return all(constraint.residual is None for constraint in self.constraints)

    @property
    def piece(self) -> Piece:
        """The part of its surface in space on which it holds, ignoring any limits in time."""
        return Piece(self.shape, tuple(fence for fence in self.where if not fence.involves_time))

    def normals(self, positions: Array) -> Array:
        """Outward unit normals in the variables of space: (n, d), with zero for time."""
        if self.plane is None:
            gradients = self.shape.level.gradient(positions)
        else:
            gradients = np.tile(self.plane[0], (len(positions), 1))
        gradients *= np.arange(positions.shape[1]) != self.shape.level.time
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
        return np.asarray(gradients / np.where(lengths > 0, lengths, 1.0))


def oriented_constraints(
    condition: Condition, shape: Surface, learned: tuple[str, ...]
) -> tuple[Constraint, ...]:
    """The constraints of a condition, without the terms that vanish all over its surface."""
    variables = shape.level.variables
    normal = _normal(shape) if condition.needs_normal else []
    flat = [axis for axis, entry in enumerate(normal) if entry == expressions.ZERO]
    replacements = dict(enumerate(normal, start=len(variables) + len(learned)))
    constraints = []
    for relation in condition.relations:
        kept = np.flatnonzero(~relation.normal_powers[:, flat].any(axis=1))
        value = Formula(
            condition.text, relation.value.substituted(replacements), variables, learned
        )
        residual = None
        if relation.is_residual and len(kept := np.array(readings_in(value.expression), int)):
            residual = with_readings(
                value.expression, {int(j): reading(n) for n, j in enumerate(kept)}
            )
            fixed = dict.fromkeys(map(int, kept), expressions.number(_ANY_READING))
            value = replace(value, expression=with_readings(value.expression, fixed))
        if len(kept):
            operator = sympy.ImmutableMatrix([relation.operator.row(int(row)) for row in kept])
            constraints.append(Constraint(operator, relation.normal_powers[kept], value, residual))
        elif not value.is_zero:
            raise EquationError(
                f"`{condition.text}` cannot hold: one component has no unknown on this surface, "
                "but its value is not zero. Correct the value."
            )
    if not constraints:
        raise EquationError(
            f"`{condition.text}` says nothing about the field on this surface. Remove it."
        )
    return tuple(constraints)


def _normal(shape: Surface) -> list[expressions.Expression]:
    gradients = (
        shape.level.partials if shape.plane is None else map(expressions.number, shape.plane[0])
    )
    in_space = [
        expressions.ZERO if axis == shape.level.time else slope
        for axis, slope in enumerate(gradients)
    ]
    square = expressions.total(*(expressions.product(slope, slope) for slope in in_space))
    scale = expressions.power(square, expressions.number(-0.5))
    return [expressions.product(slope, scale) for slope in in_space]
