"""The tables that check a fit: its residuals, its sensors, and its cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.diagnostics.held_out import (
    HeldOut,
    holds_out_groups,
    leave_one_out,
    residuals,
    sensor_gains,
    shared_errors,
    wild_limit,
)
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.inference.verdicts import Diagnosis
from epgp.precision import SLIGHT
from epgp.problem.readings import Readings, count_readings, sensor_keys
from epgp.settings import KERNEL_ROWS, Z95
from epgp.tables.dates import describe_position
from epgp.tables.sensors import key_of


def _index(fitted: Fitted, readings: Sequence[Readings]) -> pd.DataFrame:
    """A row for each observation of some readings. A complex one has two, one for each `part`."""
    copies, labels, parts = fitted.system.copies, fitted.labels, []
    for block in readings or [fitted.readings[0].take(slice(0))]:
        count, size = len(block.names) * copies, len(block.rows)
        columns = {
            "table": block.table if block.is_measured else -1,
            "row": np.tile(block.rows // labels.width(block.table), count),
            "quantity": np.tile(np.repeat(np.array(block.names, dtype=object), size), copies),
            "part": np.repeat(np.arange(copies), block.values.size),
            "value": np.tile(block.values.ravel(), copies),
            "key": np.tile(sensor_keys(fitted.system, block), count),
        }
        parts.append(pd.DataFrame(columns))
    index = pd.concat(parts, ignore_index=True)
    if labels.widths:
        index.insert(2, "sensor", index["key"].map({key_of(name): name for name in labels.sensors}))
    return index


def _joined_parts(values: Array, index: pd.DataFrame) -> tuple[Array, Array]:
    """Each reading's value from its real and any imaginary part, and its modulus."""
    is_real = index["part"].to_numpy() == 0
    joined = values[is_real] if is_real.all() else values[is_real] + 1j * values[~is_real]
    return joined, np.abs(joined)


@dataclass(frozen=True, eq=False)
class Checks:
    """Diagnostics of a fit, computed when they are first asked for."""

    fitted: Fitted

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return Diagnosis(self.fitted, self._sensor_names)

    @cached_property
    def _index(self) -> pd.DataFrame:
        return _index(self.fitted, self.fitted.fullest.readings)

    @property
    def wild(self) -> pd.DataFrame:
        """The readings that were left out."""
        return (
            _index(self.fitted, self.fitted.wild).query("part == 0").sort_values(["table", "row"])
        )

    @cached_property
    def _sensors(self) -> Array:
        """For each observation, its sensor's number; −1 if it has none."""
        keys = self._index["key"].to_numpy()
        return np.where(keys == 0, -1, pd.factorize(keys)[0])

    def _places(self, rows: Array) -> dict[str, Array]:
        """Where in space some observations were made."""
        system = self.fitted.system
        positions = system.frame.positions(self._diagnosis.data.points[rows])
        time = system.pde.time
        return {
            v: positions[:, axis] for axis, v in enumerate(system.pde.variables) if axis != time
        }

    def _sensor_names(self, rows: Array) -> list[str]:
        """The sensors of some observations, by their labels or else by their places."""
        labels, places = self.fitted.labels, self._places(rows)
        names = {key_of(name): name for name in labels.sensors}
        return [
            names.get(key)
            or ", ".join(
                f"{v} = {describe_position(labels, v, own[i])}" for v, own in places.items()
            )
            or "1"
            for i, key in enumerate(self._index["key"].to_numpy()[rows].tolist())
        ]

    @cached_property
    def _verdicts(self) -> tuple[list[str], bool]:
        if not self.fitted.count:
            return [], False
        with one_thread_pool():
            return self._diagnosis.verdicts(self._sensors)

    @property
    def verdicts(self) -> list[str]:
        return self._verdicts[0]

    @property
    def complaints(self) -> list[str]:
        return self.verdicts if self._verdicts[1] else []

    def residuals_of(self, readings: Sequence[Readings], is_complete: bool) -> pd.DataFrame:
        """The leave-one-out table of fitted readings and outliers.

        Unless the readings are complete, the field has seen others too. Each residual r then
        becomes r/(1 − h), with the leverage h = posterior variance/noise variance.
        """
        fit = self.fitted.fullest
        fit = replace(fit, readings=(*readings, *fit.wild))
        data, index = fit.observations(), _index(fit, fit.readings)
        is_wild = np.arange(data.size) >= count_readings(readings) * fit.system.copies
        with one_thread_pool():
            if is_complete:
                held = leave_one_out(fit.field, data, fit.noise, is_wild)
            else:
                noise = data.errors(fit.noise).diagonal
                doubt = np.concatenate([fit.field.variance(probe) for probe in data.probes])
                shares = np.where(
                    is_wild, 1 + doubt / noise, np.maximum(1 - doubt / noise, SLIGHT) ** -1
                )
                misses = residuals(fit.field, data) * np.where(is_wild, 1, shares)
                deviations = np.sqrt(noise * shares)
                held = HeldOut(
                    misses, deviations, np.abs(misses) > wild_limit(data.size) * deviations
                )
        table = index.query("part == 0").drop(columns=["part", "key"])
        table["residual"] = _joined_parts(held.residual, index)[0]
        table["std"] = _joined_parts(held.deviation, index)[1]
        table["z"] = table["residual"] / table["std"]
        table["outlier"] = _joined_parts(1.0 * (held.outlier | is_wild), index)[1] > 0
        return table.query("table >= 0").sort_values(
            ["table", "row"], kind="stable", ignore_index=True
        )

    @cached_property
    def residuals(self) -> pd.DataFrame:
        return self.residuals_of(self.fitted.fullest.readings, self.fitted.keeps_every_reading)

    def sensors(self) -> pd.DataFrame:
        fit, data = self.fitted.fullest, self._diagnosis.data
        if data.channels is None or not (
            data.has_series or (fit.labels.sensors or fit.noise.shared) and len(data.channels.chain)
        ):
            raise DataError(
                "These data have no sensors that read again and again with some noise. "
                "Name the column that tells them in `sensors`, and fit again.",
                "sensors",
            )
        with one_thread_pool():
            offsets, deviations, drifts = shared_errors(fit.spread, data, fit.noise)
            gains = sensor_gains(fit.spread, data, fit.noise) if fit.noise.error("gain") else ()
        chain, labels = data.channels.chain, data.channels.labels
        starts = np.isinf(data.channels.steps)
        first = chain[starts]
        index = self._index.iloc[first].assign(channel=np.arange(len(first)), first=first)
        index = index.assign(number=self._sensors[first]).sort_values(
            ["number", "quantity", "part"]
        )
        order, table = index["channel"].to_numpy(), index.query("part == 0")
        own, counts = table["channel"].to_numpy(), np.bincount(labels)
        rows = self.wild.groupby(["key", "quantity"])["row"].agg(sorted).to_dict()
        # Averaging the offsets from the first place returns a fixed sensor's place exactly.
        places = {
            name: (at[starts] + np.bincount(labels, at - at[starts][labels]) / counts)[own]
            for name, at in self._places(chain).items()
        }
        wild_rows = [
            rows.get(pair, []) for pair in zip(table["key"], table["quantity"], strict=True)
        ]
        columns = {
            "sensor": self._sensor_names(table["first"].to_numpy()),
            "quantity": table["quantity"].to_numpy(),
            **places,
            "readings": counts[own],
            "offset": _joined_parts(offsets[order], index)[0],
            "offset_std": _joined_parts(deviations[order], index)[1],
            **{name: v[own] for name, v in zip(("gain", "gain_std"), gains, strict=False)},
            "drift": _joined_parts(drifts[order], index)[1],
            "wild": list(map(len, wild_rows)),
            "wild_rows": wild_rows,
        }
        return pd.DataFrame(columns)

    def _folds(self, by: Any) -> tuple[Array | None, dict[int, Any]]:
        """Each observation's fold, −1 for none, and the folds' names. None is leave-one-out."""
        fit, data, index = self.fitted, self._diagnosis.data, self._index
        has_sensors = self._sensors.max() > 0 and (data.has_series or bool(fit.labels.sensors))
        usual = "sensor" if has_sensors and holds_out_groups(fit.field) else "row"
        by = usual if by is None else by
        if not isinstance(by, str):
            if np.ndim(by) != 1 or index["table"].max() > 0 or len(by) <= index["row"].max():
                raise DataError("`by` must have a label for each row of the fit's only table.")
            labels = np.asarray(by)[index["row"].where(index["table"] == 0, 0)]
        elif by in fit.system.pde.variables:
            labels = fit.system.frame.positions(data.points)[:, fit.system.pde.variables.index(by)]
            labels = np.array([float(f"{value:.12g}") for value in labels])
        elif by in ("sensor", "sensors", fit.labels.sensor_column) and has_sensors:
            first = np.unique(self._sensors, return_index=True)[1]
            return self._sensors, dict(
                zip(self._sensors[first], self._sensor_names(first), strict=True)
            )
        elif by in ("row", "rows"):
            return None, {}
        else:
            raise DataError(
                f'Cannot hold out by {by!r:.40}. Give "row", a variable, a label for each row, or '
                '"sensor" for a fit that has sensors.',
                "sensors",
            )
        numbers, distinct = pd.factorize(labels)
        return np.where(index["table"] < 0, -1, numbers), dict(enumerate(distinct))

    def cross_validated(self, by: Any) -> pd.DataFrame:
        if not self.fitted.count:
            raise DataError("This model has no measurements to hold out.")
        folds, names = self._folds(by)
        with one_thread_pool():
            rows, held = self._diagnosis.held_out(folds, KERNEL_ROWS)
        index = self._index.iloc[rows]
        table = pd.DataFrame(
            {
                "fold": 0 if folds is None else folds[rows],
                "quantity": index["quantity"],
                "readings": index["part"] == 0,
                "error": held.residual**2,
                "expected": held.deviation**2,
                "z": held.scores**2,
                "coverage": np.abs(held.scores) <= Z95,
            }
        )
        groups = table[(table["fold"] >= 0) & (index["table"] >= 0)].groupby(["fold", "quantity"])
        table = groups.mean().assign(readings=groups["readings"].sum()).reset_index()
        table[["error", "expected", "z"]] **= 0.5
        table.insert(0, "held_out", [names.get(fold, "each row") for fold in table.pop("fold")])
        return table
