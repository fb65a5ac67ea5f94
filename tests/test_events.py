"""Signal is not error: real events stay in a fit, and wild values that only look like them go."""

import numpy as np
import pandas as pd
import pytest

import epgp
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("ignore::epgp.FitWarning")
STRING, STEP = epgp.PDE("u_tt = u_xx"), 0.05


def recorded(places, field, rng, steps=60):
    t, x = (a.ravel() for a in np.meshgrid(STEP * np.arange(steps), places))
    return pd.DataFrame({"t": t, "x": x, "u": field(t, x) + rng.normal(0, 0.01, len(t))})


def left_out(posterior):
    return sorted(posterior.sensors()["wild_rows"].sum())


def beyond(posterior, points, truth):
    found = posterior.predict(points)
    return np.mean(np.abs(found.mean.iloc[:, 0] - truth) > 4 * found.std.iloc[:, 0])


@seeded(5)
def test_a_pulse_of_one_to_five_samples_at_several_sensors_stays(seed):
    rng, samples = np.random.default_rng(seed), 1 + seed % 5
    height, way, count = 10 ** rng.uniform(0.3, 3), rng.choice([-1, 1]), rng.integers(3, 7)

    def field(t, x):
        lag = (t - 1.5 - way * (x - 0.5)) / (samples * STEP / 2)
        return np.cos(3 * (x + t)) + height * np.where(
            abs(lag) < 1, np.cos(np.pi * lag / 2) ** 2, 0
        )

    # Each sensor reads within a tenth of a step of the peak.
    places = STEP * (rng.choice(21, count, replace=False) + rng.uniform(-0.1, 0.1, count))
    posterior = epgp.fit(STRING, recorded(places, field, rng), domain={"x": (-0.01, 1.01)})
    assert left_out(posterior) == []
    points = {"t": 1.5 + samples * STEP * np.linspace(-0.5, 0.5, 21), "x": 0.5}
    assert beyond(posterior, points, field(**points)) <= 0.1


def test_two_sensors_are_enough():
    def field(t, x):
        return np.cos(3 * (x + t)) + 4 * np.exp(-(((t - x - 1) / 0.04) ** 2))

    posterior = epgp.fit(STRING, recorded([0, 0.6], field, np.random.default_rng(0)))
    assert left_out(posterior) == []
    assert posterior.predict({"t": 1.3, "x": 0.3}).mean["u"][0] > 2.5


@seeded(3)
def test_lone_wild_values_do_not_hide_a_pulse_of_two_samples_at_two_sensors(seed):
    rng = np.random.default_rng(seed)
    height = 10 ** rng.uniform(1, 2)
    start = STEP * (rng.integers(20, 30) + rng.uniform(0.3, 0.7))

    def field(t, x):
        return np.cos(3 * (x + t)) + height * np.exp(-(((t - x - start) / 0.04) ** 2))

    data = recorded([0, 0.6], field, rng)
    data.loc[wild := [8, 114], "u"] += 3 * height
    posterior = epgp.fit(STRING, data)
    assert left_out(posterior) == wild
    points = {"t": start + 0.3 + np.linspace(-0.04, 0.04, 21), "x": 0.3}
    assert beyond(posterior, points, field(**points)) <= 0.1


@pytest.mark.parametrize("equation", ["u_tt = u_xx", "u_t = 0.5*u_xx"])
def test_a_glitch_of_every_sensor_at_once_is_left_out(equation):
    def field(t, x):
        return np.cos(x + t) if "tt" in equation else np.exp(-t / 2) * np.cos(x)

    data = recorded(np.linspace(0, 1, 6), field, np.random.default_rng(0))
    data.loc[glitch := np.isclose(data["t"], 1), "u"] += 5
    assert left_out(epgp.fit(epgp.PDE(equation), data)) == np.flatnonzero(glitch).tolist()


def test_a_click_in_a_long_record_stays_and_a_wild_value_goes():
    rng, t = np.random.default_rng(0), np.arange(1200.0)
    rates, phases = rng.uniform(0.05, 0.9, 200), rng.uniform(0, 7, 200)

    def field(t, x):
        hum = np.cos(np.outer(t + x, rates) + phases).sum(axis=1) / 30
        return hum + 4 * np.exp(-((t - x - 700.2) ** 2) / 0.5)

    places = (0, 3.1, 7.9, 12.2)
    data = pd.concat(pd.DataFrame({"t": t, "x": x, "u": field(t, x)}) for x in places)
    data["u"] += rng.normal(0, 0.01, len(data)) + 4 * (np.arange(len(data)) == 300)
    posterior = epgp.fit(STRING, data)
    assert "stationary" in posterior.summary() and left_out(posterior) == [300]
    points = {"t": np.linspace(703, 708, 21), "x": 5.5}
    assert beyond(posterior, points, field(**points)) == 0
    assert posterior.predict({"t": 500, "x": 5.5}).std["u"][0] < 0.05


@seeded(3)
def test_a_transient_that_is_gone_after_a_reading_or_two_stays(seed):
    rng, t = np.random.default_rng(seed), np.arange(40.0)
    rate, height = rng.uniform(2, 6), 10 ** rng.uniform(1, 4)

    def field(t):
        return height * np.exp(-rate * t) + np.exp(-t / 20)

    values = field(t) + rng.normal(0, 0.01, 40) + 30 * (t == 17)
    law = epgp.PDE("y'' + (a + 1/20)*y' + a/20*y = 0", parameters={"a": rate})
    posterior, early = epgp.fit(law, {"t": t, "y": values}), np.linspace(0, 2, 9)
    assert left_out(posterior) == [17]
    np.testing.assert_allclose(posterior.predict({"t": early}).mean["y"], field(early), atol=0.05)


def test_a_wild_first_reading_that_the_second_refutes_is_left_out():
    t = np.arange(40.0)
    values = np.exp(-t / 20) + np.random.default_rng(0).normal(0, 0.01, 40) + 500 * (t == 0)
    assert left_out(epgp.fit(epgp.PDE("y'' + 3.05*y' + 0.15*y = 0"), {"t": t, "y": values})) == [0]


def test_an_update_keeps_an_event():
    def field(t, x):
        return np.cos(3 * (x + t)) + 3 * np.exp(-(((t - x - 1.8) / 0.04) ** 2))

    data = recorded(np.linspace(0, 1, 5), field, np.random.default_rng(0))
    early = data["t"] < 1.5
    posterior = epgp.fit(STRING, data[early], domain={"t": (0, 3)}).update(data[~early])
    assert left_out(posterior) == []
    assert posterior.predict({"t": 2.4, "x": 0.6}).mean["u"][0] == pytest.approx(2.1, abs=0.3)


@seeded(1)
def test_a_pulse_in_a_record_is_covered_between_its_samples(seed):
    rng = np.random.default_rng(seed)

    def wave(s):
        return np.sin(5 * s) + 5 * np.exp(-(((s - 1.5) / 0.03) ** 2))

    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 3, 135), np.linspace(0.07, 0.93, 9)))
    u = wave(t - x) - wave(t + x) + rng.normal(0, 0.012, t.size)
    posterior = epgp.fit(STRING, {"t": t, "x": x, "u": u})
    x = rng.uniform(0.1, 0.9, 100)
    t = 1.5 + x + rng.uniform(-0.03, 0.03, 100)
    found = posterior.predict({"t": t, "x": x})
    assert np.mean(abs(found.mean.u - wave(t - x) + wave(t + x)) > 4 * found.std.u) < 0.1
