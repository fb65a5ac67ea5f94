"""How a problem is put changes neither the answer, nor its deviation, nor the evidence.

`benchmarks/invariances.py` has the problems and the limits, and compares the times too.
"""

import pytest

from benchmarks.invariances import PROBLEMS, RESTATEMENTS, change
from tests.seeds import seeded

# What does not hold yet, and why.
KNOWN_FAILURES = {
    ("rod", "level 20"): "the rows of a condition that is not zero count in the evidence",
    ("rod", "level 293"): "the rows of a condition that is not zero count in the evidence",
    ("rod", "nonlinear term"): "inexact equations have a prior and an evidence of their own",
    ("string", "level 20"): "a level makes the deviations several times as wide",
    ("string", "level 293"): "a level makes the deviations several times as wide",
    ("string", "nonlinear term"): "inexact equations have a prior and an evidence of their own",
}


@seeded(1)
@pytest.mark.parametrize("restatement", RESTATEMENTS)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_restatement_changes_nothing(problem, restatement, seed, request):
    if cause := KNOWN_FAILURES.get((problem, restatement)):
        request.applymarker(pytest.mark.xfail(reason=cause))
    found = change(problem, restatement, seed)
    assert not found.faults, found
