"""Piecewise-constant coefficients, against resistances in series, transfer matrices and series."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import erfc
from typer.testing import CliRunner

import epgp
from benchmarks import beyond
from epgp import PDE, EPGPError, Unknown
from epgp.cli.commands import app
from tests.seeds import seeded

ROD, ENDS = "(k*T_x)_x = 0", ["T = 0 on x = 0", "T = 1 on x = 1"]
X = np.linspace(0.0131, 0.9913, 40)


def two(first, second):
    return {"x < 0.4": first, "x > 0.4": second}


def layers(edges, values):
    inner = [f"{a} < x < {b}" for a, b in zip(edges, edges[1:], strict=False)]
    return dict(zip([f"x < {edges[0]}", *inner, f"x > {edges[-1]}"], values, strict=True))


def mean(posterior, quantity="T", **points):
    return posterior.predict(points or {"x": X}, quantity).mean[quantity].to_numpy()


@seeded(3)
def test_resistances_add_in_series(seed):
    rng = np.random.default_rng(seed)
    edges = np.sort(rng.choice(np.arange(1, 200), rng.integers(1, 6), replace=False)) / 200
    k, contact = 10 ** rng.uniform(-2, 2, len(edges) + 1), rng.uniform(0, 1)
    conditions = [*ENDS, f"jump(T) = {contact}*k*T_x on {edges[0]} = x"]
    posterior = epgp.fit(PDE(ROD, parameters={"k": layers(edges, k)}), conditions=conditions)
    nodes = np.array([0, *edges, 1])
    totals = np.append(0, np.cumsum(np.diff(nodes) / k))
    flux = 1 / (totals[-1] + contact)
    truth = flux * (np.interp(X, nodes, totals) + contact * (edges[0] < X))
    np.testing.assert_allclose(mean(posterior), truth, atol=1e-9)
    np.testing.assert_allclose(mean(posterior, "k*T_x"), flux, rtol=1e-7)
    np.testing.assert_allclose(mean(posterior, "abs(k)*abs(T_x)"), flux, rtol=1e-7)


@seeded(1)
def test_a_daily_cycle_follows_the_transfer_matrices(seed):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.uniform(0.01, 0.15, 3)).round(3)
    k, c = 10 ** rng.uniform(-1.5, 0.5, 3), 10 ** rng.uniform(4.5, 6.3, 3)
    parameters = {"k": layers(edges[:2], k), "c": layers(edges[:2], c)}
    conditions = ["T = 10*cos(2*pi*t/86400) on x = 0", f"k*T_x + 8*T = 0 on x = {edges[2]}"]
    pde = PDE("c*T_t = (k*T_x)_x", parameters=parameters)
    posterior = epgp.fit(pde, conditions=[*conditions, "periodic t in (0, 86400)"])
    t, x = rng.uniform(0, [[86400], [edges[2]]], (2, 100))
    truth = beyond.wall_temperature(t, x, [0, *edges], k, c)
    np.testing.assert_allclose(mean(posterior, t=t, x=x), truth, atol=1e-7)


@pytest.mark.parametrize("inner", [0.01, 10, 1000])
def test_an_inclusion_in_open_space(inner, tmp_path):
    problem = beyond.inclusion(inner=inner)
    posterior = problem.fit()
    assert problem.error(posterior) < 1e-9
    posterior.save(tmp_path / "disc.epgp")
    first, second = (
        own.predict(problem.points, "k*u_x")
        for own in (posterior, epgp.load(tmp_path / "disc.epgp"))
    )
    pd.testing.assert_frame_equal(first.mean, second.mean)
    pd.testing.assert_frame_equal(first.std, second.std)


def test_a_pulse_is_reflected_and_passed():
    pde = PDE("rho*u_tt = u_xx", parameters={"rho": {"x < 0": 1, "x > 0": 4}})
    shape = "exp(-30*(x + 0.75)^2) on t = 0"
    start = [
        f"u = {shape}",
        f"u_t = 60*(x + 0.75)*{shape}",
        "u = 0 on x = -1.5",
        "u = 0 on x = 0.5",
    ]
    posterior = epgp.fit(pde, conditions=start, domain={"t": (0, 1)}, tolerance=1e-5)
    x = np.linspace(-1.4, 0.4, 60)
    ahead, back, past = (np.exp(-30 * (own - 0.25) ** 2) for own in (x, -x, 2 * x))
    truth = np.where(x < 0, ahead - back / 3, 2 * past / 3)
    np.testing.assert_allclose(mean(posterior, "u", t=1, x=x), truth, atol=1e-4)


def test_a_sudden_start_crosses_a_coating():
    """The series of images for a layer on a half-space."""
    pde = PDE("T_t = (k*T_x)_x", parameters={"k": two(1, 4)})
    conditions = ["T = 21 on x = 0", "T = 20 on x = 6", "T = 20 on t = 0"]
    posterior = epgp.fit(pde, conditions=conditions, domain={"t": (0, 0.1)})
    x, n = np.linspace(0.02, 0.39, 9), np.arange(20)[:, None]
    images = erfc((0.8 * n + x) / 0.08**0.5 / 2) - erfc((0.8 * (n + 1) - x) / 0.08**0.5 / 2) / 3
    found = posterior.predict({"t": 0.08, "x": x})
    np.testing.assert_allclose(found.mean["T"], 20 + (images / 3.0**n).sum(axis=0), atol=1e-4)
    assert found.std["T"].max() < 1e-2


def test_a_stepped_cantilever_keeps_slope_moment_and_shear():
    supports = ["w = 0 on x = 0", "w_x = 0 on x = 0", "w_xx = 0 on x = 1", "EI*w_xxx = -1 on x = 1"]
    posterior = epgp.fit(PDE("(EI*w_xx)_xx = 0", parameters={"EI": two(3, 1)}), conditions=supports)
    tip = (1 - 0.6**3) / 9 + 0.6**3 / 3
    assert mean(posterior, "w", x=[1]) == pytest.approx(tip, rel=1e-9)


def test_a_source_and_a_flux_that_have_layers():
    pde = PDE("-(k*(T_x - g))_x = q", parameters={"k": two(1, 5), "q": two(3, 0), "g": 2})
    posterior = epgp.fit(pde, conditions=["T_x = 2 on x = 0", "T = 2 on x = 1"])
    truth = 2 * X + np.where(X < 0.4, 0.144 + 1.5 * (0.16 - X**2), 0.24 * (1 - X))
    np.testing.assert_allclose(mean(posterior), truth, atol=1e-9)


def test_two_fluids_share_their_stress():
    stokes = [
        "(2*m*u_x)_x + (m*(u_y + v_x))_y = p_x",
        "(m*(u_y + v_x))_x + (2*m*v_y)_y = p_y",
        "u_x + v_y = 0",
    ]
    walls = (
        "u = 0 on x = 0; v = 0 on x = 0; u = 0 on x = 1; v = 0.52 on x = 1; periodic y in (0, 1)"
    )
    posterior = epgp.fit(
        PDE(stokes, unknowns="u v p", parameters={"m": two(1, 5)}), conditions=walls
    )
    truth = np.minimum(X, 0.32 + X / 5)
    np.testing.assert_allclose(mean(posterior, "v", x=X, y=0.3), truth, atol=1e-8)


def rod_readings(seed, second=5):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, 30)
    truth = np.where(x < 0.4, x, 0.4 + (x - 0.4) / second) / (0.4 + 0.6 / second)
    return {"x": x, "T": truth + rng.normal(0, 0.002, 30)}


@seeded(2)
def test_a_layer_s_value_is_learned(seed):
    true = [5, 0.03][seed % 2]
    pde = PDE(ROD, parameters={"k": two(1, Unknown())})
    k = epgp.fit(pde, rod_readings(seed, true), conditions=ENDS).parameters["k[x > 0.4]"]
    assert abs(k.value - true) < 4 * k.std < 0.3 * true


def test_steady_data_give_only_the_ratio_of_conductivities():
    pde = PDE(ROD, parameters={"k": two(Unknown(), Unknown())})
    posterior = epgp.fit(pde, rod_readings(0), conditions=ENDS)
    assert "only ratios are determined" in posterior.summary()
    assert np.isinf(posterior.parameters["k[x > 0.4]"].std)


def test_readings_in_one_layer_reach_the_other_and_no_farther():
    pde = PDE(ROD, parameters={"k": layers([0.4, 1.2], [1, 5, 2])})
    posterior = epgp.fit(pde, {"x": [0.1, 0.2], "T": [0.1, 0.2]}, noise=0, domain={"x": (0, 1)})
    assert mean(posterior, x=[0.9]) == pytest.approx(0.5, abs=1e-6)
    with pytest.raises(EPGPError, match="a layer that the domain does not reach"):
        posterior.predict({"x": 1.21})


def test_coefficients_with_different_layers_cut_each_other():
    parameters = {"k": two(1, 5), "q": {"x < 0.7": 0, "x > 0.7": 1}}
    posterior = epgp.fit(PDE("(k*T_x)_x = q", parameters=parameters), conditions=ENDS)
    flux = (1 - 0.045 / 5) / 0.52
    np.testing.assert_allclose(mean(posterior, "k*T_x"), flux + np.maximum(X - 0.7, 0), rtol=1e-8)


def test_an_open_law_is_asked_for_and_then_taken():
    pde = PDE("k*T_xx = 0", parameters={"k": two(1, 5)})
    with pytest.raises(EPGPError, match="does not say what is continuous"):
        epgp.fit(pde, conditions=ENDS)
    for law, slope in (("T_x", 1), ("k*T_x", 1 / 0.52)):
        posterior = epgp.fit(pde, conditions=[*ENDS, f"jump({law}) = 0 on x = 0.4"])
        assert mean(posterior, "T_x", x=[0.1]) == pytest.approx(slope)


@pytest.mark.parametrize(
    ("equation", "k", "more", "cause"),
    [
        (ROD, {"x < 0.4": 1, "x > 0.5": 2}, [], "No layer holds"),
        (ROD, {"x < 0.4": 1, "x < 0.7": 2, "x > 0.7": 3}, [], "overlap"),
        (ROD, {"x < 0.4": 1}, [], "two or more"),
        (ROD, two(1, 5), ["jump(T) = 1 on x = 0.5"], "not on an interface"),
        (ROD, two(1, 5), ["T_x = 1/k on x = 0"], "must multiply an unknown"),
        ("T_t = (k*T_x)_x", {"x < t": 1, "x > t": 2}, [], "moves"),
    ],
)
def test_refusals_name_their_cause(equation, k, more, cause):
    with pytest.raises(EPGPError, match=cause):
        epgp.fit(PDE(equation, parameters={"k": k}), conditions=[*ENDS, *more])


def test_values_are_named_shown_and_changed():
    pde = PDE(ROD, parameters={"k": two(1, Unknown())})
    assert pde.learned == ("k[x > 0.4]",)
    assert "Where x > 0.4:" in pde.explain()
    assert "x < 0.4" in pde._repr_latex_()
    assert pde.with_parameters({"k[x > 0.4]": 5}) == PDE(ROD, parameters={"k": two(1, 5)})
    assert pde.with_parameters({"k": 3}) == PDE(ROD, parameters={"k": 3})


def test_the_command_line_takes_layers(tmp_path):
    pd.DataFrame(rod_readings(0)).to_csv(tmp_path / "rod.csv", index=False)
    options = ["--set", "k[x <= 0.4]=1", "--learn", "k[x > 0.4]"]
    result = CliRunner().invoke(app, ["fit", ROD, str(tmp_path / "rod.csv"), *options])
    assert float(result.output.split("k[x > 0.4] = ")[1].split()[0]) == pytest.approx(5, rel=0.1)
