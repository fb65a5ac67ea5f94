"""Running a job in a fresh process, since peak memory is a high-water mark of the process."""

from __future__ import annotations

import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def _with_peak(job: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    result = job(*arguments)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def isolated(job: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """The job's result, and the peak megabytes of its process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, job, *arguments).result()
