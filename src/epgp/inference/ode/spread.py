"""The uncertainty of a solution and of its coefficients.

Laplace's approximation gives Gaussian errors of the free values and the coefficients. Their effect
on the path is not linear, least of all in a forecast. So draws of them are solved for exactly, and
the paths are regressed on the draws (statistical linearisation). What that leaves is added,
and so is what it misses of solutions far out on the profile likelihood of a loose coefficient.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from epgp.arrays import Array
from epgp.compute.statistics import student_factor
from epgp.inference.gauss_newton.uncertainty import coefficient_covariance
from epgp.inference.ode.continuation import Continued
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.estimation import BROAD, PathEstimate, whitener
from epgp.inference.ode.marching import Ensemble
from epgp.inference.ode.path import Path
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.tangent import Freedom, combined, projected
from epgp.model.noise import Noise
from epgp.uncertainty.prior.rivals import tempered

# The fewest pairs of opposite draws that are marched beside the mean.
_PAIRS = 8
# In ranges of the path and units of the coefficients: the longest deviation that draws follow.
_FOLLOWED = 0.2
# A deviation above this share of its value is checked by the profile likelihood, at these steps.
_LOOSE, _WALK = 0.05, (0, 3, 6, 12, 30, 100)
# The least probability of a rival minimum that counts, and that of one which is reported.
_LEAST_ODDS, _LIKELY = 1e-4, 0.05


def widened_noise(estimate: PathEstimate, spent: float) -> Noise:
    """The noise with the learned variances raised so that 95% intervals are Student's."""
    noise, seen = estimate.noise, estimate.seen
    counts = np.bincount(seen.group, minlength=len(seen.groups)) * (1 - spent / seen.size)
    factors = student_factor(np.maximum(counts, 2))
    return noise.with_kind_at("learned", noise.theta + 2 * np.log(factors))


def on_bounds(problem: PathProblem, path: Path) -> tuple[str, ...]:
    """A note for each coefficient that lies on one."""
    pairs = zip(
        problem.problem.pde.learned, (path.values == problem.bounds).any(axis=0), strict=True
    )
    return tuple(f"{name} lies on its bound" for name, is_bound in pairs if is_bound)


@dataclass(frozen=True, eq=False)
class _Flank:
    """The end of a walk along the profile likelihood of the coefficient at a `place`.

    The `score` of its `path` is the signed root of twice the rise in the loss. The `factor` widens
    the coefficient's deviation to match the profile.
    """

    place: int
    path: Path
    score: float
    factor: float


def _flank(best: PathEstimate, place: int, deviation: float) -> _Flank:
    """A walk along the profile likelihood, in multiples of a signed `deviation`. It ends at a score
    of nearly 3, at a bound, or where no solution is found."""
    now, scores, (low, high) = best, [0.0], best.problem.bounds[:, place]
    with suppress(Unsolved):
        for multiple in _WALK[1:]:
            if not low < (value := best.path.values[place] + multiple * deviation) < high:
                break
            problem = replace(best.problem, held=(place, value))
            path = replace(now.path, values=now.path.values.clip(*problem.bounds))
            now = replace(now, problem=problem, path=path).descended()
            scores.append(np.sqrt(2 * max(now.loss - best.loss, 0)))
            if scores[-1] > 0.9 * _WALK[1]:
                break
    reach = np.interp(_WALK[1], scores[-2:], _WALK[: len(scores)][-2:])
    is_open = len(scores) == len(_WALK) and scores[-1] < 0.9 * _WALK[1]
    factor = np.inf if is_open else max(reach / _WALK[1], 1)
    return _Flank(place, now.path, np.sign(deviation) * scores[-1], factor)


@dataclass(frozen=True, eq=False)
class Spread:
    """The uncertainty of the `best` estimate, beside `others` that have some log odds against it.
    Unless it `is_far`, it ends near the box."""

    best: PathEstimate
    others: Sequence[tuple[Path, float]]
    is_far: bool = True

    @cached_property
    def noise(self) -> Noise:
        return widened_noise(self.best, float(np.sum(self.best.freedom.axes[1] > 1)))

    @cached_property
    def freedom(self) -> Freedom:
        problem = replace(self.best.problem, is_bounded=False)
        return Freedom.at(problem, self.best.path, whitener(self.best.seen, self.noise))

    @cached_property
    def axes(self) -> Array:
        """Independent errors of one deviation, in the tangent's basis. The first `varied` ones
        change the coefficients, and the others do not."""
        tangent, (_, singular, free) = self.freedom.tangent, self.freedom.axes
        axes = free / np.hypot(singular, 1 / BROAD)
        if self.varied:
            axes = axes @ np.linalg.svd(tangent.basis[1] @ axes / tangent.units[:, None])[2].T
        if (rest := axes[:, self.varied :]).size:
            turn = np.linalg.svd(tangent.metric(combined(tangent.basis, rest)), False)[2]
            axes[:, self.varied :] = rest @ turn.T
        return np.asarray(axes)

    @property
    def varied(self) -> int:
        return min(len(self.best.path.values), len(self.freedom.axes[1]))

    @cached_property
    def changes(self) -> tuple[Array, Array]:
        return combined(self.freedom.tangent.basis, self.axes)

    @cached_property
    def sizes(self) -> Array:
        """The lengths of the axes, in the terms of the prior."""
        return np.asarray(np.linalg.norm(self.freedom.tangent.metric(self.changes), axis=0))

    @cached_property
    def _draws(self) -> Array:
        """(axes, members): antithetic draws that are exactly uncorrelated, and shortened along long
        axes."""
        count = len(self.sizes)
        pairs = max(_PAIRS, count) * bool(count)
        normal = np.random.default_rng(0).standard_normal((pairs, count))
        half = np.sqrt(pairs) * np.linalg.qr(normal)[0].T if count else normal
        return np.asarray(np.hstack([half, -half]) * np.minimum(_FOLLOWED / self.sizes, 1)[:, None])

    @cached_property
    def rivals(self) -> list[tuple[Path, float]]:
        """The other minima that matter, each with its probability."""
        odds = np.array([0.0, *(own for _, own in self.others)])
        pairs = zip(self.others, softmax(tempered(odds, self.best.seen.size))[1:], strict=True)
        return [(path, float(chance)) for (path, _), chance in pairs if chance > _LEAST_ODDS]

    @cached_property
    def _flanks(self) -> list[_Flank]:
        """The profile likelihoods, to both sides, of each coefficient whose deviation is not small
        beside its value. These are often far from Gaussian, as that of K is if the readings fix
        1/K."""
        deviations, best = (
            np.linalg.norm(self.changes[1], axis=1),
            replace(self.best, noise=self.noise),
        )
        is_loose = deviations > _LOOSE * np.abs(best.path.values)
        places = np.flatnonzero(is_loose & (deviations < self.freedom.tangent.units)).tolist()
        found = (_flank(best, n, sign * deviations[n]) for n in places for sign in (1, -1))
        return [own for own in found if own.score]

    @cached_property
    def continued(self) -> Continued:
        path, problem, tolerance = self.best.path, self.freedom.tangent.problem, self.best.tolerance
        members = [problem.clipped(path, combined(self.changes, own)) for own in self._draws.T]
        for place, member in enumerate(members):
            with suppress(Unsolved):
                members[place] = projected(self.freedom, member, 10 * tolerance, 2)
        members += [rival.on(path.edges) for rival, _ in self.rivals]
        members += [own.path.on(path.edges) for own in self._flanks]
        return Continued.of(problem, Ensemble.of(path, *members), tolerance, self.is_far)

    @cached_property
    def numbers(self) -> tuple[Array, Array]:
        """Over the whole path: the effect of each axis, and further independent errors."""
        every, draws, edges = self.continued.ensemble.numbers, self._draws, self.best.path.edges
        counts = np.cumsum([draws.shape[1], len(self.rivals)])
        apart, rivals, flanks = np.split(every[..., 1:] - every[..., :1], counts, axis=2)
        slopes = apart @ draws.T / np.sum(draws**2, axis=1)
        first = np.searchsorted(self.continued.path.edges, edges[0])
        slopes[first : first + len(edges) - 1] = self.changes[0]
        left = (apart - slopes @ draws) / np.sqrt(max(draws.shape[1], 1))
        more = [left, rivals * np.sqrt([chance for _, chance in self.rivals])]
        for own, numbers in zip(self._flanks, np.moveaxis(flanks, 2, 0), strict=True):
            axis = self.changes[1][own.place] / np.linalg.norm(self.changes[1][own.place])
            more.append((numbers - own.score * slopes @ axis) / max(abs(own.score), 2))
        return slopes, np.dstack(more)

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the coefficients, about the best values."""
        values, tangent = self.best.path.values, self.freedom.tangent
        _, singular, free = self.freedom.axes
        # A coefficient is also open where the prior alone keeps it from changing by its own size.
        drifts = np.linalg.norm(tangent.basis[1] @ free[:, singular < 1 / BROAD], axis=1)
        factors = np.where(drifts > _FOLLOWED * np.abs(values), np.inf, 1.0)
        for own in self._flanks:
            factors[own.place] = max(factors[own.place], own.factor)
        columns = [np.where(np.isinf(factors)[:, None], np.inf, factors[:, None] * self.changes[1])]
        for rival, chance in self.rivals:
            # An unlikely one counts as if it were near, so that it leaves no coefficient open.
            reach = np.inf if chance > _LIKELY else np.maximum(np.abs(values), tangent.units)
            columns.append(np.sqrt(chance) * np.clip(rival.values - values, -reach, reach))
        return coefficient_covariance(np.column_stack(columns), tangent.units)

    @property
    def notes(self) -> tuple[str, ...]:
        names = self.best.problem.problem.pde.learned
        found = list(on_bounds(self.best.problem, self.best.path))
        for rival, chance in self.rivals:
            if names and chance > _LIKELY and self.best.is_determined:
                where = ", ".join(
                    f"{n} = {v:.4g}" for n, v in zip(names, rival.values, strict=True)
                )
                found.append(f"the readings also allow {where}, with odds of {chance:.0%}")
        return tuple(found)
