"""Independent pieces of array work, run on the threads that `one_thread_pool` takes from BLAS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import TypeVar

from epgp.compute.blas import spare_threads

Item = TypeVar("Item")

# Fewer pieces than this do not repay starting a thread.
_LEAST_PIECES = 8


def for_each(
    work: Callable[[Item], None], items: Sequence[Item], least_share: int = _LEAST_PIECES
) -> None:
    """Call `work` on every item. An error or Ctrl-C stops all threads after their present item."""
    count, stopped = min(spare_threads(), len(items) // least_share), Event()

    def run(share: Sequence[Item]) -> None:
        for item in share:
            if stopped.is_set():
                return
            work(item)

    if count < 2:
        run(items)
        return
    with ThreadPoolExecutor(count - 1) as pool:
        try:
            others = [pool.submit(run, items[start::count]) for start in range(1, count)]
            run(items[::count])
            for other in others:
                other.result()
        finally:
            stopped.set()
