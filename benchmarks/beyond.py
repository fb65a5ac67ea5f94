"""Problems with layers, variable coefficients and nonlinear terms.

python -m benchmarks.beyond [NAME ...] [--seeds 10] [--first 100]

Pressures are compared up to a constant.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.special import airy as airy_functions
from scipy.special import exp1

import epgp
from benchmarks.reporting import parse_with_seeds, show
from benchmarks.scoring import SCORES, Box, Problem, over_seeds

DAY = 86400
FLOW = "{0}u*u_x + v*u_y + p_x = nu*(u_xx + u_yy); {1}u*v_x + v*v_y + p_y = nu*(v_xx + v_yy)"


@dataclass(frozen=True, eq=False)
class Flow(Problem):
    """The pressure is known only up to a function of time."""

    def _residuals(self, mean: pd.DataFrame) -> np.ndarray:
        misses = mean[list(self.truth)] - self.truth
        if "p" in misses:
            times = self.points.get("t", np.zeros(len(misses)))
            misses["p"] -= misses["p"].groupby(times).transform("mean")
        return misses.to_numpy()


def scattered(box: Box, count: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({name: rng.uniform(*ends, count) for name, ends in box.items()})


def _problem(
    pde: epgp.PDE,
    truth: Callable[..., dict],
    box: Box,
    seed: int,
    conditions: Sequence[str] = (),
    count: int = 0,
    noise: float = 0.0,
    read: str = "",
    coefficients: dict | None = None,
) -> Problem:
    """With `count` readings of the unknowns `read`, by default all."""
    rng = np.random.default_rng(seed)
    places, points = scattered(box, count, rng), scattered(box, 500, rng)
    values = pd.DataFrame(truth(**points))
    data = None
    if count:
        seen = pd.DataFrame(truth(**places))[read.split() or list(values)]
        data = places.join(seen + noise * rng.normal(size=seen.shape))
    arguments = pde, data, box, tuple(conditions), points, values, not noise, 0.0
    return Flow("", *arguments, norm="worst", coefficients=coefficients or {})


def wall_temperature(t, x, edges, conductivities, capacities, film: float = 8.0) -> np.ndarray:
    """By transfer matrices, for 10·cos(2πt/DAY) on the near face."""
    t, x = np.asarray(t), np.asarray(x)
    rates = np.sqrt(2j * np.pi / DAY * np.divide(capacities, conductivities))
    state, amplitude = np.array([1, -film], complex), np.zeros(len(x), complex)
    for low, high, k, q in reversed(
        list(zip(edges, edges[1:], conductivities, rates, strict=False))
    ):
        own = (x >= low) & (x <= high)
        amplitude[own] = state @ [
            np.cosh(q * (x[own] - high)),
            np.sinh(q * (x[own] - high)) / (k * q),
        ]
        cosh, sinh = np.cosh(q * (low - high)), np.sinh(q * (low - high))
        state = np.array([[cosh, sinh / (k * q)], [k * q * sinh, cosh]]) @ state
    return (10 * amplitude / state[0] * np.exp(2j * np.pi * t / DAY)).real


def wall(seed: int = 0, learned: bool = False) -> Problem:
    layers, k, c = ("x < 0.02", "0.02 < x < 0.12", "x > 0.12"), (1, 0.05, 2), (1.5e6, 5e4, 2e6)
    stated = (1, epgp.Unknown(), 2) if learned else k
    parameters = {
        "k": dict(zip(layers, stated, strict=True)),
        "c": dict(zip(layers, c, strict=True)),
    }
    pde = epgp.PDE("c*T_t = (k*T_x)_x", parameters=parameters)
    faces = [
        "T = 10*cos(2*pi*t/86400) on x = 0",
        "k*T_x + 8*T = 0 on x = 0.32",
        "periodic t in (0, 86400)",
    ]
    truth = partial(wall_temperature, edges=(0, 0.02, 0.12, 0.32), conductivities=k, capacities=c)
    box = {"t": (0, DAY), "x": (0, 0.32)}
    problem = _problem(pde, lambda t, x: {"T": truth(t, x)}, box, seed, faces)
    if not learned:
        return problem
    t, x = (own.ravel() for own in np.meshgrid(np.arange(48) * 1800.0, [0.01, 0.07, 0.15, 0.3]))
    read = truth(t, x) + 0.02 * np.random.default_rng(seed).normal(size=len(t))
    data, true = pd.DataFrame({"t": t, "x": x, "T": read}), {f"k[{layers[1]}]": 0.05}
    return Flow(**vars(problem) | {"data": data, "coefficients": true})


def inclusion(seed: int = 0, inner: float = 10) -> Problem:
    k = {"x^2 + y^2 < 1": inner, "x^2 + y^2 > 1": 1}
    pde = epgp.PDE("div(k*grad(u)) = 0", variables="x y", parameters={"k": k})

    def truth(x, y):
        return {"u": x * (1 + (1 - inner) / (1 + inner) / np.maximum(x**2 + y**2, 1))}

    return _problem(pde, truth, {"x": (-3, 3), "y": (-3, 3)}, seed, ["u = x at infinity"])


def echo(seed: int = 0) -> Problem:
    pde = epgp.PDE("rho*u_tt = u_xx", parameters={"rho": {"x < 0": 1, "x > 0": 9}})
    conditions = [
        "u = exp(-150*(x + 0.5)^2) on t = 0",
        "u_t = 300*(x + 0.5)*exp(-150*(x + 0.5)^2) on t = 0",
        "u = 0 on x = -1",
        "u = 0 on x = 1",
    ]

    def truth(t, x):
        """It leaves out the pulse's tails at the walls and the interface, which are rounding."""
        ahead, back, past = (np.exp(-150 * (own + 0.5 - t) ** 2) for own in (x, -x, 3 * x))
        return {"u": np.where(x < 0, ahead - back / 2, past / 2)}

    return _problem(pde, truth, {"t": (0, 1), "x": (-1, 1)}, seed, conditions)


def radial(seed: int = 0) -> Problem:
    pde, box = epgp.PDE("s_t = s_rr + s_r/r"), {"t": (0.5, 3), "r": (1, 5)}
    return _problem(pde, lambda t, r: {"s": exp1(r**2 / (4 * t))}, box, seed, count=60)


def airy(seed: int = 0, end: float = 20) -> Problem:
    def truth(t):
        (ai, _, bi, _), (_, ai_slope, _, bi_slope) = airy_functions(-t), airy_functions(0)
        return {"y": np.pi * (bi_slope * ai - ai_slope * bi)}

    start = ["y = 1 on t = 0", "y' = 0 on t = 0"]
    return _problem(epgp.PDE("y'' = -t*y"), truth, {"t": (0, end)}, seed, start)


def cole_hopf(t, x, viscosity: float) -> np.ndarray:
    """Burgers' equation from −sin πx, by the trapezoidal rule."""
    normal = np.linspace(-25, 25, 2001)[:, None]
    source = np.pi * (np.asarray(x) - np.sqrt(2 * viscosity * np.asarray(t)) * normal)
    exponents = -np.cos(source) / (2 * np.pi * viscosity) - normal**2 / 2
    weights = np.exp(exponents - exponents.max(axis=0))
    return np.average(-np.sin(source), axis=0, weights=weights)


def burgers(seed: int = 0, viscosity: float = 0.1) -> Problem:
    pde = epgp.PDE("u_t + u*u_x = nu*u_xx", parameters={"nu": viscosity})
    conditions = ["u = -sin(pi*x) on t = 0", "u = 0 on x = -1", "u = 0 on x = 1"]
    box = {"t": (0, 1), "x": (-1, 1)}
    return _problem(pde, lambda t, x: {"u": cole_hopf(t, x, viscosity)}, box, seed, conditions)


def kovasznay(seed: int = 0, noise: float = 0.0, reynolds: float = 40, learned=False) -> Problem:
    rate = reynolds / 2 - np.hypot(reynolds / 2, 2 * np.pi)

    def truth(x, y):
        decay, angle = np.exp(rate * x), 2 * np.pi * y
        across = rate / (2 * np.pi) * decay * np.sin(angle)
        return {"u": 1 - decay * np.cos(angle), "v": across, "p": (1 - decay**2) / 2}

    nu = {"nu": epgp.Unknown() if learned else 1 / reynolds}
    pde = epgp.PDE(FLOW.format("", "") + "; u_x + v_y = 0", unknowns="u v p", parameters=nu)
    box = {"x": (-0.5, 1), "y": (-0.5, 1.5)}
    return _problem(
        pde, truth, box, seed, (), 100, noise, "u v", {"nu": 1 / reynolds} if learned else {}
    )


def vortices(seed: int = 0, noise: float = 0.01) -> Problem:
    """Taylor and Green's decaying vortices, carried along by a stream."""

    def truth(t, x, y):
        x, y, decay = x - 0.6 * t, y - 0.3 * t, np.exp(-0.2 * t)
        u, v = 0.6 - np.cos(x) * np.sin(y) * decay, 0.3 + np.sin(x) * np.cos(y) * decay
        return {"u": u, "v": v, "p": -(np.cos(2 * x) + np.cos(2 * y)) * decay**2 / 4}

    text = FLOW.format("u_t + ", "v_t + ") + "; u_x + v_y = 0"
    pde = epgp.PDE(text, unknowns="u v p", parameters={"nu": 0.1})
    problem = _problem(
        pde, truth, {"t": (0, 2), "x": (0, 3), "y": (0, 3)}, seed, (), 300, noise, "u v"
    )
    points = problem.points.assign(t=(2 * problem.points["t"]).round() / 2)
    return Flow(**vars(problem) | {"points": points, "truth": pd.DataFrame(truth(**points))})


def series(
    text: str,
    slope: Callable,
    start: Sequence[float],
    true: dict,
    end: float,
    noise: float,
    seed: int,
    count: int = 100,
) -> Problem:
    """Noisy readings of an ODE whose coefficients are all unknown."""
    pde = epgp.PDE(text, parameters=dict.fromkeys(true, epgp.Unknown()))
    path = solve_ivp(
        partial(slope, **true), (0, end), start, "DOP853", dense_output=True, rtol=1e-12, atol=1e-12
    ).sol

    def truth(t):
        return dict(zip(pde.unknowns, path(t), strict=False))

    return _problem(pde, truth, {"t": (0, end)}, seed, (), count, noise, "", true)


def predators(seed: int = 0, noise: float = 0.1, end: float = 20) -> Problem:
    def slope(_, s, a, b, c, d):
        return [s[0] * (a - b * s[1]), s[1] * (d * s[0] - c)]

    true = {"a": 1.1, "b": 0.4, "c": 0.8, "d": 0.2}
    return series("x' = a*x - b*x*y; y' = d*x*y - c*y", slope, [7, 2], true, end, noise, seed)


def duffing(seed: int = 0, noise: float = 0.02, end: float = 25) -> Problem:
    def slope(_, s, c, k, b):
        return [s[1], -c * s[1] - k * s[0] - b * s[0] ** 3]

    true = {"c": 0.15, "k": 1.0, "b": 0.7}
    return series("y'' + c*y' + k*y + b*y^3 = 0", slope, [1.5, 0], true, end, noise, seed)


TASKS: dict[str, Callable[..., Problem]] = {
    "wall": wall,
    "wall-learn": partial(wall, learned=True),
    "inclusion": inclusion,
    "echo": echo,
    "radial": radial,
    "airy": airy,
    "burgers": burgers,
    "burgers-shock": partial(burgers, viscosity=0.003),
    "kovasznay": kovasznay,
    "kovasznay-noisy": partial(kovasznay, noise=0.01),
    "vortices": vortices,
    "predators": predators,
    "duffing": duffing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TASKS))
    given = parse_with_seeds(parser, 10, 100)
    rows = over_seeds({name: TASKS[name] for name in given.names}, given.seeds)
    show("Beyond constant coefficients", SCORES, rows)


if __name__ == "__main__":
    main()
