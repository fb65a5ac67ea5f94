"""Write the fixtures of the current model format, and what they predict.

Those of older versions were written by the code of their time, and stay as they are.
"""

import json
import warnings
from pathlib import Path

import numpy as np

import epgp
from epgp import PDE, Prior, Unknown
from epgp.storage.models import VERSION


def describe(model):
    """All that a saved model must give again, as lists of real numbers."""
    points = {name: np.linspace(*ends, 5)[1:-1] for name, ends in model.domain.items()}
    field = model.predict(points)
    parts = {
        "mean": field.mean,
        "std": field.std,
        "samples": model.sample(points, n=2, seed=3).to_dataarray(),
        "evidence": model.log_evidence,
        "noise": list(model.noise.values()),
        "coefficients": [(found.value, found.std) for found in model.parameters.values()],
        "readings": model.leave_one_out()["value"],
    }
    return {k: np.ravel(np.asarray(v, complex)).view(float).tolist() for k, v in parts.items()}


def small_models():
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
        "sensors": epgp.fit(
            wave, probes, method="s-epgp", lines=1, sensors="p", errors=["offset", "drift", "wild"]
        ),
        "layers": epgp.fit(
            PDE("(k*u_x)_x = 1", parameters={"k": {"x < 0.5": 1, "x > 0.5": Unknown()}}),
            {"x": x, "u": np.where(x < 0.5, x**2 / 2, x**2 / 4 + 1 / 16) + error},
        ),
        "nonlinear": epgp.fit(PDE("y' = -y^2"), {"t": t, "y": 1 / (1 + t) + error}, tolerance=1e-2),
        "poles": epgp.fit(
            PDE("u_xx + u_yy + k^2*u = delta(x - 2, y)", parameters={"k": 1 + 0.5j}),
            conditions=["u = step(y) on x^2 + y^2 = 1"],
            tolerance=0.02,
        ),
        "found": epgp.fit(
            PDE("u_xx + u_yy = 0"), {"x": x, "y": t, "u": 5 * np.log(np.hypot(x + 0.3, t)) + error}
        ),
        "record": epgp.fit(PDE("u_t + u_x = 0"), record),
        "misfit": epgp.fit(
            PDE("y' = 0"),
            {"t": steps[:, None] + [0, 1], "y": np.sin(steps[:, None] + [0, 1])},
            errors=(),
        ),
        "learned": epgp.fit(spring, {"t (s)": 3 * t, "y (mm)": np.cos(6 * t) + error}),
        "ratio": epgp.fit(free, {"t": 3 * t, "y": np.cos(6 * t) + error}),
        "lines": epgp.fit(wave, ripple, method="s-epgp", lines=1),
        "dense": Prior(wave, domain={"t": (0, 1), "x": (0, 1)}, features=16).condition(ripple),
        "gaussian": epgp.fit(PDE("u_t = u_xx/4"), {"t": t, "x": x, "u": spot}, method="epgp"),
        "bessel": epgp.fit(PDE("u_xx + u_yy + 16*u = 0"), {"x": x, "y": t, "u": ring}),
        "curved-wall": disc.condition({"x": x / 2, "y": t / 2, "u": error}, noise=0.1),
        "source": epgp.fit(
            PDE("y'' + y = sin(3*t)"), {"t": t, "y": error}, conditions=["y = 0 on t = 0"]
        ),
        "missed": epgp.fit(PDE("y' = 0"), {"t": t, "y": t}, noise=0),
        "complex": epgp.fit(PDE("y'' + 4*y = 0"), {"t": t, "y": np.exp(2j * t) + error}),
    }


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"v{VERSION}")
    folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", epgp.FitWarning)
    for name, model in small_models().items():
        model.save(folder / f"{name}.epgp")
        stored = epgp.load(folder / f"{name}.epgp")
        (folder / f"{name}.json").write_text(json.dumps(describe(stored)) + "\n")
