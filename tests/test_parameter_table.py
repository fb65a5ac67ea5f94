"""The table of learned coefficients, and their units."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from typer.testing import CliRunner

import epgp
from epgp.cli import app
from epgp.labels import Labels
from epgp.tables.coefficient_units import coefficient_units
from tests.seeds import seeded

STORED = Path(__file__).parent / "data"
TIMES = np.linspace(0, 5, 60)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def swing(t, c, k, a, b):
    turn = np.sqrt(k - c**2 / 4) * t
    return np.exp(-c * t / 2) * (a * np.cos(turn) + b * np.sin(turn))


def spring(seed, bounds=None):
    y = swing(TIMES, 2, 10, 1, 0) + np.random.default_rng(seed).normal(0, 0.01, len(TIMES))
    unknown = {"c": epgp.Unknown(bounds=bounds), "k": epgp.Unknown()}
    pde = epgp.PDE("y'' + c*y' + k*y = 0", parameters=unknown)
    return y, epgp.fit(pde, {"t (s)": TIMES, "y (mm)": y})


@seeded(2)
def test_the_table_is_that_of_least_squares(seed):
    y, posterior = spring(seed)
    values, covariance = curve_fit(swing, TIMES, y, [2, 10, 1, 0])
    deviations, table = np.sqrt(np.diag(covariance))[:2], posterior.parameter_table()
    assert table[["parameter", "unit", "note"]].to_numpy().tolist() == [
        ["c", "1/s", ""],
        ["k", "1/s^2", ""],
    ]
    assert (np.abs(table["value"] - values[:2]) < 0.2 * deviations).all()
    np.testing.assert_allclose(table["std"], deviations, rtol=0.4)
    correlations = covariance[:2, :2] / np.outer(deviations, deviations)
    np.testing.assert_allclose(table[["correlation_c", "correlation_k"]], correlations, atol=0.05)


def test_a_value_at_its_bound_is_noted_in_every_format(tmp_path):
    spring(0, bounds=(0, 1.9))[1].save(model := tmp_path / "spring.epgp")
    printed = pd.read_csv(io.StringIO(run("parameters", model).stdout))
    assert printed["note"].fillna("").tolist() == ["at its upper bound 1.9", ""]
    for name, read in [("t.xlsx", pd.read_excel), ("t.parquet", pd.read_parquet)]:
        assert run("parameters", model, "-o", tmp_path / name).exit_code == 0
        np.testing.assert_allclose(read(tmp_path / name)["std"], printed["std"])
    assert "also an input" in run("parameters", model, "-o", model).stderr


@pytest.mark.parametrize("name", ["v1/ratio", "v2/ratio"])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".nc"])
def test_a_ratio_has_its_own_row(name, suffix, tmp_path):
    assert not run("parameters", STORED / f"{name}.epgp", "-o", tmp_path / f"t{suffix}").exit_code
    table = epgp.load(STORED / f"{name}.epgp").parameter_table().set_index("parameter")
    assert table.loc[["m", "k"], "note"].str.startswith("not determined").all()
    assert table.filter(like="correlation").isna().all(axis=None)
    assert abs(table.loc["k/m", "value"] - 4) < 4 * table.loc["k/m", "std"] < 0.05


@pytest.mark.parametrize("name", ["v1/spring", "v2/layers", "v2/inexact-learned", "v4/placed"])
def test_stored_models_give_their_coefficients(name):
    result, found = run("parameters", STORED / f"{name}.epgp"), epgp.load(STORED / f"{name}.epgp")
    [row] = pd.read_csv(io.StringIO(result.stdout)).itertuples()
    estimate = found.parameters[row.parameter]
    assert (row.value, row.std) == pytest.approx((estimate.value, estimate.std))


def test_flat_evidence_is_noted():
    [note] = epgp.load(STORED / "v2/undetermined.epgp").parameter_table()["note"]
    assert note.startswith("barely determined: values from")


def test_a_model_with_nothing_learned_is_refused():
    result = run("parameters", STORED / "v1/dense.epgp")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "no learned coefficient" in result.stderr


def test_a_unit_is_no_formula_in_a_spreadsheet(tmp_path):
    pde = epgp.PDE("y' + y = f", parameters={"f": epgp.Unknown()})
    epgp.fit(pde, {"t": TIMES, "y (=A1)": 1 + np.exp(-TIMES)}).save(tmp_path / "m.epgp")
    assert ",(=A1)," in run("parameters", tmp_path / "m.epgp").stdout


@pytest.mark.parametrize(
    ("equations", "conditions", "expected"),
    [
        ("u_t + b*u_x = a*u_xx", [], {"a": "m^2/s", "b": "m/s"}),
        ("u_tt = a^2*laplace(u)", [], {"a": "m/s"}),
        ("u_t = 0.1*u_xx - a*u + sin(x)", [], {"a": "1/s"}),
        ("u_t = a*u*(1 - u/b) + 2*u_x", [], {"a": "1/s", "b": "K"}),
        ("u_t = 3*u_xx + a*sin(b*t + c)", [], {"a": "K/s", "b": "1/s", "c": "1"}),
        ("u_t = 3*u_xx + a*delta(x - b)", [], {"a": "m*K/s", "b": "m"}),
        ("u_t = 2*u_x - a*sqrt(u)", [], {"a": "K^(1/2)/s"}),
        ("u_t = 2*u_x - a*u^b", [], {"a": "", "b": "1"}),
        ("u_t = a*u_xx", ["u_n = b*(20 - u) on x = 1"], {"a": "m^2/s", "b": "1/m"}),
        ("a*u_t = b*u_xx", [], {"a": "", "b": "", "b/a": "m^2/s"}),
        ("4*u_t = a*u_xx", [], {"a": ""}),
        ("u_t = u_xx - a*u", [], {"a": ""}),
    ],
)
def test_units_follow_from_the_headers(equations, conditions, expected):
    unknown = {name: epgp.Unknown() for name in expected if name.isalpha()}
    pde = epgp.PDE(equations, variables="t x", parameters=unknown)
    labels = Labels((("t", "dates"), ("x", "m"), ("u", "K")))
    assert coefficient_units(pde, labels, conditions, [], list(expected)) == [*expected.values()]


def test_a_sensor_is_placed_in_the_unit_of_its_axis():
    pde = epgp.PDE("T_zz = 0", parameters={"a": epgp.Unknown()})
    labels = Labels((("z", "cm"),))
    assert coefficient_units(pde, labels, [], [(0, pde.formula("0.1 + a"))], ["a"]) == ["cm"]


@pytest.mark.parametrize("rate", [1, 3])
def test_exact_readings_leave_a_deviation_above_rounding(rate):
    """The particular solution alone meets every row, so the residuals are exactly zero."""
    x, source = np.linspace(0, 1, 8), f"({rate}*pi^2 - 1)*exp(-t)*sin(pi*x)"
    posterior = epgp.fit(
        epgp.PDE(f"u_t = a*u_xx + {source}", parameters={"a": epgp.Unknown()}),
        {"t": 1 + 0 * x, "x": x, "u": np.sin(np.pi * x) / np.e},
        conditions=["u = 0 on x = 0", "u = 0 on x = 1", "u = sin(pi*x) on t = 0"],
    )
    found = posterior.parameters["a"]
    assert abs(found.value - rate) < 4 * found.std
    assert 1e-14 < found.std < 1e-5
    assert posterior.log_evidence > -50
