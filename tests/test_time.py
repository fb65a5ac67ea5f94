"""Time is decided once, and its name changes nothing."""

import ast
from pathlib import Path

import numpy as np
import pytest

import epgp
from epgp import PDE


@pytest.mark.parametrize(
    ("text", "listed", "variables", "time"),
    [
        ("u_time = u_aa", None, ("time", "a"), 0),
        ("u_{tautau} = u_xx", None, ("tau", "x"), 0),
        ("u' = laplace(u)", "x Time", ("x", "Time"), 1),
        ("n_t + n_tau = -n", None, ("t", "tau"), 0),
        ("u_T = u_ss", None, ("T", "s"), None),
    ],
)
def test_which_variable_is_time(text, listed, variables, time):
    pde = PDE(text, variables=listed)
    assert (pde.variables, pde.time) == (variables, time)


def heat(time):
    pde = PDE(f"u_{time} = 0.1*laplace(u)", variables=[time, "x"])
    conditions = f"u = sin(pi*x) + x on {time} = 0; u = 0 on x = 0; u_n + u = 2 on x = 1"
    posterior = epgp.fit(pde, conditions=conditions, domain={time: (0, 1)})
    return posterior, posterior.predict({time: 0.5, "x": np.linspace(0, 1, 5)})


def test_the_name_of_time_changes_no_result(tmp_path):
    (_, expected), (posterior, found) = heat("t"), heat("time")
    np.testing.assert_array_equal(found.mean, expected.mean)
    np.testing.assert_array_equal(found.std, expected.std)
    for kind in ("auto", "spectrum"):
        posterior.plot(path=tmp_path / "heat.png", kind=kind)


def test_no_other_code_names_time():
    source = Path(epgp.__file__).parent
    naming = {
        path.relative_to(source).as_posix()
        for path in source.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and node.value in ("t", "tau", "frequency_t")
    }
    assert naming == {"equations/variables.py", "catalog.py", "cli/demo.py"}
