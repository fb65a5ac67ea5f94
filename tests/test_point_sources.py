"""Point sources, stated or found, and complex coefficients."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import exp1, hankel1, k0

import epgp
from epgp import PDE, EPGPError, Unknown
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error::epgp.FitWarning")

T, X, Y, Z = np.random.default_rng(0).uniform(0.1, 1, (4, 25))
R2, R3 = np.hypot(X, Y), np.sqrt(X**2 + Y**2 + Z**2)
STOKES = (
    "laplace(u) + delta(x, y, z) = p_x; laplace(v) = p_y; laplace(w) = p_z; u_x + v_y + w_z = 0"
)


def heated(power):
    def response(t, x):
        return quad(lambda s: power(t - s * s) * np.exp(-((x / 2 / s) ** 2)), 0, t**0.5)[0]

    return np.array(list(map(response, T, X))) / np.sqrt(np.pi)


@pytest.mark.parametrize(
    ("equation", "variables", "truth"),
    [
        ("-laplace(u) = 3*delta(x, y, z)", "x y z", 3 / (4 * np.pi * R3)),
        ("-laplace(u) = delta(x, y, z)_x", "x y z", -X / (4 * np.pi * R3**3)),
        ("laplace(u) + 9*u = -delta(x, y)", "x y", 0.25j * hankel1(0, 3 * R2)),
        ("2*u_x = laplace(u) + delta(x, y)", "x y", np.exp(X) * k0(R2) / (2 * np.pi)),
        ("4*u - u_xx = delta(2*x)", "x", np.exp(-2 * X) / 8),
        (STOKES, "x y z", (1 + (X / R3) ** 2) / (8 * np.pi * R3)),
        (
            "u_tt = laplace(u) + sin(5*t)*delta(x, y, z)",
            "t x y z",
            np.sin(5 * (T - R3)) / (4 * np.pi * R3),
        ),
        ("u_t = 2*laplace(u) + delta(x, y)", "t x y", exp1(R2**2 / 8 / T) / (8 * np.pi)),
        ("u_t = u_xx + (t^2 + sin(30*t))*delta(x)", "t x", heated(lambda t: t**2 + np.sin(30 * t))),
    ],
)
def test_fundamental_solutions(equation, variables, truth):
    pde, points = PDE(equation, variables=variables), dict(zip("txyz", (T, X, Y, Z), strict=True))
    conditions = ["u = 0 at infinity", *["u = 0 on t = 0"] * equation.startswith("u_t ")]
    posterior = epgp.fit(pde, conditions=conditions, domain=dict.fromkeys(pde.variables, (0, 1)))
    np.testing.assert_allclose(posterior.predict(points).mean["u"], truth, atol=1e-8)


@pytest.mark.parametrize(("size", "method"), [(2, "epgp"), (3, "auto")])
def test_any_signal_before_a_source_beside_a_wall(size, method):
    names, course = "xyz"[:size], "step(0.6 - t)/(1 + t)"
    source = f"{course}*delta({', '.join(['x - 1.2', *names[1:]])})"
    pde = PDE(f"u_t = laplace(u) + {source}", variables=["t", *names])
    conditions = ["u = 0 on t = 0", "u_n = 0 on x = 0", "u = 0 at infinity"]
    box = dict.fromkeys(pde.variables, (0, 1))
    posterior = epgp.fit(pde, conditions=conditions, domain=box, method=method)

    def response(t, x, y, z):
        squares = (x + np.array([-1.2, 1.2])) ** 2 + y**2 + z**2 * (size > 2)

        def pulse(age):
            return (
                np.exp(-squares / 4 / age).sum() / (4 * np.pi * age) ** (size / 2) / (1 + t - age)
            )

        return quad(pulse, max(t - 0.6, 0), t, epsabs=1e-12)[0]

    found = posterior.predict(dict(zip(pde.variables, (T, X, Y, Z), strict=False))).mean["u"]
    np.testing.assert_allclose(found, list(map(response, T, X, Y, Z)), atol=1e-9)


def test_a_logged_rate_of_pumping_above_a_level():
    log = {"t": np.arange(5.0), "Q": [1, 3, 0, 2, 2]}
    pde = PDE("h_t = h_xx + h_yy - 4*pi*Q*delta(x, y)", inputs={"Q": "held"})
    conditions = ["h = 20 on t = 0", "h = 20 at infinity"]
    posterior = epgp.fit(pde, log, conditions=conditions, domain=dict.fromkeys("xy", (0, 1)))
    ages = np.maximum(4 * T[:, None] - log["t"], 1e-30)
    truth = 20 - exp1(R2[:, None] ** 2 / 4 / ages) @ np.diff(log["Q"], prepend=0)
    found = posterior.predict({"t": 4 * T, "x": X, "y": Y}).mean["h"]
    np.testing.assert_allclose(found, truth, atol=1e-9)


def test_a_complex_source_that_is_switched_on():
    pde = PDE("u_t = u_xx + u_yy + 4*pi*(1 + 2*i)*step(t - 0.05)*delta(x, y)")
    conditions = ["u = 0 on t = 0", "u = 0 on y = -1", "u = 0 at infinity"]
    posterior = epgp.fit(
        pde, conditions=conditions, domain={"t": (0, 1), "x": (0, 1), "y": (-1, 1)}
    )
    truth = exp1(R2**2 / 4 / (T - 0.05)) - exp1((X**2 + (Y + 2) ** 2) / 4 / (T - 0.05))
    found = posterior.predict({"t": T, "x": X, "y": Y}).mean["u"]
    np.testing.assert_allclose(found, (1 + 2j) * truth, atol=1e-9)


def test_source_in_a_corner_has_images():
    pde = PDE("-u_xx - u_yy = 2*pi*delta(x - 2, y - 1)")
    conditions = ["u = 0 on x = 0", "u_n = 0 on y = 0", "u = 0 at infinity"]
    posterior, z = (
        epgp.fit(pde, conditions=conditions, domain={"x": (0, 3), "y": (0, 3)}),
        X + 1j * Y,
    )
    truth = np.log(np.abs((z + 2 - 1j) * (z + 2 + 1j) / (z - 2 - 1j) / (z - 2 + 1j)))
    np.testing.assert_allclose(posterior.predict({"x": X, "y": Y}).mean["u"], truth, atol=1e-10)
    assert posterior.summary().count(": exact") == 3


def test_beam_with_a_point_load():
    supports = [f"{name} = 0 on x = {end}" for name in ("w", "w_xx") for end in (0, 2)]
    posterior = epgp.fit(PDE("w_xxxx = 6*delta(x - 1)"), conditions=supports)
    np.testing.assert_allclose(posterior.predict({"x": X}).mean["w"], X * (3 - X**2) / 2, atol=1e-9)


@seeded(1)
def test_place_and_strength_of_a_source_in_a_disc(seed):
    rng = np.random.default_rng(seed)
    place, z = (
        complex(*rng.uniform(-0.5, 0.5, 2)),
        np.sqrt(rng.random(30)) * np.exp(7j * rng.random(30)),
    )
    u = np.log(np.abs((1 - place.conjugate() * z) / (z - place))) * 5 / (2 * np.pi)
    pde = PDE("-u_xx - u_yy = q*delta(x - a, y - b)", parameters=dict.fromkeys("qab", Unknown()))
    data = {"x": z.real, "y": z.imag, "u": u + 0.01 * rng.normal(size=30)}
    found = epgp.fit(pde, data, conditions=["u = 0 on x^2 + y^2 = 1"]).sources().iloc[0]
    for name, truth in (("x", place.real), ("y", place.imag), ("strength", 5)):
        assert abs(found[name] - truth) < 4 * found[f"{name}_std"] < 0.1 * max(abs(truth), 1)


@seeded(1)
def test_place_of_a_source_above_a_wall_in_open_space(seed):
    rng = np.random.default_rng(seed)
    (x, y), (a, b) = rng.random((2, 30)), rng.uniform(0.3, 0.7, 2)
    u = np.log(np.hypot(x - a, y + b) / np.hypot(x - a, y - b)) + rng.normal(0, 1e-3, 30)
    pde = PDE("-u_xx - u_yy = 2*pi*delta(x - a, y - b)", parameters=dict.fromkeys("ab", Unknown()))
    walls = ["u = 0 on y = 0", "u = 0 at infinity"]
    found = epgp.fit(pde, {"x": x, "y": y, "u": u}, conditions=walls).parameters
    for name, truth in (("a", a), ("b", b)):
        assert abs(found[name].value - truth) < 4 * found[name].std < 0.01


def test_a_well_gives_its_diffusivity():
    t, x = (own.ravel() for own in np.meshgrid(np.geomspace(60, 4e4, 20), [12, 40]))
    s = exp1(x**2 / (4 * 0.3 * t)) + 0.01 * np.random.default_rng(0).normal(size=40)
    pde = PDE(
        "s_t = D*laplace(s) + q*delta(x, y)",
        variables="t x y",
        parameters=dict.fromkeys("Dq", Unknown()),
    )
    found = epgp.fit(
        pde, {"t": t, "x": x, "y": 0, "s": s}, conditions=["s = 0 on t = 0", "s = 0 at infinity"]
    )
    for name, truth in (("D", 0.3), ("q", 1.2 * np.pi)):
        assert (
            abs(found.parameters[name].value - truth) < 4 * found.parameters[name].std < 0.1 * truth
        )


def dipole(place, moment, points):
    apart = points - place
    r = np.linalg.norm(apart, axis=1, keepdims=True)
    return (3 * apart * (apart @ moment)[:, None] / r**5 - moment / r**3) / (4 * np.pi)


@seeded(1)
def test_a_dipole_is_found_unasked(seed, tmp_path):
    rng = np.random.default_rng(seed)
    place, moment = np.append(rng.uniform(-0.5, 0.5, 2), -0.5), rng.normal(size=3)
    points = np.column_stack([rng.uniform(-1, 1, (60, 2)), np.zeros(60)])
    field = dipole(place, moment, points)
    field += 0.01 * field.std() * rng.normal(size=field.shape)
    data = dict(zip(["x", "y", "z", "Bx", "By", "Bz"], [*points.T, *field.T], strict=True))
    epgp.fit(PDE("curl(B) = 0; div(B) = 0", variables="x y z"), data).save(tmp_path / "dipole.epgp")
    (found,) = epgp.load(tmp_path / "dipole.epgp").sources().to_dict("records")
    for name, truth in zip([*"xyz", "strength"], [*place, np.linalg.norm(moment)], strict=True):
        assert abs(found[name] - truth) < 4 * found[f"{name}_std"] < 0.03 * max(abs(truth), 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_distant_loudspeaker_and_the_doubt_about_its_side(sign):
    rng = np.random.default_rng(1)
    x, y = rng.uniform(-1, 1, (2, 80))

    def pressure(z):
        r = np.sqrt((x - 0.7) ** 2 + (y + 0.2) ** 2 + (z - 3) ** 2)
        return np.exp(sign * 20j * r) / r

    data = {"x": x, "y": y, "z": 0, "p": pressure(0) + 0.01 * (rng.normal(size=(80, 2)) @ [1, 1j])}
    posterior = epgp.fit(PDE("p_xx + p_yy + p_zz + 400*p = 0"), data)
    found = posterior.sources().iloc[0]
    np.testing.assert_allclose([found["x"], found["y"], abs(found["z"])], [0.7, -0.2, 3], atol=0.03)
    assert found["strength"] == pytest.approx(4 * np.pi, 0.03)
    assert "mirror image" in posterior.summary()
    off_plane = posterior.predict({"x": x, "y": y, "z": 0.05})
    assert np.all(np.abs(off_plane.mean["p"] - pressure(0.05)) < 2 * off_plane.std["p"])


def test_a_half_space_continues_a_survey_upwards():
    rng = np.random.default_rng(0)
    depths, (x, y) = (
        rng.uniform([-1, -1, -0.6], [1, 1, -0.3], (40, 3)),
        rng.uniform(-1.5, 1.5, (2, 300)),
    )
    moments = rng.normal(size=(40, 3))

    def anomaly(z):
        points = np.column_stack([x, y, np.full(300, z)])
        return sum(dipole(*own, points)[:, 2] for own in zip(depths, moments, strict=True))

    data = {"x": x, "y": y, "z": 0, "u": anomaly(0) + 0.02 * rng.normal(size=300)}
    posterior = epgp.fit(PDE("u_xx + u_yy + u_zz = 0"), data, conditions=["u = 0 on z = inf"])
    found = posterior.predict({"x": x, "y": y, "z": 0.4})
    errors = np.abs(found.mean["u"] - anomaly(0.4))
    assert errors.mean() < 0.1 * anomaly(0.4).std() and np.mean(errors < 3 * found.std["u"]) > 0.9


def test_schroedinger_packet_spreads():
    def packet(t, x):
        return np.exp(-(x**2) / (1 + 4j * t)) / np.sqrt(1 + 4j * t)

    t, x = np.random.default_rng(0).uniform([0, -3], [0.5, 3], (80, 2)).T
    posterior = epgp.fit(PDE("u_t = i*u_xx"), {"t": t, "x": x, "u": packet(t, x)})
    np.testing.assert_allclose(
        posterior.predict({"t": T / 2, "x": X}).mean["u"], packet(T / 2, X), atol=1e-5
    )


def test_impedance_wall_and_a_complex_parameter(tmp_path):
    k, admittance = 3 + 0.1j, 0.4 - 0.2j
    pde = PDE("p_xx + k^2*p = 0", parameters={"k": k, "a": "0.4 - 0.2i"})
    epgp.fit(pde, conditions=["p = 1 on x = 0", "p_n = i*k*a*p on x = 1"]).save(
        tmp_path / "duct.epgp"
    )
    shape = np.cos(k * (np.append(X, 0) - 1)) + 1j * admittance * np.sin(k * (np.append(X, 0) - 1))
    found = epgp.load(tmp_path / "duct.epgp").predict({"x": X})
    np.testing.assert_allclose(found.mean["p"], shape[:-1] / shape[-1], atol=1e-9)


def test_complex_source_and_learned_damping():
    pde = PDE("y' + (a + i*b)*y = exp(2*i*t)", parameters=dict.fromkeys("ab", Unknown()))
    t, rate = np.linspace(0, 6, 40), 0.4 + 3j
    y = (np.exp(2j * t) - np.exp(-rate * t)) / (rate + 2j)
    found = epgp.fit(pde, {"t": t, "y": y}, noise=1e-3).parameters
    np.testing.assert_allclose([found["a"].value, found["b"].value], [0.4, 3], atol=1e-3)


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ("u_xx = delta(x^2)", "one variable less its place"),
        ("u_xx = x*delta(x - 1)", "its own variable"),
        ("u_xx = exp(delta(x))", "only be a factor"),
        ("u_t = u_xx + delta(t, x)", "initial condition"),
        ("u_xx = abs(i*x)", "real arguments"),
    ],
)
def test_faults_are_named(equation, cause):
    with pytest.raises(EPGPError, match=cause):
        PDE(equation)


def test_the_sources_of_a_failed_fit_come_with_its_warning():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 60))
    with pytest.warns(epgp.FitWarning):
        posterior = epgp.fit(PDE("u_xx + u_yy = 0"), {"x": x, "y": y, "u": np.log(x**2 + y**2)})
    with pytest.warns(epgp.FitWarning, match="does not explain"):
        posterior.sources()
