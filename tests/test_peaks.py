"""Pulses and peaks are resolved, or else named, and the deviations cover their effect."""

import numpy as np
import pytest

from epgp import PDE, FitWarning, fit
from epgp.region.quadrature import source_quadrature
from tests.seeds import seeded

# Each has the integral 1 in z.
SHAPES = [
    "exp(-Z^2)/sqrt(pi)",
    "(step(Z + 0.5) - step(Z - 0.5))",
    "max(0, 1 - abs(Z))",
    "2/pi/(1 + Z^2)^2",
    "(tanh(Z + 0.5) - tanh(Z - 0.5))/2",
]
TIMES, PLACES, MODES = np.linspace(0.6, 1, 9), np.linspace(0.1, 0.9, 9), np.pi * np.arange(1, 99)


def pulse(seed, variable, decades=(5, 7), shapes=SHAPES[:3] + SHAPES[4:]):
    """A formula with the integral 1, and its place."""
    rng = np.random.default_rng(seed)
    width, place = 10 ** -rng.uniform(*decades), round(rng.uniform(0.2, 0.5), 3)
    shape = shapes[seed % len(shapes)].replace("Z", f"(({variable} - {place})/{width})")
    return f"{shape}/{width}", place


def check(name, place, points, right, *arguments, **options):
    with pytest.warns(FitWarning) as caught:
        found = fit(*arguments, **options).predict(points)
    named = [str(w.message).partition(f"narrow peak at {name} = ")[2].split(",")[0] for w in caught]
    assert [float(own) for own in named if own] == pytest.approx([place], rel=3e-3)
    misses, deviations = np.abs(found.mean.iloc[:, 0] - right), found.std.iloc[:, 0]
    assert (misses < 4 * deviations).all()
    assert deviations.median() < 300 * misses.max()


def check_resolved(points, right, *arguments, **options):
    found = fit(*arguments, **options).predict(points)
    misses, deviations = np.abs(found.mean.iloc[:, 0] - right), found.std.iloc[:, 0]
    assert (misses < 4 * deviations + 1e-9).all()
    assert deviations.max() < 1e-4


@seeded(15)
def test_the_quadrature_finds_weak_peaks_beside_a_jump(seed):
    (across, a), (along, b) = (pulse(seed, own, (1.5, 7), SHAPES) for own in "xy")
    (formula,) = PDE(f"u_xx + u_yy = -1e-9*{across}*{along} - step(x + y - 1.5)").sources
    rule = source_quadrature([formula], np.array([[0.0, 0], [1, 1]]), np.zeros(0))
    masses, is_far = (
        np.abs(formula(rule.positions)) * rule.shares,
        rule.positions.sum(axis=1) >= 1.5,
    )
    assert 0.5e-9 < masses[~is_far].sum() < 2e-9
    assert masses[is_far].sum() == pytest.approx(0.125, rel=0.2)


@seeded(3)
def test_a_flash_on_a_wall_is_resolved(seed):
    flux, when = pulse(seed, "t")
    rate = 10.0 ** (seed % 3 - 1)
    right = 1 + 2 * np.cos(np.outer(PLACES, MODES)) @ np.exp(-rate * MODES**2 * (1 - when))
    conditions = ["T_x = 0 on x = 1", f"T_x = -{flux} on x = 0", "T = 293 on t = 0"]
    problem = {"pde": PDE(f"T_t = {rate}*T_xx"), "conditions": conditions, "domain": {"t": (0, 1)}}
    check_resolved({"t": 1, "x": PLACES}, 293 + rate * right, **problem)


@pytest.mark.parametrize("start", [0, 293])
def test_a_far_tail_does_not_underflow(start):
    """The second term is all that evenly spread points read of the flux."""
    flux, when = pulse(0, "t")
    conditions = ["T_x = 0 on x = 1", f"T_x = -{flux} - exp(-500 - t^2) on x = 0"]
    problem = {"conditions": [*conditions, f"T = {start} on t = 0"], "domain": {"t": (0, 1)}}
    right = start + 1 + 2 * np.cos(MODES / 2) @ np.exp(-(MODES**2) * (1 - when))
    check_resolved({"t": 1, "x": [0.5]}, right, PDE("T_t = T_xx"), **problem)


@seeded(1)
def test_a_hot_spot_at_the_start(seed):
    spot, place = pulse(seed, "x")
    right = np.sin(np.outer(PLACES, MODES)) @ (2 * np.sin(MODES * place) * np.exp(-0.02 * MODES**2))
    conditions = ["u = 0 on x = 0", "u = 0 on x = 1", f"u = {spot} on t = 0"]
    problem = {"conditions": conditions, "domain": {"t": (0, 1)}}
    check("x", place, {"t": 0.2, "x": PLACES}, right, PDE("u_t = 0.1*u_xx"), **problem)


@seeded(1)
@pytest.mark.parametrize("has_data", [False, True])
def test_a_dose_in_a_nonlinear_ode_is_resolved(seed, has_data):
    dose, when = pulse(seed, "t")
    right = 1 / (1 / (3 + 1 / (1 + when)) + TIMES - when)
    t = np.linspace(0, 0.15, 12)
    data = {"t": t, "y": 1 / (1 + t) + np.random.default_rng(seed).normal(0, 0.003, 12)}
    given = {"data": data} if has_data else {"conditions": "y = 1 on t = 0"}
    found = fit(PDE(f"y' = 3*{dose} - y^2"), domain={"t": (0, 1)}, **given).predict({"t": TIMES})
    # The truth is that of an instant dose.
    assert (np.abs(found.mean["y"] - right) < 4 * found.std["y"] + 1e-4).all()
    assert found.std["y"].max() < 0.003


@seeded(2)
def test_a_pulse_in_a_rate_of_growth_is_resolved(seed):
    boost, _ = pulse(seed, "t")
    problem = {"conditions": "y = 1 on t = 0", "domain": {"t": (0, 1)}}
    found = fit(PDE(f"y' = (1 + 9*{boost})*y"), **problem).predict({"t": TIMES})
    np.testing.assert_allclose(found.mean["y"], np.exp(TIMES + 9), rtol=1e-8)


def test_a_kink_is_named_and_is_no_disagreement():
    """The kink lies within a few hundredths of the box from the wall."""
    conditions = ["V = max(x - 50, 0) on t = 0", "V = 0 on x = 0"]
    with pytest.warns(FitWarning, match="kink at x = 50,") as caught:
        domain = {"t": (0, 1), "x": (0, 2000)}
        fit(PDE("V_t = 50*V_xx"), conditions=conditions, domain=domain, tolerance=1e-6)
    assert not any("disagree" in str(own.message) for own in caught)


def test_the_stress_at_a_regular_corner_has_a_small_deviation():
    """The benchmark LE1 of NAFEMS, whose reference is 92.7 MPa."""
    sx, sy, shear = "(u_x + 0.3*v_y)/0.91", "(v_y + 0.3*u_x)/0.91", "(u_y + v_x)/2.6"
    walls = ["x > 0", "y > 0", "u = 0 on x = 0", "v = 0 on y = 0"]
    walls += [f"{shear} = 0 on {name} = 0" for name in "xy"]
    for rim, load in (("x^2/4 + y^2 = 1", 0), ("(x/3.25)^2 + (y/2.75)^2 = 1", 10)):
        walls += [f"{sx}*nx + {shear}*ny = {load}*nx on {rim}"]
        walls += [f"{shear}*nx + {sy}*ny = {load}*ny on {rim}"]
    pde = PDE(f"({sx})_x + ({shear})_y = 0; ({shear})_x + ({sy})_y = 0")
    found = fit(pde, conditions=walls).predict({"x": 2 + np.array([0, 1e-4, 2e-4]), "y": 0}, sy)
    (corner, near, further), deviation = found.mean.iloc[:, 0], found.std.iloc[0, 0]
    assert corner == pytest.approx(92.7, abs=0.06)
    assert abs(corner - (2 * near - further)) < 4 * deviation < 0.2
