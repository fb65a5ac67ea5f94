"""The default fit beside the published S-EPGP recipe, in one run. Needs PyTorch.

python -m benchmarks.speed [TASK ...] [--plot FILE]
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from benchmarks.problems import TASKS
from benchmarks.recipe import RECIPES, train
from benchmarks.reporting import error_against_time, show
from benchmarks.scoring import timed_fit

# The recipe's errors as measured with its authors' settings, to check ours against.
REFERENCE = {
    "wave-box-128": 7.0e-2,
    "wave-box-512": 2.0e-2,
    "wave-box-2048": 8.0e-3,
    "membrane": 3.9e-3,
    "maxwell-waves-100": 4.5e-3,
}


def compared(name: str, curves: dict[str, list[tuple[float, float]]]) -> Iterator[str]:
    """The table's rows for a task. Each method's pairs of time and error go into `curves`."""
    problem = TASKS[name]()
    recipe = next(recipe for key, recipe in RECIPES.items() if name.startswith(key))
    *_, (their_seconds, their_error) = curves["published recipe"] = train(problem, recipe)
    theirs = f"{their_error:.1e} ({REFERENCE[name]:.1e}) | {their_seconds:.0f}"
    for method in ("auto", "s-epgp") if name.startswith("maxwell") else ("auto",):
        seconds, error = timed_fit(problem, method=method)
        curves[f"epgp, {method}"] = [(seconds, error)]
        ours = f"{error:.1e} | {seconds:.2f}"
        yield f"`{name}` | {method} | {ours} | {theirs} | {their_seconds / seconds:.0f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(REFERENCE))
    parser.add_argument("--plot")
    options = parser.parse_args()
    panels = {name: {} for name in options.tasks}
    show(
        "Targets: 10 times faster by default, and 50 times for s-epgp on Maxwell.",
        "Task | Method | Error | Time, s | Recipe's error (reference) | Its time, s | Speed-up",
        (row for name, curves in panels.items() for row in compared(name, curves)),
    )
    if options.plot:
        error_against_time(panels, options.plot)


if __name__ == "__main__":
    main()
