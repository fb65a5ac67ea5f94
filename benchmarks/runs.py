"""Fits of many runs, rough sources, and walls by parametrisation.

    python -m benchmarks.runs [PART ...] [--seeds FIRST LAST]

The parts are poisson, frames, bins, body, predators and growth, and on request sparse.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import epgp
from benchmarks import many_runs
from benchmarks.isolation import isolated
from benchmarks.many_runs import SQUARE, grid, long_table
from benchmarks.reporting import run_parts, show

FLOW = "u_x + v_y = 0"
Result = TypeVar("Result")


def _timed(job: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def _scores(
    posterior: epgp.Posterior, truth: pd.DataFrame, names: list[str]
) -> tuple[float, float]:
    """The root mean square error, and the coverage."""
    found = posterior.predict(truth.drop(columns=names), names)
    errors = (found.mean - truth[names]).abs().to_numpy()
    return np.sqrt(np.mean(errors**2)), np.mean(errors <= 1.96 * found.std.to_numpy())


def _table(title: str, header: str, row: Callable[[int], Sequence[str]], seeds: range) -> None:
    show(title, f"seed | {header}", (" | ".join([str(seed), *row(seed)]) for seed in seeds))


def _poisson(read: str, wanted: str, seed: int) -> list[str]:
    rng, line = np.random.default_rng(seed), np.linspace(0, 1, 128)
    fields, places = many_runs.rough_sources(rng), rng.choice(128**2, 500, replace=False)
    table = long_table(grid(x=line, y=line).iloc[places], **{read: fields[read][:, places]})
    pde, start = epgp.PDE("u_xx + u_yy = f", unknowns="u f"), time.perf_counter()
    found = epgp.fit(pde, table, runs="run", conditions=SQUARE).predict_grid(wanted, x=line, y=line)
    seconds, errors = (
        time.perf_counter() - start,
        found.mean[wanted].values.reshape(100, -1) - fields[wanted],
    )
    error = np.mean(np.linalg.norm(errors, axis=1) / np.linalg.norm(fields[wanted], axis=1))
    cover = np.mean(np.abs(errors) <= 1.96 * found.std[wanted].values.reshape(100, -1))
    return [f"{error:.2%}", f"{cover:.0%}", f"{seconds:.0f}"]


def poisson(seeds: range) -> None:
    for read, wanted in ("fu", "uf"):
        title = f"{wanted} from 500 readings of {read}, in 100 runs."
        _table(title, "error | coverage | seconds", partial(_poisson, read, wanted), seeds)


def _frames(seed: int) -> list[str]:
    rng, line, pde = np.random.default_rng(seed), np.linspace(0, 1, 40), epgp.PDE(FLOW)
    truth = many_runs.flows(rng, grid(x=line, y=line), 1000, 8)
    table = truth + rng.normal(0, [0, 0, 0, 0.05, 0.05], truth.shape)
    table, first = table[rng.random(len(table)) > 0.05], truth.query("run == 0")
    one, alone = _timed(lambda: epgp.fit(pde, table.query("run == 0").drop(columns="run")))
    every, together = _timed(lambda: epgp.fit(pde, table, runs="run"))
    together += _timed(lambda: every.predict(truth))[1]
    errors = (_scores(own, first, ["u", "v"])[0] for own in (one, every))
    cover = _scores(every, truth, ["u", "v"])[1]
    return [
        *map("{:.4f}".format, errors),
        f"{cover:.0%}",
        f"{together:.0f}",
        f"{together / alone:.1f}",
    ]


def frames(seeds: range) -> None:
    header = "error alone | error among 1000 | coverage | seconds | times one frame's"
    _table("1000 flows on a grid of 40 by 40, each without a twentieth.", header, _frames, seeds)


def _distance(posterior: epgp.Posterior, places: np.ndarray) -> float:
    """The mean over the true places of the distance to the nearest source, on either side."""
    found = posterior.sources()[["x", "y", "z"]].to_numpy()
    found = np.column_stack([found[:, :2], np.abs(found[:, 2])])
    return np.linalg.norm(found - places[:, None], axis=2).min(axis=1, initial=np.inf).mean()


def _bins(seed: int) -> list[str]:
    table, places = many_runs.loudspeakers(np.random.default_rng(seed))
    pde = epgp.PDE("p_xx + p_yy + p_zz + k^2*p = 0", inputs="k")
    every, seconds = _timed(lambda: epgp.fit(pde, table, runs="run"))
    chosen = (table.query(f"run == {run}") for run in range(5, 200, 10))
    alone = np.median([_distance(epgp.fit(pde, own, runs="run"), places) for own in chosen])
    together, count = _distance(every, places), len(every.sources())
    return [
        f"{count}",
        f"{together:.4f}",
        f"{alone:.3f}",
        f"{alone / together:.0f}",
        f"{seconds:.0f}",
    ]


def bins(seeds: range) -> None:
    header = "sources | distance | median of 20 single frequencies | ratio | seconds"
    _table("Two loudspeakers, from 200 frequencies.", header, _bins, seeds)


def _body(seed: int) -> list[str]:
    rng = np.random.default_rng(seed)
    a, b = rng.uniform([0.4, 0.15], [0.6, 0.3]).round(2)
    table, truth = (many_runs.round_ellipse(rng, count, a, b) for count in (200, 1000))
    table += rng.normal(0, [0, 0, 0.02, 0.02], table.shape)
    pde, wall = epgp.PDE("div(U) = 0", variables="x y"), f"(x/{a})^2 + (y/{b})^2 = 1"
    posterior, seconds = _timed(lambda: epgp.fit(pde, table, conditions=f"dot(U, n) = 0 on {wall}"))
    c, s = np.cos(turns := np.linspace(0, 2 * np.pi, 99)), np.sin(turns)
    draws = posterior.sample({"x": a * c, "y": b * s}, 5)
    through = np.abs((draws["Ux"] * c / a + draws["Uy"] * s / b) / np.hypot(c / a, s / b)).max()
    error, cover = _scores(posterior, truth, ["Ux", "Uy"])
    return [f"{error:.3f}", f"{cover:.0%}", f"{float(through):.0e}", f"{seconds:.1f}"]


def body(seeds: range) -> None:
    header = "error | coverage | flow of samples through the wall | seconds"
    _table("A flow round an ellipse, from 200 vectors with a noise of 0.02.", header, _body, seeds)


def predators(seeds: range) -> None:
    """The reference is least squares on all runs together, from the truth."""
    times, rates, found = np.linspace(0, 15, 30), np.array([1.1, 0.4, 0.4, 0.1]), []
    equations = "x' = a*x - b*x*y; y' = d*x*y - c*y"
    pde = epgp.PDE(equations, parameters={name: epgp.Unknown() for name in "abcd"})
    for seed in range(seeds.start, seeds.start + 4 * len(seeds)):
        rng = np.random.default_rng(seed)
        starts = rng.uniform(2, 8, (2, 3))
        read = many_runs.predators(rates, starts, times) + rng.normal(0, 0.2, (2, 3, 30))

        def misses(own: np.ndarray, read: np.ndarray = read) -> np.ndarray:
            return (many_runs.predators(own[:4], own[4:].reshape(2, 3), times) - read).ravel()

        best = least_squares(misses, np.append(rates, starts)).x[:4]
        table = long_table(grid(t=times), x=read[0], y=read[1])
        posterior, seconds = _timed(partial(epgp.fit, pde, table, runs="run"))
        values, stds = np.transpose([(own.value, own.std) for own in posterior.parameters.values()])
        errors = (np.linalg.norm(own / rates - 1) for own in (values, best))
        found.append((*errors, np.mean(np.abs(values - rates) < 1.96 * stds), seconds))
    ours, theirs, covers, seconds = np.transpose(found)
    ratios = np.linalg.norm(ours) / np.linalg.norm(theirs), (ours / theirs).max()
    row = f"{len(ours)} | {ratios[0]:.2f} | {ratios[1]:.2f} | {covers.mean():.0%} | "
    row += f"{np.median(seconds):.1f}"
    header = "draws | error over the reference's | worst draw | coverage | seconds"
    show("Four rates of Lotka and Volterra's model, from three runs.", header, [row])


def _grown(count: int, has_own_sensors: bool) -> tuple[float, ...]:
    rng = np.random.default_rng(0)
    points = pd.DataFrame(rng.random((5000 if has_own_sensors else 50, 2)), columns=["x", "y"])
    truth = many_runs.flows(rng, points, count, 2)
    truth = truth[rng.random(len(truth)) < (0.01 if has_own_sensors else 0.95)]
    table = truth + rng.normal(0, [0, 0, 0, 0.05, 0.05], truth.shape)
    posterior, seconds = _timed(lambda: epgp.fit(epgp.PDE(FLOW), table, runs="run"))
    (error, cover), more = _timed(lambda: _scores(posterior, truth, ["u", "v"]))
    return seconds, more, error, cover


def growth(counts: Sequence[int], has_own_sensors: bool) -> None:
    def rows() -> Iterator[str]:
        for count in counts:
            (fit, more, error, cover), peak = isolated(_grown, count, has_own_sensors)
            costs = f"{fit:.1f} | {more:.1f} | {peak / 1e3:.1f}"
            yield f"{count:,} | {costs} | {error:.3f} | {cover:.0%}"

    title = "each with its own" if has_own_sensors else "each without a twentieth"
    header = "runs | seconds to fit | for means and deviations | peak GB | error | coverage"
    show(f"Flows with 100 readings, {title}.", header, rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seeds", nargs=2, type=int, default=(21, 23))
    options = parser.parse_args()
    seeds = range(options.seeds[0], options.seeds[1] + 1)
    warnings.simplefilter("ignore", epgp.FitWarning)
    parts = {own.__name__: partial(own, seeds) for own in (poisson, frames, bins, body, predators)}
    parts["growth"] = partial(growth, (1000, 10_000, 100_000), False)
    parts["sparse"] = partial(growth, (100, 1000), True)
    run_parts(parser, parts, options.parts)


if __name__ == "__main__":
    main()
