"""Eigenvalues and modes, against their formulas."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import iv, jn_zeros, jv, yv

import epgp
from epgp import PDE, EPGPError, FitWarning, Unknown
from tests.outlines import write_sector
from tests.seeds import seeded

DRUM = PDE("u_xx + u_yy + k^2*u = 0", parameters={"k": Unknown()})
ENDS, CIRCLE = ["u = 0 on x = 0", "u = 0 on x = 1"], "x^2 + y^2 = 1"
pytestmark = pytest.mark.filterwarnings("error::epgp.FitWarning")


def system(equations, bounds=None, variables=None, **given):
    return PDE(equations, variables=variables, parameters={"k": Unknown(bounds=bounds), **given})


def roots(function, highest):
    k = np.linspace(0.05, highest, 1000)
    return [
        brentq(function, *k[n : n + 2], xtol=1e-15)
        for n in np.flatnonzero(np.diff(function(k) > 0))
    ]


def assert_modes(pde, conditions, truth, **options):
    found = epgp.modes(pde, conditions, len(truth), **options)
    values, stds = np.array(
        [[own.parameters["k"].value, own.parameters["k"].std] for own in found]
    ).T
    size = np.abs(truth).max()
    np.testing.assert_allclose(values, truth, atol=1e-8 * size, rtol=0)
    assert (np.abs(values - truth) <= 3 * stds + 1e-13 * size).all()
    return found


@seeded(1)
def test_rectangles(seed):
    rng = np.random.default_rng(seed)
    height, ratio, are_held = 10 ** rng.uniform(-2, 2), rng.uniform(1, 3), rng.integers(0, 2, 4)
    walls = "x = 0", f"x = {ratio * height}", "y = 0", f"y = {height}"
    conditions = [
        f"{'u' if held else 'u_n'} = 0 on {w}" for held, w in zip(are_held, walls, strict=True)
    ]
    across, up = np.arange(9) + are_held.reshape(2, 2).mean(axis=1)[:, None]
    assert_modes(
        DRUM, conditions, np.sort(np.hypot.outer(across / ratio, up), None)[:4] * np.pi / height
    )


@seeded(1)
def test_sectors(seed, tmp_path):
    angle = np.random.default_rng(seed).uniform(0.7, 5.8)
    zeros = [k for m in range(1, 6) for k in roots(lambda k, m=m: jv(m * np.pi / angle, k), 25)]
    shapes = {"rim": write_sector(tmp_path / "sector.dxf", 2, angle)}
    assert_modes(DRUM, "u = 0 on rim", np.sort(zeros)[:3] / 2, shapes=shapes)


@seeded(1)
def test_rings(seed):
    inner = np.random.default_rng(seed).uniform(0.1, 0.7)

    def zeros(m):
        return roots(lambda k: jv(m, k) * yv(m, inner * k) - jv(m, inner * k) * yv(m, k), 15)

    conditions = [f"u = 0 on {CIRCLE}", f"u = 0 on x^2 + y^2 = {inner**2}"]
    assert_modes(DRUM, conditions, np.sort([k for m in range(-5, 6) for k in zeros(abs(m))])[:5])


def test_repeated_modes_are_orthonormal_and_are_saved(tmp_path):
    first, second = jn_zeros(0, 1)[0], jn_zeros(1, 1)[0]
    found = assert_modes(DRUM, f"u = 0 on {CIRCLE}", np.array([first, second, second]))
    found[0].save(tmp_path / "mode.epgp")
    centre = epgp.load(tmp_path / "mode.epgp").predict({"x": 0, "y": 0})
    assert abs(centre.mean["u"][0] - 1 / jv(1, first)) < 3 * centre.std["u"][0] < 1e-7
    points = {"x": [0.5, 0], "y": [0, 0.5]}
    pair = np.array([own.predict(points).mean["u"] for own in found[1:]])
    size = 2 * (jv(1, second / 2) / jv(2, second)) ** 2
    np.testing.assert_allclose(pair @ pair.T, size * np.eye(2), atol=1e-7)


BEAM = ["w_xx = 0 on x = 1", "w_xxx = 0 on x = 1"]
SQUARES = (np.pi * np.arange(4)) ** 2
CASES = {
    "a cantilever": (
        system("w_xxxx = k*w"),
        ["w = 0 on x = 0", "w_x = 0 on x = 0", *BEAM],
        np.array(roots(lambda b: np.cos(b) + 1 / np.cosh(b), 12)) ** 4,
    ),
    "a free beam": (
        system("w_xxxx = 9*k^2*w"),
        [*(own.replace("1", "0") for own in BEAM), *BEAM],
        np.array([0, 0, *roots(lambda b: np.cos(b) - 1 / np.cosh(b), 9)]) ** 2 / 3,
    ),
    "an ODE with primes": (system("u'' + k*u = 0"), ["u(0) = 0", "u(1) = 0"], SQUARES[1:]),
    "falling values": (system("u_xx = k*u"), ENDS, -SQUARES[:0:-1]),
    "a factor on the derivative": (system("k*u_xx + u = 0"), ENDS, 1 / SQUARES[:0:-1]),
    "convection": (system("u_xx + 4*u_x + k*u = 0"), ENDS, 4 + SQUARES[1:]),
    "bounds": (system("u_xx + k*u = 0", (20, np.inf)), ENDS, SQUARES[2:]),
    "a mass at the end": (
        system("u_xx + k^2*u = 0"),
        ["u = 0 on x = 0", "u_x = k^2*u on x = 1"],
        roots(lambda k: np.cos(k) - k * np.sin(k), 7),
    ),
    "a mode that clings to a wall": (
        system("u_xx + k*u = 0"),
        ["u_n = 200*u on x = 0", "u = 0 on x = 1"],
        [-4e4, roots(lambda k: k * np.cos(k) - 200 * np.sin(k), 4)[0] ** 2],
    ),
    "two layers": (
        system("u_xx + k^2*r*u = 0", r={"x < 0.5": 1, "x > 0.5": 9}),
        ENDS,
        roots(lambda k: np.cos(k / 2) * np.sin(1.5 * k) + 3 * np.sin(k / 2) * np.cos(1.5 * k), 6),
    ),
    "Steklov": (system("u_xx + u_yy = 0"), f"u_n = k*u on {CIRCLE}", [0, 1, 1, 2]),
    "a clamped disc": (
        system("laplace(laplace(w)) = k*w", variables="x y"),
        [f"w = 0 on {CIRCLE}", f"w_n = 0 on {CIRCLE}"],
        [roots(lambda b: jv(0, b) * iv(1, b) + iv(0, b) * jv(1, b), 4)[0] ** 4],
    ),
    "Stokes": (
        system("u_xx + u_yy + k*u = p_x; v_xx + v_yy + k*v = p_y; u_x + v_y = 0"),
        f"[u, v] = 0 on {CIRCLE}",
        np.array([*jn_zeros(1, 1), *jn_zeros(2, 1)]) ** 2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_other_problems(name):
    pde, conditions, truth = CASES[name]
    assert_modes(pde, conditions, np.array(truth))


def test_a_short_list_is_said_to_be_so():
    with pytest.warns(FitWarning, match="Only 2 of 3"):
        assert len(epgp.modes(system("u_xx + k*u = 0", (0, 50)), ENDS, 3)) == 2
    with pytest.warns(FitWarning, match="not confirmed"):
        assert not epgp.modes(
            system("u_xx + k*u = 0"),
            ["u = 0 on x = 0", "u_x = 0 on x = 0"],
            1,
            domain={"x": (0, 1)},
        )


@pytest.mark.parametrize(
    ("pde", "conditions", "message"),
    [
        (PDE("u_xx + u = 0"), ENDS, "one `Unknown`"),
        (system("u_xx + k*u = 1"), ENDS, "without a source"),
        (system("u_xx + k*u = 0"), ["u = 1 on x = 0", "u = 0 on x = 1"], "not zero"),
        (system("u_tt = k*u_xx"), ENDS, "without time"),
        (system("u_xx + k*x*u = 0"), ENDS, "constant coefficients"),
        (DRUM, [*ENDS, "u = 0 on y = 0", "y < 1"], "every wall"),
    ],
)
def test_refusals(pde, conditions, message):
    with pytest.raises(EPGPError, match=message):
        epgp.modes(pde, conditions)
