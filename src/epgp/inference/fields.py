"""A Gaussian distribution over solutions, ready to be read at any probe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Basis, Exponentials, basis_size, split_weights
from epgp.compute.atoms import taken_apart
from epgp.compute.blas import product, triangle
from epgp.compute.devices import Device
from epgp.compute.features import Probe, features, superpose, tiles
from epgp.compute.ridge import CovarianceRoot, Ridge
from epgp.inference.evidence import Evidence, Model
from epgp.inference.observations import Observations

# Entries of a block of features in prediction: large enough for BLAS, small beside any memory.
BLOCK_ENTRIES = 1 << 22


# A matrix's diagonal, and the product with it.
Precision = tuple[Array, Callable[[Array], Array]]


class Field(Protocol):
    """Results follow the order of the probe's readings."""

    @property
    def width(self) -> int:
        """About how many numbers one reading or one sample takes while it is worked on."""

    def mean(self, probe: Probe) -> Array: ...

    def variance(self, probe: Probe) -> Array: ...

    def covariance(self, first: Probe, second: Probe) -> Array: ...

    def draw(self, probe: Probe, count: int, seed: int) -> Array:
        """Samples (readings, count). One seed gives the same functions at every probe."""

    def growth(self, points: Array) -> float:
        """The largest exponent that evaluating at these points would need."""

    def terms(self) -> list[tuple[str, Exponentials]]:
        """The kind of each block of frequencies, and one function per node that gives its size."""

    def precision(self, data: Observations, sigma: Array) -> Precision:
        """The inverse prior covariance of readings that are divided by their noise `sigma`."""


@dataclass(frozen=True, eq=False)
class FeatureField:
    """Features with Gaussian weights, whose prior deviations are `scales`.

    `design` and `values` are the observations divided by their noise, for weights divided by
    `scales`; any rows with the same Gram matrix will do.
    """

    basis: tuple[Exponentials, ...]
    kinds: tuple[str, ...]  # of each block
    scales: Array
    weights: Array
    design: Array
    values: Array

    @staticmethod
    def of(state: Evidence) -> FeatureField:
        ridge = state.ridge
        return FeatureField(
            state.model.basis,
            state.model.kinds,
            state.scales,
            state.weights,
            ridge.design,
            ridge.values,
        )

    @staticmethod
    def before_data(model: Model) -> FeatureField:
        scales = np.exp(0.5 * np.concatenate([part.log_variances for part in model.parts]))
        nothing = np.zeros((0, len(scales)))
        return FeatureField(model.basis, model.kinds, scales, 0 * scales, nothing, np.zeros(0))

    def beside(self, unseen: Basis) -> FeatureField:
        """The field plus functions that vanish at every reading, with standard normal weights."""
        count = basis_size(unseen)
        return replace(
            self,
            basis=(*self.basis, *unseen),
            kinds=(*self.kinds, *("unseen" for _ in unseen)),
            scales=np.append(self.scales, np.ones(count)),
            weights=np.append(self.weights, np.zeros(count)),
            design=np.pad(self.design, ((0, 0), (0, count))),
        )

    def compact(self) -> FeatureField:
        """The same field, with at most features + 1 rows in its design."""
        if len(self.values) <= len(self.scales) + 1:
            return self
        rows = triangle(np.column_stack([self.design, self.values]))
        return replace(self, design=rows[:, :-1].copy(), values=rows[:, -1].copy())

    def extended(self, matrix: Array, values: Array) -> tuple[FeatureField, float]:
        """The field given further features and values, both divided by their noise.

        Also the values' log-density given the earlier ones, but for the noise's normalisation.
        """
        old = self.compact()
        design = np.vstack([old.design, matrix * self.scales])
        new = replace(old, design=design, values=np.append(old.values, values)).compact()
        before, after = Ridge(old.design, old.values), Ridge(new.design, new.values)
        rise = after.misfit - before.misfit + after.log_determinant - before.log_determinant
        return replace(new, weights=self.scales * after.solution[0]), -0.5 * rise

    @cached_property
    def root(self) -> CovarianceRoot:
        return CovarianceRoot(self.design)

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

    @cached_property
    def _stored_root(self) -> CovarianceRoot:
        """The root of the field as it is saved. Its signs decide which function a seed gives."""
        compact = self.compact()
        return self.root if compact is self else compact.root

    def draw(self, probe: Probe, count: int, seed: int) -> Array:
        normal = np.random.default_rng(seed).standard_normal((count, len(self.scales)))
        deviations = self.scales[:, None] * self._stored_root.transposed_times(normal.T)
        return superpose(self.basis, self.weights[:, None] + deviations, probe)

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
