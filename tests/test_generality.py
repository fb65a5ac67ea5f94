"""Solutions built from Macaulay2's algebra are recovered from exact points."""

from pathlib import Path

import numpy as np
import pytest
import sympy

from benchmarks import generality
from benchmarks.problems import scatter
from tests.differences import residual

RECORDS = generality.load_records(Path(__file__).parent / "data" / "systems.json")
QUICK = [
    "double_roots_ode",
    "wave_1d",
    "biharmonic_2d",
    "stokes_steady_2d",
    "div_free_2d",
    "killing_3d",
    "embedded_point",
    "zero_dim_irrational",
    "palamodov",
    "twisted_cubic",
]


def equation_terms(record):
    variables = record["variables"]
    frequencies = sympy.symbols([f"d{name}" for name in variables])
    return [
        {
            f"{unknown}_{''.join(v * n for v, n in zip(variables, orders, strict=True))}": float(c)
            for unknown, entry in zip(record["unknowns"], row, strict=True)
            for orders, c in sympy.Poly(entry, *frequencies).terms()
            if c
        }
        for row in record["matrix"]
    ]


@pytest.mark.parametrize(
    "name", ["stokes_steady_2d", "palamodov", "twisted_cubic", "elastodynamics_triclinic_floats"]
)
def test_random_solution_solves_its_system(name):
    record, rng = RECORDS[name], np.random.default_rng(0)
    points = scatter(rng, 5, dict.fromkeys(record["variables"], (0, 1)))
    solution = generality.random_solution(record, rng)
    assert residual(solution, points, equation_terms(record), 0.05) < 1e-8


@pytest.mark.parametrize("name", QUICK)
def test_random_solution_is_recovered(name):
    problem = generality.build(RECORDS[name])
    assert problem.error(problem.fit()) < generality.TARGET


@pytest.mark.parametrize(("name", "seed"), [("bipendulum_equal_lengths", 0), ("three_tank", 1)])
def test_exact_series_that_pass_for_a_broad_band_keep_their_digits(name, seed):
    problem = generality.build(RECORDS[name], seed=seed)
    assert problem.error(problem.fit()) < 1e-9
