"""Long records between parallel walls: water waves, and sound in ducts.

python -m benchmarks.guides [--seeds 3] [--first 0] [NAME ...]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import epgp
from benchmarks.reporting import parse_with_seeds, show
from benchmarks.scoring import SCORES, Problem, over_seeds

GRAVITY, SOUND, WAVES = 9.81, 343.0, 400


def _root(function: Callable, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of a rising function, by bisection."""
    for _ in range(100):
        is_past = function(middle := (low + high) / 2) > 0
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    return low


def _recorded(
    rng: np.random.Generator,
    times: np.ndarray,
    rates: np.ndarray,
    sizes: Callable,
    places: Sequence[Sequence[dict[str, float]]],
    column: str,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Readings with 1% noise at the first `places`, and the points and the truth at the second, of
    the field Re Σ sizes(place)·exp(−i·rates·t)."""
    turns = np.exp(-1j * np.outer(times, rates))
    data, test = (
        pd.concat(
            [pd.DataFrame({"t": times, **at, column: (turns @ sizes(**at)).real}) for at in own],
            ignore_index=True,
        )
        for own in places
    )
    data[column] += rng.normal(0, 0.01 * data[column].std(), len(data))
    return data, test.drop(columns=column), test[[column]]


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def flume(
    seed: int = 0,
    depth: float = 1.0,
    band: tuple[float, float] = (0.3, 1.5),
    gauges: Sequence[float] = (0, 0.23, 1.1, 2),
    steps: int = 2000,
    rate: float = 20.0,
    gravity: float = GRAVITY,
    tension: float = 0.0,
    submerged: float = 0.0,
    paddle: float | None = None,
    learned: bool = False,
) -> Problem:
    """Waves of a `band` in hertz run along x, and a tenth of each comes back. The gauges read
    phi_t, at the surface unless they are `submerged`. The test is the surface between them.

    The `tension` is over the density. A piston at x = `paddle` adds its evanescent modes.
    """
    rng = np.random.default_rng(seed)
    rates = 2 * np.pi * rng.uniform(*band, WAVES)
    ahead, back = _normal(rng, 2, WAVES) * [[1], [0.1]]

    def squared(k: np.ndarray) -> np.ndarray:
        return (gravity * k + tension * k**3) * np.tanh(k * depth)

    k = _root(lambda k: squared(k) - rates**2, 0 * rates, rates**2 / gravity + 1e3 / depth)
    ends = np.pi * np.arange(1, 30)[:, None] / depth + 0 * rates
    fading = _root(lambda m: gravity * m * np.tan(m * depth) + rates**2, ends - ends[0] / 2, ends)

    def piston(k: np.ndarray, z: float) -> np.ndarray:
        """Havelock's expansion of a velocity that is the same at all depths."""
        h = k * depth
        return np.sinh(h) * np.cosh(h + k * z) / (k * (2 * h + np.sinh(2 * h)))

    def sizes(x: float, z: float) -> np.ndarray:
        profile = (np.exp(k * z) + np.exp(-k * (z + 2 * depth))) / (1 + np.exp(-2 * k * depth))
        waves = profile * (ahead * np.exp(1j * k * x) + back * np.exp(-1j * k * x))
        if paddle is None:
            return waves
        near = (piston(1j * fading, z) * np.exp(fading * (paddle - x))).sum(axis=0)
        return waves + near / piston(k, 0) * ahead * np.exp(1j * k * paddle)

    between = min(gauges) + np.ptp(gauges) * np.array([0.05, 0.3, 0.75])
    places = [{"x": x, "z": -submerged} for x in gauges], [{"x": x, "z": 0.0} for x in between]
    data, points, truth = _recorded(rng, np.arange(steps) / rate, rates, sizes, places, "phi_t")
    parameters = {"g": epgp.Unknown() if learned else gravity}
    pde = epgp.PDE("phi_xx + phi_zz = 0", variables="t x z", parameters=parameters)
    surface = "phi_tt + g*phi_z" + f" - {tension}*phi_xxz" * bool(tension)
    conditions = f"{surface} = 0 on z = 0", f"phi_z = 0 on z = {-depth}"
    problem = Problem("flume", pde, data, None, conditions, points, truth, True, 0.01)
    return replace(problem, coefficients={"g": gravity} if learned else {})


def tank(seed: int = 0) -> Problem:
    """Twelve gauges within a metre read waves from two directions, in water 0.6 m deep."""
    rng = np.random.default_rng(seed)
    rates, amplitudes = 2 * np.pi * rng.uniform(0.3, 1.1, WAVES), _normal(rng, WAVES)
    angles = rng.choice(rng.uniform(0, 2 * np.pi, 2), WAVES) + rng.normal(0, 0.2, WAVES)
    k = _root(lambda k: GRAVITY * k * np.tanh(0.6 * k) - rates**2, 0 * rates, 1e3 + rates)

    def sizes(x: float, y: float, z: float) -> np.ndarray:
        return amplitudes * np.exp(1j * k * (x * np.cos(angles) + y * np.sin(angles)))

    gauges = rng.random((12, 2))
    between = rng.dirichlet(np.full(12, 0.5), 4) @ gauges
    places = [[{"x": x, "y": y, "z": 0.0} for x, y in own] for own in (gauges, between)]
    data, points, truth = _recorded(rng, np.arange(1000) / 10, rates, sizes, places, "phi_t")
    pde = epgp.PDE("phi_xx + phi_yy + phi_zz = 0", variables="t x y z")
    conditions = f"phi_tt + {GRAVITY}*phi_z = 0 on z = 0", "phi_z = 0 on z = -0.6"
    return Problem("tank", pde, data, None, conditions, points, truth, True, 0.02)


def duct(
    seed: int = 0, sides: Sequence[float] = (0.3,), top: float = 1500, steps: int = 2000
) -> Problem:
    """Fourteen microphones in a rigid duct hear noise from 100 Hz to the `top`, in every mode that
    is cut on. A loudspeaker at x = −0.2 also excites the others, and a third of each comes back."""
    rng, names = np.random.default_rng(seed), "xyz"[: 1 + len(sides)]
    rates = 2 * np.pi * rng.uniform(100, top, 4 * WAVES)
    across = np.pi * np.indices([6] * len(sides)).reshape(len(sides), -1).T / sides
    k = np.sqrt((rates / SOUND) ** 2 - np.sum(across**2, axis=1)[:, None] + 0j)
    ahead, back = _normal(rng, 2, *k.shape) * [[[1]], [[0.3]]]

    def sizes(x: float, **section: float) -> np.ndarray:
        along = ahead * np.exp(1j * k * (x + 0.2)) + back * np.exp(1j * k * (1 - x))
        return np.cos(across * list(section.values())).prod(axis=1) @ along

    every = rng.random((18, len(names))) * [0.5, *sides]
    every = [
        dict(zip(names, own, strict=True)) for own in every[np.argsort(-abs(every[:, 0] - 0.25))]
    ]
    times = np.arange(steps) / (3 * top)
    data, points, truth = _recorded(rng, times, rates, sizes, (every[:14], every[14:]), "p")
    pde = epgp.PDE(f"p_tt = {SOUND}^2*laplace(p)", variables=["t", *names])
    pairs = zip(names[1:], sides, strict=True)
    conditions = tuple(
        f"p_{name} = 0 on {name} = {end}" for name, side in pairs for end in (0, side)
    )
    return Problem("duct", pde, data, None, conditions, points, truth, True, 0.03)


GUIDES: dict[str, Callable[..., Problem]] = {
    "flume": flume,
    "shallow": partial(flume, depth=0.1, band=(0.1, 1), gauges=(3, 3.4, 4.5, 7)),
    "deep": partial(flume, depth=3000, band=(0.05, 0.3), gauges=(0, 6, 25, 60), rate=2),
    "millimetres": partial(flume, depth=400, gauges=(0, 150, 700), gravity=9810),
    "ripples": partial(
        flume, depth=0.01, band=(3, 30), gauges=(0, 3e-3, 0.011, 0.03), rate=200, tension=7.3e-5
    ),
    "paddle": partial(flume, gauges=(0, 0.2, 0.45, 0.7, 1.1, 2), paddle=-0.15),
    "bottom": partial(flume, band=(0.2, 0.8), submerged=1),
    "gravity": partial(flume, learned=True),
    "tank": tank,
    "duct": duct,
    "square-duct": partial(duct, sides=(0.2, 0.15), top=1300),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(GUIDES))
    arguments = parse_with_seeds(parser, 3)
    builders = {name: GUIDES[name] for name in arguments.names}
    show("Guided waves", SCORES, over_seeds(builders, arguments.seeds))


if __name__ == "__main__":
    main()
