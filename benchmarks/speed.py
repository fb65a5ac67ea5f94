"""The default fit beside the published S-EPGP recipe, in one run. Needs PyTorch.

python -m benchmarks.speed [TASK ...] [--plot FILE]
"""

from __future__ import annotations

import argparse

from benchmarks.charts import error_against_time
from benchmarks.problems import TASKS
from benchmarks.recipe import RECIPES, train
from benchmarks.scoring import timed_fit

# The recipe's errors as measured with its authors' settings, to check ours against.
REFERENCE = {
    "wave-box-128": 7.0e-2,
    "wave-box-512": 2.0e-2,
    "wave-box-2048": 8.0e-3,
    "membrane": 3.9e-3,
    "maxwell-waves-100": 4.5e-3,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(REFERENCE))
    parser.add_argument("--plot")
    options = parser.parse_args()
    print(
        "| Task | Method | Error | Time, s | Recipe's error (reference) | Recipe's time, s | Speed-up |"
    )
    print("|---|---|---|---|---|---|---|")
    panels = {}
    for name in options.tasks:
        problem = TASKS[name]()
        history = train(problem, next(r for key, r in RECIPES.items() if name.startswith(key)))
        panels[name] = {"published recipe": history}
        for method in ("auto", "s-epgp") if name.startswith("maxwell") else ("auto",):
            seconds, error = timed_fit(problem, method=method)
            panels[name][f"epgp, {method}"] = [(seconds, error)]
            print(
                f"| `{name}` | {method} | {error:.1e} | {seconds:.2f} | {history[-1][1]:.1e} "
                f"({REFERENCE[name]:.1e}) | {history[-1][0]:.0f} | {history[-1][0] / seconds:.0f}× |",
                flush=True,
            )
    if options.plot:
        error_against_time(panels, options.plot)


if __name__ == "__main__":
    main()
