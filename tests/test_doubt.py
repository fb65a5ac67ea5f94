"""What the readings cannot see, or see too little of, must stay in doubt."""

import numpy as np
import pandas as pd
import pytest

import epgp
from tests.differences import residual
from tests.seeds import seeded

WAVE, HEAT = epgp.PDE("u_tt = u_xx"), epgp.PDE("u_t = 0.1*u_xx")
UNIT = {"t": (0, 1), "x": (0, 1)}


def wave(t, x):
    return np.sin(2 * np.pi * (x - t))


def two_modes(t, x):
    return np.exp(-0.9 * t) * np.sin(3 * x) + 0.5 * np.exp(-4.9 * t) * np.cos(7 * x)


def sensors(end, places):
    return [axis.ravel() for axis in np.meshgrid(np.linspace(0, end, 100), places)]


def fitted(pde, field, positions, seed, domain=UNIT):
    values = field(*positions) + np.random.default_rng(seed).normal(0, 0.01, len(positions[0]))
    return epgp.fit(pde, dict(zip(domain, positions, strict=True), u=values), domain=domain)


def scores(posterior, field):
    """The share of truths beyond four deviations, and the deviation over the signal's size."""
    rng = np.random.default_rng(99)
    points = {name: rng.uniform(*ends, 400) for name, ends in posterior.domain.items()}
    found, truth = posterior.predict(points), field(*points.values())
    errors, deviations = found.mean["u"] - truth, found.std["u"]
    return np.mean(np.abs(errors) > 4 * deviations), np.sqrt(
        np.mean(deviations**2) / np.mean(truth**2)
    )


@seeded(2)
@pytest.mark.parametrize(
    ("pde", "field", "positions", "domain"),
    [
        (WAVE, wave, sensors(5, [0, 0.5, 1]), UNIT | {"t": (0, 5)}),
        (HEAT, two_modes, sensors(1, [0, 1]), UNIT),
        (
            epgp.PDE("u_xx + u_yy = 0"),
            lambda x, y: 3 * x - 2 * y,
            2 * [np.linspace(0, 1, 50)],
            {"x": (0, 1), "y": (0, 1)},
        ),
    ],
    ids=["sensors at the nodes", "a sensor at each end", "sensors on the diagonal"],
)
def test_blind_sensors_leave_a_doubt_like_the_signal(pde, field, positions, domain, seed):
    beyond, size = scores(fitted(pde, field, positions, seed, domain), field)
    assert beyond < 0.1
    assert 0.2 < size < 2.5


@seeded(1)
@pytest.mark.parametrize("count", [8, 12, 20])
def test_a_few_points_do_not_collapse_the_noise(count, seed):
    positions = np.random.default_rng([seed, count]).random((2, count))
    posterior = fitted(HEAT, two_modes, positions, seed)
    assert scores(posterior, two_modes)[0] < 0.1
    assert posterior.noise["u"] > 0.002


@seeded(2)
def test_three_readings_do_not_fix_a_coefficient_to_rounding(seed):
    t = np.array([0, 0.8, 2])
    data = {"t": t, "y": np.cos(t) + np.random.default_rng(seed).normal(0, 0.01, 3)}
    k = epgp.fit(epgp.PDE("y'' + k*y = 0", parameters={"k": epgp.Unknown()}), data).parameters["k"]
    assert 0.02 < k.std < 0.3 and abs(k.value - 1) < 4 * k.std


@pytest.mark.parametrize(
    ("pde", "other", "open_point", "fixed_point"),
    [
        (HEAT, "u = 0 on x = 0", (0.5, 0.9), (0.01, 0.3)),
        (WAVE, "u_t = 0 on t = 0", (0.9, 0.1), (0.2, 0.5)),
    ],
    ids=["a forgotten wall", "outside the cone of dependence"],
)
def test_conditions_leave_open_what_they_do_not_reach(pde, other, open_point, fixed_point):
    posterior = epgp.fit(pde, conditions=[other, "u = sin(3*x) on t = 0"], domain=UNIT)
    deviations = posterior.predict(pd.DataFrame([open_point, fixed_point], columns=["t", "x"])).std
    assert 0.05 < deviations["u"][0] < 2
    assert deviations["u"][1] < 1e-6


@pytest.fixture(scope="module")
def at_the_nodes():
    return fitted(WAVE, wave, sensors(5, [0, 0.5, 1]), 0, UNIT | {"t": (0, 5)})


def test_samples_hold_the_doubt_and_solve_the_equation(at_the_nodes):
    points = pd.DataFrame({"t": np.linspace(1, 2, 9), "x": 0.25})
    draws, found = at_the_nodes.sample(points, n=800)["u"].to_numpy(), at_the_nodes.predict(points)
    assert draws.std(axis=0) == pytest.approx(found.std["u"].to_numpy(), rel=0.15)

    def field(where):
        return pd.DataFrame({"u": at_the_nodes.sample(where, seed=1)["u"][0]})

    assert residual(field, points, [{"u_tt": 1, "u_xx": -1}], 2e-3) < 1e-6


def test_a_suggested_sensor_removes_the_doubt(at_the_nodes):
    t, x = sensors(5, [0, 0.25, 0.5, 0.75, 1])
    chosen = at_the_nodes.suggest({"t": t, "x": x}, 4)
    assert set(chosen["x"][:2]) <= {0.25, 0.75}
    beyond, size = scores(at_the_nodes.update(chosen.assign(u=wave(chosen.t, chosen.x))), wave)
    assert beyond < 0.1 and size < 0.1


def with_a_pulse(t, x):
    return np.sin(12 * (x - t)) + np.exp(-60 * (x + t - 2.4) ** 2)


def later_rows(rng):
    t, x = rng.random((2, 200)) + [[1], [0]]
    return {"t": t, "x": x, "u": with_a_pulse(t, x) + rng.normal(0, 0.01, 200)}


@seeded(1)
def test_a_surprise_makes_an_update_learn_again(seed, tmp_path):
    rng = np.random.default_rng(seed)
    fitted(WAVE, with_a_pulse, rng.random((2, 200)), seed).save(tmp_path / "first")
    posterior = epgp.load(tmp_path / "first").update(later_rows(rng))
    beyond, size = scores(posterior, with_a_pulse)
    assert beyond < 0.1 and size < 0.1
    assert "surprise" in posterior.summary() and "400 readings" in posterior.summary()


def test_a_surprise_warns_where_the_rows_are_gone():
    rng = np.random.default_rng(0)
    t, x = rng.random((2, 21000))
    data = {"t": t, "x": x, "u": with_a_pulse(t, x) + rng.normal(0, 0.01, 21000)}
    posterior = epgp.fit(WAVE, data, method="s-epgp", lines=1)
    with pytest.warns(epgp.FitWarning, match="fit all the data again"):
        posterior.update(later_rows(rng))


def test_no_size_of_table_changes_the_fit_abruptly():
    rng = np.random.default_rng(0)
    t, x = rng.random((2, 6100))
    data = pd.DataFrame(
        {"t": t, "x": x, "u": np.exp(-20 * (x - t) ** 2) + rng.normal(0, 0.01, 6100)}
    )
    held, streamed = (epgp.fit(WAVE, data[:n], method="s-epgp", lines=4) for n in (6000, 6001))
    first, second = (posterior.predict(data[6001:]) for posterior in (held, streamed))
    assert (np.abs(first.mean - second.mean) < first.std).all().all()


def test_points_far_outside_the_domain_get_a_warning():
    t, x = np.random.default_rng(0).random((2, 30))
    posterior = epgp.fit(WAVE, {"t": t, "x": x, "u": np.sin(3 * (x - t))})
    with pytest.warns(epgp.FitWarning, match="x = 50 is far outside the domain"):
        posterior.predict({"t": 0.5, "x": 50})


def test_an_update_that_breaks_the_law_warns_as_a_fit_does():
    t, rng = np.linspace(0, 10, 80), np.random.default_rng(0)
    y = np.where(t < 5, np.cos(t), np.cos(3 * t)) + rng.normal(0, 0.01, 80)
    posterior = epgp.fit(epgp.PDE("y'' + y = 0"), {"t": t[:40], "y": y[:40]})
    with pytest.warns(epgp.FitWarning, match="does not explain"):
        posterior.update({"t": t[40:], "y": y[40:]})
