"""Problems without data, beside finite differences, quadratic elements and hp-elements.

python -m benchmarks.solvers [--plot FILE]

py-pde's time excludes its compilation. Its error is taken at its own cell centres, at eight times,
so that it pays nothing for interpolation.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.interpolate import make_interp_spline

from benchmarks import elements, hp_elements, singular, truths
from benchmarks.problems import TASKS
from benchmarks.reporting import error_against_time, show
from benchmarks.scoring import timed_fit

Runs = list[tuple[float, float]]  # seconds and errors

CELLS = {"heat-plate": (16, 32, 64, 128), "wave-bump": (32, 64, 128, 256)}
GOALS = dict.fromkeys(CELLS, (1e-3, 1e-4, 1e-5)) | dict.fromkeys(("l-shape", "holes"), (1e-4, 1e-6))
HP = "NGSolve"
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


def fastest_within(runs: Runs, error: float) -> float:
    return min((seconds for seconds, own in runs if own < error), default=np.inf)


def time_to_reach(curve: Runs, error: float) -> float:
    """Along the power law that fits a mesh's four finest runs, in error and in time."""
    seconds, errors = np.log(curve[-4:]).T
    steps = np.arange(len(errors))
    slope, start = np.polyfit(steps, errors, 1)
    return float(np.exp(make_interp_spline(steps, seconds, k=1)((np.log(error) - start) / slope)))


def meshes(name: str) -> dict[str, Runs]:
    if name in CELLS:
        return {"py-pde": [finite_differences(name, cells) for cells in CELLS[name]]}
    solve = hp_elements.holes if name == "holes" else hp_elements.l_shape
    hp = {HP: [min(solve(order) for _ in range(3)) for order in range(2, 11)]}
    if name == "holes":
        return hp | {"scikit-fem": [elements.holes(level) for level in range(5)]}
    graded = [elements.l_shape(level) for level in range(2, 8)]
    return hp | {"scikit-fem": graded}


def _rows(panels: dict[str, dict[str, Runs]]) -> Iterator[str]:
    for name, goals in GOALS.items():
        problem, ours = (TASKS | singular.TASKS)[name](), []
        for tolerance in 10.0 ** -np.arange(2, 8):
            ours.append(min(timed_fit(problem, tolerance=tolerance) for _ in range(3)))
            if ours[-1][1] < min(goals):
                break
        panels[name] = {"epgp": ours, **(peers := meshes(name))}
        for (label, curve), goal in product(peers.items(), goals):
            seconds = fastest_within(ours, goal)
            theirs = (fastest_within if label == HP else time_to_reach)(curve, goal)
            times = f"{seconds:.2f} | {theirs:.2g} | {theirs / seconds:.2g}"
            yield f"`{name}` | {label} | {goal:.0e} | {times}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    options, panels = parser.parse_args(), {}
    header = "Problem | Peer | Error | Time, s | Its time, s | Times faster"
    show("Time to reach an error", header, _rows(panels))
    if options.plot:
        error_against_time(panels, options.plot)


if __name__ == "__main__":
    main()
