"""Learning where a slit ends, or where one condition gives way to another.

Such a parameter changes the region, and with it the rows and the poles. So each trial value is a
problem of its own, with a small model whose evidence is compared.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations

import numpy as np
import scipy
from scipy.spatial.distance import cdist

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.equations.conditions import where_clauses
from epgp.equations.parser import names_in
from epgp.errors import DataError, EPGPError, EquationError
from epgp.inference.fitted import Fitted
from epgp.inference.inferring import infer
from epgp.inference.rows.refinement import pole_pass
from epgp.model.noise import Noise
from epgp.pde import PDE, Unknown
from epgp.precision import HUGE, NEGLIGIBLE
from epgp.problem.estimates import Alternative, Coefficients
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings, count_readings, sample_readings
from epgp.problem.request import Request
from epgp.problem.surroundings import surroundings
from epgp.progress import tick
from epgp.search.fit import Fit
from epgp.settings import HELD_ROWS, MANY_POINTS, MANY_STEPS, SOME_STEPS
from epgp.solvers.evidence import Design
from epgp.solvers.fields import FeatureField
from epgp.solvers.optimiser import maximise

log = logging.getLogger(__name__)

# The values of a scan, and the readings of its trials.
_SCAN, _SCAN_ROWS = 11, MANY_POINTS
# The poles change with the tips, and the evidence then jumps by a few nats. So a curvature is
# measured over steps that lose between so many.
_JUMP, _LEAST_RISE, _MOST_RISE = 4.0, 16.0, 80.0
# The level of the poles in a trial, and the patches of readings in the sandwich estimate.
_REFINEMENT, _PATCHES = 2, 12
# Between two readings, the loss is so many times flatter than over those steps.
_FLATTER = 2.0


def _ranges(pde: PDE, conditions: Sequence[str], positions: Array) -> dict[str, Array]:
    """The tips' bounds, or else the range of the variable that the `where` compares them with."""
    found, tips = {}, pde.tips(conditions)
    for clause in where_clauses(conditions):
        names = names_in(clause, pde.names)
        for name in (own for own in tips if own in names):
            unknown, own = pde.parameters[name], positions[:, [n in names for n in pde.variables]]
            assert isinstance(unknown, Unknown)
            bounds = np.array(unknown.bounds or (-np.inf, np.inf))
            ends = np.array([own.min(initial=np.inf), own.max(initial=-np.inf)])
            found[name] = np.where(np.isfinite(bounds), bounds, ends)
            if not np.diff(found[name]) > 0:
                raise EquationError(f"Give `{name}` a lower and an upper bound.", "parameters")
    return found


@dataclass(eq=False)
class _Trials:
    """Small fits with the tips at some values. Other coefficients are those of a `system`, if there
    is one yet."""

    pde: PDE
    names: list[str]
    stated: Callable[[PDE], Problem]
    count: int  # of the readings
    system: System | None = None
    _fits: dict[tuple[bytes, int], Fit | None] = field(default_factory=dict)

    def problem(self, values: Array) -> Problem:
        return self.stated(
            self.pde.with_parameters(dict(zip(self.names, values.tolist(), strict=True)))
        )

    def _fitted(self, values: Array, rows: int) -> Fit | None:
        tick("Looking for the tips")
        problem = self.problem(values)
        share = min(rows / problem.size, 1.0)
        problem = replace(problem, readings=sample_readings(problem.measured, share), stream=None)
        system = self.system or problem.space(problem.typical).system
        space = problem.space_of(replace(system, pde=problem.pde))
        around = surroundings(problem.with_conditions(0, system.values), system.values)
        step = around and pole_pass(problem, space, around, _REFINEMENT, around.corners)
        if not (step and step.data and step.model):
            raise EquationError(
                f"`{self.names[0]}` places a tip, which can be learned only for a steady system in "
                "the plane that has poles. Give it a value."
            )
        model = replace(step.model, noise=Noise.start(step.data.held.groups, 1.0))
        return Fit(data=step.data, fits=[maximise(model, Design.of(model.basis, step.data.held))])

    def fit(self, values: Array, rows: int = HELD_ROWS) -> Fit | None:
        """The fit with the tips at these values, or None where the values give no region."""
        if (key := (values.tobytes(), min(rows, self.count))) not in self._fits:
            self._fits[key] = None
            try:
                self._fits[key] = self._fitted(values, rows)
            except EPGPError:
                if not any(self._fits.values()):  # The fault is then the problem's own.
                    raise
        return self._fits[key]

    def loss(self, values: Array, rows: int = HELD_ROWS) -> float:
        found = -own.log_evidence if (own := self.fit(values, rows)) else HUGE
        log.debug("tips at %s, %d rows: loss %.1f", values, rows, found)
        return found


def _scanned(trials: _Trials, values: Array, ranges: Array) -> tuple[Array, list[Array]]:
    """The best values, and the rows of values that the scan of each has tried."""
    scans = []
    for place, (low, high) in enumerate(ranges):
        scans.append(rows := np.tile(values, (_SCAN + 1, 1)))
        rows[1:, place] = low + (high - low) * (np.arange(_SCAN) + 0.5) / _SCAN
        values = min(rows, key=lambda own: trials.loss(own, _SCAN_ROWS))
    return values, scans


def _rival_variances(trials: _Trials, values: Array, scans: list[Array]) -> Array:
    """For each tip, the variance that the scanned values add: their squared distances, weighted by
    their posterior probabilities."""
    found, least = np.zeros(len(values)), trials.loss(values, _SCAN_ROWS)
    for place, rows in enumerate(scans):
        rises = np.array([trials.loss(own, _SCAN_ROWS) - least for own in rows])
        odds = np.exp(np.minimum(_JUMP - rises, 0))
        found[place] = odds @ (rows[:, place] - values[place]) ** 2 / (1 + odds.sum())
    return found


def _line_search(trials: _Trials, values: Array, unit: Array, ends: Array) -> tuple[Array, float]:
    """The best values along one axis, and a step over which the loss shows its curvature."""
    step, tried = float(np.ptp(ends)) / _SCAN, dict[float, float]()

    def loss(shift: float) -> float:
        tried[shift] = trials.loss(values + shift * unit)
        if len(tried) > 3 and np.ptp(sorted(tried.values())[:3]) < 2 * _JUMP:
            raise StopIteration
        return tried[shift]

    limits = np.clip(values @ unit + np.array([-step, step]), *ends) - values @ unit
    with suppress(StopIteration):
        scipy.optimize.minimize_scalar(
            loss, bounds=limits, options={"xatol": NEGLIGIBLE * step, "maxiter": MANY_STEPS}
        )
    least, best = min((own, shift) for shift, own in tried.items())
    step = min([step, *(abs(s - best) for s, own in tried.items() if own > least + _LEAST_RISE)])
    for _ in range(SOME_STEPS):
        ahead, behind = (trials.loss(values + (best + s) * unit) - least for s in (step, -step))
        rise = (ahead + behind) / 2
        if _LEAST_RISE <= rise <= _MOST_RISE or (rise < _LEAST_RISE and step > np.ptp(ends) / 4):
            break
        step *= np.clip(np.sqrt(2 * _LEAST_RISE / max(rise, NEGLIGIBLE)), 0.1, 3)
    # The vertex of the parabola is less sensitive to the jumps than the least loss is.
    vertex = step * np.clip((behind - ahead) / (4 * max(rise, _LEAST_RISE)), -0.25, 0.25)
    is_smoother = trials.loss(values + (best + vertex) * unit) < least + 2 * _JUMP
    return values + (best + vertex * is_smoother) * unit, float(step)


def _patch_scores(ahead: Fit, behind: Fit) -> Array:
    """The scores of the sandwich estimate: for each patch of readings, half the difference of its
    loss between the fits `ahead` and `behind`."""
    count = ahead.data.size - ahead.problem.condition_rows
    held, noise = ahead.data.held, ahead.data.held.deviations(ahead.noise)[:count]
    centres = np.random.default_rng(0).choice(points := held.points[:count], _PATCHES)
    patches = cdist(points, centres).argmin(axis=1)
    changes = (ahead.residuals[:count] ** 2 - behind.residuals[:count] ** 2) / (4 * noise**2)
    return np.bincount(patches, changes, _PATCHES)


def _covariance(trials: _Trials, values: Array, steps: Array) -> Array:
    """The tips' covariance by Laplace's approximation. It is widened to the sandwich estimate where
    patches of readings disagree, as they do if the law is only nearly true. It is infinite where
    the evidence is flat."""
    moves = np.diag(steps)

    def bend(move: Array) -> float:
        return trials.loss(values + move) + trials.loss(values - move) - 2 * trials.loss(values)

    hessian = np.diag(list(map(bend, moves)))
    for i, j in combinations(range(len(steps)), 2):
        most = 0.9 * np.sqrt(abs(hessian[i, i] * hessian[j, j]))
        cross = (bend(moves[i] + moves[j]) - hessian[i, i] - hessian[j, j]) / 2
        hessian[i, j] = hessian[j, i] = np.clip(cross, -most, most)
    fits = [
        [own for sign in (1, -1) if (own := trials.fit(values + sign * move))] for move in moves
    ]
    if min(map(len, fits)) < 2 or np.diagonal(hessian).min() < 2 * _JUMP:
        return np.diag(np.inf * steps)
    # With three tips or more, the limit on each pair does not make it positive definite.
    if np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] <= 0:
        return np.diag(np.inf * steps)
    inverse, scores = np.linalg.inv(hessian), np.array([_patch_scores(*own) for own in fits])
    scores -= scores.mean(axis=1, keepdims=True)
    sandwich = np.diagonal(inverse @ scores @ scores.T @ inverse)
    sizes = steps * np.sqrt(np.maximum(sandwich / np.diagonal(inverse), _FLATTER))
    return np.asarray(inverse * np.outer(sizes, sizes))


def _joined(
    fitted: Fitted, trials: _Trials, values: Array, covariance: Array, ranges: Array
) -> Fitted:
    """A fit that was given its tips, with them restated as learned coefficients of this
    `covariance`."""
    pde, own = trials.pde, fitted.coefficients or Coefficients(np.zeros((0, 0)), (), ())
    names = [*trials.names, *fitted.system.pde.learned]
    order = [names.index(name) for name in pde.learned]

    def lifted(system: System, tips: Array) -> System:
        return replace(system, pde=pde, values=np.append(tips, system.values)[order])

    def alternatives(step: Array) -> Iterator[Alternative]:
        for tips in np.clip([values + step, values - step], *ranges.T):
            fit = trials.fit(tips) or trials.fit(values)
            assert fit is not None and isinstance(fit.field, FeatureField)
            mean = Alternative.of(fit.data.space, fit.model.basis, fit.field.weights)
            yield replace(mean, system=lifted(mean.system, tips))

    whole, count = np.pad(own.covariance, (len(values), 0)), len(values)
    is_flat = not np.isfinite(covariance).all()
    axes = np.diag(np.diff(ranges)[:, 0] / 3) if is_flat else np.linalg.cholesky(covariance).T
    whole[:count, :count] = covariance
    for step in axes if fitted.system.pde.learned and not is_flat else ():
        moved = infer(trials.problem(values + step), fitted.request or Request()).system.values
        change = np.append(step, moved - fitted.system.values)
        whole += np.outer(change, change) * (np.maximum.outer(*[range(len(names))] * 2) >= count)
    pairs = [
        tuple(replace(a, system=lifted(a.system, values)) for a in pair)
        for pair in own.alternatives
    ]
    pairs += [tuple(alternatives(step)) for step in axes]
    return replace(
        fitted,
        system=lifted(fitted.system, values),
        coefficients=replace(
            own,
            covariance=whole[np.ix_(order, order)],
            alternatives=tuple((a, b) for a, b in pairs),
        ),
        relaxed=fitted.relaxed and _joined(fitted.relaxed, trials, values, covariance, ranges),
    )


def infer_with_tips(
    pde: PDE,
    conditions: Sequence[str],
    readings: Sequence[Readings],
    stated: Callable[[PDE], Problem],
    request: Request,
) -> Fitted:
    """The whole fit, with any tips learned. `stated` gives the problem for a system whose tips have
    values."""
    if not pde.tips(conditions):
        return infer(stated(pde), request)
    if not readings:
        raise DataError(f"There are no data to learn {', '.join(pde.tips(conditions))} from.")
    found = _ranges(pde, conditions, np.vstack([own.positions for own in readings]))
    trials_with = partial(_Trials, pde, list(found), stated, count_readings(readings))
    trials, ranges = trials_with(), np.array(list(found.values()))
    guesses = [getattr(pde.parameters[name], "guess", None) for name in found]
    shares = (1 + np.arange(len(found))) / (1 + len(found))
    values = np.array(
        [
            low + s * (high - low) if g is None else g
            for g, s, (low, high) in zip(guesses, shares, ranges, strict=True)
        ]
    )
    (values, scans), steps = _scanned(trials, values, ranges), np.zeros(len(found))
    if len(pde.learned) > len(found):
        trials = trials_with(infer(trials.problem(values), request).system)
    if len(pde.learned) > 1:
        values, scans = _scanned(trials, values, ranges)
    for place in list(range(len(found))) * min(len(found), 2):
        values, steps[place] = _line_search(
            trials, values, np.eye(len(found))[place], ranges[place]
        )
    covariance = _covariance(trials, values, steps) + np.diag(
        _rival_variances(trials, values, scans)
    )
    fitted = infer(trials.problem(values), request)
    return _joined(fitted, trials_with(fitted.system), values, covariance, ranges)
