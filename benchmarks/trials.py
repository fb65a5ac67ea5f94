"""Random problems with known answers: how often is a default fit confidently wrong?

python -m benchmarks.trials SUITE [FIRST LAST] [--only PATTERN] [--verbose]

A trial is wrong if it fails, or if more than a tenth of its truths lie beyond four deviations.
Its width is its deviation over its error, which should be near 1. Where a suite has a reference,
the errors are compared with its errors on the same data.
"""

from __future__ import annotations

import argparse
import re
import time
import warnings
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

import epgp
from benchmarks.random_constants import constants
from benchmarks.random_driven import driven, forecasts
from benchmarks.random_experiments import mixed
from benchmarks.random_problems import Trial, events, fields, rates, records, sensors
from benchmarks.random_searches import searches

SUITES = {
    suite.__name__: suite
    for suite in (
        fields,
        rates,
        sensors,
        records,
        events,
        mixed,
        constants,
        searches,
        driven,
        forecasts,
    )
}


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def score(trial: Trial) -> dict[str, float | str]:
    compared = {"reference": root_mean_square(trial.reference()[0])} if trial.reference else {}
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", epgp.FitWarning)
        try:
            errors, deviations = trial.run()
        except epgp.EPGPError:
            errors = deviations = np.array([np.inf])
    failed = not np.isfinite([errors, deviations]).all()
    ratios = np.array([np.inf]) if failed else np.abs(errors) / deviations
    return {
        "problem": trial.label,
        "beyond": np.mean(ratios > 4),
        "coverage": np.mean(ratios <= 1.96),
        "error": 1.0 if failed else root_mean_square(errors),
        **compared,
        "width": 0.0 if failed else root_mean_square(deviations) / root_mean_square(errors),
        "seconds": time.process_time() - start,
    }


def scores(suite: str, seeds: Iterable[int], only: str = "") -> pd.DataFrame:
    """A row for each seed whose problem's label matches `only`."""
    trials = ((seed, SUITES[suite](np.random.default_rng(seed))) for seed in seeds)
    rows = {seed: score(trial) for seed, trial in trials if re.search(only, trial.label)}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("seed")


def seed_parser(description: str, suites: Collection[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if suites:
        parser.add_argument("suite", choices=suites)
    parser.add_argument("seeds", nargs="*", type=int, default=[0, 60], metavar="FIRST LAST")
    parser.add_argument("--only", default="", metavar="PATTERN", help="in the problems' labels")
    parser.add_argument("--verbose", action="store_true", help="list every trial")
    return parser


def main() -> None:
    parser = seed_parser(__doc__, SUITES)
    options = parser.parse_args()
    table = scores(options.suite, range(*options.seeds), options.only)
    if table.empty:
        parser.error("no trial matches")
    wrong = table["beyond"] > 0.1
    if options.verbose or wrong.any():
        print(table[wrong | options.verbose].to_string(float_format="{:.2g}".format))
    print(
        f"wrong {wrong.mean():.1%}; coverage {table['coverage'].mean():.1%}; "
        f"width {table['width'].median():.2f}, 90th percentile {table['width'].quantile(0.9):.1f}; "
        f"geometric mean error {np.exp(np.log(table['error']).mean()):.2e}; "
        f"CPU {table['seconds'].mean():.1f} s, at most {table['seconds'].max():.1f}"
    )
    if "reference" in table:
        ratio = np.exp(np.log(table["error"] / table["reference"]).mean())
        print(f"geometric mean error over the reference's {ratio:.2f}")


if __name__ == "__main__":
    main()
