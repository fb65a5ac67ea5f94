"""The benchmarks' truths solve their equations and meet their conditions."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import truths
from benchmarks.problems import TASKS, grid, scatter
from tests.differences import MAXWELL, WAVE_2D, derivative, residual

POINTS = scatter(np.random.default_rng(0), 12, dict.fromkeys("txyz", (0.2, 0.8)))

# The truth, its equations, and a step that resolves its shortest wave.
EQUATIONS = [
    (truths.spring, [{"y_tt": 1, "y_t": 2, "y": 10}], 0.02),
    (truths.double_roots, [{"y_tttt": 1, "y_tt": 2, "y": 1}], 0.1),
    (truths.bipendulum, [{"f_tt": 1, "f": 9.81, "u": -1}, {"g_tt": 2, "g": 9.81, "u": -1}], 0.01),
    (truths.heating, [{"f_t": 1, "f": 3, "g": -3, "u": -1}, {"g_t": 1, "g": 1, "f": -1}], 0.02),
    (
        truths.three_tank,
        [{"f1_t": 1, "u1": -1}, {"f2_t": 1, "u1": -1, "u2": -1}, {"f3_t": 1, "u2": -1}],
        0.02,
    ),
    (truths.heat_1d, [{"u_t": 1, "u_xx": -1}], 0.02),
    (truths.heat_plate, [{"u_t": 1, "u_xx": -1, "u_yy": -1}], 0.005),
    (truths.membrane, WAVE_2D, 1e-4),
    (truths.wave_box, WAVE_2D, 0.002),
    (truths.wave_bump, WAVE_2D, 0.002),
    (truths.wedge, WAVE_2D, 0.01),
    (truths.drum, WAVE_2D, 0.01),
    (truths.maxwell_waves, MAXWELL, 0.01),
    (truths.maxwell_pulses, MAXWELL, 0.005),
    (truths.maxwell_hopf, MAXWELL, 0.01),
]


@pytest.mark.parametrize(
    ("solution", "equations", "step"), EQUATIONS, ids=[case[0].__name__ for case in EQUATIONS]
)
def test_truth_solves_its_equations(solution, equations, step):
    assert residual(solution, POINTS, equations, step) < 1e-6


def test_differences_notice_a_wrong_equation():
    assert residual(truths.drum, POINTS, [{"u_tt": 1, "u_xx": -1, "u_yy": -1.01}], 0.01) > 1e-3


@pytest.mark.parametrize(
    ("solution", "start"),
    [
        (truths.membrane, lambda x, y: np.sin(4 * np.pi * x) * y * (1 - y)),
        (truths.heat_plate, lambda x, y: 16 * x * (1 - x) * y * (1 - y)),
        (truths.wave_bump, lambda x, y: np.exp(-100 * ((x - 0.5) ** 2 + (y - 0.5) ** 2))),
    ],
)
def test_series_start_from_their_initial_values(solution, start):
    u = solution(POINTS.assign(t=0.0))["u"]
    np.testing.assert_allclose(u, start(POINTS["x"], POINTS["y"]), atol=1e-6)


def test_wave_box_passes_through_its_bump_and_has_neumann_walls():
    centres = (2 * np.arange(0, 64, 7) + 1) / 64 - 1
    cells = grid(t=np.zeros(1), x=centres, y=centres)
    bump = np.exp(-10 * ((cells["x"] - 0.35) ** 2 + (cells["y"] - 0.25) ** 2))
    np.testing.assert_allclose(truths.wave_box(cells)["u"], bump, atol=1e-12)
    slope = derivative(truths.wave_box, POINTS.assign(x=1.0), "u_x", 0.002)
    np.testing.assert_allclose(slope, 0, atol=1e-9)


def test_wedge_starts_from_its_bump():
    peak = truths.wedge(pd.DataFrame({"t": [0.0], "x": [1.8], "y": [0.7]}))["u"]
    np.testing.assert_allclose(peak, 1 - np.exp(-5 * 1.4**2) - np.exp(-10 * 1.1**2), atol=1e-9)


@pytest.mark.parametrize(
    ("solution", "wall"),
    [
        (truths.wedge, POINTS.assign(y=0.0)),
        (truths.wedge, POINTS.assign(y=POINTS["x"])),
        (truths.drum, POINTS.assign(y=np.sqrt(1 - POINTS["x"] ** 2))),
        (truths.membrane, POINTS.assign(y=1.0)),
    ],
)
def test_truth_vanishes_on_its_wall(solution, wall):
    np.testing.assert_allclose(solution(wall)["u"], 0, atol=1e-12)


@pytest.mark.parametrize("name", TASKS)
def test_task_matches_its_equations_and_scores_its_own_truth_as_exact(name):
    problem = TASKS[name](seed=1, noise=0.01)
    assert problem.name == name
    assert set(problem.points) == set(map(str, problem.pde.variables))
    assert set(problem.truth) == set(map(str, problem.pde.unknowns))
    assert problem.field_error(problem.truth) == 0
