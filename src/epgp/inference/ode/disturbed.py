"""The path, the coefficients and the disturbances that explain the measurements best.

This is the iterated extended Kalman smoother: Gauss–Newton steps on all of them together, in turns
with the evidence's choice of the noise and of the random sources. Each piece starts anew, as in
multiple shooting, so an error of the law or of an input at one time does not spoil the rest.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.inference.ode.continuation import Continued
from epgp.inference.ode.disturbances import Disturbance, disturbed, random_sources
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.estimation import BROAD
from epgp.inference.ode.marching import Ensemble
from epgp.inference.ode.path import Path
from epgp.inference.ode.perturbation import Perturbation
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.tangent import FINER, SPARE_PIECES
from epgp.inference.state_space import StateSpace
from epgp.model.noise import Noise, variations
from epgp.model.observations import Observations
from epgp.model.terms import Hyperprior
from epgp.precision import CANCELLED, NEGLIGIBLE, SLIGHT
from epgp.progress import tick
from epgp.settings import GROWTH, MANY_STEPS, MISFIT_PRICE, SOME_STEPS, USUAL_STEPS

log = logging.getLogger(__name__)

# In ranges of the path and units of the coefficients: the longest step, one that ends the descent,
# and one that shows a solution.
_LONGEST, _SHORT, _CLOSED = 0.5, 1e-3, SLIGHT
# The least noise, as a share of a column's deviation; and the equations' relative error.
_LEAST_NOISE, _TOLERANCE = SLIGHT, SLIGHT
# The bounds on the log of a random source's spectral density, over its unit² and its cells' width.
_FAINTEST, _STRONGEST = -36.0, 4.0
# In units of the coefficients: the step of a difference, and the most that the volume shifts them.
_DIFFERENCE, _MOST_SHIFT = 1e-4, 0.2
# In nats: the least gain of a step in the noise and the sources, and a loss larger than any gain.
_NATS, _LEVEL = 0.01, 1e7


@dataclass(frozen=True, eq=False)
class Disturbed:
    """The `path` solves the equations of the `problem` with the `disturbances` added.

    `theta` has the log of each random source's density, and then that of their correlation time,
    both in steps of their cells. The coefficients stay as they are if they `are_held`. Jumps that
    move are spread over a `width`, as a share of their triggers' ranges.
    """

    problem: PathProblem
    seen: Observations | None  # none without measurements
    path: Path
    noise: Noise
    disturbances: tuple[Disturbance, ...] = ()
    theta: Array = field(default_factory=lambda: np.zeros(0))
    are_held: bool = False
    width: float = 0.0

    def along(self, path: Path, disturbances: tuple[Disturbance, ...]) -> Disturbed:
        scheme = replace(path.scheme, dynamics=disturbed(self.problem.dynamics, disturbances))
        return replace(self, path=replace(path, scheme=scheme), disturbances=disturbances)

    @property
    def precisions(self) -> Array:
        """Each column's relative noise: its standard deviation over the column's variation."""
        return np.asarray(self.noise.factors / variations(self.noise.groups))

    @property
    def tolerance(self) -> float:
        """The equations' relative error. Without a random source, they hold well beyond the
        readings' precision."""
        precision = self.precisions.min(initial=1.0)
        return (
            _TOLERANCE if self.sources else float(np.clip(1e-3 * precision, NEGLIGIBLE, _TOLERANCE))
        )

    @property
    def whole_problem(self) -> PathProblem:
        """The problem with the disturbances in its equations."""
        return replace(self.problem, dynamics=self.path.scheme.dynamics)

    def meshed(self) -> Disturbed:
        """The estimate with the nodes of the disturbances among the edges, in place of any that are
        near."""
        own = self.along(self.path, self.disturbances)
        edges = own.path.edges
        stops = np.concatenate(
            [edges[:1], own.whole_problem.stops_between(*edges[[0, -1]]), edges[-1:]]
        )
        nearest = stops[np.searchsorted((stops[1:] + stops[:-1]) / 2, edges[1:-1])]
        widths = np.minimum(np.diff(edges)[1:], np.diff(edges)[:-1])
        kept = edges[1:-1][np.abs(edges[1:-1] - nearest) > 0.2 * widths]
        return replace(own, path=own.path.on(np.union1d(stops, kept)))

    @property
    def sources(self) -> list[Disturbance]:
        return [own for own in self.disturbances if own.is_source]

    def with_sources(self) -> Disturbed:
        """The estimate with a random source in each equation, as strong as the evidence asks
        for."""
        sources = random_sources(self.problem, self.path)
        own = replace(self, disturbances=(*self.disturbances, *sources)).meshed()
        trials = (np.append([level] * len(sources), 1.0) for level in np.arange(-22, 0, 3.0))
        return own.with_parameters(min(trials, key=lambda t: own._loss(own.noise, t)), own.noise)

    def without_sources(self) -> Disturbed:
        kept = tuple(own for own in self.disturbances if not own.is_source)
        return replace(self.along(self.path, kept), theta=np.zeros(0))

    def with_parameters(self, theta: Array, noise: Noise) -> Disturbed:
        """The estimate with other hyperparameters, and the same linearisation."""
        other = replace(self, theta=theta, noise=noise)
        vars(other)["perturbation"] = self.perturbation
        return other

    @cached_property
    def perturbation(self) -> Perturbation:
        units = self.problem.units(self.path) * (not self.are_held)
        return Perturbation(self.problem, self.path, self.disturbances, units)

    @cached_property
    def _step(self) -> float:
        """The width of the cells of the random sources among the measurements."""
        nodes, (first, last) = self.sources[0].log.times, self.problem.hull
        return float((last - first) / max(np.count_nonzero((nodes > first) & (nodes <= last)), 1))

    def chains(self, theta: Array) -> list[Disturbance]:
        """The disturbances, with these parameters for the random sources."""
        sizes = np.exp(theta) * (self._step if len(theta) else 1)
        return [
            own.stationary(sizes[own.target], sizes[-1]) if isinstance(own.target, int) else own
            for own in self.disturbances
        ]

    def smoother(self, noise: Noise, theta: Array, breadth: float = BROAD) -> StateSpace:
        errors = self.seen.errors(noise) if self.seen else None
        return self.perturbation.smoother(self.chains(theta), errors, breadth)

    def border(self, smoother: StateSpace, breadth: float = BROAD) -> tuple[Array, Array]:
        """The normal equations of the border: its posterior precision, and their right-hand
        side."""
        gram, count = smoother.residuals.T @ smoother.residuals, len(self.path.values)
        prior = np.where(np.arange(len(gram) - 1) < count, breadth**-2, 1.0)
        if not np.isfinite(gram).all():
            raise Unsolved
        return gram[:-1, :-1] + np.diag(prior + CANCELLED * gram.diagonal()[:-1]), -gram[:-1, -1]

    def _deviance(self, smoother: StateSpace, breadth: float) -> float:
        """yᵀC⁻¹y + log det C, for the rows y over their errors."""
        precision, descent = self.border(smoother, breadth)
        border, count = np.linalg.solve(precision, descent), len(self.path.values)
        squares = np.sum((smoother.residuals @ np.append(border, 1)) ** 2)
        squares += np.sum((border[:count] / breadth) ** 2) + np.sum(border[count:] ** 2)
        volume = np.linalg.slogdet(precision)[1] + 2 * count * np.log(breadth)
        return float(squares + smoother.log_determinant + volume)

    def _joint_loss(self, noise: Noise, theta: Array, breadth: float = BROAD) -> float:
        """The negative log evidence of the measurements and the conditions, linearised."""
        assert self.seen is not None
        volume = np.log(2 * np.pi * self.seen.deviations(noise) ** 2).sum()
        return float(self._deviance(self.smoother(noise, theta, breadth), breadth) + volume) / 2

    @cached_property
    def _prior(self) -> Hyperprior:
        """The prior of `theta`. The correlation time is at most the span of the readings, since a
        slower source would act as a coefficient."""
        count = len(self.sources)
        longest = np.log(np.ptp(self.problem.hull) / self._step) if count else 0.0
        rows = np.array([[-10.0, 12.0, _FAINTEST, _STRONGEST]] * count + [[1, 3, -1.5, longest]])
        mean, deviations, lower, upper = rows[: count + bool(count)].T
        return Hyperprior(mean, np.diag(deviations**-2), lower, upper)

    def _loss(self, noise: Noise, theta: Array) -> float:
        tick()
        return self._joint_loss(noise, theta) + noise.penalty + self._prior.penalty(theta)

    def log_evidence(self, breadth: float) -> float:
        """The log evidence of the measurements given the conditions, less the price of any random
        source."""
        alone = self.perturbation.smoother(self.chains(self.theta), None, breadth)
        given = self._deviance(alone, breadth) / 2 if len(alone.places) else 0.0
        price = MISFIT_PRICE * bool(self.sources)
        return given - self._joint_loss(self.noise, self.theta, breadth) - price

    @cached_property
    def loss(self) -> float:
        """The negative log evidence, with the priors of the noise and of the sources."""
        return self.noise.penalty + self._prior.penalty(self.theta) - self.log_evidence(BROAD)

    def learned(self) -> Disturbed:
        """The estimate with the noise and the sources of the highest evidence in the linearised
        problem."""
        noise, count = self.noise, len(self.noise.parameters)
        prior = Hyperprior.joined([noise.hyperprior, self._prior])
        lower, floors = prior.lower.copy(), 2 * np.log(_LEAST_NOISE * variations(noise.groups))
        lower[: len(floors)] = np.clip(floors, lower[: len(floors)], prior.upper[: len(floors)])
        start = np.append(noise.parameters, self.theta).clip(lower, prior.upper)
        is_free = lower < prior.upper

        def unpacked(free: Array) -> tuple[Noise, Array]:
            every = start.copy()
            every[is_free] = free
            return noise.with_parameters(every[:count]), every[count:]

        if not is_free.any():
            return self
        # L-BFGS-B stops on a relative gain. Shifting the loss to a fixed level makes that absolute.
        level = self._loss(*unpacked(start[is_free])) - _LEVEL

        def loss(free: Array, *_: object) -> float:
            return self._loss(*unpacked(free)) - level

        bounds = scipy.optimize.Bounds(lower[is_free], prior.upper[is_free])
        options: Any = {"eps": 1e-4, "ftol": _NATS / _LEVEL, "gtol": 0.05, "maxiter": MANY_STEPS}
        found = scipy.optimize.minimize(
            loss, start[is_free], method="L-BFGS-B", bounds=bounds, options=options
        ).x
        return self.with_parameters(*unpacked(found)[::-1])

    def _volume_slopes(self) -> Array:
        """The slopes of ½·log det C in the coefficients, which least squares leave out.

        The part due to an input's noise is subtracted. That noise is in the log and not in the
        experiment, so total least squares is the unbiased estimate there.
        """
        own, count = self.perturbation, len(self.path.values)
        chains = self.chains(self.theta)
        if self.are_held or not self.seen or all((c.shocks == c.noises).all() for c in chains):
            return np.zeros(count)
        noises, errors = [replace(c, shocks=c.noises) for c in chains], self.seen.errors(self.noise)

        def volume(change: Array) -> float:
            near = replace(own, path=replace(self.path, values=self.path.values + change))
            near = near if change.any() else own
            found = near.smoother(chains, errors).log_determinant
            if any(c.shocks.any() for c in noises):
                found -= near.smoother(noises, errors).log_determinant
            return found / 2

        steps = _DIFFERENCE * np.diag(own.units)
        return np.asarray((np.array([*map(volume, steps)]) - volume(np.zeros(count))) / _DIFFERENCE)

    def _change(self, slopes: Array | None) -> tuple[Array, Array]:
        """The Gauss–Newton step of the states and of the border with its 1. Without the volume's
        `slopes`, it only closes the equations."""
        errors, values = self.seen.errors(self.noise) if self.seen else None, self.path.values
        smoother = self.perturbation.smoother(
            self.chains(self.theta), errors, BROAD, slopes is None
        )
        (precision, descent), (low, high) = self.border(smoother), self.problem.bounds
        count, is_free = len(values), np.ones(len(descent), bool)
        pulls = np.column_stack([descent, np.zeros(len(descent))])
        pulls[:count, 1] = 0 if slopes is None else -slopes
        # A coefficient stays on a bound that the step presses it against.
        for _ in range(count + 1):
            steps = np.zeros_like(pulls)
            steps[is_free] = np.linalg.solve(precision[np.ix_(is_free, is_free)], pulls[is_free])
            border = steps @ [1, _MOST_SHIFT / np.abs(steps[:count, 1]).max(initial=_MOST_SHIFT)]
            is_pressed = np.where(border[:count] > 0, values >= high, values <= low)
            if not (is_pressed & is_free[:count]).any():
                break
            is_free[:count] &= ~is_pressed
        return smoother.means @ np.append(border, 1), np.append(border, 1)

    def _iterated(self, slopes: Array | None, steps: int, enough: float) -> tuple[Disturbed, bool]:
        """The estimate after Gauss–Newton steps, and whether one was shorter than `enough`. Steps
        are damped while they do not shrink."""
        now, length, before = self, 1.0, np.inf
        for _ in range(steps):
            tick()
            (states, border), own, path = now._change(slopes), now.perturbation, now.path
            numbers = own.numbers(states[..., None], border[:, None])[..., 0]
            sizes = path.sizes[:, path.scheme.jet_of]
            size = max(
                np.abs(numbers / sizes).max(), np.abs(border[: len(own.units)]).max(initial=0)
            )
            if not np.isfinite(size):
                raise Unsolved
            length = min(GROWTH * length, 1.0) if size < before else max(length / 2, 0.1)
            share, before = min(length, _LONGEST / size) if size > enough else 1.0, size
            values = own.units * border[: len(own.units)]
            path = now.problem.clipped(path, (numbers, values), share)
            now = now.along(path, own.moved(share * states))
            if size <= enough:
                return now, True
        return now, False

    def closed(self) -> Disturbed:
        """The nearest solution, on a mesh that meets the tolerance."""
        now, most = self, FINER * len(self.path.numbers) + SPARE_PIECES
        for _ in range(USUAL_STEPS):
            now, is_solved = now._iterated(None, USUAL_STEPS, _CLOSED)
            finer = now.path.refined(self.tolerance)
            if finer is now.path and is_solved:
                return now
            if len(finer.numbers) > most:
                break
            now = replace(now, path=finer)
        raise Unsolved

    def descended(self) -> Disturbed:
        """The estimate at the posterior's mode, for this noise and these sources."""
        return self._iterated(self._volume_slopes(), MANY_STEPS, _SHORT)[0].closed()

    def settled(self) -> Disturbed:
        """The estimate after alternating between its hyperparameters and its posterior mode."""
        now = self.learned()
        for _ in range(SOME_STEPS):
            now = now.descended()
            before, now = now.loss, now.learned()
            log.debug("%.1f nats at %s, with sources %s", now.loss, now.path.values, now.theta)
            if before - now.loss < 1:
                break
        return now

    def continued(self) -> tuple[Disturbed, Continued]:
        """The estimate and its path over the whole domain. A random source fades past the readings,
        and does not just end."""
        found = Continued.of(self.whole_problem, Ensemble.of(self.path), self.tolerance, False)
        if found.losses or not self.sources or len(found.path.edges) == len(self.path.edges):
            return replace(self, path=found.solved), found
        whole = replace(self, path=found.path).descended()
        return whole, replace(found, problem=whole.whole_problem, ensemble=Ensemble.of(whole.path))

    @property
    def residuals(self) -> Array:
        return self.problem.measurements.residuals(self.path)

    def scatter(self, cover: float) -> tuple[Array, Array]:
        """Independent errors of one deviation: of the numbers, and of the coefficients. The random
        sources are taken to be `cover` times as large."""
        theta = self.theta + 2 * np.log(cover) * (np.arange(len(self.theta)) < len(self.sources))
        smoother, own = self.smoother(self.noise, theta), self.perturbation
        axes = np.linalg.inv(np.linalg.cholesky(self.border(smoother)[0])).T
        axes = np.vstack([axes, np.zeros(len(axes))])
        numbers = [own.numbers(smoother.means @ axes, axes), own.changes[0] @ smoother.scatter()]
        return np.dstack(numbers), own.units[:, None] * axes[: len(own.units)]
