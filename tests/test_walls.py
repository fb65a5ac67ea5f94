"""Boundary conditions, initial values and sources, against exact solutions."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import jn_zeros, jv

import epgp

SQUARE = ["x = 0", "x = 1", "y = 0", "y = 1"]
WAVE_2D = epgp.PDE("u_tt = u_xx + u_yy")
HEAT = epgp.PDE("u_t = u_xx")
pi, sin, cos, exp = np.pi, np.sin, np.cos, np.exp


def scatter(variables, rows, seed=0, inside=None):
    points = pd.DataFrame(np.random.default_rng(seed).random((4 * rows, len(variables))))
    points.columns = list(variables)
    return (points if inside is None else points[inside(points)]).head(rows)


def error(posterior, truth, points):
    expected = pd.DataFrame(truth(points))
    found = posterior.predict(points, list(expected)).mean
    return np.abs(found.to_numpy() - expected.to_numpy()).max() / np.abs(expected.to_numpy()).max()


def fit_to(pde, truth, points, conditions, **options):
    domain = dict.fromkeys(points, (0, 1))
    data = points.assign(**truth(points))
    return epgp.fit(pde, data, conditions=conditions, domain=domain, **options)


def largest_sample(process, points, quantity):
    return float(abs(process.sample(points, n=3, quantities=[quantity])[quantity]).max())


def assert_exact(posterior, conditions):
    assert all(f"{text}: exact" in posterior.summary() for text in conditions)


def test_robin_rod():
    roots = [
        brentq(lambda k: k * cos(k) + 2 * sin(k), (n + 0.5) * pi, (n + 1) * pi) for n in (0, 1)
    ]

    def truth(p):
        return {"u": sum(exp(-(k**2) * p.t) * sin(k * p.x) for k in roots)}

    walls = ["u = 0 on x = 0", "u_n + 2*u = 0 on x = 1"]
    posterior = fit_to(HEAT, truth, scatter("tx", 40), walls)
    assert_exact(posterior, walls)
    assert error(posterior, truth, scatter("tx", 50, 1)) < 1e-6


def test_a_robin_wall_that_feeds_in_has_a_growing_mode():
    rate = brentq(lambda k: k - 2 * np.tanh(k), 0.5, 3)

    def truth(p):
        return {"u": exp(rate**2 * p.t) * np.sinh(rate * p.x)}

    posterior = fit_to(HEAT, truth, scatter("tx", 30), ["u = 0 on x = 0", "u_n = 2*u on x = 1"])
    assert error(posterior, truth, scatter("tx", 50, 1)) < 1e-8


def test_simply_supported_beam():
    walls = [f"{name} = 0 on x = {end}" for name in ("w", "w_xx") for end in (0, 1)]
    start = ["w = sin(pi*x) + 0.2*sin(3*pi*x) on t = 0", "w_t = 0 on t = 0"]
    posterior = epgp.fit(
        epgp.PDE("w_tt + w_xxxx = 0"), conditions=walls + start, domain={"t": (0, 1)}
    )

    def truth(p):
        return {"w": sum(a * sin(k * p.x) * cos(k**2 * p.t) for a, k in ((1, pi), (0.2, 3 * pi)))}

    assert_exact(posterior, walls)
    assert error(posterior, truth, scatter("tx", 50)) < 1e-6


def test_simply_supported_plate():
    walls = [
        f"{name} = 0 on {v} = {end}" for v in "xy" for name in ("w", f"w_{v}{v}") for end in (0, 1)
    ]

    def truth(p):
        modes = ((1, 1), (2, 1))
        swings = (cos(0.2 * pi**2 * (m * m + n * n) * p.t + m) for m, n in modes)
        shapes = (sin(m * pi * p.x) * sin(n * pi * p.y) for m, n in modes)
        return {"w": sum(map(np.multiply, shapes, swings))}

    plate = epgp.PDE("w_tt + 0.04*(w_xxxx + 2*w_xxyy + w_yyyy) = 0")
    posterior = fit_to(plate, truth, scatter("txy", 40), walls)
    assert_exact(posterior, walls)
    assert error(posterior, truth, scatter("txy", 50, 1)) < 1e-8


def test_maxwell_cavity_mode():
    def truth(p):
        rate, zero = pi * np.sqrt(5), 0 * p.t
        swing = sin(rate * p.t) / rate
        return {
            "Ex": zero,
            "Ey": zero,
            "Ez": sin(pi * p.x) * sin(2 * pi * p.y) * cos(rate * p.t),
            "Bx": -2 * pi * sin(pi * p.x) * cos(2 * pi * p.y) * swing,
            "By": pi * cos(pi * p.x) * sin(2 * pi * p.y) * swing,
            "Bz": zero,
        }

    walls = [f"cross(E, n) = 0 on {axis} = {end}" for axis in "xyz" for end in (0, 1)]
    posterior = fit_to(epgp.catalog.maxwell(), truth, scatter("txyz", 20), walls)
    assert_exact(posterior, walls)
    assert error(posterior, truth, scatter("txyz", 50, 1)) < 1e-8


def test_wave_in_space_at_a_neumann_wall():
    def truth(p):
        return {"u": cos(2 * p.z) * sin(p.x + 2 * p.y - 3 * p.t)}

    wave = epgp.PDE("u_tt = u_xx + u_yy + u_zz")
    posterior = fit_to(wave, truth, scatter("txyz", 60), ["u_n = 0 on z = 0"], noise=1e-6)
    assert error(posterior, truth, scatter("txyz", 50, 1)) < 1e-4
    assert largest_sample(posterior, scatter("txyz", 50).assign(z=0), "u_z") < 1e-11


def test_right_isosceles_triangle():
    def truth(p):
        shape = sin(pi * p.x) * sin(2 * pi * p.y) + sin(2 * pi * p.x) * sin(pi * p.y)
        return {"u": shape * cos(np.sqrt(5) * pi * p.t + 1)}

    def inside(p):
        return p.x + p.y < 1

    walls = [f"u = 0 on {side}" for side in ("x = 0", "y = 0", "x + y = 1")]
    posterior = fit_to(WAVE_2D, truth, scatter("txy", 40, 0, inside), walls)
    assert_exact(posterior, walls)
    assert error(posterior, truth, scatter("txy", 50, 1, inside)) < 1e-8


def test_sector_has_exact_sides_and_a_measured_arc():
    root = jn_zeros(4, 1)[0]

    def truth(p):
        shape = jv(4, root * np.hypot(p.x, p.y)) * sin(4 * np.arctan2(p.y, p.x))
        return {"u": shape * cos(root * p.t)}

    def inside(p):
        return (p.y < p.x) & (p.x**2 + p.y**2 < 1)

    walls = ["u = 0 on y = 0", "u = 0 on y = x", "u = 0 on x^2 + y^2 = 1"]
    posterior = fit_to(WAVE_2D, truth, scatter("txy", 80, 0, inside), walls, method="epgp")
    assert_exact(posterior, walls[:2])
    assert f"{walls[2]}: as data, relative residual" in posterior.summary()
    assert error(posterior, truth, scatter("txy", 50, 1, inside)) < 1e-4


def test_divergence_free_flow_in_a_box():
    def truth(p):
        return {"u": 2 * sin(pi * p.x) * cos(2 * pi * p.y), "v": -cos(pi * p.x) * sin(2 * pi * p.y)}

    walls = [f"{'u' if side[0] == 'x' else 'v'} = 0 on {side}" for side in SQUARE]
    posterior = fit_to(epgp.PDE("u_x + v_y = 0"), truth, scatter("xy", 25), walls)
    assert largest_sample(posterior, {"x": 0, "y": np.linspace(0, 1, 9)}, "u") < 1e-6
    assert error(posterior, truth, scatter("xy", 50, 1)) < 1e-8


def test_poisson_with_a_source():
    pde = epgp.PDE("u_xx + u_yy = 2*x*(x - 1) + 2*y*(y - 1)")
    posterior = epgp.fit(pde, conditions=[f"u = 0 on {side}" for side in SQUARE])
    truth = lambda p: {"u": p.x * (1 - p.x) * p.y * (1 - p.y)}  # noqa: E731
    assert error(posterior, truth, scatter("xy", 50)) < 1e-8


def test_a_source_that_is_no_exponential_reports_its_residual():
    pde = epgp.PDE("u_t + u_x + u_y = 1/(1 + t^2)")
    start = {"t": [0.0], "x": [0.0], "y": [0.0], "u": [0.0]}
    posterior = epgp.fit(pde, start, noise=0, domain=dict.fromkeys("txy", (0, 1)))
    slopes = posterior.predict(points := scatter("txy", 50), "u_t + u_x + u_y").mean.iloc[:, 0]
    assert np.abs(slopes - 1 / (1 + points.t**2)).max() < 1e-7
    assert "source: approximated, relative residual" in posterior.summary()


def test_resonantly_forced_oscillator():
    start = ["y = 0 on t = 0", "y' = 0 on t = 0"]
    posterior = epgp.fit(epgp.PDE("y'' + 4*y = cos(2*t)"), conditions=start, domain={"t": (0, 30)})
    assert error(posterior, lambda p: {"y": p.t * sin(2 * p.t) / 4}, 30 * scatter("t", 50)) < 1e-10


def test_walls_with_values_stay_exact():
    walls = ["u = 1 on x = 0", "u = 3 on x = 1"]
    start = "u = 1 + 2*x + sin(pi*x) on t = 0"
    posterior = epgp.fit(HEAT, conditions=[*walls, start], domain={"t": (0, 1)})
    assert_exact(posterior, walls)
    truth = lambda p: {"u": 1 + 2 * p.x + exp(-(pi**2) * p.t) * sin(pi * p.x)}  # noqa: E731
    assert error(posterior, truth, scatter("tx", 50)) < 1e-8


def test_periodic_drift_and_an_initial_speed():
    conditions = ["periodic x in (0, 1)", "u = 0 on t = 0", "u_t = 1 + cos(2*pi*x) on t = 0"]
    posterior = epgp.fit(epgp.PDE("u_tt = u_xx"), conditions=conditions, domain={"t": (0, 1)})
    truth = lambda p: {"u": p.t + cos(2 * pi * p.x) * sin(2 * pi * p.t) / (2 * pi)}  # noqa: E731
    assert error(posterior, truth, scatter("tx", 50)) < 1e-7


def test_drift_between_walls():
    def truth(p):
        return {"u": exp(p.x - (1 + pi**2) * p.t) * sin(pi * p.x)}

    walls = ["u = 0 on x = 0", "u = 0 on x = 1"]
    posterior = fit_to(epgp.PDE("u_t + 2*u_x = u_xx"), truth, scatter("tx", 30), walls)
    assert_exact(posterior, walls)
    assert error(posterior, truth, scatter("tx", 50, 1)) < 1e-7


def test_a_coefficient_is_learned_between_walls():
    def truth(p):
        return {"u": sum(exp(-0.1 * k**2 * p.t) * cos(k * p.x) for k in (pi, 2 * pi))}

    pde = epgp.PDE("u_t = a*u_xx", parameters={"a": epgp.Unknown()})
    walls = ["u_n = 0 on x = 0", "u_n = 0 on x = 1"]
    posterior = fit_to(pde, truth, scatter("tx", 40), walls, noise=1e-4)
    assert posterior.parameters["a"].value == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("sides", [2, 3, 6])
def test_prior_samples_vanish_on_a_wedge(sides):
    edge = f"{sin(pi / sides)!s}*x = {cos(pi / sides)!s}*y"
    conditions = ["u = 0 on y = 0", f"u = 0 on {edge}", edge.replace("=", ">")]
    prior = epgp.Prior(
        WAVE_2D, domain=dict.fromkeys("txy", (0, 1)), conditions=conditions, features=100
    )
    points = scatter("txy", 30)
    on_edge = points.assign(x=points.x * cos(pi / sides), y=points.x * sin(pi / sides))
    assert largest_sample(prior, on_edge, "u") < 1e-12 < 0.1 < largest_sample(prior, points, "u")


def test_energy_is_constant_over_a_hundred_crossings():
    walls = [f"{'u' if side[0] == 'x' else 'u_n'} = 0 on {side}" for side in SQUARE]
    prior = epgp.Prior(WAVE_2D, domain={"t": (0, 100)}, conditions=walls, lengthscale=0.15)
    cells = (np.arange(48) + 0.5) / 48
    t, x, y = np.meshgrid(np.linspace(0, 100, 7), cells, cells, indexing="ij")
    slopes = prior.sample({"t": t, "x": x, "y": y}, quantities=["u_t", "u_x", "u_y"])
    energy = (slopes.to_dataarray().to_numpy().reshape(3, 7, -1) ** 2).sum(axis=(0, 2))
    assert np.ptp(energy) < 1e-10 * energy[0]


def test_an_open_problem_has_wide_intervals():
    conditions = ["u = 0 on x = 0", "u = 0 on x = 1", "u = sin(pi*x) on t = 0"]
    posterior = epgp.fit(epgp.PDE("u_tt = u_xx"), conditions=conditions, domain={"t": (0, 1)})
    start, later = posterior.predict({"t": [0, 0.5], "x": 0.5}).std["u"]
    assert start < 1e-6 < 0.1 < later


def test_a_jump_is_reported_as_not_converged():
    conditions = ["u = 0 on x = 0", "u = 0 on x = 1", "u = sign(x - 0.4) on t = 0"]
    with pytest.warns(UserWarning, match="conditions hold only"):
        posterior = epgp.fit(HEAT, conditions=conditions, domain={"t": (0, 0.1)}, method="epgp")
    assert "has not converged" in posterior.summary()


@pytest.mark.parametrize(
    ("equation", "conditions"),
    [
        ("y'' + y = 0", ["y = 0 on t = 0", "y = 1 on t = pi"]),
        ("u_t = u_xx", ["u = 0 on x = 0", "u = 1 on x = 0"]),
    ],
)
def test_contradictions_are_named(equation, conditions):
    pde = epgp.PDE(equation)
    with pytest.raises(epgp.EPGPError) as refusal:
        epgp.fit(pde, conditions=conditions, domain=dict.fromkeys(pde.variables, (0, 4)))
    assert all(text in str(refusal.value) for text in conditions)


def test_data_on_both_sides_of_a_wall_are_refused():
    data = {"t": [0, 1, 2, 3], "x": [1, 2, -1, 3], "u": [1, 2, 3, 4]}
    with pytest.raises(epgp.EPGPError, match=r"u = 0 on x = 0.*\b3\b"):
        epgp.fit(HEAT, data, conditions=["u = 0 on x = 0"])
