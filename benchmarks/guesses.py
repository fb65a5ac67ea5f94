"""Coefficients from guesses that are off by a factor of ten, beside SciPy's `least_squares`.

python -m benchmarks.guesses [FIRST LAST] [--only PATTERN] [--verbose]

The experiments are those of the suite `constants`, and both methods get the same guesses: each
coefficient ten times too large or too small. `least_squares` gets much that epgp does not: the true
family of solutions, the sizes of the noise and of the offsets, and the coefficients' signs, as it
works on their logarithms. It integrates ODEs with LSODA, from the first readings. For PDEs it has
the closed form, whose amplitudes and phases start at their linear fit, and a cloud's true start.

A method finds the truth if each coefficient is within four of the reference's deviations, or 1%.
"""

from __future__ import annotations

import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module

import numpy as np
import pandas as pd
from scipy.integrate import odeint
from scipy.optimize import least_squares

import epgp
from benchmarks.random_constants import Experiment, experiment
from benchmarks.reporting import show
from benchmarks.trials import seed_parser

FACTOR, CLOSE = 10.0, 0.01
# The residual of a reading where the model overflows, in noises.
_FAILED = 1e6

Model = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _integrated(drawn: Experiment) -> tuple[Model, np.ndarray]:
    """The model, in the logarithms of the initial values, and those of the first readings."""
    t, slopes, size = drawn.system.rows.t.to_numpy(), drawn.system.slopes, drawn.units.size

    def model(coefficients: np.ndarray, logs: np.ndarray) -> np.ndarray:
        state, accuracy = size * np.exp(logs), {"rtol": 1e-9, "atol": 1e-11 * size}
        return odeint(lambda y, _: slopes(y, *coefficients), state, t, **accuracy).T

    first = drawn.readings[:, drawn.which == 0].mean(axis=1)
    return model, np.log(np.maximum(first, drawn.noise[:, 0]) / size)


def _closed_form(drawn: Experiment, guesses: np.ndarray) -> tuple[Model, np.ndarray]:
    system = drawn.system
    if system.modes is None:
        return system.solution, system.start
    nothing = drawn.whitened(np.zeros((1, len(system.rows))))

    def model(coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights[None] @ system.modes(coefficients)

    columns = [drawn.whitened(own[None]) - nothing for own in system.modes(guesses)]
    return model, np.linalg.lstsq(np.transpose(columns), -nothing)[0]


def by_least_squares(drawn: Experiment, guesses: np.ndarray) -> np.ndarray:
    model, start = _integrated(drawn) if drawn.system.slopes else _closed_form(drawn, guesses)
    count, ones = len(guesses), np.ones(len(guesses) + len(start))

    def residuals(moves: np.ndarray) -> np.ndarray:
        values = model(guesses * np.exp(moves[:count]), start + moves[count:])
        return np.clip(np.nan_to_num(drawn.whitened(values), nan=_FAILED), -_FAILED, _FAILED)

    # The finite differences are relative, so the moves are counted from 1.
    found = least_squares(lambda p: residuals(p - 1), ones, diff_step=1e-6)
    return guesses * np.exp(found.x[:count] - 1)


def by_epgp(drawn: Experiment, guesses: np.ndarray) -> np.ndarray:
    try:
        found = drawn.fit(dict(zip(drawn.system.truth, guesses, strict=True))).parameters
    except epgp.EPGPError:
        return np.nan * guesses
    return np.array([found[name].value for name in drawn.system.truth])


METHODS = {"epgp": by_epgp, "least_squares": by_least_squares}


def _contests(seeds: Iterable[int], only: str) -> Iterator[dict[str, object]]:
    import_module("epgp.api.fitting")  # Loading the library is no part of a fit.
    for seed in seeds:
        drawn = experiment(rng := np.random.default_rng(seed))
        if not re.search(only, drawn.label):
            continue
        truth, allowed = drawn.system.values, np.maximum(4 * drawn.reference()[1], CLOSE)
        guesses = truth * FACTOR ** rng.choice([-1, 1], len(truth))
        for name, method in METHODS.items():
            start = time.process_time()
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                errors = np.abs(method(drawn, guesses) / truth - 1)
            yield {
                "seed": seed,
                "system": drawn.system.name,
                "method": name,
                "error": errors.max(),
                "found": (errors < allowed).all(),
                "seconds": time.process_time() - start,
            }


def contests(seeds: Iterable[int], only: str = "") -> pd.DataFrame:
    """A row for each method, and each seed whose experiment's label matches `only`."""
    return pd.DataFrame(_contests(seeds, only))


def _row(name: str, table: pd.DataFrame) -> str:
    cells = (
        f"{own['found'].sum()} | {own['seconds'].median():.2g}, {own['seconds'].max():.2g}"
        for _, own in table.groupby("method", sort=False)
    )
    return " | ".join([name, str(table["seed"].nunique()), *cells])


def main() -> None:
    parser = seed_parser(__doc__)
    options = parser.parse_args()
    table = contests(range(*options.seeds), options.only)
    if table.empty:
        parser.error("no trial matches")
    if options.verbose:
        print(table.to_string(index=False, float_format="{:.2g}".format))
    header = " | ".join(f"{name} finds | CPU, s: median, worst" for name in METHODS)
    rows = (_row(*own) for own in (*table.groupby("system"), ("all", table)))
    show("From guesses that are off by a factor of ten", f"System | Trials | {header}", rows)


if __name__ == "__main__":
    main()
