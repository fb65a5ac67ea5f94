"""Initial-boundary value problems beside py-pde's finite differences, and walls given as data.

python -m benchmarks.solvers [--plot FILE]

py-pde's time excludes its compilation. Its error is taken at its own cell centres, at eight times,
so that it pays nothing for interpolation.
"""

from __future__ import annotations

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import truths
from benchmarks.problems import TASKS
from benchmarks.reporting import error_against_time
from benchmarks.scoring import Problem, timed_fit

CELLS = {"heat-plate": (16, 32, 64, 128), "wave-bump": (32, 64, 128, 256)}
TRUTHS = {"heat-plate": truths.heat_plate, "wave-bump": truths.wave_bump}


def finite_differences(name: str, cells: int) -> tuple[float, float]:
    """Seconds and relative error, with py-pde's explicit steppers near their stability limit."""
    import pde

    truth, heat = TRUTHS[name], name == "heat-plate"
    grid = pde.CartesianGrid([(0, 1), (0, 1)], cells)
    x, y = grid.cell_coords.reshape(-1, 2).T
    if heat:
        equation, times = pde.DiffusionPDE(bc={"value": 0}), np.linspace(0.025, 0.2, 8)
        state = pde.ScalarField(grid, (16 * x * (1 - x) * y * (1 - y)).reshape(grid.shape))
        solver, step = pde.solvers.EulerSolver(equation, backend="numba"), 0.2 / cells**2
    else:
        equation, times = pde.WavePDE(bc={"value": 0}), np.linspace(0.5, 4, 8)
        bump = np.exp(-100 * ((x - 0.5) ** 2 + (y - 0.5) ** 2)).reshape(grid.shape)
        state = equation.get_initial_condition(pde.ScalarField(grid, bump))
        solver, step = pde.solvers.RungeKuttaSolver(equation, backend="numba"), 0.5 / cells
    stepper = solver.make_stepper(state, step)
    stepper(state.copy(), 0.0, 2 * step)
    seconds, now, found, expected = 0.0, 0.0, [], []
    some = np.random.default_rng(0).permutation(len(x))[:1000]
    for later in times:
        start = time.perf_counter()
        now = stepper(state, now, later)
        seconds += time.perf_counter() - start
        found.append((state if heat else state[0]).data.ravel()[some])
        expected.append(truth(pd.DataFrame({"t": now, "x": x[some], "y": y[some]}))["u"])
    return seconds, float(np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected))


def time_to_reach(curve: list[tuple[float, float]], error: float) -> float:
    """Interpolated, or extrapolated, along the two runs nearest to that error."""
    seconds, errors = np.log(sorted(curve, key=lambda run: abs(np.log(run[1] / error)))[:2]).T
    return float(np.exp(np.polyval(np.polyfit(errors, seconds, 1), np.log(error))))


def walls_as_data(problem: Problem) -> Problem:
    """The same problem, but a wall with a `where` is sampled, and never built into the prior."""
    texts = (text if " on t " in text else f"{text} where t >= 0" for text in problem.conditions)
    return replace(problem, conditions=tuple(texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    options, panels = parser.parse_args(), {}
    print("| Task | Method | Relative error | Time, s |\n|---|---|---|---|")
    for name, sizes in CELLS.items():
        problem = TASKS[name]()
        curve = [finite_differences(name, cells) for cells in sizes]
        ours = {
            "epgp, exact walls": timed_fit(problem),
            "epgp, walls as data": timed_fit(walls_as_data(problem)),
        }
        panels[name] = {"py-pde": curve} | {label: [run] for label, run in ours.items()}
        rows = ours | {f"py-pde, {n}² cells": run for n, run in zip(sizes, curve, strict=True)}
        rows |= {
            f"py-pde, estimated for {e:.0e}": (time_to_reach(curve, e), e) for e in (1e-3, 1e-5)
        }
        for label, (seconds, error) in rows.items():
            print(f"| `{name}` | {label} | {error:.1e} | {seconds:.3g} |", flush=True)
    if options.plot:
        error_against_time(panels, options.plot)


if __name__ == "__main__":
    main()
