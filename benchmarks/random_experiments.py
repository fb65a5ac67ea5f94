"""The suite `mixed` of `benchmarks.trials`: experiments in which several features meet.

Each draws a setting, a level, which of the true conditions are stated, a defect of the sensors,
and whether the coefficient is learned.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import erfc

import epgp
from benchmarks.random_fields import Rng
from benchmarks.random_problems import Trial, log_uniform

TEST_POINTS = 300


@dataclass(frozen=True)
class Setting:
    """`truth` takes the columns of `test`, and gives the field less its level. The `rows` have
    positions and a column `sensor`. The `conditions` are true, and the `region` is always stated.
    """

    label: str
    equation: str
    k: float | None
    conditions: list[str]
    rows: pd.DataFrame
    test: pd.DataFrame
    truth: Callable[..., np.ndarray]
    region: list[str] = field(default_factory=list)
    domain: dict[str, tuple[float, float]] | None = None

    def at(self, points: pd.DataFrame) -> np.ndarray:
        return self.truth(**{name: points[name].to_numpy() for name in self.test})


def _array(
    rng: Rng, count: int, times: np.ndarray, span: tuple[float, float] = (0.05, 0.95)
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of fixed sensors, one in each part of the span, and test points between them."""
    places = np.interp(np.arange(count) + rng.uniform(0.1, 0.9, count), (0, count), span)
    sensors = pd.DataFrame({"x": places, "sensor": np.arange(count)})
    test = {
        "t": times[-1] * rng.uniform(0.05, 0.95, TEST_POINTS),
        "x": rng.uniform(places[0], places[-1], TEST_POINTS),
    }
    return sensors.merge(pd.DataFrame({"t": times}), how="cross"), pd.DataFrame(test)


def rod(rng: Rng, level: float) -> Setting:
    """One end is held, and the other is heated at a steady rate. Some rods start with modes."""
    k, rate = log_uniform(rng, 0.05, 0.2), rng.uniform(0.5, 2)
    sizes = (rng.normal(size=3) / [1, 2, 4]).round(3) if rng.random() < 0.6 else []
    modes = list(enumerate(sizes, 1))

    def ramp(t: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """In a half-space whose surface is at u = t."""
        z = depth / np.sqrt(4 * k * t)
        return t * ((1 + 2 * z**2) * erfc(z) - 2 * z * np.exp(-(z**2)) / np.sqrt(np.pi))

    def truth(t: np.ndarray, x: np.ndarray) -> np.ndarray:
        decay = np.exp(-k * np.pi**2 * t)
        free = sum(size * np.sin(n * np.pi * x) * decay ** (n**2) for n, size in modes)
        return free + rate * (ramp(t, 1 - x) - ramp(t, 1 + x))

    start = " + ".join([f"{level}", *(f"({size})*sin({n}*pi*x)" for n, size in modes)])
    conditions = [f"u = {start} on t = 0", f"u = {level} on x = 0"]
    times = np.linspace(0, 1, int(log_uniform(rng, 20, 150)))[1:]
    rows, test = _array(rng, rng.integers(4, 9), times)
    return Setting("rod", "u_t = k*u_xx", k, conditions, rows, test, truth)


def pulse(rng: Rng, level: float) -> Setting:
    """Three tones and a pulse of a few samples come back from a fixed end. A third of the test
    points lie on the pulse."""
    times = np.linspace(0, 3, rng.integers(60, 140))
    frequencies, phases = rng.uniform(1, 8, 3), rng.uniform(0, 2 * np.pi, 3)
    height, arrival = rng.uniform(2, 6), rng.uniform(1.1, 1.9)
    width = times[1] * rng.uniform(0.7, 2)

    def signal(time: np.ndarray) -> np.ndarray:
        tones = np.sin(np.outer(time, frequencies) + phases).sum(axis=1)
        return tones / 2 + height * np.exp(-(((time - arrival) / width) ** 2))

    def truth(t: np.ndarray, x: np.ndarray) -> np.ndarray:
        return signal(t - x) - signal(t + x)

    rows, test = _array(rng, rng.integers(6, 11), times)
    on_pulse = arrival + test.x + width * rng.uniform(-1, 1, TEST_POINTS)
    test["t"] = on_pulse.where(test.index < TEST_POINTS // 3, test.t)
    return Setting("pulse", "u_tt = k*u_xx", 1.0, [f"u = {level} on x = 0"], rows, test, truth)


def hole(rng: Rng, level: float) -> Setting:
    """Spiral tracks read a potential round a conductor, whose radius is 0.01 to 0.5."""
    radius, orders = round(log_uniform(rng, 0.01, 0.5), 3), np.arange(1, 4)[:, None]
    charge = rng.normal() / 3
    moments = rng.normal(size=3) * np.exp(2j * np.pi * rng.random(3)) / orders[:, 0]

    def truth(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        z = x + 1j * y
        multipoles = z**orders - (radius**2 / z.conj()) ** orders
        return charge * np.log(abs(z) / radius) + (moments @ multipoles).real

    def table(z: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"x": z.real.ravel(), "y": z.imag.ravel()})

    tracks, steps = np.arange(rng.integers(6, 12)), rng.integers(15, 50)
    distances = np.linspace(*rng.uniform(1.2 * radius, 1, (2, len(tracks))), steps, axis=1)
    starts = 2 * np.pi * tracks / len(tracks)
    angles = np.linspace(starts, starts + rng.uniform(0.5, 1.5, len(tracks)), steps, axis=1)
    rows = table(distances * np.exp(1j * angles)).assign(sensor=np.repeat(tracks, steps))
    turns = np.exp(2j * np.pi * rng.random(TEST_POINTS))
    test = table(rng.uniform(1.2 * radius, 0.9, TEST_POINTS) * turns)
    conditions = [f"u = {level} on x^2 + y^2 = {radius}^2"]
    outside = {"region": [f"x^2 + y^2 > {radius}^2"], "domain": dict.fromkeys("xy", (-1, 1))}
    return Setting("hole", "u_xx + u_yy = 0", None, conditions, rows, test, truth, **outside)


def _clocked(rng: Rng, rows: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """Rows at whole times are moved to the true times of one kind of clock."""
    clock, end = rng.choice(["even", "restart", "own", "jitter", "spots"]), rows.t.max()
    if clock == "spots":
        spots = pd.DataFrame({"t": rng.uniform(0, end, 20), "x": rng.uniform(0.1, 0.7, 20)})
        spots["sensor"] = rows.sensor.max() + 1 + spots.index
        return clock, pd.concat([rows, spots], ignore_index=True)
    delays = {
        "even": 0,
        "restart": rng.uniform(0.1, 0.9) * (rows.t > end * rng.uniform(0.3, 0.7)),
        "own": rng.random(rows.sensor.max() + 1)[rows.sensor],
        "jitter": rng.uniform(-0.3, 0.3, len(rows)),
    }
    return clock, rows.assign(t=rows.t + delays[clock])


def record(rng: Rng, level: float) -> Setting:
    """A broad band diffuses into a slab whose far side is held, for 500 to 4000 steps."""
    k, frequencies = log_uniform(rng, 0.05, 0.2), rng.uniform(0.005, 0.8, 400)
    amplitudes = rng.normal(size=(400, 2)) @ [1, 1j] / (1 + 10 * frequencies)
    z = np.sqrt(1j * frequencies / k)

    def truth(t: np.ndarray, x: np.ndarray) -> np.ndarray:
        places, which = np.unique(x, return_inverse=True)
        profiles = np.exp(-np.outer(places, z)) - np.exp(-np.outer(2 - places, z))
        return ((np.exp(1j * np.outer(t, frequencies)) * profiles[which]) @ amplitudes).real

    times = np.arange(int(log_uniform(rng, 500, 4000)), dtype=float)
    rows, test = _array(rng, rng.integers(4, 7), times, (0, 0.8))
    (clock, rows), conditions = _clocked(rng, rows), [f"u = {level} on x = 1"]
    return Setting(f"record ({clock})", "u_t = k*u_xx", k, conditions, rows, test, truth)


def front(rng: Rng, level: float) -> Setting:
    """The travelling wave of Burgers' equation."""
    k, start = log_uniform(rng, 0.06, 0.24), rng.uniform(0.1, 0.4)

    def truth(t: np.ndarray, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp((x - start - t / 2) / (2 * k)))

    conditions = [f"u = {level} + 0.5 - 0.5*tanh((x - {start})/{4 * k}) on t = 0"]
    times = np.linspace(0, 1, int(log_uniform(rng, 20, 60)))
    rows, test = _array(rng, rng.integers(6, 11), times)
    return Setting("front", f"u_t + (u - {level})*u_x = k*u_xx", k, conditions, rows, test, truth)


def _read(rng: Rng, exact: np.ndarray, sensor: np.ndarray, spread: float) -> tuple[str, np.ndarray]:
    """With a noise of 1% of the field's spread, and one defect or none. A gain multiplies the
    level too, so gains are sized to move the readings about as much as the offsets do."""
    each = 0.05 * spread * rng.normal(size=sensor.max() + 1)[sensor]
    defects = {
        "clean": 0,
        "offsets": each,
        "gains": each * exact / np.sqrt(np.mean(exact**2)),
        "wild values": spread * rng.choice([3, 1e3]) * (rng.random(len(exact)) < 0.01),
    }
    defect = rng.choice(list(defects))
    return defect, exact + rng.normal(0, 0.01 * spread, len(exact)) + defects[defect]


def mixed(rng: Rng) -> Trial:
    """A level, conditions, faulty sensors, odd clocks and a learned coefficient, in any mix."""
    level = rng.choice([0, 1, 20, 293])
    setting = rng.choice([rod, rod, pulse, hole, record, front])(rng, level)
    stated = [text for text in setting.conditions if rng.random() < 0.6]
    is_learned = setting.k is not None and rng.random() < 0.35
    rows, truth = setting.rows, level + setting.at(setting.test)
    defect, values = _read(rng, level + setting.at(rows), rows.sensor.to_numpy(), truth.std())

    def run() -> tuple[np.ndarray, np.ndarray]:
        known = {} if setting.k is None else {"k": setting.k}
        pde = epgp.PDE(setting.equation, parameters={"k": epgp.Unknown()} if is_learned else known)
        options = {"conditions": stated + setting.region, "domain": setting.domain}
        posterior = epgp.fit(pde, rows.assign(u=values), sensors="sensor", **options)
        found = posterior.predict(setting.test)
        errors, deviations = found.mean["u"].to_numpy() - truth, found.std["u"].to_numpy()
        return errors / truth.std(), deviations / truth.std()

    label = f"{setting.label}, level {level}, {len(stated)} stated, {defect}, {len(rows)} rows"
    return Trial(label + ", k learned" * is_learned, run)
