"""Where the Gauss–Newton steps start: a field through the readings, and its coefficients."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from statistics import median_low

import numpy as np

from epgp.arrays import Array, from_parts
from epgp.basis.blocks import Block
from epgp.basis.exponentials import Exponentials
from epgp.basis.frame import coupled_groups
from epgp.basis.system import System, numeric
from epgp.compute.features import features
from epgp.equations.expressions import ZERO, Expression
from epgp.errors import EquationError
from epgp.inference.gauss_newton.collocation import Collocation, Linearised, State, collocations
from epgp.inference.gauss_newton.step import coefficient_bounds, units_of
from epgp.pde import Unknown
from epgp.precision import HALF_DIGITS, HUGE, ROUNDING, SLIGHT, TINY
from epgp.problem.placing import place_ranges
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, probe_of, real_values, remainders, scaled_system
from epgp.problem.request import ErrorKinds
from epgp.search.least_squares import GaussNewton, Iterate, levenberg_marquardt
from epgp.search.search import quick_search
from epgp.settings import FIRST_ROWS, MANY_STEPS, USUAL_POINTS
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.ridge import RidgeFit

# The passes of a scan over several coefficients, and the best points that get a descent.
_SWEEPS, _POLISHED = 2, 4
# A jet below this share of its usual size counts as zero.
_FAINT = 1e-3
# The sizes that are scanned, since the user's units may be any.
_SIZES, _FINE_SIZES = np.logspace(-30, 30, 121), np.logspace(-12, 12, 2401)


@dataclass(frozen=True, eq=False)
class _GradientMatch(Iterate):
    """The laws' residuals in a fixed field, after some `steps` of the coefficients in `units`."""

    laws: Sequence[Linearised]
    bounds: Array
    units: Array
    steps: Array

    @property
    def values(self) -> Array:
        return np.asarray(np.clip(self.laws[0].values + self.units * self.steps, *self.bounds))

    @cached_property
    def residuals(self) -> Array:
        parts = [real_values(replace(law, values=self.values).relative, 2) for law in self.laws]
        relative = np.clip(np.nan_to_num(np.concatenate(parts), nan=10.0), -10, 10)
        # The last rows are a weak ridge, for coefficients that the field does not determine.
        return np.append(relative, 0.03 * self.steps)

    @property
    def objective(self) -> float:
        return float(self.residuals @ self.residuals / 2)

    def linearised(self) -> GaussNewton[_GradientMatch]:
        def moved(step: Array) -> _GradientMatch:
            return replace(self, steps=self.steps + step)

        ahead = [moved(step).residuals for step in HALF_DIGITS * np.eye(len(self.steps))]
        slopes = (np.array(ahead) - self.residuals) / HALF_DIGITS
        hessian = slopes @ slopes.T
        return GaussNewton(hessian, -slopes @ self.residuals, hessian.diagonal(), 1.0, moved)


def linear_symbols(residuals: Sequence[Expression], symbols: Iterable[int]) -> list[int]:
    """Some of the symbols, in which the residuals are linear all at once."""
    chosen = list[int]()
    for own in map(int, symbols):
        slopes = [residual.derivative(own) for residual in residuals]
        if all(s.derivative(other) == ZERO for s in slopes for other in (*chosen, own)):
            chosen.append(own)
    return chosen


def _linear_coefficients(laws: Sequence[Linearised]) -> Array:
    """Coefficients in which the equations are linear, all at once."""
    symbols = np.arange(-len(laws[0].values), 0) + laws[0].equation.first
    return np.isin(symbols, linear_symbols([law.equation.residual for law in laws], symbols))


def _projected(laws: Sequence[Linearised], values: Array, linear: Array) -> tuple[float, Array]:
    """Variable projection: the relative residual of the equations, and the values with the `linear`
    ones solved for."""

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
    owners = np.tile(np.repeat(range(len(laws)), [len(law.positions) for law in laws]), 2)
    is_anchored = np.asarray(columns[np.isin(owners, owners[free != 0])].any(axis=0))
    for own in range(len(laws)):
        # If every term of an equation has a coefficient, the first one sets their scale.
        if (named := columns[owners == own].any(axis=0)).any() and not is_anchored[named].any():
            is_solved[named.argmax()], is_anchored[named] = False, True
    wanted = -free - columns[:, ~is_solved] @ found[~is_solved]
    found[is_solved] = (
        np.linalg.lstsq(columns[:, is_solved] / norms[is_solved], wanted)[0] / norms[is_solved]
    )
    base[linear] = found
    return float(np.linalg.norm(free + columns @ found) / (np.linalg.norm(wanted) + TINY)), base


def _matched(problem: Problem, laws: Sequence[Linearised], is_guessed: Array) -> Array:
    """Gradient matching: the coefficients with the least residual of this field.

    Those that enter linearly are solved for, and each other one is scanned over all sizes.
    """
    bounds, linear, values = coefficient_bounds(problem), _linear_coefficients(laws), laws[0].values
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
        near = [replace(law, values=start) for law in laws]
        match = _GradientMatch(near, bounds, units_of(near), 0 * start)
        ends.append(levenberg_marquardt(match, MANY_STEPS * (not linear.all()), HALF_DIGITS))
    return min(ends, key=lambda end: round(end.objective, 6)).values


def is_fixed(block: Readings, problem: Problem) -> bool:
    """Whether the rows are the same for all values of the learned coefficients."""
    operators = problem.pde.in_layers(block.operator)
    is_named = any(own.has(*problem.pde.parameter_symbols) for own in operators)
    return not (block.place or block.formula or is_named)


def _matched_to_rows(problem: Problem, iterate: State, chosen: Array) -> Array:
    """Values for the `chosen` coefficients, which appear only in conditions or in sensors' places.
    Each is scanned for the value at which the field meets those rows best."""
    values, bounds = iterate.values.copy(), coefficient_bounds(problem)
    blocks = [block for block in problem.readings if not is_fixed(block, problem)]
    ranges = place_ranges(problem.pde, problem.box, problem.readings)

    def misfit(trial: Array) -> float:
        system = replace(iterate.space.system, values=trial)
        errors = (
            iterate.read(probe_of(system, own))[:, 0] - own.values
            for own in (block.settled(trial) for block in blocks)
        )
        return float(np.nan_to_num(sum(np.sum(np.abs(own) ** 2) for own in errors), nan=np.inf))

    for place in np.tile(np.flatnonzero(chosen), _SWEEPS if chosen.sum() > 1 else 1):
        tried = (
            np.linspace(*ranges[place], 41) if place in ranges else np.outer([1, -1], _SIZES[36:85])
        )
        for _ in range(2):
            tried = np.unique(np.clip(tried, *bounds[:, place]))
            best = int(
                np.argmin(
                    [misfit(np.where(np.arange(len(values)) == place, v, values)) for v in tried]
                )
            )
            values[place] = tried[best]
            tried = np.linspace(tried[max(best - 1, 0)], tried[: best + 2][-1], 15)
    return values


def _constants(space: Space, columns: Array) -> list[Block]:
    """For each layer, the constant fields that have these `columns` (unknowns, r) of values."""
    origin = np.zeros((1, 1, space.system.dimension))
    block = Exponentials(origin + 0j, columns[None, None, None] + 0j, origin[0].astype(int), False)
    return [space.placed(part, block) for part in space.parts]


def _levels(problem: Problem, space: Space) -> Array:
    """The constant solution of the exact equations that fits the readings best, in the user's
    units. It is taken as known, so that a level such as 293 does not swamp the field."""
    system, origin = space.system, np.zeros((1, space.system.dimension))
    is_free = ~np.vstack([part.system.equations(origin)[0] for part in space.parts]).any(axis=0)
    seen, blocks = problem.observations(space), _constants(space, np.diag(1.0 * is_free))
    design = np.sum([features([block], seen.probes) for block in blocks], axis=0)
    # Each row counts as one reading of the field, whatever its units.
    sizes = np.concatenate([probe.term_sizes(1 + origin[0]) for probe in seen.probes]) + TINY
    found = np.linalg.lstsq(design / sizes[:, None], seen.values / sizes, rcond=SLIGHT)[0]
    # A level no larger than the variation is left to the prior, as the field may fade to zero.
    left = ((seen.values - design @ found) / sizes)[:, None] * (design != 0)
    found *= np.linalg.norm(design * found / sizes[:, None], axis=0) > 2 * np.linalg.norm(
        left, axis=0
    )
    # Conditions that hold an unknown at one value give its level, and so become zeros.
    held: dict[int, list[float]] = {}
    for group in np.unique(seen.group[problem.size - problem.condition_rows :]):
        rows, values = design[seen.group == group], seen.values[seen.group == group]
        if len(named := np.flatnonzero(rows.any(axis=0))) == 1 and rows[:, named].all():
            ratios = values / rows[:, named[0]]
            if np.allclose(ratios, ratios[0], ROUNDING, 0):
                held.setdefault(named[0], []).append(ratios[0])
    found[list(held)] = list(map(median_low, held.values()))
    return np.asarray(found * np.tile(system.frame.balance, system.copies))


def _with_levels(space: Space, levels: Array) -> Space:
    scaled = levels / np.tile(space.system.frame.balance, space.system.copies)
    constants = _constants(space, scaled[:, None]) if levels.any() else []
    return replace(space, particular=(*space.particular, *constants))


def _unread(problem: Problem, space: Space) -> Array:
    """For each unknown, whether no reading tells its size, directly or through an exact
    equation."""
    is_read = np.zeros(len(problem.pde.unknowns), dtype=bool)
    for block in remainders(space.system, space.particular, problem.readings):
        operator = numeric(problem.pde, block.operator, space.system.values)
        is_read |= operator.coefficients.any(axis=(0, 1)) & block.values.any()
    groups = coupled_groups(numeric(problem.pde, problem.pde.matrix, space.system.values))
    return np.asarray(~np.isin(groups, groups[is_read]))


def _level_jets(law: Linearised, levels: Array) -> Array:
    """The jets of the constant field."""
    return np.array([[levels[u] * (not any(orders))] for u, orders in law.equation.jets])


def _balancing_size(laws: Sequence[Linearised], unknown: int, levels: Array) -> float | None:
    """The size of an unknown by dominant balance: the least variation that changes an equation by
    as much as its residual. None if no equation gives one."""
    found, rng = [], np.random.default_rng(0)
    for law in laws:
        jets, scale, level = law.equation.jets, law.site.scale, _level_jets(law, levels)
        units = [(u == unknown) * np.prod((2 / scale) ** orders) for u, orders in jets]
        pattern = np.array(units)[:, None] * rng.uniform(0.5, 1.5, law.jets.shape)
        # A factor that all but vanishes would ask for an unknown of any size.
        is_faint = np.abs(law.jets).mean(axis=1) < _FAINT * law.usual
        others = np.where((pattern > 0) | is_faint[:, None], level, law.jets)
        residuals = law.residual_of(others[:, None] + _SIZES[:, None] * pattern[:, None])
        changes = np.fmin(np.abs(residuals - residuals[0]), HUGE).mean(axis=1)
        missing = np.abs(residuals[0]).mean()
        least = SLIGHT * law.sizes.mean() * (others != level).any() + 1e-25
        if missing > least and (changes > missing).any():
            found.append(_SIZES[np.argmax(changes > missing)])
    return max(found, default=None)


def _driven_size(laws: Sequence[Linearised], unknown: int, levels: Array) -> float:
    """The size that the source gives an unknown, in the equations with its highest derivative."""

    def order(law: Linearised) -> int:
        return max((sum(orders) for u, orders in law.equation.jets if u == unknown), default=-1)

    text = max(laws, key=order).equation.text
    at_level = [
        replace(law, jets=_level_jets(law, levels) + 0 * law.jets)
        for law in laws
        if law.equation.text == text
    ]
    return _balancing_size(at_level, unknown, levels) or 0.0


def _near_readings(problem: Problem, system: System) -> list[Collocation]:
    """Collocation points for gradient matching. They lie at the inner measurements if there are
    enough, since derivatives are known best there."""
    sites = collocations(problem.enclosure, system, repeat(USUAL_POINTS), 0.5)
    positions = np.unique(
        np.vstack([problem.box[:0], *(b.positions for b in problem.measured)]), axis=0
    )
    if len(positions) < 10 or problem.pde.layering:
        return sites
    offsets = np.abs(positions - np.median(positions, axis=0)) / system.frame.scale
    inner = positions[offsets.max(axis=1) <= np.quantile(offsets.max(axis=1), 0.9)]
    inner = np.random.default_rng(0).permutation(inner)[:USUAL_POINTS]
    ones = np.ones(len(inner))
    return [replace(site, positions=inner, weights=ones, tapers=ones) for site in sites]


def _lifted(iterate: State, unread: Array) -> State:
    """The iterate with the unread unknowns at their usual size, for equations that have no value at
    zero."""
    ones = real_values(1.0 * unread, iterate.space.system.copies)
    blocks = _constants(iterate.space, ones[:, None])
    weights = np.append(iterate.weights, np.ones(len(blocks)))
    draws = np.pad(iterate.draws, ((0, len(blocks)), (0, 0)))
    return State(iterate.space, (*iterate.basis, *blocks), weights, draws)


def has_several_sensors(data: Data) -> bool:
    """Whether two sensors log one quantity. Only then can their errors be told from a misfit."""
    held = data.held
    keys = held.channels.key if held.channels and held.has_series else 0 * held.group
    return len(set(keys[keys != 0])) > data.problem.copies * len(set(held.group[keys != 0]))


def _smooth_fit(problem: Problem, space: Space, rng: np.random.Generator) -> RidgeFit:
    """A fit to the readings without the inexact equations.

    So free a field could bend to any sensor's errors, which would spoil its derivatives, so several
    sensors get their offsets. A drift would hide a law's misfit, and waits for the last step unless
    it was stated.
    """
    few = problem.sample(3 * FIRST_ROWS)
    kinds = tuple(own for own in few.errors.shared if own != "drift" or few.errors.stated)
    kinds *= has_several_sensors(Data(few, space))
    fit = quick_search(Data(replace(few, errors=ErrorKinds(kinds, stated=True)), space), rng)
    assert isinstance(fit, RidgeFit)
    return fit


def first_iterate(problem: Problem, rng: np.random.Generator) -> tuple[State, RidgeFit]:
    """A smooth fit to the readings, with coefficients to match; and that fit.

    The iterate's space has each unknown's level as a known part, and its variation as its unit.
    """
    unknowns = [own for own in problem.pde.parameters.values() if isinstance(own, Unknown)]
    guesses = np.array([np.nan if own.guess is None else own.guess for own in unknowns])
    values = np.clip(np.nan_to_num(guesses, nan=1.0), *coefficient_bounds(problem))
    is_set, fixed = np.isfinite(guesses), [b for b in problem.readings if is_fixed(b, problem)]
    if len(fixed) < len(problem.readings) and any(block.is_measured for block in fixed):
        # The other rows would bend the field to a first guess of their coefficients.
        plain = first_iterate(replace(problem, readings=tuple(fixed)), rng)[0]
        is_set |= (is_open := ~is_set & (plain.values == values))
        values = _matched_to_rows(problem, plain, is_open)
    parts = _levels(problem, space := problem.space(values))
    system, levels = space.system, from_parts(parts.reshape(problem.copies, -1))
    left = remainders(system, _with_levels(space, parts).particular, problem.readings)
    if any(block.values.any() for block in left):
        frame = scaled_system(problem.pde, values, problem.box, left, problem.copies).frame
        system = replace(system, frame=frame)
    space = _with_levels(problem.enclosure.space(system), parts)
    fit, unread = _smooth_fit(problem, space, rng), _unread(problem, space)
    iterate = State(space, fit.model.basis, fit.weights, fit.draws(8))
    laws = iterate.linearised(sites := _near_readings(problem, system))
    if len(values):
        iterate = iterate.at(_matched(problem, laws, is_set))
        laws = iterate.linearised(sites)
    frame, balance = system.frame, system.frame.balance.copy()
    for unknown in np.flatnonzero(unread).tolist():
        balance[unknown] = _balancing_size(laws, unknown, levels) or balance[unknown]
    # Conditions may vary far less than the field that a source drives between them.
    for unknown in np.flatnonzero(~unread).tolist() if not problem.is_measured else ():
        if _FAINT * (driven := _driven_size(laws, unknown, levels)) > balance[unknown]:
            balance[unknown] = driven
    groups = coupled_groups(numeric(problem.pde, problem.pde.matrix, values))
    factors = np.array([(balance / frame.balance)[groups == own].max() for own in groups])
    system = replace(iterate.space.system, frame=replace(frame, balance=frame.balance * factors))
    iterate = replace(iterate, space=_with_levels(problem.enclosure.space(system), parts))
    if not all(np.isfinite(law.relative).mean() > 0.5 and law.jacobian.any() for law in laws):
        iterate = _lifted(iterate, unread)
    for law in iterate.linearised(sites):
        if not np.isfinite(law.relative).any():
            raise EquationError(
                f"`{law.equation.text}` has no value for a field like the data. Check the "
                "arguments of its roots, logarithms and divisors."
            )
    return iterate, fit
