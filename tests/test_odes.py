"""Initial, boundary and periodic values of ODEs, against `expm`, `solve_bvp` and formulas."""

from math import factorial

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_bvp
from scipy.linalg import expm

import epgp
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("equation", "conditions", "domain", "point", "name", "expected"),
    [
        ("T_xx = 0", ["T = 20 on x = 0", "T_x = 0 on x = 1"], None, {"x": 0.7}, "T", 20),
        ("y'' + y' = 0", ["y = 2 on t = 0", "y' = 0 on t = 0"], {"t": (0, 5)}, {"t": 4}, "y", 2),
        (
            "a_xx + 9*a = 0; b_xx + 9*b = 0",
            [
                "a = 1 on x = 0",
                "b = 0 on x = 0",
                "a_x - 3*b = 0 on x = 2",
                "b_x + 3*a = 0 on x = 2",
            ],
            None,
            {"x": 1},
            "a",
            np.cos(3),
        ),
        (
            "-u_xx = pi^2*sin(pi*x)",
            ["periodic x in (-1, 1)", "u = 0 on x = -1"],
            None,
            {"x": 0.3},
            "u",
            np.sin(0.3 * np.pi),
        ),
    ],
)
def test_textbook_problems(equation, conditions, domain, point, name, expected):
    posterior = epgp.fit(epgp.PDE(equation), conditions=conditions, domain=domain)
    found = posterior.predict(pd.DataFrame([point]))
    assert found.mean[name][0] == pytest.approx(expected, abs=1e-9)
    assert found.std[name][0] < 1e-7


def test_a_cantilever_as_an_exact_table():
    blank = np.nan
    table = {"x": [0, 1], "u": [0, blank], "u_x": [0, blank]}
    table |= {"u_xx": [blank, 0], "u_xxx": [blank, 0]}
    found = epgp.fit(epgp.PDE("u_xxxx = -1"), table, noise=0).predict({"x": [1.0]})
    assert found.mean["u"][0] == pytest.approx(-0.125, abs=1e-9)


def first_order(matrix, forcing=None):
    names = [f"y{row}" for row in range(len(matrix))]
    sides = (
        " + ".join(f"({float(a)!r})*{name}" for a, name in zip(row, names, strict=True) if a)
        for row in matrix
    )
    sources = forcing or [""] * len(names)
    text = "; ".join(f"{n}' = {s}{f}" for n, s, f in zip(names, sides, sources, strict=True))
    return epgp.PDE(text, unknowns=names), names


@pytest.mark.parametrize("as_table", [False, True])
def test_twenty_tanks(as_table):
    pde, names = first_order(np.eye(20, k=-1) - np.eye(20))
    start = {name: int(name == "y0") for name in names}
    given = (
        {"data": pd.DataFrame([{"t": 0} | start]), "noise": 0}
        if as_table
        else {"conditions": [f"{name} = {value} on t = 0" for name, value in start.items()]}
    )
    found = epgp.fit(pde, domain={"t": (0, 40)}, **given).predict({"t": [19.0]}).mean["y19"][0]
    assert found == pytest.approx(19**19 * np.exp(-19) / factorial(19), abs=1e-8)


def chain(rates):
    return np.diag(rates[:-1], -1) - np.diag(rates)


MATRICES = {
    "dense": lambda rng, size: rng.normal(size=(min(size, 5),) * 2).round(2),
    "equal": lambda rng, size: chain(np.full(size, round(rng.uniform(0.5, 4), 2))),
    "nearly equal": lambda rng, size: chain(1 + 10.0 ** -rng.integers(2, 9) * np.arange(size)),
    "stiff": lambda rng, size: chain(np.logspace(-1, rng.uniform(1, 4), size).round(3)),
    "growing": lambda rng, size: -chain(rng.uniform(0.5, 3, size).round(2)),
}


@seeded(1)
@pytest.mark.parametrize("kind", MATRICES)
def test_initial_values_against_expm(kind, seed):
    rng = np.random.default_rng([seed, len(kind)])
    matrix, end = MATRICES[kind](rng, rng.integers(2, 10)), rng.uniform(1, 4)
    (pde, names), start = first_order(matrix), rng.normal(size=len(matrix)).round(2)
    conditions = [f"{name} = {value} on t = 0" for name, value in zip(names, start, strict=True)]
    times = np.linspace(0, end, 9)
    expected = np.array([expm(t * matrix) @ start for t in times])
    found = epgp.fit(pde, conditions=conditions, domain={"t": (0, end)}).predict({"t": times})
    assert np.abs(found.mean[names].to_numpy() - expected).max() < 1e-7 * np.abs(expected).max()


@seeded(2)
@pytest.mark.parametrize("periodic", [False, True])
def test_boundary_values_against_solve_bvp(periodic, seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 5)
    matrix, pushes = rng.normal(size=(size, size)).round(2), rng.normal(size=size).round(2)
    pde, names = first_order(matrix, [f" + ({push})*cos(pi*t)" for push in pushes])
    ends, values = np.arange(size) % 2, rng.normal(size=size).round(2)
    conditions = [f"{n} = {v} on t = {2 * e}" for n, v, e in zip(names, values, ends, strict=True)]
    times = np.linspace(0, 2, 41)
    expected = solve_bvp(
        lambda t, y: matrix @ y + np.outer(pushes, np.cos(np.pi * t)),
        lambda first, last: first - last if periodic else np.where(ends, last, first) - values,
        times,
        np.zeros((size, len(times))),
        tol=1e-9,
        max_nodes=10**5,
    ).sol(times)
    posterior = epgp.fit(pde, conditions=["periodic t in (0, 2)"] if periodic else conditions)
    found = posterior.predict({"t": times}).mean[names].to_numpy().T
    assert np.abs(found - expected).max() < 1e-7 * np.abs(expected).max()
