"""Poles for inexact equations: the singular solutions of their constant-coefficient part.

Near a corner or a hole the highest derivatives dominate, so these poles take the strongest
singularity, and leave the waves a weaker one. They solve the exact equations too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import sympy

from epgp.errors import EPGPError
from epgp.inference.gauss_newton.collocation import Linearised, State, collocations
from epgp.pde import PDE
from epgp.precision import NUMERICAL_ZERO
from epgp.problem.problem import Problem
from epgp.problem.surroundings import CORNER_POLES, Around, surroundings, with_poles
from epgp.region.grading import Corner
from epgp.settings import FEW_POINTS
from epgp.solutions.poles.families import obstacle
from epgp.solutions.space import Space

# Below this power a corner is re-entrant, or its kind of condition changes along a wall. The waves
# alone resolve milder ones well enough.
_SINGULAR = 0.75


def _rational(value: float) -> sympy.Rational:
    """The fraction that was rounded to this value. Symmetries of a system need it exactly."""
    unit = Fraction(10) ** int(np.log10(abs(value) or 1))
    return sympy.Rational((Fraction(value) / unit).limit_denominator(10**6) * unit)


def _constant_row(pde: PDE, law: Linearised) -> sympy.Matrix:
    """The constant-coefficient part of an equation, as a row of operators.

    It has the terms whose coefficients keep one ratio to that of the highest derivative, for any
    place, field and learned values. It is zero unless all the highest derivatives are among them.
    """
    equation, rng = law.equation, np.random.default_rng(0)
    jets = law.jets + law.usual[:, None] * rng.random(law.jets.shape)
    values = law.values[:, None] * rng.uniform(1, 1.1, (len(law.values), jets.shape[1]))
    each = (replace(equation, residual=own)(law.positions, values, jets) for own in equation.slopes)
    is_highest = np.array([sum(orders) == equation.order for _, orders in equation.jets])
    slopes = np.array(list(each))
    with np.errstate(all="ignore"):
        ratios = slopes / slopes[is_highest.argmax()]
        is_kept = np.isclose(ratios, ratios[:, :1].real, NUMERICAL_ZERO, 0).all(axis=1)
    factors = np.where(is_kept & is_kept[is_highest].all(), ratios[:, 0].real, 0)
    row = sympy.Matrix([[_rational(own) for own in factors]])
    row *= sympy.lcm([own.q for own in row])
    return row * equation.operator(pde.frequencies, len(pde.unknowns))


def _constant_part(problem: Problem, space: Space) -> PDE:
    pde, count = problem.pde, len(space.parts)
    sites = collocations(problem.enclosure, space.system, [FEW_POINTS] * count, 0.5)
    zero = State(space, (), np.zeros(0), np.zeros((0, 0)))
    rows = sympy.Matrix([_constant_row(pde, law) for law in zero.linearised(sites)])
    each = [rows[own[0] : own[-1] + 1, :] for own in np.split(np.arange(rows.rows), count)]
    # A layer that the region does not reach needs no poles of its own.
    reached = dict(zip(getattr(problem.enclosure, "layers", [0]), each, strict=True))
    return pde.with_exact_rows([reached.get(n, each[0]) for n in range(len(pde.layers) or 1)])


@dataclass(frozen=True, eq=False)
class DensePoles:
    """The poles of the `constant_part`, at the `corners` and in the hollows of a region."""

    constant_part: PDE
    around: Around
    corners: tuple[Corner, ...]
    refinement: int = 1

    @staticmethod
    def of(problem: Problem) -> DensePoles | None:
        """The problem's poles, or None unless the problem is steady, has walls, and its constant
        part has poles."""
        pde, enclosure = problem.pde, problem.enclosure
        if pde.time is not None or len(pde.space) < 2 or not (enclosure.soft or enclosure.hollow):
            return None
        problem = problem.with_conditions(0, problem.typical)
        part = _constant_part(problem, space := problem.space(problem.typical))
        try:
            if any(obstacle(own) for _, own in enclosure.parts(replace(space.system, pde=part))):
                return None
            around = surroundings(replace(problem, pde=part), problem.typical)
        except EPGPError:  # Its algebra is too much work, or it cannot have the periods.
            return None
        if not around:
            return None
        corners = (
            replace(own, count=CORNER_POLES * (own.jumps or own.power < _SINGULAR))
            for own in around.corners
        )
        return DensePoles(part, around, tuple(corners))

    def finer(self) -> DensePoles:
        corners = tuple(own.finer(1) if own.count else own for own in self.corners)
        return replace(self, corners=corners, refinement=self.refinement + 1)

    def graded(self, problem: Problem) -> Problem:
        """The problem with the poles' layout, and with conditions that crowd towards them."""
        found = with_poles(problem, self.around, self.refinement, self.corners, everywhere=False)
        return replace(found, layout=found.layout and replace(found.layout, pde=self.constant_part))
