"""Tables of several runs: their labels, their readings, and the systems that their inputs give."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.equations.variables import input_axis
from epgp.errors import DataError
from epgp.pde import PDE
from epgp.problem.readings import Readings
from epgp.tables.intake import Tables
from epgp.tables.logs import log_rows, read_logs
from epgp.tables.readings import RUN, measurements
from epgp.tables.run_labels import as_labels


@dataclass(frozen=True, eq=False)
class RunTables:
    """Runs are numbered in the order of their `labels`: rising, or for text as they first come."""

    tables: Tables
    labels: Array
    keys: pd.Index
    readings: tuple[Readings, ...]

    @staticmethod
    def _unlabelled(tables: Tables) -> RunTables:
        """One run; or one for each row, if a row has all sensors of a field without time."""
        readings = []
        for block in tables.stream().tally(tuple):
            width = tables.labels.width(block.table)
            is_by_row = width > 1 and tables.pde.time is None and len(tables.parts) == 1
            readings.append(replace(block, runs=block.rows // width * is_by_row))
        count = 1 + max((int(b.runs.max()) for b in readings if b.runs is not None), default=0)
        labels = np.arange(1, count + 1)
        return RunTables(tables, labels, pd.Index(labels), tuple(readings))

    @staticmethod
    def of(tables: Tables, may_lack: bool = False) -> RunTables:
        """The runs of some tables. With `may_lack`, tables without the column of runs are
        accepted."""
        column = tables.labels.run_column
        parts = [log[[RUN, column]][log[RUN] != 0] for log in tables.logs if column in log]
        if not parts and may_lack:
            return RunTables._unlabelled(tables)
        if not sum(map(len, parts)):
            raise DataError(f"`runs` names {column!r}, but no table has such a column.", "runs")
        distinct = pd.concat([own.astype({column: object}) for own in parts]).drop_duplicates(RUN)
        labels = as_labels(distinct[column])
        order = np.argsort(labels) if labels.dtype.kind in "if" else np.arange(len(labels))
        keys, readings = pd.Index(distinct[RUN].to_numpy()[order]), []
        for block in tables.stream().tally(tuple):
            runs = np.zeros(len(block.rows)) if block.runs is None else block.runs
            for row in block.rows[runs == 0][:1] // tables.labels.width(block.table):
                raise DataError(
                    f"Row {row + 1} of table {(block.table or 0) + 1 - tables.first} has a "
                    f"reading, but no {column!r}. Say which run it belongs to.",
                    "runs",
                )
            readings.append(replace(block, runs=keys.get_indexer(pd.Index(runs))))
        return RunTables(tables, labels[order], keys, tuple(readings))

    @property
    def has_inputs(self) -> bool:
        return any(name in log for log in self.tables.logs for name in self.tables.pde.inputs)

    def only_run(self) -> Tables:
        """The tables of a single run, as if they had no column of runs."""
        (pde, _), tables = next(self.statements()), self.tables
        return tables.without_runs(pde)

    def after(self, earlier: Array) -> tuple[Array, Array, Array]:
        """The labels of some `earlier` runs and of these together; then the indices among them of
        the earlier runs, and of these."""
        both = as_labels([*earlier.tolist(), *self.labels.tolist()])
        places, labels = pd.factorize(both, sort=both.dtype.kind in "if")
        return as_labels(labels), places[: len(earlier)], places[len(earlier) :]

    def _constant(self, name: str) -> Array | None:
        """An input's value in each run, unless it varies within some."""
        logs = [log for log in self.tables.logs if name in log]
        if not logs:
            raise DataError(f"The input {name!r} has no column. Name one after it.", "columns")
        cells = np.concatenate([measurements(log, name) for log in logs])
        if np.iscomplexobj(cells):
            raise DataError(f"The input {name!r} is complex. Make an input of each of its parts.")
        by_run = pd.Series(cells).groupby(np.concatenate([log[RUN] for log in logs]))
        ends = by_run.agg(["min", "max"]).dropna()
        if (ends["min"] < ends["max"]).any():
            return None
        values = ends["min"].reindex(self.keys, fill_value=ends["min"].get(0, np.nan)).to_numpy()
        for label in self.labels[np.isnan(values)][:1]:
            raise DataError(f"The input {name!r} has no value in the run {label}. Give it one.")
        return values

    def _logged(self, pde: PDE) -> list[PDE]:
        """The systems with each run's logs. Rows that name no run hold for all."""
        tables, is_timed = self.tables, input_axis(pde.variables) is not None
        logs = [log for log in tables.logs if is_timed and set(pde.inputs) & set(log.columns)]
        groups = [log.groupby(RUN).indices for log in logs]

        def logged(key: int) -> PDE:
            frames = (
                log_rows(pde, log.iloc[rows[own]])
                for log, rows in zip(logs, groups, strict=True)
                for own in {0, key} & set(rows)
            )
            return pde.with_inputs(read_logs(pde, [*frames], tables.noise, tables.labels, ()))

        if all(set(rows) == {0} for rows in groups):
            return [logged(0)] * len(self.keys)
        found = []
        for key, label in zip(self.keys, self.labels, strict=True):
            try:
                found.append(logged(key))
            except DataError as error:
                raise DataError(f"In the run {label}: {error}", *error.options) from None
        return found

    def statements(self) -> Iterator[tuple[PDE, Array]]:
        """Each distinct system, and its runs. An input that is constant in each is a parameter."""
        pde, count = self.tables.pde, len(self.labels)
        constants = {n: own for n in pde.inputs if (own := self._constant(n)) is not None}
        kinds, logs = np.zeros(count, dtype=np.int64), [pde.inputs] * count
        if varying := {name: own for name, own in pde.inputs.items() if name not in constants}:
            plain = pde.with_constants({name: own[0] for name, own in constants.items()})
            logs = [own.inputs for own in self._logged(plain)]
            kinds = pd.factorize(pd.Series([tuple(own.values()) for own in logs]))[0]
        table = pd.DataFrame({RUN: kinds, **constants})
        for runs in table.groupby(list(table.columns), sort=False).indices.values():
            first = np.asarray(runs)[0]
            system = pde.with_constants({name: own[first] for name, own in constants.items()})
            yield system.with_inputs({n: logs[first][n] for n in varying}), np.asarray(runs)
