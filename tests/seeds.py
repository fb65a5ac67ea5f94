"""The seeds of the random families. `EPGP_SEEDS=100:140 pytest` tries others, and more."""

import os

import pytest


def seeded(count):
    first, last = map(int, os.environ.get("EPGP_SEEDS", f"0:{count}").split(":"))
    return pytest.mark.parametrize("seed", range(first, last))
