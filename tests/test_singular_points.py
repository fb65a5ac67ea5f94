"""Slits, changes of condition and junctions, against their exact fields."""

import numpy as np
import pytest

import epgp
from epgp import PDE, EPGPError, Unknown
from tests.seeds import seeded

LAPLACE = PDE("u_xx + u_yy = 0")
SQUARE = ["x = -1", "x = 1", "y = -1", "y = 1"]
ROOT, ANGLE = "sqrt(sqrt(x^2 + y^2))", "atan2(y, x)"
XX, YY = "(u_x + nu*v_y)/(1 - nu^2)", "(v_y + nu*u_x)/(1 - nu^2)"
XY = "(u_y + v_x)/(2 + 2*nu)"
TRACTION = f"[{XX}*nx + {XY}*ny, {XY}*nx + {YY}*ny]"
pytestmark = pytest.mark.filterwarnings("error::epgp.FitWarning")


def plane_stress(nu):
    return PDE([f"({XX})_x + ({XY})_y = 0", f"({XY})_x + ({YY})_y = 0"], parameters={"nu": nu})


def assert_right(posterior, truth, most=1e-9, low=-1):
    x, y = np.random.default_rng(0).uniform([[-1], [low]], 1, (2, 200))
    field = posterior.predict({"x": x, "y": y})
    errors = np.abs(field.mean.to_numpy().T - truth(x + 1j * y))
    assert errors.max() < most
    assert np.mean(errors < 3 * field.std.to_numpy().T + 1e-14) > 0.95


def test_a_slit():
    walls = [f"u = {ROOT}*sin({ANGLE}/2) on {own}" for own in SQUARE]
    slit = epgp.fit(LAPLACE, conditions=[*walls, "u_n = 0 on y = 0 where x < 0"])
    assert_right(slit, lambda z: np.sqrt(z).imag)
    on_it = slit.predict({"x": -0.25, "y": 0}, ["u", "jump(u)"]).mean
    np.testing.assert_allclose(on_it, [[0, 1]], atol=1e-9)
    (tip,) = slit.sources().itertuples()
    assert (tip.kind, tip.x, tip.y, tip.exponent) == ("tip", 0, 0, 0.5)
    assert abs(tip.strength - 2) < 3 * tip.strength_std < 1e-7


def test_each_face_has_its_own_normal():
    walls = [f"u = {ANGLE}/pi on {own}" for own in SQUARE]
    slit = epgp.fit(LAPLACE, conditions=[*walls, "u = -ny on y = 0 where x < 0"])
    assert_right(slit, lambda z: np.angle(z) / np.pi, 1e-8)


def test_a_wall_that_changes_its_condition():
    walls = [f"u = {ROOT}*sin({ANGLE}/2) on {own}" for own in SQUARE if own != "y = -1"]
    floor = ["u_n = 0 on y = 0 where x < 0", "u = 0 on y = 0 where x > 0"]
    assert_right(epgp.fit(LAPLACE, conditions=walls + floor), lambda z: np.sqrt(z).imag, low=0)


@seeded(1)
def test_a_crack_has_the_stress_intensities_of_both_modes(seed):
    nu, first, second = np.random.default_rng(seed).uniform([0.1, 0.5, -1], [0.45, 2, 1]).round(3)
    kappa, c, half = (3 - nu) / (1 + nu), f"cos({ANGLE})", f"({ANGLE}/2)"
    size = f"{(1 + nu) / np.sqrt(2 * np.pi)}*{ROOT}"
    u = f"{first}*cos{half}*({kappa} - {c}) + {second}*sin{half}*({kappa} + 2 + {c})"
    v = f"{first}*sin{half}*({kappa} - {c}) - {second}*cos{half}*({kappa} - 2 + {c})"
    walls = [f"[u, v] = {size}*[{u}, {v}] on {own}" for own in SQUARE]
    crack = epgp.fit(plane_stress(nu), conditions=[*walls, f"{TRACTION} = 0 on y = 0 where x < 0"])
    strengths = crack.sources().set_index("quantity")["strength"] * np.sqrt(2 * np.pi) / 8
    np.testing.assert_allclose(strengths[["jump(v)", "jump(u)"]], [first, second], atol=1e-9)


def test_a_strip_in_open_space():
    flow = epgp.fit(LAPLACE, conditions=["u = y at infinity", "u_n = 0 on y = 0 where -1 < x < 1"])
    assert_right(flow, lambda z: (np.sqrt(z - 1) * np.sqrt(z + 1)).imag)


def test_a_crack_between_two_materials():
    pde = PDE("(k*u_x)_x + (k*u_y)_y = 0", parameters={"k": {"y < 0": 1, "y > 0": 4}})
    walls = [f"u = {ROOT}*sin({ANGLE}/2)*(1 - 0.75*step(y)) on {own}" for own in SQUARE]
    crack = epgp.fit(pde, conditions=[*walls, "u_n = 0 on y = 0 where x < 0"], tolerance=1e-8)
    assert_right(crack, lambda z: np.sqrt(z).imag * np.where(z.imag > 0, 0.25, 1), 1e-7)


@seeded(1)
def test_a_checkerboard_conducts_as_the_geometric_mean(seed):
    ratio = round(10 ** np.random.default_rng(seed).uniform(0.3, 4), 2)
    quarters = "x > 0 and y > 0", "x < 0 and y > 0", "x < 0 and y < 0", "x > 0 and y < 0"
    k = dict(zip(quarters, [ratio, 1, ratio, 1], strict=True))
    conditions = ["u = 0 on x = -1", "u = 1 on x = 1", "u_n = 0 on y = 1", "u_n = 0 on y = -1"]
    board = epgp.fit(PDE("(k*u_x)_x + (k*u_y)_y = 0", parameters={"k": k}), conditions=conditions)
    for wall, most in ("x = 1", 1e-6), ("x = 0", 0.02):
        current = board.integral("k*u_n", wall)
        assert abs(current.mean - np.sqrt(ratio)) < 3 * current.std < 3 * most * np.sqrt(ratio)


@seeded(1)
def test_a_tip_is_learned_with_its_strength(seed, tmp_path):
    rng = np.random.default_rng(seed)
    (x, y), place = rng.uniform(-1, 1, (2, 150)), rng.uniform(-0.4, 0.4)
    root = np.sqrt(x - place + 1j * y)
    data = {"x": x, "y": y, "u": (root + 0.3 * root**3).imag + 0.2 * x + rng.normal(0, 0.01, 150)}
    pde = PDE("u_xx + u_yy = 0", parameters={"a": Unknown()})
    epgp.fit(pde, data, conditions="u_n = 0 on y = 0 where x < a").save(tmp_path / "a.epgp")
    crack = epgp.load(tmp_path / "a.epgp")
    found, (tip,) = crack.parameters["a"], crack.sources().itertuples()
    assert abs(found.value - place) < 4 * found.std < 0.1
    assert (tip.x, tip.x_std) == pytest.approx((found.value, found.std))
    assert abs(tip.strength - 2) < 4 * tip.strength_std < 0.1


def test_only_a_limit_can_be_learned():
    pde, data = (
        PDE("u_xx + u_yy = 0", parameters={"a": Unknown()}),
        {"x": [0, 1], "y": [1, 2], "u": [0, 1]},
    )
    with pytest.raises(EPGPError, match="follows `where`"):
        epgp.fit(pde, data, conditions="u = 0 on y = a")
    with pytest.raises(EPGPError, match="no data to learn a"):
        epgp.fit(pde, conditions="u = 0 on y = 0 where x < a")
