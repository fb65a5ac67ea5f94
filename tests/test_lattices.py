"""Large fields: the transforms against direct sums, and whole fits against known fields."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import epgp
from benchmarks import broad_fields
from epgp.compute import memory, nufft
from epgp.compute.devices import Arrays
from epgp.compute.levels import AxisLevels
from epgp.compute.toeplitz import Convolution, Toeplitz, Transform, half_space, whole_box
from epgp.errors import DataError, LimitError
from epgp.inference.lattices import choice, growth


@pytest.fixture(autouse=True, scope="module")
def few_draws():
    """A smaller budget of work, which gives the fewest draws."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(growth, "_WORK", 2e7)
        yield


def assert_honest(field, posterior, most):
    error, coverage, width = field.scores(posterior)
    assert "on a lattice" in str(posterior.summary())
    assert error < most
    assert 0.88 < coverage < 0.995
    assert width < 1.6


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_a_toeplitz_product_is_that_of_the_gram_matrix(dimension):
    rng = np.random.default_rng(dimension)
    sites = whole_box(rng.integers(1, 5, dimension))
    sites = sites[half_space(sites)]
    angles, weights = rng.uniform(-3, 3, (200, dimension)), rng.random(200)
    series, waves = rng.standard_normal((len(sites), 2)) @ [1, 1j], np.exp(1j * angles @ sites.T)
    (values,) = Transform(sites, 1e-12).values(angles, [series])
    np.testing.assert_allclose(values, (waves @ series).real, atol=1e-9)
    grid = Toeplitz(sites)
    (sums,) = Transform(grid.differences, 1e-12).sums(angles, [weights])
    cells = grid.cell_weights(sums)[None, None, None]
    found = Convolution(grid, Arrays())(cells, series[None, None, None]).ravel()
    np.testing.assert_allclose(found, waves.conj().T @ (weights * values), atol=1e-8)


@pytest.mark.parametrize("top", [30j, -300, 20j - 5, 0.01j])
def test_levels_interpolate_products_of_their_exponentials(top):
    rng = np.random.default_rng(0)
    rates, where = top * rng.random(3000), rng.uniform(-1, 1, 50)
    levels = AxisLevels.of(rates, 1, np.array([-1.0, 1.0]), 1e-8, products=True)

    def products(s):
        each = np.exp(np.outer(s, rates[:400]) - np.abs(rates[:400].real))
        return (s[:, None] * each[:, :200]).real * each[:, 200:].imag

    found = levels.weights(where).T @ products(levels.nodes)
    np.testing.assert_allclose(found, products(where), atol=1e-6)
    assert len(levels.nodes) < 70


@pytest.mark.parametrize(("sources", "targets"), [(300, 40), (40, 300)])
def test_a_transform_with_too_large_a_grid_is_split(monkeypatch, sources, targets):
    rng = np.random.default_rng(0)
    waves, points = rng.uniform(-60, 60, (sources, 2)), rng.uniform(-1, 1, (targets, 2))
    amplitudes = rng.standard_normal((sources, 1)) + 1j
    monkeypatch.setattr(nufft, "_MOST_CELLS", 15_000)
    assert np.isfinite(nufft.transform_cost(points, np.full(2, 60), sources, 1e-10))
    found = nufft.wave_field(waves, amplitudes, points, 1e-10)[0]
    np.testing.assert_allclose(
        found, (np.exp(1j * points @ waves.T) @ amplitudes)[:, 0].real, atol=1e-6
    )


@pytest.fixture(scope="module")
def eddies():
    """With a hole in the readings, wild values, and a mean flow."""
    rng = np.random.default_rng(0)
    field = broad_fields.flow(rng, 20, 9000)
    field = replace(field, truth=lambda points, own=field.truth: own(points) + 20)
    table = field.table(rng)
    table = table[np.hypot(table["x"] - 0.5, table["y"] - 0.5) > 0.1].reset_index(drop=True)
    table.loc[[5, 700, 4000], "u"] += [0.5, -8, 1e6]
    outside = np.hypot(*(field.wanted.to_numpy() - 0.5).T) > 0.12
    field = replace(field, wanted=field.wanted[outside].reset_index(drop=True))
    return field, table, field.fit(table)


def test_a_broad_flow_is_resolved_and_its_wild_values_are_named(eddies):
    field, _, posterior = eddies
    assert_honest(field, posterior, 4.5e-3)
    assert sorted(row for block in posterior._fitted.wild for row in block.rows) == [5, 700, 4000]
    assert posterior.noise["u"] == pytest.approx(0.01, rel=0.05)
    assert posterior.cross_validate()["z"].between(0.85, 1.15).all()


def test_gaps_and_the_outside_get_wide_intervals(eddies):
    field, _, posterior = eddies
    rng = np.random.default_rng(1)
    for points in (rng.uniform(0.45, 0.55, (200, 2)), rng.uniform(1.02, 1.24, (200, 2))):
        unread = replace(field, wanted=pd.DataFrame(points, columns=["x", "y"]))
        error, coverage, _ = unread.scores(posterior)
        assert error > 0.03
        assert coverage > 0.8


def test_means_and_samples_solve_the_equation_by_finite_differences(eddies):
    step, posterior = 1e-6, eddies[2]
    points = pd.DataFrame(
        0.3 + step * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]]), columns=["x", "y"]
    )
    samples, mean = posterior.sample(points, 3), posterior.predict(points).mean
    u, v = (np.vstack([mean[name], samples[name]]) for name in "uv")
    slopes = (u[:, 0] - u[:, 1]) / (2 * step), (v[:, 2] - v[:, 3]) / (2 * step)
    assert np.abs(sum(slopes)).max() < 1e-6 * np.abs(slopes[0]).max()
    found = posterior.predict({"x": 0.3, "y": 0.3}, ["u_x"]).mean["u_x"][0]
    assert found == pytest.approx(slopes[0][0], rel=1e-6)


def test_a_lattice_is_saved_whole(eddies, tmp_path):
    field, _, posterior = eddies
    posterior.save(tmp_path / "flow.epgp")
    old, new = (
        p.predict(field.wanted[:20]) for p in (posterior, epgp.load(tmp_path / "flow.epgp"))
    )
    pd.testing.assert_frame_equal(new.mean, old.mean)
    pd.testing.assert_frame_equal(new.std, old.std)


def test_partitions_give_the_local_result(eddies):
    frames, (field, table, posterior) = pytest.importorskip("dask.dataframe"), eddies
    other = field.fit(frames.from_pandas(table, npartitions=2))
    old, new = (own.predict(field.wanted) for own in (posterior, other))
    assert ((new.mean - old.mean) / old.std).std().max() < 0.1


def test_waves_and_their_speed_are_learned_on_a_device(device):
    rng = np.random.default_rng(2)
    field = broad_fields.sea(rng, 10, 4000, 0.2)
    pde = epgp.PDE("u_tt = c^2*(u_xx + u_yy)", parameters={"c": epgp.Unknown(bounds=(0.5, 3))})
    posterior = epgp.fit(pde, field.table(rng), device=device)
    assert_honest(field, posterior, 1e-2)
    speed = posterior.parameters["c"]
    assert abs(speed.value - 1) < 4 * speed.std < 2e-3


def test_the_offsets_of_flight_lines_are_levelled():
    rng = np.random.default_rng(3)
    field, offsets = broad_fields.survey(rng, 18, 170), rng.normal(0, 0.05, 36)
    table = field.table(rng).assign(line=np.repeat(np.arange(36), 170))
    table["u"] += offsets[table["line"]]
    posterior = field.fit(table, sensors="line", method="epgp")
    assert "on a lattice" in str(posterior.summary())
    error, coverage, _ = field.scores(posterior)
    assert error < 0.025
    # A few long waves, which offsets imitate, make most of the error. So the coverage scatters.
    assert coverage > 0.75
    found = posterior.sensors()
    assert np.std(found["offset"] - offsets[found["sensor"].astype(int)]) < 0.02


def test_a_few_tracks_take_the_dense_prior_which_finds_their_offsets(monkeypatch):
    monkeypatch.setattr(growth.Growth, "advance", lambda *_: pytest.fail("A lattice was grown."))
    rng = np.random.default_rng(3)
    field, line = broad_fields.survey(rng, 5, 160), np.repeat(np.arange(10), 160)
    table = field.table(rng)
    table["u"] += rng.normal(0, 0.1, 10)[line]
    posterior = field.fit(table, method="epgp")
    assert "offsets of about" in str(posterior.summary())
    assert field.scores(posterior)[1] > 0.85


def test_an_iteration_that_is_cut_short_says_so_and_widens_the_intervals(monkeypatch):
    rng = np.random.default_rng(4)
    field = broad_fields.flow(rng, 35, 15_000)
    monkeypatch.setattr(growth, "_MOST_STEPS", 8)
    monkeypatch.setattr(growth, "FEW_STEPS", 1)
    posterior = field.fit(field.table(rng))
    error, coverage, _ = field.scores(posterior)
    assert "had not converged after 8 steps" in str(posterior.summary())
    assert error > 6e-3
    assert coverage > 0.88
    with pytest.raises(DataError, match="kept only a sample"):
        posterior.update(field.table(rng)[:5])


def test_a_lattice_that_memory_cannot_hold_is_refused(monkeypatch):
    rng = np.random.default_rng(5)
    field = broad_fields.sea(rng, 30, 20_000, 1.0)
    monkeypatch.setattr(memory, "usable_memory", lambda: 1e8)
    with pytest.raises(LimitError, match="weights that these readings call for"):
        field.fit(field.table(rng))


def test_travelling_waves_that_the_dense_prior_resolves_take_no_lattice(monkeypatch):
    monkeypatch.setattr(growth.Growth, "advance", lambda *_: pytest.fail("A lattice was grown."))
    rng = np.random.default_rng(4)
    field = broad_fields.sea(rng, 3, 1600, 1.0)
    error, coverage, _ = field.scores(field.fit(field.table(rng)))
    assert error < 1e-2 and coverage > 0.85


def test_a_wall_that_a_lattice_leaves_out_is_named(eddies, monkeypatch):
    field, table, _ = eddies
    monkeypatch.setattr(choice, "USUAL_FEATURES", 0)  # Spares the test a rival dense fit.
    posterior = replace(field, conditions=("u = 20 on x = 0",)).fit(table)
    assert "`u = 20 on x = 0` is left out" in posterior.summary()
