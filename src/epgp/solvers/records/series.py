"""Cross-validation of a record's readings, and its sensors' shared errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.model.observations import Observations
from epgp.precision import NEGLIGIBLE, TINY
from epgp.settings import MOST_STEPS
from epgp.solvers.fields import Field
from epgp.solvers.records.border import Border
from epgp.solvers.records.circulant import transform
from epgp.solvers.records.record import probes_at
from epgp.solvers.records.stationary import Stationary


@dataclass(frozen=True, eq=False)
class RecordSeries:
    """The `HeldSeries` of a record's `field`. Its series are kept as they were `filled`, and as
    their `stationary` part, without the transients."""

    field: Field
    border: Border
    filled: Array
    stationary: Array
    is_record = True

    @property
    def prior(self) -> Stationary:
        return self.border.prior

    @property
    def size(self) -> int:
        return 2 * self.prior.variances.size

    @property
    def description(self) -> str:
        prior, record, rows = self.prior, self.prior.record, self.border.count
        return (
            f"stationary EPGP with {len(prior.bins)} frequencies in "
            f"{prior.power.waves.any(axis=1).sum()} bands, for {len(record.keys)} series at "
            f"{'even times' if record.lags is None else 'their own times'}"
        ) + f" and {rows} other row{'s' * (rows > 1)}" * bool(rows)

    def _others_held_out(self, data: Observations, rows: Array) -> tuple[Array, Array]:
        """Held-out errors and their deviations for `rows` off the lattice. Rows that are not in the
        border were not fitted, and get their plain residuals."""
        found, seen = np.full((2, data.size), np.nan), self.border.seen
        if len(rows) and len(seen.values):
            points = np.vstack([np.tile(own.points, (own.readings, 1)) for own in seen.probes])
            size = np.abs(seen.values).max() + TINY
            tree = KDTree(np.c_[points, seen.values / size])
            wanted = np.c_[data.points[rows], data.values[rows] / size]
            gaps, places = map(np.asarray, tree.query(wanted))
            held = np.array(self.border.held_out(self.filled))
            found[:, rows[gaps < NEGLIGIBLE]], rows = (
                held[:, places[gaps < NEGLIGIBLE]],
                rows[gaps >= NEGLIGIBLE],
            )
        if len(rows):
            probes = probes_at(data.probes, rows)
            found[0, rows] = data.values[rows] - np.hstack([self.field.mean(own) for own in probes])
            noise = self.prior.power.white.mean() * data.spread[rows] ** 2
            found[1, rows] = np.sqrt(
                np.hstack([self.field.variance(own) for own in probes]) + noise
            )
        return found[0], found[1]

    def held_out(self, data: Observations, absent: Array) -> tuple[Array, Array]:
        prior, record = self.prior, self.prior.record
        cells, series, missing = record.cells(data), self.filled.copy(), record.missing.copy()
        spread, absent = record.spread[cells.channels], absent[cells.rows]
        values = (data.values - prior.levels(data.probes))[cells.rows] / spread
        if record.lags is not None:
            values -= prior.shifts(self.stationary, cells)
        present = cells.take(~absent)
        missing[cells.index], missing[present.index] = True, False
        series[present.index] = present.means(values[~absent], series.shape)[present.index]
        if (missing != record.missing).any():
            series = self.border.filled(series, missing, 1.0, MOST_STEPS)
        diagonal = prior.precision.variances[cells.channels]
        duals = self.border.gradient(series)[cells.index] * ~missing[cells.index]
        errors, deviations = self._others_held_out(data, cells.others(data.size))
        errors[cells.rows] = (values - series[cells.index] + duals / diagonal) * spread
        deviations[cells.rows] = spread / np.sqrt(diagonal)
        return errors, deviations

    def groups_held_out(self, data: Observations, labels: Array) -> tuple[Array, Array]:
        record, precision = self.prior.record, self.prior.precision
        cells, owners = record.cells(data), np.zeros(len(record.keys), dtype=int)
        owners[cells.channels] = labels[cells.rows]
        if (owners[cells.channels] != labels[cells.rows]).any():
            raise DataError("A long record is cross-validated by rows, or by whole sensors.")
        series, variances = precision @ self.stationary[..., None], np.empty(len(owners))
        for own in (np.flatnonzero(owners == label) for label in np.unique(owners)):
            left = precision.part(own).inverse
            series[:, own], variances[own] = left @ series[:, own], left.variances
        errors, deviations = self._others_held_out(data, cells.others(data.size))
        errors[cells.rows] = series[..., 0][cells.index] * record.spread[cells.channels]
        deviations[cells.rows] = (np.sqrt(variances) * record.spread)[cells.channels]
        return errors, deviations

    def shared_errors(self, data: Observations) -> tuple[Array, Array, Array]:
        """Each channel's offset, its deviation, and the size of its drift. Sensors off the lattice
        read too seldom to tell, and get NaN."""
        assert data.channels is not None
        record, power, series = self.prior.record, self.prior.power, self.stationary
        prior = np.where(power.errors[0], power.errors[0], len(series) * power.white)
        steady = self.prior.covariance.part(np.arange(len(prior)), 1).blocks[0].real
        inverse = np.linalg.inv(steady + np.diag(prior - power.errors[0]))
        offsets = prior * (inverse @ transform(series)[0].real)
        duals = transform(self.prior.precision @ series[..., None])[1:-1, :, 0]
        drifts = 2 * np.sum(np.abs(power.errors[power.bands[1:]] * duals) ** 2, axis=0)
        left = np.abs(prior - prior**2 * np.diagonal(inverse))
        found = np.array([offsets, left**0.5, (drifts / record.share) ** 0.5]) * record.spread
        keys = np.unique(data.channels.key[data.channels.chain])
        found = found[:, record.nearest(keys)]
        found = np.where(np.isin(keys, record.keys), found / np.sqrt(len(series)), np.nan)
        return found[0], found[1], found[2]
