"""Runs that were read by the same sensors, as a matrix with a column for each run."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.compute.hashing import mixed, row_keys
from epgp.pde import PDE
from epgp.problem.readings import Readings

# The most readings of its batch that a run may lack. The work grows with the cube of their number.
_MOST_MISSING = 800
# With so few distinct readings, all runs are one batch, whatever they lack.
_FEW_SENSORS = 200
# The search for batches with gaps ends when one takes less than this share of the runs left.
_LEAST_TAKEN = 0.05


def _name_key(block: Readings) -> Array:
    text = repr((block.names, [(axis, own.text) for axis, own in block.place]))
    return np.full(len(block.rows), zlib.crc32(text.encode()), dtype=np.uint64)


def _keys(block: Readings, positions: Array) -> Array:
    """A hash of the quantity, the `positions` and any direction of each reading."""
    factors = () if block.mixing is None else (block.mixing.real, block.mixing.imag)
    return row_keys(np.hstack([np.nan_to_num(positions), *factors])) + _name_key(block)


def channel_keys(pde: PDE, block: Readings) -> Array:
    """For readings of one quantity: a key for the sensor, by its label or else by its place."""
    if block.sensors is not None:
        return (block.sensors.view(np.uint64) + _name_key(block)).view(np.int64)
    return _keys(block, block.positions[:, list(pde.space)]).view(np.int64)


def of_runs(readings: Sequence[Readings], runs: Array) -> tuple[Readings, ...]:
    blocks = (own.take(np.isin(own.runs, runs)) for own in readings if own.runs is not None)
    return tuple(block for block in blocks if len(block.rows))


def members(labels: Array) -> list[Array]:
    """The indices of each distinct label, in the order in which the labels first appear."""
    codes = pd.factorize(labels)[0]
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def split_by_runs(
    readings: Sequence[Readings], groups: Sequence[Array]
) -> list[tuple[Readings, ...]]:
    """The readings of each group of runs."""
    if len(groups) == 1:
        return [tuple(readings)]
    owners, found = np.zeros(sum(map(len, groups)), dtype=int), [list[Readings]() for _ in groups]
    for place, runs in enumerate(groups):
        owners[runs] = place
    for block in readings:
        for rows in members(own := owners[block.runs]) if len(block.rows) else ():
            found[own[rows[0]]].append(block.take(rows))
    return list(map(tuple, found))


@dataclass(frozen=True, eq=False)
class Batch:
    """Runs that share their sensors. The `sensors` are blocks of one quantity each, whose values
    are zero. The `entries` (readings, runs) are indices into the `RunReadings`, and −1 where a run
    lacks a reading."""

    sensors: tuple[Readings, ...]
    entries: Array
    values: Array  # NaN where a run lacks a reading
    runs: Array

    def take(self, columns: Array | slice) -> Batch:
        return Batch(
            self.sensors, *(a[..., columns] for a in (self.entries, self.values, self.runs))
        )

    def by_label(self, labels: Array) -> list[Batch]:
        """Split by a label for each run."""
        parts = members(labels)
        return [self.take(columns) for columns in parts] if parts[1:] else [self]

    def thinned(self, kept: Array) -> Batch:
        """The batch with the readings that a mask keeps."""
        masks = np.split(kept, np.cumsum([len(block.rows) for block in self.sensors])[:-1])
        sensors = (own.take(mask) for own, mask in zip(self.sensors, masks, strict=True))
        sensors = (own for own in sensors if len(own.rows))
        return Batch(tuple(sensors), self.entries[kept], self.values[kept], self.runs)

    def observed(self, copies: int) -> tuple[Array, Array]:
        """For each row that `observe` makes of the sensors: the index of its reading, and 0 for the
        real part or 1 for the imaginary part."""
        ends = np.cumsum([0, *(len(block.rows) for block in self.sensors)])
        blocks = [np.arange(*pair) for pair in zip(ends, ends[1:], strict=False)]
        readings = np.concatenate([np.tile(own, copies) for own in blocks])
        return readings, np.concatenate([np.repeat(np.arange(copies), len(own)) for own in blocks])


@dataclass(frozen=True, eq=False)
class RunReadings:
    """Blocks of one quantity each, whose readings are numbered one after the other."""

    blocks: tuple[Readings, ...]

    @staticmethod
    def of(readings: Sequence[Readings]) -> RunReadings:
        each = (block.quantity(row) for block in readings for row in range(len(block.names)))
        return RunReadings(tuple(each))

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(len(block.rows) for block in self.blocks)])

    @cached_property
    def runs(self) -> Array:
        return np.concatenate([block.runs for block in self.blocks if block.runs is not None])

    @cached_property
    def values(self) -> Array:
        return np.concatenate([block.values[0] for block in self.blocks])

    def take(self, entries: Array) -> tuple[Readings, ...]:
        """The readings at some rising `entries`."""
        owners = np.searchsorted(self._starts, entries, "right") - 1
        used, firsts = np.unique(owners, return_index=True)
        parts = zip(used, np.split(entries, firsts[1:]), strict=False)
        return tuple(self.blocks[n].take(own - self._starts[n]) for n, own in parts)

    @cached_property
    def _kinds(self) -> Array:
        """A label for each reading, shared by the readings that differ only in run and value.
        Repeated readings within one run get different labels."""
        parts = []
        for block in self.blocks:
            deviations = np.nan_to_num(
                np.broadcast_to(block.deviations, block.values.shape), nan=-1
            )
            keys = mixed(_keys(block, block.positions), deviations[0])
            parts.append(keys if block.sensors is None else keys + block.sensors.view(np.uint64))
        kinds = pd.factorize(np.concatenate(parts))[0]
        pairs = pd.Series(self.runs * (kinds.max() + 1) + kinds)
        if pairs.is_unique:
            return kinds
        return pd.factorize(pairs.groupby(pairs).cumcount().to_numpy() * len(kinds) + kinds)[0]

    def _batch(self, entries: Array) -> Batch:
        """The batch of the runs that have these rising `entries`."""
        rows, kinds = pd.factorize(self._kinds[entries])
        columns, runs = pd.factorize(self.runs[entries], sort=True)
        matrix = np.full((len(kinds), len(runs)), -1)
        matrix[rows, columns] = entries
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(rows), prepend=-1))
        sensors = tuple(replace(b, values=0 * b.values) for b in self.take(entries[firsts]))
        return Batch(sensors, matrix, np.where(matrix < 0, np.nan, self.values[matrix]), runs)

    def _alike(self, entries: Array) -> Array:
        """Whether each entry's run has nearly the same sensors as the run with the most
        readings."""
        runs, kinds = self.runs[entries], self._kinds[entries]
        counts, uses = np.bincount(runs), np.bincount(kinds)
        if np.count_nonzero(uses) <= _FEW_SENSORS:
            return np.ones(len(entries), dtype=bool)
        is_shared = np.bincount(kinds[runs == counts.argmax()], minlength=len(uses)) > 0
        is_near = np.bincount(runs, is_shared[kinds]) > counts.max() / 2
        is_common = np.bincount(kinds[is_near[runs]], minlength=len(uses)) > 1
        is_near &= np.bincount(runs, is_common[kinds]) == counts
        is_near &= is_common.sum() - counts <= np.minimum(counts, _MOST_MISSING)
        return np.asarray(is_near[runs])

    def batches(self, runs: Array, has_gaps: bool) -> Iterator[Batch]:
        """The batches of some `runs`. Without `has_gaps`, a batch's runs have identical sensors."""
        entries = np.flatnonzero(np.isin(self.runs, runs))
        if len(unread := np.setdiff1d(runs, pd.unique(self.runs[entries]))):
            gaps = np.full((1, len(unread)), -1)
            yield Batch(self._batch(np.arange(1)).sensors, gaps, np.nan * gaps, unread)
        while (
            has_gaps and len(entries) and (is_alike := self._alike(entries)).mean() > _LEAST_TAKEN
        ):
            yield self._batch(entries[is_alike])
            entries = entries[~is_alike]
        if len(entries):
            keys = mixed(np.ones(len(entries), dtype=np.uint64), self._kinds[entries] * 1.0)
            patterns = pd.Series(keys >> np.uint64(24)).groupby(self.runs[entries]).transform("sum")
            yield from (self._batch(entries[own]) for own in members(patterns.to_numpy()))
