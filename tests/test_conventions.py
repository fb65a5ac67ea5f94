"""File formats, mapped columns, units and dates, from the table to the prediction."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import epgp
from epgp.errors import DataError
from epgp.labels import NO_LABELS
from epgp.tables.conventions import TableReader
from epgp.tables.formats import write_table
from tests.reading import read_table

HEAT = epgp.PDE("T_t = T_xx + T_yy")
FIELD = epgp.PDE("div(B) = 0", variables="x y")
DECAY = epgp.PDE("y' = -y/86400")
DATES = pd.to_datetime(["2026-02-01 06:00", "2026-02-13 18:30"])


def read(pde, *tables, **options):
    reader = TableReader(pde, NO_LABELS, **options)
    return [reader.read(table) for table in tables][-1]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".dat", ".xlsx", ".parquet", ".nc"])
def test_every_format_is_read_as_it_was_written(tmp_path, suffix):
    write_table(pd.DataFrame({"t": DATES, "y": [1.5, np.nan]}), tmp_path / f"table{suffix}")
    table = read(DECAY, tmp_path / f"table{suffix}")
    assert list(table["t"]) == list(DATES)
    np.testing.assert_array_equal(table["y"], [1.5, np.nan])


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".nc"])
def test_damaged_file_is_named(tmp_path, suffix):
    (tmp_path / f"table{suffix}").write_text("t,y\n0,1\n")
    with pytest.raises(DataError, match="cannot be read as"):
        read_table(tmp_path / f"table{suffix}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_units_survive_each_encoding(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("t;x (µm);y (µm);T (°C)\n0;1;2;3\n", encoding=encoding)
    reader = TableReader(HEAT, NO_LABELS)
    reader.read(tmp_path / "a.csv")
    assert dict(reader.finished().units) == {"t": "", "x": "µm", "y": "µm", "T": "°C"}


def test_workbook_is_searched_for_its_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        pd.DataFrame([["Notes on run 7"]]).to_excel(writer, sheet_name="notes", index=False)
        table = pd.DataFrame({"t (s)": [0, 1], "Y": [2.5, "3,5"]})
        table.to_excel(writer, sheet_name="data", startrow=3, startcol=1, index=False)
    np.testing.assert_array_equal(read(DECAY, tmp_path / "book.xlsx"), [[0, 2.5], [1, 3.5]])


def test_text_never_becomes_a_formula(tmp_path):
    import openpyxl

    table = pd.DataFrame({"=y": [1.0], "-y_t": [2.0]})
    write_table(table, tmp_path / "out.xlsx")
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["A1"].data_type == "s"
    write_table(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("(=y),(-y_t)")


def test_field_mapper_layout(tmp_path):
    (tmp_path / "map.dat").write_text(
        "#z (m)\tr (mm)\tphi (deg) \tBr (T)\tBz (mT)\tB (T)\tprobeID\tDate (DDMMYYY)\t"
        "Time (24-HH:MM:SS)\n0.5\t20\t90\t0.001\t4\t0.0041\t0\t05032019\t90130\n"
    )
    pde = epgp.PDE("Br_z = Bz_r; Br_t = 0", variables="t z r")
    table = read(pde, tmp_path / "map.dat", columns={"Time": "t"})
    np.testing.assert_allclose(table[["t", "z", "r", "Br", "Bz"]], [[32490, 0.5, 0.02, 1e-3, 4e-3]])
    assert read(pde, tmp_path / "map.dat", columns={"Date": "t"})["t"][0] == pd.Timestamp(
        2019, 3, 5
    )


def test_mapping_can_swap_and_displace_columns():
    source = {"x": [1], "y": [2], "t": [3], "T": [4], "Probe 2 (K)": [5]}
    table = read(HEAT, source, columns={"x": "y", "y": "x", "Probe 2": "T"})
    np.testing.assert_array_equal(table[["x", "y", "T"]], [[2, 1, 5]])


def test_units_are_converted_within_and_between_tables():
    first = {"t (s)": 1, "x (m)": 1, "y (m)": 1, "T (K)": 1}
    second = {"t (min)": 2, "x (cm)": 5, "y [mm]": 5, "T (°C)": 20, "T_x (K/cm)": 1, "s (mK)": 30}
    table = read(HEAT, first, second, deviations={"T": "s"})
    np.testing.assert_allclose(table, [[120, 0.05, 0.005, 293.15, 100, 0.03]])
    table = read(FIELD, {"x": 0, "y": 0, "Bx (mT)": 1, "By (G)": 5, "By_x - Bx_y (T/m)": 1})
    np.testing.assert_allclose(table[["Bx", "By", "By_x - Bx_y"]], [[1, 0.5, 1]])


@pytest.mark.parametrize(("unit", "slope"), [("°C", "K/cm"), ("K", "°C/cm"), ("-", "1/cm")])
def test_derivative_takes_the_units_of_its_parts(unit, slope):
    table = read(HEAT, {"x (m)": 1, f"T ({unit})": 1, f"T_x ({slope})": 2})
    assert table["T_x"][0] == pytest.approx(200)


def test_dataset_attributes_are_units():
    dataset = xr.Dataset({"x": ("n", [1.0], {"units": "km"}), "y": ("n", [5.0], {"units": "m"})})
    np.testing.assert_allclose(read(FIELD, dataset)[["x", "y"]], [[1, 0.005]])


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ([{"x (m)": 1, "y (deg)": 1}], "'deg'"),
        ([{"x (m)": 1, "y (ticks)": 1}], "'ticks'"),
        ([{"T (K)": 1}, {"T (V)": 1}], "'V'"),
        ([{"x (m)": 1, "y (mm)": 1, "T_y": 1}], "has no unit"),
        ([{"t": DATES}, {"t": [1, 2]}], "one kind of time"),
        ([{"t": ["01/02/2026", "03/02/2026"]}], "Row 1.*01/02/2026.*ambiguous"),
        ([{"t": ["2026-02-01", "9999-12-31"]}], "Row 2"),
        ([{"t": ["01/02/26"]}], "two digits"),
        ([{"t": ["13/02/2026", "02/13/2026"]}], "Row 2"),
        ([{"t": ["2026-02-01", "today"]}], "Row 2"),
        ([{"t": ["2026-02-01 10:00Z", "2026-02-01 11:00"]}], "zone"),
        ([{"t (s)": 1, "T (K)": 1, "t [h]": 1}], "both stand for t"),
    ],
)
def test_what_cannot_be_reconciled_is_refused(tables, cause):
    with pytest.raises(DataError, match=cause):
        read(HEAT, *tables)


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d %b %Y %H:%M",
    ],
)
def test_dates_as_people_write_them(layout):
    assert list(read(DECAY, {"t": list(DATES.strftime(layout))})["t"]) == list(DATES)


def test_header_settles_an_ambiguous_date():
    assert read(DECAY, {"t (MM/DD/YYYY)": ["01/02/2026"]})["t"][0] == pd.Timestamp(2026, 1, 2)


def test_dates_go_in_and_come_out():
    data = {"t": ["2026-02-01T01:00+01:00", "2026-02-02T00:00Z"], "y (V)": [1, np.exp(-1)]}
    posterior = epgp.fit(DECAY, data, noise=0, domain={"t": ("2026-02-01", "2026-02-04")})
    np.testing.assert_allclose(posterior.predict({"t": ["2026-02-03"]}).mean["y"], np.exp(-2))
    np.testing.assert_allclose(posterior.predict_grid(t="2026-02-03").mean["y"], np.exp(-2))
    assert posterior.sample({"t": ["2026-02-03"]})["t"].dtype.kind == "M"
    assert "2026-02-04" in posterior.summary()
    assert posterior.unit("y_t") == "V/s"
    with pytest.raises(DataError, match="one kind of time"):
        posterior.predict({"t (h)": [1.0]})


@pytest.mark.parametrize("partitioned", [False, True])
def test_points_and_updates_take_the_units_of_the_data(partitioned):
    data = pd.DataFrame({"Time (h)": [0.0, 1.0], "y (V)": [1, np.exp(-1)]})
    if partitioned:
        data = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
    posterior = epgp.fit(epgp.PDE("y' = -y"), data, columns={"Time": "t"}, noise=1e-6)
    posterior = posterior.update({"Time (min)": [120], "y (mV)": [1e3 * np.exp(-2)]})
    assert posterior.units == {"t": "h", "y": "V"}
    found = posterior.predict({"t (min)": [30]}).mean["y"]
    np.testing.assert_allclose(found, np.exp(-0.5), rtol=1e-5)


def night():
    seconds = np.arange(0, 6 * 3600, 1800.0)
    moments = pd.Timestamp("2026-03-04 21:00") + pd.to_timedelta(seconds, "s")
    return pd.DataFrame(
        {
            "Date": moments.strftime("%Y-%m-%d"),
            "Time": moments.strftime("%H:%M"),
            "y": np.exp(-seconds / 7200),
        }
    )


@pytest.mark.parametrize("mapped", ["Date", "Time"])
def test_date_and_clock_time_in_two_columns_are_joined(mapped):
    posterior = epgp.fit(epgp.PDE("y' = -y/7200"), night(), columns={mapped: "t"})
    found = posterior.predict({"t": ["2026-03-05 01:00"]}).mean["y"][0]
    assert found == pytest.approx(np.exp(-2))


def test_clock_times_that_pass_midnight_need_a_date():
    with pytest.raises(epgp.EPGPError, match="pass midnight at row 7"):
        epgp.fit(epgp.PDE("y' = -y/7200"), night().drop(columns="Date"), columns={"Time": "t"})


def test_conditions_take_dates():
    decay, late = epgp.PDE("y'' = -y'/7200"), night().tail(1)
    data = {"t": late["Date"] + " " + late["Time"], "y": late["y"]}
    posterior = epgp.fit(decay, data, noise=0, conditions="y = 1 on t = 2026-03-04 22:00+01:00")
    found = posterior.predict({"t": ["2026-03-04 23:00"]}).mean["y"][0]
    assert found == pytest.approx(np.exp(-1))
    with pytest.raises(epgp.EPGPError, match="Write a date there too"):
        epgp.fit(decay, data, conditions="y = 1 on t = 0")


def test_real_and_imaginary_columns_are_one_complex_column():
    t = np.linspace(0, 2, 6)
    data = {"t": t, "y_real (V)": np.cos(2 * t), "y_imag (V)": np.sin(2 * t)}
    posterior = epgp.fit(epgp.PDE("y'' + 4y = 0"), data)
    assert posterior.predict({"t": 0.5}).mean["y"][0] == pytest.approx(np.exp(1j))
    assert posterior.units == {"y": "V"}


def test_a_number_in_brackets_is_not_read_as_positive(tmp_path):
    (tmp_path / "ledger.csv").write_text("t,y\n0,1.5\n1,(0.62)\n2,(0.98)\n")
    with pytest.raises(epgp.EPGPError, match=r"Row 2 .* holds '\(0.62\)'"):
        epgp.fit(epgp.PDE("y'' + 4y = 0"), tmp_path / "ledger.csv")
