"""Does a fit depend on how its problem is put? Each restatement should change nothing.

python -m benchmarks.invariances [PROBLEM ...] [--seeds FIRST LAST]

For each restatement, beside the plain statement: how far the mean moves, in deviations; the ratio
of the deviations; the change of the log evidence that is not due to units; the ratio of CPU times.
"""

from __future__ import annotations

import argparse
import time
import warnings
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import erfc

import epgp

# What may change: the mean, in deviations; the deviation, as a factor; the log evidence, in nats.
MOVE, FACTOR, NATS = 1.0, 1.5, 5.0
# A true condition tells something, so it may narrow the deviations and raise the evidence, and
# the mean may move as far as it was in doubt.
INFORMED_MOVE = 2.5
SLOWER = 10


@dataclass(frozen=True)
class Statement:
    """One way to put a problem. `units` are the factors on times, lengths and the field."""

    level: float = 0
    time: str = "t"
    units: tuple[float, float, float] = (1, 1, 1)
    has_extra_condition: bool = False
    is_nonlinear: bool = False
    is_shuffled: bool = False


RESTATEMENTS = {
    "level 20": Statement(level=20),
    "level 293": Statement(level=293),
    "extra condition": Statement(has_extra_condition=True),
    "nonlinear term": Statement(is_nonlinear=True),
    "name of time": Statement(time="time"),
    "units": Statement(units=(3600, 0.001, 250)),
    "order of rows": Statement(is_shuffled=True),
}


def _ramp(t: np.ndarray, depth: np.ndarray) -> np.ndarray:
    z = depth / np.sqrt(0.4 * t)
    return t * ((1 + 2 * z**2) * erfc(z) - 2 * z * np.exp(-(z**2)) / np.sqrt(np.pi))


def _rod(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    """It starts from rest, is held at x = 0, and is heated at a steady rate near x = 1."""
    return 2 * (_ramp(t, 1 - x) - _ramp(t, 1 + x))


def _string(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Two modes between fixed ends."""
    return sum(np.sin(n * np.pi * x) * np.cos(n * np.pi * t + n) / n for n in (1, 3))


# The order in time, the coefficient of u_xx, the field, and two surfaces on which it vanishes.
# The condition on the first is always stated, and that on the second is the extra one.
PROBLEMS = {
    "rod": (1, 0.1, _rod, ("{time} = 0", "x = 0")),
    "string": (2, 1.0, _string, ("x = 0", "x = {length}")),
}


@dataclass(frozen=True)
class Answer:
    """At the test points, in the level and the units of the plain statement."""

    errors: np.ndarray
    deviations: np.ndarray
    log_evidence: float
    seconds: float


@cache
def answer(problem: str, way: Statement, seed: int) -> Answer:
    """Of six sensors with offsets, which read 20 times each."""
    (order, k, truth, surfaces), rng = PROBLEMS[problem], np.random.default_rng(seed)
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0.05, 1, 20), np.linspace(0.1, 0.9, 6)))
    values = truth(t, x) + rng.normal(0, 0.01, 120) + np.repeat(rng.normal(0, 0.05, 6), 20)
    test = rng.uniform(0.1, 0.9, (2, 100))

    (duration, length, size), name = way.units, way.time
    table = pd.DataFrame({name: duration * t, "x": length * x, "u": size * (way.level + values)})
    table = table.sample(frac=1, random_state=seed) if way.is_shuffled else table
    rate = "u"
    for _ in range(order):
        rate = f"({rate})_{name}"
    text = f"{rate} = k*u_xx" + " + 1e-12*u^2" * way.is_nonlinear
    pde = epgp.PDE(text, variables=[name, "x"], parameters={"k": k * length**2 / duration**order})
    conditions = [
        f"u = {size * way.level} on {surface.format(time=name, length=length)}"
        for surface in surfaces[: 1 + way.has_extra_condition]
    ]

    start, domain = time.process_time(), {name: (0, duration), "x": (0, length)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", epgp.FitWarning)
        posterior = epgp.fit(pde, table, conditions=conditions, domain=domain)
    found = posterior.predict({name: duration * test[0], "x": length * test[1]})
    return Answer(
        found.mean["u"].to_numpy() / size - way.level - truth(*test),
        found.std["u"].to_numpy() / size,
        posterior.log_evidence + len(table) * np.log(size),
        time.process_time() - start,
    )


@dataclass(frozen=True)
class Change:
    """From the plain statement. `faults` says what changed too much, apart from the time."""

    move: float
    factor: float
    nats: float
    slower: float
    faults: list[str]


def change(problem: str, restatement: str, seed: int = 0) -> Change:
    way = RESTATEMENTS[restatement]
    plain, other = answer(problem, Statement(), seed), answer(problem, way, seed)
    doubt = np.linalg.norm(plain.deviations)
    move = np.linalg.norm(other.errors - plain.errors) / doubt
    factor, nats = np.linalg.norm(other.deviations) / doubt, other.log_evidence - plain.log_evidence
    tells_more = way.has_extra_condition
    holds = {
        "the mean moves": move <= (INFORMED_MOVE if tells_more else MOVE),
        "the deviations grow": factor <= FACTOR,
        "the deviations shrink": tells_more or factor >= 1 / FACTOR,
        "the evidence falls": nats >= -NATS,
        "the evidence rises": tells_more or nats <= NATS,
        "the truth is outside": np.mean(abs(other.errors) <= 4 * other.deviations) >= 0.9,
    }
    faults = [fault for fault, is_fine in holds.items() if not is_fine]
    return Change(move, factor, nats, other.seconds / plain.seconds, faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 1], metavar=("FIRST", "LAST"))
    options = parser.parse_args()
    # The first fit of a process pays for imports, which would flatter the ratios of times.
    answer("string", Statement(level=1), 0)
    print(f"{'problem':8} {'restatement':16} seed  move deviation    nats   time  faults")
    for problem, seed in product(options.problems or PROBLEMS, range(*options.seeds)):
        for restatement in RESTATEMENTS:
            found = change(problem, restatement, seed)
            faults = found.faults + ["it is slower"] * (found.slower > SLOWER)
            print(
                f"{problem:8} {restatement:16} {seed:4} {found.move:5.2f} {found.factor:9.2f} "
                f"{found.nats:7.1f} {found.slower:6.1f}  {'; '.join(faults)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
