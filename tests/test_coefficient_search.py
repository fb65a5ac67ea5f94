"""The global search for coefficients, with no guess, and its doubt where the evidence is flat."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import exp1

import epgp
from epgp import Unknown
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error")


def assert_learned(equation, data, truth, precision, **options):
    pde = epgp.PDE(equation, parameters=dict.fromkeys(truth, Unknown()))
    for name, found in epgp.fit(pde, data, **options).parameters.items():
        assert abs(found.value - truth[name]) < 4 * found.std < 4 * precision * abs(truth[name])


def times(rng, end, count):
    return np.linspace(0, end, count) if rng.random() < 0.5 else np.sort(rng.uniform(0, end, count))


@pytest.mark.parametrize("guess", [None, 1.01])
def test_a_thousand_periods(guess):
    t = np.linspace(0, 2000 * np.pi, 5000)
    data = {"t": t, "y": np.cos(t) + np.random.default_rng(0).normal(0, 0.05, 5000)}
    k = epgp.fit(epgp.PDE("y'' + k*y = 0", parameters={"k": Unknown(guess)}), data).parameters["k"]
    assert abs(k.value - 1) < 4 * k.std < 1e-5


@seeded(1)
def test_a_spring_that_does_not_rest_at_zero(seed):
    rng = np.random.default_rng(seed)
    t, w, decay = times(rng, 10, 120), rng.uniform(1, 6), rng.uniform(0.1, 0.4)
    y = (
        10 ** rng.uniform(-0.5, 2.5)
        + np.exp(-decay * t) * np.cos(w * t)
        + rng.normal(0, 0.01, len(t))
    )
    truth = {"c": 2 * decay, "k": w**2 + decay**2}
    assert_learned("y'' + c*y' + k*y = 0", {"t": t, "y": y}, truth, 0.05)


@seeded(1)
def test_three_tones(seed):
    rng = np.random.default_rng(seed)
    w = 10 ** rng.uniform(-2, 2) * np.cumprod(rng.uniform(1.2, 2, 3))
    periods = int(10 ** rng.uniform(1, 2.3))
    t = times(rng, 2 * np.pi * periods / w[0], 20 * periods)
    y = np.cos(np.outer(t, w) + rng.uniform(0, 7, 3)) @ rng.uniform(0.3, 1, 3)
    truth = dict(zip("abc", np.poly(-(w**2))[1:], strict=True))
    data = {"t": t, "y": y + rng.normal(0, 0.05, len(t))}
    assert_learned("y_tttttt + a*y_tttt + b*y_tt + c*y = 0", data, truth, 0.01)


@seeded(1)
def test_an_unknown_driving_frequency(seed):
    rng = np.random.default_rng(seed)
    own, periods = 10 ** rng.uniform(-1, 1), int(10 ** rng.uniform(0.9, 2))
    w, end = own * rng.choice([rng.uniform(0.3, 0.8), rng.uniform(1.3, 2.5)]), 6 * periods / own
    t, c = times(rng, end, 20 * periods), rng.uniform(2, 6) / end
    truth = {"c": c, "k": own**2 + c**2 / 4, "A": own**2, "w": w}
    steady = truth["A"] * np.exp(1j * w * t) / (truth["k"] - w**2 + 1j * c * w)
    y = steady.real + np.exp(-c * t / 2) * np.cos(own * t + rng.uniform(0, 7))
    data = {"t": t, "y": y + rng.normal(0, 0.02, len(t))}
    assert_learned("y'' + c*y' + k*y = A*cos(w*t)", data, truth, 0.1)


@seeded(1)
@pytest.mark.parametrize("tones", [2, 40])
def test_the_speed_of_sound_from_three_sensors_in_a_duct(tones, seed):
    rng = np.random.default_rng(seed)
    c, places = rng.uniform(250, 450), [0, rng.uniform(0.1, 0.2), rng.uniform(0.33, 0.5)]
    t, x = (a.ravel() for a in np.meshgrid(np.arange(rng.integers(100, 400)) / 4000, places))
    w, ways = 2 * np.pi * rng.uniform(100, 700, tones), (-1) ** np.arange(tones)
    p = np.cos(w * (t[:, None] - ways * x[:, None] / c) + rng.uniform(0, 7, tones)).sum(axis=1)
    data = {"t": t, "x": x, "p": p + rng.normal(0, 0.02 * p.std(), len(t))}
    assert_learned("p_tt = c^2*p_xx", data, {"c": c}, 0.01)


@seeded(1)
def test_the_speed_of_short_plane_waves(seed):
    rng = np.random.default_rng(seed)
    c, points, k = 10 ** rng.uniform(-0.5, 0.3), rng.random((400, 3)), rng.normal(0, 10, (2, 2))
    phases = points[:, 1:] @ k.T - c * points[:, :1] * np.linalg.norm(k, axis=1)
    data = pd.DataFrame(points, columns=list("txy"))
    data["u"] = np.cos(phases + 1).sum(axis=1) + rng.normal(0, 0.03, 400)
    assert_learned("u_tt = c^2*(u_xx + u_yy)", data, {"c": c}, 0.01)


@seeded(1)
def test_the_frequency_of_a_source_in_a_pde(seed):
    rng = np.random.default_rng(seed)
    w, (t, x) = rng.uniform(10, 60), rng.random((2, 200))
    u = (20 * np.exp(1j * w * t) / (1j * w + 0.9)).real * np.sin(3 * x) + 0.3 * x
    data = {"t": t, "x": x, "u": u + rng.normal(0, 0.01, 200)}
    assert_learned("u_t = 0.1*u_xx + 20*cos(w*t)*sin(3*x)", data, {"w": w}, 0.01)


@seeded(1)
def test_a_conductivity_that_also_moves_the_levels_of_a_slab(seed):
    rng = np.random.default_rng(seed)
    k, (t, x) = 10 ** rng.uniform(-0.7, 0.7), rng.random((2, 100))
    level = brentq(lambda level: k * level * np.tan(level) - 1, 0, 1.57)
    u = np.exp(-k * level**2 * t) * np.cos(level * x) + rng.normal(0, 1e-3, 100)
    walls = ["u_x = 0 on x = 0", "k*u_x + u = 0 on x = 1"]
    assert_learned("u_t = k*u_xx", {"t": t, "x": x, "u": u}, {"k": k}, 0.02, conditions=walls)


def test_flow_through_a_porous_channel():
    x = np.arange(1, 6) / 6
    data = {"x": x, "u": 1 - np.cosh(20 * (x - 0.5)) / np.cosh(10)}
    pde = epgp.PDE("-ve/0.4*u_xx + 0.001*u/K = 1", parameters={"ve": Unknown(), "K": Unknown()})
    found = epgp.fit(pde, data, conditions=["u = 0 on x = 0", "u = 0 on x = 1"]).parameters
    assert (found["ve"].value, found["K"].value) == pytest.approx((1e-3, 1e-3), rel=1e-4)


@seeded(1)
def test_a_steady_profile_does_not_determine_a_diffusivity(seed):
    rng = np.random.default_rng(seed)
    t, x = rng.random((2, 80))
    data = {"t": t, "x": x, "u": 1 + x + rng.normal(0, 0.01, 80)}
    pde = epgp.PDE("u_t = k*u_xx", parameters={"k": Unknown()})
    assert np.isinf(epgp.fit(pde, data).parameters["k"].std)


@seeded(1)
def test_two_piezometers_and_no_stated_well_say_little(seed):
    t, x = (a.ravel() for a in np.meshgrid(np.geomspace(0.004, 1.5, 25), [30, 120]))
    s = 0.3 * exp1(x**2 / (2.4e5 * t)) + np.random.default_rng(seed).normal(0, 0.005, 50)
    pde = epgp.PDE("s_t = D*(s_xx + s_yy)", parameters={"D": Unknown()})
    posterior = epgp.fit(pde, {"t": t, "x": x, "y": 0 * x, "s": s})
    found = posterior.parameters["D"]
    assert np.isinf(found.std) or "D is barely determined" in posterior.summary()
    assert abs(found.value - 6e4) < 4 * found.std


def test_rival_minima_are_named():
    """Two bursts of readings leave the number of periods between them open."""
    t = np.append(np.linspace(0, 10, 15), 400 + np.linspace(0, 10, 15))
    data = {"t": t, "y": np.cos(t) + np.random.default_rng(0).normal(0, 0.15, 30)}
    posterior = epgp.fit(epgp.PDE("y'' + k*y = 0", parameters={"k": Unknown()}), data)
    k = posterior.parameters["k"]
    assert "a rival minimum at k = " in posterior.summary()
    assert abs(k.value - 1) < 4 * k.std


def _three_sensors(steps):
    return (a.ravel() for a in np.meshgrid(np.linspace(0, 1, steps), [0.17, 0.46, 0.71]))


@seeded(1)
def test_the_stiffness_of_a_beam_from_its_accelerations(seed):
    rng, (t, x) = np.random.default_rng(seed), _three_sensors(90)
    a, n = rng.uniform(3, 12), np.array([[1], [2]])
    modes = np.sin(n * np.pi * x) * np.cos(a**0.5 * (n * np.pi) ** 2 * t + n)
    data = {"t": t, "x": x, "u_tt": modes.sum(axis=0) + rng.normal(0, 0.01, t.size)}
    pinned = [f"{name} = 0 on x = {end}" for name in ("u", "u_xx") for end in (0, 1)]
    pde = epgp.PDE("u_tt + a*u_xxxx = 0", parameters={"a": Unknown()})
    found = epgp.fit(pde, data, conditions=pinned).parameters["a"]
    assert abs(found.value - a) < 4 * found.std < 1e-3 * a


@seeded(1)
def test_a_fin_is_not_explained_by_modes_too_short_for_its_sensors(seed):
    rng, (t, x) = np.random.default_rng(seed), _three_sensors(60)
    truth, n = {"a": rng.uniform(0.05, 0.12), "b": rng.uniform(0.6, 1.6)}, np.array([[1], [2], [3]])
    modes = np.sin(n * np.pi * x) * np.exp(-(truth["a"] * (n * np.pi) ** 2 + truth["b"]) * t)
    data = {"t": t, "x": x, "u": modes.sum(axis=0) + rng.normal(0, 0.003, t.size)}
    pde = epgp.PDE("u_t = a*u_xx - b*u", parameters=dict.fromkeys("ab", Unknown()))
    found = epgp.fit(pde, data, conditions=["u = 0 on x = 0", "u = 0 on x = 1"]).parameters
    for name, value in truth.items():
        assert abs(found[name].value - value) < 4 * found[name].std < 0.1 * value


HINTS = {
    "a poor guess": lambda value: Unknown(value / 12),
    "wide bounds": lambda value: Unknown(bounds=(1e-6 * value, 1e4 * value)),
    "bounds from 0": lambda value: Unknown(bounds=(0, 1.2 * value)),
}


@seeded(1)
@pytest.mark.parametrize("hint", HINTS)
def test_tension_and_stiffness_of_a_wire_whose_first_mode_is_silent(hint, seed):
    rng, (t, x) = np.random.default_rng(seed), _three_sensors(70)
    truth, k = {"a": rng.uniform(20, 40), "b": rng.uniform(0.03, 0.1)}, np.pi * np.c_[[2, 3, 4]]
    modes = np.sin(k * x) * np.cos(np.sqrt(truth["a"] * k**2 + truth["b"] * k**4) * t + k)
    data = {"t": t, "x": x, "u": modes.sum(axis=0) + rng.normal(0, 0.03, t.size) + 0.3 * x}
    pinned = [f"{name} = 0 on x = {end}" for name in ("u", "u_xx") for end in (0, 1)]
    unknown = {name: HINTS[hint](value) for name, value in truth.items()}
    pde = epgp.PDE("u_tt = a*u_xx - b*u_xxxx", parameters=unknown)
    found = epgp.fit(pde, data, conditions=pinned).parameters
    for name, value in truth.items():
        assert abs(found[name].value - value) < 4 * found[name].std < 0.1 * value


@seeded(1)
def test_the_diffusivity_and_the_film_coefficient_of_a_cooling_slab(seed):
    rng, (t, x) = np.random.default_rng(seed), _three_sensors(50)
    a, h = rng.uniform(0.3, 0.8), rng.uniform(1, 4)
    ends = np.pi * (np.c_[:3] + [0, 0.5])
    k = np.c_[[brentq(lambda k: k * np.sin(k) - h * np.cos(k), *own) for own in ends]]
    u = (np.cos(k * x) * np.exp(-a * k**2 * t)).sum(axis=0) + rng.normal(0, 0.003, t.size)
    walls = ["u_x = 0 on x = 0", "u_x + h*u = 0 on x = 1"]
    assert_learned(
        "u_t = a*u_xx", {"t": t, "x": x, "u": u}, {"a": a, "h": h}, 0.05, conditions=walls
    )


def test_a_string_of_the_wrong_length_gives_no_speed():
    """Slow waves of high modes fit three sensors whatever the law is."""
    (t, x), k = _three_sensors(40), np.pi * np.c_[1:3]
    u = (np.sin(k * x) * np.cos(4 * k * t + k)).sum(axis=0)
    data = {"t": t, "x": x, "u": u + np.random.default_rng(0).normal(0, 0.02, t.size)}
    pde = epgp.PDE("u_tt = a*u_xx", parameters={"a": Unknown()})
    posterior = epgp.fit(pde, data, conditions=["u = 0 on x = 0", "u = 0 on x = 1.25"])
    assert np.isinf(posterior.parameters["a"].std)
    assert "too short for the sensors" in posterior.summary()


def test_the_summary_says_when_a_value_is_at_its_bound():
    t = np.linspace(0, 5, 40)
    data = {"t": t, "y": np.exp(-t) + np.random.default_rng(0).normal(0, 0.01, 40)}
    posterior = epgp.fit(epgp.PDE("y' = -k*y", parameters={"k": Unknown(bounds=(0, 0.97))}), data)
    assert "(learned), at its upper bound 0.97" in posterior.summary()


@seeded(1)
def test_accelerations_at_scattered_places_on_a_beam(seed):
    rng, k = np.random.default_rng(seed), np.pi * np.c_[1:4]
    a, (t, x) = rng.uniform(0.5, 2), rng.random((2, 250))
    swings = (np.sin(k * x) * np.cos(a**0.5 * k**2 * t + k)).sum(axis=0)
    data = {"t": t, "x": x, "u_tt": swings + rng.normal(0, 0.01, 250)}
    pinned = [f"{name} = 0 on x = {end}" for name in ("u", "u_xx") for end in (0, 1)]
    assert_learned("u_tt + a*u_xxxx = 0", data, {"a": a}, 1e-3, conditions=pinned)
