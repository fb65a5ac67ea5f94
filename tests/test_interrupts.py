"""A long search shows where it stands, and Ctrl-C ends it cleanly."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info
from typer.testing import CliRunner

import epgp
from epgp.cli import app
from epgp.compute.blas import one_thread_pool, spare_threads

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")
MODEL = Path(__file__).parent / "data/v1/spring.epgp"


def spring(**options):
    t = np.linspace(0, 5, 40)
    y = np.exp(-t) * np.cos(3 * t) + np.random.default_rng(0).normal(0, 0.01, len(t))
    pde = epgp.PDE("y'' + c*y' + k*y = 0", parameters=dict.fromkeys("ck", epgp.Unknown()))
    return epgp.fit(pde, {"t": t, "y": y}, **options)


def test_progress_shows_the_coefficients_as_they_are_named(capsys):
    x = np.linspace(0, 1, 14)
    u = np.minimum(x, 0.25 + x / 2) + np.random.default_rng(0).normal(0, 1e-3, len(x))
    pde = epgp.PDE("(k*u_x)_x = 0", parameters={"k": {"x<.5": 1, "x>.5": epgp.Unknown()}})
    found = epgp.fit(pde, {"x": x, "u": u}, progress=True).parameters["k[x>.5]"]
    shown = re.search(r"step [1-9].* k\[x>\.5\] = ([\d.]+)", capsys.readouterr().err)
    assert float(shown[1]) == pytest.approx(found.value, rel=1e-2)


@posix
def test_ctrl_c_ends_a_search_on_a_terminal_with_one_line(tmp_path):
    t, x, y = np.random.default_rng(0).uniform(0, 1, (3, 3000))
    table = pd.DataFrame({"t": t, "x": x, "y": y, "u": np.cos(25 * (np.hypot(x, y) - t))})
    table.to_csv(tmp_path / "data.csv", index=False)
    for name in ("old.csv", "old.epgp"):
        (tmp_path / name).write_text("precious")
    command = [sys.executable, "-m", "epgp", "fit", "u_tt = a*u_xx + b*u_yy", "data.csv"]
    command += ["--learn", "a", "--learn", "b", "-o", "old.csv", "--save", "old.epgp"]
    # These make the display take a pipe for a terminal.
    settings = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=settings,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as search:
        seen = b""
        while b"step" not in seen and (more := search.stderr.read1()):
            seen += more
        search.send_signal(signal.SIGINT)
        seen += search.communicate(timeout=120)[1]
    assert search.returncode == 130
    assert b"Traceback" not in seen
    assert seen.rfind(b"\x1b[?25h") > seen.rfind(b"\x1b[?25l") >= 0  # The cursor is back.
    assert seen.rsplit(b"\x1b[2K", 1)[1] == b"Interrupted.\n"  # after the display is erased
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "old.csv", "old.epgp"]
    assert {path.read_text() for path in tmp_path.glob("old.*")} == {"precious"}


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_ctrl_c_amid_writing_keeps_the_old_file(is_wrapped, tmp_path, monkeypatch):
    def write_half(_, path, **__):
        path.write_text("half")
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt as interrupt:
            if is_wrapped:
                raise ImportError("initialization failed") from interrupt
            raise

    monkeypatch.setattr(pd.DataFrame, "to_csv", write_half)
    (output := tmp_path / "old.csv").write_text("precious")
    result = CliRunner().invoke(app, ["parameters", str(MODEL), "-o", str(output)])
    assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("calls", [1_000, 10_000, 25_000])
def test_an_interrupted_fit_leaves_no_state(calls):
    """The interrupt comes at the first step after so many calls of Python functions."""

    def state():
        with one_thread_pool():
            spare = spare_threads()
        return spare, threadpool_info(), np.geterr(), sys.stderr

    def count(frame, *_):
        nonlocal calls
        calls -= 1
        if calls < 0 and frame.f_code.co_name == "tick":
            raise KeyboardInterrupt

    wanted, before, tracer = spring().parameters, state(), sys.gettrace()
    sys.settrace(count)
    try:
        with pytest.raises(KeyboardInterrupt):
            spring(progress=True)
    finally:
        sys.settrace(tracer)
    assert state() == before
    assert spring().parameters == wanted
