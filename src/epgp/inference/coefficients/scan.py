"""The global search: many values of the coefficients, each scored cheaply."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.compute.features import features
from epgp.errors import EPGPError
from epgp.inference.coefficients.ranges import Ranges
from epgp.inference.dense import initial_model, learn
from epgp.inference.evidence import Evidence
from epgp.inference.observations import Observations
from epgp.inference.task import Task
from epgp.priors.space import Space
from epgp.progress import tick

SCAN_READINGS = 260
_SCAN_FEATURES = 360
# What a negative value must gain, in nats, to be preferred to a positive one.
_NEGATIVE_PRICE = 2.0
_STARTS = 12


def sign_price(values: Array) -> Array:
    return np.asarray(_NEGATIVE_PRICE * (values < 0).sum(axis=-1))


def small_fit(task: Task, values: Array, steps: int, seed: int) -> tuple[Space, Evidence]:
    """A coarse dense fit. One seed gives the same nodes, so that values compete fairly."""
    space = task.space(values)
    data = task.observations(space)
    model = initial_model(space, data, np.random.default_rng(seed), features=_SCAN_FEATURES)
    return space, learn(model, data, steps)


def _dense_loss(task: Task, values: Array, steps: int, seed: int) -> float:
    tick("Searching for the coefficients")
    try:
        with np.errstate(all="ignore"):
            loss = small_fit(task, values, steps, seed)[1].loss + sign_price(values)
    except (np.linalg.LinAlgError, EPGPError):
        # Far from the truth, the equations can be too stiff to evaluate.
        return np.inf
    return float(loss) if np.isfinite(loss) else np.inf


def _scan_dense(task: Task, ranges: Ranges, varied: Array, seed: int) -> Array:
    count = int(
        min(
            np.prod(ranges.decades[varied] * (12 if varied.sum() == 1 else 3)),
            100 + 60 * (varied.sum() - 2) * (varied.sum() > 2),
        )
    )
    candidates = ranges.candidates(max(count, 24), varied)
    for steps, kept in ((2, 8), (8, 3 if varied.sum() > 1 else 2)):
        losses = [_dense_loss(task, values, steps, seed) for values in candidates]
        candidates = candidates[np.argsort(losses)[:kept]]
    return candidates


class _ManyFits:
    """Least-squares fits of a finite basis, for a whole batch of coefficients at once."""

    def __init__(self, system: System, data: Observations) -> None:
        self.dimension, self.data = system.dimension, data
        self.charts = replace(system, open_coefficients=True).charts

    def residuals(self, values: Array) -> Array:
        """(batch, readings). Roots that are aliases of slower ones explain nothing."""
        data, size = self.data, self.dimension
        blocks = []
        for chart in self.charts:
            z = chart.points(values + 0j).reshape(len(values) * chart.branches, -1)
            found = chart.solutions(np.nan_to_num(z))
            block = replace(
                found,
                frequencies=found.frequencies[..., :size],
                exponents=found.exponents[:, :size],
            )
            seen = (np.abs(z[:, :size].imag) <= data.nyquist).all(axis=1)
            block = replace(
                block, coefficients=block.coefficients * seen[:, None, None, None, None]
            )
            blocks.append(features([block], data.probes).reshape(data.size, len(values), -1))
        design = (
            (np.concatenate(blocks, axis=2) / data.spread[:, None, None]).transpose(1, 2, 0).copy()
        )
        design /= np.abs(design).max(axis=2, keepdims=True) + 1e-20
        target = data.values / data.spread
        normal = design @ design.transpose(0, 2, 1) + 1e-11 * np.eye(design.shape[1])
        weights = np.linalg.solve(normal, design @ target[:, None])
        return np.asarray(target - (weights.transpose(0, 2, 1) @ design)[:, 0])

    def losses(self, values: Array, residuals: Array) -> Array:
        squares = np.nan_to_num((residuals**2).sum(axis=1), nan=np.inf) + 1e-22
        return np.asarray(0.5 * self.data.size * np.log(squares) + sign_price(values))


def _scan_finite(task: Task, ranges: Ranges, varied: Array) -> Array:
    """A fine scan, then Levenberg-Marquardt from the best few, all in batches."""
    size = int(varied.sum())
    # A frequency must be hit to within a cycle over the record, so longer records need more.
    count = int(np.clip(12 * task.size * size**2, 600, 8000))
    values = ranges.candidates(count, varied)
    space = task.space(np.median(np.abs(values), axis=0))
    fits = _ManyFits(space.system, task.observations(space))
    losses = fits.losses(values, fits.residuals(values))
    steps = ranges.to_steps(values[np.argsort(losses)[:_STARTS]])
    nudges = np.vstack([np.zeros(len(varied)), 1e-6 * np.eye(len(varied))[varied]])
    best, damping = np.full(len(steps), np.inf), np.full(len(steps), 1e-3)
    trial = steps.copy()
    normal, pull = np.zeros((len(steps), size, size)), np.zeros((len(steps), size, 1))
    for _ in range(40):
        tried = ranges.to_values(trial[:, None] + nudges)
        residuals = fits.residuals(tried.reshape(-1, len(varied))).reshape(*tried.shape[:2], -1)
        losses = fits.losses(tried[:, 0], residuals[:, 0])
        gains, better = best - losses, losses < best
        jacobian = (residuals[better, 1:] - residuals[better, :1]) / 1e-6
        normal[better] = jacobian @ jacobian.transpose(0, 2, 1)
        pull[better] = jacobian @ residuals[better, 0, :, None]
        steps[better], best[better] = trial[better], losses[better]
        damping *= np.where(better, 0.2, 8)
        # Starts that could not catch up at their present pace are not waited for.
        if not (better & (gains > 0.01) & (best - 20 * gains < best.min())).any() and _ > 5:
            break
        stiff = (damping[:, None, None] * normal + 1e-14) * np.eye(size)
        trial = steps.copy()
        trial[:, varied] -= np.clip(np.linalg.solve(normal + stiff, pull)[..., 0], -1, 1)
        trial = ranges.to_steps(ranges.clipped(ranges.to_values(trial)))
    return ranges.to_values(steps[[best.argmin()]])


def scan(task: Task, ranges: Ranges, varied: Array, seed: int) -> Array:
    """A few promising rows of values, the best first."""
    pde = task.pde
    finite = all(component.dimension == 0 for component in pde.components)
    plain = not any(block.operator.has(*pde.parameter_symbols) for block in task.readings)
    if finite and plain and task.is_free:
        return _scan_finite(task, ranges, varied)
    return _scan_dense(task, ranges, varied, seed)
