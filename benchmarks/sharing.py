"""Two default fits at once, in two processes, beside one alone.

python -m benchmarks.sharing [TASK ...]
"""

from __future__ import annotations

import argparse
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.problems import TASKS
from benchmarks.reporting import show
from benchmarks.scoring import timed_fit


def _seconds(name: str) -> float:
    return timed_fit(TASKS[name]())[0]


def _rows(names: Sequence[str]) -> Iterator[str]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_seconds, ["wave-box-512"] * 4))
        for name in names:
            alone = np.median([pool.submit(_seconds, name).result() for _ in range(3)])
            shared = [max(pool.map(_seconds, [name] * 2)) / alone for _ in range(3)]
            yield f"`{name}` | {alone:.2f} | {np.median(shared):.2f}, {max(shared):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["wave-box-512", "wave-box-2048", "membrane", "wave-bump"]
    parser.add_argument("tasks", nargs="*", default=usual)
    show(
        "Sharing",
        "Problem | Alone, s | Two at once over one, worst",
        _rows(parser.parse_args().tasks),
    )


if __name__ == "__main__":
    main()
