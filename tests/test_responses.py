"""Steps, pulses and inputs in linear ODEs and in diffusion on a line, against exact solutions."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.signal import lsim
from scipy.special import erfc, erfcx

import epgp
from epgp import PDE, fit
from epgp.basis.signals import Filters, Signal
from tests.seeds import seeded

MODES = np.pi * np.arange(1, 2000)[:, None]
HELD_ROD = "u = 0 on x = 0; u = 0 on x = 1; u = 0 on t = 0"


def assert_exact(posterior, points, right, quantity=None, most=1e-9):
    found, size = posterior.predict(points, quantity), np.abs(right).max()
    misses, deviations = np.abs(found.mean.iloc[:, 0] - right), found.std.iloc[:, 0]
    assert (misses < 4 * deviations + 1e-12 * size).all()
    assert max(misses.max(), deviations.max() / 100) < most * size


def early_points(seed):
    t, x = np.random.default_rng(seed).random((2, 60))
    return {"t": 1e-4 + 0.99 * t**3, "x": x}


@seeded(2)
def test_a_filter_is_the_convolution(seed):
    rng = np.random.default_rng(seed)
    signal = Signal(np.sort(rng.uniform(-1, 1, 5)), rng.normal(size=(4, 1 + 4 * (seed % 3))))
    rates = np.array([0, 1.5, -40, -3 + 25j]) * rng.uniform(0.5, 2)
    time = np.array([rng.uniform(*signal.edges[-2:])])
    found = Filters(signal, rates).at(*signal.located(time), 0, slice(0, 4))[:, 0]
    for rate, own in zip(rates, found, strict=True):

        def term(t, rate=rate):
            return np.exp(rate * (time[0] - t)) * signal.at(*signal.located(np.array([t])))[0]

        right = quad(term, signal.edges[0], time[0], points=signal.edges[1:-1], complex_func=True)
        assert own == pytest.approx(right[0], abs=1e-11)


@pytest.mark.parametrize(
    ("equation", "conditions", "right"),
    [
        ("y'' = step(t - 3)", "y(0) = 0; y'(0) = 0", lambda s: s**2 / 2),
        ("y'' + 2*y' + y = step(t - 3)", "y(0) = 0; y'(0) = 0", lambda s: 1 - np.exp(-s) * (1 + s)),
        ("y'' + 400*y = 400*step(t - 3)", "y(0) = 0; y'(0) = 0", lambda s: 1 - np.cos(20 * s)),
        ("y' = step(t - 3)*cos(9*t - 27)", "y(0) = 0", lambda s: np.sin(9 * s) / 9),
        ("y' = 5e4*step(1e-10 - (t - 3)^2)", "y(0) = 0", lambda s: 1.0 * (s > 0)),
        ("y = 2*step(t - 3) - z; z' = y", "z(0) = 0", lambda s: 2 * np.exp(-s) * (s > 0)),
    ],
)
def test_a_switch_in_an_ode(equation, conditions, right):
    t, pde = np.linspace(0, 10, 40), PDE(equation, unknowns="y z" if "z" in equation else "y")
    posterior = fit(pde, conditions=conditions, domain={"t": (0, 10)})
    assert_exact(posterior, {"t": t}, right(np.maximum(t - 3, 0)), "y", 1e-8)


def test_a_growing_mode_does_not_spoil_a_boundary_value_problem(tmp_path):
    x, pde = np.linspace(0, 10, 41) + 0.01, PDE("y_xx = 400*(y - step(x - 3))")
    fit(pde, conditions="y(0) = 0; y(11) = 1").save(tmp_path / "bar.epgp")
    right = (x > 3) - np.sign(x - 3) * np.exp(-20 * abs(x - 3)) / 2
    assert_exact(epgp.load(tmp_path / "bar.epgp"), {"x": x}, right)


@seeded(3)
def test_a_logged_input_is_simulated_as_scipy_does(seed):
    rng = np.random.default_rng(seed)
    (a, b, c), style = rng.uniform(0.2, 3, 3).round(2), ("held", "linear")[seed % 2]
    t, f = np.linspace(0, 20, 300), rng.normal(size=300)
    pde = PDE(f"y'' + {a}*y' + {b}*y = {c}*f", inputs={"f": style})
    posterior = fit(pde, {"t": t, "f": f}, conditions="y(0) = 0; y'(0) = 0")
    assert_exact(posterior, {"t": t}, lsim(([c], [1, a, b]), f, t, interp=style != "held")[1])


@seeded(2)
def test_a_suddenly_heated_face_and_its_flux(seed):
    length, rate = 10.0 ** np.random.default_rng(seed).integers(-4, 5, 2)
    end, unit = length**2 / rate, early_points(seed)
    conditions = ["T = 293 on t = 0", "T = 393 on x = 0", "T = 293 on x = inf"]
    domain = {"t": (0, end), "x": (0, length)}
    posterior = fit(PDE(f"T_t = {rate}*T_xx"), conditions=conditions, domain=domain)
    points = {"t": end * unit["t"], "x": length * unit["x"]}
    assert_exact(posterior, points, 293 + 100 * erfc(unit["x"] / np.sqrt(4 * unit["t"])))
    flux = posterior.predict(points | {"x": 0}, "T_x").mean["T_x"]
    np.testing.assert_allclose(flux, -100 / np.sqrt(np.pi * rate * points["t"]), rtol=1e-9)


@pytest.mark.parametrize("peclet", [3, 60, 1500])
def test_a_front_that_drifts(peclet):
    t, x = early_points(1).values()
    conditions, spread = "c = 0 on t = 0; c = 1 on x = 0; c = 0 on x = inf", np.sqrt(4 * t / peclet)
    pde, domain = PDE(f"c_t = c_xx/{peclet} - c_x"), {"t": (0, 1), "x": (0, 1)}
    ahead, behind = (x - t) / spread, (x + t) / spread
    right = (erfc(ahead) + np.exp(-(ahead**2)) * erfcx(behind)) / 2
    assert_exact(fit(pde, conditions=conditions, domain=domain), {"t": t, "x": x}, right)


def test_a_source_and_a_point_source_are_switched():
    t, x = early_points(2).values()
    pde = PDE("u_t = u_xx + step(t - 0.2) + 2*step(t - 0.2)*delta(x - 0.3)")
    steady = x * (1 - x) / 2 + 2 * np.minimum(0.7 * x, 0.3 * (1 - x))
    sizes = 2 * (1 - np.cos(MODES)) / MODES**3 + 4 * np.sin(0.3 * MODES) / MODES**2
    fading = (sizes * np.sin(MODES * x) * np.exp(-(MODES**2) * np.abs(t - 0.2))).sum(axis=0)
    posterior = fit(pde, conditions=HELD_ROD, domain={"t": (0, 1)})
    assert_exact(posterior, {"t": t, "x": x}, (t > 0.2) * (steady - fading))


def test_a_step_passes_through_a_coating():
    t, x = early_points(3).values()
    pde = PDE("u_t = (k*u_x)_x", parameters={"k": {"x < 0.1": 1, "x > 0.1": 4}})
    conditions, domain = "u = 1 on x = 0; u = 0 on x = inf; u = 0 on t = 0", {"t": (0, 1)}
    echoes = np.arange(40)[:, None]
    right = 2 / 3 * 3.0**-echoes * erfc((0.2 * echoes + 0.1 + x / 2) / np.sqrt(4 * t))
    posterior = fit(pde, conditions=conditions, domain=domain | {"x": (0, 1.1)})
    assert_exact(posterior, {"t": t, "x": x + 0.1}, right.sum(axis=0))


def test_an_immobile_phase_follows_the_inlet():
    t, pde = np.linspace(0.01, 1, 20), PDE("u_t + m_t = 0.1*u_xx - u_x; m_t = 3*(u - m)")
    conditions = "u = 1 on x = 0; u_x = 0 on x = 1; u = 0 on t = 0; m = 0 on t = 0"
    posterior = fit(pde, conditions=conditions, domain={"t": (0, 1)})
    assert_exact(posterior, {"t": t, "x": 0}, 1 - np.exp(-3 * t), "m")


def test_a_reaction_that_grows():
    t, x = early_points(4).values()
    conditions = "u = 0 on x = 0; u = 0 on x = 1; u = sin(pi*x) on t = 0"
    posterior = fit(PDE("u_t = u_xx + 12*u"), conditions=conditions, domain={"t": (0, 1)})
    assert_exact(posterior, {"t": t, "x": x}, np.exp((12 - np.pi**2) * t) * np.sin(np.pi * x))


@pytest.mark.parametrize("point", [{"t": -0.1, "x": 0.5}, {"t": 0.5, "x": -0.1}])
def test_nothing_is_said_before_the_start_or_behind_the_wall(point):
    conditions = "u = 1 on x = 0; u = 0 on x = 1; u = 0 on t = 0"
    posterior = fit(PDE("u_t = u_xx"), conditions=conditions, domain={"t": (0, 1)})
    with pytest.raises(epgp.EPGPError, match="outside the domain"):
        posterior.predict(point)
