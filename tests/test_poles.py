"""Holes, corners and open space, against exact singular solutions."""

import numpy as np
import pytest
from scipy.special import erfc, hankel1, k0

import epgp
from epgp import PDE, EPGPError, FitWarning, Unknown
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error::epgp.FitWarning")

LAPLACE = PDE("u_xx + u_yy = 0")
STOKES = PDE("laplace(u) = p_x; laplace(v) = p_y; u_x + v_y = 0", variables="x y", unknowns="u v p")
SQUARE = [f"{name} = {end}" for name in "xy" for end in (-1, 1)]
RIM = "x^2 + y^2 = 1"


def assert_solves(posterior, points, truth, tolerance, quantity="u"):
    """To the tolerance, and with deviations that cover the error."""
    found = posterior.predict(points, quantity)
    errors, size = np.abs(found.mean[quantity] - truth), np.abs(truth).max()
    assert errors.max() < tolerance * size
    assert np.mean(errors < 3 * found.std[quantity] + 1e-13 * size) > 0.9
    assert np.median(found.std[quantity]) < 100 * tolerance * size


def ring(inner, outer, count=100):
    rng = np.random.default_rng(0)
    z = rng.uniform(inner, outer, count) * np.exp(7j * rng.random(count))
    return z, {"x": z.real, "y": z.imag}


def edge(start, end):
    """The line through two complex points, between them."""

    def along(direction):
        x, y = f"(x - ({start.real!r}))", f"(y - ({start.imag!r}))"
        return f"({direction.real!r})*{x} + ({direction.imag!r})*{y}"

    step = end - start
    return f"{along(1j * step)} = 0 where 0 < {along(step)} < {abs(step) ** 2!r}"


@seeded(1)
def test_random_polygon_with_a_singular_corner(seed):
    rng = np.random.default_rng(seed)
    count, gap, power = rng.integers(5, 9), rng.uniform(0.5, 1.3), rng.uniform(0.55, 0.9)
    angles = (np.pi - gap) * (np.linspace(-1, 1, count) + rng.uniform(-0.5, 0.5, count) / count)
    corners = [0j, *(rng.uniform(0.6, 1.4, count) * np.exp(1j * angles)).tolist()]
    value = f"(x^2 + y^2)^{power / 2!r}*cos({power!r}*atan2(y, x))"
    walls = [
        f"u = {value} on {edge(*ends)}"
        for ends in zip(corners, np.roll(corners, -1).tolist(), strict=True)
    ]
    z = (np.array(corners[1:]) * np.geomspace(1e-4, 0.99, 12)[:, None]).ravel()
    posterior = epgp.fit(LAPLACE, conditions=walls)
    assert_solves(posterior, {"x": z.real, "y": z.imag}, (z**power).real, 1e-6)


@seeded(1)
def test_random_holes_with_flux_through_them(seed):
    rng = np.random.default_rng(seed)
    cells = rng.permutation([0.5 + 0.5j, 0.5 - 0.5j, -0.5 + 0.5j, -0.5 - 0.5j])[
        : rng.integers(1, 4)
    ]
    holes, terms, truth, (z, _) = [], [], 0, ring(0, 1, 300)
    for centre in (cells + rng.uniform(-0.1, 0.1, len(cells))).tolist():
        a, b, charge = *rng.uniform(0.12, 0.3, 2).tolist(), rng.normal()
        pole = centre + 0.3 * complex(a * rng.uniform(-1, 1), b * rng.uniform(-1, 1))
        holes.append(f"((x - ({centre.real}))/{a})^2 + ((y - ({centre.imag}))/{b})^2 = 1")
        terms.append(f"({charge})*log((x - ({pole.real}))^2 + (y - ({pole.imag}))^2)")
        inside = np.hypot((z - centre).real / a, (z - centre).imag / b) < 1
        truth = np.where(inside, np.nan, truth + 2 * charge * np.log(np.abs(z - pole)))
    walls = [f"u = {' + '.join(terms)} on {wall}" for wall in (*SQUARE, *holes)]
    z, truth = z[np.isfinite(truth)], truth[np.isfinite(truth)]
    assert_solves(epgp.fit(LAPLACE, conditions=walls), {"x": z.real, "y": z.imag}, truth, 1e-6)


@pytest.mark.parametrize(
    "shape",
    [
        ["x < 1 or y < 1", *(f"u = x^2 on {name} = {end}" for name in "xy" for end in (0, 1, 2))],
        [
            f"u = x^2 on {a} = {rest}".format(b)
            for a, b in ("xy", "yx")
            for rest in ("0", "1 where {} > 1", "2 where {} < 1")
        ],
    ],
)
def test_the_l_as_a_union_and_as_an_outline(shape):
    """The value is Gopal and Trefethen's."""
    found = epgp.fit(LAPLACE, conditions=shape).predict({"x": 0.99, "y": 0.99})
    assert found.mean["u"][0] == pytest.approx(1.0267919261, abs=1e-9)


def test_jump_in_the_values():
    z, points = ring(0, 0.999)
    truth = 0.5 + np.angle((1 + z) / (1 - z)) / np.pi
    assert_solves(epgp.fit(LAPLACE, conditions=[f"u = step(y) on {RIM}"]), points, truth, 1e-6)


def test_change_of_condition_along_a_wall():
    value = "(x^2 + y^2)^0.25*cos(atan2(y, x)/2)"
    walls = [
        "u = 0 on y = 0 where x < 0",
        "u_n = 0 on y = 0 where x > 0",
        "y > 0",
        f"u = {value} on {RIM}",
    ]
    z = np.abs(ring(0, 1)[0]) * np.exp(1j * np.linspace(0, np.pi, 100))
    assert_solves(
        epgp.fit(LAPLACE, conditions=walls), {"x": z.real, "y": z.imag}, np.sqrt(z).real, 1e-6
    )


def test_circulation_round_a_hole():
    pde = PDE("curl(B) = 0; div(B) = 0", variables="x y")
    walls = [f"cross(n, B) = 1 on {RIM}", "dot(n, B) = 0 on x^2 + y^2 = 9"]
    z, points = ring(1, 3)
    assert_solves(epgp.fit(pde, conditions=walls), points, z.imag / np.abs(z) ** 2, 1e-8, "Bx")


def test_stokes_flow_between_turning_cylinders():
    walls = [
        f"u = -y on {RIM}",
        f"v = x on {RIM}",
        "u = 0 on x^2 + y^2 = 4",
        "v = 0 on x^2 + y^2 = 4",
    ]
    z, points = ring(1, 2)
    assert_solves(
        epgp.fit(STOKES, conditions=walls), points, z.real * (4 / np.abs(z) ** 2 - 1) / 3, 1e-8, "v"
    )


def test_clamped_plate_with_a_point_load():
    pde = PDE("laplace(laplace(u)) = 16*pi*delta(x, y)", variables="x y")
    z, points = ring(0, 1)
    truth = 1 - np.abs(z) ** 2 * (1 - 2 * np.log(np.abs(z)))
    assert_solves(
        epgp.fit(pde, conditions=[f"u = 0 on {RIM}", f"u_n = 0 on {RIM}"]), points, truth, 1e-8
    )


def test_flow_past_a_sphere():
    pde, points = PDE("u_xx + u_yy + u_zz = 0"), {"x": np.linspace(1, 3, 9), "y": 0.4, "z": 0.3}
    posterior = epgp.fit(pde, conditions=["u_n = 0 on x^2 + y^2 + z^2 = 1", "u = x at infinity"])
    assert_solves(
        posterior, points, points["x"] * (1 + 0.5 / np.hypot(points["x"], 0.5) ** 3), 1e-8
    )


@pytest.mark.parametrize("k", [0.5, 7, 4 + 0.6j])
def test_radiation_from_a_source_hidden_in_an_ellipse(k):
    pde = PDE("u_xx + u_yy + u_zz + k^2*u = 0", parameters={"k": k})
    r = "sqrt((x - 0.1)^2 + y^2 + z^2)"
    walls = [f"u = exp(i*k*{r})/{r} on x^2/0.3 + y^2/0.2 + z^2/0.2 = 1", "u = 0 at infinity"]
    z, points = ring(0.6, 5)
    truth = np.exp(1j * k * np.abs(z - 0.1)) / np.abs(z - 0.1)
    assert_solves(epgp.fit(pde, conditions=walls, tolerance=1e-5), points | {"z": 0}, truth, 1e-4)


def test_tone_leaves_a_vibrating_cylinder():
    walls = [f"u = cos(6*t) on {RIM}", "u = 0 at infinity"]
    posterior = epgp.fit(PDE("u_tt = 4*(u_xx + u_yy)"), conditions=walls, domain={"t": (0, 9)})
    (z, points), t = ring(1, 4), np.linspace(0, 9, 100)
    truth = (np.exp(-6j * t) * hankel1(0, 3 * np.abs(z)) / hankel1(0, 3)).real
    assert_solves(posterior, points | {"t": t}, truth, 1e-8)


def test_heat_enters_a_half_line():
    conditions, box = (
        ["u = 1 on x = 0", "u = 0 on t = 0", "u = 0 on x = inf"],
        {"t": (0, 2), "x": (0, 3)},
    )
    t, x = np.random.default_rng(0).uniform(0.001, 2, (2, 100))
    posterior = epgp.fit(PDE("u_t = u_xx"), conditions=conditions, domain=box)
    assert_solves(posterior, {"t": t, "x": x}, erfc(x / 2 / np.sqrt(t)), 1e-7)


@pytest.mark.parametrize(("equation", "rate"), [("u_xx = 4*u", -2), ("u_xx + 4*u = 0", 2j)])
def test_a_line_decays_or_radiates(equation, rate):
    posterior = epgp.fit(
        PDE(equation), conditions=["u = 1 on x = 0", "u = 0 at infinity"], domain={"x": (0, 3)}
    )
    x = np.linspace(0, 3, 7)
    np.testing.assert_allclose(posterior.predict({"x": x}).mean["u"], np.exp(rate * x), atol=1e-8)


def test_two_wires_in_open_space():
    wires = [f"u = {sign} on x^2 + (y - ({sign})*1.25)^2 = 0.5625" for sign in (1, -1)]
    z, posterior = (
        ring(0.75, 1.7)[0] + 1.25j,
        epgp.fit(LAPLACE, conditions=[*wires, "u = 0 at infinity"]),
    )
    assert_solves(
        posterior, {"x": z.real, "y": z.imag}, np.log(np.abs((z + 1j) / (z - 1j))) / np.log(3), 1e-8
    )


def test_hole_beside_an_exact_wall():
    conditions = [
        "u = 0 on y = 0",
        "u = 1 on x^2 + (y - 1.25)^2 = 0.5625",
        "u = 0 at infinity",
        "y > 0",
    ]
    z = ring(0.75, 1.2)[0] + 1.25j
    posterior = epgp.fit(LAPLACE, conditions=conditions)
    assert "y = 0: exact" in posterior.summary()
    assert_solves(
        posterior, {"x": z.real, "y": z.imag}, np.log(np.abs((z + 1j) / (z - 1j))) / np.log(3), 1e-8
    )


@seeded(1)
def test_noisy_slopes_round_a_hole_give_a_coefficient(seed, tmp_path):
    from scipy.special import k1

    rng, (z, points) = np.random.default_rng(seed), ring(1, 3, 60)
    r, pde = np.abs(z), PDE("u_xx + u_yy = m*u", parameters={"m": Unknown()})
    data = points | {"u": k0(r), "u_x": -k1(r) * z.real / r}
    data |= {name: data[name] + 0.002 * rng.normal(size=60) for name in ("u", "u_x")}
    epgp.fit(pde, data, conditions=["x^2 + y^2 > 1"]).save(tmp_path / "hole.epgp")
    posterior = epgp.load(tmp_path / "hole.epgp")
    assert abs(posterior.parameters["m"].value - 1) < min(4 * posterior.parameters["m"].std, 0.05)
    z, points = ring(1.05, 2.8, 200)
    assert_solves(posterior, points, k0(np.abs(z)), 0.03)


def test_a_loose_tolerance_takes_few_features():
    walls = [f"u = exp(x)*cos(y) on {RIM}"]
    posterior, (z, points) = epgp.fit(LAPLACE, conditions=walls, tolerance=1e-4), ring(0, 1)
    assert_solves(posterior, points, np.exp(z).real, 1e-4)
    assert posterior._fitted.field.width < 45


def test_sharp_source():
    r2 = "((x - 0.3)^2 + y^2)"
    pde = PDE(f"-u_xx - u_yy = 2000*(1 - 500*{r2})*exp(-500*{r2})")
    z, _ = ring(0, 0.2)
    posterior = epgp.fit(pde, conditions=[f"u = 0 on {wall}" for wall in SQUARE])
    assert_solves(posterior, {"x": z.real + 0.3, "y": z.imag}, np.exp(-500 * np.abs(z) ** 2), 1e-7)


def test_a_hole_is_named_where_no_poles_are_known():
    walls = ["u = 0 on x^2 + y^2 = 1", "u = 1 on x^2 + y^2 = 4"]
    with pytest.warns(FitWarning, match="a hole .* no definite quadric"):
        epgp.fit(PDE("u_x + 2*u_y = 0"), conditions=walls)


@pytest.mark.parametrize(
    ("equation", "conditions", "cause"),
    [
        ("u_xx - u_yy = delta(x, y)", ["u = 0 on x = 1"], "no definite quadric"),
        ("u_xx + u_yy = delta(x, y)", ["u = 0 at infinity"], "logarithm"),
        ("u_xx + u_yy = exp(-x^2)", ["u = 0 at infinity"], "spread in space"),
        ("u_xx + u_yy = 0", [f"u = 0 on {RIM}", "u = x^2 at infinity"], "must solve"),
        ("u_xx - u_yy = 0", [f"u = 1 on {RIM}", "u = 0 at infinity"], "no definite quadric"),
    ],
)
def test_refusals_say_why(equation, conditions, cause):
    with pytest.raises(EPGPError, match=cause):
        epgp.fit(PDE(equation), conditions=conditions, domain={"x": (-2, 1), "y": (-2, 2)})


def test_a_wall_is_met_all_the_way_to_infinity():
    conditions = ["u = 1/(1 + x^2) on y = 0", "u = 0 at infinity"]
    posterior = epgp.fit(LAPLACE, conditions=conditions, domain={"x": (-2, 2), "y": (0, 2)})
    x, y = np.random.default_rng(0).random((2, 50))
    assert_solves(posterior, {"x": x, "y": y}, (y + 1) / (x**2 + (y + 1) ** 2), 1e-6)


def test_a_side_without_a_condition_stays_uncertain():
    conditions = [f"u = 1 on {RIM}", "x^2 + y^2 > 1"]
    posterior = epgp.fit(LAPLACE, conditions=conditions, domain={"x": (-3, 3), "y": (-3, 3)})
    assert posterior.predict({"x": 2.5, "y": 0}).std["u"][0] > 0.05


@seeded(1)
def test_tracks_round_a_hole_extend_just_past_their_box(seed):
    rng = np.random.default_rng(seed)
    turns = 1.05 * np.arange(6)[:, None] + np.linspace(0, 0.9, 20)
    z = (rng.uniform(1.2, 1.8, (6, 1)) * np.exp(1j * turns)).ravel()
    errors = rng.normal(0, 0.01, 120) + np.repeat(rng.normal(0, 0.05, 6), 20)
    data = {"x": z.real, "y": z.imag, "u": 1 - np.log(abs(z)) + errors, "k": np.arange(120) // 20}
    rim = "u = 1 on x^2 + y^2 = 1"
    posterior = epgp.fit(epgp.PDE("u_xx + u_yy = 0"), data, sensors="k", conditions=rim)
    ring = 1.9 * np.exp(1j * np.arange(12))
    found = posterior.predict({"x": ring.real, "y": ring.imag})
    assert np.abs(found.mean.u - 1 + np.log(1.9)).max() < 0.3
