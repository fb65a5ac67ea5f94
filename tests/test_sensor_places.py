"""Sensors whose places are learned."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import epgp
from epgp import PDE, Unknown
from epgp.cli.commands import app

TIMES = np.linspace(0, 3, 30)
ENDS = ["T = 0 on x = 0", "T = 1 on x = 1"]


def soil(x, seed=0):
    """A daily and a half-daily wave in a ground of diffusivity 0.05."""
    waves = np.exp(2j * np.pi * np.outer(TIMES, [1, 2]) - x * np.sqrt(40j * np.pi * np.r_[1, 2]))
    return waves.real @ [1, 0.4] + np.random.default_rng(seed).normal(0, 0.005, len(TIMES))


def fin(x, seed=0):
    return np.sinh(2 * x) / np.sinh(2) + np.random.default_rng(seed).normal(0, 0.005, 8)


def holds(estimate, truth, std):
    return abs(estimate.value - truth) < 4 * estimate.std < 4 * std


def test_a_probe_past_the_known_ones_in_its_own_unit(tmp_path):
    log = {"t": TIMES} | {f"P{i}": soil(x, i) for i, x in enumerate([0, 0.1, 0.2, 0.26])}
    places = {"name": ["P0", "P1", "P2", "P3"], "x (m)": [0, 0.1, 0.2, 0.26]}
    pde = PDE("T_t = 0.05*T_xx", parameters={"a": Unknown()})
    posterior = epgp.fit(pde, log, positions=places, columns={"P3": "T at x=a cm"})
    assert holds(found := posterior.parameters["a"], 26, 0.5)
    posterior.save(tmp_path / "soil.epgp")
    for model in posterior, epgp.load(tmp_path / "soil.epgp"):
        assert model.sensors().set_index("sensor")["x"]["P3"] == pytest.approx(found.value / 100)
        assert model.leave_one_out()["z"].std() < 1.3
        assert model.cross_validate()["z"].max() < 2


def test_formulas_in_headers_and_in_the_table_of_positions():
    pde = PDE("T_xx = 4*T", parameters={"a": Unknown(), "b": Unknown(), "gap": 0.1})
    places = {"name": ["low", "high"], "x": ["a", "a + gap"]}
    log = {"low": fin(0.3), "high": fin(0.4, 1), "T at x=2*(b + 0.1)": fin(0.8, 2)}
    found = epgp.fit(pde, log, positions=places, conditions=ENDS).parameters
    assert holds(found["a"], 0.3, 0.01)
    assert holds(found["b"], 0.3, 0.01)


def test_a_place_and_a_coefficient_that_only_count_together():
    pde = PDE("T_xx = m*T", parameters={"m": Unknown(), "a": Unknown()})
    posterior = epgp.fit(pde, {"T at x=a": fin(0.6)}, conditions=ENDS)
    for name, truth, least in ("m", 4, 1), ("a", 0.6, 0.1):
        found = posterior.parameters[name]
        assert found.std > max(least, abs(found.value - truth) / 2)
    assert "determined" in posterior.summary()


def test_a_place_that_the_domain_cuts_off_is_named():
    pde = PDE("T_xx = 4*T", parameters={"a": Unknown()})
    log = {"T at x=0": fin(0), "T at x=0.5": fin(0.5, 1), "T at x=a": fin(0.9, 2)}
    with pytest.warns(epgp.FitWarning) as caught:
        epgp.fit(pde, log, domain={"x": (0, 0.8)})
    assert any("edge of the domain" in str(own.message) for own in caught)
    with pytest.raises(epgp.EPGPError, match="where to look"):
        epgp.fit(pde, {"T at x=0": fin(0), "T at x=a": fin(0.9)})
    with pytest.raises(epgp.EPGPError, match="Cannot read `x=b`"):
        epgp.fit(pde, {"T at x=b": fin(0)})


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"Probe": fin(0.7)}).to_csv("fin.csv", index=False)
    ends = [word for text in ENDS for word in ("--condition", text)]
    command = ["fit", "T_xx = 4*T", "fin.csv", "--column", "Probe=T at x=a", "--learn", "a", *ends]
    result = CliRunner().invoke(app, [*command, "-o", "out.csv"])
    assert result.exit_code == 0, result.output
    assert np.allclose(pd.read_csv("out.csv")["x"], 0.7, atol=0.01)
