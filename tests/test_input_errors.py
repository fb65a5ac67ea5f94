"""Logs of inputs with flaws, in linear systems: styles, gaps, switches and noise."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import epgp
from benchmarks import random_driven
from epgp import PDE, Unknown, fit

SAMPLES, RATE, GAIN = 500, 0.08, 0.2
TIMES = np.arange(float(SAMPLES))
TANK = PDE("u' + a*u = b*f", inputs="f", parameters={"a": Unknown(), "b": Unknown()})


def experiment(style, seed=0, noise=0.01, disturbance=0.0):
    rng = np.random.default_rng(seed)
    log, signal = random_driven.random_input(rng, SAMPLES, style)
    signal = signal + disturbance * rng.normal(size=SAMPLES).repeat(random_driven.SUBSTEPS)
    keep = np.exp(-RATE / random_driven.SUBSTEPS)
    exact = lfilter([0, GAIN * (1 - keep) / RATE], [1, -keep], signal)[:: random_driven.SUBSTEPS]
    return pd.DataFrame({"t": TIMES, "f": log, "u": exact + rng.normal(0, noise, SAMPLES)}), exact


def assert_honest(posterior, exact, most):
    for name, right in (("a", RATE), ("b", GAIN)):
        found = posterior.parameters[name]
        assert abs(found.value - right) < 3.5 * found.std < 3.5 * most * right
    found = posterior.predict({"t": TIMES})
    assert np.mean(np.abs(found.mean["u"] - exact) > 4 * found.std["u"]) < 0.03


def test_the_evidence_overrules_the_look_of_a_log():
    """A controller's output changes at every sample, and is held all the same."""
    rng = np.random.default_rng(0)
    f, keep = rng.normal(size=SAMPLES), np.exp(-RATE)
    exact = lfilter([0, GAIN * (1 - keep) / RATE], [1, -keep], f)
    posterior = fit(TANK, {"t": TIMES, "f": f, "u": exact + rng.normal(0, 0.01, SAMPLES)})
    assert posterior.pde.inputs["f"].style == "held"
    assert_honest(posterior, exact, 0.003)


def test_switches_between_samples_are_found():
    table, exact = experiment("switches")
    posterior = fit(TANK, table)
    assert "changes at unknown times" in posterior.summary()
    assert_honest(posterior, exact, 0.01)


@pytest.mark.parametrize("noise", [None, {"f": 0.2}])
def test_noise_in_a_log_does_not_weaken_it(noise):
    table, exact = experiment("smooth")
    table["f"] += np.random.default_rng(1).normal(0, 0.2, SAMPLES)
    assert_honest(fit(TANK, table, noise=noise), exact, 0.04)


def test_a_disturbance_is_a_misfit_of_the_law():
    table, exact = experiment("held", disturbance=0.1)
    posterior = fit(TANK, table)
    assert "only nearly true" in posterior.summary()
    assert_honest(posterior, exact, 0.05)


def test_readings_fill_a_gap_and_without_them_it_widens_what_follows(tmp_path):
    table, exact = experiment("linear")
    table.loc[200:230, "f"] = table.loc[400:430, "f"] = table.loc[380:, "u"] = np.nan
    fit(TANK, table).save(tmp_path / "tank.epgp")
    assert_honest(posterior := epgp.load(tmp_path / "tank.epgp"), exact, 0.002)
    before, filled, after, later = posterior.predict({"t": [395, 225, 431, 499]}).std["u"]
    assert after > 20 * max(before, filled, later)


def test_a_gap_at_a_wall_keeps_the_wall_exact():
    rng = np.random.default_rng(0)
    plant, (log, signal) = (
        random_driven.rod(rng, 1.0, 15),
        random_driven.random_input(rng, 150, "linear"),
    )
    exact = plant.response(np.array([plant.truth["a"]]), np.zeros(0), signal)
    columns = dict(zip(plant.columns, exact + rng.normal(0, 0.01, exact.shape), strict=True))
    log[60:75] = np.nan
    pde = PDE(plant.equation, inputs="f", parameters={"a": Unknown()})
    posterior = fit(pde, {"t": TIMES[:150], "f": log, **columns}, conditions=plant.conditions)
    found = posterior.parameters["a"]
    assert abs(found.value - plant.truth["a"]) < 3.5 * found.std < 0.03 * found.value
    assert "u = f on x = 0: exact" in posterior.summary()


def test_a_simulation_doubts_what_lies_between_samples_unless_told():
    table, exact = experiment("switches")
    for inputs, is_wide in (("f", True), ({"f": "held"}, False)):
        pde = PDE(f"u' + {RATE}*u = {GAIN}*f", inputs=inputs)
        found = fit(pde, table[["t", "f"]], conditions="u(0) = 0").predict({"t": TIMES})
        assert (np.mean(np.abs(found.mean["u"] - exact) < 3 * found.std["u"]) > 0.95) == is_wide
