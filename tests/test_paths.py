"""Nonlinear and variable-coefficient ODEs, against closed forms and SciPy's integrators."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.special import i0

import epgp
from benchmarks.odes import PROBLEMS
from epgp import PDE, EPGPError, FitWarning, Unknown
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error::epgp.FitWarning")


def learning(equations, names):
    return PDE(equations, variables="t", parameters=dict.fromkeys(names.split(), Unknown()))


def integrated(slopes, start, times):
    options = {"t_eval": times, "rtol": 1e-11, "atol": 1e-12}
    return solve_ivp(lambda t, y: slopes(t, *y), times[[0, -1]], start, "DOP853", **options).y


def noisy(values, deviation, seed=0):
    return values + np.random.default_rng(seed).normal(0, deviation, np.shape(values))


def assert_learned(posterior, share, **truth):
    """Within four deviations, which are under a `share` of each value."""
    for name, true in truth.items():
        found = posterior.parameters[name]
        assert abs(found.value - true) < 4 * found.std < 4 * share * abs(true)


def assert_covers(posterior, times, truth, most):
    found = posterior.predict({"t": times})
    assert (np.abs(found.mean["y"] - truth) <= 4 * found.std["y"] + 1e-13).all()
    assert found.std["y"].max() < most


def simulated(equation, conditions, end):
    return epgp.fit(PDE(equation), conditions=conditions, domain={"t": (0, end)})


@pytest.mark.parametrize(
    "name", ["robertson", "growth", "offset", "switched", "lane-emden", "bessel", "troesch", "pipe"]
)
def test_textbook_problems_are_solved_to_their_deviations(name):
    problem = PROBLEMS[name]
    errors, deviations = problem.errors(problem.fit(), problem.truth())
    assert errors.max() < 1e-8 and deviations.max() < 1e-6
    # Where the truth is SciPy's, it has an error of its own.
    assert (errors < 4 * deviations + (1e-14 if problem.exact else 1e-10)).all()


@seeded(2)
def test_a_random_system_gives_least_squares_on_the_true_model(seed):
    """Two competing species, in any units and from any time on."""
    rng = np.random.default_rng(seed)
    true, start = rng.uniform([0.8, 0.6, 0.3], [1.5, 1.2, 0.7]), rng.uniform(0.05, 0.2, 2)
    (span, size), origin = 10 ** rng.uniform(-4, 4, 2), rng.uniform(-100, 100)
    t = np.sort(np.append(0, rng.uniform(0, 8, rng.integers(20, 80))))

    def model(a, b, c, *first):
        return integrated(lambda _, x, y: [x * (a - x - c * y), y * (b - y)], first, t)

    noise = 10 ** rng.uniform(-3, -2)
    readings = noisy(model(*true, *start), noise, seed)
    best = least_squares(
        lambda p: (model(*p) - readings).ravel() / noise, [*true, *start], diff_step=1e-6
    )
    deviations = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))
    pde = learning(f"{span}*x' = x*(a - (x + c*y)/{size}); {span}*y' = y*(b - y/{size})", "a b c")
    table = {"t": span * (origin + t), "x": size * readings[0], "y": size * readings[1]}
    found = epgp.fit(pde, table, noise=size * noise, errors="wild").parameters
    for name, value, deviation in zip("abc", best.x, deviations, strict=False):
        assert found[name].value == pytest.approx(value, abs=0.1 * deviation)
        assert found[name].std == pytest.approx(deviation, rel=0.05)


def test_a_domain_may_be_far_longer_than_the_solution_takes():
    t = np.geomspace(0.1, 1e9, 30)
    posterior = simulated("y' = y*(1 - y)", "y(0) = 0.1", 1e9)
    assert_covers(posterior, t, 1 / (1 + 9 * np.exp(-t)), 1e-6)
    with pytest.raises(EPGPError, match="not continued so far"):
        posterior.predict({"t": 1e11})


def test_a_solution_slides_along_a_jump():
    t = np.linspace(0, 3, 31)
    assert_covers(simulated("y' = -sign(y)", "y(0) = 1", 3), t, np.maximum(1 - t, 0), 1e-6)


def test_a_root_of_a_negative_number_ends_the_solution():
    with pytest.warns(FitWarning, match=f"continued at t = {2 - np.log(4):.3f}"[:-1]):
        posterior = simulated("y' = -1 - sqrt(y)", "y(0) = 1", 2)
    assert posterior.predict({"t": 1.5}).std["y"][0] > 1


@seeded(1)
def test_a_tank_runs_dry(seed):
    t, later = np.linspace(0, 160, 30), np.linspace(0, 300, 40)
    height, truth = (np.maximum(1.2 - 0.01 * own, 0) ** 2 for own in (t, later))
    readings = {"t": t, "y": noisy(height, 0.005, seed)}
    posterior = epgp.fit(learning("y' = -k*sqrt(y)", "k"), readings, domain={"t": (0, 300)})
    assert_learned(posterior, 0.01, k=0.02)
    assert_covers(posterior, later, truth, 0.01)


@seeded(1)
def test_the_time_of_a_switch_is_learned(seed):
    t = np.linspace(0, 8, 60)
    truth = np.where(t < 3, 1 / (1 + t), np.tanh(t - 3 + np.arctanh(0.25)))
    pde = learning("y' = q*step(t - a) - y^2", "q a")
    assert_learned(epgp.fit(pde, {"t": t, "y": noisy(truth, 0.005, seed)}), 0.01, q=1, a=3)


@seeded(1)
def test_a_dose_is_absorbed_unseen_and_cleared_at_a_saturating_rate(seed):
    """Most starts lead to K = ∞, where the clearance is linear."""
    t = np.linspace(0, 20, 25)
    blood = integrated(lambda _, x, y: [-1.2 * x, x / 25 - 2 * y / (4 + y)], [400, 0], t)[1]
    pde = learning("x' = -a*x; y' = a*x/V - m*y/(K + y)", "a V m K")
    readings = {"t": t, "y": noisy(blood, 0.02, seed)}
    posterior = epgp.fit(pde, readings, conditions="x(0) = 400; y(0) = 0")
    assert_learned(posterior, 0.1, a=1.2, V=30, m=2, K=4)


@seeded(1)
@pytest.mark.parametrize(
    "is_read", [lambda t: np.arange(len(t)) % 10 == 0, lambda t: abs(t - 25) > 18]
)
def test_a_pendulum_is_read_seldom_or_with_a_gap(is_read, seed):
    t = np.linspace(0, 50, 700)
    angle = integrated(lambda _, y, v: [v, -0.03 * v - 4 * np.sin(y)], [1.5, 0], t)[0]
    readings = pd.DataFrame({"t": t, "y": noisy(angle, 0.02, seed)})[is_read(t)]
    posterior = epgp.fit(learning("y'' + c*y' + k*sin(y) = 0", "c k"), readings)
    assert_learned(posterior, 0.02, c=0.03, k=4)
    assert_covers(posterior, t, angle, 0.03)


@seeded(1)
@pytest.mark.parametrize("offset", [-3, 1e4])
def test_a_sensor_s_offset_may_be_of_any_size(offset, seed):
    t = np.linspace(0, 6, 60)
    readings = {"t": t, "y": noisy(offset + 1 / (1 + 2 * t), 0.003, seed)}
    posterior = epgp.fit(learning("y' = -k*y^2", "k"), readings)
    assert_learned(posterior, 0.02, k=2)
    assert posterior.sensors()["offset"][0] == pytest.approx(offset, abs=0.01)


@seeded(1)
def test_a_condition_at_a_centre_may_repeat_the_regularity(seed):
    t = np.linspace(0.1, 0.9, 12)
    readings = {"t": t, "y": noisy(i0(3 * t) / i0(3), 0.005, seed)}
    pde = learning("y'' + y'/t = k*y", "k")
    assert_learned(epgp.fit(pde, readings, conditions="y'(0) = 0; y(1) = 1"), 0.02, k=9)


def test_a_common_factor_is_not_determined_and_a_square_is_of_a_positive_number():
    t = np.linspace(0, 3, 30)
    readings = {"t": t, "y": noisy(2 * np.tanh(2 * t), 0.01)}
    posterior = epgp.fit(learning("m*y' = k*(v^2 - y^2)", "m k v"), readings)
    assert np.isinf([posterior.parameters[name].std for name in "mk"]).all()
    assert_learned(posterior, 0.01, v=2)


def test_a_large_table_counts_in_full():
    """The first value is known, so the variance of k is σ²/Σ(∂y/∂k)²."""
    t = np.linspace(0, 3, 30_000)
    truth = 1 / (1 + 2 * t)
    readings = {"t": t, "y": noisy(truth, 0.05)}
    posterior = epgp.fit(learning("y' = -k*y^2", "k"), readings, conditions="y(0) = 1")
    assert_learned(posterior, 0.01, k=2)
    expected = 0.05 / np.linalg.norm(t * truth**2)
    assert posterior.parameters["k"].std == pytest.approx(expected, rel=0.05)


def test_a_saved_path_has_its_derivatives_and_a_forecast(tmp_path):
    t, later = np.linspace(0, 3, 30), np.linspace(0, 20, 21)
    readings = {"t": t, "y": noisy(1 / (1 + 2 * t), 0.003)}
    epgp.fit(learning("y' = -k*y^2", "k"), readings).save(tmp_path / "decay.epgp")
    posterior = epgp.load(tmp_path / "decay.epgp")
    assert_covers(posterior, later, 1 / (1 + 2 * later), 0.005)
    rates = posterior.predict({"t": later}, "y'")
    assert (np.abs(rates.mean["y'"] + 2 / (1 + 2 * later) ** 2) < 4 * rates.std["y'"]).all()


@seeded(1)
def test_early_growth_leaves_the_capacity_and_the_forecast_open(seed):
    """The readings fix 1/K to some ±3, so a small K with a small deviation would be wrong."""
    t, later = np.linspace(-4, -1.5, 30), np.linspace(0, 8, 9)
    early, truth = (5 / (1 + 30 * np.exp(-1.3 * own)) for own in (t, later))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # A negative K blows up.
        pde, readings = (
            learning("y' = r*y*(1 - y/K)", "r K"),
            {"t": t, "y": noisy(early, 3e-4, seed)},
        )
        posterior = epgp.fit(pde, readings, domain={"t": (-4, 8)})
    assert abs(posterior.parameters["K"].value - 5) < 4 * posterior.parameters["K"].std
    assert_learned(posterior, 0.1, r=1.3)
    assert_covers(posterior, later, truth, np.inf)
