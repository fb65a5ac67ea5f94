"""A start for an initial value problem: the path that an ordinary integrator takes."""

from __future__ import annotations

import numpy as np
import sympy
from scipy.integrate import DOP853, DenseOutput, OdeSolution

from epgp.arrays import Array
from epgp.compute.features import Probe
from epgp.errors import EquationError
from epgp.inference.gauss_newton.collocation import State
from epgp.pde import PDE
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings
from epgp.settings import FIRST_ROWS

_MOST_STEPS, _ACCURACY, _NEWTON_STEPS = 400, 1e-8, 8


class _FirstOrder:
    """An ODE as a system in the lower derivatives of its unknowns. `jets` (orders, unknowns) hold
    the state and the highest derivatives, for which Newton's method solves the equations."""

    def __init__(self, pde: PDE, jets: Array) -> None:
        self.equations, highest = pde.in_jets(), np.zeros(len(pde.unknowns), dtype=int)
        for unknown, (order,) in (jet for equation in self.equations for jet in equation.jets):
            highest[unknown] = max(highest[unknown], order)
        self.jets, orders = jets.copy(), np.arange(len(jets))[:, None]
        (self.variable,) = pde.variables
        self.is_state, self.is_highest = orders < highest, orders == highest

    def completed(self, time: float, state: Array) -> Array:
        self.jets[self.is_state], count = state, self.jets.shape[1]
        for _ in range(_NEWTON_STEPS):
            step = 1e-6 * np.abs(self.jets).max() + 1e-300
            trials = np.repeat(self.jets[..., None], count + 1, axis=2)
            trials[self.is_highest] += step * np.eye(count, count + 1)
            residuals = np.array(
                [
                    own(np.array([[time]]), (), np.array([trials[o, u] for u, (o,) in own.jets]))
                    for own in self.equations
                ]
            )
            jacobian = (residuals[:, :-1] - residuals[:, -1:]) / step
            self.jets[self.is_highest] -= (change := np.linalg.solve(jacobian, residuals[:, -1]))
            if np.abs(change).max() < 1e-3 * step:
                break
        return self.jets

    def __call__(self, time: float, state: Array) -> Array:
        return np.asarray(self.completed(time, state)[1:][self.is_state[:-1]])

    def path(self, start: float, times: Array) -> Array:
        """(unknowns, n), at times that lead away from the start."""
        state = self.jets[self.is_state]
        size = np.abs(self.jets).max() + 1e-200
        solver = DOP853(self, start, state, times[-1], rtol=_ACCURACY, atol=_ACCURACY**2 * size)
        pieces: list[DenseOutput] = []
        while solver.status == "running" and len(pieces) < _MOST_STEPS and not solver.step():
            pieces.append(solver.dense_output())
            is_sudden = pieces[-1].t_max - pieces[-1].t_min < _ACCURACY * abs(times[-1] - start)
            if is_sudden and np.abs(solver.y).max() * np.sqrt(_ACCURACY) > size:
                raise EquationError(
                    f"The solution blows up near {self.variable} = {solver.t:.4g}. End the domain "
                    "before that, or check the signs.",
                    "domain",
                )
        if solver.status != "finished":
            raise FloatingPointError
        states = OdeSolution([start, *(piece.t for piece in pieces)], pieces)(times)
        return np.transpose(
            [self.completed(*own)[0].copy() for own in zip(times, states.T, strict=True)]
        )


def shot(problem: Problem, iterate: State) -> Readings | None:
    """From the state that the `iterate` has where the conditions are. None unless this is an
    initial value problem, and the integrator gets through it."""
    pde, system, (low, high) = problem.pde, iterate.space.system, problem.box[:, 0]
    is_plain = system.dimension == 1 and not (pde.learned or pde.layering)
    if not (is_plain and problem.conditions) or np.ptp(problem.positions):
        return None
    start, count = problem.positions[0], len(pde.unknowns)
    order = max(own for equation in pde.in_jets() for _, (own,) in equation.jets)
    rows = sympy.Matrix.vstack(
        *(sympy.eye(count) * pde.frequencies[0] ** k for k in range(order + 1))
    )
    jets = iterate.read(Probe(system.frame.normalised(start[None]), system.scaled(rows)))
    times = np.linspace(low, high, FIRST_ROWS // count // system.copies)
    sides = [own for own in (times[times < start][::-1], times[times > start]) if len(own)]
    try:
        with np.errstate(all="ignore"):
            paths = [
                _FirstOrder(pde, jets[:, 0, 0].reshape(-1, count)).path(start[0], own)
                for own in sides
            ]
    except (FloatingPointError, np.linalg.LinAlgError):
        return None
    values, positions = np.hstack(paths), np.concatenate(sides)[:, None]
    if not np.isfinite(values).all():
        return None
    operator, noise = sympy.ImmutableMatrix.eye(count), np.full((1, 1), np.nan)
    return Readings(pde.unknowns, operator, positions, values, noise, np.arange(len(positions)))
