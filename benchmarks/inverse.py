"""Learned coefficients, and what learning them costs beside a fit that is given them.

python -m benchmarks.inverse [--data FOLDER]

FOLDER holds the measured sets, as for `benchmarks.measured`. Times are the best of two runs.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

import epgp
from benchmarks import measured
from benchmarks.problems import TASKS
from benchmarks.reporting import show
from benchmarks.scoring import Problem, timed_fit


def wave_speed(time_unit: float) -> Problem:
    """`wave-box` with noise 0.01, and with every time multiplied by `time_unit`."""
    problem = TASKS["wave-box-512"]()
    noise = np.random.default_rng(0).normal(0, 0.01, len(problem.data))
    return replace(
        problem,
        name=f"wave-box-512, times × {time_unit:g}",
        pde=epgp.catalog.wave(2, c=epgp.Unknown()),
        data=problem.data.assign(t=problem.data["t"] * time_unit, u=problem.data["u"] + noise),
        points=problem.points.assign(t=problem.points["t"] * time_unit),
        domain={**problem.domain, "t": (0, 3 * time_unit)},
        coefficients={"c": 1 / time_unit},
    )


def angstrom_rod() -> Problem:
    """Four sensors on a brass rod, whose end is heated for half of every 400 s; 7000 readings."""
    a, b, orders = 3.4e-5, 1.5e-3, np.append(0, np.arange(1, 80, 2))
    t, x = (own.ravel() for own in np.meshgrid(2.0 * np.arange(1750), [0.03, 0.08, 0.14, 0.21]))
    w, fluxes = orders * np.pi / 200, np.append(0.5, -2j / np.pi / orders[1:])
    k = np.sqrt((1j * w + b) / a)
    u = 22 + (150 * fluxes / k @ np.exp(1j * np.outer(w, t) - np.outer(k, x))).real
    points, noise = pd.DataFrame({"t": t, "x": x}), np.random.default_rng(0).normal(0, 0.03, len(t))
    unknown = dict.fromkeys("ab", epgp.Unknown())
    return replace(
        wave_speed(1),
        name="rod",
        pde=epgp.PDE("u_t = a*u_xx - b*(u - 22)", parameters=unknown),
        data=points.assign(u=u + noise),
        points=points,
        truth=pd.DataFrame({"u": u}),
        domain={"t": (0, 3500), "x": (0.03, 0.21)},
        coefficients={"a": a, "b": b},
    )


def rows(problems: list[Problem]) -> Iterator[str]:
    for problem in problems:
        found = problem.fit().parameters
        values = {name: estimate.value for name, estimate in found.items()}
        given = replace(problem, pde=problem.pde.with_parameters(values), coefficients={})
        learning, knowing = (min(timed_fit(p)[0] for _ in range(2)) for p in (problem, given))
        truth = ", ".join(f"{value:g}" for value in problem.coefficients.values())
        learned = ", ".join(f"{name} = {estimate}" for name, estimate in found.items())
        times = f"{learning:.2f} | {knowing:.2f} | {learning / knowing:.1f}"
        yield f"`{problem.name}` | {learned} | {truth} | {times}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of the measured sets")
    folder = parser.parse_args().data
    problems = [wave_speed(1), wave_speed(1000), TASKS["heating"](), angstrom_rod()]
    problems += [measured.load(folder, name) for name in ("soil-learn", "pendulum") if folder]
    show(
        "Learned coefficients",
        "Problem | Learned | Truth | Time, s | Time when given, s | Ratio",
        rows(problems),
    )


if __name__ == "__main__":
    main()
