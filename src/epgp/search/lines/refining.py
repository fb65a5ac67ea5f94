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
from epgp.model.covariance import ErrorCovariance
from epgp.model.lines import Lines
from epgp.model.observations import Observations
from epgp.precision import CANCELLED, NEGLIGIBLE, ROUNDING, SLIGHT
from epgp.search.least_squares import GaussNewton, Iterate, levenberg_marquardt
from epgp.settings import CLEAR_NATS, MANY_STEPS
from epgp.solutions.space import Space

# A line's variance is capped so that Cholesky still works; the bias is below 1e-11.
_MAX_SIGNAL_TO_NOISE = 4e13
# A line is kept only if it gains this many nats beyond the Occam factor of its parameters.
CLEAR_GAIN = CLEAR_NATS
# The scaled frequency below which a mode is among the first few.
_LOW_MODE = 3.0
# In radians over half the box. A longer step of a frequency would leave its peak.
_LONGEST_STEP = 1.5
# In the log-variance, the gap that parts weak lines from strong ones.
_WIDE_GAP = 4.0
# Below these factors on the noise variance, a line may only explain what the others leave because
# they have not converged.
_ROUNDING_FACTOR, NEAR_ROUNDING = 1e-18, CANCELLED


@dataclass(frozen=True, eq=False)
class Nuisance:
    """The noise and the `others` terms of the prior, by whose covariance the lines are whitened.

    That covariance is known up to one factor, which is learned and is at least `floor`.
    """

    space: Space
    data: Observations
    errors: ErrorCovariance
    others: Ridge | None
    floor: float
    reach: float  # of the frequencies that were searched

    def whiten(self, columns: Array) -> Array:
        """Overwrites `columns`."""
        columns = self.errors.whiten(columns)
        return columns if self.others is None else self.others.whiten(columns)

    @cached_property
    def values(self) -> Array:
        return np.ascontiguousarray(self.whiten(self.data.values[:, None].copy())[:, 0])

    @cached_property
    def constant(self) -> float:
        """The part of the negative log evidence that the lines do not change."""
        others = 0.0 if self.others is None else self.others.log_determinant
        volume = self.errors.excess + np.log(2 * np.pi * self.errors.variances).sum()
        return float(0.5 * (others + volume))


class LineFit(Iterate):
    """Ridge regression on lines at fixed frequencies. `factor` scales the nuisance's covariance."""

    def __init__(self, nuisance: Nuisance, lines: Lines, factor: float) -> None:
        self.nuisance, self.lines = nuisance, lines
        self.basis = lines.basis(nuisance.space)
        self.owners = lines.owners(self.basis)
        self.matrix = nuisance.whiten(features(self.basis, nuisance.data.probes))
        self.normal = gram(self.matrix)
        self._solve(factor)

    def _solve(self, factor: float) -> None:
        self.factor = factor
        size = len(self.owners)
        # One ridge for each line, since its multipliers turn freely from one step to the next.
        squares = self.per_line(np.diagonal(self.normal)) / self.per_line(np.ones(size))
        least = size * squares[self.owners] / _MAX_SIGNAL_TO_NOISE
        self.ridges = np.maximum(factor / self.lines.variance[self.owners], least)
        self.weights, self.residual = np.zeros(size), self.nuisance.values
        self.root = np.zeros((0, 0))
        if size:
            self.root = lapack.dpotrf(self.normal + np.diag(self.ridges))[0]
            for _ in range(2):
                descent = self.residual @ self.matrix - self.ridges * self.weights
                self.weights = self.weights + lapack.dpotrs(self.root, descent)[0]
                self.residual = self.nuisance.values - self.matrix @ self.weights

    @property
    def objective(self) -> float:
        squares = self.residual @ self.residual + self.weights**2 @ self.ridges
        return float(0.5 * squares / self.factor)

    def inverse(self) -> Array:
        """The weights' posterior covariance, over the factor."""
        upper = lapack.dpotri(self.root)[0] if len(self.root) else self.root
        return np.asarray(upper + np.triu(upper, 1).T)

    @cached_property
    def frequencies(self) -> Array:
        """For each line, the number of real parameters of its frequency."""
        space = self.nuisance.space
        freedom = np.array([space.freedom(chart) for chart in space.charts], dtype=int)
        return np.asarray(freedom[self.lines.chart] * (1 + self.lines.damped))

    @cached_property
    def hurdles(self) -> Array:
        """The price of each line in nats, beyond the Occam factor of its parameters. A learned
        coefficient can tune one of many high modes to any peak of the noise, so a mode's price
        grows with its frequency."""
        space, lines = self.nuisance.space, self.lines
        hurdles = np.full(len(lines), CLEAR_GAIN)
        for place, chart in enumerate(space.charts if space.system.pde.learned else ()):
            own = (lines.chart == place) & (self.frequencies == 0)
            hurdles[own] += np.log1p(np.abs(lines.z[own][:, chart.free]) ** 2 / _LOW_MODE**2).sum(1)
        return hurdles

    @property
    def parameters(self) -> int:
        return len(self.owners) + int(self.frequencies.sum())

    def per_line(self, values: Array) -> Array:
        return np.bincount(self.owners, values, len(self.lines))

    def update_variances(self) -> None:
        """MacKay's update of each line's variance and of the factor."""
        leverages = np.clip(1 - self.ridges * np.diagonal(self.inverse()), SLIGHT, 1)
        size = self.nuisance.data.size
        freedom = max(size - leverages.sum() - self.frequencies.sum(), 0.1 * size)
        factor = max(self.residual @ self.residual / freedom, self.nuisance.floor)
        variance = self.per_line(self.weights**2) / np.maximum(self.per_line(leverages), SLIGHT)
        self.lines = replace(self.lines, variance=np.clip(variance, 1e-40, 1e8))
        self._solve(factor)

    @property
    def prices(self) -> Array:
        """The Occam factor of each line's frequencies: their range over their precision."""
        signal = self.per_line(self.weights**2 * np.diagonal(self.normal)) / self.factor
        pinned = 0.5 * np.log1p(self.nuisance.reach**2 * signal / 30)
        return np.asarray(self.frequencies * pinned + self.hurdles)

    @property
    def loss(self) -> float:
        """The negative log evidence, with the frequencies counted as parameters."""
        volume = np.log(
            np.diagonal(self.root) ** 2 * self.lines.variance[self.owners] / self.factor
        )
        spread = self.nuisance.data.size * np.log(self.factor) + np.maximum(volume, 0).sum()
        shrinkage = self.weights**2 @ (1 / self.lines.variance[self.owners])
        misfit = self.residual @ self.residual / self.factor + shrinkage
        return float(0.5 * (misfit + spread) + self.prices.sum() + self.nuisance.constant)

    def linearised(self, every: bool = False) -> GaussNewton[LineFit]:
        """The Gauss–Newton model in the frequencies, by variable projection. With `every`, all
        lines may become damped."""
        nuisance, lines, space = self.nuisance, self.lines, self.nuisance.space
        jacobians = lines.jacobians(space, self.basis, self.weights, every)
        owners, lengths = lines.owners(jacobians), lines.step_lengths(space, jacobians)

        def moved(step: Array) -> LineFit:
            excess = np.sqrt(np.bincount(owners, (lengths * step) ** 2))[owners] / _LONGEST_STEP
            there = lines.moved(space, jacobians, step / np.maximum(excess, 1))
            return LineFit(nuisance, there, self.factor)

        jacobian = nuisance.whiten(features(jacobians, nuisance.data.probes))
        shared = solve_triangle(self.root, product(self.matrix.T, jacobian), transposed=True)
        # Each step has a prior of unit variance.
        whole, prior = gram(jacobian), self.factor * lengths**2
        hessian = whole - gram(shared) + np.diag(ROUNDING * whole.diagonal() + prior)
        # Damping in proportion to each line's strength alone would let weak lines jump about.
        scaling = whole.diagonal() + len(jacobian) * prior
        return GaussNewton(hessian, self.residual @ jacobian, scaling, self.factor, moved)

    def accept(self) -> None:
        self.update_variances()


def polish(fit: LineFit, steps: int, tolerance: float = 0.5) -> LineFit:
    """The fit with its frequencies and variances refined."""
    fit.update_variances()
    return levenberg_marquardt(fit, steps if fit.frequencies.sum() else 0, tolerance, 1e-4)


def _deletion_costs(fit: LineFit) -> Array:
    """Half the rise in the sum of squares if each line alone were dropped."""
    inverse, weights = fit.inverse(), fit.weights
    members = np.split(np.arange(len(fit.owners)), np.flatnonzero(np.diff(fit.owners)) + 1)
    return np.array(
        [
            0.5 * weights[own] @ np.linalg.solve(inverse[np.ix_(own, own)], weights[own])
            for own in members
        ]
    )


def untangled(fit: LineFit) -> LineFit:
    """Backward elimination with refitting: weak lines go if the rest, refined, then fit better.

    A weak line may only correct the frequency of a strong one. The lines that are tried are those
    below a wide gap in variance or, near rounding, the one that explains least.
    """
    order = np.argsort(-fit.lines.variance)
    wide = np.flatnonzero(-np.diff(np.log(fit.lines.variance[order])) >= _WIDE_GAP)
    suspects = [order[gap + 1 :] for gap in wide[:1]]
    if fit.factor < NEAR_ROUNDING and len(order) > 1:
        suspects.append(np.argsort(_deletion_costs(fit))[:1])
    for dropped in suspects:
        rest = fit.lines.take(np.delete(np.arange(len(order)), dropped))
        if (trial := polish(LineFit(fit.nuisance, rest, fit.factor), MANY_STEPS)).loss < fit.loss:
            return untangled(trial)
    return fit


def pruned(fit: LineFit) -> LineFit:
    """The fit without the lines whose gain in evidence is below their Occam factor."""
    while len(fit.lines):
        margin = (
            _deletion_costs(fit) / max(fit.factor, _ROUNDING_FACTOR) - fit.hurdles - fit.frequencies
        )
        if margin.min() > 0:
            break
        # Lines that stand in for each other all look useless, so only a few go at a time.
        dropped = np.argsort(margin)[: max(1, int((margin <= 0).sum()) // 3)]
        kept = np.delete(np.arange(len(margin)), dropped)
        fit = LineFit(fit.nuisance, fit.lines.take(kept), fit.factor)
        fit.update_variances()
    return fit


def with_damping(fit: LineFit) -> LineFit:
    """Free the lines that clearly gain by leaving the imaginary axis (a score test)."""
    candidates = ~fit.lines.damped & (fit.frequencies > 0)
    if not candidates.any():
        return fit
    model = fit.linearised(every=True)
    factor, failed = lapack.dpotrf(model.hessian + np.diag(NEGLIGIBLE * model.scaling))
    if failed:
        return fit
    step, variances = lapack.dpotrs(factor, model.descent)[0], np.diagonal(lapack.dpotri(factor)[0])
    owners = np.repeat(np.arange(len(fit.lines)), fit.frequencies // (1 + fit.lines.damped))
    gains = np.bincount(owners, (0.5 * step**2 / variances)[1::2], len(fit.lines))
    freed = candidates & (gains / fit.factor > fit.prices)
    if not freed.any():
        return fit
    lines = replace(fit.lines, damped=fit.lines.damped | freed).sorted()
    return LineFit(fit.nuisance, lines, fit.factor)
