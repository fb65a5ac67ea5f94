"""The default fit beside the published S-EPGP recipe, in one run. Needs PyTorch.

python -m benchmarks.speed [TASK ...] [--seeds 5] [--first 0] [--plot FILE]
"""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks.problems import TASKS
from benchmarks.recipe import RECIPES, train
from benchmarks.reporting import error_against_time, parse_with_seeds, show
from benchmarks.scoring import timed_fit

USUAL = ("wave-box-128", "wave-box-512", "wave-box-2048", "membrane", "maxwell-waves-100")


def compared(name: str, curves: dict[str, list[tuple[float, float]]], seeds: range) -> str:
    """The table's row for a task. Each method's pairs of time and error go into `curves`."""
    problem = TASKS[name](seed=seeds[0])
    recipe = next(recipe for key, recipe in RECIPES.items() if name.startswith(key))
    *_, (their_seconds, their_error) = curves["published recipe"] = train(problem, recipe)
    runs = curves["epgp"] = [timed_fit(problem, seed=seed) for seed in seeds]
    (seconds, error), (longest, worst) = np.median(runs, axis=0), np.max(runs, axis=0)
    ours = f"{error:.1e}, {worst:.1e} | {seconds:.2f}, {longest:.2f}"
    theirs = f"{their_error:.1e} | {their_seconds:.0f}"
    return f"`{name}` | {ours} | {theirs} | {their_seconds / seconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=USUAL)
    parser.add_argument("--plot")
    options = parse_with_seeds(parser, 5)
    panels = {name: {} for name in options.tasks}
    show(
        "Beside the recipe",
        "Problem | Error, worst | Time in s, worst | Recipe's error | Its time, s | Times faster",
        (compared(name, curves, options.seeds) for name, curves in panels.items()),
    )
    if options.plot:
        error_against_time(panels, options.plot)


if __name__ == "__main__":
    main()
