"""The tables of a fit, of any size: all their readings, and samples of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from epgp.api.cluster import DaskRows, as_dask_frame
from epgp.api.data import Intake, Noise, take_in
from epgp.api.survey import Survey
from epgp.compute.devices import Device
from epgp.inference.fitted import KEPT_READINGS, SAMPLED_READINGS, Fitted
from epgp.inference.readings import Readings
from epgp.inference.streaming import LocalRows, Stream
from epgp.io.conventions import TableReader, read_again
from epgp.labels import NO_LABELS, Labels
from epgp.pde import PDE

_IN_MEMORY_READINGS = 6000
_STRUCTURE_READINGS = 1750


@dataclass(frozen=True, eq=False)
class Tables:
    """Of a Dask table, the `intake` holds only some rows."""

    pde: PDE
    noise: Noise
    parts: tuple[pd.DataFrame | DaskRows, ...]
    intake: Intake
    first: int  # the number of the first table
    labels: Labels

    @staticmethod
    def read(
        pde: PDE,
        data: Any,
        noise: Noise,
        first: int = 0,
        labels: Labels = NO_LABELS,
        columns: Mapping[str, str] | None = None,
    ) -> Tables:
        reader = TableReader(pde, labels, columns, noise)
        parts: list[pd.DataFrame | DaskRows] = []
        for source in [] if data is None else data if isinstance(data, list | tuple) else [data]:
            if (frame := as_dask_frame(source)) is None:
                parts.append(reader.read(source))
            else:
                reader.read(frame.partitions[0].map_partitions(pd.DataFrame.head).compute())
                conform = partial(read_again, pde, reader.labels_so_far, columns, noise)
                parts.append(DaskRows(pde, noise, frame, conform))
        labels = reader.finished()
        frames = [part.survey.candidates if isinstance(part, DaskRows) else part for part in parts]
        intake = take_in(pde, frames, noise)
        blocks = []
        for block in intake.readings:
            part = parts[block.table]
            rows = part.survey.rows[block.rows] if isinstance(part, DaskRows) else block.rows
            blocks.append(replace(block, rows=rows, table=first + block.table))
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
        return self.count > _IN_MEMORY_READINGS or not self.is_at_hand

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
    def for_structure(self) -> tuple[Readings, ...]:
        """The readings on which a prior is chosen."""
        return self._sample(_STRUCTURE_READINGS) if self.is_large else self.intake.readings

    @property
    def kept(self) -> tuple[Readings, ...]:
        """The readings that a posterior keeps for its diagnostics."""
        whole = self.is_at_hand and self.count <= KEPT_READINGS
        return self.intake.readings if whole else self._sample(SAMPLED_READINGS)

    def recorded(self, fitted: Fitted) -> Fitted:
        """The fit, with its account of these tables."""
        if self.is_large:
            conditions = (block for block in fitted.readings if block.table < 0)
            fitted = replace(fitted, readings=(*self.kept, *conditions), count=self.count)
        return replace(fitted, ignored=self.intake.ignored, labels=self.labels)
