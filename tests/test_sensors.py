"""Sensors' offsets, drift and wild values, and laws that are only nearly true."""

import io
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import epgp
from benchmarks.random_fields import drift
from benchmarks.records import tracks
from epgp.cli.commands import app
from epgp.model.channels import Channels
from epgp.model.covariance import ErrorCovariance
from tests.seeds import seeded

HEAT, ENDS = epgp.PDE("u_t = 0.1*u_xx"), ["u = 0 on x = 0", "u = 0 on x = 1"]
TEST = pd.DataFrame(np.random.default_rng(0).uniform(0.05, 0.95, (200, 2)), columns=["t", "x"])


def rod(t, x):
    return sum(np.exp(-0.1 * k**2 * t) * np.sin(k * x) * np.pi / k for k in (np.pi, 3 * np.pi))


def logged(seed=0, steps=40, offset=0.0, wander=0.0, field=rod, count=8):
    """The table, and each sensor's offset."""
    rng, shape = np.random.default_rng(seed), (count, steps)
    t, x = (
        a.ravel() for a in np.meshgrid(np.linspace(0, 1, steps), np.linspace(0.05, 0.95, count))
    )
    offsets = rng.normal(0, offset, (count, 1))
    errors = rng.normal(0, 0.01, shape) + offsets + wander * drift(rng, shape, steps / 5)
    names = np.repeat([f"probe {number}" for number in range(count)], steps)
    table = pd.DataFrame({"t": t, "x": x, "u": field(t, x) + errors.ravel(), "name": names})
    return table, offsets[:, 0]


def assert_honest(posterior, largest_error, field=rod):
    found = posterior.predict(TEST)
    errors = found.mean["u"] - field(TEST["t"], TEST["x"])
    assert np.sqrt(np.mean(np.abs(errors) ** 2)) < largest_error
    assert np.mean(np.abs(errors) < 4 * found.std["u"]) > 0.95
    assert found.std["u"].median() < 2 * largest_error


def dense(errors):
    key, order = errors.channels.key, errors.channels.order
    correlation = np.exp(-np.abs(np.subtract.outer(order, order)) / errors.times)
    shared = (
        np.outer(errors.offsets, errors.offsets)
        + np.outer(errors.drifts, errors.drifts) * correlation
    )
    shared += np.outer(errors.gains, errors.gains)
    return np.diag(errors.variances) + np.equal.outer(key, key) * shared


def random_errors(seed, size=30):
    rng = np.random.default_rng(seed)
    channels = Channels(rng.integers(4, size=size), rng.random(size).round(1), *np.ones((2, size)))
    loading = rng.uniform(0.5, 2, size) * (channels.key != 0)
    sizes = np.outer(10 ** rng.uniform(-2, 1, 3), loading)
    sizes[1] *= rng.normal(size=size)
    return ErrorCovariance(rng.uniform(0.1, 1, size), channels, *sizes, np.full(size, rng.random()))


@seeded(3)
def test_the_whitener_agrees_with_dense_algebra(seed):
    errors = random_errors(seed)
    matrix, identity = dense(errors), np.eye(len(errors.variances))
    white, inverse = errors.whiten(identity.copy()), np.linalg.inv(matrix)
    np.testing.assert_allclose(white.T @ white, inverse, atol=1e-9)
    np.testing.assert_allclose(errors.whiten(identity.copy(), transposed=True), white.T, atol=1e-9)
    np.testing.assert_allclose(errors.precisions, np.diagonal(inverse), atol=1e-9)
    shared = sum(errors.product(kind, identity) for kind in ("offset", "gain", "drift"))
    np.testing.assert_allclose(shared + np.diag(errors.variances), matrix, atol=1e-9)
    assert errors.excess + np.log(errors.variances).sum() == pytest.approx(
        np.linalg.slogdet(matrix)[1]
    )


@seeded(2)
def test_merging_rows_loses_nothing_under_offsets(seed):
    errors = random_errors(seed)
    errors = replace(errors, gains=0 * errors.gains, drifts=0 * errors.drifts)
    rows = np.random.default_rng(seed).normal(size=(len(errors.variances), 3))
    merged, fewer = errors.coarsened(rows)
    assert len(fewer.channels.chain) < 0.7 * len(errors.channels.chain)
    white = fewer.whiten(merged)
    np.testing.assert_allclose(white.T @ white, rows.T @ np.linalg.solve(dense(errors), rows), 1e-9)


@seeded(1)
def test_offsets_are_found_with_their_deviations(seed):
    data, offsets = logged(seed, offset=0.1)
    posterior = epgp.fit(HEAT, data, conditions=ENDS, sensors="name")
    assert_honest(posterior, 0.01)
    table = posterior.sensors()
    assert table["sensor"].tolist() == data["name"].unique().tolist()
    assert (np.abs(table["offset"] - offsets) < 4 * table["offset_std"]).all()
    assert table["offset_std"].max() < 0.02
    assert posterior.noise["u"] == pytest.approx(0.01, rel=0.2)
    assert 0.04 < posterior.predict(TEST).reading_std["u"].min() < 0.25
    assert "name" not in posterior.summary()


@seeded(1)
def test_drift_widens_the_intervals(seed):
    posterior = epgp.fit(HEAT, logged(seed, wander=0.05)[0])
    assert_honest(posterior, 0.08)
    assert posterior.sensors()["drift"].mean() == pytest.approx(0.04, rel=0.6)


@pytest.mark.parametrize("size", [0.3, 1e4, 1e37])
def test_wild_values_give_the_fit_of_a_clean_table(size):
    data, wild = logged()[0], [0, 57, 58, 200, 319]
    data.loc[wild, "u"] += size * np.array([1, -1, 0.7, 2, -0.9])
    posterior = epgp.fit(HEAT, data)
    assert sorted(posterior.sensors()["wild_rows"].sum()) == wild
    assert posterior.leave_one_out().query("outlier")["row"].tolist() == wild
    assert_honest(posterior, 0.006)


def test_clean_sensors_get_no_errors_and_a_list_fixes_them():
    data = logged()[0]
    assert "Sensors" not in epgp.fit(HEAT, data).summary()
    summary = epgp.fit(HEAT, data, errors=["drift"]).summary()
    assert "a drift" in summary and "offsets" not in summary
    data.loc[5, "u"] = 1.5
    assert not epgp.fit(HEAT, data, errors=()).sensors()["wild"].any()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"errors": ["bias"]}, "gain, drift, wild"), ({"sensors": "probe"}, "t, x, u, name")],
)
def test_wrong_options_are_refused(options, words):
    with pytest.raises(epgp.EPGPError, match=words):
        epgp.fit(HEAT, logged()[0], **options)


def test_offsets_of_a_complex_field():
    (real, first), (imaginary, second) = logged(1, offset=0.1), logged(2, offset=0.1)
    data = real.assign(u=real["u"] + 1j * imaginary["u"])
    table = epgp.fit(HEAT, data, conditions=ENDS).sensors()
    assert np.abs(table["offset"] - first - 1j * second).max() < 0.03


def test_a_coefficient_is_honest_under_offsets_and_drift():
    unknown = epgp.PDE("u_t = k*u_xx", parameters={"k": epgp.Unknown()})
    k = epgp.fit(unknown, logged(offset=0.1, wander=0.03)[0]).parameters["k"]
    assert abs(k.value - 0.1) < 4 * k.std < 0.05
    # Independent noise alone would leave 1%.
    assert k.std > 0.002


def test_an_update_continues_the_sensors_and_a_file_keeps_them(tmp_path):
    data, offsets = logged(offset=0.1)
    data.loc[[3, 75], "u"] = 99.0
    early = data["t"] < 0.5
    epgp.fit(HEAT, data[early], conditions=ENDS, domain={"t": (0, 1)}, sensors="name").save(
        tmp_path / "m"
    )
    posterior = epgp.load(tmp_path / "m").update(data[~early])
    table = posterior.sensors()
    assert table["wild"].sum() == 2 and table["readings"].sum() == len(data) - 2
    assert np.abs(table["offset"] - offsets).max() < 0.02
    assert_honest(posterior, 0.01)


def test_a_large_table_and_its_partitions_keep_the_errors():
    frames = pytest.importorskip("dask.dataframe")
    data, wild = logged(steps=1200, offset=0.1, wander=0.02)[0], [17, 5000, 9599]
    data.loc[wild, "u"] += [1e4, 3, -3]
    options = {"conditions": ENDS, "sensors": "name", "method": "epgp"}
    whole = epgp.fit(HEAT, data, **options)
    parts = epgp.fit(HEAT, frames.from_pandas(data, npartitions=3), **options)
    assert_honest(whole, 0.03)
    assert sorted(parts.sensors()["wild_rows"].sum()) == wild
    np.testing.assert_allclose(parts.predict(TEST).mean, whole.predict(TEST).mean, atol=1e-3)


@seeded(1)
def test_more_rows_along_tracks_do_no_harm(seed):
    problem = tracks(seed, 240)
    with warnings.catch_warnings():
        warnings.simplefilter("error", epgp.FitWarning)
        posterior = problem.fit()
    few = replace(problem, data=problem.data[::40])
    assert problem.error(posterior) < 1.1 * few.error(few.fit())
    assert problem.coverage(posterior) > 0.7
    assert posterior.cross_validate()["held_out"].tolist() == [f"track {n}" for n in range(1, 9)]


def heated(t, x):
    return rod(t, x) + 0.1 * np.sin(6 * t) * np.sin(2 * np.pi * x) ** 2


def test_a_misfit_enters_the_deviations_and_the_mean_only_on_request():
    data = logged(field=heated, count=12, steps=25)[0]
    strict, loose = (epgp.fit(HEAT, data, conditions=ENDS, exact=exact) for exact in (True, False))
    assert_honest(strict, 0.06, heated)
    assert_honest(loose, 0.006, heated)
    assert "only nearly true" in strict.summary()
    assert strict.predict(TEST, "u_t - 0.1*u_xx").mean.abs().max().item() < 1e-9
    assert loose.predict({"t": TEST["t"], "x": 0}).mean.abs().max().item() < 1e-4


def test_a_pendulum_taken_for_linear_is_forecast_honestly(tmp_path):
    from scipy.integrate import solve_ivp

    def swing(_, state):
        return state[1], -0.1 * state[1] - 60 * np.sin(state[0])

    angle = solve_ivp(swing, (0, 8), (0.3, 0), dense_output=True, rtol=1e-10).sol
    t, later = np.linspace(0, 4, 40), np.linspace(4, 8, 100)
    data = {"t": t, "y": angle(t)[0] + np.random.default_rng(0).normal(0, 1e-4, 40)}
    linear = epgp.PDE("y'' + c*y' + k*y = 0", parameters=dict.fromkeys("ck", epgp.Unknown()))
    epgp.fit(linear, data, domain={"t": (0, 8)}).save(tmp_path / "m")
    found = epgp.load(tmp_path / "m").predict({"t": later})
    assert np.mean(np.abs(found.mean["y"] - angle(later)[0]) < 4 * found.std["y"]) > 0.9
    assert found.std["y"].max() < 0.1


def test_the_command_line_lists_sensors_and_holds_them_out(tmp_path):
    data, offsets = logged(offset=0.1)
    data.loc[9, "u"] = 50.0
    data.replace("probe 0", "=1+1").to_csv(path := tmp_path / "log.csv", index=False)

    def run(*words):
        result = CliRunner().invoke(app, list(map(str, words)))
        assert result.exit_code == 0, result.output
        return pd.read_csv(io.StringIO(result.stdout))

    model, walls = tmp_path / "m", [word for end in ENDS for word in ("--condition", end)]
    options = ["--sensors", "name", "--errors", "offset, wild", "--no-exact", "--reading-std"]
    table = run("fit", "u_t = 0.1*u_xx", path, *walls, *options, "--save", model, "-q", "u")
    assert (table["u_reading_std"] > 3 * table["u_std"]).all()
    table = run("sensors", model)
    assert table.loc[0, ["sensor", "wild_rows"]].tolist() == ["(=1+1)", 10]
    np.testing.assert_allclose(table["offset"], offsets, atol=0.02)
    assert run("cross-validate", model, "--by", "x")["z"].max() < 3
