"""The table of a fit's frequencies."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.errors import EPGPError
from epgp.inference.fitted import Fitted
from epgp.precision import NEGLIGIBLE

_KINDS = {
    "lines": "line",
    "modes": "mode",
    "trends": "trend",
    "spectrum": "background",
    "tones": "background",
    "source": "forced",
}


def _components(system: System, z: Array) -> Array:
    """For each frequency, the index of the variety of least dimension that holds it; −1 if none
    does."""
    found = np.full(len(z), -1)
    for chart in sorted((c for c in system.charts if c.primary), key=lambda c: c.dimension):
        found[(found < 0) & (chart.variety.misses(z) < NEGLIGIBLE)] = chart.variety.index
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
        if kind not in _KINDS or not block.size or not isinstance(block, Exponentials):
            continue
        z = block.frequencies.reshape(-1, system.dimension)
        amplitudes = block.coefficients[..., 0].reshape(len(z), len(block.exponents), -1)
        # Under a real part, a term and its conjugate are one oscillation.
        leading = np.take_along_axis(
            z.imag, (np.abs(z.imag) > NEGLIGIBLE).argmax(axis=1)[:, None], 1
        )
        flipped = leading[:, 0] < 0
        z = np.where(flipped[:, None], z.conj(), z)
        amplitudes = np.where(flipped[:, None, None], amplitudes.conj(), amplitudes)
        _, first, same = np.unique(
            np.round(z, 7) + 0, axis=0, return_index=True, return_inverse=True
        )
        merged = np.zeros((len(first), *amplitudes.shape[1:]), dtype=complex)
        np.add.at(merged, same.ravel(), amplitudes * np.tile(frame.balance, system.copies))
        z = z[first]
        merged = np.where(
            (np.abs(z.imag) > NEGLIGIBLE).any(axis=1)[:, None, None], merged, merged.real
        )
        table = {"kind": _KINDS[kind], "component": _components(system, z)}
        table |= {f"frequency_{v}": z[:, i].imag / frame.scale[i] for i, v in enumerate(variables)}
        table |= {
            f"damping_{v}": 0 - z[:, i].real / frame.scale[i] for i, v in enumerate(variables)
        }
        table["amplitude"] = np.linalg.norm(merged, axis=(1, 2))
        tables.append(pd.DataFrame(table))
    if not tables:
        raise EPGPError(
            "This field has no waves: it is an ODE's path, or is made of poles; see `sources()`."
        )
    joined = pd.concat(tables, ignore_index=True)
    order = np.lexsort((-joined["amplitude"], joined["kind"] == "background"))
    return joined.iloc[order].reset_index(drop=True)
