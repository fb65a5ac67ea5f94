"""How a problem is put changes neither the answer, nor its deviation, nor the evidence.

`benchmarks/invariances.py` has the problems and the limits, and compares the times too.
"""

import numpy as np
import pytest

import epgp
from benchmarks.invariances import PROBLEMS, RESTATEMENTS, change
from tests.seeds import seeded


@seeded(1)
@pytest.mark.parametrize("restatement", RESTATEMENTS)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_restatement_changes_nothing(problem, restatement, seed):
    found = change(problem, restatement, seed)
    assert not found.faults, found


def test_small_outliers_are_found_beside_a_warm_wall():
    rng = np.random.default_rng(0)
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 1, 40), [0.2, 0.4, 0.6, 0.8]))
    u = 293 + 0.1 * np.exp(-0.4 * t) * np.sin(2 * x) + rng.normal(0, 1e-3, t.size)
    u[[7, 71, 138]] += 0.15
    pde, wall = epgp.PDE("u_t = 0.1*u_xx"), ["u = 293 on x = 0"]
    posterior = epgp.fit(pde, {"t": t, "x": x, "u": u}, conditions=wall)
    assert list(posterior.leave_one_out().query("outlier").row) == [7, 71, 138]
