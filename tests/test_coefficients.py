"""Unknown coefficients, against the values that made the data."""

import numpy as np
import pandas as pd
import pytest

import epgp
from epgp import Unknown

OMEGA, KAPPA = 2 * np.pi / 86400, 5e-7


def soil():
    t, z = (a.ravel() for a in np.meshgrid(3600.0 * np.arange(72), [0.05, 0.1, 0.2]))
    depth = np.sqrt(2 * KAPPA / OMEGA)
    temperature = 10 + 5 * np.exp(-z / depth) * np.cos(OMEGA * t - z / depth)
    noise = 0.05 * np.random.default_rng(0).standard_normal(len(t))
    return pd.DataFrame({"t": t, "z": z, "T": temperature + noise})


def spring(seed=0, noise=0.01, rows=40):
    t = np.linspace(0, 5, rows)
    errors = noise * np.random.default_rng(seed).standard_normal(rows)
    return {"t": t, "y": np.exp(-t) * np.cos(3 * t) + errors}


def oscillator(**parameters):
    return epgp.PDE(
        "y'' + c*y' + k*y = 0", parameters={"c": Unknown(), "k": Unknown()} | parameters
    )


@pytest.mark.parametrize(
    ("guess", "method"), [(None, "auto"), (1e-9, "epgp"), (1.0, "epgp"), (None, "s-epgp")]
)
def test_diffusivity_is_found_from_any_guess(guess, method):
    heat = epgp.PDE("T_t = kappa*T_zz", parameters={"kappa": Unknown(guess)})
    kappa = epgp.fit(heat, soil(), method=method).parameters["kappa"]
    assert kappa.value == pytest.approx(KAPPA, rel=0.05)
    assert abs(kappa.value - KAPPA) < 4 * kappa.std < 0.1 * KAPPA


def test_only_ratios_are_reported_when_the_scale_is_free():
    pde = epgp.PDE("m*y'' + c*y' + k*y = 0", parameters=dict.fromkeys("mck", Unknown()))
    posterior = epgp.fit(pde, spring())
    found = posterior.parameters
    assert "only ratios are determined: c/m = " in posterior.summary()
    assert all(np.isinf(estimate.std) for estimate in found.values())
    assert found["k"].value / found["m"].value == pytest.approx(10, rel=0.03)


def test_a_sum_of_coefficients_is_named():
    pde = epgp.PDE("y'' + 2*y' + a*y + b*y = 0", parameters={"a": Unknown(), "b": Unknown()})
    assert "b + a = " in epgp.fit(pde, spring()).summary()


@pytest.mark.parametrize("damping", [1.9, 2.0, 2.1])
def test_learning_passes_through_critical_damping(damping):
    from scipy.linalg import expm

    t = np.linspace(0, 6, 30)
    y = [expm(time * np.array([[0, 1], [-1, -damping]]))[0] @ [1, 1] for time in t]
    found = epgp.fit(oscillator(), {"t": t, "y": y}).parameters
    assert (found["c"].value, found["k"].value) == pytest.approx((damping, 1), rel=1e-5)


def test_intervals_hold_the_truth():
    fits = [epgp.fit(oscillator(), spring(seed, 0.05, 25)).parameters for seed in range(20)]
    for name, truth in (("c", 2), ("k", 10)):
        assert sum(abs(f[name].value - truth) < 1.96 * f[name].std for f in fits) >= 17


def test_covariance_matches_nonlinear_least_squares():
    from scipy.optimize import curve_fit

    def model(t, c, k, a, b):
        rate = np.sqrt(k - c**2 / 4)
        return np.exp(-c * t / 2) * (a * np.cos(rate * t) + b * np.sin(rate * t))

    data = spring(rows=200)
    _, expected = curve_fit(model, data["t"], data["y"], [2, 10, 1, 0])
    found = epgp.fit(oscillator(), data).parameter_covariance
    assert np.diag(found) == pytest.approx(np.diag(expected)[:2], rel=0.15)


def test_doubt_about_coefficients_widens_predictions():
    t = np.linspace(0, 3, 30)
    data = {"t": t, "y": np.cos(3 * t) + 0.05 * np.random.default_rng(1).standard_normal(30)}
    unknown = epgp.PDE("y'' + k*y = 0", parameters={"k": Unknown()})
    later = {"t": np.linspace(20, 22, 20)}
    learned = epgp.fit(unknown, data).predict(later)
    given = epgp.fit(unknown.with_parameters({"k": 9}), data).predict(later)
    assert learned.std["y"].mean() > 5 * given.std["y"].mean()
    assert (abs(learned.mean["y"] - np.cos(3 * later["t"])) < 4 * learned.std["y"]).all()


def test_bounds_hold_and_signs_are_searched():
    assert epgp.fit(oscillator(c=Unknown(bounds=(3, 5))), spring(), errors=()).parameters[
        "c"
    ].value == pytest.approx(3)
    growing = spring() | {"t": -np.linspace(0, 5, 40)}
    assert epgp.fit(oscillator(), growing).parameters["c"].value == pytest.approx(-2, rel=0.05)


def test_units_of_time_only_scale_the_answer():
    data = spring()
    seconds = epgp.fit(oscillator(), data).parameters["k"]
    nanoseconds = epgp.fit(oscillator(), data | {"t": 1e9 * data["t"]}).parameters["k"]
    assert 1e18 * nanoseconds.value == pytest.approx(seconds.value, rel=1e-4)
    assert 1e18 * nanoseconds.std == pytest.approx(seconds.std, rel=0.02)


def test_a_narrow_minimum_is_found_beside_a_broad_one():
    t, x = (a.ravel() for a in np.meshgrid(np.arange(0, 901, 60.0), [0.03, 0.07, 0.12, 0.16]))
    mode = np.exp(-1e-5 * (np.pi / 0.2) ** 2 * t) * np.sin(np.pi * x / 0.2)
    noise = np.random.default_rng(1).normal(0, 0.1, len(t))
    data = {"t": t, "x": x, "T": 20 + 300 * x + 30 * mode + noise}
    heat = epgp.PDE("T_t = a*T_xx", parameters={"a": Unknown()})
    found = epgp.fit(heat, data, domain={"t": (0, 3600)}).parameters["a"]
    assert found.value == pytest.approx(1e-5, rel=0.03)


@pytest.mark.parametrize(
    ("equation", "solution", "truth"),
    [
        ("y'' = -g", lambda t: 10 + 2 * t - 4.905 * t**2, {"g": 9.81}),
        ("y' = -(y - a)/tau", lambda t: 21 + 6 * np.exp(-t / 4), {"a": 21, "tau": 4}),
        (
            "y'' + c*y' + k*y = g",
            lambda t: 2 + np.exp(-0.1 * t) * np.cos(3 * t),
            {"c": 0.2, "k": 9.01, "g": 18.02},
        ),
        ("y' = a*cos(w*t)", lambda t: 3 + 2 * np.sin(1.3 * t), {"a": 2.6, "w": 1.3}),
    ],
)
def test_coefficients_in_sources_are_learned(equation, solution, truth):
    t = np.linspace(0, 20, 100)
    data = {"t": t, "y": solution(t) + np.random.default_rng(0).normal(0, 0.02, 100)}
    pde = epgp.PDE(equation, parameters=dict.fromkeys(truth, Unknown()))
    for name, found in epgp.fit(pde, data).parameters.items():
        assert abs(found.value - truth[name]) < 4 * found.std < 0.1 * truth[name]
