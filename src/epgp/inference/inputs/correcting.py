"""The inputs' errors and the coefficients, learned together from the readings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from epgp.arrays import Array
from epgp.inference.coefficients.descent import Trial
from epgp.inference.inputs.cells import ErrorCells, roughness
from epgp.inference.inputs.linearised import LinearisedFit, floored
from epgp.inference.inputs.realisation import realised
from epgp.inference.inputs.smoother import Chain, Smoother
from epgp.precision import NEGLIGIBLE, TINY
from epgp.progress import tick
from epgp.settings import CLEAR_NATS, FEW_STEPS, HOPE, LEAST_SHARE, SOME_STEPS
from epgp.solutions.responses.drives import drives

# Random probes for the traces in MacKay's update.
_PROBES = 3
# A round that gains fewer nats is the last.
_SETTLED = 0.5
# A log's noise may be this many times the variance that its roughness shows.
_AS_ROUGH = 2.0
# The nats that a kind of error must gain; and the share of a log's variance that one starts from.
_PRICE, _FAINT = CLEAR_NATS, 1e-4


def _corrected(trial: Trial, values: Array, cells: ErrorCells, errors: Array) -> Trial:
    problem = replace(trial.data.problem, corrections=cells.signals(errors))
    space = problem.changed(trial.data.space, values)
    return Trial.of(trial.fit.model.on(space), replace(trial.data.on(space), problem=problem))


@dataclass(frozen=True, eq=False)
class Correction:
    """The fit with these `errors` (cells, logs) added to its inputs, and its linearisation
    `slopes`.

    The `sizes` (2, logs) multiply `ErrorCells.parts`, and the `factors` are those of the noise.
    """

    cells: ErrorCells
    trial: Trial
    slopes: LinearisedFit
    errors: Array
    sizes: Array
    factors: Array
    is_learned: Array  # for each of the sizes

    @staticmethod
    def none(cells: ErrorCells, fit: LinearisedFit) -> Correction:
        """A correction with only the noise that was stated."""
        sizes = np.outer([0, 1], [log.noise**2 for log in cells.logs])
        errors, factors = (
            np.zeros((cells.count, len(cells.logs))),
            floored(fit.trial.fit.model.noise).factors,
        )
        return Correction(
            cells, fit.trial, fit, errors, sizes, factors, np.zeros(sizes.shape, dtype=bool)
        )

    @property
    def _deviations(self) -> Array:
        data = self.trial.data.held
        return np.asarray(data.spread * self.factors[data.group])

    @cached_property
    def chain(self) -> Chain | None:
        space, data = self.trial.data.space, self.trial.data.held
        names, axis = [log.name for log in self.cells.logs], space.system.pde.input_axis
        used = [own for own in drives(space.particular, space.system.frame) if own.name in names]
        model = realised(used, self.cells, axis, data, self._deviations)
        return Chain(self.cells, model, used) if model else None

    @cached_property
    def targets(self) -> Array:
        """The rows less the response to the logged inputs, as the chain has it."""
        assert self.chain is not None
        values = self.trial.data.held.values
        return values + self.chain.read(self.errors) if self.errors.any() else values

    @cached_property
    def smoother(self) -> Smoother:
        """The Kalman smoother of the errors, with the sensors' offsets as further columns. Any
        drift is left out, as it is the rival explanation of the same residuals."""
        assert self.chain is not None
        errors, columns = self.slopes.errors, self.slopes.columns
        keys = np.unique(errors.channels.key[errors.offsets > 0])
        offsets = errors.offsets[:, None] * (errors.channels.key[:, None] == keys[keys != 0])
        precisions = np.append(self.slopes.precisions, np.ones(offsets.shape[1]))
        shocks = self.cells.shocks(self.sizes)
        blend = self._white_shares * (self.is_noise & self.cells.are_blended) / 2
        every = np.hstack([columns, offsets]), precisions
        return Smoother(self.chain, shocks, blend, self._deviations, *every)

    @cached_property
    def loss(self) -> float:
        return self.smoother.loss(self.targets) if self.chain else np.inf

    def _with(self, **variances: Any) -> Correction:
        other = replace(self, **variances)
        vars(other).update({k: v for k, v in vars(self).items() if k in ("chain", "targets")})
        return other

    def _relearned(self) -> Correction:
        """The correction after MacKay's update: each variance is multiplied by its squares over its
        degrees of freedom. Those are traces, which Hutchinson's estimator gives."""
        data, shocks = self.trial.data.held, self.cells.shocks(self.sizes)
        rng, shapes = np.random.default_rng(0), ((data.size,), shocks.shape)
        signs, kicks = (rng.choice([-1.0, 1.0], (*own, _PROBES)) for own in shapes)
        white = np.column_stack([self.targets / self._deviations, signs, 0 * signs])
        own = self.smoother.solve(white, np.pad(kicks, ((0, 0), (0, 0), (1 + _PROBES, 0))))
        shares = self.cells.parts * self.sizes[:, None]
        shares = shares / (shocks + TINY)
        seen = (shares * np.mean(kicks * (kicks - own.shocks[..., -_PROBES:]), axis=2)).sum(axis=1)
        ratios = (shares * own.shocks[..., 0] ** 2).sum(axis=1) / np.maximum(seen, NEGLIGIBLE)
        left = data.group_means(np.mean(signs * own.residuals[:, 1:-_PROBES], axis=1))
        growth = data.group_means(own.residuals[:, 0] ** 2) / np.maximum(left, LEAST_SHARE)
        noise = self.trial.fit.model.noise
        factors = self.factors * np.where(noise.of_kind("learned"), np.sqrt(growth), 1)
        sizes = self.sizes * np.where(self.is_learned, np.clip(ratios, 0.02, 50), 1)
        least = floored(replace(noise, theta=noise.theta - np.inf)).factors
        return self._with(sizes=sizes, factors=np.maximum(factors, least))

    @property
    def is_noise(self) -> Array:
        """For each log: whether its white error is the noise of its samples. A larger one is a
        random source, which acts where the input does."""
        limits = [log.noise**2 or _AS_ROUGH * roughness(log) for log in self.cells.logs]
        return np.asarray(self.sizes[1] <= limits)

    @property
    def _white_shares(self) -> Array:
        return np.asarray(
            self.cells.parts[1] * self.sizes[1] / (self.cells.shocks(self.sizes) + TINY)
        )

    @property
    def own_errors(self) -> Array:
        """The inputs' errors, without those of a random source."""
        return np.asarray(self.errors * (1 - self._white_shares * ~self.is_noise))

    def _stepped(self) -> Correction:
        """The correction after a Gauss–Newton step.

        The next slopes are taken at the input corrected for its gaps and its noise, as in total
        least squares, but not for switches or a random source.
        """
        own = self.smoother.solve((self.targets / self._deviations)[:, None])
        errors, values = own.errors[..., 0], self.slopes.moved(own.weights[:, 0])
        shares = np.where(self.cells.in_gaps, 1, self._white_shares * self.is_noise)
        trial = _corrected(self.trial, values, self.cells, errors)
        is_whole = np.allclose(shares * errors, errors) or not len(values)
        about = trial if is_whole else _corrected(self.trial, values, self.cells, shares * errors)
        return replace(self, trial=trial, slopes=replace(self.slopes, trial=about), errors=errors)

    def _tuned(self) -> Correction:
        best = self
        for _ in range(FEW_STEPS):
            before, best = best, best._relearned()
            if abs(before.loss - best.loss) < _SETTLED:
                break
        return best

    def settled(self) -> Correction:
        """The correction after optimising by turns the variances, and the errors and the
        coefficients."""
        best, loss = self, np.inf
        for _ in range(SOME_STEPS):
            tick("Correcting the inputs")
            best = best._tuned()
            if (other := best._stepped()).chain is None:
                break
            best, gain, loss = other, loss - other.loss, other.loss
            if abs(gain) < _SETTLED:
                break
        return best

    def _resized(self, place: tuple[int, int], size: float) -> Correction:
        sizes, is_learned = self.sizes.copy(), self.is_learned.copy()
        sizes[place], is_learned[place] = size, False
        return self._with(sizes=sizes, is_learned=is_learned)

    def explored(self) -> Correction:
        """The settled correction with switches and white noise learned, less any of them whose gain
        in evidence is below its price."""
        white = np.array(
            [max(roughness(log), _FAINT * np.var(log.values)) for log in self.cells.logs]
        )
        is_learned = np.array([self.cells.parts[0].any(axis=0), (self.sizes[1] == 0) & (white > 0)])
        sizes = np.where(is_learned, np.vstack([np.ones(len(white)), white]), self.sizes)
        best = self._with(sizes=sizes, is_learned=is_learned).settled()
        for kind, log in np.argwhere(is_learned):
            other = best._resized((kind, log), 0)
            # Another kind may stand in for it.
            if _PRICE < other.loss - best.loss < best.trial.data.held.size * HOPE:
                other = other._tuned()
            best = min(best, other, key=lambda own: own.priced_loss)
        return best if (best.is_learned == is_learned).all() else best._stepped()

    @property
    def priced_loss(self) -> float:
        return float(self.loss + _PRICE * self.is_learned.sum())

    def chances_of_switches(self, logs: Array) -> Array:
        """The posterior probability of switches, for some logs whose switches are not learned. Only
        one smoother is kept in memory at a time."""
        losses = np.array([self._resized((0, log), 1).loss for log in logs])
        return np.asarray(expit(self.loss - losses - _PRICE))

    def notes(self) -> Iterator[str]:
        for place, log in enumerate(self.cells.logs):
            if self.is_learned[0, place]:
                yield f"{log.name} changes at unknown times between its samples"
            if self.is_learned[1, place]:
                cause = "has a noise" if self.is_noise[place] else "acts beside a random source"
                yield f"{log.name} {cause} of {np.sqrt(self.sizes[1, place]):.2g} in each sample"
