"""The command line, as a user types it."""

import io
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import epgp
from epgp.cli import app, options
from epgp.cli.safety import short_messages
from epgp.errors import Option
from tests.reading import read_table

OSCILLATOR = "y'' + 4*y = 0"
TIMES = np.linspace(0, 3, 12)


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder_with_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"t": TIMES, "y": np.cos(2 * TIMES)}).to_csv("data.csv", index=False)
    pd.DataFrame({"t": [0.4, 9.0]}).to_csv("points.csv", index=False)


def test_help_loads_no_numerics():
    command = [sys.executable, "-X", "importtime", "-m", "epgp", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("demo", "explain", "fit"))
    assert not re.search(r"\b(numpy|pandas|scipy|sympy|matplotlib)\b", result.stderr)


def test_explain_prints_the_algebra():
    result = run("explain", "u_t = k*u_xx", "--set", "k=2")
    assert result.exit_code == 0
    assert result.stdout.strip() == epgp.PDE("u_t = k*u_xx", parameters={"k": 2}).explain().strip()


def test_fit_writes_only_csv_to_standard_output():
    result = run("fit", OSCILLATOR, "data.csv")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert list(table) == ["t", "y", "y_std"]
    np.testing.assert_allclose(table["y"], np.cos(2 * TIMES), atol=1e-6)
    assert result.stderr.strip()


def test_fit_predicts_quantities_at_points_beyond_the_data():
    arguments = ["--set", "k=4", "--noise", "0", "--at", "points.csv", "-q", "y_t", "-o", "out.csv"]
    result = run("fit", "y'' + k*y = 0", "data.csv", *arguments)
    assert (result.exit_code, result.stdout) == (0, "")
    table = pd.read_csv("out.csv")
    assert list(table) == ["t", "y_t", "y_t_std"]
    np.testing.assert_allclose(table["y_t"], -2 * np.sin([0.8, 18.0]), atol=1e-6)


def test_fit_keeps_the_imaginary_part():
    pd.DataFrame({"t": TIMES, "y": np.exp(2j * TIMES)}).to_csv("complex.csv", index=False)
    assert run("fit", OSCILLATOR, "complex.csv", "-o", "out.csv").exit_code == 0
    np.testing.assert_allclose(read_table("out.csv")["y"], np.exp(2j * TIMES), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explain", "u_t = u*/u_x"], "u*/u_x"),
        (["fit", OSCILLATOR, "[bold]missing[/red].csv"], "[bold]missing[/red].csv"),
        (["fit", "y_t = y_xx", "data.csv"], "no column x"),
        (["fit", OSCILLATOR, "data.csv", "--set", "k"], "--set c=340"),
        (["fit", OSCILLATOR, "data.csv", "--set", "k=fast"], "'fast'"),
        (["fit", OSCILLATOR, "data.csv", "--set", "k=1", "--learn", "k"], "both"),
        (["fit", OSCILLATOR, "data.csv", "--domain", "t=3"], "t=0:3"),
        (["fit", OSCILLATOR, "data.csv", "--noise", "loud"], "'loud'"),
        (["fit", OSCILLATOR, "data.csv", "--method", "magic"], "magic"),
        (["fit", OSCILLATOR, "data.csv", "--seed", "-1"], "--seed"),
        (["fit", OSCILLATOR, "data.csv", "-o", "nowhere/out.csv"], "no folder nowhere"),
        (["fit", OSCILLATOR, "data.csv", "-o", "data.csv"], "also an input"),
        (["fit", OSCILLATOR, "data.csv", "-o", "out.png"], ".xlsx"),
        (["fit", OSCILLATOR, "data.csv", "--save", "points.csv"], "model.epgp"),
        (["fit", OSCILLATOR, "data.csv", "--save", "out", "-o", "out"], "two outputs"),
        (["fit", OSCILLATOR, "data.csv", "--save", "m.epgp", "-q", "floor(y)"], "floor"),
        (["fit", OSCILLATOR, "data.csv", "--column", "Height=y"], "'Height'"),
        (["fit", OSCILLATOR, "data.csv", "--column", "y=Height"], "header first"),
        (["fit", OSCILLATOR, "data.csv", "--device", "abacus"], "abacus"),
        (["fit", OSCILLATOR, "data.csv", "--lines", "2", "--method", "epgp"], "s-epgp"),
        (["fit", OSCILLATOR, "data.csv", "--condition", "y = 0"], "y = 0"),
        (["fit", OSCILLATOR, "."], "Cannot read"),
        (["fit", OSCILLATOR], "nothing to fit"),
        (["predict", "data.csv", "points.csv"], "not an epgp model"),
        (["predict", "data.csv", "points.csv", "-o", "points.csv"], "also an input"),
        (["plot", "missing.epgp"], "missing.epgp"),
        (["demo", "-o", "picture.doc"], ".png"),
        (["fit", "y'' + k*y = 0", "data.csv"], "--set NAME=VALUE or --learn NAME"),
        (["fit", "y_tt", "=", "y", "data.csv"], "in quotes"),
        (["fit", "data.csv", OSCILLATOR], "equations first"),
        (["fit", OSCILLATOR, "data.csv", "--at", "x=100"], "variables are t"),
    ],
)
def test_mistake_gives_a_message_and_a_failing_status(arguments, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(*arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert result.exit_code != 0
    assert "unexpected" not in result.stderr
    assert cause in result.stderr
    assert result.stdout == ""


def test_own_table_becomes_a_picture_and_predictions():
    table = pd.DataFrame({"Time (s)": TIMES, "Height [mm]": np.cos(2 * TIMES)})
    table.to_csv("lab.csv", index=False, sep=";", decimal=",")
    pd.DataFrame({"Time (ms)": [500]}).to_csv("when.csv", index=False)
    mapping = ["--column", "Time=t", "--column", "Height=y"]
    assert run("fit", OSCILLATOR, "lab.csv", *mapping, "--save", "m.epgp").stdout == ""
    assert run("plot", "m.epgp", "-o", "m.svg").exit_code == 0
    assert "y (mm)" in Path("m.svg").read_text(encoding="utf-8")
    found = pd.read_csv(io.StringIO(run("predict", "m.epgp", "when.csv").stdout))
    np.testing.assert_allclose(found[["t", "y"]], [[0.5, np.cos(1)]], atol=1e-6)


def test_conditions_alone_are_answered_on_a_grid():
    start = ["--condition", "y = 1 on t = 0", "--condition", "y_t = 0 on t = 0"]
    table = pd.read_csv(io.StringIO(run("fit", OSCILLATOR, *start, "--domain", "t=0:3").stdout))
    assert table["t"].max() == 3
    np.testing.assert_allclose(table["y"], np.cos(2 * table["t"]), atol=1e-6)


def test_the_points_asked_for_cut_no_wall_short():
    walls = ["--condition", "T = 1 on x^2 + y^2 = 1", "--condition", "T = 0 on x^2 + y^2 = 4"]
    result = run("fit", "T_xx + T_yy = 0", *walls, "--at", "x=1.2,1.5", "--at", "y=0,0.5")
    table = pd.read_csv(io.StringIO(result.stdout))
    np.testing.assert_allclose(table["T"], 1 - np.log2(np.hypot(table.x, table.y)), atol=1e-9)


def test_warning_is_one_line(capsys):
    with short_messages():
        warnings.warn("The wall\nis rough.", stacklevel=1)
    assert capsys.readouterr().err == "Warning: The wall is rough.\n"


def test_option_text_becomes_arguments():
    assert options.parse_coefficients(["a=1,b=2e3"], ["c", "d=0.5"]) == (
        {"a": 1, "b": 2000},
        {"c": None, "d": 0.5},
    )
    assert options.parse_domain(["t=0:3", "x=(-1, 1)"]) == {"t": (0, 3), "x": (-1, 1)}
    assert options.parse_noise(["u=0.1", "v_x - u_y=sigma"]) == {"u": 0.1, "v_x - u_y": "sigma"}


def test_demo_is_accurate_and_draws_its_picture():
    result = run("demo")
    assert float(re.search(r"True error.*: ([\d.]+)%", result.stdout)[1]) < 5
    assert Path("epgp-demo.png").read_bytes().startswith(b"\x89PNG")


def test_one_point_on_a_wall_is_predicted():
    pd.DataFrame({"t": [0.1], "x": [0.0]}).to_csv("wall.csv", index=False)
    texts = ["u_x = 0 on x = 0", "u_x = 0 on x = 1", "u = cos(pi*x) on t = 0"]
    conditions = [word for text in texts for word in ("--condition", text)]
    run("fit", "u_t = u_xx", *conditions, "--at", "wall.csv", "-o", "out.csv")
    assert pd.read_csv("out.csv")["u"][0] == pytest.approx(np.exp(-0.1 * np.pi**2), abs=1e-6)


def test_version():
    assert run("--version").stdout.split()[-1] == epgp.__version__


def test_text_survives_a_pipe_in_another_encoding():
    command = [sys.executable, "-m", "epgp", "explain", "θ'' + θ = 0"]
    piped = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command, capture_output=True, check=True, env=piped)
    assert "θ" in result.stdout.decode()


def test_folder_of_parquet_files_and_a_nonlinear_quantity():
    frames = pytest.importorskip("dask.dataframe")
    frames.from_pandas(pd.read_csv("data.csv"), npartitions=3).to_parquet("parts")
    result = run("fit", OSCILLATOR, "parts", "--at", "t=1,2", "-q", "y^2 + y_t^2/4")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(result.stdout)).iloc[:, 1], 1, atol=1e-6)


@pytest.mark.parametrize("option", get_args(Option))
def test_every_argument_at_fault_is_named_as_an_option(option, capsys):
    with pytest.raises(typer.Exit), short_messages():
        raise epgp.EPGPError("No.", option)
    assert "On the command line: --" in capsys.readouterr().err


@pytest.mark.parametrize("tolerance", ["2", "1e-20"])
def test_a_wrong_tolerance_is_a_short_message(tolerance):
    result = run("fit", OSCILLATOR, "data.csv", "--tolerance", tolerance)
    assert result.exit_code == 1 and "between 1e-13" in result.output


def test_a_shape_is_fitted_and_integrated():
    Path("rim.csv").write_text("x,y\n0,0\n2,0\n0,1\n")
    problem = "u_xx + u_yy = 0", "--condition", "u = x on rim", "--shape", "rim=rim.csv"
    assert "also an input" in run("fit", *problem, "-o", "rim.csv").output
    assert run("fit", *problem, "--save", "a.epgp").exit_code == 0
    walls = "--over", "x = 0", "--over", "rim"
    table = pd.read_csv(io.StringIO(run("integral", "a.epgp", "u_n", *walls).stdout))
    np.testing.assert_allclose(table["integral"], [-1, 0], atol=1e-9)
    assert (table["integral_std"] < 1e-6).all()


def test_modes_are_listed_drawn_and_saved():
    problem = "u_xx + k^2*u = 0", "--learn", "k", "--conditions", "u = 0 on x = 0; u = 0 on x = pi"
    files = "--plot", "modes.png", "--save", "string.epgp"
    result = run("modes", *problem, "--count", "2", "--bounds", "1.5:inf", *files)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(result.stdout))["k"], [2, 3])
    assert epgp.load("string-2.epgp").parameters["k"].value == pytest.approx(3)
    assert Path("modes.png").stat().st_size > 10_000


def test_a_point_may_have_a_unit():
    Path("timed.csv").write_text("t (s),y\n0,1\n0.5,0.5403023\n")
    result = run("fit", OSCILLATOR, "timed.csv", "--noise", "0", "--at", "t (ms)=250")
    assert pd.read_csv(io.StringIO(result.stdout))["y"][0] == pytest.approx(np.cos(0.5))
