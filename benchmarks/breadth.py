"""The time of each public call on each kind of model, at a usual size and at ten times that.

    python -m benchmarks.breadth [KIND ...] [--scales 1 10] [--seed 0]

The size is the number of readings, or else of layers or corners. Means and deviations are at 10,000
points, and ten samples at 1000. A dash is a call that the model refuses.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import epgp
from benchmarks.isolation import isolated
from benchmarks.reporting import show
from epgp import PDE, Unknown

Task = tuple[PDE, pd.DataFrame | None, dict[str, Any]]
Rng = np.random.Generator


def _table(rng: Rng, noise: float, places: dict[str, Any], **values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(places | {n: v + rng.normal(0, noise, len(v)) for n, v in values.items()})


def waves(rng: Rng, scale: int) -> Task:
    t, x, y = rng.random((3, 1000 * scale))
    k, phases = rng.normal(0, 5, (2, 200, 1)), rng.uniform(0, 7, (200, 1))
    u = np.cos(k[0] * x + k[1] * y - np.hypot(*k) * t + phases).sum(axis=0) / 10
    return PDE("u_tt = u_xx + u_yy"), _table(rng, 0.02, {"t": t, "x": x, "y": y}, u=u), {}


def heat(rng: Rng, scale: int) -> Task:
    t, x = rng.random((2, 150 * scale))
    u = np.exp(-((x - 0.4) ** 2) / (0.02 + 0.2 * t)) / np.sqrt(1 + 10 * t)
    pde = PDE("u_t = a*u_xx", parameters={"a": Unknown()})
    return pde, _table(rng, 0.01, {"t": t, "x": x}, u=u), {}


def magnet(rng: Rng, scale: int) -> Task:
    places = rng.random((3, 100 * scale))
    apart = places[:, None] - np.array([[0.3, 0.6], [0.4, 0.7], [-0.3, 1.5]])[..., None]
    field = (apart / np.linalg.norm(apart, axis=0) ** 3).sum(axis=1)
    table = _table(
        rng, 0.01, dict(zip("xyz", places, strict=True)), Bx=field[0], By=field[1], Bz=field[2]
    )
    return PDE("div(B) = 0; curl(B) = 0", variables="x y z"), table, {}


def flow(rng: Rng, scale: int) -> Task:
    x, y = rng.random((2, 10_000 * scale))
    k, phases = rng.normal(0, 25 * scale**0.5, (2, 300, 1)), rng.uniform(0, 7, (300, 1))
    u, v = np.array([k[1], -k[0]])[..., 0] @ np.cos(k[0] * x + k[1] * y + phases) / k.std() / 12
    return PDE("u_x + v_y = 0"), _table(rng, 0.02, {"x": x, "y": y}, u=u, v=v), {}


def record(rng: Rng, scale: int) -> Task:
    """A year's hourly temperatures at three depths."""
    count, depths = 8760 * scale, np.array([[0.05], [0.1], [0.3]])
    rates = 2 * np.pi * np.fft.rfftfreq(2 * count)
    surface = np.fft.rfft(lfilter([1], [1, -0.98], rng.normal(0, 0.5, 2 * count)))
    T = np.fft.irfft(surface * np.exp(-np.sqrt(1j * rates / 0.002) * depths))[:, :count]
    places = {"t": np.tile(np.arange(count), 3), "z": np.repeat(depths, count)}
    pde = PDE("T_t = a*T_zz", parameters={"a": Unknown()})
    return pde, _table(rng, 0.03, places, T=T.ravel()), {}


def driven(rng: Rng, scale: int) -> Task:
    power = np.repeat(rng.integers(0, 3, 50 * scale), 10).astype(float)
    T = lfilter([0, 4 * (1 - np.exp(-0.05))], [1, -np.exp(-0.05)], power)
    pde = PDE("C*T' = P - T/R", inputs="P", parameters={"C": Unknown(), "R": Unknown()})
    return pde, _table(rng, 0.05, {"t": np.arange(len(T)), "P": power}, T=T), {}


def pendulum(rng: Rng, scale: int) -> Task:
    t = np.linspace(0, 10 * scale**0.5, 100 * scale)
    y = solve_ivp(
        lambda _, s: [s[1], -0.1 * s[1] - 4 * np.sin(s[0])], t[[0, -1]], [2, 0], t_eval=t, rtol=1e-9
    ).y[0]
    pde = PDE("y'' + c*y' + k*sin(y) = 0", parameters={"c": Unknown(), "k": Unknown()})
    return pde, _table(rng, 0.02, {"t": t}, y=y), {}


def burgers(rng: Rng, scale: int) -> Task:
    t, x = rng.random((2, 100 * scale))
    u = 0.5 - 0.5 * np.tanh(2.5 * (x - 0.3 - 0.5 * t))
    return PDE("u_t + u*u_x = 0.1*u_xx"), _table(rng, 0.01, {"t": t, "x": x}, u=u), {}


def runs(rng: Rng, scale: int) -> Task:
    (x, y), count = rng.random((2, 40)), 100 * scale
    u = (
        rng.normal(size=(count, 5, 2))
        @ [1, 1j]
        @ (x + 1j * y - 0.5 - 0.5j) ** np.arange(5)[:, None]
    ).real
    places = {"run": np.repeat(range(count), 40), "x": np.tile(x, count), "y": np.tile(y, count)}
    return PDE("u_xx + u_yy = 0"), _table(rng, 0.01, places, u=u.ravel()), {"runs": "run"}


def layers(rng: Rng, scale: int) -> Task:
    count = 6 * scale
    k = {f"{n} < x < {n + 1}": own for n, own in enumerate(rng.uniform(0.2, 2, count).round(2))}
    conditions = ["T = sin(t) on x = 0", f"T = 0 on x = {count}", "T = 0 on t = 0"]
    options = {"conditions": conditions, "domain": {"t": (0, 20)}}
    return PDE("T_t = (k*T_x)_x", parameters={"k": k}), None, options


def polygon(rng: Rng, scale: int) -> Task:
    count = 5 * scale
    z = np.exp(2j * np.pi * np.arange(count) / count) * (1 + rng.uniform(-1.5, 1.5, count) / count)
    options = {"conditions": "u = 0 on rim", "shapes": {"rim": np.c_[z.real, z.imag]}}
    return PDE("u_xx + u_yy = -1"), None, options


def quench(rng: Rng, scale: int) -> Task:
    """A plate whose wall temperature switches at some times."""
    steps = " + ".join(f"step(t - {own:.3f})" for own in rng.random(2 * scale))
    conditions = [f"T = {steps} on x^2 + y^2/2 = 1", "T = 1 on t = 0"]
    return PDE("T_t = T_xx + T_yy"), None, {"conditions": conditions, "domain": {"t": (0, 1)}}


KINDS = {
    own.__name__: own
    for own in (
        waves,
        heat,
        magnet,
        flow,
        record,
        driven,
        pendulum,
        burgers,
        runs,
        layers,
        polygon,
        quench,
    )
}
CALLS = "mean", "std", "sample", "update", "suggest", "cross_validate", "integral", "save", "load"
CALLS += "plot", "command"


def _calls(
    posterior: epgp.Posterior, data: Any, rng: Rng, folder: Path
) -> dict[str, Callable[[], Any]]:
    """The command predicts at one point from the saved model."""
    pde, model = posterior.pde, folder / "model.epgp"
    points = pd.DataFrame({n: rng.uniform(*ends, 10_000) for n, ends in posterior.domain.items()})
    middle = {name: np.mean(ends) for name, ends in posterior.domain.items()}
    at = {"t": middle["t"]} if "t" in middle and len(middle) > 1 else {}
    if data is not None and "run" in data:
        points["run"], at["run"] = rng.choice(data["run"], len(points)), 0
    first = pde.unknowns[0]
    new = pd.DataFrame([middle]) if data is None else data.tail(10).drop(columns=[*pde.inputs])
    new = new.assign(**{first: posterior.predict(new, first).mean[first]})
    places = [f"--at={name}={own}" for name, own in middle.items()]
    command = [sys.executable, "-m", "epgp", "predict", str(model), *places]
    return {
        "mean": lambda: posterior.predict(points).mean,
        "std": lambda: posterior.predict(points).std,
        "sample": lambda: posterior.sample(points[:1000], 10),
        "update": lambda: posterior.update(new, noise=0.01 if data is None else None),
        "suggest": lambda: posterior.suggest(points[:500], 3),
        "cross_validate": posterior.cross_validate,
        "integral": lambda: posterior.integral(first, at=at),
        "save": lambda: posterior.save(model),
        "load": lambda: epgp.load(model),
        "plot": lambda: posterior.plot(path=folder / "plot.png"),
        "command": lambda: subprocess.run(command, check=True, capture_output=True),
    }


def timed(kind: str, scale: int, seed: int) -> list[str]:
    warnings.simplefilter("ignore", epgp.FitWarning)
    rng, cells = np.random.default_rng(seed), []
    (pde, data, options), fit = KINDS[kind](rng, scale), epgp.fit
    with tempfile.TemporaryDirectory() as name:
        # The first picture and the first samples import their libraries.
        small = fit(PDE("y' = 0"), {"t": [0, 1], "y": [1, 1]})
        small.plot(path=Path(name) / "plot.png"), small.sample({"t": 0})
        start, posterior = time.perf_counter(), fit(pde, data, **options)
        cells.append(f"{time.perf_counter() - start:.2f}")
        for call in _calls(posterior, data, rng, Path(name)).values():
            start = time.perf_counter()
            try:
                call()
                cells.append(f"{time.perf_counter() - start:.2f}")
            except epgp.EPGPError:
                cells.append("–")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    def rows() -> Iterator[str]:
        for kind in options.kinds:
            for scale in options.scales:
                cells, peak = isolated(timed, kind, scale, options.seed)
                yield " | ".join([kind, str(scale), *cells, f"{peak / 1e3:.1f}"])

    show("Seconds for each call.", " | ".join(["model", "size", "fit", *CALLS, "peak GB"]), rows())


if __name__ == "__main__":
    main()
