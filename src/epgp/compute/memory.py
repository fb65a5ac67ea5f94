"""Refusing work that cannot fit in memory, before any of it is allocated."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path

import psutil

from epgp.errors import LimitError

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the name of the controller: the file of the limit in version 2 of control groups, and in 1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def _limit_files() -> Iterator[Path]:
    """The files with the memory limits of the process's control group and of each group above
    it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield _GROUPS / controller / folder / _LIMIT_FILES[controller]


def usable_memory() -> float:
    """Most of the machine's memory, or of what a container or a batch job may use, in bytes."""
    limits = [psutil.virtual_memory().total]
    for path in _limit_files():
        with suppress(ValueError, OSError):
            limits.append(int(path.read_text()))
    return 0.8 * float(min(limits))


def require_memory(numbers: float, job: str, remedy: str, limit: float = inf) -> None:
    """Refuse a `job` that would hold this many doubles at once, in memory or within a `limit`."""
    if 8 * numbers > 1e8 and 8 * numbers > (usable := min(usable_memory(), limit)):
        raise LimitError(
            f"{job} would need about {8e-9 * numbers:,.1f} GB of memory, and "
            f"{1e-9 * usable:,.1f} GB can be used. {remedy}"
        )
