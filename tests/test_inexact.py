"""Variable coefficients and nonlinear terms, against closed forms and SciPy's integrators."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import epgp
from benchmarks import beyond
from epgp import PDE, EPGPError, FitWarning, Unknown
from epgp.inference.rows import laws
from tests.seeds import seeded

LOGISTIC = PDE("y' = r*y*(1 - y)", parameters={"r": Unknown()})


def integrated(slope, start, times):
    span = (0, times[-1])
    return solve_ivp(slope, span, start, "DOP853", times, rtol=1e-12, atol=1e-12).y[0]


def logistic_readings(seed, count=40):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 6, count))
    return pd.DataFrame({"t": t, "y": 1 / (1 + 20 * np.exp(-1.3 * t)) + rng.normal(0, 0.01, count)})


def test_each_equation_is_marked():
    flow = beyond.kovasznay().pde
    assert flow.exact_equations == ("u_x + v_y = 0",)
    assert flow.explain().count(": approximate") == 2
    assert not PDE("u_t = u_xx + x*sin(t)").inexact
    with pytest.raises(EPGPError, match="`k` has no value"):
        PDE("u_t = (k*u_x)_x")


def test_airy_s_equation():
    problem = beyond.airy()
    posterior = problem.fit()
    assert problem.error(posterior) < 1e-9
    assert problem.coverage(posterior) > 0.9


def test_drawdown_round_a_well_from_exact_values():
    problem = beyond.radial(seed=1)
    assert problem.error(problem.fit()) < 1e-5


@seeded(2)
def test_a_pendulum_swings_from_its_initial_values(seed):
    rng = np.random.default_rng(seed)
    angle, damping, end = rng.uniform([0.5, 0, 5], [2.8, 0.3, 20])
    start = [f"y = {angle} on t = 0", "y' = 0 on t = 0"]
    pde, t = PDE(f"y'' + {damping}*y' + sin(y) = 0"), np.linspace(0, end, 50)
    found = epgp.fit(pde, conditions=start, domain={"t": (0, end)}).predict({"t": t})
    truth = integrated(lambda _, s: [s[1], -damping * s[1] - np.sin(s[0])], [angle, 0], t)
    np.testing.assert_allclose(found.mean["y"], truth, atol=1e-8)


@pytest.mark.parametrize("first", [1e-4, 0.03])
def test_growth_from_almost_nothing(first):
    t, start = np.linspace(0, 15, 30), [f"y = {first} on t = 0"]
    posterior = epgp.fit(PDE("y' = y*(1 - y)"), conditions=start, domain={"t": (0, 15)})
    truth = 1 / (1 + (1 / first - 1) * np.exp(-t))
    np.testing.assert_allclose(posterior.predict({"t": t}).mean["y"], truth, atol=1e-8)


def test_a_blow_up_is_refused():
    with pytest.raises(EPGPError, match="blows up near t = 1"):
        epgp.fit(PDE("y' = y^2"), conditions=["y = 1 on t = 0"], domain={"t": (0, 2)})


def test_burgers_equation_meets_a_tolerance():
    problem = beyond.burgers(viscosity=0.2)
    posterior = problem.fit(tolerance=1e-4)
    assert problem.error(posterior) < 1e-3
    assert problem.coverage(posterior) > 0.85


def test_a_complex_field_with_a_modulus():
    start, t = ["y = 2 on t = 0"], np.linspace(0, 2, 20)
    posterior = epgp.fit(PDE("y' = i*abs(y)^2*y"), conditions=start, domain={"t": (0, 2)})
    np.testing.assert_allclose(posterior.predict({"t": t}).mean["y"], 2 * np.exp(4j * t), atol=1e-7)


def test_pressure_comes_from_velocities_and_the_flow_stays_incompressible(tmp_path):
    problem = beyond.kovasznay(seed=7, noise=0.01)
    posterior = problem.fit()
    assert problem.error(posterior) < 1.5e-2
    assert problem.coverage(posterior) > 0.85
    assert "u_x + v_y = 0: exact" in posterior.summary()
    assert posterior.summary().count("approximate, relative residual") == 2
    assert (
        np.abs(posterior.sample(problem.points, 3, quantities="u_x + v_y").to_dataarray()).max()
        < 1e-9
    )
    posterior.save(tmp_path / "flow.epgp")
    again = epgp.load(tmp_path / "flow.epgp")
    assert again.summary() == posterior.summary()
    first, second = (own.predict(problem.points, "v_x - u_y") for own in (posterior, again))
    pd.testing.assert_frame_equal(first.std, second.std)


@seeded(1)
@pytest.mark.parametrize("task", [beyond.predators, beyond.duffing])
def test_coefficients_are_learned_with_no_guess(task, seed):
    problem = task(seed)
    learned = problem.fit().parameters
    for name, true in problem.coefficients.items():
        assert abs(learned[name].value - true) < 4 * learned[name].std < 0.2 * true


def test_a_coefficient_that_is_a_field():
    pde = PDE("(k*u_x)_x = x*cos(x) - (1 + x^2/2)*sin(x)", unknowns="u k")
    x = np.linspace(0, 1.2, 40)
    readings = {"x": x, "u": np.sin(x) + np.random.default_rng(0).normal(0, 1e-4, 40)}
    found = epgp.fit(pde, readings, conditions=["k = 1 on x = 0"]).predict({"x": x})
    assert (np.abs(found.mean["k"] - 1 - x**2 / 2) < np.minimum(4 * found.std["k"], 0.02)).all()


def test_an_update_fits_all_rows_again():
    rows = logistic_readings(0)
    first = epgp.fit(LOGISTIC, rows[::2])
    before, after = (own.parameters["r"] for own in (first, first.update(rows[1::2])))
    assert abs(after.value - 1.3) < 4 * after.std < 4 * before.std


def test_a_wild_value_is_left_out():
    rows = logistic_readings(1)
    rows.loc[17, "y"] += 0.5
    posterior = epgp.fit(LOGISTIC, rows)
    assert "row 18" in posterior.summary()
    assert posterior.parameters["r"].value == pytest.approx(1.3, rel=0.04)


def test_sensors_offsets_are_learned():
    tables = [logistic_readings(seed).assign(probe=seed) for seed in range(4)]
    rows = pd.concat([own.assign(y=own["y"] + 0.05 * (own["probe"] - 1.5)) for own in tables])
    posterior = epgp.fit(LOGISTIC, rows, sensors="probe")
    np.testing.assert_allclose(np.diff(posterior.sensors()["offset"]), 0.05, atol=0.012)


@pytest.mark.filterwarnings("ignore::epgp.FitWarning")
def test_a_law_that_is_only_nearly_true_widens_the_intervals():
    t = np.linspace(0, 15, 80)
    truth = integrated(lambda _, s: [s[1], -0.3 * s[1] * abs(s[1]) - np.sin(s[0])], [1.5, 0], t)
    pde = PDE("y'' + c*y' + sin(y) = 0", parameters={"c": Unknown()})
    posterior = epgp.fit(pde, {"t": t, "y": truth + np.random.default_rng(0).normal(0, 2e-3, 80)})
    found = posterior.predict({"t": t})
    assert "only nearly true" in posterior.summary()
    assert (np.abs(found.mean["y"] - truth) < 2 * found.std["y"]).mean() > 0.85


def test_a_shock_is_not_passed_off_as_resolved(monkeypatch):
    monkeypatch.setattr(laws, "COLLOCATION_FLOPS", 8e10)
    problem = beyond.burgers(viscosity=0.003)
    with pytest.warns(FitWarning) as caught:
        posterior = problem.fit()
    assert "u*u_x" in str(caught[0].message)
    assert problem.coverage(posterior) > 0.9


def test_a_problem_without_a_solution_says_so(monkeypatch):
    """Bratu's has none beyond 3.514."""
    monkeypatch.setattr(laws, "COLLOCATION_FLOPS", 8e10)
    with pytest.warns(FitWarning) as caught:
        posterior = epgp.fit(
            PDE("u_xx + 5*exp(u) = 0"), conditions="u = 0 on x = 0; u = 0 on x = 1"
        )
    assert "exp(u)" in str(caught[0].message)
    assert posterior.predict({"x": 0.5}).std["u"][0] > 0.3


@seeded(1)
def test_a_lagged_pipe_has_layers(seed):
    k, edge = 10 ** np.random.default_rng(seed).uniform(-1, 1, 2), 1.5
    pde = PDE("(r*k*T_r)_r = 0", parameters={"k": {f"r < {edge}": k[0], f"r > {edge}": k[1]}})
    r = np.linspace(1, 2, 12)
    resistance = np.log(np.minimum(r, edge)) / k[0] + np.log(np.maximum(r / edge, 1)) / k[1]
    posterior = epgp.fit(pde, conditions=["T = 400 on r = 1", "T = 300 on r = 2"], tolerance=1e-6)
    truth = 400 - 100 * resistance / resistance[-1]
    np.testing.assert_allclose(posterior.predict({"r": r}).mean["T"], truth, atol=1e-3)


def test_the_flux_between_layers_may_be_nonlinear():
    """The flux is 1, so k·(T + b·T²/2) rises as x does in each layer."""
    k, b = {"x < 0.5": 1, "x > 0.5": Unknown()}, {"x < 0.5": 8, "x > 0.5": 0}
    x = np.linspace(0.02, 0.98, 25)
    truth = (np.sqrt(1 + 16 * np.minimum(x, 0.5)) - 1) / 8 + np.maximum(x - 0.5, 0) / 2
    readings = {"x": x, "T": truth + np.random.default_rng(0).normal(0, 2e-3, 25)}
    pde = PDE("(k*(1 + b*T)*T_x)_x = 0", parameters={"k": k, "b": b})
    found = epgp.fit(pde, readings, conditions=["T = 0 on x = 0"]).parameters["k[x > 0.5]"]
    assert abs(found.value - 2) < 4 * found.std < 0.3


def test_a_hole_gets_the_poles_of_the_constant_part():
    pde = PDE("div((1 + u/2)*grad(u)) = 0", variables="x y")
    rims, r = ["u = 2 on x^2 + y^2 = 0.01", "u = 0 on x^2 + y^2 = 1"], np.linspace(0.11, 0.99, 30)
    posterior = epgp.fit(pde, conditions=rims, tolerance=3e-3)
    found = posterior.predict({"x": 0.6 * r, "y": 0.8 * r})
    errors = np.abs(found.mean["u"] - 2 * np.sqrt(1 - 3 * np.log10(r)) + 2)
    assert "poles" in posterior.summary()
    assert (errors < np.minimum(4 * found.std["u"], 0.02)).all()


def test_a_negligible_term_leaves_the_exact_fit_until_new_rows_make_it_matter(tmp_path):
    t = np.linspace(0, 30, 61)
    truth = 1e12 / (1 + (1e12 - 1) * np.exp(-t))
    rows = pd.DataFrame({"t": t, "y": truth})
    pde = PDE("y' = r*y - 1e-12*y^2", parameters={"r": Unknown()})
    early = rows[:10].assign(y=truth[:10] + np.random.default_rng(0).normal(0, 0.1, 10))
    epgp.fit(pde, early, noise=0.1).save(tmp_path / "growth.epgp")
    posterior = epgp.load(tmp_path / "growth.epgp")
    plain = epgp.fit(PDE("y' = r*y", parameters={"r": Unknown()}), early, noise=0.1)
    assert posterior.pde == pde and "negligible" in posterior.summary()
    assert posterior.log_evidence == pytest.approx(plain.log_evidence, abs=1e-6)
    later = posterior.update(rows[40:], noise=1e9)
    assert "negligible" not in later.summary()
    assert later.predict({"t": 29.2}).mean["y"][0] == pytest.approx(
        1e12 / (1 + 1e12 / np.exp(29.2)), rel=0.01
    )


@pytest.mark.parametrize("size", [1e-14, 1e-9])
def test_a_small_term_is_met_or_covered(size):
    t = np.linspace(0, 3, 10)
    pde, truth = PDE(f"y' = -y - {size}*y^2"), 1 / ((1 + size) * np.exp(t) - size)
    found = epgp.fit(pde, conditions="y = 1 on t = 0", domain={"t": (0, 3)}).predict({"t": t})
    assert (np.abs(found.mean["y"] - truth) < np.minimum(4 * found.std["y"] + 1e-15, 1e-11)).all()


def test_a_wall_s_value_and_a_sensor_s_place_are_learned():
    x, rng = np.linspace(0.1, 1, 12), np.random.default_rng(0)
    pde = PDE("u_xx = 0.06*u^2", parameters={"w": Unknown(), "a": Unknown()})
    along, stray = (100 / (1 + own) ** 2 + rng.normal(0, 0.05, 12) for own in (x, 0.3))
    posterior = epgp.fit(
        pde, [{"x": x, "u": along}, {"u at x=a": stray}], conditions="u = w on x = 0"
    )
    for name, true in {"w": 100, "a": 0.3}.items():
        found = posterior.parameters[name]
        assert abs(found.value - true) < 4 * found.std < 0.02 * true


def test_what_needs_exact_solutions_is_refused():
    pde, rows = PDE("u_xx = u^2"), {"x": [0, 1, 2], "u": [1, 0.5, 0.3]}
    with pytest.raises(EPGPError, match="Lines need"):
        epgp.fit(pde, rows, method="s-epgp")
    with pytest.raises(EPGPError, match="infinity"):
        epgp.fit(pde, rows, conditions=["u = 0 on x = inf"])
    with pytest.raises(EPGPError, match="A prior needs"):
        epgp.Prior(pde, domain={"x": (0, 1)})
    with pytest.raises(EPGPError, match="as layers"):
        PDE("((1 + step(x))*u_x)_x = 0")
