"""The suite `searches` of `benchmarks.trials`: does the search for coefficients find the truth?

It varies what `constants` holds fixed: the walls, the modes that are excited, the layout of the
sensors, the quantity that they read, and the guesses and bounds that the user gives.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import epgp
from benchmarks.random_fields import Rng
from benchmarks.random_problems import Trial, log_uniform

# For each kind of end: the derivatives that vanish there.
_ENDS = {"held": ["u"], "open": ["u_x"], "pinned": ["u", "u_xx"]}
_ENDS |= {"clamped": ["u", "u_x"], "free": ["u_xx", "u_xxx"]}


@dataclass(frozen=True)
class Setting:
    """`t` and `x` are those of the readings, and `modes` the numbers of the excited modes."""

    time: float
    length: float
    step: float
    t: np.ndarray
    x: np.ndarray
    modes: np.ndarray

    def ends(self, near: str, far: str) -> list[str]:
        sides = (near, 0), (far, self.length)
        return [f"{name} = 0 on x = {place}" for end, place in sides for name in _ENDS[end]]


@dataclass(frozen=True)
class Field:
    name: str
    equation: str
    truth: dict[str, float]
    columns: dict[str, np.ndarray]
    conditions: list[str] = field(default_factory=list)


def _about(rng: Rng, value: float) -> float:
    return log_uniform(rng, value / 2, value * 2)


def _sum(rng: Rng, setting: Setting, shapes: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Modes (modes, rows) that start at random heights, and at random phases if they oscillate."""
    heights = rng.uniform(0.4, 1, len(rates)) / np.sqrt(setting.modes)
    phases = rng.uniform(0, 2 * np.pi, len(rates)) * (np.imag(rates) != 0)
    return ((heights * np.exp(1j * phases)) @ (shapes * np.exp(np.outer(rates, setting.t)))).real


def _sines(rng: Rng, setting: Setting) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The wavenumbers and shapes between ends that are held or open, and those conditions."""
    near, far = rng.choice(["held", "open"], 2)
    k = np.pi * (setting.modes - 0.5 * (near != far)) / setting.length
    return (
        k,
        (np.sin if near == "held" else np.cos)(np.outer(k, setting.x)),
        setting.ends(near, far),
    )


def _fastest(rng: Rng, setting: Setting) -> float:
    return 2 * np.pi / (setting.step * rng.uniform(4, 12))


def damped_string(rng: Rng, setting: Setting) -> Field:
    k, shapes, walls = _sines(rng, setting)
    a, b = (_fastest(rng, setting) / k.max()) ** 2, _about(rng, 2) / setting.time
    u = _sum(rng, setting, shapes, -b / 2 + np.sqrt(b**2 / 4 - a * k**2 + 0j))
    return Field("damped string", "u_tt + b*u_t = a*u_xx", {"a": a, "b": b}, {"u": u}, walls)


def stiff_string(rng: Rng, setting: Setting) -> Field:
    k = np.pi * setting.modes / setting.length
    a = (_fastest(rng, setting) / k.max()) ** 2 / 1.5
    b = _about(rng, 0.25) * a / k.max() ** 2
    u = _sum(rng, setting, np.sin(np.outer(k, setting.x)), 1j * np.sqrt(a * k**2 + b * k**4))
    law, walls = "u_tt = a*u_xx - b*u_xxxx", setting.ends("pinned", "pinned")
    return Field("stiff string", law, {"a": a, "b": b}, {"u": u}, walls)


def cantilever(rng: Rng, setting: Setting) -> Field:
    """Read by its deflection or by accelerometers."""
    middles = np.pi * (setting.modes - 0.5)
    roots = np.array([brentq(lambda r: np.cos(r) + 1 / np.cosh(r), m - 1, m + 1) for m in middles])
    r, s = roots[:, None], roots[:, None] * setting.x / setting.length
    # cosh(s) − σ·sinh(s), written without its cancellation.
    excess = (np.sin(r) - np.cos(r) - np.exp(-r)) / (np.sinh(r) + np.sin(r))
    shapes = np.exp(-s) + excess * np.sinh(s) - np.cos(s) + (1 - excess) * np.sin(s)
    k = roots / setting.length
    a = (_fastest(rng, setting) / k.max() ** 2) ** 2
    u = _sum(rng, setting, shapes, 1j * np.sqrt(a) * k**2)
    walls, name = setting.ends("clamped", "free"), str(rng.choice(["u", "u_tt"]))
    return Field("cantilever", "u_tt + a*u_xxxx = 0", {"a": a}, {name: u}, walls)


def rod(rng: Rng, setting: Setting) -> Field:
    k, shapes, walls = _sines(rng, setting)
    a = _about(rng, 1.5) / (k.min() ** 2 * setting.time)
    return Field(
        "rod", "u_t = a*u_xx", {"a": a}, {"u": _sum(rng, setting, shapes, -a * k**2)}, walls
    )


def heated_fin(rng: Rng, setting: Setting) -> Field:
    """One end is held above the surroundings."""
    k, length = np.pi * setting.modes / setting.length, setting.length
    a, b = _about(rng, 1) / (k.min() ** 2 * setting.time), _about(rng, 1) / setting.time
    steady = np.sinh(np.sqrt(b / a) * (length - setting.x)) / np.sinh(np.sqrt(b / a) * length)
    u = steady + _sum(rng, setting, np.sin(np.outer(k, setting.x)), -a * k**2 - b)
    walls = ["u = 1 on x = 0", f"u = 0 on x = {length}"]
    return Field("heated fin", "u_t = a*u_xx - b*u", {"a": a, "b": b}, {"u": u}, walls)


def cooled_slab(rng: Rng, setting: Setting) -> Field:
    """The coefficient of the film moves the wavenumbers."""
    biot, starts = _about(rng, 2), np.pi * (setting.modes - 1)
    roots = [brentq(lambda r: r * np.sin(r) - biot * np.cos(r), s, s + np.pi / 2) for s in starts]
    k = np.array(roots) / setting.length
    a = _about(rng, 1) / (k.min() ** 2 * setting.time)
    u = _sum(rng, setting, np.cos(np.outer(k, setting.x)), -a * k**2)
    walls = ["u_x = 0 on x = 0", f"u_x + b*u = 0 on x = {setting.length}"]
    return Field(
        "cooled slab", "u_t = a*u_xx", {"a": a, "b": biot / setting.length}, {"u": u}, walls
    )


def decaying_tracer(rng: Rng, setting: Setting) -> Field:
    """A cloud for each mode drifts past the sensors, with no walls."""
    speed, count = setting.length / setting.time, len(setting.modes)
    a, b = _about(rng, 0.02) * speed * setting.length, rng.uniform(1.5, 2.5) * speed
    c, centres = _about(rng, 1) / setting.time, -setting.length * rng.uniform(0.1, 0.8, (count, 1))
    spreads = 4 * a * (setting.t + 0.1 * setting.time)
    clouds = np.exp(-((setting.x - centres - b * setting.t) ** 2) / spreads - c * setting.t)
    u = rng.uniform(0.3, 1, count) @ clouds * setting.length / np.sqrt(spreads)
    return Field("tracer", "u_t + b*u_x = a*u_xx - c*u", {"a": a, "b": b, "c": c}, {"u": u})


def soil(rng: Rng, setting: Setting) -> Field:
    """Waves of heat enter from the surface, with no walls."""
    w = _fastest(rng, setting) * setting.modes / setting.modes.max() / 2
    a = _about(rng, 0.15) * w.min() * setting.length**2
    u = _sum(rng, setting, np.exp(-np.outer(np.sqrt(1j * w / a), setting.x)), 1j * w)
    return Field("soil", "u_t = a*u_xx", {"a": a}, {"u": 10 + u})


FIELDS: tuple[Callable[[Rng, Setting], Field], ...] = (
    damped_string,
    stiff_string,
    cantilever,
    rod,
    heated_fin,
    cooled_slab,
    decaying_tracer,
    soil,
)
HINTS: dict[str, Callable[[float], epgp.Unknown]] = {
    "no hint": lambda _: epgp.Unknown(),
    "a good guess": lambda value: epgp.Unknown(1.1 * value),
    "a high guess": lambda value: epgp.Unknown(10 * value),
    "a low guess": lambda value: epgp.Unknown(value / 10),
    "wide bounds": lambda value: epgp.Unknown(bounds=(1e-7 * value, 1e5 * value)),
    "narrow bounds": lambda value: epgp.Unknown(bounds=(0.5 * value, 1.4 * value)),
    "bounds from 0": lambda value: epgp.Unknown(bounds=(0, 3 * value)),
}


def _layout(rng: Rng) -> tuple[str, np.ndarray, np.ndarray, int]:
    """A name, the readings' times and places between 0 and 1, and the steps of a series."""
    name = str(rng.choice(["uneven", "uneven", "even", "scattered"]))
    count, steps = rng.integers(3, 7), int(log_uniform(rng, 50, 250))
    if name == "scattered":
        return name, *rng.random((2, count * steps)), steps
    shifts = rng.uniform(-0.4, 0.4, count) * (name == "uneven")
    t, x = np.meshgrid(np.linspace(0, 1, steps), (np.arange(1, count + 1) + shifts) / (count + 1))
    return name, t.ravel(), x.ravel(), steps


def searches(rng: Rng) -> Trial:
    """The coefficients of strings, beams, rods, tracers and soils, with guesses or bounds."""
    time, length = log_uniform(rng, 0.01, 1e4), round(log_uniform(rng, 0.01, 10), 3)
    layout, t, x, steps = _layout(rng)
    modes = [np.arange(1, 4), np.arange(1, 7), np.sort(rng.choice(range(1, 6), 3, replace=False))]
    modes = modes[rng.integers(3)]
    setting = Setting(time, length, time / steps, time * t, length * x, modes)
    drawn = FIELDS[rng.integers(len(FIELDS))](rng, setting)
    ((name, exact),), hint = drawn.columns.items(), str(rng.choice([*HINTS, "no hint"]))
    level, has_offsets = log_uniform(rng, 0.003, 0.1), layout != "scattered" and rng.random() < 0.3
    offsets = 5 * has_offsets * rng.normal(size=len(t))[np.unique(x, return_inverse=True)[1]]
    read = exact + level * exact.std() * (rng.normal(size=len(t)) + offsets)
    data = pd.DataFrame({"t": setting.t, "x": setting.x, name: read})

    def run() -> tuple[np.ndarray, np.ndarray]:
        unknown = {name: HINTS[hint](value) for name, value in drawn.truth.items()}
        pde = epgp.PDE(drawn.equation, parameters=unknown)
        found = epgp.fit(pde, data, conditions=drawn.conditions).parameters
        values, deviations = np.transpose([(found[n].value, found[n].std) for n in unknown])
        truth = np.array(list(drawn.truth.values()))
        return values / truth - 1, deviations / truth

    label = f"{drawn.name}, modes {''.join(map(str, modes))}, {len(t)} {layout} rows of {name}"
    return Trial(f"{label}, noise {level:.1g}, {hint}" + ", offsets" * has_offsets, run)
