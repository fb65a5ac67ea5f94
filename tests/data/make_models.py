"""Write the fixtures of the current model format, and what they predict.

A stored file was written by the code of its time, and is never replaced.
"""

import json
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.special import exp1, hankel2

import epgp
from epgp import PDE, Prior, Unknown
from epgp.api.runs.posterior import RunsPosterior
from epgp.inference.lattices import choice, growth
from epgp.storage.models import VERSION


def describe(model):
    """All that a saved model must give again, as lists of real numbers."""
    points = {name: np.linspace(*ends, 5)[1:-1] for name, ends in model.domain.items()}
    if isinstance(model, RunsPosterior):
        points["run"] = model.runs()["run"].iloc[[0, 1, -1]].to_numpy()
    field = model.predict(points)
    parts = {
        "mean": field.mean,
        "std": field.std,
        "samples": model.sample(points, n=2, seed=3).to_dataarray(),
        "evidence": model.log_evidence,
        "noise": list(model.noise.values()),
        "coefficients": [(found.value, found.std) for found in model.parameters.values()],
        "readings": model.leave_one_out()["value"],
        "sources": model.sources().select_dtypes("number"),
    }
    return {k: np.ravel(np.asarray(v, complex)).view(float).tolist() for k, v in parts.items()}


def basic_recipes():
    rng = np.random.default_rng(0)
    t, x, error = rng.uniform(0, 1, 14), rng.uniform(0, 1, 14), 1e-3 * rng.standard_normal(14)
    wave, ripple = PDE("u_tt = u_xx"), {"t": t, "x": x, "u": np.sin(5 * (x - t)) + error}
    spring = PDE("y'' + k*y = 0", parameters={"k": Unknown(3.0, (1, np.inf))})
    free = PDE("m*y'' + k*y = 0", parameters=dict.fromkeys("mk", Unknown()))
    disc = Prior(
        PDE("u_xx + u_yy + 9*u = 0"),
        domain={"x": (-1, 1), "y": (-1, 1)},
        conditions=["u_n = 0 on x^2 + y^2 = 1 where x > 0"],
        features=8,
    )
    spot = np.exp(-4 * (x - 0.5) ** 2 / (4 * t + 1)) / np.sqrt(4 * t + 1)
    ring = sum(np.cos(4 * (np.cos(a) * x + np.sin(a) * t) + a * a) for a in range(9))
    steps, places = (a.ravel() for a in np.meshgrid(np.linspace(0, 1, 12), [0.1, 0.4, 0.9]))
    faults = 0.3 * places**2 + 50 * (np.arange(36) == 7) + rng.normal(0, 0.01, 36)
    probes = {"t": steps, "x": places, "u": np.sin(5 * (places - steps)) + faults, "p": 10 * places}
    noise = np.convolve(rng.normal(size=520), np.hanning(21), "valid")
    delayed = np.append(noise[2:], noise[:-2]) + rng.normal(0, 0.01, 996)
    record = {"t": np.tile(np.arange(498), 2), "x": np.repeat([0, 2], 498), "u": delayed}
    return {
        "sensors": lambda: epgp.fit(
            wave, probes, method="s-epgp", lines=1, sensors="p", errors=["offset", "drift", "wild"]
        ),
        "layers": lambda: epgp.fit(
            PDE("(k*u_x)_x = 1", parameters={"k": {"x < 0.5": 1, "x > 0.5": Unknown()}}),
            {"x": x, "u": np.where(x < 0.5, x**2 / 2, x**2 / 4 + 1 / 16) + error},
        ),
        "nonlinear": lambda: epgp.fit(
            PDE("y' = -y^2"), {"t": t, "y": 1 / (1 + t) + error}, tolerance=1e-2
        ),
        "poles": lambda: epgp.fit(
            PDE("u_xx + u_yy + k^2*u = delta(x - 2, y)", parameters={"k": 1 + 0.5j}),
            conditions=["u = step(y) on x^2 + y^2 = 1"],
            tolerance=0.02,
        ),
        "found": lambda: epgp.fit(
            PDE("u_xx + u_yy = 0"), {"x": x, "y": t, "u": 5 * np.log(np.hypot(x + 0.3, t)) + error}
        ),
        "record": lambda: epgp.fit(PDE("u_t + u_x = 0"), record),
        "misfit": lambda: epgp.fit(
            PDE("y' = 0"),
            {"t": steps[:, None] + [0, 1], "y": np.sin(steps[:, None] + [0, 1])},
            errors=(),
        ),
        "learned": lambda: epgp.fit(spring, {"t (s)": 3 * t, "y (mm)": np.cos(6 * t) + error}),
        "ratio": lambda: epgp.fit(free, {"t": 3 * t, "y": np.cos(6 * t) + error}),
        "lines": lambda: epgp.fit(wave, ripple, method="s-epgp", lines=1),
        "dense": lambda: Prior(wave, domain={"t": (0, 1), "x": (0, 1)}, features=16).condition(
            ripple
        ),
        "gaussian": lambda: epgp.fit(
            PDE("u_t = u_xx/4"), {"t": t, "x": x, "u": spot}, method="epgp"
        ),
        "bessel": lambda: epgp.fit(PDE("u_xx + u_yy + 16*u = 0"), {"x": x, "y": t, "u": ring}),
        "curved-wall": lambda: disc.condition({"x": x / 2, "y": t / 2, "u": error}, noise=0.1),
        "source": lambda: epgp.fit(
            PDE("y'' + y = sin(3*t)"), {"t": t, "y": error}, conditions=["y = 0 on t = 0"]
        ),
        "missed": lambda: epgp.fit(PDE("y' = 0"), {"t": t, "y": t}, noise=0),
        "complex": lambda: epgp.fit(PDE("y'' + 4*y = 0"), {"t": t, "y": np.exp(2j * t) + error}),
    }


def boundary_recipes():
    rng = np.random.default_rng(1)
    (t, x, y), error = rng.uniform(0, 1, (3, 20)), 1e-3 * rng.standard_normal(20)
    laplace, heat = PDE("u_xx + u_yy = 0"), PDE("u_t = u_xx/8")
    square = dict.fromkeys("xy", (0, 1))
    survey = {"x": x, "y": 0, "u": np.sqrt((x - 0.3 + 0.1j) * (x - 0.7 + 0.1j)).real + error}
    well = PDE(
        "s_t = s_xx + s_yy + q*delta(x + 0.5, y)", variables="t x y", parameters={"q": Unknown()}
    )
    drawdown = {"t": t + 0.1, "x": x, "y": y, "s": exp1(((x + 0.5) ** 2 + y**2) / (4 * t + 0.4))}
    return {
        "slab": lambda: epgp.fit(
            heat,
            {"t": t, "x": x, "u": np.exp(-(np.pi**2) * t / 32) * np.sin(np.pi * x / 2) + error},
            conditions=["u = 0 on x = 0", "u_x = 0 on x = 1"],
        ),
        "periodic": lambda: epgp.fit(
            PDE("u_t + u_x = 0"),
            {"t": t, "x": x, "u": np.sin(2 * np.pi * (x - t)) + error},
            conditions=["periodic x in (0, 1)"],
        ),
        "corner": lambda: epgp.fit(
            laplace,
            conditions=["u = 1 on x = 0", "u = 0 on y = 0", "u = 0 on x = 1", "u_y = 0 on y = 1"],
            tolerance=0.05,
        ),
        "open-space": lambda: epgp.fit(
            PDE("u_xx + u_yy + 4*u = 0"),
            conditions=["u = x on x^2 + y^2 = 1", "u = 0 at infinity"],
            domain=dict.fromkeys("xy", (-1, 9)),
            tolerance=1e-3,
        ),
        "half-space": lambda: epgp.fit(
            laplace,
            survey,
            conditions=["u = 0 on y = inf"],
            domain=square,
        ),
        "shell": lambda: epgp.fit(laplace, survey, conditions=["u = 0 at infinity"], domain=square),
        "inward": lambda: epgp.fit(
            PDE("u_xx + u_yy + 9*u = -delta(x + 0.5, y)"),
            {"x": x, "y": y, "u": -0.25j * hankel2(0, 3 * np.hypot(x + 0.5, y)) + error},
            conditions=["u = 0 at infinity"],
        ),
        "poles-in-time": lambda: epgp.fit(
            well, drawdown, conditions=["s = 0 on t = 0", "s = 0 at infinity"], noise=1e-3
        ),
        "unknown-place": lambda: epgp.fit(
            PDE(
                "-u_xx - u_yy = 2*pi*delta(x - a, y - b)", parameters=dict.fromkeys("ab", Unknown())
            ),
            {"x": x, "y": y, "u": error - np.log(np.hypot(x - 0.3, y - 0.6))},
        ),
        "dipole": lambda: epgp.fit(
            laplace, {"x": x, "y": y, "u": np.real(1 / (x + 0.2 + 1j * (y - 0.4))) + error}
        ),
        "sudden-start": lambda: epgp.fit(
            heat,
            conditions=["u = 0 on t = 0", "u = 1 on x = 0", "u = 0 at infinity"],
            domain=dict.fromkeys("tx", (0, 1)),
            tolerance=0.01,
        ),
        "quenched-disc": lambda: epgp.fit(
            PDE("u_t = u_xx + u_yy"),
            conditions=["u = 1 on t = 0", "u = 0 on x^2 + y^2 = 4"],
            domain={"t": (0, 1)},
        ),
        "inclusion": lambda: epgp.fit(
            PDE(
                "div(k*grad(u)) = 0",
                variables="x y",
                parameters={"k": {"x^2 + y^2 < 1": 3, "x^2 + y^2 > 1": 1}},
            ),
            conditions=["u = x on x^2 + y^2 = 9"],
            tolerance=0.01,
        ),
    }


def small_lattice():
    """A survey with offsets, far smaller than those that get a lattice."""
    rng, line = np.random.default_rng(0), np.repeat(np.arange(10), 30)
    x, y, z = rng.random(300), (line + rng.random(300)) / 10, rng.uniform(0, 0.005, 300)
    k = 8 * rng.standard_normal((2, 60))
    waves = np.cos(np.c_[x, y] @ k + rng.uniform(0, 7, 60)) * np.exp(-np.outer(z, np.hypot(*k)))
    u = waves.sum(axis=1) + rng.normal(0, 1, 10)[line] + rng.normal(0, 0.1, 300)
    limits = {"LATTICE_ROWS": 0, "LATTICE_WEIGHTS": 20, "USUAL_FEATURES": 0, "_HANDICAP": 1e-9}
    with patch.multiple(choice, **limits), patch.object(growth, "_DRAWS", (3, 3)):
        table = {"x": x, "y": y, "z": z, "u": u, "line": line}
        laplace = PDE("u_xx + u_yy + u_zz = 0")
        return epgp.fit(laplace, table, conditions="u = 0 on z = inf", sensors="line")


def many_runs():
    """Runs with a common field, offsets and principal directions, and a bad one."""
    rng, t = np.random.default_rng(0), np.linspace(0, 3, 8)
    y = np.outer(3 + rng.normal(size=40), np.cos(2 * t)) + rng.normal(0, 0.01, (40, 8))
    y[5] = rng.normal(size=8)
    table = {"run": np.repeat(np.arange(40), 8), "t": np.tile(t, 40), "y": y.ravel(), "w": 2}
    return epgp.fit(PDE("y'' + w^2*y = 0", inputs="w"), table, runs="run")


def disputed_runs():
    t = np.linspace(0, 3, 20)
    y = 1 / (1 + np.outer([1, 2], t)) + np.random.default_rng(0).normal(0, 0.002, (2, 20))
    table = {"run": np.repeat(["a", "b"], 20), "t": np.tile(t, 2), "y": y.ravel()}
    return epgp.fit(PDE("y' = -k*y^2", parameters={"k": Unknown()}), table, runs="run")


def data_recipes():
    line = np.linspace(0, 1, 200)
    rng = np.random.default_rng(2)
    (t, x, y), error = rng.uniform(0, 1, (3, 20)), 1e-3 * rng.standard_normal(20)
    spring, swing = PDE("y'' + 4*y = 0"), {"t": t, "y": np.cos(2 * t) + error}
    places, times = np.tile(rng.uniform(0, 1, (2, 8)), 16), np.repeat(rng.uniform(0, 1, 16), 8)
    ways = rng.uniform(0, 2 * np.pi, (30, 1))
    hum = np.cos(9 * (times - np.cos(ways) * places[0] - np.sin(ways) * places[1]) + ways**2)
    heard = {"t": times, "x": places[0], "y": places[1], "u": hum.sum(0) + rng.normal(0, 0.01, 128)}
    # Whole numbers pack well, and past 20,000 readings only a sample is kept.
    ticks = np.arange(20_500) % 8
    stream = {"t": ticks, "y": np.round(20 * np.exp(-ticks / 4) + rng.normal(size=len(ticks)))}
    hours = np.arange(12)
    cooling = np.exp(-hours / 4) * (1 + error[:12])
    log = {
        "Time": np.datetime64("2026-03-01") + hours.astype("timedelta64[h]"),
        "upper (K)": np.where(hours == 3, -9999, cooling),
        "lower (mK)": np.where(hours == 5, -1, 2000 * cooling),
        "battery": 12.0,
    }
    steps = np.linspace(0, 2, 24)
    stamps, depths = np.tile(np.arange(1, 321.0), 2), np.repeat([0.3, 1.5], 320)
    stamps, rates = stamps + rng.uniform(-0.2, 0.2, 640), rng.uniform(0, 1.2, (200, 1))
    warmth = np.exp(1j * rates * stamps + 1j * rng.uniform(0, 7, (200, 1)))
    inner, outer = np.sqrt(1j * rates) * (depths - 1), np.sqrt(0.5j * rates) * (depths - 1)
    profiles = np.where(depths < 1, np.exp(inner), np.cosh(outer) + np.sinh(outer) / np.sqrt(2))
    warmth = np.real(warmth * profiles).sum(axis=0)
    return {
        "record-with-conditions": lambda: epgp.fit(
            PDE("(k*u_x)_x = u_t", parameters={"k": {"x < 1": 1, "x > 1": 2}}),
            {"t": stamps, "x": depths, "u": warmth + rng.normal(0, 0.01, 640)},
            conditions=["u = 0 on t = -20"],
            errors=(),
        ),
        "tones": lambda: epgp.fit(PDE("u_tt = u_xx + u_yy"), heard, errors=()),
        "clusters": lambda: epgp.fit(
            PDE("y_tttt + 2.000001*y_tt + 1.000001*y = 0"), {"t": t, "y": t * np.sin(t) + error}
        ),
        "potential": lambda: epgp.fit(
            PDE("u_x + v_y = 0"),
            {"x": x, "y": y, "u": np.sin(3 * y + x) + error, "v": -np.sin(3 * y + x) / 3},
            method="epgp",
        ),
        "nonlinear-pde": lambda: epgp.fit(
            PDE("u_t + u*u_x = 0"), {"t": t, "x": x, "u": x / (1 + t) + 10 * error}, tolerance=0.05
        ),
        "inexact-learned": lambda: epgp.fit(
            PDE("y' = -k*y^2", parameters={"k": Unknown(bounds=(-np.inf, 9))}),
            {"t": t, "y": 1 / (1 + 2 * t) + error},
            tolerance=1e-2,
        ),
        "nonlinear-complex": lambda: epgp.fit(
            PDE("y' = i*abs(y)^2*y"), {"t": t, "y": np.exp(1j * t) + error}, tolerance=1e-2
        ),
        "undetermined": lambda: epgp.fit(
            PDE("y' + k*y = 0", parameters={"k": Unknown()}),
            {"t": [0, 1, 2], "y": [1, 0, 0]},
            noise=0.01,
        ),
        "streamed": lambda: epgp.fit(PDE("y' = -y/4"), stream, errors=()),
        "wide": lambda: epgp.fit(
            PDE("T_t = -T/14400; T_zz = 0"),
            log,
            columns={"Time": "t", "upper": "T at z=10 cm", "lower": "T at z=0.2 m"},
            missing=-1,
        ),
        "placed": lambda: epgp.fit(
            PDE("T_zz = 0", parameters={"a": Unknown()}),
            {"T at z=0": error, "T at z=1": 1 - error, "T at z=a": 0.3 + error[::-1]},
        ),
        "paths": lambda: epgp.fit(
            PDE("y' = -k*y^2", parameters={"k": Unknown()}), {"t": t, "y": 1 / (1 + 2 * t) + error}
        ),
        "inputs": lambda: epgp.fit(
            PDE(
                "y' = a + b + c + d - y^2",
                inputs={"a": "held", "b": "linear", "c": "smooth", "d": None},
            ),
            [
                {"t": t, "y": np.tanh(t) + error},
                {"t": [0, 0.5, 1], "a": 1, "b": [0, 1, 2], "c": [0, -1, -2], "d": 0},
            ],
        ),
        "growing-mode": lambda: epgp.fit(
            PDE("y_xx = 25*(y - step(x - 1))"), conditions="y(0) = 0; y(3.1) = 1"
        ),
        "driven-wall": lambda: epgp.fit(
            PDE("u_t = u_xx", inputs={"f": "linear"}),
            {"t": [0, 0.3, 1], "f": [1, 2, 0]},
            conditions="u = f on x = 0; u_x = 0 on x = 1; u = x on t = 0",
        ),
        "fronts": lambda: epgp.fit(
            PDE("u_tt = u_xx"),
            conditions="u = x on t = 0; u_t = 0 on t = 0; u = 1 on x = 0; u_x = -u on x = 1",
            domain={"t": (0, 3.1)},
        ),
        "linear-part": lambda: epgp.fit(PDE("y'' + 4*y = 1e-12*y^2"), swing),
        "gains": lambda: epgp.fit(
            spring,
            [{"t": t, "y": g * np.cos(2 * t) + error, "probe": g} for g in (0.95, 1.05)],
            sensors="probe",
            errors=["gain"],
        ),
        "headless": lambda: epgp.fit(
            spring, np.column_stack([t, 2j * np.cos(2 * t) + error]), header=["t", "2*i*y"]
        ),
        "detail": lambda: epgp.fit(
            PDE("u_t + u_x = 0"),
            {"t": 0, "x": line, "u": np.sin(5 * line) + np.sin(60 * line**2) / 9},
            method="s-epgp",
            lines=1,
            domain={"t": (0, 1)},
        ),
        "slit": lambda: epgp.fit(
            PDE("laplace(laplace(w)) = 0", variables="x y"),
            conditions="w = 0 on rim; w_n = 0 on rim; w = ny on y = 0 where abs(x) < 0.3; "
            "w_n = 0 on y = 0 where abs(x) < 0.3",
            shapes={
                "rim": np.c_[np.cos(np.arange(90) * np.pi / 45), np.sin(np.arange(90) * np.pi / 45)]
            },
            tolerance=0.5,
        ),
        "mode": lambda: epgp.modes(
            PDE("u_xx + u_yy + k*u = 0", parameters={"k": Unknown()}),
            "u = 0 on x^2 + y^2 = 1; u = 0 on y = 0 where x < 0",
            count=1,
        )[0],
        "lattice": small_lattice,
        "runs": many_runs,
        "disputed_runs": disputed_runs,
        "updated": lambda: epgp.fit(spring, swing).update({"t": 1.1, "y": np.cos(2.2)}),
        "surprised": lambda: (
            Prior(spring, domain={"t": (0, 1)}).condition(swing).update({"t": 0.5, "y": 9.0})
        ),
        "relaxed": lambda: epgp.fit(
            PDE("y' = 0"), {"t": steps, "y": np.sin(steps)}, errors=(), exact=False
        ),
    }


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"v{VERSION}")
    folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", epgp.FitWarning)
    for name, make in (basic_recipes() | boundary_recipes() | data_recipes()).items():
        if not any(folder.parent.glob(f"v[2-9]/{name}.epgp")):
            make().save(path := folder / f"{name}.epgp")
            path.with_suffix(".json").write_text(json.dumps(describe(epgp.load(path))) + "\n")
