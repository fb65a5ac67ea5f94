"""What every prior and posterior promises, whatever the equations."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import epgp
from benchmarks.problems import grid, scatter
from tests.differences import Terms, derivative, residual

STEP = 1e-3


@dataclass(frozen=True)
class System:
    text: str
    variables: str
    unknowns: str
    terms: list[Terms]
    conditions: tuple = ()

    @property
    def box(self):
        return dict.fromkeys(self.variables.split(), (0.0, 1.0))

    def pde(self):
        return epgp.PDE(self.text, variables=self.variables, unknowns=self.unknowns)

    def points(self, size, seed=1):
        return scatter(np.random.default_rng(seed), size, dict.fromkeys(self.box, (0.1, 0.9)))


SYSTEMS = {
    "repeated roots": System("y'' + 2*y' + y = 0", "t", "y", [{"y_tt": 1, "y_t": 2, "y": 1}]),
    "heat": System("u_t = 0.1*u_xx", "t x", "u", [{"u_t": 1, "u_xx": -0.1}]),
    "wave": System("u_tt = u_xx + u_yy", "t x y", "u", [{"u_tt": 1, "u_xx": -1, "u_yy": -1}]),
    "divergence-free": System("u_x + v_y = 0", "x y", "u v", [{"u_x": 1, "v_y": 1}]),
    "stokes": System(
        "laplace(u) = p_x; laplace(v) = p_y; u_x + v_y = 0",
        "x y",
        "u v p",
        [
            {"u_xx": 1, "u_yy": 1, "p_x": -1},
            {"v_xx": 1, "v_yy": 1, "p_y": -1},
            {"u_x": 1, "v_y": 1},
        ],
    ),
}
SYSTEMS["stokes round a hole"] = replace(SYSTEMS["stokes"], conditions=("x^2 + y^2 > 0.002",))
SYSTEMS["heat round a hole"] = System(
    "u_t = 0.1*(u_xx + u_yy)",
    "t x y",
    "u",
    [{"u_t": 1, "u_xx": -0.1, "u_yy": -0.1}],
    ("x^2 + y^2 > 0.002",),
)
every_system = pytest.mark.parametrize("name", SYSTEMS)


def readings(name):
    """Smooth values that solve none of the systems: the posterior must solve them regardless."""
    system, rng = SYSTEMS[name], np.random.default_rng(0)
    table = scatter(rng, 30, system.box)
    phase = table.to_numpy() @ np.array([1.0, 2.0, -1.5])[: table.shape[1]]
    for shift, unknown in enumerate(system.unknowns.split()):
        table[unknown] = np.sin(phase + shift) + rng.normal(0, 0.02, len(table))
    return table


@cache
def posterior_of(name, exact=True):
    system = SYSTEMS[name]
    given = {"domain": system.box, "conditions": system.conditions, "exact": exact}
    return epgp.fit(system.pde(), readings(name), **given)


@cache
def prior_of(name):
    return epgp.Prior(SYSTEMS[name].pde(), domain=SYSTEMS[name].box)


def mean_field(posterior):
    return lambda points: posterior.predict(points).mean


def sample_field(process, seed, quantities=None):
    def field(points):
        draws = process.sample(points, n=2, seed=seed, quantities=quantities)
        return pd.DataFrame({name: values.isel(sample=1).values for name, values in draws.items()})

    return field


def assert_close(actual, expected, tolerance):
    """Equal to within a fraction of the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@every_system
def test_mean_solves_the_equations(name):
    system = SYSTEMS[name]
    assert residual(mean_field(posterior_of(name)), system.points(6), system.terms, STEP) < 1e-6


@every_system
@pytest.mark.parametrize("process_of", [prior_of, posterior_of], ids=["prior", "posterior"])
def test_samples_solve_the_equations(name, process_of):
    system, field = SYSTEMS[name], sample_field(process_of(name), seed=3)
    assert residual(field, system.points(6), system.terms, STEP) < 1e-6


@pytest.mark.parametrize(
    ("name", "quantity", "terms"),
    [
        ("repeated roots", "y_t", {"y_t": 1}),
        ("heat", "u_tx", {"u_tx": 1}),
        ("wave", "2*u_t - u", {"u_t": 2, "u": -1}),
        ("divergence-free", "v_x - u_y", {"v_x": 1, "u_y": -1}),
        ("stokes", "2*u_x - p", {"u_x": 2, "p": -1}),
    ],
)
def test_derived_quantities_match_differences(name, quantity, terms):
    posterior, points = posterior_of(name), SYSTEMS[name].points(6)

    def by_differences(field):
        return sum(c * derivative(field, points, term, STEP) for term, c in terms.items())

    mean = posterior.predict(points, quantities=[quantity]).mean[quantity]
    assert_close(mean, by_differences(mean_field(posterior)), 1e-6)
    draw = sample_field(posterior, 3, [quantity])(points)[quantity]
    assert_close(draw, by_differences(sample_field(posterior, 3)), 1e-6)


@every_system
def test_prior_covariance_is_positive_semidefinite(name):
    system, prior = SYSTEMS[name], prior_of(name)
    a, b, k = system.points(12), system.points(5, seed=2), len(system.unknowns.split())
    covariance = prior.covariance(a, a)
    assert covariance.shape == (12 * k, 12 * k)
    assert_close(covariance, covariance.T, 1e-12)
    eigenvalues = np.linalg.eigvalsh(covariance)
    assert eigenvalues[-1] > 0
    assert eigenvalues[0] > -1e-12 * eigenvalues[-1]
    assert prior.covariance(a, b).shape == (12 * k, 5 * k)
    assert_close(prior.covariance(a, b), prior.covariance(b, a).T, 1e-12)


def test_prior_samples_have_the_prior_covariance():
    prior, points = prior_of("heat"), SYSTEMS["heat"].points(4)
    draws = prior.sample(points, n=2000)["u"].to_numpy()
    assert_close(draws.T @ draws / 2000, prior.covariance(points, points), 0.15)


def test_conditioning_a_prior_is_gaussian_conditioning():
    prior, data, points = prior_of("heat"), readings("heat"), SYSTEMS["heat"].points(5)
    sensors = data[["t", "x"]]
    cross = prior.covariance(points, sensors)
    gain = np.linalg.solve(prior.covariance(sensors, sensors) + 0.01 * np.eye(30), cross.T).T
    field = prior.condition(data, noise=0.1).predict(points)
    assert_close(field.mean["u"], gain @ data["u"].to_numpy(), 1e-6)
    variance = np.diag(prior.covariance(points, points) - gain @ cross.T)
    assert_close(field.std["u"] ** 2, variance, 1e-6)


@every_system
def test_posterior_samples_have_the_predicted_mean_and_spread(name):
    # Samples that solve the equations could not show the misfit that the deviations include.
    posterior, points = posterior_of(name, exact=False), SYSTEMS[name].points(4)
    field, draws = posterior.predict(points), posterior.sample(points, n=1000)
    for unknown in SYSTEMS[name].unknowns.split():
        assert draws[unknown].dims == ("sample", "point")
        mean, std = field.mean[unknown].to_numpy(), field.std[unknown].to_numpy()
        scores = (draws[unknown].to_numpy() - mean) / std
        np.testing.assert_allclose(scores.mean(axis=0), 0, atol=0.15)
        np.testing.assert_allclose(scores.std(axis=0), 1, atol=0.15)


@every_system
@pytest.mark.parametrize("process_of", [prior_of, posterior_of], ids=["prior", "posterior"])
def test_one_seed_is_one_function(name, process_of):
    process, points = process_of(name), SYSTEMS[name].points(20)
    everywhere = sample_field(process, seed=5)(points)
    few = points.iloc[[17, 2, 9]].reset_index(drop=True)
    assert_close(sample_field(process, seed=5)(few), everywhere.iloc[[17, 2, 9]], 1e-9)
    assert not np.allclose(sample_field(process, seed=6)(points), everywhere)


@every_system
def test_grid_prediction_equals_prediction_at_its_points(name):
    posterior = posterior_of(name)
    axes = {v: np.linspace(0.1, 0.9, 3 + extra) for extra, v in enumerate(SYSTEMS[name].box)}
    on_grid, at_points = posterior.predict_grid(**axes), posterior.predict(grid(**axes))
    for unknown in SYSTEMS[name].unknowns.split():
        for gridded, listed in [(on_grid.mean, at_points.mean), (on_grid.std, at_points.std)]:
            assert_close(gridded[unknown].transpose(*axes).values.ravel(), listed[unknown], 1e-7)


def test_grid_axis_may_be_one_number():
    posterior, x = posterior_of("heat"), np.linspace(0, 1, 7)
    profile = posterior.predict_grid(["u_x"], t=0.5, x=x).mean["u_x"]
    np.testing.assert_array_equal(profile["x"], x)
    expected = posterior.predict({"t": 0.5, "x": x}, quantities=["u_x"]).mean["u_x"]
    assert_close(profile.values.ravel(), expected, 1e-9)


def test_same_inputs_and_seed_give_the_same_result():
    system, first = SYSTEMS["heat"], posterior_of("heat")
    second, points = epgp.fit(system.pde(), readings("heat"), domain=system.box), system.points(9)
    assert second.log_evidence == first.log_evidence
    pd.testing.assert_frame_equal(second.predict(points).mean, first.predict(points).mean)
    pd.testing.assert_frame_equal(second.predict(points).std, first.predict(points).std)


def rotation(u_noise, v_noise):
    rng, t = np.random.default_rng(0), np.linspace(0, 6, 200)
    u, v = np.cos(t) + rng.normal(0, u_noise, 200), np.sin(t) + rng.normal(0, v_noise, 200)
    return epgp.PDE("u' = -v; v' = u"), pd.DataFrame({"t": t, "u": u, "v": v})


def test_noise_is_learned_for_each_column():
    noise = epgp.fit(*rotation(0.01, 0.3)).noise
    assert noise["u"] == pytest.approx(0.01, rel=0.2)
    assert noise["v"] == pytest.approx(0.3, rel=0.2)


def test_noise_given_for_one_column_is_kept_and_the_other_learned():
    noise = epgp.fit(*rotation(0.01, 0.3), noise={"u": 0.05}).noise
    assert noise["u"] == pytest.approx(0.05)
    assert noise["v"] == pytest.approx(0.3, rel=0.2)


def test_noise_given_for_each_row_weighs_the_rows():
    sigma = np.where(np.arange(200) % 10, 1.0, 1e-3)
    pde, data = rotation(sigma, sigma)
    posterior = epgp.fit(pde, data.assign(sigma=sigma), noise={"u": "sigma", "v": "sigma"})
    field = posterior.predict({"t": [1.0]})
    assert field.mean["u"].item() == pytest.approx(np.cos(1), abs=1e-3)
    # Each row measures both of the two weights, so the posterior is that of a weighted mean.
    assert field.std["u"].item() == pytest.approx(np.sum(sigma**-2.0) ** -0.5, rel=0.02)
