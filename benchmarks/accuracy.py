"""Error, fit time and interval coverage on the synthetic problems.

python -m benchmarks.accuracy [NAME ...] [--seeds 5] [--method auto] [--noise 0]
"""

import argparse
import time

import numpy as np

import epgp
from benchmarks.problems import TASKS


def report(name: str, seeds: int, method: str, noise: float) -> str:
    """One task's line: medians of error and time, and the mean coverage, over the seeds."""
    errors, seconds, coverages = [], [], []
    for seed in range(seeds):
        problem = TASKS[name](seed=seed, noise=noise)
        start = time.perf_counter()
        posterior = problem.fit(method=method)
        seconds.append(time.perf_counter() - start)
        errors.append(problem.error(posterior))
        coverages.append(problem.coverage(posterior))
    error = np.median(errors)
    # The targets are set for data without added noise.
    verdict = "" if noise else "met" if error <= problem.target else "MISSED"
    return (
        f"{error:9.1e} {problem.target:9.1e} {np.median(seconds):8.2f} "
        f"{np.mean(coverages):9.1%}  {verdict}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, default=5, help="data sets per task")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--noise", type=float, default=0.0, help="fraction of the signal's RMS")
    options = parser.parse_args()
    if strangers := [name for name in options.names if name not in TASKS]:
        parser.error(f"no task {', '.join(strangers)}; choose from {', '.join(TASKS)}")
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")

    print(f"{'task':22} {'error':>9} {'target':>9} {'fit, s':>8} {'in 95%':>9}")
    for name in options.names or TASKS:
        try:
            line = report(name, options.seeds, options.method, options.noise)
        except epgp.EPGPError as refusal:
            line = f"refused: {refusal}"
        print(f"{name:22} {line}", flush=True)


if __name__ == "__main__":
    main()
