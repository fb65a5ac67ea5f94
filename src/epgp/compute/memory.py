"""Refusing work that cannot fit in memory, before any of it is allocated."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

from epgp.errors import LimitError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_memory() -> float:
    """Most of the machine's memory, or of its container's, in bytes."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return 0.8 * float(min(limits))


def require_memory(numbers: float, job: str, remedy: str) -> None:
    """Refuse a `job` that would hold this many doubles at once."""
    if 8 * numbers > 1e8 and 8 * numbers > (usable := usable_memory()):
        raise LimitError(
            f"{job} would need about {8e-9 * numbers:,.1f} GB of memory, and "
            f"{1e-9 * usable:,.1f} GB can be used. {remedy}"
        )
