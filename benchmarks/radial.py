"""Diffusion in a radius, and with other coefficients that vary in space, against series.

python -m benchmarks.radial [--seeds 3] [--first 0]
"""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, special

import epgp
from benchmarks.reporting import parse_with_seeds, show
from benchmarks.scoring import SCORES, Problem, over_seeds

_POINTS = 200


def _roots(function: Callable, top: float) -> np.ndarray:
    grid = np.append(np.geomspace(1e-3, 0.05, 20), np.arange(0.06, top, 0.02))
    signs = np.sign(function(grid))
    return np.array(
        [
            optimize.brentq(function, grid[n], grid[n + 1], xtol=1e-15)
            for n in np.flatnonzero(signs[1:] != signs[:-1])
        ]
    )


def _problem(
    seed: int,
    pde: str | epgp.PDE,
    conditions: list[str],
    radii: tuple[float, float],
    field: Callable,
) -> Problem:
    """The truth is field(t, r), at times from 1e-3 to 1."""
    rng = np.random.default_rng(seed)
    points = pd.DataFrame(
        {"t": 10 ** rng.uniform(-3, 0, _POINTS), "r": rng.uniform(*radii, _POINTS)}
    )
    truth = pd.DataFrame({"u": field(*points.to_numpy().T)})
    pde, domain = epgp.PDE(pde) if isinstance(pde, str) else pde, {"t": (0, 1), "r": radii}
    return Problem("radial", pde, None, domain, tuple(conditions), points, truth, True, 1e-8)


def _series(roots: np.ndarray, sizes: np.ndarray, shape: Callable) -> Callable:
    return lambda t, r: (shape(r[:, None]) * np.exp(-np.outer(t, roots**2))) @ sizes


def quenched(dimension: int, biot: float) -> Callable:
    """The field in a cylinder or a sphere that starts at 1, with u_r + biot·u = 0 on r = 1."""
    first, second = (
        partial(special.jv if dimension == 2 else special.spherical_jn, order) for order in (0, 1)
    )
    k = _roots(lambda k: k * second(k) / biot - first(k), 220)
    norms = (first(k) ** 2 + second(k) ** 2 - (dimension - 2) * first(k) * second(k) / k) / 2
    return _series(k, second(k) / k / norms, lambda r: first(k * r))


def solid(seed: int = 0, dimension: int = 3, biot: float = np.inf) -> Problem:
    wall = "u = 0" if np.isinf(biot) else f"u_r + {biot}*u = 0"
    text, conditions = f"u_t = u_rr + {dimension - 1}/r*u_r", [f"{wall} on r = 1", "u = 1 on t = 0"]
    return _problem(seed, text, conditions, (0, 1), quenched(dimension, biot))


def _projected(
    start: Callable, shape: Callable, weight: Callable, edges: list[float]
) -> np.ndarray:
    """The start's coefficients in orthogonal modes, by Gauss's rule between the edges."""
    shares, sizes = special.roots_legendre(400)
    r = np.concatenate(
        [a + (b - a) * (shares + 1) / 2 for a, b in zip(edges, edges[1:], strict=False)]
    )
    weights, modes = np.outer(np.diff(edges), sizes).ravel() * weight(r), shape(r[:, None])
    return (weights * start(r)) @ modes / (weights @ modes**2)


def pipe(seed: int = 0, inner: float = 0.2, biot: float = 3.0) -> Problem:
    """Its bore is suddenly held at 1, and its outside loses heat by convection."""

    def mode(k: np.ndarray, r: np.ndarray | float, order: int = 0) -> np.ndarray:
        bore = k * inner
        return special.jv(order, k * r) * special.y0(bore) - special.yv(order, k * r) * special.j0(
            bore
        )

    def steady(r: np.ndarray) -> np.ndarray:
        return 1 - biot * np.log(r / inner) / (1 - biot * np.log(inner))

    k = _roots(lambda k: k * mode(k, 1, 1) - biot * mode(k, 1), 200)
    sizes = _projected(steady, partial(mode, k), lambda r: r, np.geomspace(inner, 1, 4).tolist())
    transient = _series(k, sizes, partial(mode, k))
    conditions = [f"u = 1 on r = {inner}", f"u_r + {biot}*u = 0 on r = 1", "u = 0 on t = 0"]
    return _problem(
        seed, "u_t = (r*u_r)_r/r", conditions, (inner, 1), lambda t, r: steady(r) - transient(t, r)
    )


def coated(seed: int = 0, core: float = 0.6, contrast: float = 5.0) -> Problem:
    """A sphere whose shell conducts better than its core is quenched. Only the core starts warm."""
    root = np.sqrt(contrast)

    def mismatch(k: np.ndarray) -> np.ndarray:
        inner, outer = k * core, k * (1 - core) / root
        flux = (inner * np.cos(inner) - np.sin(inner)) * np.sin(outer)
        return flux + contrast * np.sin(inner) * (inner / root * np.cos(outer) + np.sin(outer))

    def mode(r: np.ndarray) -> np.ndarray:
        shell = np.sin(k * (1 - r) / root) * np.sin(k * core) / np.sin(k * (1 - core) / root)
        return np.where(r < core, np.sin(k * r), shell) / r

    k = _roots(mismatch, 200)
    sizes = _projected(lambda r: r < core, mode, np.square, [0, core, 1])
    layers = {"k": {f"r < {core}": 1, f"r > {core}": contrast}}
    pde = epgp.PDE("u_t = (r^2*k*u_r)_r/r^2", parameters=layers)
    conditions = ["u = 0 on r = 1", f"u = step({core} - r) on t = 0"]
    return _problem(seed, pde, conditions, (0, 1), _series(k, sizes, mode))


def talbot(transform: Callable, t: np.ndarray, count: int = 22) -> np.ndarray:
    """The inverse Laplace transform on Talbot's contour, whose rates are (times, count)."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    shape = angles * (1 / np.tan(angles) + 1j)
    slopes = 1 / np.tan(angles) - angles / np.sin(angles) ** 2 + 1j
    size = 0.4 * count / t[:, None]
    return (size * slopes * np.exp(0.4 * count * shape) * transform(size * shape)).imag.mean(axis=1)


def well(seed: int = 0) -> Problem:
    """A bore of radius 0.1 in endless ground gives off heat steadily."""

    def field(t: np.ndarray, r: np.ndarray) -> np.ndarray:
        def transform(s: np.ndarray) -> np.ndarray:
            q, far = np.sqrt(s), r[:, None]
            ratio = special.kve(0, q * far) / special.kve(1, 0.1 * q) * np.exp(q * (0.1 - far))
            return ratio / (s * q)

        return talbot(transform, t)

    conditions = ["r*u_r = -0.1 on r = 0.1", "u = 0 at infinity", "u = 0 on t = 0"]
    return _problem(seed, "u_t = u_rr + u_r/r", conditions, (0.1, 1), field)


def graded(seed: int = 0) -> Problem:
    """A bar whose conductivity grows as r² starts with a narrow bump."""
    k = np.pi * np.arange(1, 60) / np.log(2)

    def mode(r: np.ndarray) -> np.ndarray:
        return np.sin(k * np.log(r)) / np.sqrt(r)

    sizes = _projected(lambda r: np.exp(-1e4 * (r - 1.3) ** 2), mode, np.ones_like, [1, 1.5, 2])
    conditions = ["u = 0 on r = 1", "u = 0 on r = 2", "u = exp(-1e4*(r - 1.3)^2) on t = 0"]
    return _problem(
        seed, "u_t = (r^2*u_r)_r", conditions, (1, 2), _series(np.hypot(k, 0.5), sizes, mode)
    )


def cooling(seed: int = 0, is_started: bool = True) -> Problem:
    """Three thermocouples read a steel ball in oil to 0.5 K. Its diffusivity and the film
    coefficient over the conductivity are learned."""
    rng, radius, diffusivity, biot = np.random.default_rng(seed), 0.02, 1.2e-5, 2.0
    field = quenched(3, biot)

    def table(t: np.ndarray, r: np.ndarray) -> pd.DataFrame:
        u = 60 + 790 * field(t * diffusivity / radius**2, r / radius)
        return pd.DataFrame({"t": t, "r": r, "u": u})

    data = table(np.tile(np.arange(0.5, 40, 0.5), 3), np.repeat([0, 0.01, 0.018], 79))
    data["u"] += rng.normal(0, 0.5, len(data))
    test = table(rng.uniform(0.5, 39, _POINTS), rng.uniform(0, radius, _POINTS))
    unknown = {"a": epgp.Unknown(), "h": epgp.Unknown()}
    pde = epgp.PDE("u_t = a*(u_rr + 2/r*u_r)", parameters=unknown)
    conditions = (f"-u_r = h*(u - 60) on r = {radius}", *["u = 850 on t = 0"] * is_started)
    problem = Problem("", pde, data, None, conditions, test[["t", "r"]], test[["u"]], True, 0.01)
    return replace(problem, coefficients={"a": diffusivity, "h": biot / radius})


RADIAL: dict[str, Callable[..., Problem]] = {
    "sphere": solid,
    "cylinder": partial(solid, dimension=2, biot=5.0),
    "pipe": pipe,
    "coated": coated,
    "well": well,
    "graded": graded,
    "cooling": cooling,
    "open-start": partial(cooling, is_started=False),
}


if __name__ == "__main__":
    seeds = parse_with_seeds(ArgumentParser(description=__doc__), 3).seeds
    show("Radial problems", SCORES, over_seeds(RADIAL, seeds))
