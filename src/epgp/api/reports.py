"""Tables that describe a fit: its frequencies, and its residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.compute.blas import one_thread_pool
from epgp.inference.diagnostics import HeldOut, leave_one_out, verdicts
from epgp.inference.fitted import Fitted
from epgp.model.observations import Observations

_KINDS = {
    "lines": "line",
    "modes": "mode",
    "trends": "trend",
    "spectrum": "background",
    "source": "forced",
}


def _components(system: System, z: Array) -> Array:
    """For each frequency, the first of the smallest varieties that it lies on."""
    found = np.full(len(z), -1)
    for chart in sorted((c for c in system.charts if c.primary), key=lambda c: c.dimension):
        generators = chart.variety.generators
        error = (np.abs(generators(z)[..., 0]) / generators.row_sizes(z)).max(axis=1)
        found[(found < 0) & (error < 1e-9)] = chart.variety.index
    return found


def spectrum_table(fitted: Fitted) -> pd.DataFrame:
    system, tables = fitted.system, []
    frame, variables = system.frame, system.pde.variables
    terms = [*fitted.field.terms(), *(("source", block) for block in fitted.particular)]
    if any(kind == "clusters" for kind, _ in terms):
        # The terms of crowded roots cancel, so no amplitude belongs to any one of them.
        roots = system.isolated_solutions
        terms += [("modes", replace(b, coefficients=b.coefficients * np.nan)) for b in roots]
    for kind, block in terms:
        if kind not in _KINDS or not block.size:
            continue
        z = block.frequencies.reshape(-1, system.dimension)
        amplitudes = block.coefficients[..., 0].reshape(len(z), len(block.exponents), -1)
        # Under a real part, a term and its conjugate are one oscillation.
        leading = np.take_along_axis(z.imag, (np.abs(z.imag) > 1e-9).argmax(axis=1)[:, None], 1)
        flipped = leading[:, 0] < 0
        z = np.where(flipped[:, None], z.conj(), z)
        amplitudes = np.where(flipped[:, None, None], amplitudes.conj(), amplitudes)
        _, first, same = np.unique(
            np.round(z, 7) + 0, axis=0, return_index=True, return_inverse=True
        )
        merged = np.zeros((len(first), *amplitudes.shape[1:]), dtype=complex)
        np.add.at(merged, same.ravel(), amplitudes * np.tile(frame.balance, system.copies))
        z = z[first]
        merged = np.where((np.abs(z.imag) > 1e-9).any(axis=1)[:, None, None], merged, merged.real)
        table = {"kind": _KINDS[kind], "component": _components(system, z)}
        table |= {f"frequency_{v}": z[:, i].imag / frame.scale[i] for i, v in enumerate(variables)}
        table |= {
            f"damping_{v}": 0 - z[:, i].real / frame.scale[i] for i, v in enumerate(variables)
        }
        table["amplitude"] = np.linalg.norm(merged, axis=(1, 2))
        tables.append(pd.DataFrame(table))
    joined = pd.concat(tables, ignore_index=True)
    order = np.lexsort((-joined["amplitude"], joined["kind"] == "background"))
    return joined.iloc[order].reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class Checks:
    """Diagnostics of a fit, computed when they are first asked for."""

    fitted: Fitted
    is_part: bool = False  # whether the readings are only some of those that the field has seen

    @cached_property
    def _data(self) -> Observations:
        return self.fitted.observations()

    @cached_property
    def _held(self) -> HeldOut:
        fitted = self.fitted
        complete = fitted.keeps_every_reading and not self.is_part
        with one_thread_pool():
            return leave_one_out(fitted.field, self._data, fitted.noise, complete)

    @cached_property
    def verdicts(self) -> list[str]:
        blocks, copies = self.fitted.readings, self.fitted.system.copies
        measured = np.concatenate([np.full(b.values.size * copies, b.is_measured) for b in blocks])
        with one_thread_pool():
            return verdicts(self._data, self._held, measured) if measured.any() else []

    @cached_property
    def residuals(self) -> pd.DataFrame:
        held, copies, start, tables = self._held, self.fitted.system.copies, 0, []
        for block in self.fitted.readings:
            own = slice(start, start := start + copies * block.values.size)
            parts = held.residual[own].reshape(copies, -1)
            residual = parts[0] if copies == 1 else parts[0] + 1j * parts[1]
            deviation = np.linalg.norm(held.deviation[own].reshape(copies, -1), axis=0)
            table = {
                "table": block.table or 0,
                "is_measured": block.is_measured,
                "row": np.tile(block.rows, len(block.names)),
                "quantity": np.repeat(block.names, len(block.rows)),
                "value": block.values.ravel(),
                "residual": residual,
                "std": deviation,
                "z": residual / deviation,
                "outlier": held.outlier[own].reshape(copies, -1).any(axis=0),
            }
            tables.append(pd.DataFrame(table))
        joined = pd.concat(tables).query("is_measured").drop(columns="is_measured")
        return joined.sort_values(["table", "row"], kind="stable", ignore_index=True)
