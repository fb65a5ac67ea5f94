"""Files as instruments write them give the right value, or a message that names the cause."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

import epgp
from epgp import PDE, Unknown
from epgp.errors import DataError

RATE = 2e-4
COOLING = PDE("T' = -k*T", parameters={"k": Unknown()})
KNOWN = COOLING.with_parameters({"k": RATE})
SECONDS = 1200.0 * np.arange(12)
VALUES = np.round(40 * np.exp(-RATE * SECONDS), 5)
DATES = pd.Timestamp("2024-08-19 11:00") + pd.to_timedelta(SECONDS, "s")


def written(tmp_path, top, cells, values=VALUES, mark=",", name="log.csv"):
    rows = (f"{cell}{mark}{value}" for cell, value in zip(cells, values, strict=True))
    (path := tmp_path / name).write_text("\n".join([top, *rows]), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("top", "layout", "hour"),
    [
        ("t,T", "%Y%m%d%H%M", 11),
        ("t,T", "%Y%m%d%H%M%S", 11),
        ("t (YYMMDDhhmm),T", "%y%m%d%H%M", 11),
        ("t,T", "%Y-%m-%d %H:%M:%S UTC+03:00", 8),
        ("t,T", "%Y-%m-%d %H:%M GMT-5", 16),
        ('"t, GMT-04:00","T, °C (serial: 7, 8)"', "%m/%d/%Y %I:%M:%S %p", 15),
        ("t (Europe/Lisbon),T", "%d %b %Y %H:%M", 10),
        ('"Logger","v2","x"\n"t","T"\n"stamp","Deg C"\n"","Smp"', '"%Y-%m-%d %H:%M:%S"', 11),
    ],
)
def test_times(tmp_path, top, layout, hour):
    posterior = epgp.fit(COOLING, written(tmp_path, top, DATES.strftime(layout)))
    assert posterior.parameters["k"].value == pytest.approx(RATE, 1e-5)
    start = posterior.predict({"t": [f"2024-08-19 {hour:02}:00Z"]}).mean["T"][0]
    assert start == pytest.approx(40, 1e-5)


def test_layout_in_the_header_is_obeyed_or_refused(tmp_path):
    cells = [f"{seconds // 60:.0f}:{seconds % 60:02.0f}" for seconds in SECONDS / 40]
    posterior = epgp.fit(COOLING, written(tmp_path, "t (mm:ss),T", cells))
    assert posterior.parameters["k"].value == pytest.approx(40 * RATE, 1e-5)
    with pytest.raises(DataError, match="minutes and seconds"):
        epgp.fit(COOLING, written(tmp_path, "t (mm:ss),T", DATES.strftime("%H:%M:%S")))


def test_days_of_a_spreadsheet_need_their_unit(tmp_path):
    path = written(tmp_path, "Date,T", 45523 + 11 / 24 + SECONDS / 86400)
    with pytest.raises(DataError, match="days since 1899-12-30"):
        epgp.fit(KNOWN, path, columns={"Date": "t"})
    posterior = epgp.fit(KNOWN, path, columns={"Date": "t (days since 1899-12-30)"})
    np.testing.assert_allclose(posterior.predict({"t": DATES}).mean["T"], VALUES, 1e-5)


@pytest.mark.parametrize(("code", "missing"), [(-9999, None), (9.96921e36, None), (-1, -1)])
def test_fill_codes_are_not_measurements(tmp_path, code, missing):
    values = np.where(np.arange(12) % 4 == 1, code, VALUES)
    posterior = epgp.fit(COOLING, written(tmp_path, "t,T", SECONDS, values), missing=missing)
    assert posterior.parameters["k"].value == pytest.approx(RATE, 1e-5)
    assert "9 readings" in posterior.summary()
    assert missing or "in T (3 cells)" in posterior.summary()


def test_code_among_like_values_is_a_measurement():
    t = np.arange(8.0)
    assert "8 readings" in epgp.fit(PDE("y'' = 0"), {"t": t, "y": 9995 + t}).summary()


def test_table_without_a_header(tmp_path):
    path = written(tmp_path, "", SECONDS, mark="  ")
    with pytest.raises(DataError, match="no header") as refusal:
        epgp.fit(COOLING, path)
    assert "header" in refusal.value.options
    assert "12 readings" in epgp.fit(COOLING, path, header="t T").summary()


def test_headings_between_blocks(tmp_path):
    lines = ["/ survey", "/ x y F", "/== == =="]
    for y in range(4):
        lines += [f"Tie {y}0", *(f"{x} {y} {'*' if x == y else 7 + x * y}" for x in range(5))]
    (tmp_path / "survey.xyz").write_text("\n".join(lines))
    posterior = epgp.fit(PDE("F_xx + F_yy = 0"), tmp_path / "survey.xyz")
    assert posterior.predict({"x": 2, "y": 2}).mean["F"][0] == pytest.approx(11)


def test_compressed_text_and_matlab(tmp_path):
    text = written(tmp_path, "t,T", SECONDS).read_bytes()
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(text))
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", text)
    savemat(tmp_path / "log.mat", {"t": SECONDS, "T": VALUES[:, None], "remark": "bench"})
    for name in ("log.csv.gz", "log.zip", "log.mat"):
        assert epgp.fit(COOLING, tmp_path / name).parameters["k"].value == pytest.approx(RATE, 1e-5)


@pytest.mark.parametrize("unit", ["s", "seconds since start", "seconds since 2020-01-01"])
def test_cf_conventions(tmp_path, unit):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(tmp_path / "log.nc", "w") as file:
        file.createDimension("t", 12), file.createDimension("ends", 2)
        time = file.createVariable("t", "f8", "t")
        time[:], time.units, time.bounds = SECONDS, unit, "edges"
        file.createVariable("edges", "f8", ("t", "ends"))[:] = SECONDS[:, None] + [-600, 600]
        file.createVariable("T", "f4", "t")[:9] = VALUES[:9]
    posterior = epgp.fit(COOLING, tmp_path / "log.nc")
    assert posterior.parameters["k"].value == pytest.approx(RATE, 1e-4)
    assert "9 readings" in posterior.summary()


def level(first, second):
    """The second table's value in the unit of the first, which has no readings."""
    tables = [{"t": [0], f"y ({first})": [np.nan]}, {"t": [0, 1], f"y ({second})": [20, 20]}]
    return epgp.fit(PDE("y' = 0"), tables, noise=0).predict({"t": 0.5}).mean["y"][0]


@pytest.mark.parametrize(
    ("first", "second", "value"),
    [
        *(("K", celsius, 293.15) for celsius in ("Deg C", "Celsius", "℃", "degC")),
        ("mT", "Gauss", 2.0),
        ("rad", "deg", np.pi / 9),
        ("rad/s", "rpm", 2 * np.pi / 3),
    ],
)
def test_units_are_converted(first, second, value):
    assert level(first, second) == pytest.approx(value)


@pytest.mark.parametrize("units", [("mW", "dBm"), ("mm", "px"), ("rad/s", "Hz"), ("Hz", "rpm")])
def test_units_that_are_no_plain_factor_are_refused(units):
    with pytest.raises(DataError, match="cannot be converted"):
        level(*units)


def test_arrays_keep_their_units():
    import pint

    hours, units = SECONDS / 3600, pint.UnitRegistry()
    arrays = {"t": xr.DataArray(hours, attrs={"units": "h"}), "T": xr.DataArray(VALUES)}
    for table in (arrays, {"t": hours * units.hour, "T": VALUES}):
        posterior = epgp.fit(COOLING, [{"t (s)": SECONDS[:2], "T": VALUES[:2]}, table])
        assert posterior.parameters["k"].value == pytest.approx(RATE, 1e-5)


def test_order_of_dates_is_decided_once_for_all_partitions():
    frames = pytest.importorskip("dask.dataframe")
    days = pd.date_range("2023-03-01", periods=20)
    table = pd.DataFrame({"t": days.strftime("%d/%m/%Y"), "y": np.arange(20.0)})
    posterior = epgp.fit(PDE("y'' = 0"), frames.from_pandas(table, npartitions=4))
    assert posterior.predict({"t": ["2023-03-11"]}).mean["y"][0] == pytest.approx(10)
