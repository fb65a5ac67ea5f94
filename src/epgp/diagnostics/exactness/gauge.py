"""What conditions alone cannot fix in a steady field: constants, and rigid motions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, split_weights
from epgp.compute.features import Probe, features
from epgp.model.finite import trends
from epgp.precision import NUMERICAL_ZERO
from epgp.settings import MANY_POINTS
from epgp.solvers.data import Data


@dataclass(frozen=True, eq=False)
class Gauge:
    """The solutions of degree 1 that no row sees: the features of a `basis` times some `mixing`."""

    basis: Basis = ()
    mixing: Array | None = None

    @staticmethod
    def of(data: Data) -> Gauge:
        problem = data.problem
        if problem.is_measured or problem.pde.time is not None or not problem.enclosure.soft:
            return Gauge()
        if problem.pde.inexact or data.space.is_finite or data.space.is_open:
            return Gauge()
        if not (basis := [block for own in trends(data.space, 1.0, 1) for block in own.basis]):
            return Gauge()
        rows = data.held.sample(MANY_POINTS)
        sizes = np.concatenate(
            [own.term_sizes(np.zeros(own.points.shape[1])) for own in rows.probes]
        )
        matrix = features(basis, rows.probes) / np.where(sizes > 0, sizes, 1)[:, None]
        _, values, turn = np.linalg.svd(np.linalg.qr(matrix, "r"))
        unseen = turn[np.count_nonzero(values > NUMERICAL_ZERO * np.sqrt(len(matrix))) :].T
        return Gauge(basis, unseen) if unseen.size else Gauge()

    def columns(self, probe: Probe) -> Array:
        if self.mixing is None:
            return np.zeros((probe.size, 0))
        return np.asarray(features(self.basis, [probe]) @ self.mixing)

    def removed(self, probe: Probe, values: Array) -> Array:
        """Readings (n, ...) less their projection on it."""
        if self.mixing is None:
            return values
        columns = self.columns(probe)
        return np.asarray(values - columns @ np.linalg.lstsq(columns, values)[0])

    def cancelling(self, probe: Probe, values: Array) -> tuple[Block, ...]:
        """Blocks whose sum is the negative of that projection."""
        assert self.mixing is not None
        weights = self.mixing @ np.linalg.lstsq(self.columns(probe), -values)[0]
        parts = zip(self.basis, split_weights(self.basis, weights[:, None]), strict=True)
        return tuple(block.combined(own) for block, own in parts)
