"""Dask tables, whose rows are reduced where they are and never gather on the client."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from operator import add
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.extras import require
from epgp.pde import PDE
from epgp.problem.stream import Job
from epgp.tables.logs import input_rows
from epgp.tables.readings import StatedNoise, table_readings
from epgp.tables.sampling import SampleCandidates

Result = TypeVar("Result")
Conform = Callable[[pd.DataFrame], pd.DataFrame]
# On a partition and its place among them.
Work = Callable[[pd.DataFrame, int], Result]

# A Parquet file below this size is read whole, and needs no Dask.
_SMALL_FILE_BYTES = 1 << 24


def as_dask_frame(source: object) -> Any:
    """A Dask DataFrame for one, or for Parquet files; None for any other table."""
    # Whoever holds a Dask DataFrame has imported its module.
    module = sys.modules.get("dask.dataframe")
    if module is not None and isinstance(source, module.DataFrame):
        return source
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if path.suffix.lower() != ".parquet" and not (path.is_dir() and any(path.rglob("*.parquet"))):
        return None
    if path.is_file() and path.stat().st_size < _SMALL_FILE_BYTES:
        return None
    reader = require("dask.dataframe", "dask", "Reading Parquet").read_parquet
    try:
        return reader(str(path.resolve(strict=True)))
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error}. Check the path.") from error


def _on_partition(
    work: Work[Result], conform: Conform, part: pd.DataFrame, place: int
) -> list[Result]:
    try:
        return [work(conform(part), place)]
    except DataError as error:
        raise DataError(f"Partition {place + 1}: {error}", *error.options) from None


def _reduced(frame: Any, conform: Conform, work: Work[Result]) -> Result:
    delayed, bag = require("dask", "dask", "A Dask table").delayed, import_module("dask.bag")
    # One node of the graph, so that the basis is sent once and not with every task.
    shared = delayed([partial(_on_partition, work, conform)], traverse=False)[0]
    parts = [shared(part, place) for place, part in enumerate(frame.to_delayed())]
    total = bag.from_delayed(parts).fold(add, split_every=2).to_delayed(optimize_graph=False)
    result: Result = total.compute()
    return result


def summed(frame: Any, work: Callable[[pd.DataFrame], Result]) -> Result:
    """The sum of some work over the partitions as they are."""
    return _reduced(frame, lambda part: part, lambda part, _: work(part))


def _tally(
    pde: PDE,
    noise: StatedNoise,
    table: int,
    starts: Array,
    job: Job[Result],
    frame: pd.DataFrame,
    place: int,
) -> Result:
    blocks = table_readings(pde, frame, noise, table)
    return job([replace(block, rows=block.rows + starts[place]) for block in blocks])


def _survey(pde: PDE, noise: StatedNoise, frame: pd.DataFrame, _: int) -> SampleCandidates:
    return SampleCandidates.of(pde, noise, frame)


def _input_rows(pde: PDE, runs: str | None, frame: pd.DataFrame, _: int) -> list[pd.DataFrame]:
    return [input_rows(pde, runs, frame)]


@dataclass(frozen=True, eq=False)
class DaskRows:
    """Every task is a pure function of a partition, so Dask can redo those of a lost worker."""

    pde: PDE
    noise: StatedNoise
    frame: Any
    conform: Conform  # brings a partition to the names and units of the model
    table: int

    @cached_property
    def survey(self) -> SampleCandidates:
        return _reduced(self.frame, self.conform, partial(_survey, self.pde, self.noise))

    @property
    def count(self) -> int:
        return self.survey.counts.total()

    def logs(self, runs: str | None) -> pd.DataFrame:
        """The samples of the inputs and the labels of any `runs`, which do gather on the client."""
        if not any(name in self.survey.candidates.columns for name in (*self.pde.inputs, runs)):
            return pd.DataFrame()
        return pd.concat(_reduced(self.frame, self.conform, partial(_input_rows, self.pde, runs)))

    def tally(self, job: Job[Result]) -> Result:
        starts = np.cumsum([0, *self.survey.lengths])
        work = partial(_tally, self.pde, self.noise, self.table, starts, job)
        return _reduced(self.frame, self.conform, work)
