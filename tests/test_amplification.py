"""A residual adds as much doubt as the problem makes of it; an exact answer has next to none."""

import warnings

import numpy as np
import pytest
from scipy.special import jn_zeros, jv

import epgp
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error")
pi = np.pi


def walls(text, **ends):
    return [f"{text} on {name} = {end}" for name, both in ends.items() for end in both]


def quietly_fitted(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", epgp.FitWarning)
        return epgp.fit(*arguments, **options)


def covering_deviations(posterior, points, truth, quantity=None):
    found = posterior.predict(points, quantity)
    deviations = found.std.iloc[:, 0].to_numpy()
    assert np.mean(np.abs(found.mean.iloc[:, 0] - truth) > 4 * deviations) <= 0.05
    return deviations


@seeded(1)
@pytest.mark.parametrize("tolerance", [None, 1e-3])
def test_a_disc_near_resonance(seed, tolerance):
    rng = np.random.default_rng(seed)
    detuning = 10 ** rng.uniform(-8 if tolerance is None else -5, -2)
    k, n = round(jn_zeros(1, 1)[0] + detuning, 12), np.arange(40)[:, None]
    x, y = rng.uniform(-0.7, 0.7, (2, 100))
    series = (2 - (n == 0)) * (2 - np.sqrt(3)) ** n / np.sqrt(3)
    truth = series * jv(n, k * np.hypot(x, y)) / jv(n, k) * np.cos(n * np.arctan2(y, x))
    pde, rim = epgp.PDE(f"u_xx + u_yy + {k}^2*u = 0"), "u = 1/(2 - x) on x^2 + y^2 = 1"
    posterior = quietly_fitted(pde, conditions=rim, tolerance=tolerance)
    deviations = covering_deviations(posterior, {"x": x, "y": y}, truth.sum(axis=0))
    assert tolerance or deviations.max() < 1e-12 / detuning**2


@seeded(2)
def test_a_resonance_amplifies_rounding(seed):
    detuning = 10 ** np.random.default_rng(seed).uniform(-10, -5)
    k, x = round(pi + detuning, 14), np.linspace(0.1, 0.9, 9)
    ends = ["u = 0 on x = 0", "u = 1 on x = 1"]
    posterior = epgp.fit(epgp.PDE(f"u_xx + {k}^2*u = 0"), conditions=ends)
    deviations = covering_deviations(posterior, {"x": x}, np.sin(k * x) / np.sin(k))
    assert deviations.max() < 1e-14 / detuning**2 + 1e-10 / detuning


def test_a_heat_mode_that_outgrows_the_prior_is_covered():
    t, x = np.random.default_rng(0).random((2, 100))
    n, start = pi * np.arange(1, 200, 2)[:, None], "u = x*(1 - x) on t = 0"
    truth = (8 / n**3 * np.sin(n * x) * np.exp((30 - n**2) * t)).sum(axis=0)
    conditions, domain = [*walls("u = 0", x=(0, 1)), start], {"t": (0, 1)}
    posterior = quietly_fitted(epgp.PDE("u_t = u_xx + 30*u"), conditions=conditions, domain=domain)
    covering_deviations(posterior, {"t": t, "x": x}, truth)


def test_fast_growth_under_a_variable_coefficient_is_covered():
    t = np.linspace(0.5, 7, 14)
    posterior = quietly_fitted(
        epgp.PDE("y' = t*y"), conditions="y = 1 on t = 0", domain={"t": (0, 7)}
    )
    covering_deviations(posterior, {"t": t}, np.exp(t**2 / 2))


@seeded(1)
@pytest.mark.parametrize("system", ["string", "beam", "membrane"])
def test_a_single_mode_has_a_deviation_near_rounding(seed, system):
    rng = np.random.default_rng(seed)
    mode, (t, x, y) = rng.integers(1, 4), rng.random((3, 50))
    points, shape, text = {"t": t, "x": x}, np.sin(mode * pi * x), f"sin({mode}*pi*x)"
    equation, rate, held = "u_tt = u_xx", mode * pi, walls("u = 0", x=(0, 1))
    if system == "beam":
        equation, rate, held = "u_tt + u_xxxx = 0", rate**2, held + walls("u_xx = 0", x=(0, 1))
    if system == "membrane":
        equation, rate, held = (
            equation + " + u_yy",
            np.hypot(rate, pi),
            held + walls("u = 0", y=(0, 1)),
        )
        points, shape, text = points | {"y": y}, shape * np.sin(pi * y), text + "*sin(pi*y)"
    conditions = [*held, f"u = {text} on t = 0", "u_t = 0 on t = 0"]
    posterior = epgp.fit(epgp.PDE(equation), conditions=conditions, domain={"t": (0, 1)})
    assert covering_deviations(posterior, points, shape * np.cos(rate * t)).max() < 1e-8


@pytest.mark.parametrize("peclet", [1e2, 1e4, 1e6])
def test_a_thin_boundary_layer_raises_no_alarm(peclet):
    ends = ["u = 0 on x = 0", "u = 1 on x = 1"]
    x = np.array([0, 0.5, 1 - 1 / peclet, 1])
    found = epgp.fit(epgp.PDE(f"u_xx = {peclet}*u_x"), conditions=ends).predict({"x": x})
    assert found.mean["u"].to_numpy() == pytest.approx(np.exp(peclet * (x - 1)), abs=1e-9)


@seeded(1)
def test_an_unknown_source_is_free_on_a_wall(seed):
    rng = np.random.default_rng(seed)
    (x, y), along = rng.random((2, 100)), np.linspace(0.2, 0.8, 9)
    data = {"x": x, "y": y, "u": rng.normal(x * (1 - x) * y * (1 - y), 1e-4)}
    pde = epgp.PDE("u_xx + u_yy = f", unknowns="u f")
    posterior = epgp.fit(pde, data, conditions=walls("u = 0", x=(0, 1), y=(0, 1)))
    truth = -2 * along * (1 - along)
    assert covering_deviations(posterior, {"x": 0, "y": along}, truth, "f").max() < 0.1


def test_buoyancy_drives_a_flow_that_no_condition_gives_a_size():
    """De Vahl Davis found the largest u on the middle line to be 3.649, at y = 0.813."""
    pde = epgp.PDE(
        "u*u_x + v*u_y + p_x = 0.71*(u_xx + u_yy); u*T_x + v*T_y = T_xx + T_yy;"
        "u*v_x + v*v_y + p_y = 0.71*(v_xx + v_yy) + 710*T; u_x + v_y = 0"
    )
    conditions = [*walls("T_n = 0", y=(0, 1)), *walls("T = 1 - x", x=(0, 1))]
    conditions += [own for u in "uv" for own in walls(f"{u} = 0", x=(0, 1), y=(0, 1))]
    posterior = quietly_fitted(pde, conditions=conditions, tolerance=0.01)
    assert covering_deviations(posterior, {"x": 0.5, "y": 0.813}, 3.649, "u").max() < 2


@pytest.mark.parametrize("end", [1e-3, 1e-8])
def test_a_source_may_dwarf_the_conditions(end):
    x, ends = np.linspace(0.1, 0.9, 9), [f"u = {end} on x = 0", "u = 0 on x = 1"]
    posterior = epgp.fit(epgp.PDE("(1 + x)*u_xx = -1000*(1 + x)"), conditions=ends)
    truth = (end + 500 * x) * (1 - x)
    assert covering_deviations(posterior, {"x": x}, truth).max() < 1e-5
