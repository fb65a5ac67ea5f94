"""Sensors that surround unstated sources, and sensors that surround none."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import hankel1

import epgp

PLACED = "sources were placed among them"
MAGNETIC = epgp.PDE("curl(B) = 0; div(B) = 0", variables="x y z")


def rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2))


def on_ellipse(angles, scale=1.0):
    return pd.DataFrame({"x": 5 + 1.5 * scale * np.cos(angles), "y": scale * np.sin(angles) - 2})


def waves(points, *sources):
    distances = (np.hypot(points["x"] - x, points["y"] - y) for x, y in sources)
    return sum(hankel1(0, 3 * own) * 1j**n for n, own in enumerate(distances))


def ring(field, seed):
    rng = np.random.default_rng(seed)
    points = on_ellipse(rng.uniform(0, 2 * np.pi, 40))
    return points.assign(u=field(points) + rng.normal(0, 0.005, (40, 2)) @ [1, 1j])


def test_a_helmet_round_dipoles(tmp_path):
    rng = np.random.default_rng(0)
    normals = rng.normal(size=(400, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    normals = normals[normals[:, 2] > -0.3][:170]
    dipoles, moments = rng.uniform(-0.035, 0.035, (6, 3)), rng.normal(size=(6, 3))

    def field(places):
        steps = places[:, None] - dipoles
        r = np.linalg.norm(steps, axis=2, keepdims=True)
        along = (steps * moments).sum(axis=2, keepdims=True)
        return 1e-3 * (3 * along * steps / r**5 - moments / r**3).sum(axis=1)

    places = normals * [0.1, 0.12, 0.11]
    table = pd.DataFrame(np.c_[places, normals], columns=["x", "y", "z", "nx", "ny", "nz"])
    truth = (field(places) * normals).sum(axis=1)
    seen = table[:70].assign(Bn=truth[:70] + rng.normal(0, 0.02 * truth.std(), 70))
    epgp.fit(MAGNETIC, seen, columns={"Bn": "dot(n, B)"}).save(tmp_path / "helmet.epgp")
    posterior = epgp.load(tmp_path / "helmet.epgp")
    assert PLACED in posterior.summary()
    found = posterior.predict(table[70:], "Bn")
    errors = found.mean["Bn"].to_numpy() - truth[70:]
    assert rms(errors) < 0.08 * truth.std() and rms(found.std["Bn"]) < 3 * rms(errors)
    assert np.mean(np.abs(errors) < 2 * found.std["Bn"]) > 0.85
    inside = places * rng.random((len(places), 1)) ** (1 / 3)
    found = posterior.predict(pd.DataFrame(inside, columns=list("xyz")))
    assert np.mean(np.abs(found.mean - field(inside)) > 4 * found.std) < 0.05


@pytest.mark.parametrize("convention", [np.asarray, np.conj])
def test_a_ring_round_loudspeakers(convention):
    def field(points):
        return convention(waves(points, (5.3, -2.2), (4.5, -1.9), (5.0, -1.7)))

    posterior = epgp.fit(epgp.catalog.helmholtz(2, k=3), ring(field, 1))
    assert PLACED in posterior.summary()
    angles = np.linspace(0, 6, 40)
    assert rms(posterior.predict(on := on_ellipse(angles)).mean["u"] - field(on)) < 0.01
    for scale in (0.2, 0.5, 0.8, 1.2):
        found = posterior.predict(points := on_ellipse(angles, scale))
        assert np.mean(np.abs(found.mean["u"] - field(points)) > 4 * found.std["u"]) < 0.1


def test_a_ring_round_nothing_gives_its_interior():
    def field(points):
        return waves(points, (7.5, -2.2), (4.5, 0.0), (3.0, -4.0), (2.5, -1.0))

    posterior = epgp.fit(epgp.catalog.helmholtz(2, k=3), ring(field, 2))
    assert PLACED not in posterior.summary()
    found = posterior.predict(points := on_ellipse(np.linspace(0, 6, 40), 0.4))
    assert rms(found.mean["u"] - field(points)) < 0.02 and rms(found.std["u"]) < 0.03


def test_sources_stay_outside_where_the_readings_cannot_tell():
    """On a circle, a harmonic function has the same values as its Kelvin transform."""
    rng = np.random.default_rng(3)
    orders, angles = np.arange(1, 15), rng.uniform(0, 2 * np.pi, 30)
    weights = 0.6**orders * (rng.normal(size=(14, 2)) @ [1, 1j])
    values = (np.exp(1j * np.outer(angles, orders)) @ weights).real + rng.normal(0, 0.01, 30)
    data = {"x": np.cos(angles), "y": np.sin(angles), "u": values}
    posterior = epgp.fit(epgp.catalog.laplace(), data)
    assert PLACED not in posterior.summary()
    found = posterior.predict({"x": 0.3, "y": 0})
    assert found.mean["u"][0] == pytest.approx((0.3**orders @ weights).real, abs=0.03)
