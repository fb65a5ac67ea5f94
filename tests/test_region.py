"""The geometry of conditions, against shapes whose sides and extents are known."""

import numpy as np
import pytest

from epgp import PDE, EPGPError, Prior, catalog, fit
from epgp.region import build_region

LAPLACE, HEAT = PDE("u_xx + u_yy = 0"), PDE("u_t = u_xx + u_yy")
CIRCLE = "u = 0 on x^2 + y^2 = 1"


def region_of(conditions, pde=LAPLACE, data=None, **domain):
    box = np.array([domain.get(name, (np.nan, np.nan)) for name in pde.variables], float).T
    blocks = [] if data is None else [(1, np.arange(len(data)), np.array(data, float))]
    return build_region(pde, conditions, box, blocks)


@pytest.mark.parametrize(
    ("conditions", "box", "inside", "outside"),
    [
        ("u = 0 on x = 0; u = 0 on y = 0; u = 0 on x + y = 2", [0, 0, 2, 2], (1, 0.5), (2, 1)),
        ("u = 0 on (x - 50)^2/4 + y^2 = 1", [48, -1, 52, 1], (50, 0), (52, 1)),
        ("u = 0 on x^2 + y^2 = 1e-6", [-1e-3, -1e-3, 1e-3, 1e-3], (0, 0), (1e-3, 1e-3)),
        (
            f"{CIRCLE}; u = 0 on y = 0; u = 0 on y = x; 0 < y < x",
            [0, 0, 1, 0.5**0.5],
            (0.5, 0.1),
            (0.1, 0.5),
        ),
        (
            "u = 0 on x = 0; u = 0 on x = 1; u = 0 on y = 0; u = 0 on y = 1 + x/100",
            [0, 0, 1, 1.01],
            (0.5, 1),
            (-1, 0.5),
        ),
        ("u = 0 on x = 1; u = 0 on x = 3", [1, 0, 3, 0], (2, 9), (0, 0)),
        ("periodic y in (0, 2*pi); x > 1", [1, 0, 1, 2 * np.pi], (2, 9), (0, 0)),
    ],
)
def test_walls_give_the_box_and_the_inside(conditions, box, inside, outside):
    region = region_of(conditions)
    np.testing.assert_allclose(region.box.ravel(), box, atol=1e-8 * max(box))
    assert region.contains(np.array([inside, outside], float)).tolist() == [True, False]


def test_sides_come_from_inequalities_then_data_then_the_domain():
    def normal(*extra, **arguments):
        return region_of(["u_n = 0 on y = x", *extra], **arguments).boundaries[0].plane[0] * 2**0.5

    np.testing.assert_allclose(normal("y < x", x=(0, 1), y=(0, 3)), [-1, 1])
    np.testing.assert_allclose(normal(data=[(1, 0), (1, 1)], x=(0, 1), y=(0, 3)), [-1, 1])
    np.testing.assert_allclose(normal(x=(0, 1), y=(0, 3)), [1, -1])
    with pytest.raises(EPGPError, match="inequality"):
        normal(x=(0, 1), y=(0, 1))


def test_data_on_the_wrong_side_are_named():
    data = [(1, 0), (2, 0), (-1, 0), (-1e-9, 0)]
    for condition in ("u = 0 on x = 0", "x > 0"):
        with pytest.raises(EPGPError, match=f"`{condition}`.* row 3\\."):
            region_of(condition, data=data)
    assert not region_of("u = 0 on x = 0 where y < 1", data=data).boundaries[0].is_wall
    start = region_of("u = 0 on t = 0", HEAT, data=[(-1, 0, 0), (1, 1, 1)])
    assert not start.boundaries[0].is_wall


def test_points_of_an_ode():
    region = region_of("u = 0 on x = 0; u = 1 on x = 1; u_n = 0 on x = 2", PDE("u_xxx = 0"))
    assert [boundary.is_wall for boundary in region.boundaries] == [True, False, True]
    assert region.sample(region.boundaries[1], 50, 0).tolist() == [[1.0]]


def test_samples_cover_an_arc_to_its_ends():
    region = region_of([CIRCLE, "0 < y < x"])
    (arc,) = region.boundaries
    points, others = (region.sample(arc, 100, seed) for seed in (0, 1))
    angles = np.sort(np.arctan2(points[:, 1], points[:, 0]))
    assert 80 <= len(points) <= 120
    np.testing.assert_allclose(arc.normals(points), points, atol=1e-12)
    np.testing.assert_allclose(angles[[0, -1]], [0, np.pi / 4], atol=1e-9)
    assert np.diff(angles).max() < 3 * np.pi / 4 / 100
    assert len(np.intersect1d(points[:, 1], others[:, 1])) < 5


def test_samples_heed_walls_and_where():
    region = region_of([CIRCLE, "u = 1 on t = 0 where x > 0", "u = 2 on t = 1 where x > 3"], HEAT)
    side, start, nowhere = region.boundaries
    t, x, y = region.sample(start, 400, 0).T
    assert 340 < len(t) < 460 and not t.any() and x.min() == 0
    assert np.hypot(x, y).max() == pytest.approx(1, abs=1e-9)
    assert np.mean(y > 0) == pytest.approx(0.5, abs=0.05)
    t, x, y = region.sample(side, 400, 0).T
    assert (t.min(), t.max()) == (0, 1) and np.abs(np.hypot(x, y) - 1).max() < 1e-12
    with pytest.raises(EPGPError, match="no point"):
        region.sample(nowhere, 10, 0)


def test_normals_enter_operators_and_values():
    region = region_of("cross(E, n) = 0 on z = 0", catalog.maxwell(), z=(0, 1))
    (wall,) = region.boundaries
    normals = wall.normals(np.zeros((1, 4)))
    rows = [c.mixing(normals) @ np.array(c.operator, float) for c in wall.constraints]
    np.testing.assert_array_equal(np.concatenate(rows)[:, :3], [[0, -1, 0], [1, 0, 0]])
    (circle,) = region_of("(u - x*y)_n = 0 on x^2 + y^2 = 1").boundaries
    assert circle.constraints[0].value(np.array([[0.6, 0.8]])) == pytest.approx(0.96)


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ("u = 0 on x = 0", "2*u = 1 on 3*x = 0", False),
        ("u_n = 1 on x = 0", "u_x = 1 on x = 0", False),
        ("u_n = 1 on x = 0", "u_x = -1 on 0 = x", True),
        ("u = 0 on x = 1", "u = sin(pi*x) on x = 1", True),
        ("u = 0 on x = 0", "u_x = 1 on x = 0", True),
        ("u = 0 on x = 0 where y < 0.5", "u = 1 on x = 0 where y > 0.5", True),
        ("u = 0 on x = 0 where y < 0.6", "u = 1 on x = 0 where y > 0.5", False),
        (CIRCLE, "u = 1 on sqrt(x^2 + y^2) = 1", False),
    ],
)
def test_contradictions_name_both_conditions(first, second, agree):
    if agree:
        boundaries = region_of([first, second], x=(0, 1), y=(0, 1)).boundaries
        assert boundaries[0].surface == boundaries[1].surface
        return
    with pytest.raises(EPGPError) as refusal:
        region_of([first, second], x=(0, 1), y=(0, 1))
    assert f"`{first}` and `{second}` contradict" in str(refusal.value)


def test_conditions_with_imaginary_coefficients_are_compared():
    pde, box = PDE("p_xx + p_yy + 4*p = 0"), {"x": (0, 1), "y": (0, 1)}
    impedance = "p_x + 2*i*p = 1 on x = 0"
    with pytest.raises(EPGPError, match="contradict"):
        Prior(pde, domain=box, conditions=[impedance, "i*p_x - 2*p = 1 on x = 0"])
    posterior = fit(pde, domain=box, conditions=[impedance, "i*p_x - 2*p = i on x = 0"])
    found = posterior.predict({"x": [0], "y": [0.5]}, "p_x + 2*i*p").mean
    np.testing.assert_allclose(found, 1, atol=1e-6)
