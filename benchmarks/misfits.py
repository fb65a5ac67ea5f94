"""Measured data whose errors, or whose law, are not what a fit assumes.

python -m benchmarks.misfits FOLDER [NAME ...]

The data belong to their authors and are not part of this repository.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import epgp
from benchmarks.reporting import show

# The equations, the rows to fit, those to predict, and the other arguments of `fit`.
Split = tuple[epgp.PDE, pd.DataFrame, pd.DataFrame, dict[str, Any]]


def drifters(folder: Path) -> Iterator[Split]:
    """Each third of the buoys is predicted from the others."""
    table = pd.read_csv(folder / "drifters" / "data.csv")
    domain = {axis: (table[axis].min(), table[axis].max()) for axis in "xy"}
    for _, test in table.groupby(table["id"] % 3):
        options = {"sensors": "id", "domain": domain}
        yield epgp.PDE("u_x + v_y = 0"), table.drop(test.index), test, options


def magnetic(folder: Path) -> Iterator[Split]:
    """A robot's tracks indoors give another track."""
    train, test = (pd.read_csv(folder / "magnetic" / name) for name in ("train.csv.xz", "test.csv"))
    options = {"sensors": "track", "domain": {"x": (-1.2, 4.7), "y": (-3.4, 1.2)}}
    yield epgp.PDE("curl(B) = 0; div(B) = 0", variables="x y z"), train, test, options


def sphere(folder: Path) -> Iterator[Split]:
    """Microphones on a rigid sphere at 2 kHz. The fit is not told of the sphere."""
    table = pd.read_csv(folder / "sphere" / "data.csv").query("f == 2000")
    table = table.assign(u=table["p_real"] + 1j * table["p_imag"])
    train, test = (table[table["split"] == part][[*"xyzu"]] for part in ("train", "test"))
    yield epgp.catalog.helmholtz(3, k=round(2 * np.pi * 2000 / 346.4, 4)), train, test, {}


def meg(folder: Path) -> Iterator[Split]:
    """Magnetometers in a helmet, each along its own normal. The fit is not told of the head."""
    table = pd.read_csv(folder / "meg" / "data.csv")
    names = [*"xyz", "nx", "ny", "nz", "Bn"]
    train, test = (table[table["split"] == part][names] for part in ("train", "test"))
    options = {"columns": {"Bn": "nx*Bx + ny*By + nz*Bz"}}
    yield epgp.PDE("curl(B) = 0; div(B) = 0", variables="x y z"), train, test, options


SETS = {own.__name__: own for own in (drifters, magnetic, sphere, meg)}


def row(folder: Path, name: str) -> str:
    start, parts = time.perf_counter(), []
    for pde, train, test, options in SETS[name](folder):
        names = list(options.get("columns", pde.unknowns))
        found, truth = epgp.fit(pde, train, **options).predict(test, names), test[names]
        parts.append(np.abs([found.mean - truth, truth, found.reading_std]).reshape(3, -1))
    errors, _, deviations = numbers = np.hstack(parts)
    sizes = " | ".join(f"{size:.3g}" for size in np.sqrt(np.mean(numbers**2, axis=1)))
    inside = np.mean(errors <= 1.96 * deviations)
    return f"`{name}` | {sizes} | {inside:.0%} | {time.perf_counter() - start:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(SETS)}")
    options = parser.parse_args()
    warnings.simplefilter("ignore", epgp.FitWarning)
    rows = (row(options.folder, name) for name in options.names or SETS)
    show("Misfits", "Set | Error | That of zero | Deviation | Inside 95% | Time, s", rows)


if __name__ == "__main__":
    main()
