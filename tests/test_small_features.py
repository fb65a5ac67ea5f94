"""Holes, wires and layers from a hundredth of the box down to 1e-7 of it, against closed forms."""

import numpy as np
import pytest

from epgp import PDE, EPGPError, fit
from epgp.equations.intervals import bounds
from epgp.region import build_region
from tests.seeds import seeded

LAPLACE = PDE("u_xx + u_yy = 0")


def drawn(seed):
    """A size, a centre, and positions at all distances from it. Seeds step through the decades."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(1, 2) * 10.0 ** -(7 - 5 * seed % 6)
    centre = complex(*rng.uniform(-0.4, 0.4, 2).round(3))
    offsets = np.geomspace(1.5 * size, 0.4, 30) * np.exp(2j * np.pi * rng.random(30))
    return size, centre, offsets


def square(centre):
    return f"((x - ({centre.real}))^2 + (y - ({centre.imag}))^2)"


def box(value):
    return [f"u = {value} on {name} = {end}" for name in "xy" for end in (-1, 1)]


def check(posterior, points, right, tolerance=1e-7):
    points = points if isinstance(points, dict) else {"x": points.real, "y": points.imag}
    found, size = posterior.predict(points), np.abs(right).max()
    misses = np.abs(found.mean["u"] - right)
    assert misses.max() < tolerance * size
    assert np.mean(misses > 4 * found.std["u"] + 1e-11 * size) <= 0.1


@pytest.mark.parametrize(
    "text",
    ["x^2 - 2*x*y + y^2", "1/(x - y)^3", "tan(3*x) - y", "atan2(y, x)", "asin(x*y) + sqrt(x)"]
    + ["x*step(x - y) - x", "max(x, y^2) - abs(x)", "cos(9*x)*exp(-y^2)", "x^y + log(y)"],
)
def test_bounds_hold_every_value(text):
    (formula,) = PDE(f"u_xx + u_yy = {text}").sources
    rng = np.random.default_rng(0)
    low, sides = rng.uniform(-2, 2, (500, 2)), 10 ** rng.uniform(-3, 0.5, (500, 2))
    least, most = bounds(formula.expression, low, low + sides)
    for _ in range(20):
        values = formula.unchecked(low + sides * rng.random((500, 2)))
        slack = 1e-12 * (1 + np.abs(values))
        assert ((least - slack <= values) & (values <= most + slack))[np.isfinite(values)].all()


@seeded(1)
def test_an_eccentric_well_far_from_the_origin(seed):
    """A Möbius map makes the circles concentric."""
    size, centre, offsets = drawn(seed)
    walls = [f"u = 1 on {square(100 + centre)} = {size}^2", f"u = 0 on {square(100 + 0j)} = 1"]
    b = (1 + abs(centre) ** 2 - size**2) / abs(centre)
    a = (b - np.sqrt(b * b - 4)) / 2 * centre / abs(centre)
    z = centre + np.append(offsets, size)
    right = np.log(abs((z - a) / (1 - np.conj(a) * z)))
    check(fit(LAPLACE, conditions=walls), 100 + z[:-1], right[:-1] / right[-1], 1e-6)


@seeded(1)
def test_holes_of_three_sizes_with_a_flux_through_one(seed):
    size, centre, offsets = drawn(seed)
    value = f"log({square(centre)})/2"
    walls = [f"u_n = -1/{size} on {square(centre)} = {size}^2", *box(value)]
    walls += [f"u = {value} on {square(0.9j)} = 0.05^2"]
    walls += [f"u = {value} on (x + 0.9)^2 + 4*y^2 = {size / 100}"]
    check(fit(LAPLACE, conditions=walls), centre + offsets, np.log(abs(offsets)))


@seeded(1)
def test_a_square_hole_that_four_pieces_close(seed):
    """From afar it is a disc whose radius is its logarithmic capacity."""
    size, centre, offsets = drawn(seed)
    size, ends = min(size, 1e-4), {"x": centre.real, "y": centre.imag}
    walls = [
        f"u = 1 on {a} = {ends[a] + sign * size} where {ends[b] - size} < {b} < {ends[b] + size}"
        for a, b in ("xy", "yx")
        for sign in (-1, 1)
    ]
    posterior = fit(LAPLACE, conditions=[*walls, f"u = 0 on {square(centre)} = 1"])
    far = offsets[abs(offsets) > 1e3 * size]
    check(posterior, centre + far, np.log(abs(far)) / np.log(1.180340599016096 * size))


@seeded(1)
def test_a_heated_wire(seed):
    size, centre, offsets = drawn(seed)
    heat = {f"{square(centre)} < {size}^2": 4 / size**2, f"{square(centre)} > {size}^2": 0}
    pde = PDE("u_xx + u_yy = -q", parameters={"q": heat})
    right = np.append(-2 * np.log(abs(offsets)), 1 - 2 * np.log(size))
    check(
        fit(pde, conditions=box(f"-log({square(centre)})")), centre + np.append(offsets, 0), right
    )


@seeded(1)
def test_a_square_inclusion_beside_a_union_has_all_its_sides(seed):
    size, centre, _ = drawn(seed)
    (a, b), (c, d) = ((own - size, own + size) for own in (centre.real, centre.imag))
    k = {f"{a} < x < {b} and {c} < y < {d}": 5, f"x < {a} or x > {b} or y < {c} or y > {d}": 1}
    pde = PDE("(k*u_x)_x + (k*u_y)_y = 0", parameters={"k": k})
    region = build_region(pde, box("x"), np.full((2, 2), np.nan), [])
    lengths = [np.ptp(region.sample(own, 40, 0), axis=0).max() for own in region.interfaces]
    np.testing.assert_allclose(lengths, [2 * size] * 4, rtol=1e-6)


@seeded(1)
def test_a_small_ball_in_space(seed):
    size, centre, offsets = drawn(seed)
    distance = f"sqrt({square(centre)} + (z - 0.1)^2)"
    walls = [f"u = 1 on {distance} = {size}", f"u = {size}/{distance} on x^2 + y^2 + z^2 = 1"]
    points = {"x": (centre + offsets).real, "y": (centre + offsets).imag, "z": 0.1}
    check(fit(PDE("u_xx + u_yy + u_zz = 0"), conditions=walls), points, size / abs(offsets))


def coated(thickness, start=0.4):
    end = f"{start} + {thickness}"
    k = {f"x < {start}": 1, f"{start} < x < {end}": thickness, f"x > {end}": 1}
    pde = PDE("(k*u_x)_x = 0", parameters={"k": k})
    return fit(pde, conditions=["u = 0 on x = 0", "u = 1 on x = 1"])


@seeded(3)
def test_a_coating_resists_as_much_as_the_wall(seed):
    size, centre, _ = drawn(seed)
    start = 0.5 + centre.real
    x = np.append(np.linspace(0, 1, 21), start + size / 2)
    resistance = np.interp(x, [0, start, start + size, 1], [0, start, start + 1, 2 - size])
    check(coated(size, start), {"x": x}, resistance / (2 - size))


@seeded(2)
def test_a_heating_foil_far_from_the_origin(seed):
    size, centre, _ = drawn(seed)
    start = 0.5 + centre.real
    low, high, x = f"{1000 + start}", f"{1000 + start} + {size}", np.linspace(0, 1, 20)
    heat = {f"x < {low}": 0, f"{low} < x < {high}": 1 / size, f"x > {high}": 0}
    ends = ["u = 0 on x = 1000", "u = 0 on x = 1001"]
    right = np.minimum(x * (1 - start - size / 2), (1 - x) * (start + size / 2))
    posterior = fit(PDE("u_xx = -q", parameters={"q": heat}), conditions=ends)
    check(posterior, {"x": 1000 + x}, right, 1e-5)


@pytest.mark.parametrize("thickness", [1e-10, 1e-13])
def test_a_layer_past_the_limit_is_refused(thickness):
    with pytest.raises(EPGPError, match="past the limit"):
        coated(thickness)


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e-6, 0), (1, 1e4)])
@pytest.mark.parametrize(
    ("walls", "corners", "inside"),
    [
        ("X = 0; Y = 0; X^2 + Y^2 = 1; X^2 + Y^2 = 1.001^2; X > 0; Y > 0", [0, 0, 1.001, 1.001], 1),
        ("Y = 0; Y = 1 - X^2", [-1, 0, 1, 1], 0.5),
        ("X = 0; Y = 0; X = 2; Y = 2; X^2 + Y^2 = 1e-12", [0, 0, 2, 2], 1),
    ],
)
def test_walls_that_enclose_a_region_need_no_hint(walls, corners, inside, scale, origin):
    for name in "XY":
        walls = walls.replace(name, f"(({name.lower()} - {origin})/{scale})")
    conditions = [f"u = 0 on {own}" if "=" in own else own for own in walls.split(";")]
    region = build_region(LAPLACE, conditions, np.full((2, 2), np.nan), [])
    np.testing.assert_allclose((region.box.ravel() - origin) / scale, corners, atol=1e-5)
    assert region.contains(origin + scale * inside * np.array([[0.6003, 0.8004]]))[0]


def test_a_quarter_of_a_ring():
    rims = ["u_n = 0 on x^2 + y^2 = 1", "u_n = 0 on x^2 + y^2 = 4", "x > 0", "y > 0"]
    posterior = fit(LAPLACE, conditions=["u = 0 on y = 0", "u = 1 on x = 0", *rims])
    angles = np.linspace(0, 1, 10)
    check(posterior, np.linspace(1, 2, 10) * np.exp(0.5j * np.pi * angles), angles, 1e-9)


@pytest.mark.filterwarnings("ignore::epgp.FitWarning")
@pytest.mark.parametrize(
    "walls", [box("sqrt(x + 1)"), "u = sqrt(1 - x^2 - y^2) + 1 on x^2 + y^2 = 1"]
)
def test_a_root_may_end_on_a_wall(walls):
    found = fit(LAPLACE, conditions=walls, tolerance=1e-5).predict({"x": 0, "y": 1})
    assert found.mean["u"][0] == pytest.approx(1, abs=1e-4)
