"""Diffusion on a line with coefficients, starts or sources that vary in space."""

import numpy as np
import pytest
from scipy.special import erf

import epgp
from benchmarks import radial
from tests.seeds import seeded


def assert_solved(problem):
    found = problem.fit().predict(problem.points)
    errors = (found.mean - problem.truth).abs().to_numpy()
    assert errors.max() < 1e-10
    assert (errors < 3 * found.std.to_numpy()).all()
    assert found.std.to_numpy().max() < 1e-7


@seeded(2)
def test_quenched_bodies_follow_their_bessel_series(seed):
    rng = np.random.default_rng(seed)
    assert_solved(radial.solid(seed, 2 + seed % 2, 10 ** rng.uniform(-2, 3)))


@pytest.mark.parametrize("name", ["pipe", "coated", "well", "graded"])
def test_hollow_layered_endless_and_graded_bodies(name):
    assert_solved(radial.RADIAL[name]())


def test_a_switched_flux_into_a_sphere_is_conserved_and_saved(tmp_path):
    sphere = epgp.PDE("c_t = c_rr + 2/r*c_r")
    conditions = "c_r = 0 on r = 0; c_r = step(0.4 - t) on r = 1; c = 2 on t = 0"
    posterior = epgp.fit(sphere, conditions=conditions, domain={"t": (0, 3)})
    assert "approximate, relative residual" in posterior.summary()
    posterior.save(tmp_path / "sphere.epgp")
    loaded = epgp.load(tmp_path / "sphere.epgp")
    at_rest = loaded.predict({"t": 3, "r": [0, 0.5, 1]}).mean["c"]
    np.testing.assert_allclose(at_rest, 2 + 3 * 0.4, atol=1e-9)
    flux = loaded.predict({"t": [1e-6, 0.39, 0.41], "r": 1}, "c_r").mean["c_r"]
    np.testing.assert_allclose(flux, [1, 1, 0], atol=1e-9)


def test_a_cloud_spreads_from_a_centre_into_open_space():
    conditions = "u = exp(-25*r^2) on t = 0; u = 0 at infinity"
    cloud = epgp.PDE("u_t = u_rr + 2/r*u_r")
    posterior = epgp.fit(cloud, conditions=conditions, domain={"t": (0, 1), "r": (0, 2)})
    t, r = np.array([0, 0.01, 0.1, 1]), np.array([0.1, 0, 0.7, 2])
    expected = (1 + 100 * t) ** -1.5 * np.exp(-25 * r**2 / (1 + 100 * t))
    np.testing.assert_allclose(posterior.predict({"t": t, "r": r}).mean["u"], expected, atol=1e-10)


def test_a_start_with_a_jump_feeds_an_immobile_phase():
    pde = epgp.PDE("u_t = u_xx; v_t = u_xx")
    conditions = "u = step(x - 0.3) on t = 0; v = 0 on t = 0; u = 0 on x = -9; u = 1 on x = 9"
    posterior = epgp.fit(pde, conditions=conditions, domain={"t": (0, 0.5)})
    t, x = np.array([1e-4, 0.01, 0.3, 0.5]), np.array([0.31, 0.2, -0.5, 2])
    expected = (erf((x - 0.3) / np.sqrt(4 * t)) - np.sign(x - 0.3)) / 2
    np.testing.assert_allclose(posterior.predict({"t": t, "x": x}).mean["v"], expected, atol=1e-9)


def test_the_diffusivity_of_a_ball_whose_start_is_open(tmp_path):
    problem = radial.cooling(is_started=False)
    pde = problem.pde.with_parameters({"h": problem.coefficients["h"]})
    epgp.fit(pde, problem.data, conditions=problem.conditions).save(tmp_path / "ball.epgp")
    posterior = epgp.load(tmp_path / "ball.epgp")
    found, true = posterior.parameters["a"], problem.coefficients["a"]
    assert abs(found.value - true) < 4 * found.std < 0.01 * true
    assert problem.field_error(posterior.predict(problem.points).mean) < 1e-3
    assert problem.coverage(posterior) > 0.85
