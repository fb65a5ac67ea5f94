"""Zones, changes of the clocks, parts of a second, epochs, and stamps that cannot be right."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import epgp
from epgp import PDE
from epgp.errors import DataError
from epgp.labels import NO_LABELS
from epgp.tables.conventions import TableReader
from epgp.tables.readings import numbers
from tests.seeds import seeded

LINE = PDE("y'' = 0")


def seconds(table, columns=None):
    return numbers(TableReader(LINE, NO_LABELS, columns).read(table), "t")


@pytest.mark.parametrize(
    ("unit", "zone"),
    [
        *((name, name) for name in ("US/Eastern", "CET", "Etc/GMT+5", "Japan", "EST5EDT", "UTC")),
        ("America/Argentina/Salta", "Etc/GMT+3"),
        ("+02:00", "Etc/GMT-2"),
        ("-0500", "Etc/GMT+5"),
        ("PST, UTC-8", "Etc/GMT+8"),
        ("YYYY-MM-DD hh:mm Europe/Amsterdam", "Europe/Amsterdam"),
        *((unit, "UTC") for unit in ("yyyy-mm-dd hh:mm", "ISO 8601", "TS", "s", "utc")),
    ],
)
def test_a_zone_is_what_zoneinfo_says(unit, zone):
    days, clock = ["2026-01-15", "2026-07-15"], ["09:30"] * 2
    truth = [datetime(2026, m, 15, 9, 30, tzinfo=ZoneInfo(zone)).timestamp() for m in (1, 7)]
    assert list(seconds({f"t ({unit})": [f"{day} 09:30" for day in days]})) == truth
    for mapped in ("Date", "Time") if "mm" not in unit else ():
        assert list(seconds({f"Date ({unit})": days, "Time": clock}, {mapped: "t"})) == truth
        assert list(seconds({"Date": days, f"Time ({unit})": clock}, {mapped: "t"})) == truth


@pytest.mark.parametrize("unit", ["Europe/Berln", "CEST", "PT", "local", "DD/MM/YYYY hh:mm PDT"])
def test_an_unknown_zone_is_refused(unit):
    with pytest.raises(DataError, match="no time zone"):
        seconds({f"t ({unit})": ["25/01/2026 09:30"]})


@pytest.mark.parametrize("layout", ["in turn", "staggered", "in blocks", "newest first"])
@pytest.mark.parametrize(("minutes", "sensors"), [(1, 2), (10, 3), (45, 2), (60, 1), (60, 2)])
def test_several_sensors_across_the_repeated_hour(minutes, sensors, layout):
    utc = pd.date_range("2025-10-25 21:00", "2025-10-26 05:00", freq=f"{minutes}min", tz="UTC")
    order = np.tile if layout == "in blocks" else np.repeat
    utc = utc[order(np.arange(len(utc)), sensors)][:: -1 if layout == "newest first" else 1]
    if layout == "staggered":
        utc += pd.to_timedelta(np.arange(len(utc)) % sensors * 7, "s")
    local = utc.tz_convert("Europe/Berlin").strftime("%Y-%m-%d %H:%M:%S")
    assert list(seconds({"t (Europe/Berlin)": local})) == [own.timestamp() for own in utc]


@pytest.mark.parametrize(
    ("day", "cause"), [("2025-10-26", "Row 2.* show twice"), ("2025-03-30", "Row 2.* skip")]
)
def test_a_time_that_the_clocks_do_not_settle_is_refused(day, cause):
    with pytest.raises(DataError, match=cause):
        seconds({"t (Europe/Berlin)": [f"{day} {hour}:30" for hour in ("00", "02", "04")]})


@pytest.mark.parametrize(("header", "parts"), [("ms", 1e3), ("Time (msec)", 1e3), ("µs", 1e6)])
def test_parts_of_a_second_join_their_clock(header, parts):
    truth = np.arange(20) / 8
    clock = [f"09:00:0{own:.0f}" for own in truth // 1]
    start, fraction = pd.Timestamp("2026-03-14 09:00").timestamp(), {header: truth % 1 * parts}
    for table in ({"Date": "2026/03/14", "t": clock}, {"t": [f"2026-03-14 {c}" for c in clock]}):
        np.testing.assert_allclose(seconds(table | fraction) - start, truth, atol=1e-6)


def run_of(epoch, calendar, first_day, step="days", per_day=1):
    days = np.arange(5.0)
    times = ("t", days * per_day, {"units": f"{step} since {epoch}", "calendar": calendar})
    return xr.Dataset({"y": ("t", first_day + days)}, {"t": times})


@pytest.mark.parametrize(
    ("calendar", "year", "days"),
    [
        ("noleap", 2000, 424),
        ("360_day", 2000, 420),
        ("all_leap", 2001, 426),
        ("standard", 1000, 425),
    ],
)
def test_epochs_of_other_calendars_are_kept(tmp_path, calendar, year, days):
    pytest.importorskip("netCDF4")
    run_of(f"{year}-01-01", calendar, 0).to_netcdf(tmp_path / "a.nc")
    run_of(f"{year + 1}-03-01", calendar, days, "hours", 24).to_netcdf(tmp_path / "b.nc")
    both = epgp.fit(LINE, [tmp_path / "a.nc", tmp_path / "b.nc"], noise=1e-6)
    assert both.domain["t"] == pytest.approx((0, days + 4))
    both.save(tmp_path / "m")
    found = epgp.load(tmp_path / "m").predict(tmp_path / "b.nc").mean["y"]
    np.testing.assert_allclose(found, days + np.arange(5))
    with pytest.raises(DataError, match="one epoch and one calendar"):
        both.update(run_of("2000-01-01", "julian" if year > 1582 else "noleap", 0))


def test_decoded_dates_of_another_calendar_have_its_days():
    pytest.importorskip("cftime")
    assert set(np.diff(seconds(xr.decode_cf(run_of("2000-02-27", "noleap", 0))))) == {86400}


@pytest.mark.parametrize(
    ("kind", "stored", "attributes", "truth"),
    [
        ("i1", [5, -56, -6], {"_Unsigned": "true", "valid_range": [0, -16]}, [5, 200, np.nan]),
        ("i2", [5, -5536, -2], {"_Unsigned": "true", "valid_max": -3}, [5, 60000, np.nan]),
        ("i2", [5, 90, 200], {"scale_factor": 0.5, "valid_range": [0, 100]}, [2.5, 45, np.nan]),
    ],
)
def test_netcdf_is_masked_as_by_its_own_library(tmp_path, kind, stored, attributes, truth):
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "log.nc", "w") as file:
        file.createDimension("t", 3)
        file.createVariable("t", "f8", "t")[:] = range(3)
        (own := file.createVariable("y", kind, "t", fill_value=99))[:] = stored
        own.setncatts({k: np.array(v, kind) if "valid" in k else v for k, v in attributes.items()})
    np.testing.assert_array_equal(
        TableReader(LINE, NO_LABELS).read(tmp_path / "log.nc")["y"], truth
    )


def logged(stamps, is_dated=True):
    return {"t": pd.to_datetime(stamps, unit="s") if is_dated else stamps, "y": stamps / 1e9}


@seeded(12)
def test_a_few_stamps_far_from_the_rest_are_named(seed):
    rng, start = np.random.default_rng(seed), 1.7e9
    count, span = int(10 ** rng.uniform(1.5, 4)), 10 ** rng.uniform(2, 8 if seed % 3 == 0 else 7)
    stamps, rows = start + np.linspace(0, span, count), rng.choice(count, 1 + seed % 4, False)
    far = rng.choice([-1, 1], len(rows)) * span * rng.uniform(30, 100, len(rows))
    stamps[rows] = 0 if seed % 3 == 0 else start + far
    with pytest.raises(DataError, match=f"Row {rows.min() + 1} has t = .* far from the rest"):
        epgp.fit(LINE, logged(stamps, is_dated=seed % 2 == 0))


HOUR = 1.7e9 + np.arange(0, 3600.0, 60)


@pytest.mark.parametrize(
    ("data", "domain"),
    [
        (logged(np.append(HOUR, HOUR[:8] + 3e7)), None),
        (logged(1.7e9 + np.geomspace(1, 1e7, 15).round()), None),
        (logged(np.linspace(-2e8, 1.7e9, 40).round()), None),
        (logged(np.append(0, 100 + np.linspace(0, 1, 40)), is_dated=False), None),
        (logged(np.append(HOUR, 1.8e9)) | {"y": np.append(HOUR / 1e9, np.nan)}, None),
        ([logged(HOUR), logged(np.array([1.8e9]))], None),
        (logged(np.append(HOUR, 1.8e9)), {"t": ("2023-01-01", "2028-01-01")}),
    ],
    ids=["campaigns", "pumping test", "across 1970", "a start", "forecast", "own table", "stated"],
)
def test_honest_records_keep_their_far_stamps(data, domain):
    posterior = epgp.fit(LINE, data, domain=domain, noise=1e-9)
    end = posterior.domain["t"][1]
    assert posterior.predict({"t": [end]}).mean["y"][0] == pytest.approx(end / 1e9, 1e-6)
