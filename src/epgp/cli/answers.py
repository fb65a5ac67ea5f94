"""The tables and pictures of `epgp integral` and `epgp modes`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from epgp.api.posterior import Posterior
from epgp.tables.files import replacing


def integral_table(
    posterior: Posterior,
    quantities: Sequence[str],
    walls: Sequence[str],
    at: Mapping[str, Sequence[float | str]],
) -> pd.DataFrame:
    """A row for each quantity, wall and time."""
    parts, given = [], {name: own if own[1:] else own[0] for name, own in at.items()}
    for quantity, wall in product(quantities, walls or [""]):
        found = posterior.integral(quantity, wall or None, given)
        numbers = {"integral": np.ravel(found.mean), "integral_std": np.ravel(found.std)}
        parts.append(pd.DataFrame({"quantity": quantity, "over": wall, **given, **numbers}))
    return pd.concat(parts, ignore_index=True)


def mode_table(modes: Sequence[Posterior], name: str) -> pd.DataFrame:
    rows = [
        (n, own.parameters[name].value, own.parameters[name].std) for n, own in enumerate(modes, 1)
    ]
    return pd.DataFrame(rows, columns=["mode", name, f"{name}_std"])


def draw_modes(modes: Sequence[Posterior], name: str, path: Path) -> None:
    from matplotlib.figure import Figure

    columns = math.ceil(math.sqrt(len(modes)))
    rows = math.ceil(len(modes) / columns)
    figure = Figure(figsize=(4 * columns, 3.2 * rows), layout="constrained")
    for number, mode in enumerate(modes, 1):
        panel = figure.add_subplot(rows, columns, number)
        mode.plot(kind="mean", ax=panel)
        panel.set_title(f"{name} = {mode.parameters[name].value:.8g}")
    with replacing(path) as draft:
        figure.savefig(draft, dpi=120, format=path.suffix[1:].lower())
