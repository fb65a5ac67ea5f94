"""A Gaussian distribution over solutions, ready to be read at any probe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials, split_weights
from epgp.compute.atoms import taken_apart
from epgp.compute.blas import product, triangle
from epgp.compute.devices import Device
from epgp.compute.features import Probe, features, superpose, tiles
from epgp.compute.ridge import CovarianceRoot, Ridge
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.observations import Observations

# Entries of a block of features in prediction: large enough for BLAS, small beside any memory.
BLOCK_ENTRIES = 1 << 22


# A matrix's diagonal, and the product with it.
Precision = tuple[Array, Callable[[Array], Array]]


@dataclass(frozen=True, eq=False)
class Seen:
    """The `values` of some probes, whose independent errors have the `variances`."""

    probes: tuple[Probe, ...]
    values: Array
    variances: Array

    @staticmethod
    def of(data: Observations, noise: Noise) -> Seen:
        return Seen(data.probes, data.values, data.deviations(noise) ** 2)

    def __add__(self, later: Seen) -> Seen:
        values, variances = np.hstack([(seen.values, seen.variances) for seen in (self, later)])
        return Seen(self.probes + later.probes, values, variances)


NOTHING = Seen((), np.zeros(0), np.zeros(0))


class Field(Protocol):
    """Results follow the order of the probe's readings."""

    @property
    def width(self) -> int:
        """About how many numbers one reading or one sample takes while it is worked on."""

    @property
    def seen(self) -> Seen: ...

    def given(self, seen: Seen) -> Field:
        """The field given further readings."""

    @property
    def fit(self) -> tuple[float, float]:
        """yᵀC⁻¹y and log det C, for the whitened readings y so far and their covariance C."""

    def mean(self, probe: Probe) -> Array: ...

    def variance(self, probe: Probe) -> Array: ...

    def covariance(self, first: Probe, second: Probe) -> Array: ...

    def scatter(self, probe: Probe, count: int, seed: int) -> Array:
        """Samples less the mean: (readings, count). One seed is one set of functions."""

    def growth(self, points: Array) -> float:
        """The largest exponent that evaluating at these points would need."""

    def terms(self) -> list[tuple[str, Exponentials]]:
        """The kind of each block of frequencies, and one function per node that gives its size."""

    def precision(self, data: Observations, sigma: Array) -> Precision:
        """The inverse prior covariance of readings that are divided by their noise `sigma`."""


@dataclass(frozen=True, eq=False)
class FeatureField:
    """Features with Gaussian weights, whose prior deviations are `scales`.

    It is conditioned on what it has `seen`, and on `reduced` rows that stand for any others: the
    whitened features times `scales`, and last the whitened value, with the same Gram matrix.
    """

    basis: tuple[Exponentials, ...]
    kinds: tuple[str, ...]  # of each block
    scales: Array
    weights: Array
    seen: Seen
    reduced: Array

    @staticmethod
    def before_data(model: Model) -> FeatureField:
        scales, no_rows = model.scales, np.zeros((0, len(model.scales) + 1))
        return FeatureField(model.basis, model.kinds, scales, 0 * scales, NOTHING, no_rows)

    def _rows(self) -> Array:
        design = np.column_stack([features(self.basis, self.seen.probes), self.seen.values])
        design *= np.append(self.scales, 1) / np.sqrt(self.seen.variances)[:, None]
        return np.vstack([self.reduced, design])

    @cached_property
    def _solved(self) -> tuple[Array, float, float]:
        rows = self._rows()
        ridge = Ridge(rows[:, :-1].copy(), rows[:, -1].copy())
        return self.scales * ridge.solution[0], ridge.misfit, ridge.log_determinant

    @property
    def fit(self) -> tuple[float, float]:
        return self._solved[1:]

    def _with_weights(self, weights: Array | None) -> FeatureField:
        return replace(self, weights=self._solved[0] if weights is None else weights)

    def given(self, seen: Seen, weights: Array | None = None) -> FeatureField:
        """`weights` are the new mean, if that is known."""
        return replace(self, seen=self.seen + seen)._with_weights(weights)

    def given_rows(
        self, design: Array, values: Array, weights: Array | None = None
    ) -> FeatureField:
        """Likewise for further reduced rows. All that it has seen is reduced with them."""
        rows = np.vstack([self._rows(), np.column_stack([design, values])])
        rows = triangle(rows) if len(rows) > rows.shape[1] else rows
        return replace(self, seen=NOTHING, reduced=rows)._with_weights(weights)

    @cached_property
    def root(self) -> CovarianceRoot:
        return CovarianceRoot(self._rows()[:, :-1].copy())

    def mean(self, probe: Probe) -> Array:
        return superpose(self.basis, self.weights[:, None], probe)[:, 0]

    def _root(self, probe: Probe) -> Array:
        """A matrix whose Gram matrix is the covariance of the readings."""
        scaled = features(self.basis, [probe])
        scaled *= self.scales
        return self.root.times(scaled.T)

    def variance(self, probe: Probe) -> Array:
        variance = np.empty((probe.readings, len(probe.points)))
        for tile in tiles(len(probe.points), probe.readings * len(self.scales), BLOCK_ENTRIES):
            root = self._root(probe.take(tile))
            variance[:, tile] = np.einsum("fn,fn->n", root, root).reshape(probe.readings, -1)
        return variance.ravel()

    @cached_property
    def _dense_root(self) -> Array:
        return self.root.times(np.diag(self.scales)).T

    def variance_on(self, device: Device, probe: Probe) -> Array:
        atoms, mixings = taken_apart(self.basis, probe.operator)
        return np.concatenate(
            [device.squares(atoms, probe.points, mixing @ self._dense_root) for mixing in mixings]
        )

    def covariance(self, first: Probe, second: Probe) -> Array:
        return product(self._root(first).T, self._root(second))

    def scatter(self, probe: Probe, count: int, seed: int) -> Array:
        normal = np.random.default_rng(seed).standard_normal((count, len(self.scales)))
        deviations = self.scales[:, None] * self.root.transposed_times(normal.T)
        return superpose(self.basis, deviations, probe)

    @property
    def width(self) -> int:
        return len(self.scales)

    def growth(self, points: Array) -> float:
        beyond = np.maximum(np.abs(points).max(axis=0, initial=0) - 1, 0)
        if "clusters" in self.kinds and beyond.any():
            return np.inf
        rates = (np.abs(block.frequencies.real) @ beyond for block in self.basis)
        return max((float(rate.max(initial=0)) for rate in rates), default=0.0)

    def terms(self) -> list[tuple[str, Exponentials]]:
        weights = split_weights(self.basis, self.weights[:, None])
        blocks = zip(self.kinds, self.basis, weights, strict=True)
        return [(kind, block.combined(own)) for kind, block, own in blocks]

    def precision(self, data: Observations, sigma: Array) -> Precision:
        design = features(self.basis, data.probes) * self.scales
        design /= sigma[:, None]
        ridge = Ridge(design, data.values / sigma)
        return ridge.precisions, lambda values: ridge.explain(values, 3)[1]
