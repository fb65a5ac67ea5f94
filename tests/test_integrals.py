"""Integrals over regions and walls, against closed forms and conservation."""

import numpy as np
import pandas as pd
import pytest

import epgp
from epgp import PDE, EPGPError
from tests.outlines import area, random_polygon
from tests.seeds import seeded

CIRCLE = "x^2 + y^2 = 1"


def assert_covers(found, truth, digits):
    assert np.all(np.abs(found.mean - truth) <= 3 * found.std + 1e-14)
    assert np.all(found.std < 10.0**-digits)


@pytest.fixture(scope="module")
def disc():
    return epgp.fit(PDE("u_xx + u_yy = -4"), conditions=f"u = 0 on {CIRCLE}")


@pytest.mark.parametrize(
    ("quantity", "over", "truth"),
    [
        ("u", None, np.pi / 2),
        ("x*u_x + 2", None, 1.5 * np.pi),
        ("u_n", CIRCLE, -4 * np.pi),
        ("nx*u_x", f"{CIRCLE} where y > 0", -np.pi),
        ("u", "x = 0.6", 4 * 0.8**3 / 3),
        ("u_n", "x^2 + y^2 = 0.25", -np.pi),
    ],
)
def test_a_disc(disc, quantity, over, truth):
    assert_covers(disc.integral(quantity, over), truth, 9)


@seeded(2)
def test_fluxes_through_the_walls_sum_to_the_source(seed):
    rim, hole = random_polygon(np.random.default_rng(seed))
    conditions = ["u = x on rim", "u_n + u = 1 on hole", "outside hole"]
    shapes = {"rim": rim, "hole": hole}
    heat = epgp.fit(PDE("u_xx + u_yy = -3"), conditions=conditions, shapes=shapes, tolerance=1e-6)
    fluxes = [heat.integral("u_n", wall) for wall in shapes]
    error = sum(own.mean for own in fluxes) + 3 * (area(rim) - area(hole))
    assert abs(error) < min(3 * sum(own.std for own in fluxes), 1e-4)
    assert_covers(heat.integral("1"), area(rim) - area(hole), 9)


def test_a_wall_in_space():
    walls = ["x = 0", "y = 0", "z = 0", "x + 2*y + 3*z = 1"]
    flow = epgp.fit(PDE("u_xx + u_yy + u_zz = 0"), conditions=[f"u = x on {own}" for own in walls])
    assert_covers(flow.integral("u"), 1 / 144, 9)
    assert_covers(flow.integral("u_n", walls[-1]), 1 / 12, 9)


def test_a_quenched_slab_loses_heat_as_a_half_space_does():
    conditions = "u = 0 on x = 0; u = 0 on x = 1; u = 1 on t = 0"
    slab, t = epgp.fit(PDE("u_t = u_xx"), conditions=conditions, domain={"t": (0, 0.1)}), 1e-3
    times = np.array([t, 4 * t])
    assert_covers(slab.integral("u", at={"t": times}), 1 - 4 * np.sqrt(times / np.pi), 7)
    assert_covers(slab.integral("u_n", "x = 0", {"t": t}), -1 / np.sqrt(np.pi * t), 5)
    with pytest.raises(EPGPError, match="Give its times"):
        slab.integral("u")


def test_an_ode_is_integrated_over_its_time():
    swing = epgp.fit(PDE("y'' + y = 0"), conditions="y(0) = 0; y(2) = sin(2)")
    assert_covers(swing.integral("y"), 1 - np.cos(2), 9)


def test_the_deviation_has_the_correlations():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 25))
    data = {"x": x, "y": y, "u": np.exp(x) * np.cos(y) + rng.normal(0, 0.05, 25)}
    field = epgp.fit(PDE("u_xx + u_yy = 0"), data, domain={"x": (0, 1), "y": (0, 1)})
    nodes, weights = np.polynomial.legendre.leggauss(12)
    grid = pd.DataFrame({"x": np.repeat(nodes + 1, 12) / 2, "y": np.tile(nodes + 1, 12) / 2})
    sums = field.sample(grid, n=2000)["u"].to_numpy() @ np.outer(weights, weights).ravel() / 4
    found = field.integral("u")
    assert found.std == pytest.approx(sums.std(), rel=0.1)
    assert abs(found.mean - (np.e - 1) * np.sin(1)) < 3 * found.std


def test_each_run_has_its_own():
    t = np.linspace(0, 1, 8)
    table = pd.concat(pd.DataFrame({"run": n, "t": t, "y": n * np.exp(-t)}) for n in (1, 2, 3))
    runs = epgp.fit(PDE("y' = -y"), table, runs="run", noise=1e-6)
    assert_covers(runs.integral("y", at={"run": 2}), 2 - 2 / np.e, 5)
    with pytest.raises(EPGPError, match="one run"):
        runs.integral("y")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("u^2",), "not linear"),
        (("u_n",), "needs a wall"),
        (("u", "x = 5"), "no point in the region"),
        (("u", None, {"q": 1}), "must give values"),
    ],
)
def test_refusals(disc, arguments, message):
    with pytest.raises(EPGPError, match=message):
        disc.integral(*arguments)


def test_a_gap_in_a_record_widens_its_integrals():
    rng, t, z = np.random.default_rng(0), 0.04 * np.arange(1000), np.linspace(0, 0.6, 21)
    rates, phases, t = rng.uniform(0.3, 12, 100), rng.uniform(0, 6.3, 100), t[abs(t - 20) > 2.5]
    tables = []
    for depth in z[::10]:
        waves = np.exp(1j * (np.outer(t, rates) + phases) - np.sqrt(1j * rates) * depth)
        tables.append({"t": t, "z": depth, "T": waves.real.sum(1) + rng.normal(0, 0.1, len(t))})
    posterior = epgp.fit(epgp.PDE("T_t = T_zz"), tables)
    assert "stationary" in posterior.summary()
    for time in (10, 20):
        drawn = np.trapezoid(posterior.sample({"t": time, "z": z}, 200)["T"].to_numpy(), z).std()
        assert 0.8 < posterior.integral("T", at={"t": time}).std / drawn < 2
