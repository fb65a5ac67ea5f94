"""What a fit misses of the things that should be exact is measured, named and covered."""

import numpy as np
import pandas as pd
import pytest

import epgp

pytestmark = pytest.mark.filterwarnings("error")
LAPLACE = epgp.PDE("u_xx + u_yy = 0")


def assert_covered(posterior, points, truth):
    found = posterior.predict(points)
    assert np.mean(np.abs(found.mean.iloc[:, 0] - truth) > 4 * found.std.iloc[:, 0]) < 0.02


def test_insulated_sides_raise_no_alarm():
    conditions = ["u = 1 on x = 0", "u = 3 on x = 1", "u_n = 0 on y = 0", "u_n = 0 on y = 1"]
    found = epgp.fit(LAPLACE, conditions=conditions).predict({"x": [0.25], "y": [0.6]})
    assert found.mean["u"][0] == pytest.approx(1.5, abs=1e-8)


def test_an_open_side_gets_wide_intervals():
    conditions = ["u = 0 on x = 0", "u = 0 on x = 1", "u = sin(pi*x) on y = 0"]
    posterior = epgp.fit(LAPLACE, conditions=conditions, domain={"y": (0, 1)})
    found = posterior.predict({"x": [0.5, 0.5], "y": [0, 1]})
    assert found.mean["u"][0] == pytest.approx(1, abs=1e-6)
    assert found.std["u"][1] > 0.1


def test_one_driven_end_gets_wide_intervals():
    domain = {"t": (0, 1), "x": (0, 1)}
    posterior = epgp.fit(epgp.PDE("u_t = u_xx"), conditions="u = cos(8*t) on x = 0", domain=domain)
    found = posterior.predict({"t": [0.5, 0.5], "x": [0, 1]})
    assert found.mean["u"][0] == pytest.approx(np.cos(4), abs=1e-6)
    assert found.std["u"][1] > 0.1


def test_a_short_pulse_in_a_long_record_is_resolved():
    def fitted(sharpness):
        pde = epgp.PDE(f"y' = {sharpness}*exp(-({sharpness}*(t - 333))^2)")
        return epgp.fit(pde, conditions="y = 0 on t = 0", domain={"t": (0, 1000)})

    for sharpness in (5, 500, 50000):
        found = fitted(sharpness).predict({"t": 500})
        assert abs(found.mean["y"][0] - np.sqrt(np.pi)) < 4 * found.std["y"][0] < 1e-5


def corner_flow(points):
    z = points["x"] + 1j * points["y"]
    return np.abs(z) ** (2 / 3) * np.sin(2 / 3 * (np.angle(z) % (2 * np.pi)))


def test_exact_rows_round_a_re_entrant_corner_are_covered():
    corners = np.array([0, 1, 1 + 1j, -1 + 1j, -1 - 1j, -1j, 0])
    outline = np.interp(np.linspace(0, 6, 360, endpoint=False), np.arange(7), corners)
    table = pd.DataFrame({"x": outline.real, "y": outline.imag})
    with pytest.warns(epgp.FitWarning, match="re-entrant corner"):
        posterior = epgp.fit(LAPLACE, table.assign(u=corner_flow(table)), noise=0)
    points = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (300, 2)), columns=["x", "y"])
    points = points.query("x < 0 or y > 0").reset_index(drop=True)
    assert_covered(posterior, points, corner_flow(points))


def test_the_residual_at_a_loose_tolerance_is_the_true_one():
    sides = ["x = 0", "y = 0", "x = 2 where y < 1", "y = 2 where x < 1"]
    sides += ["x = 1 where y > 1", "y = 1 where x > 1"]
    posterior = epgp.fit(LAPLACE, conditions=[f"u = x^2 on {s}" for s in sides], tolerance=0.02)
    corners = np.array([0, 2, 2 + 1j, 1 + 1j, 1 + 2j, 2j, 0])
    outline = np.interp(np.linspace(0, 6, 600, endpoint=False), np.arange(7), corners)
    points = {"x": outline.real, "y": outline.imag}
    misses = posterior.predict(points).mean["u"] - outline.real**2
    worst_side = np.sqrt((misses.to_numpy().reshape(6, -1) ** 2).mean(axis=1)).max()
    reported = float(posterior.summary().split("a residual of ")[1].split()[0])
    assert worst_side / 10 < reported < 2 * worst_side
    assert_covered(posterior, points, outline.real**2)


def test_too_many_lines_are_refused_at_once():
    data = {"t": np.arange(9.0), "x": np.arange(9.0) ** 2, "u": np.arange(9.0)}
    with pytest.raises(epgp.EPGPError, match="lines"):
        epgp.fit(epgp.PDE("u_tt = u_xx"), data, lines=100000)
