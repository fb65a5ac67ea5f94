"""Do every two features combine? Each pair is fitted alone, on a problem with a known answer.

python -m benchmarks.pairs [FEATURE ...] [--together] [--seeds FIRST LAST]

One feature gives all of its pairs, and several give the pairs among them. `--together` puts them
all in one fit. The features are those of `benchmarks.manufactured`.
"""

from __future__ import annotations

import argparse
import tempfile
import time
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

import numpy as np

import epgp
from benchmarks.manufactured import DRIFT, FEATURES, GAIN, MISFIT, OFFSET, Manufactured

# The errors that are allowed: in the field, relative to its spread, and in a learned parameter.
SMALL, NEAR = 0.04, 0.2


@dataclass(frozen=True)
class Score:
    """`faults` says how the fit is wrong, and is empty if it is right."""

    error: float
    coverage: float
    faults: list[str]


def _reloaded(posterior: epgp.Posterior) -> epgp.Posterior:
    with tempfile.TemporaryDirectory() as folder:
        posterior.save(path := Path(folder) / "model.epgp")
        return epgp.load(path)


def _fitted(problem: Manufactured) -> epgp.Posterior:
    tables, stored = problem.tables(), _reloaded if "file" in problem else lambda same: same
    if "update" not in problem:
        return stored(epgp.fit(problem.pde, tables, **problem.options))
    cut = 0.75 * problem.domain[problem.along][1]
    early = [table[table[problem.along] < cut] for table in tables]
    late = [table[table[problem.along] >= cut] for table in tables]
    return stored(stored(epgp.fit(problem.pde, early, **problem.options)).update(late))


def _allowed_error(features: Collection[str], truth: np.ndarray) -> float:
    """The field can imitate some of each defect, so each is allowed at its own size."""
    gain, misfit = np.array([GAIN * abs(truth).mean(), MISFIT]) / truth.std()
    sizes = {"offsets": OFFSET, "drift": DRIFT, "gain": gain, "misfit": misfit}
    return float(np.linalg.norm([SMALL, *(sizes.get(name, 0) for name in features)]))


def score(features: Collection[str], seed: int = 0) -> Score:
    """A fit is right if its errors are small, if at most a tenth of the field's truths lie beyond
    four deviations, and if no learned parameter does. A refusal is raised."""
    problem = Manufactured(features, np.random.default_rng(seed))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", epgp.FitWarning)
        posterior = _fitted(problem)
    points = problem.scattered(200)
    truth, found = problem.truth(points), posterior.predict(points)
    misses, deviations = abs(found.mean["u"].to_numpy() - truth), abs(found.std["u"].to_numpy())
    error, faults = float(np.sqrt(np.mean(misses**2)) / truth.std()), []
    if (beyond := np.mean(~(misses <= 4 * deviations))) > 0.1:
        faults.append(f"{beyond:.0%} beyond four deviations")
    if not error <= (allowed := _allowed_error(features, truth)):
        faults.append(f"an error over {allowed:.2g}")
    for name, right in problem.unknowns.items():
        learned = posterior.parameters[name]
        if not abs(learned.value - right) <= min(4 * learned.std, NEAR * right):
            faults.append(f"{name} = {learned.value:.4g} ± {learned.std:.2g}, not {right}")
    return Score(error, float(np.mean(misses <= 1.96 * deviations)), faults)


def report(features: Collection[str], seed: int) -> bool:
    """Prints a line, and returns whether the fit was right."""
    start = time.process_time()
    try:
        found = score(features, seed)
    except Exception as failure:  # A crash in one pair must not hide the others.
        kind = "refused" if isinstance(failure, epgp.EPGPError) else type(failure).__name__
        found = Score(np.nan, np.nan, [f"{kind}: {' '.join(str(failure).split()):.120}"])
    print(
        f"{' '.join(features):24} {seed:4} {found.error:8.1e} {found.coverage:8.0%} "
        f"{time.process_time() - start:7.1f}  {'; '.join(found.faults)}",
        flush=True,
    )
    return not found.faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    parser.add_argument("--together", action="store_true", help="one fit with all of them")
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 1], metavar=("FIRST", "LAST"))
    options = parser.parse_args()
    names = options.features
    if strangers := set(names) - FEATURES.keys():
        parser.error(f"{', '.join(strangers)} is not among {', '.join(FEATURES)}")
    if options.together:
        fits = [names]
    elif len(names) == 1:
        fits = [pair for pair in combinations(FEATURES, 2) if names[0] in pair]
    else:
        fits = list(combinations(names or FEATURES, 2))
    print(f"{'features':24} seed    error coverage  CPU, s  faults")
    right = [report(*case) for case in product(fits, range(*options.seeds))]
    print(f"{sum(right)} of {len(right)} are right")


if __name__ == "__main__":
    main()
