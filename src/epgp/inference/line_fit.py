"""A given set of lines fitted to data: their weights, variances and frequencies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from epgp.arrays import Array
from epgp.compute.blas import gram, product, solve_triangle
from epgp.compute.features import features
from epgp.compute.ridge import Ridge
from epgp.inference.observations import Observations
from epgp.priors.lines import Lines
from epgp.priors.space import Space

# A line's variance is capped so that Cholesky still works; the bias is below 1e-11.
_MAX_SIGNAL_TO_NOISE = 4e13
# A line must earn its place by this many nats, beyond the price of its parameters.
CLEAR_GAIN = 3.0
_LONGEST_STEP = 1.5
# Below this level, what a line explains is the unfinished convergence of the others.
ROUNDING_LEVEL = 1e-18


@dataclass(frozen=True, eq=False)
class Backdrop:
    """All that the lines need not explain: noise, and any other parts of the prior.

    Its covariance is known up to a factor, the `level`, which is at least `floor`.
    """

    space: Space
    data: Observations
    row_scales: Array
    others: Ridge | None
    floor: float
    reach: float  # of the frequencies that were searched

    def whiten(self, columns: Array) -> Array:
        """Overwrites `columns`."""
        columns *= self.row_scales[:, None]
        return columns if self.others is None else self.others.whiten(columns)

    @cached_property
    def values(self) -> Array:
        return np.ascontiguousarray(self.whiten(self.data.values[:, None].copy())[:, 0])

    @cached_property
    def constant(self) -> float:
        """The part of the negative log evidence that the lines do not change."""
        others = 0.0 if self.others is None else self.others.log_determinant
        volume = others + self.data.size * np.log(2 * np.pi)
        return float(0.5 * volume - np.log(self.row_scales).sum())


class LineFit:
    """Lines at fixed frequencies, with the weights that fit best under a backdrop's `level`."""

    def __init__(self, backdrop: Backdrop, lines: Lines, level: float) -> None:
        self.backdrop, self.lines = backdrop, lines
        self.basis = lines.basis(backdrop.space)
        self.owners = lines.owners(self.basis)
        self.matrix = backdrop.whiten(features(self.basis, backdrop.data.probes))
        self.normal = gram(self.matrix)
        self._solve(level)

    def _solve(self, level: float) -> None:
        self.level = level
        size = len(self.owners)
        least = size * np.diagonal(self.normal) / _MAX_SIGNAL_TO_NOISE
        self.ridges = np.maximum(level / self.lines.variance[self.owners], least)
        self.weights, self.residual = np.zeros(size), self.backdrop.values
        self.factor = np.zeros((0, 0))
        if size:
            self.factor = lapack.dpotrf(self.normal + np.diag(self.ridges))[0]
            for _ in range(2):
                pull = self.residual @ self.matrix - self.ridges * self.weights
                self.weights = self.weights + lapack.dpotrs(self.factor, pull)[0]
                self.residual = self.backdrop.values - self.matrix @ self.weights

    @property
    def misfit(self) -> float:
        return float(self.residual @ self.residual + self.weights**2 @ self.ridges) / self.level

    def inverse(self) -> Array:
        """The weights' posterior covariance, over the level."""
        upper = lapack.dpotri(self.factor)[0] if len(self.factor) else self.factor
        return np.asarray(upper + np.triu(upper, 1).T)

    @cached_property
    def frequencies(self) -> Array:
        """How many real numbers place each line."""
        space = self.backdrop.space
        freedom = np.array([space.freedom(chart) for chart in space.charts], dtype=int)
        return np.asarray(freedom[self.lines.chart] * (1 + self.lines.damped))

    @property
    def parameters(self) -> int:
        return len(self.owners) + int(self.frequencies.sum())

    def per_line(self, values: Array) -> Array:
        return np.bincount(self.owners, values, len(self.lines))

    def update_variances(self) -> None:
        """MacKay's update of each line's variance and of the level."""
        leverages = np.clip(1 - self.ridges * np.diagonal(self.inverse()), 1e-6, 1)
        size = self.backdrop.data.size
        freedom = max(size - leverages.sum() - self.frequencies.sum(), 0.1 * size)
        level = max(self.residual @ self.residual / freedom, self.backdrop.floor)
        variance = self.per_line(self.weights**2) / np.maximum(self.per_line(leverages), 1e-6)
        self.lines = replace(self.lines, variance=np.clip(variance, 1e-40, 1e8))
        self._solve(level)

    @property
    def prices(self) -> Array:
        """The Occam factor of each line's frequencies: their range over their precision."""
        signal = self.per_line(self.weights**2 * np.diagonal(self.normal)) / self.level
        pinned = 0.5 * np.log1p(self.backdrop.reach**2 * signal / 30)
        return np.asarray(self.frequencies * pinned + CLEAR_GAIN)

    @property
    def loss(self) -> float:
        """The negative log evidence, with the frequencies counted as parameters."""
        volume = np.log(
            np.diagonal(self.factor) ** 2 * self.lines.variance[self.owners] / self.level
        )
        spread = self.backdrop.data.size * np.log(self.level) + np.maximum(volume, 0).sum()
        shrinkage = self.weights**2 @ (1 / self.lines.variance[self.owners])
        misfit = self.residual @ self.residual / self.level + shrinkage
        return float(0.5 * (misfit + spread) + self.prices.sum() + self.backdrop.constant)

    def linearised(self, every: bool = False) -> Linearisation:
        return Linearisation(self, every)


class Linearisation:
    """The Gauss-Newton model of a fit in its frequencies, with the weights eliminated."""

    def __init__(self, fit: LineFit, every: bool) -> None:
        backdrop = fit.backdrop
        self.slopes = fit.lines.slopes(backdrop.space, fit.basis, fit.weights, every)
        self.owners = fit.lines.owners(self.slopes)
        jacobian = backdrop.whiten(features(self.slopes, backdrop.data.probes))
        shared = solve_triangle(fit.factor, product(fit.matrix.T, jacobian), transposed=True)
        whole = gram(jacobian)
        self.sizes = np.diagonal(whole).copy()
        # The level stands for a prior of unit variance on each step.
        self.hessian = whole - gram(shared) + np.diag(1e-13 * self.sizes)
        self.lengths = fit.lines.step_lengths(backdrop.space, self.slopes)
        self.hessian += np.diag(fit.level * self.lengths**2)
        # Damping in proportion to each line's strength alone would let weak lines jump about.
        self.stiffness = self.sizes + fit.level * len(jacobian) * self.lengths**2
        self.pull = fit.residual @ jacobian

    def step(self, damping: float) -> Array:
        factor, failed = lapack.dpotrf(self.hessian + np.diag(damping * self.stiffness))
        step = 0 * self.pull if failed else lapack.dpotrs(factor, self.pull)[0]
        lengths = np.sqrt(np.bincount(self.owners, (self.lengths * step) ** 2))[self.owners]
        return np.asarray(step / np.maximum(lengths / _LONGEST_STEP, 1))


def polish(fit: LineFit, steps: int, tolerance: float = 0.5) -> LineFit:
    """Levenberg-Marquardt on all frequencies, until a step gains less than `tolerance` nats."""
    damping = 1e-4
    fit.update_variances()
    for _ in range(steps if fit.frequencies.sum() else 0):
        model = fit.linearised()
        for _attempt in range(7):
            step = model.step(damping)
            if 0.5 * step @ model.pull < 0.1 * tolerance * fit.level:
                return fit
            lines = fit.lines.moved(fit.backdrop.space, model.slopes, step)
            trial = LineFit(fit.backdrop, lines, fit.level)
            if trial.misfit < fit.misfit:
                break
            damping *= 12
        else:
            return fit
        gain, fit, damping = 0.5 * (fit.misfit - trial.misfit), trial, damping / 6
        fit.update_variances()
        if gain < tolerance:
            break
    return fit


def pruned(fit: LineFit) -> LineFit:
    """The fit without the lines that earn less than their price."""
    while len(fit.lines):
        inverse, worth = fit.inverse(), np.zeros(len(fit.lines))
        for line, own in enumerate(
            np.split(np.arange(len(fit.owners)), np.flatnonzero(np.diff(fit.owners)) + 1)
        ):
            weights = fit.weights[own]
            worth[line] = 0.5 * weights @ np.linalg.solve(inverse[np.ix_(own, own)], weights)
        margin = worth / max(fit.level, ROUNDING_LEVEL) - CLEAR_GAIN - fit.frequencies
        if margin.min() > 0:
            break
        # Lines that stand in for each other all look useless, so only a few go at a time.
        dropped = np.argsort(margin)[: max(1, int((margin <= 0).sum()) // 3)]
        kept = np.delete(np.arange(len(margin)), dropped)
        fit = LineFit(fit.backdrop, fit.lines.take(kept), fit.level)
        fit.update_variances()
    return fit


def with_damping(fit: LineFit) -> LineFit:
    """Free the lines that clearly gain by leaving the imaginary axis (a score test)."""
    candidates = ~fit.lines.damped & (fit.frequencies > 0)
    if not candidates.any():
        return fit
    model = fit.linearised(every=True)
    factor, failed = lapack.dpotrf(model.hessian + np.diag(1e-10 * model.sizes))
    if failed:
        return fit
    step, variances = lapack.dpotrs(factor, model.pull)[0], np.diagonal(lapack.dpotri(factor)[0])
    gains = np.bincount(model.owners[1::2], (0.5 * step**2 / variances)[1::2], len(fit.lines))
    freed = candidates & (gains / fit.level > fit.prices)
    if not freed.any():
        return fit
    lines = replace(fit.lines, damped=fit.lines.damped | freed).sorted()
    return LineFit(fit.backdrop, lines, fit.level)
