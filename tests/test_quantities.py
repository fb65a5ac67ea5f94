"""Nonlinear quantities, against the same functions of many samples."""

import numpy as np
import pytest

import epgp
from epgp import PDE, Prior, Unknown
from epgp.errors import EquationError

RNG = np.random.default_rng(0)
WHERE = {"x": np.linspace(0, 3, 7)}


@pytest.fixture(scope="module")
def duct():
    x = RNG.uniform(0, 3, 25)
    noise = 0.1 * (RNG.normal(size=25) + 1j * RNG.normal(size=25))
    return epgp.fit(PDE("p_xx + 9*p = 0"), {"x": x, "p": -np.exp(3j * x) + noise})


def drawn(posterior, where, count=4000):
    return (
        posterior.sample(where, count).to_dataarray().transpose("sample", "point", ...).to_numpy()
    )


@pytest.mark.parametrize(
    ("quantity", "function"),
    [
        ("abs(p)", np.abs),
        ("20*log10(abs(p)/2e-5)", lambda p: 20 * np.log10(np.abs(p) / 2e-5)),
        ("real(p)^2", lambda p: p.real**2),
    ],
)
def test_moments_are_those_of_samples(duct, quantity, function):
    found, draws = duct.predict(WHERE, quantity), function(drawn(duct, WHERE)[..., 0])
    assert np.all(np.abs(found.mean[quantity] - draws.mean(axis=0)) < 0.1 * draws.std(axis=0))
    np.testing.assert_allclose(found.std[quantity], draws.std(axis=0), 0.15)


def test_phase_has_no_false_doubt_where_it_wraps(duct):
    found = duct.predict(WHERE, "angle(p)")
    miss = np.angle(np.exp(1j * found.mean["angle(p)"]) / -np.exp(3j * WHERE["x"]))
    assert np.all(np.abs(miss) < 4 * found.std["angle(p)"]) and found.std.max().item() < 0.1


def test_norm_of_a_vector_is_not_small_where_nothing_is_known():
    pde = PDE("curl(B) = 0; div(B) = 0", variables="x y z")
    prior = Prior(pde, domain=dict.fromkeys("xyz", (0, 1)), features=64)
    posterior = prior.condition({"x": 0, "y": 0, "z": 0, "Bx": 0, "By": 0, "Bz": 0}, noise=0.01)
    where = {"x": [1.0], "y": [1.0], "z": [1.0]}
    found = posterior.predict(where, ["norm(B)", "Bx"])
    sizes = np.linalg.norm(drawn(posterior, where), axis=-1)
    assert found.mean["Bx"][0] == 0
    assert found.mean["norm(B)"][0] == pytest.approx(sizes.mean(), 0.05)
    assert found.std["norm(B)"][0] == pytest.approx(sizes.std(), 0.15)


def test_doubt_about_a_coefficient_is_carried():
    t = np.linspace(0, 2, 15)
    pde = PDE("y' = -k*y", parameters={"k": Unknown()})
    posterior = epgp.fit(pde, {"t": t, "y": 5 * np.exp(-t) + 0.05 * RNG.normal(size=15)})
    found = posterior.predict({"t": [4.0]}, ["y", "abs(y)"])
    np.testing.assert_allclose(found.std["abs(y)"], found.std["y"], 0.05)
    assert posterior.predict({"t": [1.0]}, "abs(y)").reading_std.iloc[0, 0] > 0.03


def test_grids_and_samples(duct):
    grid = duct.predict_grid("abs(p)", **WHERE)
    np.testing.assert_allclose(grid.mean["abs(p)"], duct.predict(WHERE, "abs(p)").mean["abs(p)"])
    samples = duct.sample(WHERE, 3, quantities=["p", "abs(p)"])
    np.testing.assert_allclose(samples["abs(p)"], np.abs(samples["p"]))
    pytest.importorskip("dask")
    lazy = duct.predict_grid("abs(p)", lazy=True, **WHERE)
    np.testing.assert_allclose(lazy.std["abs(p)"].compute(), grid.std["abs(p)"])


@pytest.mark.parametrize(
    ("quantity", "cause"),
    [("loud(p)", "`loud`"), ("abs(q)", "`q`"), ("abs(x)", "no unknown"), ("abs(p)_x", "")],
)
def test_faults_are_named(duct, quantity, cause):
    with pytest.raises(EquationError, match=cause or None):
        duct.predict(WHERE, quantity)


def test_a_coefficient_is_drawn_together_with_the_field():
    t, rng = np.linspace(0, 2, 15), np.random.default_rng(1)
    pde = PDE("y' = -k*y", parameters={"k": Unknown()})
    posterior = epgp.fit(pde, {"t": t, "y": 5 * np.exp(-t) + 0.05 * rng.normal(size=15)})
    start = posterior.predict({"t": [0.0]}).std["y"][0]
    np.testing.assert_allclose(posterior.predict({"t": [1, 3]}, "y*exp(k*t)").std, start, 0.1)
