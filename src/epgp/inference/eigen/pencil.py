"""How a problem depends on its eigenvalue, and the problems that have no list of modes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.errors import EquationError
from epgp.pde import PDE, Unknown
from epgp.precision import TINY
from epgp.problem.enclosure import Enclosure
from epgp.problem.layers import LayeredEnclosure
from epgp.problem.planning import is_complex_problem
from epgp.problem.problem import Problem
from epgp.problem.ranges import search_ranges
from epgp.problem.readings import scaled_system
from epgp.region import Region
from epgp.region.skin import Skin, find_hollow
from epgp.settings import SOME_POINTS


def homogeneous_problem(pde: PDE, region: Region) -> Problem:
    """The eigenproblem. Every condition is a row, since a wall that is built in would hold at one
    eigenvalue only."""
    refusals = {
        "needs an equation without time. For a vibration, write -omega^2*u for u_tt": pde.time
        is not None
        and pde.space,
        "needs linear equations with constant coefficients": pde.inexact,
        "needs real coefficients. State the real and the imaginary part as two unknowns": (
            is_complex_problem(pde, region)
        ),
        "needs a bounded region with walls, and no period": region.infinities
        or region.periods
        or len(region.boundaries) == len(region.interfaces)
        or not (region.box[0] < region.box[1]).all(),
        "needs a condition on every wall": len(pde.variables) > 1
        and not Skin.of(region, SOME_POINTS).is_enclosed,
        "needs linear conditions": region.is_nonlinear,
        "needs equations without a source": pde.has_source,
    }
    for reason in (reason for reason, applies in refusals.items() if applies):
        raise EquationError(f"A search for modes {reason}.")
    values, enclosure = np.ones(len(pde.learned)), Enclosure(region, hollow=find_hollow(region))
    if pde.layering:
        enclosure = LayeredEnclosure.of(region, scaled_system(pde, values, region.box, ()), None)
    problem = Problem(pde, (), enclosure, typical=values)
    for block in (own for own in problem.with_conditions(0, values).readings if own.values.any()):
        raise EquationError(
            f"`{block.names[0]}` has a value that is not zero. Modes need conditions that zero "
            "meets.",
            "conditions",
        )
    return problem


def _rows(problem: Problem) -> list[Array]:
    """For each equation and condition, (terms, 2): the order of each term's derivative, and its
    power of the eigenvalue."""
    pde, found = problem.pde, list[Array]()
    constraints = [c for own in problem.enclosure.region.boundaries for c in own.constraints]
    rows = [
        own.matrix[k, :] for own in pde.layers.values() or [pde] for k in range(own.matrix.rows)
    ]
    for row in (*rows, *(own for c in constraints for own in pde.in_layers(c.operator))):
        entries = (sympy.Poly(e, *pde.frequencies, *pde.parameter_symbols) for e in row if e != 0)
        terms = [(sum(m[:-1]), m[-1]) for entry in entries for m in entry.monoms()]
        found.append(np.array(terms or [(0, 0)]))
    is_varying = any(c.residual and len(pde.variables) in c.residual.symbols for c in constraints)
    return found + [np.array([[1, 0], [0, 1]])] * is_varying


@dataclass(frozen=True, eq=False)
class Pencil:
    """The equations and conditions are polynomials of some `degree` in s = λ^power. Waves about as
    long as the region have an s of about the size `unit`. Modes must lie within the `bounds` on λ.
    """

    power: int
    degree: int
    unit: float
    bounds: tuple[float, float]

    @staticmethod
    def of(problem: Problem) -> Pencil:
        rows, (name,) = _rows(problem), problem.pde.learned
        powers = [own[:, 1] - own[:, 1].min() for own in rows]
        if not (power := math.gcd(*np.concatenate(powers).tolist())):
            raise EquationError(f"`{name}` changes no equation and no condition.", "parameters")
        degree = max(int(own.max()) for own in powers) // power
        # A factor on the highest derivatives falls as the waves shorten.
        orders, own = next(
            (row[:, 0], own) for row, own in zip(rows, powers, strict=True) if own.any()
        )
        is_inverse = problem.pde.matrix.has(*problem.pde.parameter_symbols)
        power *= -1 if is_inverse and orders[own == own.max()].max() > orders[own == 0].max() else 1
        free = problem.pde.with_parameters({name: Unknown()})
        ranges = search_ranges(replace(problem.with_conditions(0, problem.typical), pde=free))
        size = (ranges.smallest if power > 0 else ranges.largest)[0] ** power
        unknown = problem.pde.parameters[name]
        assert isinstance(unknown, Unknown)
        return Pencil(power, degree, 30 * float(size), unknown.bounds or (-np.inf, np.inf))

    @property
    def is_signed(self) -> bool:
        """Whether s may be negative."""
        return bool(self.power % 2)

    def eigenvalue(self, s: Array | float) -> Array:
        sign = np.sign(s) if self.is_signed else -1 if self.bounds[1] <= 0 else 1
        return np.asarray(sign * (np.abs(s) + TINY) ** (1 / self.power))

    def at(self, problem: Problem, s: float) -> Problem:
        return replace(problem, typical=self.eigenvalue(np.array([s])))
