"""Measurements that are too many to hold, and are gone through a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Protocol, TypeVar

from epgp.compute.devices import Device
from epgp.compute.features import tiles
from epgp.problem.readings import Readings, count_readings, without

# The readings of a stream that are in memory at a time.
_CHUNK_READINGS = 1 << 21

Result = TypeVar("Result")
Job = Callable[[Sequence[Readings]], Result]


class Table(Protocol):
    """Measurements that can be read repeatedly, in memory or elsewhere."""

    @property
    def count(self) -> int:
        """The number of readings."""

    def tally(self, job: Job[Result]) -> Result:
        """The sum of the job's results on each part."""


@dataclass(frozen=True, eq=False)
class LocalRows:
    readings: tuple[Readings, ...]

    @property
    def count(self) -> int:
        return count_readings(self.readings)

    def tally(self, job: Job[Result]) -> Result:
        return job(self.readings)


def chunks(block: Readings) -> Iterator[Readings]:
    step = _CHUNK_READINGS // len(block.names)
    # A grid that is cut between two of its slices gives smaller grids.
    period = max(int((column != column[0]).argmax()) for column in block.positions[:step].T)
    step -= step % max(period, 1)
    return (block.take(tile) for tile in tiles(len(block.rows), 1, step))


def _on_the_rest(
    job: Job[Result], wild: Sequence[Readings], readings: Sequence[Readings]
) -> Result:
    return job(without(readings, wild))


@dataclass(frozen=True, eq=False)
class Stream:
    """Every measurement of a fit but the `wild` ones, and the device that works on them."""

    tables: tuple[Table, ...]
    device: Device | None = None
    wild: tuple[Readings, ...] = ()

    @property
    def count(self) -> int:
        return sum(table.count for table in self.tables) - count_readings(self.wild)

    def including(self, readings: Sequence[Readings]) -> Stream:
        return replace(self, tables=(*self.tables, LocalRows(tuple(readings))))

    def tally(self, job: Job[Result]) -> Result:
        job = partial(_on_the_rest, job, self.wild) if self.wild else job
        return reduce(add, (table.tally(job) for table in self.tables))
