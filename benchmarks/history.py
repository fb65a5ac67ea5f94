"""The default fit beside that of an earlier commit, in one run. Needs git.

python -m benchmarks.history COMMIT [TASK ...] [--seeds 5] [--first 0]
"""

from __future__ import annotations

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.reporting import parse_with_seeds, show

ROOT = Path(__file__).parent.parent
USUAL = ("wave-box-128", "wave-box-512", "wave-box-2048", "membrane")
USUAL += ("heat-plate", "wave-bump", "disc")


def _use(source: Path) -> None:
    sys.path.insert(0, str(source))
    _run("heat-1d-16", 0)


def _run(name: str, seed: int) -> tuple[float, float]:
    # These load epgp, which must wait until `_use` has chosen which.
    from benchmarks.problems import TASKS
    from benchmarks.scoring import timed_fit

    return timed_fit(TASKS[name](seed=seed))


def _rows(earlier: Path, names: Sequence[str], seeds: range) -> Iterator[str]:
    """The two take turns, so that a change in the machine's load meets both."""
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, _use, (ROOT / "src",)) as now,
        ProcessPoolExecutor(1, spawn, _use, (earlier / "src",)) as then,
    ):
        for name in names:
            runs = [[p.submit(_run, name, s).result() for p in (now, then)] for s in seeds]
            ours, theirs = np.median(runs, axis=0)
            cells = (f"{error:.1e} | {seconds:.2f}" for seconds, error in (ours, theirs))
            yield f"`{name}` | {' | '.join(cells)} | {theirs[0] / ours[0]:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("tasks", nargs="*", default=USUAL)
    options = parse_with_seeds(parser, 5)
    archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        header = "Problem | Error | Time, s | Error then | Time then, s | Times faster"
        show("Medians", header, _rows(Path(folder), options.tasks, options.seeds))


if __name__ == "__main__":
    main()
