"""The evidence along each coefficient, against profile likelihoods that are known."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy.optimize import minimize_scalar
from typer.testing import CliRunner

import epgp
from epgp.cli import app
from tests.seeds import seeded

STORED = Path(__file__).parent / "data"


def with_unknown(equation, names):
    return epgp.PDE(equation, parameters=dict.fromkeys(names, epgp.Unknown()))


def assert_is_a_well(profile, estimate, scatter=0.2):
    """As wide as the deviation says, within a factor of two, and alone over the whole range."""
    scores, loss = np.abs(profile["value"] - estimate.value) / estimate.std, profile["loss"]
    is_near = scores < 5
    assert is_near.sum() >= 5
    assert (loss[is_near] < 2 * (scores[is_near] + 0.3) ** 2 + scatter).all()
    assert (loss[is_near] > (scores[is_near] - 0.3) ** 2 / 8 - scatter).all()
    assert (loss[scores > 15] > 8).all()
    assert not profile["rival"].any()
    assert profile["value"].is_monotonic_increasing
    assert (
        profile["value"].min() < estimate.value / 10 < 3 * estimate.value < profile["value"].max()
    )


@seeded(1)
def test_the_other_coefficients_are_learned_again(seed):
    """A fast decay ties c to k, so a slice at one c would be far narrower."""
    t = np.linspace(0, 3, 120)
    y = np.exp(-2 * t) * np.cos(2 * t) + np.random.default_rng(seed).normal(0, 0.01, len(t))

    def deviance(c, k):
        modes = np.exp(np.outer(t, np.roots([1, c, k]))).astype(complex)
        return len(t) / 2 * np.log(np.linalg.lstsq(modes, y)[1][0])

    profile = epgp.fit(with_unknown("y'' + c*y' + k*y = 0", "ck"), {"t": t, "y": y})
    profile = profile.evidence_profile("k").query("loss < 30")
    wanted = [minimize_scalar(deviance, bounds=(2, 5), args=(k,)).fun for k in profile["value"]]
    assert len(wanted) > 12
    np.testing.assert_allclose(profile["loss"], wanted - np.min(wanted), rtol=0.1, atol=0.3)


def test_an_alias_is_a_rival_minimum():
    """At whole seconds, the frequencies 2 and 2π − 2 give the same readings."""
    t = np.arange(7.0)
    y = np.cos(2 * t) + np.random.default_rng(0).normal(0, 0.08, len(t))
    posterior = epgp.fit(with_unknown("y'' + k*y = 0", "k"), {"t": t, "y": y})
    alias = (2 * np.pi - np.sqrt(posterior.parameters["k"].value)) ** 2
    ax = Figure().subplots()
    posterior.plot(kind="evidence", ax=ax)
    [ring] = (line for line in ax.lines if line.get_label() == "rival minimum")
    assert np.abs(ring.get_xdata() / alias - 1).min() < 0.01
    assert np.abs(ring.get_ydata()).max() < 2


def test_the_evidence_is_flat_along_a_ratio():
    profile = epgp.load(STORED / "v1/ratio.epgp").evidence_profile("m")
    assert profile["value"].max() > 10 * profile["value"].abs().min()
    assert (profile["loss"].abs() < 0.1).all()


def test_a_long_record_has_a_profile():
    rng, count, depths = np.random.default_rng(0), 1500, [0, 0.2, 0.5]
    rates = 2 * np.pi * np.fft.rfftfreq(count)
    surface = rng.normal(size=(len(rates), 2)) @ [1, 1j] / (0.02 + rates)
    series = [np.fft.irfft(surface * np.exp(-np.sqrt(1j * rates / 0.02) * z)) for z in depths]
    data = {"t": np.tile(np.arange(count), 3), "z": np.repeat(depths, count)}
    data["T"] = np.ravel(series) + rng.normal(0, 0.005, 3 * count)
    posterior = epgp.fit(with_unknown("T_t = a*T_zz", "a"), data)
    assert "stationary" in posterior.summary()
    assert_is_a_well(posterior.evidence_profile(), posterior.parameters["a"])


def test_a_nonlinear_equation_has_a_profile():
    t = np.linspace(0, 3, 20)
    y = 1 / (1 + 2 * t) + np.random.default_rng(0).normal(0, 0.003, len(t))
    posterior = epgp.fit(with_unknown("y' = -k*y^2", "k"), {"t": t, "y": y}, tolerance=3e-3)
    assert_is_a_well(posterior.evidence_profile(), posterior.parameters["k"], scatter=2)


def test_the_command_draws_a_stored_model(tmp_path):
    picture = tmp_path / "evidence.png"
    arguments = ["plot", str(STORED / "v1/spring.epgp"), "--kind", "evidence", "-o", str(picture)]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert np.asarray(Image.open(picture)).std() > 10


@pytest.mark.parametrize(
    ("model", "name", "cause"), [("dense", None, "no learned"), ("spring", "y", "one of k")]
)
def test_only_learned_coefficients_have_a_profile(model, name, cause):
    with pytest.raises(epgp.EPGPError, match=cause):
        epgp.load(STORED / f"v1/{model}.epgp").plot(name, kind="evidence")
