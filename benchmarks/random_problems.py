"""The suites of `benchmarks.trials`. Each draws a problem and its answer from a generator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import epgp

Rng = np.random.Generator


@dataclass(frozen=True)
class Trial:
    """`run` fits, and returns the errors and their deviations, relative to the truth's size."""

    label: str
    run: Callable[[], tuple[np.ndarray, np.ndarray]]


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def rates(rng: Rng) -> Trial:
    """Two coefficients of an oscillator, from 3 to 600 periods at even or at random times."""
    slow, periods = log_uniform(rng, 0.01, 100), log_uniform(rng, 3, 600)
    fast, length = slow * rng.uniform(1.15, 3), 2 * np.pi * periods / slow
    count, noise = max(int(periods * rng.uniform(8, 20)), 40), log_uniform(rng, 0.003, 0.2)
    t = length * (np.linspace(0, 1, count) if rng.random() < 0.6 else np.sort(rng.random(count)))
    low, high = rng.uniform(0.3, 1, (2, 1)) * np.cos(
        np.outer([slow, fast], t + length * rng.random())
    )
    kind = rng.choice(["damped", "two tones", "coupled"])
    if kind == "damped":
        rate = rng.uniform(0.3, 3) / length
        text, clean = "y'' + a*y' + b*y = 0", {"y": np.exp(-rate * t) * low}
        truth = np.array([2 * rate, slow**2 + rate**2])
    elif kind == "two tones":
        text, clean = "y'''' + a*y'' + b*y = 0", {"y": low + high}
        truth = np.array([slow**2 + fast**2, (slow * fast) ** 2])
    else:
        text = "f'' = -a*f - b*(f - g); g'' = -a*g - b*(g - f)"
        clean = {"f": low + high, "g": low - high}
        truth = np.array([slow**2, (fast**2 - slow**2) / 2])
    data = {name: values + rng.normal(0, noise, count) for name, values in clean.items()}

    def run() -> tuple[np.ndarray, np.ndarray]:
        pde = epgp.PDE(text, parameters=dict.fromkeys("ab", epgp.Unknown()))
        found = epgp.fit(pde, {"t": t, **data}).parameters
        values, deviations = np.transpose([(found[n].value, found[n].std) for n in "ab"]) / truth
        return values - 1, deviations

    return Trial(f"{kind}, {periods:.0f} periods, {count} rows, noise {noise:.1g}", run)


SUITES: dict[str, Callable[[Rng], Trial]] = {"rates": rates}
