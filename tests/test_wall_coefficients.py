"""Coefficients that are learned although only conditions have them."""

import numpy as np
import pytest
from scipy.optimize import brentq
from typer.testing import CliRunner

import epgp
from epgp import PDE, Unknown
from epgp.cli.commands import app


def assert_learned(text, data, conditions, truths, share, **known):
    pde = PDE(text, parameters=known | {name: Unknown() for name in truths})
    posterior = epgp.fit(pde, data, conditions=conditions)
    for name, truth in truths.items():
        found = posterior.parameters[name]
        assert abs(found.value - truth) < 4 * found.std < 4 * share * abs(truth)


def rod(length=0.1, unit=1.0):
    """From 100 down to 50."""
    noise = 0.05 * np.random.default_rng(0).normal(size=12)
    return {"x": np.linspace(0, length, 12), "T": unit * (np.linspace(100, 50, 12) + noise)}


@pytest.mark.parametrize(
    ("data", "conditions", "truths"),
    [
        (rod(), "-1.5*T'(0.1) = h*(T(0.1) - 20)", {"h": 25}),
        (rod(1e-4), "-400*T'(1e-4) = h*(T(1e-4) - 20)", {"h": 2e8 / 30}),
        (rod(), "-1.5e9*T'(0.1) = (T(0.1) - 20)/R", {"R": 4e-11}),
        (rod(unit=-1e-9), "T(0) = wall", {"wall": -1e-7}),
        (rod(1e-5), "-400*T'(0) = q", {"q": 2e9}),
        (
            rod(),
            "1.5*T'(0) = h*(T(0) - 130); -1.5*T'(0.1) = h*(T(0.1) - air)",
            {"h": 25, "air": 20},
        ),
        (rod(), "-T'(0.1) = c*(T(0.1)^4 - 20^4)", {"c": 500 / (50**4 - 20**4)}),
    ],
)
def test_in_any_units(data, conditions, truths):
    assert_learned("T_xx = 0", data, conditions, truths, 0.02)


def test_a_flux_sets_the_scale_that_the_equation_leaves_open():
    assert_learned("k*T_xx = 0", rod(), "-k*T'(0) = 2e12", {"k": 4e9}, 0.01)


def test_a_condition_determines_only_ratios():
    pde = PDE("T_xx = 0", parameters={"k": Unknown(), "h": Unknown()})
    summary = epgp.fit(pde, rod(), conditions="-k*T'(0.1) = h*(T(0.1) - 20)").summary()
    assert "only ratios are determined: h/k = 16." in summary


def test_a_contact_resistance_between_layers():
    x, flux = np.linspace(0, 0.2, 14), 1000
    T = 100 - flux * (np.minimum(x, 0.1) / 50 + np.maximum(x - 0.1, 0) / 2 + 0.01 * (x > 0.1))
    data = {"x": x, "T": T + 0.05 * np.random.default_rng(0).normal(size=14)}
    conditions, layers = "jump(T) = R*k*T_x on x = 0.1", {"x < 0.1": 50, "x > 0.1": 2}
    assert_learned("(k*T_x)_x = 0", data, conditions, {"R": 0.01}, 0.02, k=layers)


def test_a_curved_wall():
    rng = np.random.default_rng(0)
    x, y = 0.7 * rng.random((2, 30))
    data = {"x": x, "y": y, "T": 20 + 30 * x * 2.5 / 3.5 + 0.05 * rng.normal(size=30)}
    conditions = "20*T_n = h*(20 + 30*x - T) on x^2 + y^2 = 1"
    assert_learned("T_xx + T_yy = 0", data, conditions, {"h": 50}, 0.02)


def test_the_air_behind_a_wall_that_is_built_in():
    root = brentq(lambda z: z * np.tan(z) - 0.5, 0, 1.5)
    t, x = np.tile(np.linspace(0, 300, 20), 2), np.repeat([0.01, 0.04], 20)
    T = 20 + 80 * np.exp(-4e-3 * root**2 * t) * np.cos(root * x / 0.05)
    data = {"t": t, "x": x, "T": T + 0.05 * np.random.default_rng(0).normal(size=40)}
    conditions = "T_x(0, t) = 0; -20*T_x = 200*(T - air) on x = 0.05"
    assert_learned("T_t = 1e-5*T_xx", data, conditions, {"air": 20}, 0.05)


def test_on_the_command_line(tmp_path):
    (path := tmp_path / "rod.csv").write_text("x,T\n0,100\n0.05,75\n0.1,50\n")
    options = ["--learn", "h", "--noise", "0.01", "--condition", "-1.5*T'(0.1) = h*(T(0.1) - 20)"]
    result = CliRunner().invoke(app, ["fit", "T_xx = 0", str(path), *options])
    assert "h = 25" in result.output


def test_one_flux_cannot_tell_the_film_from_the_air():
    pde = PDE("T_xx = 0", parameters={"h": Unknown(), "air": Unknown()})
    posterior = epgp.fit(pde, rod(), conditions="-1.5*T'(0.1) = h*(T(0.1) - air)")
    for name, truth in ("h", 25), ("air", 20):
        found = posterior.parameters[name]
        assert found.std > max(truth, abs(found.value - truth)) / 2
