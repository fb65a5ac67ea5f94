"""Where the Gauss–Newton steps start: a field through the readings, and its coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from epgp.arrays import Array
from epgp.basis.frame import coupled_groups
from epgp.basis.system import numeric
from epgp.compute.features import features
from epgp.equations.expressions import ZERO
from epgp.errors import EquationError
from epgp.inference.collocation.linearising import Iterate, Linearised, collocation_points
from epgp.inference.collocation.newton import coefficient_bounds, units_of
from epgp.model.finite import trends
from epgp.pde import Unknown
from epgp.problem.problem import Problem
from epgp.problem.readings import probe_of, real_values
from epgp.problem.request import Errors
from epgp.search.search import glance
from epgp.settings import FIRST_ROWS
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.ridge import RidgeFit

_POINTS, _SWEEPS, _POLISHED = 250, 2, 4
_FAINT = 1e-3
_SIZES, _FINE_SIZES = np.logspace(-30, 30, 121), np.logspace(-12, 12, 2401)


def _relative(laws: Sequence[Linearised], values: Array) -> Array:
    parts = [real_values(replace(law, values=values).relative, 2) for law in laws]
    return np.asarray(np.clip(np.nan_to_num(np.concatenate(parts), nan=10.0), -10, 10))


def _linear_ones(laws: Sequence[Linearised]) -> Array:
    """Coefficients in which the equations are linear, all at once."""
    size, chosen = len(laws[0].values), list[int]()
    for own in range(laws[0].equation.first - size, laws[0].equation.first):
        slopes = [law.equation.residual.derivative(own) for law in laws]
        if all(s.derivative(other) == ZERO for s in slopes for other in (*chosen, own)):
            chosen.append(own)
    return np.isin(np.arange(size) + laws[0].equation.first - size, chosen)


def _projected(laws: Sequence[Linearised], values: Array, linear: Array) -> tuple[float, Array]:
    """The values with the `linear` ones solved for, and the share of the terms that is left."""

    def residuals(own: Array) -> Array:
        return np.concatenate(
            [law.equation(law.positions, own, law.jets) / np.median(law.sizes) for law in laws]
        )

    base = np.where(linear, 0.0, values)
    free = real_values(residuals(base), 2)
    columns = np.reshape(
        [real_values(residuals(base + e), 2) - free for e in np.eye(len(base))[linear]],
        (-1, len(free)),
    ).T
    if not np.isfinite(columns).all() or not np.isfinite(free).all():
        return np.inf, values
    norms, found = np.linalg.norm(columns, axis=0), values[linear]
    is_solved = norms > 0
    if not free.any() and is_solved.any():
        # Every term has a coefficient, so the first one sets their scale.
        is_solved[is_solved.argmax()] = False
    wanted = -free - columns[:, ~is_solved] @ found[~is_solved]
    found[is_solved] = (
        np.linalg.lstsq(columns[:, is_solved] / norms[is_solved], wanted)[0] / norms[is_solved]
    )
    base[linear] = found
    return float(np.linalg.norm(free + columns @ found) / (np.linalg.norm(wanted) + 1e-300)), base


def _matched(problem: Problem, laws: Sequence[Linearised], is_guessed: Array) -> Array:
    """Gradient matching: the coefficients with the least residual of this field.

    Those that enter linearly are solved for, and each other one is scanned over all sizes.
    """
    bounds, linear, values = coefficient_bounds(problem), _linear_ones(laws), laws[0].values
    solved = linear & ~is_guessed
    options = [_projected(laws, values, solved)]
    scanned = np.flatnonzero(~linear & ~is_guessed)
    for place in np.tile(scanned, _SWEEPS if len(scanned) > 1 else 1):
        best = min(options, key=lambda option: option[0])[1]
        tried = np.unique(np.clip(np.append(_FINE_SIZES, -_FINE_SIZES[::10]), *bounds[:, place]))
        is_own = np.arange(len(values)) == place
        found = [_projected(laws, np.where(is_own, v, best), solved) for v in tried[::-1]]
        losses = np.pad([loss for loss, _ in found], 1, constant_values=np.inf)
        options += [
            found[i]
            for i in np.flatnonzero((losses[1:-1] < losses[:-2]) & (losses[1:-1] <= losses[2:]))
        ]
    options.sort(key=lambda option: round(option[0], 6))
    ends = []
    for _, start in options[:_POLISHED]:
        start = np.clip(start, *bounds)
        units = units_of([replace(law, values=start) for law in laws])

        def misfits(steps: Array, start: Array = start, units: Array = units) -> Array:
            # The last rows hold what the field says nothing about.
            return np.append(_relative(laws, np.clip(start + units * steps, *bounds)), 0.03 * steps)

        end = least_squares(misfits, 0 * start, max_nfev=20 * (not linear.all()) + 1)
        ends.append((end.cost, np.clip(start + units * end.x, *bounds)))
    return np.asarray(min(ends, key=lambda end: round(end[0], 6))[1])


def _unread(problem: Problem, space: Space) -> Array:
    """The unknowns whose size no reading tells."""
    is_read = np.zeros(len(problem.pde.unknowns), dtype=bool)
    for block in (block for block in problem.readings if block.values.any()):
        operator = numeric(problem.pde, block.operator, space.system.values)
        is_read |= operator.coefficients.any(axis=(0, 1))
    groups = coupled_groups(numeric(problem.pde, problem.pde.matrix, space.system.values))
    return np.asarray(~np.isin(groups, groups[is_read]))


def _balancing_size(laws: Sequence[Linearised], unknown: int, scale: Array) -> float | None:
    """The least size at which an unknown changes an equation by as much as is missing there."""
    found, rng = [], np.random.default_rng(0)
    for law in laws:
        units = [(u == unknown) * np.prod((2 / scale) ** orders) for u, orders in law.equation.jets]
        pattern = np.array(units)[:, None] * rng.uniform(0.5, 1.5, law.jets.shape)
        # A factor that all but vanishes would ask for an unknown of any size.
        is_faint = np.abs(law.jets).mean(axis=1) < _FAINT * law.usual
        others = np.where((pattern > 0) | is_faint[:, None], 0, law.jets)
        residuals = law.residual_of(others[:, None] + _SIZES[:, None] * pattern[:, None])
        changes = np.fmin(np.abs(residuals - residuals[0]), 1e200).mean(axis=1)
        missing = np.abs(residuals[0]).mean()
        if missing > 1e-6 * law.sizes.mean() * others.any() + 1e-25 and (changes > missing).any():
            found.append(_SIZES[np.argmax(changes > missing)])
    return max(found, default=None)


def _driven_size(laws: Sequence[Linearised], unknown: int, scale: Array) -> float:
    """The size that the source gives an unknown, in the equation with its highest derivative."""

    def order(law: Linearised) -> int:
        return max((sum(orders) for u, orders in law.equation.jets if u == unknown), default=-1)

    own = max(laws, key=order)
    return _balancing_size([replace(own, jets=0 * own.jets)], unknown, scale) or 0.0


def _near_readings(problem: Problem, space: Space) -> Array:
    """Derivatives are known best amid the measurements, and away from their ends."""
    measured = [block.positions for block in problem.readings if block.is_measured]
    if not measured or len(positions := np.unique(np.vstack(measured), axis=0)) < 10:
        return collocation_points(problem.enclosure.region, space.system, _POINTS, 0.5)
    offsets = np.abs(positions - np.median(positions, axis=0)) / space.system.frame.scale
    inner = positions[offsets.max(axis=1) <= np.quantile(offsets.max(axis=1), 0.9)]
    return np.asarray(np.random.default_rng(0).permutation(inner)[:_POINTS])


def _lifted(iterate: Iterate, problem: Problem, unread: Array) -> Iterate:
    """With the unread unknowns at their usual size, for equations that have no value at zero."""
    (term,) = trends(iterate.space, 1.0, 0)
    system, identity = iterate.space.system, problem.pde.matrix.eye(len(unread))
    probe = probe_of(
        system, replace(problem.readings[0].take(slice(1)), operator=identity, mixing=None)
    )
    wanted = real_values(unread * system.frame.balance, system.copies)
    weights = np.linalg.lstsq(features(term.basis, [probe]), wanted)[0]
    draws = np.pad(iterate.draws, ((0, term.size), (0, 0)))
    return Iterate(
        iterate.space, (*iterate.basis, *term.basis), np.append(iterate.weights, weights), draws
    )


def first_iterate(problem: Problem, rng: np.random.Generator) -> tuple[Iterate, RidgeFit]:
    """In a space in which the unread unknowns have their sizes too; and the fit behind it."""
    unknowns = [own for own in problem.pde.parameters.values() if isinstance(own, Unknown)]
    guesses = np.array([np.nan if own.guess is None else own.guess for own in unknowns])
    values = np.clip(np.nan_to_num(guesses, nan=1.0), *coefficient_bounds(problem))
    few = replace(problem, errors=Errors()).sample(3 * FIRST_ROWS)
    space = Data.at(problem, values).space
    fit = glance(Data(few, space), rng)
    assert isinstance(fit, RidgeFit)
    draws = fit.draws(8)
    iterate, unread = Iterate(space, fit.model.basis, fit.weights, draws), _unread(problem, space)
    laws = iterate.linearised(positions := _near_readings(problem, space))
    if len(values):
        iterate = iterate.at(_matched(problem, laws, np.isfinite(guesses)))
        laws = iterate.linearised(positions)
    frame, balance = space.system.frame, space.system.frame.balance.copy()
    for unknown in np.flatnonzero(unread).tolist():
        balance[unknown] = _balancing_size(laws, unknown, frame.scale) or balance[unknown]
    # Conditions may be far smaller than the field that a source drives between them.
    for unknown in np.flatnonzero(~unread).tolist() if not problem.is_measured else ():
        if _FAINT * (driven := _driven_size(laws, unknown, frame.scale)) > balance[unknown]:
            balance[unknown] = driven
    groups = coupled_groups(numeric(problem.pde, problem.pde.matrix, values))
    factors = np.array([(balance / frame.balance)[groups == own].max() for own in groups])
    system = replace(iterate.space.system, frame=replace(frame, balance=frame.balance * factors))
    iterate = replace(iterate, space=problem.enclosure.space(system))
    if not all(np.isfinite(law.relative).mean() > 0.5 and law.jacobian.any() for law in laws):
        iterate = _lifted(iterate, problem, unread)
    for law in iterate.linearised(positions):
        if not np.isfinite(law.relative).any():
            raise EquationError(
                f"`{law.equation.text}` has no value for a field like the data. Check the "
                "arguments of its roots, logarithms and divisors."
            )
    return iterate, fit
