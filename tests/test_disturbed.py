"""Nonlinear ODEs whose input has gaps or noise, or whose law has a random source."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import epgp
from benchmarks.driven_odes import FAMILIES, experiment
from epgp.inference.state_space import StateSpace
from tests.seeds import seeded


@seeded(2)
def test_the_banded_smoother_is_the_dense_gaussian_posterior(seed):
    rng, count, size = np.random.default_rng(seed), 7, 3
    shapes = (count, size, size), (count, size, 1), (count, size, 2), (size, size)
    steps, drives, shocks, first = (0.7 * rng.normal(size=shape) for shape in shapes)
    places, readers, offsets = (
        rng.integers(count, size=9),
        *np.split(rng.normal(size=(9, 4)), [3], 1),
    )
    found = StateSpace(steps, drives, shocks, first, places, readers, offsets)
    spread = np.linalg.inv(
        np.eye(count * size) - np.pad(block_diag(*steps[1:]), [(size, 0), (0, size)])
    )
    mean, root = spread @ drives.reshape(-1, 1), spread @ block_diag(first, *shocks[1:])
    rows = (np.eye(count)[places, :, None] * readers[:, None]).reshape(9, -1)
    prior, misses = root @ root.T, rows @ mean + offsets
    covariance = rows @ prior @ rows.T + np.eye(9)
    gain = prior @ rows.T @ np.linalg.inv(covariance)
    posterior = (prior - gain @ rows @ prior).reshape(count, size, count, size)
    np.testing.assert_allclose(found.means.reshape(-1, 1), mean - gain @ misses, atol=1e-8)
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])
    assert np.sum(found.residuals**2) == pytest.approx(
        np.vdot(misses, np.linalg.solve(covariance, misses))
    )
    scatter, own = found.scatter(), np.einsum("kikj->kij", posterior)
    np.testing.assert_allclose(scatter @ scatter.swapaxes(1, 2), own, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "fault"), [("tank", "gaps"), ("washout", "noise"), ("duffing", "source")]
)
@seeded(1)
def test_a_fault_neither_biases_the_coefficients_nor_escapes_the_intervals(name, fault, seed):
    pde, table, noise, truth = experiment(name, fault, seed, 150)
    posterior = epgp.fit(pde, table, noise=noise)
    for symbol, value in FAMILIES[name].values.items():
        found = posterior.parameters[symbol]
        assert abs(found.value - value) < 3.5 * found.std < 1.5 * value
    assert posterior.noise["y"] == pytest.approx(0.02 * truth.std(), rel=0.3)
    assert ("only nearly true" in posterior.summary()) == (fault == "source")
    field = posterior.predict(table[["t"]])
    assert np.mean(np.abs(field.mean["y"] - truth) < 3 * field.std["y"]) > 0.9


def test_a_gap_widens_a_simulation_from_its_start_until_the_system_forgets_it():
    pde, table, _, truth = experiment("washout", "none", 0, 400)
    table.loc[100:119, "q"] = np.nan
    pde = pde.with_parameters(FAMILIES["washout"].values)
    field = epgp.fit(pde, table[["t", "q"]], conditions=["y(0) = 1"]).predict(table[["t"]])
    errors, std = np.abs(field.mean["y"] - truth), field.std["y"]
    assert errors[:100].max() < 1e-7 and std[:100].max() < 1e-5 and std[300:].max() < 1e-7
    assert 0.01 < errors[100:140].max() < 3 * std[100:140].max()
    assert std.max() < 2 * truth.std()


def test_a_long_log_is_marched_as_accurately_backwards():
    times = np.linspace(0, 3, 400)
    pde = epgp.PDE("y' = q*y^2", inputs={"q": "smooth"})
    posterior = epgp.fit(pde, {"t": times, "q": np.cos(9 * times)}, conditions=["y(3) = 1"])
    truth = 1 / (1 - (np.sin(9 * times) - np.sin(27)) / 9)
    np.testing.assert_allclose(posterior.predict({"t": times}).mean["y"], truth, atol=1e-8)
