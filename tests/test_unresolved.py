"""What a fit cannot resolve is in its deviations, and sensors' errors do not stand in for it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import eval_legendre, spherical_jn, spherical_yn

import epgp
from epgp.uncertainty.unresolved.covariogram import extrapolated
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("ignore::epgp.FitWarning")
CARRIED = epgp.PDE("u_t + u_x = 0")


def scores(posterior, points, truth, quantity=None):
    found = posterior.predict(points, quantity)
    return np.asarray((found.mean.iloc[:, 0] - truth) / found.std.iloc[:, 0])


def rough_wave(rng):
    """One strong wave, and a hundred weak ones of 0.05 together; and its slope."""
    rates, phases = rng.uniform(15, 60, 100), rng.uniform(0, 7, 100)

    def field(t, x, order=0):
        fine = np.cos(np.outer(x - t, rates) + phases + order * np.pi / 2) @ rates**order
        return 4**order * np.cos(4 * (x - t) + order * np.pi / 2) + 0.05 * fine / 50**0.5

    return field


@pytest.mark.parametrize("rows", [1500, 40_000])
def test_detail_that_the_prior_lacks_is_in_the_deviations(rows, tmp_path):
    rng = np.random.default_rng(rows)
    field, (t, x), points = rough_wave(rng), rng.random((2, rows)), rng.random((2, 300))
    data = {"t": t, "x": x, "u": field(t, x) + rng.normal(0, 0.02, rows)}
    with pytest.warns(epgp.FitWarning, match="neighbouring readings of u share"):
        epgp.fit(CARRIED, data, method="s-epgp", lines=1).save(tmp_path / "m")
    posterior, table = epgp.load(tmp_path / "m"), dict(zip("tx", points, strict=True))
    assert "S-EPGP with 1 line\n" in posterior.summary()
    assert 0.6 < scores(posterior, table, field(*points)).std() < 1.3
    assert 0.3 < scores(posterior, table, field(*points, 1), "u_x").std() < 2
    # A new reading has the detail once, not twice.
    errors = scores(posterior, table, field(*points)) * posterior.predict(table).std["u"]
    expected = np.hypot(errors.std(), 0.02)
    assert posterior.predict(table).reading_std["u"].mean() == pytest.approx(expected, rel=0.2)


def test_a_rough_patch_widens_the_deviations_there_alone():
    def field(t, x):
        return np.cos(4 * (x - t)) + 0.3 * np.exp(-(((x - t - 0.5) / 0.02) ** 2))

    t, x = (rng := np.random.default_rng(0)).random((2, 3000))
    data = {"t": t, "x": x, "u": field(t, x) + rng.normal(0, 0.01, 3000)}
    posterior = epgp.fit(CARRIED, data, method="s-epgp", lines=1, errors=())
    assert "does not resolve near" in posterior.summary()
    ridge = {"t": np.linspace(0.05, 0.45, 30), "x": np.linspace(0.55, 0.95, 30)}
    assert np.mean(np.abs(scores(posterior, ridge, field(**ridge))) > 4) <= 0.1
    assert posterior.predict({"t": 0.8, "x": 0.2}).std["u"][0] < 0.02


@seeded(2)
def test_independent_noise_is_no_detail_even_in_rows_that_come_twice(seed):
    t, x = (rng := np.random.default_rng(seed)).random((2, 1000))
    noise = rng.standard_t(5, 1000) * 0.02 * (1 + x)
    data = pd.DataFrame({"t": t, "x": x, "u": np.cos(4 * (x - t)) + noise})
    posterior = epgp.fit(CARRIED, pd.concat([data, data[:300]]), method="s-epgp", lines=1)
    assert posterior.predict({"t": 0.5, "x": 0.5}).std["u"][0] < 0.006


@pytest.mark.parametrize("nearest", [0.0, 0.8])
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_the_covariogram_is_carried_to_distance_zero(nearest, share):
    rng = np.random.default_rng(0)
    distances = np.sort(rng.uniform(nearest, 2.5, 20_000))
    correlation, (one, other) = share * np.exp(-(distances**2) / 2), rng.normal(size=(2, 20_000))
    found = extrapolated(distances, one * (correlation * one + np.sqrt(1 - correlation**2) * other))
    assert share - 0.05 < found.share < min(1.01, share + 0.35)


def test_buoys_that_circle_are_predicted_no_worse_than_without_their_errors():
    """Their own motion ties each step's change of velocity to the step, as a vortex would."""
    rng, rows = np.random.default_rng(0), []

    def current(place):
        return 0.2 * (np.cos(place.imag) + 1j * np.sin(0.8 * place.real))

    for buoy in range(18):
        place, swing = rng.uniform(0, 4, 2) @ [1, 1j], 0.15 * np.exp(7j * rng.random())
        for _ in range(20):
            swing = swing * np.exp(-0.5j) + rng.normal(0, 0.015, 2) @ [1, 1j]
            place += 0.25 * (velocity := current(place) + swing)
            rows.append((place.real, place.imag, velocity.real, velocity.imag, buoy))
    data = pd.DataFrame(rows, columns=[*"xyuv", "buoy"])
    truth, flow = current(data["x"].to_numpy() + 1j * data["y"].to_numpy()), "u_x + v_y = 0"

    def error(**options):
        mean = (
            epgp.fit(epgp.PDE(flow), data, sensors="buoy", method="epgp", **options)
            .predict(data)
            .mean
        )
        return np.sqrt(np.mean(np.abs(mean["u"] + 1j * mean["v"] - truth) ** 2))

    plain = error(errors=())
    assert error() < 1.05 * plain < error(errors=["offset", "drift"])


@pytest.mark.parametrize(("count", "steps"), [(700, 12), (3000, 4)])
def test_each_of_very_many_sensors_has_its_offset(count, steps):
    rng = np.random.default_rng(count)
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 1, steps), rng.random(count)))
    errors = rng.normal(0, 0.005, (count, steps)) + rng.normal(0, 0.1, (count, 1))
    data = {"t": t, "x": x, "u": np.cos(4 * (x - t)) + errors.ravel()}
    posterior = epgp.fit(CARRIED, data, method="s-epgp", lines=1)
    points = dict(zip("tx", rng.random((2, 50)), strict=True))
    assert np.abs(scores(posterior, points, np.cos(4 * (points["x"] - points["t"])))).max() < 4
    assert posterior.noise["u"] == pytest.approx(0.005, rel=0.05)
    assert "look like the noise" in posterior.summary()


def test_two_neighbours_with_like_offsets_are_no_rough_patch():
    rng, places = np.random.default_rng(0), np.append([0.5, 0.51], np.linspace(0, 1, 14))
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 1, 100), places))
    errors = (
        rng.normal(0, 0.005, (16, 100)) + np.append([0.2, 0.2], rng.normal(0, 0.03, 14))[:, None]
    )
    data = {"t": t, "x": x, "u": np.cos(4 * (x - t)) + errors.ravel()}
    assert "look like the noise" in epgp.fit(CARRIED, data, method="s-epgp", lines=1).summary()


def test_rows_between_which_the_sensors_only_drift_are_not_read():
    rng, shape = np.random.default_rng(0), (5, 3000)
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 1, shape[1]), np.linspace(0, 1, 5)))
    errors = np.cumsum(rng.normal(0, 1e-3, shape), axis=1) + rng.normal(0, 1e-4, shape)
    data = {"t": t, "x": x, "u": np.cos(9 * (x - t)) + errors.ravel()}
    posterior = epgp.fit(CARRIED, data, method="s-epgp", lines=1)
    assert "drift leaves the rest nothing to add" in posterior.summary()
    points = dict(zip("tx", rng.random((2, 50)), strict=True))
    assert np.abs(scores(posterior, points, np.cos(9 * (points["x"] - points["t"])))).max() < 4


@seeded(1)
def test_arcs_are_told_apart_and_a_far_pole_is_no_source(seed):
    rng, radii = np.random.default_rng(seed), np.repeat([1.5, 1.8, 1.5, 1.7, 1.4], 24)
    angles = (1.25 * np.arange(5)[:, None] + np.linspace(0, 1.08, 24)).ravel()
    x, y = radii * np.cos(angles), radii * np.sin(angles)
    errors = rng.normal(0, 0.01, (5, 24)) + rng.normal(0, 0.05, (5, 1))
    data = {"x": x, "y": y, "u": 0.1 * np.exp(1.2 * x - 0.9 * y) + errors.ravel()}
    posterior = epgp.fit(epgp.PDE("u_xx + u_yy = 2.25*u"), data)
    assert posterior.sensors()["readings"].tolist() == [24] * 5
    assert posterior.sources().empty
    between = {"x": 0.95 * x, "y": 0.95 * y}
    truth = 0.1 * np.exp(0.95 * (1.2 * x - 0.9 * y))
    assert np.mean(np.abs(scores(posterior, between, truth)) > 4) <= 0.1


@seeded(1)
def test_microphones_on_an_unstated_ball_are_explained_by_sources_in_it(seed):
    """No regular solution has these values on the sphere, as its radius is a node of j₀."""
    rng, orders = np.random.default_rng(seed), np.arange(20)[:, None]
    points = rng.normal(size=(232, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    slopes = spherical_jn(orders, 3.15, True) + 1j * spherical_yn(orders, 3.15, True)
    terms = (2 * orders + 1) * 1j ** (orders + 1) * eval_legendre(orders, points[:, 0]) / slopes
    table = pd.DataFrame(points, columns=list("xyz")).assign(u=terms.sum(axis=0) / 3.15**2)
    seen = table[:32].assign(u=table["u"][:32] + rng.normal(0, 0.01, (32, 2)) @ [1, 1j])
    posterior = epgp.fit(epgp.catalog.helmholtz(3, k=3.15), seen)
    errors = np.abs((found := posterior.predict(table[32:])).mean["u"] - table["u"][32:])
    assert np.mean(errors**2) < 0.2 * np.mean(np.abs(table["u"]) ** 2)
    assert np.mean(errors > 4 * found.std["u"]) < 0.05
