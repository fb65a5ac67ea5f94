"""Awkward numbers: units, exact and repeated data, gaps, faulty cells and complex values."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import epgp
from benchmarks import truths
from benchmarks.problems import scatter

DIFFUSIVITY = 5e-5
ROD = {"t": (0.0, 10.0), "x": (0.0, 0.04)}
SQUARE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}
LIGHT_SPEED = 299792458


def points_in(box, size, seed=0):
    return scatter(np.random.default_rng(seed), size, box)


def relative_error(predicted, truth):
    truth = np.asarray(truth)
    return np.linalg.norm(np.asarray(predicted) - truth) / np.linalg.norm(truth)


def share_covered(field, quantity, truth):
    """The share of true values within three standard deviations."""
    mean, std = field.mean[quantity].to_numpy(), field.std[quantity].to_numpy()
    assert np.isfinite(mean).all() and np.isfinite(std).all()
    return np.mean(np.abs(mean - np.asarray(truth)) <= 3 * std)


def rod_temperature(points):
    q = np.pi / 0.04
    return 300 + 700 * np.exp(-DIFFUSIVITY * q**2 * points["t"]) * np.sin(q * points["x"])


def heat(diffusivity=DIFFUSIVITY):
    return epgp.PDE("T_t = a*T_xx", parameters={"a": diffusivity})


def rod_readings(noise=0.0):
    sensors = points_in(ROD, 60)
    # Times on a binary lattice survive a shift by 1.7e9 without rounding.
    sensors["t"] = np.round(sensors["t"] * 1024) / 1024
    errors = np.random.default_rng(1).normal(0, noise, 60)
    return sensors.assign(T=rod_temperature(sensors) + errors)


@cache
def rod_posterior(noise):
    return epgp.fit(heat(), rod_readings(noise))


ROD_POINTS = points_in({"t": (0.5, 9.5), "x": (0.002, 0.038)}, 200, seed=2)


def test_field_is_the_same_in_other_units():
    in_si = rod_posterior(0.0).predict(ROD_POINTS).mean["T"]
    data = rod_readings() * [1e3, 1e3, 1] - [0, 0, 273.15]
    posterior = epgp.fit(heat(DIFFUSIVITY * 1e6 / 1e3), data)
    in_mm_ms_celsius = posterior.predict(ROD_POINTS * 1e3).mean["T"]
    np.testing.assert_allclose(in_si, rod_temperature(ROD_POINTS), rtol=0, atol=0.7)
    np.testing.assert_allclose(in_mm_ms_celsius + 273.15, in_si, rtol=0, atol=0.7)


@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0.0), (1.0, 1.7e9)])
def test_scaling_the_data_or_shifting_time_changes_nothing_else(factor, shift):
    plain = rod_posterior(1.0)
    moved = epgp.fit(heat(), rod_readings(1.0) * [1, 1, factor] + [shift, 0, 0])
    expected, field = plain.predict(ROD_POINTS), moved.predict(ROD_POINTS + [shift, 0])
    np.testing.assert_allclose(field.mean / factor, expected.mean, rtol=0, atol=0.02)
    np.testing.assert_allclose(field.std / factor, expected.std, rtol=0.02)
    assert moved.noise["T"] / factor == pytest.approx(plain.noise["T"], rel=0.02)


def plane_wave_error(c, seconds):
    """The error of E and c B for one wave, in units where light needs `seconds` for the box."""
    k, e = np.array([1.0, 2.0, 2.0]) / 3, np.array([2.0, -1.0, 0.0])
    lengths = np.array([seconds, *[c * seconds] * 3])
    strengths = np.array([1, 1, 1, 1 / c, 1 / c, 1 / c])

    def wave(points):
        phase = 2 * (points[["x", "y", "z"]].to_numpy() @ k - points["t"].to_numpy())
        values = np.outer(np.cos(phase), [*e, *np.cross(k, e)])
        return pd.DataFrame(values, columns=truths.MAXWELL_FIELDS)

    pde = epgp.PDE(
        "E_t = c^2*curl(B); B_t = -curl(E); div(E) = 0; div(B) = 0",
        variables="t x y z",
        parameters={"c": c},
    )
    box = dict.fromkeys("txyz", (0.0, 1.0))
    sensors, points = points_in(box, 40), points_in(box, 100, seed=1) * 0.8 + 0.1
    posterior = epgp.fit(pde, (sensors * lengths).join(wave(sensors) * strengths))
    mean = posterior.predict(points * lengths).mean[truths.MAXWELL_FIELDS]
    return relative_error(mean / strengths, wave(points))


def test_maxwell_in_si_units_is_as_accurate_as_with_unit_speed():
    natural = plane_wave_error(1, 1.0)
    assert natural < 1e-2
    assert plane_wave_error(LIGHT_SPEED, 1e-9) < max(3 * natural, 1e-8)


@pytest.mark.parametrize("noise", [None, 0])
def test_repeated_exact_samples_fit(noise):
    times = pd.DataFrame({"t": np.repeat(np.linspace(0, 5, 20), 3)})
    pde = epgp.PDE("y'' + 2y' + 10y = 0")
    posterior = epgp.fit(pde, times.join(truths.spring(times)), noise=noise)
    points = points_in({"t": (0, 5)}, 50)
    np.testing.assert_allclose(posterior.predict(points).mean, truths.spring(points), atol=1e-7)


def test_exact_data_that_contradict_themselves_name_the_conflict():
    data = {"t": [0.0, 0.375, 1.0, 0.375], "y": [1.0, 2.5, 0.0, 7.5]}
    with pytest.raises(epgp.EPGPError, match=r"0\.375|[Rr]ows? \d") as refusal:
        epgp.fit(epgp.PDE("y''' = 0"), data, noise=0)
    assert "noise" in str(refusal.value)


@pytest.mark.parametrize("noise", [None, 0])
def test_fully_determined_solution_has_finite_deviations_and_exact_samples(noise):
    t, fine = np.linspace(0, 2, 10), np.linspace(0, 2, 2000)
    posterior = epgp.fit(epgp.PDE("y''' = 0"), {"t": t, "y": 1 + t**2}, noise=noise)
    std = posterior.predict({"t": fine}).std["y"]
    assert std.between(0, 1e-5).all()
    for draw in posterior.sample({"t": fine}, n=3)["y"].to_numpy():
        np.testing.assert_allclose(draw, 1 + fine**2, rtol=0, atol=1e-5)
        parabola = np.polynomial.Polynomial.fit(fine, draw, 2)
        np.testing.assert_allclose(draw, parabola(fine), rtol=0, atol=1e-12)


def test_readings_are_weighed_by_their_own_noise():
    data = {"t": [0.0, 1.0], "y": [1.0, 2.0], "sigma": [0.01, 1.0]}
    field = epgp.fit(epgp.PDE("y' = 0"), data, noise={"y": "sigma"}).predict({"t": [0.5]})
    assert field.mean["y"].item() == pytest.approx(1.0, abs=5e-4)
    assert field.std["y"].item() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("domain", [None, {"t": (0, 10)}])
def test_initial_values_give_the_solution(domain):
    data = {"t": [0.0], "y": [1.0], "y_t": [0.0]}
    posterior = epgp.fit(epgp.PDE("y'' + 4y = 0"), data, noise=0, domain=domain)
    t = np.linspace(0, 10 if domain else 0.5, 30)
    np.testing.assert_allclose(posterior.predict({"t": t}).mean["y"], np.cos(2 * t), atol=1e-7)


def eddy(points):
    x, y = 2 * points["x"], 2 * points["y"]
    return pd.DataFrame({"u": np.sin(x) * np.cos(y), "v": -np.cos(x) * np.sin(y)})


def test_component_with_every_second_cell_empty():
    sensors, points = points_in(SQUARE, 60), points_in(SQUARE, 100, seed=1)
    data = sensors.join(eddy(sensors))
    data.loc[::2, "v"] = np.nan
    mean = epgp.fit(epgp.PDE("u_x + v_y = 0"), data).predict(points).mean
    assert relative_error(mean[["u", "v"]], eddy(points)) < 1e-2


def test_component_never_observed_gets_wide_intervals():
    sensors, points = points_in(SQUARE, 60), points_in(SQUARE, 100, seed=1)
    data = sensors.assign(u=eddy(sensors)["u"])
    field = epgp.fit(epgp.PDE("u_x + v_y = 0"), data).predict(points)
    assert relative_error(field.mean["u"], eddy(points)["u"]) < 1e-2
    # Any function of x may be added to v.
    assert field.std["v"].median() > max(0.02, 10 * field.std["u"].median())
    assert share_covered(field, "v", eddy(points)["v"]) > 0.8


def test_one_row_leaves_the_rest_open():
    posterior = epgp.fit(heat(), {"t": [5.0], "x": [0.02], "T": [450.0]}, domain=ROD)
    field = posterior.predict({"t": [5.0, 0.0], "x": [0.02, 0.04]})
    assert abs(field.mean["T"].iloc[0] - 450) <= 3 * field.std["T"].iloc[0] + 1e-3
    assert 4.5 < field.std["T"].iloc[1] < np.inf


def test_one_row_without_a_domain_fits():
    row = {"t": [5.0], "x": [0.02]}
    field = epgp.fit(heat(), {**row, "T": [450.0]}, noise=0).predict(row)
    assert field.mean["T"].item() == pytest.approx(450)


@pytest.mark.parametrize("value", [0.0, 21.5])
def test_constant_values(value):
    field = epgp.fit(heat(), points_in(ROD, 30).assign(T=value)).predict(ROD_POINTS)
    np.testing.assert_allclose(field.mean["T"], value, rtol=0, atol=1e-3)
    assert field.std["T"].between(0, 1).all()


def test_integer_columns_equal_float_columns():
    t, x = np.mgrid[0:5, 0:5].reshape(2, -1)
    integers, points = pd.DataFrame({"t": t, "x": x, "T": x**2 + 2 * t}), {"t": [1.5], "x": [2.5]}
    first, second = (epgp.fit(heat(1), d).predict(points) for d in (integers, integers * 1.0))
    pd.testing.assert_frame_equal(first.mean, second.mean)
    assert first.mean["T"].item() == pytest.approx(9.25, abs=1e-3)


def test_sensors_in_one_plane_leave_the_rest_open():
    def potential(points):
        return np.exp(points["z"]) * np.cos(0.6 * points["x"] + 0.8 * points["y"])

    sensors = points_in(SQUARE, 60).assign(z=0.0)
    pde = epgp.PDE("laplace(u) = 0", variables="x y z")
    posterior = epgp.fit(pde, sensors.assign(u=potential(sensors)), domain={"z": (-0.5, 0.5)})
    inside = points_in(SQUARE, 50, seed=1).assign(z=0.0)
    in_plane, above = posterior.predict(inside), posterior.predict(inside.assign(z=0.4))
    assert relative_error(in_plane.mean["u"], potential(inside)) < 1e-2
    # The plane says nothing about the part of the field that is odd in z.
    assert above.std["u"].median() > 10 * in_plane.std["u"].median()
    assert share_covered(above, "u", potential(inside.assign(z=0.4))) > 0.8


def test_no_rows_are_refused():
    with pytest.raises(epgp.EPGPError, match="(?i)no rows|empty"):
        epgp.fit(heat(), rod_readings().head(0))


@pytest.mark.parametrize(
    ("column", "cell"),
    [("x", np.nan), ("t", np.inf), ("x", "left"), ("T", "broken"), ("T", np.inf)],
)
def test_faulty_cell_is_refused_by_row_and_column(column, cell):
    data = rod_readings().astype({column: object if isinstance(cell, str) else float})
    data.loc[36, column] = cell
    with pytest.raises(epgp.EPGPError, match=r"(?i)row 3[67]\b") as refusal:
        epgp.fit(heat(), data)
    assert refusal.match(rf"\b{column}\b")


def test_table_without_an_unknown_is_refused_by_its_columns():
    with pytest.raises(epgp.EPGPError, match="celsius") as refusal:
        epgp.fit(heat(), rod_readings().rename(columns={"T": "celsius"}))
    assert refusal.match(r"\bT\b")


@pytest.mark.parametrize("k", [5, 20, 80])
def test_complex_values_keep_their_imaginary_part(k):
    def wave(points):
        return np.exp(1j * k * (0.6 * points["x"] + 0.8 * points["y"]))

    pde = epgp.PDE("u_xx + u_yy + k^2*u = 0", parameters={"k": k})
    sensors, points = points_in(SQUARE, 300), points_in(SQUARE, 300, seed=1)
    field = epgp.fit(pde, sensors.assign(u=wave(sensors))).predict(points)
    assert relative_error(field.mean["u"], wave(points)) < 1e-2
    assert np.isrealobj(field.std["u"].to_numpy())


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("t", "x"), [(-1e4, 0.02), (5.0, 40.0), (5.0, 1e200)])
def test_prediction_far_outside_is_wide_or_refused_with_the_remedy(t, x):
    posterior = rod_posterior(1.0)
    try:
        field = posterior.predict({"t": [t], "x": [x]})
        mean, std = field.mean["T"].item(), field.std["T"].item()
    except epgp.EPGPError as refusal:
        assert "domain" in str(refusal)
    else:
        assert np.isfinite(mean)
        assert 70 < std < np.inf


def test_prediction_a_quarter_outside_is_always_answered():
    posterior = epgp.fit(heat(), rod_readings(1.0), domain=ROD)
    corners = pd.DataFrame({"t": [-2.5, -2.5, 12.5, 12.5], "x": [-0.01, 0.05, -0.01, 0.05]})
    assert share_covered(posterior.predict(corners), "T", rod_temperature(corners)) >= 0.75


@pytest.mark.parametrize("start", [-10, -40])
def test_domain_that_starts_long_before_a_decay_was_read(start):
    t = np.linspace(0, 3, 36)
    data = {"t": t, "y": 60 * np.exp(-t) + np.random.default_rng(0).normal(0, 0.2, 36)}
    posterior = epgp.fit(epgp.PDE("y'' + 3y' + 2y = 0"), data, domain={"t": (start, 3)})
    assert posterior.predict({"t": 0.5}).mean["y"][0] == pytest.approx(60 * np.exp(-0.5), abs=0.2)
    with pytest.raises(epgp.EPGPError, match="200 time constants"):
        epgp.fit(epgp.PDE("y' = -y"), data, domain={"t": (-200, 3)})


def test_fast_mode_of_a_stiff_system_stays_bounded_before_the_first_reading():
    t = np.linspace(0.4, 5, 30)
    data = {"t": t, "y": np.exp(-t) + np.random.default_rng(0).normal(0, 0.01, 30)}
    posterior = epgp.fit(epgp.PDE("y'' + 51y' + 50y = 0"), data, domain={"t": (0, 5)})
    start = posterior.predict({"t": 0})
    assert abs(start.mean["y"][0] - 1) < 2 * start.std["y"][0] < 20


def test_point_far_behind_a_wall_is_refused():
    ends = ["T = 20 on x = 0", "T = 80 on x = 0.2"]
    data = {"t": [0, 1, 2], "x": [0.05, 0.1, 0.15], "T": [35, 50, 65.1]}
    posterior = epgp.fit(epgp.PDE("T_t = 1e-5*T_xx"), data, conditions=ends)
    with pytest.raises(epgp.EPGPError, match="far behind the wall `T = 80 on x = 0.2`"):
        posterior.predict({"t": 1, "x": 50})
