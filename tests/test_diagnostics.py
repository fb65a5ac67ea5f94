"""Leave-one-out residuals, the check of the equation, and sensor placement."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import epgp
from benchmarks.problems import TASKS

WAVE = epgp.PDE("u_tt = u_xx")
HEAT = epgp.PDE("u_t = u_xx")


def travelling(rows=200, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    t, x = rng.uniform(0, 2, (2, rows))
    u = np.exp(-8 * (x - t - 0.2) ** 2) + 0.5 * np.sin(5 * (x + t))
    return pd.DataFrame({"t": t, "x": x, "u": u + noise * rng.standard_normal(rows)})


def test_wild_values_are_named():
    data, wild = travelling(), [3, 50, 51, 120, 199]
    data.loc[wild, "u"] += [1.0, -2.0, 0.7, 3.0, -0.8]
    posterior = epgp.fit(WAVE, data)
    assert posterior.leave_one_out().query("outlier")["row"].tolist() == wild
    assert "row 121 (u)" in posterior.summary()


def test_clean_data_raise_no_alarm():
    posterior = epgp.fit(WAVE, travelling())
    assert not posterior.leave_one_out()["outlier"].any()
    assert "does not explain" not in posterior.summary()


def test_the_wrong_equation_is_called_out():
    with pytest.warns(epgp.FitWarning, match="does not explain the data"):
        wrong = epgp.fit(HEAT, travelling())
    right = epgp.fit(WAVE, travelling())
    assert "does not explain the data" in wrong.summary()
    assert right.log_evidence > wrong.log_evidence + 50


def test_a_steady_response_passes():
    t, error = np.linspace(0, 10, 100), np.random.default_rng(0).normal(0, 0.01, 100)
    data = {"t": t, "y": (np.sin(3 * t) - 3 * np.cos(3 * t)) / 5 + error}
    assert "look like the noise" in epgp.fit(epgp.PDE("y' + y = 2*sin(3*t)"), data).summary()


def test_a_small_wave_on_a_large_offset_is_tested():
    data = travelling().assign(u=lambda table: 101325 + 0.05 * table["u"])
    with pytest.warns(epgp.FitWarning, match="does not explain the data"):
        epgp.fit(HEAT, data)


def cooling():
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 0.1, 120), np.linspace(0, 1, 6)))
    error = np.random.default_rng(0).normal(0, 0.01, len(t))
    return pd.DataFrame({"t": t, "x": x, "u": np.exp(-9 * t) * np.sin(3 * x) + error})


def test_a_tone_that_was_taken_for_noise_is_called_out():
    with pytest.warns(epgp.FitWarning, match="hold a wave"):
        epgp.fit(
            HEAT, cooling().assign(u=lambda table: table["u"] + 0.02 * np.sin(2500 * table["t"]))
        )


def test_a_biased_sensor_is_called_out_unless_it_may_have_an_offset():
    data = cooling().assign(u=lambda table: table["u"] + 0.02 * np.isclose(table["x"], 0.4))
    with pytest.warns(epgp.FitWarning, match="sensor x = 0.4 reads u off"):
        epgp.fit(HEAT, data, errors=())
    assert epgp.fit(HEAT, data).sensors()["offset"].argmax() == 2


def test_cross_validation_equals_refitting_without_the_sensor():
    data, prior = (
        cooling()[::7],
        epgp.Prior(HEAT, domain={"t": (0, 0.1), "x": (0, 1)}, features=200),
    )
    posterior, is_held = prior.condition(data, noise=0.01), np.isclose(data["x"], 0.4)
    found = prior.condition(data[~is_held], noise=0.01).predict(data[is_held])
    error = np.sqrt(np.mean((data["u"] - found.mean["u"])[is_held] ** 2))
    expected = np.sqrt(np.mean(found.reading_std["u"] ** 2))
    for by in ("sensor", "x", data["x"]):
        row = posterior.cross_validate(by).iloc[2]
        assert row[["readings", "error", "expected"]].tolist() == pytest.approx(
            [is_held.sum(), error, expected]
        )
    with pytest.raises(epgp.EPGPError, match="Cannot hold out by 'depth'"):
        posterior.cross_validate("depth")


def test_residuals_equal_refitting_without_the_row():
    data = travelling(30)
    prior = epgp.Prior(WAVE, domain={"t": (0, 2), "x": (0, 2)}, features=200)
    report = prior.condition(data, noise=0.05).leave_one_out()
    for row in (0, 17):
        held = prior.condition(data.drop(row), noise=0.05).predict(data.loc[[row]])
        assert report["residual"][row] == pytest.approx(data["u"][row] - held.mean["u"][row])
        assert report["std"][row] == pytest.approx(np.hypot(held.std["u"][row], 0.05))


def test_evidence_is_a_density_in_the_users_units():
    from scipy.stats import multivariate_normal

    data = travelling(25)
    prior = epgp.Prior(WAVE, domain={"t": (0, 2), "x": (0, 2)}, amplitude=3, features=200)
    law = multivariate_normal(cov=prior.covariance(data, data) + 0.01 * np.eye(25))
    assert prior.condition(data, noise=0.1).log_evidence == pytest.approx(law.logpdf(data["u"]))


def test_suggested_sensors_beat_random_ones():
    ratios = []
    for seed in range(3):
        problem, pool = TASKS["wave-box-128"](seed), TASKS["wave-box-512"](seed + 1).data
        chosen = problem.fit(method="epgp").suggest(pool, 96)
        assert len(set(chosen.index)) == 96
        suggested, random = (
            problem.error(replace(problem, data=[problem.data, extra]).fit(method="epgp"))
            for extra in (chosen, pool.sample(96, random_state=seed))
        )
        ratios.append(suggested / random)
    assert np.mean(ratios) < 0.92


def test_a_wall_in_the_wrong_units_is_called_out():
    t, x = np.random.default_rng(0).uniform(0, 0.2, (2, 60))
    noise = np.random.default_rng(1).normal(0, 0.1, 60)
    data = {"t": t, "x": x, "u": 20 + 300 * x + 30 * np.exp(-25 * t) * np.sin(15.7 * x) + noise}
    ends = ["u = 20 on x = 0", "u = 80 on x = 200"]
    posterior = epgp.fit(epgp.PDE("u_t = 0.1*u_xx"), data, conditions=ends, method="epgp")
    assert "does not explain the data" in posterior.summary()
