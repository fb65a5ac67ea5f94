"""Waves on a line, against d'Alembert's formula, sums of echoes and closed forms."""

import numpy as np
import pytest
from scipy.special import eval_laguerre
from seeds import seeded

import epgp
from epgp import PDE

REST = ["u = 0 on t = 0", "u_t = 0 on t = 0"]
FIXED = ["u = 0 on x = 0", "u = 0 on x = 1"]
STRING, SPEED = PDE("u_tt = 2*u_xx"), 2**0.5


def step(z):
    return 1.0 * (z >= 0)


def echoes(signal, t, x, near, far, order=0):
    """A signal from x = 0 between walls that reflect by these factors, or a derivative in x.
    Crossing takes the time 1."""
    trips = np.arange(t.max() / 2)[:, None]
    out, back = t - 2 * trips - x, t - 2 * trips - 2 + x
    both = (-1) ** order * step(out) * signal(out) + far * step(back) * signal(back)
    return ((near * far) ** trips * both).sum(axis=0)


def mirrored(shape, z, sign):
    z = (z + 1) % 2 - 1
    return np.where(z > 0, 1, sign) * shape(np.abs(z))


def scattered(end, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0, end, 300), rng.random(300)


def check(posterior, quantity, t, x, truth, tolerance=1e-11):
    found, size = posterior.predict({"t": t, "x": x}, quantity), np.abs(truth).max()
    errors, deviations = np.abs(found.mean[quantity] - truth), found.std[quantity]
    assert errors.max() < tolerance * size
    assert (errors <= 3 * deviations).all()
    assert np.median(deviations) < 300 * tolerance * size


@seeded(2)
def test_a_plucked_and_struck_string_in_any_units(seed):
    rng = np.random.default_rng(seed)
    length, period, height = (10 ** rng.uniform(-4, 4, 3)).tolist()
    peak, crossings = rng.uniform(0.1, 0.9), 10 ** rng.uniform(-1, 2.3)
    z = f"x/{length}"
    conditions = [
        f"u = {height}*min({z}/{peak}, (1 - {z})/(1 - {peak})) on t = 0",
        f"u_t = {height}/{period}*step({z} - 0.2)*step(0.4 - {z}) on t = 0",
        "u = 0 on x = 0",
        f"u = 0 on x = {length}",
    ]
    pde = PDE(f"u_tt = ({length}/{period})^2*u_xx")
    posterior = epgp.fit(pde, conditions=conditions, domain={"t": (0, crossings * period)})
    t, x = scattered(crossings, seed)
    truth = sum(
        mirrored(lambda y: np.minimum(y / peak, (1 - y) / (1 - peak)), x + way * t, -1)
        + way * mirrored(lambda y: np.clip(y, 0.2, 0.4), x + way * t, 1)
        for way in (1, -1)
    )
    check(posterior, "u", t * period, x * length, height * truth / 2)


@seeded(2)
def test_a_tone_echoes_from_a_dashpot_with_honest_derivatives(seed):
    rng = np.random.default_rng(seed)
    rate, friction = rng.uniform(1, 9), 10 ** rng.uniform(-2, 2)
    walls = [f"u = cos({rate}*t) on x = 0", f"u_x + {friction}*u_t = 0 on x = 1"]
    posterior = epgp.fit(PDE("u_tt = u_xx"), conditions=REST + walls, domain={"t": (0, 30)})
    (t, x), far = scattered(30, seed), (1 - friction) / (1 + friction)
    for order, (quantity, tolerance) in enumerate({"u": 1e-11, "u_x": 1e-10, "u_xx": 2e-8}.items()):
        tone = lambda z: ((1j * rate) ** order * np.exp(1j * rate * z)).real  # noqa: B023, E731
        check(posterior, quantity, t, x, echoes(tone, t, x, -1, far, order), tolerance)


def test_water_hammer_is_exact_beside_its_fronts_and_past_the_domain(tmp_path):
    pipe = PDE(["p_t + 1.44e9*v_x = 0", "1000*v_t + p_x = 0"])
    conditions = "p = 5e5 on t = 0; v = 2 on t = 0; p = 5e5 on x = 0; v = 0 on x = 600"
    posterior = epgp.fit(pipe, conditions=conditions, domain={"t": (0, 100)})
    posterior.save(tmp_path / "pipe.epgp")
    t = np.add.outer(0.25 + np.arange(0, 300, 0.5), [-1e-9, 0, 1e-9]).ravel()
    truth = 5e5 + 2.4e6 * echoes(step, 2 * t, 0.5, 1, -1)
    for own in (posterior, epgp.load(tmp_path / "pipe.epgp")):
        check(own, "p", t, 300, truth)
    draws = posterior.sample({"t": t, "x": 300}, n=2)["p"]
    np.testing.assert_allclose(draws, [truth, truth], atol=1e-4)
    with pytest.raises(epgp.EPGPError, match="too far outside"):
        posterior.predict({"t": -1, "x": 300})


@pytest.mark.parametrize("stiffness", [0.3, 40, 1e6])
def test_a_spring_turns_a_step_into_laguerre_functions(stiffness):
    def reflected(count, z):
        """The inverse transform of ((s − a)/(s + a))ⁿ/s."""
        y = np.clip(stiffness * z, 0, 600)
        terms = sum((-1) ** j * eval_laguerre(count - 1 - j, 2 * y) for j in range(count))
        return step(z) * ((-1) ** count + 2 * np.exp(-y) * terms)

    walls = ["u = 1 on x = 0", f"u_x + {stiffness}*u = 0 on x = 1"]
    posterior = epgp.fit(PDE("u_tt = u_xx"), conditions=REST + walls, domain={"t": (0, 30)})
    t, x = scattered(30)
    truth = sum(
        (-1) ** n * (reflected(n, t - 2 * n - x) + reflected(n + 1, t - 2 * n - 2 + x))
        for n in range(15)
    )
    check(posterior, "u", t, x, truth)


def test_a_mass_on_a_moving_bar_keeps_its_speed_until_the_front_comes():
    conditions = "u = 0 on t = 0; u_t = 1 on t = 0; u = 0 on x = 0; 0.5*u_tt + u_x = 0 on x = 1"
    posterior = epgp.fit(PDE("u_tt = u_xx"), conditions=conditions, domain={"t": (0, 3)})
    t = scattered(3)[0]
    check(posterior, "u_t", t, 1, 2 * np.exp(-2 * np.maximum(t - 1, 0)) - 1, 1e-10)


def test_a_logged_pulse_rings_in_a_specimen_between_two_bars():
    rng = np.random.default_rng(0)
    log = {"t": np.sort(np.append(rng.uniform(0, 3, 500), [0, 3])), "F": rng.normal(size=502)}
    density = {"x < 0.5": 1, "0.5 < x < 0.51": 9, "x > 0.51": 1}
    bars = PDE("r*u_tt = u_xx", parameters={"r": density}, inputs={"F": "linear"})
    walls = ["u_x - u_t = -2*F on x = 0", "u = 0 on x = inf"]
    posterior = epgp.fit(bars, log, conditions=REST + walls, domain={"x": (0, 1)})
    t, rings = scattered(3)[0], np.arange(30)[:, None]
    passed = np.interp(t - 0.82 - 0.06 * rings, log["t"], log["F"], left=0)
    found = posterior.predict({"t": t, "x": 0.8}, "u_t").mean["u_t"]
    np.testing.assert_allclose(found, (0.75 * 0.25**rings * passed).sum(axis=0), atol=1e-11)


def lossy(t, x):
    trips = np.arange(5)[:, None]
    paths = np.array([2 * trips + x, 2 * trips + 2 - x]) / SPEED
    return ((-1) ** trips * step(t - paths) * np.exp(-paths)).sum(axis=(0, 1))


def swept(z):
    return 0.3 * np.floor(z) + np.minimum(z % 1, 0.3)


def falling(t, x):
    sag, since = (lambda y: y * y / 2 - y), SPEED * np.maximum(t - 0.5, 0)
    waves = (mirrored(lambda y: sag(2 * y), (x + way * since) / 2, -1) for way in (1, -1))
    return 5 * (sag(x) - sum(waves) / 2)


CASES = {
    "dam": (
        PDE(["u_t + 2*v_x = 0", "v_t + 0.02*u_x = 0"]),
        ["u = 1 + step(0.5 - x) on t = 0", "v = 0 on t = 0", "v = 0 at infinity"],
        lambda t, x: 1 + (step(0.5 - x + t / 5) + step(0.5 - x - t / 5)) / 2,
    ),
    "advection": (
        PDE("u_t + 0.5*u_x = -3*u"),
        ["u = cos(4*x) on t = 0", "u = step(t - 0.3) on x = 0"],
        lambda t, x: np.where(
            2 * x > t, np.cos(4 * x - 2 * t) * np.exp(-3 * t), step(t - 2 * x - 0.3) / np.exp(6 * x)
        ),
    ),
    "open": (
        PDE("u_t - 2*u_x = -u", variables="x t"),
        ["u = exp(-abs(x - 3)) on t = 0", "u = 0 at infinity"],
        lambda t, x: np.exp(-abs(x + 2 * t - 3) - t),
    ),
    "point": (
        PDE("u_tt = 2*u_xx + step(t - 0.1)*delta(x - 0.3)"),
        [*REST, "u = 0 at infinity"],
        lambda t, x: np.maximum(t - 0.1 - abs(x - 0.3) / SPEED, 0) / (2 * SPEED),
    ),
    "interface": (
        PDE("r*u_tt = u_xx + delta(x - 0.4)", parameters={"r": {"x < 0.4": 1, "x > 0.4": 4}}),
        [*REST, "u = 0 at infinity"],
        lambda t, x: np.maximum(t - np.maximum(0.4 - x, 2 * (x - 0.4)), 0) / 3,
    ),
    "ring": (
        PDE("u_t + 0.7*u_x = -u"),
        ["u = x*step(x - 0.2) on t = 0", "periodic x in (0, 1)"],
        lambda t, x: np.exp(-t) * (y := (x - 0.7 * t) % 1) * step(y - 0.2),
    ),
    "struck ring": (
        STRING,
        [REST[0], "u_t = step(0.3 - x) on t = 0", "periodic x in (0, 1)"],
        lambda t, x: (swept(x + SPEED * t) - swept(x - SPEED * t)) / (2 * SPEED),
    ),
    "stress": (
        PDE(["w_tt = u_x", "u = 2*w_x"]),
        ["w = 0 on t = 0", "w_t = 0 on t = 0", "u = 1 on x = 0", "w = 0 on x = 1"],
        lambda t, x: echoes(step, SPEED * t, x, -1, 1),
    ),
    "distortionless": (
        PDE(["u_x + 2*j_t + 2*j = 0", "j_x + 0.25*u_t + 0.25*u = 0"]),
        ["u = 0 on t = 0", "j = 0 on t = 0", "u = 1 on x = 0", "j = 0 on x = 1"],
        lossy,
    ),
    "gravity": (
        PDE("u_tt = 2*u_xx - 10*step(t - 0.5)"),
        [*REST, "u = 0 on x = 0", "u_x = 0 on x = 1"],
        falling,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_closed_forms(name):
    pde, conditions, truth = CASES[name]
    posterior = epgp.fit(pde, conditions=conditions, domain={"t": (0, 4), "x": (0, 1)})
    t, x = scattered(4)
    check(posterior, "u", t, x, truth(t, x))


def test_a_prior_takes_the_start_that_is_not_stated():
    def truth(t, x):
        mode = np.sin(np.pi * x) * np.cos(np.pi * SPEED * t)
        return echoes(step, SPEED * (t - 1), x, -1, -1) + 3 * (1 - x) + mode

    t, x = scattered(5)
    data = {"t": t, "x": x, "u": truth(t, x) + np.random.default_rng(1).normal(0, 1e-3, 300)}
    posterior = epgp.fit(STRING, data, conditions=["u = 3 + step(t - 1) on x = 0", FIXED[1]])
    t, x = scattered(5, 2)
    found = posterior.predict({"t": t, "x": x})
    assert np.abs(found.mean["u"] - truth(t, x)).max() < 1e-3


def test_a_smooth_start_that_suits_the_walls_holds_for_all_time():
    conditions = [*FIXED, "u = x^2 - x + sin(pi*x) on t = 0", REST[1]]
    sagging = epgp.fit(PDE("u_tt = 2*u_xx - 4"), conditions=conditions, domain={"t": (0, 1)})
    found = sagging.predict({"t": -1000, "x": 0.5}).mean["u"][0]
    assert found == pytest.approx(np.cos(1000 * np.pi * SPEED) - 0.25, abs=1e-8)


@seeded(1)
def test_a_speed_is_learned_from_steps_that_pass_between_the_readings(seed):
    rng = np.random.default_rng(seed)
    speed, crossings = 10 ** rng.uniform(-1, 3), rng.uniform(4, 16)
    t, x = np.tile(np.linspace(0, crossings, 200), 2), np.repeat(rng.uniform(0.1, 0.9, 2), 200)
    data = {"t": t / speed, "x": x, "u": echoes(step, t, x, -1, 1) + rng.normal(0, 0.05, 400)}
    pde = PDE("u_tt = c^2*u_xx", parameters={"c": epgp.Unknown()})
    walls = ["u = 1 on x = 0", "u_x = 0 on x = 1"]
    found = epgp.fit(pde, data, conditions=REST + walls).parameters["c"]
    assert abs(found.value - speed) < 3 * found.std < 0.02 * speed
