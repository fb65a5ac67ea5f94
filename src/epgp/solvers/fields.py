"""A Gaussian distribution over solutions, ready to be read at any probe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, split_weights
from epgp.basis.exponentials import exponential_blocks
from epgp.compute.atoms import taken_apart
from epgp.compute.blas import product, solve_triangle, triangle
from epgp.compute.devices import Device
from epgp.compute.features import Probe, features, superpose, tiles
from epgp.compute.ridge import REFINED, CovarianceRoot, Ridge
from epgp.model.covariance import ErrorCovariance
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.precision import EPSILON, TINY
from epgp.settings import BLOCK_ENTRIES
from epgp.solvers.loadings import Loadings

# A matrix's diagonal, and the product with it.
Precision = tuple[Array, Callable[[Array], Array]]
# Reduced rows of channels are merged down to this many.
MOST_BINS = 3000


@dataclass(frozen=True, eq=False)
class Seen:
    """Readings that a field is conditioned on: the `values` of some probes, and their `errors`."""

    probes: tuple[Probe, ...]
    values: Array
    errors: ErrorCovariance

    @staticmethod
    def of(data: Observations, noise: Noise) -> Seen:
        return Seen(data.probes, data.values, data.errors(noise))

    @property
    def variances(self) -> Array:
        return self.errors.variances

    def __add__(self, later: Seen) -> Seen:
        values = np.append(self.values, later.values)
        return Seen(self.probes + later.probes, values, self.errors + later.errors)


NOTHING = Seen((), np.zeros(0), ErrorCovariance.independent(np.zeros(0)))


class HeldSeries(Protocol):
    """The readings of a record or a lattice, on which a field was conditioned all at once. They can
    be cross-validated, but no further ones can be added."""

    @property
    def is_record(self) -> bool:
        """Whether they are a long record. Its field stores every reading, and its spectrum absorbs
        any pattern in the residuals."""

    @property
    def size(self) -> int:
        """How many features each place in space takes."""

    @property
    def description(self) -> str: ...

    def held_out(self, data: Observations, absent: Array) -> tuple[Array, Array]:
        """Each reading's error when all that are not `absent` predict it, and its deviation."""

    def groups_held_out(self, data: Observations, labels: Array) -> tuple[Array, Array]:
        """The same, when the readings of each label are predicted from all the others."""

    def shared_errors(self, data: Observations) -> tuple[Array, Array, Array]:
        """By rising key: each channel's offset, its deviation, and the size of its drift."""


class Field(Protocol):
    """Results follow the order of the probe's readings."""

    @property
    def series(self) -> HeldSeries | None:
        """The readings of a long record, or of a lattice."""

    @property
    def width(self) -> int:
        """About how many numbers one reading or one sample takes while it is worked on."""

    def mean(self, probe: Probe) -> Array: ...

    def variance(self, probe: Probe) -> Array: ...

    def covariance(self, first: Probe, second: Probe) -> Array: ...

    def scatter(self, probe: Probe, count: int, seed: int) -> Array:
        """Samples less the mean: (readings, count). One seed is one set of functions."""

    def growth(self, points: Array) -> float:
        """The largest exponent that evaluating at these points would need."""

    def terms(self) -> list[tuple[str, Block]]:
        """The kind of each block of frequencies, and one function per node that gives its size."""


def is_record(field: Field) -> bool:
    return bool(field.series and field.series.is_record)


@dataclass(frozen=True, eq=False)
class FeatureField:
    """Features with Gaussian weights, whose prior deviations are `scales`.

    It is conditioned on what it has `seen`, and on `reduced` rows that stand for any others: the
    features times `scales`, and last the value. Their errors have the covariance `reduced_errors`.
    With `loadings` L, the weights are correlated: they are scales·(L·w) for a standard normal w.
    """

    basis: tuple[Block, ...]
    kinds: tuple[str, ...]  # of each block
    scales: Array
    weights: Array
    seen: Seen
    reduced: Array
    reduced_errors: ErrorCovariance
    loadings: Loadings | None = None
    series = None

    @staticmethod
    def of(
        basis: Basis, kinds: tuple[str, ...], scales: Array, loadings: Loadings | None = None
    ) -> FeatureField:
        """The field before any data."""
        width = len(scales) if loadings is None else loadings.width
        no_rows = np.zeros((0, width + 1)), NOTHING.errors
        return FeatureField(tuple(basis), kinds, scales, 0 * scales, NOTHING, *no_rows, loadings)

    @staticmethod
    def before_data(model: Model) -> FeatureField:
        return FeatureField.of(model.basis, model.kinds, model.scales)

    def standardised(self, design: Array) -> Array:
        """The design for standard normal weights, from features (n, F), which are overwritten."""
        design *= self.scales
        return design if self.loadings is None else self.loadings.after(design)

    def weights_of(self, normal: Array) -> Array:
        """The features' weights for standard normal ones, with a column for each set."""
        mixed = normal if self.loadings is None else self.loadings.times(normal)
        return np.asarray((mixed.T * self.scales).T)

    def _rows(self) -> tuple[Array, ErrorCovariance]:
        design = self.standardised(features(self.basis, self.seen.probes))
        design = np.column_stack([design, self.seen.values])
        return np.vstack([self.reduced, design]), self.reduced_errors + self.seen.errors

    @cached_property
    def _solved(self) -> tuple[Array, float, float]:
        rows, errors = self._rows()
        rows = errors.whiten(rows)
        ridge = Ridge(rows[:, :-1].copy(), rows[:, -1].copy())
        volume = ridge.log_determinant + errors.excess
        return self.weights_of(ridge.solution[0]), ridge.misfit, volume

    @property
    def fit(self) -> tuple[float, float]:
        """yᵀC⁻¹y and log det C, for the readings y so far over their independent errors."""
        return self._solved[1:]

    def _with_weights(self, weights: Array | None) -> FeatureField:
        return replace(self, weights=self._solved[0] if weights is None else weights)

    def given(self, seen: Seen, weights: Array | None = None) -> FeatureField:
        """The field conditioned on further readings. `weights` are the new mean, if known."""
        return replace(self, seen=self.seen + seen)._with_weights(weights)

    def given_rows(
        self, design: Array, values: Array, errors: ErrorCovariance, weights: Array | None = None
    ) -> FeatureField:
        """The field conditioned on further rows of a reduced design. The readings that it has seen
        are reduced with them, by QR and by merging neighbours in each channel."""
        rows, earlier = self._rows()
        rows = np.vstack([rows, np.column_stack([self.standardised(design.copy()), values])])
        errors = earlier + errors
        # An offset alone needs one row.
        most = MOST_BINS * errors.drifts.any() + errors.channels.labels.max(initial=0) + 1
        while len(errors.channels.chain) > most:
            rows, errors = errors.coarsened(rows)
        shared, alone = errors.channels.chain, errors.channels.key == 0
        white = rows[alone] / np.sqrt(errors.variances[alone, None])
        white = triangle(white) if len(white) > white.shape[1] else white
        errors = ErrorCovariance.independent(np.ones(len(white))) + errors.take(shared)
        reduced = np.vstack([white, rows[shared]])
        field = replace(self, seen=NOTHING, reduced=reduced, reduced_errors=errors)
        return field._with_weights(weights)

    @cached_property
    def root(self) -> CovarianceRoot:
        rows, errors = self._rows()
        return CovarianceRoot(errors.whiten(rows[:, :-1].copy()))

    def mean(self, probe: Probe) -> Array:
        return superpose(self.basis, self.weights[:, None], probe)[:, 0]

    def _columns(self, probe: Probe) -> Array:
        return self.standardised(features(self.basis, [probe])).T

    def variance(self, probe: Probe) -> Array:
        variance = np.empty((probe.readings, len(probe.points)))
        for tile in tiles(len(probe.points), probe.readings * len(self.scales), BLOCK_ENTRIES):
            squares = self.root.squares(self._columns(probe.take(tile)))
            variance[:, tile] = squares.reshape(probe.readings, -1)
        return variance.ravel()

    @cached_property
    def _dense_root(self) -> Array:
        return self.root.times(self.standardised(np.eye(len(self.scales))).T).T

    def variance_on(self, device: Device, probe: Probe) -> Array:
        atoms, mixings = taken_apart(self.basis, probe.operator)
        return np.concatenate(
            [device.squares(atoms, probe.points, mixing @ self._dense_root) for mixing in mixings]
        )

    def covariance(self, first: Probe, second: Probe) -> Array:
        left, right = (self.root.times(self._columns(probe)) for probe in (first, second))
        return product(left.T, right)

    def scatter(self, probe: Probe, count: int, seed: int) -> Array:
        normal = np.random.default_rng(seed).standard_normal((count, self.reduced.shape[1] - 1))
        return superpose(self.basis, self.weights_of(self.root.transposed_times(normal.T)), probe)

    @property
    def width(self) -> int:
        return len(self.scales)

    def growth(self, points: Array) -> float:
        beyond = np.maximum(np.abs(points).max(axis=0, initial=0) - 1, 0)
        if "clusters" in self.kinds and beyond.any():
            return np.inf
        rates = (
            np.abs(block.frequencies.real) @ beyond for block in exponential_blocks(self.basis)
        )
        return max((float(rate.max(initial=0)) for rate in rates), default=0.0)

    def terms(self) -> list[tuple[str, Block]]:
        weights = split_weights(self.basis, self.weights[:, None])
        blocks = zip(self.kinds, self.basis, weights, strict=True)
        return [(kind, block.combined(own)) for kind, block, own in blocks]

    def precision(self, seen: Seen) -> Precision:
        """The diagonal of (K + N)⁻¹ and the product with it, for some readings' prior covariance K
        and their errors' covariance N."""
        errors = seen.errors
        design = self.standardised(features(self.basis, seen.probes))
        ridge = Ridge(errors.whiten(design), seen.values)

        def solve(values: Array) -> Array:
            return errors.whiten(
                ridge.explain(errors.whiten(values.copy()), REFINED)[1], transposed=True
            )

        if errors.is_independent:
            return ridge.precisions / errors.variances, solve
        columns = ridge.design.T if ridge.in_weight_space else np.eye(len(seen.values))
        half = solve_triangle(ridge.factor, columns, transposed=True)
        squares = (errors.whiten(half.T.copy(), transposed=True) ** 2).sum(axis=1)
        if not ridge.in_weight_space:
            return np.maximum(squares, TINY), solve
        # The difference is known only to the rounding of its terms.
        return np.maximum(errors.precisions - squares, EPSILON * errors.precisions), solve
