"""The logs of inputs: from tables, through a fit, to saved models and the command line."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from typer.testing import CliRunner

import epgp
from epgp import PDE, Unknown
from epgp.api.driving import logged_box
from epgp.cli import app
from epgp.errors import DataError, EPGPError
from epgp.tables.intake import Tables, stated_labels

ROD = PDE("u_t = u_xx + P", inputs="P")
TANK = "h' = q - k*h^2"
STEPS = np.arange(13.0)
INFLOW = 1 + np.random.default_rng(0).random(13)


def level(times, inflow=INFLOW):
    def rate(t, h):
        return inflow[min(int(t), 12)] - 0.5 * h**2

    return solve_ivp(rate, (0, 12), [0.3], t_eval=times, rtol=1e-10, atol=1e-12).y[0]


def log_of(data, pde=ROD, **options):
    own = Tables.read(pde, data, None, **options).pde.inputs["P"]
    return own.times.tolist(), own.values.tolist()


def test_long_wide_and_partitioned_tables_give_one_log():
    long = pd.DataFrame({"t": [0, 0, 1, 1, 2, 2], "x": [0.1, 0.2] * 3, "u": range(6)})
    long["P"] = [5, 5, np.nan, 6, 7, 7]
    wide = {"t": [0, 1, 2], "u at x=0.1": [0, 2, 4], "u at x=0.2": [1, 3, 5], "P": [5, 6, 7]}
    alone, wanted = pd.DataFrame({"t": [2, 0, 1], "P": [7, 5, 6]}), ([0, 1, 2], [5, 6, 7])
    assert log_of(long) == log_of(wide) == log_of([long.drop(columns="P"), alone]) == wanted
    split = pytest.importorskip("dask.dataframe").from_pandas
    assert log_of(split(long, 3)) == log_of([long.drop(columns="P"), split(alone, 2)]) == wanted


def test_a_log_has_its_own_names_units_dates_and_codes():
    room = PDE("T' = P - T", inputs="P")
    readings = {"t": ["2026-03-01 12:00Z", "2026-03-01 13:00Z"], "T (°C)": [20, 21]}
    clock = [f"2026-03-01 {hour}:00+01:00" for hour in (13, 14, 15)]
    labels = stated_labels(room, None, None, "err", None)
    weather = {"Stamp": clock, "Outside (°F)": [32, "err", 50]}
    times, values = log_of(
        [readings, weather], room, labels=labels, columns={"Stamp": "t", "Outside": "P"}
    )
    assert times == [pd.Timestamp(f"2026-03-01 {hour}:00Z").timestamp() for hour in (12, 14)]
    assert values == pytest.approx([0, 10], abs=1e-9)
    assert log_of([{"T": [1, 2]}, {"t": [0, 3], "P": ["off", "ON"]}], room, rate=2)[1] == [0, 1]
    assert max(log_of({"t": range(8), "P": [0, 65535] * 4}, room)[1]) == 65535


def test_two_rows_at_one_time_are_a_switch_or_a_conflict():
    corners = {"t": [0, 2, 2, 5, 5, 9], "P": [0, 0, 1, 1, 3, 3]}
    assert log_of(corners) == ([0, 2, 5, 9], [0, 1, 3, 3])
    assert Tables.read(ROD, corners, None).pde.inputs["P"].style == "held"
    twice = {"t": [0, 1, 2, 2, 3, 4], "P": [0, 1, 2, 7, 3, 4]}
    assert log_of(twice, PDE("y' = P", inputs={"P": "held"}))[1] == [0, 1, 7, 3, 4]
    with pytest.raises(DataError, match="'P' is both 2 and 7 at t = 2"):
        log_of(twice)


@pytest.mark.parametrize(
    ("equation", "conditions", "is_measured", "wanted"),
    [
        ("u_t = u_xx + P + Q", [], True, [1, 8]),
        ("u_t = u_xx + P + Q", ["u = 0 on t = 3", "u = Q on x = 0"], True, [3, 8]),
        ("u' = P + Q", [], True, [8, 8]),
        ("u' = P + Q", ["u(2) = 0", "t < 5"], False, [2, 5]),
        ("u' = P + Q", ["u(8) = 0"], False, [1, 8]),
        ("u'' = P + Q", ["u(2) = 0", "u(4) = 0"], False, [np.nan, np.nan]),
    ],
)
def test_the_domain_takes_the_times_that_every_log_has(equation, conditions, is_measured, wanted):
    logs = [{"t": [0, 8], "P": [1, 2]}, {"t": [1, 9], "Q": [1, 2]}]
    pde = Tables.read(PDE(equation, inputs="P Q"), logs, None).pde
    np.testing.assert_array_equal(logged_box(pde, conditions, is_measured)[:, 0], wanted)


def test_what_a_log_lacks_is_named():
    pde, days = PDE("y' = P - y^3", inputs="P"), pd.date_range("2026-03-01", periods=4)
    log = {"t": days[:3], "P": [1, 2, 3]}
    with pytest.raises(DataError, match="'P' has no column.*t, y, Power"):
        epgp.fit(pde, {"t": [0, 1], "y": [1, 2], "Power": [1, 2]})
    with pytest.raises(DataError, match="'P' covers t from 2026-03-01.*reading at t = 2026-03-04"):
        epgp.fit(pde, [log, {"t": days, "y": [1, 2, 3, 4]}])
    with pytest.raises(DataError, match="a condition reaches t = 2026-02-01"):
        epgp.fit(pde, log, conditions=["y = 0 on t = 2026-02-01"])
    with pytest.raises(EPGPError, match="no derivative of order 1"):
        epgp.fit(PDE("y' = P' - y^3", inputs={"P": "held"}), log)
    with pytest.raises(EPGPError, match="cannot know the input `P`"):
        epgp.Prior(pde, domain={"t": (0, 1)})


def test_an_input_whose_derivative_is_used_is_never_held():
    log = {"t": np.arange(20) / 10, "z": np.arange(20) > 9}
    pde = PDE("y' = z'*exp(-y)", inputs="z")
    found = epgp.fit(pde, log, conditions=["y(0) = 0"]).predict({"t": 1.5})
    assert found.mean["y"][0] == pytest.approx(np.log(2)) and found.std["y"][0] < 0.05


def test_a_simulation_grows_with_its_log():
    pde = PDE(TANK, parameters={"k": 0.5}, inputs={"q": "held"})
    early = epgp.fit(pde, {"t": STEPS[:7], "q": INFLOW[:7]}, conditions=["h(0) = 0.3"])
    with pytest.raises(DataError, match="'q' covers t from 0 to 7.*`update`"):
        early.predict({"t": 8.0})
    with pytest.raises(DataError, match="the fitted log has"):
        early.predict({"t": 2.0, "q": 9.0})
    plan = np.append(INFLOW[:5], INFLOW[5:] / 2)
    later, times = early.update({"t": STEPS[5:], "q": plan[5:]}), np.linspace(0, 12, 25)
    found = later.predict({"t": times}, ["h", "q - h"]).mean
    np.testing.assert_allclose(found["h"], level(times, plan), atol=1e-7)
    np.testing.assert_allclose(found.sum(axis=1), plan[times.astype(int)])


def test_the_command_line_learns_saves_forecasts_and_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = np.linspace(0, 8, 33)
    noisy = level(times) + 0.003 * np.random.default_rng(1).normal(size=33)
    pd.DataFrame({"t (s)": times, "h (m)": noisy}).to_csv("level.csv", index=False)
    log = pd.DataFrame({"t (s)": STEPS, "q (m/s)": INFLOW})
    log[:9].to_csv("log.csv", index=False)
    log[9:].to_csv("plan.csv", index=False)
    words = ["fit", TANK, "level.csv", "log.csv", "--input=q=held", "--learn=k", "--save=m.epgp"]
    assert "q: held (given), 9 samples" in CliRunner().invoke(app, words).stderr
    result = CliRunner().invoke(app, ["update", "m.epgp", "plan.csv"])
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table["t"].tolist() == [9, 10, 11, 12]
    assert (np.abs(table["h"] - level(STEPS[9:])) < 3 * table["h_std"]).all()
    model = epgp.load("m.epgp")
    assert model.parameter_table()["unit"][0] == "1/s/m"
    assert [ax.get_ylabel() for ax in model.plot(path="m.png").axes] == ["h (m)", "q (m/s)"]


def test_the_regressor_takes_inputs_as_columns():
    from epgp.interop.sklearn import EPGPRegressor

    pde = PDE(TANK, parameters={"k": Unknown()}, inputs={"q": "held"})
    rows, heights = np.column_stack([STEPS, INFLOW]), level(STEPS)
    model = EPGPRegressor(pde, noise=1e-4).fit(rows[:9], heights[:9])
    np.testing.assert_allclose(model.predict(rows[9:]), heights[9:], atol=1e-4)
