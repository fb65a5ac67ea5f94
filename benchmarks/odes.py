"""Textbook ODEs with initial or boundary values, beside SciPy's `solve_ivp` and `solve_bvp`.

python -m benchmarks.odes [NAME ...]

The truth is a closed form, or else SciPy at its tightest tolerance. The peer is SciPy at 1e-10, and
is given the first-order form, the method and a start. Errors are relative to each unknown's range.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special
from scipy.integrate import solve_bvp, solve_ivp
from scipy.optimize import brentq

import epgp

# The first unknowns (unknowns, n) at some times, solved to a tolerance.
Solver = Callable[[np.ndarray, float], np.ndarray]


@dataclass(frozen=True)
class Textbook:
    equations: str
    conditions: str
    ends: tuple[float, float]
    peer: Solver | None = None
    exact: Callable[[np.ndarray], Sequence[np.ndarray] | np.ndarray] | None = None
    variable: str = "t"

    @property
    def times(self) -> np.ndarray:
        """Even ones, and some that crowd towards each end."""
        near = np.geomspace(1e-7, 0.1, 25)
        return np.interp(np.unique([*np.linspace(0, 1, 97), *near, *1 - near]), [0, 1], self.ends)

    def truth(self) -> np.ndarray:
        return np.atleast_2d(self.exact(self.times) if self.exact else self.peer(self.times, 3e-14))

    def fit(self) -> epgp.Posterior:
        pde = epgp.PDE(self.equations, variables=self.variable)
        return epgp.fit(pde, conditions=self.conditions, domain={self.variable: self.ends})

    def errors(self, posterior: epgp.Posterior, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """And the deviations, both over each unknown's range."""
        found = posterior.predict({self.variable: self.times})
        mean, std = (own.to_numpy().T[: len(truth)] for own in (found.mean, found.std))
        ranges = np.ptp(truth, axis=1, keepdims=True)
        return np.abs(mean - truth) / ranges, std / ranges


def initial(
    slopes: Callable, start: Sequence[float], rows=(0,), method="DOP853", stops=()
) -> Solver:
    """Restarted at the `stops`."""

    def solve(times: np.ndarray, tolerance: float) -> np.ndarray:
        state, found = np.array(start, float), np.zeros((len(start), len(times)))
        for ends in pairwise([times[0], *stops, times[-1]]):
            within = np.nextafter(ends, ends[::-1])
            path = solve_ivp(
                lambda t, y, within=within: slopes(np.clip(t, *within), *y),
                *(ends, state, method),
                dense_output=True,
                rtol=tolerance,
                atol=1e-6 * tolerance,
            )
            own = (times >= ends[0]) & (times <= ends[1])
            state, found[:, own] = path.y[:, -1], path.sol(times[own]) if own.any() else 0
        return found[list(rows)]

    return solve


def boundary(slopes: Callable, walls: Callable, guess: Callable, singular=None) -> Solver:
    def solve(times: np.ndarray, tolerance: float) -> np.ndarray:
        mesh = np.linspace(times[0], times[-1], 50)
        start = np.array(np.broadcast_arrays(*guess(mesh), mesh)[:-1])
        options = {"S": singular, "tol": max(tolerance, 1e-10), "max_nodes": 100_000}
        path = solve_bvp(lambda t, y: np.array(slopes(t, *y)), walls, mesh, start, **options)
        return path.sol(times)[:1]

    return solve


def _bratu(x: np.ndarray, strength: float = 3.0) -> np.ndarray:
    angle = brentq(lambda a: a - np.sqrt(2 * strength) * np.cosh(a / 4), 0, 4.7, xtol=1e-15)
    return -2 * np.log(np.cosh((x - 0.5) * angle / 2) / np.cosh(angle / 4))


def _kepler(t: np.ndarray, e: float = 0.9) -> list[np.ndarray]:
    solved = (brentq(lambda a, m=m: a - e * np.sin(a) - m, m - 1, m + 1, xtol=1e-15) for m in t)
    anomaly = np.array(list(solved))
    return [np.cos(anomaly) - e, np.sqrt(1 - e**2) * np.sin(anomaly)]


def _robertson(_, a, b, c):
    return [1e4 * b * c - 0.04 * a, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2]


def _oregonator(_, a, b, c):
    return [77.27 * (b + a * (1 - 8.375e-6 * a - b)), (c - (1 + a) * b) / 77.27, 0.161 * (a - c)]


def _orbit(_, x, y, u, v):
    return [u, v, *(-np.array([x, y]) / np.hypot(x, y) ** 3)]


PROBLEMS = {
    "robertson": Textbook(
        "a' = 1e4*b*c - 0.04*a; b' = 0.04*a - 1e4*b*c - 3e7*b^2; c' = 3e7*b^2",
        "a(0) = 1; b(0) = 0; c(0) = 0",
        (0, 4e5),
        initial(_robertson, [1, 0, 0], (0, 1, 2), "LSODA"),
    ),
    "van-der-pol": Textbook(
        "y'' = 1000*(1 - y^2)*y' - y",
        "y(0) = 2; y'(0) = 0",
        (0, 3000),
        initial(lambda _, y, v: [v, 1000 * (1 - y**2) * v - y], [2, 0], method="LSODA"),
    ),
    "oregonator": Textbook(
        "a' = 77.27*(b + a*(1 - 8.375e-6*a - b)); b' = (c - (1 + a)*b)/77.27; c' = 0.161*(a - c)",
        "a(0) = 1; b(0) = 2; c(0) = 3",
        (0, 360),
        initial(_oregonator, [1, 2, 3], (0, 1, 2), "LSODA"),
    ),
    "growth": Textbook(
        "y' = t*y",
        "y(0) = 1",
        (0, 7),
        initial(lambda t, y: [t * y], [1]),
        lambda t: np.exp(t**2 / 2),
    ),
    "airy": Textbook(
        "y'' = -t*y",
        f"y(0) = {special.airy(0)[0]}; y'(0) = {-special.airy(0)[1]}",
        (0, 50),
        initial(lambda t, y, v: [v, -t * y], special.airy(0)[:2] * np.array([1, -1])),
        lambda t: special.airy(-t)[0],
    ),
    "kepler": Textbook(
        "x'' = -x/(x^2 + y^2)^1.5; y'' = -y/(x^2 + y^2)^1.5",
        "x(0) = 0.1; y(0) = 0; x'(0) = 0; y'(0) = sqrt(19)",
        (0, 30),
        initial(_orbit, [0.1, 0, 0, 19**0.5], (0, 1)),
        _kepler,
    ),
    "lorenz": Textbook(
        "x' = 10*(y - x); y' = x*(28 - z) - y; z' = x*y - 8/3*z",
        "x(0) = 1; y(0) = 1; z(0) = 20",
        (0, 8),
        initial(
            lambda _, x, y, z: [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z],
            *([1, 1, 20], (0, 1, 2)),
        ),
    ),
    "offset": Textbook(
        "y' = (y - 1e6)*(1e6 + 1 - y)",
        "y(0) = 1000000.0625",
        (0, 15),
        initial(lambda _, y: [(y - 1e6) * (1e6 + 1 - y)], [1e6 + 1 / 16]),
        lambda t: 1e6 + 1 / (1 + 15 * np.exp(-t)),
    ),
    "switched": Textbook(
        "y'' + 0.2*y' + y^3 = step(t - 3) - 2*step(t - 11.5)",
        "y(0) = 0; y'(0) = 0",
        (0, 30),
        initial(
            lambda t, y, v: [v, (t >= 3) - 2 * (t >= 11.5) - 0.2 * v - y**3],
            [0, 0],
            stops=(3, 11.5),
        ),
    ),
    "pulse": Textbook(
        "y' = 1000*exp(-1e6*(t - 7)^2) - y^2",
        "y(0) = 1",
        (0, 20),
        initial(
            lambda t, y: [1e3 * np.exp(-1e6 * (t - 7) ** 2) - y**2], [1], stops=(6.99, 7, 7.01)
        ),
    ),
    "michaelis-menten": Textbook(
        "s' = -s/(0.01 + s)",
        "s(0) = 1",
        (0, 1000),
        initial(lambda _, s: [-s / (0.01 + s)], [1], method="LSODA"),
        lambda t: 0.01 * special.wrightomega(np.log(100) + 100 * (1 - t)),
    ),
    "drag": Textbook(
        "v' = -1 - v*abs(v)",
        "v(0) = 1",
        (0, 100),
        initial(lambda _, v: [-1 - v * abs(v)], [1]),
        lambda t: np.where(t < np.pi / 4, np.tan(np.pi / 4 - t), np.tanh(np.pi / 4 - t)),
    ),
    "lane-emden": Textbook(
        "y'' + 2*y'/r + y^5 = 0",
        "y(0) = 1; y'(0) = 0",
        (0, 50),
        initial(lambda r, y, v: [v, -(y**5) - 2 * v / r if r > 1e-100 else -1 / 3], [1, 0]),
        lambda r: (1 + r**2 / 3) ** -0.5,
        "r",
    ),
    "bessel": Textbook(
        "r^2*y'' + r*y' + (r^2 - 4)*y = 0",
        f"y(30) = {special.jv(2, 30)}",
        (0, 30),
        None,
        lambda r: special.jv(2, r),
        "r",
    ),
    "pellet": Textbook(
        "c'' + 2*c'/r = 100*c/(0.1 + c)",
        "c'(0) = 0; c(1) = 20",
        (0, 1),
        boundary(
            lambda _, c, v: [v, 100 * c / (0.1 + c)],
            lambda a, b: [a[1], b[0] - 20],
            lambda _: [20, 0],
            np.array([[0, 0], [0, -2]]),
        ),
        variable="r",
    ),
    "bratu": Textbook(
        "u'' + 3*exp(u) = 0",
        "u(0) = 0; u(1) = 0",
        (0, 1),
        boundary(lambda _, u, v: [v, -3 * np.exp(u)], lambda a, b: [a[0], b[0]], lambda _: [0, 0]),
        _bratu,
        "x",
    ),
    "troesch": Textbook(
        "u'' = 10*sinh(10*u)",
        "u(0) = 0; u(1) = 1",
        (0, 1),
        boundary(
            lambda _, u, v: [v, 10 * np.sinh(10 * u)],
            lambda a, b: [a[0], b[0] - 1],
            lambda x: [x**9, 0],
        ),
        variable="x",
    ),
    "blasius": Textbook(
        "f''' + 0.5*f*f'' = 0",
        "f(0) = 0; f'(0) = 0; f'(10) = 1",
        (0, 10),
        boundary(
            lambda _, f, v, w: [v, w, -0.5 * f * w],
            lambda a, b: [a[0], a[1], b[1] - 1],
            lambda x: [x**2 / 20, x / 10, 0.1],
        ),
        variable="x",
    ),
    "shock": Textbook(
        "1e-6*u'' + x*u' = 0",
        "u(-1) = -1; u(1) = 1",
        (-1, 1),
        boundary(
            lambda x, _, v: [v, -1e6 * x * v], lambda a, b: [a[0] + 1, b[0] - 1], lambda x: [x, 1]
        ),
        lambda x: special.erf(x / np.sqrt(2e-6)),
        "x",
    ),
    "pipe": Textbook(
        "r*u'' + u' = 0",
        "u(0.001) = 400; u(1) = 293",
        (0.001, 1),
        boundary(
            lambda r, _, v: [v, -v / r], lambda a, b: [a[0] - 400, b[0] - 293], lambda _: [300, 0]
        ),
        lambda r: 293 + 107 * np.log(r) / np.log(0.001),
        "r",
    ),
}


def score(problem: Textbook) -> dict[str, float]:
    truth, start = problem.truth(), time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", epgp.FitWarning)
        posterior = problem.fit()
    seconds, (errors, deviations) = time.process_time() - start, problem.errors(posterior, truth)
    found = {"error": errors.max(), "deviation": deviations.max(), "seconds": seconds}
    found["warnings"] = sum(own.category is epgp.FitWarning for own in caught)
    if problem.exact:
        found["coverage"] = np.mean(errors <= 1.96 * deviations)
    if problem.peer:
        start, theirs = time.process_time(), problem.peer(problem.times, 1e-10)
        found["SciPy's seconds"] = time.process_time() - start
        found["SciPy's error"] = (np.abs(theirs - truth).max(axis=1) / np.ptp(truth, axis=1)).max()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    rows = {name: score(PROBLEMS[name]) for name in parser.parse_args().names}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.2g}".format, na_rep=""))


if __name__ == "__main__":
    main()
