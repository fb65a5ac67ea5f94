"""Tables with a column for each sensor."""

import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import epgp
from epgp import PDE
from epgp.cli import app
from epgp.errors import DataError

D, DAY = 6e-7, 86400
SOIL = PDE("T_t = D*T_zz", parameters={"D": D})
DEPTHS = {"a1": 0.04, "a2": 0.1, "a3": 0.25, "a4": 0.4}
DATES = pd.date_range("2024-06-13", periods=96, freq="h")
SECONDS = 3600.0 * np.arange(96)


def truth(z, seconds=SECONDS):
    k = np.sqrt(np.pi / DAY / D)
    return 15 + 6 * np.exp(-k * z) * np.cos(2 * np.pi * seconds / DAY - k * z)


def logger():
    rng = np.random.default_rng(0)
    read = {name: truth(z) + 0.02 * rng.normal(size=96) for name, z in DEPTHS.items()}
    return pd.DataFrame({"t": DATES, "battery": 12.5, **read})


@pytest.fixture(scope="module")
def mapped():
    return epgp.fit(SOIL, logger(), columns={name: f"T at z={z}" for name, z in DEPTHS.items()})


def between_sensors(posterior):
    return posterior.predict({"t": DATES, "z": 0.17}).mean["T"].to_numpy()


def test_columns_are_sensors(mapped):
    np.testing.assert_allclose(between_sensors(mapped), truth(0.17), atol=0.08)
    assert list(mapped.sensors()["sensor"]) == list(DEPTHS)
    assert "battery" in mapped.summary()


def test_headers_and_a_table_of_positions_say_the_same(mapped):
    headed = logger().rename(columns={name: f"T at z={z}" for name, z in DEPTHS.items()})
    listed = {"column": list(DEPTHS), "z": list(DEPTHS.values())}
    for posterior in (epgp.fit(SOIL, headed), epgp.fit(SOIL, logger(), positions=listed)):
        np.testing.assert_allclose(between_sensors(posterior), between_sensors(mapped), atol=1e-6)


def test_saved_model_reads_the_next_file(mapped, tmp_path):
    mapped.save(tmp_path / "soil.epgp")
    updated = epgp.load(tmp_path / "soil.epgp").update(logger()[:10])
    assert "424 readings" in updated.summary()


def test_places_have_units_and_sensors_several_quantities():
    t = np.arange(5.0)
    table = {"t": t, "u at x=1 m": 1 + t, "v at x=100 cm": t * 0 - 1, "u at x=300 cm": 3 + t}
    posterior = epgp.fit(PDE("u_t = u_x; u_xx = 0; v + u_x = 0", unknowns="u v"), table)
    assert posterior.predict({"t": 1, "x": 2}).mean["u"][0] == pytest.approx(3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "give each sensor's column its place"),
        ({"columns": {"a1": "T at q=1"}}, "Cannot read `q=1`"),
        ({"columns": {"a9": "T at z=1"}}, "'a9'"),
        ({"positions": {"column": ["a1", "a1"], "z": [1, 2]}}, "twice"),
        ({"positions": {"column": ["b1"], "z": [1]}}, "'b1'"),
    ],
)
def test_faults_are_named(options, cause):
    with pytest.raises(DataError, match=cause):
        epgp.fit(SOIL, logger(), **options)


def test_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logger().to_csv("log.dat", index=False, date_format="%Y%m%d%H%M")
    pd.DataFrame({"name": list(DEPTHS), "z": DEPTHS.values()}).to_csv("places.csv", index=False)

    def run(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    run("fit", "T_t = D*T_zz", "log.dat", "--learn=D", "--positions=places.csv", "--save=m.epgp")
    assert epgp.load("m.epgp").parameters["D"].value == pytest.approx(D, 0.02)
    text = run("predict", "m.epgp", "--at", "z=0.15,0.2", "--at", "t=2024-06-14 06:00")
    found = pd.read_csv(io.StringIO(text))
    np.testing.assert_allclose(found["T"], truth(found["z"], 30 * 3600), atol=0.05)
