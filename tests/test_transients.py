"""Diffusion from a start in the plane and in space, against exact series and transforms."""

import numpy as np
import pytest
from scipy.special import erfc, iv, kv

import epgp
from benchmarks.transients import TASKS, round_transfer, slab, step_response
from epgp import PDE, Unknown
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error::epgp.FitWarning")

HEAT, RIM, AT_REST = PDE("u_t = u_xx + u_yy"), "x^2 + y^2 = 1", "u = 0 on t = 0"
UNIT_TIME = {"t": (0, 1)}


def assert_solves(posterior, points, truth, tolerance, quantity="u"):
    found = posterior.predict(points, quantity)
    errors, size = np.abs(found.mean[quantity] - truth), np.abs(truth).max()
    assert errors.max() < tolerance * size
    assert np.all(errors < 4 * found.std[quantity] + 1e-10 * size)
    assert np.median(found.std[quantity]) < 10 * tolerance * size


def in_ring(inner, outer, rng, count=40):
    r, angles = rng.uniform(inner, outer, count), 7 * rng.random(count)
    return r, {"t": 100 ** -rng.random(count), "x": r * np.cos(angles), "y": r * np.sin(angles)}


@pytest.mark.parametrize("name", ["ball", "on-and-off"])
def test_round_bodies(name):
    problem = TASKS[name](name)
    assert_solves(problem.fit(), problem.points[:50], problem.truth["u"][:50], 1e-9)


def test_a_quenched_square_is_uncertain_only_just_after_the_start_and_beside_a_wall(tmp_path):
    problem = TASKS["square"]("square")
    problem.fit(tolerance=1e-3).save(tmp_path / "square.epgp")
    posterior = epgp.load(tmp_path / "square.epgp")
    assert_solves(posterior, problem.points[:50], problem.truth["u"][:50], 1e-3)
    t, x = np.array([1e-13, 1e-13, 0.01, 0]), np.array([3e-7, 0.5, 3e-7, 0.5])
    found = posterior.predict({"t": t, "x": x, "y": 0.4})
    truth = slab(t + 1e-300, x) * slab(t + 1e-300, 0.4)
    assert np.all(np.abs(found.mean["u"] - truth) < 2 * found.std["u"])
    assert found.std["u"][0] > 0.1 and found.std["u"][1:].max() < 3e-3


@seeded(1)
def test_random_holes_with_walls_of_each_kind(seed):
    """The field is a decaying wave, which no single steady solve knows."""
    rng = np.random.default_rng(seed)
    (a, b), decay = rng.uniform(0.5, 2, 2).tolist(), float(rng.random())
    course, phase = f"exp(-{a * a + b * b + decay!r}*t)", f"{a!r}*x + {b!r}*y"
    value, slope = f"{course}*cos({phase})", f"-{course}*({a!r}*nx + {b!r}*ny)*sin({phase})"
    first, second = (
        f"(x - ({x!r}))^2 + y^2 = 0.04" for x in rng.uniform([0.3, -0.5], [0.5, -0.3]).tolist()
    )
    conditions = [f"u = cos({phase}) on t = 0", f"u = {value} on {RIM}"]
    conditions += [f"u_n = {slope} on {first}", f"u_n + 2*u = {slope} + 2*{value} on {second}"]
    pde = PDE(f"u_t = u_xx + u_yy - {decay!r}*u")
    posterior = epgp.fit(pde, conditions=conditions, domain=UNIT_TIME, tolerance=1e-3)
    _, p = in_ring(0.75, 1, rng)
    truth = np.exp(-(a * a + b * b + decay) * p["t"]) * np.cos(a * p["x"] + b * p["y"])
    assert_solves(posterior, p, truth, 2e-3)


def test_heat_reaches_an_inclusion():
    pde = PDE(
        "u_t = div(k*grad(u))",
        variables="t x y",
        parameters={"k": {"x^2 + y^2 < 1": 4, "x^2 + y^2 > 1": 1}},
    )
    posterior = epgp.fit(pde, conditions=["u = 1 on x^2 + y^2 = 4", AT_REST], domain=UNIT_TIME)
    r, points = in_ring(0, 2, np.random.default_rng(0))

    def transfer(s):
        k = np.sqrt(s)
        ratio = 2 * iv(1, k / 2) / iv(0, k / 2)
        back = (iv(1, k) - ratio * iv(0, k)) / (kv(1, k) + ratio * kv(0, k))
        at = [iv(0, k * own) + back * kv(0, k * own) for own in (1, r, 2)]
        return np.where(r < 1, at[0] * iv(0, k * r / 2) / iv(0, k / 2), at[1]) / at[2]

    assert_solves(posterior, points, step_response(transfer, points["t"]), 1e-9)


def test_a_logged_wall_value_and_the_flux_that_it_drives():
    rng = np.random.default_rng(0)
    log = {"t": np.linspace(0, 1, 11), "W": np.append(0, rng.normal(size=10))}
    pde = PDE("u_t = u_xx + u_yy", inputs={"W": "linear"})
    conditions = ["u = W on y = 0", AT_REST, "u = 0 at infinity"]
    posterior = epgp.fit(pde, log, conditions=conditions, domain={"x": (0, 1), "y": (0, 1)})
    t, bends = rng.random(30), np.diff(np.diff(log["W"]), prepend=0) * 10
    since = np.maximum(t[:, None] - log["t"][:-1], 1e-200)
    depth = 0.2 / (2 * np.sqrt(since))
    slopes = 0.2 * erfc(depth) - 2 * np.sqrt(since / np.pi) * np.exp(-(depth**2))
    found = posterior.predict({"t": t, "x": 0.5, "y": 0.2}, "u_y").mean["u_y"]
    np.testing.assert_allclose(found, slopes @ bends, atol=1e-8)


@seeded(1)
def test_a_quenched_cylinder_gives_its_diffusivity(seed):
    rng = np.random.default_rng(seed)
    diffusivity, (r, points) = rng.uniform(0.1, 1), in_ring(0, 1, rng)
    truth = 1 - step_response(round_transfer(r, 2), diffusivity * points["t"])
    pde = PDE("u_t = D*(u_xx + u_yy)", parameters={"D": Unknown()})
    data = points | {"u": truth + 0.01 * rng.normal(size=len(r))}
    found = epgp.fit(pde, data, conditions=["u = 1 on t = 0", f"u = 0 on {RIM}"]).parameters["D"]
    assert abs(found.value - diffusivity) < 4 * found.std < 0.1 * diffusivity
