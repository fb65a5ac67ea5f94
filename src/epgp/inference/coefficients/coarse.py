"""The evidence of a few readings under a small prior, as a sum of squares in the coefficients.

The prior has one variance for each octave of each chart's frequencies, and the noise one for each
column. A few of MacKay's updates learn them afresh at every value of the coefficients. With the
readings' covariance C = LLᵀ, the innovations L⁻¹y times (det L)^(1/n) are residuals r for which
½·n·log Σr² is the negative log evidence (Ansley, Biometrika 1979). So Levenberg–Marquardt applies.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, lapack

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, basis_size
from epgp.basis.exponentials import Exponentials
from epgp.compute.blas import gram, product, solve_triangle
from epgp.compute.features import features
from epgp.errors import EPGPError
from epgp.inference.coefficients.minima import (
    FAR_BEHIND,
    LeastSquares,
    LocalMinimum,
    distinct,
    first_axes,
)
from epgp.model.model import Model
from epgp.model.spectrum import SpectrumTerm
from epgp.precision import DIFFERENCE_STEP, ROUNDED_VARIANCE, ROUNDING, SLIGHT, TINY
from epgp.problem.problem import Problem
from epgp.problem.ranges import Ranges, sign_price
from epgp.problem.readings import Readings, count_readings, observe, sample_readings
from epgp.progress import tick
from epgp.search.spectrum_moves import dense_model
from epgp.settings import FEW_STEPS, LEAST_SHARE, USUAL_STEPS
from epgp.solvers.data import Data

# Measurements, where the varieties have one free frequency and where they have more; and the rows
# of conditions for each measurement.
_ROWS, _CONDITION_SHARE = (140, 260), 0.4
# Shares of the readings' variance: the first noise, and the first offsets and drift.
_FIRST_NOISE, _FIRST_SHARED = 1e-3, 1e-2
# No row is met better than this share of its prior variance. That keeps the minima broad.
_NUGGET = 1e-7
# The most by which one update changes a variance.
_LONGEST_UPDATE = 1e4
# Of Levenberg–Marquardt: its finite differences, its steps, and the nats at which it stops.
_NUDGE, _STEPS, _TOLERANCE = DIFFERENCE_STEP, USUAL_STEPS, 0.2


def is_refuted(loss: Array | float, best: float, readings: int) -> Array:
    """Whether a loss exceeds the best by `FAR_BEHIND` and half a nat for each reading, as it would
    with errors 1.6 times as large."""
    return np.asarray(loss > best + FAR_BEHIND + 0.5 * readings)


def _with_learned_noise(block: Readings) -> Readings:
    """The readings with a noise to learn. A small known one would make every minimum too narrow."""
    return replace(block, deviations=np.full((1, 1), np.nan if block.is_measured else 0.0))


def _sample(readings: tuple[Readings, ...], count: float) -> tuple[Readings, ...]:
    share = min(count / max(count_readings(readings), 1), 1)
    return tuple(map(_with_learned_noise, sample_readings(readings, share)))


@dataclass(frozen=True, eq=False)
class Innovations:
    """The innovations of the measurements given the conditions, as residuals; the `values` of the
    coefficients with any amplitudes solved for; and the largest noise, as a share of its column's
    variation."""

    residuals: Array
    values: Array
    noise: float


@dataclass(frozen=True, eq=False)
class CoarseEvidence:
    """A cheap estimate of the evidence of some `data` from a `whole` problem, on the nodes of a
    `model`. The `solved` coefficients only scale a source."""

    whole: Problem
    data: Data
    model: Model
    ranges: Ranges
    solved: Array
    _known: dict[bytes, Innovations] = field(default_factory=dict, init=False)

    @staticmethod
    def of(problem: Problem, ranges: Ranges, solved: Array, values: Array) -> CoarseEvidence:
        """The coarse evidence in the frame of the coefficients' `values`, on a sample of the
        readings."""
        is_line = max(component.dimension for component in problem.pde.components) == 1
        rows = _ROWS[not is_line] / problem.copies
        readings = (
            *_sample(problem.conditions, _CONDITION_SHARE * rows),
            *_sample(problem.measured, rows),
        )
        data = Data.at(replace(problem, readings=readings), values)
        size = min(int(1.2 * rows * problem.copies), 60 + 2 * data.size)
        model = dense_model(data, np.random.default_rng(0), features=size)
        return CoarseEvidence(problem, data, model, ranges, solved)

    def on(self, problem: Problem) -> CoarseEvidence:
        return self.of(problem, self.ranges, self.solved, self.data.space.system.values)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether walls leave only separate modes."""
        return not any(map(self.data.space.freedom, self.data.space.charts))

    @property
    def _count(self) -> int:
        return self.data.size - self._given

    @cached_property
    def _kinds(self) -> Array:
        """The kind of each column."""
        kinds = np.repeat(self.model.kinds, [block.size for block in self.model.basis])
        return np.append(kinds, ["errors"] * sum(own.shape[1] for own in self._shared_errors))

    @cached_property
    def _given(self) -> int:
        """The rows of the conditions, which come first."""
        return self.data.problem.condition_rows

    @cached_property
    def _shared_errors(self) -> list[Array]:
        """Columns for the sensors' offsets, and for the slowest part of their drift."""
        held, kinds = self.data.held, self.data.problem.errors.shared
        if not (held.has_series and held.channels and kinds):
            return []
        chain, labels = held.channels.chain, held.channels.labels
        rank = np.arange(len(chain)) - np.searchsorted(labels, labels)
        columns = np.zeros((3, held.size, labels[-1] + 1))
        angles = np.pi * (rank + 0.5) / np.bincount(labels)[labels]
        columns[:, chain, labels] = np.cos(np.outer(range(3), angles)) / [[1], [1], [2]]
        return [columns[0], np.hstack([*columns[1:]])][: 1 + ("drift" in kinds)]

    @cached_property
    def _components(self) -> tuple[Array, Array]:
        """Each column's component, and its first variance for readings of variance 1."""
        labels, shares = list[Array](), list[Array]()
        for term in self.model.terms:
            own, variances = np.zeros(term.size, dtype=int), np.exp(term.log_variances)
            if isinstance(term, SpectrumTerm):
                own = np.repeat(np.log2(1 + term.radii).astype(int), term.width)
                variances = 1 / np.bincount(own)[own]
            else:
                variances = variances / self.data.held.fluctuation
            labels.append(own + (labels[-1].max() + 1 if labels else 0))
            shares.append(variances)
        for columns in self._shared_errors:
            labels.append(np.full(columns.shape[1], labels[-1].max() + 1))
            shares.append(np.full(columns.shape[1], _FIRST_SHARED))
        return np.concatenate(labels), np.concatenate(shares)

    @cached_property
    def fastest(self) -> Array:
        """On each axis, the frequency past which all the measurements show only aliases."""
        system, measured = self.data.space.system, self.whole.with_known_places().measured
        if not measured:
            return np.full(system.dimension, np.inf)
        data = observe(system, measured)
        return np.asarray(np.minimum(data.nyquist, np.pi * data.size))

    def _unaliased(self, block: Block) -> Array:
        """A weight for each feature. Waves that turn many times between readings fit noise by luck,
        which would make the loss rough."""
        if not (isinstance(block, Exponentials) and block.size and self.is_discrete):
            return np.ones(block.size)
        turns = np.abs(block.frequencies[:, 0].imag) / self.fastest
        return np.repeat(np.exp(-(np.minimum(turns / 1.5, 3) ** 4).sum(axis=1)), block.width)

    def design(self, values: Array) -> tuple[Basis, Array, Array]:
        """The basis, its design matrix, and the targets: the readings, and then the change in them
        for a step in each `solved` coefficient."""
        problem, space = self.data.problem, self.data.space
        steps = np.diag(self.ranges.largest)[self.solved]
        spaces = [problem.changed(space, own) for own in (values, *(values + steps))]
        held, *others = (self.data.on(own).held for own in spaces)
        model = self.model.on(spaces[0])
        matrix = np.hstack([features(model.basis, held.probes), *self._shared_errors])
        matrix[:, : basis_size(model.basis)] /= held.scales[:, None]
        matrix[:, : basis_size(model.basis)] *= np.hstack([*map(self._unaliased, model.basis)])
        matrix[np.abs(matrix) < ROUNDED_VARIANCE] = 0  # Subnormal numbers are slow.
        targets = np.column_stack([held.values, *(held.values - own.values for own in others)])
        return model.basis, matrix, targets / held.scales[:, None]

    def innovations(self, values: Array) -> Innovations:
        """The innovations at some values, with infinite residuals where the equations are too stiff
        to evaluate."""
        if (key := values.tobytes()) not in self._known:
            tick("Searching for the coefficients")
            self._known[key] = Innovations(np.full(self._count, np.inf), values, np.inf)
            with suppress(np.linalg.LinAlgError, EPGPError), np.errstate(all="ignore"):
                _, matrix, targets = self.design(values)
                if matrix.shape[1] == len(self._kinds):
                    self._known[key] = self._learned(values, matrix, targets)
        return self._known[key]

    def _learned(self, values: Array, matrix: Array, targets: Array) -> Innovations:
        """The innovations after MacKay's updates of the variances, with the amplitudes from
        generalised least squares."""
        (labels, shares), given, group = self._components, self._given, self.data.held.group
        # Each octave starts as large as the readings, whatever derivative they read.
        is_wave, sizes = (
            self._kinds == "spectrum",
            np.bincount(labels, shares * (matrix**2).mean(0)),
        )
        shares = shares / np.where(is_wave, sizes[labels] + LEAST_SHARE, 1)
        counts = np.maximum(np.bincount(group), 1)
        means = np.bincount(group, targets[:, 0]) / counts
        variation = np.bincount(group, (targets[:, 0] - means[group]) ** 2) / counts
        variation = np.maximum(variation, SLIGHT * means**2 + 1e-20)[group]
        variances = shares * variation[given:].mean()
        noise = _FIRST_NOISE * variation * (np.arange(len(matrix)) >= given)
        # A level would swell the nugget, so the trends add only their rounding to it.
        nugget = matrix**2 * np.where(self._kinds == "trends", ROUNDING, _NUGGET)
        for remaining in reversed(range(FEW_STEPS + 1)):
            covariance = gram((scaled := matrix * np.sqrt(variances)).T)
            covariance[np.diag_indices(len(noise))] += noise + nugget @ variances + ROUNDED_VARIANCE
            factor = cholesky(covariance, overwrite_a=True, check_finite=False)
            white = solve_triangle(factor, targets, transposed=True)
            amplitudes = np.zeros(0)
            if self.solved.any():
                amplitudes = np.linalg.lstsq(white[:, 1:], white[:, 0])[0]
            left = white[:, 0] - white[:, 1:] @ amplitudes
            if remaining:
                explained = product((inverse := lapack.dtrtri(factor)[0]).T, scaled)
                variances = variances * _mackay_factors(labels, left @ explained, explained.T)
                noise = noise * _mackay_factors(group, inverse @ left, inverse)
        volume = np.exp(np.log(factor.diagonal()[given:]).mean())
        solved = values + amplitudes @ np.diag(self.ranges.largest)[self.solved]
        share = float(np.sqrt((noise / variation).max()))
        return Innovations(left[given:] * volume, self.ranges.clipped(solved), share)

    def _squares(self, varied: Array) -> LeastSquares:
        def residuals(rows: Array) -> Array:
            return np.array([self.innovations(own).residuals for own in rows])

        return LeastSquares(residuals, self._count, TINY, self.ranges, varied, _NUDGE)

    def loss(self, values: Array) -> float:
        found = self.innovations(values)
        return float(self._squares(self.solved).losses(found.residuals) + sign_price(found.values))

    def is_refuted(self, loss: Array | float, best: float) -> Array:
        """The module's `is_refuted` on these readings. Where coarse fits cannot resolve the field,
        all losses are much alike, and none is refuted."""
        return is_refuted(loss, best, self._count)

    def minima(self, starts: Array, varied: Array) -> list[LocalMinimum]:
        """The distinct local minima from some starts, the deepest first."""
        amplitudes = first_axes(self.solved)
        if (moving := varied & ~self.solved).any():
            found = self._squares(moving).minima(starts, _STEPS, _TOLERANCE)
        else:
            found = [LocalMinimum(own, amplitudes[:, :0], self.loss(own)) for own in starts]
        found = [
            LocalMinimum(
                self.innovations(own.values).values,
                np.hstack([own.axes, amplitudes]),
                own.loss,
            )
            for own in found
        ]
        return distinct(sorted(found, key=lambda own: own.depth), self.ranges)


def _mackay_factors(labels: Array, means: Array, loadings: Array) -> Array:
    """MacKay's factor on each component's variance: its squared means over its leverages."""
    squares = np.bincount(labels, means**2) + TINY
    leverages = np.bincount(labels, np.einsum("fn,fn->f", loadings, loadings)) + TINY
    return np.asarray(np.clip(squares / leverages, 1 / _LONGEST_UPDATE, _LONGEST_UPDATE)[labels])
