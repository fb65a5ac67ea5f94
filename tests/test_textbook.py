"""Primes in any variable, and conditions with their places in brackets."""

import numpy as np
import pytest
from typer.testing import CliRunner

import epgp
from epgp import PDE, Unknown
from epgp.cli.commands import app
from epgp.errors import EquationError


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("y'' = -y", ("t",)),
        ("y'' = x*y", ("x",)),
        ("y'' = t*x", ("t", "x")),
        ("u' = u_xx", ("t", "x")),
        ("y_t = z", ("t", "z")),
        ("x' = y; y' = -x", ("t",)),
    ],
)
def test_the_variable_of_primes(text, variables):
    assert PDE(text).variables == variables


@pytest.mark.parametrize(
    ("text", "variable", "conditions", "truth"),
    [
        ("T'' = -2", "x", "T(0.2) = 200; T'(0) = 0", lambda x: 200.04 - x**2),
        ("T'' = 0", "s", "T(0) = 100; -1.5*T'(0.1) = 25*(T(1/10) - 20)", lambda s: 100 - 500 * s),
        ("y'' + y = 0", "t", "y(0) = 0; y(pi/2) = 1", np.sin),
        ("y'' + y = 0", "theta", "y(0) = 1; y_theta(0) = 0; y(1) = cos(1)", np.cos),
        ("y'' = y", "x", "y(0) = 1; y(inf) = 0", lambda x: np.exp(-x)),
        ("y'' = y - 2*cos(x)", "x", "y(0) = y(2*pi); y'(2*pi) = y'(0)", np.cos),
    ],
)
def test_conditions_at_points(text, variable, conditions, truth):
    where, pde = np.linspace(0, 0.1, 4), PDE(text, variables=variable)
    posterior = epgp.fit(pde, conditions=conditions, domain={variable: (0, 0.1)})
    np.testing.assert_allclose(
        posterior.predict({variable: where}).mean.iloc[:, 0], truth(where), atol=1e-8
    )


def test_arguments_that_are_variables_stay_free():
    conditions = "u(x, 0) = sin(pi*x/2); u(0, t) = 0; u_x(t, 1) = 0"
    posterior = epgp.fit(PDE("u_t = u_xx"), conditions=conditions, domain={"t": (0, 1)})
    found = posterior.predict({"t": 1, "x": 1}).mean["u"][0]
    assert found == pytest.approx(np.exp(-(np.pi**2) / 4))


def test_conditions_or_the_domain_name_the_variable(tmp_path):
    posterior = epgp.fit(PDE("T'' = 0"), conditions="T = 1 on x = 0; T_n = 2 on x = 1")
    posterior.save(tmp_path / "rod.epgp")
    assert epgp.load(tmp_path / "rod.epgp").predict({"x": 1}).mean["T"][0] == pytest.approx(3)
    arguments = ["--condition", "T(0) = 1; T'(1) = 2", "--domain", "z=0:1", "--at", "z=0.5"]
    header, row = CliRunner().invoke(app, ["fit", "T'' = 0", *arguments]).stdout.splitlines()[-2:]
    assert header.startswith("z,T") and float(row.split(",")[1]) == pytest.approx(2)


@pytest.mark.parametrize(
    ("text", "condition", "message"),
    [
        ("y'' = y", "y(0) + y'(1) = 0", "joins different places"),
        ("y'' = y", "y(0) = y(1)", "Match `y_t` there too"),
        ("y'' = y", "y(t) = 1", "must fix one variable"),
        ("y'' = y", "y(inf) = 0", "Infinity lies in space"),
        ("u_t = u_xx", "u(0, 0) = 1", "must fix one variable"),
        ("u_t = u_xx", "u(0, t) = u(x, 0)", "joins different places"),
    ],
)
def test_refused_places(text, condition, message):
    with pytest.raises(EquationError, match=message):
        epgp.fit(PDE(text), conditions=condition)


def test_an_unknown_that_nothing_mentions_is_refused():
    pde = PDE("y' = y", parameters={"k": Unknown()})
    with pytest.raises(EquationError, match="`k` is to be learned, but no equation, condition"):
        epgp.fit(pde, {"t": [0, 1], "y": [1, 2.7]}, conditions="y(0) = 1")
