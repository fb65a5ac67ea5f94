"""Nonlinear ODEs with a logged input, whose log or whose law may have a fault.

python -m benchmarks.driven_odes [FIRST LAST] [--samples N] [--only PATTERN]

Each is read with 2% noise for four fifths of its log, and forecast for the rest. All coefficients
are learned. The truth is from the classical Runge–Kutta method, with six steps for each sample.
"""

from __future__ import annotations

import argparse
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.interpolate import make_interp_spline
from scipy.signal import lfilter

import epgp
from benchmarks.reporting import show

FAULTS = ("none", "gaps", "noise", "source")
_STEPS = 6


@dataclass(frozen=True)
class Family:
    """`rate` is the highest derivative of y, from its state, the input and the coefficients."""

    equation: str
    values: Mapping[str, float]
    rate: Callable[..., float]
    start: tuple[float, ...]
    style: str
    step: float
    level: float  # of the input
    swing: float


FAMILIES = {
    "tank": Family(
        "A*y' = q - c*sqrt(y)",
        {"A": 2.0, "c": 0.8},
        lambda y, q, A, c: (q - c * np.sqrt(abs(y[0]))) / A,
        *((1.0,), "held", 0.5, 1.0, 0.4),
    ),
    "duffing": Family(
        "y'' + c*y' + k*y + b*y^3 = q",
        {"c": 0.3, "k": 1.0, "b": 0.5},
        lambda y, q, c, k, b: q - c * y[1] - k * y[0] - b * y[0] ** 3,
        *((0.3, 0.0), "smooth", 0.2, 0.0, 0.6),
    ),
    "radiator": Family(
        "C*y' = q - e*(y^4 - 293^4)",
        {"C": 50.0, "e": 2e-9},
        lambda y, q, C, e: (q - e * (y[0] ** 4 - 293**4)) / C,
        *((300.0,), "held", 10.0, 40.0, 15.0),
    ),
    "washout": Family(
        "y' = s - k*q*y",
        {"s": 1.0, "k": 0.5},
        lambda y, q, s, k: s - k * q * y[0],
        *((1.0,), "linear", 0.3, 1.0, 0.35),
    ),
}


def solved(family: Family, log: np.ndarray, source: np.ndarray) -> np.ndarray:
    """y at each sample. The `source` is held, and is added to the highest derivative."""
    count, width = len(log), family.step / _STEPS
    places = np.arange(count - 1)[:, None] + np.linspace(0, 1, 2 * _STEPS + 1)
    if family.style == "held":
        inputs = log[:-1, None] + 0 * places
    else:
        inputs = make_interp_spline(np.arange(count), log, 5 if family.style == "smooth" else 1)(
            places
        )

    def slope(y: np.ndarray, q: float, more: float) -> np.ndarray:
        return np.array([*y[1:], family.rate(y, q, **family.values) + more])

    found = [y := np.array(family.start)]
    for row, more in zip(inputs, source, strict=False):
        for first, middle, last in zip(row[:-1:2], row[1::2], row[2::2], strict=True):
            a = slope(y, first, more)
            b = slope(y + width * a / 2, middle, more)
            c = slope(y + width * b / 2, middle, more)
            y = y + width * (a + 2 * b + 2 * c + slope(y + width * c, last, more)) / 6
        found.append(y)
    return np.array(found)[:, 0]


def experiment(
    name: str, fault: str, seed: int, count: int
) -> tuple[epgp.PDE, pd.DataFrame, dict[str, float] | None, np.ndarray]:
    """The system, its table, any stated noise and the true y.

    "gaps" cuts 20 samples out of the log among the readings, and 15 in the forecast. "noise" adds
    a stated 30% to each sample. "source" adds a random one, of a fifth of the effect of the input.
    """
    family, rng = FAMILIES[name], np.random.default_rng([seed, count])
    wiggles = np.convolve(rng.normal(size=count + 10), np.hanning(11), "valid")
    log = family.level + family.swing * wiggles / wiggles.std()
    log = np.maximum(log, 0.1 * family.level) if family.level else log
    low, high = (family.rate(family.start, q, **family.values) for q in (0, family.swing))
    source = lfilter([0.6], [1, -0.8], rng.normal(size=count)) * 0.2 * (high - low)
    truth = solved(family, log, source * (fault == "source"))
    read = truth + 0.02 * truth.std() * rng.normal(size=count)
    read[4 * count // 5 :] = np.nan
    if fault == "gaps":
        log[int(0.3 * count) :][:20] = log[int(0.85 * count) :][:15] = np.nan
    noise = {"q": 0.3 * family.swing} if fault == "noise" else None
    log = log + noise["q"] * rng.normal(size=count) if noise else log
    unknown = dict.fromkeys(family.values, epgp.Unknown())
    pde = epgp.PDE(family.equation, parameters=unknown, inputs={"q": family.style})
    return (
        pde,
        pd.DataFrame({"t": family.step * np.arange(count), "q": log, "y": read}),
        noise,
        truth,
    )


def trial(name: str, fault: str, seed: int, count: int) -> dict[str, object]:
    pde, table, noise, truth = experiment(name, fault, seed, count)
    fit, start = epgp.fit, time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", epgp.FitWarning)
        posterior = fit(pde, table, noise=noise)
    seconds, found = time.process_time() - start, posterior.predict(table[["t"]])
    is_inside = np.abs(found.mean["y"] - truth) < 1.96 * found.std["y"]
    pairs = [(posterior.parameters[n], value) for n, value in FAMILIES[name].values.items()]
    return {
        "errors": [own.value / value - 1 for own, value in pairs],
        "scores": [(own.value - value) / own.std for own, value in pairs],
        "read": is_inside[table["y"].notna()].mean(),
        "forecast": is_inside[table["y"].isna()].mean(),
        "warned": bool(caught),
        "seconds": seconds,
    }


def rows(seeds: range, count: int, only: str) -> Iterator[str]:
    for name, fault in product(FAMILIES, FAULTS):
        if re.search(only, f"{name} {fault}"):
            each = pd.DataFrame([trial(name, fault, seed, count) for seed in seeds])
            errors, scores = (np.array(each[key].tolist()) for key in ("errors", "scores"))
            yield (
                f"{name} | {fault} | {np.median(np.abs(errors)):.1%}, {np.abs(errors).max():.1%} | "
                f"{np.sqrt(np.mean(scores**2)):.1f}, {np.abs(scores).max():.1f} | "
                f"{each['read'].mean():.0%} | {each['forecast'].mean():.0%} | "
                f"{each['warned'].sum()} | "
                f"{each['seconds'].median():.1f}, {each['seconds'].max():.1f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[10, 20], metavar="FIRST LAST")
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--only", default="", help="a pattern for the family and the fault")
    options = parser.parse_args()
    header = (
        "Family | Fault | Coefficients' error: median, worst | In deviations: rms, worst | "
        "Inside 95%, read | Forecast | Warnings | CPU s: median, worst"
    )
    show("Driven ODEs", header, rows(range(*options.seeds), options.samples, options.only))


if __name__ == "__main__":
    main()
