"""The global search for a system with finitely many solutions, which can afford to be fine."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.compute.features import features
from epgp.inference.coefficients.ranges import Ranges, sign_price
from epgp.inference.observations import Observations
from epgp.inference.task import Task
from epgp.priors.space import Space

_STARTS = 12


def _with_free_amplitudes(block: Exponentials) -> Exponentials:
    """Every term of a block as a function of its own, in each unknown."""
    nodes, images, monomials, unknowns, _ = block.coefficients.shape
    each = np.eye(monomials * unknowns, dtype=complex).reshape(monomials, unknowns, -1)
    coefficients = np.broadcast_to(each, (nodes * images, 1, *each.shape))
    frequencies = block.frequencies.reshape(nodes * images, 1, -1)
    return Exponentials(frequencies, coefficients, block.exponents)


class _ManyFits:
    """Least-squares fits of a finite basis, for a whole batch of coefficients at once.

    The response to a source may have any amplitude and phase, which spares solving for it.
    """

    def __init__(self, space: Space, data: Observations) -> None:
        self.dimension, self.data = space.system.dimension, data
        self.charts = replace(space.system, open_coefficients=True).charts
        self.forced = features(list(map(_with_free_amplitudes, space.offset)), data.probes)

    def residuals(self, values: Array) -> Array:
        """(batch, readings). Roots that are aliases of slower ones explain nothing."""
        data, size = self.data, self.dimension
        blocks = [np.repeat(self.forced[:, None], len(values), axis=1)]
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
        design /= np.abs(design).max(axis=2, keepdims=True) + 1e-45
        target = data.values / data.spread
        normal = design @ design.transpose(0, 2, 1) + 1e-11 * np.eye(design.shape[1])
        weights = np.linalg.solve(normal, design @ target[:, None])
        return np.asarray(target - (weights.transpose(0, 2, 1) @ design)[:, 0])

    def losses(self, values: Array, residuals: Array) -> Array:
        squares = np.nan_to_num((residuals**2).sum(axis=1), nan=np.inf) + 1e-22
        return np.asarray(0.5 * self.data.size * np.log(squares) + sign_price(values))


def scan_finite(task: Task, ranges: Ranges, varied: Array) -> Array:
    """A fine scan, then Levenberg-Marquardt from the best few, all in batches."""
    size = int(varied.sum())
    # A frequency must be hit to within a cycle over the record, so longer records need more.
    count = int(np.clip(12 * task.size * size**2, 600, 8000))
    values = ranges.candidates(count, varied)
    space = task.space(np.median(np.abs(values), axis=0))
    fits = _ManyFits(space, task.observations(space))
    losses = fits.losses(values, fits.residuals(values))
    steps = ranges.to_steps(values[np.argsort(losses)[:_STARTS]])
    nudges = np.vstack([np.zeros(len(varied)), 1e-6 * np.eye(len(varied))[varied]])
    best, damping = np.full(len(steps), np.inf), np.full(len(steps), 1e-3)
    trial = steps.copy()
    normal, pull = np.zeros((len(steps), size, size)), np.zeros((len(steps), size, 1))
    for turn in range(40):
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
        if not (better & (gains > 0.01) & (best - 20 * gains < best.min())).any() and turn > 5:
            break
        stiff = (damping[:, None, None] * normal + 1e-14) * np.eye(size)
        trial = steps.copy()
        trial[:, varied] -= np.clip(np.linalg.solve(normal + stiff, pull)[..., 0], -1, 1)
        trial = ranges.to_steps(ranges.clipped(ranges.to_values(trial)))
    return ranges.to_values(steps[[best.argmin()]])


def sources_agree(task: Task, values: Array) -> bool:
    """Whether the true response to the sources fits about as well as one of any amplitude."""
    space = task.space(values)
    data = task.observations(space)
    strict, free = (
        np.sum(_ManyFits(option, data).residuals(values[None]) ** 2)
        for option in (replace(space, offset=()), space)
    )
    return bool(strict < 1.5 * free + 1e-12)
