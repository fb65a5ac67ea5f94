"""S-EPGP and the automatic choice."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epgp
from benchmarks.problems import TASKS
from epgp.basis.frame import Frame
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.compute.features import Probe, features
from epgp.model.lines import Lines
from epgp.solutions.space import Space
from tests.seeds import seeded


@pytest.mark.parametrize("method", ["auto", "s-epgp"])
def test_plane_waves_are_found_to_rounding(method):
    problem = TASKS["maxwell-waves-100"]()
    posterior = problem.fit(method=method)
    lines = posterior.spectrum().query("kind == 'line'")
    assert problem.error(posterior) < 1e-9
    assert sorted(lines["frequency_t"] ** 2) == pytest.approx([1, 2, 3, 5, 13])
    assert "S-EPGP with 5 lines" in posterior.summary()


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(2, 12), st.floats(0.2, 3), st.sampled_from([1e-3, 1.0, 1e4]))
def test_the_spectrum_is_in_the_users_units(wavenumber, amplitude, length):
    x, t = length * np.random.default_rng(0).random((2, 60))
    u = amplitude * np.cos(wavenumber * (x - 2 * t) / length + 1)
    posterior = epgp.fit(epgp.PDE("u_tt = 4*u_xx"), {"t": t, "x": x, "u": u}, method="s-epgp")
    line = posterior.spectrum().iloc[0]
    found = [line["frequency_t"] * length, line["frequency_x"] * length, line["amplitude"]]
    assert found == pytest.approx([2 * wavenumber, -wavenumber, amplitude], rel=1e-6)


def test_a_damped_line_leaves_the_imaginary_axis():
    x, y = np.random.default_rng(0).random((2, 50))
    data = {"x": x, "y": y, "u": np.exp(-x + 3 * y) * np.cos(3 * x + y)}
    line = epgp.fit(epgp.PDE("u_xx + u_yy = 0"), data, method="s-epgp", lines=1).spectrum()
    line = line.query("kind == 'line'").iloc[0]
    names = ["frequency_x", "frequency_y", "damping_x", "damping_y"]
    assert line[names].tolist() == pytest.approx([3, 1, 1, -3], rel=1e-6)


def test_the_modes_of_an_ode_are_listed():
    t = np.linspace(0, 5, 9)
    data = {"t": t, "y": 2 * np.exp(-t) * np.cos(3 * t)}
    table = epgp.fit(epgp.PDE("y'' + 2y' + 10y = 0"), data).spectrum()
    assert table[["frequency_t", "damping_t", "amplitude"]].to_numpy() == pytest.approx(
        np.array([[3, 1, 2]])
    )


@seeded(1)
def test_many_waves_are_found_though_a_spectrum_leads_at_first(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.uniform(-9, 9, (18, 2))
    waves, phases = np.c_[np.linalg.norm(numbers, axis=1), numbers], rng.uniform(0, 7, 18)
    points = pd.DataFrame(rng.uniform(0, 3, (700, 3)), columns=list("txy"))
    u = np.cos(points.to_numpy() @ waves.T + phases).sum(axis=1)
    posterior = epgp.fit(epgp.PDE("u_tt = u_xx + u_yy"), points[:500].assign(u=u[:500]))
    np.testing.assert_allclose(posterior.predict(points[500:]).mean["u"], u[500:], atol=1e-6)


def test_the_number_of_lines_can_be_fixed():
    posterior = TASKS["wave-box-128"]().fit(method="s-epgp", lines=7)
    assert (posterior.spectrum()["kind"] == "line").sum() == 7


@pytest.mark.parametrize(
    "pde", [epgp.catalog.maxwell(), epgp.PDE("u_xxxx + 2*u_xxyy + u_yyyy = 0")]
)
def test_jacobians_match_finite_differences(pde):
    size, rng = len(pde.variables), np.random.default_rng(0)
    frame = Frame(np.zeros(size), np.ones(size), np.ones(len(pde.unknowns)))
    space = Space(System(pde, frame, np.zeros(0)))
    chart = space.charts[0]
    z = chart.points(1j * rng.normal(size=(1, chart.dimension)))[:, 0]
    lines = Lines(np.zeros(1, dtype=int), z, np.zeros(1, dtype=bool), np.ones(1))
    basis = lines.basis(space)
    identity = PolynomialMatrix.constant(np.eye(len(pde.unknowns)), size)
    probes = [Probe(rng.uniform(-1, 1, (30, size)), identity)]
    weights = rng.normal(size=basis[0].size)
    jacobians = lines.jacobians(space, basis, weights)
    step = 1e-5 * rng.normal(size=jacobians[0].size)
    predicted = features(basis, probes) @ weights + features(jacobians, probes) @ step
    moved = features(lines.moved(space, jacobians, step).basis(space), probes)
    # Whatever basis the moved multipliers have, their span holds the prediction to second order.
    assert np.linalg.norm(moved @ np.linalg.lstsq(moved, predicted)[0] - predicted) < 1e-8


def test_lines_carry_a_membrane_far_past_its_data():
    problem = TASKS["membrane"](noise=0.01)
    posterior = problem.fit()
    assert problem.error(posterior) < 4e-3
    assert problem.coverage(posterior) > 0.8


def test_intervals_are_honest_with_noise():
    problems = [TASKS["heat-1d-50"](seed=seed, noise=0.01) for seed in range(6)]
    assert 0.88 < np.mean([p.coverage(p.fit(method="epgp")) for p in problems]) < 0.99


def test_a_source_is_inferred_from_the_field():
    pde = epgp.PDE("u_xx + u_yy = f", unknowns="u f")
    x, y = np.random.default_rng(0).random((2, 100))
    posterior = epgp.fit(pde, {"x": x, "y": y, "u": np.exp(x) * np.sin(2 * y * x)}, method="epgp")
    p = pd.DataFrame({"x": [0.3, 0.6], "y": [0.5, 0.7]})
    phase = 2 * p.x * p.y
    source = np.exp(p.x) * ((1 - 4 * p.y**2 - 4 * p.x**2) * np.sin(phase) + 4 * p.y * np.cos(phase))
    assert posterior.predict(p).mean["f"].to_numpy() == pytest.approx(source, abs=1e-3)


@pytest.mark.parametrize("name", ["double-roots", "bipendulum", "three-tank", "heat-1d-50"])
def test_reference_problems_meet_their_targets(name):
    problem = TASKS[name]()
    assert problem.error(problem.fit()) < problem.target


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_one_snapshot_leaves_the_direction_of_a_wave_open(noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 60)
    snapshot = {"t": 0, "x": x, "u": np.cos(7 * x + 1) + rng.normal(0, noise, 60)}
    posterior = epgp.fit(epgp.PDE("u_tt = u_xx"), snapshot, domain={"t": (0, 0.2)})
    now, later = (posterior.predict({"t": t, "x": x}) for t in (0, 0.2))
    assert now.std["u"].max() < 0.02
    for direction in (1, -1):
        misses = np.abs(later.mean["u"] - np.cos(7 * (x + direction * 0.2) + 1))
        assert (misses < 3 * later.std["u"]).all()


def test_electric_readings_leave_a_static_magnetic_field_open():
    problem = TASKS["maxwell-waves-100"]()
    posterior = epgp.fit(problem.pde, problem.data.drop(columns=["Bx", "By", "Bz"]))
    field = posterior.predict(problem.points[:50])
    assert np.abs(field.mean["Ex"] - problem.truth["Ex"][:50]).max() < 1e-8
    assert field.std["Ex"].max() < 1e-6 < 1 < field.std["Bx"].min()


def test_a_single_pulse_is_not_forecast_to_come_again():
    def pulse(t, x):
        return np.exp(-20 * (t + x - 1) ** 2) - np.exp(-20 * (t - x - 1) ** 2)

    rng = np.random.default_rng(0)
    t, x = rng.uniform(0, 1, (2, 40))
    data = {"t": t, "x": x, "u": pulse(t, x) + rng.normal(0, 0.01, 40)}
    wave, wall = epgp.PDE("u_tt = u_xx"), ["u = 0 on x = 0"]
    posterior = epgp.fit(wave, data, conditions=wall, domain={"t": (0, 2.2)})
    later = posterior.predict({"t": 2.2 * t, "x": x}).mean["u"]
    assert np.std(later - pulse(2.2 * t, x)) < 0.08
