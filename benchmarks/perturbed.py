"""Whether a small change to a reference task changes its error abruptly.

python -m benchmarks.perturbed [NAME ...] [--seeds FIRST LAST] [--changes CHANGE ...]

Each cell is the median error over the seeds, and then the worst. A *cliff* is a task whose median
error, above 1e-6, is three times worse with more points.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

import epgp
from benchmarks.problems import TASKS
from benchmarks.reporting import show
from benchmarks.scoring import Problem

Builder = Callable[..., Problem]
# A task's second set of points comes from this far among the seeds.
OTHER_SEED = 10**6


def _tables(problem: Problem) -> list[pd.DataFrame]:
    return problem.data if isinstance(problem.data, list) else [problem.data]


def with_points(build: Builder, seed: int, share: float, extra: int = 0) -> Problem:
    """That share of the points, and some `extra`. Points on a fixed grid can only be repeated."""
    problem, tables = build(seed=seed), []
    for own, more in zip(_tables(problem), _tables(build(seed=seed + OTHER_SEED)), strict=True):
        rows = pd.concat([own.sample(frac=1, random_state=seed), more], ignore_index=True)
        tables.append(rows.head(round(share * len(own)) + extra * (not tables)))
    return replace(problem, data=tables)


def with_domain(build: Builder, seed: int, factor: float) -> Problem:
    """Each range is scaled from its lower end; the test points that stay inside are scored."""
    problem = build(seed=seed)
    domain = {
        name: (low, low + factor * (high - low)) for name, (low, high) in problem.domain.items()
    }
    inside = np.all([problem.points[name] <= high for name, (_, high) in domain.items()], axis=0)
    return replace(
        problem, domain=domain, points=problem.points[inside], truth=problem.truth[inside]
    )


CHANGES: dict[str, Callable[[Builder, int], Problem]] = {
    "half": lambda build, seed: with_points(build, seed, 0.5),
    "same": lambda build, seed: build(seed=seed),
    "one-more": lambda build, seed: with_points(build, seed, 1, 1),
    "twice": lambda build, seed: with_points(build, seed, 2),
    "smaller": lambda build, seed: with_domain(build, seed, 0.9),
    "larger": lambda build, seed: with_domain(build, seed, 1.1),
}
MORE_POINTS = ("half", "same", "one-more", "twice")


def rows(names: Sequence[str], changes: Sequence[str], seeds: range) -> Iterator[str]:
    for name in names:
        errors, plain = {}, TASKS[name]()
        for change in changes:
            changed = plain.data if change in MORE_POINTS else plain.domain
            if change == "same" or changed is not None:
                problems = (CHANGES[change](TASKS[name], seed) for seed in seeds)
                errors[change] = [problem.error(problem.fit()) for problem in problems]
        medians = [np.median(errors[change]) for change in MORE_POINTS if change in errors]
        is_cliff = any(later > max(3 * earlier, 1e-6) for earlier, later in pairwise(medians))
        cells = (
            f"{np.median(errors[c]):.1e}, {max(errors[c]):.0e}" if c in errors else ""
            for c in changes
        )
        yield " | ".join([f"`{name}`", *cells, "cliff" * is_cliff])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(TASKS)}")
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 103], metavar=("FIRST", "LAST"))
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    options = parser.parse_args()
    if strangers := [name for name in options.names if name not in TASKS]:
        parser.error(f"no task {', '.join(strangers)}; choose from {', '.join(TASKS)}")
    warnings.simplefilter("ignore", epgp.FitWarning)
    found = rows(options.names or list(TASKS), options.changes, range(*options.seeds))
    show("Median and worst error", " | ".join(["Problem", *options.changes, "Verdict"]), found)


if __name__ == "__main__":
    main()
