"""The tables of a fit, of any size: all their readings, and samples of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from epgp.compute.devices import Device
from epgp.errors import DataError
from epgp.inference.fitted import KEPT_READINGS, Fitted
from epgp.labels import NO_LABELS, Labels
from epgp.pde import PDE
from epgp.problem.readings import Readings
from epgp.problem.stream import LocalRows, Stream
from epgp.settings import HELD_ROWS
from epgp.tables.conventions import TableReader, Traits
from epgp.tables.dask_rows import DaskRows, as_dask_frame, summed
from epgp.tables.headers import find_header
from epgp.tables.logs import input_rows, read_logs
from epgp.tables.readings import RUN, Intake, StatedNoise, take_in
from epgp.tables.sampling import SampleCandidates
from epgp.tables.shapes.reading import Shapes, with_shapes
from epgp.tables.text import split_header
from epgp.tables.wide import placed_columns

Columns = Mapping[Any, str] | None


def stated_labels(
    pde: PDE,
    sensors: object,
    header: object,
    missing: object,
    positions: object,
    runs: object = None,
) -> Labels:
    """The labels from the arguments of `fit` that say how its tables are to be read."""
    if sensors is not None and not isinstance(sensors, str):
        raise DataError(f"`sensors` is {sensors!r:.40}. Give the name of a column.", "sensors")
    if runs is not None and (not isinstance(runs, str) or runs in (*pde.variables, *pde.unknowns)):
        raise DataError(
            f"`runs` is {runs!r:.40}. Give the name of a column that is no variable or unknown.",
            "runs",
        )
    if isinstance(header, str):
        header = split_header(header)
    if header is not None and not isinstance(header, Iterable):
        raise DataError('`header` must name the columns, as in header="x y u v".', "header")
    codes = (
        missing if isinstance(missing, list | tuple | set) else [missing] * (missing is not None)
    )
    return Labels(
        columns=() if positions is None else tuple(placed_columns(pde, positions).items()),
        sensor_column=sensors,
        run_column=runs,
        header=tuple(map(str, () if header is None else header)),
        missing=tuple(str(code).strip() for code in codes),
    )


def _traits(pde: PDE, labels: Labels, columns: Columns, noise: StatedNoise, part: object) -> Traits:
    return TableReader(pde, labels, columns, noise).traits(part)


def _conformed(
    pde: PDE, labels: Labels, columns: Columns, noise: StatedNoise, whole: Traits, part: object
) -> pd.DataFrame:
    """A part of a table whose first rows gave the `labels`."""
    reader = TableReader(pde, labels, columns, noise)
    return reader.with_sensors(reader.read(part, whole=whole), None)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Refusals start with the file's name."""
    try:
        yield
    except DataError as error:
        if not isinstance(source, str | os.PathLike) or str(source) in str(error):
            raise
        raise DataError(f"{source}: {error}", *error.options) from None


@dataclass(frozen=True, eq=False)
class Tables:
    """The tables of a fit, read and checked. Of a Dask table, the `intake` holds only the
    candidates for a sample."""

    pde: PDE
    noise: StatedNoise
    parts: tuple[pd.DataFrame | DaskRows, ...]
    intake: Intake
    first: int  # the number of the first table
    labels: Labels
    logs: tuple[pd.DataFrame, ...]  # the `input_rows` of each table

    @staticmethod
    def read(
        pde: PDE,
        data: Any,
        noise: StatedNoise,
        first: int = 0,
        labels: Labels = NO_LABELS,
        columns: Columns = None,
        rate: float | None = None,
        kept_until: float | None = None,
    ) -> Tables:
        """Read the tables in `data`, which are numbered from `first` on.

        The `pde` of the result has the inputs' logs, unless each run has its own. With
        `kept_until`, they extend the logs that it had, as in `read_logs`.
        """
        reader, widths = TableReader(pde, labels, columns, noise, rate), dict(labels.widths)
        parts: list[pd.DataFrame | DaskRows] = []
        logs: list[pd.DataFrame] = []
        sources = [] if data is None else data if isinstance(data, list | tuple) else [data]
        for table, source in enumerate(sources, first):
            with naming(source):
                if (frame := as_dask_frame(source)) is None:
                    parts.append(local := reader.with_sensors(reader.read(source), table))
                    logs.append(input_rows(pde, labels.run_column, local))
                elif rate is not None:
                    raise DataError(
                        "`rate` cannot count the rows of a table in partitions. Add a column of "
                        "times, or load the table into memory.",
                        "rate",
                    )
                else:
                    traits = partial(_traits, pde, reader.labels_so_far, columns, noise)
                    head = frame.partitions[0].map_partitions(pd.DataFrame.head).compute()
                    reader.read(head, whole=(whole := summed(frame, traits)))
                    conform = partial(_conformed, pde, reader.labels_so_far, columns, noise, whole)
                    remote = DaskRows(pde, noise, frame, conform, table)
                    logs.append(remote.logs(labels.run_column))
                    parts.append(remote if remote.count else logs[-1])
                    reader.with_sensors(remote.survey.candidates, None)
            widths |= {table: reader.width} if reader.width > 1 else {}
        listed, column = [header for header, _ in labels.columns], labels.sensor_column
        labels = replace(reader.finished(), widths=tuple(widths.items()))
        if not first and listed and all(find_header(h, list(reader.seen)) is None for h in listed):
            raise DataError(
                f"No table has any of the columns that `positions` lists, such as {listed[0]!r}. "
                f"The columns are {', '.join(reader.seen) or 'none'}.",
                "positions",
            )
        frames = [part.survey.candidates if isinstance(part, DaskRows) else part for part in parts]
        if column is not None and not first and not any(column in frame for frame in frames):
            raise DataError(
                f"`sensors` names {column!r}, which is no column. "
                f"There are {', '.join(reader.seen) or 'none'}.",
                "sensors",
            )
        with naming(sources[0] if len(sources) == 1 else None):
            if labels.run_column is None:
                seen = [*reader.seen]
                pde = pde.with_inputs(read_logs(pde, logs, noise, labels, seen, kept_until))
            intake = take_in(pde, frames, noise)
        used = column, labels.run_column
        ignored = (name for name in (*intake.ignored, *reader.ignored) if name not in used)
        intake = replace(intake, ignored=tuple(ignored))
        blocks = []
        for block in intake.readings:
            part = parts[block.table or 0]
            rows = part.survey.rows[block.rows] if isinstance(part, DaskRows) else block.rows
            blocks.append(replace(block, rows=rows, table=first + (block.table or 0)))
        intake = replace(intake, readings=tuple(blocks))
        return Tables(pde, noise, tuple(parts), intake, first, labels, tuple(logs))

    def with_shapes(self, shapes: Shapes) -> Tables:
        return replace(self, pde=with_shapes(self.pde, shapes, self.labels))

    def without_runs(self, pde: PDE) -> Tables:
        """The tables of a single run with the system `pde`. Its tracks may then be sensors."""
        labels = replace(self.labels, run_column=None)
        reader = TableReader(pde, labels)
        parts = tuple(
            own
            if isinstance(own, DaskRows)
            else reader.with_sensors(own.drop(columns=RUN, errors="ignore"), n)
            for n, own in enumerate(self.parts)
        )
        intake, labels = self.intake, replace(labels, sensors=reader.labels_so_far.sensors)
        if not self.is_remote:
            frames = [own for own in parts if isinstance(own, pd.DataFrame)]
            intake = replace(intake, readings=take_in(self.pde, frames, self.noise).readings)
        return replace(self, pde=pde, parts=parts, intake=intake, labels=labels)

    @cached_property
    def _remote(self) -> dict[int, DaskRows]:
        parts = enumerate(self.parts, self.first)
        return {table: part for table, part in parts if isinstance(part, DaskRows)}

    @property
    def is_remote(self) -> bool:
        return bool(self._remote)

    def stream(self, device: Device | None = None) -> Stream:
        local = tuple(block for block in self.intake.readings if block.table not in self._remote)
        return Stream((LocalRows(local), *self._remote.values()), device)

    @cached_property
    def count(self) -> int:
        return self.stream().count

    @property
    def is_at_hand(self) -> bool:
        """Whether the intake has every reading."""
        return LocalRows(self.intake.readings).count == self.count

    @property
    def is_large(self) -> bool:
        return self.count > HELD_ROWS or not self.is_at_hand

    @cached_property
    def _surveys(self) -> dict[int, SampleCandidates]:
        return {
            table: p.survey
            if isinstance(p, DaskRows)
            else SampleCandidates.of(self.pde, self.noise, p)
            for table, p in enumerate(self.parts, self.first)
            if any(block.table == table for block in self.intake.readings)
        }

    def _sample(self, size: int) -> tuple[Readings, ...]:
        surveys = self._surveys.items()
        return tuple(b for table, s in surveys for b in s.sample(size / self.count, table))

    @property
    def held(self) -> tuple[Readings, ...]:
        """The readings that a search holds in memory."""
        return self._sample(HELD_ROWS) if self.is_large else self.intake.readings

    @property
    def kept(self) -> tuple[Readings, ...]:
        """The readings that a posterior keeps for its diagnostics."""
        whole = self.is_at_hand and self.count <= KEPT_READINGS
        return self.intake.readings if whole else self._sample(HELD_ROWS)

    def recorded(self, fitted: Fitted, ignored: Sequence[str] = ()) -> Fitted:
        """The fit, with its account of these tables and of the columns `ignored` in others."""
        if self.is_large and not self.first:
            fitted = fitted.of_table(self.kept, self.count)
        ignored = tuple(dict.fromkeys((*ignored, *self.intake.ignored)))
        relaxed = fitted.relaxed and replace(fitted.relaxed, labels=self.labels)
        return replace(fitted, ignored=ignored, labels=self.labels, relaxed=relaxed)
