"""The suite `constants` of `benchmarks.trials`: coefficients in any units, with no guess.

Each trial draws a system, its units and its noise. In a third of them every sensor has an offset.
The reference is least squares on the true model, started at the truth, which no user has.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import epgp
from benchmarks.random_fields import Rng
from benchmarks.random_problems import Trial, log_uniform

OFFSET_OVER_NOISE = 5.0


@dataclass(frozen=True)
class Units:
    """The duration, the length and the size of the field."""

    time: float
    length: float
    size: float


@dataclass(frozen=True)
class System:
    """`solution(coefficients, start)` is the true model: (unknowns, rows) values at the `rows`.

    `start` holds the numbers that fix the initial state, each of order 1. `slopes(state,
    *coefficients)` is the right side of an ODE. `modes(coefficients)` are (modes, rows) values
    whose sums are the solutions, where those form a linear family.
    """

    name: str
    equation: str
    truth: dict[str, float]
    start: np.ndarray
    rows: pd.DataFrame
    solution: Callable[[np.ndarray, np.ndarray], np.ndarray]
    conditions: list[str] = field(default_factory=list)
    slopes: Callable[..., Sequence[float]] | None = None
    modes: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def values(self) -> np.ndarray:
        return np.array(list(self.truth.values()))


def _round_about(rng: Rng, value: float, factor: float = 2.0) -> float:
    return log_uniform(rng, value / factor, value * factor)


def _probes(rng: Rng, units: Units) -> pd.DataFrame:
    """Three to five sensors, one in each part of the length, read 60 to 300 times."""
    count, steps = rng.integers(3, 6), int(log_uniform(rng, 60, 300))
    places = 0.05 + 0.9 * (np.arange(count) + rng.uniform(0.1, 0.9, count)) / count
    sensors = pd.DataFrame({"x": units.length * places, "sensor": np.arange(count)})
    return sensors.merge(pd.DataFrame({"t": np.linspace(0, units.time, steps)}), how="cross")


def _ends(units: Units, *quantities: str) -> list[str]:
    return [f"{name} = 0 on x = {end}" for name in quantities for end in (0, units.length)]


def _vibration(rng: Rng, units: Units, order: int) -> System:
    """One to three modes of u_tt = ±a·∂ₓᵒʳᵈᵉʳu. The fastest has 4 to 12 samples in a period."""
    rows, modes = _probes(rng, units), rng.integers(1, 4)
    t, wavenumbers = rows.t.to_numpy(), np.pi * np.arange(1, modes + 1) / units.length
    fastest = 2 * np.pi / (t[1] * rng.uniform(4, 12))
    shapes = units.size * np.sin(np.outer(wavenumbers, rows.x))

    def swings(coefficients: np.ndarray) -> np.ndarray:
        angles = np.outer(np.sqrt(coefficients[0] * wavenumbers**order), t)
        return np.vstack([shapes * np.cos(angles), -shapes * np.sin(angles)])

    def solution(coefficients: np.ndarray, start: np.ndarray) -> np.ndarray:
        heights, phases = start.reshape(2, -1)
        return np.ravel(heights * [np.cos(phases), np.sin(phases)])[None] @ swings(coefficients)

    name, equation, walls = {
        2: ("string", "u_tt = a*u_xx", _ends(units, "u")),
        4: ("beam", "u_tt + a*u_xxxx = 0", _ends(units, "u", "u_xx")),
    }[order]
    start = np.r_[rng.uniform(0.3, 1, modes), rng.uniform(0, 2 * np.pi, modes)]
    truth = {"a": fastest**2 / wavenumbers[-1] ** order}
    return System(name, equation, truth, start, rows, solution, walls, modes=swings)


def string(rng: Rng, units: Units) -> System:
    return _vibration(rng, units, 2)


def beam(rng: Rng, units: Units) -> System:
    return _vibration(rng, units, 4)


def fin(rng: Rng, units: Units) -> System:
    """A rod with held ends, which also loses heat through its side."""
    rows, wavenumbers = _probes(rng, units), np.pi * np.arange(1, 4) / units.length
    shapes = units.size * np.sin(np.outer(wavenumbers, rows.x))

    def decays(coefficients: np.ndarray) -> np.ndarray:
        a, b = coefficients
        return shapes * np.exp(-np.outer(a * wavenumbers**2 + b, rows.t))

    def solution(coefficients: np.ndarray, start: np.ndarray) -> np.ndarray:
        return start[None] @ decays(coefficients)

    a, b = _round_about(rng, 0.08 * units.length**2), _round_about(rng, 1)
    truth, start = {"a": a / units.time, "b": b / units.time}, rng.uniform(0.4, 1, 3)
    law = "u_t = a*u_xx - b*u"
    return System("fin", law, truth, start, rows, solution, _ends(units, "u"), modes=decays)


def tracer(rng: Rng, units: Units) -> System:
    """A Gaussian cloud starts upstream of the sensors, and spreads as it drifts past them."""
    rows, spreading = _probes(rng, units), _round_about(rng, 0.015)
    t, x = rows.t.to_numpy(), rows.x.to_numpy()

    def solution(coefficients: np.ndarray, start: np.ndarray) -> np.ndarray:
        (a, b), (height, centre, width) = coefficients, start * [units.size, *[units.length] * 2]
        variance = width**2 + 2 * a * t
        cloud = np.exp(-((x - centre - b * t) ** 2) / (2 * variance))
        return (height * np.sqrt(width**2 / variance) * cloud)[None]

    speed = units.length / units.time
    truth = {"a": spreading * units.length * speed, "b": rng.uniform(1.5, 2.5) * speed}
    start = np.array([1, -0.3, np.sqrt(0.2 * spreading)])
    return System("tracer", "u_t + b*u_x = a*u_xx", truth, start, rows, solution)


def _kinetics(
    rng: Rng,
    units: Units,
    name: str,
    equation: str,
    truth: dict[str, float],
    initial: list[float],
    slopes: Callable[..., Sequence[float]],
) -> System:
    """One sensor reads every unknown 20 to 200 times. `initial` is in units of the field's size."""
    t = np.linspace(0, units.time, int(log_uniform(rng, 20, 200)))

    def solution(coefficients: np.ndarray, start: np.ndarray) -> np.ndarray:
        state, accuracy = units.size * start * initial, {"rtol": 1e-11, "atol": 1e-13 * units.size}
        return solve_ivp(
            lambda _, y: slopes(y, *coefficients), t[[0, -1]], state, "DOP853", t, **accuracy
        ).y

    rows = pd.DataFrame({"t": t, "sensor": 0})
    return System(name, equation, truth, np.ones(len(initial)), rows, solution, slopes=slopes)


def logistic(rng: Rng, units: Units) -> System:
    truth = {"a": _round_about(rng, 9, 1.4) / units.time, "b": units.size}
    law = "u' = a*u*(1 - u/b)"
    return _kinetics(
        rng, units, "logistic", law, truth, [0.02], lambda u, a, b: a * u * (1 - u / b)
    )


def dimerisation(rng: Rng, units: Units) -> System:
    truth = {"a": _round_about(rng, 5) / units.size / units.time}
    return _kinetics(rng, units, "dimerisation", "u' = -a*u^2", truth, [1], lambda u, a: -a * u**2)


def enzyme(rng: Rng, units: Units) -> System:
    """Michaelis–Menten kinetics, until the substrate is nearly spent."""
    fastest = _round_about(rng, 2, 1.25) * units.size / units.time
    truth, law = {"a": fastest, "b": _round_about(rng, 0.2) * units.size}, "u' = -a*u/(b + u)"
    return _kinetics(rng, units, "enzyme", law, truth, [1], lambda u, a, b: -a * u / (b + u))


def epidemic(rng: Rng, units: Units) -> System:
    """The susceptible and the infected of the SIR model."""

    def slopes(state: np.ndarray, a: float, b: float) -> list[float]:
        infections = a * state[0] * state[1]
        return [-infections, infections - b * state[1]]

    contact, recovery = _round_about(rng, 25, 1.25) / units.size, _round_about(rng, 6, 1.4)
    truth = {"a": contact / units.time, "b": recovery / units.time}
    law = "u' = -a*u*v; v' = a*u*v - b*v"
    return _kinetics(rng, units, "epidemic", law, truth, [1, 0.005], slopes)


SYSTEMS = (beam, string, fin, tracer, logistic, dimerisation, enzyme, epidemic)


@dataclass(frozen=True)
class Experiment:
    """`readings` are (unknowns, rows). Row i of the `table` repeats row `which[i]` of the system's,
    and `noise` is each unknown's deviation, as a column."""

    label: str
    system: System
    units: Units
    table: pd.DataFrame
    which: np.ndarray
    readings: np.ndarray
    noise: np.ndarray
    has_offsets: bool
    domain: dict[str, tuple[float, float]] | None

    def fit(self, guesses: Mapping[str, float] | None = None) -> epgp.Posterior:
        system = self.system
        unknown = {name: epgp.Unknown(guesses and guesses[name]) for name in system.truth}
        data = self.table.assign(**dict(zip("uv", self.readings, strict=False)))
        return epgp.fit(
            epgp.PDE(system.equation, parameters=unknown),
            data if self.has_offsets else data.drop(columns="sensor"),
            sensors="sensor" if self.has_offsets else None,
            conditions=system.conditions,
            domain=self.domain,
        )

    def whitened(self, model: np.ndarray) -> np.ndarray:
        """The residuals of values at the system's rows, independent and of unit variance.

        With offsets of s noises, the mean of a sensor's n residuals is √(1 + n·s²) times too large.
        Shrinking it is the same as fitting the offsets under their prior.
        """
        residuals = (model[:, self.which] - self.readings) / self.noise
        if self.has_offsets:
            each = residuals.reshape(len(residuals), self.table.sensor.nunique(), -1)
            kept = 1 / np.sqrt(1 + each.shape[2] * OFFSET_OVER_NOISE**2)
            residuals = each - (1 - kept) * each.mean(axis=2, keepdims=True)
        return residuals.ravel()

    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the default fit's coefficients, with their deviations; both relative to the truth."""
        found, truth = self.fit().parameters, self.system.truth
        values, deviations = np.transpose([(found[n].value, found[n].std) for n in truth])
        return values / self.system.values - 1, deviations / self.system.values

    def reference(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for least squares on the true model, with the true sizes of the errors."""
        system, count = self.system, len(self.system.truth)

        def residuals(moves: np.ndarray) -> np.ndarray:
            coefficients = system.values * np.exp(moves[:count])
            return self.whitened(system.solution(coefficients, system.start + moves[count:]))

        # The integrator's error must stay far below the finite differences, which are relative.
        ones = np.ones(count + len(system.start))
        found = least_squares(lambda p: residuals(p - 1), ones, diff_step=1e-6, x_scale="jac")
        variances = np.diag(np.linalg.pinv(found.jac.T @ found.jac))
        return np.expm1(found.x[:count] - 1), np.sqrt(variances[:count])


def experiment(rng: Rng) -> Experiment:
    length = round(log_uniform(rng, 0.01, 10), 3)
    units = Units(log_uniform(rng, 0.01, 1e4), length, log_uniform(rng, 1e-3, 1e3))
    system = SYSTEMS[rng.integers(len(SYSTEMS))](rng, units)
    level, has_offsets = log_uniform(rng, 0.003, 0.03), rng.random() < 1 / 3
    is_ode, rows = system.slopes is not None, system.rows
    domain = {"t": (0, 4 * units.time)} if is_ode and rng.random() < 0.4 else None

    copies = rng.integers(2, 4) if is_ode and has_offsets else 1
    table = pd.concat([rows.assign(sensor=rows.sensor + n) for n in range(copies)])
    which, sensor = table.index.to_numpy(), table.sensor.to_numpy()
    exact = system.solution(system.values, system.start)[:, which]
    noise = level * exact.std(axis=1, keepdims=True)
    offsets = OFFSET_OVER_NOISE * has_offsets * rng.normal(size=(len(exact), sensor.max() + 1))
    readings = exact + noise * (rng.normal(size=exact.shape) + offsets[:, sensor])

    label = f"{system.name}, {len(table)} rows, noise {level:.1g}"
    label += ", offsets" * has_offsets + ", forecast" * bool(domain)
    table = table.reset_index(drop=True)
    return Experiment(label, system, units, table, which, readings, noise, has_offsets, domain)


def constants(rng: Rng) -> Trial:
    """The coefficients of beams, strings, fins, tracers and nonlinear kinetics."""
    drawn = experiment(rng)
    return Trial(drawn.label, drawn.errors, drawn.reference)
