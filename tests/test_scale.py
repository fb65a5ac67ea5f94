"""Large tables, updates, devices, clusters and limits, as users meet them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

import epgp
from epgp.errors import LimitError
from epgp.tables.intake import Tables

WAVE = epgp.PDE("u_tt = u_xx", variables="t x")
BOX = {"t": (0, 1), "x": (0, 1)}


def truth(t, x):
    return np.sin(7 * (x - t)) + 0.5 * np.cos(4.3 * (x + t) + 1)


def table(size, noise=0.05, seed=0, field=truth):
    rng = np.random.default_rng(seed)
    t, x = rng.random((2, size))
    return pd.DataFrame({"t": t, "x": x, "u": field(t, x) + noise * rng.standard_normal(size)})


POINTS = table(50, 0, seed=9)


@pytest.fixture(scope="module")
def prior():
    return epgp.Prior(WAVE, domain=BOX, lengthscale=0.15, features=128)


@pytest.fixture(scope="module")
def posterior(prior):
    return prior.condition(table(300), noise=0.05)


def assert_same(first, second, share=1e-3):
    a, b = first.predict(POINTS), second.predict(POINTS)
    assert (np.abs(a.mean - b.mean) <= share * b.std).all().all()
    np.testing.assert_allclose(a.std, b.std, rtol=share)
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=50 * share)


def test_lines_and_noise_are_learned_from_every_row():
    data = table(200_000)
    found = epgp.fit(WAVE, data, method="s-epgp", lines=2)
    assert found.noise["u"] == pytest.approx(0.05, rel=0.01)
    assert abs(found.spectrum()["frequency_x"][0]) == pytest.approx(7, abs=2e-3)
    assert np.abs(found.predict(POINTS).mean.u - POINTS.u).max() < 2e-3
    assert "200000 readings" in found.summary()
    assert len(found.leave_one_out()) < 7000
    assert found.leave_one_out(data[:9000]).z.std() == pytest.approx(1, abs=0.05)


def test_coefficients_are_learned_from_every_row():
    pde = epgp.PDE("y'' + k*y = 0", parameters={"k": epgp.Unknown()})
    data = table(100_000, field=lambda t, x: np.sin(9 * t)).rename(columns={"u": "y"})
    k = epgp.fit(pde, data).parameters["k"]
    assert k.std < 0.02 and abs(k.value - 81) < 4 * k.std


def test_exact_rows_keep_their_precision(prior):
    found = prior.condition(table(9000, 0), noise=0)
    assert np.abs(found.predict(POINTS).mean.u - POINTS.u).max() < 1e-8
    assert len(found.leave_one_out()) == 9000


@pytest.mark.parametrize("size", [200, 25_000])
def test_update_equals_refit(prior, posterior, size):
    more, slopes = table(size, seed=1), table(20, seed=2, field=lambda t, x: 0 * t)
    slopes = slopes.rename(columns={"u": "u_t"})
    updated = posterior.update(more).update(slopes, noise={"u_t": 9.0})
    assert_same(updated, prior.condition([table(300), more, slopes], {"u": 0.05, "u_t": 9.0}))
    assert updated.noise == {"u": 0.05, "u_t": 9.0}
    assert f"{size + 320} readings" in updated.summary()


@pytest.mark.parametrize("earlier", [40, 21_000])
def test_update_with_a_learned_coefficient(earlier):
    def rows(size, seed, end):
        found = table(size, 0.05, seed, lambda t, x: np.exp(-0.7 * end * t) * np.cos(5 * end * t))
        return pd.DataFrame({"t": end * found.t, "y": found.u})

    pde = epgp.PDE("y'' + 1.4*y' + k*y = 0", parameters={"k": epgp.Unknown()})
    first = epgp.fit(pde, rows(earlier, 0, 1))
    later = first.update(rows(400, 1, 3))
    before, after = first.parameters["k"], later.parameters["k"]
    assert abs(after.value - 25.49) < 4 * after.std
    if earlier < 20_000:
        assert after.std < 0.5 * before.std
    else:
        assert after == before and "leave the coefficients" in later.summary()
    t = np.linspace(0, 3, 50)
    found = later.predict({"t": t})
    assert (abs(found.mean.y - np.exp(-0.7 * t) * np.cos(5 * t)) < 4 * found.std.y).all()


def test_a_closed_form_is_updated_and_then_becomes_features():
    def spot(t, x):
        return np.exp(-((x - 0.5) ** 2) / (4 * (t + 0.01))) / np.sqrt(t + 0.01)

    def rows(size, seed, noise=0.01):
        return table(size, noise, seed, lambda t, x: spot(0.05 * t, x)).eval("t = 0.05 * t")

    found = epgp.fit(epgp.PDE("u_t = u_xx"), rows(60, 0), method="epgp")
    test, errors = rows(200, 5, 0), []
    for seed, size in enumerate((300, 3000), 1):
        found = found.update(rows(size, seed))
        errors.append(np.std(found.predict(test).mean.u - test.u))
    assert errors[1] < errors[0] < 0.01


def test_updates_that_cannot_be_right_are_refused(posterior):
    with pytest.raises(epgp.EPGPError, match="noise of 'u_x'"):
        posterior.update({"t": 0.5, "x": 0.5, "u_x": 1.0})
    with pytest.raises(epgp.EPGPError, match="complex"):
        posterior.update({"t": 0.5, "x": 0.5, "u": 1j})


def test_the_sample_ignores_order_and_partitions():
    frames = pytest.importorskip("dask.dataframe")
    data = table(30_000).assign(u_t=lambda d: d.u.where(d.index < 20))
    sources = [data, data[::-1], *(frames.from_pandas(data, npartitions=n) for n in (1, 7))]
    first, *others = (Tables.read(WAVE, source, None).held for source in sources)
    assert [len(block.rows) for block in first if block.names == ("u_t",)] == [20]
    for other in others:
        for a, b in zip(first, other, strict=True):
            np.testing.assert_array_equal(a.positions, b.positions)
    np.testing.assert_array_equal(first[0].rows, others[-1][0].rows)


def test_parquet_folder(prior, tmp_path):
    frames = pytest.importorskip("dask.dataframe")
    data = table(30_000)
    frames.from_pandas(data, npartitions=3).to_parquet(tmp_path / "run")
    assert_same(prior.condition(tmp_path / "run"), prior.condition(data))


def test_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    frames = pytest.importorskip("dask.dataframe")
    data, folder, client_process = table(40_000), str(tmp_path), os.getpid()

    def partition(place):
        """The second reading of one partition, after the survey's, ends its worker."""
        assert os.getpid() != client_process
        read, lost = Path(folder, "read"), Path(folder, "lost")
        if place == 2 and read.exists() and not lost.exists():
            lost.touch()
            os._exit(1)
        if place == 2:
            read.touch()
        return data[10_000 * place : 10_000 * (place + 1)]

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=folder,
        ) as cluster,
        distributed.Client(cluster),
    ):
        remote = frames.from_map(partition, range(4), meta=data[:0])
        found = epgp.fit(WAVE, remote, method="s-epgp", lines=2)
        axes = {"t": np.linspace(0, 1, 30), "x": np.linspace(0, 1, 20)}
        lazy = found.predict_grid(lazy=True, **axes).std.compute()
    assert (tmp_path / "lost").exists()
    assert_same(found, epgp.fit(WAVE, data, method="s-epgp", lines=2))
    xarray.testing.assert_allclose(lazy, found.predict_grid(**axes).std)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_lazy_grids(posterior, tmp_path):
    pytest.importorskip("zarr")
    axes = {"t": np.linspace(0, 1, 1100), "x": np.linspace(0, 1, 1001)}
    lazy = posterior.predict_grid(["u", "u_t"], lazy=True, **axes).mean
    assert lazy.u.data.npartitions > 1
    lazy.to_zarr(tmp_path / "u.zarr")
    eager = posterior.predict_grid(["u", "u_t"], **axes).mean
    xarray.testing.assert_allclose(xarray.open_zarr(tmp_path / "u.zarr").load(), eager)
    line = np.linspace(0, 1, 100_000)
    huge = posterior.predict_grid(t=line, x=line)
    corner = posterior.predict({"t": 0.0, "x": 0.0})
    assert huge.mean.u[0, 0].compute() == pytest.approx(corner.mean.u[0])


def test_deviations_on_a_fine_grid(posterior):
    line = np.linspace(0, 1, 400)
    on_grid = posterior.predict_grid(["u", "u_x"], t=line, x=line[:300]).std.to_dataframe()[::37]
    direct = posterior.predict(on_grid.index.to_frame(index=False), ["u", "u_x"]).std
    np.testing.assert_allclose(on_grid[["u", "u_x"]], direct, rtol=1e-3)


def test_what_cannot_fit_is_refused(prior, posterior):
    line = np.linspace(0, 1, 1_000_000)
    many = {"t": line, "x": line}
    for job in (
        lambda: posterior.predict_grid(lazy=False, **many),
        lambda: posterior.sample(many, n=10**7),
        lambda: prior.covariance(many, many),
    ):
        with pytest.raises(LimitError, match="GB"):
            job()


def test_torch_device_changes_nothing(device):
    data = table(8000)
    on_device, plain = (
        epgp.fit(WAVE, data, method="s-epgp", lines=2, device=d) for d in (device, "cpu")
    )
    assert_same(on_device, plain)


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_a_missing_device_is_refused(device):
    with pytest.raises(epgp.EPGPError, match="device"):
        epgp.fit(WAVE, table(10), device=device)
