"""The tables of a fit, of any size: all their readings, and samples of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from epgp.compute.devices import Device
from epgp.errors import DataError
from epgp.inference.fitted import KEPT_READINGS, Fitted
from epgp.inference.readings import Readings
from epgp.inference.settings import HELD_ROWS
from epgp.inference.streaming import LocalRows, Stream
from epgp.labels import NO_LABELS, Labels
from epgp.pde import PDE
from epgp.tables.conventions import TableReader
from epgp.tables.dask_rows import DaskRows, as_dask_frame
from epgp.tables.readings import SENSOR, Intake, StatedNoise, take_in
from epgp.tables.sampling import Survey
from epgp.tables.sensors import with_sensors


def _conformed(
    pde: PDE, labels: Labels, columns: Mapping[str, str] | None, noise: StatedNoise, part: object
) -> pd.DataFrame:
    """A further part of a table whose first rows gave the `labels`."""
    frame = TableReader(pde, labels, columns, noise).read(part)
    return with_sensors(pde, labels.sensor_column, None, frame)[0]


@dataclass(frozen=True, eq=False)
class Tables:
    """Of a Dask table, the `intake` holds only some rows."""

    pde: PDE
    noise: StatedNoise
    parts: tuple[pd.DataFrame | DaskRows, ...]
    intake: Intake
    first: int  # the number of the first table
    labels: Labels

    @staticmethod
    def read(
        pde: PDE,
        data: Any,
        noise: StatedNoise,
        first: int = 0,
        labels: Labels = NO_LABELS,
        columns: Mapping[str, str] | None = None,
    ) -> Tables:
        reader = TableReader(pde, labels, columns, noise)
        parts: list[pd.DataFrame | DaskRows] = []
        column, names = labels.sensor_column, dict.fromkeys(labels.sensors)
        sources = [] if data is None else data if isinstance(data, list | tuple) else [data]
        for table, source in enumerate(sources, first):
            if (frame := as_dask_frame(source)) is None:
                local, found = with_sensors(pde, column, table, reader.read(source))
                parts.append(local)
            else:
                reader.read(frame.partitions[0].map_partitions(pd.DataFrame.head).compute())
                conform = partial(_conformed, pde, reader.labels_so_far, columns, noise)
                parts.append(remote := DaskRows(pde, noise, frame, conform, table))
                found = with_sensors(pde, column, None, remote.survey.candidates)[1]
            names |= dict.fromkeys(found)
        labels = replace(reader.finished(), sensors=tuple(names))
        frames = [part.survey.candidates if isinstance(part, DaskRows) else part for part in parts]
        if column is not None and not first and not any(column in frame for frame in frames):
            headers = ", ".join(
                dict.fromkeys(h for frame in frames for h in frame.columns if h != SENSOR)
            )
            raise DataError(
                f"`sensors` names {column!r}, which is no column. There are {headers or 'none'}.",
                "sensors",
            )
        intake = take_in(pde, frames, noise)
        intake = replace(intake, ignored=tuple(name for name in intake.ignored if name != column))
        blocks = []
        for block in intake.readings:
            part = parts[block.table or 0]
            rows = part.survey.rows[block.rows] if isinstance(part, DaskRows) else block.rows
            blocks.append(replace(block, rows=rows, table=first + (block.table or 0)))
        intake = replace(intake, readings=tuple(blocks))
        return Tables(pde, noise, tuple(parts), intake, first, labels)

    @cached_property
    def _remote(self) -> dict[int, DaskRows]:
        parts = enumerate(self.parts, self.first)
        return {table: part for table, part in parts if isinstance(part, DaskRows)}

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
    def _surveys(self) -> dict[int, Survey]:
        return {
            table: p.survey if isinstance(p, DaskRows) else Survey.of(self.pde, self.noise, p)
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
