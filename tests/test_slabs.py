"""Every mode between two walls, against series whose levels are bracketed one by one."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

import epgp
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error")
pi = np.pi
UNIT = {"t": (0, 1), "x": (0, 1)}
SUPPORTS = {"clamped": (0, 1), "pinned": (0, 2), "free": (2, 3), "sliding": (1, 3)}


def scatter(rng, rows):
    return pd.DataFrame(rng.random((rows, 2)), columns=["t", "x"])


def robin_levels(biot, count):
    """k·tan k = Bi has one root in each (nπ, nπ + π/2)."""
    return np.array(
        [
            brentq(lambda k: k * np.sin(k) - biot * np.cos(k), n * pi, (n + 0.5) * pi, xtol=1e-15)
            for n in range(count)
        ]
    )


def robin_walls(biot, side):
    return [f"u_x = 0 on x = {1 - side}", f"u_n + {biot!r}*u = 0 on x = {side}"]


@pytest.mark.parametrize("biot", [0.01, 1.0, 100.0])
def test_a_convective_slab_cools_as_its_series_does(biot):
    k = robin_levels(biot, 40)
    expected = np.sum(4 * np.sin(k) / (2 * k + np.sin(2 * k)) * np.exp(-0.5 * k**2))
    conditions = [*robin_walls(biot, 1), "u = 1 on t = 0"]
    posterior = epgp.fit(epgp.PDE("u_t = u_xx"), conditions=conditions, domain=UNIT)
    found = posterior.predict({"t": [0.5], "x": [0.0]})
    assert abs(found.mean["u"][0] - expected) < 4 * found.std["u"][0] < 1e-9


@seeded(3)
@pytest.mark.parametrize("equation", ["u_t = 0.05*u_xx", "u_tt = u_xx"])
def test_robin_slabs_have_every_mode(equation, seed):
    rng = np.random.default_rng(seed)
    biot, side = float(10 ** (seed % 7 - 3 + rng.uniform(-0.4, 0.4))), seed % 2
    k, sizes = robin_levels(biot, 5), rng.uniform(0.5, 1, 5)

    def truth(points):
        t, x = points.to_numpy().T[..., None]
        history = np.cos(k * t + sizes) if "tt" in equation else np.exp(-0.05 * k**2 * t)
        return history * np.cos(k * (x if side else 1 - x)) @ sizes

    data, test, walls = scatter(rng, 60), scatter(rng, 100), robin_walls(biot, side)
    posterior = epgp.fit(
        epgp.PDE(equation), data.assign(u=truth(data)), conditions=walls, domain=UNIT
    )
    assert all(f"{text}: exact" in posterior.summary() for text in walls)
    assert posterior.predict(test).mean["u"].to_numpy() == pytest.approx(truth(test), abs=1e-6)


def support_conditions(ends):
    return [
        f"u{'_' * (order > 0)}{'x' * order} = 0 on x = {x}"
        for x, end in enumerate(ends)
        for order in SUPPORTS[end]
    ]


def beam_shapes(k, x, order=0):
    """cos, sin and the two decays, differentiated and divided by k^order."""
    turned = k * x + order * pi / 2
    decays = [(-1) ** order * np.exp(-k * x), np.exp(k * (x - 1))]
    return np.stack([np.cos(turned), np.sin(turned), *decays], axis=-1)


@pytest.mark.parametrize("ends", [*combinations_with_replacement(SUPPORTS, 2)], ids="-".join)
def test_vibrating_beams_have_every_mode(ends):
    def rows(k):
        return [beam_shapes(k, x, order) for x, end in enumerate(ends) for order in SUPPORTS[end]]

    def determinant(k):
        return np.linalg.det(rows(k))

    grid = np.arange(0.5, 13, 0.1)
    changes = np.flatnonzero(np.diff(np.sign([determinant(k) for k in grid])))
    levels = [brentq(determinant, grid[i], grid[i + 1], xtol=1e-15) for i in changes]

    def truth(points):
        t, x = points.to_numpy().T
        return sum(
            np.cos(0.1 * k**2 * t + k) * (beam_shapes(k, x) @ np.linalg.svd(rows(k))[2][-1])
            for k in levels
        )

    rng = np.random.default_rng(0)
    data, test, walls = scatter(rng, 60), scatter(rng, 100), support_conditions(ends)
    pde = epgp.PDE("u_tt + 0.01*u_xxxx = 0")
    posterior = epgp.fit(pde, data.assign(u=truth(data)), conditions=walls, domain=UNIT)
    assert all(f"{text}: exact" in posterior.summary() for text in walls)
    assert posterior.predict(test).mean["u"].to_numpy() == pytest.approx(truth(test), abs=1e-6)


@pytest.mark.parametrize("ends", [*combinations_with_replacement(SUPPORTS, 2)], ids="-".join)
def test_loaded_beams_bend_or_cannot_stand(ends):
    terms = [np.polynomial.Polynomial.basis(power) for power in range(5)]
    rows = np.array(
        [[p.deriv(n)(x) for p in terms] for x, end in enumerate(ends) for n in SUPPORTS[end]]
    )
    pde, conditions = epgp.PDE("u_xxxx = -1"), support_conditions(ends)
    if np.linalg.matrix_rank(rows[:, :4]) < 4:
        with pytest.raises(epgp.EPGPError, match="contradict"):
            epgp.fit(pde, conditions=conditions)
        return
    powers, x = np.append(np.linalg.solve(rows[:, :4], rows[:, 4]), -1) / 24, np.linspace(0, 1, 9)
    found = epgp.fit(pde, conditions=conditions).predict({"x": x}).mean["u"]
    assert found.to_numpy() == pytest.approx(np.polyval(powers[::-1], x), abs=1e-10)


@pytest.mark.parametrize("mode", [1, 2, 3, 6])
def test_a_free_load_between_walls_has_every_mode(mode):
    x = np.linspace(0, 1, 100)
    pde, walls = epgp.PDE("u_xx = q", unknowns="u q"), ["u = 0 on x = 0", "u = 0 on x = 1"]
    posterior = epgp.fit(pde, {"x": x, "u": np.sin(mode * pi * x)}, conditions=walls)
    found = posterior.predict({"x": x}).mean["q"].to_numpy()
    assert -found / (mode * pi) ** 2 == pytest.approx(np.sin(mode * pi * x), abs=1e-7)


def test_a_box_with_very_unequal_diffusion():
    pde = epgp.PDE("u_t = u_xx/(500*pi)^2 + u_yy/pi^2")
    walls = [f"u = 0 on {axis} = {edge}" for axis in "xy" for edge in (0, 1)]
    start = "u = sin(20*pi*x)*sin(pi*y) on t = 0"
    posterior = epgp.fit(pde, conditions=[*walls, start], domain={"t": (0, 5)})
    found = posterior.predict({"t": [1.0], "x": [0.025], "y": [0.5]}).mean["u"][0]
    assert found == pytest.approx(np.exp(-1 - (20 / 500) ** 2), abs=1e-6)


def test_a_plucked_string_at_many_times():
    conditions = ["u = 0 on x = 0", "u = 0 on x = 1", "u = x*(1-x) on t = 0", "u_t = 0 on t = 0"]
    posterior = epgp.fit(epgp.PDE("u_tt = u_xx"), conditions=conditions, domain={"t": (0, 2)})
    found = posterior.predict({"t": np.linspace(0, 2, 20001), "x": np.full(20001, 0.5)})
    assert found.mean["u"][10000] == pytest.approx(-0.25, abs=1e-5)
