"""The suites `driven` and `forecasts` of `benchmarks.trials`: systems that follow a logged input.

Each trial draws a system, an input, its units and its noise. Half of the logs have a flaw: switches
between the samples, noise, a gap, or a disturbance that was not logged. `driven` scores the
coefficients. Where the log has no flaw, its reference is least squares on the true model, started
at the truth. `forecasts` scores the field, whose last fifth has inputs and no readings.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.signal import lfilter

import epgp
from benchmarks.random_fields import Rng
from benchmarks.random_problems import Trial, log_uniform

FLAWS = ("switches", "noise", "stated noise", "gap", "disturbance")
SUBSTEPS, MODES = 16, 120


@dataclass(frozen=True)
class Plant:
    """`modes(*coefficients)` gives rates λ (modes,), gains (columns, modes) and a `direct` part: a
    column is Σ gains·y + direct·f, with y' = λ·y + f. Time is counted in samples there."""

    name: str
    equation: str
    truth: dict[str, float]
    columns: list[str]
    modes: Callable[..., tuple[np.ndarray, np.ndarray, np.ndarray]]
    conditions: list[str] = field(default_factory=list)

    def response(self, values: np.ndarray, start: np.ndarray, signal: np.ndarray) -> np.ndarray:
        """(columns, samples), for a `signal` that is constant on each substep. An ODE's `start` is
        its first state."""
        rates, gains, direct = self.modes(*values)
        decays, states = np.exp(rates / SUBSTEPS), []
        for rate, decay in zip(rates, decays, strict=True):
            states.append(lfilter([0, (decay - 1) / rate], [1, -decay], signal)[::SUBSTEPS])
        found = gains @ states + np.outer(direct, np.append(0, signal[:-1])[::SUBSTEPS])
        if len(start):
            times = np.arange(found.shape[1])
            rows = gains if len(gains) == len(rates) else np.vstack([gains, gains * rates])
            found = found + gains * np.linalg.solve(rows, start) @ np.exp(np.outer(rates, times))
        return found.real


def _linear(matrix: list[list[float]], entry: list[float], read: int) -> tuple[np.ndarray, ...]:
    rates, vectors = np.linalg.eig(np.array(matrix))
    return rates, (vectors * np.linalg.solve(vectors, entry))[:read], np.zeros(read)


def tank(rng: Rng, step: float, slow: float) -> Plant:
    truth = {"a": 1 / (slow * step), "b": log_uniform(rng, 0.3, 3) / (slow * step)}
    return Plant(
        "tank", "u' + a*u = b*f", truth, ["u"], lambda a, b: _linear([[-a * step]], [b * step], 1)
    )


def suspension(rng: Rng, step: float, slow: float) -> Plant:
    turn, mass = rng.uniform(0.08, 0.5) / step, log_uniform(rng, 0.1, 10)
    truth = {"m": mass, "c": log_uniform(rng, 0.02, 0.8) * mass * turn, "k": mass * turn**2}

    def modes(m: float, c: float, k: float) -> tuple[np.ndarray, ...]:
        return _linear([[0, 1], [-k / m * step**2, -c / m * step]], [0, step**2 / m], 1)

    return Plant("suspension", "m*u'' + c*u' + k*u = f", truth, ["u"], modes)


def room(rng: Rng, step: float, slow: float) -> Plant:
    """Heated air, and a wall that stores heat and loses it."""
    truth = {
        "C": slow * step / 3,
        "h": rng.uniform(0.7, 2),
        "W": slow * step,
        "g": rng.uniform(0.3, 1),
    }

    def modes(air: float, h: float, wall: float, g: float) -> tuple[np.ndarray, ...]:
        matrix = step * np.array([[-h / air, h / air], [h / wall, -(h + g) / wall]])
        return _linear(matrix.tolist(), [step / air, 0], 2)

    return Plant("room", "C*u' = f + h*(v - u); W*v' = h*(u - v) - g*v", truth, ["u", "v"], modes)


def _line(rng: Rng, step: float, name: str, equation: str, truth: dict[str, float]) -> Plant:
    """Driven at x = 0 and held at x = 1, by its eigenfunctions."""
    count = rng.integers(2, 5)
    places = (0.15 + 0.7 * (np.arange(count) + rng.uniform(0.1, 0.9, count)) / count).round(3)
    x, k = places[:, None], np.pi * np.arange(1, MODES + 1)

    def modes(a: float, b: float = 1e-9 / step) -> tuple[np.ndarray, ...]:
        rates = -(a * k**2 + b**2 / (4 * a)) * step
        gains = 2 * a * step * k * np.exp(b * x / (2 * a)) * np.sin(k * x)
        steady = np.expm1(b / a * (places - 1)) / np.expm1(-b / a)
        return rates, gains, steady + gains @ (1 / rates)

    conditions = ["u = f on x = 0", "u = 0 on x = 1", "u = 0 on t = 0"]
    return Plant(name, equation, truth, [f"u at x={own}" for own in places], modes, conditions)


def rod(rng: Rng, step: float, slow: float) -> Plant:
    return _line(rng, step, "rod", "u_t = a*u_xx", {"a": 0.15 / (slow * step)})


def column(rng: Rng, step: float, slow: float) -> Plant:
    truth = {"a": log_uniform(rng, 0.06, 0.3) / (slow * step), "b": 1 / (slow * step)}
    return _line(rng, step, "column", "u_t + b*u_x = a*u_xx", truth)


PLANTS = (tank, suspension, room, rod, column)


def random_input(rng: Rng, samples: int, style: str) -> tuple[np.ndarray, np.ndarray]:
    """Its log, and its mean on each substep."""
    knots, middles = np.arange(samples), (np.arange(samples * SUBSTEPS) + 0.5) / SUBSTEPS
    if style == "smooth":
        turns, phases = rng.uniform(0.005, 0.35, (25, 1)), rng.uniform(0, 7, (25, 1))
        return tuple(np.sin(turns * t + phases).sum(axis=0) / 3.5 for t in (knots, middles))
    if style == "linear":
        log = lfilter([0.3], [1, -0.95], rng.standard_normal(samples))
        return log, np.interp(middles, knots, log)
    levels = rng.standard_normal(samples)
    switches = np.flatnonzero(rng.random(samples) < 0.05).astype(float)
    switches += (style == "switches") * rng.integers(1, SUBSTEPS, len(switches)) / SUBSTEPS
    return tuple(levels[np.searchsorted(switches, t, "right")] for t in (knots, middles))


@dataclass(frozen=True)
class Experiment:
    label: str
    plant: Plant
    table: pd.DataFrame
    exact: np.ndarray
    noise: dict[str, float] | None
    reference: Callable[[], tuple[np.ndarray, np.ndarray]] | None

    def fitted(self, table: pd.DataFrame) -> epgp.Posterior:
        plant = self.plant
        unknown = {name: epgp.Unknown() for name in plant.truth}
        pde = epgp.PDE(plant.equation, parameters=unknown, inputs="f")
        return epgp.fit(pde, table, conditions=plant.conditions, noise=self.noise)


def _experiment(rng: Rng) -> Experiment:
    samples, step = int(log_uniform(rng, 150, 4000)), log_uniform(rng, 1e-3, 1e3)
    plant = PLANTS[rng.integers(len(PLANTS))](rng, step, rng.uniform(8, 25))
    flaw = str(rng.choice(FLAWS)) if rng.random() < 0.5 else "no flaw"
    style = "switches" if flaw == "switches" else str(rng.choice(["held", "linear", "smooth"]))
    (log, signal), values = random_input(rng, samples, style), np.array(list(plant.truth.values()))
    size, share = log_uniform(rng, 0.02, 0.2), log_uniform(rng, 0.005, 0.05)
    if flaw == "disturbance":
        signal = signal + size * rng.standard_normal(samples).repeat(SUBSTEPS)
    if "noise" in flaw:
        log = log + size * rng.standard_normal(samples)
    if flaw == "gap":
        first = rng.integers(samples // 10, 9 * samples // 10)
        log[first : first + rng.integers(4, samples // 10)] = np.nan
    spread = plant.response(values, np.zeros(0), signal).std(axis=1)
    start = (
        np.zeros(0)
        if plant.conditions
        else spread[0] * rng.normal(0, 0.3, len(plant.modes(*values)[0]))
    )
    exact = plant.response(values, start, signal)
    read = exact + share * spread[:, None] * rng.standard_normal(exact.shape)
    table = pd.DataFrame(
        {"t": step * np.arange(samples), "f": log, **dict(zip(plant.columns, read, strict=True))}
    )

    def reference() -> tuple[np.ndarray, np.ndarray]:
        def residuals(guess: np.ndarray) -> np.ndarray:
            ratios, first = np.split(guess, [len(values)])
            missed = plant.response(ratios * values, first * spread[0], signal) - read
            return (missed / (share * spread[:, None])).ravel()

        found = least_squares(residuals, np.append(np.ones(len(values)), start / spread[0]))
        deviations = np.sqrt(np.diag(np.linalg.inv(found.jac.T @ found.jac)))
        return found.x[: len(values)] - 1, deviations[: len(values)]

    label = f"{plant.name}, {style}, {flaw}, n={samples}, noise={share:.1g}"
    noise = {"f": size} if flaw == "stated noise" else None
    return Experiment(label, plant, table, exact, noise, reference if flaw == "no flaw" else None)


def driven(rng: Rng) -> Trial:
    own = _experiment(rng)

    def run() -> tuple[np.ndarray, np.ndarray]:
        found, truth = own.fitted(own.table).parameters, own.plant.truth
        pairs = [(found[name].value / v - 1, found[name].std / v) for name, v in truth.items()]
        return tuple(np.transpose(pairs))

    return Trial(own.label, run, own.reference)


def forecasts(rng: Rng) -> Trial:
    own = _experiment(rng)

    def run() -> tuple[np.ndarray, np.ndarray]:
        table, every = own.table.copy(), slice(None, None, len(own.table) // 150)
        table.loc[4 * len(table) // 5 :, own.plant.columns] = np.nan
        quantity, _, place = own.plant.columns[-1].partition(" at x=")
        points = table[["t"]][every].assign(**{"x": float(place)} if place else {})
        found = own.fitted(table).predict(points, quantity)
        errors = found.mean[quantity].to_numpy() - own.exact[-1, every]
        return errors / own.exact[-1].std(), found.std[quantity].to_numpy() / own.exact[-1].std()

    return Trial(own.label, run)
