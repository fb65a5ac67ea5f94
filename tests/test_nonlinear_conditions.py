"""Conditions that are nonlinear or have variable coefficients, beside exact equations."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import epgp
from epgp import PDE, Unknown
from epgp.errors import EPGPError

SIGMA = 5.67e-8
RADIATING = "-55.6*T'(0.1) = e*5.67e-8*(T(0.1)^4 - 300^4)"
SURFACE = brentq(lambda T: 556 * (1000 - T) - 0.98 * SIGMA * (T**4 - 300**4), 300, 1000)


def assert_close(posterior, points, truth, tolerance):
    found = posterior.predict(points)
    mean, std = (table.iloc[:, 0].to_numpy() for table in (found.mean, found.std))
    np.testing.assert_allclose(mean, truth, rtol=tolerance)
    assert (np.abs(mean - truth) < 4 * std + tolerance / 10 * np.abs(truth)).all()


# Each has the value at x = 1 as the root of a function between two ends.
RODS = {
    "radiation": (
        "T(0) = 1000; -20*T'(1) = 5.67e-8*(T(1)^4 - 300^4)",
        lambda T: 20 * (1000 - T) - SIGMA * (T**4 - 300**4),
        (300, 1000),
    ),
    "no known level": (
        "-4e4*T'(0) = 100; -4e4*T'(1) = 5.67e-8*T(1)^4",
        lambda T: 100 - SIGMA * T**4,
        (1, 1000),
    ),
    "natural convection": (
        "-T'(0) = -100; -T_n = 1.4*abs(T - 20)^0.25*(T - 20) on x = 1",
        lambda T: 100 - 1.4 * (20 - T) ** 1.25,
        (-100, 20),
    ),
    "saturation, on which plain steps cycle": (
        "T(0) = 10; -T'(1) = 50*atan(5*T(1))",
        lambda T: 10 - T - 50 * np.arctan(5 * T),
        (-9, 9),
    ),
    "a false root behind a pole": (
        "T(0) = 1; -T'(1) = 2*T(1)/(0.01 + T(1))",
        lambda T: 1 - T - 2 * T / (0.01 + T),
        (0, 1),
    ),
    "a derivative of a power": ("T(0) = 0; (T^2)_x = 8 on x = 1", lambda T: T - 2, (0, 9)),
    "variable coefficients": ("T(0) = 0; x*T_x + 2^x*T = 6 on x = 1", lambda T: T - 2, (0, 9)),
}


@pytest.mark.parametrize("name", RODS)
def test_rods(name):
    conditions, function, ends = RODS[name]
    posterior = epgp.fit(PDE("T_xx = 0"), conditions=conditions)
    assert_close(posterior, {"x": 1}, brentq(function, *ends, xtol=1e-14), 1e-9)


def test_a_complex_field():
    posterior = epgp.fit(PDE("u_xx = 0"), conditions="u(0) = 6 + 8*i; u'(1) = -abs(u(1))^2*u(1)")
    assert_close(posterior, {"x": 1}, 1.2 + 1.6j, 1e-9)


def test_radiation_across_a_gap_between_layers():
    pde = PDE("(k*T_x)_x = 0", parameters={"k": {"x < 0.1": 50, "x > 0.1": 2}})
    conditions = "T(0) = 1000; T(0.2) = 300; k*T_x = 5.67e-8*jump(T^4) on x = 0.1"
    flux = brentq(lambda q: q - SIGMA * ((1000 - q / 500) ** 4 - (300 + q / 20) ** 4), 0, 2e4)
    assert_close(epgp.fit(pde, conditions=conditions), {"x": 0.15}, 300 + flux / 40, 1e-9)


def test_radiation_into_a_hole():
    conditions = "T = 1000 on x^2 + y^2 = 1; -20*T_n = 5.67e-8*(T^4 - 300^4) on x^2 + y^2 = 0.04"
    rim = brentq(lambda T: 100 * (1000 - T) / np.log(5) - SIGMA * (T**4 - 300**4), 300, 1000)
    posterior = epgp.fit(PDE("T_xx + T_yy = 0"), conditions=conditions)
    assert_close(posterior, {"x": 0.2, "y": 0}, rim, 1e-9)


def test_a_plate_with_a_radiating_side_and_a_variable_film():
    known = "(600 + 200*exp(x)*sin(y))"
    conditions = [
        *(f"T = {known} on {name} = 0" for name in "xy"),
        f"-20*(T - {known})_n = 5.67e-8*(T^4 - {known}^4) on x = 1",
        f"(T - {known})_n + (1 + x)*(T - {known}) = 0 on y = 1",
    ]
    posterior = epgp.fit(PDE("T_xx + T_yy = 0"), conditions=conditions)
    assert_close(posterior, {"x": 1, "y": 1}, 600 + 200 * np.e * np.sin(1), 1e-8)


def test_a_slab_that_cools_by_radiation():
    times, step = np.array([30.0, 300]), 0.05 / 60

    def slopes(_, T):
        ghost = T[-2] - 2 * step * SIGMA * (T[-1] ** 4 - 300**4) / 20
        return 1e-5 * np.diff([T[1], *T, ghost], 2) / step**2

    truth = solve_ivp(slopes, (0, 300), np.full(61, 1200.0), "LSODA", times, rtol=1e-8).y[-1]
    conditions = "T_x(0, t) = 0; T(x, 0) = 1200; -20*T_x = 5.67e-8*(T^4 - 300^4) on x = 0.05"
    posterior = epgp.fit(PDE("T_t = 1e-5*T_xx"), conditions=conditions, domain={"t": (0, 300)})
    assert_close(posterior, {"t": times, "x": 0.05}, truth, 1e-4)


def readings(seed):
    x = np.linspace(0, 0.1, 12)
    noise = np.random.default_rng(seed).normal(size=12)
    return {"x": x, "T": 1000 + (SURFACE - 1000) * x / 0.1 + noise}


def test_an_unknown_emissivity():
    pde = PDE("T_xx = 0", parameters={"e": Unknown()})
    found = epgp.fit(pde, readings(0), conditions=RADIATING).parameters["e"]
    assert abs(found.value - 0.98) < 3 * found.std < 0.1


def test_an_update_linearises_again(tmp_path):
    pde, cold = PDE("T_xx = 0", parameters={"e": 0.98}), {"x": [0.05], "T": [700.0]}
    epgp.fit(pde, cold, conditions=RADIATING, noise=300).save(tmp_path / "wall.epgp")
    posterior = epgp.load(tmp_path / "wall.epgp").update(readings(1), noise=1)
    T, slope = posterior.predict({"x": 0.1}, ["T", "T_x"]).mean.iloc[0]
    assert abs(T - SURFACE) < 1
    assert -55.6 * slope == pytest.approx(0.98 * SIGMA * (T**4 - 300**4))


def test_no_solution_gives_a_warning_and_wide_intervals():
    with pytest.warns(epgp.FitWarning, match="may have no solution"):
        posterior = epgp.fit(PDE("T_xx = 0"), conditions="T(0) = 1; T'(1) = exp(T(1))")
    assert posterior.predict({"x": 1}).std["T"][0] > 0.5


def test_refusals():
    with pytest.raises(EPGPError, match="A prior needs linear conditions"):
        epgp.Prior(PDE("u_xx = 0"), conditions="u(0) = 0; u(1)^2 = 1", domain={"x": (0, 1)})
    with pytest.raises(EPGPError, match="At infinity"):
        epgp.fit(PDE("u_xx = u"), conditions="u(0) = 1; u^2 = 0 at infinity")
