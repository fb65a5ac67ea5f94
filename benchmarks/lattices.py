"""Fields with tens of thousands of degrees of freedom, and more.

    python -m benchmarks.lattices [PART ...] [--seeds FIRST LAST]

The parts are fields, growth and peers, and on request gpu. `peers` needs harmonica.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.interpolate import RBFInterpolator

from benchmarks.broad_fields import FIELDS
from benchmarks.isolation import isolated
from benchmarks.reporting import run_parts, show

# From a table and its positions, a function that predicts the table's other columns.
Peer = Callable[[pd.DataFrame, list[str]], Callable[[pd.DataFrame], np.ndarray]]


def run(name: str, scale: float, seed: int, device: str = "cpu") -> tuple[float, ...]:
    """The seconds for the fit and 2000 deviations, the scores, and the lattice's weights."""
    rng = np.random.default_rng(seed)
    field = FIELDS[name](rng, scale)
    table, start = field.table(rng), time.perf_counter()
    scores = field.scores(posterior := field.fit(table, device=device))
    return time.perf_counter() - start, *scores, posterior._fitted.field.lattice.size


def fields(seeds: range) -> None:
    def row(name: str) -> str:
        runs = [isolated(run, name, 1.0, seed) for seed in seeds]
        seconds, errors, covers, widths, weights = np.array([own for own, _ in runs]).T
        return (
            f"{name} | {np.median(weights):,.0f} | {np.median(errors):.1e}, {errors.max():.1e} | "
            f"{covers.min():.0%} to {covers.max():.0%} | {widths.max():.2f} | "
            f"{np.median(seconds):.0f}, {seconds.max():.0f} | {max(p for _, p in runs) / 1e3:.1f}"
        )

    show(
        f"Seeds {seeds.start} to {seeds.stop - 1}. Pairs are the median and the worst.",
        "field | weights | error | coverage | largest width | seconds | peak GB",
        map(row, FIELDS),
    )


def growth(seed: int) -> None:
    def rows() -> Iterator[str]:
        before = 0.0
        for scale in (1, 2, 4):
            (seconds, error, cover, _, weights), peak = isolated(run, "plane flow", scale, seed)
            yield (
                f"{2e5 * scale**2:.1e} | {weights:,} | {error:.1e} | {cover:.0%} | {seconds:.0f} | "
                f"{f'{seconds / before:.1f}' if before else ''} | {peak / 1e3:.1f}"
            )
            before = seconds

    header = "rows | weights | error | coverage | seconds | over the row above | peak GB"
    show("The plane flow, with ever more wavelengths.", header, rows())


def local_rbf(neighbours: int, width: float, smoothing: float) -> Peer:
    def fitted(table: pd.DataFrame, axes: list[str]) -> Callable[[pd.DataFrame], np.ndarray]:
        options = {"kernel": "gaussian", "epsilon": 1 / width, "smoothing": smoothing}
        rbf = RBFInterpolator(table[axes], table.drop(columns=axes), neighbours, **options)
        return lambda points: rbf(points[axes])

    return fitted


def equivalent_sources(depth: float, damping: float) -> Peer:
    from harmonica import EquivalentSourcesGB

    def fitted(table: pd.DataFrame, axes: list[str]) -> Callable[[pd.DataFrame], np.ndarray]:
        sources = EquivalentSourcesGB(
            depth=depth, damping=damping, block_size=0.005, window_size=0.15, random_state=0
        ).fit(tuple(table[axes].to_numpy().T), table["u"].to_numpy())
        return lambda points: sources.predict(tuple(points[axes].to_numpy().T))[:, None]

    return fitted


def _against(name: str, peer: str, options: Iterable[Peer], corner: float, seed: int) -> str:
    """The peer is tuned on held-out rows within a `corner` of the box, and that is not timed."""
    rng = np.random.default_rng(seed)
    field = FIELDS[name](rng, 1.0)
    table, axes = field.table(rng), list(field.read)
    part = table[table[["x", "y"]].max(axis=1) < corner].sample(frac=1, random_state=0)
    held, rest = part[:500], part[500:]

    def held_out_error(option: Peer) -> float:
        return float(np.std(option(rest, axes)(held) - held.drop(columns=axes).to_numpy()))

    best, start = min(options, key=held_out_error), time.perf_counter()
    errors = best(table, axes)(field.wanted) - field.truth(field.wanted).to_numpy()
    theirs, their_seconds = np.sqrt(np.mean(errors**2)), time.perf_counter() - start
    seconds, ours, *_ = run(name, 1.0, seed)
    return (
        f"{name} | {peer} | {theirs:.1e} | {their_seconds:.0f} | {ours:.1e} | {seconds:.0f} | "
        f"{ours / theirs:.2f}"
    )


def peers(seed: int) -> None:
    def rows() -> Iterator[str]:
        grid = product((50, 150), (0.004, 0.006, 0.009), (1e-5, 1e-4, 1e-3, 1e-2))
        options = (local_rbf(*own) for own in grid)
        yield _against("plane flow", "SciPy's local `RBFInterpolator`", options, 0.3, seed)
        grid = product((0.01, 0.02, 0.04), (1e-3, 1e-1, 10.0))
        options = (equivalent_sources(*own) for own in grid)
        yield _against("survey", "harmonica's `EquivalentSourcesGB`", options, 0.3, seed)

    header = "field | peer | its error | its seconds | our error | our seconds | ratio of errors"
    show("Against each field's own tool, tuned on held-out rows.", header, rows())


def gpu(seed: int) -> None:
    def row(name: str, scale: float) -> str:
        (slow, error, *_), (fast, other, *_) = (run(name, scale, seed, d) for d in ("cpu", "cuda"))
        return f"{name}, scale {scale} | {slow:.0f} | {fast:.0f} | {error:.2e} | {other:.2e}"

    run("plane flow", 0.2, seed, "cuda")  # loads the libraries
    header = "field | processor, seconds | GPU, seconds | error | error on the GPU"
    show("The whole fit.", header, (row(*own) for own in [("sea", 1), ("plane flow", 2)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--seeds", nargs=2, type=int, default=(100, 103))
    options = parser.parse_args()
    seeds = range(*options.seeds)
    parts = {
        "fields": lambda: fields(seeds),
        "growth": lambda: growth(seeds[0]),
        "peers": lambda: peers(seeds[0]),
        "gpu": lambda: gpu(seeds[0]),
    }
    run_parts(parser, parts, options.parts)


if __name__ == "__main__":
    main()
