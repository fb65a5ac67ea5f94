"""Refusing work that cannot fit in memory, before any of it is allocated."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from epgp.errors import LimitError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_BYTES = 64e9


def usable_memory() -> float:
    """Most of the machine's memory, or of its container's, in bytes."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return 0.8 * min(limits, default=_ASSUMED_BYTES)


def require_memory(numbers: float, job: str, remedy: str) -> None:
    """Refuse a `job` that would hold this many doubles at once."""
    if 8 * numbers > 1e8 and 8 * numbers > (usable := usable_memory()):
        raise LimitError(
            f"{job} would need about {8e-9 * numbers:,.1f} GB of memory, and "
            f"{1e-9 * usable:,.1f} GB can be used. {remedy}"
        )
