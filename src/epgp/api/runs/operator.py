"""The linear map from one run's readings to its posterior mean."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from epgp.api.process import Process, Quantities
from epgp.api.runs.fitting import under_prior
from epgp.api.runs.posterior import RunsPosterior
from epgp.api.updating import tables_for
from epgp.arrays import Array, from_parts
from epgp.compute.blas import one_thread_pool, product, triangle
from epgp.compute.features import Probe, features, tiles, total
from epgp.compute.memory import require_memory
from epgp.errors import DataError, FitWarning
from epgp.inference.runs.cohorts import Cohort, FittedRuns, Judged
from epgp.inference.runs.conditioning import Pooled
from epgp.precision import CANCELLED
from epgp.problem.batches import RunReadings
from epgp.problem.readings import Readings, probe_of
from epgp.settings import BLOCK_ENTRIES, MOST_NAMED
from epgp.tables.readings import StatedNoise, shortened
from epgp.tables.sensor_lists import as_readings, listed_sensors

if TYPE_CHECKING:
    from epgp.api.posterior import Posterior

# A run is implausible if its χ² is _SURPRISE times the value that is exceeded with _CHANCE.
_SURPRISE, _CHANCE = 3.0, 1e-4
# Draws from the prior, over which the variance from learned coefficients is averaged.
_DRAWS = 4


@dataclass(frozen=True, eq=False)
class SensorMap:
    """Affine maps of one run's readings, as matrices.

    They act on a vector of the readings' real parts, then any imaginary ones, and a last 1.
    """

    cohort: Cohort
    sensors: tuple[Readings, ...]  # their `rows` are their places in the user's table

    @staticmethod
    def of(posterior: Posterior, sensors: Any, noise: StatedNoise) -> SensorMap:
        table = listed_sensors(sensors, posterior.pde, posterior._fitted.labels)
        cohort = posterior._prior_for(table)
        fitted = replace(cohort.fitted, labels=replace(cohort.fitted.labels, run_column=None))
        frame = as_readings(table, fitted.system.pde, list(posterior.noise))
        blocks = RunReadings.of(tables_for(fitted, frame, noise, 0).intake.readings).blocks
        if sum(len(own.rows) for own in blocks) != len(table):
            raise DataError("A sensor's `quantity` is no linear expression in the unknowns.")
        blocks = tuple(
            replace(
                own, runs=0 * own.rows, sensors=own.sensors if fitted.labels.sensor_column else None
            )
            for own in blocks
        )
        with one_thread_pool():
            return SensorMap(under_prior(cohort, blocks, np.arange(1)), blocks)

    @property
    def count(self) -> int:
        return sum(len(own.rows) for own in self.sensors)

    @cached_property
    def pooled(self) -> Pooled:
        return Pooled(self.cohort, np.ones((1, 2)))

    @cached_property
    def _maps(self) -> tuple[Array, Array]:
        pooled, copies = self.pooled, self.cohort.fitted.system.copies
        (batch,), solver = pooled.batches, pooled.solver(pooled.mean, 0)
        units = np.eye(self.count)[np.concatenate([own.rows for own in batch.sensors])]
        units = np.hstack([units, 1j * units][:copies] + [0 * units[:, :1]])
        values = pooled.mean.design(
            replace(batch, values=units, runs=np.zeros(len(units.T)))
        ).values
        values[:, :-1] -= values[:, -1:]
        weights, errors = solver.explain(values)
        whitened = triangle(np.vstack([weights, errors]))[: len(values.T) - 1]
        weights = pooled.mean.prior.weights_of(weights)
        return weights * pooled.exact[: len(weights), None], whitened

    @property
    def weights(self) -> Array:
        """The map to the weights of the posterior mean's features."""
        return self._maps[0]

    @property
    def innovations(self) -> Array:
        """The map to the whitened readings, which are standard normal under the prior."""
        return self._maps[1]

    @property
    def moments(self) -> tuple[Array, Array]:
        """The mean of each real number under the prior, and the root mean square deviation of its
        column."""
        solver, copies = self.pooled.solver(self.pooled.mean, 0), self.cohort.fitted.system.copies
        design, count = solver.design, len(solver.design.readings)
        rows = np.concatenate([own.rows for own in design.batch.sensors])[design.readings]
        variances = ((solver.matrix * solver.scales) ** 2).sum(axis=1) + solver.errors.diagonal
        variances = design.data.group_means(variances * design.data.spread**2)[design.data.group]
        found, read = np.zeros((2, copies * self.count)), design.batch.values[design.readings, 0]
        means = (
            np.where(design.parts, read.imag, read.real)
            - (design.values[:, 0] * design.data.spread)[:count]
        )
        found[:, rows + self.count * design.parts] = means, np.sqrt(variances[:count])
        return found[0], found[1]

    def principal_errors(self, count: int) -> Array:
        """(features, up to `count`): one deviation of the weights along each principal axis of the
        posterior, over the region."""
        fitted, prior = self.cohort.fitted, self.pooled.mean.prior
        exact, solver = (
            self.pooled.exact[: len(prior.scales)],
            self.pooled.solver(self.pooled.mean, 0),
        )
        inside = Probe(fitted.inside, fitted.system.identity)
        with one_thread_pool():
            seen = prior.standardised(features(prior.basis, [inside]) * exact)
            root, spread, _ = solver.ridge.doubt(seen.T)
            variances, eigenvectors = np.linalg.eigh(product(root.T, root))
        kept = np.flatnonzero(variances > CANCELLED * variances[-1])[::-1][:count]
        return (
            prior.weights_of(spread @ (eigenvectors[:, kept] / np.sqrt(variances[kept])))
            * exact[:, None]
        )

    def real_numbers(self, readings: Any) -> Array:
        """(runs, numbers), from readings (runs, sensors)."""
        try:
            values = np.asarray(readings)
            values = values.astype(complex if np.iscomplexobj(values) else float, copy=False)
        except (TypeError, ValueError):
            raise DataError("The readings must be an array of numbers, (runs, sensors).") from None
        copies = self.cohort.fitted.system.copies
        if values.shape[-1:] != (self.count,):
            raise DataError(
                f"The readings have the shape {values.shape}. Their last axis must hold one number "
                f"for each of the {self.count} sensors."
            )
        if not np.isfinite(values).all() or (copies == 1 and np.iscomplexobj(values)):
            raise DataError(
                "The readings must be finite, and real for a real field. For a run that lacks "
                "some, make an operator of the other sensors, or use `update`."
            )
        values = values.reshape(-1, self.count)
        return np.hstack([values.real, values.imag][:copies] + [np.ones((len(values), 1))])

    def drawn(self, count: int) -> RunsPosterior:
        """The posterior of `count` runs whose readings are those of fields drawn from the prior."""
        fitted, blocks = self.cohort.fitted, []
        for block in self.sensors:
            probe = probe_of(fitted.system, block)
            draws = fitted.field.scatter(probe, count, 0) + total(fitted.particular, probe)[:, None]
            values = from_parts(draws.reshape(fitted.system.copies, -1, count))
            for run in range(count):
                runs = np.full(len(block.rows), run)
                blocks.append(replace(block, values=values[None, :, run], runs=runs))
        cohort = replace(self.cohort, fitted=fitted.with_measured(blocks), runs=np.arange(count))
        return RunsPosterior(
            FittedRuns(fitted.system.pde, cohort.runs, (cohort,), Judged.start(count))
        )


class Operator:
    """The posterior mean at some points, as an affine function of the readings of some sensors.

    It comes from `Posterior.operator`. Called on an array (runs, sensors) it gives one of the shape
    (runs, points, quantities), by one matrix product. A `FitWarning` names any runs whose readings
    the prior makes implausible; `std` does not hold for those.
    """

    def __init__(self, sensors: SensorMap, points: Any, quantities: Quantities) -> None:
        fitted, process = sensors.cohort.fitted, Process.of(sensors.cohort.fitted)
        self._sensors, self._points = sensors, process.table(points)
        self.quantities = tuple(names := process.names(quantities))
        size, count = len(self._points) * len(names), sensors.weights.shape[1]
        require_memory(
            2 * size * count * fitted.system.copies,
            f"An operator from {sensors.count} sensors to {size} values",
            "Make one for each part of the points.",
        )
        parts, basis = [np.zeros((0, len(names), count))], sensors.pooled.mean.prior.basis
        with one_thread_pool():
            for tile in tiles(len(self._points), len(names) * len(sensors.weights), BLOCK_ENTRIES):
                probe = process.probe_at(self._points.iloc[tile], names)
                rows = product(features(basis, [probe]), sensors.weights)
                rows[:, -1] += total(fitted.particular, probe)
                parts.append(process.joined(rows, len(names)).swapaxes(0, 1))
        self._matrix = np.concatenate(parts).reshape(size, count)

    @cached_property
    def std(self) -> Array:
        """(points, quantities): the deviation, which is the same for every run."""
        count = _DRAWS if self._sensors.cohort.fitted.coefficients else 1
        table, runs = (
            pd.concat([self._points] * count),
            np.repeat(np.arange(count), len(self._points)),
        )
        found = self._sensors.drawn(count)._predicted(table, runs, self.quantities).std.to_numpy()
        return np.asarray(
            np.sqrt(np.mean(found.reshape(count, -1, len(self.quantities)) ** 2, axis=0))
        )

    def __call__(self, readings: Any) -> Array:
        numbers, innovations = self._sensors.real_numbers(readings), self._sensors.innovations
        squares = np.sum((numbers @ innovations.T) ** 2, axis=1)
        if len(odd := np.flatnonzero(squares > _SURPRISE * chdtri(len(innovations), _CHANCE))):
            warnings.warn(
                f"The readings of the runs {shortened(list(map(str, odd)), MOST_NAMED)}, "
                "counting from 0, "
                "lie far outside the learned prior, so `std` is too small for them. Check the "
                "order of the sensors and their `noise`, or fit those runs.",
                FitWarning,
                stacklevel=2,
            )
        shape = (*np.shape(readings)[:-1], len(self._points), len(self.quantities))
        return np.asarray(numbers @ self._matrix.T).reshape(shape)

    def __repr__(self) -> str:
        wanted = f"{', '.join(self.quantities)} at {len(self._points)} points"
        return f"<Operator from {self._sensors.count} sensors to {wanted}>"
