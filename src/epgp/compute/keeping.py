"""Caches of a bounded size, for results whose inputs `functools.lru_cache` cannot hash."""

from __future__ import annotations

from typing import TypeVar

from epgp.settings import KEPT_RESULTS

Key = TypeVar("Key")
Value = TypeVar("Value")


def keep(kept: dict[Key, Value], key: Key, value: Value, most: int = KEPT_RESULTS) -> None:
    """Store a value, and drop the oldest beyond the `most`."""
    kept[key] = value
    while len(kept) > most:
        del kept[next(iter(kept))]
