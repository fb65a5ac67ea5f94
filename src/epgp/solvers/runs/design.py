"""The design of a batch of runs: one matrix, and a column of values for each run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array, from_parts
from epgp.basis.blocks import Basis
from epgp.basis.system import System
from epgp.model.noise import NoiseGroup
from epgp.model.observations import Observations
from epgp.pde import PDE
from epgp.problem.batches import Batch, channel_keys, members
from epgp.problem.readings import Readings, observe, remainders
from epgp.solvers.evidence import Design


@dataclass(frozen=True, eq=False)
class SensorErrors:
    """By rising `keys` of channels: a reading is offset + gain·f. The offsets are in the user's
    units, with a column for each part of a complex field."""

    keys: Array
    offsets: Array
    offset_stds: Array
    gains: Array
    gain_stds: Array

    @staticmethod
    def none(copies: int, keys: Array | None = None) -> SensorErrors:
        keys = np.zeros(0, dtype=np.int64) if keys is None else keys
        zeros = np.zeros((len(keys), copies))
        return SensorErrors(keys, zeros, zeros, np.ones(len(keys)), np.zeros(len(keys)))

    def places(self, keys: Array) -> Array:
        """The index of each of some `keys` among its own; −1 for a channel that it lacks."""
        places = np.searchsorted(self.keys, keys)
        return np.where(np.append(self.keys, 0)[places] == keys, places, -1)

    def corrected(self, pde: PDE, block: Readings) -> Readings:
        """Readings of one quantity, as sensors without errors would give them."""
        places = self.places(channel_keys(pde, block))
        offsets = np.append(from_parts(self.offsets.T), 0)[places]
        return replace(block, values=(block.values - offsets) / np.append(self.gains, 1)[places])


@dataclass(frozen=True, eq=False)
class Statement:
    """What the runs of one system share beside their prior: the known part of the field, the
    conditions that are not built in, and the errors of the sensors."""

    system: System
    particular: Basis
    conditions: Sequence[Readings]
    errors: SensorErrors
    is_met: bool = False  # whether the known part meets the conditions, whatever their values say

    def design(self, batch: Batch, basis: Basis, groups: tuple[NoiseGroup, ...]) -> BatchDesign:
        system, errors = self.system, self.errors
        blocks = remainders(system, self.particular, (*batch.sensors, *self.conditions))
        data, (readings, parts) = observe(system, blocks, groups), batch.observed(system.copies)
        keys = np.concatenate([channel_keys(system.pde, block) for block in batch.sensors])
        channels, read = errors.places(keys)[readings], batch.values[readings]
        read = np.where(np.isnan(read), np.nan, np.where(parts[:, None], read.imag, read.real))
        offsets = np.vstack([errors.offsets, np.zeros(system.copies)])[channels, parts]
        values = np.repeat(data.values[:, None], len(batch.runs), axis=1)
        values[: len(read)] += (read - offsets[:, None]) / np.append(errors.gains, 1)[
            channels, None
        ]
        values[len(read) :] *= not self.is_met
        values /= data.spread[:, None]
        return BatchDesign(Design.of(basis, data), values, batch, readings, channels, parts)


@dataclass(frozen=True, eq=False)
class BatchDesign:
    """The design and the values of a batch, with the measurements' rows before the conditions'.

    As in `rows`, the `values` (rows, runs) have the known part subtracted and are divided by their
    spreads. They are NaN where a run has none. `level` has the factors of these runs on the
    variances of the field and of the noise.
    """

    rows: Design
    values: Array
    batch: Batch
    # For each measured row: its reading in the batch, its place among the `SensorErrors`, and 1 if
    # it is an imaginary part.
    readings: Array
    channels: Array
    parts: Array
    level: tuple[float, float] = (1.0, 1.0)

    @property
    def data(self) -> Observations:
        assert self.rows.data is not None
        return self.rows.data

    @cached_property
    def missing(self) -> Array:
        return np.asarray(np.isnan(self.values))

    def take(self, columns: Array | slice) -> BatchDesign:
        return replace(self, values=self.values[:, columns], batch=self.batch.take(columns))

    def by_level(self, levels: Array) -> Iterator[BatchDesign]:
        """The batch, split by level. `levels` (runs, 2) has a row for every run of the fit."""
        own = levels[self.batch.runs]
        for columns in members(own @ [1, 1j]):
            yield replace(self.take(columns), level=tuple(own[columns[0]]))

    def offset_columns(self, errors: SensorErrors) -> Array:
        """(rows, channels·parts): what a unit of each offset adds to the rows."""
        columns, rows = np.zeros((len(self.values), errors.offsets.size)), self.channels >= 0
        places = (self.channels * errors.offsets.shape[1] + self.parts)[rows]
        columns[np.flatnonzero(rows), places] = 1 / self.data.spread[: len(rows)][rows]
        return columns
