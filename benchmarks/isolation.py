"""Running a job in a fresh process, since peak memory is a high-water mark of the process."""

from __future__ import annotations

import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def peak_megabytes() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def _with_peak(job: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    return job(*arguments), peak_megabytes()


def isolated(job: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """The job's result, and the peak megabytes of its process."""
    # On Linux, a spawned process would inherit this one's high-water mark.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, job, *arguments).result()
