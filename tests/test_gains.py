"""Sensors that each read the field times a factor of their own."""

import numpy as np
import pandas as pd
from typer.testing import CliRunner

import epgp
from epgp import PDE
from epgp.cli.commands import app
from tests.seeds import seeded

PLACES = np.linspace(0, 1, 7)


def wave(t, x):
    return np.exp(-x) * np.cos(2 * t - x)


def logged(seed, spread=0.05):
    rng = np.random.default_rng(seed)
    t, x = np.tile(np.linspace(0, 6, 30), len(PLACES)), np.repeat(PLACES, 30)
    gains = rng.normal(1, spread, len(PLACES))
    u = np.repeat(gains, 30) * wave(t, x) + rng.normal(0, 0.003, len(t))
    return pd.DataFrame({"t": t, "x": x, "u": u}), gains


@seeded(1)
def test_a_wall_fixes_the_common_scale_through_an_update_and_a_file(seed, tmp_path):
    log, gains = logged(seed)
    given = {"conditions": "u = cos(2*t) on x = 0", "domain": {"t": (0, 6)}}
    epgp.fit(PDE("u_t = u_xx"), log[log.t < 4], **given).save(tmp_path / "wave.epgp")
    posterior = epgp.load(tmp_path / "wave.epgp").update(log[log.t >= 4])
    found = posterior.sensors()
    assert (abs(found["gain"] - gains) < 4 * found["gain_std"]).all()
    assert found["gain_std"].max() < 0.02
    assert "gains of 1 ± 0.0" in posterior.summary()
    assert 0.7 < posterior.leave_one_out()["z"].std() < 1.3
    at = posterior.predict({"t": 0.25, "x": 0.5})
    assert abs(at.mean["u"][0] - wave(0.25, 0.5)) < 4 * at.std["u"][0] < at.reading_std["u"][0] * 2


@seeded(1)
def test_a_coefficient_beside_gains_on_the_command_line(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logged(seed)[0].to_csv("log.csv", index=False)
    options = ["--learn", "k", "--errors", "gain", "--save", "wave.epgp"]
    assert CliRunner().invoke(app, ["fit", "u_t = k*u_xx", "log.csv", *options]).exit_code == 0
    k = epgp.load("wave.epgp").parameters["k"]
    assert abs(k.value - 1) < 4 * k.std < 0.1
    assert "gain_std" in CliRunner().invoke(app, ["sensors", "wave.epgp"]).output


@seeded(1)
def test_true_sensors_get_none(seed):
    assert "gain" not in epgp.fit(PDE("u_t = u_xx"), logged(seed, 0)[0]).sensors()


@seeded(1)
def test_a_common_gain_does_not_explain_a_misfit(seed):
    log = logged(seed)[0]
    log["u"] += 0.1 * np.sin(7 * log.x) * np.sin(1.3 * log.t)
    found = epgp.fit(PDE("u_t = u_xx"), log, errors=["gain"]).predict(log[["t", "x"]])
    assert np.std(found.mean["u"] - wave(log.t, log.x)) < 0.06
